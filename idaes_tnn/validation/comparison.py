"""Time ways of writing a network on the user's own problem."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping

import pandas as pd
import pyomo.environ as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.expr import identify_variables

from idaes_tnn.solvers.base import check_number
from idaes_tnn.validation.solutions import check_solution

_COLUMNS = (
    *("status", "objective", "bound", "solution_ok", "build_seconds", "solve_seconds"),
    *("variables", "binaries", "rows", "nonzeros", "message"),
)


def compare_formulations(
    build: Callable[..., BlockData],
    configurations: Mapping[str, Mapping[str, object]] | Iterable[str] = ("auto", "All"),
    *,
    solver: str = "tnn_scip",
    time_limit: float = 60.0,
    options: Mapping[str, object] | None = None,
) -> pd.DataFrame:
    """Build and solve a new model for each configuration, and return one row for each.

    A configuration that fails has the status ``"error"`` and its ``message``; the rest still run.

    Args:
        build: Returns the whole model, passing its keyword arguments on to ``build_model``.
        configurations: ``{name: options of build_model}``, or names of ``enhancements`` to try
            with ``formulation="minlp"``.
        solver: A name for ``SolverFactory``.
        time_limit: Seconds for each solve.
        options: The solver's own options.
    """
    if not callable(build):
        raise TypeError("build must be a function that makes a new model from build_model options.")
    if not isinstance(configurations, Mapping):
        names = [configurations] if isinstance(configurations, str) else configurations
        configurations = {name: {"formulation": "minlp", "enhancements": name} for name in names}
    for name, chosen in configurations.items():
        if not isinstance(chosen, Mapping):
            raise TypeError(f"The configuration {name!r} must be a dict of build_model options.")
    time_limit = check_number("time_limit", time_limit)
    if solver not in pyo.SolverFactory or not pyo.SolverFactory(solver).available(False):
        raise ValueError(f"The solver {solver!r} is not available. Try 'tnn_scip'.")
    rows = []
    for chosen in configurations.values():
        row: dict[str, object] = {"solution_ok": False, "message": ""}
        try:
            started = time.perf_counter()
            model = build(**chosen)
            row["build_seconds"] = time.perf_counter() - started
            row |= _sizes(model)
            row |= _solve(model, solver, time_limit, dict(options or {}))
        except Exception as error:  # The rows before this one may have taken hours.
            row |= {"status": "error", "message": f"{type(error).__name__}: {error}"}
        rows.append(row)
    index = pd.Index(list(configurations), name="configuration")
    return pd.DataFrame(rows, index=index, columns=list(_COLUMNS))


def _sizes(model: BlockData) -> dict[str, int]:
    """The active rows, and the free variables in them."""
    rows = list(model.component_data_objects(pyo.Constraint, active=True))
    entries = [var for row in rows for var in identify_variables(row.expr, include_fixed=False)]
    variables = {id(var): var for var in entries}.values()
    return {
        "variables": len(variables),
        "binaries": sum(var.is_binary() for var in variables),
        "rows": len(rows),
        "nonzeros": len(entries),
    }


def _solve(
    model: BlockData, solver: str, limit: float, options: dict[str, object]
) -> dict[str, object]:
    # Pyomo's older interface to Ipopt enforces `timelimit` by killing it, which loses the point.
    if solver == "ipopt":
        arguments: dict[str, object] = {"options": {"max_cpu_time": limit} | options}
    else:
        arguments = {"options": options, "timelimit": None if math.isinf(limit) else limit}
    started = time.perf_counter()
    results = pyo.SolverFactory(solver).solve(model, load_solutions=False, **arguments)
    row = {
        "solve_seconds": time.perf_counter() - started,
        "status": str(results.solver.termination_condition),
    }
    objective = next(model.component_data_objects(pyo.Objective, active=True), None)
    if len(results.solution):
        results.solver.status = pyo.SolverStatus.ok  # or Pyomo refuses a point found by a limit
        model.solutions.load_from(results)
        row["solution_ok"] = check_solution(model).ok
        if objective is not None:
            row["objective"] = pyo.value(objective)
    if objective is not None:
        side = "lower_bound" if objective.sense == pyo.minimize else "upper_bound"
        row["bound"] = getattr(results.problem, side)
    return row
