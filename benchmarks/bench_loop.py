"""The methanol loop from cold: beside first principles, from seeded starts, and by refinement."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

import pyomo.environ as pyo
from idaes.core.util.exceptions import InitializationError

from benchmarks.harness import Row, Settings
from idaes_tnn.flowsheets import methanol_loop as loop
from idaes_tnn.flowsheets import refined_loop

STARTS, REFINEMENTS = 20, 3


def run(settings: Settings) -> Iterator[Row]:
    reactor = loop.loop_reactor()
    cases: dict[str, tuple[Any, Any]] = {"first principles": (None, ()), "surrogate": (reactor, ())}
    cases |= {f"start {seed}": (reactor, loop.random_start(seed)) for seed in range(STARTS)}
    for case, (surrogate, start) in cases.items():
        if not settings.wants(case):
            continue
        started = time.perf_counter()
        m = loop.build(surrogate)
        try:
            _, profit = loop.optimise(m, *start)
        except (InitializationError, RuntimeError) as error:
            found: Row = {"status": f"failed: {str(error).splitlines()[0]}"}
        else:
            found = {"status": "optimal", "profit": f"{profit:.3f}", **loop.get_decisions(m)}
            found["imbalance"] = loop.imbalance(m)
        yield {"case": case, **found, "seconds": time.perf_counter() - started}
    for seed in range(REFINEMENTS):
        if settings.wants(case := f"refined {seed}"):
            yield {"case": case, **_refined(seed)}


def _refined(seed: int) -> Row:
    """``earned`` is by first principles at the decisions found, and ``best`` at their optimum."""
    started = time.perf_counter()
    result = refined_loop.refined(seed=seed, progress=False)
    seconds = time.perf_counter() - started
    assert result.model is not None
    earned, best = refined_loop.in_the_plant(result.model)
    return {
        "status": "converged" if result.converged else result.message,
        "profit": f"{pyo.value(result.model.fs.profit):.3f}",
        **loop.get_decisions(result.model),
        "imbalance": loop.imbalance(result.model),
        "seconds": seconds,
        "runs": refined_loop.RUNS + len(result.runs),
        "first promise": f"{result.history.objective.iloc[0]:.3f}",
        "earned": f"{earned:.3f}",
        "best": f"{best:.3f}",
    }
