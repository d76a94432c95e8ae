"""The methanol reactor of the published size, certified with two to nine inputs free."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import Row, Settings, peak_memory, timed_solve
from benchmarks.work import fastest, multiply_adds, peak_rate
from idaes_tnn.bounds import Bounder, compile_rules
from idaes_tnn.flowsheets.methanol_reactor import FREE, build
from idaes_tnn.graph import Graph
from idaes_tnn.physics.reactor import CHANNELS, NOMINAL
from idaes_tnn.surrogates import reference_reactor

CASES: tuple[tuple[str, str, float, str, dict[str, int]], ...] = (
    ("T, P, locally", "T P", 0.02, "tnn_local", {}),
    ("T, P", "T P", 0.02, "tnn_global", {}),
    ("T, P; CO limit 0.015", "T P", 0.015, "tnn_global", {}),
    ("T, P, H2; one worker", "T P H2", 0.02, "tnn_global", {"threads": 1}),
    ("T, P, H2; two workers", "T P H2", 0.02, "tnn_global", {"threads": 2}),
    ("T, P, CO, H2; one worker", "T P CO H2", 0.02, "tnn_global", {"threads": 1}),
    ("T, P, CO, H2; two workers", "T P CO H2", 0.02, "tnn_global", {"threads": 2}),
    ("T, P, CO, H2, CO2", "T P CO H2 CO2", 0.02, "tnn_global", {}),
    ("T, P, CO, H2, CO2, CH3OH", "T P CO H2 CO2 CH3OH", 0.02, "tnn_global", {}),
    ("all nine", " ".join(CHANNELS), 0.02, "tnn_global", {}),
)


def run(settings: Settings) -> Iterator[Row]:
    reactor, started = reference_reactor(), time.perf_counter()
    compile_rules()
    yield {"case": "compiling, or loading from the cache", "seconds": time.perf_counter() - started}
    ranges = dict(zip(CHANNELS, reactor.input_bounds().values())) | FREE
    for case, free, co_limit, solver, options in CASES:
        if settings.wants(case):
            model = build(reactor, {channel: ranges[channel] for channel in free.split()}, co_limit)
            found = timed_solve(model, solver, time_limit=settings.limit, **options)
            yield {"case": case, **found, "peak GB": peak_memory()}
    for free in "T P CO H2", "T P CO H2 CO2":
        if settings.wants(case := f"one box of {len(free.split())} inputs, on one core"):
            yield {"case": case, **_rate(reactor.graph, free.split())}


def _rate(graph: Graph, free: list[str], boxes: int = 4, repeats: int = 5) -> Row:
    """The useful work over all of a box's time, the interpreter's too, against the core's peak."""
    nominal, bounder = np.array([list(NOMINAL.values())] * boxes), Bounder(graph)
    radius = nominal * 0.005 * np.isin(CHANNELS, free)
    enclose = partial(bounder.enclose, nominal - radius, nominal + radius, order=5)
    with threadpool_limits(1):
        work, peak = 2 * multiply_adds(enclose) / boxes / 1e9, 2 * peak_rate() / 1e9
        seconds = fastest(enclose, repeats) / boxes
    note = f"{work:.2f} GFLOP, at {work / seconds / peak:.0%} of {peak:.0f} GFLOP/s"
    return {"seconds": seconds, "note": note}
