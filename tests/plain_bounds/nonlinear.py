"""Rules for elementwise functions, softmax, layer norm and max."""

from __future__ import annotations

import math

import numpy as np

from idaes_tnn.bounds import approximation, kinks
from idaes_tnn.graph import Array
from idaes_tnn.maths.intervals import around, middle, widen
from idaes_tnn.maths.rounding import EPS, UP, gamma
from plain_bounds import ellipsoids, kernels, linear, products
from plain_bounds.model import Error, Model


def elementwise(name: str, x: Model) -> Model:
    """``f(x) = g(t) ± e``, with ``t`` the argument scaled to its range and ``g`` a polynomial.

    With ``t = p + d``, ``g(t) = g(p) + g'(s) d`` for some ``s`` between them. The constant term of
    ``g'`` keeps ``d`` tied, and the rest of it is bounded.
    """
    shape, size = x.cap.shape, x.basis.size
    centre, radius = (part.ravel() for part in middle(*x.range))
    t = np.moveaxis(x.poly, 2, 0).reshape(size, -1).copy()
    t[0] -= centre
    t /= radius
    mass = np.abs(t).sum(axis=0)
    rounding = 2 * EPS * mass
    noise = x.cap.ravel() / radius + rounding
    series, rest = approximation.fit(name, centre, radius, noise, x.basis.order)
    chord = rest.reshape(shape)
    limit = np.clip(mass, 1.0, 1 + noise) * UP
    poly, dropped = kernels.compose(series, t, limit, x.basis.products)
    powers = np.arange(2, len(series))[:, None]
    bend = (powers * np.abs(series[2:]) * limit ** (powers - 1)).sum(axis=0)
    slope = (series[1] / radius).reshape(shape)
    rest = (rest + dropped + bend * noise + np.abs(series[1]) * rounding).reshape(shape)
    poly = np.moveaxis(poly.reshape(size, *shape), 0, 2)
    if name == "relu" and x.basis.order > 1:
        curve, miss, dropped = _rectified(x)
        better = miss + 0.75 * x.cap < 0.9 * chord
        poly, slope = np.where(better[:, :, None], curve, poly), np.where(better, 0.5, slope)
        rest = np.where(better, miss + dropped + x.cap / 2, rest)
    rest += 4 * EPS * np.abs(slope) * x.size
    return Model.of(
        x.basis,
        poly,
        x.error.times(slope).widened(rest),
        approximation.RULES[name].range(*x.range),
        np.abs(slope) * x.cap + rest,
    )


def _rectified(x: Model) -> tuple[Array, Array, Array]:
    """The ReLU of the polynomial alone, the miss of its curve, and what composing dropped."""
    shape, reach = x.cap.shape, x.swing.ravel() * UP + ellipsoids.TINY
    t = np.moveaxis(x.poly, 2, 0).reshape(x.basis.size, -1) / reach
    t[0] = 0.0
    series, miss = kinks.curve(x.poly[:, :, 0].ravel(), reach, x.basis.order)
    poly, dropped = kernels.compose(series, t, 1.0, x.basis.products)
    return np.moveaxis(poly.reshape(-1, *shape), 0, 2), miss.reshape(shape), dropped.reshape(shape)


def softmax(x: Model, mask: Array) -> Model:
    """``mask`` is ``(rows, width)``. The scores first lose a weighted mean, which is free."""
    centre = np.where(mask, x.poly[:, :, 0], -np.inf)
    weights = np.exp(centre - centre.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    # On this grid 1 - weight is exact, so every score loses the very same mean.
    weights = np.round(weights * 2.0**40) / 2.0**40
    if x.width <= ellipsoids.MAX_WIDTH:
        x = linear.affine(x, (np.eye(x.width) - weights[..., None]) * mask[:, None, :])
    powers = elementwise("exp", x)
    if not mask.all():
        powers = linear.scale(powers, mask.astype(float))
    inverse = elementwise("reciprocal", linear.affine(powers, np.ones((x.width, 1))))
    result = products.mix(inverse, powers, len(mask))
    return result.within(_weight(x.lower, x.upper, mask, -1), _weight(x.upper, x.lower, mask, 1))


def _weight(own: Array, others: Array, mask: Array, outwards: int) -> Array:
    """Each weight with its own score and the others' at these ends, rounded outwards."""
    rivals = mask[:, None, :] & ~np.eye(mask.shape[-1], dtype=bool)
    leads = np.where(rivals, others[..., None, :] - own[..., None], -np.inf)
    # A lead that matters is below 750, so its rounding moves its power by under 750 EPS.
    weight = (1 + outwards * gamma(1000 + mask.shape[-1])) / (1 + np.exp(leads).sum(axis=-1))
    return np.where(mask, np.clip(weight + outwards * ellipsoids.TINY, 0.0, 1.0), 0.0)


def layer_norm(x: Model, eps: float, centre: bool, first_ball: int | None = None) -> Model:
    """The centred rows, times the inverse root of their mean square."""
    width, rows = x.width, x.cap.shape[1]
    c = _centred(x) if centre else x
    c = c if first_ball is None else c.retied(first_ball)
    square = products.dot(c, c, rows).within(_least_square(c), np.inf)
    inverse = elementwise("inverse_root", linear.scale(square, np.array([1 / width]), eps))
    # 1 / width was rounded, which moves the inverse root by less than EPS of itself.
    inverse = Model.of(
        x.basis,
        inverse.poly,
        inverse.error.widened(EPS * inverse.upper),
        widen(*inverse.range),
        inverse.cap + EPS * inverse.upper,
    )
    y = products.mix(inverse, c, rows) if first_ball is None else products.stretch(inverse, c)
    if width - centre == 1:
        # Every entry has the same square, so the result is monotone in its own entry.
        ends = np.clip(c.range, -1e100, 1e100)
        least, most = ends / np.sqrt(ends * ends + eps)
        return y.within(*widen(least, most, 8 * EPS))
    reach = math.sqrt(width - centre) * (1 + 2 * EPS)
    lost = ~(y.cap.max(axis=-1) < reach)
    if y.error.loose is not None and lost.any():
        # The row always lies in the ball of radius sqrt(width).
        y.poly[lost] = y.error.tied[lost] = y.error.box[lost] = 0.0
        y.error.loose[lost] = width * UP * np.eye(width)
        y = Model.of(x.basis, y.poly, y.error, y.range, np.where(lost[..., None], reach, y.cap))
    return y.within(-reach, reach)


def _centred(x: Model) -> Model:
    def less_mean(values: Array) -> Array:
        return values - values.sum(axis=-1, keepdims=True) / x.width

    def spread(sizes: Array) -> Array:
        return sizes * (1 - 2 / x.width) + sizes.sum(axis=-1, keepdims=True) / x.width

    error = linear.rounded_off(x)
    loose = error.loose
    if loose is not None:
        roots = np.sqrt(ellipsoids.diagonal(loose))
        reach = roots + roots.mean(axis=-1, keepdims=True)
        loose = ellipsoids.pad(less_mean(less_mean(loose).mT), 2 * x.width, reach * reach)
    rounding = 2 * EPS * x.size + gamma(x.width) * x.size.mean(axis=-1, keepdims=True)
    error = Error(less_mean(error.tied), error.balls, loose, spread(error.box) + rounding)
    centre, radius = middle(*x.range)
    slack = gamma(x.width) * np.abs(centre).mean(axis=-1, keepdims=True)
    known = around(less_mean(centre), spread(radius) + slack)
    return Model.of(x.basis, less_mean(x.poly), error, known, spread(x.cap) + rounding)


def _least_square(c: Model) -> Array:
    """Below ``c . c``: from each entry's range, and as ``(c . w)**2 / (w . w)`` for any ``w``."""
    nearest = np.maximum(np.maximum(c.lower, -c.upper), 0.0)
    w = c.poly[:, :, :1]
    along = (c.poly @ w.mT)[..., 0]
    slack = np.abs(along[..., 1:]).sum(axis=-1) + gamma(c.width) * (
        np.abs(w[:, :, 0]) * c.size
    ).sum(-1)
    if c.width <= ellipsoids.MAX_WIDTH:
        slack += ellipsoids.support(c.shapes, w)[..., 0]
    else:
        slack += (np.abs(w[:, :, 0]) * c.cap).sum(axis=-1)
    length = np.maximum(along[..., 0] - slack * UP, 0.0) / ellipsoids.lengths(w[:, :, 0])
    return np.fmax(length * length, (nearest * nearest).sum(axis=-1))[..., None] / UP


def maximum(x: Model) -> Model:
    """By a tournament of ``max(a, b) = a + relu(b - a)``."""
    while x.width > 1:
        index = np.arange(x.cap[0].size).reshape(-1, x.width)
        half = (x.width + 1) // 2
        a, b = linear.gather(x, index[:, :half]), linear.gather(x, index[:, -half:])
        lead = linear.add(b, linear.scale(a, np.array([-1.0])))
        x = linear.add(a, elementwise("relu", lead))
        x = x.within(np.maximum(a.lower, b.lower), np.maximum(a.upper, b.upper))
    return x
