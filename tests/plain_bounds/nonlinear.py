"""Rules for elementwise functions, softmax, layer norm and max."""

import math
from dataclasses import replace

import numpy as np

from idaes_tnn.bounds import approximation, kinks
from idaes_tnn.maths.intervals import middle, widen
from idaes_tnn.maths.rounding import EPS, TINY, UP, gamma
from plain_bounds import ellipsoids, linear, polynomials, products
from plain_bounds.ellipsoids import fits


def elementwise(name, x):
    shape, order = x.box.shape, x.basis.order
    centre, radius = (part.ravel() for part in middle(*x.range))
    poly, remainder = np.moveaxis(x.poly, 2, 0).reshape(x.basis.size, -1), x.remainder.ravel()
    series, rest = approximation.fit(name, centre, radius, remainder / radius, order)
    curved = np.zeros(len(rest), dtype=bool)
    if name == "relu" and order > 1:
        reach = x.deviation.ravel() * UP + TINY
        curve, miss = kinks.curve(poly[0].copy(), reach, order)
        miss = miss + 4 * EPS * reach
        if (curved := miss + 0.75 * remainder < 0.9 * rest).any():
            centre, radius = np.where(curved, poly[0], centre), np.where(curved, reach, radius)
            series = np.where(curved, curve, np.pad(series, ((0, len(curve) - 2), (0, 0))))
            rest = np.where(curved, miss + remainder / 2, rest)
    t = np.vstack([poly[0] - centre, poly[1:]]) / radius
    magnitude = abs(t).sum(axis=0)
    spread = remainder / radius + 2 * EPS * magnitude
    limit = np.clip(magnitude, 1.0, 1 + spread) * UP
    poly, dropped = polynomials.compose(series, t, limit, x.basis.products)
    powers = np.arange(2, len(series))[:, None]
    curvature = (powers * abs(series[2:]) * limit ** (powers - 1)).sum(axis=0)
    rest += dropped + np.where(curved, 0, curvature * spread + abs(series[1]) * 2 * EPS * magnitude)
    slope = np.where(curved, 0.5, series[1] / radius).reshape(shape)
    poly, known = (
        np.moveaxis(poly.reshape(-1, *shape), 0, 2),
        approximation.RULES[name].range(*x.range),
    )
    return linear.carry(x, slope, poly, rest.reshape(shape), known)


def softmax(x, mask):
    centre = np.where(mask, x.poly[:, :, 0], -np.inf)
    weights = np.exp(centre - centre.max(axis=-1, keepdims=True))
    weights = np.round(weights / weights.sum(axis=-1, keepdims=True) * 2.0**40) / 2.0**40
    if fits(x.width):
        x = linear.affine(x, (np.eye(x.width) - weights[..., None]) * mask[:, None, :])
    powers = elementwise("exp", x)
    if not mask.all():
        powers = linear.scale(powers, mask.astype(float))
    inverse = elementwise("reciprocal", linear.affine(powers, np.ones((x.width, 1))))
    result = products.mix(inverse, powers, len(mask))
    return result.within(_weight(x.lower, x.upper, mask, -1), _weight(x.upper, x.lower, mask, 1))


def _weight(own, others, mask, outwards):
    """Each weight with its own score and the others' at these ends, rounded outwards."""
    rivals = mask[:, None, :] & ~np.eye(mask.shape[-1], dtype=bool)
    leads = np.where(rivals, others[..., None, :] - own[..., None], -np.inf)
    weight = (1 + outwards * gamma(1000 + mask.shape[-1])) / (1 + np.exp(leads).sum(axis=-1))
    return np.where(mask, np.clip(weight + outwards * TINY, 0.0, 1.0), 0.0)


def layer_norm(x, eps, centre, condense=False):
    c, width, condense = linear.centred(x) if centre else x, x.width, condense and fits(x.width)
    c = c.condensed() if condense else c
    square = products.dot(c, c, x.rows).within(_least_square(c), np.inf)
    inverse = elementwise("inverse_root", linear.scale(square, 1 / width, eps))
    y = products.scale_rows(inverse, c) if condense else products.mix(inverse, c, x.rows)
    if width - centre == 1:
        ends = np.clip(c.range, -1e100, 1e100)
        return y.within(*widen(*(ends / np.sqrt(ends * ends + eps)), 8 * EPS))
    return in_ball(y, width, math.sqrt(width - centre) * (1 + 2 * EPS))


def in_ball(y, square, reach):
    lost = (y.remainder >= reach).any(axis=-1, keepdims=True)
    if fits(y.width) and lost.any():
        y = replace(
            y,
            poly=np.where(lost[..., None], 0.0, y.poly),
            generators=np.where(lost[..., None], 0.0, y.generators),
            ellipsoid=np.where(lost[..., None], square * UP * np.eye(y.width), y.ellipsoid),
            box=np.where(lost, 0.0, y.box),
            remainder=np.where(lost, reach, y.remainder),
        ).complete()
    return y.within(-reach, reach)


def _least_square(c):
    nearest, w = np.maximum(np.maximum(c.lower, -c.upper), 0.0), c.poly[:, :, 0]
    along = (c.poly @ w[..., None])[..., 0]
    slack = abs(along[..., 1:]).sum(axis=-1) + gamma(c.width) * (abs(w) * c.size).sum(axis=-1)
    if fits(c.width):
        slack += ellipsoids.support(c.shapes, w[:, :, None])[..., 0]
    else:
        slack += (abs(w) * c.remainder).sum(axis=-1)
    length = np.maximum(along[..., 0] - slack * UP, 0.0) / ellipsoids.lengths(w)
    return np.fmax(length * length, (nearest * nearest).sum(axis=-1))[..., None] / UP


def maximum(x):
    while x.width > 1:
        index, half = np.arange(x.rows * x.width).reshape(-1, x.width), (x.width + 1) // 2
        a, b = linear.gather(x, index[:, :half]), linear.gather(x, index[:, -half:])
        x = linear.add(a, elementwise("relu", linear.add(b, linear.scale(a, -1.0))))
        x = x.within(np.maximum(a.lower, b.lower), np.maximum(a.upper, b.upper))
    return x
