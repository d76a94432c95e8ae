"""The equations are the network: on the zoo, on the thesis's counterexamples, and after changes."""

from functools import partial

import numpy as np
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from numpy.testing import assert_allclose
from pyomo.contrib.solver.common.util import NoFeasibleSolutionError
from zoo import ZOO

from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import GraphBuilder, evaluate
from idaes_tnn.modeling.equations import gelu
from idaes_tnn.modeling.equations.settings import GROUPS, PRESETS

CHOICES = ["auto", list(GROUPS), *PRESETS]
# These search for tighter bounds at length, which fixed inputs do not need.
BRIEF = {"propagating/probing/maxprerounds": 0, "propagating/obbt/freq": -1}
# SCIP's presolve rounds by 1e-9, and now and then by more than its propagation allows for.
ROOMY = {"constraints/nonlinear/conssiderelaxamount": 1e-7}


def built(surrogate, **options):
    m = pyo.ConcreteModel()
    m.b = SurrogateBlock()
    m.b.build_model(surrogate, **options)
    m.goal = pyo.Objective(expr=next(iter(m.b.outputs.values())))
    return m


def small(body, bounds):
    builder = GraphBuilder(len(bounds))
    graph = builder.build(body(builder, builder.input))
    inputs, outputs = [f"x{k}" for k in range(len(bounds))], map(str, range(graph.n_outputs))
    return TransformerSurrogate(graph, inputs, list(outputs), dict(zip(inputs, bounds)))


def violation(m, point):
    """The worst row or bound after a forward pass from ``point``."""
    for var, x in zip(m.b.inputs.values(), point):
        var.fix(float(x))
    m.b.equations.initialize()
    parts = [(c.lb, pyo.value(c.body), c.ub) for c in m.component_data_objects(pyo.Constraint)]
    parts += [(v.lb, v.value, v.ub) for v in m.component_data_objects(pyo.Var)]
    low, x, high = np.array(parts, dtype=float).T
    assert np.isfinite(x).all()
    return np.nanmax([low - x, x - high])


@pytest.mark.parametrize("formulation", ["minlp", "full_space"])
@pytest.mark.parametrize("name", ZOO)
def test_a_forward_pass_is_feasible(name, formulation):
    entry = ZOO[name]()
    inside, corner = entry.points(2)
    corner = np.where(corner < entry.box.mean(axis=0), *entry.box)
    for enhancements in CHOICES if formulation == "minlp" else CHOICES[:2]:
        m = built(entry.surrogate, formulation=formulation, enhancements=enhancements, gelu="tanh")
        assert max(violation(m, inside), violation(m, corner)) < 1e-8, enhancements
        assert formulation == "minlp" or not m.b.equations.binaries()


def solve_from_elsewhere(m, point, solver):
    """The outputs at fixed inputs. Every other variable is free, and starts at another point's."""
    for var, x in zip(m.b.inputs.values(), point):
        var.fix(float(x))
    solve = partial(pyo.SolverFactory(solver).solve, m)
    try:
        results = solve(timelimit=60, options=BRIEF) if solver == "scip_direct" else solve()
    except NoFeasibleSolutionError:
        results = solve(timelimit=60, options=BRIEF | ROOMY)
    pyo.assert_optimal_termination(results)
    return [y.value for y in m.b.outputs.values()]


@pytest.mark.parametrize("choice", [*PRESETS, "auto", "full_space"])
@pytest.mark.parametrize("name", ZOO)
def test_a_solve_with_fixed_inputs_gives_the_outputs(name, choice):
    entry, smooth = ZOO[name](), choice == "full_space"
    m = built(entry.surrogate, gelu="tanh", **{"formulation" if smooth else "enhancements": choice})
    m.goal.deactivate()
    points = entry.points(1, seed=3)
    outputs = solve_from_elsewhere(m, points[0], "pounce" if smooth else "scip_direct")
    exact = m.b.equations.graph is entry.surrogate.graph
    expected = entry.original(points) if exact else evaluate(m.b.equations.graph, points)
    assert_allclose(outputs, expected[0], rtol=0, atol=1e-6)


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
@pytest.mark.parametrize("choice", ["auto", "None", "All"])
@pytest.mark.parametrize("width", [2, 4])
def test_the_layer_norm_of_a_constant_token_does_not_float(width, choice, sense):
    s = small(lambda b, x: b.layer_norm(x, 1e-6), [(-3, 3)] * width)
    m = built(s, formulation="minlp", enhancements=choice)
    m.goal.sense = sense
    assert_allclose(solve_from_elsewhere(m, [0.7] * width, "scip_direct"), 0, atol=1e-6)
    (sigma,) = (v for v in m.component_data_objects(pyo.Var) if "deviation" in v.name)
    assert sigma.lb == pytest.approx(sigma.value, abs=1e-7)  # A constant token has the least.


@pytest.mark.parametrize("choice", ["auto", "All"])
@pytest.mark.parametrize("point", [(1e-3, -1e-3), (0, 0), (-3, 3), (2e-3, 0, -1e-3)])
def test_epsilon_is_inside_the_root(point, choice):
    """2.14b, where the variance is near epsilon. Two entries have rows of their own."""
    s = small(lambda b, x: b.layer_norm(x, 1e-6), [(-3, 3)] * len(point))
    m = built(s, formulation="minlp", enhancements=choice)
    expected = (point - np.mean(point)) / np.sqrt(np.var(point) + 1e-6)
    assert_allclose(solve_from_elsewhere(m, point, "scip_direct"), expected, atol=1e-6)
    assert violation(m, point) < 1e-8


@pytest.mark.parametrize("choice", ["auto", "All"])
def test_a_causal_mask_keeps_the_diagonal(choice):
    """3.38."""
    s = small(lambda b, x: b.softmax(b.reshape(x, (2, 2)), np.tri(2, dtype=bool)), [(-2, 2)] * 4)
    outputs = solve_from_elsewhere(
        built(s, formulation="minlp", enhancements=choice), [0, 2, 0, np.log(3)], "scip_direct"
    )
    assert_allclose(outputs, [1, 0, 0.25, 0.75], atol=1e-6)


def test_a_shifted_score_reaches_its_least_less_the_largest_upper_bound():
    """3.60a."""
    m = built(small(GraphBuilder.softmax, [(-1, 1), (0, 4)]), enhancements="All")
    assert violation(m, (-1, 4)) < 1e-8
    shifted = next(v for v in m.component_data_objects(pyo.Var) if "shifted" in v.name)
    assert shifted.value == pytest.approx(shifted.lb, abs=1e-8)


@pytest.mark.parametrize("rename", [True, False])
@pytest.mark.parametrize("method", ["initialize", "rebuild"])
def test_scaled_equations_refuse_a_forward_pass(method, rename):
    m = built(small(GraphBuilder.softmax, [(-1, 1), (0, 4)]), formulation="full_space")
    m.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    m.scaling_factor[m.b.inputs["x1"]] = 0.5
    scaled = pyo.TransformationFactory("core.scale_model").create_using(m, rename=rename)
    before = [var.value for var in scaled.component_data_objects(pyo.Var)]
    with pytest.raises(RuntimeError, match="unscaled model"):
        getattr(scaled.b.equations, method)()
    assert [var.value for var in scaled.component_data_objects(pyo.Var)] == before


def test_a_wide_layer_norm_with_negative_gain_reaches_past_five_deviations():
    s = small(lambda b, x: b.layer_norm(x, 1e-6, weight=-np.ones(40)), [(0, 1)] * 40)
    m = built(s, enhancements="All")
    assert violation(m, np.eye(40)[0]) < 1e-8
    assert m.b.outputs["0"].value < -6


@pytest.mark.parametrize(
    "bounds, point", [([(-2, 2)] * 2, (1, -2)), ([(-1, 1), (2, 4)], (-1, 2))], ids=["3.56", "3.72"]
)
def test_the_softmax_keeps_the_points_that_the_thesis_cuts_off(bounds, point):
    m = built(small(GraphBuilder.softmax, bounds), enhancements=["STD", "MHA_SE"])
    assert violation(m, point) < 1e-8


@pytest.mark.parametrize("function", ["sigmoid", "tanh", "silu", "softplus"])
def test_activations_do_not_overflow(function):
    s = small(lambda b, x: b.elementwise(function, x), [(-1000, 1000)])
    m = built(s, formulation="full_space")
    assert max(violation(m, [x]) for x in (-1000, -0.3, 1000)) < 1e-8


def test_gelu_needs_consent_and_keeps_its_stated_error():
    s = small(lambda b, x: b.elementwise("gelu", x), [(-3, 3)])
    with pytest.raises(ValueError, match="gelu='tanh'"):
        built(s, formulation="minlp")
    x = np.linspace(-12, 12, 4801)[:, None]
    error = np.abs(evaluate(gelu.with_tanh_gelu(s.graph), x) - evaluate(s.graph, x)).max()
    assert 0.9 * gelu.ERROR < error <= gelu.ERROR


@pytest.mark.parametrize("solver", ["highs", "scip_direct", "pounce"])
def test_a_widened_box_fails_loudly_until_rebuilt(solver):
    s = small(lambda b, x: b.elementwise("relu", b.affine(x, [[-1.0]])), [(-2, -1)])
    m, solver = built(s, formulation="minlp").clone(), pyo.SolverFactory(solver)
    solver.solve(m)
    assert m.goal() == pytest.approx(1, abs=1e-6)
    m.b.inputs["x0"].setub(-0.5)
    with pytest.raises(RuntimeError, match=r"'x0'.*rebuild\(\)"):
        solver.solve(m)
    m.b.equations.rebuild()
    solver.solve(m)
    assert m.goal() == pytest.approx(0.5, abs=1e-6)
