"""Make the most methanol in one tube, within a limit on CO, and prove that nothing does better.

This is the problem of Hallsworth (2024), equations 4.10 to 4.14.
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from idaes_tnn import TransformerSurrogate, check_solution
from idaes_tnn.flowsheets.plotting import new_figure, save
from idaes_tnn.physics.reactor import CHANNELS, NOMINAL, STEPS, UNITS, Tube
from idaes_tnn.surrogates import reference_reactor, trained_reactor

FREE = {"T": (450.0, 550.0), "P": (62.0, 68.0)}
CO_LIMIT = 0.02


def build(
    reactor: TransformerSurrogate,
    free: Mapping[str, tuple[float, float]] = FREE,
    co_limit: float = CO_LIMIT,
    **options: object,
) -> pyo.ConcreteModel:
    """The problem, with the channels that are not ``free`` fixed at the nominal feed.

    ``options`` go to ``build_model``.
    """
    m = pyo.ConcreteModel()
    m.inlet = pyo.Var(CHANNELS, initialize=NOMINAL, bounds=lambda _, c: free.get(c, (None, None)))
    for channel in set(CHANNELS) - set(free):
        m.inlet[channel].fix()
    m.reactor = SurrogateBlock()
    inputs = {f"{channel}[0]": m.inlet[channel] for channel in CHANNELS}
    m.reactor.build_model(reactor, **reactor.bind(inputs=inputs), **options)
    m.co_limit = pyo.Constraint(expr=m.reactor.outputs["CO[8]"] <= co_limit)
    m.methanol = pyo.Objective(expr=m.reactor.outputs["CH3OH[8]"], sense=pyo.maximize)
    return m


def whole_inlet(reactor: TransformerSurrogate) -> dict[str, tuple[float, float]]:
    """``free`` for all nine inputs: each flow ranges as far as the surrogate's bounds."""
    return {channel: reactor.input_bounds()[f"{channel}[0]"] for channel in CHANNELS} | FREE


def profiles(m: pyo.ConcreteModel) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The states along the tube, from the network and from first principles, at the same inlet."""
    inlet = [m.inlet[channel].value for channel in CHANNELS]
    network = [[m.reactor.outputs[f"{c}[{k + 1}]"].value for c in CHANNELS] for k in range(STEPS)]
    return (
        pd.DataFrame([inlet, *network], columns=CHANNELS),
        pd.DataFrame([inlet, *Tube().profile(inlet)], columns=CHANNELS),
    )


def plot(m: pyo.ConcreteModel, path: Path) -> None:
    """Save the profiles at the optimum, and the objective over T and P."""
    figure = new_figure(figsize=(14, 4.2))
    heat, flows, surface = figure.subplots(1, 3)
    network, physics = profiles(m)
    for axes, channels in ((heat, ["T"]), (flows, ["CO", "CO2", "CH3OH", "H2O"])):
        for channel in channels:
            (line,) = axes.plot(physics[channel], label=channel)
            axes.plot(network[channel], "o", color=line.get_color())
        axes.set(xlabel="Position (m)", ylabel=UNITS[channels[0]])
        axes.set_title("Network (dots) and first principles (lines)")
        axes.legend(loc="upper right", ncols=4, fontsize="small")

    temperature, pressure = np.meshgrid(np.linspace(*FREE["T"], 41), np.linspace(*FREE["P"], 25))
    grid = pd.DataFrame(NOMINAL | {"T": temperature.ravel(), "P": pressure.ravel()})
    outlet = m.reactor.surrogate.evaluate_surrogate(grid.add_suffix("[0]"))
    methanol, co = (outlet[k].to_numpy().reshape(pressure.shape) for k in ("CH3OH[8]", "CO[8]"))
    figure.colorbar(surface.contourf(temperature, pressure, methanol, 20), label="mol/s")
    excess = co - pyo.value(m.co_limit.upper)
    surface.contourf(temperature, pressure, excess, [0, np.inf], colors="none", hatches=["//"])
    surface.plot(m.inlet["T"].value, m.inlet["P"].value, "r*", markersize=16, clip_on=False)
    surface.set(xlabel="Inlet T (K)", ylabel="Inlet P (bar)")
    surface.set_title("Outlet methanol (hatched: too much CO)", pad=12)
    save(figure, path)


def certify(m: pyo.ConcreteModel) -> bool:
    """Solve, and put the result beside first principles. Returns whether it is certified."""
    results = pyo.SolverFactory("tnn_global").solve(m, tee=True)
    if not pyo.check_optimal_termination(results):
        return False
    network, physics = profiles(m)
    table = {"unit": UNITS, "inlet": network.iloc[0], "outlet": network.iloc[-1]}
    print(
        f"\nOptimum: {pyo.value(m.methanol):.8f} mol/s of methanol, at "
        f"{m.inlet['T'].value:.2f} K and {m.inlet['P'].value:.2f} bar.\n"
        f"Certificate: no feasible inlet gives more than {results.problem.upper_bound:.8f} mol/s.\n"
        f"First principles at that inlet: {physics['CH3OH'].iloc[-1]:.8f} mol/s.\n",
        pd.DataFrame(table | {"first principles": physics.iloc[-1]}),
        check_solution(m),
        sep="\n",
    )
    return True


def main(arguments: Sequence[str] | None = None) -> int:
    """Solve, report and plot. Returns 0 for a certified optimum."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--co-limit", type=float, default=CO_LIMIT, help="outlet CO, in mol/s")
    parser.add_argument("--plot", type=Path, default=Path("methanol_reactor.png"))
    parser.add_argument(
        "--reference", action="store_true", help="use the width-64 checkpoint, of the thesis's size"
    )
    options = parser.parse_args(arguments)

    reactor = reference_reactor() if options.reference else trained_reactor()
    print("Temperature and pressure free, at the nominal feed:\n")
    if not certify(m := build(reactor, co_limit=options.co_limit)):
        return 1
    plot(m, options.plot)
    if options.reference:  # It was not trained to be easy to bound.
        return 0
    print("\nAll nine inputs free:\n")
    return 0 if certify(build(reactor, whole_inlet(reactor), options.co_limit)) else 1


if __name__ == "__main__":
    raise SystemExit(main())
