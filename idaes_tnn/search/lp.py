"""Linear programs whose bounds do not rest on the solver.

HiGHS and simplex.py only propose multipliers. Any multipliers give a valid bound by weak duality,
and it is recomputed here with rounding allowed for (Neumaier and Shcherbina's method).
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import highspy
import numpy as np
from scipy.sparse import csc_array

from idaes_tnn.common.highs import new_highs, run_highs
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import EPS, FORMULA_ERROR
from idaes_tnn.search import simplex
from idaes_tnn.search.tableau import Tableau, new_tableau

_MOST_COLUMNS = 1200  # for the compiled simplex method, whose inverse is dense
_FAR = 1e4  # where that method takes an unbounded column to end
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


class SimplexBasis(NamedTuple):
    """1 for each that is held at its lower limit, -1 at its upper, and otherwise 0."""

    columns: Array
    rows: Array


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
    basis: SimplexBasis | None = None


class LinearSolver:
    """Minimises one column over rows and a box, and then finds how far others range."""

    def __init__(self, time_limit: float = math.inf, deadline: float = -math.inf) -> None:
        """The simplex method is compiled only if that can repay itself before the ``deadline``."""
        self._highs = new_highs(**_OPTIONS, time_limit=time_limit)
        self._deadline = deadline
        self._tableau: Tableau | None = None  # at a vertex of the last LP

    @property
    def is_warm(self) -> bool:
        """Whether the last LP's ``extremes`` cost only a few pivots each."""
        return self._tableau is not None

    def minimise(
        self,
        column: int,
        rows: LinearRows,
        lower: Array,
        upper: Array,
        sign: float = 1.0,
        basis: Array | None = None,
    ) -> Solution:
        """A lower bound on ``sign * x[column]``. ``basis`` is a joined-up ``SimplexBasis``."""
        with np.errstate(all="ignore"):
            self._lp = lp = _ScaledLP(rows, lower, upper)
            self._tableau, self._passed = None, False
            cost = np.zeros(len(lower))
            cost[column] = sign
            if lp.violated.any():
                return Solution(math.inf, lower, upper, conflict=lp.violated)
            if len(lower) > _MOST_COLUMNS or not sign:
                return self._by_highs(column, cost)
            if simplex.COMPILER.is_ready(self._deadline):
                return self._by_simplex(column, cost, basis) or self._by_highs(column, cost)
            with simplex.COMPILER.doing_without():
                return self._by_highs(column, cost)

    def extremes(self, columns: Array, signs: Array, deadline: float) -> tuple[Array, Array]:
        """Lower bounds on ``signs * x[columns]`` over the last LP, and which are rigorous."""
        lp, moved = self._lp, np.zeros(len(columns), dtype=bool)
        duals = np.zeros((len(columns), len(lp.row_lower)))
        bounds, rigorous = np.full(len(columns), -np.inf), np.ones(len(columns), dtype=bool)
        waiting = ~moved
        if self._tableau is not None and lp.bounded[columns].all():
            while waiting.any() and time.perf_counter() < deadline:
                simplex.extremes(self._tableau, columns, signs, waiting, duals, moved)
        else:
            for goal, (column, sign) in enumerate(zip(columns, signs)):
                if waiting[goal] and time.perf_counter() < deadline:
                    cost = sign * (np.arange(len(lp.low)) == column)
                    if self._run(cost) == highspy.HighsModelStatus.kOptimal:
                        found = self._highs.getSolution()
                        duals[goal], moved[goal] = found.row_dual, True
                        # An end that this solution touches cannot be moved.
                        at = signs * np.array(found.col_value)[columns]
                        waiting &= (at > simplex.NEAR - 1) | ~lp.bounded[columns]
        if moved.any():
            columns, signs = columns[moved], signs[moved]
            costs = np.zeros((len(columns), len(lp.low)))
            costs[np.arange(len(columns)), columns] = signs
            with np.errstate(all="ignore"):
                least, _, _, rigorous[moved] = lp.dual_bound(costs, duals[moved])
                bounds[moved] = lp.unscaled(columns, signs, least)
        return bounds, rigorous

    def _by_simplex(self, column: int, cost: Array, basis: Array | None) -> Solution | None:
        """``None`` if its multipliers do not prove what it found."""
        lp, count = self._lp, len(cost)
        low = np.concatenate([np.maximum(lp.low, -_FAR), lp.row_lower])
        high = np.concatenate([np.minimum(lp.high, _FAR), lp.row_upper])
        sides = np.zeros(len(low), np.int8) if basis is None else basis.copy()
        tableau = new_tableau(lp.start, lp.column, lp.value, low, high, sides)
        duals = np.zeros(len(lp.row_lower))
        status = simplex.minimise(tableau, int(column), float(cost[column]), duals)
        if status != simplex.OPTIMAL:
            return lp.refutation(duals) if status == simplex.INFEASIBLE else None
        point = tableau.activity[:count]
        found = lp.solution(column, cost, point, duals)
        if not found.bound >= lp.unscaled(column, cost[column], cost @ point - 1e-5):
            return None
        self._tableau = tableau
        return replace(found, basis=SimplexBasis(sides[:count].copy(), sides[count:].copy()))

    def _by_highs(self, column: int, cost: Array) -> Solution:
        lp, status = self._lp, self._run(cost)
        if status == highspy.HighsModelStatus.kInfeasible:
            ray = np.array(self._highs.getDualRay()[2])  # type: ignore[attr-defined]
            if ray.shape == lp.row_lower.shape and (proof := lp.refutation(ray)):
                return proof
            # Where the ray is no proof, a wider LP still gives multipliers and a point.
            status = self._run(cost, 1e-6)
        if status != highspy.HighsModelStatus.kOptimal:
            return Solution(-math.inf, lp.lower, lp.upper)
        found = self._highs.getSolution()
        return lp.solution(column, cost, np.array(found.col_value), np.array(found.row_dual))

    def _run(self, cost: Array, slack: float = 0.0) -> highspy.HighsModelStatus:
        """HiGHS goes on from its last basis if only the cost has changed."""
        lp, count = self._lp, len(cost)
        if self._passed and not slack:
            self._highs.changeColsCost(count, np.arange(count, dtype=np.int32), cost)
            return run_highs(self._highs)
        status = self._highs.passModel(
            *(count, len(lp.row_lower), len(lp.value), 2, 1, 0.0),  # by rows, minimise, no offset
            *(cost, lp.low, lp.high, lp.row_lower - slack, lp.row_upper + slack),
            *(lp.start[:-1].astype(np.int32), lp.column.astype(np.int32), lp.value),
            np.zeros(count, np.int32),
        )
        self._passed = status != highspy.HighsStatus.kError
        return run_highs(self._highs) if self._passed else highspy.HighsModelStatus.kModelError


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
        self.start = np.searchsorted(self.row, np.arange(count + 1))
        reach = np.where(bounded[self.column], abs(self.value), np.inf)
        reach = np.bincount(self.row, reach, count) * (1 + rounding)
        self.violated = (low > reach) | (high < -reach) | (low > high)
        self.row_lower = np.where(low > -reach, low, -np.inf)
        self.row_upper = np.where(high < reach, high, np.inf)

    @cached_property
    def _transposes(self) -> tuple[csc_array, csc_array]:
        matrix = csc_array((self.value, self.column, self.start), (len(self.low), len(self.norm)))
        return matrix, abs(matrix)

    def _products(self, duals: Array) -> tuple[Array, Array]:
        """``duals @ A``, and the same of their magnitudes."""
        if duals.ndim > 1:
            return (self._transposes[0] @ duals.T).T, (self._transposes[1] @ abs(duals.T)).T
        entries, count = self.value * duals[self.row], len(self.low)
        return np.bincount(self.column, entries, count), np.bincount(
            self.column, abs(entries), count
        )

    def dual_bound(self, cost: Array, duals: Array) -> tuple[Array, Array, Array, Array]:
        """``cost @ u = duals @ (A @ u) + reduced @ u``, with each term at its least.

        Also the duals that were used, the reduced costs, and whether the bound is rigorous. Each
        has a leading axis if the arguments do.
        """
        limit = np.where(duals > 0, self.row_lower, self.row_upper)
        used = np.isfinite(limit) & (abs(duals) > 1e-13)
        duals = np.where(used, duals, 0.0)
        terms, (priced, size) = duals * np.where(used, limit, 0.0), self._products(duals)
        reduced, size = cost - priced, abs(cost) + size
        # No sum here has more terms than there are rows and columns. A reduced cost is rounded
        # once in its own sum and once in the bound's, hence the factor of 2.
        rounding = (len(self.norm) + len(self.low) + 8) * EPS
        bound = terms.sum(axis=-1) - abs(reduced) @ self.bounded
        bound -= 2 * rounding * (abs(terms).sum(axis=-1) + size @ self.bounded)
        void = ~np.isfinite(bound)
        rigorous = np.ones_like(void)
        if not self.bounded.all():
            # Such a column adds nothing only if its reduced cost surely points at its end, u = 0.
            doubt = (rounding + FORMULA_ERROR) * size
            unsure = np.isinf(self.high) & (reduced < doubt)
            unsure |= np.isinf(self.low) & (reduced > -doubt)
            void |= (unsure & (abs(reduced) > _NEGLIGIBLE * size)).any(axis=-1)
            rigorous = void | ~unsure.any(axis=-1)
        return np.where(void, -np.inf, bound), duals, reduced, rigorous

    def unscaled(self, column: Array | int, sign: Array, least: Array) -> Array:
        """A lower bound on ``sign * x[column]``, from one on ``sign * u[column]``."""
        unit = self.scale[column]
        start, step = sign * self.centre[column], np.where(unit > 0, unit * least, 0.0)
        return start + step - 2 * EPS * (abs(start) + abs(step))

    def refutation(self, ray: Array) -> Solution | None:
        """The proof of infeasibility, if the ray is one."""
        ray = ray / abs(ray).max(initial=1e-300)
        excess, _, _, rigorous = self.dual_bound(np.zeros(len(self.low)), ray)
        if not excess > 0:
            return None
        conflict = abs(ray) > _NEGLIGIBLE
        return Solution(math.inf, self.lower, self.upper, bool(rigorous), conflict=conflict)

    def solution(self, column: int, cost: Array, point: Array, duals: Array) -> Solution:
        least, duals, reduced, rigorous = self.dual_bound(cost, duals)
        unit = self.scale[column]
        # Reduced-cost tightening: a column cannot leave its cheap end by more than the objective's
        # room over its reduced cost. The EPS terms cover the few roundings of their own lines.
        room = max(cost[column] * self.low[column], cost[column] * self.high[column]) - least
        travel = np.where(self.bounded, room / abs(reduced) * (1 + 8 * EPS) + 8 * EPS, np.inf)
        reach = self.scale * (travel - 1) + 4 * EPS * (abs(self.centre) + self.scale)
        return Solution(
            float(self.unscaled(column, cost[column], least)),
            np.where(reduced < 0, np.fmax(self.lower, self.centre - reach), self.lower),
            np.where(reduced > 0, np.fmin(self.upper, self.centre + reach), self.upper),
            bool(rigorous),
            np.clip(self.centre + self.scale * point, self.lower, self.upper),
            np.where(self.scale > 0, abs(reduced) * unit / self.scale, 0.0),
            duals * unit / self.norm,
        )
