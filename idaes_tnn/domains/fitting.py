"""Fits each shape to training rows, and calibrates its margin on rows that it has not seen."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.cluster.vq import kmeans2, vq
from scipy.special import bdtr

from idaes_tnn.domains.regions import Region
from idaes_tnn.domains.shapes import THINNEST, Ball, Frame, Hulls, Projector, nearest_piece
from idaes_tnn.graph import Array

COVERAGE = 0.99
MOST_VERTICES = 256  # of the hull; the clusters share twice as many
_CONFIDENCE = 0.8
_HELD_OUT = 1000
_FOLDS = 5
_SAMPLE = 20_000  # rows for k-means, and for the fits that calibrate
_DIRECTIONS = 1024
_PROGRAMS = 150  # the most distances that a calibration refines, at up to 30 inputs


def fit_regions(rows: Array, held_out: Array | None, clusters: int) -> dict[str, Region]:
    """The hull, the ellipsoid and the clusters, by name. The same rows give the same result."""
    rows = np.unique(rows, axis=0) if len(rows) <= _SAMPLE else rows  # a twin is not held out
    rows = rows[np.random.default_rng(0).permutation(len(rows))]
    whole = _frame(rows)
    local = _cluster_frame(whole, rows, clusters)
    fits: dict[str, tuple[Frame, Callable[..., Ball | Hulls]]] = {
        "convex_hull": (whole, partial(_hulls, count=1, extent=whole.extent)),
        "ellipsoid": (whole, _ball),
        "clusters": (local, partial(_hulls, count=clusters, extent=local.extent)),
    }
    regions = {}
    for name, (frame, fit) in fits.items():
        points = frame(rows)
        shape = fit(points, final=True)
        if held_out is not None:
            chosen = np.random.default_rng(0).permutation(len(held_out))[:_HELD_OUT]
            trials = [(shape, frame(held_out[chosen]))]
        else:
            trials = [(fit(seen), unseen) for seen, unseen in _folds(points)]
        regions[name] = Region(frame, shape, *_calibrate(trials))
    return regions


def _frame(rows: Array) -> Frame:
    """The principal axes of the rows, after each column is scaled by its range."""
    centre, width = rows.mean(axis=0), np.ptp(rows, axis=0)
    constant = width <= 1e-12 * abs(centre)
    scale = np.where(constant, np.where(centre == 0, 1.0, abs(centre)), width)
    scaled = (rows - centre) / scale
    axes, moving = np.eye(len(centre)), np.ix_(~constant, ~constant)
    axes[moving] = np.linalg.eigh((scaled.T @ scaled)[moving])[1]
    axes[abs(axes) < 1e-12] = 0.0
    return Frame(centre, scale, axes, np.ptp(scaled @ axes, axis=0).clip(THINNEST))


def _cluster_frame(whole: Frame, rows: Array, count: int) -> Frame:
    """Extents of the widest cluster: a share of the whole data's would reach across its holes."""
    points = whole(rows[:_SAMPLE]) * whole.extent
    labels = _cluster(points, count)
    extents = [np.ptp(points[labels == k], axis=0) for k in np.unique(labels)]
    return replace(whole, extent=np.max(extents, axis=0).clip(0.02 * whole.extent).clip(THINNEST))


def _folds(points: Array) -> list[tuple[Array, Array]]:
    """``(seen, unseen)`` pairs, until every row or ``_HELD_OUT`` of them have been unseen."""
    if len(points) < 2:
        return [(points, points)]
    size = min(-(-len(points) // _FOLDS), _HELD_OUT)
    return [
        (np.delete(points, slice(k, k + size), axis=0)[:_SAMPLE], points[k : k + size])
        for k in range(0, min(len(points), _HELD_OUT), size)
    ]


def _calibrate(trials: list[tuple[Ball | Hulls, Array]]) -> tuple[float, float]:
    """The margin, and the share of the unseen points that it is known to admit."""
    distances: list[float] = []
    refiners: list[Callable[[], tuple[float, int, Array]] | None] = []
    for shape, points in trials:
        if isinstance(shape, Ball):
            distances += shape.distances(points).tolist()
            refiners += [None] * len(points)
            continue
        projectors = list(map(Projector, shape.pieces))
        centres = np.array([piece.mean(axis=0) for piece in shape.pieces])
        for point, k in zip(points, vq(points, centres)[0]):
            distances.append(projectors[k].estimate(point)[1])
            refiners.append(partial(nearest_piece, projectors, point))
    # The number of unseen points beyond the true quantile is binomial: leave out few enough.
    count = len(distances)
    spare = max(0, int((bdtr(np.arange(count), count, 1 - COVERAGE) <= 1 - _CONFIDENCE).sum()) - 1)
    # Those distances are upper bounds, and only the largest need to be exact.
    bounds, width = np.array(distances), trials[0][1].shape[1]
    for _ in range(int(_PROGRAMS * min(1.0, 30 / width) ** 2)):
        rough = [k for k in np.argsort(-bounds)[: spare + 1] if refiners[k] is not None]
        if not rough or (refine := refiners[rough[0]]) is None:
            break
        bounds[rough[0]], refiners[rough[0]] = refine()[0], None
    margin = float(np.sort(bounds)[-1 - spare])
    return margin, float((bounds <= margin).mean())


def _ball(points: Array, final: bool = False) -> Ball:
    spread = np.sqrt((points**2).mean(axis=0)).clip(1e-6)
    radius = np.linalg.norm(points / spread, axis=1).max()
    return Ball((spread * radius).clip(1e-6))


def _hulls(points: Array, count: int, extent: Array, final: bool = False) -> Hulls:
    groups, most = [points], MOST_VERTICES
    if count > 1:
        # Along the frame's own axes a thin direction of noise would weigh as much as a hole.
        labels = _cluster(points * extent, count)
        groups = [points[labels == k] for k in np.unique(labels)]
        most = min(most, 2 * most // len(groups))
    return Hulls(tuple(_vertices(group, most, final) for group in groups))


def _cluster(points: Array, count: int) -> Array:
    """The label of each point, from the best of a few runs of k-means."""
    sample = points[: _SAMPLE // 4]
    count = min(count, max(1, len(np.unique(sample, axis=0)) // 4))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # an empty cluster is only left out
        runs = [kmeans2(sample, count, minit="++", seed=seed)[0] for seed in range(4)]
    return vq(points, min(runs, key=lambda centres: (vq(sample, centres)[1] ** 2).sum()))[0]


def _vertices(points: Array, most: int, complete: bool) -> Array:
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
        outer = np.argsort(-np.linalg.norm(local, axis=0))[:_HELD_OUT]
        gaps = np.array([projector.estimate(point)[1] for point in points[outer]])
        missed = outer[np.argsort(-gaps)[: np.count_nonzero(gaps > 1e-9)]]
        chosen += missed[: most - len(chosen)].tolist()
    return points[chosen]
