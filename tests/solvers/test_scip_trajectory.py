"""SCIP on the trajectory network of Hallsworth (2024), whose optimum is not the 2.06e-4 printed."""

import json
from pathlib import Path

import pyomo.environ as pyo
import pytest

from idaes_tnn import TransformerSurrogate, check_solution
from idaes_tnn.flowsheets.trajectory import build
from idaes_tnn.solvers import scip

THESIS = Path(__file__).resolve().parents[3] / "shared" / "reference" / "trajectory"


@pytest.mark.skipif(not THESIS.exists(), reason="needs ../shared/reference/trajectory")
@pytest.mark.parametrize("local_solve", [True, False])
def test_scip_finds_and_bounds_the_optimum(local_solve, monkeypatch):
    case = json.loads((THESIS / "case.json").read_bytes())
    network = TransformerSurrogate.from_keras(THESIS / "TNN_traj_enc_2.keras")
    m, best = build(network, case["targets"], formulation="minlp"), case["optimum"]["objective"]
    if not local_solve:  # A bound that cuts off the optimum shows only from a worse start.
        monkeypatch.setattr(scip, "_local_optimum", lambda *_: [])
        m.position[1, 0].value, m.position[1, 1].value = 0.002, 0.049
    results = pyo.SolverFactory("tnn_scip").solve(m, timelimit=300, options={"limits/gap": 1e-3})
    pyo.assert_optimal_termination(results)
    assert m.miss() == pytest.approx(best, rel=1e-6 if local_solve else 1e-3)
    assert 0.998 * best < results.problem.lower_bound <= best * (1 + 1e-6)
    assert check_solution(m).ok
