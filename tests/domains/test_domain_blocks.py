"""A domain binds in every optimisation, and in no initialisation or square solve."""

import functools

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from idaes.core.initialization import BlockTriangularizationInitializer
from idaes.core.util.model_statistics import degrees_of_freedom, large_residuals_set
from models import needs_ipopt, small, solve, surrogate_of, with_block

from idaes_tnn import check_solution, use_in_idaes
from idaes_tnn.domains import Box, Clusters, ConvexHull, Ellipsoid, add_penalties
from idaes_tnn.domains.kinds import FITTED

GRID = pd.DataFrame(np.mgrid[-1:2:41j, 0.5:3:41j].reshape(2, -1).T, columns=["a", "b"])


@functools.cache
def trained():
    """Two patches along the box's diagonal."""
    random = np.random.default_rng(0)
    along = random.uniform(0.1, 0.35, 200) + random.choice([0, 0.55], 200)
    across = random.uniform(-0.08, 0.08, 200)
    data = pd.DataFrame({"a": 3 * (along + across) - 1, "b": 2.5 * (along - across) + 0.5})
    return small().fit_domains(data, clusters=4)


@functools.cache
def distances(name):
    return trained().domain_distance(GRID, name)


def problem(domain, sense=pyo.maximize, **options):
    m = with_block(trained(), domain=domain, **options)
    m.goal = pyo.Objective(expr=-int(sense) * m.s.outputs["x"], sense=sense)
    return m


def here(m):
    return pd.DataFrame([{label: var.value for label, var in m.s.inputs.items()}])


def certify(m):
    results = pyo.SolverFactory("tnn_global").solve(m, options={"threads": 1})
    pyo.assert_optimal_termination(results)
    return results


@pytest.mark.parametrize("domain", [*FITTED, ConvexHull(0), Ellipsoid(0.1), Clusters(0)], ids=str)
def test_both_solvers_match_brute_force(domain):
    margin, name = trained().domain_margin(domain), getattr(domain, "name", domain)
    values = trained().evaluate_surrogate(GRID)["x"]
    best = values[distances(name) <= margin].max()
    results = certify(m := problem(domain))
    assert best <= results.problem.upper_bound < min(best + 0.1, values.max() - 0.05)
    assert trained().domain_distance(here(m), domain)[0] <= margin + 1e-5
    solve(local := problem(domain))
    assert local.goal() == pytest.approx(m.goal(), rel=2e-4)
    for report in map(check_solution, (m, local)):
        assert report.ok and "on the edge of the domain" in str(report)


@pytest.mark.parametrize("domain", [*FITTED, Box(0.1)], ids=str)
def test_the_rows_admit_just_the_points_within_the_margin(domain):
    m, margin = problem(domain), trained().domain_margin(domain)
    points = pd.DataFrame(np.random.default_rng(0).uniform(-1.5, 3.5, (40, 2)), columns=["a", "b"])
    for (_, point), distance in zip(points.iterrows(), trained().domain_distance(points, domain)):
        for label, x in point.items():
            m.s.inputs[label].set_value(x, skip_validation=True)
        m.s.domain.initialize()
        assert not large_residuals_set(m.s.domain, 1e-9)
        m.s.domain.excess.value = 0
        assert bool(large_residuals_set(m.s.domain, 1e-9)) == (distance > margin)


@pytest.mark.parametrize("formulation", ["full_space", "minlp"])
@pytest.mark.parametrize(
    ("solver", "domain"),
    [
        *((solver, "clusters") for solver in ("tnn_local", "tnn_global", "scip_direct")),
        ("tnn_scip", "ellipsoid"),
        ("pounce", "convex_hull"),
        pytest.param("ipopt", "convex_hull", marks=needs_ipopt),
        pytest.param("ipopt", "ellipsoid", marks=needs_ipopt),
    ],
)
def test_every_formulation_and_solver_enforces_it(solver, domain, formulation):
    certify(expected := problem(domain))
    m = problem(domain, formulation=formulation)
    pyo.assert_optimal_termination(pyo.SolverFactory(solver).solve(m))
    assert m.goal() == pytest.approx(expected.goal(), rel=2e-4)


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
@pytest.mark.parametrize("solver", ["tnn_local", "tnn_global", "tnn_scip", "pounce"])
def test_a_penalty_counts_against_the_objective_in_either_sense(solver, sense):
    domain = ConvexHull(margin=0.05, penalty=0.25)
    m = problem(domain, sense, formulation="full_space")
    before = m.goal.expr
    if solver == "pounce":
        pyo.SolverFactory(solver).solve(m)
        assert check_solution(m).ok  # It is hard until the penalty is in the objective.
        add_penalties(m)
        add_penalties(m)
    results = pyo.SolverFactory(solver).solve(m)
    excess = trained().domain_distance(here(m))[0] - 0.05
    found = m.s.outputs["x"].value - 0.25 * excess
    values = trained().evaluate_surrogate(GRID)["x"]
    best = (values - 0.25 * (distances("convex_hull") - 0.05).clip(0)).max()
    assert excess > 0.01 and best - 1e-4 <= found <= best + 0.01
    assert m.s.domain.penalty() == pytest.approx(0.25 * excess, abs=1e-5)
    assert not check_solution(m).ok and "outside the domain" in str(check_solution(m))
    if solver == "tnn_global":
        assert abs(results.problem.upper_bound) == pytest.approx(found, rel=2e-4)
    assert solver == "pounce" or (m.goal.expr is before and m.s.domain.excess.ub == 0)


def test_a_penalty_of_the_wrong_sign_is_refused():
    m = problem(ConvexHull(penalty=1))
    m.goal.expr = m.goal.expr + m.s.domain.penalty
    with pytest.raises(ValueError, match="gains from leaving"):
        solve(m)


def test_a_box_with_a_margin_or_a_penalty():
    certify(m := problem(Box(margin=0.1)))
    assert list(here(m).iloc[0]) == pytest.approx([2.3, 0.25], abs=1e-3)
    assert check_solution(m).ok and "edge of the box" in str(check_solution(m))
    for penalty, inside in ((10, True), (1e-3, False)):
        certify(m := problem(Box(penalty=penalty)))
        assert check_solution(m).ok == inside


def recycle(domain, **options):
    """Square, with its solution outside every fitted domain."""
    m = problem(domain, **options)
    m.s.inputs["b"].fix(2.8)
    m.recycle = pyo.Constraint(expr=m.s.inputs["a"] == -0.8 + 0.05 * m.s.outputs["y"])
    return m


@pytest.mark.parametrize("domain", [*FITTED, ConvexHull(penalty=1)], ids=str)
def test_square_solves_and_initializers_leave_it_out(domain):
    assert degrees_of_freedom(m := recycle(domain)) == 0
    with use_in_idaes():
        BlockTriangularizationInitializer().initialize(m)
    expected = m.s.inputs["a"].value
    assert "outside the domain" in str(check_solution(m))
    for solver in (solve, certify):
        (m := recycle(domain)).goal.deactivate()
        solver(m)
        assert m.s.inputs["a"].value == pytest.approx(expected) and m.s.domain.active


@pytest.mark.parametrize("name", FITTED)
def test_an_optimisation_that_cannot_enter_it_is_infeasible_until_it_is_deactivated(name):
    m = recycle(name)
    m.s.inputs["b"].unfix()
    m.s.inputs["b"].setlb(2.7)
    for solver in ("tnn_local", "tnn_global"):
        assert pyo.SolverFactory(solver).solve(m).solver.termination_condition == "infeasible"
    m.s.domain.deactivate()
    solve(m)
    assert not m.s.domain.active


def test_fixed_inputs_outside_it_draw_a_warning(caplog):
    m = problem("convex_hull")
    m.s.inputs["a"].fix(-0.8)
    m.s.inputs["b"].fix(2.8)
    solve(m)
    assert "fixed outside" in caplog.text and not check_solution(m).ok


def test_tnn_global_keeps_it_in_a_search_for_any_feasible_point():
    m = problem("clusters")
    m.goal.deactivate()
    certify(m)
    assert trained().domain_coverage(here(m), "clusters") == 1


def test_clones_and_scaled_models_keep_it():
    certify(m := problem("clusters"))
    other = problem("clusters").clone()
    other.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    other.scaling_factor[other.s.inputs["a"]] = 10
    scaled = pyo.TransformationFactory("core.scale_model").create_using(other, rename=False)
    for copy in (other, scaled):
        solve(copy)
        assert copy.goal() == pytest.approx(m.goal(), rel=2e-4)
        assert check_solution(copy).ok


def test_it_spares_tnn_global_boxes():
    """On a rugged network. An easy one needs few boxes either way."""
    random = np.random.default_rng(0)
    first, second = 4 * random.normal(size=(24, 3)), random.normal(size=(1, 24))
    surrogate = surrogate_of(
        lambda b, x: b.affine(b.elementwise("tanh", b.affine(x, first, second[0])), second),
        dict.fromkeys("abc", (-1, 1)),
    )
    rows = random.uniform(-0.9, 0.9, (200, 1)) + random.uniform(-0.05, 0.05, (200, 3))
    surrogate.fit_domains(pd.DataFrame(rows, columns=list("abc")))
    boxes = {}
    for name in surrogate.domains:
        m = with_block(surrogate, domain=name)
        m.goal = pyo.Objective(expr=m.s.outputs["y"])
        results = certify(m)
        boxes[name] = results.solver.boxes
        assert results.solver.rigorous
    assert all(boxes[name] < boxes["box"] for name in FITTED), boxes


def test_check_solution_gives_the_distance_where_no_domain_was_asked_for():
    solve(m := problem("box"))
    report = check_solution(m)
    line = report.to_frame().set_index("label").loc["convex_hull"]
    assert line.distance == trained().domain_distance(here(m))[0] > line.margin
    assert report.ok and "Build with domain='convex_hull'" in str(report)
    m = problem("convex_hull")
    assert "inside the domain" in str(check_solution(m))


def test_a_domain_that_was_never_fitted_leaves_the_block_unbuilt():
    m = with_block()
    m.t = type(m.s)()
    with pytest.raises(ValueError, match="fit_domains"):
        m.t.build_model(small(), domain="ellipsoid")
    m.t.build_model(trained(), domain="ellipsoid")
