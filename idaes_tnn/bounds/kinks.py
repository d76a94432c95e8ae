"""Polynomials that approximate a ReLU across its kink, with proven errors."""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds.basis import CHEBYSHEV
from idaes_tnn.bounds.compiled import strict
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import EPS, TINY, UP, gamma

_MAX_DEGREE = 8
_GRID = 64  # steps in each half of [-1, 1]


def chord(centre: Array, radius: Array) -> tuple[Array, Array]:
    """As ``approximation.fit``: the line halfway between the chord and the kink."""
    kink = np.clip(-centre / radius, -1.0, 1.0)
    slope = (1 - kink) / 2
    sag = radius * slope * (1 + kink) / 2
    series = np.array([radius * slope - sag + np.maximum(centre - radius, 0.0), radius * slope])
    # Each of the three results is under ten roundings of numbers within radius + |centre|, and a
    # rounding is EPS / 2. Far below the kink all three are exactly 0.
    rounding = 16 * EPS * (radius + np.abs(centre)) * (centre + 2 * radius > 0)
    return series, sag + rounding + TINY


@strict
def curve(centre: Array, radius: Array, degree: int) -> tuple[Array, Array]:
    """The Chebyshev series, centred on the range of its residual. No kink gives no fit.

    On each side of the kink the residual curves as the series does, and ``|T[n]''|`` is at most
    ``n**2 (n**2 - 1) / 3``. So between neighbours on a grid of step ``h``, the kink among them,
    it passes their values by at most ``curvature * h**2 / 8``. The series need not be accurate,
    since its residual is measured. Horner's scheme rounds ``2 * degree`` times, and the kink, the
    residual, the centring and the scaling 8 times more, each by a share of ``size``.
    """
    degree = min(degree, _MAX_DEGREE)
    series, errors = np.zeros((degree + 1, len(centre))), np.empty(len(centre))
    for e in range(len(centre)):
        kink, errors[e] = -centre[e] / radius[e], np.inf
        if not abs(kink) < 1:
            continue
        angle, curvature, size = np.arccos(kink), 0.0, 2.0
        for n in range(1, degree + 1):
            term = np.sin((n + 1) * angle) / (n + 1) - 2 * kink * np.sin(n * angle) / n
            term = (term + (np.sin((n - 1) * angle) / (n - 1) if n > 1 else angle)) / np.pi
            curvature += abs(term) * n * n * (n * n - 1) / 3
            for m in range(n + 1):
                series[m, e] += CHEBYSHEV[m, n] * term
                size += abs(CHEBYSHEV[m, n] * term)
        least, most = np.inf, -np.inf
        for step in range(-_GRID - 1, _GRID + 1):
            t, value = kink if step < -_GRID else step / _GRID, 0.0
            for m in range(degree, -1, -1):
                value = value * t + series[m, e]
            residual = max(t - kink, 0.0) - value
            least, most = min(least, residual), max(most, residual)
        series[0, e] += (least + most) / 2
        for m in range(degree + 1):
            series[m, e] *= radius[e]
        error = (most - least) / 2 + curvature / (8 * _GRID**2) + gamma(8 * degree) * size
        errors[e] = radius[e] * error * UP + TINY
    return series, errors
