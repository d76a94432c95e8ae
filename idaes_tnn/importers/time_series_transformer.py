"""HuggingFace's ``TimeSeriesTransformerForPrediction``, with the decoder unrolled on its means."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from idaes_tnn._compat.transformers import generate_means
from idaes_tnn.graph import Array, Graph, Operand, Tensor
from idaes_tnn.graph.core import check_size
from idaes_tnn.graph.discontinuities import Discontinuity
from idaes_tnn.importers import quantiles, scalers
from idaes_tnn.importers.agreement import Trials
from idaes_tnn.importers.checkpoint import Architecture
from idaes_tnn.importers.features import Features
from idaes_tnn.importers.forecast import Forecast
from idaes_tnn.importers.layers import LayerBuilder, activation, array
from idaes_tnn.importers.wiring import Wiring

if TYPE_CHECKING:
    from transformers import PreTrainedConfig
    from transformers import TimeSeriesTransformerForPrediction as Model

Part = tuple[Operand, Array]  # Some of each token's features, and their columns in the embedding.


class TimeSeriesTransformer:
    """Checks the arguments and the size from the configuration alone, before any weight is read."""

    architecture = Architecture("TimeSeriesTransformerForPrediction")
    float32 = False

    def __init__(
        self, config: PreTrainedConfig, forecast: dict[str, Any], features: dict[str, Any]
    ) -> None:
        if not config.prediction_length or not config.lags_sequence:
            raise ValueError("The model's configuration needs a prediction_length and a lag.")
        if (lag := min(config.lags_sequence)) < 1:
            raise ValueError(
                f"The model's lags_sequence has lag {lag}, which shows it the very value that it "
                "is to predict, so it cannot forecast. Retrain it with lags of 1 or more."
            )
        activation(config.activation_function)
        length = config.context_length + max(config.lags_sequence)
        _check_size(config, length, horizon=1)
        self.forecast = Forecast(config.input_size, length, config.prediction_length, **forecast)
        _check_size(config, length, self.forecast.horizon)
        self.forecast.check_observed(config.context_length)
        quantiles.check_distribution(self.forecast.quantiles, config.distribution_output)
        self.features = Features(config, self.forecast, **features)
        self.input_labels = self.forecast.history_labels + self.features.labels

    def translate(self, model: Model, at: Trials) -> tuple[Graph, list[Discontinuity]]:
        """The model's graph, and where it jumps."""
        builder = LayerBuilder(len(self.input_labels), model.config.activation_function)
        scaled, jumps = scalers.by_config(builder, self.forecast, model.config, model.model.scaler)
        unrolling = _Unrolling(builder, model, self.features, scaled)
        steps = unrolling.forecast(self.forecast.horizon, self.forecast.quantiles)
        return builder.build(self.forecast.outputs(builder, steps)), jumps

    def predict(self, model: Model, points: Array) -> Array:
        """The stock ``generate()`` fed its means, as a table. It alters ``model``."""
        steps = generate_means(model)
        model.config.num_parallel_samples = 1
        model.config.prediction_length = self.forecast.horizon
        time, static = self.features.at(points)
        categories = self.features.categories
        real = partial(torch.tensor, dtype=model.dtype)
        past = real(self.forecast.past_values(points))
        observed = self.forecast.observed_like(past)
        result = model.generate(
            past_values=past.squeeze(2),
            past_observed_mask=None if observed is None else observed.squeeze(2),
            past_time_features=real(time[:, : self.forecast.length]),
            future_time_features=real(time[:, self.forecast.length :]),
            static_real_features=real(static) if static.size else None,
            static_categorical_features=(
                torch.tensor([categories] * len(points)) if categories else None
            ),
        )
        parts = [array(result["sequences"])]
        for level in self.forecast.quantiles:
            parts += [quantiles.statistics(step, [level])[1] for step in steps]
        return np.concatenate([part.reshape(len(points), -1, past.shape[2]) for part in parts], 1)


class _Unrolling:
    """Wires one model into a builder. Each decoder token is computed once."""

    def __init__(
        self,
        builder: LayerBuilder,
        model: Model,
        features: Features,
        scaled: scalers.Scaled,
    ) -> None:
        self.builder, self.features, self.scaled = builder, features, scaled
        self.model, self.wiring = model, Wiring(builder)
        self.config: PreTrainedConfig = model.config
        self._shifted = self.config.distribution_output != "negative_binomial"
        # The embedding reads: lags within channels, categories, static reals, loc, scale, time.
        channels, lags = self.config.input_size, len(self.config.lags_sequence)
        embedded = [
            array(model.get_parameter(f"model.embedder.embedders.{k}.weight"))[category]
            for k, category in enumerate(features.categories)
        ]
        categories = np.concatenate([np.empty(0), *embedded])[None]
        widths = [channels * lags, categories.size, features.static.size, channels, channels]
        lagged, category, real, loc, scale, self.time_columns = np.split(
            np.arange(sum(widths) + features.time.shape[1]), np.cumsum(widths)
        )
        self.lag_columns = lagged.reshape(channels, lags).T
        with builder.scope("scaler"):
            magnitude = builder.add(scalers.absolute(builder, scaled.loc), 1.0)
            self.static: list[Part] = [
                (categories, category),
                (features.static, real),
                (self._inputs(features.static_positions), real[features.static_columns]),
                (builder.elementwise("log", magnitude), loc),
                (builder.elementwise("log", scaled.scale), scale),
            ]

    def forecast(self, horizon: int, levels: Sequence[float]) -> list[Operand]:
        """Each step's mean, ``(1, channels)``, and then each step's quantile at each level."""
        builder, encoder, decoder = self.builder, self.model.model.encoder, self.model.model.decoder
        context, lags = self.config.context_length, self.config.lags_sequence
        with builder.scope("encoder"):
            lagged = [self._past(range(1 - context - lag, 1 - lag)) for lag in lags]
            x, _ = self.wiring.stack(encoder, self._embed(encoder, lagged, slice(0, context)))
        memories = self.wiring.memories(decoder, x)
        fed: list[Operand] = []
        means, states = [], []
        for step in range(1, horizon + 1):
            with builder.scope(f"decoder[{step}]"):
                lagged = [fed[-lag] if lag < step else self._past([step - lag]) for lag in lags]
                x = self._embed(decoder, lagged, slice(context + step - 1, context + step))
                x, _ = self.wiring.stack(decoder, x, memories)
                states.append(x)
                x = builder.distribution_mean(self.model, "parameter_projection", x)
                with builder.scope("parameter_projection"):
                    means.append(scalers.unscaled(builder, x, self.scaled, self._shifted))
                    if not self._shifted and isinstance(self.scaled.loc, Tensor):
                        x = builder.subtract(x, builder.divide(self.scaled.loc, self.scaled.scale))
                fed.append(x)  # (mean - loc) / scale
        for level in levels:
            for x in states:
                x = quantiles.head_quantile(builder, level, self.model, "parameter_projection", x)
                means.append(scalers.unscaled(builder, x, self.scaled, self._shifted))
        return means

    def _past(self, steps: Sequence[int]) -> Operand:
        """The scaled history at steps of 0 or less."""
        rows = np.maximum(np.asarray(steps) + self.scaled.values.shape[0] - 1, 0)
        return self.builder.rearrange(self.scaled.values, lambda entries: entries[rows])

    def _inputs(self, positions: Array) -> Operand:
        if not positions.size:
            return np.empty(positions.shape)
        return self.builder.gather(self.builder.input, positions)

    def _embed(self, stack: torch.nn.Module, lagged: list[Operand], tokens: slice) -> Operand:
        """The embedding of some tokens. All that is constant goes into one bias."""
        builder, features = self.builder, self.features
        controls = self._inputs(features.time_positions[tokens])
        parts: list[Part] = [
            *zip(lagged, self.lag_columns),
            *self.static,
            (features.time[max(self.config.lags_sequence) :][tokens], self.time_columns),
            (controls, self.time_columns[features.time_columns]),
        ]
        weight = array(stack.get_parameter("value_embedding.value_projection.weight"))
        bias = array(stack.get_parameter("embed_positions.weight"))[tokens]
        bias = bias + sum(x @ weight[:, k].T for x, k in parts if not isinstance(x, Tensor))
        moving = [(x, k) for x, k in parts if isinstance(x, Tensor)]
        with builder.scope("value_embedding"):
            x = builder.concatenate(
                [builder.broadcast(x, (len(bias), len(k))) for x, k in moving], 1
            )
            return builder.affine(x, weight[:, np.concatenate([k for _, k in moving])], bias)


def _check_size(config: PreTrainedConfig, length: int, horizon: int) -> None:
    """Refuse by a low estimate. The builder counts exactly, but only as it works."""
    width, context = config.d_model, config.context_length
    encoders, decoders = config.encoder_layers, config.decoder_layers
    inner, outer = config.encoder_ffn_dim, config.decoder_ffn_dim
    weights = (
        encoders * width * (4 * width + 2 * inner)
        + decoders * width * (8 * width + 2 * outer)
        + 2 * width * (config.feature_size + context + config.prediction_length)
        + sum(count * size for count, size in zip(config.cardinality, config.embedding_dimension))
    )
    encoder = context * (12 * width + 2 * inner + 2 * config.encoder_attention_heads * context)
    scores = config.decoder_attention_heads * (2 * context + horizon)
    decoder = horizon * (18 * width + 2 * outer + scores + width * horizon)
    check_size(
        nodes=12 * encoders + horizon * (4 + 30 * decoders),
        values=length * config.input_size + encoders * encoder + decoders * decoder,
        weights=weights,
    )
