"""``TransformerTrainer`` on rows that it has not seen: the reactor, and IDAES's reformer data.

The peer is scikit-learn's multilayer perceptron on the same rows, standardised.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import Row, Settings
from idaes_tnn import TransformerTrainer
from idaes_tnn.surrogates.train_reactor import EPOCHS, INPUTS, OUTPUTS, RUNS, simulate


def compare(
    case: str, training: pd.DataFrame, test: pd.DataFrame, inputs: list[str], **options: Any
) -> Iterator[Row]:
    outputs = [label for label in training if label not in inputs]

    def transformer() -> pd.DataFrame:
        trainer = TransformerTrainer(inputs, outputs, training, progress=False, **options)
        return trainer.train_surrogate().evaluate_surrogate(test)

    def perceptron() -> pd.DataFrame:
        network = MLPRegressor(hidden_layer_sizes=(64, 64), max_iter=500, tol=1e-7, random_state=0)
        peer = TransformedTargetRegressor(
            make_pipeline(StandardScaler(), network), transformer=StandardScaler()
        )
        found = peer.fit(training[inputs], training[outputs]).predict(test[inputs])
        return pd.DataFrame(found, test.index, outputs)

    for model in (transformer, perceptron):
        started = time.perf_counter()
        found = model()
        row = {"case": case, "model": model.__name__, "seconds": time.perf_counter() - started}
        row["least R²"] = f"{r2_score(test[outputs], found, multioutput='raw_values').min():.5f}"
        if outputs == OUTPUTS:
            errors = 100 * (found["CH3OH[8]"] / test["CH3OH[8]"] - 1)
            row["outlet methanol (% RMS)"] = float(np.sqrt(errors.pow(2).mean()))
        yield row


def run(settings: Settings) -> Iterator[Row]:
    if settings.wants(case := "reformer, defaults"):
        table = pd.read_csv(str(files("idaes") / "core/surrogate/plotting/tests/reformer-data.csv"))
        test = table.sample(frac=0.2, random_state=0)
        yield from compare(case, table.drop(test.index), test, list(table.columns[:2]))
    cases = {"reactor, defaults": {}, "reactor, as shipped": {"epochs": EPOCHS}}
    if wanted := [case for case in cases if settings.wants(case)]:
        training, test = simulate(RUNS, seed=0), simulate(512, seed=1)
        for case in wanted:
            yield from compare(case, training, test, INPUTS, **cases[case])
