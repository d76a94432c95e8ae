"""What the solvers share: Pyomo's solver interface, and the checks before and after a solve."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from importlib.metadata import version
from numbers import Real
from typing import ClassVar

from pyomo.common.collections import ComponentMap
from pyomo.common.tee import capture_output
from pyomo.contrib.solver.common.base import Availability, SolverBase
from pyomo.contrib.solver.common.config import SolverConfig
from pyomo.contrib.solver.common.results import Results, SolutionStatus, TerminationCondition
from pyomo.contrib.solver.common.solution_loader import SolutionLoader
from pyomo.contrib.solver.common.util import (
    NoDualsError,
    NoOptimalSolutionError,
    NoReducedCostsError,
    NoSolutionError,
)
from pyomo.core import Suffix
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData
from pyomo.core.staleflag import StaleFlagManager

from idaes_tnn.common.choices import check_choice
from idaes_tnn.domains.solving import domains_for_solve
from idaes_tnn.modeling.embedding import origin
from idaes_tnn.modeling.equation_blocks import EquationBlock, at_point, restoring
from idaes_tnn.modeling.feasibility import Condition, crossed_bounds, violations
from idaes_tnn.solvers.nesting import check_nesting
from idaes_tnn.solvers.problem import Options, Outcome, SplitModel, active_objective, read_model

GRACE = 1.0  # seconds that reading the model, and then its multipliers, get under any time limit
_MULTIPLIERS = ("dual", "rc", "ipopt_zL_out", "ipopt_zU_out")


def check_number(name: str, given: object, least: float = 0.0) -> float:
    """An option's value as a float. Raises ``ValueError`` unless it is ``least`` or more."""
    if isinstance(given, bool) or not isinstance(given, Real) or not float(given) >= least:
        raise ValueError(f"The option {name} takes a number, at least {least:g}, not {given!r}.")
    return float(given)


class Solver(SolverBase):
    """A subclass gives ``defaults``, ``_solve`` and ``_tolerances``."""

    defaults: ClassVar[Mapping[str, object]] = {"time_limit": None}  # its own options
    _no_work: ClassVar[Mapping[str, float]] = {}  # the statistics of a solve that never began
    _local: ClassVar[bool] = False  # a local solver leaves domains out of more solves
    _also_takes: ClassVar[tuple[type, ...]] = ()  # kinds of component beyond rows and objectives

    def available(self) -> Availability:
        return Availability.FullLicense

    def version(self) -> tuple[int, ...]:
        return tuple(int(part) for part in version("idaes-tnn").split(".") if part.isdigit())

    def solve(self, model: BlockData, **settings: object) -> Results:
        """Solve ``model``. The ``settings`` override ``self.config`` for this call alone."""
        results, started = Results(), time.perf_counter()
        results.timing_info.start_timestamp = datetime.now(UTC)
        config = self.config(value=settings, preserve_implicit=True)
        outcome = self._run(model, config, config.solver_options.value())
        results.solver_name, results.solver_version = self.name, self.version()
        results.solver_config, results.solution_loader = config, Loader(model, outcome)
        results.termination_condition = outcome.termination
        results.incumbent_objective, results.objective_bound = outcome.objective, outcome.bound
        if outcome.optimal:
            results.solution_status = SolutionStatus.optimal
        elif outcome.point is not None:
            verified = outcome.objective is not None
            results.solution_status = SolutionStatus["feasible" if verified else "unknown"]
        results.extra_info.message = " ".join([outcome.message, *outcome.warnings])
        for key, figure in outcome.statistics.items():
            results.extra_info[key] = figure
        results.timing_info.wall_time = time.perf_counter() - started
        return results

    def _run(self, model: BlockData, config: SolverConfig, given: Mapping[str, object]) -> Outcome:
        """Check the model, solve it, check the point, and load it if ``config`` asks for that."""
        started = time.perf_counter()
        settings = {k: config[k] for k in self.defaults if k in config and config[k] is not None}
        options = self._check_options({**settings, **given})
        limit = options["time_limit"]
        deadline = started + (math.inf if limit is None else check_number("time_limit", limit))
        active_objective(model)
        check_nesting(model)
        with ExitStack() as stack:
            if config.tee not in ([], [sys.stdout]):
                stack.enter_context(capture_output(config.tee, capture_fd=True))
            if (crossed := next(crossed_bounds(model), None)) is not None:
                outcome = self._infeasible(
                    model, f"The bounds of {crossed.name} are reversed, or hold no allowed value."
                )
            else:
                stack.enter_context(domains_for_solve(model, self._local))
                outcome = self._checked(model, options, config, deadline)
            if config.raise_exception_on_nonoptimal_result and not outcome.optimal:
                raise NoOptimalSolutionError
            if config.load_solutions:
                if outcome.point is not None:
                    StaleFlagManager.mark_all_as_stale()
                    Loader(model, outcome).load_vars()
                Loader(model, outcome).load_import_suffixes()
        return outcome

    def _checked(
        self, model: BlockData, options: Options, config: SolverConfig, deadline: float
    ) -> Outcome:
        """Solve, and judge the point by the user's own rows. The model keeps its values."""
        altered: dict[BlockData, str] = {}
        while True:
            split = read_model(model, self._keeps, altered, self._also_takes)
            outcome = self._solve(split, dict(options), config, deadline)
            outcome.warnings = split.warnings
            if outcome.point is None:
                return outcome
            point = [(var, x) for var, x in _in_model(outcome.point) if not var.fixed]
            inner = [var for block in split.aside for var in block.inner]
            with restoring(inner), at_point(point):
                faults = {b.block: fault for b in split.aside if (fault := _complete(b))}
                if not faults:
                    outcome.point = [*point, *((var, var.value) for var in inner)]
                    outcome.suffixes = {k: _in_model(v) for k, v in outcome.suffixes.items()}
                    self._verify(split, options, config, outcome)
                    return outcome
            altered |= faults

    def _verify(
        self, split: SplitModel, options: Options, config: SolverConfig, outcome: Outcome
    ) -> None:
        """Withdraw any claim for a point that misses one of the model's rows or bounds."""
        if not outcome.optimal and outcome.objective is None:
            return
        own = (row for block in split.aside for row in block.rows)  # which `_complete` has checked
        moved = (var for var, _ in outcome.point or ())
        if missed := violations(split.model, *self._tolerances(options, config), own, moved):
            if outcome.optimal:
                outcome.termination = TerminationCondition.unknown
            outcome.objective = None
            outcome.message = (
                f"The solver's point fails the check against the model: {missed[0]} "
                "Scale the model, or try another start."
            )

    def _infeasible(self, model: BlockData, message: str) -> Outcome:
        objective = active_objective(model)
        bound = math.inf * (1 if objective is None else int(objective.sense))
        ending = TerminationCondition.provenInfeasible
        return Outcome(ending, message, bound=bound, statistics=dict(self._no_work))

    def _check_options(self, given: Mapping[str, object]) -> Options:
        """The defaults, overridden by ``given``. Raises ``ValueError`` on an unknown name."""
        for key in given:
            check_choice(f"{self.name} option", key, self.defaults)
        return {**self.defaults, **given}

    def _keeps(self, block: EquationBlock) -> bool:
        """Whether to solve a block's equations although its network could stand in for them."""
        return False

    def _solve(
        self, split: SplitModel, options: Options, config: SolverConfig, deadline: float
    ) -> Outcome:
        """Solve without changing the model, by the ``deadline`` on ``time.perf_counter``."""
        raise NotImplementedError

    def _tolerances(
        self, options: Options, config: SolverConfig
    ) -> tuple[float | Callable[[Condition], float], float]:
        """By how much a point may miss a row or bound: absolutely, and relative to its terms."""
        raise NotImplementedError


class Loader(SolutionLoader):
    """An outcome's point and multipliers, as Pyomo loads them."""

    def __init__(self, model: BlockData, outcome: Outcome) -> None:
        self._model, self._outcome = model, outcome

    def get_number_of_solutions(self) -> int:
        return int(self._outcome.point is not None)

    def get_vars(self, vars_to_load: Sequence[VarData] | None = None) -> ComponentMap:
        return _chosen(self._outcome.point, vars_to_load, NoSolutionError)

    def get_duals(self, cons_to_load: Sequence[ConstraintData] | None = None) -> ComponentMap:
        return _chosen(self._outcome.suffixes.get("dual"), cons_to_load, NoDualsError)

    def get_reduced_costs(self, vars_to_load: Sequence[VarData] | None = None) -> ComponentMap:
        return _chosen(self._outcome.suffixes.get("rc"), vars_to_load, NoReducedCostsError)

    def load_import_suffixes(self) -> None:
        """Clear the suffixes first, so that none holds the multipliers of an earlier point."""
        for suffix in import_suffixes(self._model):
            suffix.clear_all_values()
            if suffix.parent_block() is self._model:
                suffix.update(self._outcome.suffixes.get(suffix.local_name, ()))


def import_suffixes(model: BlockData) -> list[Suffix]:
    """Those that hold a solver's results. One that is also exported may hold the user's data."""
    return [
        x
        for x in model.component_objects(Suffix, active=True)
        if x.import_enabled() and (x.local_name in _MULTIPLIERS or not x.export_enabled())
    ]


def _chosen(
    pairs: Sequence[tuple[ComponentData, float]] | None,
    keys: Sequence[ComponentData] | None,
    error: type[Exception],
) -> ComponentMap:
    if pairs is None:
        raise error
    found = ComponentMap(pairs)
    return found if keys is None else ComponentMap((k, found[k]) for k in keys if k in found)


def _complete(block: EquationBlock) -> str | None:
    """Set a block's inner variables from its inputs. Returns what refuses those values."""
    with restoring(block.outputs):
        return block.fault()


def _in_model(pairs: Sequence[tuple[ComponentData, float]]) -> list[tuple[ComponentData, float]]:
    return [(origin(key), float(x)) for key, x in pairs if origin(key) is not None]
