"""Taylor models of the columns that follow from one network's inputs, through the user's algebra.

An LP relaxes each product and each network apart. As polynomials in the same inputs they can be
bounded together, and their curvatures cancel.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from idaes_tnn.bounds import Enclosure
from idaes_tnn.graph import Array
from idaes_tnn.maths.functions import Univariate
from idaes_tnn.maths.intervals import middle
from idaes_tnn.maths.rounding import FORMULA_ERROR, LIBRARY, TINY, UP, gamma
from idaes_tnn.search.problem import Problem

_LEVELS = 8  # of nesting
_MOST_TERMS = 24  # products and functions


class Models(NamedTuple):
    """Each row is its ``terms`` times the monomials and then noise symbols, ± its ``slack``.

    The symbols lie in [-1, 1], and stand for the networks' remainders.
    """

    terms: Array
    slack: Array

    @property
    def size(self) -> Array:
        return abs(self.terms).sum(axis=-1) + self.slack

    def take(self, rows: Array | int) -> Models:
        return Models(self.terms[rows], self.slack[rows])


class _Level(NamedTuple):
    """Columns that follow from earlier ones."""

    solved: Array  # each is (limit - others @ x) / pivot
    limits: Array
    others: csr_array
    pivots: Array
    products: Array
    functions: list[tuple[Univariate, int, int]]


class Expansion:
    """The plan for network ``k``. It takes in the ``networks`` that read no other inputs.

    It gives the ``columns``, by the model's equality ``rows``, and by the products and functions
    whose results are ``terms``. Those are only the functions that a product reads: an LP's tangents
    follow a convex cost more closely.
    """

    def __init__(self, problem: Problem, k: int) -> None:
        self._problem = problem
        known = problem.lower == problem.upper
        known[problem.networks[k].inputs] = True
        siblings = [j for j, n in enumerate(problem.networks) if j != k and known[n.inputs].all()]
        self.networks = [k, *siblings]
        for j in self.networks:
            known[problem.networks[j].outputs] = True
        equal = np.flatnonzero(problem.row_lower == problem.row_upper)
        matrix, (z, x, y) = problem.matrix[equal], problem.products
        factors = set(problem.products[1:].ravel().tolist())
        functions = [
            (terms.function, result, argument)
            for terms in problem.terms
            for result, argument in zip(terms.results, terms.arguments)
            if result in factors
        ]
        self._levels: list[_Level] = []
        self.rows, self.terms = np.empty((2, 0), dtype=int)
        for _ in range(_LEVELS):
            single = np.flatnonzero((matrix != 0) @ (1 * ~known) == 1)
            unknown = ((matrix[single] != 0) @ (np.arange(len(known)) * ~known)).astype(int)
            solved, first = np.unique(unknown, return_index=True)
            rows = matrix[single[first]]
            others, pivots = csr_array(rows.multiply(known)), rows @ (1.0 * ~known)
            others.eliminate_zeros()
            known[solved] = True
            room = _MOST_TERMS - len(self.terms)
            products = problem.products.T[known[x] & known[y] & ~known[z]][:room]
            ready = [f for f in functions if known[f[2]] and not known[f[1]]]
            ready = ready[: room - len(products)]
            results = np.array([*products[:, 0], *(f[1] for f in ready)], dtype=int)
            if not len(solved) + len(results):
                break
            known[results] = True
            limits = problem.row_lower[equal[single[first]]]
            self._levels.append(_Level(solved, limits, others, pivots, products, ready))
            self.rows = np.concatenate([self.rows, equal[single[first]]])
            self.terms = np.concatenate([self.terms, results])
        self.columns = np.flatnonzero(known)
        self._slot = np.cumsum(known) - 1
        self._levels = [x._replace(others=x.others[:, self.columns]) for x in self._levels]

    def expand(self, lower: Array, upper: Array, enclosures: Sequence[Enclosure]) -> Models:
        """The ``columns`` at each feasible point of the box, in network k's monomials.

        Every network's enclosure must cover the box.
        """
        networks, slot, own = self._problem.networks, self._slot, enclosures[self.networks[0]]
        count, key = len(own.exponents), (own.exponents.tobytes(), len(own.exponents))
        width = count + sum(len(networks[j].outputs) for j in self.networks)
        # A column keeps its range, unless it gets a finite model.
        centre, radius = middle(lower[self.columns], upper[self.columns])
        bounded = np.isfinite(radius) & np.isfinite(centre)
        models = Models(np.zeros((len(centre), width)), np.where(bounded, radius, np.inf))
        models.terms[:, 0] = np.where(bounded, centre, 0.0)

        def put(columns: Array, terms: Array, slack: Array) -> None:
            rows, terms, slack = slot[columns], np.atleast_2d(terms), np.atleast_1d(slack)
            finite = np.isfinite(Models(terms, slack).size)
            # A column may be two inputs, whose models must not be mixed.
            rows, first = np.unique(rows[finite], return_index=True)
            models.terms[rows] = terms[finite][first]
            models.slack[rows] = slack[finite][first] * UP + TINY

        linear = np.flatnonzero(own.exponents.sum(axis=1) == 1)
        read = own.exponents[linear].argmax(axis=1)
        terms = np.zeros((len(read), width))
        terms[:, 0], terms[np.arange(len(read)), linear] = own.centre[read], own.radius[read]
        put(networks[self.networks[0]].inputs[read], terms, np.zeros(len(read)))
        for j in self.networks:
            coefficients, slack = self._in_own_monomials(j, enclosures)
            outputs = np.arange(len(slack))
            terms = np.zeros((len(slack), width))
            first = count + sum(len(networks[i].outputs) for i in self.networks if i < j)
            terms[:, :count], terms[outputs, first + outputs] = (
                coefficients,
                enclosures[j].remainder,
            )
            put(networks[j].outputs, terms, slack)

        for level in self._levels:
            terms, sizes = -(level.others @ models.terms), abs(level.others)
            terms[:, 0] += level.limits
            # The row's numbers are within one rounding too.
            slack = gamma(len(centre) + 4) * (sizes @ models.size + abs(level.limits))
            slack += sizes @ models.slack + TINY
            put(level.solved, terms / level.pivots[:, None], slack / abs(level.pivots))
            for z, x, y in level.products:
                put(z[None], *_product(models.take(slot[x]), models.take(slot[y]), key))
            for function, z, x in level.functions:
                ends = lower[[x]], upper[[x]]
                put(np.array([z]), *_function(function, models.take(slot[x]), *ends, key))
        return models

    def _in_own_monomials(self, j: int, enclosures: Sequence[Enclosure]) -> tuple[Array, Array]:
        """Network j's polynomials, and the magnitudes of the terms that network k does not have."""
        k, networks = self.networks[0], self._problem.networks
        own, other = enclosures[k], enclosures[j]
        if j == k:
            return own.coefficients.T, np.zeros(len(own.remainder))
        # Two inputs are one variable only if they are one column, scaled alike.
        same = networks[j].inputs[:, None] == networks[k].inputs
        same &= (other.centre[:, None] == own.centre) & (other.radius[:, None] == own.radius)
        same &= same.cumsum(axis=1) == 1
        position = _positions(own.exponents.tobytes(), len(own.exponents))
        places = np.array([position.get(row.tobytes(), -1) for row in other.exponents @ same])
        kept = (places >= 0) & ~other.exponents[:, ~same.any(axis=1)].any(axis=1)
        coefficients, sizes = (
            np.zeros((len(position), len(other.remainder))),
            abs(other.coefficients),
        )
        np.add.at(coefficients, places[kept], other.coefficients[kept])
        return coefficients.T, sizes[~kept].sum(axis=0) + gamma(len(sizes)) * sizes.sum(axis=0)


def _product(a: Models, b: Models, key: tuple[bytes, int]) -> Models:
    """A noise symbol stays shared only where it multiplies the other factor's constant."""
    count, (left, right, target) = key[1], _pairs(*key)
    pairs = a.terms[left] * b.terms[right]
    terms = a.terms[0] * b.terms + b.terms[0] * a.terms
    terms[:count] = np.bincount(target, pairs, count)
    # Of all the products of magnitudes, those that are not kept, and the rounding of both.
    kept = abs(pairs).sum()
    kept += abs(a.terms[0] * b.terms[count:]).sum() + abs(b.terms[0] * a.terms[count:]).sum()
    return Models(terms, a.size * b.size * (1 + 2 * gamma(len(pairs) + 2 * len(terms))) - kept)


def _function(
    function: Univariate, x: Models, low: Array, high: Array, key: tuple[bytes, int]
) -> Models:
    """By Taylor's theorem ``f(c + d) = f(c) + f'(c) d + f''(s) d**2 / 2``, with s in the range."""
    centre = np.clip(x.terms[0], low, high)
    (value,), (slope,) = function.value(centre), function.derivative(centre)
    (least,), (most,) = function.curvature(low, high)
    step = Models(x.terms.copy(), x.slack + gamma(0) * abs(x.terms[0] - centre[0]))
    step.terms[0] -= centre[0]
    square, half = _product(step, step, key), (least + most) / 4
    terms = slope * step.terms + half * square.terms
    terms[0] += value
    distance = min(step.size, max(centre[0] - low[0], high[0] - centre[0]))
    slack = abs(slope) * step.slack + abs(half) * square.slack + (most - least) / 4 * distance**2
    # As for a tangent: half of each allowance is the library's, and half is for the sums here.
    slack += 2 * FORMULA_ERROR * (abs(slope) * step.size + (abs(least) + abs(most)) * square.size)
    return Models(terms, slack + LIBRARY * abs(value))


@lru_cache(maxsize=64)
def _positions(table: bytes, count: int) -> dict[bytes, int]:
    exponents = np.frombuffer(table, dtype=np.int64).reshape(count, -1)
    return {row.tobytes(): m for m, row in enumerate(exponents)}


@lru_cache(maxsize=64)
def _pairs(table: bytes, count: int) -> Array:
    """Each ``(left, right, target)`` where the first two monomials multiply to the third."""
    position, found = _positions(table, count), []
    for key, target in position.items():
        row = np.frombuffer(key, dtype=np.int64)
        divisors = np.array([*itertools.product(*map(range, row + 1))], dtype=np.int64)
        found += [(position[d.tobytes()], position[(row - d).tobytes()], target) for d in divisors]
    return np.array(found).T
