"""tnn_global on models with surrogate blocks, against brute force."""

import json
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from searches import GRID, add_block, assert_certified, ending, network, single, solve

from idaes_tnn import TransformerSurrogate, check_solution
from idaes_tnn.graph import evaluate
from idaes_tnn.search.tree import Search

REACTOR = Path(__file__).parents[3] / "shared" / "reference" / "reactor"


@pytest.mark.parametrize("threads", [1, 2])
def test_it_finds_the_optimum_that_tnn_local_misses(threads):
    graph = network(pitch=2.0)
    m, a, b, y, _ = single(graph)
    values, reached = evaluate(graph, GRID)[:, 0], []
    for start in (-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9):
        a.value, b.value = start
        pyo.SolverFactory("tnn_local").solve(m)
        reached.append((y.value, a.value, b.value))
    worst, a.value, b.value = max(reached)
    assert_certified(m, values, threads=threads)
    assert y.value < worst - 0.01


def test_the_tree_alone_finds_the_optimum(monkeypatch):
    monkeypatch.setattr("idaes_tnn.search.incumbents._SAMPLES", 1)
    for method in ("solve", "repair"):
        monkeypatch.setattr(f"idaes_tnn.solvers.polishing.Polisher.{method}", lambda *_: None)
    graph = network(1)
    assert_certified(single(graph)[0], evaluate(graph, GRID)[:, 0])


def test_pascals_beside_small_flows_and_a_small_objective():
    units = (7e6, 1e-3)
    graph = network(2, units, 1e-4)
    m, a, b, y, z = single(graph, units)
    values, (p, flow) = evaluate(graph, GRID * units), (GRID * units).T
    limit = np.median(values[:, 1])
    z.setub(limit)
    m.goal.expr = y - z + 1e-9 * a * b
    objective = values[:, 0] - values[:, 1] + 1e-9 * p * flow
    assert_certified(m, objective[values[:, 1] <= limit])


def test_integer_inputs_and_further_variables():
    graph = network(3)
    m, a, b, y, z = single(graph)
    m.k, m.cost = pyo.Var(domain=pyo.Integers, bounds=(-4, 4)), pyo.Var()
    m.rows = pyo.ConstraintList(rule=[4 * a == m.k, m.cost == y * z + 0.1 * pyo.exp(b)])
    m.goal.expr = m.cost
    points = GRID[np.isclose(4 * GRID[:, 0], np.round(4 * GRID[:, 0]))]
    assert_certified(m, evaluate(graph, points).prod(axis=1) + 0.1 * np.exp(points[:, 1]))
    assert m.k.value == round(m.k.value)


def test_a_chain_of_blocks_whose_second_has_no_bounds():
    first, second = network(4, size=0.3), network(5)
    m, _, _, y, z = single(first)
    a, b, w, _ = add_block(m, "next", second, None)
    m.links = pyo.ConstraintList(rule=[a == y, b == z])
    m.goal.expr = w + y
    middle = evaluate(first, GRID)
    assert_certified(m, evaluate(second, middle)[:, 0] + middle[:, 0])


def test_a_recycle():
    graph = network(6, size=0.05)
    m, a, _, _, z = single(graph)
    m.recycle = pyo.Constraint(expr=a == z)
    points = GRID[::81].copy()
    for _ in range(60):
        points[:, 0] = evaluate(graph, points)[:, 1]
    assert_certified(m, evaluate(graph, points)[:, 0] + 1e-12)


def test_fixed_outputs_are_matched_with_no_objective():
    graph = network(7)
    m, a, b, y, z = single(graph)
    m.goal.deactivate()
    target = evaluate(graph, [[0.6, -0.7]])[0]
    y.fix(target[0]), z.fix(target[1])
    assert ending(solve(m)) == "optimal"
    assert evaluate(graph, [[a.value, b.value]])[0] == pytest.approx(target, abs=1e-8)


def test_fixed_inputs():
    graph = network()
    m, a, b, _, _ = single(graph)
    a.fix(0.2), b.fix(0.3)
    assert_certified(m, evaluate(graph, [[0.2, 0.3]])[:, 0] + 1e-15)


def test_infeasibility_is_proved():
    graph = network()
    m, _, _, _, z = single(graph)
    m.limit = pyo.Constraint(expr=z <= evaluate(graph, GRID)[:, 1].min() - 0.02)
    assert ending(solve(m)) == "infeasible"


def test_inputs_need_bounds_but_constraints_may_give_them():
    graph = network()
    m, a, b, _, _ = single(graph, None)
    with pytest.raises(ValueError, match=r"unbounded.*net.inputs\[a\]"):
        solve(m)
    m.diamond = pyo.ConstraintList(rule=[(-1, a + b, 1), (-1, a - b, 1)])
    assert_certified(m, evaluate(graph, GRID[abs(GRID).sum(axis=1) < 0.999])[:, 0])


@pytest.mark.parametrize("stop", ["maxTimeLimit", "userInterrupt"])
@pytest.mark.parametrize("after", [1, 12])
def test_a_stopped_search_returns_its_best_point_and_a_valid_bound(stop, after, monkeypatch):
    process = Search._process

    def stopping(search, node):
        if search.nodes == after and stop == "userInterrupt":
            raise KeyboardInterrupt
        if search.nodes == after:
            search._limits.deadline = 0.0
        process(search, node)

    monkeypatch.setattr(Search, "_process", stopping)
    graph = network(pitch=4.0)
    m, _, _, y, _ = single(graph)
    results = solve(m)
    assert ending(results) == stop and check_solution(m).ok
    assert -np.inf < results.problem.lower_bound < evaluate(graph, GRID)[:, 0].min()
    assert results.problem.upper_bound == y.value


def test_no_time_at_all():
    results = solve(single(network())[0], time_limit=0)
    assert ending(results) == "maxTimeLimit"


@pytest.mark.skipif(not REACTOR.exists(), reason="needs ../shared/reference/reactor")
def test_the_reactor_is_certified_and_proved_infeasible():
    case = json.loads((REACTOR / "case.json").read_text())
    keys = ["channels", "history", "offset", "factor", "past_time_features", "future_time_features"]
    m = pyo.ConcreteModel()
    m.r = SurrogateBlock()
    m.r.build_model(TransformerSurrogate.from_huggingface(REACTOR, **{k: case[k] for k in keys}))
    known = case["best_known"][0]
    for name, nominal in zip(case["channels"], case["nominal"]):
        var = m.r.inputs[f"{name}[0]"]
        var.value, var.fixed, var.bounds = (
            nominal,
            name not in known["free"],
            known["free"].get(name, (None, None)),
        )
    m.limit = pyo.Constraint(expr=m.r.outputs["CO[8]"] <= 0.02)
    m.goal = pyo.Objective(expr=m.r.outputs["CH3OH[8]"], sense=pyo.maximize)
    results = solve(m)
    assert ending(results) == "optimal" and results.solver.boxes <= 150
    assert results.problem.lower_bound == pytest.approx(known["objective"], rel=1e-4)
    assert known["objective"] <= results.problem.upper_bound <= known["objective"] * 1.0001001
    m.limit.set_value(m.r.outputs["CO[8]"] <= 0.015)
    assert ending(solve(m)) == "infeasible"
