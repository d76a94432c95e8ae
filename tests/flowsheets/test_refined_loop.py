"""The first rounds of the loop's refinement. ``benchmarks/bench_loop.py`` runs them all."""

import pytest

from idaes_tnn.flowsheets import methanol_loop, refined_loop

BEST = 933.13  # $/h, of the first-principles loop


def test_two_runs_bring_the_promise_near_first_principles():
    result = refined_loop.refined(max_runs=2, epochs=100)
    first, last = result.history.objective.iloc[[0, -1]]
    assert not result.converged and len(result.runs) == 2
    assert abs(last - BEST) < abs(first - BEST) / 2
    assert result.history.true_objective.iloc[-1] == pytest.approx(BEST, rel=0.02)
    # The truth is taken at the same purge, which thus stays in its range.
    assert result.history.violation.max() < 1e-6
    assert methanol_loop.imbalance(result.model) < 1e-8
