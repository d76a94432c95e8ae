"""What both solvers share: Pyomo's solver interface, the checks before a solve, and results."""

from __future__ import annotations

import logging
import math
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.metadata import version
from numbers import Real
from typing import Any, ClassVar, Self

from pyomo.common.collections import Bunch
from pyomo.common.tee import capture_output
from pyomo.core import Block, Constraint, Objective, Suffix, SymbolMap, maximize
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ActiveComponent
from pyomo.opt import Solution, SolutionStatus, SolverResults, SolverStatus, TerminationCondition

from idaes_tnn.domains.solving import domains_for_solve
from idaes_tnn.embedding import Embedded, origin, split_model
from idaes_tnn.formulations.inputs import check_inputs
from idaes_tnn.formulations.options import check_choice
from idaes_tnn.solvers.equation_blocks import EquationBlock, alterations, find_blocks, restoring

_log = logging.getLogger(__name__)
# Arguments of Pyomo's ``solve`` that concern files which these solvers never write.
_WITHOUT_EFFECT = ("symbolic_solver_labels", "keepfiles", "report_timing", "warmstart")
_AS_ASKED = (TerminationCondition.optimal, TerminationCondition.minFunctionValue)


@dataclass
class Problem:
    """A model that has passed the checks. ``objective`` is ``None`` if it has none.

    The blocks ``aside`` count as networks, and the rows of those ``kept`` as constraints.
    """

    model: Any
    networks: list[Embedded]
    constraints: list[Any]
    objective: Any
    warnings: list[str] = field(default_factory=list)
    aside: list[EquationBlock] = field(default_factory=list)
    kept: list[EquationBlock] = field(default_factory=list)

    @property
    def maximising(self) -> bool:
        return self.objective is not None and self.objective.sense == maximize


@dataclass
class Outcome:
    """What a solve found. ``objective`` and the proven ``bound`` are in the model's own sense.

    ``values`` pairs variables with values, and is ``None`` if there is no point to return.
    ``suffixes`` holds such pairs for import suffixes; ``statistics`` go on ``results.solver``.
    """

    termination: TerminationCondition
    message: str = ""
    values: Sequence[tuple[Any, float]] | None = None
    objective: float | None = None
    bound: float | None = None
    suffixes: dict[str, Sequence[tuple[Any, float]]] = field(default_factory=dict)
    statistics: dict[str, Any] = field(default_factory=dict)


def read_problem(
    model: Any,
    keeps: Callable[[EquationBlock], bool] = lambda block: False,
    altered: Mapping[Any, str] | None = None,
) -> Problem:
    """Split a model, refusing what no solver here takes. Warns of inputs fixed out of range.

    A block's network stands in for its equations, unless the solver ``keeps`` them or they are
    altered. ``altered`` gives reasons already known, by surrogate block.
    """
    if not isinstance(model, BlockData | Block):
        raise TypeError(f"Expected a Pyomo model or block, not {type(model).__name__}.")
    if not model.parent_component().is_constructed():
        raise ValueError("The model is abstract. Solve the result of its create_instance().")
    if model.is_indexed():
        raise ValueError(f"{model.name} is indexed. Solve one of its members, or its parent.")
    if not model.active:
        raise ValueError(f"{model.name} is deactivated, so it has no rows to solve. Activate it.")
    for kind in model.collect_ctypes(active=True) - {Block, Constraint, Objective, Suffix}:
        for component in model.component_objects(kind, active=True):
            _refuse_unknown(component)
    objectives = list(model.component_data_objects(Objective, active=True))
    if len(objectives) > 1:
        names = ", ".join(objective.name for objective in objectives)
        raise ValueError(f"The model has several active objectives ({names}). Keep one active.")
    blocks = find_blocks(model)
    reasons = {b: altered[b.block] for b in blocks if altered and b.block in altered}
    reasons |= alterations(model, [b for b in blocks if b not in reasons and not keeps(b)])
    kept = [block for block in blocks if block in reasons or keeps(block)]
    aside = [block for block in blocks if block not in kept]
    networks, constraints = split_model(model, [block.block for block in aside])
    objective = objectives[0] if objectives else None
    problem = Problem(model, networks, constraints, objective, aside=aside, kept=kept)
    for block, reason in reasons.items():
        problem.warnings.append(
            f"The equations of {block.block.name} are solved as they stand, which is far slower "
            f"than its network, because {reason}."
        )
        _log.warning(problem.warnings[-1])
    for network in problem.networks:
        for var in (*network.inputs, *network.outputs):
            if var.fixed and (var.value is None or not math.isfinite(var.value)):
                raise ValueError(f"{var.name} is fixed at {var.value}. Fix it at a number.")
        problem.warnings += check_inputs(network.name, network.surrogate, network.inputs)
    return problem


def _refuse_unknown(component: Any) -> None:
    """Refuse what would constrain the model unseen: disjunctions, SOS, grey boxes, arcs."""
    kind = component.ctype.__name__
    if kind in ("DerivativeVar", "Integral"):
        raise ValueError(f"{component.name} is not discretised. Apply a dae transformation first.")
    if isinstance(component, ActiveComponent) and any(part.active for part in component.values()):
        fix = "Transform it into ordinary constraints, or deactivate it."
        if kind == "Arc":
            fix = "Apply TransformationFactory('network.expand_arcs') first."
        raise ValueError(f"This solver cannot take the active {kind} {component.name}. {fix}")


def check_number(name: str, given: Any, least: float = 0.0) -> float:
    """An option's value as a float. Raises ``ValueError`` unless it is ``least`` or more."""
    if isinstance(given, bool) or not isinstance(given, Real) or not float(given) >= least:
        raise ValueError(f"The option {name} takes a number, at least {least:g}, not {given!r}.")
    return float(given)


class SolverBase(ABC):
    """A solver as ``SolverFactory`` returns one. A subclass gives ``defaults`` and ``_solve``."""

    name: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]]  # every option; includes ``time_limit``
    _local: ClassVar[bool] = False  # a local solver leaves domains out of more solves

    def __init__(self, options: Mapping[str, Any] | None = None, **more: Any) -> None:
        self.options = Bunch()
        self.options.update(dict(options or {}))
        # IDAES's get_solver writes here. No setting of an NL writer changes what is solved.
        self.config = Bunch(writer_config=dict(more.pop("writer_config", {})))
        self.options.update(more)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        return None

    def available(self, exception_flag: bool = True) -> bool:
        return True

    def license_is_valid(self) -> bool:
        return True

    def warm_start_capable(self) -> bool:
        return True

    def version(self) -> tuple[int, ...]:
        return tuple(int(part) for part in version("idaes-tnn").split(".") if part.isdigit())

    def solve(
        self,
        model: Any,
        *,
        tee: bool = False,
        options: Mapping[str, Any] | None = None,
        load_solutions: bool = True,
        timelimit: float | None = None,
        logfile: str | None = None,
        **more: Any,
    ) -> SolverResults:
        """Solve ``model``. ``options`` override ``self.options`` for this call alone."""
        started = time.perf_counter()
        given = {**self.options, **(more.pop("solver_options", None) or {}), **(options or {})}
        for key in more:
            if key in self.defaults:
                raise ValueError(f"{key} is an option: pass options={{{key!r}: ...}}.")
            named = ("tee", "options", "load_solutions", "timelimit", "logfile")
            check_choice("argument of solve", key, (*named, *_WITHOUT_EFFECT))
        if timelimit is not None:
            given["time_limit"] = timelimit
        chosen = self._check_options(given)
        if chosen["time_limit"] is not None:
            chosen["time_limit"] = check_number("time_limit", chosen["time_limit"])
        with ExitStack() as stack:
            stack.enter_context(domains_for_solve(model, self._local))
            problem = read_problem(model, self._keeps)
            if logfile is not None:
                streams = [stack.enter_context(open(logfile, "w")), *[sys.stdout] * bool(tee)]
                stack.enter_context(capture_output(streams, capture_fd=True))
            shown, limit = bool(tee) or logfile is not None, chosen["time_limit"]
            outcome = self._solve(problem, dict(chosen), shown)
            altered: dict[Any, str] = {}
            while faults := _fill(problem, outcome):
                altered |= faults
                problem = read_problem(model, self._keeps, altered)
                if limit is not None:
                    chosen["time_limit"] = max(0.0, limit - (time.perf_counter() - started))
                outcome = self._solve(problem, dict(chosen), shown)
            results = _results(self.name, problem, outcome)
            if outcome.values is not None:
                if load_solutions:
                    _load(model, outcome)
                else:
                    _attach(results, outcome)
        results.solver.time = results.solver.wallclock_time = time.perf_counter() - started
        if load_solutions and outcome.termination not in _AS_ASKED:
            _log.warning("%s ended with %s: %s", self.name, outcome.termination, outcome.message)
        return results

    def _check_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults, overridden by ``given``. Raises ``ValueError`` on an unknown name."""
        for key in given:
            check_choice(f"{self.name} option", key, self.defaults)
        return {**self.defaults, **given}

    def _keeps(self, block: EquationBlock) -> bool:
        """Whether to solve a block's equations although its network could stand in for them."""
        return False

    @abstractmethod
    def _solve(self, problem: Problem, options: dict[str, Any], tee: bool) -> Outcome:
        """Solve without changing the model."""


def _fill(problem: Problem, outcome: Outcome) -> dict[Any, str]:
    """Add the inner values of the blocks set aside to the point. Returns those that refuse it."""
    if outcome.values is None or not problem.aside:
        return {}
    point, faults = _in_model(outcome.values), {}
    inner: list[tuple[Any, float]] = []
    for block in problem.aside:
        with restoring([*block.variables, *(var for var, _ in point)]):
            for var, x in point:
                var.set_value(x, skip_validation=True)
            if fault := block.fault():
                faults[block.block] = fault
            inner += [(var, var.value) for var in block.inner]
    outcome.values = [*outcome.values, *inner]
    return faults


def _results(name: str, problem: Problem, outcome: Outcome) -> SolverResults:
    results = SolverResults()
    results.solver.name = name
    results.solver.termination_condition = outcome.termination
    results.solver.status = TerminationCondition.to_solver_status(outcome.termination)
    if outcome.termination in (
        TerminationCondition.maxTimeLimit,
        TerminationCondition.maxIterations,
    ):
        results.solver.status = SolverStatus.warning
    results.solver.message = " ".join([outcome.message, *problem.warnings])
    results.solver.termination_message = outcome.message
    for key, figure in outcome.statistics.items():
        setattr(results.solver, key, figure)
    results.problem.name = problem.model.name
    results.problem.number_of_objectives = int(problem.objective is not None)
    if problem.objective is not None:
        results.problem.sense = problem.objective.sense
    ends = (outcome.objective, outcome.bound)
    lower, upper = ends if problem.maximising else ends[::-1]
    results.problem.lower_bound = -math.inf if lower is None else float(lower)
    results.problem.upper_bound = math.inf if upper is None else float(upper)
    return results


def _in_model(pairs: Sequence[tuple[Any, float]] | None) -> list[tuple[Any, float]]:
    return [(origin(key), float(x)) for key, x in pairs or () if origin(key) is not None]


def _load(model: Any, outcome: Outcome) -> None:
    for var, x in _in_model(outcome.values):
        if not var.fixed:
            var.set_value(x, skip_validation=True)
    for name, pairs in outcome.suffixes.items():
        suffix = model.component(name)
        if isinstance(suffix, Suffix) and suffix.active and suffix.import_enabled():
            suffix.clear_all_values()
            suffix.update(_in_model(pairs))


def _attach(results: SolverResults, outcome: Outcome) -> None:
    """Store the point where ``model.solutions.load_from(results)`` finds it."""
    symbols, solution = SymbolMap(), Solution()
    optimal = outcome.termination == TerminationCondition.optimal
    solution.status = SolutionStatus.optimal if optimal else SolutionStatus.stoppedByLimit
    for name, pairs in {"Value": outcome.values, **outcome.suffixes}.items():
        for key, x in _in_model(pairs):
            entries = solution.constraint if key.ctype is Constraint else solution.variable
            symbol = symbols.getSymbol(key, lambda component: component.name)
            entries.setdefault(symbol, {})["Dual" if name == "dual" else name] = x
    results.solution.insert(solution)
    results._smap = symbols
