"""Small property packages and linear surrogates, for units whose answers follow by hand."""

import idaes.logger as idaeslog
import pyomo.environ as pyo
from idaes.core import FlowsheetBlock
from idaes.models.properties.modular_properties import GenericParameterBlock
from idaes.models.properties.modular_properties.state_definitions import FcPh, FcTP, FpcTP, FPhx
from pyomo.environ import units as u
from scipy.optimize import brentq

from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import GraphBuilder
from idaes_tnn.physics.methanol_properties import GASES, LIQUIDS, vapour

FEED = {"CO": 10.0, "H2": 30.0, "CH3OH": 2.0}
FLOW = u.mol / u.s


def package(names=FEED, state=FcTP, phases=vapour, **base_units):
    config = phases() | {"state_definition": state}
    config["components"] = {name: config["components"][name] for name in names}
    config["base_units"] |= base_units
    bounds = config["state_bounds"]
    flow = {FcTP: "flow_mol_comp", FcPh: "flow_mol_comp", FpcTP: "flow_mol_phase_comp"}
    bounds[flow.get(state, "flow_mol")] = bounds.pop("flow_mol_comp")
    if state in (FPhx, FcPh):
        bounds["enth_mol"] = (-3e5, -5e4, 1e5, u.J / u.mol)
    return GenericParameterBlock(**config)


def flowsheet(gas=None, **options):
    m = pyo.ConcreteModel()
    m.fs = FlowsheetBlock(**{"dynamic": False} | options)
    m.fs.gas = package() if gas is None else gas
    m.fs.config.default_property_package = m.fs.gas
    return m


def linear(outputs):
    """A surrogate from ``{output: {input: weight}}``. The key 1 holds a constant."""
    inputs = list(dict.fromkeys(k for row in outputs.values() for k in row if k != 1))
    weights = [[row.get(k, 0) for k in inputs] for row in outputs.values()]
    b = GraphBuilder(len(inputs))
    graph = b.build(b.affine(b.input, weights, [row.get(1, 0) for row in outputs.values()]))
    return TransformerSurrogate(graph, inputs, list(outputs), dict.fromkeys(inputs, (0, 1000)))


def feed(port, flows=FEED, temperature=400, pressure=50e5):
    """Fix a gas at a port of any state definition."""
    port.pressure.fix(pressure)
    whole = sum(flows.values())
    given = {"temperature": temperature, "flow_mol": whole}
    for name, part in port.vars.items():
        for key, var in part.items():
            if name == "enth_mol":
                var.fix(enthalpy(flows, temperature) / whole)
            elif name in given:
                var.fix(given[name])
            elif name != "pressure":
                var.fix(1e-10 if "Liq" in key else flows[key[-1]] / whole ** ("frac" in name))


def initialize(unit):
    unit.initialize(outlvl=idaeslog.WARNING)


def flows(unit, port="outlet", t=0):
    """In mol/s, whatever the package's units."""
    members = unit.states[port][t].flow_mol_comp.items()
    return {j: pyo.value(u.convert(flow, FLOW)) for j, flow in members}


def enthalpy(flows, temperature, pressure=None):
    """In W, from the constants alone. With a pressure, methanol condenses by Raoult's law."""
    molar = {}
    for j in flows:
        formation, capacity = GASES[j][3], GASES[j][5]
        heat = sum(c * (temperature**n - 298.15**n) / n for n, c in enumerate(capacity, 1))
        molar[j] = 1e3 * formation + heat
    gas = sum(flow * molar[j] for j, flow in flows.items())
    if pressure is None:
        return gas
    formation, capacity, density, (a, b, c) = LIQUIDS["CH3OH"]
    y = 1e5 * 10 ** (a - b / (temperature + c)) / pressure
    rest = sum(flows.values()) - flows["CH3OH"]
    liquid = max(flows["CH3OH"] - rest * y / (1 - y), 0) if y < 1 else 0
    cold = 1e3 * formation + capacity * (temperature - 298.15) + (pressure - 1e5) / density
    return gas + liquid * (cold - molar["CH3OH"])


def temperature_at(flow_of_enthalpy, flows, pressure=None):
    return brentq(lambda t: enthalpy(flows, t, pressure) - flow_of_enthalpy, 250, 900)
