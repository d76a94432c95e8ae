"""Truncated products of polynomials, held as arrays ``(terms, width)``.

Each gives the terms that the basis keeps, and a bound on all that it left out, rounding included.
Every term lies in [-1, 1]. So a pair of terms that is not multiplied out costs the product of its
coefficients' magnitudes, and one that is costs the share ``gamma`` of that, for the longest sum.
"""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds.basis import Products
from idaes_tnn.bounds.compiled import LANES, strict, summing, transposed
from idaes_tnn.bounds.lanes import load, new_panel, pack, put, repeat, store, times
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import EPS, TINY, gamma


@summing
def magnitudes(poly: Array, degree: Array) -> Array:
    """Row ``g`` is the sum of the magnitudes of the coefficients of degree ``g``."""
    out = np.zeros((degree[-1] + 1, poly.shape[1]))
    for m in range(poly.shape[0]):
        for c in range(poly.shape[1]):
            out[degree[m], c] += abs(poly[m, c])
    return out


@summing
def multiply(a: Array, b: Array, table: Products, error: Array) -> Array:
    """Elementwise ``a * b``. What is left out is added to ``error``."""
    size, width = a.shape
    work = np.empty((len(table.start) - 1, width))
    x, y = new_panel(size), new_panel(size)
    left, right, weight = table.left, table.right, table.weight
    for first in range(0, width, LANES):
        pack(a, first, x)
        pack(b, first, y)
        for t in range(len(work)):
            even = odd = repeat(0.0)  # Two sums, so that neither waits for its last step.
            for k in range(table.start[t], table.start[t + 1], 2):
                i, j = np.uintp(k), np.uintp(k + 1)
                even = even + repeat(weight[i]) * load(x, left[i], 0) * load(y, right[i], 0)
                odd = odd + repeat(weight[j]) * load(x, left[j], 0) * load(y, right[j], 0)
            put(work, t, first, even + odd)
    for m in range(size, len(work)):
        for c in range(width):
            error[c] += abs(work[m, c])
    ours, theirs = magnitudes(a, table.degree), magnitudes(b, table.degree)
    for g in range(len(ours)):
        for h in range(len(ours)):
            share = 1.0 if g + h > table.max_degree else gamma(table.depth)
            for c in range(width):
                error[c] += share * ours[g, c] * theirs[h, c]
    return work[:size]


@summing
def compose(series: Array, t: Array, limit: Array, table: Products) -> tuple[Array, Array]:
    """``sum(series[k] * t**k)`` by Horner's scheme, for polynomials with ``|t| <= limit``.

    Each step multiplies the error so far by ``t``. A lone product or sum is off by under ``EPS``.
    """
    size, width = t.shape
    out, error, top = np.empty((size, width)), np.zeros(width), len(series) - 1
    for m in range(size):
        for c in range(width):
            out[m, c] = series[top, c] * t[m, c]
            error[c] += EPS * abs(out[m, c])
    for k in range(top - 1, -1, -1):
        for c in range(width):
            out[0, c] += series[k, c]
            error[c] = (error[c] + EPS * abs(out[0, c])) * (limit[c] if k else 1.0)
        if k:
            out = multiply(out, t, table, error)
    return out, error


@summing
def lengths(poly: Array, degree: Array) -> Array:
    """Entry ``g`` is the sum of the Euclidean lengths of the coefficients of degree ``g``."""
    out = np.zeros(degree[-1] + 1)
    for m in range(poly.shape[0]):
        total = 0.0
        for c in range(poly.shape[1]):
            total += poly[m, c] * poly[m, c]
        out[degree[m]] += np.sqrt(total) + TINY
    return out


@strict  # Vectorised, its short sums would be slower.
def inner(a: Array, b: Array, table: Products) -> tuple[Array, float]:
    """``a . b``, whose first ``len(a)`` coefficients are kept."""
    size, width = a.shape
    pairs = np.empty(table.partners.sum())
    # Coefficients are sorted by degree, so those of one degree share their partners.
    p, done, columns = 0, 0, transposed(b)
    while p < size:
        count, first = table.partners[p], p
        while p < size and table.degree[p] == table.degree[first]:
            p, done = p + 1, done + count
        block = pairs[done - (p - first) * count : done].reshape(p - first, count)
        times(a[first:p], columns, block)
    work, error = np.empty(len(table.start) - 1), 0.0
    for t in range(len(work)):
        even = odd = 0.0
        for k in range(table.start[t], table.start[t + 1], 2):
            i, j = np.uintp(k), np.uintp(k + 1)
            even += table.weight[i] * pairs[table.pair[i]]
            odd += table.weight[j] * pairs[table.pair[j]]
        work[t] = total = even + odd
        error += abs(total) if t >= size else 0.0
    # Cauchy-Schwarz bounds the products that were not computed.
    left, right = lengths(a, table.degree), lengths(b, table.degree)
    for g in range(len(left)):
        for h in range(len(left)):
            share = 1.0 if g + h > table.max_degree else gamma(table.depth + width)
            error += share * left[g] * right[h]
    return work, error


@summing
def combine(a: Array, b: Array, table: Products, error: Array) -> tuple[Array, Array]:
    """``sum_j a[:, j] * b[j]``, whose first ``len(a)`` coefficients are kept.

    Also gives how many times each coefficient vector ``b[j, m]`` was left out, and adds the
    rounding to ``error``.
    """
    count, size, width = b.shape
    work = np.empty((len(table.start) - 1, width))
    vectors, sums, factors = new_panel(size), new_panel(len(work)), transposed(a)
    left, right, weight = table.left, table.right, table.weight
    for first in range(0, width, LANES):
        for j in range(count):
            pack(b[j], first, vectors)
            scalars = factors[j]
            for t in range(len(work)):
                even, odd = load(sums, t, 0) if j else repeat(0.0), repeat(0.0)
                for k in range(table.start[t], table.start[t + 1], 2):
                    m, n = np.uintp(k), np.uintp(k + 1)
                    even = even + repeat(weight[m] * scalars[left[m]]) * load(vectors, right[m], 0)
                    odd = odd + repeat(weight[n] * scalars[left[n]]) * load(vectors, right[n], 0)
                store(sums, t, 0, even + odd)
        for t in range(len(work)):
            put(work, t, first, load(sums, t, 0))
    left_out, sizes = np.zeros((count, size)), magnitudes(a, table.degree)
    for j in range(count):
        for q in range(size):
            total = 0.0
            for g in range(len(sizes)):
                total += sizes[g, j]
                if g + table.degree[q] > table.max_degree:
                    left_out[j, q] += sizes[g, j]
            total *= gamma(table.depth * count)
            for c in range(width):
                error[c] += total * abs(b[j, q, c])
    return work, left_out
