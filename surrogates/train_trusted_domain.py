"""Train trusted_domain.json on runs of the first-principles tube. It takes about a minute."""

from __future__ import annotations

import pandas as pd

from idaes_tnn import TransformerTrainer
from idaes_tnn.common.labels import step_labels
from idaes_tnn.flowsheets.reactor_physics import CHANNELS, STEPS, Tube
from idaes_tnn.flowsheets.trusted_domain import FILE, plant_inlets

INPUTS = step_labels(CHANNELS, [0])
OUTPUTS = step_labels(CHANNELS, range(1, STEPS + 1))


def main() -> None:
    inlets = plant_inlets()[INPUTS].to_numpy()
    runs = [[*inlet, *Tube().profile(inlet).ravel()] for inlet in inlets]
    table = pd.DataFrame(runs, columns=INPUTS + OUTPUTS)
    reactor = TransformerTrainer(INPUTS, OUTPUTS, table, epochs=200).train_surrogate()
    reactor.fit_domains(table).save_to_file(FILE, overwrite=True)


if __name__ == "__main__":
    main()
