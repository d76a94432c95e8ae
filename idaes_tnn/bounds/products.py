"""Rules for products. Each splits a factor into its centre, its deviation and its remainder.

A remainder times the other factor's centre is linear, and keeps its noise symbols. The rest is of
second order, and is bounded in a way that keeps its direction wherever it has one.
"""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds import ellipsoids, linear, polynomials
from idaes_tnn.bounds.arrays import BOX, LOWER, NO_NOISE, REMAINDER, SIZE, UPPER, Arrays, blank
from idaes_tnn.bounds.basis import Products
from idaes_tnn.bounds.compiled import add_into, around, middle, strict, summing, transposed
from idaes_tnn.bounds.ellipsoids import absorb, absorb_segment, absorb_vectors, close, overlap
from idaes_tnn.bounds.lanes import times
from idaes_tnn.bounds.model import TaylorModel, fresh_noise
from idaes_tnn.graph import Array
from idaes_tnn.maths import intervals
from idaes_tnn.maths.rounding import EPS, TINY, UP, gamma

_NONE = np.empty((0, 0, 0, 0))


def multiply(a: TaylorModel, b: TaylorModel) -> TaylorModel:
    """Elementwise. With ``p`` and ``q`` the polynomials, ``ab - pq = (a - p) q + a (b - q)``."""
    flat = [np.moveaxis(x.poly, 2, 0).reshape(a.basis.size, -1).copy() for x in (a, b)]
    rest = np.zeros(flat[0].shape[1])
    poly = polynomials.multiply(flat[0], flat[1], a.basis.products, rest)
    centre, radius = intervals.middle(*a.range)
    errors = [linear.carry(a.data, b.poly[:, :, 0].copy()), linear.carry(b.data, centre)]
    for data in errors:
        data.poly[...] = 0.0
    total = linear.add(*(TaylorModel.completed(a.basis, data) for data in errors))
    rest = rest.reshape(centre.shape) + a.remainder * b.deviation + radius * b.remainder
    rest += np.abs(total.poly[:, :, 0])  # in case completing it has moved its centre
    y = total.data  # It is in use nowhere else.
    y.poly[...] = np.moveaxis(poly.reshape(-1, *rest.shape), 0, 2)
    y.bounds[:, :, [BOX, REMAINDER]] += rest[:, :, None]
    y.bounds[:, :, LOWER], y.bounds[:, :, UPPER] = intervals.multiply(a.range, b.range)
    return TaylorModel.completed(a.basis, y)


@strict
def _symbols(left: Arrays, right: Arrays, groups: int) -> int:
    """How many symbols a product's rows need: the right factor's count only on shared noise."""
    rows, columns = len(left.noise) // groups, len(right.noise) // groups
    for r in range(len(left.noise)):
        for j in range(columns):
            if NO_NOISE != left.noise[r] == right.noise[r // rows * columns + j]:
                return max(left.generators.shape[2], right.generators.shape[2])
    return left.generators.shape[2]


@summing
def _less_mean(poly: Array, bounds: Array, weights: Array) -> tuple[Array, Array, Array, Array]:
    """Some rows' polynomials less their weighted mean, their centres, their sizes, and the mean.

    The mean is whatever floats come out, so only the subtraction rounds.
    """
    count, terms, width = poly.shape
    mean, reach = np.zeros((terms, width)), np.zeros(width)
    for j in range(len(weights)):
        add_into(mean, poly[j], weights[j])
        for c in range(width):
            reach[c] += abs(weights[j]) * bounds[j, SIZE, c]
    rest, centres, sizes = poly, np.empty((count, width)), np.empty((count, width))
    if len(weights):
        rest = poly.copy()
    for j in range(count):
        if len(weights):
            add_into(rest[j], mean, -1.0)
        for c in range(width):
            centres[j, c], sizes[j, c] = rest[j, 0, c], bounds[j, SIZE, c] + reach[c]
    return rest, centres, sizes, mean


def _weights(a: TaylorModel, weights: Array | None) -> Array:
    if weights is None:
        return np.empty((a.boxes, a.rows, 0))
    return np.array(weights, order="C").reshape(a.boxes, a.rows, -1)


def dot(a: TaylorModel, b: TaylorModel, groups: int, weights: Array | None = None) -> TaylorModel:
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
    return TaylorModel.completed(a.basis, data)


@summing
def _dot(
    left: Arrays,
    right: Arrays,
    groups: int,
    weights: Array,
    shapes: tuple[Array, Array],
    table: Products,
    square: bool,
) -> Arrays:
    boxes, rows, terms, width = left.poly.shape
    count, shaped = len(right.noise) // groups, len(shapes[0]) > 0
    symbols = _symbols(left, right, groups)
    y = blank(boxes, left.noise, terms, symbols, count, left.ellipsoid.shape[2] > 0)
    for b in range(boxes):
        for r in range(rows):
            first = r // (rows // groups) * count
            group = slice(first, first + count)
            poly, own, bounds = left.poly[b, r], left.bounds[b, r], y.bounds[b, r]
            generators, others = y.generators[b, r], right.bounds[b, group]
            keys, centres, sizes, _ = _less_mean(right.poly[b, group], others, weights[b, r])
            # The left error, times the right centres.
            columns = transposed(centres)
            times(left.generators[b, r], columns, generators[: left.generators.shape[2]])
            if left.ellipsoid.shape[2]:
                ellipsoids.transform(left.ellipsoid[b, r], columns, y.ellipsoid[b, r])
            varying = np.zeros((width * (shaped and not square), width))
            if len(varying):
                close(varying, absorb_vectors(varying, poly[1:], np.ones(terms - 1)), terms)
            for j in range(count):
                product, box = polynomials.inner(poly, keys[j], table)
                for m in range(terms):
                    y.poly[b, r, m, j] = product[m]
                # Rounding: the generators sum `width` products, and the mean and the sharing add 2.
                for c in range(width):
                    box += gamma(width + 4) * own[SIZE, c] * sizes[j, c]
                    box += own[BOX, c] * (abs(centres[j, c]) if shaped else sizes[j, c])
                    box += others[j, BOX, c] * (abs(poly[0, c]) if shaped else own[SIZE, c])
                # The left centre, times the right error.
                shared, length = NO_NOISE != left.noise[r] == right.noise[first + j], 0.0
                for s in range(right.generators.shape[2]):
                    share = 0.0
                    for c in range(width):
                        share += poly[0, c] * right.generators[b, first + j, s, c]
                    if shared:
                        generators[s, j] += share
                    elif s == 0:
                        box += abs(share)
                    else:
                        length += share * share
                box += np.sqrt(length) + TINY
                if right.ellipsoid.shape[2]:
                    box += ellipsoids.support(right.ellipsoid[b, first + j], poly[:1])[0]
                # Deviations times errors, and error times error. A square's cross terms are equal.
                if shaped:
                    cross = ellipsoids.joint_support(shapes[0][b, r], keys[j, 1:])
                    box += cross + (cross if square else overlap(varying, shapes[1][b, first + j]))
                    box += overlap(shapes[0][b, r], shapes[1][b, first + j])
                bounds[BOX, j] = box
                if weights.shape[2] == 0:
                    _range_of_sum(own, others[j], bounds, j)
    return y


@strict
def _range_of_sum(left: Array, right: Array, bounds: Array, where: int) -> None:
    """Set the range of the sum of products of the entries that two rows' bounds describe."""
    total = radius = 0.0
    for c in range(left.shape[1]):
        x, dx = middle(left[LOWER, c], left[UPPER, c])
        y, dy = middle(right[LOWER, c], right[UPPER, c])
        total += x * y
        radius += (dx + gamma(left.shape[1]) * abs(x)) * (abs(y) + dy) + abs(x) * dy
    bounds[LOWER, where], bounds[UPPER, where] = around(total, radius)


def mix(a: TaylorModel, b: TaylorModel, groups: int, weights: Array | None = None) -> TaylorModel:
    """``a @ b`` in each group of rows.

    Give ``weights``, shaped as for ``dot``, only if ``a`` is a softmax, whose rows are non-negative
    and sum to one. Then ``a @ b = m + a @ (b - m)`` for any ``m``, such as their mean of ``b``.
    """
    if max(a.width, b.width) > ellipsoids.MAX_WIDTH:
        a, b, shapes = a.boxed(), b.boxed(), _NONE
    else:
        shapes = b.shared_shapes
    data = _mix(a.data, b.data, groups, _weights(a, weights), shapes, a.basis.products)
    return TaylorModel.completed(a.basis, data)


def scale_rows(a: TaylorModel, b: TaylorModel) -> TaylorModel:
    """Each row of ``b`` times the one entry of that row of ``a``.

    The unshared remainder of ``a`` points along the centre of ``b``. It becomes the first
    generator, and the old one joins the ellipsoid. That changes what ``u[0]`` stands for, so each
    row's noise symbols get a fresh number.
    """
    if a.width != 1 or a.rows != b.rows or not a.data.generators.shape[2]:
        raise ValueError("scale_rows needs one factor for each row, with a first generator.")
    # `_mix` reads the left box and ellipsoid in just the one term that `_lead` adds. The left SIZE
    # still holds them, so its allowance covers that term's rounding.
    rest = a.data._replace(ellipsoid=np.empty((a.boxes, a.rows, 0, 1)), bounds=a.data.bounds.copy())
    rest.bounds[:, :, BOX] = 0.0
    data = _mix(rest, b.data, a.rows, _weights(a, None), b.shared_shapes, a.basis.products)
    _lead(a.data, b.data, data)
    return TaylorModel.completed(a.basis, data._replace(noise=fresh_noise(a.rows)))


@strict
def _lead(left: Arrays, right: Arrays, y: Arrays) -> None:
    """Give ``y`` the first generator that ``scale_rows`` describes."""
    boxes, rows, _, width = right.poly.shape
    for b in range(boxes):
        for r in range(rows):
            generators, shape = y.generators[b, r], y.ellipsoid[b, r]
            old = shape.copy()
            shape.fill(0.0)
            close(shape, absorb(shape, old, 1.0) + absorb_segment(shape, generators), 2)
            square = left.ellipsoid[b, r, 0, 0] if left.ellipsoid.shape[2] else 0.0
            amount = (left.bounds[b, r, BOX, 0] + np.sqrt(square)) * UP
            for c in range(width):
                generators[0, c] = amount * right.poly[b, r, 0, c]


@strict
def _mix(
    left: Arrays, right: Arrays, groups: int, weights: Array, shared_shapes: Array, table: Products
) -> Arrays:
    boxes, rows, terms, count = left.poly.shape
    width, shaped = right.poly.shape[3], len(shared_shapes) > 0
    y = blank(boxes, left.noise, terms, _symbols(left, right, groups), width, shaped)
    for b in range(boxes):
        for r in range(rows):
            first = r // (rows // groups) * count
            group = slice(first, first + count)
            own, others, bounds = left.bounds[b, r], right.bounds[b, group], y.bounds[b, r]
            generators, ellipsoid, box = y.generators[b, r], y.ellipsoid[b, r], bounds[BOX]
            values, centres, sizes, mean = _less_mean(right.poly[b, group], others, weights[b, r])
            product, amounts = polynomials.combine(left.poly[b, r], values, table, box)
            beyond, total = product[terms:], 0.0
            for m in range(terms):
                for c in range(width):
                    y.poly[b, r, m, c] = product[m, c] + mean[m, c]
            # The left error, times the right centres.
            times(left.generators[b, r], centres, generators[: left.generators.shape[2]])
            if left.ellipsoid.shape[2]:
                image = np.empty((width, width))
                ellipsoids.transform(left.ellipsoid[b, r], centres, image)
                total += absorb(ellipsoid, image, 1.0)
            for j in range(count):
                # The rest of the left error joins the dropped terms: all are multiples of the
                # coefficient vectors on the right.
                amounts[j, 0] += own[BOX, j]
                for m in range(1, terms):
                    amounts[j, m] += own[REMAINDER, j]
                # All of the left entry, times the right error.
                centre, radius = middle(own[LOWER, j], own[UPPER, j])
                reach, moved = abs(centre) + radius, shaped and ellipsoids.box_matters(others[j])
                shared = NO_NOISE != left.noise[r] == right.noise[first + j]
                if shared:
                    add_into(generators, right.generators[b, first + j], centre)
                if shaped:
                    amount = radius if shared else reach
                    total += absorb(ellipsoid, shared_shapes[b, first + j], amount)
                    total += absorb(ellipsoid, right.ellipsoid[b, first + j], reach)
                # Rounding: the generators sum 2 * `count` products, which `gamma` has room for, and
                # the mean is taken off and put back.
                share = gamma(count + 4) * (own[SIZE, j] + abs(centre)) + EPS
                for c in range(width):
                    box[c] += share * sizes[j, c]
                    if moved:
                        ellipsoid[c, c] += reach * others[j, BOX, c]
                        total += reach * others[j, BOX, c]
                    else:
                        box[c] += reach * others[j, BOX, c]
                    for m in range(0 if shaped else terms):
                        box[c] += amounts[j, m] * abs(values[j, m, c])
            if shaped:
                total += absorb_vectors(ellipsoid, values.reshape(-1, width), amounts.ravel())
                total += absorb_vectors(ellipsoid, beyond, np.ones(len(beyond)))
                # Each right row gave `terms` vectors, `width` segments and 2 ellipsoids.
                close(ellipsoid, total, count * (terms + width + 2) + len(beyond) + 2)
            else:
                for m in range(len(beyond)):
                    for c in range(width):
                        box[c] += abs(beyond[m, c])
            _range_of_mix(own, others, bounds, weights.shape[2] > 0)
    return y


@strict
def _range_of_mix(own: Array, others: Array, bounds: Array, convex: bool) -> None:
    column = np.empty(own.shape)
    for c in range(bounds.shape[1]):
        least, most = np.inf, -np.inf
        for j in range(len(others)):
            column[LOWER, j], column[UPPER, j] = others[j, LOWER, c], others[j, UPPER, c]
            least, most = min(least, column[LOWER, j]), max(most, column[UPPER, j])
        _range_of_sum(own, column, bounds, c)
        if convex and not bounds[LOWER, c] > least:
            bounds[LOWER, c] = least
        if convex and not bounds[UPPER, c] < most:
            bounds[UPPER, c] = most
