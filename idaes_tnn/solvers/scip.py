"""``tnn_scip``: SCIP, started from complete points."""

from __future__ import annotations

import logging
import math
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack

from pyomo.common.config import ConfigValue
from pyomo.common.tee import capture_output
from pyomo.contrib.solver.common.config import BranchAndBoundConfig, SolverConfig
from pyomo.contrib.solver.common.results import TerminationCondition, legacy_solver_status_map
from pyomo.contrib.solver.common.util import NoFeasibleSolutionError
from pyomo.core import SOSConstraint
from pyomo.core.base.block import BlockData
from pyomo.opt import SolverResults

from idaes_tnn.modeling.embedding import origin
from idaes_tnn.modeling.equation_blocks import (
    EquationBlock,
    alterations,
    at_point,
    forward_pass,
    restoring,
)
from idaes_tnn.modeling.feasibility import violations
from idaes_tnn.solvers.base import GRACE, Solver
from idaes_tnn.solvers.legacy import LegacyInterface
from idaes_tnn.solvers.local_solver import LocalSolver
from idaes_tnn.solvers.problem import Options, Outcome, Point, SplitModel, Unsupported, read_model
from idaes_tnn.solvers.scip_model import ScipModel

_log = logging.getLogger(__name__)
# The local solve gets at most this share of the time limit, and this many iterations.
_LOCAL_SHARE, _LOCAL_STEPS = 0.25, 200
_HEAVIEST, _FINEST_DUAL = 1e3, 1e-9
_PARAMETERS = {"threads": "lp/threads", "rel_gap": "limits/gap", "abs_gap": "limits/absgap"}
_TERMINATIONS = {
    **dict.fromkeys(("optimal", "gaplimit"), TerminationCondition.convergenceCriteriaSatisfied),
    **dict.fromkeys(
        ("nodelimit", "totalnodelimit", "stallnodelimit"), TerminationCondition.iterationLimit
    ),
    **dict.fromkeys(("primallimit", "duallimit"), TerminationCondition.objectiveLimit),
    "timelimit": TerminationCondition.maxTimeLimit,
    "userinterrupt": TerminationCondition.interrupted,
    "infeasible": TerminationCondition.provenInfeasible,
    "unbounded": TerminationCondition.unbounded,
    "inforunbd": TerminationCondition.infeasibleOrUnbounded,
}


class ScipSolver(Solver):
    """The starts are the model's values and a local optimum, each completed by a forward pass."""

    name = "tnn_scip"
    CONFIG = BranchAndBoundConfig()
    CONFIG.declare("warmstart_discrete_vars", ConfigValue(False, bool))
    _no_work = {"nodes": 0}
    _also_takes = (SOSConstraint,)

    def _check_options(self, given: Mapping[str, object]) -> Options:
        """SCIP checks its own parameters."""
        return {**self.defaults, **given}

    def _keeps(self, block: EquationBlock) -> bool:
        return True

    def _tolerances(self, options: Options, config: SolverConfig) -> tuple[float, float]:
        """SCIP's tolerance is relative on linear rows, and applies after its presolve."""
        tolerance = options.get("numerics/feastol", 1e-6)
        return 10 * tolerance, tolerance

    def _solve(
        self, split: SplitModel, options: Options, config: SolverConfig, deadline: float
    ) -> Outcome:
        if split.networks:
            raise Unsupported(
                f"SCIP needs a network's equations, and {split.networks[0].name} is in reduced "
                "space, which writes none. Pass formulation='minlp' to build_model, or use "
                "SolverFactory('tnn_global'), which takes the block as it is."
            )
        split.check_guards()
        del options["time_limit"]
        outcome = self._optimise(split, options, config, deadline, start=True)
        integers = [(var, x) for var, x in outcome.point or () if var.is_integer()]
        if not integers or not self._misses(split, outcome.point or (), options, config):
            return outcome
        # SCIP's tolerances, times a big M, let a row slip. With the integers held they cannot.
        with restoring(var for var, _ in integers):
            for var, x in integers:
                var.fix(x, skip_validation=True)
            by = max(deadline, time.perf_counter() + GRACE)
            held = self._optimise(split, options, config, by, start=False)
        if held.point is not None:
            loss = split.sense * ((held.objective or 0.0) - (outcome.objective or 0.0))
            allowed = self._tolerances(options, config)[0] * max(1.0, abs(held.objective or 0.0))
            gap = options.get("limits/gap", config.rel_gap or 0.0) * abs(held.objective or 0.0)
            if outcome.optimal and loss > allowed + gap:
                outcome.termination = TerminationCondition.unknown
                outcome.message = (
                    "SCIP's optimum met the rows only by its tolerance times a large coefficient "
                    "of an integer. This point is feasible, but may not be optimal. Reduce big M."
                )
            outcome.point, outcome.objective = [*held.point, *integers], held.objective
        return outcome

    def _misses(
        self, split: SplitModel, point: Point, options: Options, config: SolverConfig
    ) -> bool:
        with at_point(point):
            return bool(violations(split.model, *self._tolerances(options, config), variables=()))

    def _optimise(
        self,
        split: SplitModel,
        options: Options,
        config: SolverConfig,
        deadline: float,
        start: bool,
    ) -> Outcome:
        """One run of SCIP. The integers of its point are rounded."""
        try:
            translation = ScipModel(split, max(deadline, time.perf_counter() + GRACE))
        except TimeoutError:
            message = "Reached the time limit while reading the model."
            return Outcome(TerminationCondition.maxTimeLimit, message, statistics={**self._no_work})
        scip = translation.model
        if start:
            _start(translation, split, config, max(0.0, deadline - time.perf_counter()))
        else:
            translation.add_objective_row(1.0)
        scip.setParam("limits/time", min(max(0.0, deadline - time.perf_counter()), scip.infinity()))
        settings = {name: config[key] for key, name in _PARAMETERS.items()}
        scip.setParams({name: x for name, x in settings.items() if x is not None} | options)
        scip.hideOutput(not config.tee)
        with ExitStack() as stack:
            if config.tee:
                stack.enter_context(capture_output(sys.stdout, capture_fd=True))
            scip.optimizeNogil()  # A Python thread drains the log, and needs the interpreter lock.
        termination = _TERMINATIONS.get(scip.getStatus(), TerminationCondition.unknown)
        outcome = Outcome(termination, f"SCIP's status is {scip.getStatus()}.")
        outcome.statistics = {"nodes": scip.getNNodes()}
        if scip.getNSols() and (best := scip.getBestSol()) is not None:
            outcome.point = [
                (var, round(best[column]) if var.is_integer() else best[column])
                for var, column in translation.columns.items()
            ]
            outcome.objective = None if split.objective is None else scip.getSolObjVal(best)
        if split.objective is not None:
            bound = scip.getDualbound()
            outcome.bound = bound * math.inf if scip.isInfinity(abs(bound)) else bound
        return outcome


class LegacyScipSolver(LegacyInterface, ScipSolver):
    """Its statuses are those of Pyomo's ``scip_direct``, which also raises if there is no point."""

    def _results(self, model: BlockData, outcome: Outcome, loaded: bool) -> SolverResults:
        if loaded and outcome.point is None:
            raise NoFeasibleSolutionError
        results = super()._results(model, outcome, loaded)
        if outcome.termination != TerminationCondition.unknown:
            results.solver.status = legacy_solver_status_map[outcome.termination]
        return results


def _start(translation: ScipModel, split: SplitModel, config: SolverConfig, limit: float) -> None:
    """Hand SCIP the starts that are feasible, and state the objective at their scale."""
    scip, columns, blocks = translation.model, translation.columns, split.kept
    passed = [var for block in blocks for var in block.variables]
    with restoring([*passed, *columns]):
        forward_pass(blocks)
        hinted = passed + [v for v in columns if v.is_integer() and config.warmstart_discrete_vars]
        hints = [(columns[v], v.value) for v in hinted if v in columns and v.value is not None]
        goals = [_offer(translation)]
        if optimum := _local_optimum(split, _LOCAL_SHARE * limit):
            with at_point(optimum):
                forward_pass(blocks)
                goals.append(_offer(translation))
    feasible = [abs(goal) for goal in goals if goal is not None]
    # SCIP's tolerances on the objective are absolute, so make them relative to a small one.
    size = feasible[-1] if feasible and 0 < feasible[-1] < 1 else 1.0
    translation.add_objective_row(min(1 / size, _HEAVIEST))
    dual = float(scip.getParam("numerics/dualfeastol"))
    scip.setParam("numerics/dualfeastol", max(dual * size, _FINEST_DUAL))
    if hints and not feasible:
        if blocks:
            _log.warning(
                "The start violates a row or bound, and no local solve mended it, so SCIP must "
                "complete it or do without. Give the model's variables feasible values first."
            )
        partial = scip.createPartialSol()
        for column, x in hints:
            partial[column] = x
        scip.addSol(partial)


def _offer(translation: ScipModel) -> float | None:
    """Hand over the model's values and return their objective, if they are feasible."""
    scip = translation.model
    start = scip.createOrigSol()
    for var, column in translation.columns.items():
        start[column] = 0.0 if var.value is None else var.value
    try:
        for column, part in (*translation.parts, (translation.goal, translation.objective)):
            start[column] = goal = part if isinstance(part, float) else scip.getSolVal(start, part)
    except (ArithmeticError, ValueError, TypeError):  # undefined there
        return None
    if not (math.isfinite(goal) and scip.checkSol(start, printreason=False, original=True)):
        return None
    scip.addSol(start)
    return goal


def _local_optimum(split: SplitModel, seconds: float) -> Point:
    """Where a local solve with the networks themselves ends, if it can take the model."""
    blocks, deadline = split.kept, time.perf_counter() + seconds
    if all(var.fixed for b in blocks for var in b.inputs) or alterations(split.model, blocks):
        return []
    solver = LocalSolver()
    options = solver._check_options({"max_iter": _LOCAL_STEPS})
    try:
        point = solver._solve(read_model(split.model), options, solver.config, deadline).point
    except Unsupported:  # Free integers of the user's, say, which are SCIP's to choose.
        return []
    return [(var, float(x)) for var, x in point or () if not var.fixed and origin(var) is var]
