"""The CO2 power cycle beside SCIP. MAiNGO's reduced space cannot take its implicit states."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from benchmarks.bench_peers import SOLVERS, _apart
from benchmarks.harness import Row, Settings
from idaes_tnn.bounds import compile_rules
from idaes_tnn.flowsheets import power_cycle


def run(settings: Settings) -> Iterator[Row]:
    compile_rules()
    build = partial(power_cycle.build, power_cycle.carbon_dioxide())
    for name in ("tnn_global", 'SCIP, "auto"') if settings.wants(case := "power cycle") else ():
        log = settings.out / f"cycle-{name[:4]}.log"
        (status, best, bound), seconds = _apart(SOLVERS[name][0], build, log, settings.limit)
        found = {"status": status, "best": f"{best:.7g}", "bound": f"{bound:.7g}"}
        yield {"case": case, "solver": name, **found, "seconds": seconds}
