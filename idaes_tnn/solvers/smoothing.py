"""Graphs with their kinks rounded off, for optima that sit on one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from pyomo.contrib.solver.common.results import TerminationCondition

from idaes_tnn.graph import Array, Graph, Node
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


def smoothed(graph: Graph, width: float) -> Graph:
    """The graph with each ReLU and max rounded over about ``width``, and as near to its own."""
    nodes: list[Node] = []
    moved: list[int] = []

    def emit(op: str, args: tuple[int, ...], shape: tuple[int, ...], **params: Any) -> int:
        nodes.append(Node(op, args, shape, params))
        return len(nodes) - 1

    def times(arg: int, factor: float) -> int:
        return emit("scale", (arg,), nodes[arg].shape, factor=np.array(factor), shift=np.zeros(()))

    for node in graph.nodes:
        args = tuple(moved[arg] for arg in node.args)
        if not node.has_kink:
            emit(node.op, args, node.shape, **node.params)
        elif node.op == "max":
            shape = nodes[args[0]].shape
            weights = emit("softmax", (times(args[0], 1 / width),), shape, mask=np.array(True))
            terms = emit("multiply", (weights, args[0]), shape)
            emit("affine", (terms,), node.shape, weight=np.ones((1, shape[-1])), bias=np.zeros(()))
        else:
            steep = times(args[0], 1 / width)
            times(emit("elementwise", (steep,), node.shape, function="softplus"), width)
        moved.append(len(nodes) - 1)
    return Graph(tuple(nodes))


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
