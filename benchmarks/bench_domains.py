"""Fitting the domains at several sizes, and what each domain does to a certified solve."""

from __future__ import annotations

import io
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from benchmarks.harness import Row, Settings, timed_solve
from idaes_tnn import TransformerSurrogate
from idaes_tnn.domains import ConvexHull
from idaes_tnn.flowsheets import trusted_domain
from idaes_tnn.graph import GraphBuilder

SIZES = ((200, 2), (2000, 9), (100_000, 30))
FRESH = 500


def run(settings: Settings) -> Iterator[Row]:
    for rows, columns in SIZES:
        if settings.wants(case := f"{rows:,} rows of {columns}"):
            yield from ({"case": case, **row} for row in _fit(rows, columns))
    if settings.wants("case study"):
        reactor = trusted_domain.load()
        timed_solve(trusted_domain.build(reactor, "box"), "tnn_global", time_limit=1)  # Compiles.
        for name in reactor.domains:
            m = trusted_domain.build(reactor, name)
            found = timed_solve(m, "tnn_global", time_limit=settings.limit, threads=1)
            yield {"case": "case study", "domain": name, **found}


def _fit(rows: int, columns: int) -> Iterator[Row]:
    """Correlated normal rows. One call fits all three shapes."""
    random, builder = np.random.default_rng(0), GraphBuilder(columns)
    labels = [f"x{k}" for k in range(columns)]
    graph = builder.build(builder.affine(builder.input, np.ones((1, columns))))
    surrogate = TransformerSurrogate(graph, labels, ["y"])
    values = random.normal(size=(rows + FRESH, columns)) @ random.normal(size=(columns, columns))
    data = pd.DataFrame(values, columns=labels)
    started = time.perf_counter()
    surrogate.fit_domains(data[:rows])
    seconds = time.perf_counter() - started
    surrogate.save(saved := io.StringIO())
    for name in surrogate.domains:
        block = SurrogateBlock(concrete=True)
        block.build_model(surrogate, domain=name)
        yield {
            "domain": name,
            "margin": surrogate.domain_margin(name),
            "held out": surrogate.domain_coverage(domain=name),
            "fresh": surrogate.domain_coverage(data[rows:], name),
            "variables": len(list(block.domain.component_data_objects(pyo.Var))),
        }
    exact = surrogate.domain_coverage(data[rows:], ConvexHull(margin=0))
    yield {"domain": "convex_hull", "margin": 0.0, "fresh": exact}
    yield {"domain": "all", "seconds": seconds, "file, kB": len(saved.getvalue()) // 1000}
