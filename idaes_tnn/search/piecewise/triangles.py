"""One leaf's LP, in which each unstable unit is a triangle: its rows, its bound, and its split."""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds.compiled import strict, summing
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import EPS, TINY, UP, gamma
from idaes_tnn.search.piecewise.substitution import Forms

_EXACT = 1e-9  # of a unit's range
_NARROWEST = 1e-10  # of an input's magnitude


@summing
def relax(forms: Forms, count: int, rounding: float) -> tuple[Array, Array, Array, Array]:
    """``rows @ variables >= 0``, the cost, what each row was divided by, and the sum it holds.

    First come two for each unstable unit, ``h >= z`` and its chord, and then the limits of every
    sum but the last, which is the objective.
    """
    most, sums, limits = 0, len(forms.lengths) - 1, forms.limits
    for k in range(1, count):
        most += 2 * (forms.units[k] >= 0)
    for j in range(sums):
        most += int(limits[0, j] > -np.inf) + int(limits[1, j] < np.inf)
    rows, norms, origins, m = np.zeros((most, count)), np.zeros(most), np.full(most, 0), 0
    for k in range(1, count):
        d = forms.units[k]
        if d >= 0:
            radius, floor = forms.radii[k], forms.floors[k]
            chord = 2 * radius / (2 * radius - floor)
            rows[m, k], rows[m + 1, k], origins[m], origins[m + 1] = radius, -radius, d, d
            norms[m] = _fill(forms, d, -1.0, radius, radius, rounding, rows[m])
            offset, size = -chord * floor - radius, radius - chord * floor
            norms[m + 1] = _fill(forms, d, chord, offset, size, rounding, rows[m + 1])
            m += 2
    for j in range(sums):
        for side in range(2):
            sign, limit = 1.0 - 2 * side, limits[side, j]
            if abs(limit) < np.inf:
                norms[m] = _fill(forms, j, sign, -sign * limit, abs(limit), rounding, rows[m])
                origins[m] = j
                m += 1
    cost = np.zeros(count)
    for k in range(forms.lengths[sums]):
        cost[k] = forms.terms[sums, k]
    return rows, cost, norms, origins


@summing
def _fill(
    forms: Forms, d: int, factor: float, offset: float, size: float, rounding: float, row: Array
) -> float:
    """Add ``factor`` times sum d and ``offset``, rounded up, and scale the row to magnitude 1."""
    for k in range(forms.lengths[d]):
        row[k] += factor * forms.terms[d, k]
    slack = 2 * rounding * (abs(factor) * forms.sizes[d] + size) + TINY
    row[0] += offset + abs(factor) * forms.errors[d] + slack
    norm = TINY
    for k in range(len(row)):
        norm += abs(row[k])
    for k in range(len(row)):
        row[k] /= norm
    return norm


@strict
def certify(forms: Forms, rows: Array, duals: Array, ceiling: float, box: Array) -> float:
    """A bound on the objective from any duals. Shrinks the box to what may be at most ``ceiling``.

    The objective is at least the bound plus each reduced cost times its variable's distance from
    its cheap end, so none of those exceeds the room to the ceiling. A row's magnitudes sum to 1.
    """
    reduced, size = np.zeros(rows.shape[1]), forms.sizes[-1]
    for k in range(forms.lengths[-1]):
        reduced[k] = forms.terms[-1, k]
    for i in range(len(rows)):
        if duals[i] > 0:
            size += duals[i]
            for k in range(len(reduced)):
                reduced[k] -= duals[i] * rows[i, k]
    bound = reduced[0] - forms.errors[-1] - gamma(len(rows) + len(reduced)) * size - TINY
    for k in range(1, len(reduced)):
        bound -= abs(reduced[k])
    if not abs(bound) < np.inf:
        return -np.inf
    room = (ceiling - bound) * UP
    for k in range(1, len(reduced) if room >= 0 else 0):
        q, centre, radius = forms.values[k], forms.centres[k], forms.radii[k]
        if q >= 0 and forms.units[k] < 0 and abs(reduced[k]) > room / 2:
            reach = radius * (room / abs(reduced[k]) + 16 * EPS) + 8 * EPS * abs(centre) + TINY
            if reduced[k] > 0:
                box[1, q] = min(box[1, q], centre - radius + reach)
            else:
                box[0, q] = max(box[0, q], centre + radius - reach)
    return bound


@summing
def assess(
    forms: Forms, rows: Array, norms: Array, duals: Array, point: Array
) -> tuple[Array, float]:
    """What each variable's triangle costs the bound, and about the objective at the point's inputs.

    No bound depends on this or on ``choose``.
    """
    costs, true, row, least = np.zeros(len(point)), point.copy(), 0, TINY
    for i in range(len(duals)):
        least += 1e-3 * duals[i] / len(duals)  # A row that has no dual may still be in the way.
    for k in range(1, len(point)):
        d = forms.units[k]
        if d >= 0:
            radius, floor, argument, exact = forms.radii[k], forms.floors[k], 0.0, 0.0
            for i in range(forms.lengths[d]):
                argument += forms.terms[d, i] * point[i]
                exact += forms.terms[d, i] * true[i]
            true[k] = max(exact, 0.0) / radius - 1
            miss = radius * (1 + point[k]) - max(argument, 0.0)
            if miss > _EXACT * (radius - floor) + 2 * forms.errors[d]:
                costs[k] = (duals[row + 1] + least) / norms[row + 1] * miss
            row += 2
    estimate = 0.0
    for k in range(forms.lengths[-1]):
        estimate += forms.terms[-1, k] * true[k]
    for i in range(row, len(rows)):
        level = 0.0
        for k in range(len(true)):
            level += rows[i, k] * true[k]
        estimate += (1.5 * duals[i] + 1e3 * least) * max(0.0, -level)
    return costs, estimate


@summing
def widths(forms: Forms, rectified: Array, count: int) -> Array:
    """Costs without an LP: each unit's share in the ranges of the outputs, rows and objective."""
    costs = np.zeros(count)
    for d in range(len(rectified)):
        total = TINY
        for k in range(1, 0 if rectified[d] else forms.lengths[d]):
            total += forms.blames[d, k]
        for k in range(1, 0 if rectified[d] else forms.lengths[d]):
            costs[k] += forms.blames[d, k] / total if forms.units[k] >= 0 else 0.0
    return costs


@summing
def locate(forms: Forms, targets: Array, variables: Array, point: Array) -> None:
    """Set the problem's columns that these variables give."""
    for k in range(1, len(variables)):
        if forms.values[k] >= 0 and forms.units[k] < 0:
            point[forms.values[k]] = forms.centres[k] + forms.radii[k] * variables[k]
    for d in range(len(targets)):
        if targets[d] < len(point):
            point[targets[d]] = 0.0
            for k in range(forms.lengths[d]):
                point[targets[d]] += forms.terms[d, k] * variables[k]


@summing
def choose(forms: Forms, costs: Array, worth: float) -> int:
    """The variable to split, or 0. A unit passes its cost on to what widens its argument.

    Splitting a unit gains this ``worth`` of what halving an input of the same cost does.
    """
    chosen, best = 0, 0.0
    for k in range(len(costs) - 1, 0, -1):
        d = forms.units[k]
        if d >= 0:
            merit, total = worth * costs[k], TINY
            for i in range(1, forms.lengths[d]):
                total += forms.blames[d, i]
            for i in range(1, forms.lengths[d]):
                costs[i] += costs[k] * (forms.blames[d, i] / total)
        else:
            merit = costs[k] if forms.radii[k] > _NARROWEST * abs(forms.centres[k]) else 0.0
        if merit > best:
            chosen, best = k, merit
    return chosen
