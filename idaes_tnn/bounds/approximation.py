"""Polynomials that approximate each elementwise function over an interval, with proven errors.

A smooth function is interpolated at Chebyshev points, and the series is cut where the total error
is least. The interpolant's error comes from Trefethen, Approximation Theory and Approximation
Practice: theorem 8.2 for a function analytic in an ellipse, and theorem 7.2 for one whose slope
has bounded variation. The library's ``exp``, ``log`` and their like are taken to be good to 16
units in the last place.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from idaes_tnn.bounds import kinks
from idaes_tnn.bounds.basis import CHEBYSHEV, MAX_ORDER
from idaes_tnn.bounds.compiled import gamma, strict
from idaes_tnn.bounds.rounding import EPS, widen
from idaes_tnn.graph import Array
from idaes_tnn.graph.functions import FUNCTIONS

_DEGREE = 24
_STEPS = np.arange(_DEGREE + 1)
_POINTS = np.cos(_STEPS * np.pi / _DEGREE)[:, None]
_HALVED = np.where(_STEPS % _DEGREE, 1.0, 0.5)
_ANGLES = np.outer(_STEPS, _STEPS) % (2 * _DEGREE) * np.pi / _DEGREE
_TO_SERIES = 2 / _DEGREE * np.outer(_HALVED, _HALVED) * np.cos(_ANGLES)  # symmetric
_LEBESGUE = 3.1  # 1 + 2 / pi * log(_DEGREE + 1), rounded up
_LIBRARY = 16 * EPS


class Fit(NamedTuple):
    """``|f(centre + radius * t) - sum(series[k] * t**k)| <= error`` for ``|t| <= 1``."""

    series: Array
    error: Array


class Rule(NamedTuple):
    value: Callable[[Array], Array]
    range: Callable[[Array, Array], tuple[Array, Array]]
    # Of a centre and a radius: bounds on the interpolant's error, and on the function's slope.
    remainder: Callable[[Array, Array], tuple[Array, Array]]


def _in_ellipse(largest: Array, major: Array, minor: Array | float, radius: Array) -> Array:
    rho = (major + minor) / radius
    return 4.1 * largest * rho**-_DEGREE / (rho - 1)


def _activation(height: float, constant: float, slope: float) -> Callable[..., tuple[Array, Array]]:
    """For ``|f(z)| <= constant + slope * |z|`` wherever ``|Im z| <= height``.

    Each activation's slope is at most 1.2 and varies by at most 2 in all, and by at most
    ``(3 + d) exp(-d)`` on one side of the origin, beyond a distance ``d``.
    """

    def remainder(centre: Array, radius: Array) -> tuple[Array, Array]:
        major = np.hypot(radius, height)
        analytic = _in_ellipse(constant + slope * (np.abs(centre) + major), major, height, radius)
        distance = np.maximum(np.abs(centre) - radius, 0.0)
        variation = radius * np.minimum(2.0, (3 + distance) * np.exp(-distance))
        return np.fmin(analytic, 4.1 / math.pi / (_DEGREE - 1) * variation), np.array(1.2)

    return remainder


def _exponential(centre: Array, radius: Array) -> tuple[Array, Array]:
    major = np.hypot(radius, 10.0)
    return _in_ellipse(np.exp(centre + major), major, 10.0, radius), np.exp(centre + radius)


def _wave(centre: Array, radius: Array) -> tuple[Array, Array]:
    return _in_ellipse(np.cosh(10.0), np.hypot(radius, 10.0), 10.0, radius), np.array(1.0)


def _power(exponent: float) -> Callable[..., tuple[Array, Array]]:
    """For a power below 1, or the logarithm as the power 0. The ellipse stops short of zero."""

    def remainder(centre: Array, radius: Array) -> tuple[Array, Array]:
        gap = np.abs(centre) * (1 - 8 * EPS) - radius * (1 + 8 * EPS)
        gap = np.where(gap > 1e-6 * radius, gap, np.nan)
        major = radius + 0.9 * gap
        near, far = 0.099 * gap, np.abs(centre) + major
        largest = np.maximum(near**exponent, far**exponent)
        if exponent == 0:
            largest = np.maximum(np.abs(np.log(near)), np.abs(np.log(far))) + 2
        minor = np.sqrt(0.9 * gap) * np.sqrt(major + radius)  # The product could overflow.
        return _in_ellipse(largest, major, minor, radius), gap ** (exponent - 1)

    return remainder


def _monotone(value: Callable[[Array], Array], least: float = -np.inf) -> Callable[..., tuple]:
    """The range over the part of an interval where the function is defined."""

    def span(lower: Array, upper: Array) -> tuple[Array, Array]:
        ends = value(np.maximum(lower, least)), value(np.maximum(upper, least))
        return widen(np.minimum(*ends), np.maximum(*ends), _LIBRARY)

    return span


def _valley(value: Callable[[Array], Array], at: float, depth: float) -> Callable[..., tuple]:
    """For a function that falls to no less than ``depth`` within 0.1% of ``at``, then rises."""

    def span(lower: Array, upper: Array) -> tuple[Array, Array]:
        ends = np.nan_to_num(value(lower), nan=0.0, posinf=np.inf), value(upper)
        inside = (lower < at + 1e-3 * abs(at)) & (upper > at - 1e-3 * abs(at))
        # The normal distribution's far tail is only good to about x**2 units in the last place.
        return widen(np.where(inside, depth, np.minimum(*ends)), np.maximum(*ends), 4096 * EPS)

    return span


def _reciprocal_range(lower: Array, upper: Array) -> tuple[Array, Array]:
    pole = (lower <= 0) & (upper >= 0)
    return widen(np.where(pole, -np.inf, 1 / upper), np.where(pole, np.inf, 1 / lower))


def _wave_range(value: Callable[[Array], Array], peak: float) -> Callable[..., tuple]:
    def span(lower: Array, upper: Array) -> tuple[Array, Array]:
        first, last = ((end - peak) / (2 * math.pi) for end in (lower, upper))
        first, last = widen(first - 1e-9, last + 1e-9, 1e-12)
        ends = value(lower), value(upper)
        least = np.where(np.ceil(first - 0.5) <= last - 0.5, -1.0, np.minimum(*ends) - _LIBRARY)
        return least, np.where(np.ceil(first) <= last, 1.0, np.maximum(*ends) + _LIBRARY)

    return span


def _inverse_root(x: Array) -> Array:
    return 1 / np.sqrt(x)


def _rule(name: str, span: Callable[..., Callable], remainder: Callable, *arguments: float) -> Rule:
    value = FUNCTIONS[name].value
    return Rule(value, span(value, *arguments), remainder)


# Where |Im z| <= 2.5, |1 + exp(-z)| >= sin(2.5), so the sigmoid is below 1.68; and the normal
# distribution function is below 1 + 2.5 * exp(2.5**2 / 2) / sqrt(2 pi) < 24.
RULES: dict[str, Rule] = {
    "relu": _rule("relu", _monotone, _activation(0.0, 0.0, 0.0)),
    "gelu": _rule("gelu", _valley, _activation(2.5, 0.0, 24.0), -0.75179, -0.169972),
    "silu": _rule("silu", _valley, _activation(2.5, 0.0, 1.68), -1.27846, -0.278465),
    "tanh": _rule("tanh", _monotone, _activation(1.25, 4.4, 0.0)),
    "sigmoid": _rule("sigmoid", _monotone, _activation(2.5, 1.68, 0.0)),
    "softplus": _rule("softplus", _monotone, _activation(2.5, 0.7, 1.68)),
    "exp": _rule("exp", _monotone, _exponential),
    "log": _rule("log", _monotone, _power(0.0), 0.0),
    "sqrt": _rule("sqrt", _monotone, _power(0.5), 0.0),
    "reciprocal": Rule(np.reciprocal, _reciprocal_range, _power(-1.0)),
    "square": _rule("square", _valley, lambda c, r: (0 * r, 2 * (np.abs(c) + r)), 0.0, 0.0),
    "sin": _rule("sin", _wave_range, _wave, math.pi / 2),
    "cos": _rule("cos", _wave_range, _wave, 0.0),
    "inverse_root": Rule(_inverse_root, _monotone(_inverse_root, 0.0), _power(-0.5)),
}


def fit(name: str, centre: Array, radius: Array, noise: Array, degree: int) -> Fit:
    """A polynomial of at most this degree, for flat arrays of intervals.

    ``noise`` is the error of the argument as a share of the radius. Curvature multiplies it, so
    a noisy argument gets a lower degree. The error is NaN where the function has a pole nearby.
    """
    if name == "relu":
        return Fit(*kinks.chord(centre, radius))
    rule = RULES[name]
    error, slope = rule.remainder(centre, radius)
    # The points themselves are rounded, which moves the values by the slope.
    wobble = 8 * EPS * slope * (np.abs(centre) + radius)
    values = rule.value(centre + radius * _POINTS)
    return Fit(*_interpolate(values, error, wobble, noise, min(degree, MAX_ORDER)))


@strict
def _interpolate(
    values: Array, remainder: Array, wobble: Array, noise: Array, degree: int
) -> tuple[Array, Array]:
    count = values.shape[1]
    powers, errors, top = np.zeros((degree + 1, count)), np.empty(count), 1
    series, tails = np.empty(_DEGREE + 1), np.zeros(_DEGREE + 1)
    for e in range(count):
        base, largest, spread = values[_DEGREE // 2, e], 0.0, 0.0
        for j in range(_DEGREE + 1):
            largest = max(largest, abs(values[j, e]))
            spread = max(spread, abs(values[j, e] - base))
            series[j] = 0.0
        for j in range(_DEGREE + 1):
            for k in range(_DEGREE + 1):
                series[k] += _TO_SERIES[j, k] * (values[j, e] - base)
        series[0] += base
        error = remainder[e] + (_LEBESGUE + 1) * (_LIBRARY * largest + wobble[e])
        error += 2 * (_DEGREE + 1) * gamma(_DEGREE + 17) * spread
        for k in range(_DEGREE - 1, 0, -1):
            tails[k] = tails[k + 1] + abs(series[k + 1])
        # A term is not worth its products if it is far below the error that is there anyway.
        floor = 0.01 * (tails[degree] + error + noise[e] * abs(series[1]))
        chosen, least, bend = 1, max(tails[1], floor), 0.0
        for k in range(2, degree + 1):
            bend += k * k * abs(series[k])
            if max(tails[k], floor) + noise[e] * bend < least:
                chosen, least = k, max(tails[k], floor) + noise[e] * bend
        for k in range(chosen + 1):
            for m in range(k + 1):
                powers[m, e] += CHEBYSHEV[m, k] * series[k]
                error += gamma(chosen + 1) * abs(CHEBYSHEV[m, k] * series[k])
        errors[e], top = error + tails[chosen], max(top, chosen)
    return powers[: top + 1], errors
