"""Shor's semidefinite relaxation of a quadratic program over [-1, 1].

A quadratic is ``z @ form @ z``, where ``z`` is the variables and then 1. ``propose`` looks for
multipliers and a sum of squares, and is not trusted. ``certify`` and ``shave`` hold for any.
"""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds.compiled import strict, summing, transposed
from idaes_tnn.bounds.lanes import times
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import EPS, TINY, UP, gamma

_STEPS = 60
_ACCURACY = 0.1  # of the distance from the bound to the cutoff
_SLICES = 64


@summing
def _factor(matrix: Array, lower: Array) -> bool:
    """Cholesky's factor, from the lower triangle. False unless it is positive definite."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
        if not 0 < lower[i, i] < np.inf:
            return False
    return True


@summing
def _invert(lower: Array, size: int, out: Array) -> None:
    """The inverse of the leading ``size`` rows and columns of a lower triangle."""
    out.fill(0.0)
    for i in range(size):
        out[i, i] = 1.0
        for k in range(i):
            for j in range(k + 1):
                out[i, j] -= lower[i, k] * out[k, j]
        for j in range(i + 1):
            out[i, j] /= lower[i, i]


@summing
def _slack(forms: Array, dual: Array, matrix: Array, lower: Array) -> bool:
    """Factor ``forms[0] + multipliers @ forms[1:] + diag(dual[:size])``, if the dual is inside."""
    size = len(matrix)
    for k in range(len(dual)):
        if k != size - 1 and not dual[k] > 0:
            return False
    for i in range(size):
        for j in range(i + 1):
            matrix[i, j] = forms[0, i, j]
            for f in range(1, len(forms)):
                matrix[i, j] += dual[size + f - 1] * forms[f, i, j]
        matrix[i, i] += dual[i]
    return _factor(matrix, lower)


@summing
def _newton(forms: Array, dual: Array, inverse: Array, hessian: Array, pull: Array) -> None:
    """The barrier's Hessian and negated gradient, given the inverse of the slack matrix."""
    size = len(inverse)
    products = np.empty((len(forms) - 1, size, size))
    for i in range(size):
        pull[i] = inverse[i, i]
        for j in range(i + 1):
            hessian[i, j] = inverse[i, j] * inverse[i, j]
    for f in range(len(products)):
        times(inverse, forms[f + 1], products[f])
        pull[size + f] = 0.0
        for i in range(size):
            pull[size + f] += products[f, i, i]
            total = 0.0
            for j in range(size):
                total += products[f, i, j] * inverse[i, j]
            hessian[size + f, i] = total
        for g in range(f + 1):
            total = 0.0
            for i in range(size):
                for j in range(size):
                    total += products[f, i, j] * products[g, j, i]
            hessian[size + f, size + g] = total
    for k in range(len(dual)):
        if k != size - 1:
            pull[k] += 1 / dual[k]
            hessian[k, k] += 1 / (dual[k] * dual[k])


@summing
def propose(forms: Array, cutoff: float) -> tuple[Array, Array]:
    """Multipliers for the constraints ``forms[1:] <= 0``, and a factor of the Lagrangian's squares.

    A barrier method on the dual: while the slack matrix is positive definite, minus the sum of what
    was added to its diagonal is a bound. It stops early on the central path, whose well-rounded
    ellipsoids shave more than the optimum's flat one.
    """
    size = forms.shape[1]
    count = size + len(forms) - 1
    dual, scales = np.zeros(count), np.full(len(forms), TINY)
    for f in range(len(forms)):
        for i in range(size - 1):
            for j in range(size):
                scales[f] += abs(forms[f, i, j])
    for f in range(len(forms)):
        weight = 1.0
        if f:
            dual[size + f - 1] = weight = 0.5 * scales[0] / (scales[f] + abs(forms[f, -1, -1]))
        for i in range(size):  # diagonally dominant
            for j in range(size):
                dual[i] += weight * (-forms[f, i, j] if i == j else abs(forms[f, i, j]))
    barrier = scales[0] / size
    for i in range(size):
        dual[i] = (max(dual[i], 0.0) if i < size - 1 else dual[i]) + barrier
    matrix, lower, spare = np.zeros((size, size)), np.zeros((size, size)), np.zeros((size, size))
    hessian, root = np.zeros((count, count)), np.zeros((count, count))
    pull, cost, step, trial = np.zeros(count), np.zeros(count), np.zeros(count), np.zeros(count)
    inside = _slack(forms, dual, matrix, lower)
    for _ in range(_STEPS if inside else 0):
        gap = cutoff
        for i in range(size):
            gap += dual[i]
        if gap < 0:
            break
        _invert(lower, size, spare)
        times(transposed(spare), spare, matrix)
        _newton(forms, dual, matrix, hessian, pull)
        if not _factor(hessian, root):
            break
        for k in range(count):
            cost[k] = 1.0 if k < size else 0.0
            for j in range(k):
                pull[k] -= root[k, j] * pull[j]
                cost[k] -= root[k, j] * cost[j]
            pull[k], cost[k] = pull[k] / root[k, k], cost[k] / root[k, k]
        decrement = _decrement(pull, cost, barrier)
        if decrement < 1.5:
            if (count + size) * barrier < _ACCURACY * gap:
                break
            barrier /= 4
            decrement = _decrement(pull, cost, barrier)
        for k in range(count - 1, -1, -1):
            step[k] = pull[k] - cost[k] / barrier
            for j in range(k + 1, count):
                step[k] -= root[j, k] * step[j]
            step[k] /= root[k, k]
        # The longest step, of a few, that could go a quarter further and stay inside.
        length, inside = min(1.0, 4 / decrement), False
        while not inside and length * (1 + decrement) > 0.1:
            for k in range(count):
                trial[k] = dual[k] + 1.25 * length * step[k]
            inside = _slack(forms, trial, matrix, spare)
            length *= 1.0 if inside else 0.7
        if not inside:
            break
        for k in range(count):
            dual[k] += length * step[k]
        _slack(forms, dual, matrix, lower)
    return dual[size:], lower


@summing
def _decrement(pull: Array, cost: Array, barrier: float) -> float:
    total = TINY
    for k in range(len(pull)):
        total += (pull[k] - cost[k] / barrier) ** 2
    return np.sqrt(total)


@summing
def certify(form: Array, lower: Array) -> tuple[float, Array]:
    """Gives ``z @ form @ z >= bound + |z @ lower[:, :-1]|**2 + bulges @ (1 - t**2)``.

    The squares are subtracted, and each term that is left counts at its worst.
    """
    n = len(form) - 1
    bound, size, bulges = 0.0, 0.0, np.zeros(n)
    for i in range(n + 1):
        for j in range(n + 1):
            rest = form[i, j]
            size += abs(rest)
            for k in range(n):
                rest -= lower[i, k] * lower[j, k]
                size += abs(lower[i, k] * lower[j, k])
            if i != j:
                bound -= abs(rest)
            elif i == n:
                bound += rest
            elif not rest >= 0:
                bound, bulges[i] = bound + rest, -rest
    return bound - gamma(n + (n + 1) ** 2) * size - TINY, bulges


@strict
def shave(lower: Array, bulges: Array, room: float) -> tuple[Array, Array, Array]:
    """A box of the ``t`` whose squares and bulges sum to at most ``room``, and the squares' centre.

    By Cauchy-Schwarz the squares sum to at least ``(z @ lower[:, :-1] @ v)**2 / (v @ v)``. With a
    column of the inverse as ``v``, that is a function of one variable but for some ``doubt``, and
    is tested slice by slice.
    """
    n = len(bulges)
    inverse, least, most, point = np.empty((n, n)), np.empty(n), np.empty(n), np.empty(n)
    _invert(lower, n, inverse)
    for i in range(n):
        length, doubt, offset = TINY, 0.0, 0.0
        for j in range(n + 1):
            entry = size = 0.0
            for k in range(n):
                entry += lower[j, k] * inverse[k, i]
                size += abs(lower[j, k] * inverse[k, i])
            doubt += gamma(n) * size
            if j == n:
                offset = entry
            else:
                doubt += abs(entry - 1.0 if j == i else entry)
                length += inverse[j, i] * inverse[j, i]
        doubt, length = doubt * UP + 4 * EPS * (1 + abs(offset)), np.sqrt(length)
        least[i], most[i], point[i] = 1.0, -1.0, min(1.0, max(-1.0, -offset))
        for s in range(_SLICES):  # The slices' ends and their squares are exact.
            a, b = 2 * s / _SLICES - 1, 2 * (s + 1) / _SLICES - 1
            distance = max(a + offset, -b - offset) - doubt
            value = bulges[i] * (1 - max(a * a, b * b))
            value += (distance / length) ** 2 if distance > 0 else 0.0
            if not value > room * UP + TINY:
                least[i], most[i] = min(least[i], a), b
    return least, most, point
