"""The solvers on blocks of equations. The reference is the same network as plain algebra."""

import numpy as np
import pyomo.environ as pyo
import pytest
from idaes.core.initialization import BlockTriangularizationInitializer
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from models import BOUNDS, FIRST, SECOND, needs_ipopt, solve, surrogate_of

from idaes_tnn import check_solution, compare_formulations, use_in_idaes
from idaes_tnn.graph import evaluate

needs_gurobi = pytest.mark.skipif(
    not pyo.SolverFactory("gurobi_direct_minlp").available(False), reason="gurobipy is absent"
)


def perceptron(activation):
    def network(b, x):
        return b.affine(b.elementwise(activation, b.affine(x, FIRST, [-1.5, -1.0, 0.9])), SECOND)

    return surrogate_of(network, BOUNDS, "xyz")


def attention():
    def network(b, x):
        rng = np.random.default_rng(3)
        tokens = b.reshape(b.affine(x, rng.normal(size=(6, 2)) / 3, rng.normal(size=6)), (2, 3))
        tokens = b.layer_norm(tokens, 1e-2)
        query = b.affine(b.gather(tokens, [[0, 1, 2]]), rng.normal(size=(3, 3)) / 2)
        return b.matmul(b.softmax(b.matmul(query, b.swap(tokens))), tokens)

    return surrogate_of(network, BOUNDS, "xyz")


def problem(surrogate, **options):
    m = pyo.ConcreteModel()
    m.s = SurrogateBlock()
    m.s.build_model(surrogate, **options)
    m.limit = pyo.Constraint(expr=m.s.inputs["a"] + m.s.inputs["b"] <= 3.5)
    m.cost = pyo.Objective(expr=m.s.outputs["y"] - m.s.outputs["x"] + 0.1 * m.s.inputs["a"])
    return m


def optimum(m, solver="tnn_global", **arguments):
    results = pyo.SolverFactory(solver).solve(m, **arguments)
    assert pyo.check_optimal_termination(results)
    return pyo.value(m.cost)


def worst_row(m):
    rows = m.component_data_objects(pyo.Constraint, active=True)
    return max(-min(row.lslack(), row.uslack()) for row in rows)


def values(m):
    return [var.value for var in m.component_data_objects(pyo.Var)]


def widest(m):
    """An inner variable that the optimum moves, with its values at the start and at the optimum."""
    solved = m.clone()
    optimum(solved)
    pairs = zip(*(x.s.equations.component_data_objects(pyo.Var) for x in (m, solved)))
    var, twin = max(
        (pair for pair in pairs if pair[0].is_continuous()),
        key=lambda pair: abs(pair[0].value - pair[1].value),
    )
    return var, var.value, twin.value


@pytest.mark.parametrize(
    ("network", "formulation", "solver"),
    [
        ("relu", "minlp", "tnn_global"),
        ("relu", "minlp", "tnn_scip"),
        ("relu", "minlp", "scip_direct"),
        ("relu", "minlp", "highs"),
        pytest.param("relu", "minlp", "gurobi_direct_minlp", marks=needs_gurobi),
        ("attention", "minlp", "tnn_global"),
        ("attention", "minlp", "tnn_scip"),
        pytest.param("attention", "minlp", "gurobi_direct_minlp", marks=needs_gurobi),
        ("attention", "full_space", "tnn_global"),
        ("attention", "full_space", "tnn_local"),
        ("attention", "full_space", "pounce"),
        pytest.param("attention", "full_space", "ipopt", marks=needs_ipopt),
    ],
)
def test_solvers_agree_with_the_certificate(network, formulation, solver):

    surrogate = attention() if network == "attention" else perceptron(network)
    m = problem(surrogate, formulation=formulation)
    assert optimum(m, solver) == pytest.approx(optimum(problem(surrogate)), rel=2e-4)
    assert check_solution(m, 1e-5).ok
    assert worst_row(m) < 1e-5


def test_scip_has_a_solution_before_its_first_node():
    m = problem(attention(), formulation="minlp")
    m.s.inputs["a"].value = -0.5  # The other variables are now out of date.
    m.on = pyo.Var(domain=pyo.Binary, initialize=1)  # This rules out a local solve.
    m.switch = pyo.Constraint(expr=m.s.inputs["a"] <= 2 * m.on)
    before = values(m)
    x, y, _ = evaluate(attention().graph, [[-0.5, 1.75]])[0]
    arguments = {"load_solutions": False, "options": {"limits/nodes": 0, "presolving/maxrounds": 0}}
    found = pyo.SolverFactory("tnn_scip").solve(m, **arguments)
    assert found.problem.upper_bound == pytest.approx(y - x - 0.05, abs=1e-9)
    assert values(m) == before
    assert not len(pyo.SolverFactory("scip_direct").solve(m, **arguments).solution)
    m.on.fix()
    improved = pyo.SolverFactory("tnn_scip").solve(m, **arguments)
    assert improved.problem.upper_bound < found.problem.upper_bound - 1e-3
    assert values(m) == before


def test_scip_says_when_the_start_is_infeasible(caplog):
    m = problem(perceptron("relu"), formulation="minlp")
    m.s.inputs["a"].value = 2.0
    m.on = pyo.Var(domain=pyo.Binary, initialize=1)  # So no local solve mends it.
    m.switch = pyo.Constraint(expr=m.s.inputs["a"] <= 2 * m.on)
    assert optimum(m, "tnn_scip") == pytest.approx(optimum(m.clone()), rel=2e-4)
    assert "start violates" in caplog.text


def test_scip_names_the_formulation_that_it_needs():
    with pytest.raises(ValueError, match="s is in reduced space.*formulation='minlp'"):
        pyo.SolverFactory("tnn_scip").solve(problem(perceptron("relu")))


def test_tnn_local_holds_our_binaries_and_refuses_the_users():
    m = problem(perceptron("relu"), formulation="minlp")
    m.s.inputs["a"].value, m.s.inputs["b"].value = 1.9, 0.6
    start = m.clone()
    start.s.equations.initialize()
    assert "Held" in solve(m).solver.message
    ours, theirs = (
        [v.value for v in x.component_data_objects(pyo.Var) if v.is_binary()] for x in (m, start)
    )
    assert ours == theirs and ours
    assert pyo.value(m.cost) < pyo.value(start.cost) and check_solution(m).ok
    m.on = pyo.Var(domain=pyo.Binary, initialize=1)
    m.switch = pyo.Constraint(expr=m.s.inputs["a"] <= 2 * m.on)
    with pytest.raises(ValueError, match="free integers: on"):
        solve(m)


@pytest.mark.parametrize("how", ["row", "bound", "fix"])
def test_what_the_user_says_of_an_inner_variable_counts(how):
    m = problem(perceptron("relu"), formulation="minlp")
    free = optimum(m.clone())
    var, start, end = widest(m)
    middle = (start + end) / 2
    if how == "row":
        m.inner = pyo.Constraint(expr=var == middle)
    elif how == "bound":
        (var.setub if end > start else var.setlb)(middle)
    else:
        var.fix(middle)
    expected = optimum(m.clone(), "highs")
    assert expected > free + 1e-3
    assert optimum(m) == pytest.approx(expected, rel=2e-4)
    assert worst_row(m) < 1e-6


def test_a_deactivated_row_is_not_enforced(caplog):
    m = problem(perceptron("relu"), formulation="minlp")
    free, y = optimum(m.clone()), m.s.outputs["y"]
    for row in m.s.equations.component_data_objects(pyo.Constraint):
        if any(var is y for var in pyo.expr.identify_variables(row.expr)):
            row.deactivate()
    y.bounds = (-20, 20)
    assert optimum(m) == pytest.approx(optimum(m.clone(), "highs"), rel=2e-4)
    assert pyo.value(m.cost) < free - 1 and "deactivated" in caplog.text


def test_a_deleted_row_is_noticed(caplog):
    m = problem(perceptron("relu"), formulation="minlp")
    del m.s.equations.output_rows["y"]
    m.s.outputs["y"].bounds = (-20, 20)
    assert optimum(m) == pytest.approx(optimum(m.clone(), "highs"), rel=2e-4)
    assert "deleted" in caplog.text


@pytest.mark.parametrize("by_hand", [False, True])
def test_relaxed_binaries_stay_relaxed(caplog, by_hand):
    m = problem(perceptron("relu"), formulation="minlp")
    m.cost.expr = -m.s.outputs["x"]
    whole = optimum(m.clone())
    for var in m.s.equations.binaries() * by_hand:
        var.domain = pyo.UnitInterval
    pyo.TransformationFactory("core.relax_integer_vars").apply_to(m)
    assert optimum(m.clone()) == pytest.approx(optimum(m, "highs"), rel=2e-4)
    assert pyo.value(m.cost) < whole - 0.1 and "is relaxed" in caplog.text


@pytest.mark.parametrize("solver", ["tnn_local", "tnn_global"])
def test_a_scaled_model_has_the_same_optimum(solver):
    m = problem(perceptron("silu"), formulation="full_space")
    expected = optimum(m.clone(), solver)
    m.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    m.scaling_factor[m.s.inputs["a"]], m.scaling_factor[m.s.outputs["y"]] = 0.5, 10.0
    scaler = pyo.TransformationFactory("core.scale_model")
    scaled = scaler.create_using(m)
    assert pyo.check_optimal_termination(pyo.SolverFactory(solver).solve(scaled))
    assert check_solution(scaled).ok
    scaler.propagate_solution(scaled, m)
    assert pyo.value(m.cost) == pytest.approx(expected, rel=2e-4)
    assert check_solution(m).ok


@pytest.mark.parametrize("solver", ["tnn_local", "tnn_global", "tnn_scip"])
def test_a_box_widened_after_the_build_is_refused(solver):
    m = problem(perceptron("relu"), formulation="minlp")
    m.s.inputs["b"].setub(9.0)
    with pytest.raises(RuntimeError, match="rebuild"):
        pyo.SolverFactory(solver).solve(m)


@pytest.mark.parametrize("solver", ["tnn_local", "tnn_global"])
def test_unloaded_results_hold_the_inner_values(solver, caplog):
    m = problem(attention(), formulation="full_space").clone()
    before = values(m)
    results = pyo.SolverFactory(solver).solve(m, load_solutions=False)
    assert values(m) == before and "as they stand" not in caplog.text
    m.solutions.load_from(results)
    assert values(m) != before and worst_row(m) < 1e-6


@pytest.mark.parametrize("solver", ["tnn_local", "tnn_global"])
def test_outputs_are_the_networks_where_gelu_is_approximated(solver, caplog):
    m = problem(perceptron("gelu"), formulation="full_space", gelu="tanh")
    optimum(m, solver)
    assert check_solution(m, 1e-8).ok and "as they stand" not in caplog.text
    assert 1e-6 < worst_row(m) < 2e-3


def test_a_chain_of_mixed_formulations_has_one_optimum():
    def chain(*formulations):
        m = problem(perceptron("relu"), formulation=formulations[0])
        m.t = SurrogateBlock()
        ends = [m.s.outputs["x"], m.s.inputs["b"]]
        m.t.build_model(perceptron("relu"), input_vars=ends, formulation=formulations[1])
        m.cost.expr += m.t.outputs["z"]
        return m

    expected = optimum(chain("minlp", "minlp"), "highs")
    assert optimum(chain("minlp", "minlp"), "tnn_scip") == pytest.approx(expected, rel=2e-4)
    for m in (chain("reduced_space", "minlp"), chain("minlp", "full_space")):
        assert optimum(m) == pytest.approx(expected, rel=2e-4)
        assert check_solution(m).ok and worst_row(m) < 1e-6


def test_the_block_triangular_initializer_solves_a_recycle():
    m = problem(perceptron("silu"), formulation="full_space")
    m.cost.deactivate()
    m.limit.deactivate()
    m.recycle = pyo.Constraint(expr=m.s.inputs["a"] == 0.2 + 0.1 * m.s.outputs["y"])
    m.s.inputs["b"].fix(1.0)
    with use_in_idaes():
        BlockTriangularizationInitializer().initialize(m)
    assert check_solution(m).ok and worst_row(m) < 1e-6


def test_the_comparison_has_a_row_for_each_configuration():
    def build(**options):
        return problem(perceptron("relu"), **options)

    table = compare_formulations(build, ["auto", "None", "Nome"], time_limit=30)
    assert list(table.status) == ["optimal", "optimal", "error"]
    good = table.iloc[:2]
    for column in ("objective", "bound"):
        assert list(good[column]) == pytest.approx([optimum(build())] * 2, rel=2e-4)
    assert good.solution_ok.all() and (good.binaries > 0).all() and (good.solve_seconds > 0).all()
    assert "Nome" in table.message["Nome"]
    reduced = compare_formulations(build, {"reduced": {}}, solver="tnn_global")
    assert reduced.loc["reduced", ["status", "variables", "rows"]].tolist() == ["optimal", 5, 4]
    with pytest.raises(ValueError, match="not available"):
        compare_formulations(build, solver="no_such_solver")


@pytest.mark.parametrize("relu", ["big_m", "partition", "complementarity", "relu_plus"])
def test_every_relu_formulation_is_solved_as_its_network(relu, caplog):
    def convex(b, x):
        return b.affine(b.elementwise("relu", b.affine(x, FIRST, [-1.5, -1, 0.9])), abs(SECOND))

    # The objective gains from a higher x, so the rows of ReLU+ alone would let it come out slack.
    surrogate = surrogate_of(convex, BOUNDS, "xyz")
    m = problem(surrogate, formulation="minlp", relu=relu)
    assert optimum(m) == pytest.approx(optimum(problem(surrogate)), rel=2e-4)
    solve(m)
    assert check_solution(m).ok and worst_row(m) < 1e-6
    assert "as they stand" not in caplog.text


def test_output_rows_get_the_multipliers_of_reduced_space():
    full, reduced = problem(attention(), formulation="full_space"), problem(attention())
    for m in (full, reduced):
        m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
        solve(m)
    expected = [reduced.dual[row] for row in reduced.s.network_rows.values()]
    assert [full.dual[row] for row in full.s.equations.output_rows.values()] == pytest.approx(
        expected
    )
    assert any(expected)


def test_fixed_inputs_are_a_forward_pass_whatever_the_binaries_held():
    m = problem(perceptron("relu"), formulation="minlp")
    m.s.inputs["a"].fix(-0.9)
    m.s.inputs["b"].fix(0.6)
    solve(m)
    assert check_solution(m, 1e-9).ok and worst_row(m) < 1e-9
