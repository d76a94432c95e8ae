"""HuggingFace's ``PatchTSTForPrediction``: an encoder over patches of each channel's history."""

from __future__ import annotations

from operator import itemgetter
from typing import Any

import numpy as np

from idaes_tnn.graph import Array, Graph, GraphBuilder, Operand
from idaes_tnn.graph.core import check_size
from idaes_tnn.graph.discontinuities import Discontinuity
from idaes_tnn.importers import layers, scalers
from idaes_tnn.importers.forecast import Forecast
from idaes_tnn.importers.layers import array, linear


class PatchTST:
    """Checks the arguments and the size from the configuration alone, before any weight is read."""

    architecture = "PatchTSTForPrediction"

    def __init__(self, config: Any, forecast: dict[str, Any], features: dict[str, Any]) -> None:
        if given := [name for name, value in features.items() if value is not None]:
            raise ValueError(
                f"PatchTST reads its channels and nothing else, so leave out {', '.join(given)}. "
                "A control or a static feature must be one of the channels that it was trained on."
            )
        if not (0 < config.patch_length < config.context_length and config.patch_stride > 0):
            raise ValueError(
                "The model's configuration needs a positive patch_stride, and a patch_length "
                f"from 1 to {config.context_length - 1}, which is below its context_length."
            )
        layers.activation(config.activation_function)
        _check_size(config)
        self.forecast = Forecast(
            config.num_input_channels, config.context_length, config.prediction_length, **forecast
        )
        self.input_labels = self.forecast.history_labels

    def translate(self, model: Any) -> tuple[Graph, list[Discontinuity]]:
        """The model's graph, and where it jumps."""
        builder = GraphBuilder(len(self.input_labels))
        config, encoder = model.config, model.model.encoder
        scaled, jumps = scalers.by_config(builder, self.forecast, config, model.model.scaler.scaler)
        with builder.scope("encoder"):
            x = _embed(builder, encoder, _patches(builder, scaled.values, config))
            for number, layer in enumerate(encoder.layers):
                with builder.scope(f"layers.{number}"):
                    x = _encoder_layer(builder, layer, x, config)
        with builder.scope("head"):
            mean = _head(builder, model, _pool(builder, model.head, x), scaled)
            mean = builder.rearrange(mean, lambda entries: entries[: self.forecast.horizon])
        return builder.build(self.forecast.outputs(builder, [mean])), jumps

    def predict(self, model: Any, points: Array) -> Array:
        """The mean of what the stock ``generate()`` samples, in the network's units."""
        import torch

        try:
            with torch.no_grad():
                past = torch.tensor(self.forecast.past_values(points), dtype=model.dtype)
                result = model(past_values=past, return_dict=True)
        except (IndexError, RuntimeError, TypeError) as error:
            raise ValueError(
                f"This release of transformers cannot itself run the model ({error}), so there is "
                "nothing to check an import against. Its head is known to fail with "
                "share_projection=False, and with a distribution over a prediction_length of 1. "
                "Pass the model object that you trained, with its repaired head."
            ) from error
        mean = result.prediction_outputs
        if model.distribution_output is not None:
            mean = model.distribution_output.distribution(mean, result.loc, result.scale).mean
        return array(mean)[:, : self.forecast.horizon]


def _patches(builder: GraphBuilder, history: Operand, config: Any) -> Operand:
    """``(channels, patches, patch_length)``. The last patch ends at the latest step."""
    starts = np.arange(config.context_length - config.patch_length, -1, -config.patch_stride)[::-1]
    # A constant history has one row, which stands for every step.
    steps = np.minimum(starts[:, None] + np.arange(config.patch_length), history.shape[0] - 1)
    return builder.rearrange(history, lambda entries: entries.T[:, steps])


def _per_channel(builder: GraphBuilder, x: Operand, apply: Any) -> Operand:
    """``apply(channel, its part of x)``, with the channels first in ``x`` and in the result."""
    parts = (builder.rearrange(x, itemgetter([k])) for k in range(x.shape[0]))
    return builder.concatenate([apply(k, part) for k, part in enumerate(parts)], 0)


def _embed(builder: GraphBuilder, encoder: Any, patches: Operand) -> Operand:
    embedder, positions = encoder.embedder, encoder.positional_encoder
    with builder.scope("embedder"):
        if embedder.share_embedding:
            x = linear(builder, embedder, "input_embedding", patches)
        else:
            x = _per_channel(
                builder, patches, lambda k, x: linear(builder, embedder, f"input_embedding.{k}", x)
            )
    with builder.scope("positional_encoder"):
        if positions.use_cls_token:
            token = np.broadcast_to(array(positions.cls_token)[0], (x.shape[0], 1, x.shape[2]))
            x = builder.concatenate([token, x], 1)
        return builder.add(x, array(positions.position_enc))


def _encoder_layer(builder: GraphBuilder, layer: Any, x: Operand, config: Any) -> Operand:
    """``x`` is ``(channels, tokens, width)``. Both kinds of attention use the same weights."""

    def attention(x: Operand) -> Operand:
        module = layer.self_attn
        with builder.scope("self_attn"):
            query, key, value = (linear(builder, module, f"{part}_proj", x) for part in "qkv")
            parts = builder.scale(query, module.scaling), key, value
            heads = (layers.split_heads(builder, part, module.num_heads) for part in parts)
            return linear(builder, module, "out_proj", layers.attend(builder, *heads))

    def feed_forward(x: Operand) -> Operand:
        hidden = linear(builder, layer, "ff.0", x)
        with builder.scope("ff.1"):
            hidden = layers.activation(config.activation_function)(builder, hidden)
        return linear(builder, layer, "ff.3", hidden)

    def residual(x: Operand, branch: Any, number: int) -> Operand:
        def norm(x: Operand) -> Operand:
            if config.norm_type == "batchnorm":
                return layers.batch_norm(builder, layer, f"norm_sublayer{number}.batchnorm", x)
            return layers.layer_norm(builder, layer, f"norm_sublayer{number}", x)

        if layer.pre_norm:
            return builder.add(x, branch(norm(x)))
        return norm(builder.add(x, branch(x)))

    x = residual(x, attention, 1)
    if layer.channel_attention:
        with builder.scope("across_channels"):
            x = builder.swap(residual(builder.swap(x, 0, 1), attention, 2), 0, 1)
    return residual(x, feed_forward, 3)


def _pool(builder: GraphBuilder, head: Any, x: Operand) -> Operand:
    """One row for each channel."""
    if head.use_cls_token:
        x = builder.rearrange(x, lambda entries: entries[:, 0])
    elif head.pooling_type == "mean":
        x = builder.mean(x, 1)
    elif head.pooling_type == "max":
        x = builder.max(builder.swap(x))
    return builder.reshape(x, (x.shape[0], -1))


def _head(builder: GraphBuilder, model: Any, pooled: Operand, scaled: scalers.Scaled) -> Operand:
    """The forecast's mean, ``(prediction_length, channels)``."""
    config, head = model.config, model.head
    distribution = None if config.loss == "mse" else config.distribution_output

    def project(name: str, x: Operand) -> Operand:
        if distribution is None:
            return linear(builder, head, name, x)
        with builder.scope(name):
            return layers.unit_mean(builder, head.get_submodule(name), x)

    if head.share_projection:
        unit = project("projection", pooled)
    else:
        unit = _per_channel(builder, pooled, lambda k, x: project(f"projections.{k}", x))
    mean = builder.multiply(builder.swap(unit), scaled.scale)
    # The negative binomial applies scale, but not loc.
    return mean if distribution == "negative_binomial" else builder.add(mean, scaled.loc)


def _check_size(config: Any) -> None:
    """Refuse by a low estimate. The builder counts exactly, but only as it works."""
    width, depth, inner = config.d_model, config.num_hidden_layers, config.ffn_dim
    patches = (config.context_length - config.patch_length) // config.patch_stride + 1
    token = config.patch_length + depth * (
        8 * width + 2 * inner + 2 * config.num_attention_heads * patches
    )
    check_size(
        nodes=12 * depth,
        values=config.num_input_channels * (config.context_length + patches * token),
        weights=width * (depth * (4 * width + 2 * inner) + patches + config.prediction_length),
    )
