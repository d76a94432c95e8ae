"""The methanol reactor of the published size, certified with two to nine inputs free."""

from __future__ import annotations

import time
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import Row, Settings, peak_memory, timed_solve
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
    if settings.wants(case := "one box of four inputs, on one core"):
        yield {"case": case, **_rate(reactor.graph)}


def _rate(graph: Graph, repeats: int = 10) -> Row:
    """The affine maps' work alone, on polynomials and tied errors, against BLAS's best rate."""
    nominal, bounder = np.array([list(NOMINAL.values())] * 2), Bounder(graph)
    radius = nominal * 0.005 * np.isin(CHANNELS, ["T", "P", "CO", "H2"])
    square = np.ones((1024, 1024))
    with threadpool_limits(1):
        started = time.perf_counter()
        for _ in range(repeats):
            enclosure, _ = bounder.enclose(nominal - radius, nominal + radius)
        seconds, started = (time.perf_counter() - started) / (2 * repeats), time.perf_counter()
        for _ in range(repeats):
            square @ square
        peak = repeats * 2 * len(square) ** 3 / (time.perf_counter() - started)
    affine = [(n.size, n.params["weight"].shape[1]) for n in graph.nodes if n.op == "affine"]
    work = sum(2 * size * width * (len(enclosure.exponents) + width) for size, width in affine)
    return {"seconds": seconds, "note": f"{work / seconds / peak:.0%} of {peak / 1e9:.0f} GFLOP/s"}
