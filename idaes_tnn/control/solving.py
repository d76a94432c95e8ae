"""Solves the controller's model at each sample, with the solver of the user's choice."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pyomo.environ as pyo
from pyomo.contrib.solver.common.results import TerminationCondition

from idaes_tnn.common.labels import is_finite_number
from idaes_tnn.control.problem import ControlProblem
from idaes_tnn.solvers.problem import Options
from idaes_tnn.solvers.repeated import RepeatedSolver

# The model is scaled, and starts near its optimum.
_LOCAL: Options = {"tol": 1e-5, "mu_init": 1e-3, "max_iter": 150, "nlp_scaling_method": "none"}
# Where a limit cannot be held, its price magnifies the network's curvature, and the solver crawls.
# It stops once a feasible plan has ceased to gain.
_LOCAL |= {
    "acceptable_iter": 3,
    "acceptable_obj_change_tol": 1e-4,
    "acceptable_tol": 10.0,
    "acceptable_constr_viol_tol": 1e-5,
    "acceptable_compl_inf_tol": 1e-5,
}
LATE = "The solve ran out of time."


class Ending(NamedTuple):
    """``status`` is ``"optimal"``, ``"feasible"``, ``"late"`` or ``"failed"``."""

    status: str
    message: str


Solve = Callable[[float], Ending]  # by a deadline on ``time.perf_counter``; it loads its point


def prepare(problem: ControlProblem, solver: Any, options: Mapping[str, object]) -> Solve:
    """Raises ``ValueError`` if the solver is not to be had."""
    if solver == "tnn_local":
        return _compiled(RepeatedSolver(problem.model, _LOCAL | dict(options), problem.series))
    found = pyo.SolverFactory(solver) if isinstance(solver, str) else solver
    if isinstance(solver, str) and not found.available(exception_flag=False):
        raise ValueError(f"The solver {solver!r} is not installed. 'tnn_local' always is.")
    if not callable(getattr(found, "solve", None)):
        raise TypeError(f"solver must be a name, or a solver from SolverFactory, not {solver!r}.")
    return lambda deadline: _solve(problem.model, found, options, deadline)


def _compiled(solver: RepeatedSolver) -> Solve:
    def solve(deadline: float) -> Ending:
        found = solver.solve(deadline)
        if found.termination == TerminationCondition.maxTimeLimit:
            return Ending("late", LATE)
        message = f"{found.message} It took {found.iterations} iterations."
        return Ending("optimal" if found.converged else "failed", message)

    return solve


def _solve(
    model: pyo.ConcreteModel, solver: Any, options: Mapping[str, object], deadline: float
) -> Ending:
    left = max(deadline - time.perf_counter(), 1e-6)
    limit = {"timelimit": left} if math.isfinite(left) else {}
    results = solver.solve(model, options=dict(options), load_solutions=False, **limit)
    ending = results.solver.termination_condition
    message = f"The solver ended with {ending}."
    if pyo.check_optimal_termination(results):
        status = "optimal"
    elif len(results.solution) and is_finite_number(results.problem.upper_bound):
        status = "feasible"  # A global solver has a point that it has verified.
    else:
        late = ending == pyo.TerminationCondition.maxTimeLimit
        return Ending("failed", LATE if late else message)
    results.solver.status = pyo.SolverStatus.ok  # or loading it would log a warning
    model.solutions.load_from(results)
    return Ending(status, message)
