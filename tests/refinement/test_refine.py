"""``refine`` on a stirred tank, against SLSQP on first principles."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from scipy.optimize import brentq, minimize
from scipy.stats import qmc

from idaes_tnn import TransformerSurrogate, TransformerTrainer, check_solution, refine
from idaes_tnn.refinement import loop

BOUNDS = {"T": (300.0, 380.0), "hours": (0.2, 2.0)}
LOWER, UPPER = np.array(list(BOUNDS.values())).T
WASTE = 0.08


def tank(temperature, hours):
    first, second = hours * np.exp(9 - 3000 / temperature), hours * np.exp(13 - 5000 / temperature)
    b = first / (1 + first) / (1 + second)
    return {"B": b, "C": b * second}


def simulate(inputs):
    return pd.DataFrame(tank(inputs["T"], inputs["hours"]))


def build(surrogate, waste=WASTE, **options):
    m = pyo.ConcreteModel()
    m.tank = SurrogateBlock()
    m.tank.build_model(surrogate, **options)
    m.waste = pyo.Constraint(expr=m.tank.outputs["C"] <= waste)
    m.profit = pyo.Objective(
        expr=m.tank.outputs["B"] - 0.05 * m.tank.input_vars_as_dict()["hours"], sense=pyo.maximize
    )
    return m


def plant(temperature, hours):
    found = tank(temperature, hours)
    return found["B"] - 0.05 * hours, WASTE - found["C"]


def best(truth, lower=LOWER, upper=UPPER):
    """The greatest first value of ``truth`` for which the second is not negative."""
    lower, upper = np.array(lower), np.array(upper)
    found = minimize(
        lambda u: -truth(*lower + u * (upper - lower))[0],
        np.full(len(lower), 0.4),
        method="SLSQP",
        bounds=[(0, 1)] * len(lower),
        constraints={"type": "ineq", "fun": lambda u: truth(*lower + u * (upper - lower))[1]},
        options={"ftol": 1e-12},
    )
    return -found.fun


def trainer(share=1.0, bounds=BOUNDS, **settings):
    points = LOWER + share * (UPPER - LOWER) * qmc.LatinHypercube(2, seed=0).random(12)
    table = pd.DataFrame(points, columns=list(BOUNDS))
    settings = {"architecture": "mlp", "width": 4, "epochs": 30} | settings
    table = table.join(simulate(table))
    return TransformerTrainer(list(BOUNDS), ["B", "C"], table, None, bounds, **settings)


def inputs_of(block):
    return [var.value for var in block.input_vars_as_dict().values()]


def assert_confirmed(result, point=None, truth=plant, optimum=None):
    assert result.converged, result.message
    value, slack = truth(*point or inputs_of(result.model.tank))
    assert pyo.value(result.model.profit) == pytest.approx(value, rel=1e-3)
    assert value == pytest.approx(optimum or best(truth), rel=1e-3)
    assert slack >= 0
    assert check_solution(result.model).ok


class Counted:
    """A simulator that counts its rows, and first shows them to ``fault``."""

    def __init__(self, fault=lambda inputs, count: None):
        self.fault, self.rows = fault, []

    def __call__(self, inputs):
        self.rows += inputs.to_numpy().tolist()
        self.fault(inputs, len(self.rows))
        return simulate(inputs)


def test_the_truth_confirms_the_optimum_and_nothing_given_is_changed(capsys):
    given, counted = trainer(nonnegative=True, weights=np.arange(1, 13)), Counted()
    table, settings = given._training_dataframe.copy(), str(given.config.value())
    result = refine(build, given, counted, progress=True)
    assert_confirmed(result)
    first, last = result.history.iloc[0], result.history.iloc[-1]
    assert abs(first.objective / first.true_objective - 1) > 1e-3
    assert last.runs == len(result.runs) == len(counted.rows) < 40
    assert result.model.tank.surrogate is result.surrogate
    assert result.model.waste.ub == WASTE
    assert {k: var.bounds for k, var in result.model.tank.inputs.items()} == BOUNDS
    assert given.history is None and str(given.config.value()) == settings
    pd.testing.assert_frame_equal(given._training_dataframe, table)
    assert "Refining" in capsys.readouterr().err

    result.surrogate.save(stream := io.StringIO())
    loaded = TransformerSurrogate.load(io.StringIO(stream.getvalue()))
    pyo.SolverFactory("tnn_local").solve(m := build(loaded))
    assert pyo.value(m.profit) == pytest.approx(pyo.value(result.model.profit), rel=2e-4)
    far = pd.DataFrame(np.random.default_rng(0).uniform(-3, 4, (200, 2)) * (UPPER - LOWER) + LOWER)
    assert (loaded.evaluate_surrogate(far.set_axis(list(BOUNDS), axis=1)) >= 0).all(axis=None)


def test_a_linear_correction_is_certified():
    result = refine(build, trainer(), simulate, correction="linear")
    assert_confirmed(result)
    assert "exp" not in [node.params.get("function") for node in result.surrogate.graph.nodes]
    pyo.assert_optimal_termination(
        pyo.SolverFactory("tnn_global").solve(m := build(result.surrogate))
    )
    assert pyo.value(m.profit) == pytest.approx(best(plant), rel=1e-3)


def test_a_linear_correction_that_stalls_gives_way(monkeypatch):
    """Here it corrects nothing, so only the Gaussian one can reach the tolerance."""
    corrected = loop.corrected
    monkeypatch.setitem(loop._PATIENCE, "stalled", 4)
    monkeypatch.setattr(loop, "_chosen", lambda given, _: "linear" if given == "auto" else given)
    monkeypatch.setattr(
        loop, "corrected", lambda net, *a: corrected(net, *a) if a[-1] is None else net.graph
    )
    result = refine(build, trainer(), simulate)
    assert_confirmed(result)
    assert "exp" in [node.params.get("function") for node in result.surrogate.graph.nodes]


@pytest.mark.parametrize("solver", ["ipopt", "tnn_global"])
def test_another_solver(solver):
    if not pyo.SolverFactory(solver).available(exception_flag=False):
        pytest.skip(f"{solver} is not installed")
    assert_confirmed(refine(build, trainer(), simulate, solver=solver))


def test_blocks_in_a_flowsheet_are_judged_with_its_equations_solved():
    """The second tank is heated by its own yield, and the two share a limit."""

    def pair(surrogate):
        m = pyo.ConcreteModel()
        m.tank = SurrogateBlock([0, 1])
        for block in m.tank.values():
            block.build_model(surrogate)
        m.tank[1].inputs["hours"].fix(0.5)
        m.heat = pyo.Constraint(expr=m.tank[1].inputs["T"] == 310 + 40 * m.tank[1].outputs["B"])
        m.waste = pyo.Var(bounds=(0, WASTE))
        m.total = pyo.Constraint(expr=m.waste == sum(b.outputs["C"] for b in m.tank.values()))
        made = sum(block.outputs["B"] for block in m.tank.values())
        m.profit = pyo.Objective(expr=made - 0.05 * m.tank[0].inputs["hours"], sense=pyo.maximize)
        return m

    second = tank(brentq(lambda t: 310 + 40 * tank(t, 0.5)["B"] - t, 300, 380), 0.5)

    def truth(*point):
        return np.add(plant(*point), [second["B"], -second["C"]])

    with ThreadPoolExecutor(2) as executor:
        result = refine(pair, trainer(), simulate, executor=executor)
    assert_confirmed(result, inputs_of(result.model.tank[0]), truth)


def test_the_optimum_may_lie_outside_the_data_and_their_domain():
    def own_bounds(surrogate):
        holder = pyo.Block(concrete=True)
        holder.x = pyo.Var(list(BOUNDS), bounds=BOUNDS)
        m = build(surrogate, input_vars=list(holder.x.values()), domain="convex_hull")
        m.holder = holder
        return m

    given = trainer(share=0.3, bounds=None)
    result = refine(own_bounds, given, simulate)
    assert_confirmed(result)
    assert inputs_of(result.model.tank)[1] > given.input_bounds()["hours"][1]


def test_runs_that_fail_by_chance_are_passed_over():
    def sometimes(inputs, count):
        if count % 4 == 1:
            raise RuntimeError("no licence")

    result = refine(build, trainer(), Counted(sometimes))
    assert_confirmed(result)
    assert set(result.failures.failure) == {"RuntimeError: no licence"}


def test_an_optimum_where_runs_fail_is_reported_and_not_pursued(caplog):
    result = refine(build, trainer(), lambda x: simulate(x).where(x["hours"] < 0.9))
    assert not result.converged
    assert "where the true model fails" in result.message in caplog.text
    assert len(result.failures) < 15
    assert inputs_of(result.model.tank)[1] < 0.9


def test_a_limit_that_the_truth_cannot_meet_is_reported():
    result = refine(lambda surrogate: build(surrogate, waste=-0.5), trainer(), simulate)
    assert not result.converged
    assert "no solution" in result.message


def test_noise_is_not_taken_for_agreement():
    rng = np.random.default_rng(0)
    result = refine(build, trainer(), lambda x: simulate(x) * rng.normal(1, 0.03), max_runs=12)
    assert not result.converged


@pytest.mark.parametrize("budget", [0, 3])
def test_the_budget_is_kept(budget):
    result = refine(build, trainer(), counted := Counted(), max_runs=budget)
    assert not result.converged and "max_runs" in result.message
    assert len(counted.rows) == len(result.runs) <= budget
    assert check_solution(result.model).ok


def test_ctrl_c_loses_no_run_and_the_file_resumes(tmp_path):
    def interrupt(inputs, count):
        if count == 5:
            raise KeyboardInterrupt

    stopped = refine(build, trainer(), Counted(interrupt), runs_file=tmp_path / "runs.csv")
    assert not stopped.converged and "interrupted" in stopped.message
    assert len(stopped.runs) == len(pd.read_csv(tmp_path / "runs.csv")) == 4
    result = refine(build, trainer(), counted := Counted(), runs_file=tmp_path / "runs.csv")
    assert_confirmed(result)
    pd.testing.assert_frame_equal(result.runs[:4], stopped.runs, check_exact=True)
    assert len(result.runs) == 4 + len(counted.rows)


def test_an_error_in_build_carries_the_runs():
    counted = Counted()
    with pytest.raises(ZeroDivisionError) as caught:
        refine(lambda surrogate: 1 / 0 if counted.rows else build(surrogate), trainer(), counted)
    assert len(caught.value.refinement.runs) == len(counted.rows) > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trainer": "runs.csv"}, "must be a TransformerTrainer"),
        ({"build": pyo.ConcreteModel()}, "build must be a function"),
        ({"build": lambda surrogate: None}, "must return a Pyomo model"),
        ({"build": lambda surrogate: pyo.ConcreteModel()}, "no active block"),
        ({"rel_tol": 0}, "rel_tol must be"),
        ({"max_runs": 2.5}, "max_runs must be"),
        ({"correction": "gauss"}, "gaussian"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        refine(**{"build": build, "trainer": trainer(epochs=1), "simulate": simulate} | change)
