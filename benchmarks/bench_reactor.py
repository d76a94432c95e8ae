"""The methanol reactor of the published size, certified and solved locally."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.harness import Row, Settings, peak_memory, timed_solve
from idaes_tnn.flowsheets.methanol_reactor import build
from idaes_tnn.surrogates import reference_reactor


def run(settings: Settings) -> Iterator[Row]:
    reactor = reference_reactor()
    reactor.output_bounds({label: (low, low) for label, (low, _) in reactor.input_bounds().items()})
    for case, co_limit, solver in (
        ("T, P", 0.02, "tnn_local"),
        ("T, P", 0.02, "tnn_global"),
        ("T, P; CO limit 0.015", 0.015, "tnn_global"),
    ):
        if settings.wants(case):
            found = timed_solve(
                build(reactor, co_limit=co_limit), solver, time_limit=settings.limit
            )
            yield {"case": case, **found, "peak GB": peak_memory()}
