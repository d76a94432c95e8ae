"""Truncated products of polynomials, held as arrays ``(terms, width)``.

Each gives the terms that the basis keeps, and a bound on all that it left out, rounding included.
Every term lies in [-1, 1]. So a pair of terms that is not multiplied out costs the product of its
coefficients' magnitudes, and one that is costs the share ``gamma`` of that, for the longest sum.
"""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds.basis import Products
from idaes_tnn.bounds.compiled import summing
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
    start, left, right, weight = table.start, table.left, table.right, table.weight
    work = np.zeros((len(start) - 1, width))
    if width < 4:  # Too narrow to vectorise: keep the loop over the entries innermost.
        for c in range(width):
            for t in range(len(work)):
                total = 0.0
                for k in range(start[t], start[t + 1]):
                    total += weight[k] * a[left[k], c] * b[right[k], c]
                work[t, c] = total
    else:
        for t in range(len(work)):
            for k in range(start[t], start[t + 1], 4):
                p0, p1, p2, p3 = left[k], left[k + 1], left[k + 2], left[k + 3]
                q0, q1, q2, q3 = right[k], right[k + 1], right[k + 2], right[k + 3]
                w0, w1, w2, w3 = weight[k], weight[k + 1], weight[k + 2], weight[k + 3]
                for c in range(width):
                    first = w0 * a[p0, c] * b[q0, c] + w1 * a[p1, c] * b[q1, c]
                    work[t, c] += first + w2 * a[p2, c] * b[q2, c] + w3 * a[p3, c] * b[q3, c]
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


@summing
def inner(a: Array, b: Array, table: Products) -> tuple[Array, float]:
    """``a . b``, whose first ``len(a)`` coefficients are kept."""
    size, width = a.shape
    pairs, offset = np.empty(table.partners.sum()), np.empty(size, np.uintp)
    # Coefficients are sorted by degree, so those of one degree share their partners.
    p = done = 0
    while p < size:
        count, first = table.partners[p], p
        while p < size and table.degree[p] == table.degree[first]:
            offset[p], p, done = done, p + 1, done + count
        block = pairs[done - (p - first) * count : done].reshape(p - first, count)
        np.dot(a[first:p], b[:count].T, block)
    work, error = np.empty(len(table.start) - 1), 0.0
    for t in range(len(work)):
        total = 0.0
        for k in range(table.start[t], table.start[t + 1]):
            total += table.weight[k] * pairs[offset[table.left[k]] + table.right[k]]
        work[t] = total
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
    start, left, right, weight = table.start, table.left, table.right, table.weight
    work = np.zeros((len(start) - 1, width))
    left_out, sizes = np.zeros((count, size)), magnitudes(a, table.degree)
    for j in range(count):
        vectors, factors = b[j], a[:, j].copy()
        for t in range(len(work)):
            for k in range(start[t], start[t + 1], 4):
                q0, q1, q2, q3 = right[k], right[k + 1], right[k + 2], right[k + 3]
                f0, f1 = weight[k] * factors[left[k]], weight[k + 1] * factors[left[k + 1]]
                f2, f3 = weight[k + 2] * factors[left[k + 2]], weight[k + 3] * factors[left[k + 3]]
                for c in range(width):
                    first = f0 * vectors[q0, c] + f1 * vectors[q1, c]
                    work[t, c] += first + f2 * vectors[q2, c] + f3 * vectors[q3, c]
        for q in range(size):
            total = 0.0
            for g in range(len(sizes)):
                total += sizes[g, j]
                if g + table.degree[q] > table.max_degree:
                    left_out[j, q] += sizes[g, j]
            total *= gamma(table.depth * count)
            for c in range(width):
                error[c] += total * abs(vectors[q, c])
    return work, left_out
