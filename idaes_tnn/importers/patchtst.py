"""HuggingFace's ``PatchTSTForPrediction``: an encoder over patches of each channel's history."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch

from idaes_tnn.graph import Array, Graph, Operand
from idaes_tnn.graph.core import check_size
from idaes_tnn.graph.discontinuities import Discontinuity
from idaes_tnn.importers import quantiles, scalers
from idaes_tnn.importers.agreement import Trials
from idaes_tnn.importers.checkpoint import Architecture
from idaes_tnn.importers.forecast import Forecast
from idaes_tnn.importers.layers import LayerBuilder, activation, array
from idaes_tnn.importers.wiring import Wiring

if TYPE_CHECKING:
    from transformers import PatchTSTForPrediction as Model
    from transformers import PreTrainedConfig

    from idaes_tnn.importers.wiring import Attention

Layer = Callable[[str, Operand], Operand]


class PatchTST:
    """Checks the arguments and the size from the configuration alone, before any weight is read."""

    architecture = Architecture("PatchTSTForPrediction")
    float32 = False

    def __init__(
        self, config: PreTrainedConfig, forecast: dict[str, Any], features: dict[str, Any]
    ) -> None:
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
        activation(config.activation_function)
        _check_size(config)
        self.forecast = Forecast(
            config.num_input_channels, config.context_length, config.prediction_length, **forecast
        )
        distribution = None if config.loss == "mse" else config.distribution_output
        quantiles.check_distribution(self.forecast.quantiles, distribution)
        self.input_labels = self.forecast.history_labels

    def translate(self, model: Model, at: Trials) -> tuple[Graph, list[Discontinuity]]:
        """The model's graph, and where it jumps."""
        config: PreTrainedConfig = model.config
        builder = LayerBuilder(len(self.input_labels), config.activation_function)
        scaled, jumps = scalers.by_config(builder, self.forecast, config, model.model.scaler.scaler)
        with builder.scope("encoder"):
            x = _embed(builder, model, _patches(builder, scaled.values, config))
            for number, layer in enumerate(model.model.encoder.layers):
                with builder.scope(f"layers.{number}"):
                    x = _encoder_layer(builder, layer, x, config)
        with builder.scope("head"):
            first = itemgetter(slice(self.forecast.horizon))
            parts = [
                builder.rearrange(_head(builder, model, x, scaled, level), first)
                for level in (None, *self.forecast.quantiles)
            ]
        return builder.build(self.forecast.outputs(builder, parts)), jumps

    def predict(self, model: Model, points: Array) -> Array:
        """The mean and quantiles of what the stock ``generate()`` samples, as a table."""
        try:
            with torch.no_grad():
                past = torch.tensor(self.forecast.past_values(points), dtype=model.dtype)
                observed = self.forecast.observed_like(past)
                result = model(past_values=past, past_observed_mask=observed, return_dict=True)
        except (IndexError, RuntimeError, TypeError) as error:
            raise ValueError(
                f"This release of transformers cannot itself run the model ({error}), so there is "
                "nothing to check an import against. Its head is known to fail with "
                "share_projection=False, and with a distribution over a prediction_length of 1. "
                "Pass the model object that you trained, with its repaired head."
            ) from error
        found = result.prediction_outputs
        if model.distribution_output is None:
            return array(found)[:, : self.forecast.horizon]
        distribution = model.distribution_output.distribution(found, result.loc, result.scale)
        parts = quantiles.statistics(distribution, self.forecast.quantiles)
        return np.concatenate([part[:, : self.forecast.horizon] for part in parts], axis=1)


def _patches(builder: LayerBuilder, history: Operand, config: PreTrainedConfig) -> Operand:
    """``(channels, patches, patch_length)``. The last patch ends at the latest step."""
    starts = np.arange(config.context_length - config.patch_length, -1, -config.patch_stride)[::-1]
    # A constant history has one row, which stands for every step.
    steps = np.minimum(starts[:, None] + np.arange(config.patch_length), history.shape[0] - 1)
    return builder.rearrange(history, lambda entries: entries.T[:, steps])


def _per_channel(builder: LayerBuilder, x: Operand, apply: Layer, name: str) -> Operand:
    """Each channel through its own layer of the list ``name``. The channels are the first axis."""
    parts = (builder.rearrange(x, itemgetter([k])) for k in range(x.shape[0]))
    return builder.concatenate([apply(f"{name}.{k}", part) for k, part in enumerate(parts)], 0)


def _embed(builder: LayerBuilder, model: Model, x: Operand) -> Operand:
    embedder, positions = model.model.encoder.embedder, model.model.encoder.positional_encoder
    with builder.scope("embedder"):
        embed, name = partial(builder.linear, embedder), "input_embedding"
        x = embed(name, x) if embedder.share_embedding else _per_channel(builder, x, embed, name)
    with builder.scope("positional_encoder"):
        if positions.use_cls_token:
            token = np.broadcast_to(array(positions.cls_token)[0], (x.shape[0], 1, x.shape[2]))
            x = builder.concatenate([token, x], 1)
        return builder.add(x, array(positions.position_enc))


def _encoder_layer(
    builder: LayerBuilder, layer: torch.nn.Module, x: Operand, config: PreTrainedConfig
) -> Operand:
    """``x`` is ``(channels, tokens, width)``. Both kinds of attention use the same weights."""
    wiring, module = Wiring(builder, config.pre_norm), cast("Attention", layer.self_attn)
    norm = "norm_sublayer{}.batchnorm" if config.norm_type == "batchnorm" else "norm_sublayer{}"

    def attention(x: Operand) -> Operand:
        # The order of these nodes is part of a search checkpoint's fingerprint.
        with builder.scope("self_attn"):
            query, key, value = (builder.linear(module, f"{part}_proj", x) for part in "qkv")
            query = builder.scale(query, module.scaling)
            query, key, value = (wiring.split_heads(module, part) for part in (query, key, value))
            return wiring.join_heads(module, builder.attend(query, key, value, causal=False))

    x = wiring.residual(layer, norm.format(1), attention, x)
    if config.channel_attention:
        with builder.scope("across_channels"):
            x = wiring.residual(layer, norm.format(2), attention, builder.swap(x, 0, 1))
            x = builder.swap(x, 0, 1)
    dense = partial(wiring.feed_forward, layer, ("ff.0", "ff.1", "ff.3"))
    return wiring.residual(layer, norm.format(3), dense, x)


def _head(
    builder: LayerBuilder, model: Model, x: Operand, scaled: scalers.Scaled, level: float | None
) -> Operand:
    """The forecast's mean, or its quantile at ``level``: ``(prediction_length, channels)``."""
    config, head = model.config, model.head
    if head.use_cls_token:
        x = builder.rearrange(x, lambda entries: entries[:, 0])
    elif head.pooling_type == "mean":
        x = builder.mean(x, 1)
    elif head.pooling_type == "max":
        x = builder.max(builder.swap(x))
    x = builder.reshape(x, (x.shape[0], -1))
    distribution = None if config.loss == "mse" else config.distribution_output
    project = partial(builder.distribution_mean if distribution else builder.linear, head)
    if level is not None:
        project = partial(quantiles.head_quantile, builder, level, head)
    if head.share_projection:
        x = project("projection", x)
    else:
        x = _per_channel(builder, x, project, "projections")
    return scalers.unscaled(builder, builder.swap(x), scaled, distribution != "negative_binomial")


def _check_size(config: PreTrainedConfig) -> None:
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
