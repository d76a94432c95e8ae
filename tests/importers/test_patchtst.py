"""PatchTST against the stock library, over what its configuration offers."""

import numpy as np
import pytest
import torch
import transformers
from zoo_more import patchtst

from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import evaluate

SETTINGS = [
    {},
    {"scaling": "mean", "norm_type": "layernorm", "pre_norm": False, "pooling_type": "max"},
    {"scaling": None, "channel_attention": True, "pooling_type": None, "bias": False},
    {"scaling": None, "channel_attention": True, "pre_norm": False, "norm_type": "layernorm"},
    {"use_cls_token": True, "share_embedding": False, "positional_encoding_type": "random"},
    {"num_input_channels": 1, "channel_attention": True, "patch_stride": 3, "patch_length": 4},
    {"loss": "nll", "distribution_output": "student_t", "num_hidden_layers": 2},
    {"loss": "nll", "distribution_output": "normal", "activation_function": "relu"},
    {"loss": "nll", "distribution_output": "negative_binomial", "scaling": "mean"},
    {"loss": "nll", "distribution_output": "negative_binomial"},
]


def generated(model, past):
    """The stock ``generate()``, with each sample its mean."""
    with pytest.MonkeyPatch.context() as patch:
        for kind in (torch.distributions.Independent, torch.distributions.NegativeBinomial):
            patch.setattr(kind, "sample", lambda self: self.mean)
        patch.setattr(torch.distributions.TransformedDistribution, "sample", lambda self: self.mean)
        return model.double().eval().generate(torch.tensor(past)).sequences[:, 0].numpy()


@pytest.mark.parametrize("history", ["free", "constant"])
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_the_forecast_is_the_stock_model_s(settings, history):
    model = patchtst(**settings)
    channels = list("ab"[: model.config.num_input_channels])
    surrogate = TransformerSurrogate.from_huggingface(
        model, channels, history=history, offset=3.0, factor=2.0
    )
    assert model.training and model.dtype == torch.float32
    points = np.random.default_rng(5).normal(3, 2, (6, surrogate.n_inputs()))
    past = points.reshape(6, -1, len(channels)) * np.ones((model.config.context_length, 1))
    expected = 3 + 2 * generated(model, (past - 3) / 2).reshape(6, -1)
    assert evaluate(surrogate.graph, points) == pytest.approx(expected, rel=1e-9, abs=1e-9)


def test_a_folder_a_horizon_and_labels(tmp_path):
    model = patchtst()
    model.save_pretrained(tmp_path)
    surrogate = TransformerSurrogate.from_huggingface(
        tmp_path, ["T", "P"], history="free", horizon=1
    )
    assert surrogate.input_labels()[:3] == ["T[-4]", "P[-4]", "T[-3]"]
    assert surrogate.output_labels() == ["T[1]", "P[1]"]
    past = np.random.default_rng(0).normal(size=(3, 5, 2))
    assert evaluate(surrogate.graph, past.reshape(3, -1)) == pytest.approx(
        generated(model, past)[:, 0], abs=1e-9
    )


def test_separate_projections_need_a_head_that_runs():
    model = patchtst(share_projection=False)
    with pytest.raises(ValueError, match="cannot itself run.*share_projection=False"):
        TransformerSurrogate.from_huggingface(model, ["a", "b"], history="free")

    class Repaired(type(model.head)):
        def forward(self, x):
            return torch.stack([p(x[:, k].mean(1)) for k, p in enumerate(self.projections)], -1)

    model.head.__class__ = Repaired
    surrogate = TransformerSurrogate.from_huggingface(model, ["a", "b"], history="free")
    past = np.random.default_rng(0).normal(size=(3, 5, 2))
    assert evaluate(surrogate.graph, past.reshape(3, -1)) == pytest.approx(
        generated(model, past).reshape(3, -1), abs=1e-9
    )


def test_the_mean_scaler_s_jump_is_known():
    surrogate = TransformerSurrogate.from_huggingface(patchtst(scaling="mean"), ["a", "b"])
    with pytest.raises(ValueError, match="jumps"):
        surrogate.output_bounds({"a[0]": (-1, 1), "b[0]": (1, 2)})


def test_features_are_refused():
    with pytest.raises(ValueError, match="leave out controls"):
        TransformerSurrogate.from_huggingface(patchtst(), ["a", "b"], controls={"u": 0})


@pytest.mark.parametrize(("name", "reason"), [("Informer", "at random"), ("Autoformer", "jumps")])
def test_discontinuous_models_are_refused_with_the_reason(name, reason, tmp_path):
    getattr(transformers, f"{name}Config")(prediction_length=2).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=f"{name}.*{reason}"):
        TransformerSurrogate.from_huggingface(tmp_path, ["a"])
