"""Interval arithmetic, rounded outward.

Callers silence NumPy's floating-point warnings: infinities are ordinary values here, and a NaN
end means that nothing is known.
"""

from __future__ import annotations

import numpy as np

from idaes_tnn.maths import Array
from idaes_tnn.maths.rounding import EPS, TINY, UNDERFLOW, UP, gamma

Interval = tuple[Array, Array]

HUGE = 1e300


def widen(lower: Array, upper: Array, share: float = 2 * EPS, tiny: float = TINY) -> Interval:
    """Allow for a relative and an absolute error in each end. An end that overflowed gives NaN."""
    return lower - share * abs(lower) - tiny, upper + share * abs(upper) + tiny


def outward(
    lower: Array, upper: Array, share: float = 8 * EPS, tiny: float = UNDERFLOW
) -> Interval:
    """As ``widen``, for ends made by one operation, whose overflow shows that they are huge."""
    return widen(np.minimum(lower, HUGE), np.maximum(upper, -HUGE), share, tiny)


def known(lower: Array, upper: Array) -> Interval:
    """Infinity in place of an end that overflowed or is NaN."""
    return np.where(lower < np.inf, lower, -np.inf), np.where(upper > -np.inf, upper, np.inf)


def middle(lower: Array, upper: Array) -> tuple[Array, Array]:
    """A centre and a positive radius that cover the interval."""
    centre = lower / 2 + upper / 2
    return centre, np.maximum(upper - centre, centre - lower) * (1 + 4 * EPS) + TINY


def around(centre: Array, radius: Array) -> Interval:
    """An interval that covers ``centre ± radius``."""
    return widen(centre - radius * UP, centre + radius * UP)


def meet(a: Interval, b: Interval) -> Interval:
    return np.fmax(a[0], b[0]), np.fmin(a[1], b[1])


def add(a: Interval, b: Interval) -> Interval:
    return widen(a[0] + b[0], a[1] + b[1])


def subtract(a: Interval, b: Interval) -> Interval:
    return add(a, (-b[1], -b[0]))


def multiply(a: Interval, b: Interval) -> Interval:
    """An interval that holds every product. Zero times infinity is zero, and stays exact."""
    corners = np.array([x * y for x in a for y in b])
    zeros = [[end == 0 for end in factor] for factor in (a, b)]
    zero = np.array([x | y for x in zeros[0] for y in zeros[1]])
    low, high = (np.where(zero, 0.0, end) for end in outward(corners, corners))
    return low.min(axis=0), high.max(axis=0)


def divide(a: Interval, b: Interval) -> Interval:
    """An interval that holds every x with ``x * b == a``."""
    apart = (a[0] > 0) | (a[1] < 0)
    signed = (b[0] > 0) | (b[1] < 0) | (apart & ((b[0] == 0) | (b[1] == 0)))
    inverse = outward(
        np.where(b[1] == 0, -np.inf, 1 / b[1]), np.where(b[0] == 0, np.inf, 1 / b[0]), tiny=0.0
    )
    low, high = multiply(a, inverse)
    return np.where(signed, low, -np.inf), np.where(signed, high, np.inf)


def total(x: Interval) -> Interval:
    """The sum over the last axis."""
    low, high = widen(*x, gamma(x[0].shape[-1]))
    return known(low.sum(-1), high.sum(-1))


def matmul(a: Interval, b: Interval) -> Interval:
    """``a @ b`` by midpoints and radii, for finite intervals."""
    (left, left_radius), (right, right_radius) = middle(*a), middle(*b)
    reach = np.abs(right) + right_radius
    slack = left_radius + gamma(left.shape[-1]) * np.abs(left)
    return around(left @ right, slack @ reach + np.abs(left) @ right_radius)


def linear(x: Interval, matrix: Array) -> Interval:
    """``x @ matrix``. An endless entry of ``x`` spoils only the columns that weigh it."""
    free = ~np.isfinite(x[1] - x[0])
    low, high = matmul((np.where(free, 0, x[0]), np.where(free, 0, x[1])), (matrix, matrix))
    if free.any():
        reached = (free * 1.0) @ (matrix != 0) > 0
        low, high = np.where(reached, -np.inf, low), np.where(reached, np.inf, high)
    return low, high


def log_sum(x: Interval, mask: Array) -> Interval:
    """The log-sum-exp of the unmasked entries of each row, keeping the axis."""
    low, high = (np.logaddexp.reduce(np.where(mask, end, -np.inf), -1) for end in _slack(x))
    return _slack((low[..., None], high[..., None]))


def log_sum_of_others(x: Interval, mask: Array) -> Interval:
    """For each entry, the log-sum-exp of the other unmasked entries of its row."""

    def others(end: Array) -> Array:
        edge = np.full((*end.shape[:-1], 1), -np.inf)
        padded = np.concatenate([edge, np.where(mask, end, -np.inf), edge], -1)
        before = np.logaddexp.accumulate(padded, -1)[..., :-2]
        return np.logaddexp(before, np.logaddexp.accumulate(padded[..., ::-1], -1)[..., -3::-1])

    low, high = _slack(x)
    return _slack((others(low), others(high)))


def _slack(x: Interval) -> Interval:
    """Allow for the rounding of a chain of ``logaddexp``."""
    share = 16 * gamma(x[0].shape[-1])
    return known(*widen(*x, share, share))
