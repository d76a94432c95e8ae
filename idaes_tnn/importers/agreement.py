"""Compares a graph with the model that it came from, to what the model's precision allows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from idaes_tnn.common.labels import Bounds
from idaes_tnn.graph import Array, Graph, Node, evaluate, forward
from idaes_tnn.graph.guards import Guard

TOLERANCE = 1e-9
DOUBLE = 2.0**-52
_HALF, _LEAST_HALF = 2.0**-10, 2.0**-24  # Only float16 underflows among ordinary numbers.
_ROUNDINGS = 1000  # always allowed, up to _COARSEST
_COARSEST = 0.05
_SAMPLES = 6
_MARGIN = 10  # on the largest effect of the sampled rounding errors
_SMALL = (1e-2, 1e-3, 1e-4, 1e-6, 1e-9, 0.0)


class Trials(NamedTuple):
    """Rows of inputs. The first ``typical`` are ordinary, and the rest are extreme."""

    points: Array
    typical: int
    box: Array  # The inputs' lower and upper bounds.

    def where_hold(self, guards: Sequence[Guard]) -> Trials:
        """Without the points at which the model may take a branch that the graph lacks."""
        kept = np.array([not any(guard.is_in(x, x) for guard in guards) for x in self.points])
        return Trials(self.points[kept], int(kept[: self.typical].sum()), self.box)


def trials(typical: Array, bounds: Bounds | None, origin: Array | float = 0.0) -> Trials:
    """Add the points at which a small constant or a limit shows.

    They are corners and edges of the box, and points ever nearer to ``origin``, or to the point of
    the box that is closest to it.
    """
    lower, upper = box(bounds, typical.shape[1])
    low = np.where(np.isfinite(lower), lower, typical.min(axis=0))
    high = np.where(np.isfinite(upper), upper, typical.max(axis=0))
    rng = np.random.default_rng(1)
    corners = np.where(rng.random((2, len(low))) < 0.5, low, high)
    corners = np.vstack([low, high, corners, np.where(corners == low, high, low)])
    edges = corners[:4].copy()
    along = rng.integers(len(low), size=len(edges))
    edges[np.arange(len(edges)), along] = typical[-1, along]
    nearest = np.clip(origin, lower, upper)
    ray = typical[-1] - nearest
    small = nearest + np.outer(_SMALL, ray / max(1.0, np.abs(ray).max()))
    return Trials(
        np.vstack([typical, corners, edges, small]), len(typical), np.array([lower, upper])
    )


def across_bounds(points: Array, shares: Array, bounds: Bounds | None) -> Array:
    """``points`` inside ``bounds``: at ``shares`` of each finite range, and otherwise clipped."""
    lower, upper = box(bounds, points.shape[1])
    with np.errstate(invalid="ignore"):
        across = lower + shares * (upper - lower)
    return np.where(np.isfinite(across), across, points).clip(lower, upper)


def box(bounds: Bounds | None, count: int) -> Array:
    """The lower and the upper bounds of ``count`` inputs."""
    return np.array([(-np.inf, np.inf)] * count if bounds is None else list(bounds.values())).T


def output_sizes(values: Array) -> Array:
    """What errors are a share of, given the outputs at typical points."""
    size = np.abs(np.where(np.isfinite(values), values, 0.0)).max(axis=0)
    return np.maximum(size, min(size.max(), 1) or 1)


def disagreement(
    graph: Graph, at: Trials, theirs: Array, size: Array, precision: float, labels: Sequence[str]
) -> str | None:
    """Says by how much and where the graph differs from the outputs ``theirs``, if it does.

    ``precision`` is the machine epsilon that they were computed with. Points at which the model is
    not finite are passed over. Where the network magnifies rounding, the tolerance grows with
    that: without limit at an extreme point, and up to a ceiling at a typical one.
    """
    floor = float(np.clip(_ROUNDINGS * precision, TOLERANCE, _COARSEST))
    ceiling = floor if precision <= DOUBLE else max(_COARSEST, 32 * precision)
    rows = np.flatnonzero(np.isfinite(theirs).all(axis=1) & np.isfinite(at.points).all(axis=1))
    points, theirs, typical = at.points[rows], theirs[rows], (rows < at.typical)[:, None]
    with np.errstate(all="ignore"):
        ours = evaluate(graph, points)
        size = np.where(typical, size, np.maximum(size, np.abs(theirs)))
        # Adding a large offset rounds both sides, however small the size is.
        errors = (np.abs(ours - theirs) - 2 * np.spacing(np.abs(theirs))) / size
        errors = np.where(np.isnan(errors), np.inf, errors)
        allowed = np.full(errors.shape, floor)
        if (doubtful := (errors > floor).any(axis=1)).any():
            noise = _rounding(graph, points[doubtful], ours[doubtful], precision)
            allowed[doubtful] += _MARGIN * noise / size[doubtful]
        allowed = np.where(typical, np.minimum(allowed, ceiling), allowed)
        if (errors <= allowed).all():
            return None
        excess = np.where(errors > allowed, errors / allowed, 0.0)
    worst = divmod(int(excess.argmax()), excess.shape[1])
    return (
        f"by {errors[worst]:.1e} at {labels[worst[1]]!r}, and the tolerance is {allowed[worst]:.1g}"
    )


def _rounding(graph: Graph, points: Array, exact: Array, precision: float) -> Array:
    """How far the outputs move when every value is disturbed at random, as rounding would."""
    rng = np.random.default_rng(2)
    least = _LEAST_HALF if precision >= _HALF else 0.0

    def disturbed(op: str, node: Node, *arguments: Array) -> Array:
        return shaken(forward.RULES[op](node, *arguments))

    def shaken(x: Array) -> Array:
        return x + (precision * np.abs(x) + least) * rng.uniform(-1, 1, x.shape)

    rules = forward.RULES | {
        op: partial(disturbed, op) for op in forward.RULES if op not in ("gather", "concatenate")
    }
    moves = [evaluate(graph, shaken(points), rules) - exact for _ in range(_SAMPLES)]
    return np.nan_to_num(np.abs(moves).max(axis=0), nan=np.inf, posinf=np.inf)
