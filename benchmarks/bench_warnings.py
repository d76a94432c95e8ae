"""The objective's likely error at an optimum, beside its true one and the held-out rows' alone."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from benchmarks.harness import Row, Settings
from idaes_tnn import TransformerTrainer, check_solution
from idaes_tnn.common.labels import Bounds
from idaes_tnn.flowsheets import power_cycle
from idaes_tnn.physics import batch
from idaes_tnn.physics.carbon_dioxide import enthalpy_and_entropy
from idaes_tnn.surrogates.train_carbon_dioxide import BOUNDS
from idaes_tnn.validation.sensitivities import sensitivities

SEEDS = (3, 4, 5)  # The error model's constants were chosen on 0, 1 and 2.
Truth = Callable[[pd.DataFrame], pd.DataFrame]


def fluid(states: pd.DataFrame) -> pd.DataFrame:
    h, s = enthalpy_and_entropy(states["T"], states["P"])
    return pd.DataFrame({"h": h, "s": s}, states.index)


CASES: dict[str, tuple[int, Bounds, Truth, Callable[..., pyo.ConcreteModel]]] = {
    "batch reactor": (64, batch.BOUNDS, batch.evaluate, batch.build),
    "power cycle": (100, BOUNDS, fluid, power_cycle.build),
}


def run(settings: Settings) -> Iterator[Row]:
    for name, (runs, box, truth, build) in CASES.items():
        for seed in SEEDS:
            if not settings.wants(case := f"{name}, {runs} runs, seed {seed}"):
                continue
            rng = np.random.default_rng(seed)
            inputs = pd.DataFrame({label: rng.uniform(*ends, runs) for label, ends in box.items()})
            table = inputs.join(outputs := truth(inputs))
            trainer = TransformerTrainer(
                [*box], [*outputs], table, None, box, architecture="mlp", seed=seed
            )
            m = build(trainer.train_surrogate())
            if pyo.check_optimal_termination(pyo.SolverFactory("tnn_local").solve(m)):
                yield {"case": case, **_judged(m, truth, trainer.validation_rows)}
            else:
                yield {"case": case, "block": "the solve failed"}


def _judged(m: pyo.ConcreteModel, truth: Truth, held_out: pd.DataFrame) -> Row:
    """In % of the objective. The true error is the true residuals', carried to first order."""
    started = time.process_time()
    report = check_solution(m)
    seconds = time.process_time() - started
    blocks = sensitivities(m)
    predict = blocks[0].surrogate.evaluate_surrogate
    points = pd.DataFrame([block.point for block in blocks])
    effects = np.array([block.effects.iloc[0] for block in blocks]) / report.effects.value.iloc[0]
    squares = (truth(held_out) - predict(held_out)).pow(2).mean().to_numpy()
    return {
        "true, %": 100 * float((effects * (truth(points) - predict(points)).to_numpy()).sum()),
        "likely, %": 100 * float(report.effects.relative.iloc[0]),
        "by held-out RMSE, %": 100 * float((effects**2 * squares).sum() ** 0.5),
        "warnings": len(report.warnings),
        "block": report.worst_block,
        "seconds": seconds,
    }
