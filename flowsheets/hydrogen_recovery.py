"""Size a membrane that recovers hydrogen from a purge gas: a unit with three ports, certified.

Stock IDAES units warm the feed and compress the permeate.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from logging import WARNING

import pandas as pd
import pyomo.environ as pyo
from idaes.core import FlowsheetBlock
from idaes.core.util.initialization import propagate_state
from idaes.models.properties.modular_properties import GenericParameterBlock
from idaes.models.unit_models import Compressor, Heater
from pyomo.core.base.var import VarData
from pyomo.environ import units
from pyomo.network import Arc

from idaes_tnn import TransformerSurrogate, TransformerUnit, check_solution, use_in_idaes
from idaes_tnn.physics import membrane
from idaes_tnn.surrogates import FOLDER

FEED_TEMPERATURE, FEED_PRESSURE, PRODUCT_PRESSURE = 313.0, 60e5, 30e5  # K and Pa
PURITY, EFFICIENCY = 0.92, 0.75  # the least share of hydrogen in the permeate; the compressor's
# Illustrative prices: $/kmol of hydrogen above its worth as fuel, $/GJ, and $/h for each m2.
PRICES = {"hydrogen": 1.8, "heating": 12.0, "power": 22.0, "area": 0.04}
FLOW = units.mol / units.s
CHANNELS = {
    f"{gas}_{port}": (port, "flow_mol_comp", gas, FLOW)
    for port in ("feed", "permeate", "retentate")
    for gas in membrane.GASES
} | {
    "T": ("feed", "temperature", units.K),
    "P_feed": ("feed", "pressure", units.bar),
    "P_permeate": ("permeate", "pressure", units.bar),
}


def load() -> TransformerSurrogate:
    return TransformerSurrogate.load_from_file(FOLDER / "membrane.json")


def build(surrogate: TransformerSurrogate, **options: object) -> pyo.ConcreteModel:
    """The square flowsheet, not initialised. ``options`` go to ``build_model``."""
    m = pyo.ConcreteModel()
    fs = m.fs = FlowsheetBlock(dynamic=False)
    fs.gas = GenericParameterBlock(**membrane.properties())
    fs.heater = Heater(property_package=fs.gas)
    fs.membrane = TransformerUnit(
        property_package=fs.gas,
        inlets=["feed"],
        outlets=["permeate", "retentate"],
        surrogate=surrogate,
        channels=CHANNELS,
        design_variables={"area": units.m**2},
        pass_through={"permeate": ["temperature"], "retentate": ["temperature", "pressure"]},
        has_heat_duty=False,  # an ideal gas keeps its temperature as it expands
        block_options=options,
    )
    fs.compressor = Compressor(property_package=fs.gas)
    fs.warmed = Arc(source=fs.heater.outlet, destination=fs.membrane.feed)
    fs.recovered = Arc(source=fs.membrane.permeate, destination=fs.compressor.inlet)
    pyo.TransformationFactory("network.expand_arcs").apply_to(m)

    for gas, flow in membrane.PURGE.items():
        fs.heater.inlet.flow_mol_comp[0, gas].fix(flow)
    fs.heater.inlet.temperature.fix(FEED_TEMPERATURE)
    fs.heater.inlet.pressure.fix(FEED_PRESSURE)
    fs.compressor.outlet.pressure.fix(PRODUCT_PRESSURE)
    fs.compressor.efficiency_isentropic.fix(EFFICIENCY)
    for var, first in zip(decisions(m).values(), (600, 330, 6e5)):
        var.fix(first)

    permeate = fs.membrane.permeate.flow_mol_comp
    amounts = {  # each hour, in the units of the prices
        "hydrogen": 3.6 * permeate[0, "H2"] / FLOW,
        "heating": -3.6e-6 * fs.heater.heat_duty[0] / units.W,
        "power": -3.6e-6 * fs.compressor.work_mechanical[0] / units.W,
        "area": -fs.membrane.area / units.m**2,
    }
    profit = sum(PRICES[name] * amount for name, amount in amounts.items())
    fs.profit = pyo.Objective(expr=profit, sense=pyo.maximize, doc="$/h")
    fs.purity = pyo.Constraint(expr=permeate[0, "H2"] >= PURITY * sum(permeate.values()))
    fs.purity.deactivate()  # it limits the optimisation alone
    return m


def decisions(m: pyo.ConcreteModel) -> dict[str, VarData]:
    return {
        "area (m2)": m.fs.membrane.area,
        "feed (K)": m.fs.heater.outlet.temperature[0],
        "permeate (Pa)": m.fs.membrane.permeate.pressure[0],
    }


def optimise(m: pyo.ConcreteModel) -> None:
    """Initialise each unit in turn, free the decisions, and solve locally."""
    fs = m.fs
    with use_in_idaes():
        for arc, unit in (None, fs.heater), (fs.warmed, fs.membrane), (fs.recovered, fs.compressor):
            if arc is not None:
                propagate_state(arc)
            unit.default_initializer(output_level=WARNING).initialize(unit, output_level=WARNING)
    for var in decisions(m).values():
        var.unfix()
    fs.purity.activate()
    pyo.assert_optimal_termination(pyo.SolverFactory("tnn_local").solve(m))


def comparison(m: pyo.ConcreteModel) -> pd.DataFrame:
    """The permeate as the network gives it, and as first principles do at the same inputs."""
    block = m.fs.membrane.network[0]
    case = pd.DataFrame([{label: var.value for label, var in block.inputs.items()}])
    ours = {label: var.value for label, var in block.outputs.items()}
    flows = pd.DataFrame({"network": ours, "first principles": membrane.evaluate(case).iloc[0]})
    table = flows.filter(like="permeate", axis=0)
    hydrogen = table.loc["H2_permeate"]
    shares = {"purity": hydrogen / table.sum(), "recovery": hydrogen / case["H2_feed"].item()}
    return pd.concat([table, pd.DataFrame(shares).T])


def main(arguments: Sequence[str] | None = None) -> int:
    """Solve and report. Returns 0 for a certified optimum."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gap", type=float, default=1e-3, help="relative")
    parser.add_argument("--time-limit", type=float, default=300.0, help="in seconds")
    options = parser.parse_args(arguments)

    optimise(m := build(load()))
    limits = {"rel_gap": options.gap, "time_limit": options.time_limit}
    results = pyo.SolverFactory("tnn_global").solve(m, tee=True, options=limits)
    m.fs.membrane.report()
    print(
        f"\nOptimum: {pyo.value(m.fs.profit):.2f} $/h. Nothing earns more than "
        f"{results.problem.upper_bound:.2f} $/h.",
        pd.Series({name: var.value for name, var in decisions(m).items()}).round(1).to_string(),
        comparison(m).to_string(float_format="{:.4f}".format),
        check_solution(m),
        sep="\n",
    )
    return 0 if pyo.check_optimal_termination(results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
