"""The simple models that a surrogate has to beat: persistence, and a linear model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from idaes_tnn.graph import Array
from idaes_tnn.learning.layout import TokenLayout
from idaes_tnn.learning.linear import fit_linear
from idaes_tnn.learning.scaling import Scaling, varies
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.validation.errors import channel_labels
from idaes_tnn.validation.identity import counted
from idaes_tnn.validation.logs import Log, Steps

_FOLDS, _LEAST_ROWS, _PAIRS = 5, 10, 32
_AMPLE = 20  # Rows for each input. More would lower a linear model's error by under 3%.
_ENTRIES = 100_000  # of a table that is fitted, unless it then has too few rows
_LARGEST_ARX = 50_000  # coefficients, times the horizon


class Training(NamedTuple):
    """Rows that a surrogate was trained on, which may be a sample of its ``total``."""

    table: Array
    total: int
    kind: str = "training"


def compare(
    steps: Steps, log: Log | None, table: Array, predicted: Array, training: Training | None
) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """The simple models' RMS errors by output and by channel, and how the linear one was fitted."""
    first = len(steps.inputs)
    true, squares = table[:, first:], np.full((len(steps.outputs), 3), np.nan)
    squares[:, 0] = _mean_square(predicted, true)
    for name, past in steps.states.items():
        own = np.array(list(steps.forecast[name].values())) - first
        squares[own, 1] = _mean_square(table[:, [past[max(past)]]], true[:, own])
    squares[:, 2], method = _linear(steps, log, table, training)
    # Below this, an error is the rounding of the data or of the rows that a surrogate keeps.
    floor = 1e-12 * np.var(true, axis=0) + 1e-18 * np.mean(true**2, axis=0) + np.finfo(float).tiny
    names = ["rmse", "persistence", "linear"]
    outputs = pd.DataFrame(np.c_[squares, floor], steps.outputs, [*names, "floor"])
    groups = channel_labels(pd.DataFrame(columns=steps.outputs))
    channel = pd.Series({k: name for name, own in groups.items() for k in own}, name="channel")
    pooled = outputs.groupby(channel, sort=False).mean()
    for name in names[1:]:
        # Both sides are pooled over the same steps.
        both = outputs[outputs[name].notna()].groupby(channel).mean()
        ratio = np.maximum(both.rmse, both.floor) / np.maximum(both[name], both.floor)
        pooled[f"vs_{name}"] = ratio
    return np.sqrt(outputs[names[1:]]), np.sqrt(pooled.drop(columns="floor")), method


def is_linear(
    surrogate: TransformerSurrogate, inputs: pd.DataFrame, predicted: pd.DataFrame
) -> bool:
    """Whether its outputs, a third of the way between pairs of rows, lie on their chords."""
    pairs = np.random.default_rng(0).integers(len(inputs), size=(2, _PAIRS))
    (a, b), (start, end) = inputs.to_numpy()[pairs], predicted.to_numpy()[pairs]
    found = surrogate.evaluate_surrogate(pd.DataFrame(a + (b - a) / 3, columns=inputs.columns))
    bend = np.abs(found[predicted.columns].to_numpy() - start - (end - start) / 3).max(axis=0)
    rise = np.abs(end - start).max(axis=0)
    return bool(rise.any() and (bend <= 1e-7 * rise + 1e-13 * np.abs(start).max(axis=0)).all())


def _mean_square(found: Array, true: Array) -> Array:
    return np.where(np.isfinite(found), np.square(found - true), np.inf).mean(axis=0)


def _linear(
    steps: Steps, log: Log | None, table: Array, training: Training | None
) -> tuple[Array, str]:
    layout, kind = _layout(steps, log)
    true, folds = table[:, layout.n_inputs :], _folds(steps, log, table)
    if training is not None:
        count, rivals = len(training.table), min((len(kept) for kept, _ in folds), default=0)
        # A sample that is small for so many inputs would handicap the linear model.
        if count >= min(training.total, rivals, _AMPLE * layout.n_inputs / layout.horizon):
            sample = f"{count:,} of " if count < training.total else ""
            rows = f"{sample}the {counted(training.total, f'{training.kind} row')}"
            squares = _mean_square(_fitted(layout, training.table, table), true)
            return squares, f"The linear model is {kind}, fitted to {rows}."
    if not folds:
        method = "There is no linear model: too few of these rows differ to cross-validate one."
        return np.full(true.shape[1], np.nan), f"{method} Give more, or the training data."
    found = np.empty(true.shape)
    for kept, held in folds:
        found[held] = _fitted(layout, table[kept], table[held])
    why = "The training rows are not known" if training is None else "Few training rows are kept"
    how = "in order, in five unbroken parts that share no sample" if log else "in five parts"
    method = (
        f"{why}, so the linear model, which is {kind}, is cross-validated on these rows {how}. "
        "It has other data than the surrogate had: give the training data for an even match."
    )
    # It would be told a constant by the very rows that test it.
    return np.where(varies(true), _mean_square(found, true), np.nan), method


def _layout(steps: Steps, log: Log | None) -> tuple[TokenLayout, str]:
    """A log has too few distinct moves to fit each step of a forecast on its own."""
    if log and steps.states:
        layout = TokenLayout(steps.inputs, steps.outputs)
        if layout.complete and layout.reach.size * layout.horizon <= _LARGEST_ARX:
            return layout, "ARX"
    return TokenLayout(steps.inputs, steps.outputs, flat=True, steps=False), "ridge regression"


def _folds(steps: Steps, log: Log | None, table: Array) -> list[tuple[Array, Array]]:
    if len(table) < _LEAST_ROWS:
        return []
    if log:
        folds = list(log.folds(_FOLDS))
    else:
        # Dealt out by value: a sorted file is not split by its first column, nor are replicates.
        keys = pd.util.hash_pandas_object(pd.DataFrame(table[:, : len(steps.inputs)]), index=False)
        part = np.unique(keys.to_numpy(), return_inverse=True)[1] % _FOLDS
        folds = [(np.flatnonzero(part != k), np.flatnonzero(part == k)) for k in range(_FOLDS)]
    return folds if min(len(kept) for kept, _ in folds) >= _LEAST_ROWS // 2 else []


def _fitted(layout: TokenLayout, fitted: Array, rows: Array) -> Array:
    """The outputs for ``rows``, by the linear model that the trainer would start from."""
    most = max(_ENTRIES // fitted.shape[1], _AMPLE * layout.n_inputs // layout.horizon)
    if len(fitted) > most:
        fitted = fitted[np.random.default_rng(0).choice(len(fitted), most, replace=False)]
    scaling, first = Scaling.of(layout, fitted), layout.n_inputs
    path, found = fit_linear(layout, scaling.examples(fitted)), np.empty(rows[:, first:].shape)
    for start in range(0, len(rows), most):
        forecast = path.forecast(scaling.examples(rows[start : start + most, :first]))
        found[start : start + most] = forecast.reshape(len(forecast), -1)[
            :, layout.output_positions
        ]
    return scaling.mean[first:] + scaling.spread[first:] * found
