"""Train cstr.json on short runs of the simulated tank. It takes about a minute."""

from __future__ import annotations

import numpy as np
import pandas as pd

from idaes_tnn import TransformerTrainer
from idaes_tnn.physics.cstr import FUTURE, PAST, STATES, advance, holding_coolant, steady_state
from idaes_tnn.surrogates import FOLDER, keep_evidence
from idaes_tnn.tables import from_log, labels_of

HISTORY, HORIZON = len(PAST), len(FUTURE)
# All are wider than the controller's limits, so the network has seen those broken.
COOLANT, MOVE, TEMPERATURE = (280.0, 315.0), 6.0, (316.0, 352.0)


def windows(count: int, seed: int, horizon: int = HORIZON) -> pd.DataFrame:
    """A wide table of at most ``count`` runs; those that leave ``TEMPERATURE`` are dropped.

    An open-loop test would ignite or quench the tank. So each run has a noisy controller of its
    own, with a random gain and target.
    """
    rng = np.random.default_rng(seed)
    c, t, _ = np.transpose([steady_state(c) for c in rng.uniform(0.55, 0.9, count)])
    state = np.array([np.clip(c + rng.normal(0, 0.08, count), 0.5, 0.95), t])
    target, gain = t + rng.normal(0, 8, count), rng.uniform(0, 1.5, count)
    coolant = np.clip(holding_coolant(*state) + rng.normal(0, 4, count), *COOLANT)
    log, kept = [], np.ones(count, dtype=bool)
    for sample in range(HISTORY + horizon):
        wanted = holding_coolant(*state) + gain * (target - state[1]) + rng.normal(0, 3, count)
        coolant = np.clip(coolant + np.clip(wanted - coolant, -MOVE, MOVE), *COOLANT)
        state[:, kept] = advance(state[:, kept], coolant[kept])[-1]
        kept &= (TEMPERATURE[0] < state[1]) & (state[1] < TEMPERATURE[1])
        row = {"run": range(count), "sample": sample, "Tc": coolant}
        log.append(pd.DataFrame(row | dict(zip(STATES, state.copy()))))
    return from_log(
        pd.concat([rows[kept] for rows in log], ignore_index=True),
        run="run",
        time="sample",
        channels=list(STATES),
        controls=["Tc"],
        history=HISTORY,
        horizon=horizon,
    )


def main() -> None:
    table = windows(8000, seed=0)
    # The controller's back-off is too small for the errors of a certifiable perceptron.
    settings = {"architecture": "transformer", "certifiable": 0.01, "epochs": 50}
    inputs, outputs = labels_of(table)
    trainer = TransformerTrainer(inputs, outputs, table, None, None, **settings)
    tank = trainer.train_surrogate()
    unseen = windows(2000, seed=1)
    keep_evidence(tank, table, unseen)
    tank.save_to_file(FOLDER / "cstr.json", overwrite=True)
    error = (tank.evaluate_surrogate(unseen) - unseen[tank.output_labels()]).abs()
    print("Absolute errors on unseen runs:", error.quantile([0.5, 0.99, 1]).T, sep="\n")


if __name__ == "__main__":
    main()
