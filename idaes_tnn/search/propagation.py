"""Shrinks a box by interval arithmetic, forward and backward, without losing a feasible point."""

from __future__ import annotations

import numpy as np
from scipy.sparse import vstack

from idaes_tnn.graph import Array
from idaes_tnn.maths.intervals import Interval, divide, multiply, outward
from idaes_tnn.maths.rounding import EPS
from idaes_tnn.search.problem import Problem


class Propagator:
    """Interval propagation through a problem's rows, products and functions."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        limits = np.concatenate([problem.row_upper, -problem.row_lower])
        finite = np.flatnonzero(np.isfinite(limits))
        rows = vstack([problem.matrix, -problem.matrix], format="csr")[finite].tocoo()
        self._row, self._column, self._value = rows.row, rows.col, rows.data
        self._limit = limits[finite]
        # As `gamma`, for each row. Its spare half covers the one rounding of the row's entries.
        self._rounding = (np.bincount(self._row, minlength=len(finite)) + 4) * EPS
        self._positive = self._value > 0

    def tighten(self, lower: Array, upper: Array, rounds: int = 4) -> bool:
        """Shrink the box in place. False is a proof that it holds no feasible point."""
        with np.errstate(all="ignore"):
            for _ in range(rounds):
                width, ends = upper - lower, np.isinf(lower).sum() + np.isinf(upper).sum()
                self._rows(lower, upper)
                if (lower > upper).any() or not self._nonlinear(lower, upper):
                    return False
                settled = ends == np.isinf(lower).sum() + np.isinf(upper).sum()
                if settled and not (upper - lower < 0.8 * width).any():
                    break
        return True

    def _rows(self, lower: Array, upper: Array) -> None:
        """In ``a @ x <= limit``, a term is at most the limit less the least of the others."""
        row, column, positive, count = self._row, self._column, self._positive, len(self._limit)
        least = self._value * np.where(positive, lower[column], upper[column])
        unbounded = ~np.isfinite(least)
        least[unbounded] = 0.0
        size = np.bincount(row, abs(least), count) + abs(self._limit)
        room = self._limit - np.bincount(row, least, count) + self._rounding * size
        end = (room[row] + least) / self._value
        end[np.bincount(row, unbounded, count)[row] > unbounded] = np.nan
        low, high = outward(end, end, 2 * EPS, 0.0)
        np.fmin.at(upper, column[positive], high[positive])
        np.fmax.at(lower, column[~positive], low[~positive])
        integer = self._problem.integer
        lower[integer], upper[integer] = np.ceil(lower[integer]), np.floor(upper[integer])

    def _nonlinear(self, lower: Array, upper: Array) -> bool:
        def at(columns: Array) -> Interval:
            return lower[columns], upper[columns]

        def intersect(columns: Array, interval: Interval) -> None:
            np.fmax.at(lower, columns, interval[0])
            np.fmin.at(upper, columns, interval[1])

        for terms in self._problem.terms:
            function, x, y = terms.function, terms.arguments, terms.results
            lower[x] = np.maximum(lower[x], function.domain[0])
            upper[x] = np.minimum(upper[x], function.domain[1])
            intersect(y, function.range(*at(x)))
            intersect(x, function.preimage(at(x), at(y)))
        z, x, y = self._problem.products
        if len(z):
            intersect(z, multiply(at(x), at(y)))
            factors, others = np.concatenate([x, y]), np.concatenate([y, x])
            intersect(factors, divide(at(np.concatenate([z, z])), at(others)))
        # Ends only move inward, so an interval that became empty on the way is still empty.
        return not (lower > upper).any()
