"""The user's own Python functions, against the same models written as algebra."""

import math

import pyomo.environ as pyo
import pytest
from models import assert_on_network, design, solve


def rate(t, kind, c):
    return {"first": 1, "second": 2}[kind] * math.log(c) * math.exp(t / 2)


def gradient(arguments, fixed):
    t, kind, c = arguments
    return [rate(*arguments) / 2, 0.0, rate(t, kind, math.e) / c]


def hessian(arguments, fixed):
    (by_t, _, by_c), c = gradient(arguments, fixed), arguments[2]
    return [by_t / 2, 0.0, 0.0, by_c / 2, 0.0, -by_c / c]


def fgh(arguments, order, fixed):
    derivatives = (f(arguments, fixed) if order > k else None for k, f in enumerate(ORDERS))
    return rate(*arguments), *derivatives


ORDERS = gradient, hessian
GIVEN = {
    "hessian": {"function": rate, "gradient": gradient, "hessian": hessian},
    "gradient": {"function": rate, "gradient": gradient},
    "fgh": {"fgh": fgh},
}


def model(given):
    m = design()
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    if given is None:
        f = lambda t, kind, c: rate(0, kind, math.e) * pyo.log(c) * pyo.exp(t / 2)  # noqa: E731
    else:
        f = m.f = pyo.ExternalFunction(**GIVEN[given])
    m.held = pyo.Var(initialize=3.0)
    m.held.fix()
    m.shared = pyo.Expression(expr=f(m.out["x"], "second", m.w + m.b**2))
    m.most = pyo.Constraint(expr=m.shared + f(m.held, "first", m.held) <= 7)
    m.cost.expr += (m.shared - 3) ** 2 + 0.1 * f(f(m.b, "first", m.b), "first", m.held)
    return m


@pytest.mark.parametrize("given", GIVEN)
def test_the_optimum_and_its_duals_are_the_algebras(given):
    m, twin = model(given), model(None)
    steps = [solve(x).solver.iterations for x in (m, twin)]
    assert_on_network(m)
    figures = [[x.cost(), x.a.value, x.b.value, x.dual[x.most], x.dual[x.limit]] for x in (m, twin)]
    assert figures[0] == pytest.approx(figures[1], abs=1e-6) and abs(figures[0][3]) > 0.1
    assert steps[0] <= 2 * steps[1]


def test_a_step_outside_the_functions_domain_is_taken_back():
    m = pyo.ConcreteModel()
    m.c, m.f = pyo.Var(initialize=20.0), pyo.ExternalFunction(**GIVEN["hessian"])
    m.row = pyo.Constraint(expr=m.f(0, "first", m.c) == -2)
    solve(m)
    assert m.c.value == pytest.approx(math.exp(-2))


def test_any_other_error_in_the_function_reaches_the_user():
    m = pyo.ConcreteModel()
    m.c, m.f = pyo.Var(initialize=2.0), pyo.ExternalFunction(**GIVEN["hessian"])
    m.row = pyo.Constraint(expr=m.f(0, "third", m.c) == 1)
    with pytest.raises(KeyError, match="third"):
        solve(m)
