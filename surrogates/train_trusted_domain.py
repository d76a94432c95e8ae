"""Train trusted_domain.json on runs of the first-principles tube. It takes about a minute."""

from __future__ import annotations

import numpy as np

from idaes_tnn import TransformerTrainer
from idaes_tnn.physics.reactor import INPUTS, OUTPUTS, plant_inlets, profiles
from idaes_tnn.surrogates import FOLDER

NOISE = 0.01  # Of each measurement. Exact runs would tell the two feeds apart even so.


def main() -> None:
    table = profiles(plant_inlets()[INPUTS].to_numpy())
    table[OUTPUTS] *= np.random.default_rng(1).normal(1, NOISE, table[OUTPUTS].shape)
    reactor = TransformerTrainer(INPUTS, OUTPUTS, table, certifiable=True).train_surrogate()
    reactor.fit_domains(table).save_to_file(FOLDER / "trusted_domain.json", overwrite=True)


if __name__ == "__main__":
    main()
