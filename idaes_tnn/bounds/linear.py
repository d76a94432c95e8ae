"""Rules for affine maps and sums, which keep a polynomial whole and add nothing but rounding."""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds import ellipsoids
from idaes_tnn.bounds.basis import Basis
from idaes_tnn.bounds.compiled import (
    BOX,
    CAP,
    LOWER,
    SIZE,
    UPPER,
    Data,
    above,
    add_into,
    below,
    blank,
    gamma,
    middle,
    set_range,
    strict,
    summing,
    times,
    transposed,
)
from idaes_tnn.bounds.ellipsoids import absorb, box_matters, close, margin, transform, unshared
from idaes_tnn.bounds.model import Error, Model
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import EPS, TINY


def constant(basis: Basis, value: Array) -> Model:
    """``value`` is ``(boxes, rows, width)``."""
    poly = np.zeros((*value.shape[:2], basis.size, value.shape[2]))
    poly[:, :, 0] = value
    return Model.of(basis, poly, Error.interval(np.zeros(value.shape)), (value, value))


def _spread(value: Array | float, rank: int) -> Array:
    """With leading axes added. A rule reads an axis of length 1 as repeated."""
    return np.array(value, dtype=float, order="C", ndmin=rank)


def affine(x: Model, matrix: Array, bias: Array | float = 0.0) -> Model:
    """``x @ matrix + bias``, with one matrix or one for each box and row."""
    shaped = max(matrix.shape[-2:]) <= ellipsoids.MAX_WIDTH
    data = (x if shaped else x.boxed()).data
    return Model.settled(x.basis, _affine(data, _spread(matrix, 4), _spread(bias, 2), shaped))


@strict
def _affine(x: Data, matrices: Array, bias: Array, may_shape: bool) -> Data:
    boxes, rows, terms, width = x.poly.shape
    shaped = x.loose.shape[2] > 0
    for b in range(boxes):
        for r in range(rows):
            shaped |= may_shape and box_matters(x.facts[b, r])
    y = blank(boxes, x.balls, terms, x.tied.shape[2], matrices.shape[3], shaped)
    for b in range(boxes):
        for r in range(rows):
            matrix = matrices[b % matrices.shape[0], r % matrices.shape[1]]
            known, facts = x.facts[b, r], y.facts[b, r]
            times(x.poly[b, r], matrix, y.poly[b, r])
            times(x.tied[b, r], matrix, y.tied[b, r])
            moved = shaped and box_matters(known)
            if shaped:
                transform(unshared(x.loose[b, r], known, moved), matrix, y.loose[b, r])
            sums = np.zeros((5, matrix.shape[1]))
            for k in range(width):
                centre, radius = middle(known[LOWER, k], known[UPPER, k])
                radius += gamma(width) * abs(centre)
                box, cap, size = 0.0 if moved else known[BOX, k], known[CAP, k], known[SIZE, k]
                for c in range(matrix.shape[1]):
                    sums[0, c] += box * abs(matrix[k, c])
                    sums[1, c] += cap * abs(matrix[k, c])
                    sums[2, c] += size * abs(matrix[k, c])
                for c in range(matrix.shape[1]):
                    sums[3, c] += centre * matrix[k, c]
                    sums[4, c] += radius * abs(matrix[k, c])
            for c in range(matrix.shape[1]):
                shift = bias[r % len(bias), c % bias.shape[1]]
                y.poly[b, r, 0, c] += shift
                rounding = gamma(width) * sums[2, c] + EPS * abs(shift)
                facts[BOX, c], facts[CAP, c] = sums[0, c] + rounding, sums[1, c] + rounding
                set_range(facts, c, sums[3, c] + shift, sums[4, c])
    return y


def scale(x: Model, factor: Array, shift: Array | float = 0.0) -> Model:
    """``x * factor + shift``, both broadcasting to ``(boxes, rows, width)``.

    It also allows for one rounding of ``factor`` itself.
    """
    factors = np.empty((x.boxes, x.rows, x.width))
    factors[...] = factor
    return Model.settled(x.basis, _scale(x.data, factors, _spread(shift, 2)))


@strict
def carry(x: Data, factors: Array) -> Data:
    """The error of ``x`` times a factor for each entry, with no polynomial yet."""
    boxes, rows, terms, width = x.poly.shape
    y = blank(boxes, x.balls, terms, x.tied.shape[2], width, x.loose.shape[2] > 0)
    for b in range(boxes):
        for r in range(rows):
            factor, known, facts = factors[b, r], x.facts[b, r], y.facts[b, r]
            for s in range(x.tied.shape[2]):
                for c in range(width):
                    y.tied[b, r, s, c] = x.tied[b, r, s, c] * factor[c]
            for k in range(x.loose.shape[2]):
                for c in range(width):
                    y.loose[b, r, k, c] = x.loose[b, r, k, c] * factor[c] * factor[k]
                y.loose[b, r, k, k] += margin(width, 2) * y.loose[b, r, k, k] + TINY**2
            for c in range(width):
                rounding = 4 * EPS * known[SIZE, c]
                facts[BOX, c] = (known[BOX, c] + rounding) * abs(factor[c])
                facts[CAP, c] = (known[CAP, c] + rounding) * abs(factor[c])
    return y


@strict
def _scale(x: Data, factors: Array, shifts: Array) -> Data:
    boxes, rows, terms, width = x.poly.shape
    y = carry(x, factors)
    for b in range(boxes):
        for r in range(rows):
            factor, known, facts = factors[b, r], x.facts[b, r], y.facts[b, r]
            for m in range(terms):
                for c in range(width):
                    y.poly[b, r, m, c] = x.poly[b, r, m, c] * factor[c]
            for c in range(width):
                shift = shifts[r % len(shifts), c % shifts.shape[1]]
                y.poly[b, r, 0, c] += shift
                facts[BOX, c] += 2 * EPS * abs(shift)
                facts[CAP, c] += 2 * EPS * abs(shift)
                least, most = known[LOWER, c] * factor[c], known[UPPER, c] * factor[c]
                if factor[c] <= 0:
                    least, most = (most, least) if factor[c] else (0.0, 0.0)
                facts[LOWER, c] = below(below(least) + shift)
                facts[UPPER, c] = above(above(most) + shift)
    return y


def add(a: Model, b: Model) -> Model:
    """Of two different balls, the newer stays tied."""
    if (a.data.balls != b.data.balls).any():
        a, b = (a, b) if a.data.balls.max() >= b.data.balls.max() else (b, a)
        b = b.untied()
    return Model.settled(a.basis, _add(a.data, b.data))


@strict
def _add(left: Data, right: Data) -> Data:
    boxes, rows, terms, width = left.poly.shape
    shaped = left.loose.shape[2] + right.loose.shape[2] > 0
    symbols = max(left.tied.shape[2], right.tied.shape[2])
    y = blank(boxes, left.balls, terms, symbols, width, shaped)
    for b in range(boxes):
        for r in range(rows):
            one, other, facts, loose = (
                left.facts[b, r],
                right.facts[b, r],
                y.facts[b, r],
                y.loose[b, r],
            )
            for m in range(terms):
                for c in range(width):
                    y.poly[b, r, m, c] = left.poly[b, r, m, c] + right.poly[b, r, m, c]
            add_into(y.tied[b, r], left.tied[b, r], 1.0)
            add_into(y.tied[b, r], right.tied[b, r], 1.0)
            total = absorb(loose, left.loose[b, r], 1.0) + absorb(loose, right.loose[b, r], 1.0)
            close(loose, total, 2)
            for c in range(width):
                rounding = EPS * (one[SIZE, c] + other[SIZE, c])
                facts[BOX, c] = one[BOX, c] + other[BOX, c] + rounding
                facts[CAP, c] = one[CAP, c] + other[CAP, c] + rounding
                facts[LOWER, c] = below(one[LOWER, c] + other[LOWER, c])
                facts[UPPER, c] = above(one[UPPER, c] + other[UPPER, c])
    return y


def centred(x: Model) -> Model:
    """Each row less its mean."""
    return Model.settled(x.basis, _centred(x.data, x.width <= ellipsoids.MAX_WIDTH))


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
def _centred(x: Data, shaped: bool) -> Data:
    boxes, rows, terms, width = x.poly.shape
    y = blank(boxes, x.balls, terms, x.tied.shape[2], width, shaped)
    for b in range(boxes):
        for r in range(rows):
            known, facts, loose = x.facts[b, r], y.facts[b, r], y.loose[b, r]
            _less_mean(x.poly[b, r], y.poly[b, r])
            _less_mean(x.tied[b, r], y.tied[b, r])
            moved = shaped and box_matters(known)
            if shaped:
                shape, mean = unshared(x.loose[b, r], known, moved), 0.0
                _less_mean(shape, loose)
                _less_mean(transposed(loose), loose)
                for c in range(width):
                    mean += np.sqrt(shape[c, c]) / width
                for c in range(width):
                    reach = np.sqrt(shape[c, c]) + mean
                    loose[c, c] += margin(width, 2 * width) * reach * reach + TINY**2
            parts, means = np.empty((6, width)), np.zeros(6)
            for c in range(width):
                parts[0, c], parts[1, c] = 0.0 if moved else known[BOX, c], known[CAP, c]
                parts[2, c], parts[3, c] = middle(known[LOWER, c], known[UPPER, c])
                parts[4, c], parts[5, c] = abs(parts[2, c]), known[SIZE, c]
                for k in range(6):
                    means[k] += parts[k, c] / width
            own = max(1 - 2 / width, 0.0)  # Its weight on itself, less that in the mean.
            for c in range(width):
                rounding = 2 * EPS * known[SIZE, c] + gamma(width) * means[5]
                facts[BOX, c] = own * parts[0, c] + means[0] + rounding
                facts[CAP, c] = own * parts[1, c] + means[1] + rounding
                radius = own * parts[3, c] + means[3] + gamma(width) * means[4]
                set_range(facts, c, parts[2, c] - means[2], radius)
    return y
