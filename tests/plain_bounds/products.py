"""Rules for products."""

from dataclasses import replace

import numpy as np

from idaes_tnn.bounds.arrays import NO_NOISE
from idaes_tnn.bounds.model import fresh_noise
from idaes_tnn.maths import intervals
from idaes_tnn.maths.intervals import middle
from idaes_tnn.maths.rounding import EPS, TINY, UP, gamma
from plain_bounds import ellipsoids, linear, polynomials
from plain_bounds.ellipsoids import axes, cover, fits, overlap, segments, summand, transform
from plain_bounds.model import TaylorModel, with_symbols


def multiply(a, b):
    poly, dropped = polynomials.product(
        *(np.moveaxis(x.poly, 2, 0) for x in (a, b)), a.basis.products
    )
    (centre, radius), zero = middle(*a.range), np.zeros(a.poly.shape)
    y = linear.add(linear.carry(a, b.poly[:, :, 0], zero), linear.carry(b, centre, zero))
    rest = dropped + a.remainder * b.deviation + radius * b.remainder
    lower, upper = intervals.multiply(a.range, b.range)
    y = replace(y, poly=np.moveaxis(poly, 0, 2), box=y.box + rest, remainder=y.remainder + rest)
    return replace(y, lower=lower, upper=upper).complete()


class _Groups:
    """Views the rows of both factors of a matrix product as ``(boxes, groups, rows, ...)``."""

    def __init__(self, a, b, count):
        self.count = count
        left, right = a.noise.reshape(count, -1, 1), b.noise.reshape(count, 1, -1)
        self.shared = (left == right) & (left != NO_NOISE)

    def __call__(self, x):
        return x.reshape(len(x), self.count, x.shape[1] // self.count, *x.shape[2:])

    def add_shared(self, generators, shares):
        if not self.shared.any():
            return generators
        return with_symbols(generators, shares.shape[-2]) + with_symbols(
            shares, generators.shape[-2]
        )


def _model(a, poly, generators, ellipsoid, box, known):
    poly, generators, ellipsoid, box, *known = (
        x.reshape(a.boxes, a.rows, *x.shape[3:]) for x in (poly, generators, ellipsoid, box, *known)
    )
    return TaylorModel(
        a.basis, poly, generators, a.noise, ellipsoid, box, np.inf, *known
    ).complete()


def _less_mean(poly, size, weights):
    """For each row of ``weights``: the rows of ``poly`` less their mean, the mean, and a size."""
    if weights is None:
        return poly[:, :, None], 0.0, size[:, :, None]
    mean = np.einsum("bgij,bgjmw->bgimw", weights, poly)
    reach = abs(weights) @ size
    return poly[:, :, None] - mean[:, :, :, None], mean, size[:, :, None] + reach[:, :, :, None]


def _apply(matrices, vectors):
    return (matrices * vectors[..., None, :]).sum(axis=-1)


def dot(a, b, groups, weights=None):
    square = a is b and a.rows == groups and weights is None
    if not (shaped := fits(a.width, b.rows // groups)):
        a, b = a.boxed(), b.boxed()
    split = _Groups(a, b, groups)
    left, (right, _, sizes) = split(a.poly), _less_mean(split(b.poly), split(b.size), weights)
    left_centre, right_centre = left[..., 0, :], right[..., 0, :]
    poly, box = polynomials.dot(left, right, a.basis.products)
    box += gamma(a.width + 4) * _apply(sizes, split(a.size))
    # The remainder of a, times the centre of b.
    generators = split(a.generators) @ right_centre.mT
    ellipsoid = transform(split(a.ellipsoid), right_centre.mT)
    box += _apply(abs(right_centre) if shaped else sizes, split(a.box))
    # The centre of a, times the remainder of b.
    box += (abs(left_centre) if shaped else split(a.size)) @ split(b.box).mT
    box += ellipsoids.support(split(b.ellipsoid), left_centre[:, :, None]).mT
    shares = np.einsum("bgiw,bgjsw->bgisj", left_centre, split(b.generators))
    reach = abs(shares[..., :1, :]).sum(axis=-2) + np.linalg.norm(shares[..., 1:, :], axis=-2)
    box += np.where(split.shared, 0.0, reach) + TINY
    generators = split.add_shared(generators, shares * split.shared[:, :, None])
    if shaped:  # Deviations times remainders, and remainder times remainder.
        ours, theirs = split(a.shapes), split(b.shapes)
        cross = ellipsoids.joint_support(ours[:, :, :, None], right[..., 1:, :])
        varying = cover([segments(left[..., 1:, :])], a.basis.size)
        box += cross + (cross if square else overlap(varying, theirs)) + overlap(ours, theirs)
    known = intervals.matmul([split(x) for x in a.range], [split(x).mT for x in b.range])
    if weights is not None:
        known = np.full_like(box, -np.inf), np.full_like(box, np.inf)
    return _model(a, poly, generators, ellipsoid, box, known)


def _mix(a, b, groups, weights, shaped):
    split = _Groups(a, b, groups)
    right, mean, sizes = _less_mean(split(b.poly), split(b.size), weights)
    poly, beyond, amounts, box = polynomials.mix(split(a.poly), right, a.basis.products)
    centre, radius = map(split, middle(*a.range))
    box += _apply(sizes.mT, gamma(a.width + 4) * (split(a.size) + abs(centre)) + EPS)
    # The remainder of a, times the centre of b. Its box, and all of it times the deviation of b,
    # join the dropped terms: each is a multiple of a coefficient vector of b.
    generators = split(a.generators) @ right[..., 0, :]
    summands = [summand(transform(split(a.ellipsoid), right[..., 0, :]))]
    amounts[..., 0] += split(a.box)
    amounts[..., 1:] += split(a.remainder)[..., None]
    vectors, amounts = (
        right.reshape(*right.shape[:3], -1, b.width),
        amounts.reshape(*box.shape[:3], -1),
    )
    # All of a, times the remainder of b.
    reach, moved = abs(centre) + radius, b.box_matters & shaped
    shares = np.einsum(
        "bgij,bgjsw->bgisw", np.where(split.shared, centre, 0.0), split(b.generators)
    )
    generators = split.add_shared(generators, shares)
    box += reach @ split(np.where(moved, 0.0, b.box))
    if shaped:
        summands += [
            segments(vectors, amounts),
            segments(beyond),
            axes(reach @ split(np.where(moved, b.box, 0.0))),
        ]
        for shapes, amount in (
            (b.shared_shapes, np.where(split.shared, radius, reach)),
            (b.ellipsoid, reach),
        ):
            summands.append([x.sum(axis=3) for x in summand(split(shapes)[:, :, None], amount)])
        ellipsoid = cover(summands, a.width * (a.basis.size + b.width + 2) + beyond.shape[3] + 2)
    else:
        box += _apply(abs(vectors).mT, amounts) + abs(beyond).sum(axis=3)
        ellipsoid = np.zeros((*box.shape, b.width))
    lower, upper = intervals.matmul([split(x) for x in a.range], [split(x) for x in b.range])
    if weights is not None:
        lower = np.fmax(lower, split(b.lower).min(axis=2, keepdims=True))
        upper = np.fmin(upper, split(b.upper).max(axis=2, keepdims=True))
    return poly + mean, generators, ellipsoid, box, (lower, upper)


def mix(a, b, groups, weights=None):
    if not (shaped := fits(a.width, b.width)):
        a, b = a.boxed(), b.boxed()
    return _model(a, *_mix(a, b, groups, weights, shaped))


def scale_rows(a, b):
    rest = replace(a, box=np.zeros(a.box.shape), ellipsoid=np.zeros(a.ellipsoid.shape))
    poly, generators, ellipsoid, box, known = _mix(rest, b, a.rows, None, True)
    ellipsoid = cover([summand(ellipsoid), segments(generators[..., :1, :])], 2)
    generators[:, :, 0, 0] = (a.box + np.sqrt(a.ellipsoid[..., 0])) * UP * b.poly[:, :, 0]
    return _model(replace(a, noise=fresh_noise(a.rows)), poly, generators, ellipsoid, box, known)
