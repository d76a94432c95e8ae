"""``Controller``: from the latest measurements to the next move."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import checked_labels, checked_mapping, is_finite_number
from idaes_tnn.control import arguments
from idaes_tnn.control.arguments import Readings, Trajectories, held, numbers, trajectories
from idaes_tnn.control.correction import Corrector
from idaes_tnn.control.estimator import Estimator
from idaes_tnn.control.forecast import Predictor
from idaes_tnn.control.limits import ControlLimits
from idaes_tnn.control.problem import ControlProblem, Costs, Sample
from idaes_tnn.control.result import ControlResult
from idaes_tnn.control.signals import Signals
from idaes_tnn.control.solving import LATE, Ending, prepare
from idaes_tnn.domains.base import Domain
from idaes_tnn.domains.kinds import as_domain
from idaes_tnn.domains.kinds.box import Box
from idaes_tnn.graph import Array
from idaes_tnn.surrogate import TransformerSurrogate

LONGEST_HORIZON = 1000
_MOVE_WEIGHT = 0.5  # the default, for a move across a control's span
_SOLVER_SHARE = 0.85  # of the time limit: the rest is for its last iteration, and the result
_SAFE_MOVES = {
    "last_plan": "The move is the next of the last plan.",
    "hold": "The controls are held.",
    "fallback": "The controls go to their fallback.",
}
_log = logging.getLogger(__name__)


class Controller:
    """Predictive control of a plant whose states a surrogate forecasts from its controls.

    Call ``step`` once a sample. The cost sums, over the plan, each weight times its squared miss or
    move, and adds the ``objective``. A signal's *span* is its range in the surrogate's bounds.

    Args:
        surrogate: Has outputs ``y[1]``, ``y[2]``, ... and controls ``u[1]``, ``u[2]``, ...
        set_points: For states or controls, each a number or a trajectory from step 1 on.
        objective: Takes the plan, as a DataFrame of Pyomo variables, and returns a cost.
        limits: ``{name: (lower, upper)}``. They are soft on states, and hard on controls.
        move_limits: Each control's largest change in a sample, or its ``(fall, rise)``. Hard.
        weights: On squared misses. The default is 1 / span².
        move_weights: On squared moves. The default is 0.5 / span², or 0 beside an ``objective``.
        limit_weights: Which states' limits matter more, where not all can hold. The default is 1.
        disturbances: The inputs with steps that are measured, and not chosen.
        parameters: Further columns of the plan that the ``objective`` reads, such as prices.
        horizon: The plan's steps. The default is the surrogate's; a longer one chains it.
        control_horizon: The steps at which the controls move. They are held after those.
        noise: The standard deviation of each state's readings. The default, 0, filters nothing.
        bias_gain: The share of each prediction's error that the bias takes up; 0 for no correction.
        back_off: Whether the limits apply to the ends of the surrogate's intervals.
        domain: ``"box"`` keeps the controls within the surrogate's bounds, and ``None`` does not.
            Any other is a soft domain, in addition to the box.
        fallback: Where controls go once solves fail and the last plan is spent. Others are held.
        time_limit: Seconds for each call of ``step``.
        solver: A name, or a solver from Pyomo's ``SolverFactory``.
        solver_options: Its options.
    """

    def __init__(
        self,
        surrogate: TransformerSurrogate,
        *,
        set_points: Trajectories | None = None,
        objective: Callable[[pd.DataFrame], Any] | None = None,
        limits: Mapping[str, tuple[float | None, float | None]] | None = None,
        move_limits: Mapping[str, float | tuple[float | None, float | None]] | None = None,
        weights: Mapping[str, float] | None = None,
        move_weights: Mapping[str, float] | None = None,
        limit_weights: Mapping[str, float] | None = None,
        disturbances: Sequence[str] = (),
        parameters: Trajectories | None = None,
        horizon: int | None = None,
        control_horizon: int | None = None,
        noise: Mapping[str, float] | None = None,
        bias_gain: float = 0.2,
        back_off: bool = False,
        domain: str | Domain | None = "box",
        fallback: Mapping[str, float] | None = None,
        time_limit: float | None = None,
        solver: Any = "tnn_local",
        solver_options: Mapping[str, object] | None = None,
    ) -> None:
        self._signals = signals = Signals(surrogate, disturbances)
        states, controls = signals.states, signals.controls
        self._limits = ControlLimits(signals, limits, move_limits)
        span, u = self._limits.span, signals.u
        self._tracked = [*states, *controls]
        self._weights = numbers(weights, self._tracked, "weights", span[: u.stop] ** -2.0)
        self._set_points = _merged({}, trajectories(set_points, self._tracked, "set_points"))
        named = list(parameters) if isinstance(parameters, Mapping | pd.DataFrame) else []
        checked_labels([*signals.names, *named], "The names of the signals and the parameters")
        self._parameters = _parameters(parameters, named)
        if objective is not None and not callable(objective):
            raise TypeError(f"objective must be a function of the plan, not {objective!r}.")
        usual = _MOVE_WEIGHT * (objective is None) / span[u] ** 2
        costs = Costs(
            objective,
            named,
            numbers(move_weights, controls, "move_weights", usual),
            numbers(limit_weights, states, "limit_weights", 1.0, least=1e-3),
        )
        steps = arguments.steps(horizon, "horizon", signals.horizon, LONGEST_HORIZON)
        moves = arguments.steps(control_horizon, "control_horizon", steps, steps)
        lower, upper = self._limits.lower, self._limits.upper
        self._fallback = numbers(fallback, controls, "fallback", math.nan, least=-math.inf)
        for k in np.flatnonzero((self._fallback < lower[u]) | (self._fallback > upper[u])):
            raise ValueError(f"The fallback of {controls[k]!r} is outside its limits.")
        if not (is_finite_number(bias_gain) and 0 <= bias_gain <= 1):
            raise ValueError(f"bias_gain must be a number from 0 to 1, not {bias_gain!r}.")
        if time_limit is not None and not (is_finite_number(time_limit) and time_limit > 0):
            raise ValueError(f"time_limit must be seconds, above 0, or None, not {time_limit!r}.")
        self._time_limit = math.inf if time_limit is None else time_limit
        limited = [s for s, *ends in zip(states, lower, upper) if np.isfinite(ends).any()]
        self._has_goal = objective is not None or bool(limited)
        _check_back_off(back_off, surrogate)
        kind = None if domain is None else as_domain(domain)
        soft = None if kind in (Box(), Box(0)) else kind
        is_boxed = kind is not None and (soft is None or kind.name != "box")
        self._ends = self._limits.trained() if is_boxed else (lower[u], upper[u])
        self._estimator = Estimator(signals, span, numbers(noise, states, "noise", 0.0), bias_gain)
        self._corrector = Corrector(self._estimator)
        self._forecast = Predictor(signals, steps, moves, limited if back_off else [])
        self._problem = ControlProblem(self._forecast, self._limits, costs, soft)
        options = checked_mapping(solver_options, "solver_options")
        self._solve = prepare(self._problem, solver, options)
        self.reset()

    @property
    def states(self) -> tuple[str, ...]:
        """The signals that the surrogate forecasts."""
        return tuple(self._signals.states)

    @property
    def controls(self) -> tuple[str, ...]:
        """The signals that the controller moves."""
        return tuple(self._signals.controls)

    @property
    def disturbances(self) -> tuple[str, ...]:
        """The surrogate's other inputs, which are measured."""
        return tuple(self._signals.disturbances)

    def reset(self, history: pd.DataFrame | None = None) -> None:
        """Forget the history, the bias and the plan. Set points and parameters stay.

        Args:
            history: The samples before the next ``step``, oldest first, with a column for every
                signal. Without them, the plant is taken to have been as that step finds it.
        """
        names = self._signals.names
        if history is not None and not isinstance(history, pd.DataFrame):
            raise TypeError(f"history must be a DataFrame, not a {type(history).__name__}.")
        rows = [] if history is None else history.to_dict("records")
        samples = [arguments.readings(row, names, names, "history") for row in rows]
        for first in samples[:1]:
            self._check_first(first, "Begin the history at a whole row.")
        self._estimator.reset()
        self._corrector.reset()
        for sample in samples:
            self._estimator.update(sample)
        # The move that was last returned, the rest of the last plan, and the next solve's start.
        self._move = np.full(len(self.controls), math.nan)
        self._planned = self._start = np.empty((0, len(self.controls)))

    def step(
        self,
        measurements: Readings,
        *,
        set_points: Trajectories | None = None,
        applied: Readings | None = None,
        preview: Trajectories | None = None,
        parameters: Trajectories | None = None,
    ) -> ControlResult:
        """Take in one sample, and return the next move and the plan.

        The move is within the limits on controls and moves, even if the solve fails. Only wrong
        arguments raise an error, and they leave the controller as it was.

        Args:
            measurements: Every state and disturbance now, with NaN for a missing reading. A control
                among them counts as ``applied``, and any other name is ignored.
            set_points: Changes to the set points, which last. ``None`` for a signal drops its own.
            applied: The controls over the sample just ended. The default is the last move, so the
                first call needs them.
            preview: Disturbances from step 1 on, for this call alone. The default holds them.
            parameters: Changes to the parameters, which last.
        """
        started, signals = time.perf_counter(), self._signals
        reading = self._reading(measurements, applied)
        changes = trajectories(set_points, self._tracked, "set_points")
        ahead = _merged({}, trajectories(preview, signals.disturbances, "preview"))
        values = self._parameters | _parameters(parameters, list(self._parameters))
        if not (targets := _merged(self._set_points, changes)) and not self._has_goal:
            raise ValueError("There is nothing to aim for. Give set_points, or an objective.")

        self._set_points, self._parameters = _later(targets), _later(values)
        sample = self._sample(reading, targets, ahead, values)
        ending = self._attempt(sample, started + _SOLVER_SHARE * self._time_limit)
        status, controls = self._choose(ending, sample.now[signals.u])
        self._move = controls[0]
        sample.record[signals.history :, signals.u] = controls
        return self._report(sample, reading, status, ending.message, started)

    def _reading(self, measurements: Readings, applied: Readings | None) -> Array:
        """A sample of every signal."""
        signals, u = self._signals, self._signals.u
        needed = [*signals.states, *signals.disturbances]
        reading = arguments.readings(measurements, signals.names, needed, "measurements")
        given = arguments.by_name(applied, signals.controls, "applied")
        moved = arguments.readings(given, signals.controls, (), "applied")
        reading[u] = np.where(np.isnan(moved), reading[u], moved)
        reading[u] = np.where(np.isnan(reading[u]), self._move, reading[u])
        if self._estimator.history is None:
            self._check_first(reading, "Put every one in measurements, or call reset(history).")
        return reading

    def _check_first(self, sample: Array, fix: str) -> None:
        if absent := [name for name, x in zip(self._signals.names, sample) if math.isnan(x)]:
            raise ValueError(
                f"The first sample needs the present value of every state, control and "
                f"disturbance, and lacks {listing(absent)}. {fix}"
            )

    def _sample(
        self,
        reading: Array,
        set_points: dict[str, Array],
        preview: dict[str, Array],
        parameters: dict[str, Array],
    ) -> Sample:
        signals, steps, moves = self._signals, self._forecast.horizon, self._forecast.moves
        history, now = self._estimator.update(reading)
        record = np.vstack([history, np.tile(now, (steps, 1))])
        record[: len(history), : signals.u.stop] -= self._estimator.shift
        future, last = record[len(history) :], now[signals.u]
        for name, path in preview.items():
            future[:, signals.names.index(name)] = held(path, steps)
        start = held(self._start, moves) if len(self._start) else future[:moves, signals.u]
        future[:, signals.u] = held(self._limits.obeyed(last, np.clip(start, *self._ends)), steps)
        targets = future[:, : signals.u.stop].copy()
        for name, path in set_points.items():
            targets[:, self._tracked.index(name)] = held(path, steps)
        return Sample(
            record,
            now,
            self._corrector.correction(now),
            targets,
            self._weights * [name in set_points for name in self._tracked],
            np.array([held(path, steps) for path in parameters.values()]).T,
            self._limits.reachable(last, self._ends, moves),
        )

    def _attempt(self, sample: Sample, deadline: float) -> Ending:
        try:
            self._problem.load(sample)
            ending = self._solve(deadline) if time.perf_counter() < deadline else None
        except Exception as error:  # The plant needs a move, whatever the solver does.
            _log.debug("The solve raised an error.", exc_info=True)
            return Ending("failed", f"The solve raised {type(error).__name__}: {error}")
        if not np.isfinite(self._problem.controls()).all():
            return Ending("failed", "The solver's plan is not finite.")
        return ending or Ending("late", LATE)

    def _choose(self, ending: Ending, last: Array) -> tuple[str, Array]:
        """The status, and the controls at each step. It keeps the rest for the next sample."""
        status, steps = ending.status, self._forecast.horizon
        if status in ("optimal", "feasible"):
            self._planned = self._problem.controls()
        elif len(self._planned):
            status = "last_plan"
        else:
            status = "hold" if np.isnan(self._fallback).all() else "fallback"
        end = self._planned[-1] if len(self._planned) else last
        rest = np.where(np.isnan(self._fallback), end, self._fallback)
        controls = self._limits.obeyed(last, held(np.vstack([self._planned, rest]), steps))
        self._planned = self._planned[1:]
        # A solve that was cut short goes on from where it was, or it might never finish.
        self._start = (self._problem.controls() if ending.status == "late" else controls)[1:]
        return status, controls

    def _report(
        self, sample: Sample, reading: Array, status: str, message: str, started: float
    ) -> ControlResult:
        signals, record, span = self._signals, sample.record, self._limits.span
        outputs = self._forecast.run(record, sample.correction)
        plan = pd.DataFrame(
            np.hstack([record[signals.history :], outputs[:, signals.y.stop :]]),
            pd.RangeIndex(1, len(outputs) + 1, name="step"),
            [*signals.names, *self._forecast.names[signals.y.stop :]],
        )
        worst = zip(signals.states, self._problem.excess(outputs).max(axis=0).tolist(), span)
        excess = {name: x for name, x, size in worst if x > 1e-5 * size}
        room = 1e-6 * span
        strays = ((record < signals.lower - room) | (record > signals.upper + room)).any(axis=0)
        outside = tuple(name for name, stray in zip(signals.names, strays) if stray)
        missing = tuple(name for name, x in zip(signals.names, reading) if math.isnan(x))
        lower, upper = self._limits.lower[signals.u], self._limits.upper[signals.u]
        beyond = (self._move < lower) | (self._move > upper)
        notes = {
            "No reading of {}.": missing,
            "The plan passes the limits of {}.": list(excess),
            "The surrogate extrapolates in {}.": outside,
            "The move limit keeps {} from its limits.": np.compress(beyond, self.controls).tolist(),
        }
        parts = [message, *([_SAFE_MOVES[status]] if status in _SAFE_MOVES else [])]
        message = " ".join(parts + [text.format(listing(x)) for text, x in notes.items() if x])
        if status in _SAFE_MOVES:
            _log.warning(message)
        return ControlResult(
            dict(zip(signals.controls, self._move.tolist())),
            plan,
            status,
            message,
            dict(zip(signals.states, sample.now.tolist())),
            dict(zip(signals.states, self._estimator.bias.tolist())),
            excess,
            missing,
            outside,
            time.perf_counter() - started,
        )


def _merged(old: dict[str, Array], new: dict[str, Array | None]) -> dict[str, Array]:
    return {name: path for name, path in {**old, **new}.items() if path is not None}


def _later(paths: dict[str, Array]) -> dict[str, Array]:
    """Trajectories as the next sample sees them."""
    return {name: path[min(1, len(path) - 1) :] for name, path in paths.items()}


def _parameters(given: Trajectories | None, names: Sequence[str]) -> dict[str, Array]:
    found = trajectories(given, names, "parameters")
    if empty := [name for name, path in found.items() if path is None]:
        raise ValueError(f"The parameters {listing(empty)} need a number or a trajectory.")
    return _merged({}, found)


def _check_back_off(back_off: object, surrogate: TransformerSurrogate) -> None:
    if not isinstance(back_off, bool):
        raise TypeError(
            f"back_off is True or False, not {back_off!r}. For a fixed margin, narrow the limits."
        )
    if back_off and surrogate.level is None:
        raise ValueError("back_off needs intervals. Pass surrogate.with_intervals(dataframe).")
