"""The solvers as ``pyomo.environ.SolverFactory`` returns them, which is how IDAES calls them.

Pyomo's own wrapper would keep one call's options for the next, and drop the message, the
statistics, the bounds' multipliers and ``logfile``. So ``solve`` is written here.
"""

from __future__ import annotations

import logging
import math
import os
import shlex
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from pyomo.common.collections import Bunch
from pyomo.contrib.solver.common.base import LegacySolverWrapper
from pyomo.contrib.solver.common.results import TerminationCondition as Termination
from pyomo.contrib.solver.common.results import legacy_termination_condition_map
from pyomo.core import Constraint, SymbolMap
from pyomo.core.base.block import BlockData
from pyomo.opt import Solution, SolutionStatus, SolverResults, SolverStatus, TerminationCondition

from idaes_tnn._compat.pyomo import attach_symbols
from idaes_tnn.common.choices import check_choice
from idaes_tnn.solvers.base import Solver
from idaes_tnn.solvers.problem import Outcome, active_objective

_log = logging.getLogger(__name__)
# These choose a solver's program, or concern the files that it reads and writes. There are none.
_WITHOUT_EFFECT = (
    *("executable", "solver_io", "validate", "available", "use_signal_handling", "warmstart"),
    *("keepfiles", "io_options", "report_timing", "suffixes", "select", "symbolic_solver_labels"),
    *("export_defined_variables", "export_nonlinear_variables", "file_determinism"),
    *("skip_trivial_constraints", "include_all_variable_bounds", "output_fixed_variable_bounds"),
    *("linear_presolve", "row_order", "column_order", "show_section_timing", "writer_config"),
)
_ARGUMENTS = ("tee", "options", "load_solutions", "timelimit", "logfile", "options_string")
_CONDITIONS = legacy_termination_condition_map | {
    Termination.interrupted: TerminationCondition.userInterrupt,
    Termination.unknown: TerminationCondition.other,
}


class LegacyInterface(LegacySolverWrapper, Solver):
    """Goes before a solver among the base classes."""

    __setattr__ = object.__setattr__  # `options` is a plain dictionary, which users may replace

    def __init__(self, **settings: Any) -> None:
        options = {**(settings.pop("options", None) or {}), **settings.pop("solver_options", {})}
        config = {"load_solutions": True, "raise_exception_on_nonoptimal_result": False}
        for key, value in settings.items():
            if key in self.CONFIG and key not in self.defaults:
                config[key] = value
            elif key not in _WITHOUT_EFFECT:
                options[key] = value
        Solver.__init__(self, **config)  # The wrapper's own leaves what cannot be copied.
        self.options = Bunch(**options)

    def warm_start_capable(self) -> bool:
        return True

    def set_options(self, options: Mapping[str, object] | str) -> None:
        self.options.update(_parsed(options))

    def solve(  # type: ignore[override]
        self,
        model: BlockData,
        tee: bool = False,
        load_solutions: bool = True,
        logfile: str | os.PathLike[str] | None = None,
        solnfile: str | None = None,
        timelimit: float | None = None,
        *,
        options: Mapping[str, object] | str | None = None,
        options_string: str = "",
        **more: Any,
    ) -> SolverResults:
        """Solve ``model``. ``options`` override ``self.options`` for this call alone."""
        started = time.perf_counter()
        given = {**self.config.solver_options.value(), **self.options}
        given |= {**(more.pop("solver_options", None) or {}), **_parsed(options)}
        given |= _parsed(options_string) | ({} if timelimit is None else {"time_limit": timelimit})
        settings: dict[str, object] = {"load_solutions": load_solutions}
        for key, value in more.items():
            if key in self.defaults:
                raise ValueError(f"{key} is an option: pass options={{{key!r}: ...}}.")
            if key in self.CONFIG:
                settings[key] = value
            elif key not in _WITHOUT_EFFECT:
                check_choice("argument of solve", key, _ARGUMENTS)
        with ExitStack() as stack:
            settings["tee"] = streams = [sys.stdout] * bool(tee)
            if logfile is not None:
                streams.append(stack.enter_context(open(logfile, "w", encoding="utf-8")))
            outcome = self._run(model, self.config(value=settings, preserve_implicit=True), given)
        results = self._results(model, outcome, load_solutions)
        results.solver.time = results.solver.wallclock_time = time.perf_counter() - started
        results.timing_info = {"wall_time": results.solver.time}
        if load_solutions and not (
            outcome.optimal or outcome.termination == Termination.objectiveLimit
        ):
            ending = results.solver.termination_condition
            _log.warning("%s ended with %s: %s", self.name, ending, outcome.message)
        return results

    def _results(self, model: BlockData, outcome: Outcome, loaded: bool) -> SolverResults:
        results, ending = SolverResults(), _CONDITIONS[outcome.termination]
        solver, problem, objective = results.solver, results.problem, active_objective(model)
        solver.name, solver.termination_condition = self.name, ending
        solver.status = TerminationCondition.to_solver_status(ending)
        if ending in (TerminationCondition.maxTimeLimit, TerminationCondition.maxIterations):
            solver.status = SolverStatus.warning
        solver.message = " ".join([outcome.message, *outcome.warnings])
        solver.termination_message = outcome.message
        for key, figure in outcome.statistics.items():
            setattr(solver, key, figure)
        problem.name, problem.number_of_objectives = model.name, int(objective is not None)
        lower, upper = outcome.bound, outcome.objective
        if objective is not None:
            problem.sense = objective.sense
            lower, upper = (lower, upper) if objective.is_minimizing() else (upper, lower)
        problem.lower_bound = -math.inf if lower is None else float(lower)
        problem.upper_bound = math.inf if upper is None else float(upper)
        if not loaded and outcome.point is not None:
            _attach(results, outcome)
        return results


def _parsed(text: Mapping[str, object] | str | None) -> dict[str, object]:
    """Options from ``"name=value name=value"``. A value is a number if it reads as one."""
    if not isinstance(text, str):
        return dict(text or {})
    options: dict[str, object] = {}
    for word in shlex.split(text):
        name, equals, value = word.partition("=")
        if not equals:
            raise ValueError(f"Write each option in a string as name=value, not as {word!r}.")
        try:
            options[name] = int(value) if value.isdigit() else float(value)
        except ValueError:
            options[name] = value
    return options


def _attach(results: SolverResults, outcome: Outcome) -> None:
    """Store the point where ``model.solutions.load_from(results)`` finds it."""
    symbols, solution = SymbolMap(), Solution()
    solution.status = SolutionStatus.optimal if outcome.optimal else SolutionStatus.stoppedByLimit
    for name, pairs in {"Value": outcome.point or (), **outcome.suffixes}.items():
        for key, x in pairs:
            entries = solution.constraint if key.ctype is Constraint else solution.variable
            symbol = symbols.getSymbol(key, lambda component: component.name)
            entries.setdefault(symbol, {})["Dual" if name == "dual" else name] = x
    results.solution.insert(solution)
    attach_symbols(results, symbols)
