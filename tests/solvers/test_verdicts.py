"""What a solver reports is true of the user's own model."""

import copy
import math

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from idaes.core import FlowsheetBlock
from idaes.models.properties.modular_properties import GenericParameterBlock
from idaes.models.properties.modular_properties.examples.BT_ideal import configuration
from idaes.models.unit_models import Heater
from models import design, needs_ipopt, small, with_block
from pyomo.contrib.solver.common.factory import SolverFactory as CurrentFactory
from pyomo.contrib.solver.common.results import SolutionStatus, TerminationCondition
from pyomo.contrib.solver.common.util import NoOptimalSolutionError
from pyomo.core.expr import differentiate

from idaes_tnn import use_in_idaes
from idaes_tnn.modeling.feasibility import violations
from idaes_tnn.solvers import global_solver, local_solver, nlp, scip
from idaes_tnn.solvers.polishing import Polisher
from idaes_tnn.solvers.problem import read_model

Ended = pyo.TerminationCondition
SOLVERS = ["tnn_local", "tnn_global", "tnn_scip"]


def solve(m, solver, **arguments):
    return pyo.SolverFactory(solver).solve(m, **arguments)


def with_suffixes(m):
    for name in ("dual", "rc", "ipopt_zL_out", "ipopt_zU_out"):
        m.add_component(name, pyo.Suffix(direction=pyo.Suffix.IMPORT))
    return m


@pytest.mark.parametrize("fault", ["row", "bound", "undefined"])
@pytest.mark.parametrize(
    "kind", [local_solver.LocalSolver, global_solver.GlobalSolver, scip.ScipSolver]
)
def test_a_point_that_fails_the_model_is_never_optimal(kind, fault, monkeypatch):
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(bounds=(1, 2), initialize=1.5), pyo.Var(bounds=(-5, 5), initialize=0)
    m.link = pyo.Constraint(expr=m.y == pyo.log(m.x))
    m.goal = pyo.Objective(expr=m.y)
    x, y = {"row": (1, 0.01), "bound": (0.9, math.log(0.9)), "undefined": (-1, 0)}[fault]
    honest = kind._solve

    def mistaken(*arguments):
        outcome = honest(*arguments)
        outcome.point = [(m.x, x), (m.y, y)]
        return outcome

    monkeypatch.setattr(kind, "_solve", mistaken)
    results = solve(m, kind.name)
    assert results.solver.termination_condition == Ended.other
    assert ("x is 0.9" if fault == "bound" else "link") in results.solver.message
    assert results.problem.upper_bound == math.inf


def test_cancelling_terms_are_allowed_their_rounding_and_no_more():
    m = pyo.ConcreteModel()
    m.a, m.b = pyo.Var(initialize=1e12), pyo.Var(initialize=np.nextafter(1e12, 0))
    m.row = pyo.Constraint(expr=3 * (m.a - m.b) == 0)
    assert not violations(m, 1e-8)
    m.b.value -= 1
    assert [str(violation) for violation in violations(m, 1e-8)] == ["row is violated by 3."]


@pytest.mark.parametrize("size", [1e3, 1e6, 1e10])
@pytest.mark.parametrize("limit", ["bound", "row"])
def test_rows_hold_where_a_limit_is_active(limit, size):
    m = pyo.ConcreteModel()
    m.flow, m.duty = pyo.Var(bounds=(-1, 9), initialize=5), pyo.Var(initialize=0)
    m.least = pyo.Constraint(expr=m.flow >= (2 if limit == "row" else -2))
    m.flow.setlb(2 if limit == "bound" else -1)
    m.energy = pyo.Constraint(expr=m.duty == size * (m.flow - 2))
    m.goal = pyo.Objective(expr=m.duty)
    pyo.assert_optimal_termination(solve(m, "tnn_local"))
    assert m.flow.value >= 2 - 1e-9
    assert m.duty.value == pytest.approx(size * (m.flow.value - 2), abs=1e-6 + 1e-15 * size)


def heated_mixture():
    """A stock property package, whose optimum has a flow on its lower bound."""
    m = pyo.ConcreteModel()
    m.fs = FlowsheetBlock(dynamic=False)
    m.fs.bt = GenericParameterBlock(**configuration)
    m.fs.heater = heater = Heater(property_package=m.fs.bt)
    heater.inlet.flow_mol.fix(100)
    heater.inlet.temperature.fix(340)
    heater.inlet.pressure.fix(101325)
    heater.inlet.mole_frac_comp.fix(0.5)
    heater.heat_duty.fix(1e5)
    with use_in_idaes():
        heater.initialize()
    heater.heat_duty.unfix()
    heater.outlet.temperature.fix(350)
    heater.inlet.flow_mol.unfix()
    heater.inlet.flow_mol[0].bounds = (50, 200)
    m.goal = pyo.Objective(expr=heater.heat_duty[0])
    return m


def test_a_stock_package_ends_on_its_rows_and_tnn_global_takes_the_point():
    m = heated_mixture()
    pyo.assert_optimal_termination(solve(m, "tnn_local"))
    assert m.fs.heater.inlet.flow_mol[0].value == pytest.approx(50, abs=1e-6)
    assert not violations(m, 1e-6)
    best = m.goal()
    m.fs.heater.heat_duty[0].value += 0.01
    assert solve(m, "tnn_global", timelimit=2).problem.upper_bound == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_nearly_feasible_start_is_repaired_without_a_local_solve(seed, monkeypatch):
    monkeypatch.setattr(Polisher, "solve", lambda *_: None)
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    exact = rng.uniform(1, 2, 12)
    m.x = pyo.Var(range(12), bounds=lambda _, k: (exact[k] if k < 2 else 0.5, 3))
    m.rows = pyo.ConstraintList()
    for weights in rng.normal(size=(10, 12)) * 10.0 ** rng.integers(0, 5, (10, 1)):
        m.rows.add(sum(w * m.x[k] ** 2 for k, w in enumerate(weights)) == weights @ exact**2)
    for k, x in enumerate(exact * (1 + 1e-6 * rng.normal(size=12))):
        m.x[k].set_value(x, skip_validation=True)
    assert solve(m, "tnn_global").solver.nodes == 0 and not violations(m, 1e-8)
    assert [var.value for var in m.x.values()] == pytest.approx(exact, rel=1e-3)


@needs_ipopt
@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_the_certified_points_multipliers_are_ipopts_there(sense):
    ours, theirs = (with_suffixes(design(network, sense)) for network in (True, False))
    ours.dual[ours.limit] = 123.0
    pyo.assert_optimal_termination(solve(ours, "tnn_global"))
    for var in ours.component_data_objects(pyo.Var):
        theirs.find_component(var).value = var.value
    pyo.assert_optimal_termination(solve(theirs, "ipopt"))

    def figures(m):
        return [m.dual[m.limit], *map(m.dual.get, m.s.network_rows.values()), m.ipopt_zL_out[m.w]]

    assert figures(ours) == pytest.approx(figures(theirs), abs=1e-5)


@pytest.mark.parametrize("case", ["tnn_scip", "infeasible", "not smooth"])
def test_multipliers_are_cleared_where_there_are_none(case):
    m = with_suffixes(pyo.ConcreteModel())
    m.x = pyo.Var(bounds=(-3, 3), initialize=-0.9)
    m.low = pyo.Constraint(expr=m.x >= -1)
    m.goal = pyo.Objective(expr=-(m.x**2))
    solve(m, "tnn_local")
    assert m.dual[m.low] == pytest.approx(2, abs=1e-5)
    if case == "infeasible":
        m.high = pyo.Constraint(expr=m.x**2 >= 10)
    elif case == "not smooth":
        m.goal.expr = pyo.expr.numeric_expr.MaxExpression((-m.x, m.x - 9))
    solve(m, case if case == "tnn_scip" else "tnn_global")
    assert not (m.dual or m.rc or m.ipopt_zL_out or m.ipopt_zU_out)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("where", ["unused", "integer", "input", "output", "row"])
def test_crossed_bounds_are_infeasible(where, solver):
    m = with_block(formulation="full_space")
    m.goal = pyo.Objective(expr=m.s.outputs["x"])
    m.z = pyo.Var(bounds={"unused": (5, 3), "integer": (0.2, 0.8)}.get(where))
    m.z.domain = pyo.Integers if where == "integer" else pyo.Reals
    if where in ("input", "output"):
        (m.s.inputs["a"] if where == "input" else m.s.outputs["z"]).bounds = (1, 0)
    if where == "row":
        m.low = pyo.Param(mutable=True, initialize=1.0)
        m.row = pyo.Constraint(expr=(m.low, m.s.inputs["a"], 0.5))
    results = solve(m, solver, load_solutions=False)
    assert results.solver.termination_condition == Ended.infeasible and not len(results.solution)


@pytest.mark.parametrize("domain", ["convex_hull", "clusters", "ellipsoid"])
@pytest.mark.parametrize("pinned", [False, True])
def test_an_input_held_outside_the_domain_is_said_before_any_step(domain, pinned):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.uniform(0, 1, 200), "b": rng.uniform(1, 2, 200)})
    m = with_block(small().fit_domains(data), domain=domain)
    m.goal = pyo.Objective(expr=m.s.outputs["x"])
    if pinned:
        m.measured = pyo.Constraint(expr=2 * m.s.inputs["a"] == 3.8)
    else:
        m.s.inputs["a"].fix(1.9)
    ended = solve(m, "tnn_local").solver
    assert ended.termination_condition == Ended.infeasible and ended.iterations == 0
    assert f"{domain!r} of s.domain" in ended.message and ("measured" in ended.message) == pinned


@pytest.mark.parametrize("seed", range(20))
def test_linear_rows_that_a_point_meets_are_never_refuted(seed):
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    units = 10.0 ** rng.integers(-6, 7, 6)
    point = rng.normal(size=6) * units
    ends = [(x if rng.random() < 0.4 else None, x if rng.random() < 0.2 else None) for x in point]
    m.x = pyo.Var(range(6), bounds=lambda _, k: ends[k])
    m.rows = pyo.ConstraintList()
    for weights in rng.normal(size=(8, 6)) / units * 10.0 ** rng.integers(-4, 5, (8, 1)):
        body, side = sum(w * m.x[k] for k, w in enumerate(weights)), weights @ point
        m.rows.add(body == side if rng.random() < 0.5 else body <= side)
    m.curved = pyo.Constraint(expr=pyo.exp(m.x[0] / units[0]) >= math.exp(point[0] / units[0]))
    assert nlp.NLP(read_model(m)).refute(1e-6, math.inf) is None
    m.beyond = pyo.Constraint(expr=body >= side + 1e-2 * max(1, abs(side)))
    assert "beyond" in nlp.NLP(read_model(m)).refute(1e-6, math.inf).message


def test_tnn_global_raises_what_goes_wrong_in_its_local_solver(monkeypatch):
    monkeypatch.delattr("pounce.Problem")
    with pytest.raises(AttributeError, match="Problem"):
        solve(design(), "tnn_global")


@pytest.mark.parametrize("name", SOLVERS)
def test_pyomos_current_interface_gives_the_legacy_ones_answer(name):
    m, twin = with_suffixes(design(False)), design(False)
    solver = CurrentFactory(name)
    results = solver.solve(m, load_solutions=False, time_limit=60)
    assert results.solution_status == SolutionStatus.optimal and m.a.value == 0.5
    results.solution_loader.load_solution()
    assert m.cost() == pytest.approx(solve(twin, name).problem.upper_bound, rel=2e-4)
    assert results.incumbent_objective == pytest.approx(m.cost(), abs=1e-5)
    assert bool(m.dual) == (name != "tnn_scip")
    m.never = pyo.Constraint(expr=m.a + m.b >= 9)
    with pytest.raises(NoOptimalSolutionError):
        solver.solve(m)
    results = solver.solve(m, raise_exception_on_nonoptimal_result=False)
    assert results.termination_condition == TerminationCondition.provenInfeasible


def test_options_of_one_call_do_not_outlast_it():
    solver = pyo.SolverFactory("tnn_local", tol=1e-7)
    ended = solver.solve(design(), options={"max_iter": 1}, timelimit=30).solver
    assert ended.termination_condition == Ended.maxIterations and solver.options == {"tol": 1e-7}
    pyo.assert_optimal_termination(solver.solve(design()))


def parabola():
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(bounds=(-3, 3), initialize=-0.2), pyo.Var(bounds=(-9, 9), initialize=0)
    m.off, m.unset = pyo.Param(initialize=0, mutable=True), pyo.Var(bounds=(0, 1))
    m.goal = pyo.Objective(expr=(m.x + 1) ** 2 + m.y)
    return m


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "side",
    [
        lambda m: m.x + m.off * m.unset,
        lambda m: m.x + m.off * pyo.log(m.unset),
        lambda m: m.x + m.off / m.unset,
        lambda m: pyo.Expr_if(m.zero >= 1, m.unset / m.zero, m.x),
        lambda m: m.single * m.x,
    ],
)
def test_a_term_that_is_switched_off_or_a_numpy_number_fails_no_good_point(side, solver):
    m = parabola()
    m.single, m.zero = pyo.Param(initialize=np.float32(1), mutable=True), pyo.Var()
    m.zero.fix(0)
    m.row = pyo.Constraint(expr=m.y == side(m))
    pyo.assert_optimal_termination(solve(m, solver))
    assert m.goal() == pytest.approx(-1.25, abs=1e-3)
    m.y.value += 0.01
    assert [violation.amount for violation in violations(m, 1e-4)] == pytest.approx([0.01], 1e-2)


@pytest.mark.parametrize(
    "side", [lambda x: pyo.Expr_if(x >= 1, pyo.log(x), 0), lambda x: 1 / (1 + pyo.exp(-1e3 * x))]
)
def test_an_undefined_branch_or_an_overflow_fails_no_good_point(side):
    m = parabola()
    m.row = pyo.Constraint(expr=m.y == side(m.x))
    pyo.assert_optimal_termination(solve(m, "tnn_local"))
    assert m.x.value == pytest.approx(-1, abs=1e-5)
    m.y.value = 1
    assert violations(m, 1e-4)[0].amount == pytest.approx(1)


def test_a_free_factor_of_zero_excuses_nothing():
    m = parabola()
    m.x.value = 0
    m.row = pyo.Constraint(expr=m.y == m.x * pyo.log(m.x))
    assert violations(m, 1e-4)[0].amount == math.inf


@pytest.mark.parametrize("big", [1e2, 1e6, 1e9])
def test_scips_tolerance_times_a_big_m_is_not_taken_for_an_optimum(big):
    def plant(big):
        m, units = pyo.ConcreteModel(), range(3)
        m.on = pyo.Var(units, domain=pyo.Binary)
        m.flow, m.cost = pyo.Var(units, bounds=(0, None)), pyo.Var(units, bounds=(0, None))
        m.rows = pyo.ConstraintList()
        for k in units:
            m.rows.add(m.flow[k] <= big * m.on[k])
            m.rows.add(m.cost[k] >= 0.05 * m.flow[k] ** 2 + 1 - big * (1 - m.on[k]))
        m.rows.add(sum(m.flow.values()) >= 7)
        m.goal = pyo.Objective(expr=sum((1 + k) * (m.flow[k] + m.on[k]) + m.cost[k] for k in units))
        return m

    results = solve(m := plant(big), "tnn_scip")
    assert all(var.value in (0, 1) for var in m.on.values())
    if big < 1e3 or pyo.check_optimal_termination(results):
        pyo.assert_optimal_termination(results)
        assert m.goal() == pytest.approx(7 + 1 + 0.05 * 49 + 1, abs=1e-3)
    assert not violations(m, 1e-4) or results.problem.upper_bound == math.inf


@pytest.mark.parametrize("case", ["face", "spare variable", "redundant rows", "big M"])
def test_an_optimum_that_is_not_unique_or_has_no_interior_has_multipliers(case):
    m = with_suffixes(pyo.ConcreteModel())
    m.x, m.y, m.z = (pyo.Var(bounds=(0, 10)) for _ in range(3))
    m.rows = pyo.ConstraintList()
    m.rows.add(m.x + 2 * m.y <= 4)
    m.goal = pyo.Objective(expr=m.x + (2 if case == "face" else 1) * m.y, sense=pyo.maximize)
    if case == "spare variable":
        m.rows.add(m.z >= m.x)
    elif case == "redundant rows":
        for row in (m.x == 1, m.y == 1, m.x + m.y == 2):
            m.rows.add(row)
    elif case == "big M":
        m.on = pyo.Var(domain=pyo.Binary)
        m.rows.add(m.x <= 10 * m.on)
        m.goal.expr -= 5 * m.on
    pyo.assert_optimal_termination(solve(m, "tnn_global"))
    assert len(m.dual) == len(m.rows) and max(map(abs, m.dual.values())) < 2
    for var in (m.x, m.y):
        prices = sum(m.dual[row] * differentiate(row.body, wrt=var) for row in m.rows.values())
        assert prices + m.rc[var] == pytest.approx(differentiate(m.goal.expr, wrt=var), abs=1e-6)
    assert all(abs(m.dual[row] * row.slack()) < 1e-6 for row in m.rows.values())


def test_a_point_that_can_be_improved_has_no_multipliers():
    m = parabola()
    m.row = pyo.Constraint(expr=m.y >= m.x)
    program = nlp.NLP(read_model(m))
    assert program.stationary(np.zeros(2), program.lower, program.upper, math.inf) is None
    found = program.stationary(np.full(2, -1.5), program.lower, program.upper, math.inf)
    assert abs(found.duals) == pytest.approx([1])


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_solve_keeps_the_users_suffixes_and_marks_what_it_did_not_set(solver):
    m, original = parabola(), pyo.SolverFactory(solver, writer_config={"linear_presolve": False})
    m.scaling_factor = pyo.Suffix(direction=pyo.Suffix.IMPORT_EXPORT)
    m.scaling_factor[m.x], m.unset.value, m.x.stale = 2.0, 0.5, True
    copy.deepcopy(original).solve(m, False, False, None, None, 1e30)
    assert m.x.stale and m.x.value == -0.2
    original.solve(m)
    assert m.scaling_factor[m.x] == 2 and m.unset.stale and not m.x.stale


def test_tnn_local_has_its_figures_when_it_never_starts():
    m = parabola()
    m.x.bounds = (2, 1)
    ended = solve(m, "tnn_local").solver
    assert (ended.iterations, ended.violation) == (0, math.inf)
