"""The Taylor model of one tensor, with an array for each part. An absent ellipsoid is zero."""

from dataclasses import dataclass, replace

import numpy as np

from idaes_tnn.bounds.arrays import NO_NOISE
from idaes_tnn.bounds.basis import Basis
from idaes_tnn.bounds.model import fresh_noise
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import EPS, TINY, UP
from plain_bounds.ellipsoids import axes, cover, diagonal, fits, gram, segments, summand

_BOX_SHARE = 0.02


def with_symbols(generators, count):
    """With rows of zeros added, up to ``count`` symbols."""
    added = max(0, count - generators.shape[-2])
    return np.pad(generators, [(0, 0)] * (generators.ndim - 2) + [(0, added), (0, 0)])


def parts(model):
    """The arrays of a compiled model or a plain one, by name."""
    if isinstance(model, TaylorModel):
        return {name: getattr(model, name) for name in PARTS}
    return _named(model.data)


def _named(data):
    poly, generators, noise, ellipsoid, bounds = data
    ellipsoid = with_symbols(ellipsoid, poly.shape[-1])
    return dict(zip(PARTS, (poly, generators, noise, ellipsoid, *np.moveaxis(bounds, 2, 0))))


@dataclass(frozen=True, eq=False)
class TaylorModel:
    basis: Basis
    poly: Array
    generators: Array
    noise: Array
    ellipsoid: Array
    box: Array
    remainder: Array = np.inf
    lower: Array = -np.inf
    upper: Array = np.inf
    size: Array = None
    deviation: Array = None
    factored: Array = None  # shapes that are known to cover the whole remainder

    boxes = property(lambda self: self.poly.shape[0])
    rows = property(lambda self: self.poly.shape[1])
    width = property(lambda self: self.poly.shape[3])
    symbols = property(lambda self: self.generators.shape[2])
    range = property(lambda self: (self.lower, self.upper))

    @staticmethod
    def completed(basis, data):
        return TaylorModel(basis, **_named(data)).complete()

    @staticmethod
    def of(basis, poly, radius, known):
        boxes, rows, _, width = poly.shape
        generators, ellipsoid = (np.zeros((boxes, rows, n, width)) for n in (0, width))
        noise, box = np.full(rows, NO_NOISE), radius + np.zeros((boxes, rows, width))
        return TaylorModel(
            basis, poly, generators, noise, ellipsoid, box, np.inf, *known
        ).complete()

    def complete(self):
        box, first, others = self.box * UP + TINY, *np.split(self.generators, [1], axis=2)
        spread = box + abs(first).sum(axis=2) + np.linalg.norm(others, axis=2)
        spread = (spread + np.sqrt(diagonal(self.ellipsoid))) * UP
        remainder = np.fmin(self.remainder * UP + TINY, spread)
        centre, deviation = self.poly[:, :, 0], abs(self.poly[:, :, 1:]).sum(axis=2) * UP
        size = (abs(centre) + deviation + spread) * UP
        reach = np.where(size < 1e60, (deviation + remainder) * UP + 2 * EPS * abs(centre), np.nan)
        lower = np.fmax(np.where(self.lower < np.inf, self.lower, -np.inf), centre - reach)
        upper = np.fmin(np.where(self.upper > -np.inf, self.upper, np.inf), centre + reach)
        kept = (size < 1e60) & (remainder <= upper - lower)
        poly, generators = (
            np.where(kept[:, :, None], x, 0.0) for x in (self.poly, self.generators)
        )
        ellipsoid = np.where(kept[:, :, None] & kept[..., None], self.ellipsoid, 0.0)
        middle = np.nan_to_num(lower / 2 + upper / 2, posinf=0.0, neginf=0.0)
        poly[:, :, 0] = np.where(kept, centre, middle)
        half = np.maximum(upper - middle, middle - lower) * UP + TINY
        box, remainder = np.where(kept, box, half), np.where(kept, remainder, half)
        size, deviation = (
            np.where(kept, size, (abs(middle) + half) * UP),
            np.where(kept, deviation, 0),
        )
        bounds = box, remainder, lower, upper, size, deviation
        return TaylorModel(self.basis, poly, generators, self.noise, ellipsoid, *bounds)

    def _cover(self, first, unshared):
        summands = [summand(gram(self.generators[:, :, 1:], self.symbols))]
        summands += [segments(self.generators[:, :, :1])] * first
        summands += [summand(self.ellipsoid), axes(self.box)] * unshared
        return cover(summands, self.width + 4)

    @property
    def shapes(self):
        return self._cover(True, True) if self.factored is None else self.factored

    @property
    def shared_shapes(self):
        return self._cover(True, False) if self.factored is None else self.factored

    @property
    def box_matters(self):
        """For each row, shaped to broadcast over its entries."""
        box, remainder = (x.sum(axis=-1, keepdims=True) for x in (self.box, self.remainder))
        return (self.width > 1) & (_BOX_SHARE * remainder < box) & (box < np.inf)

    def unshared(self):
        """The ellipsoid and the box, once the boxes that matter have joined their ellipsoids."""
        moved = self.box_matters & fits(self.width)
        joined = cover([summand(self.ellipsoid), axes(self.box)], self.width + 1)
        return np.where(moved[..., None], joined, self.ellipsoid), np.where(moved, 0.0, self.box)

    def boxed(self):
        return TaylorModel.of(self.basis, self.poly, self.remainder, self.range)

    def decorrelated(self):
        if not self.symbols:
            return self
        ellipsoid = cover([summand(self.shared_shapes), summand(self.ellipsoid)], 2)
        alone = {"generators": self.generators[:, :, :0], "noise": np.full(self.rows, NO_NOISE)}
        return replace(self, **alone, ellipsoid=ellipsoid, factored=None)

    def condensed(self):
        if not fits(self.width):
            return self
        shapes, first = self._cover(False, True), with_symbols(self.generators, 1)[:, :, :1]
        found = np.isfinite(shapes).all(axis=(2, 3))[..., None]
        usable = np.where(found[..., None], (shapes + shapes.mT) / 2, np.eye(self.width))
        generators = np.concatenate([first, np.linalg.cholesky(usable).mT], axis=2)
        return replace(
            self,
            generators=generators * found[..., None],
            noise=fresh_noise(self.rows),
            ellipsoid=np.zeros(shapes.shape),
            box=np.where(found, 0.0, self.remainder),
            size=self.size + np.where(found, np.sqrt(diagonal(shapes)) * UP, self.remainder),
            factored=cover([summand(shapes), segments(first)], 2) if found.all() else None,
        )

    def within(self, lower, upper):
        model = replace(self, lower=np.fmax(self.lower, lower), upper=np.fmin(self.upper, upper))
        return model.complete() if (self.remainder > model.upper - model.lower).any() else model


PARTS = list(TaylorModel.__annotations__)[1:-1]
