"""Whole flowsheets beside SCIP. MAiNGO's reduced space cannot take their implicit states.

Times include building the model, and for a loop finding the local optimum that both start from.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyomo.environ as pyo

from benchmarks.bench_peers import SOLVERS, Build, _apart
from benchmarks.harness import Row, Settings
from idaes_tnn.bounds import compile_rules
from idaes_tnn.flowsheets import ammonia_loop, methanol_loop, power_cycle
from idaes_tnn.search import simplex


def methanol(**options: Any) -> pyo.ConcreteModel:
    methanol_loop.optimise(m := methanol_loop.build(methanol_loop.loop_reactor(), **options))
    return m


def ammonia(**options: Any) -> pyo.ConcreteModel:
    ammonia_loop.optimise(m := ammonia_loop.build(ammonia_loop.load(), **options))
    return m


def run(settings: Settings) -> Iterator[Row]:
    compile_rules()
    simplex.COMPILER.compile()
    cycle = partial(power_cycle.build, power_cycle.carbon_dioxide())
    cases: dict[str, Build] = {
        "methanol loop": methanol,
        "ammonia loop": ammonia,
        "power cycle": cycle,
    }
    for case, build in cases.items():
        for name in "tnn_global", 'SCIP, "auto"':
            if settings.wants(f"{case}, {name}"):
                log = settings.out / f"{case.replace(' ', '-')}-{name[:4]}.log"
                (status, best, bound), seconds = _apart(
                    SOLVERS[name][0], build, log, settings.limit
                )
                found = {"status": status, "best": f"{best:.7g}", "bound": f"{bound:.7g}"}
                yield {"case": case, "solver": name, **found, "seconds": seconds}
