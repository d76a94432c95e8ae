"""The allowances that make float64 results rigorous, and interval arithmetic that uses them."""

from __future__ import annotations

import numpy as np

from idaes_tnn.graph import Array

EPS = 2.0**-52
# Sums and products of non-negative error terms are multiplied by this.
UP = 1 + 1e-9
# Covers underflow, even of squares, and keeps every divisor positive.
TINY = 1e-100


def gamma(terms: int) -> float:
    """A sum of ``terms`` products is off by at most this share of the sum of their magnitudes.

    It holds in any order of summation (Higham, Accuracy and Stability of Numerical Algorithms,
    section 3.1), with a factor of two and a few further operations to spare.
    """
    return (terms + 4) * EPS


def middle(lower: Array, upper: Array) -> tuple[Array, Array]:
    """A centre and a positive radius that cover the interval."""
    centre = lower / 2 + upper / 2
    return centre, np.maximum(upper - centre, centre - lower) * (1 + 4 * EPS) + TINY


def widen(lower: Array, upper: Array, share: float = 2 * EPS) -> tuple[Array, Array]:
    """Allow for a relative error in each end."""
    return lower - share * np.abs(lower) - TINY, upper + share * np.abs(upper) + TINY


def around(centre: Array, radius: Array) -> tuple[Array, Array]:
    """An interval that covers ``centre ± radius``."""
    return widen(centre - radius * UP, centre + radius * UP)


def interval_product(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    corners = np.array([x * y for x in a for y in b])
    return widen(corners.min(axis=0), corners.max(axis=0))


def interval_matmul(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    (left, left_radius), (right, right_radius) = middle(*a), middle(*b)
    reach = np.abs(right) + right_radius
    slack = left_radius + gamma(left.shape[-1]) * np.abs(left)
    return around(left @ right, slack @ reach + np.abs(left) @ right_radius)
