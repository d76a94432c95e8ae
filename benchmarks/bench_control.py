"""Predictive control of the stirred tank: the transformer beside the true model."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row, Settings
from idaes_tnn.flowsheets.cstr_control import SET_POINTS, build, load, simulate, summary


def run(settings: Settings) -> Iterator[Row]:
    # The second schedule changes before the tank has settled.
    random = np.repeat(np.random.default_rng(0).uniform(0.6, 0.86, 12), 12).tolist()
    for schedule, set_points in {"example": SET_POINTS, "random": random}.items():
        for model, tank in {"transformer": load(), "true model": None}.items():
            for name, back_off in {"with back-off": 1.0, "no back-off": 0.0}.items():
                if settings.wants(case := f"{schedule}, {model}, {name}"):
                    yield {"case": case, **summary(simulate(build(tank, back_off), set_points))}
