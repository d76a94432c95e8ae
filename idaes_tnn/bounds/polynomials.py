"""Truncated products of polynomials, held as arrays ``(terms, width)``.

Each gives the terms that the basis keeps, and a bound on all that it left out, rounding included.
"""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds.basis import Products
from idaes_tnn.bounds.compiled import summing
from idaes_tnn.bounds.rounding import EPS, TINY
from idaes_tnn.graph import Array


@summing
def mass(poly: Array, degree: Array) -> Array:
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
    work = np.zeros((table.size, width))
    if width < 8:  # Too narrow to vectorise: keep the loop over the terms innermost.
        for c in range(width):
            for i in range(size):
                factor = a[i, c]
                if factor != 0:
                    for k in range(table.start[i], table.start[i + 1]):
                        work[table.target[k], c] += factor * table.weight[k] * b[table.right[k], c]
    else:
        for i in range(size):
            for k in range(table.start[i], table.start[i + 1]):
                j, target, weight = table.right[k], table.target[k], table.weight[k]
                for c in range(width):
                    work[target, c] += weight * a[i, c] * b[j, c]
    for m in range(size, table.size):
        for c in range(width):
            error[c] += abs(work[m, c])
    left, right = mass(a, table.degree), mass(b, table.degree)
    for g in range(len(left)):
        for h in range(len(left)):
            share = 1.0 if g + h > table.reach else (table.depth + 4) * EPS
            for c in range(width):
                error[c] += share * left[g, c] * right[h, c]
    return work[:size]


@summing
def compose(series: Array, t: Array, limit: Array, table: Products) -> tuple[Array, Array]:
    """``sum(series[k] * t**k)`` by Horner's scheme, for polynomials with ``|t| <= limit``."""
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
    work, error = np.zeros(table.size), 0.0
    # Coefficients are sorted by degree, so those of one degree share their partners.
    p = 0
    while p < size:
        count, end = np.int64(table.right[table.start[p + 1] - 1]) + 1, p + 1
        while end < size and table.degree[end] == table.degree[p]:
            end += 1
        pairs = np.dot(a[p:end], b[:count].T)
        for i in range(end - p):
            for k in range(table.start[p + i], table.start[p + i + 1]):
                work[table.target[k]] += table.weight[k] * pairs[i, table.right[k]]
        p = end
    for m in range(size, table.size):
        error += abs(work[m])
    # Cauchy-Schwarz bounds the products that were not computed.
    left, right = lengths(a, table.degree), lengths(b, table.degree)
    for g in range(len(left)):
        for h in range(len(left)):
            share = 1.0 if g + h > table.reach else (table.depth + width + 4) * EPS
            error += share * left[g] * right[h]
    return work, error


@summing
def combine(a: Array, b: Array, table: Products, error: Array) -> tuple[Array, Array]:
    """``sum_j a[:, j] * b[j]``, whose first ``len(a)`` coefficients are kept.

    Also gives how many times each coefficient vector ``b[j, m]`` was left out, and adds the
    rounding to ``error``.
    """
    count, size, width = b.shape
    work = np.zeros((table.size, width))
    left_out, sizes = np.zeros((count, size)), mass(a, table.degree)
    for j in range(count):
        vectors = b[j]
        for p in range(size):
            if a[p, j] != 0:
                for k in range(table.start[p], table.start[p + 1]):
                    q, target, factor = table.right[k], table.target[k], table.weight[k] * a[p, j]
                    for c in range(width):
                        work[target, c] += factor * vectors[q, c]
        for q in range(size):
            total = 0.0
            for g in range(len(sizes)):
                total += sizes[g, j]
                if g + table.degree[q] > table.reach:
                    left_out[j, q] += sizes[g, j]
            total *= (table.depth * count + 4) * EPS
            for c in range(width):
                error[c] += total * abs(vectors[q, c])
    return work, left_out
