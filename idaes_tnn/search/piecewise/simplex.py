"""A dual simplex method on a full tableau, with long steps, for one leaf's dense LP.

From a cold start on such LPs it is two to three times as fast as the node's own, which keeps an
inverse for sparse rows. It only proposes multipliers and a point. No bound rests on it.
"""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds.compiled import summing
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import TINY

_FEASIBLE = 1e-10
_PIVOT = 1e-10
_TIE = 1e-11  # Among ratios this close, the largest pivot is taken.
_PERTURBATION = 1e-9  # of the costs, against cycling


@summing
def minimise(rows: Array, cost: Array, cutoff: float) -> tuple[Array, Array]:
    """Multipliers of ``rows @ x >= 0``, and ``x``, for ``x[0] == 1`` and the rest in [-1, 1].

    It stops once the multipliers put ``cost @ x`` above ``cutoff``, as they do if no x is feasible.
    """
    m, n = rows.shape
    # Row i gives variable `basic[i]` from the others, `free`. Those from n on are rows' slacks.
    tableau, prices, x = rows.copy(), np.zeros(n), np.ones(n)
    basic, free, scale = np.arange(n, n + m), np.arange(n), 0.0
    for j in range(1, n):
        scale += abs(cost[j])
    scale = scale if scale > TINY else 1e-9 * abs(cost[0]) + 1e-30
    cutoff = min((cutoff - cost[0]) / scale, 2.0) + 4 * _PERTURBATION
    for j in range(1, n):
        x[j] = -1.0 if cost[j] >= 0 else 1.0
        prices[j] = cost[j] / scale - x[j] * _PERTURBATION * (1 + j * 0.618 % 1) / n
    duals, levels, ratios = np.zeros(m), np.zeros(m), np.zeros(n)
    for _ in range(50 + 10 * n):
        r, excess = _leaving(tableau, basic, x, levels)
        room = cutoff - _dot(prices, x)
        if r < 0 or room < 0:
            break
        pivots, sign = tableau[r], 1.0 if levels[r] < 0 else -1.0
        for j in range(1, n):
            way = -1.0 if x[j] > 0 else 1.0
            gain = sign * way * pivots[j]
            ratios[j] = (max(way * prices[j], 0.0) + _TIE) / gain if gain > _PIVOT else np.inf
        # The long-step ratio test: a variable whose whole range is not enough goes to its far end.
        step = 0.0
        while True:
            k, ratios[0] = 0, np.inf
            for j in range(1, n):
                k = j if ratios[j] < ratios[k] else k
            if k == 0 or free[k] >= n or excess - 2 * abs(pivots[k]) <= _FEASIBLE:
                break
            step, x[k], excess, ratios[k] = ratios[k], -x[k], excess - 2 * abs(pivots[k]), np.inf
        if k == 0:  # Along this ray the bound rises without end.
            step += (room + 1) / excess
            for j in range(n):
                prices[j] -= step * sign * pivots[j]
            if basic[r] >= n:
                duals[basic[r] - n] = step * scale
            break
        _pivot(tableau, prices, r, k)
        basic[r], free[k], x[k] = free[k], basic[r], -sign if basic[r] < n else 0.0
    point = np.ones(n)
    for j in range(1, n):
        if free[j] < n:
            point[free[j]] = x[j]
        elif prices[j] > 0:
            duals[free[j] - n] = prices[j] * scale
    for i in range(m):
        if basic[i] < n:
            point[basic[i]] = min(1.0, max(-1.0, levels[i]))
    return duals, point


@summing
def _leaving(tableau: Array, basic: Array, x: Array, levels: Array) -> tuple[int, float]:
    """The row that is farthest out of its range, by steepest edge, and by how much."""
    chosen, excess, best = -1, 0.0, 0.0
    for i in range(len(basic)):
        levels[i] = _dot(tableau[i], x)
        out = abs(levels[i]) - 1 if basic[i] < len(x) else -levels[i]
        if out > _FEASIBLE:
            merit = out * out / (_dot(tableau[i, 1:], tableau[i, 1:]) + TINY)
            if merit > best:
                chosen, excess, best = i, out, merit
    return chosen, excess


@summing
def _pivot(tableau: Array, prices: Array, r: int, k: int) -> None:
    solved, inverse = tableau[r], 1 / tableau[r, k]
    solved[k] = -1.0
    for j in range(len(solved)):
        solved[j] *= -inverse
    for i in range(len(tableau) + 1):
        row = tableau[i] if i < len(tableau) else prices
        if i != r and row[k] != 0:
            factor, row[k] = row[k], 0.0
            for j in range(len(row)):
                row[j] += factor * solved[j]


@summing
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total
