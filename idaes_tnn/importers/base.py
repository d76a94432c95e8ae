"""What the importers share: their result, and the points at which each is checked."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from idaes_tnn.graph import Array, Graph
from idaes_tnn.jumps import Jump
from idaes_tnn.labels import Bounds

TOLERANCE = 1e-9


class Imported(NamedTuple):
    graph: Graph
    input_labels: list[str]
    output_labels: list[str]
    input_bounds: Bounds | None
    jumps: list[Jump]


def across_bounds(points: Array, shares: Array, bounds: Bounds | None) -> Array:
    """``points`` inside ``bounds``: at ``shares`` of each finite range, and otherwise clipped."""
    if bounds is None:
        return points
    lower, upper = np.array(list(bounds.values())).T
    closed = np.isfinite(lower) & np.isfinite(upper)
    points = points.copy()
    points[:, closed] = lower[closed] + shares[:, closed] * (upper - lower)[closed]
    return points.clip(lower, upper)
