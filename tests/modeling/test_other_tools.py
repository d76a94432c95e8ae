"""Every other tool is right on a reduced-space block, or refuses it."""

import io

import pyomo.environ as pyo
import pytest
from idaes.core.initialization import BlockTriangularizationInitializer
from idaes.core.util import DiagnosticsToolbox, from_json, to_json
from idaes.core.util.model_statistics import degrees_of_freedom, large_residuals_set
from models import algebra, assert_on_network, design, needs_ipopt, solve, square, with_block
from pyomo.contrib.fbbt.fbbt import fbbt
from pyomo.core.expr.calculus.derivatives import differentiate
from pyomo.opt import WriterFactory
from pyomo.util.calc_var_value import calculate_variable_from_constraint

from idaes_tnn import use_in_idaes


def linear_but_for_the_network():
    m = with_block()
    m.s.outputs["x"].setub(100)
    m.goal = pyo.Objective(expr=m.s.outputs["x"], sense=pyo.maximize)
    return m


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("highs", "degree|nonlinear"),
        ("appsi_highs", "degree|nonlinear"),
        ("scip_direct", "ExternalFunction"),
    ],
)
def test_other_solvers_refuse(name, reason):
    with pytest.raises(Exception, match=reason):
        pyo.SolverFactory(name).solve(linear_but_for_the_network())


@pytest.mark.parametrize("name", ["pounce", pytest.param("ipopt", marks=needs_ipopt)])
def test_other_solvers_are_right_when_all_inputs_are_fixed(name):
    m = linear_but_for_the_network()
    m.s.inputs.fix(1.0)
    pyo.SolverFactory(name).solve(m)
    assert m.s.outputs["x"].value == pytest.approx(algebra(1, 1)[0])


@pytest.mark.parametrize("kind", ["nl_v1", "lp", "mps", "gams", "bar"])
def test_writers_refuse_and_touch_no_file(kind, tmp_path):
    (tmp_path / "earlier").write_text("kept")
    for name in ("earlier", "new"):
        with pytest.raises(ValueError, match="network of s .*formulation='full_space'.*tnn_local"):
            linear_but_for_the_network().write(str(tmp_path / name), format=kind)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


@pytest.mark.parametrize("kind", ["gams", "bar"])
def test_a_writer_that_is_called_directly_refuses(kind, tmp_path):
    with pytest.raises(ValueError, match="tnn_local"):
        WriterFactory(kind)(linear_but_for_the_network(), str(tmp_path / "m"), lambda _: True, {})


@pytest.mark.parametrize("kind", ["nl", "lp", "mps", "gams", "bar"])
def test_writers_write_the_value_at_fixed_inputs(kind, tmp_path):
    m = linear_but_for_the_network()
    m.s.inputs.fix(1.0)
    row = m.s.network_rows["x"].expr
    m.write(str(tmp_path / "model"), format=kind)
    text = (tmp_path / "model").read_text()
    assert "network(" not in text and str(algebra(1, 1)[0])[:10] in text
    assert m.s.network_rows["x"].expr is row


@pytest.mark.parametrize("kind", ["gams", "bar"])
def test_text_writers_still_write_the_users_own_calls(kind, tmp_path):
    m = design(network=False)
    m.s.deactivate()
    m.own = pyo.ExternalFunction(library="mine.so", function="own")
    m.call = pyo.Constraint(expr=m.own(m.a) <= 1)
    m.write(str(tmp_path / "model"), format=kind)
    assert "own(" in (tmp_path / "model").read_text()


def test_a_scaled_model_has_the_same_optimum():
    m, plain = design(), design(network=False)
    m.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    m.scaling_factor.update([(m.a, 10), (m.out["y"], 100), (m.s.network_rows["x"], 7)])
    scaling = pyo.TransformationFactory("core.scale_model")
    scaled = scaling.create_using(m)
    solve(scaled)
    scaling.propagate_solution(scaled, m)
    solve(plain)
    assert_on_network(m)
    assert m.cost() == pytest.approx(plain.cost(), rel=1e-6)


def test_aggregated_variables_reach_the_network():
    m = design()
    m.c = pyo.Var(initialize=1.0)
    m.same = pyo.Constraint(expr=m.c == m.b)
    expected = solve(m.clone()).problem.upper_bound
    aggregation = pyo.TransformationFactory("contrib.aggregate_vars")
    aggregation.apply_to(m)
    assert solve(m).problem.upper_bound == pytest.approx(expected, rel=1e-6)
    aggregation.update_variables(m)
    assert_on_network(m)


def test_fixed_variables_can_be_written_into_the_rows():
    m = square()
    for row in m.s.network_rows.values():
        row.set_value(pyo.expr.replace_expressions(row.expr, {id(m.b): 1.0}))
    solve(m)
    assert_on_network(m)


def test_statistics_and_diagnostics_see_the_rows():
    m = square()
    assert degrees_of_freedom(with_block()) == 2 and degrees_of_freedom(m) == 0
    assert m.s.network_rows["x"] in large_residuals_set(m)
    DiagnosticsToolbox(m).assert_no_structural_warnings()
    m.b.unfix()
    report = io.StringIO()
    DiagnosticsToolbox(m).report_structural_issues(report)
    assert "1 Degree of Freedom" in report.getvalue()


def test_the_block_triangular_initializer_closes_a_recycle():
    m = square()
    with use_in_idaes():
        BlockTriangularizationInitializer().initialize(m)
    assert_on_network(m)
    assert m.a.value == pytest.approx(0.2 + 0.5 * m.out["y"].value)


def test_state_survives_json():
    m, fresh = design(), design()
    solve(m)
    from_json(fresh, sd=to_json(m, return_dict=True))
    assert fresh.a.value == m.a.value
    assert_on_network(fresh)


def test_a_row_can_be_solved_for_an_input():
    m = design()
    m.out["y"].value = algebra(0.8, 1.0)[1]
    calculate_variable_from_constraint(m.a, m.s.network_rows["y"])
    assert algebra(m.a.value, 1.0)[1] == pytest.approx(m.out["y"].value)


def test_bounds_tightening_cuts_nothing_off():
    m = design()
    expected = solve(m.clone()).problem.upper_bound
    fbbt(m)
    assert solve(m).problem.upper_bound == pytest.approx(expected, rel=1e-6)


def test_derivatives_are_those_of_the_algebra():
    m = design()

    def by_sympy(expression):
        return differentiate(expression, wrt_list=[m.a, m.b], mode="sympy")

    slopes = by_sympy(algebra(m.a, m.b)[1])
    ours = differentiate(m.s.network_rows["y"].body, wrt_list=[m.a, m.b])
    assert ours == pytest.approx([-pyo.value(slope) for slope in slopes])
    (aa, ab), (_, bb) = (map(pyo.value, by_sympy(slope)) for slope in slopes)
    assert m.s.network.evaluate_fgh([m.a, m.b, 1])[2] == pytest.approx([aa, ab, bb, 0, 0, 0])
