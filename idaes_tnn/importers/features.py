"""The time and static features of a forecasting model: which are inputs, and the rest's values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.common.labels import checked_labels, checked_mapping, step_labels
from idaes_tnn.graph import Array
from idaes_tnn.importers.forecast import Forecast, numbers, whole

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

Categories = ArrayLike | Mapping[str, int] | None


class Features:
    """The features that the network reads. Those that are inputs follow the history.

    ``time`` is ``(length + horizon, columns)`` and ``static`` is ``(1, columns)``. In each,
    the ``*_columns`` are inputs instead, found at ``*_positions`` from the first step that is read.
    """

    def __init__(
        self,
        config: PreTrainedConfig,
        forecast: Forecast,
        *,
        past_time_features: ArrayLike | None = None,
        future_time_features: ArrayLike | None = None,
        controls: Mapping[str, int] | None = None,
        static_real: Mapping[str, float | None] | None = None,
        static_categorical: Categories = None,
    ) -> None:
        width = config.num_time_features + config.num_dynamic_real_features
        controls = _controls(controls, width)
        static = _static_real(static_real, config.num_static_real_features)
        checked_labels(
            [*forecast.channels, *controls, *static],
            "The names of the channels, controls and static features",
        )
        self.categories = checked_categories(
            static_categorical, config.cardinality[: config.num_static_categorical_features]
        )

        needed = len(controls) < width
        past = _table(past_time_features, "past_time_features", forecast.length, width, needed)
        if len(past) != forecast.length:
            raise ValueError(
                f"past_time_features has {len(past)} steps, but the model reads a history of "
                f"{forecast.length}: its context_length, {config.context_length}, plus its "
                f"longest lag, {max(config.lags_sequence)}."
            )
        future = _table(
            future_time_features, "future_time_features", forecast.horizon, width, needed
        )
        if not forecast.horizon <= len(future) <= config.prediction_length:
            raise ValueError(
                f"future_time_features has {len(future)} steps, but the horizon is "
                f"{forecast.horizon} and the model predicts at most {config.prediction_length}. "
                "Give one row for each step, or pass a shorter horizon."
            )
        self.time = np.concatenate([past, future[: forecast.horizon]])
        self.static = np.array([[value or 0.0 for value in static.values()]])

        steps = [*forecast.past_steps(config.context_length), *range(1, forecast.horizon + 1)]
        free = [name for name, value in static.items() if value is None]
        self.labels = step_labels(list(controls), steps) + free
        positions = len(forecast.history_labels) + np.arange(len(self.labels))
        by_step = positions[: len(steps) * len(controls)].reshape(len(steps), len(controls))
        read = np.arange(1 - config.context_length, forecast.horizon + 1)
        self.time_positions = by_step[np.maximum(read - steps[0], 0)]
        self.time_columns = np.array(list(controls.values()), dtype=int)
        self.static_positions = positions[None, by_step.size :]
        self.static_columns = np.flatnonzero([value is None for value in static.values()])
        self.time[:, self.time_columns] = 0.0

    def at(self, points: Array) -> tuple[Array, Array]:
        """The time features, ``(points, steps, columns)``, and the static, at each point."""
        time = np.repeat(self.time[None], len(points), axis=0)
        time[:, -len(self.time_positions) :, self.time_columns] = points[:, self.time_positions]
        static = np.repeat(self.static, len(points), axis=0)
        static[:, self.static_columns] = points[:, self.static_positions[0]]
        return time, static


def _controls(given: Mapping[str, int] | None, width: int) -> dict[str, int]:
    controls = checked_mapping(given, "controls")
    if controls and not width:
        raise ValueError("controls are columns of the time features, and this model has none.")
    columns = [whole(k, f"The column of {name!r}", 0, width - 1) for name, k in controls.items()]
    if len(set(columns)) < len(columns):
        raise ValueError(f"Each control needs a column of its own, and controls is {controls}.")
    return dict(zip(controls, columns))


def _static_real(given: Mapping[str, float | None] | None, count: int) -> dict[str, float | None]:
    static = checked_mapping(given, "static_real")
    if len(static) != count:
        raise ValueError(
            f"static_real has {len(static)} entries, but the model has {count} static real "
            "features. Give {name: value} in the model's order; None makes one an input."
        )
    for name, value in static.items():
        if value is not None:
            if (number := numbers(value, f"static_real[{name!r}]")).size != 1:
                raise ValueError(f"static_real[{name!r}] must be one number or None, not {value}.")
            static[name] = number.item()
    return static


def checked_categories(
    given: Categories, counts: Sequence[int], frequency: bool = False
) -> list[int]:
    """A category for each feature that has ``counts`` of them. The first may be a ``frequency``."""
    if isinstance(given, Mapping):
        given = list(given.values())
    values = [] if given is None else np.array(given, dtype=object).ravel().tolist()
    if len(values) != len(counts):
        raise ValueError(
            f"static_categorical has {len(values)} entries, but the model has {len(counts)} "
            "static categorical features. Give the category of each, in the model's order."
            + " The first is the makers' token for the sampling frequency."
            * frequency
        )
    return [
        whole(value, f"static_categorical[{position}]", 0, count - 1)
        for position, (value, count) in enumerate(zip(values, counts))
    ]


def _table(given: ArrayLike | None, what: str, steps: int, width: int, needed: bool) -> Array:
    if given is None:
        if needed:
            raise ValueError(f"The model needs {what}, shaped ({steps}, {width}).")
        return np.zeros((steps, width))
    table = numbers(given, what)
    if table.ndim == 3 and len(table) == 1:
        table = table[0]
    if table.ndim == 1 and width == 1:
        table = table[:, None]
    if table.ndim != 2 or table.shape[1] != width:
        raise ValueError(
            f"{what} has the shape {table.shape}, but the model needs ({steps}, {width}): "
            "a row for each step, and a column for each time feature."
        )
    return table
