"""Train membrane.json on the first-principles membrane. It takes under a minute."""

from __future__ import annotations

from idaes_tnn import TransformerTrainer
from idaes_tnn.physics.membrane import BALANCES, BOUNDS, INPUTS, OUTPUTS, simulate
from idaes_tnn.surrogates import FOLDER, keep_evidence


def main() -> None:
    table = simulate(4096, seed=0)
    trainer = TransformerTrainer(INPUTS, OUTPUTS, table, None, BOUNDS, certifiable=True)
    membrane = trainer.train_surrogate().conserve(BALANCES)
    unseen = simulate(512, seed=1)
    keep_evidence(membrane, table, unseen)
    membrane.save_to_file(FOLDER / "membrane.json", overwrite=True)
    errors = 100 * (membrane.evaluate_surrogate(unseen) / unseen[OUTPUTS] - 1)
    print(
        trainer.tradeoff, "RMS errors on unseen feeds, in %:", errors.pow(2).mean() ** 0.5, sep="\n"
    )


if __name__ == "__main__":
    main()
