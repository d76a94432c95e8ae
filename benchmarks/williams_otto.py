"""Three Williams-Otto stirred tanks in series, at steady state, with B fed to each.

A + B -> C, B + C -> P + E, and C + P -> G. The kinetics and prices are those commonly published
for one tank of 2,105 kg, which earns at most 191 $/s from 1.8275 kg/s of A.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from idaes.core.surrogate.base.surrogate_base import SurrogateBase
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from numpy.typing import NDArray
from scipy.optimize import fixed_point
from scipy.stats import qmc

TANKS = (1, 2, 3)
BOUNDS = (
    {"feed_A": (1.5, 2.2), "feed_B1": (2.0, 4.5), "feed_B2": (0.0, 1.5), "feed_B3": (0.0, 1.5)}
    | {f"T{k}": (343.0, 373.0) for k in TANKS}
    | {f"holdup{k}": (400.0, 1000.0) for k in TANKS}
)  # kg/s, K and kg
INPUTS, OUTPUTS = list(BOUNDS), ["A", "B", "C", "E", "P", "G"]  # kg/s, leaving the last tank
PRODUCT, HOLDUP, WASTE_LIMIT = "P", 2105.0, 0.6
KINETICS = ((1.6599e6, 6666.7), (7.2117e8, 8333.3), (2.6745e12, 11111.0))  # 1/s, and K
PRICES = {"P": 1143.38, "E": 25.92, "feed_A": -76.23} | {f"feed_B{k}": -114.34 for k in TANKS}


def tank(inlet: NDArray[np.float64], temperature: Any, holdup: Any) -> NDArray[np.float64]:
    """The flows that leave a tank, shaped like those that enter: ``(species, runs)``."""
    k1, k2, k3 = (holdup * k * np.exp(-e / temperature) / inlet.sum(0) ** 2 for k, e in KINETICS)
    a_in, b_in, c_in, e_in, p_in, g_in = inlet

    def balanced(flows: NDArray[np.float64]) -> NDArray[np.float64]:
        _, b, _, _, p, _ = flows
        a = a_in / (1 + k1 * b)
        c = (c_in + 2 * k1 * a * b) / (1 + 2 * k2 * b + k3 * p)
        b = b_in / (1 + k1 * a + k2 * c)
        p = (p_in + k2 * b * c) / (1 + 0.5 * k3 * c)
        return np.array([a, b, c, e_in + 2 * k2 * b * c, p, g_in + 1.5 * k3 * c * p])

    return fixed_point(balanced, inlet, xtol=1e-13, method="iteration")


def evaluate(inputs: pd.DataFrame) -> pd.DataFrame:
    """The outputs for each row of ``inputs``, with its index."""
    flows = np.zeros((len(OUTPUTS), len(inputs)))
    flows[0] = inputs["feed_A"]
    for k in TANKS:
        feed, temperature, holdup = inputs[[f"feed_B{k}", f"T{k}", f"holdup{k}"]].to_numpy().T
        flows[1] += feed
        flows = tank(flows, temperature, holdup)
    return pd.DataFrame(flows.T, inputs.index, OUTPUTS)


def simulate(runs: int, seed: int) -> pd.DataFrame:
    """A table of steady states, from a Latin hypercube over ``BOUNDS``."""
    shares = qmc.LatinHypercube(len(INPUTS), seed=seed).random(runs)
    inputs = pd.DataFrame(qmc.scale(shares, *np.array([*BOUNDS.values()]).T), columns=INPUTS)
    return inputs.join(evaluate(inputs))


def build(surrogate: SurrogateBase) -> pyo.ConcreteModel:
    """Earn the most from the one tank's holdup, within a limit on G, with every input free."""
    m = pyo.ConcreteModel()
    m.reactor = SurrogateBlock()
    m.reactor.build_model(surrogate)
    plant = m.reactor.input_vars_as_dict() | m.reactor.output_vars_as_dict()
    m.holdup = pyo.Constraint(expr=sum(plant[f"holdup{k}"] for k in TANKS) <= HOLDUP)
    m.waste = pyo.Constraint(expr=plant["G"] <= WASTE_LIMIT)
    profit = sum(price * plant[label] for label, price in PRICES.items())
    m.profit = pyo.Objective(expr=profit, sense=pyo.maximize)
    return m
