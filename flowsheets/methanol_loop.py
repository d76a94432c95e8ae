"""A methanol synthesis loop with recycle, from stock IDAES units and a transformer reactor.

It starts from cold, solves square, and then finds the most profitable reactor inlet temperature,
pressure and purge inside the training domain. The units and streams are in ``physics/loop.py``.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from pyomo.core.base.block import BlockData
from pyomo.network import Arc, Port

from idaes_tnn import TransformerSurrogate, TransformerUnit, check_solution
from idaes_tnn.domains.base import Domain
from idaes_tnn.flowsheets.plotting import new_figure, save
from idaes_tnn.physics.loop import (  # noqa: F401 - scripts read the loop's constants from here
    CHILLED,
    COLD,
    FEED,
    RANGES,
    START,
    TUBES,
    build_loop,
    decisions,
    initialise,
    set_decisions,
    solve,
)
from idaes_tnn.physics.methanol_properties import ELEMENTS, GASES
from idaes_tnn.physics.reactor import CHANNELS, COMPONENTS, STEPS, Tube
from idaes_tnn.physics.reactor_collocation import CollocatedReactor
from idaes_tnn.surrogates import FOLDER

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
_FLOW = pyo.units.mol / pyo.units.s


def loop_reactor() -> TransformerSurrogate:
    """The tube that ``train_loop_reactor.py`` fits."""
    return TransformerSurrogate.load_from_file(FOLDER / "loop_reactor.json")


def build(
    reactor: TransformerSurrogate | None,
    domain: str | Domain | None = "convex_hull",
    **options: object,
) -> pyo.ConcreteModel:
    """The square loop, not initialised. With no surrogate, the reactor is from first principles.

    ``domain`` and ``options`` go to ``build_model``.
    """
    unit: Callable[..., BlockData] = CollocatedReactor
    if reactor is not None:
        unit = partial(
            TransformerUnit,
            surrogate=reactor.conserve(ELEMENTS | {"CH4": {"CH4": 1}}),
            channels={"T": ("temperature", pyo.units.K), "P": ("pressure", pyo.units.bar)}
            | {name: ("flow_mol_comp", name, _FLOW) for name in COMPONENTS},
            block_options={"domain": domain, **options},
        )
    m = build_loop(unit)
    _add_profit(m.fs)
    return m


def get_decisions(m: pyo.ConcreteModel) -> dict[str, float]:
    return {name: var.value / unit for name, (var, unit) in decisions(m).items()}


def _add_profit(fs: BlockData) -> None:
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


def free_decisions(m: pyo.ConcreteModel) -> None:
    """Turn the square loop into the optimisation."""
    for var, _ in decisions(m).values():
        var.unfix()
    m.fs.profit.activate()


def state_overall_balances(m: pyo.ConcreteModel) -> None:
    """Say outright that no more atoms leave than enter, for a global solver with no presolve.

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

    def column(port: Port) -> list[float]:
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


def describe(m: pyo.ConcreteModel) -> str:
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
    print(f"Square: {square:.2f} $/h.\nOptimum: {describe(m)}")
    if options.compare:
        optimise(twin := build(None))
        print(f"First principles: {describe(twin)}")
    print(
        "\nStreams, in K, bar and mol/s:",
        streams(m).to_string(float_format="{:.2f}".format),
        f"\nThe elements balance to {imbalance(m):.1e} of their feed.",
        report := check_solution(m),
        sep="\n",
    )
    plot(m, options.plot)
    return 0 if report.ok else 1


if __name__ == "__main__":
    raise SystemExit(main())
