"""The methanol loop's optimum from few runs of its reactor, by refinement.

The first runs fill a box around a guess of the recycle, so nothing is known of the solved loop.
``refine`` then runs the true tube only where the flowsheet's optimum needs it.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from scipy.stats import qmc

from idaes_tnn import TransformerSurrogate, TransformerTrainer, refine
from idaes_tnn.common.labels import Bounds
from idaes_tnn.flowsheets import methanol_loop as loop
from idaes_tnn.physics.loop import COLD, FEED, RANGES, TUBES, scale
from idaes_tnn.physics.reactor import INPUTS, OUTPUTS, profiles
from idaes_tnn.refinement.refining import Refinement

DOUBT = 4.0  # The factor by which each flow of the recycle may differ from its guess.
RUNS = 32
# Half of the 0.1% that is wanted: slopes judge what is left to gain, and the profit is very flat.
REL_TOL = 5e-4


def inlet_bounds() -> Bounds:
    """Of one tube's inlet."""
    ranges = {"T": RANGES["temperature"], "P": RANGES["pressure"]}
    for name, guess in COLD.items():
        ranges[name] = (FEED[name] + guess / DOUBT) / TUBES, (FEED[name] + guess * DOUBT) / TUBES
    return {f"{name}[0]": ends for name, ends in ranges.items()}


def simulate(inlets: pd.DataFrame) -> pd.DataFrame:
    """The true tube, which stands for a costly simulator."""
    return profiles(inlets[INPUTS].to_numpy())[OUTPUTS].set_axis(inlets.index)


def first_runs(count: int = RUNS, seed: int = 0) -> pd.DataFrame:
    shares = qmc.LatinHypercube(len(INPUTS), seed=seed).random(count)
    lower, upper = np.array([inlet_bounds()[label] for label in INPUTS]).T
    return profiles(lower * (upper / lower) ** shares)


def build(
    reactor: TransformerSurrogate, start: pyo.ConcreteModel | None = None
) -> pyo.ConcreteModel:
    """The optimisation, initialised from cold or from the values of an earlier one."""
    m = loop.build(reactor, domain="box")
    if start is None:
        loop.initialise(m)
        loop.solve(m)
    else:
        for var, known in zip(
            *(x.component_data_objects(pyo.Var) for x in (m, start)), strict=True
        ):
            var.set_value(known.value, skip_validation=True)
        scale(m)
    loop.free_decisions(m)
    return m


def refined(
    runs: int = RUNS,
    seed: int = 0,
    max_runs: int = 100,
    rel_tol: float = REL_TOL,
    **settings: object,
) -> Refinement:
    """From ``runs`` first runs, and at most ``max_runs`` more. ``settings`` are the trainer's."""
    table, settings = first_runs(runs, seed), {"architecture": "mlp", "seed": seed} | settings
    trainer = TransformerTrainer(INPUTS, OUTPUTS, table, None, inlet_bounds(), **settings)
    first: list[pyo.ConcreteModel] = []

    def build_warm(reactor: TransformerSurrogate) -> pyo.ConcreteModel:
        m = build(reactor, *first)
        first[:] = first or [m]
        return m

    return refine(build_warm, trainer, simulate, rel_tol=rel_tol, max_runs=max_runs)


def in_the_plant(m: pyo.ConcreteModel) -> tuple[float, float]:
    """The first-principles loop's profit at the decisions of ``m``, and at its own optimum."""
    return loop.optimise(loop.build(None), loop.get_decisions(m))


def main(arguments: Sequence[str] | None = None) -> int:
    """Refine and compare. Returns 0 if it converged, within 0.1% of first principles."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=RUNS, help="before the refinement")
    parser.add_argument("--max-runs", type=int, default=100, help="in the refinement")
    parser.add_argument("--rel-tol", type=float, default=REL_TOL, help="on the profit")
    parser.add_argument("--epochs", type=int, help="of the first training")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    result = refined(**vars(options))
    print(result.history.to_string(float_format="{:.6g}".format), result, sep="\n\n")
    if result.model is None:
        return 1
    earned, best = in_the_plant(result.model)
    print(
        f"Refined, from {options.runs + len(result.runs)} runs: {loop.describe(result.model)}\n"
        f"First principles give {earned:.2f} $/h there, and {best:.2f} $/h at their own optimum."
    )
    errors = np.array([pyo.value(result.model.fs.profit), earned]) / best - 1
    return 0 if result.converged and abs(errors).max() <= 1e-3 else 1


if __name__ == "__main__":
    raise SystemExit(main())
