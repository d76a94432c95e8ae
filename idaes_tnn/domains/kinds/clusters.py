"""A union of convex hulls, one around each cluster that k-means finds."""

from __future__ import annotations

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from idaes_tnn.domains.base import FittedDomain
from idaes_tnn.domains.kinds.convex_hull import MOST_VERTICES, ConvexHull, Hulls, outermost
from idaes_tnn.domains.regions import THINNEST, Frame
from idaes_tnn.graph import Array

_SAMPLE = 20_000  # rows that set the extents, of which k-means sees a quarter


class Clusters(FittedDomain):
    """The union of the hulls of clusters of training rows, for data with holes."""

    name, order = "clusters", 3
    load = staticmethod(ConvexHull.load)

    @staticmethod
    def extent(frame: Frame, rows: Array, clusters: int) -> Array:
        """That of the widest cluster: a share of the whole data's would reach across its holes."""
        points = frame(rows[:_SAMPLE]) * frame.extent
        extents = [np.ptp(points[members], axis=0) for members in _cluster(points, clusters)]
        return np.max(extents, axis=0).clip(0.02 * frame.extent).clip(THINNEST)

    @staticmethod
    def fit(points: Array, extent: Array, clusters: int, final: bool) -> Hulls:
        # Along the frame's own axes a thin direction of noise would weigh as much as a hole.
        groups = _cluster(points * extent, clusters)
        most = min(MOST_VERTICES, 2 * MOST_VERTICES // len(groups))
        return Hulls(tuple(outermost(points[members], most, final) for members in groups))


def _cluster(points: Array, count: int) -> list[Array]:
    """A mask of the points of each cluster, from the best of a few runs of k-means."""
    sample = points[: _SAMPLE // 4]
    count = min(count, max(1, len(np.unique(sample, axis=0)) // 4))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # an empty cluster is only left out
        runs = [kmeans2(sample, count, minit="++", seed=seed)[0] for seed in range(4)]
    labels = vq(points, min(runs, key=lambda centres: (vq(sample, centres)[1] ** 2).sum()))[0]
    return [labels == k for k in np.unique(labels)]
