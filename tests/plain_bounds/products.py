"""Rules for products. Each splits a factor into its centre, its swing and its error.

An error times the other factor's centre is linear, and stays tied. What remains is of second
order, and is bounded in a way that keeps its direction wherever it has one.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from idaes_tnn.bounds.model import UNTIED
from idaes_tnn.graph import Array
from idaes_tnn.maths.intervals import matmul as interval_matmul
from idaes_tnn.maths.intervals import middle
from idaes_tnn.maths.intervals import multiply as interval_product
from idaes_tnn.maths.rounding import EPS, gamma
from plain_bounds import ellipsoids, kernels
from plain_bounds.linear import rounded_off
from plain_bounds.model import Error, Model, with_symbols


def multiply(a: Model, b: Model) -> Model:
    """Elementwise. With ``p`` and ``q`` the polynomials, ``ab - pq = (a - p) q + a (b - q)``."""
    poly, dropped = kernels.product(_stacked(a.poly), _stacked(b.poly), a.basis.products)
    (centre, radius), other = middle(*a.range), b.poly[:, :, 0]
    rest = dropped.reshape(a.cap.shape) + a.cap * b.swing + radius * b.cap
    rest += 4 * EPS * (a.size + np.abs(centre)) * b.size
    error = a.error.times(other).plus(b.error.times(centre)).widened(rest)
    cap = a.cap * np.abs(other) + b.cap * np.abs(centre) + rest
    known = interval_product(a.range, b.range)
    return Model.of(a.basis, poly.reshape(a.poly.shape), error, known, cap)


class _Groups:
    """Views the rows of both factors of a matrix product as ``(boxes, groups, rows, ...)``."""

    def __init__(self, a: Model, b: Model, count: int) -> None:
        self.count = count
        left, right = a.error.balls.reshape(count, -1, 1), b.error.balls.reshape(count, 1, -1)
        self.same_ball = (left == right) & (left != UNTIED)

    def __call__(self, x: Array) -> Array:
        return x.reshape(len(x), self.count, x.shape[1] // self.count, *x.shape[2:])


def _rows(x: Array) -> Array:
    return x.reshape(len(x), x.shape[1] * x.shape[2], *x.shape[3:])


def _stacked(x: Array) -> Array:
    return np.ascontiguousarray(x.reshape(-1, *x.shape[2:]))


def _less_mean(poly: Array, size: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """For each row of ``weights``: the rows of ``poly`` less their mean, the mean, and a size.

    The mean is whatever floats come out, so only the subtraction rounds.
    """
    if weights is None:
        return poly[:, :, None], np.zeros(()), size[:, :, None]
    mean = weights @ poly.reshape(*poly.shape[:3], -1)
    mean = mean.reshape(*mean.shape[:3], *poly.shape[3:])
    reach = np.abs(weights) @ size
    return poly[:, :, None] - mean[:, :, :, None], mean, size[:, :, None] + reach[:, :, :, None]


def dot(a: Model, b: Model, groups: int, weights: Array | None = None) -> Model:
    """``a @ b.mT`` in each group of rows.

    With ``weights`` ``(boxes, groups, rows of a or 1, rows of b)``, each row of the result is less
    some function common to the row. A softmax cannot tell, and what the rows of ``b`` share
    then adds no error.
    """
    split = _Groups(a, b, groups)
    left, left_size = split(a.poly), split(a.size)[..., None]
    right, _, right_size = _less_mean(split(b.poly), split(b.size), weights)
    poly, box = kernels.dot(_stacked(left), _stacked(right), a.basis.products)
    poly, box = (x.reshape(*left.shape[:2], *x.shape[1:]) for x in (poly, box))
    box += gamma(a.width + 4) * (right_size @ left_size)[..., 0]
    known = interval_matmul(
        (split(a.lower), split(a.upper)), (split(b.lower).mT, split(b.upper).mT)
    )
    if weights is not None:
        known = np.full_like(box, -np.inf), np.full_like(box, np.inf)
    if max(a.width, box.shape[-1]) > ellipsoids.MAX_WIDTH:
        box += (right_size @ split(a.cap)[..., None])[..., 0] + split(a.size) @ split(b.cap).mT
        error = Error.interval(_rows(box))
    else:
        error = _dot_error(a, b, split, right, box)
    return Model.of(a.basis, _rows(poly), error, (_rows(known[0]), _rows(known[1])))


def _dot_error(a: Model, b: Model, split: _Groups, right: Array, box: Array) -> Error:
    left = split(a.poly)
    left_centre, right_centre = left[..., 0, :], np.ascontiguousarray(right[..., 0, :]).mT
    # The error of a, times the centre of b.
    tied = split(a.error.tied) @ right_centre
    box += (split(a.error.box)[..., None, :] @ np.abs(right_centre))[..., 0, :]
    loose = a.error.loose
    loose = None if loose is None else _rows(ellipsoids.transform(split(loose), right_centre))
    # The centre of a, times the error of b.
    box += np.abs(left_centre) @ split(b.error.box).mT
    if b.error.loose is not None:
        box += ellipsoids.support(split(b.error.loose), left_centre[:, :, None]).mT
    if b.error.symbols:
        shares = np.moveaxis(split(b.error.tied) @ left_centre[:, :, None].mT, (2, 4), (4, 2))
        reach = np.abs(shares[..., 0, :]) + ellipsoids.lengths(shares[..., 1:, :].mT)
        box += np.where(split.same_ball, 0.0, reach)
        if split.same_ball.any():
            count = max(a.error.symbols, b.error.symbols)
            shares = np.where(split.same_ball[:, :, None], shares, 0.0)
            tied = with_symbols(tied, count) + with_symbols(shares, count)
    # Swings times errors, and error times error.
    left_shapes, right_shapes = split(a.shapes), split(b.shapes)
    reach = ellipsoids.joint_support(left_shapes[:, :, :, None], right[..., 1:, :])
    box += reach + ellipsoids.overlap(left_shapes, right_shapes)
    if a is b and box.shape[-1] == 1 and np.shares_memory(left, right):
        box += reach  # A square: the two cross terms are the same.
    else:
        box += ellipsoids.overlap(ellipsoids.hull(left[..., 1:, :]), right_shapes)
    return Error(_rows(tied), a.error.balls, loose, _rows(box))


def mix(a: Model, b: Model, groups: int, weights: Array | None = None) -> Model:
    """``a @ b`` in each group of rows.

    Give ``weights``, shaped as for ``dot``, only if each row of ``a`` is non-negative and sums to
    one. Then ``a @ b = m + a @ (b - m)`` for the mean ``m`` that they give.
    """
    split = _Groups(a, b, groups)
    left = split(a.poly)
    right, mean, right_size = _less_mean(split(b.poly), split(b.size), weights)
    results = kernels.mix(_stacked(left), _stacked(right), a.basis.products)
    poly, left_out, box = (x.reshape(*left.shape[:2], *x.shape[1:]) for x in results)
    poly, beyond = np.split(poly, [a.basis.size], axis=3)
    centre, radius = map(split, middle(*a.range))
    left_size = split(a.size) + np.abs(centre)
    box += gamma(a.width + 4) * (left_size[..., None, :] @ right_size)[..., 0, :]
    lower, upper = interval_matmul(
        (split(a.lower), split(a.upper)), (split(b.lower), split(b.upper))
    )
    if weights is not None:
        poly += mean
        box += EPS * right_size.max(axis=3)
        lower = np.fmax(lower, split(b.lower).min(axis=2, keepdims=True))
        upper = np.fmin(upper, split(b.upper).max(axis=2, keepdims=True))
    # The error of a, times the swing of b, joins the dropped terms: both are multiples of
    # the coefficient vectors of b.
    left_out[..., 1:] += split(a.cap)[..., None]
    vectors = right.reshape(*right.shape[:3], -1, b.width)
    amounts = left_out.reshape(*left_out.shape[:3], -1)
    right_centre = np.ascontiguousarray(right[..., 0, :])
    reach = np.abs(centre) + radius
    if b.width > ellipsoids.MAX_WIDTH:
        box += (amounts[..., None, :] @ np.abs(vectors))[..., 0, :] + reach @ split(b.cap)
        box += (split(a.cap)[..., None, :] @ np.abs(right_centre))[..., 0, :]
        box += np.abs(beyond).sum(axis=3)
        return Model.of(
            a.basis, _rows(poly), Error.interval(_rows(box)), (_rows(lower), _rows(upper))
        )
    parts = [ellipsoids.hull(vectors, amounts), ellipsoids.hull(beyond)]
    # The error of a, times the centre of b.
    error = rounded_off(a)
    tied = split(error.tied) @ right_centre
    if a.width == 1:
        single = error.box if error.loose is None else error.box + np.sqrt(error.loose[..., 0])
        parts.append(ellipsoids.hull(right_centre, split(single)))
    else:
        box += (split(error.box)[..., None, :] @ np.abs(right_centre))[..., 0, :]
        if error.loose is not None:
            parts.append(ellipsoids.transform(split(error.loose), right_centre))
    # All of a, times the error of b.
    error = rounded_off(b)
    box += reach @ split(error.box)
    if error.loose is not None:
        parts.append(ellipsoids.blend(reach, split(error.loose)))
    if b.tied_shapes is not None:
        amounts = np.where(split.same_ball, radius, reach)
        parts.append(ellipsoids.blend(amounts, split(b.tied_shapes)))
        if split.same_ball.any():
            count, symbols = max(a.error.symbols, error.symbols), split(error.tied)
            shares = np.where(split.same_ball, centre, 0.0) @ symbols.reshape(
                *symbols.shape[:3], -1
            )
            shares = shares.reshape(*shares.shape[:3], *symbols.shape[3:])
            tied = with_symbols(tied, count) + with_symbols(shares, count)
    loose = ellipsoids.add(map(_rows, parts))
    error = Error(_rows(tied), a.error.balls, loose, _rows(box))
    return Model.of(a.basis, _rows(poly), error, (_rows(lower), _rows(upper)))


def stretch(a: Model, b: Model) -> Model:
    """``mix`` for one column of ``a``, whose unshared error becomes the ray."""
    own = a.error
    amount = own.box if own.loose is None else own.box + np.sqrt(own.loose[..., 0])
    y = mix(replace(a, error=own._replace(box=0 * own.box, loose=None)), b, a.rows)
    tied = y.error.tied
    loose = ellipsoids.add([y.error.loose, ellipsoids.gram(tied[:, :, :1])])
    tied[:, :, 0] = amount * b.poly[:, :, 0]
    error = y.error._replace(loose=loose)
    return Model.of(
        a.basis, y.poly, error, interval_product(*np.broadcast_arrays(a.range, b.range))
    )
