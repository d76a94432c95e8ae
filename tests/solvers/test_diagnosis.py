"""When the gap stays open, the message names what holds it."""

import pyomo.environ as pyo
import pytest
from searches import add_block, network, solve

from idaes_tnn.search.tree import Search


@pytest.fixture
def after_six_nodes(monkeypatch):
    """Every solve is interrupted there, whatever the clock says."""
    step = Search._step

    def counted(search):
        step(search)
        if search.nodes >= 6:
            getattr(search._limits, "_solve", search._limits).interrupted = True

    monkeypatch.setattr(Search, "_step", counted)


def test_a_wavy_network_is_named_with_its_input_and_a_mild_one_is_not(after_six_nodes):
    m = pyo.ConcreteModel()
    a, b, y, _ = add_block(m, "wavy", network(1, pitch=6.0))
    c, d, z, _ = add_block(m, "mild", network(2, pitch=0.01))
    a.fix(0.3), d.fix(0.1)
    m.link, m.goal = pyo.Constraint(expr=b == c), pyo.Objective(expr=y + 1e-3 * z)
    message = solve(m, rel_gap=0).solver.message
    assert "the network of 'wavy', mostly through its inputs 'b'." in message
    assert "certifiable=True" in message and "mild" not in message


@pytest.mark.parametrize("copies", [0, 30], ids=["as read", "presolved"])
def test_a_term_is_named_by_its_row_and_the_variables_under_it(after_six_nodes, copies):
    m = pyo.ConcreteModel()
    m.x, m.y, m.calm = (pyo.Var(bounds=(-9, 9)) for _ in range(3))
    m.level, m.unused = pyo.Var(bounds=(-99, 99)), pyo.Var(range(copies))
    m.defined = pyo.Constraint(range(copies), rule=lambda m, k: m.unused[k] == m.calm ** (k + 3))
    m.gentle = pyo.Constraint(expr=m.level >= 1e-6 * m.calm**2 - m.x - 90)
    m.ripple = pyo.Constraint(
        expr=m.level >= pyo.sin(9 * m.x + m.y) * pyo.cos(m.x - 7 * m.y) + m.x * m.y / 99
    )
    m.goal = pyo.Objective(expr=m.level)
    message = solve(m, rel_gap=0).solver.message
    assert all(name in message for name in ("nonlinear terms of", "'x'", "'y'", "in 'ripple'")), (
        message
    )
    assert "calm" not in message and "gentle" not in message


def test_the_unbounded_variable_of_a_nonlinear_term_is_named(after_six_nodes):
    m = pyo.ConcreteModel()
    m.x, m.endless, m.spare = pyo.Var(bounds=(-1, 1)), pyo.Var(), pyo.Var()
    m.row = pyo.Constraint(expr=m.spare >= m.x)
    m.goal = pyo.Objective(expr=(2 * m.endless + m.x) ** 3 * pyo.sin(m.endless))
    assert "Bound 'endless', for which" in solve(m).solver.message


def test_a_closed_gap_needs_no_explanation():
    m = pyo.ConcreteModel()
    m.x = pyo.Var(bounds=(-9, 9))
    m.goal = pyo.Objective(expr=m.x * pyo.sin(m.x))
    assert solve(m).solver.message == "Certified: the gap is closed."
