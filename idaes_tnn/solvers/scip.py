"""``tnn_scip``: Pyomo's ``scip_direct``, started from a complete point.

This module holds all that the project assumes of the private parts of Pyomo's SCIP interface.
"""

from __future__ import annotations

import logging
from typing import Any

from pyomo.contrib.solver.common.base import LegacySolverWrapper
from pyomo.contrib.solver.solvers.scip.scip_direct import ScipDirect
from pyomo.core import value

from idaes_tnn.domains.solving import domains_for_solve
from idaes_tnn.solvers.equation_blocks import find_blocks, forward_pass, restoring

_log = logging.getLogger(__name__)


class ScipSolver(LegacySolverWrapper, ScipDirect):
    """The start is the model's values, after a forward pass through each block of equations."""

    name = "tnn_scip"

    def solve(self, model: Any, *arguments: Any, **settings: Any) -> Any:
        with domains_for_solve(model, feasibility=True):
            return super().solve(model, *arguments, **settings)

    def _create_solver_model(self, model: Any, config: Any) -> Any:
        blocks = find_blocks(model)
        created = super()._create_solver_model(model, config)
        scip, columns = created[0], self._pyomo_var_to_solver_var_map
        passed = [var for block in blocks for var in block.variables]
        with restoring(passed):
            forward_pass(blocks)
            start = scip.createOrigSol()
            for var, column in columns.items():
                start[column] = 0.0 if var.value is None else var.value
            # Pyomo states the objective as a bound on one more variable.
            goal = 0.0 if self._objective is None else _number(self._objective)
            start[self._obj_var] = goal or 0.0
            if goal is not None and scip.checkSol(start, printreason=False, original=True):
                scip.addSol(start)
            elif passed:
                _log.warning(
                    "The start violates a row or bound, so SCIP must complete it or do without. "
                    "For a feasible start, solve with tnn_local first."
                )
                partial = scip.createPartialSol()
                for var in passed:
                    if var in columns and var.value is not None:
                        partial[columns[var]] = var.value
                scip.addSol(partial)
        return created


def _number(expression: Any) -> float | None:
    try:
        number = value(expression, exception=False)
    except (ValueError, ArithmeticError):
        return None
    return number if isinstance(number, int | float) else None
