"""``TransformerTrainer`` at default settings, beside a linear model and a perceptron.

All are fitted to the same rows, and tested on others. A case is named as in
``debutanizer, transformer, seed 0``. The linear model always runs, since the ratios need it.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import pandas as pd

from benchmarks.datasets import DATA, Data
from benchmarks.harness import SEEDS, Row, Settings, Unavailable
from benchmarks.simple_models import arx, least_squares, perceptron
from idaes_tnn.common.labels import split_label


def ours(data: Data, **options: Any) -> pd.DataFrame:
    return data.trainer(**options).train_surrogate().evaluate_surrogate(data.test[data.inputs])


MODELS: dict[str, Callable[..., pd.DataFrame]] = {
    "perceptron": perceptron,
    "transformer": ours,
    "mlp": partial(ours, architecture="mlp"),
}
WITHOUT_STEPS = ("Williams-Otto", "reformer")  # the tables that architecture="mlp" is meant for


def against_arx(data: Data, forecast: pd.DataFrame, linear: pd.DataFrame) -> Row:
    """The RMS error in the log's units, and its ratios to ARX's."""

    def squares(found: pd.DataFrame) -> pd.DataFrame:
        means = (found - data.test[data.outputs]).pow(2).mean(skipna=False)
        return means.set_axis(pd.MultiIndex.from_tuples(map(split_label, means.index))).unstack()

    own, peer = squares(forecast), squares(linear)  # (channels, steps)
    found = {
        "RMS": own.mean(axis=None),
        "over ARX's": own.mean(axis=None) / peer.mean(axis=None),
        "at step 1": own[1].mean() / peer[1].mean(),
        "in the worst channel": (own.mean(axis=1) / peer.mean(axis=1)).max(),
        "in the worst at step 1": (own[1] / peer[1]).max(),
    }
    return {name: float(square) ** 0.5 for name, square in found.items()}


def compare(data: Data, models: dict[str, Callable[[Data], pd.DataFrame]]) -> Iterator[Row]:
    """A row for each model. The first is the linear one."""
    forecasts = []
    for name, model in models.items():
        started = time.perf_counter()
        forecasts.append(found := model(data))
        row = {"model": name, "seconds": time.perf_counter() - started} | data.accuracy(found)
        yield row | (against_arx(data, found, forecasts[0]) if data.is_log else {})


def run(settings: Settings) -> Iterator[Row]:
    for name, load in DATA.items():
        wanted: dict[str, Callable[[Data], pd.DataFrame]] = {
            f"{model}, seed {seed}": partial(MODELS[model], seed=seed)
            for model, seed in product(MODELS, SEEDS)
            if (model != "mlp" or name in WITHOUT_STEPS)
            and settings.wants(f"{name}, {model}, seed {seed}")
        }
        if not wanted:
            continue
        try:
            data = load()
        except Unavailable as reason:
            print(f"Skipped {name}: {reason}")
            continue
        linear = {"ARX": arx} if data.is_log else {"least squares": least_squares}
        yield from ({"data": name} | row for row in compare(data, linear | wanted))
