"""Small global problems with no network, beside SCIP. Each solve gets at most 5 s.

A case is closed if its gap is within 1e-4 or 1e-6, and both bounds agree with the known minimum.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator

import pyomo.environ as pyo

from benchmarks.harness import Row, Settings
from benchmarks.textbook import CASES, Case
from idaes_tnn.search.simplex import COMPILER

SECONDS, RELATIVE, ABSOLUTE = 5.0, 1e-4, 1e-6
SOLVERS = {
    "tnn_global": (
        "tnn_global",
        {"rel_gap": RELATIVE, "abs_gap": ABSOLUTE, "feasibility_tol": 1e-6},
    ),
    "SCIP": ("scip_direct", {"limits/gap": RELATIVE, "limits/absgap": ABSOLUTE}),
}


def _solve(case: Case, solver: str, options: Row, limit: float) -> tuple[str, float]:
    model, started = case.build(), time.perf_counter()
    results = pyo.SolverFactory(solver).solve(
        model, options=options, timelimit=limit, load_solutions=False
    )
    seconds = time.perf_counter() - started
    lower, upper = results.problem.lower_bound, results.problem.upper_bound
    lower, upper = -math.inf if lower is None else lower, math.inf if upper is None else upper
    gap = 1.01 * max(ABSOLUTE, RELATIVE * abs(case.minimum))
    if lower > case.minimum + gap or upper < case.minimum - gap:
        return "wrong", seconds
    return "closed" if upper - lower <= gap else "open", seconds


def run(settings: Settings) -> Iterator[Row]:
    COMPILER.compile()
    for solver in SOLVERS.values():  # so that no time goes to loading it
        _solve(CASES["Branin"], *solver, SECONDS)
    closed, spent = dict.fromkeys(SOLVERS, 0), dict.fromkeys(SOLVERS, 0.0)
    cases = {name: case for name, case in CASES.items() if settings.wants(name)}
    for name, case in cases.items():
        row: Row = {"case": name}
        for label, solver in SOLVERS.items():
            status, seconds = _solve(case, *solver, min(SECONDS, settings.limit))
            row |= {label: status, f"{label}, seconds": seconds}
            closed[label] += status == "closed"
            spent[label] += seconds
        yield row
    counts = {label: f"{count} of {len(cases)}" for label, count in closed.items()}
    yield {"case": "all", **counts, **{f"{label}, seconds": s for label, s in spent.items()}}
