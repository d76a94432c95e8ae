"""The methanol loop from cold: beside first principles, and from seeded starting points."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

from idaes.core.util.exceptions import InitializationError

from benchmarks.harness import Row, Settings
from idaes_tnn.flowsheets import methanol_loop as loop

STARTS = 20


def run(settings: Settings) -> Iterator[Row]:
    reactor = loop.loop_reactor()
    cases: dict[str, tuple[Any, Any]] = {"first principles": (None, ()), "surrogate": (reactor, ())}
    cases |= {f"start {seed}": (reactor, loop.random_start(seed)) for seed in range(STARTS)}
    for case, (surrogate, start) in cases.items():
        if not settings.wants(case):
            continue
        started = time.perf_counter()
        m = loop.build(surrogate)
        try:
            _, profit = loop.optimise(m, *start)
        except (InitializationError, RuntimeError) as error:
            found: Row = {"status": f"failed: {str(error).splitlines()[0]}"}
        else:
            found = {"status": "optimal", "profit": f"{profit:.3f}", **loop.get_decisions(m)}
            found["imbalance"] = loop.imbalance(m)
        yield {"case": case, **found, "seconds": time.perf_counter() - started}
