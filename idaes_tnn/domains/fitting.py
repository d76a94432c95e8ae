"""Fits each shape to training rows, and calibrates its margin on rows that it has not seen."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import bdtr

from idaes_tnn.domains.kinds import FITTED
from idaes_tnn.domains.regions import THINNEST, Frame, Region, Shape
from idaes_tnn.graph import Array

COVERAGE = 0.99
_CONFIDENCE = 0.8
_HELD_OUT = 1000
_FOLDS = 5
_SAMPLE = 20_000  # rows for the fits that calibrate
_PROGRAMS = 150  # the most distances that a calibration refines, at up to 30 inputs


def fit_regions(rows: Array, held_out: Array | None, clusters: int) -> dict[str, Region]:
    """Every fitted domain, by name. The same rows give the same result."""
    rows = np.unique(rows, axis=0) if len(rows) <= _SAMPLE else rows  # a twin is not held out
    rows = rows[np.random.default_rng(0).permutation(len(rows))]
    whole, regions = _frame(rows), {}
    for name, kind in FITTED.items():
        frame = replace(whole, extent=kind.extent(whole, rows, clusters))
        points = frame(rows)
        shape = kind.fit(points, frame.extent, clusters, final=True)
        if held_out is not None:
            chosen = np.random.default_rng(0).permutation(len(held_out))[:_HELD_OUT]
            trials = [(shape, frame(held_out[chosen]))]
        else:
            trials = [
                (kind.fit(seen, frame.extent, clusters, final=False), unseen)
                for seen, unseen in _folds(points)
            ]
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


def _folds(points: Array) -> list[tuple[Array, Array]]:
    """``(seen, unseen)`` pairs, until every row or ``_HELD_OUT`` of them have been unseen."""
    if len(points) < 2:
        return [(points, points)]
    size = min(-(-len(points) // _FOLDS), _HELD_OUT)
    return [
        (np.delete(points, slice(k, k + size), axis=0)[:_SAMPLE], points[k : k + size])
        for k in range(0, min(len(points), _HELD_OUT), size)
    ]


def _calibrate(trials: list[tuple[Shape, Array]]) -> tuple[float, float]:
    """The margin, and the share of the unseen points that it is known to admit."""
    estimates = [found for shape, points in trials for found in shape.estimates(points)]
    distances, refiners = map(list, zip(*estimates))
    # The number of unseen points beyond the true quantile is binomial: leave out few enough.
    count = len(distances)
    spare = max(0, int((bdtr(np.arange(count), count, 1 - COVERAGE) <= 1 - _CONFIDENCE).sum()) - 1)
    # Those distances are upper bounds, and only the largest need to be exact.
    bounds, width = np.array(distances), trials[0][1].shape[1]
    for _ in range(int(_PROGRAMS * min(1.0, 30 / width) ** 2)):
        rough = [k for k in np.argsort(-bounds)[: spare + 1] if refiners[k] is not None]
        if not rough or (refine := refiners[rough[0]]) is None:
            break
        bounds[rough[0]], refiners[rough[0]] = refine(), None
    margin = float(np.sort(bounds)[-1 - spare])
    return margin, float((bounds <= margin).mean())
