"""A network's whole polynomial, with the other rows priced, loses no feasible point."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from scipy.optimize import minimize
from searches import assert_certified

from idaes_tnn import TransformerSurrogate
from idaes_tnn.bounds import Bounder
from idaes_tnn.bounds.basis import basis
from idaes_tnn.graph import GraphBuilder, evaluate
from idaes_tnn.maths.functions import INTRINSICS
from idaes_tnn.maths.powers import Power
from idaes_tnn.modeling.embedding import split_model
from idaes_tnn.search.expansion import Expansion, Models, _function
from idaes_tnn.search.lagrangian import Lagrangian
from idaes_tnn.search.nodes import Subproblem
from idaes_tnn.search.points import Completer
from idaes_tnn.search.relaxation import Relaxer
from idaes_tnn.search.tightening import Tightener
from idaes_tnn.solvers.reader import read


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def perceptron(rng, inputs, pitch, positive=False):
    """Three outputs of 24 SiLU units. With ``positive`` weights they are bowls, roughly."""
    b, weights = GraphBuilder(inputs), rng.normal(size=(3, 24))
    first = pitch * rng.normal(size=(24, inputs))
    hidden = b.elementwise("silu", b.affine(b.input, first, 0.3 * rng.normal(size=24)))
    weights = abs(weights) if positive else weights
    slopes = 0.1 * rng.normal(size=(3, inputs)) - positive * 0.5 * weights @ first
    return b.build(b.add(b.affine(hidden, weights), b.affine(b.input, slopes)))


def add_block(m, name, graph, inputs):
    labels = [f"x{k}" for k in range(len(inputs))]
    m.add_component(name, block := SurrogateBlock())
    block.build_model(TransformerSurrogate(graph, labels, [*"abc"]), input_vars=inputs)
    return list(block.outputs.values())


def tangled(rng):
    """Rows on one network alone, a bound on an output, algebra, and perhaps a second network."""
    m = pyo.ConcreteModel()
    m.x, m.spare = pyo.Var(range(4), bounds=(-1, 1)), pyo.Var(bounds=(0, 0.5))
    x, graph = list(m.x.values()), perceptron(rng, 4, 0.25)
    a, b, c = add_block(m, "net", graph, x)
    centre, w = evaluate(graph, np.zeros((1, 4)))[0], rng.normal(size=9)
    c.setub(centre[2] + 0.2)
    m.rows = pyo.ConstraintList()
    m.rows.add((-0.8, w[0] * x[0] + w[1] * x[1] + w[2] * x[2], 0.5))
    m.rows.add(w[3] * (b - centre[1]) + w[4] * (a - centre[0]) + 0.3 * x[3] <= 0.2)
    m.rows.add(b - centre[1] + x[0] * x[1] >= -m.spare)
    goal = a + w[5] * b + 0.2 * w[6] * x[1] + 0.3 * m.spare
    if rng.random() < 0.5:
        goal += 0.3 * w[7] * (b - x[2]) ** 2 + 0.1 * w[8] * pyo.exp(x[3])
    if rng.random() < 0.5:
        goal += 0.3 * add_block(m, "other", perceptron(rng, 2, 0.4), x[:2])[0]
    if rng.random() < 0.5:
        goal += 0.3 * a * c / (9 + abs(centre[1]) + b) + 0.1 * x[0] * pyo.exp(x[1])
    m.goal = pyo.Objective(expr=goal)
    return read(*split_model(m), m.goal, 0.0).problem


def sampled_node(rng, problem):
    """A box, with enclosures, and the feasible points that were found in it."""
    lower, upper = problem.lower.copy(), problem.upper.copy()
    inputs, guesses = problem.networks[0].inputs, rng.random((3000, len(problem.lower)))
    lower[inputs], upper[inputs] = rng.uniform([[-1], [0.1]], [[-0.1], [1]], (2, 4))
    guesses[:, inputs] = rng.uniform(-1, 1, (3000, 4)).clip(lower[inputs], upper[inputs])
    points, violations = Completer(problem).complete(guesses)
    boxes = [(Bounder(n.graph), lower[n.inputs], upper[n.inputs]) for n in problem.networks]
    enclosures = [bounder.enclose(*box, order=3)[0] for bounder, *box in boxes]
    return Subproblem(lower, upper, -math.inf, enclosures, points[:0]), points[violations <= 1e-13]


@pytest.mark.parametrize("seed", range(8))
def test_an_expansion_holds_every_column_with_the_networks_own_errors(seed):
    rng = np.random.default_rng(seed)
    problem = tangled(rng)
    node, points = sampled_node(rng, problem)
    assert Tightener(problem).fbbt(node, math.inf)
    expansion, noise, points = Expansion(problem, 0), [], points[:300]
    for k in expansion.networks[::-1]:
        network, enclosure = problem.networks[k], node.enclosures[k]
        t = (points[:, network.inputs] - enclosure.centre) / enclosure.radius
        kept = (t[:, None] ** enclosure.exponents).prod(axis=2) @ enclosure.coefficients
        noise.insert(0, (points[:, network.outputs] - kept) / enclosure.remainder)
    models = expansion.expand(node.lower, node.upper, node.enclosures)
    assert len(expansion.networks) == len(problem.networks) and len(expansion.terms)
    symbols = np.hstack([(t[:, None] ** enclosure.exponents).prod(axis=2), *noise])
    assert (
        abs(symbols @ models.terms.T - points[:, expansion.columns]) <= models.slack + 1e-13
    ).all()
    assert (models.slack < 0.25 * (node.upper - node.lower)[expansion.columns]).mean() > 0.8


@pytest.mark.parametrize("function", [*INTRINSICS.values(), *map(Power, (2.0, 3.0, -1.0, 0.3))])
def test_a_function_of_a_model_holds_its_values(function):
    rng, finite, exponents = np.random.default_rng(1), 0, basis((1, 1), 3).exponents
    for _ in range(30):
        terms = rng.normal(size=11) * 10.0 ** rng.uniform(-4, -0.5)
        terms[0] = rng.uniform(-2, 3)
        x = Models(terms, np.array(abs(terms[1]) * rng.choice([0.0, 1.0])))
        t = rng.uniform(-2, 2, (100, 4)).clip(-1, 1).astype(np.longdouble)
        symbols = np.c_[(t[:, None, :2] ** exponents).prod(axis=2), t[:, 2]]
        at = symbols @ terms + x.slack * t[:, 3]
        ends = np.clip(np.array([[at.min() - 1e-15], [at.max() + 1e-15]], float), *function.domain)
        y = _function(function, x, *ends, (exponents.tobytes(), len(exponents)))
        assert not (abs(symbols @ y.terms - function.value(at)) > y.slack).any()
        finite += np.isfinite(y.size)
    assert finite > 5


@pytest.mark.parametrize("seed", range(12))
def test_any_duals_keep_every_feasible_point_below_the_cutoff(seed):
    rng = np.random.default_rng(seed)
    problem = tangled(rng)
    node, points = sampled_node(rng, problem)
    cutoff = np.quantile(points[:, problem.objective], 0.05)
    points = points[points[:, problem.objective] < cutoff]
    assert Tightener(problem).fbbt(node, cutoff)
    relaxer = Relaxer(problem)
    lp = relaxer.build(node.lower, node.upper, node.enclosures, node.iterates)
    duals = relaxer.solve(lp).duals
    for k in range(len(problem.networks)):
        for spoil in 0.0, 1e-3, 0.1:
            others = duals + spoil * rng.normal(size=len(duals))
            found = Lagrangian(problem, k).minimise(lp, others, node.enclosures, cutoff, cutoff)
            assert -math.inf < found.bound <= points[:, problem.objective].min()
            inputs = points[:, found.columns]
            assert ((found.lower <= inputs) & (inputs <= found.upper)).all()
    for _ in range(2):
        assert Tightener(problem).relax(node, cutoff)
        assert node.bound <= points[:, problem.objective].min()
        assert ((node.lower <= points + 1e-12) & (points - 1e-12 <= node.upper)).all()


def test_an_optimum_inside_ten_inputs_on_an_output_s_limit_is_certified_in_few_nodes():
    graph, m = perceptron(np.random.default_rng(0), 10, 0.15, positive=True), pyo.ConcreteModel()
    m.x = pyo.Var(range(10), bounds=(-1, 1))
    a, b, _ = add_block(m, "net", graph, list(m.x.values()))

    def output(x, k):
        return evaluate(graph, x[None])[0, k]

    box = {"x0": np.zeros(10), "bounds": [(-1, 1)] * 10, "tol": 1e-10}
    limit = np.mean([output(minimize(output, args=k, **box).x, 1) for k in (0, 1)])
    within = {"type": "ineq", "fun": lambda x: limit - output(x, 1)}
    peer = minimize(output, args=0, constraints=within, **box)
    assert (abs(peer.x) < 0.99).sum() >= 7 and abs(within["fun"](peer.x)) < 1e-7
    m.limit, m.goal = pyo.Constraint(expr=b <= limit), pyo.Objective(expr=a)
    assert assert_certified(m, peer.fun + 1e-8).solver.nodes < 200


def test_two_networks_on_sixteen_inputs_are_certified_under_a_limit_on_a_derived_variable():
    rng, m = np.random.default_rng(1), pyo.ConcreteModel()
    graphs = [perceptron(rng, 16, 0.08, positive=True) for _ in range(2)]
    m.x, m.total = pyo.Var(range(16), bounds=(-1, 1)), pyo.Var(bounds=(1, None))
    a, b = (add_block(m, f"net{k}", g, list(m.x.values()))[0] for k, g in enumerate(graphs))
    m.row, m.goal = pyo.Constraint(expr=m.total == sum(m.x.values())), pyo.Objective(expr=a + b)
    peer = minimize(
        lambda x: sum(evaluate(graph, x[None])[0, 0] for graph in graphs),
        np.zeros(16),
        bounds=[(-1, 1)] * 16,
        constraints={"type": "ineq", "fun": lambda x: x.sum() - 1},
    )
    assert assert_certified(m, peer.fun + 1e-8).solver.nodes < 200
