"""Chronos-Bolt and TTM, against the prediction calls of their makers' packages."""

import io
import json
import sys

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import torch
from forecasters import fetch, forecast_table
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from idaes_tnn import TransformerSurrogate

CHRONOS, TTM = "amazon/chronos-bolt-tiny", "ibm-granite/granite-timeseries-ttm-r2"
read = TransformerSurrogate.from_huggingface


@pytest.fixture(scope="module")
def pipeline():
    fetch(CHRONOS, "chronos")
    from chronos import BaseChronosPipeline

    return BaseChronosPipeline.from_pretrained(CHRONOS)


@pytest.fixture(scope="module")
def ttm():
    fetch(TTM, "tsfm_public")
    from tsfm_public import TinyTimeMixerForPrediction

    return TinyTimeMixerForPrediction.from_pretrained(TTM).eval()


@pytest.fixture(scope="module")
def chronos_surrogate(pipeline):
    bounds = {f"y[{step}]": (0, 2) for step in range(-19, 1)}
    options = {"context_length": 20, "horizon": 3, "quantiles": [0.1, 0.9], "input_bounds": bounds}
    return read(CHRONOS, ["y"], history="free", **options)


@pytest.fixture(scope="module")
def ttm_surrogate(ttm):
    bounds = {f"y[{step}]": (0, 2) for step in range(-511, 1)}
    return read(TTM, ["y"], history="free", horizon=3, input_bounds=bounds)


def series(steps, channels=1):
    noise = np.random.default_rng(0).normal(size=(2, steps, channels))
    return 1 + 0.5 * np.sin(np.arange(steps) / 3)[:, None] + 0.1 * noise


def test_chronos_gives_its_pipelines_median_and_quantiles(pipeline, chronos_surrogate):
    past = np.concatenate([series(20), 1e-4 * series(20), np.ones((1, 20, 1))])
    levels, median = pipeline.predict_quantiles(torch.tensor(past[..., 0]), 3, [0.1, 0.9])
    size = past.max(axis=1)
    for suffix, theirs in [("", median), (".q0.1", levels[..., 0]), (".q0.9", levels[..., 1])]:
        ours = forecast_table(chronos_surrogate, past, "y", 3, suffix)[..., 0]
        assert ours / size == pytest.approx(theirs.numpy() / size, abs=2e-5)


def test_chronos_takes_several_channels_with_gaps_from_a_pipeline(pipeline):
    past, seen = 300 + 20 * series(32, 2), np.ones((32, 2), bool)
    seen[:16, 0] = seen[-3, 1] = False
    options = {"context_length": 32, "horizon": 2, "offset": [300, 0], "factor": [20, 1]}
    surrogate = read(pipeline, ["a", "b"], history="free", observed_mask=seen, **options)
    for channel in range(2):
        gappy = torch.tensor(np.where(seen, past, np.nan)[..., channel])
        theirs = pipeline.predict_quantiles(gappy, 2)[1].numpy()
        assert forecast_table(surrogate, past, "ab", 2)[..., channel] == pytest.approx(theirs)


def test_a_constant_history_is_the_default_and_is_warned_of(pipeline):
    with pytest.warns(UserWarning, match="hardly leaves.*history='free'"):
        surrogate = read(pipeline, ["y"], horizon=2, context_length=16)
    theirs = pipeline.predict_quantiles(torch.full((1, 16), 0.5), 2)[1].numpy()
    ours = forecast_table(surrogate, np.full((1, 1, 1), 0.5), "y", 2)[..., 0]
    assert ours == pytest.approx(theirs, abs=1e-7)


def test_ttm_gives_its_own_forecast(ttm, ttm_surrogate):
    past = series(512)
    theirs = ttm(torch.tensor(past).float()).prediction_outputs[:, :3].detach().numpy()
    assert forecast_table(ttm_surrogate, past, "y", 3) == pytest.approx(theirs, abs=1e-5)


def test_ttm_takes_several_channels_with_gaps_and_a_shorter_context(ttm):
    past, seen = series(100, 2), np.random.default_rng(1).random((100, 2)) > 0.3
    options = {"context_length": 100, "horizon": 2, "observed_mask": seen}
    surrogate = read(ttm, ["a", "b"], history="free", **options)
    mask = torch.tensor(seen).expand(2, -1, -1)
    theirs = ttm(torch.tensor(past).float(), past_observed_mask=mask).prediction_outputs.detach()
    assert forecast_table(surrogate, past, "ab", 2) == pytest.approx(theirs[:, :2], abs=1e-5)


def test_ttm_pads_a_short_constant_history_with_zeros(ttm):
    surrogate, past = read(ttm, ["y"], context_length=64, horizon=2), np.full((1, 64, 1), 1.5)
    theirs = ttm(torch.tensor(past).float()).prediction_outputs.detach()[:, :2]
    assert forecast_table(surrogate, past[:, :1], "y", 2) == pytest.approx(theirs, abs=1e-5)


def test_a_ttm_with_a_quantile_head_and_a_frequency(ttm):
    sizes = {"context_length": 16, "patch_length": 4, "patch_stride": 4, "prediction_length": 3}
    config = type(ttm.config)(
        **sizes, d_model=4, num_layers=1, multi_quantile_head=True, resolution_prefix_tuning=True
    )
    model, past = type(ttm)(config).double().eval(), series(16)
    with pytest.raises(ValueError, match="token for the sampling frequency"):
        read(model, ["y"])
    surrogate = read(model, ["y"], history="free", quantiles=[0.8], static_categorical=[2])
    theirs = model(torch.tensor(past), freq_token=torch.tensor([2, 2])).quantile_outputs[:, 7]
    assert forecast_table(surrogate, past, "y", 3, ".q0.8") == pytest.approx(theirs.detach())


@pytest.mark.parametrize("solver", ["tnn_local", "ipopt"])
@pytest.mark.parametrize("name", ["chronos_surrogate", "ttm_surrogate"])
def test_a_target_is_reached_from_a_flat_history(request, name, solver):
    surrogate = request.getfixturevalue(name)
    if not pyo.SolverFactory(solver).available(False):
        pytest.skip("Ipopt is not installed.")
    m = pyo.ConcreteModel()
    m.b = SurrogateBlock()
    m.b.build_model(surrogate)
    for label in surrogate.input_labels()[:-1]:
        m.b.inputs[label].fix(1.0)
    m.miss = pyo.Objective(expr=(m.b.outputs["y[1]"] - 1.1) ** 2)
    pyo.assert_optimal_termination(pyo.SolverFactory(solver).solve(m))
    found = pd.DataFrame([{label: var.value for label, var in m.b.inputs.items()}])
    assert surrogate.evaluate_surrogate(found)["y[1]"].item() == pytest.approx(1.1, abs=1e-3)


def test_a_saved_forecaster_is_the_same(ttm_surrogate):
    ttm_surrogate.save(stream := io.StringIO())
    loaded, past = TransformerSurrogate.load(io.StringIO(stream.getvalue())), series(512)
    assert (
        forecast_table(loaded, past, "y", 3) == forecast_table(ttm_surrogate, past, "y", 3)
    ).all()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"horizon": 65}, "horizon must be an integer from 1 to 64"),
        ({}, {"context_length": 2049}, "context_length must be an integer from 1 to 2048"),
        ({}, {"quantiles": [0.95]}, r"has the quantiles \[0.1, .*and not \[0.95\]"),
        ({}, {"controls": {"u": 0}}, "leave out controls"),
        ({"d_model": 768, "d_ff": 3072}, {}, "too large.*smaller checkpoint"),
        ({"num_layers": 10**9}, {}, "too large"),
        ({"architectures": ["T5ForConditionalGeneration"]}, {}, "takes only ChronosBolt"),
        ({"chronos_config": {}}, {}, "configuration lacks"),
    ],
)
def test_refusals_need_no_weights(pipeline, tmp_path, changes, options, message):
    (tmp_path / "config.json").write_text(json.dumps(pipeline.model.config.to_dict() | changes))
    with pytest.raises(ValueError, match=message):
        read(tmp_path, ["y"], **options)


def test_a_missing_package_is_named_with_the_way_round_its_pins(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tsfm_public.models.tinytimemixer", None)
    (tmp_path / "config.json").write_text('{"model_type": "tinytimemixer"}')
    with pytest.raises(ImportError, match=r"idaes-tnn\[ttm\].*--no-deps granite-tsfm"):
        read(tmp_path, ["y"])
