"""Train trusted_domain.json on runs of the first-principles tube. It takes about a minute."""

from __future__ import annotations

from idaes_tnn import TransformerTrainer
from idaes_tnn.physics.reactor import INPUTS, OUTPUTS, plant_inlets, profiles
from idaes_tnn.surrogates import FOLDER


def main() -> None:
    table = profiles(plant_inlets()[INPUTS].to_numpy())
    reactor = TransformerTrainer(INPUTS, OUTPUTS, table, epochs=200).train_surrogate()
    reactor.fit_domains(table).save_to_file(FOLDER / "trusted_domain.json", overwrite=True)


if __name__ == "__main__":
    main()
