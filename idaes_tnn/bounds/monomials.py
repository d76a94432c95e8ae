"""Polynomials in powers over [-1, 1]: moving them to a smaller box, and quadratics below them."""

from __future__ import annotations

import itertools
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import comb

from idaes_tnn.bounds.compiled import strict, summing
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import UP, gamma


class Monomials(NamedTuple):
    """Tables for a set of monomials that holds every divisor of each, the constant first.

    For ``start[i] <= k < start[i + 1]``, expanding variable ``i`` of monomial ``source[k]`` as
    ``shift + shrink * t`` gives ``target[k]``, ``choices[k] * shrink**kept[k] * shift**lost[k]``
    times. Sources come in rising powers, each with itself as its last target.
    """

    variables: Array  # the inputs that some monomial holds, which the other fields number from 0
    order: int
    start: Array
    source: Array
    target: Array
    choices: Array
    kept: Array
    lost: Array
    low: Array  # (monomial, i, j) if it is z[i] * z[j], where z is the variables and then 1
    cubic: Array  # (monomial, i, j, k) if it is t[i] * t[j] * t[k]; none at a high order
    high: Array  # the monomials of degree 3 or more
    even: Array  # for each of those, whether every power is even
    shares: Array  # (variables, high): each power over the degree


def monomials(exponents: Array) -> Monomials:
    return _monomials(exponents.tobytes(), len(exponents))


@lru_cache(maxsize=64)
def _monomials(table: bytes, count: int) -> Monomials:
    exponents = np.frombuffer(table, dtype=np.int64).reshape(count, -1)
    variables = np.flatnonzero(exponents.any(axis=0))
    exponents, degree = exponents[:, variables], exponents.sum(axis=1)
    position = {row.tobytes(): m for m, row in enumerate(exponents)}
    steps, start = [], [0]
    for i, powers in enumerate(exponents.T):
        for m in np.argsort(powers)[(powers == 0).sum() :]:
            row = exponents[m].copy()
            for power in range(powers[m] + 1):
                row[i] = power
                steps.append((m, position[row.tobytes()], power, powers[m] - power))
        start.append(len(steps))
    # Unsigned indices spare the compiled loops a test for negative ones.
    source, target, kept, lost = np.array(steps, np.uint32).reshape(-1, 4).T.copy()
    every = np.arange(len(variables) + 1)
    low = [(m, *every.repeat([*exponents[m], 2 - degree[m]])) for m in np.flatnonzero(degree <= 2)]
    cubic = [(m, *every[:-1].repeat(exponents[m])) for m in np.flatnonzero(degree == 3)]
    # At a higher order, the cubic terms on a part of the box are little like the whole box's.
    cubic = cubic if degree.max() <= 4 else []
    high = np.flatnonzero(degree > 2)
    return Monomials(
        variables,
        int(degree.max()),
        np.array(start),
        source,
        target,
        np.round(comb(kept + lost, kept)),
        kept,
        lost,
        np.array(low),
        np.array(cubic, dtype=np.int64).reshape(-1, 4),
        high,
        (exponents[high] & 1).sum(axis=1) == 0,
        np.ascontiguousarray(exponents[high].T / degree[high]),
    )


@strict
def substitute(polynomials: Array, shift: Array, shrink: Array, table: Monomials) -> int:
    """Put ``shift + shrink * t`` for ``t`` in each row, in place. Gives how many variables moved.

    For each of those a term is rounded 3 times for each of its powers, counting two roundings of
    ``shift`` and ``shrink`` themselves, 3 times in products and up to ``order`` times in its sum.
    """
    shifts, shrinks, moved = np.ones(table.order + 1), np.ones(table.order + 1), 0
    for i in range(len(shift)):
        if shift[i] == 0 and shrink[i] == 1:
            continue
        moved += 1
        for power in range(table.order):
            shifts[power + 1] = shifts[power] * shift[i]
            shrinks[power + 1] = shrinks[power] * shrink[i]
        for k in range(table.start[i], table.start[i + 1]):
            factor = table.choices[k] * shrinks[table.kept[k]] * shifts[table.lost[k]]
            source, target = table.source[k], table.target[k]
            for f in range(len(polynomials)):
                term = factor * polynomials[f, source]
                polynomials[f, target] = term if source == target else polynomials[f, target] + term
    return moved


def cubic_covers(polynomials: Array, table: Monomials) -> Array:
    """Matrices ``P[f, i]``, with row f's cubic terms within ``sum(abs(t[i]) * t @ P[f, i] @ t)``.

    Those terms are ``sum(t[i] * t @ C[i] @ t)``, and ``P[i]`` is ``C[i]`` with its eigenvalues made
    positive. A network's terms lie along few directions, so this is well below their magnitudes.
    """
    n, (terms, *factors) = len(table.variables), table.cubic.T
    if not len(terms):
        return np.zeros((len(polynomials), 0, n, n))
    covers = np.zeros((len(polynomials), n, n, n))
    curved = np.flatnonzero(polynomials[:, terms].any(axis=1))
    slices, sixths = np.zeros((n, n, n, len(curved))), polynomials[curved][:, terms].T / 6
    for place in itertools.permutations(factors):
        slices[place] += sixths
    slices = np.moveaxis(slices, -1, 0)
    values, vectors = np.linalg.eigh(slices)
    scaled = vectors * values[..., None, :]
    covers[curved] = (vectors * abs(values)[..., None, :]) @ vectors.mT
    # What the decomposition misses, and the rounding of it and of each product, is covered by a
    # diagonal: |x * y| <= (x**2 + y**2) / 2.
    miss = abs(slices - scaled @ vectors.mT)
    miss += gamma(2 * n + 8) * (abs(slices) + abs(scaled) @ abs(vectors.mT))
    diagonal = (miss.sum(axis=-1) + miss.sum(axis=-2)) * (UP / 2)
    covers[curved] += diagonal[..., None] * np.eye(n)
    return covers


@summing
def quadratic_below(polynomial: Array, table: Monomials, form: Array) -> Array:
    """Fill the symmetric ``form`` so that ``z @ form @ z <= polynomial``, but for rounding.

    By the weighted mean inequality, a monomial of degree 2 or more is at most ``shares @ t**2`` in
    magnitude. Gives what that took from each variable's square.
    """
    form.fill(0.0)
    for k in range(len(table.low)):
        m, i, j = table.low[k, 0], table.low[k, 1], table.low[k, 2]
        form[i, j] += polynomial[m] / 2
        form[j, i] += polynomial[m] / 2
    sizes, taken = np.empty(len(table.high)), np.empty(len(form) - 1)
    for k in range(len(sizes)):
        value = polynomial[table.high[k]]
        sizes[k] = 0.0 if table.even[k] and value > 0 else abs(value)
    for i in range(len(taken)):
        total = 0.0
        for k in range(len(sizes)):
            total += table.shares[i, k] * sizes[k]
        taken[i] = total
        form[i, i] -= total
    return taken
