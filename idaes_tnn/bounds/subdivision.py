"""Branch and bound on polynomials alone, whose nodes cost far less than an LP or an enclosure."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from idaes_tnn.bounds.compiled import add_into, strict, summing
from idaes_tnn.bounds.monomials import Monomials, cubic_covers, quadratic_below, substitute
from idaes_tnn.bounds.semidefinite import certify, propose, shave
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import EPS, TINY, gamma

_SETTLED = 0.3  # a part is split while its bound may be off by this share of its gap
_OUTSIDE = 0.1  # a part that reaches less far out of the hull is not worth a node
_SHRUNK = 0.3  # a part that keeps less of its volume is relaxed again before it is split


class Minimum(NamedTuple):
    """Each feasible point below the cutoff lies in the box, and is not below ``bound``."""

    bound: float
    lower: Array
    upper: Array
    estimate: float  # about the least value that was seen; this and the rest only guide heuristics
    point: Array
    multipliers: Array
    nodes: int


class _Program(NamedTuple):
    polynomials: Array
    errors: Array
    covers: Array
    remainders: Array  # what each function's errors sum to
    sizes: Array  # and the magnitudes of all its numbers
    table: Monomials


def minimise(
    polynomials: Array, errors: Array, table: Monomials, cutoff: float, target: float, budget: int
) -> Minimum:
    """Minimise the first function where the others are at most 0, in at most ``budget`` nodes.

    Function ``f`` is ``polynomials[f]`` at ``t``, plus ``errors[f] @ u``, with all of ``t`` and
    ``u`` in [-1, 1]. A part of the box whose bound reaches ``target`` is refined no further.
    """
    polynomials, errors = np.ascontiguousarray(polynomials), np.ascontiguousarray(errors)
    covers, remainders = cubic_covers(polynomials, table), abs(errors).sum(axis=1)
    sizes = abs(polynomials).sum(axis=1) + abs(covers).sum(axis=(1, 2, 3)) + remainders + TINY
    program = _Program(polynomials, errors, covers, remainders, sizes, table)
    return _search(program, float(cutoff), float(target), budget)


@strict
def _search(program: _Program, cutoff: float, target: float, budget: int) -> Minimum:
    """Best first. Each part is discarded, or split, or joins the ``hull`` as it is."""
    n = len(program.table.variables)
    boxes, bounds, count = np.ones((budget + 1, 2, n)), np.full(budget + 1, -np.inf), 1
    hull, least = np.ones((2, n)), cutoff
    for i in range(n):
        boxes[0, 0, i] = hull[1, i] = -1.0
    point, weights, scores = np.zeros(n), np.zeros(len(program.sizes)), np.zeros(n)
    best, best_point, best_weights, nodes = np.inf, point.copy(), weights.copy(), 0
    while count:
        k = 0
        for j in range(count):
            k = j if bounds[j] < bounds[k] else k
        box, bound, count = boxes[k].copy(), bounds[k], count - 1
        _put(boxes, bounds, k, boxes[count], bounds[count])
        outside = 0.0
        for i in range(n):
            outside = max(outside, hull[0, i] - box[0, i], box[1, i] - hull[1, i])
        if nodes < budget and bound < target and (outside > _OUTSIDE or bound < least):
            nodes += 1
            before = _volume(box)
            found, estimate = _relax(program, box, cutoff, point, weights, scores)
            bound = max(bound, found)
            if bound >= cutoff:
                continue
            if estimate < best:
                best, best_point, best_weights = estimate, point.copy(), weights.copy()
            if _volume(box) < _SHRUNK * before:
                _put(boxes, bounds, count, box, bound)
                count += 1
                continue
            i = 0
            for j in range(n):
                i = j if scores[j] > scores[i] else i
            if bound < target and estimate - bound > _SETTLED * (cutoff - bound):
                _put(boxes, bounds, count, box, bound)
                _put(boxes, bounds, count + 1, box, bound)
                boxes[count, 1, i] = boxes[count + 1, 0, i] = (box[0, i] + box[1, i]) / 2
                count += 2
                continue
        least = min(least, bound)
        for i in range(n):
            hull[0, i], hull[1, i] = min(hull[0, i], box[0, i]), max(hull[1, i], box[1, i])
    return Minimum(least, hull[0], hull[1], best, best_point, best_weights, nodes)


@strict
def _put(boxes: Array, bounds: Array, k: int, box: Array, bound: float) -> None:
    bounds[k] = bound
    for i in range(box.shape[1]):
        boxes[k, 0, i], boxes[k, 1, i] = box[0, i], box[1, i]


@strict
def _volume(box: Array) -> float:
    """Widths count only down to a thousandth: a thinner one gains nothing."""
    volume = 1.0
    for i in range(box.shape[1]):
        volume *= max(box[1, i] - box[0, i], 2e-3)
    return volume


@strict
def _relax(
    program: _Program, box: Array, cutoff: float, point: Array, weights: Array, scores: Array
) -> tuple[float, float]:
    """A bound, and an estimate of the least value. Shrinks ``box``, and fills the later arrays."""
    table, n = program.table, box.shape[1]
    centre, radius = np.empty(n), np.empty(n)
    for i in range(n):
        centre[i], radius[i] = (box[0, i] + box[1, i]) / 2, (box[1, i] - box[0, i]) / 2 + 2 * EPS
    bound, lower, bulges, losses = _bound(program, centre, radius, cutoff, weights)
    if not abs(bound) < np.inf:
        return -np.inf, np.inf
    if bound >= cutoff:
        return bound, np.inf
    least, most, nearest = shave(lower, bulges, cutoff - bound)
    for i in range(n):
        if least[i] > most[i]:
            return cutoff, np.inf
        box[0, i] = max(box[0, i], centre[i] + radius[i] * least[i] - 2 * EPS)
        box[1, i] = min(box[1, i], centre[i] + radius[i] * most[i] + 2 * EPS)
        point[i], radius[i] = centre[i] + radius[i] * nearest[i], 0.0
        scores[i] = (losses[i] + bulges[i] * (1 - nearest[i] ** 2)) * (most[i] - least[i])
    values = program.polynomials.copy()
    substitute(values, point, radius, table)
    estimate = values[0, 0] - program.remainders[0]
    for f in range(1, len(values)):
        estimate += 1.5 * weights[f] * max(0.0, values[f, 0] - program.remainders[f])
    return bound, estimate


@strict
def _bound(
    program: _Program, centre: Array, radius: Array, cutoff: float, weights: Array
) -> tuple[float, Array, Array, Array]:
    """The Lagrangian's certificate on a part, and what each variable's high terms cost it."""
    table, n, moved = program.table, len(centre), program.polynomials.copy()
    substitute(moved, centre, radius, table)
    forms, covers = np.zeros((len(moved), n + 1, n + 1)), np.zeros((len(moved), n + 1, n + 1))
    used, count = np.empty(len(moved), np.int64), 0
    for f in range(len(moved)):
        weights[f] = 0.0
        if f == 0 or moved[f, 0] + _magnitude(moved[f, 1:]) > program.remainders[f]:
            _cover_cubics(program, f, radius, moved[f], covers[f])
            quadratic_below(moved[f], table, forms[count])
            add_into(forms[count], covers[f], -1.0)
            forms[count, n, n] -= program.remainders[f]
            used[count], count = f, count + 1
    multipliers, lower = propose(forms[:count], cutoff)
    weights[0] = 1.0
    for k in range(1, count):
        weights[used[k]] = multipliers[k - 1] if multipliers[k - 1] > 0 else 0.0

    # The Lagrangian is bounded as one polynomial, so that high terms and errors cancel.
    losses, size = quadratic_below(_combine(moved, weights), table, forms[0]), 0.0
    for f in range(len(moved)):
        add_into(forms[0], covers[f], -weights[f])
        size += weights[f] * program.sizes[f]
        for i in range(n):
            losses[i] += weights[f] * _magnitude(covers[f, i])
    bound, bulges = certify(forms[0], lower)
    # By the binomial theorem a monomial's new terms sum to about 1 in magnitude, and taking the
    # cubics out at most doubles that. The count is of the substitution's roundings and all since.
    count = n * (4 * table.order + 8) + 2 * len(moved) + moved.shape[1] + program.errors.shape[1]
    slack = _magnitude(_combine(program.errors, weights)) + 2 * gamma(count) * size
    return bound - (slack + 2 * EPS * abs(bound)), lower, bulges, losses


@summing
def _cover_cubics(program: _Program, f: int, radius: Array, moved: Array, cover: Array) -> None:
    """Take function f's own cubic terms out of ``moved``. They are within ``z @ cover @ z``."""
    cubic, covers = program.table.cubic, program.covers[f]
    for c in range(len(cubic)):
        scale = radius[cubic[c, 1]] * radius[cubic[c, 2]] * radius[cubic[c, 3]]
        moved[cubic[c, 0]] -= program.polynomials[f, cubic[c, 0]] * scale
    for k in range(len(covers)):
        add_into(cover, covers[k], radius[k])
    for i in range(len(radius)):
        for j in range(len(radius)):
            cover[i, j] *= radius[i] * radius[j]


@summing
def _combine(rows: Array, weights: Array) -> Array:
    out = np.zeros(rows.shape[1])
    for f in range(len(rows)):
        for m in range(len(out)):
            out[m] += weights[f] * rows[f, m]
    return out


@summing
def _magnitude(values: Array) -> float:
    total = 0.0
    for m in range(len(values)):
        total += abs(values[m])
    return total
