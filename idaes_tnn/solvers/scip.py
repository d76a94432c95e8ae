"""``tnn_scip``: Pyomo's ``scip_direct``, started from a complete point.

This module holds all that the project assumes of the private parts of Pyomo's SCIP interface, bar
the handler that ``equations.block`` registers for its guard, which ``scip_direct`` needs too.
"""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from typing import Any

from pyomo.contrib.solver.common.base import LegacySolverWrapper
from pyomo.contrib.solver.solvers.scip.scip_direct import ScipDirect

from idaes_tnn.domains.solving import domains_for_solve
from idaes_tnn.embedding import origin, split_model
from idaes_tnn.formulations.values import finite_value
from idaes_tnn.solvers.base import read_problem
from idaes_tnn.solvers.equation_blocks import (
    EquationBlock,
    alterations,
    find_blocks,
    forward_pass,
    restoring,
)
from idaes_tnn.solvers.local_solver import LocalSolver

_log = logging.getLogger(__name__)
# The local solve gets at most this share of the time limit, and this many iterations.
_LOCAL_SHARE, _LOCAL_STEPS = 0.25, 200
_HEAVIEST, _FINEST_DUAL = 1e3, 1e-9


class _Unlocked:
    """A SCIP model that solves without the interpreter lock.

    Pyomo drains SCIP's log in a Python thread. Under the lock, a log that fills the pipe hangs.
    """

    def __init__(self, model: Any) -> None:
        self._model, self.optimize = model, model.optimizeNogil

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


class ScipSolver(LegacySolverWrapper, ScipDirect):
    """The starts are the model's values and a local optimum, each completed by a forward pass."""

    name = "tnn_scip"
    _obj_con: Any

    def solve(self, model: Any, *arguments: Any, **settings: Any) -> Any:
        with domains_for_solve(model):
            return super().solve(model, *arguments, **settings)

    def _create_solver_model(self, model: Any, config: Any) -> Any:
        blocks = find_blocks(model)
        try:
            created = super()._create_solver_model(model, config)
        except NotImplementedError:  # Pyomo's word for a node that SCIP has no operator for
            _refuse_reduced_space(model)
            raise
        scip, columns = created[0], self._pyomo_var_to_solver_var_map
        passed = [var for block in blocks for var in block.variables]
        with restoring([*passed, *columns]):
            forward_pass(blocks)
            given = [(columns[v], v.value) for v in passed if v in columns and v.value is not None]
            goals = [self._offer(scip)]
            if optimum := _local_optimum(model, blocks, config):
                with restoring(var for var, _ in optimum):
                    for var, x in optimum:
                        var.set_value(x, skip_validation=True)
                    forward_pass(blocks)
                    goals.append(self._offer(scip))
        if feasible := [goal for goal in goals if goal is not None]:
            self._weigh_objective(scip, abs(feasible[-1]))
        elif passed:
            _log.warning(
                "The start violates a row or bound, and no local solve mended it, so SCIP must "
                "complete it or do without. Give the model's variables feasible values first."
            )
            partial = scip.createPartialSol()
            for column, x in given:
                partial[column] = x
            scip.addSol(partial)
        return _Unlocked(scip), *created[1:]

    def _offer(self, scip: Any) -> float | None:
        """Hand over the model's values and return their objective, if they are feasible."""
        start = scip.createOrigSol()
        for var, column in self._pyomo_var_to_solver_var_map.items():
            start[column] = 0.0 if var.value is None else var.value
        # Pyomo states the objective as a bound on one more variable.
        goal = 0.0 if self._objective is None else finite_value(self._objective)
        start[self._obj_var] = goal or 0.0
        if goal is None or not scip.checkSol(start, printreason=False, original=True):
            return None
        scip.addSol(start)
        return goal

    def _weigh_objective(self, scip: Any, size: float) -> None:
        """Make SCIP's absolute tolerances on a small objective relative to its size."""
        if 0 < size < 1:
            goal = self._expr_visitor.walk_expression(self._objective.expr)
            weight = int(self._objective.sense) * min(1 / size, _HEAVIEST)
            scip.delCons(self._obj_con)
            self._obj_con = scip.addCons(weight * (goal - self._obj_var) <= 0)
            dual = scip.getParam("numerics/dualfeastol")
            scip.setParam("numerics/dualfeastol", max(dual * size, _FINEST_DUAL))


def _refuse_reduced_space(model: Any) -> None:
    if networks := split_model(model)[0]:
        raise ValueError(
            f"SCIP needs a network's equations, and {networks[0].name} is in reduced space, which "
            "writes none. Pass formulation='minlp' to build_model, or use "
            "SolverFactory('tnn_global'), which takes the block as it is."
        ) from None


def _local_optimum(model: Any, blocks: list[EquationBlock], config: Any) -> list[tuple[Any, float]]:
    """Where a local solve with the networks themselves ends, if it can take the model.

    Its time comes off ``config.time_limit``.
    """
    if all(var.fixed for block in blocks for var in block.inputs) or alterations(model, blocks):
        return []
    started, limit, values = time.perf_counter(), config.time_limit, None
    with suppress(ValueError):  # Free integers of the user's, say, which are SCIP's to choose.
        solver = LocalSolver()
        options = {"time_limit": limit and _LOCAL_SHARE * limit, "max_iter": _LOCAL_STEPS}
        values = solver._solve(read_problem(model), solver._check_options(options), False).values
    if limit is not None:
        config.time_limit = max(0.0, limit - (time.perf_counter() - started))
    return [(var, float(x)) for var, x in values or () if origin(var) is var and not var.fixed]
