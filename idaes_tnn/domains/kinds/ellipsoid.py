"""An ellipsoid along the data's principal axes: one convex quadratic row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from pyomo.core import Constraint, Var
from pyomo.core.base.block import BlockData

from idaes_tnn.domains.base import FittedDomain
from idaes_tnn.domains.regions import AffineImage, Shape
from idaes_tnn.graph import Array


class Ellipsoid(FittedDomain):
    """The ellipsoid of the training rows' mean and covariance that just holds them all."""

    name, order = "ellipsoid", 2

    @staticmethod
    def fit(points: Array, extent: Array, clusters: int, final: bool) -> Ball:
        spread = np.sqrt((points**2).mean(axis=0)).clip(1e-6)
        radius = np.linalg.norm(points / spread, axis=1).max()
        return Ball((spread * radius).clip(1e-6))

    @staticmethod
    def load(arrays: list[Array]) -> Ball | None:
        (radii, *others) = arrays
        return Ball(radii) if not others and radii.ndim == 1 and (radii > 0).all() else None


@dataclass(frozen=True, eq=False)
class Ball(Shape):
    """``norm(coordinates / radii) <= 1``."""

    radii: Array

    def distances(self, points: Array) -> Array:
        low, high = np.zeros(len(points)), abs(points).max(axis=1)
        high[np.linalg.norm(points / self.radii, axis=1) <= 1] = 0.0
        for _ in range(60):
            middle = (low + high) / 2
            inside = np.linalg.norm(self._nearest(points, middle[:, None]), axis=1) <= 1
            low, high = np.where(inside, low, middle), np.where(inside, middle, high)
        return high

    def _nearest(self, points: Array, distance: Array | float) -> Array:
        """Of all within ``distance`` of a point, the most central, as a share of the radii."""
        return np.sign(points) * (abs(points) - distance).clip(0) / self.radii

    def write(self, block: BlockData) -> AffineImage:
        block.position = Var(range(len(self.radii)), bounds=(-1, 1), initialize=0.0)
        variables, origin = list(block.position.values()), np.zeros(len(self.radii))
        block.sphere = Constraint(expr=sum(var**2 for var in variables) <= 1)
        return AffineImage(variables, np.diag(self.radii), origin, origin)

    def project(self, point: Array) -> tuple[float, list[float]]:
        distance = float(self.distances(point[None])[0])
        return distance, self._nearest(point, distance).tolist()

    def arrays(self) -> list[Array]:
        return [self.radii]
