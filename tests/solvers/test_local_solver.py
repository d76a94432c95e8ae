import signal

import numpy as np
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from models import (
    algebra,
    assert_on_network,
    design,
    needs_ipopt,
    small,
    solve,
    square,
    surrogate_of,
    with_block,
)
from pyomo.contrib.pynumero.interfaces.external_grey_box import ExternalGreyBoxBlock
from pyomo.gdp import Disjunction
from scipy.optimize import linprog

from idaes_tnn import check_solution
from idaes_tnn.solvers.nlp import NLP
from idaes_tnn.solvers.problem import read_model
from idaes_tnn.solvers.rows import NetworkRows

Ended = pyo.TerminationCondition


def attempt(m, **arguments):
    return pyo.SolverFactory("tnn_local").solve(m, **arguments).solver


@needs_ipopt
@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
@pytest.mark.parametrize("scaled", [False, True])
def test_points_and_multipliers_are_ipopts(sense, scaled):
    ours, theirs = design(True, sense), design(False, sense)
    for m in (ours, theirs):
        m.b.setub(1.5)
        for name in ("dual", "ipopt_zL_out", "ipopt_zU_out"):
            m.add_component(name, pyo.Suffix(direction=pyo.Suffix.IMPORT))
    if scaled:
        ours.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
        ours.scaling_factor.update([(ours.w, 10), (ours.limit, 0.1), (ours.cost, 5)])
    solve(ours)
    pyo.assert_optimal_termination(pyo.SolverFactory("ipopt").solve(theirs))

    def figures(m):
        duals = [m.dual[row] for row in (m.limit, *m.s.network_rows.values())]
        return [m.a.value, m.b.value, m.cost(), *duals, m.ipopt_zL_out[m.w], m.ipopt_zU_out[m.b]]

    assert figures(ours) == pytest.approx(figures(theirs), abs=1e-6)


def test_exact_hessians_converge_as_fast_as_the_algebra_and_quietly(capfd):
    ours, theirs = solve(design()), solve(design(network=False))
    assert ours.problem.upper_bound == pytest.approx(theirs.problem.upper_bound, rel=1e-7)
    assert ours.problem.lower_bound == -np.inf
    assert ours.solver.iterations <= theirs.solver.iterations + 3
    assert capfd.readouterr() == ("", "")


def test_one_variable_may_feed_two_inputs():
    rows = NetworkRows(small().graph, np.array([0, 0]), np.array([1, 2, 3]), np.ones(4, bool))
    curvature = rows.hessian(np.array([0.7, 0, 0, 0]), np.array([1.0, 0, 0]), 1.0).sum()
    low, mid, high = (algebra(t, t)[0] for t in (0.699, 0.7, 0.701))
    assert -curvature == pytest.approx((low - 2 * mid + high) / 1e-6, rel=1e-4)
    m = pyo.ConcreteModel()
    m.t, m.s = pyo.Var(), SurrogateBlock()
    m.s.build_model(small(), input_vars=[m.t, m.t])
    m.s.outputs["x"].fix(mid)
    solve(m)
    assert algebra(m.t.value, m.t.value)[0] == pytest.approx(mid)


def test_square_problems_and_sub_blocks():
    m = square()
    m.a.fix(0.3)
    solve(m.s)
    assert_on_network(m)
    assert m.w.value == 1.0
    m.a.unfix()
    solve(m)
    assert_on_network(m)
    assert m.w.value == pytest.approx(2 + m.out["z"].value)


def test_with_nothing_free_the_rows_are_still_checked():
    solve(pyo.ConcreteModel())
    m = with_block()
    m.s.inputs.fix()
    m.s.outputs.fix()
    solve(m)
    m.s.outputs["y"].fix(5)
    ended = attempt(m)
    assert ended.termination_condition == Ended.infeasible and "outputs[y]" in ended.message


def test_a_violated_constant_row_is_infeasible():
    m = design()
    m.b.fix(1)
    m.never = pyo.Constraint(expr=m.b >= 1.5)
    ended = attempt(m)
    assert ended.termination_condition == Ended.infeasible and "never" in ended.message


def test_reversed_bounds_are_named_and_load_nothing():
    m = design()
    m.w.setub(0)
    assert "bounds of w are reversed" in attempt(m).message and m.w.value == 1.0


def test_an_unreachable_output_is_infeasible():
    m = with_block()
    m.s.outputs["x"].setlb(10)
    assert attempt(m).termination_condition == Ended.infeasible


def test_too_many_equations_are_named_as_such():
    m = square()
    m.w.fix()
    assert "more equations" in attempt(m).message


@pytest.mark.parametrize(("fixed", "units"), [(3.5, False), (2e5, True)])
def test_an_input_fixed_out_of_range_is_named_and_not_infeasible(fixed, units, caplog):
    m = design()
    m.limit.deactivate()
    m.b.fix(fixed)
    message = solve(m).solver.message
    assert "b is fixed at" in caplog.text and ("units error" in message) == units
    assert m.b.bounds == (0.5, 3.0)
    assert_on_network(m)


def test_a_long_chain_of_indexed_blocks():
    m, surrogate = pyo.ConcreteModel(), small()
    m.state, m.u = pyo.Var(range(101), initialize=0.0), pyo.Var(range(100))
    m.rest, m.s = pyo.Var(range(100), [0, 1]), SurrogateBlock(range(100))
    for k in m.s:
        outputs = [m.rest[k, 0], m.state[k + 1], m.rest[k, 1]]
        m.s[k].build_model(surrogate, input_vars=[m.state[k], m.u[k]], output_vars=outputs)
    m.state[0].fix(0.2)
    m.goal = pyo.Objective(expr=sum((m.state[k + 1] - 1.3) ** 2 for k in m.s))
    solve(m)
    assert m.state[100].value == pytest.approx(1.3, abs=1e-4) and check_solution(m).ok


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kink", ["relu", "max"])
def test_an_optimum_on_kinks_is_the_linear_programs(kink, seed):
    rng = np.random.default_rng(seed)
    weight, bias = rng.normal(size=(12, 3)), rng.normal(size=12)

    def network(b, x):
        lines = b.affine(x, weight, bias)
        return b.max(lines) if kink == "max" else b.sum(b.elementwise("relu", lines), 0)

    m = with_block(surrogate_of(network, dict.fromkeys("abc", (-3, 3))))
    m.goal = pyo.Objective(expr=m.s.outputs["y"])
    solve(m)
    above, floor = (np.ones((12, 1)), None) if kink == "max" else (np.eye(12), 0)
    n = above.shape[1]
    bounds = [(-3, 3)] * 3 + [(floor, None)] * n
    exact = linprog([0] * 3 + [1] * n, np.hstack([weight, -above]), -bias, bounds=bounds)
    assert m.goal() == pytest.approx(exact.fun, abs=1e-6) and check_solution(m).ok


def test_pascals_beside_a_tiny_objective():
    bowl = surrogate_of(
        lambda b, x: b.elementwise("square", b.scale(x, 1e-6, -6.0)), {"P": (1e6, 9e6)}
    )
    m = with_block(bowl)
    m.goal = pyo.Objective(expr=1e-4 * (1 + m.s.outputs["y"]))
    solve(m)
    assert m.s.inputs["P"].value == pytest.approx(6e6, rel=1e-7)


def test_nan_is_stepped_back_from_and_named_at_the_start():
    m = with_block(surrogate_of(lambda b, x: b.elementwise("log", x), {"a": (-50, 90)}))
    m.s.outputs["y"].fix(-2)
    solve(m)
    assert m.s.inputs["a"].value == pytest.approx(np.exp(-2))
    m.s.inputs["a"].value = -1
    ended = attempt(m)
    assert ended.termination_condition == Ended.error and "outputs[y]" in ended.message
    assert m.s.inputs["a"].value == -1


def test_limits_are_reported():
    assert attempt(design(), timelimit=0).termination_condition == Ended.maxTimeLimit
    ended = attempt(design(), options={"max_iter": 1})
    assert ended.termination_condition == Ended.maxIterations


def test_ctrl_c_interrupts_and_leaves_the_model(monkeypatch):
    hessian = NetworkRows.hessian
    monkeypatch.setattr(
        NetworkRows, "hessian", lambda *args: signal.raise_signal(signal.SIGINT) or hessian(*args)
    )
    m = design()
    with pytest.raises(KeyboardInterrupt):
        attempt(m)
    assert m.a.value == 0.5 and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ipopts_options_are_taken_in_any_type(capfd):
    options = {"tol": "1e-7", "max_iter": 1e2, "max_cpu_time": 60, "linear_solver": "mumps"}
    options |= {"ma27_pivtol": 0.1, "OF_mu_strategy": "adaptive", "halt_on_ampl_error": "yes"}
    solve(design(), options=options | {"nlp_scaling_method": "user-scaling"})
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"options": {"max_itr": 5}}, "mean 'max_iter'"),
        ({"options": {"tol": -1}}, "tol cannot be"),
        ({"options": {"time_limit": "soon"}}, "takes a number"),
        ({"teee": True}, "mean 'tee'"),
    ],
)
def test_wrong_options_are_refused(arguments, reason):
    with pytest.raises(ValueError, match=reason):
        attempt(design(), **arguments)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda m: setattr(m.w, "domain", pyo.Integers), "free integers: w"),
        (lambda m: m.deactivate(), "is deactivated"),
        (lambda m: m.a.fix(None), "a is fixed at None"),
        (lambda m: setattr(m, "other", pyo.Objective(expr=m.a)), "several active"),
        (lambda m: setattr(m, "either", Disjunction(expr=[[m.a <= 0], [m.a >= 1]])), "Disjunct"),
        (lambda m: setattr(m, "set", pyo.SOSConstraint(var=m.out, sos=1)), "SOSConstraint"),
        (lambda m: setattr(m, "grey", ExternalGreyBoxBlock()), "ExternalGreyBoxBlock"),
        (
            lambda m: (setattr(m, "f", pyo.ExternalFunction(abs)), m.cost.set_value(m.f(m.a))),
            "f is written in Python and has no derivatives",
        ),
    ],
)
def test_what_it_cannot_solve_is_refused(change, reason):
    m = design()
    change(m)
    with pytest.raises(ValueError, match=reason):
        attempt(m)


def test_results_can_be_loaded_later_and_logged(tmp_path, capfd):
    m = design()
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    results = solve(m, load_solutions=False, tee=True, logfile=tmp_path / "log")
    assert m.a.value == 0.5
    m.solutions.load_from(results)
    assert_on_network(m)
    assert m.dual[m.limit] < 0
    assert "succeeded" in capfd.readouterr().out and "succeeded" in (tmp_path / "log").read_text()


def test_a_program_is_solved_again_within_other_bounds():
    m = design()
    nlp = NLP(read_model(m))
    lower, upper = nlp.lower.copy(), nlp.upper.copy()
    lower[nlp.index[m.b]] = upper[nlp.index[m.b]] = 0.75
    free, held = nlp.solve(), nlp.solve(lower=lower, upper=upper)
    assert m.b.value == 1.0 and free.objective < held.objective and held.violation < 1e-7
    m.b.fix(0.75)
    assert held.objective == pytest.approx(solve(m).problem.upper_bound)
