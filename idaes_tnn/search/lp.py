"""Linear programs whose bounds do not rest on the solver.

HiGHS only proposes multipliers. Any multipliers give a valid bound by weak duality, and it is
recomputed here with rounding allowed for (Neumaier and Shcherbina's method).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import highspy
import numpy as np

from idaes_tnn.common.highs import new_highs, run_highs
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import EPS, FORMULA_ERROR

_NEGLIGIBLE = 1e-9
_OPTIONS: dict[str, str | float] = {
    "solver": "simplex",
    "simplex_scale_strategy": 0,
    "small_matrix_value": 1e-12,
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
    "simplex_iteration_limit": 50_000,
}


@dataclass(frozen=True)
class LinearRows:
    """``lower <= A @ x <= upper``, with A's entries sorted by row.

    A row may be wrong by one rounding of each of its terms, per term: that is allowed for.
    """

    row: Array
    column: Array
    value: Array
    lower: Array
    upper: Array

    @staticmethod
    def dense(columns: Array, values: Array, lower: Array, upper: Array) -> LinearRows:
        """Rows of equal length. One that is not finite says nothing, and nor does a NaN limit."""
        usable = np.asarray(np.isfinite(values).all(axis=1))
        return LinearRows(
            np.arange(len(values)).repeat(values.shape[1]),
            columns.ravel(),
            np.where(usable[:, None], values, 0.0).ravel(),
            np.where(usable & np.isfinite(lower), lower, -np.inf),
            np.where(usable & np.isfinite(upper), upper, np.inf),
        )

    @staticmethod
    def stack(parts: list[LinearRows]) -> LinearRows:
        starts = np.cumsum([0] + [len(part.lower) for part in parts])
        return LinearRows(
            np.concatenate([part.row + start for part, start in zip(parts, starts)]),
            np.concatenate([part.column for part in parts]),
            np.concatenate([part.value for part in parts]),
            np.concatenate([part.lower for part in parts]),
            np.concatenate([part.upper for part in parts]),
        )


@dataclass(frozen=True)
class Solution:
    """What an LP proved. ``bound`` is infinite for a proof of infeasibility."""

    bound: float
    lower: Array  # a box that holds every feasible point
    upper: Array
    rigorous: bool = True  # unless an unbounded column's reduced cost was taken to be zero
    point: Array | None = None  # this and the prices only guide heuristics
    column_prices: Array | None = None
    duals: Array | None = None  # positive at a row's lower limit
    conflict: Array | None = None  # the rows that a proof of infeasibility uses


class LinearSolver:
    """Minimises one column over rows and a box."""

    def __init__(self, time_limit: float = math.inf) -> None:
        self._highs = new_highs(**_OPTIONS, time_limit=time_limit)

    def minimise(
        self, column: int, rows: LinearRows, lower: Array, upper: Array, sign: float = 1.0
    ) -> Solution:
        """A lower bound on ``sign * x[column]``."""
        with np.errstate(all="ignore"):
            lp = _ScaledLP(rows, lower, upper)
            cost = np.zeros(len(lower))
            cost[column] = sign
            if lp.violated.any():
                return Solution(math.inf, lower, upper, conflict=lp.violated)
            status = self._run(lp, cost)
            if status == highspy.HighsModelStatus.kInfeasible:
                ray = np.array(self._highs.getDualRay()[2])  # type: ignore[attr-defined]
                if ray.shape == lp.row_lower.shape and ray.any():
                    excess, _, _, rigorous = lp.dual_bound(0 * cost, ray / abs(ray).max())
                    if excess > 0:
                        conflict = abs(ray) > _NEGLIGIBLE * abs(ray).max()
                        return Solution(math.inf, lower, upper, rigorous, conflict=conflict)
                # Where the ray is no proof, a wider LP still gives multipliers and a point.
                status = self._run(lp, cost, 1e-6)
            if status != highspy.HighsModelStatus.kOptimal:
                return Solution(-math.inf, lower, upper)
            found = self._highs.getSolution()
            return lp.solution(column, cost, np.array(found.col_value), np.array(found.row_dual))

    def _run(self, lp: _ScaledLP, cost: Array, slack: float = 0.0) -> highspy.HighsModelStatus:
        count = len(lp.row_lower)
        passed = self._highs.passModel(
            *(len(cost), count, len(lp.value), 2, 1, 0.0),  # by rows, minimise, no offset
            *(cost, lp.low, lp.high, lp.row_lower - slack, lp.row_upper + slack),
            np.searchsorted(lp.row, np.arange(count)).astype(np.int32),
            *(lp.column.astype(np.int32), lp.value, np.zeros(len(cost), np.int32)),
        )
        if passed == highspy.HighsStatus.kError:
            return highspy.HighsModelStatus.kModelError
        return run_highs(self._highs)


class _ScaledLP:
    """A relaxation of the LP in u, where ``x = centre + scale * u``, with rows of unit size."""

    def __init__(self, rows: LinearRows, lower: Array, upper: Array) -> None:
        self.lower, self.upper = lower, upper
        below, above = lower > -1e100, upper < 1e100
        self.bounded = bounded = below & above
        end = np.where(below, lower, np.where(above, upper, 0.0))
        self.centre = centre = np.where(bounded, (lower + upper) / 2, end)
        radius = np.maximum(upper - centre, centre - lower) * (1 + 2 * EPS)
        self.scale = np.where(bounded, radius, np.maximum(abs(end), 1.0))
        self.low = np.where(below, -1.0 * bounded, -np.inf)
        self.high = np.where(above, 1.0 * bounded, np.inf)

        row, column, count = rows.row, rows.column, len(rows.lower)
        shift, value = rows.value * centre[column], rows.value * self.scale[column]
        size = abs(value)
        span = np.bincount(row, size, count)
        self.norm = np.full(count, 1e-290)
        np.maximum.at(self.norm, row, size)
        tiny = (size <= _NEGLIGIBLE * self.norm[row]) & (bounded[column] | (size == 0))
        # A row of n terms may come with n roundings in each term. Shifting sums n products more,
        # and scaling, subtracting and normalising round a few times: under 2 n + 8 EPS in all.
        rounding = (2 * np.bincount(row, minlength=count) + 8) * EPS
        slack = rounding * (np.bincount(row, abs(shift), count) + span)
        slack += np.bincount(row, size * tiny, count)
        middle = np.bincount(row, shift, count)
        low = (rows.lower - middle - (slack + rounding * abs(rows.lower))) / self.norm
        high = (rows.upper - middle + (slack + rounding * abs(rows.upper))) / self.norm
        kept = ~tiny & np.isfinite(slack)[row]
        self.row, self.column = row[kept], column[kept]
        self.value = value[kept] / self.norm[self.row]
        reach = np.where(bounded[self.column], abs(self.value), np.inf)
        reach = np.bincount(self.row, reach, count) * (1 + rounding)
        self.violated = (low > reach) | (high < -reach) | (low > high)
        self.row_lower = np.where(low > -reach, low, -np.inf)
        self.row_upper = np.where(high < reach, high, np.inf)

    def dual_bound(self, cost: Array, duals: Array) -> tuple[float, Array, Array, bool]:
        """``cost @ u = duals @ (A @ u) + reduced @ u``, with each term at its least."""
        limit = np.where(duals > 0, self.row_lower, self.row_upper)
        used = np.isfinite(limit) & (abs(duals) > 1e-13)
        duals, limit = np.where(used, duals, 0.0), np.where(used, limit, 0.0)
        entries = self.value * duals[self.row]
        reduced = cost - np.bincount(self.column, entries, len(cost))
        size = abs(cost) + np.bincount(self.column, abs(entries), len(cost))
        # No sum here has more terms than there are rows and columns. A reduced cost is rounded
        # once in its own sum and once in the bound's, hence the factor of 2.
        rounding = (len(duals) + len(cost) + 8) * EPS
        bound = duals @ limit - abs(reduced) @ self.bounded
        bound -= 2 * rounding * (abs(duals) @ abs(limit) + size @ self.bounded)
        # An unbounded column adds nothing only if its reduced cost surely points at its end, u = 0.
        doubt = (rounding + FORMULA_ERROR) * size
        unsure = np.isinf(self.high) & (reduced < doubt) | np.isinf(self.low) & (reduced > -doubt)
        if not np.isfinite(bound) or (unsure & (abs(reduced) > _NEGLIGIBLE * size)).any():
            return -math.inf, duals, reduced, True
        return float(bound), duals, reduced, not unsure.any()

    def solution(self, column: int, cost: Array, point: Array, duals: Array) -> Solution:
        least, duals, reduced, rigorous = self.dual_bound(cost, duals)
        unit = self.scale[column]
        start, step = cost[column] * self.centre[column], unit * least if unit else 0.0
        # Reduced-cost tightening: a column cannot leave its cheap end by more than the objective's
        # room over its reduced cost. The EPS terms cover the few roundings of their own lines.
        room = max(cost[column] * self.low[column], cost[column] * self.high[column]) - least
        travel = np.where(self.bounded, room / abs(reduced) * (1 + 8 * EPS) + 8 * EPS, np.inf)
        reach = self.scale * (travel - 1) + 4 * EPS * (abs(self.centre) + self.scale)
        return Solution(
            float(start + step - 2 * EPS * (abs(start) + abs(step))),
            np.where(reduced < 0, np.fmax(self.lower, self.centre - reach), self.lower),
            np.where(reduced > 0, np.fmin(self.upper, self.centre + reach), self.upper),
            rigorous,
            np.clip(self.centre + self.scale * point, self.lower, self.upper),
            np.where(self.scale > 0, abs(reduced) * unit / self.scale, 0.0),
            duals * unit / self.norm,
        )
