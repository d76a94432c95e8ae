"""Rules for elementwise functions, softmax, layer norm and max."""

from __future__ import annotations

import math

import numpy as np

from idaes_tnn.bounds import approximation, ellipsoids, kinks, linear, moving, products
from idaes_tnn.bounds.arrays import BOX, LOWER, REMAINDER, SIZE, UPPER, Arrays
from idaes_tnn.bounds.basis import Products
from idaes_tnn.bounds.compiled import strict, summing
from idaes_tnn.bounds.ellipsoids import support
from idaes_tnn.bounds.linear import carry
from idaes_tnn.bounds.model import TaylorModel
from idaes_tnn.bounds.polynomials import compose
from idaes_tnn.graph import Array
from idaes_tnn.maths.intervals import middle, widen
from idaes_tnn.maths.rounding import EPS, TINY, UP, gamma

_CURVE_PRICE = 0.75  # what a ReLU's curve costs beyond its miss, as a share of the remainder


def elementwise(name: str, x: TaylorModel) -> TaylorModel:
    return TaylorModel.completed(x.basis, substituted(name, x))


def substituted(name: str, x: TaylorModel) -> Arrays:
    """``f(x) = g(t) ± e``, with ``t`` the argument scaled to its range and ``g`` a polynomial.

    With ``t = p + d``, ``g(t) = g(p) + g'(s) d`` for some ``s`` between them. The constant term of
    ``g'`` keeps the noise symbols of ``d``, and the rest of it is bounded. For a ReLU also
    ``relu(p + d) = relu(p) + d / 2 ± |d| / 2``, so a curve need follow only the polynomial ``p``.
    Of ``d`` it needs only the bound ``REMAINDER``: each generator is just multiplied by the slope.
    """
    lower, upper, remainder = x.lower.ravel(), x.upper.ravel(), x.remainder.ravel()
    centre, radius = middle(lower, upper)
    series, rest = approximation.fit(name, centre, radius, remainder / radius, x.basis.order)
    halved = np.zeros(len(rest), dtype=bool)
    if name == "relu" and x.basis.order > 1:
        constant, reach, curve, miss = relu_curve(x)
        if (halved := miss + _CURVE_PRICE * remainder < 0.9 * rest).any():
            centre, radius = np.where(halved, (constant, reach), (centre, radius))
            series = np.where(halved, curve, np.pad(series, ((0, len(curve) - 2), (0, 0))))
            rest = np.where(halved, miss + remainder / 2, rest)
    data = _substitute(x.data, centre, radius, series, rest, halved, x.basis.products)
    known = np.array(approximation.RULES[name].range(lower, upper))
    data.bounds[:, :, LOWER], data.bounds[:, :, UPPER] = known.reshape(2, x.boxes, x.rows, x.width)
    return data


def relu_curve(x: TaylorModel) -> tuple[Array, Array, Array, Array]:
    """``(centre, radius, series, miss)``, with ``relu(poly) = series(t) ± miss``.

    ``t`` is ``(poly - centre) / radius`` in floats. Rounding its coefficients moves the argument,
    and so the ReLU, by under ``EPS * radius``.
    """
    centre, radius = x.poly[:, :, 0].ravel(), x.deviation.ravel() * UP + TINY
    series, miss = kinks.curve(centre, radius, x.basis.order)
    return centre, radius, series, miss + 4 * EPS * radius


@strict
def _substitute(
    x: Arrays,
    centre: Array,
    radius: Array,
    series: Array,
    rest: Array,
    halved: Array,
    table: Products,
) -> Arrays:
    """Where ``halved``, the error has a slope of 1/2, and ``rest`` covers what that leaves."""
    boxes, rows, terms, width = x.poly.shape
    t, slopes = np.empty((terms, len(centre))), np.empty((boxes, rows, width))
    limit, error = np.empty(len(centre)), np.empty(len(centre))
    for e in range(len(centre)):
        b, r, c = e // (rows * width), e // width % rows, e % width
        magnitude = 0.0
        for m in range(terms):
            t[m, e] = (x.poly[b, r, m, c] - (0.0 if m else centre[e])) / radius[e]
            magnitude += abs(t[m, e])
        # Each coefficient was rounded twice. The true t is within 1, so p is within 1 + spread.
        spread = x.bounds[b, r, REMAINDER, c] / radius[e] + 2 * EPS * magnitude
        limit[e] = max(1.0, min(magnitude, 1 + spread)) * UP
        curvature = 0.0  # bounds |g'(s) - g'(0)|
        for k in range(len(series) - 1, 1, -1):
            curvature = (curvature + k * abs(series[k, e])) * limit[e]
        slopes[b, r, c] = series[1, e] / radius[e]
        error[e] = rest[e] + curvature * spread + abs(series[1, e]) * 2 * EPS * magnitude
        if halved[e]:
            slopes[b, r, c], error[e] = 0.5, rest[e]
    poly, dropped = compose(series, t, limit, table)
    y = carry(x, slopes)
    for e in range(len(centre)):
        b, r, c = e // (rows * width), e // width % rows, e % width
        for m in range(terms):
            y.poly[b, r, m, c] = poly[m, e]
        y.bounds[b, r, BOX, c] += error[e] + dropped[e]
        y.bounds[b, r, REMAINDER, c] += error[e] + dropped[e]
    return y


def softmax(x: TaylorModel, mask: Array) -> TaylorModel:
    """``mask`` is ``(rows, width)``. The scores first lose a weighted mean, which is free."""
    mask = np.array(mask, order="C")
    if x.width <= ellipsoids.MAX_WIDTH:
        x = linear.affine(x, _shifts(x.poly, mask))
    powers = elementwise("exp", x)
    if not mask.all():
        powers = linear.scale(powers, mask)
    inverse = elementwise("reciprocal", linear.affine(powers, np.ones((x.width, 1))))
    return products.mix(inverse, powers, x.rows).within(*_weights(x.data.bounds, mask))


@strict
def _shifts(poly: Array, mask: Array) -> Array:
    """Matrices that subtract each row's mean, weighted as at the centre, and zero masked scores."""
    boxes, rows, _, width = poly.shape
    out, weights = np.zeros((boxes, rows, width, width)), np.empty(width)
    for b in range(boxes):
        for r in range(rows):
            top, total = -np.inf, 0.0
            for c in range(width):
                top = max(top, poly[b, r, 0, c]) if mask[r, c] else top
            for c in range(width):
                weights[c] = np.exp(poly[b, r, 0, c] - top) if mask[r, c] else 0.0
                total += weights[c]
            for k in range(width):
                # On this grid 1 - weight is exact, so every score loses the very same mean.
                weight = np.floor(weights[k] / total * 2.0**40 + 0.5) / 2.0**40
                for c in range(width):
                    out[b, r, k, c] = ((k == c) - weight) * mask[r, c]
    return out


@strict
def _weights(bounds: Array, mask: Array) -> tuple[Array, Array]:
    """Each weight's range: its own score at one end, and all the others at the other."""
    boxes, rows, _, width = bounds.shape
    least, most = np.zeros((boxes, rows, width)), np.zeros((boxes, rows, width))
    # Past 750 a lead's power is 0 or infinite. Below, its rounding moves the power by under 750
    # EPS. That leaves 250 for the library's `exp`, and `width` for the sum.
    slack = gamma(1000 + width)
    for b in range(boxes):
        for r in range(rows):
            for c in range(width):
                strong = weak = 1.0
                for k in range(width):
                    if mask[r, k] and k != c:
                        strong += np.exp(bounds[b, r, UPPER, k] - bounds[b, r, LOWER, c])
                        weak += np.exp(bounds[b, r, LOWER, k] - bounds[b, r, UPPER, c])
                if mask[r, c]:
                    least[b, r, c] = max(0.0, (1 - slack) / strong - TINY)
                    most[b, r, c] = min(1.0, (1 + slack) / weak + TINY)
    return least, most


def layer_norm(x: TaylorModel, eps: float, centre: bool, condense: bool = False) -> TaylorModel:
    """The centred rows, times the inverse root of their mean square.

    With ``condense``, the rows take fresh noise symbols, and the error in their lengths becomes the
    first generator. The next layer norm removes most of that, but not once it is in an ellipsoid.
    """
    c, width = linear.centred(x) if centre else x, x.width
    if condense := condense and width <= ellipsoids.MAX_WIDTH:
        c = c.condensed()
    shapes = c.shapes if width <= ellipsoids.MAX_WIDTH else np.empty((0, 0, 0, 0))
    square = products.dot(c, c, x.rows).within(_least_square(c.data, shapes), np.inf)
    inverse = elementwise("inverse_root", linear.scale(square, np.array(1 / width), eps))
    y = products.scale_rows(inverse, c) if condense else products.mix(inverse, c, x.rows)
    if width - centre == 1 and eps < 1e100:
        # Every entry has the same square, so the result is monotone in its own entry. It takes 4
        # roundings, and past 1e100 it is 1 to within far less than one.
        ends = np.clip(c.range, -1e100, 1e100)
        least, most = ends / np.sqrt(ends * ends + eps)
        return y.within(*widen(least, most, 8 * EPS))
    # A row's squares sum to at most its width. If it sums to 0, each is at most width - 1.
    return in_ball(y, width, math.sqrt(width - centre) * (1 + 2 * EPS))


def in_ball(y: TaylorModel, square: float, reach: float) -> TaylorModel:
    """``y``, given that ``row . row <= square`` and ``|entry| <= reach``."""
    if y.width <= ellipsoids.MAX_WIDTH and (lost := y.remainder.max(axis=-1) >= reach).any():
        poly, generators, noise, ellipsoid, bounds = (x.copy() for x in y.data)
        if not ellipsoid.shape[2]:
            ellipsoid = np.zeros((y.boxes, y.rows, y.width, y.width))
        poly[lost], generators[lost], ellipsoid[lost] = 0.0, 0.0, square * UP * np.eye(y.width)
        bounds[lost, BOX], bounds[lost, REMAINDER] = 0.0, reach
        y = TaylorModel.completed(y.basis, Arrays(poly, generators, noise, ellipsoid, bounds))
    return y.within(-reach, reach)


@summing
def _least_square(x: Arrays, shapes: Array) -> Array:
    """Below ``x . x``: from each entry's range, and as ``(x . w)**2 / (w . w)`` for any ``w``.

    With the centre as ``w``, ``x . w`` is within ``slack`` of ``w . w``.
    """
    boxes, rows, terms, width = x.poly.shape
    out = np.zeros((boxes, rows, 1))
    for b in range(boxes):
        for r in range(rows):
            poly, bounds = x.poly[b, r], x.bounds[b, r]
            slack = support(shapes[b, r], poly[:1])[0] if len(shapes) else 0.0
            square = nearest = 0.0
            for c in range(width):
                square += poly[0, c] * poly[0, c]
                nearest += max(bounds[LOWER, c], -bounds[UPPER, c], 0.0) ** 2
                error = 0.0 if len(shapes) else bounds[REMAINDER, c]
                slack += abs(poly[0, c]) * (error + gamma(width) * bounds[SIZE, c])
            for m in range(1, terms):
                along = 0.0
                for c in range(width):
                    along += poly[m, c] * poly[0, c]
                slack += abs(along)
            length = (square - slack * UP) / (np.sqrt(square) + TINY)
            out[b, r, 0] = max(nearest, length * length if length > 0 else 0.0) / UP
    return out


def maximum(x: TaylorModel) -> TaylorModel:
    """By a tournament of ``max(a, b) = a + relu(b - a)``."""
    while x.width > 1:
        index = np.arange(x.rows * x.width).reshape(-1, x.width)
        half = (x.width + 1) // 2
        a, b = moving.gather(x, index[:, :half]), moving.gather(x, index[:, -half:])
        lead = linear.add(b, linear.scale(a, np.array(-1.0)))
        x = linear.add(a, elementwise("relu", lead))
        x = x.within(np.maximum(a.lower, b.lower), np.maximum(a.upper, b.upper))
    return x
