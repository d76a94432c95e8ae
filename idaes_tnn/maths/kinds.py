"""The record of a function of one variable, and its kinds, by where it rises and falls.

Every interval that a method returns is an enclosure, for arguments in the function's domain.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol

import numpy as np

from idaes_tnn.maths import Array
from idaes_tnn.maths.intervals import HUGE, Interval, outward
from idaes_tnn.maths.recorder import Recorder, Slots
from idaes_tnn.maths.regularity import RegularityRule
from idaes_tnn.maths.rounding import EPS, FORMULA_ERROR, LIBRARY, UNDERFLOW
from idaes_tnn.maths.signs import Signs

Map = Callable[[Array], Array]
Term = Any  # a number of whatever kind the primitives work on


class Primitives(Protocol):
    """What a formula may call, besides arithmetic. Pyomo has only the first five."""

    exp: Callable[[Term], Term]
    log: Callable[[Term], Term]
    sqrt: Callable[[Term], Term]
    sin: Callable[[Term], Term]
    cos: Callable[[Term], Term]
    ndtr: Callable[[Term], Term]
    maximum: Callable[[Term, float], Term]


def _missing(*arguments: object) -> Term:
    raise NotImplementedError("A function in a graph needs a regularity, a lowering and a formula.")


@dataclass(frozen=True, eq=False)
class Function(ABC):
    """All that is known of one function. The defaults claim nothing, or are tested."""

    value: Map
    derivative: Map
    second_derivative: Map
    _: KW_ONLY
    regularity: RegularityRule = _missing
    lowering: Callable[[Recorder, Slots], Slots] = _missing
    formula: Callable[[Primitives, Term], Term] = _missing
    # If ``formula`` takes an exponential that the value does not need: the multiple of x in it,
    # and a formula in x and s = softplus(multiple * x), in which no exponential exceeds 1.
    without_overflow: tuple[float, Callable[[Primitives, Term, Term], Term]] | None = None
    domain: tuple[float, float] = (-np.inf, np.inf)
    codomain: tuple[float, float] = (-np.inf, np.inf)
    keeps_sign: bool = False  # whether f(x) has the sign of x
    # ``value(x)`` errs by at most ``LIBRARY * |f(x)| + tail_error * |x| + UNDERFLOW``.
    tail_error: float = 0.0
    # With a kink at 0: the name of a smooth g such that ``w * g(x / w)`` tends to f with w.
    smoothed: str | None = None

    @property
    def kinked(self) -> bool:
        return self.smoothed is not None

    @abstractmethod
    def range(self, lower: Array, upper: Array) -> Interval:
        """The values over the part of an interval where the function is defined."""

    @abstractmethod
    def slope_signs(self, x: Signs) -> Signs:
        """The signs of its secants' slopes between arguments of these signs."""

    def signs(self, x: Signs) -> Signs:
        return x if self.keeps_sign else Signs.full(x.shape, True, self.codomain[0] < 0)

    def curvature(self, lower: Array, upper: Array) -> Interval:
        """The second derivative over an interval, which shows where it is convex or concave."""
        return np.full(lower.shape, -np.inf), np.full(lower.shape, np.inf)

    def preimage(self, x: Interval, y: Interval) -> Interval:
        """The points of ``x`` whose value is in ``y``."""
        return x

    def _between(self, a: Array, b: Array, share: float = LIBRARY) -> Interval:
        low, high = outward(np.minimum(a, b), np.maximum(a, b), share)
        return np.maximum(low, self.codomain[0]), np.minimum(high, self.codomain[1])


@dataclass(frozen=True, eq=False, kw_only=True)
class Monotone(Function):
    rises: bool = True
    inverse: Map | None = None  # of one that rises
    peaks: tuple[float, ...] | None = None  # all the local extremes of the second derivative

    def range(self, lower: Array, upper: Array) -> Interval:
        first, last = (self.value(np.maximum(end, self.domain[0])) for end in (lower, upper))
        return self._between(first, last)

    def slope_signs(self, x: Signs) -> Signs:
        return Signs.full(x.shape, self.rises, not self.rises)

    def curvature(self, lower: Array, upper: Array) -> Interval:
        if self.peaks is None:
            return super().curvature(lower, upper)
        points = np.array([lower, upper, *(np.clip(peak, lower, upper) for peak in self.peaks)])
        second = self.second_derivative(points)
        # What underflows keeps only its sign, so it lies between 0 and that side's allowance.
        second = second * (abs(second) >= UNDERFLOW / 2)
        lost = np.copysign(UNDERFLOW, second) * (points != 0)
        ends = np.array([second, second + lost])
        return outward(ends.min(axis=(0, 1)), ends.max(axis=(0, 1)), FORMULA_ERROR, 0.0)

    def preimage(self, x: Interval, y: Interval) -> Interval:
        if self.inverse is None:
            return x
        low = np.where(y[0] > self.codomain[0], self.inverse(y[0]), -np.inf)
        return outward(low, np.where(y[1] < self.codomain[1], self.inverse(y[1]), np.inf), LIBRARY)


class Ramp(Monotone):
    """One that rises, and whose values are not rounded."""

    def range(self, lower: Array, upper: Array) -> Interval:
        return self.value(lower), self.value(upper)


@dataclass(frozen=True, eq=False, kw_only=True)
class Valley(Function):
    """It falls to no less than ``codomain[0]`` within 0.1% of ``bottom``, and then rises."""

    bottom: float
    codomain: tuple[float, float] = field()  # no default, as ``range`` needs the least value

    def range(self, lower: Array, upper: Array) -> Interval:
        # Until it underflows, the normal distribution's tail errs by under 3,000 EPS of itself.
        ends = self.value(np.maximum(lower, -HUGE)), self.value(np.maximum(upper, -HUGE))
        low, high = self._between(*ends, 4096 * EPS)
        near = 1e-3 * abs(self.bottom)
        inside = (lower < self.bottom + near) & (upper > self.bottom - near)
        return np.where(inside, self.codomain[0], low), high

    def slope_signs(self, x: Signs) -> Signs:
        return Signs(x.plus | (self.bottom < 0), x.minus | (self.bottom > 0))


@dataclass(frozen=True, eq=False, kw_only=True)
class Wave(Function):
    """A sine, shifted to be 1 at ``crest``."""

    crest: float
    codomain: tuple[float, float] = (-1.0, 1.0)

    def range(self, lower: Array, upper: Array) -> Interval:
        def reaches(phase: float) -> Array:
            first, last = ((end - phase) / (2 * np.pi) for end in (lower, upper))
            first, last = outward(first, last, FORMULA_ERROR, FORMULA_ERROR)
            return np.ceil(first) <= last

        low, high = self._between(self.value(lower), self.value(upper))
        trough, crest = reaches(self.crest + np.pi), reaches(self.crest)
        return np.where(trough, -1.0, low), np.where(crest, 1.0, high)

    def slope_signs(self, x: Signs) -> Signs:
        return Signs.full(x.shape, True, True)

    def curvature(self, lower: Array, upper: Array) -> Interval:
        low, high = self.range(lower, upper)
        return -high, -low


class Hyperbola(Function):
    """It falls on each side of a pole at 0, where it jumps up."""

    def range(self, lower: Array, upper: Array) -> Interval:
        pole = (lower <= 0) & (upper >= 0)
        low, high = outward(self.value(upper), self.value(lower), LIBRARY)
        return np.where(pole, -np.inf, low), np.where(pole, np.inf, high)

    def slope_signs(self, x: Signs) -> Signs:
        return Signs.full(x.shape, x.plus & x.minus, True)
