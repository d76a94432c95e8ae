"""Ideal modular properties for methanol synthesis, with heats of formation.

Use ``GenericParameterBlock(**vapour())`` or ``GenericParameterBlock(**vapour_liquid())``. Both have
the state ``flow_mol_comp`` (mol/s), ``temperature`` (K) and ``pressure`` (Pa), so that an arc joins
them with no translator.

The constants are commonly published values, in the forms of IDAES's ``RPP4`` and ``NIST`` methods,
at 298.15 K. They serve this example: check them against a data bank before designing with them.
"""

from __future__ import annotations

from typing import Any

from idaes.core import Component, LiquidPhase, PhaseType, VaporPhase
from idaes.models.properties.modular_properties.eos.ideal import Ideal
from idaes.models.properties.modular_properties.phase_equil import SmoothVLE
from idaes.models.properties.modular_properties.phase_equil.bubble_dew import IdealBubbleDew
from idaes.models.properties.modular_properties.phase_equil.forms import fugacity
from idaes.models.properties.modular_properties.pure import NIST, RPP4
from idaes.models.properties.modular_properties.pure.ConstantProperties import Constant
from idaes.models.properties.modular_properties.state_definitions import FcTP
from pyomo.environ import units

ELEMENTS = {
    "C": {"CO": 1, "CO2": 1, "CH4": 1, "CH3OH": 1},
    "H": {"H2": 2, "CH4": 4, "CH3OH": 4, "H2O": 2},
    "O": {"CO": 1, "CO2": 2, "CH3OH": 1, "H2O": 1},
    "N": {"N2": 2},
}
# g/mol; critical K and bar; heat of formation in kJ/mol; entropy and the cubic Cp in J/(mol K)
GASES = {
    "CO": (28.010, 132.9, 35.0, -110.53, 197.66, (30.87, -1.285e-2, 2.789e-5, -1.272e-8)),
    "CO2": (44.010, 304.1, 73.8, -393.52, 213.79, (19.80, 7.344e-2, -5.602e-5, 1.715e-8)),
    "H2": (2.016, 33.2, 13.0, 0.0, 130.68, (27.14, 9.274e-3, -1.381e-5, 7.645e-9)),
    "CH4": (16.043, 190.4, 46.0, -74.87, 186.25, (19.25, 5.213e-2, 1.197e-5, -1.132e-8)),
    "CH3OH": (32.042, 512.6, 80.9, -201.0, 239.9, (21.15, 7.092e-2, 2.587e-5, -2.852e-8)),
    "H2O": (18.015, 647.3, 221.2, -241.83, 188.84, (32.24, 1.924e-3, 1.055e-5, -3.596e-9)),
    "N2": (28.013, 126.2, 33.9, 0.0, 191.61, (31.15, -1.357e-2, 2.680e-5, -1.168e-8)),
}
# Heat of formation in kJ/mol; Cp in J/(mol K); mol/m3; Antoine's log10(bar) = A - B / (K + C)
LIQUIDS = {
    "CH3OH": (-238.4, 81.1, 24.55e3, (5.20409, 1581.341, -33.50)),
    "H2O": (-285.83, 75.3, 55.34e3, (5.20389, 1733.926, -39.485)),
}
_MOLAR = units.J / units.mol


def vapour(max_flow: float = 5000.0) -> dict[str, Any]:
    """The configuration for gas alone. ``max_flow`` bounds each component, in mol/s."""
    return {
        "components": {name: _gas(name) for name in GASES},
        "phases": {"Vap": {"type": VaporPhase, "equation_of_state": Ideal}},
        "base_units": {
            "time": units.s,
            "length": units.m,
            "mass": units.kg,
            "amount": units.mol,
            "temperature": units.K,
        },
        "state_definition": FcTP,
        "state_bounds": {
            "flow_mol_comp": (0, max_flow / 50, max_flow, units.mol / units.s),
            "temperature": (280, 400, 650, units.K),
            "pressure": (1e5, 60e5, 120e5, units.Pa),
        },
        "pressure_ref": (1e5, units.Pa),
        "temperature_ref": (298.15, units.K),
    }


def vapour_liquid(max_flow: float = 5000.0) -> dict[str, Any]:
    """As ``vapour``, but methanol and water condense by Raoult's law. No gas dissolves."""
    config = vapour(max_flow)
    config["phases"]["Liq"] = {"type": LiquidPhase, "equation_of_state": Ideal}
    for name, (formation, capacity, density, (a, b, c)) in LIQUIDS.items():
        component = config["components"][name]
        component |= {
            "valid_phase_types": [PhaseType.vaporPhase, PhaseType.liquidPhase],
            "dens_mol_liq_comp": Constant,
            "enth_mol_liq_comp": Constant,
            "pressure_sat_comp": NIST,
            "phase_equilibrium_form": {("Vap", "Liq"): fugacity},
        }
        component["parameter_data"] |= {
            "enth_mol_form_liq_comp_ref": (1e3 * formation, _MOLAR),
            "cp_mol_liq_comp_coeff": (capacity, _MOLAR / units.K),
            "dens_mol_liq_comp_coeff": (density, units.mol / units.m**3),
            "pressure_sat_comp_coeff": {"A": (a, None), "B": (b, units.K), "C": (c, units.K)},
        }
    return config | {
        "phases_in_equilibrium": [("Vap", "Liq")],
        "phase_equilibrium_state": {("Vap", "Liq"): SmoothVLE},
        "bubble_dew_method": IdealBubbleDew,
    }


def _gas(name: str) -> dict[str, Any]:
    mass, temperature, pressure, formation, entropy, capacity = GASES[name]
    return {
        "type": Component,
        "valid_phase_types": PhaseType.vaporPhase,
        "phase_equilibrium_form": {},  # IDAES's scaler looks in it, even for a gas alone
        "elemental_composition": {e: atoms[name] for e, atoms in ELEMENTS.items() if name in atoms},
        "cp_mol_ig_comp": RPP4,
        "enth_mol_ig_comp": RPP4,
        "entr_mol_ig_comp": RPP4,
        "parameter_data": {
            "mw": (mass / 1e3, units.kg / units.mol),
            "temperature_crit": (temperature, units.K),
            "pressure_crit": (1e5 * pressure, units.Pa),
            "enth_mol_form_vap_comp_ref": (1e3 * formation, _MOLAR),
            "entr_mol_form_vap_comp_ref": (entropy, _MOLAR / units.K),
            "cp_mol_ig_comp_coeff": {
                letter: (value, _MOLAR / units.K**power)
                for power, (letter, value) in enumerate(zip("ABCD", capacity), 1)
            },
        },
    }
