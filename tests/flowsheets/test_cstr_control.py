"""The transformer steers the simulated tank as the true model does, and within the limits."""

import subprocess
import sys

import numpy as np
import pyomo.environ as pyo
import pytest

from idaes_tnn import check_solution
from idaes_tnn.flowsheets import cstr_control as control
from idaes_tnn.physics.cstr import PAST, STATES, advance, steady_state
from idaes_tnn.surrogates.train_cstr import windows


@pytest.fixture(scope="module")
def loops():
    return [
        control.simulate(control.make_controller(tank))
        for tank in (control.load(), control.true_model())
    ]


def test_the_simulator_has_the_published_steady_states():
    # The first is the textbook's; the second is from J. Hedengren's model of the same tank.
    assert steady_state(0.5) == pytest.approx((0.5, 350, 300), abs=0.01)
    assert advance([0.87725, 324.475], 300.0)[-1] == pytest.approx([0.87725, 324.475], abs=1e-3)


def test_the_lowest_set_point_needs_feedback():
    c, t, coolant = steady_state(min(control.SET_POINTS))
    state = [c, t + 0.01]
    for _ in range(20):
        state = advance(state, coolant)[-1]
    assert abs(state[1] - t) > 10 * 0.01


def test_the_true_model_predicts_the_simulator(loops):
    assert (loops[1]["predicted T"] - loops[1]["T"])[: control.UPSET_AT].abs().max() < 1e-4


@pytest.mark.parametrize("set_point", [0.62, 0.79])
def test_the_plan_is_that_of_collocation_written_by_hand(set_point):
    m = control.build(None)
    m.set_point = set_point
    pyo.assert_optimal_termination(pyo.SolverFactory("tnn_local").solve(m))
    controller = control.make_controller(
        control.true_model(), set_points={"C": set_point}, solver_options={"tol": 1e-8}
    )
    plan = controller.step(dict(zip(["C", "T", "Tc"], steady_state(control.START)))).plan
    assert list(plan["Tc"]) == pytest.approx([m.x["Tc", k].value for k in plan.index], abs=0.01)


def test_the_back_off_covers_the_first_step_on_unseen_runs():
    unseen = windows(500, seed=2)
    error = (control.load().evaluate_surrogate(unseen) - unseen).abs()
    for state in STATES:
        assert error[f"{state}[1]"].max() < control.BACK_OFF[state]


def test_limits_hold_and_bind(loops):
    log = loops[0]
    assert control.limits_held(log)
    assert 344.6 < log["highest T"].max() <= 345
    assert 325 <= log["lowest T"].min() < 325.4
    assert log["Tc"].max() == pytest.approx(310)
    assert (log["move"].min(), log["move"].max()) == pytest.approx((-4, 4))


def test_without_back_off_a_limit_is_broken():
    log = control.simulate(
        control.make_controller(control.load(), margin=0), control.SET_POINTS[:20]
    )
    assert not control.limits_held(log)


def test_tracking_is_that_of_the_true_model(loops):
    network, true_model = loops
    assert control.summary(network)["cost"] < 1.02 * control.summary(true_model)["cost"]
    assert (network["C"] - true_model["C"]).abs().max() < 0.01


def test_the_upset_leaves_no_offset(loops):
    assert abs(loops[0]["C"].iloc[-1] - control.SET_POINTS[-1]) < 5e-4


def test_noise_does_not_upset_a_network_that_was_trained_without_any():
    """It turns 0.002 mol/L of noise in its history into 20 K."""
    noise = {"C": 0.002, "T": 0.1}
    controller = control.make_controller(control.load(), margin=3, noise=noise)
    log = control.simulate(controller, control.SET_POINTS[:25], noise=noise)
    assert control.limits_held(log)
    assert (log["predicted T"] - log["T"]).abs().max() < 0.5


def test_one_block_follows_a_changing_history():
    m, seen = control.build(control.load()), []
    m.set_point = 0.7
    for _ in range(3):
        pyo.assert_optimal_termination(pyo.SolverFactory("tnn_local").solve(m))
        assert check_solution(m).ok
        seen.append(advance([m.x[s, 0].value for s in STATES], m.x["Tc", 1].value)[-1])
        control.record(m, seen[-1])
    assert np.array_equal([[m.x[s, k].value for s in STATES] for k in PAST], seen[-2:])


def test_main_reports_and_plots(loops, monkeypatch, tmp_path, capsys):
    logs = iter(loops)
    monkeypatch.setattr(control, "simulate", lambda _: next(logs))
    assert control.main(["--plot", str(tmp_path / "plot.png")]) == 0
    assert "held the limits" in capsys.readouterr().out
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_example_needs_no_torch():
    code = (
        "import sys; from idaes_tnn.flowsheets.cstr_control import *; "
        "simulate(make_controller(load()), [0.7]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
