"""One step of the stirred tank's controller with ten free moves, certified to 1%, beside SCIP.

The network is trained first, which takes about 20 s. MAiNGO cannot take the unbounded excesses.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyomo.environ as pyo

from benchmarks.bench_peers import SOLVERS, _apart
from benchmarks.harness import Row, Settings, timed_solve
from idaes_tnn import TransformerSurrogate, TransformerTrainer
from idaes_tnn.bounds import compile_rules
from idaes_tnn.flowsheets.cstr_control import build
from idaes_tnn.search.simplex import COMPILER
from idaes_tnn.surrogates.train_cstr import windows
from idaes_tnn.tables import labels_of

MOVES, GAP, PEER = 10, 0.01, 'SCIP, "auto"'
SET_POINTS = (0.62, 0.7, 0.77, 0.84)  # mol/L, from a steady 0.8


def _step(tank: TransformerSurrogate, set_point: float, **options: Any) -> pyo.ConcreteModel:
    m = build(tank, **options)
    m.set_point = set_point
    return m


def run(settings: Settings) -> Iterator[Row]:
    cases = {name: x for x in SET_POINTS if settings.wants(name := f"to {x} mol/L")}
    if not cases:
        return
    table = windows(3000, seed=0, horizon=MOVES)
    options: dict[str, Any] = {"architecture": "mlp", "certifiable": 0.01, "epochs": 60}
    tank = TransformerTrainer(*labels_of(table), table, **options).train_surrogate()
    compile_rules()
    COMPILER.compile()
    for case, set_point in cases.items():
        model = partial(_step, tank, set_point)
        ours = timed_solve(model(), "tnn_global", rel_gap=GAP, time_limit=settings.limit)
        yield {"case": case, **ours}
        log = settings.out / f"moves-{set_point}-scip.log"
        (status, best, bound), seconds = _apart(SOLVERS[PEER][0], model, log, settings.limit)
        found = {"status": status, "best": f"{best:.8g}", "bound": f"{bound:.8g}"}
        yield {"case": case, "solver": PEER, **found, "seconds": seconds}
