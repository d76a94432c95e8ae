"""Rules for the operations that keep a polynomial whole, and for those that only move entries."""

from dataclasses import replace

import numpy as np

from idaes_tnn.maths.intervals import around, middle, widen
from idaes_tnn.maths.rounding import EPS, TINY, gamma
from plain_bounds.ellipsoids import cover, diagonal, fits, pad, summand, transform
from plain_bounds.model import PARTS, TaylorModel, with_symbols

_BOUNDS = PARTS[4:]


def constant(basis, value):
    poly = np.zeros((*value.shape[:2], basis.size, value.shape[2]))
    poly[:, :, 0] = value
    return TaylorModel.of(basis, poly, 0.0, (value, value))


def affine(x, matrix, bias=0.0):
    if fits(*matrix.shape[-2:]):
        ellipsoid, box = x.unshared()
    else:
        x = x.boxed()
        ellipsoid, box = x.ellipsoid, x.box
    poly = x.poly @ matrix
    poly[:, :, 0] += bias
    (centre, radius), share = middle(*x.range), gamma(x.width)
    spreads = np.stack([box, x.remainder, radius + share * abs(centre), share * x.size], axis=2)
    box, remainder, radius, rounding = np.moveaxis(spreads @ abs(matrix), 2, 0)
    rounding += EPS * abs(bias)
    known = around((centre[:, :, None] @ matrix)[:, :, 0] + bias, radius)
    sets = x.generators @ matrix, x.noise, transform(ellipsoid, matrix), box + rounding
    return TaylorModel(x.basis, poly, *sets, remainder + rounding, *known).complete()


def carry(x, factor, poly, added=0.0, known=(-np.inf, np.inf)):
    """``poly``, with the remainder of ``x`` times a factor for each entry, and an added error."""
    ellipsoid = pad(x.ellipsoid * factor[..., None, :] * factor[..., None], 2)
    box, remainder = ((y + 4 * EPS * x.size) * abs(factor) + added for y in (x.box, x.remainder))
    sets = x.generators * factor[..., None, :], x.noise, ellipsoid, box
    return TaylorModel(x.basis, poly, *sets, remainder, *known).complete()


def scale(x, factor, shift=0.0):
    factor = factor + np.zeros(x.box.shape)
    poly = x.poly * factor[..., None, :]
    poly[:, :, 0] += shift
    ends = np.where(factor == 0, 0.0, np.array(x.range) * factor)
    lower, upper = widen(ends.min(axis=0), ends.max(axis=0))
    return carry(x, factor, poly, 2 * EPS * abs(shift), widen(lower + shift, upper + shift))


def add(a, b):
    if (a.noise != b.noise).any():
        a, b = (a, b.decorrelated()) if a.noise.max() >= b.noise.max() else (b, a.decorrelated())
    generators = with_symbols(a.generators, b.symbols) + with_symbols(b.generators, a.symbols)
    ellipsoid = cover([summand(a.ellipsoid), summand(b.ellipsoid)], 2)
    rounding = EPS * (a.size + b.size)
    bounds = a.box + b.box + rounding, a.remainder + b.remainder + rounding
    bounds += widen(a.lower + b.lower, a.upper + b.upper)
    return TaylorModel(a.basis, a.poly + b.poly, generators, a.noise, ellipsoid, *bounds).complete()


def centred(x):
    def mean(values):
        return values.sum(axis=-1, keepdims=True) / x.width

    def less_mean(values):
        return values - mean(values)

    def spread(sizes):
        return sizes * max(0, 1 - 2 / x.width) + mean(sizes)

    ellipsoid, box = x.unshared()
    roots = np.sqrt(diagonal(ellipsoid))
    ellipsoid = pad(less_mean(less_mean(ellipsoid).mT), 2 * x.width, (roots + mean(roots)) ** 2)
    rounding = 2 * EPS * x.size + gamma(x.width) * mean(x.size)
    centre, radius = middle(*x.range)
    known = around(less_mean(centre), spread(radius) + gamma(x.width) * mean(abs(centre)))
    sets = less_mean(x.generators), x.noise, ellipsoid, spread(box) + rounding
    remainder = spread(x.remainder) + rounding
    return TaylorModel(x.basis, less_mean(x.poly), *sets, remainder, *known).complete()


def gather(x, index):
    row, column = np.divmod(index, x.width)
    if not fits(index.shape[1]):
        x = x.boxed()
    elif (x.noise[row] != x.noise[row[:, :1]]).any():
        x = x.decorrelated()
    poly, generators = (
        np.moveaxis(y[:, row, :, column], (0, 1), (1, 3)) for y in (x.poly, x.generators)
    )
    # Pieces from different rows are independent, and add as ellipsoids do.
    together = row[:, :, None] == row[:, None, :]
    pieces = x.ellipsoid[:, row[:, :, None], column[:, :, None], column[:, None, :]] * together
    extent = np.sqrt(together @ diagonal(pieces)[..., None]) + TINY
    total = (extent[..., 0] / together.sum(axis=-1)).sum(axis=-1)
    ellipsoid = cover([(pieces / extent, total)], x.rows)
    bounds = (getattr(x, name)[:, row, column] for name in _BOUNDS)
    return TaylorModel(x.basis, poly, generators, x.noise[row[:, 0]], ellipsoid, *bounds)


def join_rows(models, groups):
    def join(name):
        arrays = [getattr(x, name)[None] if name == "noise" else getattr(x, name) for x in models]
        runs = zip(*(np.split(x, groups, axis=1) for x in arrays))
        joined = np.concatenate([x for run in runs for x in run], axis=1)
        return joined[0] if name == "noise" else joined

    symbols = max(x.symbols for x in models)
    models = [replace(x, generators=with_symbols(x.generators, symbols)) for x in models]
    return TaylorModel(models[0].basis, *map(join, PARTS))


def join_columns(models):
    def join(name):
        return np.concatenate([getattr(x, name) for x in models], axis=-1)

    ends, rows = np.cumsum([x.width for x in models]), models[0].rows
    if not fits(max(x.width for x in models)):
        models = [x.boxed() for x in models]
    noise = max((x.noise for x in models), key=np.max)
    models = [x if (x.noise == noise).all() else x.decorrelated() for x in models]
    symbols = max(x.symbols for x in models)
    models = [replace(x, generators=with_symbols(x.generators, symbols)) for x in models]
    pads = [[(0, 0)] * 2 + [(end - x.width, ends[-1] - end)] * 2 for x, end in zip(models, ends)]
    blocks = [summand(np.pad(x.ellipsoid, sizes)) for x, sizes in zip(models, pads)]
    sets = join("generators"), noise, cover(blocks, rows * len(models))
    joined = TaylorModel(models[0].basis, join("poly"), *sets, *map(join, _BOUNDS))
    return joined if fits(ends[-1]) else joined.boxed()
