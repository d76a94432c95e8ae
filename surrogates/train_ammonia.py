"""Train ammonia.json on the first-principles bed. It takes under a minute."""

from __future__ import annotations

from idaes_tnn import TransformerTrainer
from idaes_tnn.physics.ammonia import BOUNDS, INPUTS, OUTPUTS, simulate
from idaes_tnn.surrogates import FOLDER, keep_evidence


def main() -> None:
    table = simulate(4096, seed=0)
    bed = TransformerTrainer(
        INPUTS, OUTPUTS, table, None, BOUNDS, certifiable=True
    ).train_surrogate()
    unseen = simulate(512, seed=1)
    keep_evidence(bed, table, unseen)
    bed.save_to_file(FOLDER / "ammonia.json", overwrite=True)
    errors = 100 * (bed.evaluate_surrogate(unseen) / unseen[OUTPUTS] - 1)
    print("RMS errors on unseen inlets, in %:", errors.pow(2).mean() ** 0.5, sep="\n")


if __name__ == "__main__":
    main()
