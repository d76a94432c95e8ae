"""The trajectory problem, on the network of Hallsworth (2024) and on our own."""

from __future__ import annotations

import json
from collections.abc import Iterator

from benchmarks.harness import Row, Settings, reference, timed_solve
from idaes_tnn import TransformerSurrogate
from idaes_tnn.flowsheets.trajectory import build
from idaes_tnn.surrogates import FOLDER

# Table 4.3, with Gurobi. Its objective, 2.06e-4, is one that the network does not attain.
THESIS = "360 to 3600"


def run(settings: Settings) -> Iterator[Row]:
    ours = TransformerSurrogate.load_from_file(FOLDER / "trajectory.json")
    ours.output_bounds(dict.fromkeys(ours.input_labels(), (0.0, 1e-3)))  # Compiles the kernels.
    if settings.wants("our network"):
        found = timed_solve(build(ours), "tnn_global", time_limit=settings.limit)
        yield {"case": "our network", **found}
    if settings.wants("thesis's network"):
        folder = reference("trajectory")
        network = TransformerSurrogate.from_keras(folder / "TNN_traj_enc_2.keras")
        targets = json.loads((folder / "case.json").read_bytes())["targets"]
        found = timed_solve(build(network, targets), "tnn_global", time_limit=settings.limit)
        yield {"case": "thesis's network", **found, "thesis's seconds": THESIS}
