"""Blocks inside Pyomo.GDP's disjuncts: transformed, solved, and checked afterwards."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from models import BOUNDS, FIRST, SECOND, surrogate_of
from pyomo.gdp import Disjunct, Disjunction

from idaes_tnn import check_solution
from idaes_tnn.domains import ConvexHull, add_penalties

BOTH = pytest.mark.parametrize("transformation", ["gdp.bigm", "gdp.hull"])
NETWORKS = {
    "tanh": lambda b, x: b.elementwise("tanh", b.affine(x, FIRST)),
    "relu": lambda b, x: b.elementwise("relu", b.affine(x, FIRST, np.array([-1.0, -1.5, 1.0]))),
    "softmax": lambda b, x: b.softmax(b.layer_norm(b.affine(x, FIRST), 0.1)),
}


def network(name):
    made = surrogate_of(lambda b, x: b.affine(NETWORKS[name](b, x), abs(SECOND[:1])), BOUNDS)
    rows = np.random.default_rng(0).uniform([0, 1], [1.5, 2.5], (20, 2))
    return made.fit_domains(pd.DataFrame(rows, columns=list(BOUNDS)), clusters=2)


def shell():
    m = pyo.ConcreteModel()
    m.x = pyo.Var(list(BOUNDS), bounds=BOUNDS, initialize=1.0)
    m.y = pyo.Var(bounds=(-9, 9), initialize=0.0)
    m.cost = pyo.Objective(expr=m.y)
    return m


def build(m, holder, name="tanh", **options):
    holder.s = SurrogateBlock()
    holder.s.build_model(network(name), [m.x], [m.y], **options)


def either(otherwise, name="tanh", **options):
    """The network's least output, or ``otherwise``."""
    m = shell()
    m.on, m.off = Disjunct(), Disjunct()
    build(m, m.on, name, **options)
    m.off.level = pyo.Constraint(expr=m.y == otherwise)
    m.choice = Disjunction(expr=[m.on, m.off])
    return m


def transform(m, transformation):
    # Equations are bounded, so Pyomo can find their M.
    reduced = any(m.component_objects(pyo.ExternalFunction, descend_into=(pyo.Block, Disjunct)))
    options = {"bigM": 30} if reduced and transformation == "gdp.bigm" else {}
    pyo.TransformationFactory(transformation).apply_to(m, **options)
    return m


def solve(m, solver):
    pyo.assert_optimal_termination(pyo.SolverFactory(solver).solve(m))
    return m.y.value


@BOTH
@pytest.mark.parametrize(
    ("solver", "name", "options"),
    [
        ("tnn_global", "tanh", {}),
        ("tnn_global", "tanh", {"domain": "convex_hull"}),
        ("tnn_global", "relu", {"relu": "big_m"}),
        ("tnn_scip", "tanh", {"formulation": "full_space", "domain": "ellipsoid"}),
        ("tnn_scip", "relu", {"relu": "partition", "domain": "clusters"}),
        ("tnn_scip", "relu", {"relu": "complementarity"}),
        ("tnn_scip", "relu", {"relu": "relu_plus"}),
        ("tnn_scip", "softmax", {"enhancements": "None"}),
    ],
)
def test_only_the_chosen_disjunct_binds_and_is_checked(transformation, solver, name, options):
    plain = shell()
    build(plain, plain, name, domain=options.get("domain", "box"))
    m = transform(either(8, name, **options), transformation)
    assert solve(m, solver) == pytest.approx(solve(plain, "tnn_global"), abs=1e-3)
    report = check_solution(m, 1e-4)
    assert report.ok and not report.violations and set(report.to_frame().block) == {"on.s"}
    m.y.value += 1
    assert not check_solution(m, 1e-4).ok

    m = transform(either(-8, name, **options), transformation)
    assert solve(m, solver) == pytest.approx(-8)
    report = check_solution(m, 1e-4)
    assert report.ok and not report.violations and report.to_frame().empty


@BOTH
@pytest.mark.parametrize("formulation", ["reduced_space", "full_space"])
def test_nested_and_indexed_disjuncts(transformation, formulation):
    m = shell()
    m.outer = Disjunct([0, 1])
    m.outer[0].level = pyo.Constraint(expr=m.y == 8)
    m.outer[1].inner = inner = Disjunct(["tanh", "relu"])
    for name, disjunct in inner.items():
        build(m, disjunct, name, formulation=formulation)
    inner["tanh"].feed = pyo.Constraint(expr=m.x["a"] >= -0.5)
    m.outer[1].choice = Disjunction(expr=list(inner.values()))
    m.choice = Disjunction(expr=list(m.outer.values()))
    transform(m, transformation)
    for disjunct in (*m.outer.values(), *inner.values()):
        disjunct.indicator_var.fix(disjunct is m.outer[1] or disjunct is inner["tanh"])
    solve(m, "tnn_global")
    report = check_solution(m, 1e-5)
    assert report.ok and set(report.to_frame().block) == {"outer[1].inner[tanh].s"}
    m.y.value += 1
    report = check_solution(m, 1e-5)
    assert not report.ok and "network" not in " ".join(map(str, report.violations))
    m.outer[1].indicator_var.fix(False)
    assert check_solution(m).to_frame().empty


@pytest.mark.parametrize("transformation", [None, "gdp.bigm", "gdp.fix_disjuncts"])
@pytest.mark.parametrize("chosen", [True, False])
def test_indicators_say_what_is_checked(transformation, chosen):
    m = either(5)
    m.on.indicator_var.fix(chosen)
    m.off.indicator_var.fix(not chosen)
    if transformation:
        transform(m, transformation)
    report = check_solution(m)  # y is 0, which is neither the network's output nor 5
    assert report.ok is not chosen
    assert [v.component for v in report.violations] == ([] if chosen else [m.off.level])


def test_a_block_whose_disjunct_is_undecided_is_named():
    report = check_solution(either(5))
    assert report.to_frame().empty and "no value: 'on.s'" in str(report)


@BOTH
def test_equations_are_refused_outside_their_box_and_not_rebuilt_unseen(transformation):
    m = transform(either(8, formulation="full_space"), transformation)
    m.x["a"].setub(5)
    with pytest.raises(RuntimeError, match="rebuild"):
        solve(m, "tnn_scip")
    with pytest.raises(RuntimeError, match="before the GDP transformation"):
        m.on.s.equations.rebuild()


def test_bounds_that_would_bind_every_disjunct_draw_a_warning(caplog):
    either(0)
    assert not caplog.records
    m = shell()
    m.x["b"].setub(10)
    m.on = Disjunct()
    build(m, m.on)
    assert "x[b]" in caplog.text and "x[a]" not in caplog.text and "not chosen" in caplog.text


@BOTH
def test_a_soft_domain_in_a_disjunct_can_be_left_at_its_price(transformation):
    soft, plain = ConvexHull(penalty=0.01), shell()
    m = either(5.0, domain=soft)
    add_penalties(m)
    build(plain, plain, domain=soft)
    hard = solve(transform(either(5.0, domain="convex_hull"), transformation), "tnn_global")
    found = solve(transform(m, transformation), "tnn_global")
    assert found == pytest.approx(solve(plain, "tnn_global"), abs=1e-3) and found < hard - 0.01
