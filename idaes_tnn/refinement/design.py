"""Where to run the true model, so that its value and its slopes at given points are known.

Distances are Euclidean, in shares of each input's ``width``. A run counts for every point that it
is near, so blocks that work at about the same inputs share their runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pyomo.core.base.block import BlockData
from scipy.spatial.distance import cdist

from idaes_tnn.common.labels import interval
from idaes_tnn.graph import Array

APART = 0.25  # Of the radius. The difference of nearer runs is mostly the simulator's rounding.
_REACH = 2.0  # Of the radius. The difference of further runs is bent by the curvature.
_SHARPNESS = 100.0  # A step of one radius divides a slope's variance by this,
_KNOWN = 0.1  # and a slope counts as measured below this share of its first variance.
_STEPS = np.array([1.0, -1.0, 0.6, -0.6])  # Of the radius, in the order in which they are tried.


class Site(NamedTuple):
    """A block's inputs, and how far each can move. A fixed one has equal ends."""

    point: Array
    lower: Array
    upper: Array

    @classmethod
    def of(cls, block: BlockData) -> Site:
        """At the block's present values, put inside their bounds."""
        inputs = list(block.input_vars_as_dict().values())
        ends = [(var.value,) * 2 if var.fixed else interval(*var.bounds) for var in inputs]
        lower, upper = np.array(ends, dtype=float).T
        point = np.array([var.value for var in inputs], dtype=float)
        return cls(np.clip(point, lower, upper), lower, upper)


def widths(lower: Array, upper: Array) -> Array:
    """Of a finite box. An input that never varies is measured by its size."""
    return np.where(upper > lower, upper - lower, np.where(lower == 0, 1.0, abs(lower)))


def around(
    sites: Sequence[Site],
    width: Array,
    radius: float,
    known: Array,
    failed: Array,
    rng: np.random.Generator,
) -> Array:
    """The fewest steps along the axes that, with the ``known`` runs, measure every site's slopes.

    The steps keep to each site's bounds, and away from runs that ``failed``. The sites' own points
    are not among them.
    """
    planned = np.empty((0, len(width)))
    for site in sites:
        skipped = site.lower == site.upper
        while True:
            doubt = _doubt(site, width, radius, np.vstack([known, planned])) * ~skipped
            if doubt[axis := doubt.argmax()] <= _KNOWN:
                break
            skipped[axis] = True
            steps = np.outer(rng.choice([-1, 1]) * _STEPS, np.arange(len(width)) == axis)
            wanted = site.point + radius * width * steps
            trials = np.clip(wanted, site.lower, site.upper)
            trials = trials[np.argsort((trials != wanted).any(axis=1), kind="stable")]
            taken = np.vstack([site.point, known, failed, planned])
            fresh = cdist(trials / width, taken / width).min(axis=1) > APART * radius
            planned = np.vstack([planned, trials[fresh][:1]])
    return planned


def is_measured(sites: Sequence[Site], width: Array, radius: float, known: Array) -> bool:
    """Whether the runs give the slope along each input that has room to move, at every site."""
    return all(
        (_doubt(site, width, radius, known) <= _KNOWN)[
            site.upper - site.lower > radius * width
        ].all()
        for site in sites
    )


def is_doomed(points: Array, width: Array, known: Array, failed: Array) -> bool:
    """Whether, for any point, two runs that failed are nearer than every run that did not.

    One failure may have been chance.
    """
    if len(failed) < 2:
        return False
    second = np.sort(cdist(points / width, failed / width))[:, 1]
    return bool((second < cdist(points / width, known / width).min(axis=1)).any())


def _doubt(site: Site, width: Array, radius: float, known: Array) -> Array:
    """The share of each slope's variance that is left, after a linear fit to the runs nearby."""
    steps = (known - site.point) / width / radius
    lengths = np.linalg.norm(steps, axis=1)
    steps = steps[(lengths > APART) & (lengths <= _REACH)]
    return np.linalg.inv(np.eye(len(width)) + _SHARPNESS * steps.T @ steps).diagonal()
