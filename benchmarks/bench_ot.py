"""The plain transformer against the OT-Transformer, on the methanol reactor.

Both have the same rows, width and epochs. Errors are RMS over all outputs on unseen inlets, in
standard deviations of each channel. Noise is Gaussian, as a share of each input's range, and the
noisy forecast is scored against the true profile of the clean inlet.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.harness import Row, Settings, timed_solve
from idaes_tnn import TransformerTrainer
from idaes_tnn.flowsheets.methanol_reactor import build
from idaes_tnn.physics.reactor import CHANNELS, Tube
from idaes_tnn.surrogates.train_reactor import BOUNDS, INPUTS, OUTPUTS, methanol_errors, simulate

RUNS, EPOCHS = 512, 180
MODELS = {"plain": 0, "OT, 2 steps": 2}
NOISES = (0.01, 0.05)


def run(settings: Settings) -> Iterator[Row]:
    training, test = simulate(RUNS, seed=0), simulate(128, seed=1)
    true = test[OUTPUTS].to_numpy().reshape(-1, len(CHANNELS))
    ranges = np.ptp([BOUNDS[label] for label in INPUTS], axis=1)
    noise = ranges * np.random.default_rng(0).standard_normal((len(test), len(INPUTS)))
    inlets = {"test error": test[INPUTS]} | {
        f"{share:.0%} noise": test[INPUTS] + share * noise for share in NOISES
    }

    def error(found: pd.DataFrame | list) -> float:
        misses = (np.reshape(np.asarray(found), true.shape) - true) / true.std(axis=0)
        return float(np.sqrt(np.mean(misses**2)))

    # Noise moves the reactor itself, so this is what a perfect surrogate would score.
    exact = {name: error([*map(Tube().profile, x.to_numpy())]) for name, x in inlets.items()}
    yield {"model": "first principles", "seed": "", "parameters": "", **exact}
    for seed in range(3):
        for name, steps in MODELS.items():
            if not settings.wants(f"{name}, seed {seed}"):
                continue
            options = {"epochs": EPOCHS, "patience": 2 * EPOCHS, "seed": seed, "ot_steps": steps}
            trainer = TransformerTrainer(
                INPUTS, OUTPUTS, training, input_bounds=BOUNDS, progress=False, **options
            )
            reactor = trainer.train_surrogate()
            found = timed_solve(build(reactor), "tnn_global", time_limit=settings.limit, threads=1)
            yield {
                "model": name,
                "seed": seed,
                "parameters": trainer.n_parameters,
                **{key: error(reactor.evaluate_surrogate(x)) for key, x in inlets.items()},
                "outlet methanol (% RMS)": methanol_errors(reactor, test)[0],
                **{key: found[key] for key in ("status", "best", "boxes")},
            }
