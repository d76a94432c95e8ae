"""Ammonia synthesis: an isothermal bed, and a property package with flows by phase.

The rate is Temkin's, with the commonly published constants of Dyson and Simon, for an ideal gas.
All constants serve this example: check them against a data bank before designing with them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from idaes.core import Component, LiquidPhase, PhaseType, VaporPhase
from idaes.models.properties.modular_properties.eos.ideal import Ideal
from idaes.models.properties.modular_properties.phase_equil import SmoothVLE
from idaes.models.properties.modular_properties.phase_equil.bubble_dew import IdealBubbleDew
from idaes.models.properties.modular_properties.phase_equil.forms import fugacity
from idaes.models.properties.modular_properties.pure import NIST
from idaes.models.properties.modular_properties.pure.ConstantProperties import Constant
from idaes.models.properties.modular_properties.state_definitions import FpcTP
from numpy.typing import NDArray
from pyomo.environ import units
from scipy.integrate import solve_ivp
from scipy.stats import qmc

from idaes_tnn.common.labels import columns

BAR, CATALYST = 150.0, 6.0  # m3
# g/mol; heat of formation in kJ/mol; a mean Cp in J/(mol K); moles made by the reaction
GASES = {
    "N2": (28.013, 0.0, 29.5, -0.5),
    "H2": (2.016, 0.0, 29.1, -1.5),
    "NH3": (17.031, -45.9, 41.0, 1.0),
    "Ar": (39.948, 0.0, 20.8, 0.0),
}
# The bed's inlet, in K and mol/s
BOUNDS = {
    "T[0]": (660.0, 760.0),
    "N2[0]": (60.0, 160.0),
    "H2[0]": (180.0, 480.0),
    "NH3[0]": (4.0, 25.0),
    "Ar[0]": (10.0, 80.0),
}
INPUTS, OUTPUTS = list(BOUNDS), ["N2[1]", "H2[1]", "NH3[1]"]
_MADE = np.array([[gas[3]] for gas in GASES.values()])


def evaluate(inlets: pd.DataFrame) -> pd.DataFrame:
    """The bed's outlet flows for each row, with its index."""
    t, *fed = columns(inlets, INPUTS, "inlets").T
    speed = 1.7698e15 * np.exp(-40765 / (1.987 * t)) / 3.6  # mol/(m3 s)
    equilibrium = 10 ** (2001.6 / t + 2.6899 - 5.519265e-5 * t + 1.848863e-7 * t**2) * t**-2.691122

    def rate(_: float, made: NDArray[np.float64]) -> NDArray[np.float64]:
        flows = fed + _MADE * made
        nitrogen, hydrogen, ammonia, _argon = flows / flows.sum(axis=0) * BAR / 1.01325
        ratio = hydrogen**1.5 / ammonia
        return speed * (equilibrium**2 * nitrogen * ratio - 1 / ratio)

    made = solve_ivp(rate, (0, CATALYST), 0 * t, rtol=1e-9, atol=1e-9, first_step=1e-4).y[:, -1]
    return pd.DataFrame((fed + _MADE * made)[:3].T, inlets.index, OUTPUTS)


def simulate(runs: int, seed: int) -> pd.DataFrame:
    """A wide table of the bed, from a Latin hypercube over ``BOUNDS``."""
    shares = qmc.LatinHypercube(len(INPUTS), seed=seed).random(runs)
    inlets = pd.DataFrame(qmc.scale(shares, *np.array([*BOUNDS.values()]).T), columns=INPUTS)
    return inlets.join(evaluate(inlets))


def properties() -> dict[str, Any]:
    """For ``GenericParameterBlock``. Ammonia condenses by Raoult's law, and no gas dissolves."""
    molar = units.J / units.mol
    components: dict[str, dict[str, Any]] = {
        name: {
            "type": Component,
            "valid_phase_types": PhaseType.vaporPhase,
            "phase_equilibrium_form": {},  # IDAES's scaler looks in it, even for a gas alone
            "enth_mol_ig_comp": Constant,
            "parameter_data": {
                "mw": (mass / 1e3, units.kg / units.mol),
                "enth_mol_form_ig_comp_ref": (1e3 * formation, molar),
                "cp_mol_ig_comp_coeff": (capacity, molar / units.K),
            },
        }
        for name, (mass, formation, capacity, _) in GASES.items()
    }
    components["NH3"] |= {
        "valid_phase_types": [PhaseType.vaporPhase, PhaseType.liquidPhase],
        "dens_mol_liq_comp": Constant,
        "enth_mol_liq_comp": Constant,
        "pressure_sat_comp": NIST,
        "phase_equilibrium_form": {("Vap", "Liq"): fugacity},
    }
    antoine = {"A": (4.86886, None), "B": (1113.928, units.K), "C": (-10.409, units.K)}
    components["NH3"]["parameter_data"] |= {
        "temperature_crit": (405.5, units.K),
        "pressure_crit": (113.5e5, units.Pa),
        "enth_mol_form_liq_comp_ref": (-66.9e3, molar),
        "cp_mol_liq_comp_coeff": (78.0, molar / units.K),
        "dens_mol_liq_comp_coeff": (38e3, units.mol / units.m**3),
        "pressure_sat_comp_coeff": antoine,
    }
    return {
        "components": components,
        "phases": {
            "Vap": {"type": VaporPhase, "equation_of_state": Ideal},
            "Liq": {"type": LiquidPhase, "equation_of_state": Ideal},
        },
        "base_units": {
            "time": units.s,
            "length": units.m,
            "mass": units.kg,
            "amount": units.mol,
            "temperature": units.K,
        },
        "state_definition": FpcTP,
        "state_bounds": {
            "flow_mol_phase_comp": (0, 50, 2000, units.mol / units.s),
            "temperature": (230, 300, 800, units.K),
            "pressure": (1e5, 1e5 * BAR, 300e5, units.Pa),
        },
        "pressure_ref": (1e5, units.Pa),
        "temperature_ref": (298.15, units.K),
        "phases_in_equilibrium": [("Vap", "Liq")],
        "phase_equilibrium_state": {("Vap", "Liq"): SmoothVLE},
        "bubble_dew_method": IdealBubbleDew,
    }
