"""Small random HuggingFace forecasters, and the stock library's forecast as an oracle."""

from unittest import mock

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from transformers.time_series_utils import AffineTransformed

from idaes_tnn.surrogate import TransformerSurrogate

SMALL = {
    "input_size": 2,
    "context_length": 3,
    "prediction_length": 3,
    "lags_sequence": [1, 2],
    "num_time_features": 1,
    "scaling": None,
    "d_model": 8,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_ffn_dim": 6,
    "decoder_ffn_dim": 5,
    "num_parallel_samples": 2,
}


def forecaster(seed=0, **settings):
    """A model whose every weight, bias and gain matters."""
    torch.manual_seed(seed)
    config = transformers.TimeSeriesTransformerConfig(**SMALL | settings)
    model = transformers.TimeSeriesTransformerForPrediction(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return model


def small_patchtst():
    """One channel, from six steps to three."""
    torch.manual_seed(0)
    sizes = {"d_model": 4, "num_attention_heads": 1, "num_hidden_layers": 1, "ffn_dim": 4}
    steps = {"context_length": 6, "prediction_length": 3, "patch_length": 2, "patch_stride": 2}
    config = transformers.PatchTSTConfig(**sizes, **steps, loss="mse")
    return transformers.PatchTSTForPrediction(config).eval()


def arguments(config):
    """The least that ``from_huggingface`` needs for a model."""
    length = config.context_length + max(config.lags_sequence)
    width = config.num_time_features + config.num_dynamic_real_features
    time = np.random.default_rng(1).random((length + config.prediction_length, width))
    return {
        "channels": list("abcd"[: config.input_size]),
        "past_time_features": time[:length],
        "future_time_features": time[length:],
    }


def imported(model, **options):
    return TransformerSurrogate.from_huggingface(model, **arguments(model.config) | options)


def generate(model, past_values, **features):
    """The stock ``generate()`` in float64 with each sample its mean: (batch, steps, channels)."""
    past = torch.tensor(past_values)
    mean = lambda distribution: distribution.mean  # noqa: E731
    with (
        mock.patch.object(AffineTransformed, "sample", mean),
        mock.patch.object(torch.distributions.Independent, "sample", mean),
        mock.patch.object(torch.distributions.NegativeBinomial, "sample", mean),
    ):
        model.double().eval()
        result = model.generate(
            past_values=past[..., 0] if model.config.input_size == 1 else past,
            **{name: torch.tensor(value) for name, value in features.items()},
        )
    return result.sequences[:, 0].numpy().reshape(len(past), model.config.prediction_length, -1)


def fetch(name, package):
    """Skip the test unless a checkpoint and its makers' package can be had."""
    pytest.importorskip(package)
    try:
        return huggingface_hub.hf_hub_download(name, "model.safetensors")
    except Exception as error:
        pytest.skip(f"The hub cannot be reached: {error}")


def forecast_table(surrogate, past, channels, horizon, suffix=""):
    """A surrogate's outputs for ``past``, by label. Both are (batch, steps, channels)."""
    inputs = [f"{name}[{step}]" for step in range(1 - past.shape[1], 1) for name in channels]
    found = surrogate.evaluate_surrogate(pd.DataFrame(past.reshape(len(past), -1), columns=inputs))
    outputs = [f"{name}[{step + 1}]{suffix}" for step in range(horizon) for name in channels]
    return found[outputs].to_numpy().reshape(len(past), horizon, -1)
