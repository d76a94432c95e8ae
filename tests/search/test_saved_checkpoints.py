"""A checkpoint that an earlier release saved resumes where it stopped."""

import shutil
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from idaes_tnn import TransformerSurrogate

SAMPLES = Path(__file__).parents[1] / "samples"


def sampled_problem():
    """The model of ``checkpoint_1.npz``: a network, and every kind of row and term beside it."""
    m = pyo.ConcreteModel()
    m.s = SurrogateBlock()
    m.s.build_model(TransformerSurrogate.load_from_file(SAMPLES / "version_1.json"))
    (a, *_, b), (y, z, *_) = m.s.inputs.values(), m.s.outputs.values()
    b.setub(2)
    m.n, m.w = pyo.Var(domain=pyo.Integers, bounds=(0, 5)), pyo.Var(range(4), bounds=(0.5, 3))
    m.sum = pyo.Constraint(expr=y - 2 * z <= 1e5)
    m.mix = pyo.Constraint(expr=(1, a * m.w[0] / 300 + pyo.exp(m.w[1]) / m.w[2] + abs(m.n - b), 5))
    waves = sum(pyo.sin(5 * w) + 0.1 * w**1.5 + 0.01 * pyo.log(w) ** 2 for w in m.w.values())
    m.goal = pyo.Objective(expr=y + waves + pyo.tanh(m.n - 2.5) * m.w[3])
    return m


def solve(**options):
    return pyo.SolverFactory("tnn_global").solve(sampled_problem(), options=options)


def test_version_1_resumes_to_the_optimum_of_a_fresh_search(tmp_path):
    path = shutil.copy(SAMPLES / "checkpoint_1.npz", tmp_path)
    opened = solve(checkpoint=path, time_limit=0)
    assert (opened.solver.nodes, opened.problem.upper_bound) == (12, 301.147619081979)
    resumed, fresh = solve(checkpoint=path), solve()
    pyo.assert_optimal_termination(resumed)
    assert opened.problem.lower_bound < resumed.problem.lower_bound <= fresh.problem.upper_bound
    assert resumed.problem.upper_bound == pytest.approx(fresh.problem.upper_bound, rel=1e-4)


@pytest.mark.parametrize("on_tolerance", [0, 1])
def test_saving_again_keeps_version_1_s_keys_and_its_mark_of_rigour(tmp_path, on_tolerance):
    arrays = dict(np.load(SAMPLES / "checkpoint_1.npz"))
    arrays["counts"][3] = on_tolerance
    np.savez(path := tmp_path / "search.npz", **arrays)
    assert solve(checkpoint=path, time_limit=0).solver.rigorous == (not on_tolerance)
    with np.load(path) as saved:
        assert saved.zip.infolist()[0].compress_type  # The search wrote this file, not the test.
        assert list(saved) == list(arrays) and saved["counts"][3] == on_tolerance
        for key in ("error", "blame", "lower", "upper"):
            assert sorted(saved[key]) == sorted(arrays[key])


def test_one_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("idaes_tnn.search.checkpoint.MAX_BYTES", 100)
    with pytest.raises(ValueError, match="unpacks to more than"):
        solve(checkpoint=SAMPLES / "checkpoint_1.npz")
