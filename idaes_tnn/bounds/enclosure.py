"""What is proven about a network's outputs over one box."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.bounds.monomials import monomials, substitute
from idaes_tnn.graph import Array
from idaes_tnn.maths.intervals import widen
from idaes_tnn.maths.rounding import EPS, TINY, UP, gamma


def cover(lower: Array, upper: Array) -> tuple[Array, Array]:
    """A centre and radius that cover the box. The radius is 0 exactly where the box is flat."""
    centre = np.where(lower == upper, lower, lower / 2 + upper / 2)
    radius = np.nextafter(np.maximum(upper - centre, centre - lower), np.inf)
    return centre, np.where(lower == upper, 0.0, radius)


@dataclass(frozen=True, eq=False)
class Enclosure:
    """For each ``x = centre + radius * t`` of the box, in exact arithmetic, the outputs ``y`` obey

    ``|y - sum(coefficients[m] * prod(t ** exponents[m]))| <= remainder``, which may be infinite,
    and ``lower <= y <= upper``.

    Row 0 of ``exponents`` is the constant, and every divisor of a monomial is a row too.
    ``sensitivity`` estimates how much each input's width adds to the remainder.
    """

    centre: Array
    radius: Array
    exponents: Array
    coefficients: Array
    remainder: Array
    lower: Array
    upper: Array
    sensitivity: Array

    def width_ratio(self, radius: Array) -> Array:
        """Each input's share of its width that a box inside this one keeps; 1 if it is fixed."""
        return np.divide(radius, self.radius, out=np.ones(len(radius)), where=self.radius > 0)

    def restrict(self, lower: ArrayLike, upper: ArrayLike) -> Enclosure:
        """The same polynomial and remainder, expanded about a box inside this one."""
        centre, radius = cover(np.asarray(lower, dtype=float), np.asarray(upper, dtype=float))
        shift = (centre - self.centre) / np.where(self.radius > 0, self.radius, np.inf)
        shrink = self.width_ratio(radius)
        table, rows = monomials(self.exponents), self.coefficients.T.copy()
        # A very thin input is in no monomial: the remainder covers its whole range.
        moved = substitute(rows, shift[table.variables], shrink[table.variables], table)
        coefficients, order = rows.T, table.order
        # By the binomial theorem, an old monomial's new terms sum in magnitude to at most `growth`.
        growth = max(1.0, float((np.abs(shift) + shrink).max(initial=0.0))) ** order
        share = moved * gamma(4 * order + 8) * growth
        remainder = (self.remainder + share * np.abs(self.coefficients).sum(axis=0)) * UP + TINY
        least = _least(self.exponents, coefficients, remainder)
        most = -_least(self.exponents, -coefficients, remainder)
        known = np.fmax(self.lower, least), np.fmin(self.upper, most)
        return Enclosure(
            centre,
            radius,
            self.exponents,
            coefficients,
            remainder,
            *known,
            self.sensitivity * shrink,
        )


def _least(exponents: Array, coefficients: Array, remainder: Array) -> Array:
    """A lower bound on each polynomial over [-1, 1], less its remainder.

    The monotonicity test: where a variable's linear term outweighs all else in its derivative, the
    least value is on a face, so that variable is put there. Other terms count at their worst.
    """
    sizes, linear = np.abs(coefficients), exponents.sum(axis=1) == 1
    used = exponents[:, exponents.any(axis=0)].astype(float)
    slopes = used[linear].T @ coefficients[linear]
    monotone = np.abs(slopes) > used[~linear].T @ sizes[~linear] * UP + TINY
    flipped = (used @ (monotone & (slopes > 0))) % 2
    terms = coefficients * (1 - 2 * flipped)
    worst = np.where((used % 2) @ ~monotone > 0, -sizes, np.minimum(terms, 0.0))
    total = np.where(used @ ~monotone > 0, worst, terms).sum(axis=0)
    return widen(total - (remainder + gamma(len(sizes)) * sizes.sum(axis=0)) * UP, total, EPS)[0]
