"""The imported network is the stock model, with inputs matched by label alone."""

import copy
import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from forecasters import arguments, forecaster, generate, imported

from idaes_tnn.importers.layers import ACTIVATIONS
from idaes_tnn.surrogate import TransformerSurrogate

ROOT = Path(__file__).parents[2]
ROWS = 5


def assert_agrees(model, history="free", **options):
    config, given = model.config, arguments(model.config)
    offset, factor = np.arange(config.input_size) + 3.0, 2.5 - 2 * np.arange(config.input_size)
    surrogate = imported(model, history=history, offset=offset, factor=factor, **options)
    values = np.random.default_rng(2).normal(2, 2, (ROWS, surrogate.n_inputs()))
    frame = pd.DataFrame(values, columns=surrogate.input_labels())

    def series(name, step):
        return frame[f"{name}[{max(step, 0) if history == 'constant' else step}]"]

    length = len(given["past_time_features"])
    past = np.array([[series(c, k) for c in given["channels"]] for k in range(1 - length, 1)])
    time = np.vstack([given["past_time_features"], given["future_time_features"]])
    time = np.tile(time, (ROWS, 1, 1))
    for name, column in options.get("controls", {}).items():
        for step in range(1 - config.context_length, options.get("horizon", 3) + 1):
            time[:, length - 1 + step, column] = series(name, step)
    features = {"past_time_features": time[:, :length], "future_time_features": time[:, length:]}
    if static := options.get("static_real"):
        reals = [frame[k] if v is None else np.full(ROWS, v) for k, v in static.items()]
        features["static_real_features"] = np.column_stack(reals)
    if categories := options.get("static_categorical"):
        features["static_categorical_features"] = [categories] * ROWS
    forecast = generate(model, (past.transpose(2, 0, 1) - offset) / factor, **features)
    expected = pd.DataFrame(
        (forecast * factor + offset).reshape(ROWS, -1),
        columns=[f"{c}[{k + 1}]" for k in range(forecast.shape[1]) for c in given["channels"]],
    )
    result = surrogate.evaluate_surrogate(frame)
    np.testing.assert_allclose(result, expected[result.columns], rtol=1e-9, atol=1e-9)
    return surrogate


@pytest.mark.parametrize(
    ("scaling", "head", "channels", "history"),
    list(
        itertools.product(
            [None, "mean", "std"],
            ["normal", "student_t", "negative_binomial"],
            [1, 3],
            ["constant", "free"],
        )
    ),
)
def test_scalers_and_heads(scaling, head, channels, history):
    assert_agrees(
        forecaster(scaling=scaling, distribution_output=head, input_size=channels), history
    )


@pytest.mark.parametrize(
    "settings",
    [
        *({"activation_function": name} for name in ACTIVATIONS),
        {"lags_sequence": [5, 2]},
        {"lags_sequence": [1], "context_length": 1, "scaling": "std"},
        {"context_length": 1, "scaling": True},
        {"prediction_length": 1, "scaling": False},
        {"prediction_length": 6, "encoder_layers": 2, "decoder_layers": 3},
        {"encoder_attention_heads": 1, "decoder_attention_heads": 8},
        {"d_model": 9, "encoder_attention_heads": 3, "decoder_attention_heads": 1},
        {"num_time_features": 0},
        {"encoder_layers": 0},
    ],
    ids=str,
)
def test_shapes_and_activations(settings):
    assert_agrees(forecaster(**settings))


@pytest.mark.parametrize(
    ("history", "steps", "control_steps"),
    [("free", [-3, -2, -1, 0], [-1, 0, 1, 2]), ("constant", [0], [0, 1, 2])],
)
def test_features_and_the_order_of_labels(history, steps, control_steps):
    model = forecaster(
        context_length=2,
        scaling="std",
        num_time_features=2,
        num_dynamic_real_features=1,
        num_static_real_features=3,
        num_static_categorical_features=2,
        cardinality=[3, 5],
        embedding_dimension=[2, 3],
    )
    surrogate = assert_agrees(
        model,
        history,
        horizon=2,
        controls={"v": 2, "u": 0},
        static_real={"size": None, "age": 0.7, "load": None},
        static_categorical=[2, 1],
    )
    assert surrogate.input_labels() == [
        *(f"{name}[{step}]" for step in steps for name in "ab"),
        *(f"{name}[{step}]" for step in control_steps for name in "vu"),
        "size",
        "load",
    ]
    assert surrogate.output_labels() == ["a[1]", "b[1]", "a[2]", "b[2]"]


def test_a_control_first_moves_its_own_step():
    surrogate = imported(
        forecaster(), controls={"u": 0}, past_time_features=None, future_time_features=None
    )
    frame = pd.DataFrame(0.5, index=[0, 1], columns=surrogate.input_labels())
    frame.loc[1, "u[2]"] = 1.0
    moved = surrogate.evaluate_surrogate(frame).diff().abs().loc[1] > 1e-12
    assert list(moved.index[moved]) == ["a[2]", "b[2]", "a[3]", "b[3]"]


def test_a_subset_of_outputs_keeps_its_order_and_drops_later_steps():
    model = forecaster()
    subset = assert_agrees(model, outputs=["b[2]", "a[1]"])
    assert subset.output_labels() == ["b[2]", "a[1]"]
    assert not any("decoder[3]" in node.name for node in subset.graph.nodes)
    assert imported(model, outputs=["b"]).output_labels() == ["b[1]", "b[2]", "b[3]"]


def test_the_mean_scaler_is_exact_through_its_jump():
    model = forecaster(scaling="mean", input_size=1)
    given, surrogate = arguments(model.config), imported(model)
    levels = np.array([-1e6, -1e-10, -3e-11, 0.0, 7e-11, 2e-10, 1.0])
    time = {k: np.tile(v, (len(levels), 1, 1)) for k, v in given.items() if k != "channels"}
    expected = generate(model, np.tile(levels[:, None, None], (1, 5, 1)), **time)[..., 0]
    result = surrogate.evaluate_surrogate(pd.DataFrame({"a[0]": levels}))
    np.testing.assert_allclose(result, expected, rtol=1e-9)


def test_the_model_and_the_random_state_are_left_alone(tmp_path):
    model = forecaster().train()
    model.save_pretrained(tmp_path)
    before, seed = copy.deepcopy(model), torch.get_rng_state()
    imported(model, horizon=1)
    TransformerSurrogate.from_huggingface(tmp_path, **arguments(model.config))
    assert model.training and model.dtype == torch.float32
    assert model.config == before.config and vars(model).keys() == vars(before).keys()
    assert all(map(torch.equal, model.parameters(), before.parameters()))
    assert torch.equal(torch.get_rng_state(), seed)


def test_the_self_check_notices_a_model_that_is_not_stock():
    model = forecaster()
    model.model.decoder.layers[0].fc2.register_forward_hook(lambda _, x, y: y * (1 + 1e-6))
    with pytest.raises(ValueError, match=r"differs from the model's own forecast"):
        imported(model)


def test_the_shipped_reactor_gives_the_reference_forecasts():
    reference = ROOT.parent / "shared/reference/reactor/case.json"
    if not reference.exists():
        pytest.skip("../shared is absent")
    folder = ROOT / "surrogates/reactor"
    saved = json.loads((folder / "import.json").read_text())
    names = "channels history offset factor past_time_features future_time_features".split()  # noqa: SIM905
    reactor = TransformerSurrogate.from_huggingface(folder, **{k: saved[k] for k in names})
    samples = json.loads(reference.read_text())["samples"]
    inlets = pd.DataFrame([case["inlet"] for case in samples], columns=reactor.input_labels())
    expected = [np.ravel(case["network"]) for case in samples]
    np.testing.assert_allclose(reactor.evaluate_surrogate(inlets), expected, rtol=1e-10)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("scaling", [None, "mean", "std"])
def test_a_stock_model_passes_in_its_own_precision(dtype, scaling):
    model = forecaster(scaling=scaling).to(dtype)
    labels = imported(model, history="free").input_labels()
    bounds = dict.fromkeys(labels, (500, 520))
    assert imported(model, history="free", input_bounds=bounds).input_labels() == labels


def test_the_self_check_runs_the_model_in_its_own_type():
    model = forecaster()
    model.model.decoder.layers[0].fc2.register_forward_hook(
        lambda _, x, y: y * (2 if y.dtype == torch.float32 else 1)
    )
    with pytest.raises(ValueError, match=r"own forecast, in torch\.float32"):
        imported(model)
