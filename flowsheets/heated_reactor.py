"""Certify a small flowsheet: a heater, the transformer reactor and a cost.

The bound covers IDAES's own property and energy equations as well as the network.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from logging import WARNING

import pyomo.environ as pyo
from idaes.core import FlowsheetBlock
from idaes.core.util.initialization import propagate_state
from idaes.models.properties.modular_properties import GenericParameterBlock
from idaes.models.unit_models import Heater
from pyomo.network import Arc

from idaes_tnn import TransformerSurrogate, TransformerUnit, check_solution, use_in_idaes
from idaes_tnn.physics.methanol_properties import GASES, vapour
from idaes_tnn.physics.reactor import COMPONENTS, NOMINAL
from idaes_tnn.surrogates import trained_reactor

TUBES = 1000
FEED_TEMPERATURE = 400.0  # K
# Illustrative prices: $/kg of methanol, $/GJ of heat bought and of steam raised, $/h for each bar.
METHANOL, HEAT, STEAM, PRESSURE = 0.4, 5.0, 4.5, 12.0


def build(reactor: TransformerSurrogate) -> pyo.ConcreteModel:
    """The flowsheet, initialised, with the reactor's inlet temperature and the pressure free."""
    m = pyo.ConcreteModel()
    fs = m.fs = FlowsheetBlock(dynamic=False)
    fs.gas = GenericParameterBlock(**vapour())
    fs.heater = Heater(property_package=fs.gas)
    flow = pyo.units.mol / pyo.units.s
    fs.reactor = TransformerUnit(
        property_package=fs.gas,
        surrogate=reactor,
        channels={"T": ("temperature", pyo.units.K), "P": ("pressure", pyo.units.bar)}
        | {name: ("flow_mol_comp", name, flow) for name in COMPONENTS},
        tubes=TUBES,
    )
    fs.heated = Arc(source=fs.heater.outlet, destination=fs.reactor.inlet)
    pyo.TransformationFactory("network.expand_arcs").apply_to(m)

    feed, hot = fs.heater.inlet, fs.heater.outlet.temperature[0]
    for name in COMPONENTS:
        feed.flow_mol_comp[0, name].fix(TUBES * NOMINAL[name])
    feed.temperature.fix(FEED_TEMPERATURE)
    feed.pressure.fix(1e5 * NOMINAL["P"])
    hot.fix(NOMINAL["T"])
    with use_in_idaes():
        fs.heater.default_initializer(output_level=WARNING).initialize(fs.heater)
    propagate_state(fs.heated)
    fs.reactor.default_initializer(output_level=WARNING).initialize(fs.reactor)
    hot.unfix()
    feed.pressure.unfix()

    methanol = fs.reactor.outlet.flow_mol_comp[0, "CH3OH"] * GASES["CH3OH"][0] / 1e3
    energy = (HEAT * fs.heater.heat_duty[0] + STEAM * fs.reactor.heat_duty[0]) / 1e9
    profit = 3600 * (METHANOL * methanol - energy) - PRESSURE * feed.pressure[0] / 1e5
    fs.profit = pyo.Objective(expr=profit, sense=pyo.maximize, doc="$/h")
    return m


def main(arguments: Sequence[str] | None = None) -> int:
    """Solve and report. Returns 0 for a certified optimum."""
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    m = build(trained_reactor())
    results = pyo.SolverFactory("tnn_global").solve(m, tee=True)
    if not pyo.check_optimal_termination(results):
        return 1
    m.fs.reactor.report()
    print(
        f"Optimum: {pyo.value(m.fs.profit):.2f} $/h.\n"
        f"Certificate: no feasible point gives more than {results.problem.upper_bound:.2f} $/h.",
        check_solution(m),
        sep="\n",
    )
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
