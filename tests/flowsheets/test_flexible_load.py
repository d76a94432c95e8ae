"""A short form: one day's history, and an electrolyser small enough for a few boxes."""

import numpy as np
import pyomo.environ as pyo
import pytest
from forecasters import fetch

from idaes_tnn.flowsheets import flexible_load as study

CONTEXT, RATING = 16, 0.05


@pytest.fixture(scope="module")
def forecaster():
    fetch(study.MODEL, "chronos")
    return study.load(CONTEXT)


def test_the_makers_pipeline_confirms_the_certified_plan(forecaster, tmp_path):
    base = study.base_load(CONTEXT)
    full = base + RATING * (np.arange(CONTEXT) >= CONTEXT - 2)
    capacity = float(study.makers_forecast(np.array([base, full])).max(axis=1).mean())
    m = study.build(forecaster, base, rating=RATING, capacity=capacity)
    results = pyo.SolverFactory("tnn_global").solve(m, options={"threads": 1})
    assert pyo.check_optimal_termination(results)
    forecast, best = study.confirm(m, 256)
    assert forecast == pytest.approx([x.value for x in m.forecast.values()], abs=1e-4)
    assert forecast.max() == pytest.approx(capacity, abs=1e-4)
    assert 0.9 * pyo.value(m.earnings) < best <= results.problem.upper_bound
    study.plot(m, tmp_path / "plan.png")
    assert (tmp_path / "plan.png").stat().st_size > 1000
