"""Compiled inner loops. They release the interpreter lock, so threads run them side by side.

Polynomials are arrays ``(..., monomials, width)``. Each product returns the truncated polynomial
and a bound on all that it left out, rounding included. ``tests/bounds/test_kernels.py`` holds a
plain implementation of each.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from idaes_tnn.bounds.basis import Products
from idaes_tnn.bounds.rounding import EPS, TINY, UP
from idaes_tnn.graph import Array

F = TypeVar("F", bound=Callable[..., Any])


def _compile(fastmath: Any) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # There is no folder to cache in.
            return numba.njit(**options)(function)

    return decorate


# The allowances hold for sums in any order, so those may be vectorised. NaN and infinity keep
# their meaning under both settings.
_reordered = _compile({"reassoc", "contract"})
_strict = _compile(False)


@_reordered
def _mass(poly: Array, degree: Array, out: Array) -> None:
    """``out[g]`` is the sum of the magnitudes of the coefficients of degree ``g``."""
    for g in range(out.shape[0]):
        for c in range(out.shape[1]):
            out[g, c] = 0.0
    for m in range(poly.shape[0]):
        for c in range(poly.shape[1]):
            out[degree[m], c] += abs(poly[m, c])


@_reordered
def _times(a: Array, b: Array, table: Products, work: Array, mass: Array, error: Array) -> None:
    """Put ``a * b`` in ``work`` and add what its first ``len(a)`` rows leave out to ``error``."""
    size, width = a.shape
    for m in range(table.size):
        for c in range(width):
            work[m, c] = 0.0
    for i in range(size):
        first = table.start[i]
        for j in range(table.start[i + 1] - first):
            target = table.target[first + j]
            for c in range(width):
                work[target, c] += a[i, c] * b[j, c]
    for m in range(size, table.size):
        for c in range(width):
            error[c] += abs(work[m, c])
    _mass(a, table.degree, mass[0])
    _mass(b, table.degree, mass[1])
    for g in range(mass.shape[1]):
        for h in range(mass.shape[1]):
            share = 1.0 if g + h > table.reach else (size + 4) * EPS
            for c in range(width):
                error[c] += share * mass[0, g, c] * mass[1, h, c]


@_reordered
def product(a: Array, b: Array, table: Products) -> tuple[Array, Array]:
    """Elementwise ``a * b``, for arrays ``(rows, monomials, width)``."""
    rows, size, width = a.shape
    out, error = np.empty((rows, size, width)), np.zeros((rows, width))
    work, mass = np.empty((table.size, width)), np.empty((2, table.degree[-1] + 1, width))
    for r in range(rows):
        _times(a[r], b[r], table, work, mass, error[r])
        for m in range(size):
            for c in range(width):
                out[r, m, c] = work[m, c]
    return out, error


@_reordered
def compose(series: Array, t: Array, limit: Array, table: Products) -> tuple[Array, Array]:
    """``sum(series[k] * t**k)`` by Horner's scheme, for polynomials with ``|t| <= limit``."""
    size, width = t.shape
    out, error = np.zeros((size, width)), np.zeros(width)
    work, mass = np.empty((table.size, width)), np.empty((2, table.degree[-1] + 1, width))
    top = len(series) - 1
    for m in range(size):
        for c in range(width):
            out[m, c] = series[top, c] * t[m, c]
            error[c] += EPS * abs(out[m, c])
    for k in range(top - 1, -1, -1):
        for c in range(width):
            out[0, c] += series[k, c]
            error[c] += EPS * abs(out[0, c])
        if k > 0:
            for c in range(width):
                error[c] *= limit[c]
            _times(out, t, table, work, mass, error)
            for m in range(size):
                for c in range(width):
                    out[m, c] = work[m, c]
    return out, error


@_reordered
def _lengths(poly: Array, degree: Array, out: Array) -> None:
    """``out[g]`` is the sum of the Euclidean lengths of the coefficients of degree ``g``."""
    for g in range(len(out)):
        out[g] = 0.0
    for m in range(poly.shape[0]):
        total = 0.0
        for c in range(poly.shape[1]):
            total += poly[m, c] * poly[m, c]
        out[degree[m]] += np.sqrt(total) + TINY


@_reordered
def dot(a: Array, b: Array, table: Products) -> tuple[Array, Array]:
    """``a[n, i] . b[n, i, j]`` as ``(n, i, monomials, j)``. The ``i`` axis of ``b`` may be 1."""
    groups, rows, size, width = a.shape
    columns = b.shape[2]
    out, error = np.empty((groups, rows, size, columns)), np.zeros((groups, rows, columns))
    work, mass = np.empty(table.size), np.empty((2, table.degree[-1] + 1))
    for n in range(groups):
        for i in range(rows):
            left = a[n, i]
            _lengths(left, table.degree, mass[0])
            for j in range(columns):
                right = b[n, i % b.shape[1], j]
                for m in range(table.size):
                    work[m] = 0.0
                for p in range(size):
                    first = table.start[p]
                    for q in range(table.start[p + 1] - first):
                        total = 0.0
                        for c in range(width):
                            total += left[p, c] * right[q, c]
                        work[table.target[first + q]] += total
                for m in range(size):
                    out[n, i, m, j] = work[m]
                for m in range(size, table.size):
                    error[n, i, j] += abs(work[m])
                # Cauchy-Schwarz bounds the products that were not computed.
                _lengths(right, table.degree, mass[1])
                for g in range(mass.shape[1]):
                    for h in range(mass.shape[1]):
                        share = 1.0 if g + h > table.reach else (size + width + 4) * EPS
                        error[n, i, j] += share * mass[0, g] * mass[1, h]
    return out, error


@_reordered
def mix(a: Array, b: Array, table: Products) -> tuple[Array, Array, Array]:
    """``sum_j a[n, i, :, j] * b[n, i, j]``. The ``i`` axis of ``b`` may be 1.

    Returns the polynomial, with the rows past the basis that ``table`` reaches; how many times
    each coefficient vector ``b[n, i, j, m]`` was left out; and the rounding error.
    """
    groups, rows, size, columns = a.shape
    width = b.shape[4]
    out, error = np.zeros((groups, rows, table.size, width)), np.zeros((groups, rows, width))
    left_out = np.zeros((groups, rows, columns, size))
    mass = np.empty((table.degree[-1] + 1, columns))
    for n in range(groups):
        for i in range(rows):
            work = out[n, i]
            _mass(a[n, i], table.degree, mass)
            for j in range(columns):
                right = b[n, i % b.shape[1], j]
                for p in range(size):
                    first, factor = table.start[p], a[n, i, p, j]
                    for q in range(table.start[p + 1] - first):
                        target = table.target[first + q]
                        for c in range(width):
                            work[target, c] += factor * right[q, c]
                for q in range(size):
                    total = 0.0
                    for g in range(len(mass)):
                        total += mass[g, j]
                        if g + table.degree[q] > table.reach:
                            left_out[n, i, j, q] += mass[g, j]
                    total *= (size * columns + 4) * EPS
                    for c in range(width):
                        error[n, i, c] += total * abs(right[q, c])
    return out, left_out, error


@_strict
def pick(x: Array, row: Array, column: Array) -> Array:
    """``out[b, r, m, c] = x[b, row[r, c], m, column[r, c]]``."""
    out = np.empty((x.shape[0], row.shape[0], x.shape[2], row.shape[1]))
    for b in range(x.shape[0]):
        for r in range(row.shape[0]):
            for m in range(x.shape[2]):
                for c in range(row.shape[1]):
                    out[b, r, m, c] = x[b, row[r, c], m, column[r, c]]
    return out


@_reordered
def cholesky(shapes: Array) -> Array:
    """Upper triangles ``U`` with ``U.T @ U`` the symmetric part; NaN where there is none."""
    count, width = shapes.shape[:2]
    out = np.zeros((count, width, width))
    for n in range(count):
        lower = np.zeros((width, width))
        for i in range(width):
            for j in range(i + 1):
                total = 0.0
                for k in range(j):
                    total += lower[i, k] * lower[j, k]
                rest = (shapes[n, i, j] + shapes[n, j, i]) / 2 - total
                lower[i, j] = out[n, j, i] = np.sqrt(rest) if i == j else rest / lower[j, j]
    return out


@_strict
def settle(poly: Array, tied: Array, loose: Array, facts: Array, even: Array) -> None:
    """Complete ``facts``, which is ``(box, cap, lower, upper, size, swing)``, in place.

    ``box`` comes in exact and ``cap``, ``lower`` and ``upper`` as whatever is known. An entry that
    is not finite, or whose error is far wider than its known range, is replaced by that range.
    """
    boxes, rows, monomials, width = poly.shape
    rise, fall, square = np.empty(width), np.empty(width), np.empty(width)
    for b in range(boxes):
        for r in range(rows):
            for c in range(width):
                rise[c] = fall[c] = square[c] = 0.0
            for m in range(1, monomials):
                if even[m]:
                    for c in range(width):
                        rise[c] += (abs(poly[b, r, m, c]) + poly[b, r, m, c]) / 2
                        fall[c] += (abs(poly[b, r, m, c]) - poly[b, r, m, c]) / 2
                else:
                    for c in range(width):
                        rise[c] += abs(poly[b, r, m, c])
                        fall[c] += abs(poly[b, r, m, c])
            for s in range(tied.shape[2]):
                for c in range(width):
                    square[c] += tied[b, r, s, c] * tied[b, r, s, c]
            for c in range(width):
                box = facts[0, b, r, c] * UP + TINY
                spread = box + np.sqrt(square[c])
                if loose.shape[2]:
                    spread += np.sqrt(loose[b, r, c, c])
                spread *= UP
                cap = facts[1, b, r, c] * UP + TINY
                cap = cap if cap < spread else spread
                centre, swing = poly[b, r, 0, c], max(rise[c], fall[c]) * UP
                size = (abs(centre) + rise[c] + fall[c] + spread) * UP
                lower = facts[2, b, r, c] if facts[2, b, r, c] < np.inf else -np.inf
                upper = facts[3, b, r, c] if facts[3, b, r, c] > -np.inf else np.inf
                # Beyond this size, squares and their products could overflow unseen.
                sound = size < 1e60
                if sound:
                    slack = 2 * EPS * abs(centre)
                    lower = max(lower, centre - ((fall[c] + cap) * UP + slack))
                    upper = min(upper, centre + ((rise[c] + cap) * UP + slack))
                if not sound or cap > upper - lower:
                    poly[b, r, :, c] = 0.0
                    tied[b, r, :, c] = 0.0
                    if loose.shape[2]:
                        loose[b, r, c, :] = 0.0
                        loose[b, r, :, c] = 0.0
                    centre = lower / 2 + upper / 2
                    poly[b, r, 0, c] = centre = centre if abs(centre) < np.inf else 0.0
                    box = cap = max(upper - centre, centre - lower) * UP + TINY
                    size, swing = (abs(centre) + box) * UP, 0.0
                facts[0, b, r, c], facts[1, b, r, c] = box, cap
                facts[2, b, r, c], facts[3, b, r, c] = lower, upper
                facts[4, b, r, c], facts[5, b, r, c] = size, swing
