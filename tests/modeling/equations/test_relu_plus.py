"""ReLU+ accepts a graph only if no slack can lower an output, and its trainer makes such graphs."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from idaes_tnn import ReluPlusTrainer, TransformerSurrogate, check_solution
from idaes_tnn.graph import GraphBuilder, evaluate
from idaes_tnn.graph.forward import RULES
from idaes_tnn.maths.functions import FUNCTIONS
from idaes_tnn.modeling.equations import relu_plus


def network(tail):
    b = GraphBuilder(2)
    with b.scope("first"):
        z = b.elementwise("relu", b.affine(b.input, [[1.0, -2.0], [-1.0, 0.5]], [0.1, -0.3]))
    with b.scope("tail"):
        return b.build(tail(b, z))


def pick(b, x, k):
    return b.gather(x, [k])


EXACT = {
    "a zero weight": lambda b, z: b.affine(z, [[1.0, 0.0]], -5.0),
    "two negatives": lambda b, z: b.scale(b.elementwise("tanh", b.scale(z, -1.0)), -2.0),
    "a skip of any sign": lambda b, z: b.subtract(z, b.elementwise("sin", b.input)),
    "a product of ReLUs": lambda b, z: b.multiply(pick(b, z, 0), pick(b, z, 1)),
    "a square": lambda b, z: b.elementwise("square", z),
    "a maximum": lambda b, z: b.max(b.concatenate([z, b.input], 0)),
    "attention to values": lambda b, z: b.matmul(
        b.reshape(b.softmax(b.input), [1, 2]), b.reshape(z, [2, 1])
    ),
}
INEXACT = {
    "a tiny negative weight": lambda b, z: b.affine(z, [[1.0, -1e-12]]),
    "a negative output scale": lambda b, z: b.scale(b.affine(z, [[1.0, 1.0]]), -1.0),
    "a signed factor": lambda b, z: b.multiply(z, b.input),
    "a shifted square": lambda b, z: b.elementwise("square", b.add(z, -1.0)),
    "softmax": lambda b, z: b.softmax(z),
    "layer norm": lambda b, z: b.layer_norm(z, 1e-5),
    "one path of two": lambda b, z: b.subtract(z, b.elementwise("exp", z)),
}


@pytest.mark.parametrize("name", EXACT)
def test_rising_paths_are_accepted(name):
    relu_plus.check(network(EXACT[name]))


@pytest.mark.parametrize("name", INEXACT)
def test_a_falling_path_is_refused_with_both_layers_named(name):
    with pytest.raises(ValueError, match=r"ReLU first can lower an output, because tail has"):
        relu_plus.check(network(INEXACT[name]))


def random_graph(rng):
    b = GraphBuilder(4)

    def numbers(*shape):
        return rng.choice([-1.0, 0.0, 1.0], shape, p=[0.1, 0.3, 0.6]) * rng.uniform(0.2, 1, shape)

    steps = [
        lambda x, y: b.affine(x, numbers(2, 2), rng.normal()),
        lambda x, y: b.scale(x, rng.choice([-1.0, 2.0]), numbers(2)),
        lambda x, y: b.elementwise("relu", x),
        lambda x, y: b.elementwise(rng.choice(list(FUNCTIONS)), x),
        lambda x, y: b.matmul(numbers(2, 2), x),
        lambda x, y: b.matmul(x, b.swap(y)),
        lambda x, y: b.gather(b.concatenate([x, b.max(y)], -1), rng.integers(6, size=(2, 2))),
        lambda x, y: b.softmax(x, np.tri(2, dtype=bool)),
        b.add,
        b.multiply,
        b.matmul,
    ]
    made = [b.reshape(b.input, [2, 2])]
    made.append(b.elementwise("relu", b.affine(made[0], rng.normal(size=(2, 2)))))
    for k in rng.integers(len(steps), size=4):
        made.append(steps[k](*[made[-1], made[rng.integers(len(made))]][:: rng.choice([1, -1])]))
    return b.build(b.gather(made[-1], rng.integers(4, size=2)))


def test_no_slack_lowers_an_output_of_an_accepted_graph():
    rng, raised = np.random.default_rng(0), 0

    def slackened(node, x):
        slack = rng.exponential(size=x.shape) * (rng.random(x.shape) < 0.3)
        return RULES["elementwise"](node, x) + slack * (node.params["function"] == "relu")

    for _ in range(1000):
        graph, points = random_graph(rng), rng.normal(size=(100, 4))
        try:
            relu_plus.check(graph)
        except ValueError:
            continue
        with np.errstate(all="ignore"):
            *_, relaxed = graph.interpret(RULES | {"elementwise": slackened}, points)
            change = relaxed - evaluate(graph, points)
        assert not (change < -1e-9).any()
        raised += (change > 0).any()
    assert raised > 200


def solved(surrogate, sense):
    m = pyo.ConcreteModel()
    m.s = SurrogateBlock()
    m.s.build_model(surrogate, formulation="minlp", relu="relu_plus")
    m.goal = pyo.Objective(expr=m.s.outputs["y"], sense=sense)
    pyo.SolverFactory("highs").solve(m)
    return m


def small(weights, **bounds):
    graph = network(lambda b, z: b.affine(z, [weights]))
    return TransformerSurrogate(graph, ["a", "b"], ["y"], bounds or None)


def test_an_output_that_is_pushed_up_is_reported_as_slack():
    surrogate = small([1.0, 2.0], a=(-1, 1), b=(-1, 1))
    assert check_solution(solved(surrogate, pyo.minimize)).ok
    report = check_solution(solved(surrogate, pyo.maximize))
    assert not report.ok and report.to_frame().slack.tolist() == [False, False, True]
    assert "output y came out slack" in str(report) and "pushes the output down" in str(report)


@pytest.mark.parametrize(("sense", "slack"), [(pyo.maximize, True), (pyo.minimize, False)])
def test_slack_is_measured_in_the_networks_units_on_a_scaled_model(sense, slack):
    m = solved(small([1.0, 2.0], a=(0, 1), b=(-1, 1)), sense)
    if not slack:  # A unit is on, and the fault is elsewhere.
        m.s.inputs["a"].value, m.s.inputs["b"].value = 1, -1
        m.s.equations.initialize()
        m.s.outputs["y"].value += 0.5
    m.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    for var in m.s.equations.component_data_objects(pyo.Var):
        m.scaling_factor[var] = 1e-12 if slack else 8.0
    report = check_solution(pyo.TransformationFactory("core.scale_model").create_using(m))
    assert not report.ok and report.to_frame().slack.tolist() == [False, False, slack]


def test_another_fault_is_not_blamed_on_slack():
    m = solved(small([1.0, 2.0], a=(-1, 1), b=(-1, 1)), pyo.minimize)
    m.s.outputs["y"].value += 0.5
    report = check_solution(m)
    assert not report.ok and "slack" not in str(report)


def test_building_refuses_a_negative_weight():
    with pytest.raises(ValueError, match="tail has a negative weight"):
        solved(small([1.0, -2.0], a=(-1, 1), b=(-1, 1)), pyo.minimize)


def test_a_surrogate_without_bounds_claims_no_training_range():
    report = check_solution(solved(small([1.0, 2.0]), pyo.minimize))
    assert report.ok and report.to_frame().distance.isna().all()
    assert "no input bounds" in str(report) and "training range" not in str(report)


def bowl(rows, seed=0):
    """A convex cost in plant units, least at 500 K and 3 MPa."""
    t, p = np.random.default_rng(seed).uniform([400, 1e6], [700, 5e6], (rows, 2)).T
    cost = 1e4 + (t - 500) ** 2 + 1e-8 * (p - 3e6) ** 2
    return pd.DataFrame({"T": t, "P": p, "fixed": 0.1, "y": cost, "note": "text"})


def test_the_trainer_fits_a_bowl_in_plant_units_and_relu_plus_finds_its_bottom(caplog):
    trainer = ReluPlusTrainer(["T", "P", "fixed"], ["y"], bowl(500), bowl(100, 1), steps=1000)
    surrogate, unseen = trainer.train_surrogate(), bowl(200, 2)
    assert (surrogate.evaluate_surrogate(unseen).y - unseen.y).std() < 0.05 * unseen.y.std()
    assert "poor" not in caplog.text
    m = solved(surrogate, pyo.minimize)
    assert check_solution(m).ok
    assert m.s.inputs["T"].value == pytest.approx(500, abs=40)
    assert m.s.inputs["P"].value == pytest.approx(3e6, abs=4e5)


def test_training_is_seeded_and_warns_of_concave_data(caplog):
    data = bowl(50).assign(y=lambda d: -((d["T"] - 550) ** 2))
    first, again, other = (
        ReluPlusTrainer(["T"], ["y"], data, steps=20, seed=seed)
        .train_surrogate()
        .evaluate_surrogate(data)
        for seed in (1, 1, 2)
    )
    assert first.equals(again) and not first.equals(other)
    assert "negative of a concave output" in caplog.text


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (bowl(5).assign(y=np.nan), {}, "NaN or infinity in the column 'y'"),
        (bowl(0), {}, "no rows"),
        (bowl(5), {"hidden_layers": [4, 0]}, "hidden_layers"),
        (bowl(5), {"input_bounds": {"T": (2, 1)}}, "reversed"),
    ],
)
def test_bad_training_input_is_refused_before_training(data, settings, message):
    with pytest.raises(ValueError, match=message):
        ReluPlusTrainer(["T"], ["y"], data, **settings)
