"""Writes a trained transformer as a stock HuggingFace checkpoint.

The stock model has a layer norm after every block, and no linear path. So its tokens get more
columns: the linear path's, a large constant and its negative, and a zero. The constants set every
token's norm, which makes each layer norm a shift of all columns alike. Every layer reads a column
less the zero column, and so undoes that shift.
"""

from __future__ import annotations

import json
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import TimeSeriesTransformerConfig, TimeSeriesTransformerForPrediction
from transformers.utils import logging

from idaes_tnn.common.labels import Bounds
from idaes_tnn.graph import Array
from idaes_tnn.importers.layers import array
from idaes_tnn.learning.layout import ABSENT
from idaes_tnn.learning.network import Network
from idaes_tnn.learning.scaling import reciprocal
from idaes_tnn.learning.settings import lacked_by_huggingface
from idaes_tnn.learning.transformer import Transformer

# A layer norm's gain is off by the token's square norm over this squared, and its shift is rounded
# by about 1e-16 of this.
_CARRIER = 2.0**27


def exportable(network: Network) -> Transformer:
    """The network, if the stock model can be made to run it."""
    if lacked := lacked_by_huggingface(network.shape, bool(network.floored.any())):
        what, setting, value = lacked
        raise ValueError(
            f"HuggingFace has no {what}, and would run these weights as another network. Use the "
            f"surrogate's save_to_file, or train with {setting}={value!r}."
        )
    assert isinstance(network, Transformer)
    return network


def export(network: Transformer, errors: Array, bounds: Bounds, folder: Path) -> None:
    """Write the checkpoint, ``import.json`` and ``labels.json`` to a new folder, or nothing.

    ``errors`` are the channels', standardised. They are the spread of the model's distribution.
    """
    scaling, layout = network.scaling, network.scaling.layout
    mean, spread = scaling.of_names(layout.targets)
    means = np.append(np.tile(mean, layout.lags + (layout.lags > 1)), _feature_means(network))
    sources = [None if column == ABSENT else layout.labels[column] for column in layout.sources]
    box = [
        (value, value) if label is None else [b if np.isfinite(b) else None for b in bounds[label]]
        for label, value in zip(sources, means.tolist())
    ]
    tokens, moves = 1 + layout.horizon, len(layout.control_names)
    time = np.eye(tokens, tokens + moves)  # Each token has a feature of its own.
    arguments = {
        "channels": layout.channels,
        "history": "constant" if layout.lags == 1 else "free",
        "horizon": layout.horizon,
        "outputs": layout.network_outputs,
        "offset": mean.tolist(),
        "factor": np.where(spread > 0, spread, 1.0).tolist(),
        "past_time_features": np.pad(time[:1], ((layout.lags, 0), (0, 0))).tolist(),
        "future_time_features": time[1:].tolist(),
        "controls": {name: k for k, name in enumerate(layout.control_names, tokens)},
        "static_real": dict.fromkeys(layout.static_names),
        "input_bounds": dict(zip(layout.network_inputs, box)),
    }
    labels = zip(
        layout.network_inputs + layout.network_outputs, sources + layout.labels[layout.n_inputs :]
    )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as parent:
        draft = Path(parent) / "checkpoint"
        _save_silently(_stock_model(network, errors), draft)
        for name, content in {"import.json": arguments, "labels.json": dict(labels)}.items():
            (draft / name).write_text(json.dumps(content, indent=1), encoding="utf-8")
        if folder.exists():
            folder.rmdir()
        os.rename(draft, folder)


def _save_silently(model: TimeSeriesTransformerForPrediction, folder: Path) -> None:
    """HuggingFace draws a bar for its one small file, on a terminal or not."""
    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        model.save_pretrained(folder)
    finally:
        if shown:
            logging.enable_progress_bar()


def _feature_means(network: Transformer) -> Array:
    """Of the controls at each token, and then of the static inputs."""
    layout, (means, _) = network.scaling.layout, _feature_scales(network)
    static = len(layout.static)
    return np.append(np.tile(means[static:], 1 + layout.horizon), means[:static])


def _feature_scales(network: Transformer) -> tuple[Array, Array]:
    return network.scaling.of_names(network.scaling.layout.features)


def _stock_model(network: Transformer, errors: Array) -> TimeSeriesTransformerForPrediction:
    shape, layout = network.shape, network.scaling.layout
    channels, heads = len(layout.channels), shape.heads
    width = math.ceil((shape.width + channels + 3) / heads) * heads
    sizes = {"layers": shape.layers, "attention_heads": heads, "ffn_dim": shape.feed_forward}
    stacks: dict[str, Any] = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (sizes | {"layerdrop": 0.0}).items()
    }
    config = TimeSeriesTransformerConfig(
        input_size=channels,
        context_length=1,
        prediction_length=layout.horizon,
        lags_sequence=list(range(1, layout.lags + 1)),
        num_time_features=1 + layout.horizon + len(layout.control_names),
        num_static_real_features=len(layout.static),
        scaling=None,
        distribution_output="normal",
        d_model=width,
        activation_function=shape.activation,
        dropout=0.0,
        attention_dropout=0.0,
        activation_dropout=0.0,
        **stacks,
    )
    with torch.random.fork_rng(devices=[]):
        model = TimeSeriesTransformerForPrediction(config).double()
    # How our columns are written to a token, read from one, and spread over the stock heads.
    write = np.eye(width, shape.width + channels)
    read = write.T - np.eye(width)[-1]
    own, places = np.s_[: shape.width], np.arange(width).reshape(heads, -1)
    spread = np.eye(width)[:, places[:, : shape.width // heads].ravel()]
    hidden, gain = np.eye(shape.feed_forward), (width / shape.width) ** 0.5
    maps = {"k_proj": (spread, read[own]), "v_proj": (spread, read[own])}
    maps |= {"q_proj": (gain * spread, read[own]), "out_proj": (write[:, own], spread.T)}
    maps |= {"fc1": (hidden, read[own]), "fc2": (write[:, own], hidden)}
    state = {}
    for name, layer in model.model.named_modules():
        if isinstance(layer, nn.LayerNorm):
            state[f"model.{name}.weight"] = np.full(width, _CARRIER * (2 / width) ** 0.5)
            state[f"model.{name}.bias"] = np.zeros(width)
        elif (kind := name.split(".")[-1]) in maps:
            after, before = maps[kind]
            weight, bias = map(array, network.get_submodule(name).parameters())
            state[f"model.{name}.weight"] = after @ weight @ before
            state[f"model.{name}.bias"] = after @ bias
    for side, (weight, position) in _embeddings(network).items():
        first = int(side == "decoder")
        stock = array(model.get_parameter(f"model.{side}.embed_positions.weight"))
        position = position @ write.T - stock[first : first + len(position)]
        position[:, -3:-1] += _CARRIER, -_CARRIER
        tokens = np.pad(position, ((first, 1 + layout.horizon - first - len(position)), (0, 0)))
        name = f"model.{side}.value_embedding.value_projection.weight"
        state[name] = _value_projection(network, weight @ write.T, tokens).T
    residual, error = network.path.residual, np.maximum(errors, 1e-6)
    head, shift = (residual.T @ array(p) for p in network.head.parameters())
    parts = [np.hstack([head, np.eye(channels)]) @ read, shift]
    parts += np.zeros((channels, width)), error - 1 / error  # The inverse of its squareplus.
    names = [f"parameter_projection.proj.{k}.{part}" for k in (0, 1) for part in ("weight", "bias")]
    with torch.no_grad():
        for name, value in (state | dict(zip(names, parts))).items():
            model.get_parameter(name).copy_(torch.tensor(value))
    return model


def _embeddings(network: Transformer) -> dict[str, tuple[Array, Array]]:
    """Each stack's weight on what a token reads, and its positions, with the linear path."""
    encoder, decoder, path = network.encoder, network.decoder, network.path
    extra = ((0, 0), (0, len(path.residual)))
    return {
        "encoder": (
            np.pad(array(encoder.embedding.weight).T, extra),
            np.pad(array(encoder.position), extra),
        ),
        "decoder": (
            np.hstack([array(decoder.embedding.weight).T, path.weight]),
            np.hstack([array(decoder.position), path.bias]),
        ),
    }


def _value_projection(network: Transformer, weight: Array, tokens: Array) -> Array:
    """Its rows: each channel's lags from the newest, static inputs, the scaler's two, time."""
    layout = network.scaling.layout
    channels, (mean, spread) = len(layout.channels), _feature_scales(network)
    lagged, features = np.split(weight, [layout.lags * channels])
    varies = network.scaling.of_names(layout.targets)[1] > 0
    lagged = lagged.reshape(layout.lags, channels, -1)[::-1].swapaxes(0, 1) * varies[:, None, None]
    features = features * reciprocal(spread)[:, None]
    static, controls = np.split(features, [len(layout.static)])
    unused = np.zeros((2 * channels, weight.shape[1]))
    return np.vstack([*lagged, static, unused, tokens - mean @ features, controls])
