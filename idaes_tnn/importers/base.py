"""What the importers share: their result, their trial points, and the size of their files."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from idaes_tnn.common.labels import Bounds
from idaes_tnn.graph import Array, Graph
from idaes_tnn.graph.discontinuities import Discontinuity

# In bytes. The most weights that a graph holds, in float64 with Adam's moments, take 240 MB.
LARGEST_WEIGHTS = 2**30
LARGEST_CONFIG = 2**26


class Imported(NamedTuple):
    graph: Graph
    input_labels: list[str]
    output_labels: list[str]
    input_bounds: Bounds | None
    jumps: list[Discontinuity]


def check_bytes(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(
            f"{what} is too large: {size:,} bytes, and the limit is {limit // 2**20:,} MiB. No "
            "network small enough to import needs that much. Check that it is the right file."
        )


def across_bounds(points: Array, shares: Array, bounds: Bounds | None) -> Array:
    """``points`` inside ``bounds``: at ``shares`` of each finite range, and otherwise clipped."""
    if bounds is None:
        return points
    lower, upper = np.array(list(bounds.values())).T
    closed = np.isfinite(lower) & np.isfinite(upper)
    points = points.copy()
    points[:, closed] = lower[closed] + shares[:, closed] * (upper - lower)[closed]
    return points.clip(lower, upper)
