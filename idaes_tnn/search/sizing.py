"""Learns how small a box must be for a network's bounds to say anything. No bound depends on this.

Until then its remainder swamps the polynomial, and bounding it is time lost. That size is much the
same all over the domain, so the first few boxes of each size speak for the rest.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from idaes_tnn.bounds import Enclosure
from idaes_tnn.graph import Array

SHRUNK = 0.6  # a box is bounded again only with less than this share of its volume left
_USELESS = 0.4  # a remainder above this share of the range says no more than the range does
_NARROWED = 0.9  # a range below this share of the parent's was worth its box all the same
_FIXED = 1e-6  # the share of its range that a fixed input counts as having
_EVIDENCE = 4  # boxes of one size
_RETRY = 16  # a size that fails is still tried once in this many times


def _is_useless(enclosure: Enclosure) -> bool:
    return not (enclosure.remainder < _USELESS * (enclosure.upper - enclosure.lower)).any()


class BoxSizes:
    """For one network. A box's level is how many halvings of the root would give its volume."""

    def __init__(self) -> None:
        self.seconds = np.inf  # the least that a box has lately taken
        self._root: Array | None = None
        self._tries: Counter[int] = Counter()
        self._wins: Counter[int] = Counter()
        self._passed: Counter[int] = Counter()
        self._sensitivity: Array | None = None  # for each unit of radius

    def record(self, enclosure: Enclosure, parent: Enclosure | None) -> None:
        if self._root is None:
            self._root = (parent or enclosure).radius
        if parent is None or not _is_useless(parent):
            return
        level, useful = self._level(enclosure.radius), not _is_useless(enclosure)
        reach, before = (x.upper - x.lower for x in (enclosure, parent))
        self._tries[level] += 1
        self._wins[level] += bool(useful or (reach < _NARROWED * before).any())
        if useful and ((enclosure.sensitivity > 0) | (parent.radius == 0)).all():
            self._sensitivity = enclosure.sensitivity / np.where(
                enclosure.radius > 0, enclosure.radius, 1.0
            )

    def sensitivity(self, enclosure: Enclosure) -> Array:
        """The enclosure's own, unless it lost its polynomials and another did not."""
        if self._sensitivity is None or not _is_useless(enclosure):
            return enclosure.sensitivity
        return self._sensitivity * enclosure.radius

    def is_due(self, enclosure: Enclosure, radius: Array, kept: float) -> bool:
        """Whether to bound a box that has kept this share of the enclosure's volume."""
        if kept >= SHRUNK or not _is_useless(enclosure):
            return kept < SHRUNK
        level = self._level(radius)
        if self._tries[level] >= _EVIDENCE and 2 * self._wins[level] < self._tries[level]:
            self._passed[level] += 1
            return self._passed[level] % _RETRY == 0
        return kept < SHRUNK / 2 or self._wins[level] + self._wins[level + 1] > 0

    def _level(self, radius: Array) -> int:
        if self._root is None:
            return 0
        free = self._root > 0
        shares = radius[free] / self._root[free]
        return round(float(-np.log2(shares.clip(_FIXED)).sum()))
