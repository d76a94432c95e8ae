"""A first-principles methanol reactor: one cooled tube in plug flow.

The kinetics are those of Vanden Bussche and Froment, J. Catal. 161 (1996) 1-10. They were fitted
at 180-280 °C and 15-51 bar, so the case study's 62-68 bar extrapolates them. A state is T (K),
P (bar) and the molar flows (mol/s), in the order of ``CHANNELS``.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.integrate import solve_ivp

from idaes_tnn.common.labels import step_labels

COMPONENTS = ("CO", "CO2", "H2", "CH4", "CH3OH", "H2O", "N2")
CHANNELS = ("T", "P", *COMPONENTS)
UNITS = dict(zip(CHANNELS, ("K", "bar", *["mol/s"] * len(COMPONENTS))))
NOMINAL = dict(
    zip(CHANNELS, (518.15, 65.0, 0.0486, 0.0763, 0.4308, 0.1783, 0.00318, 0.00068, 0.026))
)
STEPS = 8
INPUTS, OUTPUTS = step_labels(CHANNELS, [0]), step_labels(CHANNELS, range(1, STEPS + 1))

_HEAT_CAPACITY = (29.9, 44.9, 29.3, 46.8, 60.0, 35.3, 29.6)  # J/(mol K)
_SYNTHESIS = (0, -1, -3, 0, 1, 1, 0)  # CO2 + 3 H2 = CH3OH + H2O
_SHIFT = (1, -1, -1, 0, 0, 1, 0)  # CO2 + H2 = CO + H2O
_HEATS = (-58.0e3, 39.8e3)  # J/mol


@dataclass(frozen=True)
class Tube:
    length: float = 8.0  # m
    diameter: float = 0.038  # m
    catalyst: float = 1100.0  # kg/m3
    heat_transfer: float = 600.0  # W/(m2 K)
    coolant: float = 515.0  # K
    pressure_drop: float = 0.15  # bar/m, at 0.76 mol/s, 65 bar and 518 K

    def slopes(self, state: Sequence[Any], exp: Callable[[Any], Any] = np.exp) -> list[Any]:
        """The state's rate of change per metre. With Pyomo's ``exp`` it gives expressions."""
        temperature, pressure, *flows = state
        total = sum(flows)
        co, co2, h2, _, methanol, water, _ = (pressure * flow / total for flow in flows)

        def constant(factor: float, energy: float) -> Any:
            return factor * exp(energy / (8.314 * temperature))

        first = exp(math.log(10) * (3066 / temperature - 10.592))
        second = exp(math.log(10) * (2.029 - 2073 / temperature))
        sites = 1 + 3453.38 * water / h2 + constant(0.499, 17197) * h2**0.5
        sites += constant(6.62e-11, 124119) * water
        mass = self.catalyst * math.pi * self.diameter**2 / 4
        synthesis = constant(1.07, 36696) * (co2 * h2 - water * methanol / (first * h2**2))
        shift = constant(1.22e10, -94765) * (co2 - water * co / (second * h2))
        synthesis, shift = mass * synthesis / sites**3, mass * shift / sites
        heat = self.heat_transfer * math.pi * self.diameter * (self.coolant - temperature)
        heat -= _HEATS[0] * synthesis + _HEATS[1] * shift
        return [
            heat / sum(flow * capacity for flow, capacity in zip(flows, _HEAT_CAPACITY)),
            -self.pressure_drop * (total / 0.76) ** 2 * (65 / pressure) * (temperature / 518),
            *(a * synthesis + b * shift for a, b in zip(_SYNTHESIS, _SHIFT)),
        ]

    def profile(self, inlet: ArrayLike, steps: int = STEPS) -> NDArray[np.float64]:
        """The states at the ends of equal lengths of tube, as ``(steps, channels)``."""
        solution = solve_ivp(
            lambda _, state: self.slopes(state),
            (0.0, self.length),
            np.asarray(inlet, dtype=float),
            method="LSODA",
            t_eval=np.linspace(0, self.length, steps + 1)[1:],
            rtol=1e-9,
            atol=1e-12,
        )
        if not solution.success:
            raise RuntimeError(f"The reactor did not integrate from {inlet!s}: {solution.message}")
        return solution.y.T


def profiles(inlets: NDArray[np.float64]) -> pd.DataFrame:
    """A wide table of the tube's runs, one from each row of ``inlets``."""
    rows = [[*inlet, *Tube().profile(inlet).ravel()] for inlet in inlets]
    return pd.DataFrame(rows, columns=INPUTS + OUTPUTS)


def plant_inlets(runs: int = 600) -> pd.DataFrame:
    """Inlets under ratio control: 30% to 170% of the nominal load, with CO2 to H2 held to 1%."""
    random = np.random.default_rng(0)
    load, ratio = random.uniform(0.3, 1.7, runs), random.uniform(0.99, 1.01, runs)
    feeds = {"H2": NOMINAL["H2"] * load, "CO2": NOMINAL["CO2"] * load * ratio}
    return pd.DataFrame(NOMINAL | feeds).add_suffix("[0]")
