"""The translation to SCIP, against Pyomo's own evaluation of each expression."""

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.core.expr.numeric_expr import MaxExpression, MinExpression

UNARY = [abs, pyo.exp, pyo.log, pyo.log10, pyo.sqrt, pyo.sin, pyo.cos, pyo.tan, pyo.sinh]
UNARY += [pyo.cosh, pyo.tanh, pyo.asinh, pyo.atanh]
EXPRESSIONS = [
    *(lambda m, f=f: f(m.x) for f in UNARY),
    lambda m: pyo.acosh(m.x + 1),
    lambda m: abs(m.x - 2) + abs(m.p) + abs(m.held),
    lambda m: m.x**m.p + m.x**m.held + m.x**0,
    lambda m: 2**m.x + m.x**m.x,
    lambda m: np.float64(3) / m.x - m.x / m.p * pyo.units.m,
    lambda m: MaxExpression((m.x, 1 - m.x, 0.1)) - 3 * MinExpression((m.x, m.p)),
    lambda m: pyo.Expr_if(m.p >= 0, pyo.floor(m.x), m.x**2) + pyo.asin(m.p / 9),
    lambda m: m.named * m.named - m.named,
]


def model():
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(bounds=(0.2, 0.8)), pyo.Var(bounds=(-900, 900))
    m.p, m.held = pyo.Param(mutable=True, initialize=-1.5), pyo.Var(initialize=-2.0)
    m.held.fix()
    m.named = pyo.Expression(expr=m.x + 7)
    return m


def solve(m):
    pyo.assert_optimal_termination(pyo.SolverFactory("tnn_scip").solve(m))


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expressions_keep_their_value(expression):
    m = model()
    m.at, m.row = pyo.Constraint(expr=m.x == 0.3), pyo.Constraint(expr=m.y == expression(m))
    solve(m)
    assert m.y.value == pytest.approx(pyo.value(expression(m)), abs=1e-5)


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
@pytest.mark.parametrize(
    "body",
    [
        lambda m: m.y - 273.15,
        lambda m: m.y + 100 * m.held + m.p,
        lambda m: 3 * (m.y - m.named),
        lambda m: (m.y + 9) * m.named,
        lambda m: m.y + pyo.exp(m.x) - 50,
    ],
)
def test_a_two_sided_row_keeps_its_constant(body, sense):
    m = model()
    m.window = pyo.Constraint(expr=(200 + m.p, body(m), 250))
    m.goal = pyo.Objective(expr=m.y, sense=sense)
    solve(m)
    assert m.window() == pytest.approx(198.5 if sense == pyo.minimize else 250, abs=1e-3)


def test_special_ordered_sets_and_rows_of_constants():
    m = model()
    m.z = pyo.Var(range(3), bounds=(0, 1))
    m.one = pyo.SOSConstraint(var=m.z, sos=1)
    m.true = pyo.Constraint(expr=m.held <= m.p)
    m.goal = pyo.Objective(expr=sum((k + 1) * m.z[k] for k in m.z), sense=pyo.maximize)
    solve(m)
    assert m.goal() == pytest.approx(3)
    m.held.fix(0)
    ended = pyo.SolverFactory("tnn_scip").solve(m, load_solutions=False).solver
    assert ended.termination_condition == pyo.TerminationCondition.infeasible


@pytest.mark.parametrize("expression", [lambda m: pyo.atan(m.x), lambda m: m.y**m.x])
def test_what_scip_lacks_is_refused_by_the_rows_name(expression):
    m = model()
    m.odd = pyo.Constraint(expr=m.y == expression(m))
    with pytest.raises(ValueError, match="cannot take odd"):
        solve(m)
