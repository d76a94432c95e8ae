"""Local solves of a problem in factorable form, for the parts of a decomposition."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from idaes_tnn.graph import Array
from idaes_tnn.search.problem import Problem
from idaes_tnn.solvers.interior_point import Ranges, minimise
from idaes_tnn.solvers.iteration_log import IterationLog
from idaes_tnn.solvers.polishing import local_options
from idaes_tnn.solvers.projection import project
from idaes_tnn.solvers.rows import NetworkRows, Stack


class FactorableRows:
    """A problem's linear rows, then each product and function less its result."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._linear = problem, problem.matrix.tocoo()
        (z, x, y), empty = problem.products, np.empty(0, dtype=int)
        results = np.concatenate([empty, *(terms.results for terms in problem.terms)])
        arguments = np.concatenate([empty, *(terms.arguments for terms in problem.terms)])
        self._results, self._first = np.concatenate([z, results]), len(problem.row_lower)
        self.size = self._first + len(self._results)
        rows = np.arange(self._first, self.size)
        self.jacobian_pattern = (
            np.concatenate([self._linear.row, rows, rows[: len(z)], rows]),
            np.concatenate([self._linear.col, self._results, y, x, arguments]),
        )
        self.hessian_pattern = np.concatenate([x, arguments]), np.concatenate([y, arguments])

    def objective(self, x: Array) -> float:
        return float(x[self._problem.objective])

    def gradient(self, x: Array) -> Array:
        return 1.0 * (np.arange(len(x)) == self._problem.objective)

    def values(self, x: Array) -> Array:
        problem = self._problem
        terms = [t.function.value(x[t.arguments]) for t in problem.terms]
        terms.insert(0, x[problem.products[1:]].prod(axis=0))
        return np.concatenate([problem.matrix @ x, np.concatenate(terms) - x[self._results]])

    def jacobian(self, x: Array) -> Array:
        slopes = [t.function.derivative(x[t.arguments]) for t in self._problem.terms]
        factors = x[self._problem.products[1:]]
        return np.concatenate([self._linear.data, -np.ones(len(self._results)), *factors, *slopes])

    def hessian(self, x: Array, multipliers: Array, weight: float) -> Array:
        bends = [t.function.curvature(x[t.arguments], x[t.arguments]) for t in self._problem.terms]
        _, left, right = self._problem.products
        second = np.concatenate([1.0 + (left == right), *(np.mean(x, axis=0) for x in bends)])
        return np.nan_to_num(second, posinf=0.0, neginf=0.0) * multipliers[self._first :]


class PartPolisher:
    """The ``LocalSearch`` of one part, which has no Pyomo model of its own."""

    def __init__(self, problem: Problem, tolerance: float) -> None:
        self._problem, self._tolerance = problem, max(tolerance / 2, 1e-14)

    @cached_property
    def _program(self) -> tuple[Stack, Ranges]:
        problem = self._problem
        algebra, free = FactorableRows(problem), problem.lower < problem.upper
        networks = [NetworkRows(x.graph, x.inputs, x.outputs, free) for x in problem.networks]
        count = algebra.size + sum(network.size for network in networks)
        limits = (np.pad(x, (0, count - len(x))) for x in (problem.row_lower, problem.row_upper))
        return Stack(algebra, networks), Ranges(next(limits), next(limits), np.ones(count))

    def solve(self, guess: Array, deadline: float, near: bool) -> Array | None:
        (stack, rows), entries = self._program, self._entries(guess)
        start = np.clip(np.nan_to_num(guess, posinf=0.0, neginf=0.0), *entries[:2])
        options = local_options(self._tolerance, near) | {"max_iter": 60}
        with np.errstate(all="ignore"):
            run = minimise(stack, start, entries, rows, 1.0, options, deadline, IterationLog())
        return self.repair(run.x)

    def repair(self, guess: Array) -> Array | None:
        stack, rows = self._program
        with np.errstate(all="ignore"):
            wanted = np.full(len(rows.lower), self._tolerance)
            return project(stack, guess, self._entries(guess), rows, wanted)

    def _entries(self, guess: Array) -> Ranges:
        """The bounds, with the integers held."""
        problem = self._problem
        held, width = (
            np.clip(np.round(guess), problem.lower, problem.upper),
            problem.upper - problem.lower,
        )
        size = np.where((width > 0) & (width < np.inf), width, 1.0)
        size = np.minimum(size, 1e3 * (1 + abs(np.nan_to_num(guess))))
        lower, upper = np.where(problem.integer, held, [problem.lower, problem.upper])
        return Ranges(lower, upper, 2.0 ** -np.round(np.log2(size.clip(1e-6, 1e30))))
