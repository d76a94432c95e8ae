"""Rules for products. Each splits a factor into its centre, its swing and its error.

An error times the other factor's centre is linear, and stays tied. What remains is of second
order, and is bounded in a way that keeps its direction wherever it has one.
"""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds import ellipsoids, linear, polynomials
from idaes_tnn.bounds.basis import Products
from idaes_tnn.bounds.compiled import (
    BOX,
    CAP,
    LOWER,
    SIZE,
    UPPER,
    Data,
    add_into,
    blank,
    gamma,
    middle,
    set_range,
    strict,
    summing,
    times,
    transposed,
)
from idaes_tnn.bounds.ellipsoids import (
    absorb,
    absorb_ray,
    absorb_vectors,
    box_matters,
    close,
    joint_support,
    overlap,
    support,
    transform,
)
from idaes_tnn.bounds.model import UNTIED, Model
from idaes_tnn.graph import Array
from idaes_tnn.maths import intervals
from idaes_tnn.maths.rounding import EPS, TINY, UP

_NONE = np.empty((0, 0, 0, 0))


def multiply(a: Model, b: Model) -> Model:
    """Elementwise. With ``p`` and ``q`` the polynomials, ``ab - pq = (a - p) q + a (b - q)``."""
    flat = [np.moveaxis(x.poly, 2, 0).reshape(a.basis.size, -1).copy() for x in (a, b)]
    rest = np.zeros(flat[0].shape[1])
    poly = polynomials.multiply(flat[0], flat[1], a.basis.products, rest)
    centre, radius = intervals.middle(*a.range)
    rest = rest.reshape(a.cap.shape) + a.cap * b.swing + radius * b.cap
    errors = []
    for x, factor in (a, b.poly[:, :, 0].copy()), (b, centre):
        errors.append(data := linear.carry(x.data, factor))
        data.poly[...] = 0.0
    total = linear.add(*(Model.settled(a.basis, data) for data in errors))
    error = total.error._replace(box=total.error.box + rest + np.abs(total.poly[:, :, 0]))
    poly = np.moveaxis(poly.reshape(-1, *rest.shape), 0, 2)
    cap = total.cap + rest + np.abs(total.poly[:, :, 0])
    return Model.of(a.basis, poly, error, intervals.multiply(a.range, b.range), cap)


@strict
def _symbols(left: Data, right: Data, groups: int) -> int:
    """How many symbols a product's rows need: the right factor's count only on a shared ball."""
    rows, columns = len(left.balls) // groups, len(right.balls) // groups
    for r in range(len(left.balls)):
        for j in range(columns):
            if UNTIED != left.balls[r] == right.balls[r // rows * columns + j]:
                return max(left.tied.shape[2], right.tied.shape[2])
    return left.tied.shape[2]


@summing
def _less_mean(poly: Array, facts: Array, weights: Array) -> tuple[Array, Array, Array, Array]:
    """Some rows' polynomials less their weighted mean, their centres, their sizes, and the mean.

    The mean is whatever floats come out, so only the subtraction rounds.
    """
    count, terms, width = poly.shape
    mean, reach = np.zeros((terms, width)), np.zeros(width)
    for j in range(len(weights)):
        add_into(mean, poly[j], weights[j])
        for c in range(width):
            reach[c] += abs(weights[j]) * facts[j, SIZE, c]
    rest, centres, sizes = poly, np.empty((count, width)), np.empty((count, width))
    if len(weights):
        rest = poly.copy()
    for j in range(count):
        if len(weights):
            add_into(rest[j], mean, -1.0)
        for c in range(width):
            centres[j, c], sizes[j, c] = rest[j, 0, c], facts[j, SIZE, c] + reach[c]
    return rest, centres, sizes, mean


def _weights(a: Model, weights: Array | None) -> Array:
    if weights is None:
        return np.empty((a.boxes, a.rows, 0))
    return np.array(weights, order="C").reshape(a.boxes, a.rows, -1)


def dot(a: Model, b: Model, groups: int, weights: Array | None = None) -> Model:
    """``a @ b.mT`` in each group of rows.

    With ``weights`` ``(boxes, groups, rows of a, rows of b)``, each row of the result is less
    some function common to the row. A softmax cannot tell, and what the rows of ``b`` share
    then adds no error.
    """
    square = a is b and a.rows == groups and weights is None
    if max(a.width, b.rows // groups) > ellipsoids.MAX_WIDTH:
        a, b, shapes = a.boxed(), b.boxed(), (_NONE, _NONE)
    else:
        shapes = a.shapes, b.shapes
    data = _dot(a.data, b.data, groups, _weights(a, weights), shapes, a.basis.products, square)
    return Model.settled(a.basis, data)


@summing
def _dot(
    left: Data,
    right: Data,
    groups: int,
    weights: Array,
    shapes: tuple[Array, Array],
    table: Products,
    square: bool,
) -> Data:
    boxes, rows, terms, width = left.poly.shape
    count, shaped = len(right.balls) // groups, len(shapes[0]) > 0
    y = blank(
        boxes, left.balls, terms, _symbols(left, right, groups), count, left.loose.shape[2] > 0
    )
    for b in range(boxes):
        for r in range(rows):
            first = r // (rows // groups) * count
            poly, own, facts, tied = left.poly[b, r], left.facts[b, r], y.facts[b, r], y.tied[b, r]
            others = right.facts[b, first : first + count]
            keys, centres, sizes, _ = _less_mean(
                right.poly[b, first : first + count], others, weights[b, r]
            )
            # The left error, times the right centres.
            times(left.tied[b, r], transposed(centres), tied[: left.tied.shape[2]])
            if left.loose.shape[2]:
                transform(left.loose[b, r], transposed(centres), y.loose[b, r])
            swings = np.zeros((width * (shaped and not square), width))
            if len(swings):
                close(swings, absorb_vectors(swings, poly[1:], np.ones(terms - 1)), terms)
            for j in range(count):
                product, box = polynomials.inner(poly, keys[j], table)
                for m in range(terms):
                    y.poly[b, r, m, j] = product[m]
                for c in range(width):
                    box += gamma(width + 4) * own[SIZE, c] * sizes[j, c]
                    box += own[BOX, c] * (abs(centres[j, c]) if shaped else sizes[j, c])
                    box += others[j, BOX, c] * (abs(poly[0, c]) if shaped else own[SIZE, c])
                # The left centre, times the right error.
                shared, length = UNTIED != left.balls[r] == right.balls[first + j], 0.0
                for s in range(right.tied.shape[2]):
                    share = 0.0
                    for c in range(width):
                        share += poly[0, c] * right.tied[b, first + j, s, c]
                    if shared:
                        tied[s, j] += share
                    elif s == 0:
                        box += abs(share)
                    else:
                        length += share * share
                box += np.sqrt(length) + TINY
                if right.loose.shape[2]:
                    box += support(right.loose[b, first + j], poly[:1])[0]
                # Swings times errors, and error times error. A square's cross terms are equal.
                if shaped:
                    cross = joint_support(shapes[0][b, r], keys[j, 1:])
                    box += cross + (cross if square else overlap(swings, shapes[1][b, first + j]))
                    box += overlap(shapes[0][b, r], shapes[1][b, first + j])
                facts[BOX, j] = box
                if weights.shape[2] == 0:
                    _range_of_sum(own, others[j], facts, j)
    return y


@strict
def _range_of_sum(left: Array, right: Array, facts: Array, where: int) -> None:
    """Set the range of the sum of products of the entries that two sets of facts describe."""
    total = radius = 0.0
    for c in range(left.shape[1]):
        x, dx = middle(left[LOWER, c], left[UPPER, c])
        y, dy = middle(right[LOWER, c], right[UPPER, c])
        total += x * y
        radius += (dx + gamma(left.shape[1]) * abs(x)) * (abs(y) + dy) + abs(x) * dy
    set_range(facts, where, total, radius)


def mix(a: Model, b: Model, groups: int, weights: Array | None = None) -> Model:
    """``a @ b`` in each group of rows.

    Give ``weights``, shaped as for ``dot``, only if each row of ``a`` is non-negative and sums to
    one. Then ``a @ b = m + a @ (b - m)`` for the mean ``m`` that they give.
    """
    if max(a.width, b.width) > ellipsoids.MAX_WIDTH:
        a, b, shapes = a.boxed(), b.boxed(), _NONE
    else:
        shapes = b.tied_shapes
    data = _mix(a.data, b.data, groups, _weights(a, weights), shapes, a.basis.products, False)
    return Model.settled(a.basis, data)


def stretch(a: Model, b: Model) -> Model:
    """Each row of ``b`` times the one entry of that row of ``a``.

    The unshared error of ``a`` points along the centre of ``b``, and becomes the ray in place of
    the old one. So both must be on one ball, which no other tensor in use may name.
    """
    data = _mix(a.data, b.data, a.rows, _weights(a, None), b.tied_shapes, a.basis.products, True)
    return Model.settled(a.basis, data)


@strict
def _mix(
    left: Data,
    right: Data,
    groups: int,
    weights: Array,
    tied_shapes: Array,
    table: Products,
    new_ray: bool,
) -> Data:
    boxes, rows, terms, count = left.poly.shape
    width, shaped = right.poly.shape[3], len(tied_shapes) > 0
    y = blank(boxes, left.balls, terms, _symbols(left, right, groups), width, shaped)
    for b in range(boxes):
        for r in range(rows):
            first = r // (rows // groups) * count
            own, facts, tied, loose = left.facts[b, r], y.facts[b, r], y.tied[b, r], y.loose[b, r]
            others, box, total = right.facts[b, first : first + count], y.facts[b, r, BOX], 0.0
            values, centres, sizes, mean = _less_mean(
                right.poly[b, first : first + count], others, weights[b, r]
            )
            product, amounts = polynomials.combine(left.poly[b, r], values, table, box)
            beyond = product[terms:]
            for m in range(terms):
                for c in range(width):
                    y.poly[b, r, m, c] = product[m, c] + mean[m, c]
            # The left error, times the right centres.
            times(left.tied[b, r], centres, tied[: left.tied.shape[2]])
            if left.loose.shape[2] and not new_ray:
                image = np.empty((width, width))
                transform(left.loose[b, r], centres, image)
                total += absorb(loose, image, 1.0)
            for j in range(count):
                # The rest of the left error joins the dropped terms: all are multiples of the
                # coefficient vectors on the right.
                amounts[j, 0] += 0.0 if new_ray else own[BOX, j]
                for m in range(1, terms):
                    amounts[j, m] += own[CAP, j]
                # All of the left entry, times the right error.
                centre, radius = middle(own[LOWER, j], own[UPPER, j])
                reach, moved = abs(centre) + radius, shaped and box_matters(others[j])
                shared = UNTIED != left.balls[r] == right.balls[first + j]
                if shared:
                    add_into(tied, right.tied[b, first + j], centre)
                if shaped:
                    total += absorb(loose, tied_shapes[b, first + j], radius if shared else reach)
                    total += absorb(loose, right.loose[b, first + j], reach)
                share = gamma(count + 4) * (own[SIZE, j] + abs(centre)) + EPS
                for c in range(width):
                    box[c] += share * sizes[j, c]
                    if moved:
                        loose[c, c] += reach * others[j, BOX, c]
                        total += reach * others[j, BOX, c]
                    else:
                        box[c] += reach * others[j, BOX, c]
                    for m in range(0 if shaped else terms):
                        box[c] += amounts[j, m] * abs(values[j, m, c])
            if new_ray:
                total += absorb_ray(loose, tied)
                amount = (own[BOX, 0] + np.sqrt(left.loose[b, r].sum())) * UP
                for c in range(width):
                    tied[0, c] = amount * centres[0, c]
            if shaped:
                total += absorb_vectors(loose, values.reshape(-1, width), amounts.ravel())
                total += absorb_vectors(loose, beyond, np.ones(len(beyond)))
                close(loose, total, count * (terms + width + 2) + len(beyond))
            else:
                for m in range(len(beyond)):
                    for c in range(width):
                        box[c] += abs(beyond[m, c])
            _range_of_mix(own, others, facts, weights.shape[2] > 0)
    return y


@strict
def _range_of_mix(own: Array, others: Array, facts: Array, convex: bool) -> None:
    column = np.empty(own.shape)
    for c in range(facts.shape[1]):
        least, most = np.inf, -np.inf
        for j in range(len(others)):
            column[LOWER, j], column[UPPER, j] = others[j, LOWER, c], others[j, UPPER, c]
            least, most = min(least, column[LOWER, j]), max(most, column[UPPER, j])
        _range_of_sum(own, column, facts, c)
        if convex and not facts[LOWER, c] > least:
            facts[LOWER, c] = least
        if convex and not facts[UPPER, c] < most:
            facts[UPPER, c] = most
