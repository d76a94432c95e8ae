"""Traced forecasters, quantiles and masks, on random weights against the stock library."""

import io
import itertools

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import torch
import transformers
from forecasters import arguments, forecast_table, forecaster, generate, imported
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from scipy import stats
from zoo_more import patchtst

from idaes_tnn import TransformerSurrogate, cli, validate
from idaes_tnn.importers.quantiles import standard_quantile

read = TransformerSurrogate.from_huggingface
PAST = np.random.default_rng(0).normal(1, 1, (3, 8, 2))
SEEN = np.array([[1, 0, 1, 1, 0, 1, 0, 1], [0, 1, 1, 1, 1, 1, 1, 0]], dtype=float).T


def shaken(kind, config):
    torch.manual_seed(0)
    model = kind(config).double().eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.3 * torch.randn_like(parameter)
    return model


def mixer(**settings):
    sizes = {"context_length": 8, "patch_length": 4, "patch_stride": 2, "prediction_length": 3}
    sizes |= {"num_input_channels": 2, "d_model": 4, "num_layers": 1}
    config = transformers.PatchTSMixerConfig(**sizes | settings)
    return shaken(transformers.PatchTSMixerForPrediction, config)


def timesfm():
    sizes = {"context_length": 8, "patch_length": 4, "horizon_length": 3, "num_hidden_layers": 1}
    sizes |= {"hidden_size": 4, "intermediate_size": 4, "head_dim": 2, "num_attention_heads": 2}
    config = transformers.TimesFmConfig(**sizes, use_positional_embedding=True)
    return shaken(transformers.TimesFmModelForPrediction, config)


def mask(steps=8):
    return torch.tensor(SEEN[:steps]).expand(len(PAST), -1, -1)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scaling": "mean", "mode": "mix_channel", "norm_mlp": "BatchNorm"},
        {"scaling": None, "self_attn": True, "use_positional_encoding": True},
    ],
    ids=str,
)
def test_patchtsmixer_with_gaps(settings):
    model = mixer(**settings)
    surrogate = read(model, ["a", "b"], history="free", observed_mask=SEEN, offset=3, factor=2)
    theirs = model(torch.tensor(PAST), observed_mask=mask()).prediction_outputs.numpy()
    assert forecast_table(surrogate, 3 + 2 * PAST, "ab", 3) == pytest.approx(3 + 2 * theirs)


def test_a_channel_that_is_only_read_has_no_output(tmp_path):
    (model := mixer(prediction_channel_indices=[1], mode="mix_channel")).save_pretrained(tmp_path)
    surrogate = read(tmp_path, ["u", "y"], history="free", horizon=2)
    assert surrogate.output_labels() == ["y[1]", "y[2]"]
    ours = surrogate.evaluate_surrogate(
        pd.DataFrame(PAST.reshape(3, -1), columns=surrogate.input_labels())
    )
    assert ours.to_numpy() == pytest.approx(model(torch.tensor(PAST)).prediction_outputs[:, :2, 0])


def test_a_traced_mean_scaler_jumps_where_the_observed_values_vanish():
    surrogate = read(mixer(scaling="mean"), ["a", "b"], history="free", observed_mask=SEEN)
    surrogate.check_box(np.ones(16), np.full(16, 2.0))
    with pytest.raises(ValueError, match="jumps"):
        surrogate.check_box(1 - 2 * SEEN.ravel(), np.full(16, 2.0))


@pytest.mark.parametrize("steps", [8, 5])
def test_timesfm_with_its_quantiles_and_a_frequency(steps, tmp_path):
    (model := timesfm()).save_pretrained(tmp_path)
    options = {"context_length": steps, "quantiles": [0.2], "static_categorical": [1]}
    surrogate, past = read(tmp_path, ["a", "b"], history="free", **options), PAST[:, :steps]
    theirs = model(list(torch.tensor(past[..., 1])), freq=[1] * 3).full_predictions.numpy()
    for suffix, column in [("", 0), (".q0.2", 2)]:
        ours = forecast_table(surrogate, past, "ab", 3, suffix)[..., 1]
        assert ours == pytest.approx(theirs[..., column], abs=1e-5)


@pytest.mark.parametrize("solver", ["tnn_local", "ipopt"])
@pytest.mark.parametrize("make", [mixer, timesfm])
def test_a_saved_forecaster_is_optimised_from_a_flat_history(make, solver):
    if not pyo.SolverFactory(solver).available(False):
        pytest.skip("Ipopt is not installed.")
    bounds = {f"{name}[{step}]": (0, 2) for step in range(-7, 1) for name in "ab"}
    read(make(), ["a", "b"], history="free", input_bounds=bounds).save(stream := io.StringIO())
    surrogate = TransformerSurrogate.load(io.StringIO(stream.getvalue()))
    m = pyo.ConcreteModel()
    m.b = SurrogateBlock()
    m.b.build_model(surrogate)
    distance = sum((x - y) ** 2 for x, y in zip(m.b.inputs.values(), PAST[0].ravel()))
    m.cost = pyo.Objective(expr=distance + 0.1 * m.b.outputs["a[1]"])
    pyo.assert_optimal_termination(pyo.SolverFactory(solver).solve(m))
    found = pd.DataFrame([{label: var.value for label, var in m.b.inputs.items()}])
    forecast = surrogate.evaluate_surrogate(found)["a[1]"].item()
    assert m.b.outputs["a[1]"].value == pytest.approx(forecast, abs=1e-6)


@pytest.mark.parametrize("scaling", ["mean", "std"])
def test_gaps_in_the_time_series_transformer_and_patchtst(scaling):
    past, options = PAST[:, :5], {"history": "free", "observed_mask": SEEN[:5]}
    model = forecaster(scaling=scaling)
    time = {k: np.tile(x, (3, 1, 1)) for k, x in arguments(model.config).items() if k != "channels"}
    ours = forecast_table(imported(model, **options), past, "ab", 3)
    assert ours == pytest.approx(generate(model, past, past_observed_mask=mask(5).numpy(), **time))
    assert ours != pytest.approx(generate(model, past, **time), abs=1e-3)

    model = patchtst(scaling=scaling).double().eval()
    theirs = model(torch.tensor(past), past_observed_mask=mask(5)).prediction_outputs.detach()
    ours = forecast_table(read(model, ["a", "b"], **options), past, "ab", theirs.shape[1])
    assert ours == pytest.approx(theirs.numpy())


@pytest.mark.parametrize("head", ["normal", "student_t"])
@pytest.mark.parametrize("family", ["transformer", "patchtst", "mixer"])
def test_a_quantile_has_its_share_of_the_models_own_samples_below_it(family, head):
    settings = {"distribution_output": head, "num_parallel_samples": 4000, "scaling": "std"}
    past, options, features = PAST[:1, :5], {"history": "free", "quantiles": [0.05, 0.8]}, {}
    if family == "transformer":
        model = forecaster(**settings, prediction_length=1)
        given = arguments(model.config)
        features = {k: torch.tensor(x)[None] for k, x in given.items() if k != "channels"}
        options |= given
    else:
        model = (mixer if family == "mixer" else patchtst)(loss="nll", **settings)
        past, options["channels"] = PAST[:1, : model.config.context_length], ["a", "b"]
    surrogate = read(model, **options)
    samples = model.double().eval().generate(torch.tensor(past), **features).sequences[0].numpy()
    for level in options["quantiles"]:
        ours = forecast_table(surrogate, past, "ab", samples.shape[1], f".q{level}")
        error = np.sqrt(level * (1 - level) / len(samples))
        assert (samples < ours).mean(axis=0) == pytest.approx(level, abs=4 * error)


def test_students_quantile_is_accurate_at_any_degrees_of_freedom():
    for level, df in itertools.product([1e-4, 0.1, 0.499, 0.9999], [2, 2.3, 7, 1e3, 1e12]):
        ours = np.polyval(standard_quantile(level, True), 4 / df - 1)
        assert ours == pytest.approx(stats.t.ppf(level, df), rel=1e-10)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (mixer, {"quantiles": [0.9]}, "no distribution, so leave out quantiles"),
        (mixer, {"context_length": 4}, "exactly 8 past steps"),
        (mixer, {"observed_mask": SEEN.T}, r"needs \(8, 2\)"),
        (mixer, {"observed_mask": SEEN / 2}, "must hold 1 or True"),
        (mixer, {"observed_mask": SEEN * [1, 0]}, "leaves 'b' no value"),
        (timesfm, {"observed_mask": SEEN}, "takes no mask"),
        (timesfm, {"quantiles": [90]}, "between 0 and 1"),
        (timesfm, {"quantiles": [0.9], "factor": -1}, "reverse the quantiles"),
        (
            lambda: patchtst(loss="nll", distribution_output="negative_binomial"),
            {"quantiles": [0.9]},
            "whole numbers, which jump",
        ),
    ],
)
def test_refusals(make, options, message):
    with pytest.raises(ValueError, match=message):
        read(make(), ["a", "b"], **options)


def test_quantiles_are_no_measured_outputs(tmp_path, capsys):
    model, rng = forecaster(distribution_output="normal"), np.random.default_rng(0)
    data = pd.DataFrame(rng.random((60, 3)), columns=["a[0]", "b[0]", "a[1]"])
    surrogate = imported(model, outputs=["a[1]"], quantiles=[0.1, 0.9], training_data=data[:30])
    assert surrogate.output_labels() == ["a[1]", "a[1].q0.1", "a[1].q0.9"]
    assert list(validate(surrogate, data[30:], formulations=()).by_channel.index) == ["a"]
    with pytest.raises(ValueError, match="own quantiles"):
        surrogate.with_intervals(data[30:])
    surrogate.save_to_file(path := str(tmp_path / "surrogate.json"))
    assert cli.main(["optimize", path, "--maximize", "a[1].q0.1", "--solver", "local"]) == 0
    assert "a.q0.9" in capsys.readouterr().out
