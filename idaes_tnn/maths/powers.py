"""Powers with any exponent, with the methods of a ``Function`` that a relaxation needs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from idaes_tnn.maths import Array
from idaes_tnn.maths.intervals import Interval, outward
from idaes_tnn.maths.rounding import FORMULA_ERROR, LIBRARY


@dataclass(frozen=True)
class Power:
    """``x**exponent``, or ``abs(x)**exponent`` if ``absolute``. Checkpoints hash its ``repr``."""

    exponent: float
    absolute: bool = False

    @property
    def domain(self) -> tuple[float, float]:
        return 0.0 if self.exponent % 1 else -np.inf, np.inf

    @property
    def kinked(self) -> bool:
        """Whether 0 is the place to split."""
        return self.absolute or self.exponent < 0 or self._odd

    @property
    def _odd(self) -> bool:
        return self.exponent % 2 == 1 and not self.absolute

    def value(self, x: Array) -> Array:
        return (abs(x) if self.absolute else x) ** self.exponent

    def derivative(self, x: Array) -> Array:
        return np.sign(x) if self.absolute else self.exponent * x ** (self.exponent - 1)

    def range(self, lower: Array, upper: Array) -> Interval:
        right = _monomial(lower, upper, self.exponent, LIBRARY)
        if (lower >= 0).all():
            return right
        left = _monomial(-upper, -lower, self.exponent, LIBRARY)
        left = (-left[1], -left[0]) if self._odd else left
        return _hull(left, lower < 0, right, (upper > 0) | (lower >= 0))

    def curvature(self, lower: Array, upper: Array) -> Interval:
        if self.absolute:
            # The slope at 0 is neither side's, so the kink counts even at an end.
            return np.zeros(lower.shape), np.where((lower <= 0) & (upper >= 0), np.inf, 0.0)
        factor = self.exponent * (self.exponent - 1)
        ends = factor * np.array(Power(self.exponent - 2).range(lower, upper))
        low, high = outward(ends.min(axis=0), ends.max(axis=0), FORMULA_ERROR, 0.0)
        pole = (lower < 0) & (upper > 0) & (self.exponent < 0)
        return np.where(pole, -np.inf, low), np.where(pole, np.inf, high)

    def preimage(self, x: Interval, y: Interval) -> Interval:
        if (x[0] > 0).all() and (y[1] >= 0).all():
            low, high = _monomial(*y, 1 / self.exponent, FORMULA_ERROR)
            return np.maximum(low, x[0]), np.minimum(high, x[1])
        branches = []
        for side, values in ((-x[1], -x[0]), (-y[1], -y[0]) if self._odd else y), (x, y):
            low, high = _monomial(*values, 1 / self.exponent, FORMULA_ERROR)
            low, high = np.maximum(low, side[0]), np.minimum(high, side[1])
            branches.append((low, high, (low <= high) & (values[1] >= 0)))
        left, right = branches
        return _hull((-left[1], -left[0]), left[2], right[:2], right[2])


def _monomial(lower: Array, upper: Array, exponent: float, share: float) -> Interval:
    """``x**exponent`` over the part of an interval that is not negative."""
    low, high = abs(np.maximum(lower, 0.0)) ** exponent, abs(np.maximum(upper, 0.0)) ** exponent
    low, high = outward(np.minimum(low, high), np.maximum(low, high), share)
    return np.maximum(low, 0.0), high


def _hull(a: Interval, has_a: Array, b: Interval, has_b: Array) -> Interval:
    return (
        np.minimum(np.where(has_a, a[0], np.inf), np.where(has_b, b[0], np.inf)),
        np.maximum(np.where(has_a, a[1], -np.inf), np.where(has_b, b[1], -np.inf)),
    )


SQUARE = Power(2.0)
