"""Points at which a network jumps, so that no bound over a box around one can be tight."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from idaes_tnn.graph.guards import Guard
from idaes_tnn.maths import Array


@dataclass(frozen=True)
class Discontinuity:
    """The network jumps where all of ``inputs`` (positions) are within ``radius`` of ``centre``."""

    inputs: tuple[int, ...]
    centre: float
    radius: float
    reason: str

    def __post_init__(self) -> None:
        positions = self.inputs and all(type(k) is int and k >= 0 for k in self.inputs)
        if not (positions and math.isfinite(self.centre) and 0 <= self.radius < math.inf):
            raise ValueError(f"Malformed jump: {self}.")

    def is_in(self, lower: Array, upper: Array) -> bool:
        """Whether the network jumps inside the box. It cannot while all its inputs are fixed."""
        low, high = lower[list(self.inputs)], upper[list(self.inputs)]
        near = (low <= self.centre + self.radius) & (high >= self.centre - self.radius)
        return bool(near.all() and np.any(low < high))


Jump = Discontinuity | Guard
