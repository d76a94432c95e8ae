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


def streams():
    """The model of ``checkpoint_1_presolved.npz``: six streams, each a copy of the one before."""
    m, stages, parts = pyo.ConcreteModel(), range(6), range(4)
    m.f, m.x = pyo.Var(parts, bounds=(0.5, 3)), pyo.Var(stages, parts, bounds=(0, 1))
    m.total, m.duty, m.rows = pyo.Var(stages, bounds=(1, 20)), pyo.Var(), pyo.ConstraintList()
    flows = list(m.f.values())
    for k in stages:
        m.rows.add(sum(m.x[k, :]) == 1)
        before, flows = flows, [m.total[k] * m.x[k, j] for j in parts]
        for j in parts:
            m.rows.add(flows[j] == before[j])
    m.rows.add(m.duty == sum(pyo.sin(5 * flow) for flow in flows) + pyo.exp(m.x[5, 0]))
    m.goal = pyo.Objective(expr=m.duty + 0.01 * m.duty**2)
    return m


def test_a_presolved_search_resumes(tmp_path):
    """This fails if the presolve's result changes, which would strand users' checkpoints."""
    path, solver = (
        shutil.copy(SAMPLES / "checkpoint_1_presolved.npz", tmp_path),
        pyo.SolverFactory("tnn_global"),
    )
    resumed, fresh = (solver.solve(streams(), options=x) for x in ({"checkpoint": path}, {}))
    pyo.assert_optimal_termination(resumed)
    assert resumed.problem.upper_bound == pytest.approx(fresh.problem.upper_bound, rel=1e-4)
    with pytest.raises(ValueError, match="presolve"):
        solver.solve(streams(), options={"checkpoint": path, "presolve": False})


def test_one_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("idaes_tnn.search.checkpoint.MAX_BYTES", 100)
    with pytest.raises(ValueError, match="unpacks to more than"):
        solve(checkpoint=SAMPLES / "checkpoint_1.npz")
