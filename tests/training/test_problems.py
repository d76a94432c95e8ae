"""The problems and the peers that training is judged by, against what is known of them."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.signal import lfilter

from idaes_tnn.physics import batch
from idaes_tnn.tables import from_log, labels_of


@pytest.fixture
def benchmark_module(monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath)
    return lambda name: import_module(f"benchmarks.{name}")


def test_ten_temperatures_come_just_short_of_the_published_yield():
    def loss(shares):
        nearby = np.vstack([shares, shares + 1e-6 * np.eye(batch.STEPS)])
        inputs = pd.DataFrame(298 + 100 * nearby, columns=batch.INPUTS[1:]).assign(**{"A[0]": 1.0})
        value, *others = -batch.evaluate(inputs)[batch.PRODUCT]
        return value, (np.array(others) - value) / 1e-6

    best = minimize(loss, np.full(batch.STEPS, 0.4), jac=True, bounds=[(0, 1)] * batch.STEPS)
    assert 0.6100 < -best.fun < 0.6108


def test_one_williams_otto_tank_earns_the_published_profit(benchmark_module):
    plant = benchmark_module("williams_otto")
    feeds = {"feed_A": 1.8275, "feed_B1": 4.787, "feed_B2": 0.0, "feed_B3": 0.0}
    tanks = {f"T{k}": 362.85 for k in plant.TANKS} | {"holdup1": 2105, "holdup2": 0, "holdup3": 0}
    flows = plant.evaluate(pd.DataFrame([feeds | tanks])).iloc[0]
    profit = sum(price * (feeds | dict(flows))[label] for label, price in plant.PRICES.items())
    assert profit == pytest.approx(190.98, abs=0.05)
    table = plant.simulate(64, seed=0)
    np.testing.assert_allclose(table[plant.OUTPUTS].sum(axis=1), table[list(feeds)].sum(axis=1))


def test_arx_recovers_a_linear_plant(benchmark_module):
    moves = np.random.default_rng(0).normal(size=120)
    log = pd.DataFrame({"u": moves, "y": 3 + lfilter([0.5, 0.2, -0.1], [1, -1.2, 0.4], moves)})
    table = from_log(log, channels=["y"], controls=["u"], history=2, horizon=6)
    data = benchmark_module("datasets").Data(table[:60], table[70:], *labels_of(table))
    found = benchmark_module("simple_models").arx(data)
    np.testing.assert_allclose(found, data.test[data.outputs], atol=1e-9)
