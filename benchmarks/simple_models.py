"""What an engineer would try first. Each fits the training rows, and predicts the test rows."""

from __future__ import annotations

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.datasets import Data
from idaes_tnn.common.labels import split_label


def _shifted(labels: list[str], by: int) -> list[str]:
    return [f"{name}[{step + by}]" for name, step in map(split_label, labels) if step is not None]


def arx(data: Data) -> pd.DataFrame:
    """One step ahead by least squares, and then fed its own forecasts.

    It is fitted to every step of every training window, with each sample counted once.
    """
    steps = {label: split_label(label)[1] or 0 for label in data.inputs + data.outputs}
    known = [label for label in data.inputs if steps[label] <= 1]
    ahead = [label for label in data.outputs if steps[label] == 1]
    shifts = range(max(steps.values()))
    samples = np.vstack([data.training[_shifted(known + ahead, k)] for k in shifts])
    model = LinearRegression().fit(*np.hsplit(np.unique(samples, axis=0), [len(known)]))
    table = data.test[data.inputs].reindex(columns=list(steps))
    for k in shifts:
        table[_shifted(ahead, k)] = model.predict(table[_shifted(known, k)].to_numpy())
    return table[data.outputs]


def _standardised(model: RegressorMixin, data: Data) -> pd.DataFrame:
    peer = TransformedTargetRegressor(
        make_pipeline(StandardScaler(), model), transformer=StandardScaler()
    )
    peer.fit(data.training[data.inputs], data.training[data.outputs])
    return pd.DataFrame(peer.predict(data.test[data.inputs]), data.test.index, data.outputs)


def least_squares(data: Data) -> pd.DataFrame:
    return _standardised(LinearRegression(), data)


def perceptron(data: Data, seed: int) -> pd.DataFrame:
    network = MLPRegressor(hidden_layer_sizes=(64, 64), max_iter=500, tol=1e-7, random_state=seed)
    return _standardised(network, data)
