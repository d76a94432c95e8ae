"""Shrinking a box by LPs loses no feasible point."""

import itertools
import math
from types import SimpleNamespace

import numba
import numpy as np
import pyomo.environ as pyo
import pytest
from searches import add_block, network

from idaes_tnn.bounds import Bounder
from idaes_tnn.modeling.embedding import split_model
from idaes_tnn.search import compilation
from idaes_tnn.search.nodes import Subproblem
from idaes_tnn.search.points import Completer
from idaes_tnn.search.simplex import COMPILER
from idaes_tnn.search.tightening import Tightener
from idaes_tnn.solvers.reader import read


@pytest.mark.parametrize("seed", range(8))
def test_obbt_keeps_every_feasible_point_below_the_cutoff(seed):
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    a, b, y, z = add_block(m, "net", network(seed, pitch=0.1))
    m.rows = pyo.ConstraintList()
    for w in rng.normal(size=(4, 3)):
        m.rows.add(w[0] * a + w[1] * b + 0.3 * w[2] * a * b <= 0.3)
    m.goal = pyo.Objective(expr=y + 0.1 * z**2)
    problem = read(*split_model(m), m.goal, 0.0).problem
    (net,) = problem.networks
    points, violations = Completer(problem).complete(rng.uniform(-1, 1, (4000, len(problem.lower))))
    points = points[violations <= 1e-12]
    cutoff = np.median(points[:, problem.objective])
    points = points[points[:, problem.objective] <= cutoff]
    enclosures = Bounder(net.graph).enclose([-1, -1], [1, 1])
    node = Subproblem(problem.lower.copy(), problem.upper.copy(), -math.inf, enclosures, points[:0])
    tightener = Tightener(problem)
    assert tightener.fbbt(node, cutoff) and tightener.obbt_inputs(node, cutoff, math.inf)
    assert len(points) > 20 and (node.lower <= points).all() and (points <= node.upper).all()
    assert (node.upper - node.lower)[net.inputs].prod() < 4


@pytest.mark.parametrize("seed", range(6))
def test_a_node_shrinks_onto_a_square_system_and_keeps_its_solution(seed, monkeypatch):
    monkeypatch.setattr(COMPILER, "is_ready", lambda deadline: True)
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    root = rng.uniform(1, 2, 6)
    m.x, m.rows = pyo.Var(range(6), bounds=(0.8, 2.2)), pyo.ConstraintList()
    for k, weights in enumerate(np.linalg.qr(rng.normal(size=(6, 6)))[0].tolist()):
        at, known = (
            sum(w * x[j] for j, w in enumerate(weights)) + 0.1 * x[k] * pyo.log(x[(k + 1) % 6])
            for x in (m.x, root.tolist())
        )
        m.rows.add((known - 1e-13, at, known + 1e-13))
    m.goal = pyo.Objective(expr=m.x[0])
    reading = read(*split_model(m), m.goal, 0.0)
    problem, columns = reading.problem, {var.index(): c for c, var in reading.variables.items()}
    lower, upper, columns = (
        problem.lower.copy(),
        problem.upper.copy(),
        [*map(columns.get, range(6))],
    )
    node, tightener = Subproblem(lower, upper, -math.inf, [], lower[None][:0]), Tightener(problem)
    for _ in range(12):
        assert tightener.relax(node, math.inf)
        assert ((node.lower[columns] <= root) & (root <= node.upper[columns])).all()
    assert (node.upper - node.lower)[columns].max() < 1e-5


def test_a_short_search_compiles_nothing_and_a_long_one_does(monkeypatch):
    function, clock = numba.njit(lambda x: x + 1), itertools.count()
    monkeypatch.setattr(compilation, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    compiler = compilation.LateCompiler(lambda: function(1))
    for _ in range(3):  # seconds
        assert not compiler.is_ready(math.inf) and not function.signatures
        with compiler.doing_without():
            pass
    assert not compiler.is_ready(deadline=next(clock) + 5)
    assert compiler.is_ready(math.inf) and function.signatures


def test_reduced_costs_leave_an_integer_with_whole_ends():
    """A split between fractional ends, such as at -0.3 and 0.7, would lose the integer inside."""
    m = pyo.ConcreteModel()
    m.n, m.x = pyo.Var(domain=pyo.Integers, bounds=(0, 5)), pyo.Var(bounds=(-9, 9))
    m.y = pyo.Var(bounds=(-9, 9))
    m.row = pyo.Constraint(expr=m.x + m.y >= 0)
    m.goal = pyo.Objective(expr=m.n + m.x + m.y)
    problem = read(*split_model(m), m.goal, 0.0).problem
    lower, upper = problem.lower.copy(), problem.upper.copy()
    node = Subproblem(lower, upper, -math.inf, [], np.empty((0, len(lower))))
    assert Tightener(problem).relax(node, 2.7)
    assert [*node.lower[problem.integer], *node.upper[problem.integer]] == [0, 2]
