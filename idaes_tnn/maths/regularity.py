"""How smooth a function is about an interval, which limits the error of its interpolants."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from idaes_tnn.maths import Array
from idaes_tnn.maths.rounding import EPS


class Regularity(NamedTuple):
    """Facts about ``f`` on ``centre ± radius``. Infinity or NaN claims nothing.

    ``f`` is analytic, with ``|f| <= largest``, in the complex ellipse that has the interval's ends
    as its foci and the semi-axes ``major`` and ``minor``.
    """

    lipschitz: Array | float  # at least |f'| on the interval
    major: Array | float
    minor: Array | float
    largest: Array | float
    variation: Array | float = np.inf  # at least the total variation of f' on the interval


RegularityRule = Callable[[Array, Array], Regularity]  # of a centre and a radius


def activation(lipschitz: float, height: float, constant: float, growth: float) -> RegularityRule:
    """For ``|f(z)| <= constant + growth * |z|`` wherever ``|Im z| <= height``.

    ``f'`` must vary by at most 2 in all, and by at most ``(3 + d) exp(-d)`` on one side of the
    origin, beyond a distance ``d``.
    """

    def about(centre: Array, radius: Array) -> Regularity:
        major, distance = np.hypot(radius, height), np.maximum(np.abs(centre) - radius, 0.0)
        largest = constant + growth * (np.abs(centre) + major)
        variation = np.minimum(2.0, (3 + distance) * np.exp(-distance))
        return Regularity(lipschitz, major, height, largest, variation)

    return about


def exponential(centre: Array, radius: Array) -> Regularity:
    major = np.hypot(radius, 10.0)
    return Regularity(np.exp(centre + radius), major, 10.0, np.exp(centre + major))


def wave(centre: Array, radius: Array) -> Regularity:
    return Regularity(1.0, np.hypot(radius, 10.0), 10.0, np.cosh(10.0))


def square(centre: Array, radius: Array) -> Regularity:
    major = 101**0.5 * radius
    return Regularity(2 * (abs(centre) + radius), major, 10 * radius, (abs(centre) + major) ** 2)


def power(exponent: float) -> RegularityRule:
    """For a power in [-1, 1), or the logarithm as the power 0. The ellipse stops short of zero."""

    def about(centre: Array, radius: Array) -> Regularity:
        gap = np.abs(centre) * (1 - 8 * EPS) - radius * (1 + 8 * EPS)
        gap = np.where(gap > 1e-6 * radius, gap, np.nan)
        major = radius + 0.9 * gap
        near, far = 0.099 * gap, np.abs(centre) + major
        largest = np.maximum(near**exponent, far**exponent)
        if exponent == 0:  # The imaginary part is below pi / 2.
            largest = np.maximum(np.abs(np.log(near)), np.abs(np.log(far))) + 2
        minor = np.sqrt(0.9 * gap) * np.sqrt(major + radius)  # The product could overflow.
        return Regularity(gap ** (exponent - 1), major, minor, largest)

    return about
