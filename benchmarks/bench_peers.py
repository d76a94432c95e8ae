"""Each transformer case study beside its peers, with a plot of the gap against time.

A peer gets 100 times our seconds, or ``--limit`` if that is less. Times include building the model.
Each solver first runs on a small case in its own process, so that no time goes to loading it.
"""

from __future__ import annotations

import itertools
import json
import math
import multiprocessing
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from benchmarks.bench_verification import published
from benchmarks.gaps import Trace, plot_gaps
from benchmarks.harness import Row, Settings, reference
from idaes_tnn import TransformerSurrogate
from idaes_tnn.bounds import compile_rules
from idaes_tnn.flowsheets import methanol_reactor, trajectory
from idaes_tnn.graph import GraphBuilder
from idaes_tnn.surrogates import reference_reactor

Build = Callable[..., pyo.ConcreteModel]
Answer = tuple[str, float, float]  # status, best objective, bound
Solve = Callable[[Build, float], Answer]
STARTS = 20
GRACE = 10.0  # seconds past its limit at which a solver is stopped


def _answer(model: pyo.ConcreteModel, results: Any) -> Answer:
    lower, upper = results.problem.lower_bound, results.problem.upper_bound
    sense = next(model.component_data_objects(pyo.Objective, active=True)).sense
    best, bound = (upper, lower) if sense == pyo.minimize else (lower, upper)
    closed = abs(best - bound) <= 1.001e-4 * abs(best) < math.inf
    return "certified" if closed else "open", best, bound


def _ours(build: Build, limit: float) -> Answer:
    model = build()
    return _answer(model, pyo.SolverFactory("tnn_global").solve(model, tee=True, timelimit=limit))


def _scip(enhancements: str, build: Build, limit: float) -> Answer:
    started = time.monotonic()
    model = build(formulation="minlp", enhancements=enhancements)
    left = max(1.0, limit - (time.monotonic() - started))
    options = {"limits/gap": 1e-4, "limits/time": left}
    solver = pyo.SolverFactory("tnn_scip")
    return _answer(model, solver.solve(model, tee=True, options=options, load_solutions=False))


def _maingo(build: Build, limit: float) -> Answer:
    from benchmarks import maingo

    closed, best, bound = maingo.solve(build(), limit)
    return "certified" if closed else "open", best, bound


def _multistart(build: Build, limit: float) -> Answer:
    model, rng = build(), np.random.default_rng(0)
    found: list[float] = []
    (goal,) = model.component_data_objects(pyo.Objective, active=True)
    deadline = time.monotonic() + limit
    while len(found) < STARTS and (left := deadline - time.monotonic()) > 0:
        for var in model.component_data_objects(pyo.Var):
            if not var.fixed and None not in var.bounds:
                var.set_value(rng.uniform(*var.bounds))
        results = pyo.SolverFactory("tnn_local").solve(model, timelimit=left)
        found.append(
            goal.sense * pyo.value(goal) if pyo.check_optimal_termination(results) else math.inf
        )
    return "proves nothing", goal.sense * min(found), -goal.sense * math.inf


# Each solver, and the seconds and relative gap in a line of its log.
_SCIP_LINE = r"^.\s*(?P<time>[\d.]+)s\|.*\|\s*(?P<percent>[\d.]+)%\|[^|]*$"
SOLVERS: dict[str, tuple[Solve, str]] = {
    "tnn_global": (_ours, r"^ *(?P<time>\d+\.\d) +\S+ +\S+ +(?P<gap>[\d.e+-]+) +\d+ +\d+ +\d+$"),
    'SCIP, "All"': (partial(_scip, "All"), _SCIP_LINE),
    'SCIP, "auto"': (partial(_scip, "auto"), _SCIP_LINE),
    "MAiNGO": (_maingo, r"^[ *]+\d+ +(?:\S+ +){4}(?P<gap>[\de.+-]+) +\S+ +(?P<time>[\de.+-]+) *$"),
    f"tnn_local, {STARTS} starts": (_multistart, r"(?!)"),
}


def _cases() -> Iterator[tuple[str, Build]]:
    for width, depth in itertools.product((6, 12, 18, 24), (1, 2, 4)):
        yield f"vision, width {width}, depth {depth}", partial(published(width, depth), 1e-4, "l1")
    folder = reference("trajectory")
    network = TransformerSurrogate.from_keras(folder / "TNN_traj_enc_2.keras")
    targets = json.loads((folder / "case.json").read_bytes())["targets"]
    yield "trajectory", partial(trajectory.build, network, targets)
    yield "reactor", partial(methanol_reactor.build, reference_reactor())


def _small(**options: Any) -> pyo.ConcreteModel:
    """One token through a layer norm and a ReLU."""
    b = GraphBuilder(2)
    token = b.layer_norm(b.affine(b.input, np.array([[1.0, 2], [3, -1], [0, 1]]), 0.1), 1.0)
    graph = b.build(b.affine(b.elementwise("relu", token), np.ones((1, 3))))
    m = pyo.ConcreteModel()
    m.net = SurrogateBlock()
    bounds = {"a": (0.0, 1.0), "b": (0.0, 1.0)}
    m.net.build_model(TransformerSurrogate(graph, ["a", "b"], ["y"], bounds), **options)
    m.goal = pyo.Objective(expr=m.net.outputs["y"], sense=pyo.maximize)
    return m


def _apart(solve: Solve, build: Build, log: Path, limit: float) -> tuple[Answer, float]:
    """Run a solver in a process of its own, which may crash or be stopped."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def work() -> None:
        with open(os.devnull, "w") as stream:
            os.dup2(stream.fileno(), 1)
            solve(_small, 1.0)
            sys.stdout.flush()
        with log.open("w") as stream:
            os.dup2(stream.fileno(), 1)
            started = time.perf_counter()
            try:
                answer = solve(build, limit)
            except Exception as error:
                answer = f"failed: {' '.join(str(error).split())[:80]}", math.nan, math.nan
            sys.stdout.flush()
            theirs.send((answer, time.perf_counter() - started))

    sys.stdout.flush()
    (process := context.Process(target=work)).start()
    theirs.close()
    try:
        return (
            ours.recv()
            if ours.poll(limit + GRACE)
            else (("stopped", math.nan, math.nan), limit + GRACE)
        )
    except EOFError:
        return ("crashed", math.nan, math.nan), math.nan
    finally:
        process.kill()


def _trace(log: Path, pattern: str) -> Trace:
    lines = (line.groupdict() for line in re.finditer(pattern, log.read_text(), re.MULTILINE))
    return [(float(x["time"]), float(x.get("gap") or float(x["percent"]) / 100)) for x in lines]


def run(settings: Settings) -> Iterator[Row]:
    compile_rules()
    traces: dict[str, dict[str, Trace]] = {}
    for case, build in _cases():
        limit, our_seconds = settings.limit, math.nan
        for name, (solve, pattern) in SOLVERS.items() if settings.wants(case) else ():
            log = settings.out / f"{re.sub(r'[^a-zA-Z0-9]+', '-', f'{case} {name}').strip('-')}.log"
            (status, best, bound), seconds = _apart(solve, build, log, limit)
            if name == "tnn_global":
                limit, our_seconds = min(limit, 100 * seconds), seconds
            yield {
                "case": case,
                "solver": name,
                "status": status,
                "best": f"{best:.7g}",
                "bound": f"{bound:.7g}",
                "seconds": seconds,
                "times ours": seconds / our_seconds,
            }
            if solve is not _multistart:
                last = seconds, abs(best - bound) / abs(best)
                traces.setdefault(case, {})[name] = [*_trace(log, pattern), last]
    if traces:
        plot_gaps(traces, settings.out / "peers.png")
