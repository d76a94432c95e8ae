"""What a forecast does over time: along a log, fed back, and after a step in a control."""

from __future__ import annotations

import numpy as np
import pandas as pd

from idaes_tnn.graph import Array, evaluate
from idaes_tnn.modeling.inputs import surrogate_bounds
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.validation.logs import Log, Steps

STEP_SHARE = 0.1  # of a control's range
_OPERATIONS = 100_000  # of the graph, one after another, in one free run
_POINTS, _LEAST_LENGTH, _LAGS = 16, 30, 40


class Feedback:
    """Evaluates a surrogate on its own forecasts."""

    def __init__(self, surrogate: TransformerSurrogate, steps: Steps) -> None:
        self.graph, self.steps, self.hops = surrogate.graph, steps, steps.hops()
        self.outputs = pd.Index(surrogate.output_labels()).get_indexer(steps.outputs)
        self.bounds = np.array(surrogate_bounds(surrogate))
        self.history = np.array([c for own in steps.states.values() for c in own.values()], int)
        self.most = max(_OPERATIONS // len(self.graph.nodes), 50)  # forecasts in one free run

    def window(self, inputs: Array) -> Array:
        """The inputs, and then their forecasts."""
        return np.hstack([inputs, evaluate(self.graph, inputs)[:, self.outputs]])

    def sources(self, hop: int) -> Array:
        """The column of a window for each input of a later one. A control keeps its last value."""
        found = np.arange(len(self.steps.inputs))
        for name, own in (self.steps.states | self.steps.controls).items():
            known = self.steps.every[name]
            for k, column in own.items():
                found[column] = known[max(j for j in known if j <= k + hop)]
        return found


def trace(
    feedback: Feedback, log: Log, table: Array, predicted: Array
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each channel along the log, and a table of the free run's errors."""
    steps, table, predicted = feedback.steps, table[log.rows], predicted[log.rows]
    ahead = sorted({k for own in steps.forecast.values() for k in own}, reverse=True)
    times = np.unique(np.concatenate([log.line + k for k in ahead]))
    places = {k: np.searchsorted(times, log.line + k) for k in ahead}
    owner = np.searchsorted(log.line, times) - 1  # the latest window before each sample
    index = pd.MultiIndex.from_arrays(
        [log.runs[owner], log.positions[owner] + times - log.line[owner]], names=["run", "position"]
    )

    def along(values: Array, own: dict[int, int], windows: Array | slice = slice(None)) -> Array:
        found = np.full(len(times), np.nan)
        for k in sorted(own, reverse=True):  # The latest forecast of a sample stands.
            found[places[k][windows]] = values[:, own[k]]
        return found

    used, starts, free = _free_run(feedback, log, table)
    first, columns, errors = len(steps.inputs), {}, {}
    for name, own in steps.forecast.items():
        true = columns[name, "data"] = along(table, own)
        for part, k in {"nearest": min(own), "farthest": max(own)}.items():
            columns[name, part] = along(predicted, {k: own[k] - first})
        if (used == starts).all():
            continue
        run = columns[name, "free_run"] = along(free, own, used)
        covered = ~np.isnan(along(table[used], own, used))
        misses = np.where(np.isfinite(run), np.abs(run - true), np.inf)[covered]
        held = np.nan
        if past := steps.states.get(name):
            start = along(table[starts], dict.fromkeys(own, past[max(past)]), used)
            held = _rms((start - true)[covered])
        longest = (log.line[used] - log.line[starts]).max() + max(own)
        spread = np.std(true[covered] - true[covered][0])
        errors[name] = _rms(misses), misses.max(), held, spread, len(np.unique(starts)), longest
    measures = ["rmse", "max_error", "persistence", "spread", "starts", "longest"]
    channels = pd.Index(list(errors), name="channel")
    return pd.DataFrame(columns, index), pd.DataFrame(list(errors.values()), channels, measures)


def _free_run(feedback: Feedback, log: Log, table: Array) -> tuple[Array, Array, Array]:
    """The windows that were forecast, the one that each one's run started from, and their values.

    A run goes on to the farthest window whose history it has forecast. Where there is none, the
    next starts from the data. All runs advance together.
    """
    following = np.full(len(table), -1)
    for hop in feedback.hops:
        following = np.maximum(following, log.later(hop))
    plan, at, age, start, later = [], 0, 0, 0, following.tolist()
    while at < len(table):
        plan.append((at, age, start := start if age else at))
        at, age = (at + 1, 0) if later[at] < 0 else (later[at], (age + 1) % feedback.most)
    used, ages, starts = np.array(plan).T
    values, first = table[used], len(feedback.steps.inputs)
    if not ages.any():
        return used, starts, values
    moves = np.diff(log.line[used], prepend=0)
    sources = {hop: feedback.sources(hop)[feedback.history] for hop in set(moves[ages > 0])}
    for age in range(ages.max() + 1):
        now = np.flatnonzero(ages == age)
        for hop in set(moves[now]) if age else ():
            own = now[moves[now] == hop]
            values[np.ix_(own, feedback.history)] = values[np.ix_(own - 1, sources[hop])]
        values[now] = feedback.window(values[now, :first])
    return used, starts, values


def step_responses(feedback: Feedback, table: Array) -> pd.DataFrame:
    """Each channel's change for a unit step in each control, over windows spread through the data.

    Past the horizon the forecasts are fed back, and the controls keep their last values.
    """
    steps, first = feedback.steps, len(feedback.steps.inputs)
    base = table[np.unique(np.linspace(0, len(table) - 1, _POINTS).astype(int)), :first]
    trials, sizes = [base], {}
    for name, own in steps.controls.items():
        moved = [column for k, column in own.items() if k >= min(1, max(own))]
        lower, upper = feedback.bounds[moved].T
        upper = np.where(np.isfinite(upper), upper, table[:, moved].max())
        lower = np.where(np.isfinite(lower), lower, table[:, moved].min())
        if size := STEP_SHARE * (upper - lower).max():
            above, below = (upper - base[:, moved]).min(1), (base[:, moved] - lower).min(1)
            sizes[name] = np.where(above >= np.minimum(size, below), size, -size)
            trials.append(base + np.outer(sizes[name], np.isin(np.arange(first), moved)))
    if not sizes:
        return pd.DataFrame(columns=["low", "median", "high"])
    hop = max(feedback.hops, default=0)
    length = max(3 * steps.horizon, _LEAST_LENGTH) if hop else steps.horizon
    inputs = np.vstack(trials)
    found: dict[tuple[str, int], Array] = {}
    for start in range(0, length - steps.horizon + (hop or 1), hop or 1)[: feedback.most]:
        window = feedback.window(inputs)
        for name, own in steps.forecast.items():
            found |= {(name, start + k): window[:, column] for k, column in own.items()}
        inputs = window[:, feedback.sources(hop)]
    order = {name: place for place, name in enumerate(steps.forecast)}
    keys = sorted(found, key=lambda key: (order[key[0]], key[1]))
    values = np.array([found[key] for key in keys]).reshape(len(keys), len(trials), -1)
    changes = (values[:, 1:] - values[:, :1]) / np.array(list(sizes.values()))
    summary = np.quantile(changes, [0, 0.5, 1], axis=2, method="nearest").T.reshape(-1, 3)
    index = pd.MultiIndex.from_tuples(
        [(name, *key) for name in sizes for key in keys], names=["control", "channel", "step"]
    )
    return pd.DataFrame(summary + 0.0, index, ["low", "median", "high"])


def autocorrelation(steps: Steps, log: Log, table: Array, predicted: Array) -> pd.DataFrame:
    """Of each channel's residual at its first step, by lag. No pair is of two runs."""
    first = np.array([own[min(own)] for own in steps.forecast.values()])
    residuals = (predicted[:, first - len(steps.inputs)] - table[:, first])[log.rows]
    residuals = residuals - residuals.mean(axis=0)
    # A residual that is only rounding has no pattern.
    squares = np.square(residuals).sum(axis=0)
    squares[squares <= 1e-24 * np.square(table[:, first]).sum(axis=0)] = np.nan
    found = {}
    for lag in (log.stride * np.arange(1, min(_LAGS, len(table) // 4) + 1)).tolist():
        later = log.later(lag)
        if (paired := later >= 0).any():
            found[lag] = (
                np.einsum("ij,ij->j", residuals[paired], residuals[later[paired]]) / squares
            )
    return pd.DataFrame(list(found.values()), pd.Index(found, name="lag"), list(steps.forecast))


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
