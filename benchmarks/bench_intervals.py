"""``with_intervals`` on unseen rows, beside split conformal intervals of constant width.

The interval score (Gneiting and Raftery, 2007) is the width plus a charge for each miss: lower is
better. It and the width are shares of the constant intervals'. The last rows time a certificate.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks import datasets
from benchmarks.datasets import Data
from benchmarks.harness import SEEDS, Row, Settings, timed_solve
from idaes_tnn import TransformerSurrogate
from idaes_tnn.bounds import compile_rules
from idaes_tnn.physics import batch
from idaes_tnn.physics.batch import WASTE
from idaes_tnn.tables import from_log, labels_of

LEVEL = 0.95
LIMIT = 0.03  # on the batch reactor's waste: low enough to be active
Split = tuple[Data, pd.DataFrame]  # and the rows to calibrate on


def noisy_table(seed: int) -> Split:
    """Four inputs, and noise that grows tenfold along one and peaks in the middle of another."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.uniform(0, 1, (7000, 4)), columns=list("abcd"))
    noise = rng.normal(size=(2, len(rows)))
    rows["y"] = np.sin(3 * rows.a) + rows.b * rows.c + (0.02 + 0.18 * rows.a) * noise[0]
    rows["z"] = rows.d**2 - rows.a + (0.02 + 0.2 * np.exp(-25 * (rows.b - 0.5) ** 2)) * noise[1]
    return Data(rows[:1000], rows[2000:], list("abcd"), ["y", "z"]), rows[1000:2000]


def noisy_log(seed: int) -> Split:
    """A first-order lag, whose disturbances grow with its control."""
    rng = np.random.default_rng(seed)
    u = rng.uniform(0, 1, 600).repeat(20)
    y = lfilter([1], [1, -0.9], 0.1 * u + (0.003 + 0.03 * u) * rng.normal(size=len(u)))
    log = pd.DataFrame({"y": y, "u": u})
    training, calibration, test = (
        from_log(part, channels=["y"], controls=["u"], history=3, horizon=8)
        for part in (log[:2000], log[2000:4000], log[4000:])
    )
    return Data(training, test, *labels_of(training), is_log=True), calibration


def measured(load: Callable[[], Data], seed: int) -> Split:
    """A log in time order: 60% of its training part to train, and the rest to calibrate."""
    data = load()
    cut, gap = 3 * len(data.training) // 5, 25  # No window is longer than the gap.
    return data._replace(training=data.training[: cut - gap]), data.training[cut:]


def simulated(seed: int) -> Split:
    """The batch reactor has no noise, so its errors are the network's own."""
    rows = batch.simulate(3000, seed=seed)
    data = Data(rows[:500], rows[1000:], batch.INPUTS, batch.OUTPUTS, batch.BOUNDS)
    return data, rows[500:1000]


CASES: dict[str, Callable[[int], Split]] = {
    "noisy table": noisy_table,
    "noisy log": noisy_log,
    "batch reactor": simulated,
    "debutanizer": partial(measured, datasets.debutanizer),
    "tclab": partial(measured, datasets.tclab),
}


def compare(surrogate: TransformerSurrogate, data: Data, calibration: pd.DataFrame) -> Row:
    started, labels = time.process_time(), data.outputs
    found = surrogate.with_intervals(calibration, LEVEL)
    seconds, predicted = time.process_time() - started, found.evaluate_surrogate(data.test)
    errors = (predicted[labels] - data.test[labels]).abs().to_numpy()
    ours = predicted[[f"{label}.upper" for label in labels]].to_numpy() - predicted[labels].values
    known = (surrogate.evaluate_surrogate(calibration) - calibration[labels]).abs()
    constant = np.sort(known, axis=0)[math.ceil(LEVEL * (len(known) + 1)) - 1]
    scores = [(w + (errors - w).clip(0) / (1 - LEVEL)).mean(axis=0) for w in (ours, constant)]
    covered = (errors <= ours).mean(axis=0)
    return {
        "rows": len(calibration),
        "coverage": covered.mean(),
        "of each output": f"{covered.min():.3f} to {covered.max():.3f}",
        "constant's coverage": (errors <= constant).mean(),
        "width": np.mean(ours / constant),
        "interval score": np.mean(scores[0] / scores[1]),
        "seconds": seconds,
    }


def run(settings: Settings) -> Iterator[Row]:
    for name, make in CASES.items():
        for seed in SEEDS:
            if settings.wants(case := f"{name}, seed {seed}"):
                data, calibration = make(seed)
                surrogate = data.trainer(seed=seed, architecture="mlp", epochs=60).train_surrogate()
                yield {"case": case} | compare(surrogate, data, calibration)
    if settings.wants(case := "certificate, batch reactor"):
        data, calibration = simulated(0)
        plain = data.trainer(certifiable=1.0, epochs=60).train_surrogate()
        found = plain.with_intervals(calibration, LEVEL)
        compile_rules()
        timed_solve(batch.build(plain), "tnn_global", time_limit=settings.limit)  # to warm up
        for surrogate, label in ((plain, WASTE), (found, WASTE), (found, f"{WASTE}.upper")):
            m = batch.build(surrogate)
            m.waste.set_value(m.reactor.outputs[label] <= LIMIT)
            row = {"case": f"{case}, {surrogate.n_outputs()} outputs, limit on {label}"}
            yield row | timed_solve(m, "tnn_global", time_limit=settings.limit, threads=1)
