"""Polynomials that approximate each elementwise function over an interval, with proven errors.

A smooth function is interpolated at Chebyshev points, and the series is cut where the total error
is least. The interpolant's error comes from Trefethen, Approximation Theory and Approximation
Practice: theorem 8.2 for a function analytic in an ellipse, and theorem 7.2 for one whose slope
has bounded variation.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from idaes_tnn.bounds import kinks
from idaes_tnn.bounds.basis import CHEBYSHEV, MAX_ORDER
from idaes_tnn.bounds.compiled import strict
from idaes_tnn.graph import Array
from idaes_tnn.maths.functions import FUNCTIONS, INVERSE_ROOT
from idaes_tnn.maths.regularity import Regularity
from idaes_tnn.maths.rounding import EPS, LIBRARY, TINY, gamma

_DEGREE = 24
_STEPS = np.arange(_DEGREE + 1)
_POINTS = np.cos(_STEPS * np.pi / _DEGREE)[:, None]
_HALVED = np.where(_STEPS % _DEGREE, 1.0, 0.5)
_ANGLES = np.outer(_STEPS, _STEPS) % (2 * _DEGREE) * np.pi / _DEGREE
_TO_SERIES = 2 / _DEGREE * np.outer(_HALVED, _HALVED) * np.cos(_ANGLES)  # symmetric
_LEBESGUE = 3.1  # 1 + 2 / pi * log(_DEGREE + 1), rounded up


class Fit(NamedTuple):
    """``|f(centre + radius * t) - sum(series[k] * t**k)| <= error`` for ``|t| <= 1``."""

    series: Array
    error: Array


RULES = FUNCTIONS | {"inverse_root": INVERSE_ROOT}


def interpolation_error(f: Regularity, radius: Array) -> Array:
    """The lesser of the two theorems' bounds. Their factor of 4 is raised to cover rounding."""
    rho = (f.major + f.minor) / radius
    analytic = 4.1 * f.largest * rho**-_DEGREE / (rho - 1)
    return np.fmin(analytic, 4.1 / math.pi / (_DEGREE - 1) * radius * f.variation)


def fit(name: str, centre: Array, radius: Array, uncertainty: Array, degree: int) -> Fit:
    """A polynomial of at most this degree, for flat arrays of intervals.

    ``uncertainty`` is the argument's remainder as a share of the radius. Curvature multiplies it,
    so a large one gets a lower degree. The error is NaN where the function has a pole nearby.
    """
    if name == "relu":
        return Fit(*kinks.chord(centre, radius))
    function = RULES[name]
    about = function.regularity(centre, radius)
    error = interpolation_error(about, radius)
    # The points themselves are rounded, which moves the values by the slope.
    reach = np.abs(centre) + radius
    sample_error = (8 * EPS * about.lipschitz + function.tail_error) * reach + TINY
    values = function.value(centre + radius * _POINTS)
    return Fit(*_interpolate(values, error, sample_error, uncertainty, min(degree, MAX_ORDER)))


@strict
def _interpolate(
    values: Array, remainder: Array, sample_error: Array, uncertainty: Array, degree: int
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
        error = remainder[e] + (_LEBESGUE + 1) * (LIBRARY * largest + sample_error[e])
        error += 2 * (_DEGREE + 1) * gamma(_DEGREE + 17) * spread
        for k in range(_DEGREE - 1, 0, -1):
            tails[k] = tails[k + 1] + abs(series[k + 1])
        # A term is not worth its products if it is far below the error that is there anyway.
        floor = 0.01 * (tails[degree] + error + uncertainty[e] * abs(series[1]))
        chosen, least, curvature = 1, max(tails[1], floor), 0.0
        for k in range(2, degree + 1):
            curvature += k * k * abs(series[k])
            if max(tails[k], floor) + uncertainty[e] * curvature < least:
                chosen, least = k, max(tails[k], floor) + uncertainty[e] * curvature
        for k in range(chosen + 1):
            for m in range(k + 1):
                powers[m, e] += CHEBYSHEV[m, k] * series[k]
                error += gamma(chosen + 1) * abs(CHEBYSHEV[m, k] * series[k])
        errors[e], top = error + tails[chosen], max(top, chosen)
    return powers[: top + 1], errors
