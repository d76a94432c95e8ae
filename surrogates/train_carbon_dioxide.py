"""Train carbon_dioxide.json on the Peng-Robinson equation of state. It takes about a minute."""

from __future__ import annotations

import numpy as np
import pandas as pd

from idaes_tnn import TransformerSurrogate, TransformerTrainer
from idaes_tnn.graph import GraphBuilder, inline
from idaes_tnn.physics.carbon_dioxide import enthalpy_and_entropy
from idaes_tnn.surrogates import FOLDER, keep_evidence

BOUNDS = {"T": (325.0, 850.0), "P": (9e6, 30e6)}  # K and Pa


def states(count: int, seed: int) -> pd.DataFrame:
    """With ``h`` in J/mol and ``s`` in J/(mol K). Most are cold, where the properties bend."""
    rng, (cold, hot) = np.random.default_rng(seed), BOUNDS["T"]
    t, p = cold + (hot - cold) * rng.random(count) ** 3, rng.uniform(*BOUNDS["P"], count)
    h, s = enthalpy_and_entropy(t, p)
    return pd.DataFrame({"T": t, "P": p, "h": h, "s": s})


def main() -> None:
    table, outputs = states(4000, seed=0), ["h", "s"]
    # The trainer gives up accuracy in proportion to an output's spread, and most of that is linear.
    basis = np.column_stack([table[[*BOUNDS]], np.ones(len(table))])
    plane = np.linalg.lstsq(basis, table[outputs])[0]
    bent = table[[*BOUNDS]].join(table[outputs] - basis @ plane)
    trainer = TransformerTrainer([*BOUNDS], outputs, bent, None, BOUNDS, certifiable=True)
    b = GraphBuilder(2)
    rest = inline(b, trainer.train_surrogate().graph, b.input)
    graph = b.build(b.add(rest, b.affine(b.input, plane[:2].T, plane[2])))
    fluid = TransformerSurrogate(graph, [*BOUNDS], outputs, BOUNDS)
    unseen = states(2000, seed=1)
    keep_evidence(fluid, table, unseen)
    fluid.save_to_file(FOLDER / "carbon_dioxide.json", overwrite=True)
    error = (fluid.evaluate_surrogate(unseen) - unseen[outputs]).abs()
    print(trainer.tradeoff, "Absolute errors:", error.quantile([0.5, 0.99, 1]).T, sep="\n")


if __name__ == "__main__":
    main()
