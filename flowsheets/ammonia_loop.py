"""An ammonia loop on a property package with flows by phase, certified whole.

The units are IDAES's own, with no balance or bound added for the solver's sake.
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
from idaes.models.unit_models import Flash, Heater, Mixer, Separator
from idaes.models.unit_models.mixer import MomentumMixingType
from pyomo.core.base.var import VarData
from pyomo.network import Arc

from idaes_tnn import TransformerSurrogate, TransformerUnit, check_solution, use_in_idaes
from idaes_tnn.physics import ammonia
from idaes_tnn.surrogates import FOLDER

FEED = {"N2": 30.0, "H2": 90.0, "NH3": 1e-3, "Ar": 1.0}  # mol/s, at 300 K
COLD = {"N2": 70.0, "H2": 210.0, "NH3": 8.0, "Ar": 30.0}  # a guess of the recycle
TRACE = 1e-3  # mol/s of liquid in the feed, so that every stream has a liquid's composition
# The least, the first and the most of each decision
RANGES = {"bed (K)": (660, 710, 760), "chiller (K)": (245, 265, 290), "purge": (0.01, 0.03, 0.08)}
# Illustrative prices: $/kmol of each stream, and $/GJ of each duty.
PRICES = {"ammonia": 9.0, "feed": 2.0, "recycle": 0.1, "heating": 3.0, "chilling": 5.0}


def load() -> TransformerSurrogate:
    return TransformerSurrogate.load_from_file(FOLDER / "ammonia.json")


def build(bed: TransformerSurrogate, **options: object) -> pyo.ConcreteModel:
    """The square loop, not initialised. ``options`` go to ``build_model``."""
    m = pyo.ConcreteModel()
    fs = m.fs = FlowsheetBlock(dynamic=False)
    fs.fluid = GenericParameterBlock(**ammonia.properties())
    shared = {"property_package": fs.fluid, "has_phase_equilibrium": False}
    fs.mixer = Mixer(
        inlet_list=["feed", "recycle"], momentum_mixing_type=MomentumMixingType.none, **shared
    )
    fs.heater = Heater(**shared)
    flows = {j: ("flow_mol_phase_comp", ("Vap", j), pyo.units.mol / pyo.units.s) for j in FEED}
    fs.bed = TransformerUnit(
        surrogate=bed,
        channels={"T": ("temperature", pyo.units.K)} | flows,
        pass_through=["Ar", "Liq", "temperature", "pressure"],
        block_options=options,
        **shared,
    )
    fs.chiller = Flash(property_package=fs.fluid, has_pressure_change=False)
    fs.splitter = Separator(outlet_list=["purge", "recycle"], **shared)
    fs.mixed = Arc(source=fs.mixer.outlet, destination=fs.heater.inlet)
    fs.heated = Arc(source=fs.heater.outlet, destination=fs.bed.inlet)
    fs.reacted = Arc(source=fs.bed.outlet, destination=fs.chiller.inlet)
    fs.unreacted = Arc(source=fs.chiller.vap_outlet, destination=fs.splitter.inlet)
    fs.recycle = Arc(source=fs.splitter.recycle, destination=fs.mixer.recycle)
    pyo.TransformationFactory("network.expand_arcs").apply_to(m)

    for port, gases in (fs.mixer.feed, FEED), (fs.mixer.recycle, COLD):
        for (_, phase, name), var in port.flow_mol_phase_comp.items():
            var.value = gases[name] if phase == "Vap" else TRACE
    fs.mixer.feed.flow_mol_phase_comp.fix()
    fs.mixer.feed.temperature.fix(300)
    for port in fs.mixer.feed, fs.mixer.outlet:
        port.pressure.fix(1e5 * ammonia.BAR)
    for var, (least, first, most) in zip(decisions(m).values(), RANGES.values()):
        var.bounds = least, most
        var.fix(first)

    mol, watt = pyo.units.mol / pyo.units.s, pyo.units.W
    amounts = {  # each second, in the units of the prices
        "ammonia": fs.chiller.liq_outlet.flow_mol_phase_comp[0, "Liq", "NH3"] / (1e3 * mol),
        "feed": -sum(FEED.values()) / 1e3,
        "recycle": -sum(fs.mixer.recycle.flow_mol_phase_comp.values()) / (1e3 * mol),
        "heating": -fs.heater.heat_duty[0] / (1e9 * watt),
        "chilling": fs.chiller.heat_duty[0] / (1e9 * watt),
    }
    profit = 3600 * sum(PRICES[name] * amount for name, amount in amounts.items())
    fs.profit = pyo.Objective(expr=profit, sense=pyo.maximize, doc="$/h")
    return m


def decisions(m: pyo.ConcreteModel) -> dict[str, VarData]:
    fs = m.fs
    hot, cold = fs.heater.outlet.temperature[0], fs.chiller.control_volume.properties_out[0]
    return dict(zip(RANGES, (hot, cold.temperature, fs.splitter.split_fraction[0, "purge"])))


def optimise(m: pyo.ConcreteModel) -> None:
    """Go once round the loop, solve it square, free the decisions, and solve locally."""
    with use_in_idaes():
        for arc in m.fs.component_objects(Arc, descend_into=False):
            unit = arc.source.parent_block()
            unit.default_initializer(output_level=WARNING).initialize(unit, output_level=WARNING)
            propagate_state(arc)
    pyo.assert_optimal_termination(pyo.SolverFactory("tnn_local").solve(m))
    for var in decisions(m).values():
        var.unfix()
    pyo.assert_optimal_termination(pyo.SolverFactory("tnn_local").solve(m))


def main(arguments: Sequence[str] | None = None) -> int:
    """Solve and report. Returns 0 for a certified optimum."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gap", type=float, default=1e-3, help="relative")
    parser.add_argument("--time-limit", type=float, default=300.0, help="in seconds")
    options = parser.parse_args(arguments)

    optimise(m := build(load()))
    limits = {"rel_gap": options.gap, "time_limit": options.time_limit}
    results = pyo.SolverFactory("tnn_global").solve(m, tee=True, options=limits)
    inlet = pd.DataFrame([{k: m.fs.bed.inputs[0, k].value for k in ammonia.INPUTS}])
    print(
        f"\nOptimum: {pyo.value(m.fs.profit):.2f} $/h. Nothing earns more than "
        f"{results.problem.upper_bound:.2f} $/h.",
        pd.Series({name: var.value for name, var in decisions(m).items()}).to_string(),
        f"Ammonia out of the bed: {m.fs.bed.outputs[0, 'NH3[1]'].value:.2f} mol/s; by first "
        f"principles, {ammonia.evaluate(inlet)['NH3[1]'].item():.2f}.",
        check_solution(m),
        sep="\n",
    )
    return 0 if pyo.check_optimal_termination(results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
