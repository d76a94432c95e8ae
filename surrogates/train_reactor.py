"""Train methanol_reactor.json on the first-principles tube. It takes about two minutes."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import qmc

from idaes_tnn import TransformerSurrogate, TransformerTrainer
from idaes_tnn.physics.reactor import COMPONENTS, INPUTS, NOMINAL, OUTPUTS, STEPS, profiles
from idaes_tnn.surrogates import FOLDER, keep_evidence

BOUNDS = {"T[0]": (450.0, 550.0), "P[0]": (60.0, 70.0)} | {
    f"{name}[0]": (round(0.9 * NOMINAL[name], 9), round(1.1 * NOMINAL[name], 9))
    for name in COMPONENTS
}
RUNS, EPOCHS, WEIGHT = 4096, 100, 0.03


def simulate(runs: int, seed: int) -> pd.DataFrame:
    """A wide table of the tube's profiles, from scrambled Sobol inlets."""
    shares = qmc.Sobol(len(INPUTS), seed=seed).random(runs)
    return profiles(qmc.scale(shares, *np.array([BOUNDS[label] for label in INPUTS]).T))


def methanol_errors(reactor: TransformerSurrogate, table: pd.DataFrame) -> tuple[float, float]:
    """The RMS and the largest relative error on outlet methanol, in percent."""
    label = f"CH3OH[{STEPS}]"
    errors = 100 * (reactor.evaluate_surrogate(table)[label] / table[label] - 1).abs()
    return float(np.sqrt(errors.pow(2).mean())), float(errors.max())


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=FOLDER / "methanol_reactor.json")
    options = parser.parse_args(arguments)

    table = simulate(RUNS, seed=0)
    # certifiable=True alone gives a perceptron. This example is of a transformer.
    settings = {"architecture": "transformer", "certifiable": WEIGHT, "epochs": EPOCHS}
    trainer = TransformerTrainer(INPUTS, OUTPUTS, table, None, BOUNDS, **settings)
    reactor = trainer.train_surrogate()
    unseen = simulate(512, seed=1)
    keep_evidence(reactor, table, unseen)
    reactor.save_to_file(options.out, overwrite=True)
    rms, worst = methanol_errors(reactor, unseen)
    print(f"Outlet methanol on unseen inlets: {rms:.3f}% RMS, {worst:.3f}% at worst.")


if __name__ == "__main__":
    main()
