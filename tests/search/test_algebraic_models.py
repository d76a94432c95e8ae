"""tnn_global on models with no surrogate, against SCIP and known answers."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.gdp import Disjunction

import idaes_tnn  # noqa: F401


def solve(model, **options):
    return pyo.SolverFactory("tnn_global").solve(model, options={"time_limit": 60, **options})


def ending(results):
    return str(results.solver.termination_condition)


def plane(x=(-3, 3), y=(-2, 2)):
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(bounds=x), pyo.Var(bounds=y)
    return m


def camel():
    m = plane()
    x, y = m.x, m.y
    m.goal = pyo.Objective(expr=(4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y + 4 * (y**2 - 1) * y**2)
    return m


def random_minlp(seed):
    rng = np.random.default_rng(seed)
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(3), bounds=(-2, 2))
    m.k = pyo.Var(domain=pyo.Integers, bounds=(-2, 3))
    variables = [*m.x.values(), m.k]
    shapes = [
        lambda a, b: a * b,
        lambda a, b: (a - b / 2) ** 2,
        lambda a, b: a**3 / 4,
        lambda a, b: pyo.exp(a * b / 4),
        lambda a, b: pyo.log(a + 2.5) * b,
        lambda a, b: a / (b + 3),
        lambda a, b: pyo.sqrt(a + b + 4.5),
    ]

    def expression():
        return sum(
            float(rng.normal()) * shapes[rng.integers(7)](variables[i], variables[j])
            for i, j in (rng.permutation(4)[:2] for _ in range(4))
        )

    m.limit = pyo.Constraint(expr=expression() <= -1)
    m.balance = pyo.Constraint(expr=expression() == 1)
    m.goal = pyo.Objective(expr=expression(), sense=(-1) ** seed)
    return m


@pytest.mark.parametrize("seed", range(10))
def test_random_minlps_agree_with_scip(seed):
    m, peer = random_minlp(seed), random_minlp(seed)
    results = solve(m)
    theirs = pyo.SolverFactory("scip_direct").solve(peer, load_solutions=False)
    assert ending(results) == ending(theirs)
    if ending(results) == "optimal":
        best = theirs.problem.lower_bound
        assert results.problem.lower_bound - 2e-5 <= best <= results.problem.upper_bound + 2e-5
        assert pyo.value(m.goal) == pytest.approx(best, rel=1e-4, abs=2e-5)
        assert min(m.limit.uslack(), -abs(m.balance.slack())) >= -1.1e-8
        assert m.k.value is None or m.k.value == round(m.k.value)


def test_six_hump_camel_has_its_published_minimum(capsys):
    results = pyo.SolverFactory("tnn_global").solve(camel(), tee=True)
    assert results.problem.lower_bound <= -1.0316284534898 <= results.problem.upper_bound + 1e-12
    assert results.problem.upper_bound - results.problem.lower_bound <= 1.032e-4
    assert results.solver.rigorous and results.solver.nodes > 0
    assert {"incumbent", "bound", "gap", "boxes"} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize("unit", [6e23, 1e-30])
def test_a_power_whose_factor_no_float_holds(unit):
    m = plane((0, unit))
    m.goal = pyo.Objective(expr=(m.x / unit) ** 14 - 2 * m.x / unit)
    results, best = solve(m), 7 ** (-14 / 13) - 2 * 7 ** (-1 / 13)
    assert ending(results) == "optimal"
    assert results.problem.lower_bound <= best <= results.problem.lower_bound + 1e-3


def test_a_coefficient_that_underflows_is_not_dropped():
    m = plane((0, 1e21))
    m.goal = pyo.Objective(expr=1e-64 * (m.x / 1e17) ** 16, sense=pyo.maximize)
    assert solve(m, time_limit=0.5).problem.upper_bound >= 0.999


@pytest.mark.parametrize("most", [1e7, None])
def test_a_tiny_coefficient_is_not_dropped(most):
    m = plane((0, most), (None, None))
    m.limit = pyo.Constraint(expr=m.y <= 5e-10 * m.x)
    m.goal = pyo.Objective(expr=m.y, sense=pyo.maximize)
    results = solve(m)
    assert results.problem.upper_bound >= (0.005 if most else math.inf)
    assert (ending(results) == "optimal") == bool(most)


def test_rounded_coefficients_do_not_cut_off_the_only_point():
    m = plane((0, 10), (1, 1))
    m.x.domain = pyo.Integers
    m.p = pyo.Param(initialize=49.0, mutable=True)
    m.row = pyo.Constraint(expr=(m.x + 1e16 * m.y - 1e16 * m.y) / m.p * m.p == 3 * m.y)
    assert ending(solve(m)) == "optimal" and m.x.value == 3


def test_fractions_that_sum_to_one_only_up_to_rounding_cut_nothing_off():
    m = plane((1, 2), (0, 1))
    m.share = pyo.Var(range(3), initialize=dict(enumerate([0.1, 0.2, 0.7])))
    m.share.fix()
    m.balance = pyo.Constraint(expr=sum(m.x * share for share in m.share.values()) == m.x)
    m.limit = pyo.Constraint(expr=m.y + m.share[0] + m.share[1] <= 0.3)
    m.goal = pyo.Objective(expr=m.x + m.y, sense=pyo.maximize)
    assert ending(solve(m)) == "optimal" and m.x.value == pytest.approx(2, rel=1e-4)


def test_unbounded_variables_can_make_a_proof_not_rigorous():
    m = plane((None, None), (None, None))
    m.w = pyo.Var()
    m.rows = pyo.ConstraintList(rule=[m.x + 0.3 * (m.y - m.w) >= 1, m.x - m.y + m.w >= 1])
    m.goal = pyo.Objective(expr=m.x)
    results = solve(m)
    assert ending(results) == "optimal" and m.x.value == pytest.approx(1, abs=1e-4)
    assert not results.solver.rigorous and "tolerances" in results.solver.message


def test_infeasibility_is_proved_and_leaves_the_model_alone():
    m = plane()
    m.x.value = 0.25
    m.rows = pyo.ConstraintList(rule=[m.x**2 + m.y**2 <= 1, m.x * m.y >= 0.501])
    assert ending(solve(m)) == "infeasible"
    assert (m.x.value, m.y.value, m.x.bounds) == (0.25, None, (-3, 3))
    m.x.fix(), m.y.fix(0)
    assert "rows[2]" in solve(m).solver.message


def test_an_empty_model_is_solved():
    assert ending(solve(pyo.ConcreteModel())) == "optimal"


def test_a_gap_that_cannot_close_is_not_called_optimal():
    m = plane()
    m.goal = pyo.Objective(expr=pyo.exp(m.x) - 2 * m.x)
    results = solve(m, rel_gap=0, abs_gap=0, time_limit=0.5)
    assert ending(results) in ("minStepLength", "maxTimeLimit")
    assert results.problem.lower_bound < 2 - 2 * math.log(2)


def test_a_pole_stops_the_search():
    m = plane()
    m.goal = pyo.Objective(expr=1 / m.x)
    results = solve(m)
    assert ending(results) == "minStepLength" and results.problem.lower_bound < -1e12


@pytest.mark.parametrize(
    "component, words",
    [
        (lambda m: pyo.Constraint(expr=pyo.Expr_if(m.x >= 0, m.x, m.y) <= 1), "Expr_if"),
        (lambda m: pyo.Constraint(expr=pyo.floor(m.x) <= 1), "floor"),
        (lambda m: pyo.Constraint(expr=m.x**m.y <= 1), "positive"),
        (lambda m: pyo.Constraint(expr=m.f(m.x) <= 1), "ExternalFunction"),
        (lambda m: pyo.Constraint(expr=m.unset * m.x <= 1), "unset"),
        (lambda m: pyo.Objective(expr=m.x), "several"),
        (lambda m: pyo.SOSConstraint(var=m.many, sos=1), "SOS"),
        (lambda m: pyo.LogicalConstraint(expr=m.flag.implies(m.flag)), "Logical"),
        (lambda m: Disjunction(expr=[[m.x <= 0], [m.y <= 0]]), "Disjunct"),
    ],
)
def test_what_cannot_be_certified_is_refused_by_name(component, words):
    m = camel()
    m.f, m.flag, m.many = pyo.ExternalFunction(math.erf), pyo.BooleanVar(), pyo.Var([1, 2])
    m.unset = pyo.Var()
    m.unset.fixed = True
    m.culprit = component(m)
    with pytest.raises(ValueError, match=words) as refusal:
        solve(m)
    assert "culprit" in str(refusal.value)


@pytest.mark.parametrize(
    "option", [{"relgap": 1}, {"rel_gap": -1}, {"threads": 0}, {"threads": 1.5}, {"executor": 2}]
)
def test_bad_options_are_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        solve(camel(), **option)


def test_asinh_is_accurate_far_below_zero():
    m = plane(x=(-1e8, -1e6))
    m.row = pyo.Constraint(expr=pyo.asinh(m.x) >= -17.3)
    m.goal = pyo.Objective(expr=m.x)
    assert ending(solve(m, time_limit=10)) == "optimal"
    assert m.x.value == pytest.approx(math.sinh(-17.3), rel=1e-4) and m.row.slack() > -1.1e-8
