"""``tnn_global``: a certified global solve of a Pyomo model, with or without surrogate blocks."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections.abc import Mapping
from contextlib import closing
from functools import partial

import numpy as np
from pyomo.contrib.solver.common.config import BranchAndBoundConfig, SolverConfig
from pyomo.contrib.solver.common.results import TerminationCondition
from threadpoolctl import threadpool_limits

from idaes_tnn.bounds import compile_rules
from idaes_tnn.common.choices import listing
from idaes_tnn.common.cores import available_cores
from idaes_tnn.graph import Array, Graph, evaluate
from idaes_tnn.modeling.blocks import Embedded
from idaes_tnn.modeling.feasibility import ROUNDING
from idaes_tnn.search.checkpoint import BY_PARTS, CheckpointFile
from idaes_tnn.search.decomposition.coordinator import Decomposition
from idaes_tnn.search.decomposition.parts import find_owners
from idaes_tnn.search.incumbents import Incumbents
from idaes_tnn.search.piecewise.leaves import compile_leaves
from idaes_tnn.search.points import Completer
from idaes_tnn.search.problem import Problem
from idaes_tnn.search.tree import Limits, Search, Status, UnboundedInputs
from idaes_tnn.search.workers import Workers
from idaes_tnn.solvers.base import GRACE, Solver, check_number, import_suffixes
from idaes_tnn.solvers.diagnosis import explain_gap
from idaes_tnn.solvers.interrupts import stopping_gently
from idaes_tnn.solvers.legacy import LegacyInterface
from idaes_tnn.solvers.part_polishing import PartPolisher
from idaes_tnn.solvers.polishing import Polisher
from idaes_tnn.solvers.presolving import presolved
from idaes_tnn.solvers.problem import Options, Outcome, Point, SplitModel
from idaes_tnn.solvers.reader import Reading, read
from idaes_tnn.surrogate.provenance import is_twin, twin_notice

_log = logging.getLogger(__name__)
_ENDINGS = {
    Status.OPTIMAL: (
        TerminationCondition.convergenceCriteriaSatisfied,
        "Certified: the gap is closed.",
    ),
    Status.INFEASIBLE: (TerminationCondition.provenInfeasible, "Proved that no point is feasible."),
    Status.SETTLED: (
        TerminationCondition.objectiveLimit,
        "The gap is open, but it is proved on which side of the threshold the optimum lies.",
    ),
    Status.TIME_LIMIT: (TerminationCondition.maxTimeLimit, "Reached the time limit."),
    Status.INTERRUPTED: (TerminationCondition.interrupted, "Interrupted."),
    Status.STALLED: (
        TerminationCondition.minStepLength,
        "The gap is open, but the boxes that hold it can be split no further. Bound every "
        "variable, away from any singularity, or allow a wider gap or feasibility_tol.",
    ),
}
_TRUSTED = (
    "The bound rests in part on HiGHS's tolerances, because some variables have no finite bounds."
)


class GlobalSolver(Solver):
    """Branch and bound. docs/certificates.md lists the options and what a result promises."""

    name = "tnn_global"
    CONFIG = BranchAndBoundConfig()
    defaults = {
        "rel_gap": 1e-4,
        "abs_gap": 1e-9,
        "feasibility_tol": 1e-8,
        "time_limit": None,
        "threshold": None,
        "threads": None,
        "executor": None,
        "checkpoint": None,
        "presolve": True,
    }
    _no_work = {"boxes": 0, "nodes": 0, "gap": math.inf, "rigorous": True, "compile_time": 0.0}

    def _check_options(self, given: Mapping[str, object]) -> Options:
        options = super()._check_options(given)
        for key in ("rel_gap", "abs_gap", "feasibility_tol"):
            options[key] = check_number(key, options[key])
            if math.isinf(options[key]):
                raise ValueError(f"The option {key} must be finite.")
        if options["threshold"] is not None:
            options["threshold"] = check_number("threshold", options["threshold"], -math.inf)
        threads = available_cores() if options["threads"] is None else options["threads"]
        if not check_number("threads", threads, 1).is_integer():
            raise ValueError(f"The option threads takes a whole number, not {threads!r}.")
        executor = options["executor"]
        if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
            raise ValueError(
                f"The option executor takes a concurrent.futures.Executor, not {executor!r}."
            )
        if not isinstance(options["checkpoint"], str | os.PathLike | None):
            raise ValueError(f"The option checkpoint takes a path, not {options['checkpoint']!r}.")
        if options["presolve"] not in (True, False):
            raise ValueError(
                f"The option presolve takes True or False, not {options['presolve']!r}."
            )
        return options | {"threads": int(threads)}

    def _tolerances(self, options: Options, config: SolverConfig) -> tuple[float, float]:
        # The floor allows for a network's rounding, which varies with the size of a batch.
        return max(options["feasibility_tol"], 1e-11), ROUNDING

    def _solve(
        self, split: SplitModel, options: Options, config: SolverConfig, deadline: float
    ) -> Outcome:
        split.check_guards()
        tolerance, sign, tee = options["feasibility_tol"], split.sense, bool(config.tee)
        graphs = [use.surrogate.graph for use in split.networks]
        compile_time = _compile(graphs, options["threads"], tee) if graphs else 0.0
        deadline += compile_time
        progress, read_by = _Progress(sign, tee), max(deadline, time.perf_counter() + GRACE)
        try:
            reading = read(split.networks, split.constraints, split.objective, tolerance, read_by)
            if reading.broken:
                broken = listing(reading.broken)
                return self._infeasible(split.model, f"The fixed variables violate {broken}.")
            polisher = Polisher(split, reading, tolerance)
            completer = Completer(reading.problem, read_by)
        except TimeoutError:
            message = "Reached the time limit while reading the model."
            statistics = self._no_work | {"compile_time": compile_time}
            return Outcome(TerminationCondition.maxTimeLimit, message, statistics=statistics)
        start = np.zeros(len(reading.problem.lower))
        for column, var in reading.variables.items():
            start[column] = var.value if var.value is not None and math.isfinite(var.value) else 0.0
        incumbents = Incumbents(reading.problem, completer, tolerance, polisher, deadline)
        try:
            searched = presolved(reading, incumbents, polisher, start, options, deadline)
        except KeyboardInterrupt:
            statistics = self._no_work | {"compile_time": compile_time}
            return Outcome(*_ENDINGS[Status.INTERRUPTED], statistics=statistics)
        threshold = None if options["threshold"] is None else sign * options["threshold"]
        limits = Limits(options["abs_gap"], options["rel_gap"], deadline, threshold)
        checkpoint = None
        if (path := options["checkpoint"]) is not None:
            checkpoint = CheckpointFile(path, searched.problem, tolerance, reading.problem)
        workers = Workers(options["threads"], options["executor"])
        unchecked = set(split.networks)

        def check_box(k: int, lower: Array, upper: Array) -> None:
            searched.embedded[k].surrogate.check_box(lower, upper)
            unchecked.discard(searched.embedded[k])

        stopping = stopping_gently(limits, saving=checkpoint is not None)
        with stopping, closing(workers), threadpool_limits(1, "blas"):
            search = _search(
                searched.problem, searched.incumbents, workers, limits, progress, checkpoint
            )
            try:
                status = search.run(searched.start, check_box, checkpoint)
            except UnboundedInputs as error:
                raise ValueError(_unbounded(searched.embedded, *error.args)) from None
            suffixes = {}
            if import_suffixes(split.model) and status is not Status.INTERRUPTED:
                by = max(deadline, time.perf_counter() + GRACE)
                suffixes = polisher.multipliers(incumbents, by)

        best, point = incumbents.best
        termination, message = _ENDINGS[status]
        if point is None and status is not Status.INFEASIBLE:
            message += " Found no feasible point."
        if status in (Status.TIME_LIMIT, Status.INTERRUPTED, Status.STALLED):
            message += explain_gap(search.causes, searched, reading)
        if not search.rigorous:
            message += f" {_TRUSTED}"
        if twins := [use.name for use in split.networks if is_twin(use.surrogate)]:
            message += f" {twin_notice(twins)}"
        if workers.fell_back:
            _log.warning("The executor failed, so tnn_global bounded some boxes in this process.")
        progress(search, message)
        return Outcome(
            termination,
            message,
            point=None if point is None else _values(split, reading, point, unchecked),
            objective=None if point is None else sign * best,
            bound=sign * search.bound,
            suffixes=suffixes,
            statistics={
                "boxes": search.boxes,
                "nodes": search.nodes,
                "gap": _gap(search),
                "rigorous": search.rigorous,
                "compile_time": compile_time,
            },
        )


class LegacyGlobalSolver(LegacyInterface, GlobalSolver):
    pass


def _search(
    problem: Problem,
    incumbents: Incumbents,
    workers: Workers,
    limits: Limits,
    progress: _Progress,
    checkpoint: CheckpointFile | None,
) -> Search | Decomposition:
    """By parts if the problem has them. A checkpoint goes on as it began."""
    kind = checkpoint.kind() if checkpoint else None
    owners = find_owners(problem) if kind is None else None
    if owners is None and kind != BY_PARTS:
        return Search(problem, incumbents, workers, limits, progress)
    local = partial(PartPolisher, tolerance=incumbents.tolerance)
    return Decomposition(problem, incumbents, workers, limits, progress, owners, local)


def _compile(graphs: list[Graph], threads: int, tee: bool) -> float:
    """Make the bounding rules ready, and return the seconds that it took."""
    started = time.perf_counter()
    notice = threading.Timer(3.0, print, ["Compiling the bounding rules, once for this install."])
    if tee:
        notice.start()
    try:
        compile_rules(graphs, alone=threads == 1)
        compile_leaves(graphs)
    finally:
        notice.cancel()
    return time.perf_counter() - started


def _gap(search: Search | Decomposition) -> float:
    """Relative to the incumbent."""
    best = search.incumbents.best[0]
    if math.isinf(best):
        return math.inf
    return float(best - search.bound) / max(abs(best), 1e-300)


def _unbounded(embedded: list[Embedded], k: int, positions: Array) -> str:
    use = embedded[k]
    labels = use.surrogate.input_labels()
    names = listing(f"{labels[p]} ({use.inputs[p].name})" for p in positions)
    return (
        f"tnn_global needs finite bounds on every free input, and these inputs of {use.name} are "
        f"unbounded: {names}. Bound or fix them, or give the surrogate input_bounds."
    )


def _values(split: SplitModel, reading: Reading, point: Array, unchecked: set[Embedded]) -> Point:
    """The point, with the outputs that the search had no need of.

    A network whose box is ``unchecked`` must at least be its model at the point.
    """
    values = {id(var): (var, point[column]) for column, var in reading.variables.items()}
    for use in split.networks:
        inputs = [values[id(var)][1] for var in use.inputs]
        if use in unchecked:
            use.surrogate.check_box(inputs, inputs)
        outputs = evaluate(use.surrogate.graph, [inputs])[0]
        for var, position in zip(use.outputs, use.positions):
            values.setdefault(id(var), (var, outputs[position]))
    return list(values.values())


class _Progress:
    """Prints a line for each clearly better incumbent, each second, and at the end."""

    def __init__(self, sign: float, shown: bool) -> None:
        self._sign, self._shown = sign, shown
        self._started = self._last = time.perf_counter()
        self._best: float | None = None

    def __call__(self, search: Search | Decomposition, ending: str = "") -> None:
        now, best = time.perf_counter(), search.incumbents.best[0]
        same = self._best is not None and math.isclose(best, self._best, rel_tol=1e-6)
        if not self._shown or (same and now < self._last + 1 and not ending):
            return
        if self._best is None:
            print(
                f"{'seconds':>8}{'incumbent':>17}{'bound':>17}{'gap':>10}"
                f"{'boxes':>8}{'nodes':>9}{'open':>8}"
            )
        self._last, self._best = now, best
        incumbent = f"{self._sign * best:.9g}" if math.isfinite(best) else "-"
        print(
            f"{now - self._started:8.1f}{incumbent:>17}{self._sign * search.bound:17.9g}"
            f"{_gap(search):10.2g}{search.boxes:8d}{search.nodes:9d}{search.open:8d}"
            + (f"\n{ending}" if ending else ""),
            flush=True,
        )
