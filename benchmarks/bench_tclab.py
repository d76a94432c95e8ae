"""Forecasts of a measured log: APMonitor's temperature control lab, with two heaters.

The last fifth of the log is cut off before any window is made, so no sample is on both sides.
Every model forecasts both temperatures from the same history and the heaters' planned moves.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import Row, Settings, reference
from idaes_tnn import TransformerTrainer
from idaes_tnn.common.labels import step_labels
from idaes_tnn.tables import from_log, labels_of, read_table

CHANNELS = {f"T{k}": f"Temperature {k} (degC)" for k in (1, 2)}
CONTROLS = {f"Q{k}": f"Heater {k} (%)" for k in (1, 2)}
HISTORY, HORIZON = 5, 20  # samples, a second apart
OUTPUTS = step_labels(list(CHANNELS), range(1, HORIZON + 1))


def cut(log: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training part and the held-out end."""
    return log.iloc[: len(log) * 4 // 5], log.iloc[len(log) * 4 // 5 :]


def windows(log: pd.DataFrame, horizon: int = HORIZON) -> pd.DataFrame:
    # A row holds a reading and the heater setting made after it, which first moves the next row.
    return from_log(
        log, channels=CHANNELS, controls=CONTROLS, history=HISTORY, horizon=horizon, delay=1
    )


def persistence(known: pd.DataFrame) -> pd.DataFrame:
    latest = known[step_labels(list(CHANNELS), [0])].to_numpy()
    return pd.DataFrame(np.tile(latest, HORIZON), known.index, OUTPUTS)


def arx(log: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """One step ahead by least squares, and then fed its own forecasts."""

    def regressors(table: pd.DataFrame, step: int) -> np.ndarray:
        labels = step_labels(list(CHANNELS), range(step - HISTORY, step))
        labels += step_labels(list(CONTROLS), range(step - HISTORY, step + 1))
        return np.column_stack([table[labels], np.ones(len(table))])

    training, known = windows(log, 1), known.copy()
    weights = np.linalg.lstsq(regressors(training, 1), training[OUTPUTS[: len(CHANNELS)]])[0]
    for step in range(1, HORIZON + 1):
        known[step_labels(list(CHANNELS), [step])] = regressors(known, step) @ weights
    return known[OUTPUTS]


def transformer(log: pd.DataFrame, known: pd.DataFrame, **options: Any) -> pd.DataFrame:
    training = windows(log)
    trainer = TransformerTrainer(*labels_of(training), training, progress=False, **options)
    return trainer.train_surrogate().evaluate_surrogate(known)


def errors(forecast: pd.DataFrame, test: pd.DataFrame) -> Row:
    """RMS errors in K: over everything, by channel, and at some steps."""
    squares = (forecast - test[OUTPUTS]).pow(2).mean().to_numpy().reshape(HORIZON, -1)
    parts = {"RMS (K)": squares} | dict(zip(CHANNELS, squares.T))
    parts |= {f"at {step} s": squares[step - 1] for step in (1, HORIZON // 2, HORIZON)}
    return {name: float(part.mean()) ** 0.5 for name, part in parts.items()}


def load() -> pd.DataFrame:
    return read_table(reference("tclab") / "data.txt")


def run(settings: Settings) -> Iterator[Row]:
    log, end = cut(load())
    test = windows(end)
    known = test.drop(columns=OUTPUTS)
    yield {"model": "persistence", **errors(persistence(known), test)}
    yield {"model": "ARX", **errors(arx(log, known), test)}
    for seed in range(3):
        if settings.wants(case := f"transformer, seed {seed}"):
            yield {"model": case, **errors(transformer(log, known, seed=seed), test)}
