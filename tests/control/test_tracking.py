"""Closed loops on plants that differ from the controller's surrogate."""

import numpy as np
import pytest
from control_plants import close_loop, linear

from idaes_tnn import TransformerSurrogate
from idaes_tnn.control import Controller
from idaes_tnn.graph import GraphBuilder, inline

A, B = np.array([[0.7, 0.1], [0.0, 0.6]]), np.array([[0.3, 0.1], [-0.1, 0.4]])


def inconsistent():
    """Its later steps disagree with its first, as a trained network's do."""
    exact, g = linear(0.8, 0.3, 5), GraphBuilder(6)
    wrong = g.scale(inline(g, exact.graph, g.input), np.linspace(1, 1.2, 5), np.arange(5) / 20)
    described = exact.input_labels(), exact.output_labels(), exact.input_bounds()
    return TransformerSurrogate(g.build(wrong), *described)


def redundant():
    """``y`` also gains 200 times the last residual of ``z``'s law, which its data never had."""
    g, labels = GraphBuilder(5), ["z[-1]", "y[0]", "z[0]", "u[0]", "u[1]"]
    graph = g.build(g.affine(g.input, [[-120, 0.8, 200, -40, 0.3], [0, 0, 0.6, 0, 0.2]]))
    return TransformerSurrogate(graph, labels, ["y[1]", "z[1]"], dict.fromkeys(labels, (-5, 5)))


def lag(k, y, u):
    """Its gain is 40% above the surrogates', and a step comes unmeasured."""
    return 0.8 * y[-1] + 0.42 * u + 0.2 * (k > 3)


PLANTS = {
    "lag": (linear(0.8, 0.3, 5), lag, {}),
    "chained, with few moves": (linear(0.8, 0.3, 3), lag, {"horizon": 8, "control_horizon": 2}),
    "inconsistent steps": (inconsistent(), lag, {}),
    "redundant history": (
        redundant(),
        lambda k, y, u: [0.8, 0.6] * y[-1] + [0.42, 0.25] * u + 0.2 * (k > 3),
        {"horizon": 4},
    ),
    "nonlinear": (linear(0.8, 0.2, 5, bend=1.0), lag, {}),
    "filtered": (linear(0.8, 0.3, 5), lag, {"noise": {"y": 0.05}}),
    "integrating": (linear(1, 0.3, 5), lambda k, y, u: y[-1] + 0.2 * u - 0.1 * (k > 3), {}),
    "unstable": (linear(1.2, 0.5, 8), lambda k, y, u: 1.2 * y[-1] + 0.6 * u + 0.2 * (k > 3), {}),
    "oscillating": (
        linear([1.2, -0.6], 0.4, 5),
        lambda k, y, u: 1.2 * y[-1] - 0.6 * y[-2] + 0.3 * u + 0.2 * (k > 3),
        {},
    ),
    "two by two": (
        linear(A, B, 4, ("y", "z"), ("u", "v")),
        lambda k, y, u: A @ y[-1] + B @ (u * [1.3, 0.8]) + 0.2 * (k > 3),
        {},
    ),
}


@pytest.mark.parametrize("name", PLANTS)
def test_tracking_has_no_offset(name):
    surrogate, plant, options = PLANTS[name]
    targets = {"y": 1.0, "z": -0.5} if name == "two by two" else {"y": 1.0}
    log = close_loop(Controller(surrogate, set_points=targets, **options), plant, 50)
    assert (log[list(targets)][-3:] - list(targets.values())).abs().max(axis=None) < 1e-3


def test_without_bias_correction_there_is_an_offset():
    controller = Controller(linear(0.8, 0.3, 5), set_points={"y": 1}, bias_gain=0)
    assert abs(close_loop(controller, lag, 25)["y"].iloc[-1] - 1) > 0.1


def test_the_bias_takes_up_its_gain_of_each_error():
    controller = Controller(linear(0.8, 0.3, 2), set_points={"y": 0}, bias_gain=0.3)
    y = 0.0
    for k in range(4):
        result = controller.step({"y": y, "u": 0})
        assert result.bias["y"] == pytest.approx(0.5 * (1 - 0.7**k))
        assert result.estimate["y"] == pytest.approx(y)
        y = 0.8 * y + 0.5


def test_noise_is_filtered():
    def jitter(**options):
        controller = Controller(linear(0.8, 0.3, 3), set_points={"y": 0}, **options)
        log = close_loop(controller, lambda k, y, u: 0.8 * y[-1] + 0.3 * u, 30, noise=0.1)
        return log["u"][5:].diff().std()

    assert jitter(noise={"y": 0.1}) < 0.4 * jitter()


def test_a_state_limit_holds_under_mismatch_once_the_bias_is_learnt():
    controller = Controller(linear(0.8, 0.3, 5), set_points={"y": 2}, limits={"y": (None, 1)})
    assert close_loop(controller, lag, 50)["y"].iloc[-1] == pytest.approx(1, abs=1e-3)
