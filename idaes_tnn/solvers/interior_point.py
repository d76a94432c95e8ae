"""One run of POUNCE, an interior-point method with Ipopt's options, on a stack of rows."""

from __future__ import annotations

import logging
import os
import re
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import IO, NamedTuple

import numpy as np
import pounce
from pyomo.common.tee import redirect_fd
from pyomo.contrib.solver.common.results import TerminationCondition

from idaes_tnn.common.choices import check_choice
from idaes_tnn.graph import Array
from idaes_tnn.solvers.iteration_log import IterationLog
from idaes_tnn.solvers.problem import Options
from idaes_tnn.solvers.rows import Stack

# These choose or tune Ipopt's linear solvers or its AMPL driver. POUNCE has its own of both.
_WITHOUT_EFFECT = (
    *(
        "linear_solver",
        "linear_system_scaling",
        "hsllib",
        "halt_on_ampl_error",
        "wantsol",
        "outlev",
    ),
    *("ma27_", "ma57_", "ma77_", "ma86_", "ma97_", "mumps_", "pardiso", "spral_", "wsmp_"),
)
_COMMON = (
    *("time_limit", "tol", "max_iter", "constr_viol_tol", "acceptable_tol", "bound_push"),
    *("bound_relax_factor", "mu_init", "mu_strategy", "nlp_scaling_method", "print_level"),
    *("hessian_approximation", "max_cpu_time", "max_wall_time", "linear_solver"),
)
_TERMINATIONS = {
    "Solve_Succeeded": TerminationCondition.convergenceCriteriaSatisfied,
    "Solved_To_Acceptable_Level": TerminationCondition.convergenceCriteriaSatisfied,
    "Feasible_Point_Found": TerminationCondition.convergenceCriteriaSatisfied,
    "Infeasible_Problem_Detected": TerminationCondition.locallyInfeasible,
    "Diverging_Iterates": TerminationCondition.unbounded,
    "Maximum_Iterations_Exceeded": TerminationCondition.iterationLimit,
    "Maximum_CpuTime_Exceeded": TerminationCondition.maxTimeLimit,
    "Maximum_WallTime_Exceeded": TerminationCondition.maxTimeLimit,
    "Search_Direction_Becomes_Too_Small": TerminationCondition.minStepLength,
}
CONSTR_VIOL_TOL = 1e-4  # Ipopt's default
_LOG_LINE = re.compile(rb"^pounce: |(TRACE|DEBUG|INFO|WARN|ERROR)\S* +\S*(pounce|feral)")
_DIVERTING = threading.Lock()
_log = logging.getLogger(__name__)


class Ranges(NamedTuple):
    """Bounds and scaling factors, for the entries of the vector or for the rows."""

    lower: Array
    upper: Array
    scale: Array


@dataclass
class Run:
    """Where a run ended, unscaled. The Lagrangian is ``objective + multipliers @ rows``."""

    status: str
    x: Array
    multipliers: Array
    at_lower: Array
    at_upper: Array
    posed: Array  # the rows that read a free entry
    iterations: int = 0

    @property
    def termination(self) -> TerminationCondition:
        return _TERMINATIONS.get(self.status, TerminationCondition.error)

    @property
    def converged(self) -> bool:
        return self.termination == TerminationCondition.convergenceCriteriaSatisfied

    @classmethod
    def at(cls, x: Array, n_rows: int, status: str) -> Run:
        """A run that took no step."""
        zeros = np.zeros(len(x))
        return cls(status, x, np.zeros(n_rows), zeros, zeros.copy(), np.zeros(0, dtype=int))


def ipopt_options(given: Options) -> Options:
    """Ipopt options in the types that POUNCE wants. Raises ``ValueError`` on a wrong one."""
    typed = {
        key: _typed(key, ("no", "yes")[value] if isinstance(value, bool) else str(value))
        for key, value in given.items()
        if not key.startswith(_WITHOUT_EFFECT) and key != "solver"  # Pyomo's name for the program
    }
    return {key: value for key, value in typed.items() if value is not None}


@cache
def _typed(key: str, text: str) -> float | str | None:
    """POUNCE checks an option only when it solves, and lists none: so try it on a toy.

    ``None`` is for a setting that Ipopt has and POUNCE does not implement.
    """
    toy = SimpleNamespace(objective=lambda x: 0.0, gradient=np.zeros_like)
    readings: list[Callable[[str], float | str]] = [float, _whole, str]
    for read in readings:
        try:
            problem = pounce.Problem(1, 0, toy)
            problem.add_option(key, read(text))
            problem.add_option("print_level", 0)
            with _diverting_log():
                status = problem.solve(np.zeros(1))[1]["status_msg"]
        except (RuntimeError, ValueError, OverflowError) as error:
            if "Unknown option" in str(error):
                try:
                    check_choice("tnn_local option", key, _COMMON)
                except ValueError as unknown:
                    raise ValueError(f"{unknown} Ipopt's other options work too.") from None
        else:
            if status != "Invalid_Option":
                return read(text)
            _log.warning("tnn_local does not implement Ipopt's %s=%s, and ignores it.", key, text)
            return None
    raise ValueError(f"The option {key} cannot be {text!r}. See Ipopt's manual for its values.")


def _whole(text: str) -> int:
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def minimise(
    stack: Stack,
    start: Array | Run,
    entries: Ranges,
    rows: Ranges,
    weight: float,
    options: Options,
    deadline: float,
    log: IterationLog,
) -> Run:
    """Minimise ``weight`` times the objective. Entries with equal bounds are held.

    Rows that read only held entries are left for the caller to check. An earlier ``Run`` as the
    start gives its multipliers too. Ctrl-C stops the run and raises ``KeyboardInterrupt``.
    """
    x = (start.x if isinstance(start, Run) else start).copy()
    scaled = _Callbacks(stack, x, entries, rows, weight, deadline, log)
    free, live, by, per = scaled.free, scaled.live, scaled.by, scaled.per
    run = Run.at(x, len(rows.lower), "Solve_Succeeded")
    if not len(free):
        return run
    bounds = [side[free] * by for side in entries[:2]] + [side[live] * per for side in rows[:2]]
    problem = pounce.Problem(len(free), len(live), scaled, *bounds)
    for key, value in {"print_level": 0, **options}.items():
        problem.add_option(key, value)
    seeds = {}
    if isinstance(start, Run):
        seeds["lagrange"] = start.multipliers[live] * weight / per
        seeds["zl"], seeds["zu"] = (z[free] * weight / by for z in (start.at_lower, start.at_upper))
    with scaled.catching_interrupts(), _diverting_log(), np.errstate(all="ignore"):
        point, info = problem.solve(x[free] * by, **seeds)
    if scaled.error is not None:
        raise scaled.error
    run.status, run.iterations, run.posed = info["status_msg"], info["iter_count"], live
    if run.status == "User_Requested_Stop":
        run.status = "Maximum_WallTime_Exceeded"
    # The method relaxes the bounds by a hair.
    run.x[free] = np.clip(point / by, entries.lower[free], entries.upper[free])
    run.multipliers[live] = info["mult_g"] * per / weight
    run.at_lower[free] = info["mult_x_L"] * by / weight
    run.at_upper[free] = info["mult_x_U"] * by / weight
    return run


@contextmanager
def _diverting_log() -> Iterator[None]:
    """Send POUNCE's log lines to ``logging``. It writes them to standard error, at any option.

    Whatever else arrives there meanwhile is passed on afterwards.
    """
    if not _DIVERTING.acquire(blocking=False):  # A solve in another thread is diverting it.
        yield
        return
    with ExitStack() as stack:
        stack.callback(_DIVERTING.release)
        held = stack.enter_context(tempfile.TemporaryFile())
        stack.callback(_pass_on, held)
        stack.enter_context(redirect_fd(2, held.fileno(), synchronize=False))
        yield


def _pass_on(held: IO[bytes]) -> None:
    held.seek(0)
    for line in held:
        if _LOG_LINE.search(line):
            _log.debug(line.decode(errors="replace").strip())
        else:
            os.write(2, line)


class _Callbacks:
    """POUNCE's callbacks: the free entries and the rows that read them, scaled."""

    def __init__(
        self,
        stack: Stack,
        x: Array,
        entries: Ranges,
        rows: Ranges,
        weight: float,
        deadline: float,
        log: IterationLog,
    ) -> None:
        self._stack, self._x, self._weight = stack, x.copy(), weight
        self._deadline, self._log, self._n_rows = deadline, log, len(rows.lower)
        self.error: BaseException | None = None
        moves = entries.lower < entries.upper
        row, column = stack.jacobian_pattern
        first, second = stack.hessian_pattern
        self.free, self.live = np.flatnonzero(moves), np.unique(row[moves[column]])
        self.by, self.per = entries.scale[self.free], rows.scale[self.live]
        place, scale = np.cumsum(moves) - 1, entries.scale
        self._jacobian = _Entries(
            np.searchsorted(self.live, row),
            place[column],
            moves[column],
            rows.scale[row] / scale[column],
        )
        self._hessian = _Entries(
            place[first],
            place[second],
            moves[first] & moves[second],
            1 / (scale[first] * scale[second]),
        )

    def _call(self, size: int, point: Array, compute: Callable[[Array], Array]) -> Array:
        """POUNCE would swallow an exception, so keep it and stop at the next iteration."""
        try:
            self._x[self.free] = point / self.by
            return compute(self._x)
        except Exception as error:
            self.error = error
            return np.full(size, np.nan)

    def objective(self, point: Array) -> float:
        return self._call(1, point, lambda x: np.array([self._weight * self._stack.objective(x)]))[
            0
        ]

    def gradient(self, point: Array) -> Array:
        slope = self._call(len(self._x), point, self._stack.gradient)
        return self._weight * slope[self.free] / self.by

    def constraints(self, point: Array) -> Array:
        return self._call(self._n_rows, point, self._stack.values)[self.live] * self.per

    def jacobianstructure(self) -> tuple[Array, Array]:
        return self._jacobian.pattern

    def jacobian(self, point: Array) -> Array:
        return self._jacobian.pack(self._call(self._jacobian.given, point, self._stack.jacobian))

    def hessianstructure(self) -> tuple[Array, Array]:
        return self._hessian.pattern

    def hessian(self, point: Array, multipliers: Array, factor: float) -> Array:
        spread = np.zeros(self._n_rows)
        spread[self.live] = multipliers * self.per
        values = self._call(
            self._hessian.given,
            point,
            lambda x: self._stack.hessian(x, spread, factor * self._weight),
        )
        return self._hessian.pack(values)

    def intermediate(self, **state: float) -> bool:
        self._log.iteration(state | {"obj_value": state["obj_value"] / self._weight})
        return self.error is None and time.perf_counter() < self._deadline

    @contextmanager
    def catching_interrupts(self) -> Iterator[None]:
        """Hold Ctrl-C back until the iteration ends, unless the caller handles it already."""
        ours = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if ours:
            signal.signal(signal.SIGINT, lambda *_: setattr(self, "error", KeyboardInterrupt()))
        try:
            yield
        finally:
            if ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)


class _Entries:
    """The kept entries of a sparse matrix, scaled, with repeats added up."""

    def __init__(self, rows: Array, columns: Array, keep: Array, factor: Array) -> None:
        self.given, self._keep, self._factor = len(rows), keep, factor[keep]
        width = columns.max(initial=0) + 1
        codes, self._slot = np.unique(rows[keep] * width + columns[keep], return_inverse=True)
        self.pattern = codes // width, codes % width

    def pack(self, values: Array) -> Array:
        return np.bincount(self._slot, values[self._keep] * self._factor).astype(float)
