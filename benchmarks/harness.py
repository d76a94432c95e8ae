"""What the benchmarks share."""

from __future__ import annotations

import resource
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyomo.environ as pyo

Row = dict[str, Any]
SEEDS = (0, 1, 2)  # of a training


class Unavailable(Exception):
    """A benchmark cannot run here, for the reason given."""


@dataclass(frozen=True)
class Settings:
    limit: float  # seconds for each solve
    out: Path
    only: str = ""

    def wants(self, case: str) -> bool:
        return self.only in case


def reference(name: str) -> Path:
    """A folder of published networks or data, which the repository may not hold."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "reference" / name
    if not folder.is_dir():
        raise Unavailable(f"{folder} is absent")
    return folder


def peak_memory() -> float:
    """The most that this process has held so far, in GB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def timed_solve(model: pyo.ConcreteModel, solver: str, **options: Any) -> Row:
    """Solve with ``tnn_local`` or ``tnn_global``, and say how it went."""
    started = time.perf_counter()
    results = pyo.SolverFactory(solver).solve(model, options=options)
    seconds = time.perf_counter() - started
    ends = [results.problem.lower_bound, results.problem.upper_bound]
    bound, best = (
        ends if next(model.component_data_objects(pyo.Objective)).sense > 0 else ends[::-1]
    )
    return {
        "solver": solver,
        "status": str(results.solver.termination_condition),
        "best": f"{best:.8g}",
        "bound": f"{bound:.8g}",
        "boxes": getattr(results.solver, "boxes", ""),
        "seconds": seconds,
    }


def markdown(rows: Sequence[Row]) -> str:
    def cell(value: Any) -> str:
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([cell(row.get(k, "")) for k in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
