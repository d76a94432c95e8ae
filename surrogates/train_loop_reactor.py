"""Train loop_reactor.json on the inlets that the methanol loop visits. It takes two minutes."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from scipy.interpolate import RegularGridInterpolator
from scipy.stats import qmc

from idaes_tnn import TransformerTrainer
from idaes_tnn.physics import loop
from idaes_tnn.physics.reactor import COMPONENTS, INPUTS, OUTPUTS, profiles
from idaes_tnn.surrogates import FOLDER, keep_evidence
from idaes_tnn.surrogates.train_reactor import methanol_errors

# Temperature, pressure and purge, a little beyond the loop's ranges.
GRID = ((464.0, 536.0), (54.0, 66.0, 82.0), (0.018, 0.028, 0.05, 0.09))
# How far each flow is moved from the loop's, as a logarithm.
SPREAD = np.array([0.3 if name in ("CH3OH", "H2O") else 0.12 for name in COMPONENTS])
RUNS, EPOCHS = 2048, 160


def visited() -> RegularGridInterpolator:
    """The logarithms of one tube's inlet flows in the first-principles loop, by the decisions'."""
    m = loop.build_loop()
    loop.initialise(m)
    for var, _ in loop.decisions(m).values():
        var.bounds = (None, None)
    flows = []
    for point in product(*GRID):
        loop.set_decisions(m, dict(zip(loop.RANGES, point)))
        loop.solve(m)
        flows.append([pyo.value(m.fs.reactor.inlet.flow_mol_comp[0, c]) for c in COMPONENTS])
    table = np.log(np.reshape(flows, (*map(len, GRID), -1)) / loop.TUBES)
    return RegularGridInterpolator([np.log(axis) for axis in GRID], table)


def simulate(flows: RegularGridInterpolator, runs: int, seed: int) -> pd.DataFrame:
    """A wide table of the tube's profiles, from inlets scattered around the loop's."""
    shares = qmc.Sobol(len(GRID) + len(COMPONENTS), seed=seed).random(runs)
    logs = qmc.scale(shares[:, :3], *np.array([axis[[0, -1]] for axis in flows.grid]).T)
    inlets = np.exp(np.hstack([logs[:, :2], flows(logs) + SPREAD * (2 * shares[:, 3:] - 1)]))
    return profiles(inlets)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=FOLDER / "loop_reactor.json")
    options = parser.parse_args(arguments)

    flows = visited()
    table = simulate(flows, RUNS, seed=0)
    print(table[INPUTS].agg(["min", "max"]).T, flush=True)
    reactor = TransformerTrainer(
        INPUTS, OUTPUTS, table, certifiable=True, epochs=EPOCHS
    ).train_surrogate()
    unseen = simulate(flows, 256, seed=1)
    keep_evidence(reactor, table, unseen)
    reactor.save_to_file(options.out, overwrite=True)
    rms, worst = methanol_errors(reactor, unseen)
    print(f"Outlet methanol on unseen inlets: {rms:.3f}% RMS, {worst:.3f}% at worst.")


if __name__ == "__main__":
    main()
