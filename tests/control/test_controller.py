"""One call of the controller: its plan, its limits, and what it does when things go wrong."""

import math
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from control_plants import linear

from idaes_tnn import TransformerSurrogate
from idaes_tnn.control import Controller
from idaes_tnn.solvers import nlp, repeated

LAG, FED = linear(0.8, 0.3, 4), linear(0.8, [0.3, 0.5], 4, inputs=("u", "d"))
REST = {"y": 0.0, "u": 0.0}


def rows(count, seed):
    """Of ``LAG``, with the inputs near 0 and noise on the outputs."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(-2, 2, (count, 5)), columns=LAG.input_labels())
    return table.join(LAG.evaluate_surrogate(table) + rng.normal(0, 0.1, (count, 4)))


@pytest.mark.parametrize(("horizon", "moves"), [(4, 4), (2, 2), (10, 10), (7, 3)])
def test_the_plan_is_the_least_squares_one(horizon, moves):
    k = np.arange(horizon)
    hold = np.eye(moves)[np.minimum(k, moves - 1)]
    response = np.tril(0.3 * 0.8 ** (k[:, None] - k)) @ hold
    changes, free, target = np.eye(moves) - np.eye(moves, k=-1), 0.5 * 0.8 ** (k + 1), 1 + k / 10
    wanted = np.r_[2 * (target - free), 0.2 * np.eye(moves)[0]]
    best = np.linalg.lstsq(np.vstack([2 * response, changes]), wanted, rcond=None)[0]
    options = {"weights": {"y": 4}, "move_weights": {"u": 1}, "control_horizon": moves}
    controller = Controller(LAG, horizon=horizon, **options)
    result = controller.step({"y": 0.5, "u": 0.2}, set_points={"y": target})
    assert list(result.plan.index) == list(k + 1)
    assert result.plan["u"].to_numpy() == pytest.approx(hold @ best, abs=1e-3)
    assert result.plan["y"].to_numpy() == pytest.approx(free + response @ best, abs=1e-3)
    assert (result.status, result.move) == ("optimal", {"u": result.plan["u"][1]})


def test_set_points_last_move_up_and_can_be_dropped():
    controller = Controller(LAG, set_points={"y": [0, 0, 1]}, move_weights={"u": 0})
    assert list(controller.step(REST).plan["y"]) == pytest.approx([0, 0, 1, 1], abs=1e-3)
    assert list(controller.step(REST).plan["y"]) == pytest.approx([0, 1, 1, 1], abs=1e-3)
    result = controller.step(REST, set_points={"y": None, "u": 2})
    assert result.move["u"] == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e8])
def test_a_state_limit_is_exact_at_any_scale_of_the_objective(scale):
    controller = Controller(
        LAG, objective=lambda plan: -scale * plan["y"].sum(), limits={"y": (None, 1)}
    )
    result = controller.step(REST)
    assert list(result.plan["y"]) == pytest.approx([1] * 4, abs=1e-3)
    assert not result.excess


def test_an_objective_reads_parameters_and_the_user_s_own():
    m = pyo.ConcreteModel()
    m.factor = pyo.Param(initialize=1, mutable=True)

    def cost(plan):
        return sum((plan["u"] - m.factor * plan["price"]) ** 2)

    controller = Controller(LAG, objective=cost, parameters={"price": [1, 2]})
    assert list(controller.step(REST).plan["u"]) == pytest.approx([1, 2, 2, 2], abs=1e-3)
    assert controller.step(REST, parameters={"price": -1}).move["u"] == pytest.approx(-1, abs=1e-3)
    m.factor = 3
    assert controller.step(REST).move["u"] == pytest.approx(-3, abs=1e-3)


def test_limit_weights_choose_between_limits_that_conflict():
    both = linear(np.zeros((2, 2)), [1, 1], 2, states=("y", "z"))
    for name, move in (("y", 1), ("z", 2)):
        options = {"limits": {"y": (None, 1), "z": (2, None)}, "limit_weights": {name: 10}}
        result = Controller(both, **options).step(REST | {"z": 0})
        assert result.move["u"] == pytest.approx(move, abs=1e-3)
        assert name not in result.excess


def test_a_disturbance_is_held_or_previewed():
    controller = Controller(FED, set_points={"y": 0}, disturbances=["d"], move_weights={"u": 0})
    assert (controller.states, controller.controls) == (("y",), ("u",))
    assert list(controller.step(REST | {"d": 0.6}).plan["u"]) == pytest.approx([-1] * 4, abs=1e-3)
    plan = controller.step({"y": 0, "d": 0.6}, preview={"d": [0, 0.3]}).plan
    assert list(plan["u"]) == pytest.approx([0, -0.5, -0.5, -0.5], abs=2e-3)


def test_the_applied_move_is_the_one_that_counts():
    controller = Controller(LAG, set_points={"y": 3}, move_limits={"u": (-1, 0.5)})
    assert controller.step(REST).move["u"] == pytest.approx(0.5, abs=1e-3)
    result = controller.step({"y": 0.03}, applied={"u": 0.1})
    assert result.move["u"] == pytest.approx(0.6, abs=1e-3)
    assert result.bias["y"] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("gap", [math.nan, None, math.inf, pd.NA])
def test_a_missing_reading_is_predicted_or_held(gap):
    controller = Controller(FED, set_points={"y": 1}, disturbances=["d"])
    first = controller.step(REST | {"d": 0.2})
    result = controller.step(pd.Series({"y": gap, "d": gap, "time": "noon"}))
    assert result.ok
    assert result.missing == ("y", "d")
    assert result.estimate["y"] == pytest.approx(first.plan["y"][1])
    assert list(result.plan["d"]) == [0.2] * 4


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("wild", [1e9, -1e300])
def test_a_wild_reading_gives_a_move_within_the_limits(wild):
    surrogate = linear([1.2, -0.6], 0.4, 2, bend=1.0)
    options = {"move_limits": {"u": 0.5}, "solver_options": {"max_iter": 20}}
    controller, last = Controller(surrogate, set_points={"y": 0}, **options), 0.0
    for reading in (0, wild, 0, 0):
        move = controller.step({"y": reading, "u": last}).move["u"]
        assert abs(move - last) <= 0.5
        last = move


def test_a_given_history_is_used():
    surrogate = linear([1.2, -0.6], 0.4, 2)
    controller = Controller(surrogate, set_points={"y": 0}, bias_gain=0)
    controller.reset(pd.DataFrame({"y": [3, 1], "u": 0}))
    result = controller.step({"y": 2, "u": 0})
    assert result.plan["y"][1] == pytest.approx(1.2 * 2 - 0.6 * 1 + 0.4 * result.move["u"])


@pytest.mark.parametrize("domain", ["box", None, "convex_hull", "ellipsoid"])
def test_a_history_far_outside_the_domain_and_the_limits_is_solved(domain):
    limits = {"limits": {"y": (-1, 1), "u": (-2, 2)}, "move_limits": {"u": 1}}
    surrogate = linear(0.8, 0.3, 4).fit_domains(rows(40, 0))
    controller = Controller(surrogate, set_points={"y": 0}, domain=domain, **limits)
    result = controller.step({"y": 40, "u": 4.5})
    assert result.status == "optimal"
    assert list(result.plan["u"]) == pytest.approx([3.5, 2.5, 1.5, 0.5], abs=1e-3)
    assert (list(result.excess), result.outside) == (["y"], ("y",))
    assert "keeps 'u' from its limits" in result.message


def test_a_domain_keeps_the_plan_near_the_data():
    surrogate = linear(0.8, 0.3, 4).fit_domains(rows(40, 0))
    moves = [
        Controller(surrogate, set_points={"y": 9}, domain=domain).step(REST).plan["u"].max()
        for domain in (None, "box", "convex_hull")
    ]
    assert moves[0] > 6
    assert moves[1] == pytest.approx(5, abs=1e-3)
    assert moves[2] < 4


def test_limits_are_backed_off_by_the_intervals():
    surrogate = LAG.with_intervals(rows(60, 1), level=0.8)
    options = {"set_points": {"y": 2}, "limits": {"y": (None, 0.5)}, "move_weights": {"u": 0}}
    plan = Controller(surrogate, back_off=True, **options).step(REST).plan
    assert list(plan["y.upper"]) == pytest.approx([0.5] * 4, abs=1e-3)
    inputs = pd.DataFrame([[0, *plan["u"]]], columns=LAG.input_labels())
    assert surrogate.evaluate_surrogate(inputs)["y[3].upper"][0] == pytest.approx(0.5, abs=1e-3)
    assert plan["y"].max() < 0.45
    assert Controller(surrogate, **options).step(REST).plan["y"].min() > 0.499


@pytest.mark.parametrize("fallback", [None, {"u": -1}])
def test_failures_spend_the_last_plan_and_then_hold_or_fall_back(fallback, monkeypatch, caplog):
    controller = Controller(LAG, set_points={"y": 3}, move_limits={"u": 0.5}, fallback=fallback)
    plan = controller.step(REST).plan
    with monkeypatch.context() as patch:
        patch.setattr(nlp, "minimise", lambda *_: 1 / 0)
        results = [controller.step({"y": math.nan}) for _ in range(5)]
    end, change = plan["u"][4], -0.5 if fallback else 0
    moves = [*plan["u"][1:], end + change, end + 2 * change]
    assert [result.move["u"] for result in results] == pytest.approx(moves)
    last = "fallback" if fallback else "hold"
    assert [result.status for result in results] == ["last_plan"] * 3 + [last] * 2
    assert not any(result.ok for result in results)
    assert "ZeroDivisionError" in results[0].message
    assert results[0].message in caplog.text
    assert controller.step({"y": math.nan}).ok


def test_a_solve_that_does_not_converge_is_not_used():
    result = Controller(LAG, set_points={"y": 3}, solver_options={"max_iter": 1}).step(REST)
    assert (result.status, result.move) == ("hold", {"u": 0})


def test_the_time_limit_stops_a_solve_and_no_call_compiles(monkeypatch):
    controller = Controller(LAG, set_points={"y": 3}, move_limits={"u": 0.5}, time_limit=5)
    monkeypatch.setattr(repeated, "NLP", None)
    assert controller.step(REST).ok
    ticks = iter(range(100))  # Each look at the clock takes a second.
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks))
    result = controller.step(REST, set_points={"y": -3})
    assert result.status == "last_plan"
    assert "out of time" in result.message
    assert result.seconds <= 8


def test_moves_are_within_their_limits_to_the_last_bit():
    rng, last = np.random.default_rng(0), 0.1
    controller = Controller(LAG, limits={"u": (-0.7, 0.9)}, move_limits={"u": 0.3})
    for target in rng.normal(0, 4, 15):
        move = controller.step({"y": 0, "u": last}, set_points={"y": target}).move["u"]
        assert abs(move - last) <= 0.3
        assert -0.7 <= (last := move) <= 0.9


@pytest.mark.parametrize("solver", ["tnn_global", "ipopt", "ipopt_v2"])
def test_another_solver_finds_the_same_plan(solver):
    if not pyo.SolverFactory(solver).available(exception_flag=False):
        pytest.skip(f"{solver} is not installed")
    options = {"set_points": {"y": 2}, "limits": {"y": (-1, 1)}, "move_limits": {"u": 2}}
    options |= {"horizon": 2, "time_limit": 300}
    ours, theirs = (Controller(LAG, solver=name, **options) for name in ("tnn_local", solver))
    for reading in (REST, {"y": 0.7, "u": 2}):
        result = theirs.step(reading)
        assert result.status == "optimal", result.message
        assert np.allclose(result.plan, ours.step(reading).plan, atol=1e-2)


def test_a_solver_object_that_raises_gives_a_safe_move():
    broken = SimpleNamespace(solve=lambda *_, **__: 1 / 0)
    assert Controller(LAG, set_points={"y": 1}, solver=broken).step(REST).status == "hold"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"set_points": {"Y": 1}}, "Did you mean 'y'"),
        ({"set_points": {"y": [1, math.nan]}}, "finite number"),
        ({"limits": {"y": (2, 1)}}, "in that order"),
        ({"limits": {"u": (6, 7)}}, "Check the units"),
        ({"move_limits": {"u": -1}}, "largest change"),
        ({"move_limits": {"y": 1}}, "Unknown in move_limits"),
        ({"weights": {"y": -1}}, "0 or more"),
        ({"disturbances": ["u"]}, "no control to move"),
        ({"horizon": 10**9}, "1 to 1000"),
        ({"control_horizon": 5}, "1 to 4"),
        ({"back_off": True}, "with_intervals"),
        ({"bias_gain": 2}, "0 to 1"),
        ({"time_limit": 0}, "above 0"),
        ({"limits": {"u": (0, 1)}, "fallback": {"u": 2}}, "outside its limits"),
        ({"parameters": {"y": 1}}, "distinct"),
        ({"parameters": ["price"]}, "must be a dict"),
        ({"objective": lambda plan: plan["y"]}, "one expression"),
        ({"domain": "convex_hull"}, "fit_domains"),
        ({"solver_options": {"tolerance": 1}}, "Unknown"),
    ],
)
def test_wrong_settings_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Controller(LAG, **options)


def test_a_surrogate_with_no_forecast_is_refused():
    with pytest.raises(ValueError, match="from step 1"):
        Controller(TransformerSurrogate(LAG.graph, list("abcde"), list("fghi")))


def test_a_wrong_call_changes_nothing():
    used, fresh = Controller(LAG), Controller(LAG)
    with pytest.raises(ValueError, match="nothing to aim for"):
        used.step(REST)
    with pytest.raises(ValueError, match="first sample.*'u'"):
        used.step({"y": 0}, set_points={"y": 1})
    for controller in (used, fresh):
        controller.step(REST, set_points={"y": [0, 1, 2]})
    for reading, options, message in (
        ({"Y": 1}, {}, "lacks 'y'"),
        ({"y": "high"}, {}, "must be a number"),
        ({"y": 1}, {"applied": {"v": 1}}, "Unknown in applied"),
        ({"y": 1}, {"set_points": {"y": 5}, "preview": {"u": 1}}, "Unknown in preview"),
    ):
        with pytest.raises(ValueError, match=message):
            used.step(reading, **options)
    assert used.step({"y": 0.1}).plan.equals(fresh.step({"y": 0.1}).plan)
