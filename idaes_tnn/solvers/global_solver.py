"""``tnn_global``: a certified global solve of a Pyomo model, with or without surrogate blocks."""

from __future__ import annotations

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from pyomo.opt import TerminationCondition
from threadpoolctl import threadpool_limits

from idaes_tnn.bounds import compile_rules
from idaes_tnn.graph import Array, evaluate
from idaes_tnn.labels import listing
from idaes_tnn.search.checkpoint import Checkpoint
from idaes_tnn.search.incumbents import Incumbents
from idaes_tnn.search.reader import Reading, read
from idaes_tnn.search.tree import Limits, Search, Status, UnboundedInputs
from idaes_tnn.search.workers import Workers, available_cores
from idaes_tnn.solvers.base import Outcome, Problem, SolverBase, check_number
from idaes_tnn.solvers.nlp import NLP

_log = logging.getLogger(__name__)
_ENDINGS = {
    Status.OPTIMAL: (TerminationCondition.optimal, "Certified: the gap is closed."),
    Status.INFEASIBLE: (TerminationCondition.infeasible, "Proved that no point is feasible."),
    Status.SETTLED: (
        TerminationCondition.minFunctionValue,
        "The gap is open, but it is proved on which side of the threshold the optimum lies.",
    ),
    Status.TIME_LIMIT: (TerminationCondition.maxTimeLimit, "Reached the time limit."),
    Status.INTERRUPTED: (TerminationCondition.userInterrupt, "Interrupted."),
    Status.STALLED: (
        TerminationCondition.minStepLength,
        "The gap is open, but the boxes that hold it can be split no further. Bound every "
        "variable, away from any singularity, or allow a wider gap or feasibility_tol.",
    ),
}
# The usual barrier pulls every start to the middle of its bounds, and so into the same basin.
_NEAR = {"mu_init": 1e-6, "bound_push": 1e-4, "bound_frac": 1e-4}
_TRUSTED = (
    "The bound rests in part on HiGHS's tolerances, because some variables have no finite bounds."
)


class GlobalSolver(SolverBase):
    """Branch and bound. docs/certificates.md lists the options and what a result promises."""

    name = "tnn_global"
    defaults = {
        "rel_gap": 1e-4,
        "abs_gap": 1e-9,
        "feasibility_tol": 1e-8,
        "time_limit": None,
        "threshold": None,
        "threads": None,
        "executor": None,
        "checkpoint": None,
    }

    def _check_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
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
        return options | {"threads": int(threads)}

    def _solve(self, problem: Problem, options: dict[str, Any], tee: bool) -> Outcome:
        limit, tolerance = options["time_limit"], options["feasibility_tol"]
        compile_time = _compile(tee) if problem.networks else 0.0
        deadline = time.monotonic() + (math.inf if limit is None else limit)
        sign = -1.0 if problem.maximising else 1.0
        progress = _Progress(sign, tee)
        reading = read(problem.networks, problem.constraints, problem.objective, tolerance)
        if reading.broken:
            return Outcome(
                TerminationCondition.infeasible,
                f"The fixed variables violate {listing(reading.broken)}.",
                bound=sign * math.inf,
                statistics={"boxes": 0, "nodes": 0, "gap": math.inf, "rigorous": True},
            )
        start = np.zeros(len(reading.problem.lower))
        for column, var in reading.variables.items():
            start[column] = var.value if var.value is not None and math.isfinite(var.value) else 0.0
        polish = _Polisher(problem, reading, tolerance)
        incumbents = Incumbents(reading.problem, tolerance, polish, deadline)
        threshold = None if options["threshold"] is None else sign * options["threshold"]
        limits = Limits(options["abs_gap"], options["rel_gap"], deadline, threshold)
        path = options["checkpoint"]
        checkpoint = None if path is None else Checkpoint(path, reading.problem, tolerance)
        workers = Workers(options["threads"], options["executor"])
        with closing(workers), threadpool_limits(1, "blas"), _gentle_interrupt(limits):
            search = Search(reading.problem, incumbents, workers, limits, progress)
            try:
                status = search.run(
                    start, lambda k, *box: reading.embedded[k].surrogate.check_box(*box), checkpoint
                )
            except UnboundedInputs as error:
                raise ValueError(_unbounded(reading, *error.args)) from None

        best, point = incumbents.best
        termination, message = _ENDINGS[status]
        if point is None and status is not Status.INFEASIBLE:
            message += " Found no feasible point."
        if search.trusted:
            message += f" {_TRUSTED}"
        if workers.fell_back:
            _log.warning("The executor failed, so tnn_global bounded some boxes in this process.")
        progress(search, message)
        return Outcome(
            termination,
            message,
            values=None if point is None else _values(problem, reading, point),
            objective=None if point is None else sign * best,
            bound=sign * search.bound,
            statistics={
                "boxes": search.boxes,
                "nodes": search.nodes,
                "gap": _gap(search),
                "rigorous": not search.trusted,
                "compile_time": compile_time,
            },
        )


@contextmanager
def _gentle_interrupt(limits: Limits) -> Iterator[None]:
    """A first Ctrl-C ends the search between steps, where it can be saved; a second at once."""

    def ask_to_stop(*_: object) -> None:
        limits.interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    in_charge = threading.current_thread() is threading.main_thread()
    if not in_charge or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, ask_to_stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _compile(tee: bool) -> float:
    """Make the bounding rules ready, and return the seconds that it took."""
    started = time.monotonic()
    notice = threading.Timer(3.0, print, ["Compiling the bounding rules, once for this install."])
    if tee:
        notice.start()
    try:
        compile_rules()
    finally:
        notice.cancel()
    return time.monotonic() - started


def _gap(search: Search) -> float:
    """Relative to the incumbent."""
    best = search.incumbents.best[0]
    if math.isinf(best):
        return math.inf
    return float(best - search.bound) / max(abs(best), 1e-300)


def _unbounded(reading: Reading, k: int, positions: Array) -> str:
    use = reading.embedded[k]
    labels = use.surrogate.input_labels()
    names = listing(f"{labels[p]} ({use.inputs[p].name})" for p in positions)
    return (
        f"tnn_global needs finite bounds on every free input, and these inputs of {use.name} are "
        f"unbounded: {names}. Bound or fix them, or give the surrogate input_bounds."
    )


def _values(problem: Problem, reading: Reading, point: Array) -> list[tuple[Any, float]]:
    """The point, with the outputs that the search had no need of."""
    values = {id(var): (var, point[column]) for column, var in reading.variables.items()}
    for use in problem.networks:
        outputs = evaluate(use.surrogate.graph, [[values[id(var)][1] for var in use.inputs]])[0]
        for var, position in zip(use.outputs, use.positions):
            values.setdefault(id(var), (var, outputs[position]))
    return list(values.values())


class _Polisher:
    """Local solves in the search's columns, with the integers held."""

    def __init__(self, problem: Problem, reading: Reading, tolerance: float) -> None:
        self._problem, self._reading = problem, reading
        self._options = {
            "max_iter": 150,
            "tol": 1e-9,
            "constr_viol_tol": max(tolerance / 2, 1e-14),
            "bound_relax_factor": 0.0,
        }

    @cached_property
    def _program(self) -> tuple[NLP, Array, Array]:
        nlp = NLP(self._problem)
        shared = [(c, nlp.index[v]) for c, v in self._reading.variables.items() if v in nlp.index]
        columns, places = np.array(shared, dtype=int).reshape(-1, 2).T
        return nlp, columns, places

    def __call__(self, guess: Array, seconds: float, near: bool) -> Array | None:
        try:
            nlp, columns, places = self._program
            start, lower, upper = nlp.start.copy(), nlp.lower.copy(), nlp.upper.copy()
            start[places] = np.nan_to_num(guess[columns], posinf=0.0, neginf=0.0)
            held = places[self._reading.problem.integer[columns]]
            lower[held] = upper[held] = np.round(start[held])
            found = nlp.solve(start, lower, upper, self._options | (_NEAR if near else {}), seconds)
        except Exception:  # The search needs no local solve, and some models admit none.
            _log.debug("A local solve failed.", exc_info=True)
            return None
        point = guess.copy()
        point[columns] = found.x[places]
        return point


class _Progress:
    """Prints a line for each clearly better incumbent, each second, and at the end."""

    def __init__(self, sign: float, shown: bool) -> None:
        self._sign, self._shown = sign, shown
        self._started = self._last = time.monotonic()
        self._best: float | None = None

    def __call__(self, search: Search, ending: str = "") -> None:
        now, best = time.monotonic(), search.incumbents.best[0]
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
