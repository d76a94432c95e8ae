"""A model compiled once into a nonlinear program, to be solved locally any number of times."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pyomo.common.collections import ComponentMap, ComponentSet
from pyomo.contrib.solver.common.results import TerminationCondition
from pyomo.core.base.component import ComponentData
from pyomo.core.base.suffix import SuffixFinder
from pyomo.core.base.var import VarData
from scipy.sparse import csr_array

from idaes_tnn.common.labels import interval
from idaes_tnn.graph import Array, Graph, select_outputs
from idaes_tnn.graph.transform import smoothed
from idaes_tnn.modeling.blocks import Embedded, upstream_first
from idaes_tnn.modeling.embedding import origin
from idaes_tnn.modeling.inputs import surrogate_bounds
from idaes_tnn.solvers.algebra import CallsPython, compile_algebra
from idaes_tnn.solvers.callbacks import Callback, without_callbacks
from idaes_tnn.solvers.conflicts import describe_conflict, linear_conflict
from idaes_tnn.solvers.interior_point import CONSTR_VIOL_TOL, Ranges, Run, ipopt_options, minimise
from idaes_tnn.solvers.iteration_log import IterationLog
from idaes_tnn.solvers.multipliers import first_order_multipliers
from idaes_tnn.solvers.problem import Options, SplitModel, Suffixes, Unsupported
from idaes_tnn.solvers.projection import project
from idaes_tnn.solvers.rows import AlgebraRows, NetworkRows, Stack, linearised
from idaes_tnn.solvers.slopes import Slopes
from idaes_tnn.solvers.smoothing import settle_on_kinks


@dataclass
class LocalSolution:
    """Where a local solve ended, whether or not it converged.

    ``x``, ``at_lower`` and ``at_upper`` follow ``NLP.variables``, and ``duals`` follow
    ``NLP.rows``; the last three are derivatives of the objective by the bounds. ``violation`` is
    the most by which ``x`` misses a row, unscaled; it is infinite if any value is not a number.
    """

    termination: TerminationCondition
    message: str
    x: Array
    objective: float
    violation: float
    duals: Array
    at_lower: Array
    at_upper: Array
    iterations: int

    @property
    def converged(self) -> bool:
        return self.termination == TerminationCondition.convergenceCriteriaSatisfied

    def as_start(self, x: Array, kept: Array, sign: float) -> Run:
        """The point ``x`` with these multipliers, for the rows that are ``kept``."""
        run, n = Run.at(x, 0, ""), len(self.x)
        run.multipliers = -sign * self.duals[kept]
        run.at_lower[:n], run.at_upper[:n] = sign * self.at_lower, -sign * self.at_upper
        return run


def scaling_factors(used: bool) -> Callable[[ComponentData | None, float], float]:
    """A function that gives a component's ``scaling_factor``, or else its second argument."""
    finder = SuffixFinder("scaling_factor")

    def factor(component: ComponentData | None, default: float) -> float:
        source = origin(component) if used else None
        if source is None or (found := finder.find(source)) is None:
            return default
        if not 0 < abs(found) < math.inf:
            raise Unsupported(f"The scaling factor of {source.name} is {found}.")
        return abs(found)

    return factor


class _Network(NamedTuple):
    graph: Graph | Callback
    inputs: Array
    outputs: Array


class NLP:
    """A problem's free ``variables``, with their ``lower``, ``upper`` and ``start`` arrays.

    ``index`` maps a variable to its position. Fixed variables and parameters are read once, here.
    Integers count as continuous: hold them by their bounds. Nothing writes to the model.
    """

    def __init__(self, problem: SplitModel, use_scaling_factors: bool = True) -> None:
        callbacks: list[Callback] = []
        try:
            algebra = compile_algebra(problem)
        except CallsPython:  # That is rare, and to look for it first would slow every solve.
            problem, callbacks = without_callbacks(problem)
            algebra = compile_algebra(problem)
        compiled, columns, self.rows, self._n_nonlinear = algebra
        uses: Sequence[Embedded | Callback] = upstream_first([*problem.networks, *callbacks])
        read = ComponentSet(var for var in columns if var is not None)
        inputs = [var for use in uses for var in use.inputs]
        every = ComponentSet([*read, *inputs, *(var for use in uses for var in use.outputs)])
        self.variables = [var for var in every if not var.fixed]
        fixed = [var for var in every if var.fixed]
        self.index = ComponentMap((var, k) for k, var in enumerate(self.variables))
        bounds = np.array([interval(*var.bounds) for var in self.variables], float).reshape(-1, 2)
        self.lower, self.upper = bounds.T.copy()
        self.start = np.array([_start(var) for var in self.variables], dtype=float)

        # The vector that the rows read: the variables, the fixed ones, and the algebra's zero.
        self._held = np.array([*(var.value for var in fixed), 0.0])
        places = {id(var): k for k, var in enumerate([*self.variables, *fixed, None])}

        def locate(variables: Iterable[VarData | None]) -> Array:
            return np.array([places[id(var)] for var in variables], dtype=int)

        self._algebra = AlgebraRows(compiled, locate(columns))
        self._is_read = np.zeros(len(places), dtype=bool)
        self._is_read[locate([*read, *inputs])] = True
        self._smoothed: dict[tuple[Graph, float], Graph] = {}
        self._networks = [
            _Network(
                use if isinstance(use, Callback) else _select(use.surrogate.graph, use.positions),
                locate(use.inputs),
                locate(use.outputs),
            )
            for use in uses
        ]
        self._outputs = [var for use in uses for var in use.outputs]
        self.rows += [row for use in uses for row in use.rows]
        zeros = np.zeros(len(self._outputs))
        self._sign = problem.sense

        factor = scaling_factors(use_scaling_factors)
        natural = np.ones(len(places))
        for use in problem.networks:
            for place, (lower, upper) in zip(locate(use.inputs), surrogate_bounds(use.surrogate)):
                if 0 < upper - lower < math.inf:
                    natural[place] = 2.0 ** -round(math.log2(upper - lower))
        self._scale = np.array([*map(factor, [*self.variables, *fixed, None], natural)])
        self._rows = Ranges(
            np.concatenate([_finite_or_not(compiled.g_l), zeros]),
            np.concatenate([_finite_or_not(compiled.g_u), zeros]),
            np.array([factor(row, 1.0) for row in self.rows], dtype=float),
        )
        self._weight = factor(problem.objective, 0.0)

    def solve(
        self,
        start: ArrayLike | None = None,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        options: Options | None = None,
        deadline: float = math.inf,
        log: IterationLog | None = None,
        earlier: LocalSolution | None = None,
        repair: bool = True,
    ) -> LocalSolution:
        """A local optimum within the bounds, with Ipopt's ``options``.

        The arrays follow ``variables`` and default to the model's. Outputs start from a forward
        pass, whatever ``start`` holds for them. An ``earlier`` solution lends its multipliers, for
        ``warm_start_init_point``. Without ``repair``, rows hold only to the solver's tolerance.
        Ctrl-C raises ``KeyboardInterrupt``.
        """
        options, log = ipopt_options(options or {}), log or IterationLog()
        if self._networks:  # an input put back inside its bounds must not move the outputs
            options.setdefault("bound_relax_factor", 1e-10)
        if options.get("nlp_scaling_method") == "user-scaling":
            options["nlp_scaling_method"] = "none"  # the factors are applied here
        tolerance = options.get("constr_viol_tol", CONSTR_VIOL_TOL)
        x, low, high = self._vectors(start, lower, upper)
        x = self._forward(np.clip(x, low, high), low, high)
        # An output that nothing reads or bounds needs no row: it is filled in at the end.
        idle = ~self._is_read & np.isneginf(low) & np.isposinf(high)
        kept = np.concatenate(
            [np.ones(self._algebra.size, bool), *(~idle[n.outputs] for n in self._networks)]
        )
        entries = Ranges(np.where(idle, 0.0, low), np.where(idle, 0.0, high), self._scale)
        rows = Ranges(*(array[kept] for array in self._rows))
        networks = [
            _Network(_select(graph, np.flatnonzero(used)), inputs, outputs[used])
            for graph, inputs, outputs in self._networks
            if (used := ~idle[outputs]).any()
        ]
        with np.errstate(all="ignore"):
            begin = x if earlier is None else earlier.as_start(x, kept, self._sign)
            run = self._search(networks, begin, entries, rows, options, deadline, log)
            if run.converged and repair:
                run.x = self._project(networks, run.x, entries, rows, tolerance)
            run.x = self._forward(run.x, low, high, idle)
            return self._report(run, kept, low, high, tolerance)

    def repair(self, start: Array, lower: Array, upper: Array, tolerance: float) -> Array:
        """The feasible point beside a nearly feasible one, or else the nearest to it found."""
        x, low, high = self._vectors(start, lower, upper)
        entries = Ranges(low, high, self._scale)
        with np.errstate(all="ignore"):
            x = self._project(self._networks, x, entries, self._rows, tolerance)
        return x[: len(self.variables)]

    def stationary(
        self, start: Array, lower: Array, upper: Array, deadline: float
    ) -> LocalSolution | None:
        """A feasible point as it is, with its multipliers, if it is optimal to first order."""
        x, low, high = self._vectors(start, lower, upper)
        stack = Stack(self._algebra, [NetworkRows(*net, low < high) for net in self._networks])
        with np.errstate(all="ignore"):
            entries = Ranges(low, high, self._scale)
            if (run := first_order_multipliers(stack, x, entries, self._rows, deadline)) is None:
                return None
            return self._report(run, np.ones(len(self.rows), bool), low, high, CONSTR_VIOL_TOL)

    def refute(self, tolerance: float, deadline: float) -> LocalSolution | None:
        """An ending at the start, if the linear rows and the bounds alone cannot be met."""
        x, low, high = self._vectors(None, None, None)
        x, linear = np.clip(x, low, high), np.arange(self._n_nonlinear, self._algebra.size)
        room = tolerance / np.minimum(self._rows.scale, 1.0)
        limits = (self._rows.lower - room)[linear], (self._rows.upper + room)[linear]
        conflict = linear_conflict(self._algebra, linear, limits, x, (low, high), deadline)
        if conflict is None:
            return None
        kept, run = np.ones(len(self.rows), bool), Run.at(x, len(self.rows), "")
        with np.errstate(all="ignore"):
            ending = self._report(run, kept, low, high, tolerance)
        ending.termination = TerminationCondition.provenInfeasible
        ending.message = describe_conflict([self.rows[k] for k in conflict])
        return ending

    @property
    def scale(self) -> Array:
        """Each variable's scaling factor."""
        return self._scale[: len(self.variables)]

    @property
    def is_read(self) -> Array:
        """For each variable, whether the objective, a row or a network reads it."""
        return self._is_read[: len(self.variables)]

    def slopes(self, at: Array | None = None) -> Slopes:
        """The objective and the rows, by default at ``start``. Zero derivatives are not stored."""
        x, n = self._vectors(at, None, None)[0], len(self.variables)
        free = np.arange(len(x)) < n
        stack = Stack(self._algebra, [NetworkRows(*net, free) for net in self._networks])
        with np.errstate(all="ignore"):
            goal = self._sign * stack.objective(x), self._sign * stack.gradient(x)[:n]
            values, entries = stack.values(x), stack.jacobian(x)
        jacobian = csr_array((entries, stack.jacobian_pattern), (len(values), len(x)))[:, :n]
        jacobian.eliminate_zeros()
        outputs = {id(var): k for k, var in enumerate(self._outputs, self._algebra.size)}
        return Slopes(*goal, values, self._rows.lower, self._rows.upper, jacobian, outputs)

    def suffixes(self, found: LocalSolution) -> Suffixes:
        """The multipliers, under the names and with the signs that Ipopt gives them."""
        return {
            "dual": list(zip(self.rows, found.duals)),
            "rc": list(zip(self.variables, found.at_lower + found.at_upper)),
            "ipopt_zL_out": list(zip(self.variables, found.at_lower)),
            "ipopt_zU_out": list(zip(self.variables, found.at_upper)),
        }

    def _vectors(self, *given: ArrayLike | None) -> list[Array]:
        """The start and the bounds, each followed by the values that are held."""
        return [
            np.concatenate([default if part is None else np.asarray(part, float), self._held])
            for part, default in zip(given, (self.start, self.lower, self.upper))
        ]

    def _project(
        self, networks: list[_Network], x: Array, entries: Ranges, rows: Ranges, tolerance: float
    ) -> Array:
        free = entries.lower < entries.upper
        stack = Stack(self._algebra, [NetworkRows(*network, free) for network in networks])
        # Converged equations are seldom worth a step. A limit that was relaxed always is.
        wanted = np.minimum(np.where(rows.lower == rows.upper, 1e-7, 1e-9), tolerance)
        return project(stack, x, entries, rows, wanted)

    def _search(
        self,
        networks: list[_Network],
        begin: Array | Run,
        entries: Ranges,
        rows: Ranges,
        options: Options,
        deadline: float,
        log: IterationLog,
    ) -> Run:
        x = begin.x if isinstance(begin, Run) else begin
        free, weight = entries.lower < entries.upper, self._objective_weight(x)
        if (entries.lower > entries.upper).any():
            return Run.at(x, len(rows.lower), "Infeasible_Problem_Detected")

        def penalties(start: Array | Run) -> Array:
            """An exact penalty must exceed the row's multiplier."""
            if isinstance(start, Run):
                return 2 * np.abs(start.multipliers[self._algebra.size :])
            outputs = np.concatenate([network.outputs for network in networks])
            return 2 * np.abs(self._algebra.gradient(start)[outputs])

        def attempt(start: Array | Run, width: float, **more: float | str) -> Run:
            parts = [NetworkRows(self._smooth(n.graph, width), *n[1:], free) for n in networks]
            stack = Stack(self._algebra, parts, penalties(start) if width else None)
            return minimise(stack, start, entries, rows, weight, options | more, deadline, log)

        if any(free[n.inputs].any() and n.graph.has_kinks for n in networks):
            return settle_on_kinks(attempt, x, options, log)
        return attempt(begin, 0.0)

    def _report(self, run: Run, kept: Array, low: Array, high: Array, tol: float) -> LocalSolution:
        """Judge the end of a run by the exact rows, including those that the run left out."""
        x, n = run.x, len(self.variables)
        duals, posed = np.zeros(len(kept)), np.zeros(len(kept), dtype=bool)
        duals[kept], posed[np.flatnonzero(kept)[run.posed]] = run.multipliers, True
        residuals = [x[net.outputs] - _apply(net, x) for net in self._networks]
        values = np.concatenate([self._algebra.values(x), *residuals])
        misses = np.maximum(self._rows.lower - values, values - self._rows.upper).clip(0)
        misses[~np.isfinite(values)] = math.inf
        objective = self._sign * self._algebra.objective(x)
        termination = run.termination
        message = run.status.replace("_", " ").capitalize() + "."
        # A row that no free variable moves is the user's own statement, and is held to less.
        allowed = np.where(posed, tol, min(tol, 1e-6))
        excess = misses / (allowed / np.minimum(self._rows.scale, 1.0) + 1e-7 * np.abs(values))
        worst = int(np.argmax(np.nan_to_num(excess, nan=math.inf))) if len(misses) else None
        if (low > high).any():
            termination = TerminationCondition.provenInfeasible
            message = f"The bounds of {self.variables[np.argmax(low > high)].name} are reversed."
        elif worst is not None and math.isinf(misses[worst]):
            termination = TerminationCondition.error
            message = f"{self._name(worst)} is not a number here. Give a start where it is."
        elif not math.isfinite(objective):
            termination = TerminationCondition.error
            message = "The objective is not a number here. Give a start where it is."
        elif run.status == "Not_Enough_Degrees_Of_Freedom":
            message = "The model has more equations than free variables. Unfix some."
        elif worst is not None and excess[worst] > 1:
            stuck = np.flatnonzero((excess > 1) & ~posed)  # rows that no free variable moves
            if len(stuck):
                termination, message = (
                    TerminationCondition.locallyInfeasible,
                    "Fixed values conflict.",
                )
                worst = stuck[0]
            elif termination == TerminationCondition.locallyInfeasible:
                message = "Found no feasible point near the start; there may be one elsewhere."
            elif run.converged:
                termination, message = TerminationCondition.unknown, "Stopped short of the rows."
            message += f" {self._name(worst)} is violated by {misses[worst]:.3g}."
        violation = float(misses.max(initial=0.0)) if math.isfinite(objective) else math.inf
        return LocalSolution(
            termination,
            message,
            x[:n],
            objective,
            violation,
            -self._sign * duals,
            self._sign * run.at_lower[:n],
            -self._sign * run.at_upper[:n],
            run.iterations,
        )

    def _name(self, row: int) -> str:
        if row < self._algebra.size:
            return self.rows[row].name
        return f"The network's row for {self._outputs[row - self._algebra.size].name}"

    def _forward(self, x: Array, low: Array, high: Array, where: Array | None = None) -> Array:
        """``x`` with outputs (those marked, or all) at the networks' values, within bounds."""
        for network in self._networks:
            outputs = network.outputs
            chosen = np.ones(len(outputs), bool) if where is None else where[outputs]
            if chosen.any():
                values = np.clip(_apply(network, x), low[outputs], high[outputs])
                x[outputs] = np.where(chosen & np.isfinite(values), values, x[outputs])
        return x

    def _objective_weight(self, x: Array) -> float:
        """The user's factor, or one that lifts a small objective clear of the tolerances."""
        if self._weight or not self._networks:
            return self._weight or 1.0
        slopes = (self._algebra.gradient(x) / self._scale)[: len(self.variables)]
        size = np.abs(slopes).max(initial=0.0)
        return min(1 / size, 1e4) if 0 < size < 1 else 1.0

    def _smooth(self, graph: Graph | Callback, width: float) -> Graph | Callback:
        if not width or isinstance(graph, Callback):
            return graph
        if (graph, width) not in self._smoothed:
            self._smoothed[graph, width] = smoothed(graph, width)
        return self._smoothed[graph, width]


def _select(graph: Graph | Callback, positions: Sequence[int] | Array) -> Graph | Callback:
    if isinstance(graph, Callback) or len(positions) == graph.n_outputs:
        return graph
    return select_outputs(graph, positions)


def _apply(network: _Network, x: Array) -> Array:
    with np.errstate(all="ignore"):
        return linearised(network.graph, x[network.inputs], network.inputs[:0]).value


def _start(var: VarData) -> float:
    return var.value if var.value is not None and math.isfinite(var.value) else 0.0


def _finite_or_not(bounds: Array) -> Array:
    """POUNCE writes an absent bound as 1e19 or beyond."""
    bounds = np.asarray(bounds, dtype=float)
    return np.where(np.abs(bounds) < 1e19, bounds, np.copysign(math.inf, bounds))
