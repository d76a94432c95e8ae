"""The monomials that a polynomial may use, and the tables that multiply them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from idaes_tnn.graph import Array

_MOST_EXTRA_PAIRS = 20_000


class Products(NamedTuple):
    """Monomial ``i`` times ``j`` is ``target[start[i] + j]``, for ``j < start[i + 1] - start[i]``.

    These are the products of degree at most ``reach``. A target past the basis's size is a
    monomial that is computed only to be bounded, which lets its terms cancel first.
    """

    start: Array
    target: Array
    degree: Array
    reach: int
    size: int


class Basis:
    """Monomials in ``len(weights)`` variables on [-1, 1], sorted by degree, the constant first.

    Variable ``i`` counts ``weights[i]`` towards the degree, so one that matters little can be
    given few powers. ``kept`` multiplies up to the order, and ``extended`` one degree further.
    """

    def __init__(self, weights: tuple[int, ...], order: int) -> None:
        self.weights, self.order = weights, order
        monomials = [m for degree in range(order + 1) for m in _monomials(weights, degree)]
        self.size = len(monomials)
        self.exponents = np.zeros((self.size, len(weights)), dtype=np.int64)
        for row, monomial in zip(self.exponents, monomials):
            np.add.at(row, list(monomial), 1)
        self.degree = self.exponents @ np.array(weights, dtype=np.int64)
        self.even = (self.exponents % 2 == 0).all(axis=1)
        self.linear = np.array([monomials.index((i,)) for i in range(len(weights))], dtype=int)
        self.kept = self.extended = self._products(monomials, order)
        if np.searchsorted(self.degree, order + 1 - self.degree, "right").sum() < _MOST_EXTRA_PAIRS:
            self.extended = self._products(monomials, order + 1)

    def _products(self, monomials: list[tuple[int, ...]], reach: int) -> Products:
        position = {monomial: k for k, monomial in enumerate(monomials)}
        counts = np.searchsorted(self.degree, reach - self.degree, "right")
        target = [
            position.setdefault(tuple(sorted(left + right)), len(position))
            for left, count in zip(monomials, counts)
            for right in monomials[:count]
        ]
        start = np.concatenate([[0], np.cumsum(counts)])
        return Products(start, np.array(target, dtype=np.uint32), self.degree, reach, len(position))


def _monomials(weights: tuple[int, ...], degree: int, first: int = 0) -> Iterator[tuple[int, ...]]:
    """Each monomial of exactly this degree, as the sorted tuple of its variables."""
    if degree == 0:
        yield ()
        return
    for variable in range(first, len(weights)):
        if weights[variable] <= degree:
            for rest in _monomials(weights, degree - weights[variable], variable):
                yield (variable, *rest)


@lru_cache(maxsize=256)
def basis(weights: tuple[int, ...], order: int) -> Basis:
    return Basis(weights, order)


def count_monomials(weights: tuple[int, ...], order: int) -> int:
    """The size that the basis would have."""
    counts = [1] + [0] * order
    for weight in weights:
        for degree in range(weight, order + 1):
            counts[degree] += counts[degree - weight]
    return sum(counts)
