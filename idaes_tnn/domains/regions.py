"""The geometry of a domain: a shape, the coordinates that it is in, and a margin around it.

A ``Frame`` gives coordinates in which the data spans 1 along each axis. A point's *distance* from
a shape is the largest coordinate of its step to the shape, so a margin is linear rows.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData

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


class AffineImage(NamedTuple):
    """The points ``offset + variables @ slopes``, for every offset from ``lower`` to ``upper``."""

    variables: list[VarData]
    slopes: Array
    lower: Array
    upper: Array


class Shape(ABC):
    """A set of points in a frame's coordinates."""

    @abstractmethod
    def distances(self, points: Array) -> Array:
        """The distance of each row from the shape, which is 0 inside it."""

    @abstractmethod
    def write(self, block: BlockData) -> AffineImage:
        """The shape, as the image of new variables on ``block``. Their rows are inequalities."""

    @abstractmethod
    def project(self, point: Array) -> tuple[float, list[float]]:
        """The point's distance, and the values of the variables of ``write`` that attain it."""

    @abstractmethod
    def arrays(self) -> list[Array]:
        """What a file holds of the shape. The last axis of each runs over the coordinates."""

    def estimates(self, points: Array) -> list[tuple[float, Callable[[], float] | None]]:
        """An upper bound on each distance, with a way to the exact one if it is not that."""
        return [(distance, None) for distance in self.distances(points).tolist()]


@dataclass(frozen=True, eq=False)
class Region:
    """The inputs within ``margin`` of ``shape``. ``coverage`` is their share of held-out rows."""

    frame: Frame
    shape: Shape
    margin: float
    coverage: float = math.nan

    def distances(self, rows: Array) -> Array:
        return self.shape.distances(self.frame(rows))

    def admits(self, distances: Array) -> Array:
        return distances <= self.margin + TOLERANCE

    def is_near_edge(self, row: Array, step: float) -> bool:
        """Whether a step along some axis in which the data varies takes a row out."""
        moves = step * np.eye(len(row))[self.frame.extent > THINNEST]
        probes = self.frame(row) + np.vstack([moves, -moves])
        own = self.distances(row[None])[0]
        if own < self.margin - step:  # a step adds at most its length to the distance
            return False
        return bool((self.shape.distances(probes) > max(own, self.margin) + 1e-3 * step).any())

    def __deepcopy__(self, memo: object) -> Region:
        return self
