"""The Chebyshev terms that a polynomial may use, and the table that multiplies them.

A term is a product of Chebyshev polynomials, one in each variable, and lies in [-1, 1]. A smooth
function's coefficients fall faster in these terms than in powers, so a truncated product drops
less.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly
from scipy.sparse import csr_array

from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import gamma

MAX_ORDER = 12
# Entry [m, n] is the coefficient of t**m in the Chebyshev polynomial T[n].
CHEBYSHEV = np.array(
    [np.pad(cheb2poly([0] * n + [1]), (0, MAX_ORDER - n)) for n in range(MAX_ORDER + 1)]
).T
_MOST_LINEAR_PAIRS = 20_000


class Products(NamedTuple):
    """Coefficient ``t`` of ``a * b`` sums ``weight[k] * a[left[k]] * b[right[k]]`` over the entries
    ``start[t] <= k < start[t + 1]``, which come in twos so that loops can be unrolled.

    Only pairs whose degrees sum to at most ``max_degree`` are listed: term ``i`` with the first
    ``partners[i]`` terms. A pair's weights are powers of two that sum to 1. A coefficient past the
    basis is computed only to be bounded, which lets its parts cancel first.
    """

    start: Array
    left: Array
    right: Array
    pair: Array  # the place of (left, right) among the listed pairs
    weight: Array
    partners: Array
    degree: Array
    max_degree: int
    depth: int  # the most entries that one coefficient sums


class Basis:
    """Terms in ``len(weights)`` variables on [-1, 1], sorted by degree, the constant first.

    Variable ``i`` counts ``weights[i]`` towards the degree, so one that matters little can be
    given few powers.
    """

    def __init__(self, weights: tuple[int, ...], order: int) -> None:
        self.weights, self.order = weights, order
        terms = [term for degree in range(order + 1) for term in _terms(weights, degree)]
        position = {term: k for k, term in enumerate(terms)}
        self.size = len(terms)
        self.exponents = np.zeros((self.size, len(weights)), dtype=np.int64)
        for row, term in zip(self.exponents, terms):
            for variable, power in term:
                row[variable] = power
        self.degree = self.exponents @ np.array(weights, dtype=np.int64)
        self.linear = np.array([position[((i, 1),)] for i in range(len(weights))], dtype=int)
        self._to_powers = _to_powers(position)
        beyond = order > 1 or self.size**2 < _MOST_LINEAR_PAIRS
        self.products = _products(self.exponents, self.degree, order + beyond)

    def as_powers(self, poly: Array) -> tuple[Array, Array]:
        """``(terms, width)`` as monomials with the same ``exponents``, and how far they are off."""
        sizes = abs(self._to_powers).sum(axis=0) @ np.abs(poly)
        return self._to_powers @ poly, gamma(self.size) * sizes


_Term = tuple[tuple[int, int], ...]  # each variable that it holds, with its power


def _terms(weights: tuple[int, ...], degree: int, first: int = 0) -> Iterator[_Term]:
    """Each term of exactly this degree."""
    if degree == 0:
        yield ()
        return
    for variable in range(first, len(weights)):
        for power in range(degree // weights[variable], 0, -1):
            for rest in _terms(weights, degree - power * weights[variable], variable + 1):
                yield ((variable, power), *rest)


def _products(exponents: Array, degree: Array, max_degree: int) -> Products:
    """From ``T[a] T[b] = (T[a + b] + T[|a - b|]) / 2``, in each variable that a pair shares."""
    size = len(degree)
    # A column of zeros gives the rows some bytes to be told apart by, even with no variables.
    powers = np.pad(exponents.astype(np.uint8), ((0, 0), (0, 1)))
    left, right = np.nonzero(degree[:, None] <= max_degree - degree)
    pair: Array = np.arange(len(left))
    weight: Array = np.ones(len(left))
    rows: Array = powers[left] + powers[right]
    shared: Array = np.minimum(powers[left], powers[right])
    while (split := shared.any(axis=1)).any():
        copies = np.arange(len(pair)).repeat(1 + split)
        pair, rows, shared, weight = (x[copies] for x in (pair, rows, shared, weight / (1 + split)))
        second = np.flatnonzero(copies[1:] == copies[:-1]) + 1
        variable = shared[second].argmax(axis=1)
        rows[second, variable] -= 2 * shared[second, variable]
        shared[second, variable] = shared[second - 1, variable] = 0
    keys = np.vstack([powers, rows]).view(f"V{powers.shape[1]}").ravel()
    _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
    target = first.argsort().argsort()[kind[size:]]  # numbered as they first appear
    # The padding is the first pair, with a weight of 0.
    padding = np.arange(len(first)).repeat(np.bincount(target) % 2)
    order = np.argsort(target := np.concatenate([target, padding]), kind="stable")
    pair, weight = (np.pad(x, (0, len(padding)))[order] for x in (pair, weight))
    counts = np.bincount(target)
    # Unsigned indices spare the compiled loops a test for negative ones.
    indices = np.cumsum([0, *counts]), left[pair], right[pair], pair
    start, a, b, pair = (x.astype(np.uint32) for x in indices)
    partners, depth = np.bincount(left), int(counts.max())
    return Products(start, a, b, pair, weight, partners, degree, max_degree, depth)


def _to_powers(position: dict[_Term, int]) -> csr_array:
    """Its entries are small whole numbers, so they are exact."""
    entries = []
    for term, column in position.items():
        for lower in itertools.product(*(range(power, -1, -2) for _, power in term)):
            monomial = tuple((variable, k) for (variable, _), k in zip(term, lower) if k)
            value = math.prod(CHEBYSHEV[k, power] for (_, power), k in zip(term, lower))
            entries.append((value, position[monomial], column))
    values, rows, columns = zip(*entries)
    return csr_array((np.array(values, dtype=float), (rows, columns)))


@lru_cache(maxsize=64)
def basis(weights: tuple[int, ...], order: int) -> Basis:
    return Basis(weights, order)


def count_terms(weights: tuple[int, ...], order: int) -> int:
    """The size that the basis would have."""
    counts = [1] + [0] * order
    for weight in weights:
        for degree in range(weight, order + 1):
            counts[degree] += counts[degree - weight]
    return sum(counts)
