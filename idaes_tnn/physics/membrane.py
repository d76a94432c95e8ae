"""A gas membrane that recovers hydrogen from the dry purge of a methanol loop.

The gas is ideal, isothermal and in cross flow, with no pressure drop on either side. Each gas
crosses in proportion to its difference in partial pressure. The permeances are of the order of a
polyimide's, and serve this example alone.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.constants import R
from scipy.integrate import solve_ivp
from scipy.stats import qmc

from idaes_tnn.common.labels import columns
from idaes_tnn.physics.methanol_properties import vapour

Array = NDArray[np.float64]

GPU = 3.348e-5  # the gas permeation unit, in mol/(m2 s bar)
# The permeance at 323.15 K in GPU, and its activation energy in kJ/mol
GASES = {"H2": (100, 12), "CO2": (20, 8), "CO": (1.6, 20), "CH4": (0.8, 24), "N2": (1.0, 22)}
PURGE = {"H2": 62.0, "CO2": 9.0, "CO": 5.0, "CH4": 20.0, "N2": 4.0}  # mol/s
# In mol/s, K, bar and m2
BOUNDS = {f"{gas}_feed": (0.9 * flow, 1.1 * flow) for gas, flow in PURGE.items()} | {
    "T": (313.0, 353.0),
    "P_feed": (55.0, 65.0),
    "P_permeate": (4.0, 12.0),
    "area": (450.0, 950.0),
}
INPUTS = list(BOUNDS)
OUTPUTS = [f"{gas}_{side}" for side in ("permeate", "retentate") for gas in GASES]
BALANCES = {gas: {f"{gas}_feed": 1, f"{gas}_permeate": -1, f"{gas}_retentate": -1} for gas in GASES}


def permeances(temperature: Array) -> Array:
    """In mol/(m2 s bar), with a row for each gas."""
    reference, energy = np.array([*GASES.values()]).T[:, :, None]
    return GPU * reference * np.exp(1e3 * energy / R * (1 / 323.15 - 1 / temperature))


def evaluate(cases: pd.DataFrame) -> pd.DataFrame:
    """Both outlets' flows for each row, with its index."""
    *flows, temperature, high, low, area = columns(cases, INPUTS, "cases").T
    fed, permeance = np.array(flows), permeances(temperature)

    # The sum of flux over permeance is the difference in pressure, everywhere along the area.
    crossing = (high - low) * area / (fed / permeance).sum(0)
    if not np.all((low > 0) & (crossing > 0) & (crossing < 1)):
        raise ValueError(
            "Some gas must cross the membrane, but not all. Put P_permeate between 0 and P_feed, "
            "and give a positive area that leaves a retentate."
        )

    def loss(_: float, flat: Array) -> Array:
        left = flat.reshape(fed.shape)
        return (-area * _fluxes(permeance * high * left / left.sum(0), permeance * low)).ravel()

    left = solve_ivp(loss, (0, 1), fed.ravel(), rtol=1e-10, atol=1e-12).y[:, -1].reshape(fed.shape)
    return pd.DataFrame(np.vstack([fed - left, left]).T, cases.index, OUTPUTS)


def _fluxes(forward: Array, back: Array) -> Array:
    """Solves ``flux = forward - back * y``, where ``y`` is the composition of the flux itself."""
    # The sum of y is convex and falls with the total flux, so Newton's method rises to the root.
    total = np.zeros(forward.shape[1])
    while np.any((surplus := (y := forward / (total + back)).sum(0) - 1) > 1e-13):
        total += surplus / (y / (total + back)).sum(0)
    return total * y


def simulate(runs: int, seed: int) -> pd.DataFrame:
    """A wide table of the membrane, from a Latin hypercube over ``BOUNDS``."""
    shares = qmc.LatinHypercube(len(INPUTS), seed=seed).random(runs)
    cases = pd.DataFrame(qmc.scale(shares, *np.array([*BOUNDS.values()]).T), columns=INPUTS)
    return cases.join(evaluate(cases))


def properties() -> dict[str, Any]:
    """For ``GenericParameterBlock``: the methanol loop's gas, without methanol and water."""
    config = vapour(max_flow=500.0)
    config["state_bounds"]["temperature"] = (280, 320, 800, config["base_units"]["temperature"])
    return config | {"components": {gas: config["components"][gas] for gas in GASES}}
