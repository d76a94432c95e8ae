"""Solves with a network's kinks rounded off, for optima that sit on one."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from pyomo.contrib.solver.common.results import TerminationCondition

from idaes_tnn.graph import Array
from idaes_tnn.solvers.interior_point import Run
from idaes_tnn.solvers.iteration_log import IterationLog
from idaes_tnn.solvers.problem import Options

_ITERATIONS_BEFORE_SMOOTHING = 50
_WIDTHS = 10.0 ** -np.arange(9)
# The watchdog and second-order corrections accept steps that overshoot a rounded kink.
_STAGE = {"watchdog_shortened_iter_trigger": 0, "max_soc": 0}
_WARM = {
    "warm_start_init_point": "yes",
    "warm_start_bound_push": 1e-9,
    "warm_start_slack_bound_push": 1e-9,
    "warm_start_mult_bound_push": 1e-9,
    "mu_init": 1e-9,
}


def settle_on_kinks(
    attempt: Callable[..., Run], x: Array, options: Options, log: IterationLog
) -> Run:
    """Solve exactly if that is quick, and otherwise with the kinks rounded less and less.

    ``attempt(start, width, **options)`` makes one run; a width of 0 is the exact network. A
    converged result is exact, or of a width of 1e-6 at most.
    """
    limit = options.get("max_iter", 3000)
    runs = [attempt(x, 0.0, max_iter=min(limit, _ITERATIONS_BEFORE_SMOOTHING))]
    first = best = runs[0]
    if first.converged or _is_late(first) or limit <= _ITERATIONS_BEFORE_SMOOTHING:
        return first
    stage = _STAGE | {"max_iter": min(limit, 100), "tol": options.get("tol", 1e-6)}
    for width in _WIDTHS:
        log.note(f"Kinks rounded over {width:g}:")
        run = (
            attempt(best, width, **stage, **_WARM) if best.converged else attempt(x, width, **stage)
        )
        runs.append(run)
        if not run.converged and best.converged and width < 5e-7:
            break
        best = run
        # A wide rounding may change what is feasible, so a failure there is not the end.
        if _is_late(run) or (not run.converged and width < 5e-3):
            break
    if not best.converged and not _is_late(best):
        best = first
        if first.termination == TerminationCondition.iterationLimit:  # perhaps merely slow
            runs.append(best := attempt(x, 0.0, max_iter=min(limit, 500)))
    best.iterations = sum(run.iterations for run in runs)
    return best


def _is_late(run: Run) -> bool:
    return run.termination == TerminationCondition.maxTimeLimit
