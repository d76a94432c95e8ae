"""The limits on states, controls and moves."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from idaes_tnn.common.labels import checked_mapping
from idaes_tnn.control.arguments import ranges
from idaes_tnn.control.signals import Signals
from idaes_tnn.graph import Array


class ControlLimits:
    """``lower`` and ``upper`` are for the states and the controls; ``down`` and ``up`` for moves.

    ``span`` is each signal's scale: its range in the surrogate, or else between its limits, or 1.
    """

    def __init__(
        self,
        signals: Signals,
        limits: Mapping[str, Any] | None,
        move_limits: Mapping[str, Any] | None,
    ) -> None:
        self._signals, names = signals, signals.names[: signals.u.stop]
        self.lower, self.upper = ranges(limits, names, "limits")
        moves = checked_mapping(move_limits, "move_limits")
        pairs = {k: (-abs(x), x) if isinstance(x, Real) else x for k, x in moves.items()}
        self.down, self.up = ranges(pairs, signals.controls, "move_limits")
        for name, down, up in zip(signals.controls, self.down, self.up):
            if not (down <= 0 <= up and down < up):
                raise ValueError(
                    f"move_limits[{name!r}] must be the largest change in a sample, above 0, or "
                    f"(fall, rise), such as (-1, 2), not {moves[name]!r}."
                )
        self.span = np.ones(len(signals.names))
        for width in (self.upper - self.lower, signals.upper - signals.lower):
            known = np.flatnonzero(np.isfinite(width) & (width > 0))
            self.span[known] = width[known]

    def trained(self) -> tuple[Array, Array]:
        """The controls' limits, narrowed to the surrogate's input bounds."""
        signals, u = self._signals, self._signals.u
        lower = np.maximum(self.lower[u], signals.lower[u])
        upper = np.minimum(self.upper[u], signals.upper[u])
        for k in u.start + np.flatnonzero(lower > upper):
            raise ValueError(
                f"The limits of {signals.names[k]!r}, ({self.lower[k]:g}, {self.upper[k]:g}), miss "
                f"the surrogate's bounds, ({signals.lower[k]:g}, {signals.upper[k]:g}). Check the "
                "units, or pass domain=None to extrapolate."
            )
        return lower, upper

    def reachable(self, last: Array, ends: tuple[Array, Array], steps: int) -> tuple[Array, Array]:
        """Bounds on the controls at each step. One that is outside ``ends`` must hurry back."""
        count = np.arange(1, steps + 1)[:, None]
        least, most = last + count * self.down, last + count * self.up
        lower = np.where(least > ends[1], least, np.minimum(ends[0], most))
        return lower, np.where(most < ends[0], most, np.maximum(ends[1], least))

    def obeyed(self, last: Array, wanted: Array) -> Array:
        """The controls at each step in turn, as near to those ``wanted`` as the limits allow."""
        u = self._signals.u
        path = np.clip(wanted, self.lower[u], self.upper[u])
        for row in path:
            row[:] = np.clip(row, last + self.down, last + self.up)
            # The sum was rounded, so its difference from the last value may be past the limit.
            past = (row - last > self.up) | (row - last < self.down)
            row[past] = np.nextafter(row, last)[past]
            last = row
        return path
