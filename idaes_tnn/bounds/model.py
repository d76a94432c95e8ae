"""The Taylor model of one tensor, over a batch of boxes."""

from __future__ import annotations

import itertools

import numpy as np

from idaes_tnn.bounds import arrays, ellipsoids
from idaes_tnn.bounds.arrays import BOX, DEVIATION, LOWER, NO_NOISE, REMAINDER, SIZE, UPPER, Arrays
from idaes_tnn.bounds.basis import Basis
from idaes_tnn.bounds.compiled import add_into, strict
from idaes_tnn.bounds.ellipsoids import absorb, absorb_segment, add_shapes, cholesky, close
from idaes_tnn.bounds.lanes import gram
from idaes_tnn.graph import Array
from idaes_tnn.maths.intervals import Interval
from idaes_tnn.maths.rounding import EPS, TINY, UP

_NOISE_NUMBERS = itertools.count()


def fresh_noise(rows: int) -> Array:
    """Numbers that no tensor has had, and higher than all that have. Threads may share them."""
    return np.fromiter(_NOISE_NUMBERS, np.int64, rows)


def _bound(which: int) -> property:
    return property(lambda model: model.data.bounds[:, :, which])


class TaylorModel:
    """A tensor, as rows along its last axis, for every ``t`` in [-1, 1] of every box.

    ``Arrays`` says what it stands for. Models share arrays, so no rule writes to its arguments.
    """

    remainder, lower, upper = _bound(REMAINDER), _bound(LOWER), _bound(UPPER)
    deviation = _bound(DEVIATION)

    def __init__(self, basis: Basis, data: Arrays) -> None:
        self.basis, self.data, self.poly = basis, data, data.poly
        self.boxes, self.rows, _, self.width = data.poly.shape
        # Not ``cached_property``, whose lock in Python 3.11 would make the workers take turns.
        self._whole: Array | None = None
        self._shared: Array | None = None

    @staticmethod
    def completed(basis: Basis, data: Arrays) -> TaylorModel:
        """Takes over the arrays that a rule has just made, and completes their bounds."""
        _complete(data)
        return TaylorModel(basis, data)

    @staticmethod
    def of(basis: Basis, poly: Array, radius: Array | float, known: Interval) -> TaylorModel:
        """``poly(t) ± radius``, within the ``known`` range."""
        boxes, rows, terms, width = poly.shape
        data = arrays.blank(boxes, np.full(rows, NO_NOISE), terms, 0, width, False)
        data.poly[...], data.bounds[:, :, BOX] = poly, radius
        data.bounds[:, :, LOWER], data.bounds[:, :, UPPER] = known
        return TaylorModel.completed(basis, data)

    @property
    def range(self) -> Interval:
        return self.lower, self.upper

    @property
    def shapes(self) -> Array:
        """For each row, an ellipsoid that covers the whole remainder."""
        if self._whole is None:
            self._whole = _shapes(self.data, True, True)
        return self._whole

    @property
    def shared_shapes(self) -> Array:
        """For each row, an ellipsoid that covers ``u @ generators``."""
        if self._shared is None:
            self._shared = _shapes(self.data, True, False)
        return self._shared

    def boxed(self) -> TaylorModel:
        """The same, with the whole remainder as an interval."""
        return TaylorModel.of(self.basis, self.poly, self.remainder, self.range)

    def decorrelated(self) -> TaylorModel:
        """The same, with a remainder that is shared with nothing."""
        poly, generators, noise, _, bounds = self.data
        if not generators.shape[2]:
            return self
        ellipsoid = _decorrelate(self.data, self.shared_shapes)
        data = Arrays(poly, generators[:, :, :0].copy(), 0 * noise + NO_NOISE, ellipsoid, bounds)
        return TaylorModel(self.basis, data)

    def condensed(self) -> TaylorModel:
        """The whole remainder of each row on fresh noise symbols. It forgets what it shared."""
        if self.width > ellipsoids.MAX_WIDTH:
            return self
        shapes = _shapes(self.data, False, True)
        data, complete = _condense(self.data, shapes, fresh_noise(self.rows))
        model = TaylorModel(self.basis, data)
        model._whole = model._shared = shapes if complete else None
        return model

    def within(self, lower: Array | float, upper: Array | float) -> TaylorModel:
        """The same, given a further range that it lies in."""
        model = TaylorModel(self.basis, self.data._replace(bounds=self.data.bounds.copy()))
        least, most = model.range
        np.fmax(least, lower, out=least)
        np.fmin(most, upper, out=most)
        if (model.remainder > most - least).any():
            return TaylorModel.completed(self.basis, Arrays(*(x.copy() for x in model.data)))
        return model


@strict
def _shapes(x: Arrays, with_first: bool, with_unshared: bool) -> Array:
    """Covers ``u[1:] @ generators[1:]``, and if asked the first generator, and the rest."""
    boxes, rows, symbols, width = x.generators.shape
    shapes = np.zeros((boxes, rows, width, width))
    for b in range(boxes):
        for r in range(rows):
            own, shape = gram(x.generators[b, r, 1:]), shapes[b, r]
            close(own, 1.0, symbols)
            total = absorb(shape, own, 1.0)
            total += absorb_segment(shape, x.generators[b, r]) if with_first else 0.0
            if with_unshared:
                total += absorb(shape, x.ellipsoid[b, r], 1.0)
                total += ellipsoids.absorb_box(shape, x.bounds[b, r, BOX])
            close(shape, total, width + 4)
    return shapes


@strict
def _decorrelate(x: Arrays, shared: Array) -> Array:
    out = np.zeros(shared.shape)
    for b in range(shared.shape[0]):
        for r in range(shared.shape[1]):
            add_shapes(out[b, r], shared[b, r], x.ellipsoid[b, r])
    return out


@strict
def _condense(x: Arrays, shapes: Array, noise: Array) -> tuple[Arrays, bool]:
    """``shapes`` cover all but the first generator, which stays. They are widened to cover it too.

    With ``Q = G.T @ G``, the ellipsoid ``Q`` is the image ``u @ G`` of the unit ball.
    """
    boxes, rows, _, width = shapes.shape
    generators, bounds, complete = np.zeros((boxes, rows, 1 + width, width)), x.bounds.copy(), True
    for b in range(boxes):
        for r in range(rows):
            shape, new = shapes[b, r], generators[b, r]
            found = cholesky(shape, new[1:])
            complete &= found
            if found:
                add_into(new, x.generators[b, r, :1], 1.0)
            for c in range(width):
                spread = np.sqrt(shape[c, c]) * UP if found else bounds[b, r, REMAINDER, c]
                bounds[b, r, BOX, c] = 0.0 if found else spread
                bounds[b, r, SIZE, c] += spread
            rest = shape.copy()
            shape.fill(0.0)
            close(shape, absorb(shape, rest, 1.0) + absorb_segment(shape, new), 2)
    return Arrays(x.poly, generators, noise, np.empty((boxes, rows, 0, width)), bounds), complete


@strict
def _complete(x: Arrays) -> None:
    """Complete the bounds in place.

    Rules do not allow for rounding in sums and products of non-negative error terms, nor for
    underflow: ``UP`` and ``TINY`` do that here. An entry that is not finite, or whose remainder
    is far wider than its known range, is replaced by that range.
    """
    boxes, rows, terms, width = x.poly.shape
    for b in range(boxes):
        for r in range(rows):
            poly, generators = x.poly[b, r], x.generators[b, r]
            ellipsoid, bounds = x.ellipsoid[b, r], x.bounds[b, r]
            deviations, square = np.zeros(width), np.zeros(width)
            for m in range(1, terms):
                for c in range(width):
                    deviations[c] += abs(poly[m, c])
            for s in range(1, len(generators)):
                for c in range(width):
                    square[c] += generators[s, c] * generators[s, c]
            for c in range(width):
                box = bounds[BOX, c] * UP + TINY
                spread = box + np.sqrt(square[c])
                spread += np.sqrt(ellipsoid[c, c]) if len(ellipsoid) else 0.0
                spread = (spread + (abs(generators[0, c]) if len(generators) else 0.0)) * UP
                remainder = bounds[REMAINDER, c] * UP + TINY
                remainder = remainder if remainder < spread else spread
                centre, deviation = poly[0, c], deviations[c] * UP
                size = (abs(centre) + deviation + spread) * UP
                lower = bounds[LOWER, c] if bounds[LOWER, c] < np.inf else -np.inf
                upper = bounds[UPPER, c] if bounds[UPPER, c] > -np.inf else np.inf
                # `overlap` takes fourth powers, and 1e240 leaves its sums room below overflow.
                moderate = size < 1e60
                if moderate:
                    reach = (deviation + remainder) * UP + 2 * EPS * abs(centre)
                    lower, upper = max(lower, centre - reach), min(upper, centre + reach)
                if not moderate or remainder > upper - lower:
                    for m in range(terms):
                        poly[m, c] = 0.0
                    for s in range(len(generators)):
                        generators[s, c] = 0.0
                    for k in range(len(ellipsoid)):
                        ellipsoid[c, k] = ellipsoid[k, c] = 0.0
                    centre = lower / 2 + upper / 2
                    poly[0, c] = centre = centre if abs(centre) < np.inf else 0.0
                    box = remainder = max(upper - centre, centre - lower) * UP + TINY
                    size, deviation = (abs(centre) + box) * UP, 0.0
                bounds[BOX, c], bounds[REMAINDER, c] = box, remainder
                bounds[LOWER, c], bounds[UPPER, c] = lower, upper
                bounds[SIZE, c], bounds[DEVIATION, c] = size, deviation
