"""Rules for affine maps and sums, which keep a polynomial whole and add nothing but rounding.

A coefficient or generator that sums ``n`` products is off by ``gamma(n)`` of their magnitudes. Each
multiplies a term or noise symbols within 1, so ``gamma(n)`` of the entries' ``SIZE`` covers all.
"""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds import compiled, ellipsoids
from idaes_tnn.bounds.arrays import BOX, LOWER, REMAINDER, SIZE, UPPER, Arrays, blank
from idaes_tnn.bounds.basis import Basis
from idaes_tnn.bounds.compiled import add_into, around, middle, strict, summing, widen
from idaes_tnn.bounds.ellipsoids import add_shapes, box_matters, margin, transform, unshared
from idaes_tnn.bounds.lanes import times
from idaes_tnn.bounds.model import TaylorModel
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import EPS, TINY, gamma


def constant(basis: Basis, value: Array) -> TaylorModel:
    """``value`` is ``(boxes, rows, width)``."""
    poly = np.zeros((*value.shape[:2], basis.size, value.shape[2]))
    poly[:, :, 0] = value
    return TaylorModel.of(basis, poly, 0.0, (value, value))


def _spread(value: Array | float, rank: int) -> Array:
    """With leading axes added. A rule reads an axis of length 1 as repeated."""
    return np.array(value, dtype=float, order="C", ndmin=rank)


def affine(x: TaylorModel, matrix: Array, bias: Array | float = 0.0) -> TaylorModel:
    """``x @ matrix + bias``, with one matrix or one for each box and row."""
    shaped = max(matrix.shape[-2:]) <= ellipsoids.MAX_WIDTH
    data = (x if shaped else x.boxed()).data
    return TaylorModel.completed(
        x.basis, _affine(data, _spread(matrix, 4), _spread(bias, 2), shaped)
    )


@strict
def _affine(x: Arrays, matrices: Array, bias: Array, may_shape: bool) -> Arrays:
    boxes, rows, terms, width = x.poly.shape
    shaped = x.ellipsoid.shape[2] > 0
    for b in range(boxes):
        for r in range(rows):
            shaped |= may_shape and box_matters(x.bounds[b, r])
    y = blank(boxes, x.noise, terms, x.generators.shape[2], matrices.shape[3], shaped)
    for b in range(boxes):
        for r in range(rows):
            matrix = matrices[b % matrices.shape[0], r % matrices.shape[1]]
            known, bounds = x.bounds[b, r], y.bounds[b, r]
            times(x.poly[b, r], matrix, y.poly[b, r])
            times(x.generators[b, r], matrix, y.generators[b, r])
            moved = shaped and box_matters(known)
            if shaped:
                transform(unshared(x.ellipsoid[b, r], known, moved), matrix, y.ellipsoid[b, r])
            sums = np.zeros((5, matrix.shape[1]))  # the box, remainder, size, centre and radius
            for k in range(width):
                centre, radius = middle(known[LOWER, k], known[UPPER, k])
                radius += gamma(width) * abs(centre)
                box = 0.0 if moved else known[BOX, k]
                remainder, size = known[REMAINDER, k], known[SIZE, k]
                for c in range(matrix.shape[1]):
                    sums[0, c] += box * abs(matrix[k, c])
                    sums[1, c] += remainder * abs(matrix[k, c])
                    sums[2, c] += size * abs(matrix[k, c])
                for c in range(matrix.shape[1]):
                    sums[3, c] += centre * matrix[k, c]
                    sums[4, c] += radius * abs(matrix[k, c])
            for c in range(matrix.shape[1]):
                shift = bias[r % len(bias), c % bias.shape[1]]
                y.poly[b, r, 0, c] += shift
                rounding = gamma(width) * sums[2, c] + EPS * abs(shift)
                bounds[BOX, c], bounds[REMAINDER, c] = sums[0, c] + rounding, sums[1, c] + rounding
                bounds[LOWER, c], bounds[UPPER, c] = around(sums[3, c] + shift, sums[4, c])
    return y


def scale(x: TaylorModel, factor: Array, shift: Array | float = 0.0) -> TaylorModel:
    """``x * factor + shift``, both broadcasting to ``(boxes, rows, width)``.

    It also allows for one rounding of ``factor`` itself.
    """
    factors = np.empty((x.boxes, x.rows, x.width))
    factors[...] = factor
    return TaylorModel.completed(x.basis, _scale(x.data, factors, _spread(shift, 2)))


@strict
def carry(x: Arrays, factors: Array) -> Arrays:
    """The remainder of ``x`` times a factor for each entry, with no polynomial yet.

    It allows for rounding in each product, the polynomial's too, and once in the factor itself.
    """
    boxes, rows, terms, width = x.poly.shape
    y = blank(boxes, x.noise, terms, x.generators.shape[2], width, x.ellipsoid.shape[2] > 0)
    for b in range(boxes):
        for r in range(rows):
            factor, known, bounds = factors[b, r], x.bounds[b, r], y.bounds[b, r]
            for s in range(x.generators.shape[2]):
                for c in range(width):
                    y.generators[b, r, s, c] = x.generators[b, r, s, c] * factor[c]
            for k in range(x.ellipsoid.shape[2]):
                for c in range(width):
                    y.ellipsoid[b, r, k, c] = x.ellipsoid[b, r, k, c] * factor[c] * factor[k]
                y.ellipsoid[b, r, k, k] += margin(width, 2) * y.ellipsoid[b, r, k, k] + TINY**2
            for c in range(width):
                rounding = 4 * EPS * known[SIZE, c]
                bounds[BOX, c] = (known[BOX, c] + rounding) * abs(factor[c])
                bounds[REMAINDER, c] = (known[REMAINDER, c] + rounding) * abs(factor[c])
    return y


@strict
def _scale(x: Arrays, factors: Array, shifts: Array) -> Arrays:
    boxes, rows, terms, width = x.poly.shape
    y = carry(x, factors)
    for b in range(boxes):
        for r in range(rows):
            factor, known, bounds = factors[b, r], x.bounds[b, r], y.bounds[b, r]
            for m in range(terms):
                for c in range(width):
                    y.poly[b, r, m, c] = x.poly[b, r, m, c] * factor[c]
            for c in range(width):
                shift = shifts[r % len(shifts), c % shifts.shape[1]]
                y.poly[b, r, 0, c] += shift
                bounds[BOX, c] += 2 * EPS * abs(shift)
                bounds[REMAINDER, c] += 2 * EPS * abs(shift)
                least, most = known[LOWER, c] * factor[c], known[UPPER, c] * factor[c]
                if factor[c] <= 0:
                    least, most = (most, least) if factor[c] else (0.0, 0.0)
                least, most = widen(least, most)
                bounds[LOWER, c], bounds[UPPER, c] = widen(least + shift, most + shift)
    return y


def add(a: TaylorModel, b: TaylorModel) -> TaylorModel:
    """Where the two name different noise symbols, the newer stay shared."""
    if (a.data.noise != b.data.noise).any():
        a, b = (a, b) if a.data.noise.max() >= b.data.noise.max() else (b, a)
        b = b.decorrelated()
    return TaylorModel.completed(a.basis, _add(a.data, b.data))


@strict
def _add(left: Arrays, right: Arrays) -> Arrays:
    boxes, rows, terms, width = left.poly.shape
    shaped = left.ellipsoid.shape[2] + right.ellipsoid.shape[2] > 0
    symbols = max(left.generators.shape[2], right.generators.shape[2])
    y = blank(boxes, left.noise, terms, symbols, width, shaped)
    for b in range(boxes):
        for r in range(rows):
            one, other, bounds = left.bounds[b, r], right.bounds[b, r], y.bounds[b, r]
            for m in range(terms):
                for c in range(width):
                    y.poly[b, r, m, c] = left.poly[b, r, m, c] + right.poly[b, r, m, c]
            add_into(y.generators[b, r], left.generators[b, r], 1.0)
            add_into(y.generators[b, r], right.generators[b, r], 1.0)
            add_shapes(y.ellipsoid[b, r], left.ellipsoid[b, r], right.ellipsoid[b, r])
            for c in range(width):
                rounding = EPS * (one[SIZE, c] + other[SIZE, c])
                bounds[BOX, c] = one[BOX, c] + other[BOX, c] + rounding
                bounds[REMAINDER, c] = one[REMAINDER, c] + other[REMAINDER, c] + rounding
                least, most = one[LOWER, c] + other[LOWER, c], one[UPPER, c] + other[UPPER, c]
                bounds[LOWER, c], bounds[UPPER, c] = widen(least, most)
    return y


def centred(x: TaylorModel) -> TaylorModel:
    """Each row less its mean."""
    return TaylorModel.completed(x.basis, _centred(x.data, x.width <= ellipsoids.MAX_WIDTH))


@summing
def _less_mean(rows: Array, out: Array) -> None:
    for m in range(len(rows)):
        total = 0.0
        for c in range(rows.shape[1]):
            total += rows[m, c]
        total /= rows.shape[1]
        for c in range(rows.shape[1]):
            out[m, c] = rows[m, c] - total


@strict
def _centred(x: Arrays, shaped: bool) -> Arrays:
    boxes, rows, terms, width = x.poly.shape
    y = blank(boxes, x.noise, terms, x.generators.shape[2], width, shaped)
    for b in range(boxes):
        for r in range(rows):
            known, bounds, ellipsoid = x.bounds[b, r], y.bounds[b, r], y.ellipsoid[b, r]
            _less_mean(x.poly[b, r], y.poly[b, r])
            _less_mean(x.generators[b, r], y.generators[b, r])
            moved = shaped and box_matters(known)
            if shaped:
                shape, mean = unshared(x.ellipsoid[b, r], known, moved), 0.0
                _less_mean(shape, ellipsoid)
                _less_mean(compiled.transposed(ellipsoid), ellipsoid)
                for c in range(width):
                    mean += np.sqrt(shape[c, c]) / width
                for c in range(width):
                    reach = np.sqrt(shape[c, c]) + mean
                    ellipsoid[c, c] += margin(width, 2 * width) * reach * reach + TINY**2
            parts, means = np.empty((6, width)), np.zeros(6)
            for c in range(width):
                parts[0, c], parts[1, c] = 0.0 if moved else known[BOX, c], known[REMAINDER, c]
                parts[2, c], parts[3, c] = middle(known[LOWER, c], known[UPPER, c])
                parts[4, c], parts[5, c] = abs(parts[2, c]), known[SIZE, c]
                for k in range(6):
                    means[k] += parts[k, c] / width
            own = max(1 - 2 / width, 0.0)  # |1 - 1 / width| on itself, less what `means` holds
            for c in range(width):
                rounding = 2 * EPS * known[SIZE, c] + gamma(width) * means[5]
                bounds[BOX, c] = own * parts[0, c] + means[0] + rounding
                bounds[REMAINDER, c] = own * parts[1, c] + means[1] + rounding
                radius = own * parts[3, c] + means[3] + gamma(width) * means[4]
                bounds[LOWER, c], bounds[UPPER, c] = around(parts[2, c] - means[2], radius)
    return y
