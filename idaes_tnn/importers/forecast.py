"""What every forecasting model shares: channels, their history and units, and the labels."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from idaes_tnn.common.choices import check_known
from idaes_tnn.common.labels import checked_labels, in_order, step_labels
from idaes_tnn.graph import Array, GraphBuilder, Operand

PerChannel = ArrayLike | Mapping[str, float] | None


class Forecast:
    """The user's view of a model that reads ``length`` steps and predicts ``most_steps``.

    The history comes first among the inputs. Raises an error for any argument that does not fit.
    """

    def __init__(
        self,
        n_channels: int,
        length: int,
        most_steps: int,
        *,
        channels: Sequence[str],
        history: str,
        horizon: int | None,
        outputs: Sequence[str] | None,
        offset: PerChannel,
        factor: PerChannel,
    ) -> None:
        self.channels = checked_labels(channels, "channels", n_channels)
        if not isinstance(history, str) or history not in ("constant", "free"):
            raise ValueError(f"history must be 'constant' or 'free', not {history!r}.")
        self.constant = history == "constant"
        self.length = length
        self.horizon = most_steps if horizon is None else whole(horizon, "horizon", 1, most_steps)
        self.offset = self._per_channel(offset, "offset", 0.0)
        self.factor = self._per_channel(factor, "factor", 1.0)
        if flat := [name for name, value in zip(self.channels, self.factor) if value == 0]:
            raise ValueError(f"factor is 0 for {flat}. Use 1 for a channel that never varies.")
        self.history_labels = step_labels(self.channels, self.past_steps(length))
        self._every_output = step_labels(self.channels, range(1, self.horizon + 1))
        self.output_labels = self._every_output if outputs is None else self._subset(outputs)

    def past_steps(self, count: int) -> range:
        """The steps whose inputs fill the last ``count`` steps of the history."""
        return range(0 if self.constant else 1 - count, 1)

    @property
    def history_positions(self) -> Array:
        """Where each past step's channels are among the inputs. One row, if they are constant."""
        return np.arange(len(self.history_labels)).reshape(-1, len(self.channels))

    @property
    def output_positions(self) -> list[int]:
        """Where each output is in a flattened ``(horizon, channels)`` forecast."""
        positions = {label: position for position, label in enumerate(self._every_output)}
        return [positions[label] for label in self.output_labels]

    def history(self, builder: GraphBuilder) -> Operand:
        """The history in the network's units, shaped like ``history_positions``."""
        # Subtracting first makes a value that equals its offset exactly 0, as the model sees it.
        shifted = builder.scale(
            builder.gather(builder.input, self.history_positions), 1, -self.offset
        )
        return builder.scale(shifted, 1 / self.factor)

    def outputs(self, builder: GraphBuilder, steps: Sequence[Operand]) -> Operand:
        """The chosen outputs in the user's units, from parts shaped ``(steps, channels)``."""
        with builder.scope("outputs"):
            rows = [builder.scale(step, self.factor, self.offset) for step in steps]
            return builder.gather(builder.concatenate(rows, 0), self.output_positions)

    def past_values(self, points: Array) -> Array:
        """What the original model reads at each point: ``(points, length, channels)``."""
        values = (points[:, self.history_positions] - self.offset) / self.factor
        return np.broadcast_to(values, (len(points), self.length, len(self.channels)))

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

    def _subset(self, outputs: Sequence[str]) -> list[str]:
        chosen = checked_labels(outputs, "outputs")
        if not chosen:
            raise ValueError("outputs is empty. Name at least one, or leave it out for all.")
        check_known(chosen, self.channels + self._every_output, "outputs")
        steps = range(1, self.horizon + 1)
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
