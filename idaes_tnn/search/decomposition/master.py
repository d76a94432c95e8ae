"""The restricted master LP, which mixes known points of the parts. It only proposes prices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import highspy
import numpy as np
from scipy.sparse import block_array, csc_array, diags_array, eye_array, hstack

from idaes_tnn.common.highs import new_highs, run_highs
from idaes_tnn.graph import Array
from idaes_tnn.search.decomposition.parts import Part
from idaes_tnn.search.problem import Problem

_PASSES = 30  # of taking in better points from those that are known
_FIRST_PENALTY, _LAST_PENALTY = 1e2, 1e7


class Mix(NamedTuple):
    """A convex combination of each part's points, and the master's own columns."""

    value: float  # with the penalty for any rows that it misses
    point: Array
    prices: Array  # of each column, once the coupling rows are in the objective
    stakes: Array  # the same with no cancellation among rows
    shares: list[Array]  # of each part's points
    misses: bool


def solve_lp(
    cost: Array, matrix: csc_array, rows: Sequence[Array], box: Array
) -> tuple[Array, Array] | None:
    """A solution and its duals, both to HiGHS's tolerances."""
    highs = new_highs(primal_feasibility_tolerance=1e-9, dual_feasibility_tolerance=1e-9)
    passed = highs.passModel(
        *(len(cost), matrix.shape[0], matrix.nnz, 1, 1, 0.0),  # by columns, minimise, no offset
        *(cost, box[0], box[1], rows[0], rows[1]),
        *(matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32)),
        *(matrix.data, np.zeros(len(cost), np.int32)),
    )
    if passed == highspy.HighsStatus.kError:
        return None
    if run_highs(highs) != highspy.HighsModelStatus.kOptimal:
        return None
    found = highs.getSolution()
    return np.array(found.col_value), np.array(found.row_dual)


class Master:
    """Dantzig and Wolfe's master. Rows may be missed at a penalty, so it always has prices."""

    def __init__(self, problem: Problem, parts: Sequence[Part], coupling: Array) -> None:
        self._problem, self._matrix = problem, csc_array(problem.matrix[coupling])
        self._limits = problem.row_lower[coupling], problem.row_upper[coupling]
        self._exposed = [part.columns[part.exposed] for part in parts]
        self._cost = 1.0 * (np.arange(len(problem.lower)) == problem.objective)
        read = np.flatnonzero(abs(self._matrix).sum(axis=0) + self._cost)
        self.columns = np.setdiff1d(read, np.concatenate(self._exposed))
        self._penalty = _FIRST_PENALTY
        self._prices, self._point = self._cost, np.zeros(len(self._cost))

    def insist(self) -> bool:
        """Raise the penalty for missing a row. False if it is at its highest."""
        self._penalty = min(before := self._penalty, _LAST_PENALTY / 30) * 30
        return self._penalty > before

    def solve(self, lower: Array, upper: Array, points: Sequence[Array]) -> Mix | None:
        """``points`` has at least one row for each part, of its exposed columns."""
        own, objective = self.columns, self._problem.objective
        centre, scale = np.clip(0.0, lower, upper), np.zeros(len(lower))
        for columns, known in zip(self._exposed, points):
            centre[columns] = known.mean(axis=0)
            scale[columns] = np.ptp(known, axis=0) + 1e-3 * abs(centre[columns])
        scale[own] = self._scales(scale, (upper - lower)[own])
        unit = scale[objective] or 1.0
        norm = (abs(self._matrix) @ diags_array(scale)).max(axis=1).toarray().ravel()
        norm[norm == 0] = 1.0
        matrix, shift = csc_array(diags_array(1 / norm) @ self._matrix), self._matrix @ centre
        ones = np.ones(len(points))
        rows = [np.concatenate([(limit - shift) / norm, ones]) for limit in self._limits]
        # The objective's range follows from the rest, and must not take their duals.
        ends = np.array([lower, upper])
        ends[:, objective] = self._problem.lower[objective], self._problem.upper[objective]
        slack = eye_array(len(norm))
        fixed = hstack([matrix[:, own] @ diags_array(scale[own]), slack, -slack])
        costs = np.concatenate([(self._cost * scale)[own] / unit, [self._penalty] * 2 * len(norm)])
        box = np.hstack([(ends - centre)[:, own] / scale[own], _positive(2 * len(norm))])

        chosen = [self._first_choice(columns, x) for columns, x in zip(self._exposed, points)]
        for passes_left in reversed(range(_PASSES)):
            moves, part = self._moves(points, chosen, centre)
            sums = csc_array((np.ones(len(part)), (part, np.arange(len(part)))))
            cost = np.concatenate([costs, self._cost @ moves / unit])
            whole = block_array([[fixed, matrix @ moves], [None, sums]], format="csc")
            if not (found := solve_lp(cost, whole, rows, np.hstack([box, _positive(len(part))]))):
                return None
            x, duals = found
            duals = duals[: len(norm)] * unit
            self._prices = self._cost - duals @ matrix
            if not (passes_left and self._take_in(points, chosen, 1e-10 * unit)):
                break
        amounts = x[len(costs) :].clip(0)
        self._point = centre + moves @ amounts
        self._point[own] += scale[own] * x[: len(own)]
        shares = [np.bincount(chosen[k], amounts[part == k], len(p)) for k, p in enumerate(points)]
        return Mix(
            centre[objective] + unit * (cost @ x),
            self._point.copy(),
            self._prices,
            self._cost + (abs(duals) + 1e-3 * unit) @ abs(matrix),
            shares,
            bool(x[len(own) : len(costs)].sum() > 1e-8),
        )

    def _scales(self, scale: Array, widths: Array) -> Array:
        """Each of the master's columns is about as large as what it balances in its rows."""
        sizes, scale = abs(self._matrix), scale.copy()
        entries, found = sizes[:, self.columns].tocoo(), np.zeros(len(self.columns))
        for _ in range(4):
            others = (sizes @ diags_array(scale)).max(axis=1).toarray().ravel()
            balanced = np.zeros(len(found))
            np.maximum.at(balanced, entries.col, others[entries.row] / entries.data)
            scale[self.columns] = found = np.where(found > 0, found, np.fmin(balanced, widths))
        return np.where(found > 0, found, np.where(np.isfinite(widths) & (widths > 0), widths, 1.0))

    def _first_choice(self, columns: Array, points: Array) -> list[int]:
        """The cheapest at the last prices, and the nearest to the last mix."""
        distance = (abs(points - self._point[columns]) / (np.ptp(points, axis=0) + 1e-300)).sum(1)
        return [*{*np.argsort(points @ self._prices[columns])[:3], *np.argsort(distance)[:3]}]

    def _take_in(self, points: Sequence[Array], chosen: list[list[int]], least_gain: float) -> bool:
        before = sum(map(len, chosen))
        for columns, known, taken in zip(self._exposed, points, chosen):
            values = known @ self._prices[columns]
            if values.min() < values[taken].min() - least_gain:
                taken.append(int(values.argmin()))
        return sum(map(len, chosen)) > before

    def _moves(
        self, points: Sequence[Array], chosen: list[list[int]], centre: Array
    ) -> tuple[csc_array, Array]:
        """A column for each chosen point, from the centre to it, and the part of each."""
        counts = [len(taken) for taken in chosen]
        values = [(x[at] - centre[c]).ravel() for c, x, at in zip(self._exposed, points, chosen)]
        places = [np.tile(columns, count) for columns, count in zip(self._exposed, counts)]
        starts = np.cumsum([0, *np.repeat([len(columns) for columns in self._exposed], counts)])
        entries = np.concatenate(values), np.concatenate(places), starts
        return csc_array(entries, (len(centre), sum(counts))), np.arange(len(counts)).repeat(counts)


def _positive(count: int) -> Array:
    return np.full((2, count), [[0.0], [np.inf]])
