"""The reference reactor with all nine inputs free, solved through a distilled twin.

The twin's optimum is certified, and then polished on the original by a local solve. The bound is
about the twin alone: nothing here bounds the original. The peer is a local solve with no twin.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from benchmarks.bench_certifiable import nine_inputs
from benchmarks.datasets import METHANOL
from benchmarks.harness import SEEDS, Row, Settings, reference, timed_solve
from idaes_tnn.bounds import compile_rules
from idaes_tnn.flowsheets.methanol_reactor import FREE
from idaes_tnn.surrogates import reference_reactor

# The default barrier pulls a start off its bounds, and so out of the basin that the twin chose.
NEAR = {"mu_init": 1e-8, "bound_push": 1e-8, "bound_frac": 1e-8}
OPTIMUM, STARTS = "original's local optimum (no bound)", 5


def polish(m: pyo.ConcreteModel, limit: float, **options: float) -> Row:
    """A local solve of the original, beside the best value that is known for it."""
    known = json.loads((reference("reactor") / "case.json").read_text())["best_known"]
    found = timed_solve(m, "tnn_local", time_limit=limit, **options)
    return {
        OPTIMUM: found["best"],
        "at T (K)": f"{m.inlet['T'].value:.1f}",
        "best known": f"{max(case['objective'] for case in known):.8g}",
        "local status": found["status"],
        "local seconds": found["seconds"],
    }


def run(settings: Settings) -> Iterator[Row]:
    original, label = reference_reactor(), METHANOL
    bounds = original.input_bounds() | {f"{name}[0]": ends for name, ends in FREE.items()}
    lower, upper = np.array([*bounds.values()]).T
    points = np.random.default_rng(1).uniform(lower, upper, (512, len(bounds)))
    unseen = pd.DataFrame(points, columns=list(bounds))
    for seed in SEEDS:
        if not settings.wants(case := f"twin, seed {seed}"):
            continue
        compile_rules()
        started = time.perf_counter()
        twin = original.distil(bounds, seed=seed, progress=False)
        row = {"case": case, "distilling seconds": time.perf_counter() - started}
        ratio = twin.evaluate_surrogate(unseen)[label] / original.evaluate_surrogate(unseen)[label]
        row["outlet methanol from the original's (% RMS)"] = 100 * (ratio - 1).pow(2).mean() ** 0.5
        small, large = nine_inputs(twin), nine_inputs(original)
        found = timed_solve(small, "tnn_global", time_limit=settings.limit)
        row |= {f"twin's {k}": found[k] for k in ("status", "best", "bound", "boxes", "seconds")}
        large.inlet.set_values(small.inlet.extract_values())
        yield row | polish(large, settings.limit, **NEAR)
        # Optima that are nearer in value than the twin is accurate need a start each.
        starts = []
        for temperature in np.linspace(*FREE["T"], STARTS):
            small.inlet["T"].fix(temperature)
            if timed_solve(small, "tnn_global", time_limit=settings.limit)["status"] == "optimal":
                large.inlet.set_values(small.inlet.extract_values())
                starts.append(polish(large, settings.limit, **NEAR))
        best = max(starts, key=lambda found: float(found[OPTIMUM]))
        yield {"case": f"{case}, from its optimum at each of {STARTS} temperatures"} | best
    if settings.wants(case := "no twin, from the nominal feed"):
        yield {"case": case} | polish(nine_inputs(original), settings.limit)
