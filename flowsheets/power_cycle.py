"""Certify the efficiency of a closed CO2 power cycle, with a network in every state block.

It is a recompression Brayton cycle with reheat, built from stock IDAES units.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyomo.environ as pyo
from idaes.core import FlowsheetBlock
from idaes.models.unit_models import (
    Compressor,
    Heater,
    HeatExchanger,
    Mixer,
    MomentumMixingType,
    Separator,
    Turbine,
)
from idaes.models.unit_models.heat_exchanger import delta_temperature_amtd_callback
from pyomo.network import Arc

from idaes_tnn import TransformerSurrogate, check_solution
from idaes_tnn.flowsheets import network_properties
from idaes_tnn.surrogates import FOLDER

COLD, HOT, APPROACH = 330.0, 823.0, 10.0  # K
LOW_PRESSURE, HIGH_PRESSURES = 10e6, (16e6, 30e6)  # Pa
RECOMPRESSED = (0.05, 0.5)  # the share of the flow that passes the cooler by
COMPRESSOR, TURBINE = 0.88, 0.92  # isentropic efficiencies


def carbon_dioxide() -> TransformerSurrogate:
    return TransformerSurrogate.load_from_file(FOLDER / "carbon_dioxide.json")


def build(fluid: TransformerSurrogate, **options: Any) -> pyo.ConcreteModel:
    """The cycle for 1 mol/s, with the top pressure and the recompressed share free."""
    m = pyo.ConcreteModel()
    fs = m.fs = FlowsheetBlock(dynamic=False)
    fs.fluid = network_properties.NetworkParameterBlock(
        surrogate=fluid, max_flow=1.0, build_options=options
    )
    _add_units(fs)
    _connect(fs)
    pyo.TransformationFactory("network.expand_arcs").apply_to(m)
    # The loop's other balances already return all of the flow.
    fs.stream_expanded["heater", "hp_turbine"].flow_mol_equality.deactivate()
    fs.hp_turbine.inlet.flow_mol.fix(1.0)

    fs.cooler.outlet.temperature.fix(COLD)
    fs.cooler.outlet.pressure.fix(LOW_PRESSURE)
    for heater in fs.heater, fs.reheater:
        heater.outlet.temperature.fix(HOT)
    for recuperator in fs.lt_recuperator, fs.ht_recuperator:
        recuperator.delta_temperature_out.fix(APPROACH)
        recuperator.delta_temperature_in.setlb(APPROACH)
        recuperator.overall_heat_transfer_coefficient.fix(1000.0)
    top, share = decisions(m)
    top.bounds, share.bounds = HIGH_PRESSURES, RECOMPRESSED
    fs.reheat = pyo.Constraint(
        expr=2 * fs.reheater.inlet.pressure[0] == top + fs.cooler.outlet.pressure[0]
    )
    machines = fs.compressor, fs.recompressor, fs.hp_turbine, fs.lp_turbine
    for machine, efficiency in zip(machines, [COMPRESSOR] * 2 + [TURBINE] * 2):
        machine.efficiency_isentropic.fix(efficiency)
        for name, var in machine.properties_isentropic[0].define_state_vars().items():
            var.set_value(machine.outlet.vars[name][0].value)
    work = -sum(machine.work_mechanical[0] for machine in machines)
    heat = fs.heater.heat_duty[0] + fs.reheater.heat_duty[0]
    fs.heater.heat_duty[0].set_value(1e4)  # a start at which the efficiency is defined
    fs.efficiency = pyo.Objective(expr=work / heat, sense=pyo.maximize)
    return m


def _add_units(fs: FlowsheetBlock) -> None:
    fluid = {"property_package": fs.fluid}
    fs.compressor, fs.recompressor = Compressor(**fluid), Compressor(**fluid)
    fs.hp_turbine, fs.lp_turbine = Turbine(**fluid), Turbine(**fluid)
    fs.heater, fs.reheater, fs.cooler = Heater(**fluid), Heater(**fluid), Heater(**fluid)
    sides = {"hot_side": fluid, "cold_side": fluid}
    for name in "lt_recuperator", "ht_recuperator":
        unit = HeatExchanger(**sides, delta_temperature_callback=delta_temperature_amtd_callback)
        setattr(fs, name, unit)
    fs.splitter = Separator(**fluid, outlet_list=["cooled", "recompressed"])
    fs.mixer = Mixer(**fluid, momentum_mixing_type=MomentumMixingType.equality)


def _connect(fs: FlowsheetBlock) -> None:
    """Join the units, and guess each stream: its mol/s, K and MPa."""
    low, high = fs.lt_recuperator, fs.ht_recuperator
    guesses = {
        (fs.splitter.cooled, fs.cooler.inlet): (0.8, 400, 10),
        (fs.cooler.outlet, fs.compressor.inlet): (0.8, COLD, 10),
        (fs.compressor.outlet, low.cold_side_inlet): (0.8, 390, 22),
        (low.cold_side_outlet, fs.mixer.inlet_1): (0.8, 480, 22),
        (fs.splitter.recompressed, fs.recompressor.inlet): (0.2, 400, 10),
        (fs.recompressor.outlet, fs.mixer.inlet_2): (0.2, 480, 22),
        (fs.mixer.outlet, high.cold_side_inlet): (1, 480, 22),
        (high.cold_side_outlet, fs.heater.inlet): (1, 720, 22),
        (fs.heater.outlet, fs.hp_turbine.inlet): (1, HOT, 22),
        (fs.hp_turbine.outlet, fs.reheater.inlet): (1, 780, 16),
        (fs.reheater.outlet, fs.lp_turbine.inlet): (1, HOT, 16),
        (fs.lp_turbine.outlet, high.hot_side_inlet): (1, 760, 10),
        (high.hot_side_outlet, low.hot_side_inlet): (1, 490, 10),
        (low.hot_side_outlet, fs.splitter.inlet): (1, 400, 10),
    }
    ends = {}
    for (source, destination), (flow, temperature, pressure) in guesses.items():
        for port in source, destination:
            port.flow_mol[0], port.temperature[0] = flow, temperature
            port.pressure[0] = 1e6 * pressure
        units = source.parent_block().local_name, destination.parent_block().local_name
        ends[units] = {"source": source, "destination": destination}
    fs.stream = Arc([*ends], rule=lambda _, *units: ends[units])


def decisions(m: pyo.ConcreteModel) -> tuple[pyo.Var, pyo.Var]:
    """The top pressure, and the recompressed share."""
    return m.fs.compressor.outlet.pressure[0], m.fs.splitter.split_fraction[0, "recompressed"]


def simulate(m: pyo.ConcreteModel, pressure: float = 22e6, share: float = 0.15) -> float:
    """The efficiency at these decisions, which are left free."""
    for var, value in zip(decisions(m), (pressure, share)):
        var.fix(value)
    try:
        pyo.assert_optimal_termination(pyo.SolverFactory("tnn_local").solve(m))
    finally:
        for var in decisions(m):
            var.unfix()
    return pyo.value(m.fs.efficiency)


def streams(m: pyo.ConcreteModel) -> pd.DataFrame:
    columns = {"mol/s": ("flow_mol", 1), "K": ("temperature", 1), "MPa": ("pressure", 1e-6)}
    rows = {
        " to ".join(units): [per * arc.source.vars[name][0].value for name, per in columns.values()]
        for units, arc in m.fs.stream.items()
    }
    return pd.DataFrame(rows, [*columns]).T


def main(arguments: Sequence[str] | None = None) -> int:
    """Solve and report. Returns 0 for a certified optimum."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gap", type=float, default=1e-4, help="relative to the efficiency")
    parser.add_argument("--time-limit", type=float, default=300.0, help="seconds")
    given = parser.parse_args(arguments)
    simulate(m := build(carbon_dioxide()))
    options = {"rel_gap": given.gap, "time_limit": given.time_limit}
    results = pyo.SolverFactory("tnn_global").solve(m, tee=True, options=options)
    print(
        streams(m).round(2),
        f"Efficiency: {pyo.value(m.fs.efficiency):.4f}.",
        f"Certificate: no feasible point gives more than {results.problem.upper_bound:.4f}.",
        check_solution(m),
        sep="\n",
    )
    return 0 if pyo.check_optimal_termination(results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
