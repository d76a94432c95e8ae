"""Why an optimum needs a domain: a certificate is about the network, not the plant.

The plant runs under ratio control, so its CO2 feed has always followed its hydrogen feed. A network
trained on those runs cannot tell their effects apart. Within the box of the two feeds the optimiser
pulls them apart, and first principles contradict it. Within the hull of the runs they confirm it.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from idaes_tnn import TransformerSurrogate, check_solution
from idaes_tnn.flowsheets.plotting import new_figure, save
from idaes_tnn.physics.reactor import CHANNELS, NOMINAL, Tube, plant_inlets
from idaes_tnn.surrogates import FOLDER

FREE = ("H2[0]", "CO2[0]")
METHANOL = "CH3OH[8]"
HYDROGEN_PRICE = 0.06  # in moles of methanol for each mole fed
DOMAINS = ("box", "convex_hull")


def load() -> TransformerSurrogate:
    return TransformerSurrogate.load_from_file(FOLDER / "trusted_domain.json")


def build(reactor: TransformerSurrogate, domain: object) -> pyo.ConcreteModel:
    """Choose the two feeds for the most methanol, net of the hydrogen's cost."""
    m = pyo.ConcreteModel()
    m.reactor = SurrogateBlock()
    m.reactor.build_model(reactor, domain=domain)
    for channel, number in NOMINAL.items():
        if f"{channel}[0]" not in FREE:
            m.reactor.inputs[f"{channel}[0]"].fix(number)
    profit = m.reactor.outputs[METHANOL] - HYDROGEN_PRICE * m.reactor.inputs["H2[0]"]
    m.profit = pyo.Objective(expr=profit, sense=pyo.maximize)
    return m


def true_profit(inlets: pd.DataFrame) -> np.ndarray:
    """The objective at each inlet, from first principles."""
    outlets = np.array([Tube().profile(inlet)[-1] for inlet in inlets.to_numpy()])
    return outlets[:, CHANNELS.index("CH3OH")] - HYDROGEN_PRICE * inlets["H2[0]"].to_numpy()


def plot(reactor: TransformerSurrogate, optima: pd.DataFrame, path: Path) -> None:
    """Save the objective over the box, by the network and by first principles."""
    bounds = reactor.input_bounds()
    mesh = np.meshgrid(*(np.linspace(bounds[label][0], bounds[label][1], 21) for label in FREE))
    feeds = {label.removesuffix("[0]"): values.ravel() for label, values in zip(FREE, mesh)}
    grid = pd.DataFrame(NOMINAL | feeds).add_suffix("[0]")
    network = reactor.evaluate_surrogate(grid)[METHANOL] - HYDROGEN_PRICE * grid["H2[0]"]
    surfaces = {"The network": network.to_numpy(), "First principles": true_profit(grid)}
    levels = np.linspace(np.min([*surfaces.values()]), np.max([*surfaces.values()]), 25)
    runs = plant_inlets()
    figure = new_figure(figsize=(11.5, 4.8))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (title, surface) in zip(panels, surfaces.items()):
        filled = axes.contourf(*mesh, surface.reshape(mesh[0].shape), levels)
        axes.plot(*runs[list(FREE)].to_numpy().T, "k.", markersize=2, label="Training runs")
        for (domain, optimum), colour in zip(optima.iterrows(), ("red", "white")):
            label = f"Optimum in the {str(domain).replace('_', ' ')}"
            style = {"color": colour, "markeredgecolor": "k", "markersize": 17, "clip_on": False}
            axes.plot(*optimum[list(FREE)], "*", label=label, zorder=3, **style)
        axes.set_title(title, pad=12)
        axes.set_xlabel("Hydrogen fed (mol/s)")
    panels[0].set_ylabel("CO2 fed (mol/s)")
    panels[1].legend(loc="lower right")
    figure.colorbar(filled, label="Methanol net of hydrogen (mol/s)", format="%.3f")
    save(figure, path)


def optimise(
    reactor: TransformerSurrogate, domains: Sequence[str] = DOMAINS, **options: object
) -> pd.DataFrame:
    """The certified optimum in each domain, beside what first principles give at its inlet."""
    rows = {}
    for domain in domains:
        m = build(reactor, domain)
        results = pyo.SolverFactory("tnn_global").solve(m, options=options)
        pyo.assert_optimal_termination(results)
        print(f"domain={domain!r}\n{check_solution(m)}\n")
        inlet = pd.DataFrame([{label: var.value for label, var in m.reactor.inputs.items()}])
        rows[domain] = {
            **inlet.loc[0, list(FREE)],
            "network": pyo.value(m.profit),
            "certificate": results.problem.upper_bound,
            "first principles": true_profit(inlet)[0],
            "boxes": results.solver.boxes,
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def main(arguments: Sequence[str] | None = None) -> int:
    """Solve in each domain, report and plot."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("trusted_domain.png"))
    options = parser.parse_args(arguments)

    reactor = load()
    optima = optimise(reactor)
    print(f"Methanol net of hydrogen, in mol/s:\n{optima.to_string()}")
    plot(reactor, optima, options.plot)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
