"""A batch reactor with series reactions, A -> B -> C, and a temperature for each of ten steps.

The first reaction is of second order. The parameters are those commonly published for Ray's
optimal control problem, whose best yield of B from pure A is 0.6108.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from idaes.core.surrogate.base.surrogate_base import SurrogateBase
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from numpy.typing import NDArray
from scipy.integrate import solve_ivp
from scipy.stats import qmc

from idaes_tnn.common.labels import columns, step_labels

STEPS, SPECIES = 10, ("A", "B", "C")  # The batch takes an hour. Concentrations are in mol/L.
BOUNDS = {"A[0]": (0.9, 1.1)} | {f"T[{k + 1}]": (298.0, 398.0) for k in range(STEPS)}
INPUTS, OUTPUTS = list(BOUNDS), step_labels(SPECIES, range(1, STEPS + 1))
PRODUCT, WASTE, WASTE_LIMIT = f"B[{STEPS}]", f"C[{STEPS}]", 0.08


def advance(state: NDArray[np.float64], temperature: Any, hours: float) -> NDArray[np.float64]:
    """The concentrations, ``(species, batches)``, after so long at each batch's temperature."""
    first, second = 4000 * np.exp(-2500 / temperature), 620000 * np.exp(-5000 / temperature)

    def slope(_: float, flat: NDArray[np.float64]) -> NDArray[np.float64]:
        a, b = flat.reshape(state.shape)[:2]
        made, lost = first * a**2, second * b
        return np.ravel([-made, made - lost, lost])

    path = solve_ivp(slope, (0, hours), state.ravel(), "DOP853", rtol=1e-11, atol=1e-12)
    return path.y[:, -1].reshape(state.shape)


def evaluate(inputs: pd.DataFrame) -> pd.DataFrame:
    """The outputs for each row of ``inputs``, with its index."""
    charge, *temperatures = columns(inputs, INPUTS, "inputs").T
    states = [np.outer([1.0, 0.0, 0.0], charge)]
    for temperature in temperatures:
        states.append(advance(states[-1], temperature, 1 / STEPS))
    return pd.DataFrame(np.vstack(states[1:]).T, inputs.index, OUTPUTS)


def simulate(runs: int, seed: int) -> pd.DataFrame:
    """A wide table of batches, from a Latin hypercube over ``BOUNDS``."""
    shares = qmc.LatinHypercube(len(INPUTS), seed=seed).random(runs)
    inputs = pd.DataFrame(qmc.scale(shares, *np.array([*BOUNDS.values()]).T), columns=INPUTS)
    return inputs.join(evaluate(inputs))


def build(surrogate: SurrogateBase) -> pyo.ConcreteModel:
    """Make the most B, within a limit on C, with every input free."""
    m = pyo.ConcreteModel()
    m.reactor = SurrogateBlock()
    m.reactor.build_model(surrogate)
    m.waste = pyo.Constraint(expr=m.reactor.outputs[WASTE] <= WASTE_LIMIT)
    m.product = pyo.Objective(expr=m.reactor.outputs[PRODUCT], sense=pyo.maximize)
    return m
