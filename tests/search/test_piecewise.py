"""Branching on ReLUs loses no point, and closes on the optimum of OMLT's big-M on HiGHS."""

import math
import shutil
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from pyomo.contrib.solver.solvers.highs import Highs
from scipy.optimize import linprog
from searches import assert_certified, ending, solve

from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import GraphBuilder, evaluate
from idaes_tnn.maths.rounding import gamma
from idaes_tnn.modeling.embedding import split_model
from idaes_tnn.search.nodes import Subproblem
from idaes_tnn.search.piecewise import leaves, simplex
from idaes_tnn.search.piecewise.flattening import count_units, flatten
from idaes_tnn.search.piecewise.planning import is_piecewise_linear
from idaes_tnn.search.points import Completer
from idaes_tnn.search.tightening import Tightener
from idaes_tnn.solvers.reader import read

SAMPLES = Path(__file__).parents[1] / "samples"
exactly = np.vectorize(Fraction, otypes=[object])


def layers(rng, *sizes):
    return [
        (rng.normal(size=(b, a)) * math.sqrt(2 / a), 0.2 * rng.normal(size=b))
        for a, b in pairwise(sizes)
    ]


def perceptron(weights):
    b = GraphBuilder(weights[0][0].shape[1])
    x = b.input
    for layer in weights[:-1]:
        x = b.elementwise("relu", b.affine(x, *layer))
    return b.build(b.affine(x, *weights[-1]))


def add_block(m, name, graph, inputs, outputs=None, **options):
    labels = [f"x{k}" for k in range(len(inputs))]
    bounds = {label: var.bounds for label, var in zip(labels, inputs)}
    surrogate = TransformerSurrogate(graph, labels, ["y", "z"], bounds)
    m.add_component(name, block := SurrogateBlock())
    block.build_model(surrogate, input_vars=inputs, output_vars=outputs, **options)
    return outputs or list(block.outputs.values())


def linear_model(seed, **options):
    """Few inputs or many, with rows, an integer, and a second network beside or after the first."""
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    count = (2, 4, 12)[seed % 3]
    m.x, m.n = pyo.Var(range(count), bounds=(-1, 1)), pyo.Var(domain=pyo.Integers, bounds=(-2, 2))
    m.y, m.rows = pyo.Var(range(2), bounds=(-3, 3)), pyo.ConstraintList()
    x, graph = list(m.x.values()), perceptron(layers(rng, count, 8, 6, 2))
    y, z = add_block(m, "net", graph, x, list(m.y.values()), **options)
    m.rows.add(z >= evaluate(graph, np.zeros((1, count)))[0, 1])
    m.rows.add(x[0] - x[1] == 0.2 * m.n if seed % 2 else sum(x) <= 0.1)
    inputs = [[y, x[1]], [x[0], m.n], [x[1], x[1]], None][seed % 4]
    if inputs:
        y += add_block(m, "other", perceptron(layers(rng, 2, 5, 2)), inputs, **options)[0]
    m.goal = pyo.Objective(expr=y + 0.1 * x[0])
    return m


@pytest.mark.parametrize("seed", range(12))
def test_it_closes_on_the_optimum_of_big_m(seed):
    peer = Highs().solve(linear_model(seed, relu="big_m"), rel_gap=0.0).incumbent_objective
    results = assert_certified(linear_model(seed), peer + 1e-6)
    assert results.problem.upper_bound == pytest.approx(peer, rel=2e-4, abs=1e-5)


def curved_model(rng):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(3), bounds=(-1, 1))
    x = list(m.x.values())
    y, z = add_block(m, "net", perceptron(layers(rng, 3, 12, 12, 2)), x)
    m.row = pyo.Constraint(expr=x[0] * x[1] + 0.1 * z <= 0.3)
    m.goal = pyo.Objective(expr=1 + y + (z - 0.3) ** 2 + 0.2 * y * x[2] + 0.1 * pyo.exp(x[0]))
    return m


def sampled(m, rng):
    problem = read(*split_model(m), m.goal, 0.0).problem
    guesses = rng.uniform(-1.2, 1.2, (4000, len(problem.lower)))
    points, violations = Completer(problem).complete(guesses)
    return problem, points[violations <= 1e-13]


@pytest.mark.parametrize("seed", range(3))
def test_it_closes_under_the_user_s_own_nonlinear_rows(seed):
    problem, points = sampled(m := curved_model(rng := np.random.default_rng(seed)), rng)
    assert is_piecewise_linear(problem)
    assert_certified(m, points[:, problem.objective])


def test_an_output_that_is_its_own_input_is_a_fixed_point():
    m, graph = pyo.ConcreteModel(), perceptron(layers(np.random.default_rng(1), 2, 9, 2))
    m.x, m.z = pyo.Var(range(2), bounds=(-2, 2)), pyo.Var()
    add_block(m, "net", graph, list(m.x.values()), [m.x[0], m.z])
    m.goal = pyo.Objective(expr=m.z)
    grid = np.stack(np.meshgrid(*[np.linspace(-2, 2, 400)] * 2), axis=-1).reshape(-1, 2)
    y, z = evaluate(graph, grid).T
    least = z[abs(y - grid[:, 0]) < 0.005].min()
    assert assert_certified(m, least + 0.05).problem.upper_bound > least - 0.05


def test_a_floor_just_above_the_greatest_output_is_infeasible():
    m = linear_model(11)
    m.goal.set_value(-m.y[1])
    m.y[1].setlb(1e-3 - solve(m).problem.lower_bound)
    assert ending(solve(m)) == "infeasible"


@pytest.mark.parametrize("seed", range(8))
def test_a_leaf_with_a_valid_bound_holds_each_point_whatever_the_simplex_says(seed, monkeypatch):
    rng, minimise = np.random.default_rng(seed), simplex.minimise

    def spoilt(*lp):
        duals, point = minimise(*lp)
        return duals + rng.choice([0, 1e-3, 0.1]) * rng.normal(size=len(duals)), point

    monkeypatch.setattr(simplex, "minimise", spoilt)
    monkeypatch.setattr(leaves, "_MOST_TRIANGLES", (256, 4)[seed % 2])
    monkeypatch.setattr(leaves, "_FEW_TRIANGLES", 4)
    problem, points = sampled(curved_model(rng) if seed < 4 else linear_model(2 * seed), rng)
    cutoff = np.quantile(points[:, problem.objective], 0.1) + 1e-9
    points, tightener = points[points[:, problem.objective] < cutoff], Tightener(problem)
    lower, upper = problem.lower.clip(-50), problem.upper.clip(max=50)
    node = Subproblem(lower, upper, -math.inf, [None] * len(problem.networks), points[:0])
    ends = points[:, np.concatenate([x for n in problem.networks for x in (n.inputs, n.outputs)])]
    for _ in range(4):
        assert tightener.relax(node, cutoff)
        boxes = node.leaves[:, None, 1:].reshape(len(node.leaves), 1, 2, -1)[..., : ends.shape[1]]
        inside = ((boxes[..., 0, :] <= ends) & (ends <= boxes[..., 1, :])).all(axis=-1)
        assert (inside & (node.leaves[:, :1] <= points[:, problem.objective])).any(axis=0).all()
        assert ((node.lower <= points + 1e-12) & (points - 1e-12 <= node.upper)).all()


@pytest.mark.parametrize("seed", range(10))
def test_rounding_is_allowed_for_at_any_scale_and_depth(seed):
    """On boxes so thin that their corners are extreme, in rational arithmetic."""
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    weights = layers(rng, 2, *[6] * (2, 25)[seed % 5 == 0], 2)
    unit, centre = 10.0 ** rng.integers(-30, 30), rng.normal(size=2) * 10.0 ** rng.integers(9)
    weights[0] = weights[0][0] / unit, weights[0][1] - weights[0][0] @ centre
    weights[-1] = tuple(x * 10.0 ** rng.integers(-30, 30) for x in weights[-1])
    ends = (centre + [[0], [rng.choice([0, 1e-15, 1e-7])]] * abs(centre)) * unit
    m.x = pyo.Var(range(2), bounds=lambda m, k: tuple(ends[:, k]))
    m.goal = pyo.Objective(expr=add_block(m, "net", perceptron(weights), list(m.x.values()))[0])
    x = exactly([[a, b] for a in ends[:, 0] for b in ends[:, 1]])
    for weight, bias in weights:
        x = np.maximum(y := x @ exactly(weight).T + exactly(bias), 0)
    problem = read(*split_model(m), m.goal, 0.0).problem
    box = problem.lower.copy(), problem.upper.copy()
    node = Subproblem(*box, -math.inf, [None], np.empty((0, len(problem.lower))))
    assert Tightener(problem).relax(node, math.inf) and node.leaves is not None
    assert Fraction(node.bound) <= y[:, 0].min()
    assert y[:, 0].max() <= Fraction(node.upper[problem.objective])


def test_flattening_keeps_every_piecewise_linear_operation():
    rng, b = np.random.default_rng(0), GraphBuilder(6)
    tokens = b.affine(b.reshape(b.scale(b.input, 3.0, 0.1), (3, 2)), rng.normal(size=(5, 2)), 0.3)
    leaky = b.add(b.elementwise("relu", tokens), b.scale(tokens, 0.1))
    pooled = [b.reshape(x, [-1]) for x in (b.max(leaky), b.mean(leaky, 0))]
    graph = b.build(b.concatenate([*pooled, np.ones(2), b.extreme(-1, b.input, 0.2)], 0))
    flat, x = flatten(graph, count_units(graph)), rng.normal(size=(50, 6))
    values = np.c_[np.ones(50), x, np.zeros((50, flat.units))]
    for j, row in enumerate(flat.weights.toarray()[: flat.units]):
        values[:, 7 + j] = np.maximum(values @ row, 0)
    assert (values @ flat.weights.T)[:, flat.units :] == pytest.approx(evaluate(graph, x))
    assert (abs(flat.weights.data) <= flat.magnitudes.data * (1 + gamma(flat.roundings))).all()
    for other in b.elementwise("tanh", leaky), b.matmul(leaky, b.swap(leaky)):
        assert count_units(b.build(other)) is None


def test_the_simplex_method_agrees_with_highs():
    rng, infeasible = np.random.default_rng(0), 0
    for _ in range(60):
        m, n = rng.integers(1, 25), rng.integers(2, 12)
        rows = rng.normal(size=(m, n)) * (rng.random((m, n)) < 0.6) + np.eye(1, n) * rng.random()
        cost = rng.normal(size=n) * (rng.random(n) < 0.7)
        peer = linprog(cost[1:], -rows[:, 1:], rows[:, 0], bounds=(-1, 1))
        reduced = cost - simplex.minimise(rows, cost, math.inf)[0] @ rows
        bound = reduced[0] - abs(reduced[1:]).sum()
        if peer.success:
            assert bound == pytest.approx(cost[0] + peer.fun, abs=1e-6)
        else:
            infeasible += 1
            assert bound > cost[0] + abs(cost[1:]).sum()
    assert 5 < infeasible < 55


def saved_model():
    """The model of ``checkpoint_1_relu.npz``."""
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(5), bounds=(-1, 1))
    graph = perceptron(layers(np.random.default_rng(0), 5, 20, 20, 2))
    y, z = add_block(m, "net", graph, list(m.x.values()))
    m.row, m.goal = pyo.Constraint(expr=y - z <= 0.5), pyo.Objective(expr=y)
    return m


def test_a_checkpoint_of_version_1_resumes(tmp_path):
    path = shutil.copy(SAMPLES / "checkpoint_1_relu.npz", tmp_path)
    opened = solve(saved_model(), checkpoint=path, time_limit=0)
    assert opened.solver.nodes > 5 and ending(opened) == "maxTimeLimit"
    fresh = solve(saved_model()).problem.upper_bound
    assert_certified(saved_model(), fresh, checkpoint=path)


def test_a_checkpoint_keeps_the_leaves_of_divided_nodes(tmp_path, monkeypatch):
    monkeypatch.setattr(leaves, "_MOST_LEAVES", 4)
    fresh, path = solve(saved_model()), tmp_path / "search.npz"
    first = solve(saved_model(), checkpoint=path, rel_gap=0.3)
    with np.load(path) as saved:
        assert len(saved["leaves"]) and len(saved["bounds"]) > 2
    resumed = assert_certified(saved_model(), fresh.problem.upper_bound, checkpoint=path)
    assert first.solver.boxes < resumed.solver.boxes < 1.5 * fresh.solver.boxes
