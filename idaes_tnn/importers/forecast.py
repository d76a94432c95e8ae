"""What every forecasting model shares: channels, their history and units, and the labels."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from idaes_tnn.common.choices import check_known
from idaes_tnn.common.labels import checked_labels, in_order, quantile_label, step_labels
from idaes_tnn.graph import Array, GraphBuilder, Operand
from idaes_tnn.graph.core import check_size

PerChannel = ArrayLike | Mapping[str, float] | None


class Forecast:
    """The user's view of a model that reads ``length`` steps and predicts ``most_steps``.

    The history comes first among the inputs. Raises an error for any argument that does not fit.
    A *table* has a column for each channel, and ``horizon`` rows for the forecast and then as many
    for each quantile. The model forecasts the channels ``predicted``, and may take a ``shorter``
    history than ``length``.
    """

    def __init__(
        self,
        n_channels: int | None,
        length: int,
        most_steps: int,
        *,
        shorter: bool = False,
        predicted: Sequence[int] | None = None,
        channels: Sequence[str],
        history: str,
        horizon: int | None,
        outputs: Sequence[str] | None,
        offset: PerChannel,
        factor: PerChannel,
        context_length: int | None,
        quantiles: Sequence[float] | None,
        observed_mask: ArrayLike | None,
    ) -> None:
        self.channels = checked_labels(channels, "channels", n_channels)
        if not self.channels:
            raise ValueError("channels is empty. Name at least one.")
        self.predicted = sorted(predicted or range(len(self.channels)))
        if not isinstance(history, str) or history not in ("constant", "free"):
            raise ValueError(f"history must be 'constant' or 'free', not {history!r}.")
        self.constant = history == "constant"
        if not shorter and context_length is not None and context_length != length:
            raise ValueError(
                f"The model reads exactly {length} past steps, so leave out context_length. "
                "observed_mask marks the steps that you lack."
            )
        if context_length is not None:
            length = whole(context_length, "context_length", 1, length)
        self.length = length
        self.horizon = most_steps if horizon is None else whole(horizon, "horizon", 1, most_steps)
        check_size(values=len(self.channels) * (length + self.horizon))
        self.offset = self._per_channel(offset, "offset", 0.0)
        self.factor = self._per_channel(factor, "factor", 1.0)
        if flat := [name for name, value in zip(self.channels, self.factor) if value == 0]:
            raise ValueError(f"factor is 0 for {flat}. Use 1 for a channel that never varies.")
        self.history_labels = step_labels(self.channels, self.past_steps(length))
        self.observed = self._observed(observed_mask)
        self.quantiles = self._levels(quantiles)
        points = self._subset(outputs)
        self.output_labels = points + [quantile_label(y, q) for y in points for q in self.quantiles]

    def past_steps(self, count: int) -> range:
        """The steps whose inputs fill the last ``count`` steps of the history."""
        return range(0 if self.constant else 1 - count, 1)

    @property
    def history_positions(self) -> Array:
        """Where each past step's channels are among the inputs. One row, if they are constant."""
        return np.arange(len(self.history_labels)).reshape(-1, len(self.channels))

    @property
    def output_positions(self) -> list[int]:
        """Where each output is in a flattened table."""
        every = step_labels(self.channels, range(1, self.horizon + 1))
        every += [quantile_label(label, level) for level in self.quantiles for label in every]
        positions = {label: position for position, label in enumerate(every)}
        return [positions[label] for label in self.output_labels]

    def history(self, builder: GraphBuilder) -> Operand:
        """The history in the network's units, shaped like ``history_positions``."""
        # Subtracting first makes a value that equals its offset exactly 0, as the model sees it.
        shifted = builder.scale(
            builder.gather(builder.input, self.history_positions), 1, -self.offset
        )
        return builder.scale(shifted, 1 / self.factor)

    def outputs(self, builder: GraphBuilder, steps: Sequence[Operand]) -> Operand:
        """The chosen outputs in the user's units, from the parts of a table, in order."""
        with builder.scope("outputs"):
            rows = [builder.scale(step, self.factor, self.offset) for step in steps]
            return builder.gather(builder.concatenate(rows, 0), self.output_positions)

    def past_values(self, points: Array) -> Array:
        """What the original model reads at each point: ``(points, length, channels)``."""
        values = (points[:, self.history_positions] - self.offset) / self.factor
        return np.broadcast_to(values, (len(points), self.length, len(self.channels)))

    def observed_like(self, past: torch.Tensor) -> torch.Tensor | None:
        """The mask, if there is one, as a model takes it beside ``past_values``."""
        if self.observed is None:
            return None
        return torch.tensor(self.observed, dtype=past.dtype).expand(past.shape)

    def check_observed(self, steps: int) -> None:
        """Raise ``ValueError`` unless each channel has a value to scale by in its last steps."""
        if self.observed is not None and not (seen := self.observed[-steps:].any(axis=0)).all():
            raise ValueError(
                f"observed_mask leaves {self.channels[seen.argmin()]!r} no value in its last "
                f"{steps} steps. 1 or True marks a value that was observed."
            )

    def _observed(self, given: ArrayLike | None) -> Array | None:
        """``(length, channels)``, true where a value was observed."""
        if given is None:
            return None
        if isinstance(given, pd.DataFrame) and set(given.columns) == set(self.channels):
            given = given[self.channels]
        mask, shape = numbers(given, "observed_mask"), (self.length, len(self.channels))
        if mask.shape not in (shape, (1, *shape), shape[:1], (1, self.length)):
            raise ValueError(
                f"observed_mask has the shape {mask.shape}, but the model needs {shape}: a row "
                "for each past step, the oldest first. One value a step stands for all channels."
            )
        if not np.isin(mask, (0, 1)).all():
            raise ValueError("observed_mask must hold 1 or True where observed, and else 0.")
        self.observed = np.broadcast_to(mask.reshape(self.length, -1) == 1, shape)
        self.check_observed(self.length)
        return self.observed

    def _levels(self, given: Sequence[float] | None) -> list[float]:
        levels = [] if given is None else numbers(given, "quantiles").ravel().round(7).tolist()
        if not all(0 < level < 1 for level in levels) or len(set(levels)) < len(levels):
            raise ValueError(f"quantiles must be distinct levels between 0 and 1, not {given}.")
        if levels and (self.factor < 0).any():
            raise ValueError("A negative factor would reverse the quantiles. Use a positive one.")
        return levels

    def _per_channel(self, given: PerChannel, what: str, default: float) -> Array:
        if isinstance(given, pd.Series) and isinstance(given.index, pd.RangeIndex):
            given = given.to_numpy()
        if isinstance(given, (Mapping, pd.Series)):
            given = in_order(given, self.channels, what)
        values = numbers(default if given is None else given, what)
        if values.ndim and (values.size != len(self.channels) or values.squeeze().ndim > 1):
            raise ValueError(
                f"{what} has the shape {values.shape}. It needs one value for each of the "
                f"{len(self.channels)} channels."
            )
        return np.broadcast_to(values.ravel(), len(self.channels))

    def _subset(self, outputs: Sequence[str] | None) -> list[str]:
        channels, steps = [self.channels[k] for k in self.predicted], range(1, self.horizon + 1)
        if outputs is None:
            return step_labels(channels, steps)
        chosen = checked_labels(outputs, "outputs")
        if not chosen:
            raise ValueError("outputs is empty. Name at least one, or leave it out for all.")
        check_known(chosen, channels + step_labels(channels, steps), "outputs")
        whole_channels = step_labels([name for name in chosen if name in self.channels], steps)
        single = [label for label in chosen if label not in self.channels]
        return checked_labels(whole_channels + single, "outputs")


def numbers(given: object, what: str) -> Array:
    """A finite float64 copy of a number, list, array, DataFrame or tensor."""
    try:
        values = np.array(given.tolist() if isinstance(given, torch.Tensor) else given, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be numbers, in rows of equal length: {error}") from None
    if not np.isfinite(values).all():
        raise ValueError(f"{what} holds NaN or infinity. Give finite numbers.")
    return values


def whole(given: int, what: str, least: int, most: int) -> int:
    """``given`` as an integer in a range that the model sets."""
    if isinstance(given, bool) or not hasattr(given, "__index__") or not least <= given <= most:
        raise ValueError(
            f"{what} must be an integer from {least} to {most} for this model, not {given!r}."
        )
    return operator.index(given)
