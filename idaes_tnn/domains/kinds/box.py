"""The box of a surrogate's input bounds, which needs no data."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from pyomo.core.base.block import BlockData

from idaes_tnn.domains.base import Domain, HasRegions
from idaes_tnn.domains.regions import AffineImage, Frame, Region, Shape
from idaes_tnn.graph import Array


class Box(Domain):
    """The surrogate's input bounds."""

    name, order = "box", 0

    def _default_region(self, surrogate: HasRegions) -> Region:
        if not (bounds := surrogate.input_bounds()):
            raise ValueError(
                "This surrogate has no input bounds, so it has no box. Give it input_bounds, or "
                "call surrogate.fit_domains(dataframe)."
            )
        lower, upper = np.array(list(bounds.values())).T
        width = upper - lower
        scale = np.where((width > 0) & (width < math.inf), width, 1.0)
        centre = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, 0.0))
        frame = Frame(centre, scale, np.eye(len(scale)), np.ones(len(scale)))
        return Region(frame, Cube((lower - centre) / scale, (upper - centre) / scale), 0.0)


@dataclass(frozen=True, eq=False)
class Cube(Shape):
    """``lower <= coordinates <= upper``."""

    lower: Array
    upper: Array

    def distances(self, points: Array) -> Array:
        return np.maximum(self.lower - points, points - self.upper).max(axis=1, initial=0.0)

    def write(self, block: BlockData) -> AffineImage:
        return AffineImage([], np.empty((0, len(self.lower))), self.lower, self.upper)

    def project(self, point: Array) -> tuple[float, list[float]]:
        return float(self.distances(point[None])[0]), []

    def arrays(self) -> list[Array]:
        return [self.lower, self.upper]
