"""The convex hull of the outermost training rows, and the union of several such hulls."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from highspy import Highs
from pyomo.core import Binary, ConstraintList, Set, Var
from pyomo.core.base.block import BlockData
from scipy.cluster.vq import vq
from scipy.optimize import nnls
from scipy.sparse import csc_array

from idaes_tnn.common.highs import new_highs, run_highs
from idaes_tnn.domains.base import FittedDomain
from idaes_tnn.domains.kinds.box import Cube
from idaes_tnn.domains.regions import AffineImage, Shape
from idaes_tnn.graph import Array

MOST_VERTICES = 256
_DIRECTIONS = 1024
_OUTER = 1000  # points among which a missed vertex is looked for


class ConvexHull(FittedDomain):
    """Convex combinations of the outermost training rows."""

    name, order = "convex_hull", 1

    @staticmethod
    def fit(points: Array, extent: Array, clusters: int, final: bool) -> Hulls:
        return Hulls((outermost(points, MOST_VERTICES, final),))

    @staticmethod
    def load(arrays: list[Array]) -> Hulls | None:
        return Hulls(tuple(arrays)) if all(array.ndim == 2 for array in arrays) else None


def outermost(points: Array, most: int, complete: bool) -> Array:
    """At most ``most`` of the points: those that are outermost in the most directions."""
    width = points.shape[1]
    directions = np.random.default_rng(0).standard_normal((_DIRECTIONS, width), dtype=np.float32)
    local = np.ascontiguousarray((points - points.mean(axis=0)).T, dtype=np.float32)
    wins = np.zeros(len(points))
    for batch in np.split(directions, 32):
        heights = batch @ local
        np.add.at(wins, np.r_[heights.argmax(axis=1), heights.argmin(axis=1)], 1)
    chosen = np.argsort(-wins, kind="stable")[: min(most, np.count_nonzero(wins))].tolist()
    if complete and len(chosen) < most:
        # A blunt vertex wins few directions, so look for those missed among the outer points.
        projector = Projector(points[chosen])
        outer = np.argsort(-np.linalg.norm(local, axis=0))[:_OUTER]
        gaps = np.array([projector.estimate(point)[1] for point in points[outer]])
        missed = outer[np.argsort(-gaps)[: np.count_nonzero(gaps > 1e-9)]]
        chosen += missed[: most - len(chosen)].tolist()
    return points[chosen]


@dataclass(frozen=True, eq=False)
class Hulls(Shape):
    """The union of the convex hulls of ``pieces``, each an array of vertices."""

    pieces: tuple[Array, ...]

    def distances(self, points: Array) -> Array:
        projectors = list(map(Projector, self.pieces))
        return np.array([_distance(projectors, point) for point in points], dtype=float)

    def estimates(self, points: Array) -> list[tuple[float, Callable[[], float] | None]]:
        projectors = list(map(Projector, self.pieces))
        centres = np.array([piece.mean(axis=0) for piece in self.pieces])
        return [
            (projectors[k].estimate(point)[1], partial(_distance, projectors, point))
            for point, k in zip(points, vq(points, centres)[0])
        ]

    def write(self, block: BlockData) -> AffineImage:
        """A convex combination within one piece, as Balas's hull of a disjunction.

        A piece's first vertex takes the weight that is left, and the first piece is the one used
        if no other is ``chosen``. That is how no sum needs to be an equation.
        """
        pieces = self.pieces
        keys = [(k, i) for k, piece in enumerate(pieces) for i in range(1, len(piece))]
        # Either set may be empty, and GDP's transformations then need its dimension.
        others = Set(initialize=range(1, len(pieces)), dimen=1)
        block.weight = Var(Set(initialize=keys, dimen=2), bounds=(0, 1), initialize=0.0)
        block.chosen = Var(others, domain=Binary, initialize=0)
        block.shares = ConstraintList()
        for k, piece in enumerate(pieces):
            weights = [block.weight[k, i] for i in range(1, len(piece))]
            if k and weights:
                block.shares.add(sum(weights) - block.chosen[k] <= 0)
            elif not k and (weights := [*weights, *block.chosen.values()]):
                block.shares.add(sum(weights) <= 1)
        slopes = [piece[1:] - piece[0] for piece in pieces]
        slopes += [piece[:1] - pieces[0][0] for piece in pieces[1:]]
        variables = [*block.weight.values(), *block.chosen.values()]
        return AffineImage(variables, np.vstack(slopes), pieces[0][0], pieces[0][0])

    def project(self, point: Array) -> tuple[float, list[float]]:
        distance, nearest, found = _nearest_piece(list(map(Projector, self.pieces)), point)
        weights = [np.zeros(len(piece) - 1) for piece in self.pieces]
        weights[nearest] = found[1:]
        return distance, np.concatenate([*weights, np.eye(len(weights))[nearest, 1:]]).tolist()

    def arrays(self) -> list[Array]:
        return list(self.pieces)


def _distance(projectors: list[Projector], point: Array) -> float:
    return _nearest_piece(projectors, point)[0]


def _nearest_piece(projectors: list[Projector], point: Array) -> tuple[float, int, Array]:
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
        for row, x in enumerate(point.tolist()):
            self._lp.changeRowBounds(row, -math.inf, x)
            self._lp.changeRowBounds(len(point) + row, x, math.inf)
        run_highs(self._lp)
        weights = np.array(self._lp.getSolution().col_value[:-1]).clip(0)
        if not weights.sum() > 0:
            return self.estimate(point)[1:]
        weights /= weights.sum()
        return float(abs(weights @ self._vertices - point).max()), weights

    @cached_property
    def _lp(self) -> Highs:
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
