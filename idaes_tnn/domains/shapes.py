"""The geometry of domains. Nothing here knows of Pyomo.

A ``Frame`` gives coordinates in which the data spans 1 along each axis. A point's *distance* from
a shape is the largest coordinate of its step to the shape, so a margin is linear rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import nnls
from scipy.sparse import csc_array

from idaes_tnn.common.highs import new_highs, run_highs
from idaes_tnn.graph import Array

TOLERANCE = 1e-6  # on a distance
THINNEST = 1e-3  # the extent given to a direction in which the data does not vary


@dataclass(frozen=True, eq=False)
class Frame:
    """``coordinates = (x - centre) / scale @ axes / extent``, where ``axes`` are orthonormal."""

    centre: Array
    scale: Array
    axes: Array
    extent: Array

    def __call__(self, x: Array) -> Array:
        return (x - self.centre) / self.scale @ self.axes / self.extent


@dataclass(frozen=True, eq=False)
class Cube:
    """``lower <= coordinates <= upper``."""

    lower: Array
    upper: Array

    def distances(self, points: Array) -> Array:
        return np.maximum(self.lower - points, points - self.upper).max(axis=1, initial=0.0)


@dataclass(frozen=True, eq=False)
class Ball:
    """``norm(coordinates / radii) <= 1``."""

    radii: Array

    def distances(self, points: Array) -> Array:
        low, high = np.zeros(len(points)), abs(points).max(axis=1)
        high[np.linalg.norm(points / self.radii, axis=1) <= 1] = 0.0
        for _ in range(60):
            middle = (low + high) / 2
            inside = np.linalg.norm(self.nearest(points, middle[:, None]), axis=1) <= 1
            low, high = np.where(inside, low, middle), np.where(inside, middle, high)
        return high

    def nearest(self, points: Array, distance: Array | float) -> Array:
        """Of all within ``distance`` of a point, the most central, as a share of the radii."""
        return np.sign(points) * (abs(points) - distance).clip(0) / self.radii


@dataclass(frozen=True, eq=False)
class Hulls:
    """The union of the convex hulls of ``pieces``, each an array of vertices."""

    pieces: tuple[Array, ...]

    def distances(self, points: Array) -> Array:
        projectors = list(map(Projector, self.pieces))
        return np.array([nearest_piece(projectors, point)[0] for point in points], dtype=float)


Shape = Cube | Ball | Hulls


def nearest_piece(projectors: list[Projector], point: Array) -> tuple[float, int, Array]:
    """The distance to the nearest hull, that hull's position, and the weights that attain it."""
    best: tuple[float, int, Array] = (math.inf, 0, np.empty(0))
    gaps = np.array([projector.box_distance(point) for projector in projectors])
    estimates = []
    for k in np.argsort(gaps).tolist():
        if gaps[k] < best[0]:
            least, most, weights = projectors[k].estimate(point)
            estimates.append((least, k))
            if most < best[0]:
                best = most, k, weights
            if most <= 1e-10:
                return 0.0, k, weights
    for least, k in sorted(estimates):
        if least < best[0] - 1e-10:
            distance, weights = projectors[k].exact(point)
            if distance < best[0]:
                best = distance, k, weights
    return best


class Projector:
    """Finds the convex combination of some vertices that is nearest to a point."""

    def __init__(self, vertices: Array) -> None:
        self._vertices = vertices
        self._box = Cube(vertices.min(axis=0), vertices.max(axis=0))
        self._lp: Any = None

    def box_distance(self, point: Array) -> float:
        """A lower bound on the distance, at almost no cost."""
        return float(self._box.distances(point[None])[0])

    def estimate(self, point: Array) -> tuple[float, float, Array]:
        """Bounds on the distance from the Euclidean projection, and that projection's weights."""
        steps = self._vertices - point
        # The nearest point of the cone over (step, size) lies over the nearest point of the hull.
        size = max(1.0, abs(steps).max())
        target = np.append(np.zeros(len(point)), 1.0)
        try:
            weights = nnls(np.vstack([steps.T / size, np.ones(len(steps))]), target)[0]
        except RuntimeError:  # it may cycle on degenerate vertices; any weights give valid bounds
            weights = np.ones(len(steps))
        weights /= weights.sum()
        step = weights @ steps
        # Hölder: step @ s <= |step|_1 * max|s| for every step s to the hull.
        least = (steps @ step).min() / max(abs(step).sum(), 1e-300)
        return max(float(least), 0.0), float(abs(step).max()), weights

    def exact(self, point: Array) -> tuple[float, Array]:
        """The distance and its weights, by a linear program that starts from the last one."""
        if self._lp is None:
            self._lp = self._program()
        for row, x in enumerate(point.tolist()):
            self._lp.changeRowBounds(row, -math.inf, x)
            self._lp.changeRowBounds(len(point) + row, x, math.inf)
        run_highs(self._lp)
        weights = np.array(self._lp.getSolution().col_value[:-1]).clip(0)
        if not weights.sum() > 0:
            return self.estimate(point)[1:]
        weights /= weights.sum()
        return float(abs(weights @ self._vertices - point).max()), weights

    def _program(self) -> Any:
        count, width = self._vertices.shape
        ones = np.ones((width, 1))
        rows = [[self._vertices.T, -ones], [self._vertices.T, ones], [np.ones(count), np.zeros(1)]]
        matrix = csc_array(np.block(rows))
        lp = new_highs()
        limits, nothing = np.ones(2 * width + 1), np.empty(0, dtype=np.int32)
        lp.addRows(len(limits), limits, limits, 0, nothing, nothing, np.empty(0))
        cost = np.append(np.zeros(count), 1.0)
        bounds = np.zeros(count + 1), np.full(count + 1, math.inf)
        lp.addCols(
            count + 1, cost, *bounds, matrix.nnz, matrix.indptr[:-1], matrix.indices, matrix.data
        )
        return lp
