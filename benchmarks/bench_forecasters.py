"""Pretrained forecasters: certificates with two past values free, and a twin with eight.

The peers are a grid on the makers' own model, in its float32, and local solves from random starts.
It needs the extras ``chronos`` and ``ttm``, and the hub.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pyomo.environ as pyo
import torch
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from benchmarks.bench_distil import NEAR
from benchmarks.harness import Row, Settings, Unavailable, timed_solve
from idaes_tnn import TransformerSurrogate
from idaes_tnn.bounds import compile_rules
from idaes_tnn.graph import Array

MODELS = {"TTM": "ibm-granite/granite-timeseries-ttm-r2", "Chronos": "amazon/chronos-bolt-tiny"}
HORIZON, STARTS, GRID = 8, 5, 441


class Case(NamedTuple):
    """Minimise the forecast's mean. ``width`` is in standard deviations of the history."""

    model: str
    context: int
    free: tuple[int, ...]  # steps
    width: float


CASES = [
    Case("TTM", 512, (-1, 0), 1.0),
    Case("TTM", 512, (-1, 0), 2.0),
    Case("TTM", 512, (-256, -255), 2.0),
    Case("Chronos", 32, (-1, 0), 1.0),
    Case("Chronos", 64, (-1, 0), 1.0),
    Case("Chronos", 64, (-32, -31), 1.0),
    Case("Chronos", 128, (-1, 0), 1.0),
    Case("TTM", 512, tuple(range(-7, 1)), 1.0),
    Case("Chronos", 64, tuple(range(-7, 1)), 1.0),
]


@cache
def imported(model: str, context: int) -> TransformerSurrogate:
    bounds = {f"y[{step}]": (0.0, 10.0) for step in range(1 - context, 1)}
    try:
        return TransformerSurrogate.from_huggingface(
            MODELS[model],
            ["y"],
            history="free",
            context_length=context,
            horizon=HORIZON,
            input_bounds=bounds,
        )
    except (ImportError, OSError) as error:
        raise Unavailable(str(error)) from error


@cache
def makers(model: str) -> Callable[[torch.Tensor], torch.Tensor]:
    if model == "TTM":
        from tsfm_public import TinyTimeMixerForPrediction

        ttm = TinyTimeMixerForPrediction.from_pretrained(MODELS[model]).eval()
        return lambda past: ttm(past_values=past[..., None]).prediction_outputs[:, :HORIZON, 0]
    from chronos import BaseChronosPipeline

    pipeline = BaseChronosPipeline.from_pretrained(MODELS[model], device_map="cpu")
    return lambda past: pipeline.predict_quantiles(past, HORIZON, [0.5])[0][..., 0]


def box(case: Case) -> tuple[Array, Array]:
    """About a daily cycle with a slow drift and noise."""
    hours, noise = np.arange(case.context), np.random.default_rng(0).normal(0, 0.15, case.context)
    history = 3 + np.sin(hours * np.pi / 12) + 0.3 * np.sin(hours / 17) + noise
    radius = np.isin(hours + 1 - case.context, case.free) * case.width * history.std() / 2
    return history - radius, history + radius


def build(surrogate: TransformerSurrogate, lower: Array, upper: Array) -> pyo.ConcreteModel:
    m = pyo.ConcreteModel()
    m.past = pyo.Var(range(len(lower)), initialize=dict(enumerate((lower + upper) / 2)))
    m.forecast = pyo.Var(range(HORIZON), initialize=3.0)
    m.block = SurrogateBlock()
    m.block.build_model(
        surrogate, input_vars=list(m.past.values()), output_vars=list(m.forecast.values())
    )
    for var, low, high in zip(m.past.values(), lower, upper):
        var.bounds, var.fixed = (low, high), bool(low == high)
    m.mean = pyo.Objective(expr=sum(m.forecast.values()) / HORIZON)
    return m


def grid(case: Case, lower: Array, upper: Array) -> Row:
    shares = np.linspace(0, 1, max(2, int(GRID ** (1 / len(case.free)))))
    moves = np.array(list(itertools.product(shares, repeat=len(case.free))))
    points = np.tile(lower, (len(moves), 1))
    points[:, lower < upper] += moves * (upper - lower)[lower < upper]
    with torch.no_grad():
        means = makers(case.model)(torch.tensor(points, dtype=torch.float32)).mean(dim=1)
    return {"makers' grid (no bound)": f"{means.min():.7g}"}


def multistart(m: pyo.ConcreteModel, lower: Array, upper: Array, limit: float) -> Row:
    found = []
    for start in np.random.default_rng(0).uniform(lower, upper, (STARTS, len(lower))):
        m.past.set_values(dict(enumerate(start)))
        found.append(timed_solve(m, "tnn_local", time_limit=limit / STARTS))
    values = [float(x["best"]) for x in found if x["status"] == "optimal"]
    return {
        f"best of {STARTS} local solves (no bound)": f"{min(values, default=np.nan):.8g}",
        "their seconds": sum(x["seconds"] for x in found),
    }


def through_twin(original: TransformerSurrogate, lower: Array, upper: Array, limit: float) -> Row:
    started, bounds = time.perf_counter(), dict(zip(original.input_labels(), zip(lower, upper)))
    twin = original.distil(bounds, runs=2048, architecture="mlp", progress=False)
    row = {"distilling seconds": time.perf_counter() - started}
    assert twin.deviation is not None
    row["twin's largest error"] = float(twin.deviation["max_error"].max())
    small, large = build(twin, lower, upper), build(original, lower, upper)
    found = timed_solve(small, "tnn_global", time_limit=limit)
    row |= {f"twin's {k}": found[k] for k in ("status", "best", "seconds")}
    large.past.set_values(small.past.extract_values())
    polished = timed_solve(large, "tnn_local", time_limit=limit, **NEAR)
    return row | {"polished on the original (no bound)": polished["best"]}


def run(settings: Settings) -> Iterator[Row]:
    for case in CASES:
        name = (
            f"{case.model}, context {case.context}, steps {case.free[0]} to {case.free[-1]} free "
            f"over {case.width:g} sd"
        )
        if not settings.wants(name):
            continue
        compile_rules()
        surrogate, ends = imported(case.model, case.context), box(case)
        if len(case.free) > 2:
            row = through_twin(surrogate, *ends, settings.limit)
        else:
            row = timed_solve(build(surrogate, *ends), "tnn_global", time_limit=settings.limit)
        peers = grid(case, *ends) | multistart(build(surrogate, *ends), *ends, settings.limit)
        yield {"case": name} | row | peers
