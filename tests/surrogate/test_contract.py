"""What IDAES expects of a surrogate, short of building a block."""

import itertools
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import torch
from graphs import make
from idaes.core.surrogate.metrics import compute_fit_metrics
from idaes.core.surrogate.plotting import sm_plotter

from idaes_tnn.graph import select_outputs
from idaes_tnn.surrogate import TransformerSurrogate

GRAPH, ORIGINAL = make("post_norm_encoder")
GRAPH = select_outputs(GRAPH, [0, 1])
INPUTS, OUTPUTS = ["x", "y", "z"], ["p", "q"]
BOX = dict.fromkeys(INPUTS, (0.0, 0.01))


@pytest.fixture
def surrogate():
    return TransformerSurrogate(GRAPH, INPUTS, OUTPUTS, BOX)


@pytest.fixture
def data():
    points = np.random.default_rng(0).normal(size=(12, 3))
    outputs = [ORIGINAL(torch.tensor(point)).detach().numpy()[:2] for point in points]
    return pd.DataFrame(np.hstack([points, outputs]), range(24, 0, -2), INPUTS + OUTPUTS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((INPUTS[:2], OUTPUTS), "input_labels has 2 names, but the network needs 3"),
        ((INPUTS, ["p"]), "output_labels has 1 names, but the network needs 2"),
        ((INPUTS, ["p", "x"]), "Repeated: 'x'"),
        (([0, 1, 2], OUTPUTS), "strings"),
        ((INPUTS, OUTPUTS, {"x": (0, 1)}), "lacks 'y', 'z'"),
        ((INPUTS, OUTPUTS, BOX | {"y": (2, 1)}), "'y' are reversed"),
    ],
)
def test_labels_and_bounds_must_fit(arguments, message):
    with pytest.raises(ValueError, match=message):
        TransformerSurrogate(GRAPH, *arguments)


def test_evaluation_matches_columns_by_label_and_keeps_the_index(surrogate, data):
    result = surrogate.evaluate_surrogate(data[["z", "q", "x", "y"]].assign(note="text"))
    pd.testing.assert_frame_equal(result, data[OUTPUTS], rtol=0, atol=1e-12)
    assert surrogate.evaluate_surrogate(data[:0]).shape == (0, 2)


def test_bad_data_is_named(surrogate, data):
    for frame, message in [
        (data.drop(columns="y"), "lacks the columns 'y'"),
        (data.assign(y=data.y.where(data.index != 6)), "NaN.*'y'.*row 6"),
        (data.assign(z="hot"), "text in the column 'z'"),
        (data[["x", "x", "y", "z"]], "more than one column named 'x'"),
    ]:
        with pytest.raises(ValueError, match=message):
            surrogate.evaluate_surrogate(frame)


def test_idaes_metrics(surrogate, data):
    metrics = compute_fit_metrics(surrogate, data.assign(q=data.q + 0.25))
    assert metrics["p"]["R2"] == pytest.approx(1, abs=1e-12)
    assert metrics["q"]["RMSE"] == pytest.approx(0.25, abs=1e-12)


@pytest.mark.parametrize(
    ("plot", "count"), [("parity", 2), ("residual", 6), ("scatter2D", 6), ("scatter3D", 6)]
)
def test_idaes_plots(surrogate, data, plot, count):
    plt.switch_backend("agg")
    figures = getattr(sm_plotter, f"surrogate_{plot}")(surrogate, data, show=False)
    assert len(figures) == count
    assert all(figure.axes[0].has_data() for figure in figures)
    plt.close("all")


def test_bind_orders_variables_by_label(surrogate):
    m = pyo.ConcreteModel()
    m.a, m.b = pyo.Var(), pyo.Var([0, 1, 2])
    bound = surrogate.bind({"z": m.a, "x": m.b[1], "y": m.a}, {"q": m.b[0], "p": m.b[2]})
    assert {key: [v.name for v in variables] for key, variables in bound.items()} == {
        "input_vars": ["b[1]", "a", "a"],
        "output_vars": ["b[2]", "b[0]"],
    }
    assert list(surrogate.bind(outputs={"p": m.a, "q": m.b[0]})) == ["output_vars"]
    with pytest.raises(ValueError, match="lacks 'q'"):
        surrogate.bind(outputs={"p": m.a})
    with pytest.raises(ValueError, match="Unknown in outputs: 'x'"):
        surrogate.bind(outputs={"p": m.a, "x": m.a})
    for wrong in (1.0, 2 * m.a, m.b):
        with pytest.raises(TypeError, match="Check 'q'"):
            surrogate.bind(outputs={"p": m.a, "q": wrong})


def test_output_bounds_hold_over_the_box_with_overrides(surrogate):
    box = BOX | {"y": (1.0, 1.01), "z": (-2.0, -2.0)}
    bounds = pd.DataFrame(surrogate.output_bounds({"y": box["y"], "z": box["z"]}))
    grid = itertools.product(*(np.linspace(*box[label], 5) for label in INPUTS))
    values = surrogate.evaluate_surrogate(pd.DataFrame(grid, columns=INPUTS))
    assert (bounds.loc[0] <= values.min()).all() and (values.max() <= bounds.loc[1]).all()
    assert (np.ptp(bounds, axis=0) < 2 * np.ptp(values, axis=0)).all()
    assert surrogate.input_bounds() == BOX


def test_output_bounds_name_what_is_wrong_with_the_box(surrogate):
    with pytest.raises(ValueError, match="unbounded: 'x', 'z'"):
        TransformerSurrogate(GRAPH, INPUTS, OUTPUTS).output_bounds({"y": (0, 1), "z": (0, None)})
    with pytest.raises(ValueError, match="Unknown in input_bounds: 'w'"):
        surrogate.output_bounds({"w": (0, 1)})
    with pytest.raises(ValueError, match="reversed"):
        surrogate.output_bounds({"x": (1, 0)})


def test_output_bounds_are_tight_on_one_side_of_a_jump():
    sample = TransformerSurrogate.load_from_file(
        Path(__file__).parents[1] / "samples/version_1.json"
    )
    box = {"a[0]": (320, 321), "b[0]": (2, 2.1)}
    bounds = pd.DataFrame(sample.output_bounds(box))
    grid = itertools.product(*(np.linspace(*pair, 5) for pair in box.values()))
    values = sample.evaluate_surrogate(pd.DataFrame(grid, columns=list(box)))
    assert (bounds.loc[0] <= values.min()).all() and (values.max() <= bounds.loc[1]).all()
    assert (np.ptp(bounds, axis=0) < 2 * np.ptp(values, axis=0)).all()
