"""Many periods of one reactor, by parts: apart, under a budget, and with storage."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from benchmarks.bench_peers import SOLVERS, _apart
from benchmarks.harness import Row, Settings, timed_solve
from idaes_tnn.bounds import compile_rules
from idaes_tnn.surrogates import trained_reactor

PEERS = ('SCIP, "auto"', "MAiNGO")


def periods(hours: range, coupling: str = "", varied: bool = False, **options: Any) -> Any:
    """Each hour has its own price of pressure, and if ``varied`` its own feed of hydrogen."""
    m, reactor = pyo.ConcreteModel(), trained_reactor()
    m.b = SurrogateBlock(hours)
    for hour, block in m.b.items():
        block.build_model(reactor, **options)
        for label in reactor.input_labels()[2:]:
            block.inputs[label].fix()
        if varied:
            feed = block.inputs["H2[0]"]
            feed.fix(feed.value + 0.3 * math.cos(hour) * (feed.ub - feed.lb))
    made = {hour: block.outputs["CH3OH[8]"] for hour, block in m.b.items()}
    pressure = {hour: block.inputs["P[0]"] for hour, block in m.b.items()}
    cost = sum(4e-4 * (1.5 + np.sin(t * np.pi / 12)) * (pressure[t] - 60) for t in hours)
    m.profit = pyo.Objective(expr=sum(made.values()) - cost, sense=pyo.maximize)
    if coupling == "budget":
        m.budget = pyo.Constraint(expr=sum(pressure.values()) <= 61 * len(hours))
    if coupling == "storage":
        # The demand is what the middle of the ranges makes. The tank ends as it began.
        demand = pyo.value(sum(made.values())) / len(hours)
        m.level = pyo.Var(hours, bounds=(0, 0.2 * demand))
        m.tank = pyo.Constraint(
            hours, rule=lambda m, t: m.level[t] == m.level[(t - 1) % len(hours)] + made[t] - demand
        )
    return m


def run(settings: Settings) -> Iterator[Row]:
    compile_rules()
    if settings.wants(case := "24 hours, one at a time"):
        models = (periods(range(t, t + 1)) for t in range(24))
        rows = [timed_solve(m, "tnn_global", time_limit=settings.limit) for m in models]
        yield {"case": case, "solver": "tnn_global", "seconds": sum(x["seconds"] for x in rows)}
    for hours, coupling in (24, ""), (24, "budget"), (168, "storage"):
        for varied in False, True:
            case = f"{hours} hours, {coupling or 'independent'}, {'own' if varied else 'one'} feed"
            if not settings.wants(case):
                continue
            build = partial(periods, range(hours), coupling, varied)
            yield {"case": case, **timed_solve(build(), "tnn_global", time_limit=settings.limit)}
            for name in PEERS if hours == 24 and not varied else ():
                log = settings.out / f"periods-{coupling}-{name[:4]}.log"
                (status, best, bound), took = _apart(SOLVERS[name][0], build, log, settings.limit)
                found = {"status": status, "best": f"{best:.8g}", "bound": f"{bound:.8g}"}
                yield {"case": case, "solver": name, **found, "seconds": took}
