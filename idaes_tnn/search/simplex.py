"""A compiled simplex method for small LPs in the unit box. It only proposes: lp.py proves.

Its inverse is explicit, so a further objective over the same rows costs a few pivots and no set-up.
"""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds.compiled import strict
from idaes_tnn.graph import Array
from idaes_tnn.search.compilation import LateCompiler
from idaes_tnn.search.tableau import Tableau, edge, express, invert, multipliers, new_tableau, pivot

OPTIMAL, INFEASIBLE, FAILED = range(3)
NEAR = 0.02  # an end of [-1, 1] is not worth moving by less
_TOLERANCE = 1e-9
_ROUGH = 1e-4  # the tolerance on reduced costs that is enough for moving an end
_PIVOT = 1e-8
_GOALS = 32  # in one call, between which the clock is read
_DRIFT = 1e-6  # of the multipliers' residual, at which the inverse is computed afresh
_PERTURBATION = 1e-6  # of the multipliers, against stalling


def _exercise() -> None:
    index, ones = np.zeros(1, np.int64), np.ones(1)
    t = new_tableau(index, index[:0], ones[:0], -ones, ones, np.zeros(1, np.int8))
    minimise(t, 0, 1.0, np.zeros(0))
    extremes(t, index, ones, ones < 0, np.zeros((1, 0)), ones < 0)


COMPILER = LateCompiler(_exercise)


@strict
def minimise(t: Tableau, k: int, sign: float, duals: Array) -> int:
    """Minimise ``sign * x[k]``. The rows' ``duals`` become multipliers, or a ray if infeasible."""
    status = _dual(t, k, sign, duals)
    if status != OPTIMAL:
        return status
    if not _primal(t, k, sign, -np.inf, _TOLERANCE):
        return FAILED
    multipliers(t, k, sign, duals)
    return OPTIMAL


@strict
def extremes(
    t: Tableau, columns: Array, signs: Array, waiting: Array, duals: Array, moved: Array
) -> None:
    """From a feasible vertex, multipliers for each ``signs * x[columns]`` that cannot reach -1.

    It takes some of those that are ``waiting``, the nearest to its end first, and strikes off any
    that a vertex on the way has at its end.
    """
    for _ in range(_GOALS):
        goal, nearest = len(columns), np.inf
        for g in range(len(columns)):
            at = signs[g] * t.activity[columns[g]]
            waiting[g] &= at > NEAR - 1
            if waiting[g] and at < nearest:
                goal, nearest = g, at
        if goal == len(columns):
            return
        waiting[goal], k, sign = False, columns[goal], signs[goal]
        moved[goal] = _primal(t, k, sign, NEAR - 1, _ROUGH)
        drifted = moved[goal] and not multipliers(t, k, sign, duals[goal]) < _DRIFT
        if drifted and _dual(t, k, sign, np.empty(duals.shape[1])) != OPTIMAL:
            for g in range(len(columns)):
                waiting[g] = False


@strict
def _dual(t: Tableau, k: int, sign: float, ray: Array) -> int:
    """Reach a feasible vertex from ``sides``, with the costs shifted so that those are optimal."""
    size, low, high, activity = len(t.active), t.low, t.high, t.activity
    sides, active, alpha, rates = t.sides, t.active, t.alpha, t.rates
    costs, pushes, weights = np.empty(size), np.empty(size), np.empty(len(low))
    invert(t, k, sign)
    express(t, k)
    for j in range(size):
        costs[j] = max(0.0, sides[active[j]] * sign * alpha[j])
        costs[j] += _PERTURBATION * (1 + j * 0.618034 % 1)
    for i in range(len(low)):
        weights[i] = 1.0
    for _ in range(100 + 20 * size):
        r, worst = len(low), 0.0
        for i in range(len(low)):  # Devex pricing
            miss = max(low[i] - activity[i], activity[i] - high[i])
            if miss > _TOLERANCE and miss * miss > worst * weights[i] and not sides[i]:
                r, worst = i, miss * miss / weights[i]
        if r == len(low):
            return OPTIMAL
        side = 1.0 if activity[r] < low[r] else -1.0
        express(t, r)
        for j in range(size):
            pushes[j] = side * sides[active[j]] * alpha[j]
        q = _ratio_test(costs, pushes)
        if q == size:
            multipliers(t, r, -side, ray)
            if r >= len(t.weights):
                ray[r - len(t.weights)] = side
            return INFEASIBLE
        step = costs[q] / pushes[q]
        for j in range(size):
            costs[j] = max(costs[j] - step * pushes[j], 0.0)
        edge(t, q)
        move = ((low[r] if side > 0 else high[r]) - activity[r]) / alpha[q]
        growth = weights[r] / (alpha[q] * alpha[q])
        for i in range(len(low)):
            activity[i] += move * rates[i]
            weights[i] = max(weights[i], min(growth * rates[i] * rates[i], 1e8))
        place = pivot(t, q, r, side)
        costs[q] = costs[place]
        costs[place] = step
    return FAILED


@strict
def _primal(t: Tableau, k: int, sign: float, floor: float, tolerance: float) -> bool:
    """Descend by steepest edges. Whether that ends at an optimum above ``floor``."""
    size, low, high, activity = len(t.active), t.low, t.high, t.activity
    sides, active, alpha, rates, norms = t.sides, t.active, t.alpha, t.rates, t.norms
    slopes, rooms, pushes = np.empty(size), np.empty(len(low)), np.empty(len(low))
    express(t, k)
    for j in range(size):
        slopes[j] = sign * alpha[j]
    for _ in range(100 + 10 * size):
        if sign * activity[k] <= floor:
            return False
        q, best = size, 0.0
        for j in range(size):
            fall, norm = -slopes[j] * sides[active[j]], max(norms[j], 0.01)
            if fall * abs(fall) > best * norm and fall > tolerance:
                q, best = j, fall * fall / norm
        if q == size:
            return True
        edge(t, q)
        way = 1.0 * sides[active[q]]
        for i in range(len(low)):
            up, down = high[i] - activity[i], activity[i] - low[i]
            rooms[i], pushes[i] = max(up if way * rates[i] > 0 else down, 0.0), abs(rates[i])
        r = _ratio_test(rooms, pushes)
        if r == len(low):
            return False
        move = way * rooms[r] / pushes[r]
        for i in range(len(low)):
            activity[i] += move * rates[i]
        express(t, r)
        step = slopes[q] / alpha[q]
        for j in range(size):
            slopes[j] -= step * alpha[j]
        place = pivot(t, q, r, -1.0 if way * rates[r] > 0 else 1.0)
        slopes[q] = slopes[place]
        slopes[place] = step
    return False


@strict
def _ratio_test(rooms: Array, pushes: Array) -> int:
    """Harris's: the largest push of those that about first use up their room, or past the end."""
    step, chosen, largest = np.inf, len(rooms), _PIVOT
    for i in range(len(rooms)):
        if rooms[i] + _TOLERANCE < step * pushes[i] and pushes[i] > _PIVOT:
            step = (rooms[i] + _TOLERANCE) / pushes[i]
    for i in range(len(rooms)):
        if rooms[i] <= step * pushes[i] and pushes[i] > largest and rooms[i] < np.inf:
            chosen, largest = i, pushes[i]
    return chosen
