"""Train trusted_domain.json on runs of the first-principles tube. It takes about a minute."""

from __future__ import annotations

import numpy as np
import pandas as pd

from idaes_tnn import TransformerTrainer
from idaes_tnn.physics.reactor import INPUTS, OUTPUTS, plant_inlets, profiles
from idaes_tnn.surrogates import FOLDER, keep_evidence

NOISE = 0.01  # Of each measurement. Exact runs would tell the two feeds apart even so.


def measured(inlets: pd.DataFrame, seed: int) -> pd.DataFrame:
    table = profiles(inlets[INPUTS].to_numpy())
    table[OUTPUTS] *= np.random.default_rng(seed).normal(1, NOISE, table[OUTPUTS].shape)
    return table


def main() -> None:
    table = measured(plant_inlets(), seed=1)
    reactor = TransformerTrainer(INPUTS, OUTPUTS, table, certifiable=True).train_surrogate()
    keep_evidence(reactor, table, measured(plant_inlets(len(table) + 128).tail(128), seed=2))
    reactor.fit_domains(table).save_to_file(FOLDER / "trusted_domain.json", overwrite=True)


if __name__ == "__main__":
    main()
