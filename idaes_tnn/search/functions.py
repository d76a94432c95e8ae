"""Outward-rounded interval arithmetic, and the functions of one variable that a model may use.

Callers silence NumPy's floating-point warnings: infinities are ordinary values here, and a NaN
end means that nothing is known.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from idaes_tnn.graph import Array

Interval = tuple[Array, Array]

EPS = float(np.finfo(float).eps)
# Covers x**p with a rounded exponent, whose relative error is at most |log(x**p)| * EPS.
LOOSE = 1e-12
_TINY, _HUGE = 1e-300, 1e300


def outward(lower: Array, upper: Array, share: float = 8 * EPS, tiny: float = _TINY) -> Interval:
    """Widen by ``share`` of each end for rounding, by ``tiny`` for underflow, and undo overflow."""
    lower, upper = np.minimum(lower, _HUGE), np.maximum(upper, -_HUGE)
    return lower - (share * abs(lower) + tiny), upper + (share * abs(upper) + tiny)


def multiply(a: Interval, b: Interval) -> Interval:
    """An interval that holds every product. Zero times infinity is zero, and stays exact."""
    left, right = np.array(a)[:, None], np.array(b)[None]
    zero = (left == 0) | (right == 0)
    low, high = (np.where(zero, 0.0, end) for end in outward(left * right, left * right))
    return low.min(axis=(0, 1)), high.max(axis=(0, 1))


def divide(a: Interval, b: Interval) -> Interval:
    """An interval that holds every x with ``x * b == a``."""
    apart = (a[0] > 0) | (a[1] < 0)
    positive = (b[0] > 0) | (apart & (b[0] == 0))
    negative = (b[1] < 0) | (apart & (b[1] == 0))
    inverse = outward(
        np.where(b[1] == 0, -np.inf, 1 / b[1]), np.where(b[0] == 0, np.inf, 1 / b[0]), tiny=0.0
    )
    low, high = multiply(a, inverse)
    known = positive | negative
    return np.where(known, low, -np.inf), np.where(known, high, np.inf)


class Function:
    """A function of one variable. Every interval that a method returns is an enclosure."""

    domain = (-np.inf, np.inf)
    kinked = False  # whether 0 is the place to split

    def value(self, x: Array) -> Array:
        raise NotImplementedError

    def slope(self, x: Array) -> Array:
        raise NotImplementedError

    def image(self, lower: Array, upper: Array) -> Interval:
        """The values over an interval of the domain."""
        raise NotImplementedError

    def bend(self, lower: Array, upper: Array) -> Interval:
        """The second derivative over an interval of the domain."""
        raise NotImplementedError

    def preimage(self, x: Interval, y: Interval) -> Interval:
        """The points of ``x`` whose value is in ``y``."""
        return x


@dataclass(frozen=True)
class Power(Function):
    """``x**exponent``, or ``abs(x)**exponent`` if ``absolute``."""

    exponent: float
    absolute: bool = False

    def __post_init__(self) -> None:
        if self.exponent % 1:
            object.__setattr__(self, "domain", (0.0, np.inf))
        object.__setattr__(self, "kinked", self.absolute or self.exponent < 0 or self._odd)

    @property
    def _odd(self) -> bool:
        return self.exponent % 2 == 1 and not self.absolute

    def value(self, x: Array) -> Array:
        return (abs(x) if self.absolute else x) ** self.exponent

    def slope(self, x: Array) -> Array:
        return np.sign(x) if self.absolute else self.exponent * x ** (self.exponent - 1)

    def image(self, lower: Array, upper: Array) -> Interval:
        right = _monomial(lower, upper, self.exponent, 8 * EPS)
        left = _monomial(-upper, -lower, self.exponent, 8 * EPS)
        left = (-left[1], -left[0]) if self._odd else left
        return _hull(left, lower < 0, right, (upper > 0) | (lower >= 0))

    def bend(self, lower: Array, upper: Array) -> Interval:
        if self.absolute:
            # The slope at 0 is neither side's, so the kink counts even at an end.
            return np.zeros(lower.shape), np.where((lower <= 0) & (upper >= 0), np.inf, 0.0)
        factor = self.exponent * (self.exponent - 1)
        ends = factor * np.array(Power(self.exponent - 2).image(lower, upper))
        low, high = outward(ends.min(axis=0), ends.max(axis=0), LOOSE, 0.0)
        pole = (lower < 0) & (upper > 0) & (self.exponent < 0)
        return np.where(pole, -np.inf, low), np.where(pole, np.inf, high)

    def preimage(self, x: Interval, y: Interval) -> Interval:
        branches = []
        for side, values in ((-x[1], -x[0]), (-y[1], -y[0]) if self._odd else y), (x, y):
            low, high = _monomial(*values, 1 / self.exponent, LOOSE)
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


class _Increasing(Function):
    """An increasing function whose second derivative has its extremes at the ends or ``peaks``."""

    def __init__(
        self,
        rules: tuple[Callable[[Array], Array], ...],
        domain: tuple[float, float] = Function.domain,
        values: tuple[float, float] = Function.domain,
        peaks: tuple[float, ...] = (),
    ) -> None:
        self._value, self._inverse, self._slope, self._second = rules
        self.domain, self._values, self._peaks = domain, values, peaks

    def value(self, x: Array) -> Array:
        return self._value(x)

    def slope(self, x: Array) -> Array:
        return self._slope(x)

    def image(self, lower: Array, upper: Array) -> Interval:
        low, high = outward(self._value(lower), self._value(upper))
        return np.maximum(low, self._values[0]), np.minimum(high, self._values[1])

    def bend(self, lower: Array, upper: Array) -> Interval:
        points = [lower, upper, *(np.clip(peak, lower, upper) for peak in self._peaks)]
        second = self._second(np.array(points))
        return outward(second.min(axis=0), second.max(axis=0), LOOSE, 0.0)

    def preimage(self, x: Interval, y: Interval) -> Interval:
        return outward(
            np.where(y[0] > self._values[0], self._inverse(y[0]), -np.inf),
            np.where(y[1] < self._values[1], self._inverse(y[1]), np.inf),
        )


class _Wave(Function):
    """The sine, or with ``crest=0`` the cosine."""

    def __init__(self, crest: float) -> None:
        self._crest = crest

    def value(self, x: Array) -> Array:
        return np.sin(x) if self._crest else np.cos(x)

    def slope(self, x: Array) -> Array:
        return np.cos(x) if self._crest else -np.sin(x)

    def image(self, lower: Array, upper: Array) -> Interval:
        def reaches(phase: float) -> Array:
            first, last = ((end - phase) / (2 * np.pi) for end in (lower, upper))
            first, last = outward(first, last, LOOSE, LOOSE)
            return np.ceil(first) <= last

        ends = self.value(np.array([lower, upper]))
        low, high = outward(ends.min(axis=0), ends.max(axis=0))
        return (
            np.where(reaches(self._crest + np.pi), -1.0, low),
            np.where(reaches(self._crest), 1.0, high),
        )

    def bend(self, lower: Array, upper: Array) -> Interval:
        low, high = self.image(lower, upper)
        return -high, -low


def _asinh_bend(x: Array) -> Array:
    """``-x / (1 + x**2)**1.5``, in a form that holds at infinity."""
    return -np.tanh(np.arcsinh(x)) * np.hypot(1, x) ** -2


_RIGHT_ANGLE = float(np.nextafter(np.pi / 2, 2))

SQUARE = Power(2.0)
FUNCTIONS: dict[str, Function] = {
    "abs": Power(1.0, absolute=True),
    "sqrt": Power(0.5),
    "sin": _Wave(np.pi / 2),
    "cos": _Wave(0.0),
    "exp": _Increasing((np.exp, np.log, np.exp, np.exp), values=(0.0, np.inf)),
    "log": _Increasing((np.log, np.exp, np.reciprocal, lambda x: -1 / x**2), domain=(0.0, np.inf)),
    "tanh": _Increasing(
        (
            np.tanh,
            np.arctanh,
            lambda x: np.cosh(x) ** -2,
            lambda x: -2 * np.tanh(x) / np.cosh(x) ** 2,
        ),
        values=(-1.0, 1.0),
        peaks=(-np.arctanh(3**-0.5), np.arctanh(3**-0.5)),
    ),
    "atan": _Increasing(
        (np.arctan, np.tan, lambda x: 1 / (1 + x**2), lambda x: -2 * x / (1 + x**2) ** 2),
        values=(-_RIGHT_ANGLE, _RIGHT_ANGLE),
        peaks=(-(3**-0.5), 3**-0.5),
    ),
    "asinh": _Increasing(
        (np.arcsinh, np.sinh, lambda x: 1 / np.hypot(1, x), _asinh_bend),
        peaks=(-(2**-0.5), 2**-0.5),
    ),
    "asin": _Increasing(
        (
            np.arcsin,
            np.sin,
            lambda x: ((1 - x) * (1 + x)) ** -0.5,
            lambda x: x * ((1 - x) * (1 + x)) ** -1.5,
        ),
        domain=(-1.0, 1.0),
        values=(-_RIGHT_ANGLE, _RIGHT_ANGLE),
    ),
}
