"""A vertex of a small LP, with the explicit inverse of its active constraints, for simplex.py.

Constraints are numbered with the columns' bounds first. Each equality is solved for one column, so
the inverse spans only the other columns, which are called free. While free column i is held at a
bound, that is active constraint i, and row i of the inverse is the identity's and is not stored.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from idaes_tnn.bounds.compiled import strict, summing
from idaes_tnn.graph import Array

_EQUAL = 1e-7  # a row whose limits are closer is an equality
_INDEPENDENT = 1e-6
_ZERO = 1e-14


class Tableau(NamedTuple):
    """``low <= [x, A @ x] <= high``."""

    start: Array  # by rows: each solved column in terms of the free ones, and then A
    column: Array
    value: Array
    constants: Array  # of the solved columns
    low: Array
    high: Array
    free: Array
    solved: Array
    equalities: Array  # the row that each of those was solved from
    combinations: Array  # [e, f]: the share of equality f in solved column e
    sides: Array  # 1 for a constraint that is held at its low limit, -1 at its high one, or 0
    active: Array  # the constraints that are held
    inverse: Array  # [i, j]: how free column i moves with active constraint j
    norms: Array  # the squared length of each of those edges
    activity: Array
    rates: Array  # how each constraint moves along one edge
    alpha: Array  # how one constraint moves along each edge
    weights: Array  # work space, for each column


def new_tableau(
    start: Array, column: Array, value: Array, low: Array, high: Array, sides: Array
) -> Tableau:
    """``sides`` guesses the optimal basis, and any will do. It and the limits are changed."""
    count, n = len(low), len(low) - len(start) + 1
    equalities = np.flatnonzero(high[n:] - low[n:] < _EQUAL)
    table, solved = np.zeros((len(equalities), n + len(equalities))), np.full(len(equalities), -1)
    _eliminate(start, column, value, equalities, table, solved)
    limits = (low[n + equalities] + high[n + equalities]) / 2
    kept = solved >= 0
    # One that depends on the others gets room for their rounding.
    room = np.where(kept, np.inf, _INDEPENDENT)
    low[n + equalities], high[n + equalities] = limits - room, limits + room
    order = np.flatnonzero(kept)[solved[kept].argsort()]
    solved, equalities, table = solved[order], equalities[order], table[order]
    combinations, table = table[:, n + order], table[:, :n]
    table[:, solved] = 0.0
    rows, columns = np.nonzero(abs(table) > _ZERO)
    free = np.delete(np.arange(n), solved)
    size = len(free)
    return Tableau(
        np.concatenate([rows.searchsorted(np.arange(len(order))), len(rows) + start]).astype("u4"),
        np.concatenate([columns, column]).astype("u4"),
        np.concatenate([-table[rows, columns], value]),
        combinations @ limits[order],
        *(low, high, free, solved, equalities, np.ascontiguousarray(combinations)),
        *(sides, free.copy(), np.empty((size, size)), np.empty(size)),
        *(np.empty(count), np.empty(count), np.empty(size), np.empty(n)),
    )


@summing
def _eliminate(
    start: Array, column: Array, value: Array, equalities: Array, table: Array, solved: Array
) -> None:
    """Gauss-Jordan, beside the identity. A late column is preferred: it is in few other rows."""
    count, width = table.shape
    for e in range(count):
        table[e, width - count + e] = 1.0
        for k in range(start[equalities[e]], start[equalities[e] + 1]):
            table[e, column[k]] += value[k]
    for e in range(count):
        row, largest = table[e], 0.0
        for i in range(width - count):
            largest = max(largest, abs(row[i]))
            if abs(row[i]) >= 0.1 * largest > _INDEPENDENT:
                solved[e] = i
        if solved[e] < 0:
            continue
        scale = 1 / row[solved[e]]
        for i in range(width):
            row[i] *= scale
        for other in range(count):
            factor = table[other, solved[e]]
            if factor != 0 and other != e:
                for i in range(width):
                    table[other, i] -= factor * row[i]


@summing
def invert(t: Tableau, k: int, sign: float) -> None:
    """Hold what ``sides`` asks for, as far as it is independent, and go to that vertex.

    A bound that must be held as well is at the end that lowers ``sign * x[k]``.
    """
    sides, active, inverse, alpha = t.sides, t.active, t.inverse, t.alpha
    size, wanted = len(active), sides.copy()
    for r in range(len(sides)):
        if not abs(t.low[r] if wanted[r] > 0 else t.high[r]) < np.inf:
            wanted[r] = 0
        sides[r], t.activity[r] = 0, 0.0
    for i in range(size):
        r = active[i] = t.free[i]
        sides[r], wanted[r], t.norms[i] = wanted[r], 0, 1.0
    for r in range(len(sides)):
        if wanted[r]:
            express(t, r)
            q, largest = size, _INDEPENDENT
            for j in range(size):
                if abs(alpha[j]) > largest and not sides[active[j]]:
                    q, largest = j, abs(alpha[j])
            if q < size:
                pivot(t, q, r, 1.0 * wanted[r])
    express(t, k)
    _complete(t, t.activity, 1.0)
    for j in range(size):
        r = active[j]
        if not sides[r]:
            sides[r] = 1 if sign * alpha[j] >= 0 else -1
        alpha[j], t.norms[j] = (t.low[r] if sides[r] > 0 else t.high[r]) - t.activity[r], 0.0
    for i in range(size):
        total = 0.0
        if active[i] == t.free[i]:
            total = alpha[i]
            t.norms[i] += 1.0
        else:
            for j in range(size):
                total += inverse[i, j] * alpha[j]
                t.norms[j] += inverse[i, j] * inverse[i, j]
        t.activity[t.free[i]] = total
    _complete(t, t.activity, 1.0)


@summing
def express(t: Tableau, r: int) -> None:
    """Set ``alpha`` for constraint r."""
    weights, alpha, inverse, free, solved = t.weights, t.alpha, t.inverse, t.free, t.solved
    _load(t, r, 1.0)
    for e in range(len(solved)):
        if weights[solved[e]] != 0:
            for k in range(t.start[e], t.start[e + 1]):
                weights[t.column[k]] += weights[solved[e]] * t.value[k]
    for j in range(len(alpha)):
        alpha[j] = 0.0
    for i in range(len(free)):
        weight = weights[free[i]]
        if weight != 0 and t.active[i] == free[i]:
            alpha[i] += weight
        elif weight != 0:
            for j in range(len(alpha)):
                alpha[j] += weight * inverse[i, j]


@strict
def edge(t: Tableau, q: int) -> None:
    """Set ``rates`` for the edge that lets go of active constraint q."""
    rates, inverse, active, free = t.rates, t.inverse, t.active, t.free
    for i in range(len(free)):
        rates[free[i]] = 1.0 * (i == q) if active[i] == free[i] else inverse[i, q]
    _complete(t, rates, 0.0)
    for j in range(len(active)):
        rates[active[j]] = 0.0
    rates[active[q]] = 1.0


@summing
def pivot(t: Tableau, q: int, r: int, side: float) -> int:
    """Hold constraint r, whose ``alpha`` is set, in place of active constraint q.

    Returns r's place. If that is not q, the constraint that was there has moved to q.
    """
    inverse, alpha, norms, active, free = t.inverse, t.alpha, t.norms, t.active, t.free
    size, scale, length, place = len(alpha), 1 / alpha[q], 0.0, q
    if active[q] == free[q]:
        for j in range(size):
            inverse[q, j] = 1.0 * (j == q)
    for i in range(size):
        place = i if free[i] == r else place
        if active[i] == free[i] and i != q:
            continue
        row = inverse[i]
        factor = row[q] * scale
        if abs(factor) > _ZERO:
            for j in range(size):
                change = factor * alpha[j]
                norms[j] += change * (change - 2 * row[j])
                row[j] -= change
            length += factor * factor
        row[q] = factor
    t.sides[active[q]], t.sides[r] = 0, side
    if place != q:
        for i in range(size):
            if active[i] != free[i] or i == q:
                inverse[i, q], inverse[i, place] = inverse[i, place], inverse[i, q]
    active[q], norms[q] = active[place], norms[place]
    active[place], norms[place] = r, length
    return place


@summing
def multipliers(t: Tableau, r: int, sign: float, duals: Array) -> float:
    """Set the rows' ``duals`` for the cost ``sign`` times constraint r. Returns their residual."""
    residual, n, offset, total = t.weights, len(t.weights), len(t.solved) - len(t.weights), 0.0
    express(t, r)
    _load(t, r, sign)
    for j in range(len(t.active)):
        held, dual = t.active[j], sign * t.alpha[j]
        if held < n:
            residual[held] -= dual
        elif dual != 0:
            duals[held - n] = dual
            _add_row(t, held + offset, -dual)
    for e in range(len(t.solved)):
        if residual[t.solved[e]] != 0:
            for f in range(len(t.solved)):
                duals[t.equalities[f]] += residual[t.solved[e]] * t.combinations[e, f]
    for row in t.equalities:
        _add_row(t, row + len(t.solved), -duals[row])
    for i in range(n):
        total += abs(residual[i])
    return total


@strict
def _load(t: Tableau, r: int, factor: float) -> None:
    """Set ``weights`` to a multiple of constraint r."""
    weights = t.weights
    for i in range(len(weights)):
        weights[i] = factor * (i == r)
    if r >= len(weights):
        _add_row(t, r - len(weights) + len(t.solved), factor)


@strict
def _add_row(t: Tableau, row: int, factor: float) -> None:
    for k in range(t.start[row], t.start[row + 1]):
        t.weights[t.column[k]] += factor * t.value[k]


@summing
def _complete(t: Tableau, x: Array, unit: float) -> None:
    """Fill in ``x`` from its free columns. ``unit`` is 1 for a point, and 0 for a direction."""
    start, column, value, solved = t.start, t.column, t.value, t.solved
    offset = len(t.weights) - len(solved)
    for row in range(len(start) - 1):
        total = 0.0
        for k in range(start[row], start[row + 1]):
            total += value[k] * x[column[k]]
        if row < len(solved):
            x[solved[row]] = total + unit * t.constants[row]
        else:
            x[row + offset] = total
