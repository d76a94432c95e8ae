"""The multipliers of a given point, from the linear program over its feasible directions."""

from __future__ import annotations

import time

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import csr_array, diags_array

from idaes_tnn.graph import Array
from idaes_tnn.solvers.interior_point import Ranges, Run
from idaes_tnn.solvers.rows import Stack

_ACTIVE = 1e-7  # of a variable's size, or of a row's terms: a limit this near counts as reached
_STATIONARY = 1e-6  # of the objective's largest term: the most that any direction may gain
_LEAST_SECONDS = 0.2


def first_order_multipliers(
    stack: Stack, x: Array, entries: Ranges, rows: Ranges, deadline: float
) -> Run | None:
    """``None`` if some direction keeps to the active limits and lowers the objective."""
    free, values, gradient = entries.lower < entries.upper, stack.values(x), stack.gradient(x)
    jacobian = csr_array((stack.jacobian(x), stack.jacobian_pattern), (len(values), len(x)))
    size = np.minimum(abs(x) + 1 / entries.scale, entries.upper - entries.lower)
    norm, weight = abs(jacobian) @ size, abs(gradient * size).max()
    if not np.isfinite([*values, *norm, weight]).all():
        return None
    run = Run.at(x, len(values), "Solve_Succeeded")
    if not weight:
        return run
    at_lower, at_upper = (free & (abs(x - end) <= _ACTIVE * size) for end in entries[:2])
    below = np.flatnonzero((norm > 0) & (values - rows.lower <= _ACTIVE * norm))
    above = np.flatnonzero((norm > 0) & (rows.upper - values <= _ACTIVE * norm))
    active = np.concatenate([below, above])
    per = np.repeat([-1.0, 1.0], [len(below), len(above)]) / norm[active]
    found = linprog(
        gradient * size / weight,
        diags_array(per) @ jacobian[active] @ diags_array(size) if len(active) else None,
        np.zeros(len(active)) if len(active) else None,
        bounds=np.column_stack([at_lower - 1.0, 1.0 - at_upper]),
        options={"time_limit": max(_LEAST_SECONDS, deadline - time.perf_counter())},
    )
    if not found.success:
        return None
    np.add.at(run.multipliers, active, -found.ineqlin.marginals * per * weight)
    reduced = gradient + jacobian.T @ run.multipliers
    run.at_lower, run.at_upper = reduced.clip(0) * at_lower, (-reduced).clip(0) * at_upper
    return (
        run if abs(reduced - run.at_lower + run.at_upper) @ size <= _STATIONARY * weight else None
    )
