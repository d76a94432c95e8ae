"""The reactor as equations: the cost of building them, and what Ipopt does with them."""

from __future__ import annotations

import json
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context

import numpy as np
import pyomo.environ as pyo
import torch
import transformers
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from pyomo.core.expr import identify_variables

from benchmarks.bench_equations import compared
from benchmarks.harness import Row, Settings, peak_memory
from idaes_tnn import TransformerSurrogate
from idaes_tnn.flowsheets.methanol_reactor import build
from idaes_tnn.surrogates import FOLDER, reference_reactor

FULL_SPACE = {"formulation": "full_space"}
HORIZONS = (8, 16, 32, 64, 80)  # The reactor's is 8.
# By default Ipopt first pushes each variable well inside its bounds, off the network.
IN_PLACE = {"bound_push": 1e-10, "bound_frac": 1e-10, "mu_init": 1e-9}


def run(settings: Settings) -> Iterator[Row]:
    builds: list[tuple[str, str, int | None]] = [
        ("build, reactor, full_space", "full_space", None),
        ("build, reactor, minlp", "minlp", None),
        *((f"build, random weights, {n} steps", "full_space", n) for n in HORIZONS),
    ]
    for case, formulation, horizon in builds:
        if settings.wants(case):
            # A process for each, because peak memory never falls.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                yield {"case": case, **pool.submit(_measure, formulation, horizon).result()}
    starts = ("a forward pass", "tnn_local's optimum")
    for start, (how, options) in product(starts, {"defaults": {}, "in place": IN_PLACE}.items()):
        if settings.wants(case := f"Ipopt from {start}, {how}"):
            if not shutil.which("ipopt"):
                yield {"case": case, "status": "ipopt is not on PATH"}
                continue
            make = partial(_started, start != "a forward pass")
            row = compared(case, make, FULL_SPACE, "ipopt", settings.limit, options)
            yield row | {"build_seconds": ""}  # which would count the search for the start
    if settings.wants(case := "tnn_local on the same block"):
        make = partial(build, reference_reactor())
        yield compared(case, make, FULL_SPACE, "tnn_local", settings.limit)


def _started(at_optimum: bool, **options: str) -> pyo.ConcreteModel:
    model = build(reference_reactor(), **options)  # type: ignore[arg-type]
    if at_optimum:
        pyo.assert_optimal_termination(pyo.SolverFactory("tnn_local").solve(model))
    return model


def _random_reactor(horizon: int) -> TransformerSurrogate:
    settings = json.loads((FOLDER / "reactor" / "import.json").read_text(encoding="utf-8"))
    config = transformers.TimeSeriesTransformerConfig.from_pretrained(FOLDER / "reactor")
    config.prediction_length = horizon
    torch.manual_seed(0)
    return TransformerSurrogate.from_huggingface(
        transformers.TimeSeriesTransformerForPrediction(config),
        future_time_features=np.linspace(0, 1, horizon)[:, None],
        input_bounds=reference_reactor().input_bounds(),
        **{key: settings[key] for key in ("channels", "offset", "factor", "past_time_features")},
    )


def _measure(formulation: str, horizon: int | None) -> Row:
    """The reactor has T and P free, as in its case study. Random weights have all nine inputs."""
    network = reference_reactor() if horizon is None else _random_reactor(horizon)
    network.output_bounds({label: (low, low) for label, (low, _) in network.input_bounds().items()})
    before, started = peak_memory(), time.perf_counter()
    if horizon is None:
        model = build(network, formulation=formulation)
    else:
        model = pyo.ConcreteModel()
        model.reactor = SurrogateBlock()
        model.reactor.build_model(network, formulation=formulation)
    seconds, peak = time.perf_counter() - started, peak_memory()
    rows = list(model.component_data_objects(pyo.Constraint, active=True))
    nonzeros = sum(1 for row in rows for _ in identify_variables(row.expr, include_fixed=False))
    return {
        "build_seconds": seconds,
        "variables": model.nvariables(),
        "rows": len(rows),
        "nonzeros": nonzeros,
        "microseconds a nonzero": 1e6 * seconds / nonzeros,
        "GB before": before,
        "peak GB": peak,
    }
