import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from models import small, solve, surrogate_of, with_block

from idaes_tnn import TransformerTrainer, check_solution
from idaes_tnn.flowsheets import power_cycle
from idaes_tnn.physics import batch
from idaes_tnn.physics.carbon_dioxide import enthalpy_and_entropy
from idaes_tnn.physics.reactor import profiles
from idaes_tnn.surrogates import keep_evidence, train_carbon_dioxide, trained_reactor


def line(error, count=40):
    """``y = x`` on (0, 10), where the truth is ``x + error(x)``."""
    surrogate = surrogate_of(lambda b, x: b.scale(x, 1.0, 0.0), {"x": (0.0, 10.0)})
    x = np.random.default_rng(0).uniform(0, 10, count)
    rows = pd.DataFrame({"x": x, "y": x + error(x)})
    keep_evidence(surrogate, rows[count // 4 :], rows[: count // 4])
    return surrogate


def weighted(surrogates, points, weights):
    m = pyo.ConcreteModel()
    m.s = SurrogateBlock(range(len(points)))
    for block, surrogate, x in zip(m.s.values(), surrogates, points):
        block.build_model(surrogate)
        block.inputs["x"].fix(x)
        block.outputs["y"].value = x
    m.cost = pyo.Objective(expr=sum(w * m.s[k].outputs["y"] for k, w in enumerate(weights)))
    return m


def noisy():
    return line(lambda x: 0.1 * np.random.default_rng(1).normal(size=len(x)), 200)


def test_a_warning_names_the_block_and_leaves_ok_alone():
    m = weighted([line(lambda x: 0.3 + 0 * x)] * 3, [2, 5, 8], [1, -20, 2])
    report = check_solution(m)
    assert report.ok and report and report.trusted is False
    assert report.objective_error == pytest.approx(17 * 0.3, rel=0.02)
    assert report.effects.bias["cost"] == pytest.approx(-17 * 0.3, rel=0.02)
    assert (report.worst_block, report.worst_output) == ("s[1]", "y")
    assert report.warnings[0] in str(report) and "matters most is s[1]" in str(report)
    assert list(report.likely_errors.likely_error) == pytest.approx([0.3] * 3, rel=0.02)
    assert check_solution(m, rel_tol=0.5).trusted


def test_errors_cancel_at_one_point_and_not_at_two():
    def error(points, weights):  # Each block has its own copy of the surrogate.
        return check_solution(weighted([noisy(), noisy()], points, weights)).objective_error

    one = error([3, 3], [1, 0])
    assert 0.05 < one < 0.2
    assert error([3, 3], [1, 1]) == pytest.approx(2 * one) and error([3, 3], [1, -1]) < 1e-6
    assert error([3, 7], [1, -1]) > one


def test_a_smooth_error_cancels_in_a_small_difference():
    surrogate = line(lambda x: 0.2 * np.sin(x))
    for other in 2.1, 5.0:
        report = check_solution(weighted([surrogate] * 2, [2, other], [1, -1]))
        truth = 0.2 * (np.sin(2) - np.sin(other))
        assert report.objective_error == pytest.approx(abs(truth), abs=0.01)


def test_blocks_that_cancel_are_not_named():
    m = weighted([line(lambda x: 0.3 + 0 * x)] * 3, [2, 2, 8], [50, -50, 1])
    assert check_solution(m).worst_block == "s[2]"


def test_an_active_limit_is_warned_of_and_a_slack_one_is_not():
    m = with_block(line(lambda x: 0.3 + 0 * x))
    m.cost = pyo.Objective(expr=-m.s.inputs["x"])
    m.limit = pyo.Constraint(expr=m.s.outputs["y"] <= 4)
    m.slack = pyo.Constraint(expr=m.s.outputs["y"] <= 9)
    solve(m)
    report = check_solution(m)
    assert list(report.effects.index) == ["limit"] and "upper limit at 4" in report.warnings[0]
    assert report.objective_error == 0


def test_what_cannot_be_told_is_said():
    m = weighted([noisy()], [3], [1])
    m.cost.deactivate()
    report = check_solution(m)
    assert report.trusted is None and "no objective" in str(report) and report.worst_block == "s[0]"
    m.cost.activate()
    m.other = SurrogateBlock()
    m.other.build_model(small())
    report = check_solution(m, rel_tol=1.0)
    assert report.objective_error and report.trusted is None and "other" in report.why_unknown
    assert "indexed" in check_solution(m.s).why_unknown
    m.s[0].inputs["x"].value = None
    assert "no value" in check_solution(m).why_unknown
    assert "no held-out rows" in str(check_solution(with_block()))


@pytest.mark.parametrize("given", [{"rel_tol": -1}, {"decisions": ["x"]}])
def test_bad_arguments_are_refused(given):
    with pytest.raises((TypeError, ValueError), match=next(iter(given))):
        check_solution(with_block(), **given)


def test_a_batch_reactor_fitted_to_64_runs_is_warned_of():
    table, labels = batch.simulate(64, seed=0), (batch.INPUTS, batch.OUTPUTS)
    trainer = TransformerTrainer(*labels, table, None, batch.BOUNDS, architecture="mlp", epochs=150)
    solve(m := batch.build(trainer.train_surrogate()))
    report = check_solution(m)
    truth = batch.evaluate(pd.DataFrame([m.reactor.inputs.extract_values()]))[batch.PRODUCT][0]
    assert report.ok and report.warnings and report.worst_block == "reactor"
    assert 0.2 < abs(truth - m.product()) / report.objective_error < 5


def test_a_power_cycle_is_warned_of_on_few_samples():
    box, rng = train_carbon_dioxide.BOUNDS, np.random.default_rng(0)
    table = pd.DataFrame({label: rng.uniform(*ends, 100) for label, ends in box.items()})
    table["h"], table["s"] = enthalpy_and_entropy(table["T"], table["P"])
    trainer = TransformerTrainer(
        [*box], ["h", "s"], table, None, box, architecture="mlp", epochs=150
    )
    solve(m := power_cycle.build(trainer.train_surrogate()))
    report = check_solution(m)
    assert report.ok and report.warnings and "compressor" in report.worst_block


def test_a_well_supported_optimum_draws_no_warning():
    m = with_block(trained_reactor())
    m.methanol = pyo.Objective(expr=m.s.outputs["CH3OH[8]"], sense=pyo.maximize)
    solve(m)
    report = check_solution(m)
    truth = profiles(np.array([[var.value for var in m.s.inputs.values()]]))["CH3OH[8]"][0]
    assert report.trusted and "WARNING" not in str(report)
    assert 0.1 < abs(truth - m.methanol()) / report.objective_error < 5
