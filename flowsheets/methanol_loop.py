"""A methanol synthesis loop with recycle, from stock IDAES units and a transformer reactor.

It starts from cold, solves square, and then finds the most profitable reactor inlet temperature,
pressure and purge inside the training domain.
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from logging import WARNING
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from idaes.core import FlowsheetBlock
from idaes.core.scaling import set_scaling_factor
from idaes.core.surrogate.surrogate_block import SurrogateBlockData
from idaes.core.util.initialization import propagate_state
from idaes.models.properties.modular_properties import GenericParameterBlock
from idaes.models.unit_models import Compressor, Feed, Flash, Heater, Mixer, Separator
from idaes.models.unit_models.mixer import MomentumMixingType
from pyomo.core.expr import identify_variables
from pyomo.core.expr.calculus.derivatives import Modes, differentiate
from pyomo.network import Arc

from idaes_tnn import TransformerSurrogate, TransformerUnit, check_solution, use_in_idaes
from idaes_tnn.flowsheets.methanol_properties import ELEMENTS, GASES, vapour, vapour_liquid
from idaes_tnn.flowsheets.plotting import new_figure, save
from idaes_tnn.flowsheets.reactor_collocation import CollocatedReactor
from idaes_tnn.flowsheets.reactor_physics import CHANNELS, COMPONENTS, STEPS, Tube
from idaes_tnn.surrogates import FOLDER

TUBES = 1000
FEED = dict(zip(COMPONENTS, (45.0, 18.0, 152.0, 3.0, 1e-3, 1e-3, 1.0)))  # mol/s
COLD = dict(zip(COMPONENTS, (20.0, 20.0, 400.0, 60.0, 4.0, 0.2, 20.0)))  # a guess of the recycle
SUCTION, CHILLED = 30e5, 313.15  # Pa and K, of the feed and the flash
# The reactor's inlet in K and bar, and the share of the flash gas that is purged.
RANGES = {"temperature": (470.0, 530.0), "pressure": (56.0, 80.0), "purge": (0.02, 0.08)}
START = {"temperature": 500.0, "pressure": 68.0, "purge": 0.05}
# Illustrative prices: $/kg of methanol, $/kmol of feed, and the rest in $/GJ.
PRICES = {
    "methanol": 0.4,
    "feed": 2.2,
    "fuel": 5.0,
    "steam": 5.0,
    "heat": 5.5,
    "power": 24.0,
    "cooling": 0.4,
}
HEATING_VALUES = {"CO": 283e3, "H2": 242e3, "CH4": 802e3, "CH3OH": 676e3}  # lower, in J/mol
_ORDER = ("feed", "mixer", "compressor", "heater", "reactor", "cooler", "flash", "splitter")
_FLOW = pyo.units.mol / pyo.units.s
_LIMITS = dict.fromkeys(("heat", "heat_duty", "work", "work_isentropic"), (-5e7, 5e7)) | {
    "deltaP": (-1e7, 1e7),
    "ratioP": (1, 4),
    "phase_frac": (-0.01, 1.01),
    "split_fraction": (0, 1),
    "_mole_frac_tdew": (0, 1.01),
}


def loop_reactor() -> TransformerSurrogate:
    """The tube that ``train_loop_reactor.py`` fits."""
    return TransformerSurrogate.load_from_file(FOLDER / "loop_reactor.json")


def build(
    reactor: TransformerSurrogate | None, domain: Any = "convex_hull", **options: Any
) -> pyo.ConcreteModel:
    """The square loop, not initialised. With no surrogate, the reactor is from first principles.

    ``domain`` and ``options`` go to ``build_model``.
    """
    m = pyo.ConcreteModel()
    fs = m.fs = FlowsheetBlock(dynamic=False)
    fs.gas = GenericParameterBlock(**vapour())
    fs.wet = GenericParameterBlock(**vapour_liquid())
    fs.feed = Feed(property_package=fs.gas)
    fs.mixer = Mixer(
        property_package=fs.gas,
        inlet_list=["feed", "recycle"],
        momentum_mixing_type=MomentumMixingType.none,
    )
    fs.compressor = Compressor(property_package=fs.gas)
    fs.heater = Heater(property_package=fs.gas)
    if reactor is None:
        fs.reactor = CollocatedReactor(property_package=fs.gas, tubes=TUBES)
    else:
        fs.reactor = TransformerUnit(
            property_package=fs.gas,
            surrogate=reactor.conserve(ELEMENTS | {"CH4": {"CH4": 1}}),
            channels={"T": ("temperature", pyo.units.K), "P": ("pressure", pyo.units.bar)}
            | {name: ("flow_mol_comp", name, _FLOW) for name in COMPONENTS},
            tubes=TUBES,
            block_options={"domain": domain, **options},
        )
    fs.cooler = Heater(property_package=fs.wet)
    fs.flash = Flash(property_package=fs.wet)
    fs.splitter = Separator(property_package=fs.gas, outlet_list=["purge", "recycle"])

    fs.syngas = Arc(source=fs.feed.outlet, destination=fs.mixer.feed)
    fs.mixed = Arc(source=fs.mixer.outlet, destination=fs.compressor.inlet)
    fs.compressed = Arc(source=fs.compressor.outlet, destination=fs.heater.inlet)
    fs.heated = Arc(source=fs.heater.outlet, destination=fs.reactor.inlet)
    fs.reacted = Arc(source=fs.reactor.outlet, destination=fs.cooler.inlet)
    fs.cooled = Arc(source=fs.cooler.outlet, destination=fs.flash.inlet)
    fs.unreacted = Arc(source=fs.flash.vap_outlet, destination=fs.splitter.inlet)
    fs.recycle = Arc(source=fs.splitter.recycle, destination=fs.mixer.recycle)
    pyo.TransformationFactory("network.expand_arcs").apply_to(m)

    for name, flow in FEED.items():
        fs.feed.flow_mol_comp[0, name].fix(flow)
    for port in (fs.feed.outlet, fs.cooler.outlet):
        port.temperature.fix(CHILLED)
    for port in (fs.feed.outlet, fs.mixer.outlet, fs.flash.vap_outlet):
        port.pressure.fix(SUCTION)
    fs.compressor.efficiency_isentropic.fix(0.75)
    fs.flash.heat_duty.fix(0)
    fs.flash.split.eps_flow = 0  # IDAES would put a trace of each gas into the liquid
    _add_bounds(m)
    set_decisions(m, START)
    _add_profit(fs)
    return m


def decisions(m: pyo.ConcreteModel) -> dict[str, tuple[Any, float]]:
    """Each decision's variable, and its value for one unit of ``RANGES``."""
    return {
        "temperature": (m.fs.heater.outlet.temperature[0], 1.0),
        "pressure": (m.fs.compressor.outlet.pressure[0], 1e5),
        "purge": (m.fs.splitter.split_fraction[0, "purge"], 1.0),
    }


def set_decisions(m: pyo.ConcreteModel, values: Mapping[str, float]) -> None:
    """Fix the decisions, which makes the loop square."""
    for name, (var, unit) in decisions(m).items():
        var.fix(unit * values[name])


def get_decisions(m: pyo.ConcreteModel) -> dict[str, float]:
    return {name: var.value / unit for name, (var, unit) in decisions(m).items()}


def _add_bounds(m: pyo.ConcreteModel) -> None:
    """Bound what the property packages and the units leave open, for ``tnn_global``."""
    for var in m.component_data_objects(pyo.Var):
        if (name := var.parent_component().local_name) in _LIMITS:
            var.bounds = _LIMITS[name]
    for name, (var, unit) in decisions(m).items():
        var.bounds = [unit * end for end in RANGES[name]]
    # The hot gas has no liquid, and an interior-point method stalls on a variable at its bound.
    m.fs.cooler.control_volume.properties_in[0].flow_mol_phase["Liq"].setlb(-10)


def _add_profit(fs: Any) -> None:
    purge, crude = fs.splitter.purge.flow_mol_comp, fs.flash.liq_outlet.flow_mol_comp
    joules = pyo.units.J / pyo.units.mol
    powers = {
        "fuel": sum(heat * joules * purge[0, name] for name, heat in HEATING_VALUES.items()),
        "steam": -fs.reactor.heat_duty[0],
        "heat": -fs.heater.heat_duty[0],
        "power": -fs.compressor.work_mechanical[0],
        "cooling": fs.cooler.heat_duty[0],
    }
    amounts = {  # each second, in the units of the prices
        "methanol": crude[0, "CH3OH"] * GASES["CH3OH"][0] / (1e3 * _FLOW),
        "feed": -sum(fs.feed.flow_mol_comp[0, :]) / (1e3 * _FLOW),
    } | {name: power / (1e9 * pyo.units.W) for name, power in powers.items()}
    fs.price = pyo.Param(list(PRICES), initialize=PRICES, mutable=True)
    fs.income = pyo.Expression(list(PRICES), rule=lambda _, k: 3600 * fs.price[k] * amounts[k])
    fs.profit = pyo.Objective(expr=sum(fs.income.values()), sense=pyo.maximize, doc="$/h")
    fs.profit.deactivate()


def initialise(m: pyo.ConcreteModel, recycle: Mapping[str, float] = COLD) -> None:
    """Go once round the loop from a guess of the recycle's flows, with IDAES's Initializers."""
    tear = m.fs.mixer.recycle
    tear.temperature[0].value, tear.pressure[0].value = CHILLED, SUCTION
    for name, flow in recycle.items():
        tear.flow_mol_comp[0, name].value = flow
    with use_in_idaes():
        for name, arc in zip(_ORDER, m.fs.component_objects(Arc, descend_into=False)):
            unit = m.fs.component(name)
            unit.default_initializer(output_level=WARNING).initialize(unit, output_level=WARNING)
            if arc is not m.fs.recycle:
                propagate_state(arc)
    _scale(m)


def _scale(m: pyo.ConcreteModel) -> None:
    """Scale large variables by their present values, and each equation by its largest term."""
    for var in m.component_data_objects(pyo.Var):
        if abs(var.value or 0) > 1:
            set_scaling_factor(var, 1 / abs(var.value), overwrite=True)
    for row in m.component_data_objects(pyo.Constraint, active=True):
        if row.equality and not isinstance(row.parent_block(), SurrogateBlockData):
            free = list(identify_variables(row.body, include_fixed=False))
            slopes = differentiate(row.body, wrt_list=free, mode=Modes.reverse_numeric)
            size = max((abs(s) * max(1, abs(v.value)) for s, v in zip(slopes, free)), default=1)
            set_scaling_factor(row, 1 / size, overwrite=True)


def solve(m: pyo.ConcreteModel, tee: bool = False) -> Any:
    """Solve locally. Raises ``RuntimeError`` unless that converges."""
    results = pyo.SolverFactory("tnn_local").solve(m, tee=tee)
    pyo.assert_optimal_termination(results)
    return results


def free_decisions(m: pyo.ConcreteModel) -> None:
    """Turn the square loop into the optimisation."""
    for var, _ in decisions(m).values():
        var.unfix()
    m.fs.profit.activate()


def state_overall_balances(m: pyo.ConcreteModel) -> None:
    """Say outright that no more atoms leave than enter, which tightens ``tnn_global``'s bound.

    The units imply it, but through products of flows and mole fractions, whose relaxations leak.
    """
    ports = m.fs.splitter.purge, m.fs.flash.liq_outlet
    m.fs.overall_balances = pyo.ConstraintList()
    for atoms in ELEMENTS.values():
        fed = sum(n * m.fs.feed.flow_mol_comp[0, name] for name, n in atoms.items())
        left = sum(n * port.flow_mol_comp[0, name] for name, n in atoms.items() for port in ports)
        m.fs.overall_balances.add(left <= (1 + 1e-6) * fed)


def optimise(
    m: pyo.ConcreteModel, start: Mapping[str, float] = START, recycle: Mapping[str, float] = COLD
) -> tuple[float, float]:
    """Take a new loop from cold to its optimum. Returns the profits at ``start`` and there."""
    set_decisions(m, start)
    initialise(m, recycle)
    solve(m)
    square = pyo.value(m.fs.profit.expr)
    free_decisions(m)
    solve(m)
    return square, pyo.value(m.fs.profit)


def random_start(seed: int) -> tuple[dict[str, float], dict[str, float]]:
    """Decisions anywhere in their ranges, and each recycle flow within a factor of 3 of COLD."""
    rng = np.random.default_rng(seed)
    start = {name: rng.uniform(*ends) for name, ends in RANGES.items()}
    return start, {name: flow * 3 ** rng.uniform(-1, 1) for name, flow in COLD.items()}


def streams(m: pyo.ConcreteModel) -> pd.DataFrame:
    """A column for each stream, and a row for each of ``CHANNELS``, in K, bar and mol/s."""
    ports = {arc.local_name: arc.source for arc in m.fs.component_objects(Arc, descend_into=False)}
    ports |= {"purge": m.fs.splitter.purge, "crude": m.fs.flash.liq_outlet}

    def column(port: Any) -> list[float]:
        flows = (port.flow_mol_comp[0, name] for name in COMPONENTS)
        return [pyo.value(x) for x in (port.temperature[0], port.pressure[0] / 1e5, *flows)]

    return pd.DataFrame({name: column(port) for name, port in ports.items()}, index=CHANNELS)


def imbalance(m: pyo.ConcreteModel) -> float:
    """The largest share of an element's feed that the purge and the crude do not account for."""
    flows = streams(m).loc[list(COMPONENTS)]
    atoms = pd.DataFrame(ELEMENTS).fillna(0).T @ flows
    return float(((atoms["purge"] + atoms["crude"]) / atoms["syngas"] - 1).abs().max())


def plot(m: pyo.ConcreteModel, path: Path) -> None:
    """Save the profiles along a tube, and where the profit comes from."""
    figure = new_figure(figsize=(14, 4.2))
    heat, flows, money = figure.subplots(1, 3)
    profile = m.fs.reactor.profile
    inlet = [profile[0, channel, 0].value for channel in CHANNELS]
    physics = pd.DataFrame([inlet, *Tube().profile(inlet, 10 * STEPS)], columns=CHANNELS)
    panels = ((heat, ["T"], "K"), (flows, ["CO", "CO2", "CH3OH", "H2O"], "mol/s in one tube"))
    for axes, channels, unit in panels:
        for channel in channels:
            (line,) = axes.plot(physics.index / 10, physics[channel], label=channel)
            dots = [profile[0, channel, step].value for step in range(STEPS + 1)]
            axes.plot(dots, "o", color=line.get_color())
        axes.set(xlabel="Position (m)", ylabel=unit)
        axes.set_title("Network (dots) and first principles (lines)")
        axes.legend(fontsize="small")
    income = [pyo.value(m.fs.income[name]) for name in PRICES]
    bars = money.barh(list(PRICES), income, color=["C2" if x > 0 else "C3" for x in income])
    money.bar_label(bars, fmt="%.0f", padding=3)
    money.margins(x=0.22)
    money.invert_yaxis()
    money.set(xlabel="Income ($/h)", title=f"Profit: {sum(income):.0f} $/h")
    save(figure, path)


def _describe(m: pyo.ConcreteModel) -> str:
    temperature, pressure, purge = get_decisions(m).values()
    profit = pyo.value(m.fs.profit.expr)
    return f"{profit:.2f} $/h at {temperature:.1f} K, {pressure:.1f} bar and {purge:.2%} purge."


def main(arguments: Sequence[str] | None = None) -> int:
    """Solve, report and plot. Returns 0 for an optimum that the network confirms."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compare", action="store_true", help="optimise by first principles too")
    parser.add_argument("--plot", type=Path, default=Path("methanol_loop.png"))
    options = parser.parse_args(arguments)

    m = build(loop_reactor())
    square, _ = optimise(m)
    print(f"Square: {square:.2f} $/h.\nOptimum: {_describe(m)}")
    if options.compare:
        optimise(twin := build(None))
        print(f"First principles: {_describe(twin)}")
    print(
        "\nStreams, in K, bar and mol/s:",
        streams(m).to_string(float_format="{:.2f}".format),
        f"\nThe elements balance to {imbalance(m):.1e} of their feed.",
        report := check_solution(m),
        sep="\n",
    )
    plot(m, options.plot)
    print(f"Saved {options.plot}")
    return 0 if report.ok else 1


if __name__ == "__main__":
    raise SystemExit(main())
