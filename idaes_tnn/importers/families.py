"""The forecasters that are traced: how each is called, and what it reads and gives."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from idaes_tnn._compat.transformers import skip_distribution
from idaes_tnn.importers import quantiles
from idaes_tnn.importers.checkpoint import Architecture
from idaes_tnn.importers.features import Categories, checked_categories
from idaes_tnn.importers.traced import ModelLayout, TracedForecaster


class ChronosBolt(TracedForecaster):
    """Its forecast is its median, as in its makers' pipeline."""

    architecture = Architecture(
        "ChronosBoltModelForForecasting", "chronos.chronos_bolt", "pip install 'idaes-tnn[chronos]'"
    )
    float32 = bare_deviation = True

    def layout(self, config: Any) -> ModelLayout:
        own = config.chronos_config
        return ModelLayout(own["context_length"], own["prediction_length"], shorter=True)

    def prepare(self, config: Any, **features: Any) -> None:
        levels = [0.5, *self.forecast.quantiles]
        self.rows = quantiles.own_positions(levels, config.chronos_config["quantiles"])

    def call(self, model: Any, past: Tensor, observed: Tensor | None) -> list[Tensor]:
        if observed is not None:
            past = past.masked_fill(observed == 0, torch.nan)
        found = model(context=past.mT.flatten(0, 1)).quantile_preds
        return [found[:, row].unflatten(0, (len(past), -1)).mT for row in self.rows]


class TinyTimeMixer(TracedForecaster):
    architecture = Architecture(
        "TinyTimeMixerForPrediction",
        "tsfm_public.models.tinytimemixer",
        "pip install 'idaes-tnn[ttm]'. granite-tsfm may then replace torch and scikit-learn with "
        "older releases. To keep yours: pip install accelerate datasets deprecated einops "
        "scikit-learn, and then pip install --no-deps granite-tsfm",
    )
    features = ("static_categorical",)

    def layout(self, config: Any) -> ModelLayout:
        if config.enable_forecast_channel_mixing and config.exogenous_channel_indices:
            raise ValueError(
                "The model reads future values of its exogenous channels, which from_huggingface "
                "cannot give it. Use from_torch, on a module that slices them from its input."
            )
        mixes = "mix_channel" in (config.mode, config.decoder_mode)
        mixes |= bool(config.enable_forecast_channel_mixing or config.prediction_channel_indices)
        return ModelLayout(
            config.context_length,
            config.prediction_filter_length or config.prediction_length,
            config.num_input_channels if mixes else None,
            config.prediction_channel_indices,
            _scaling(config),
            shorter=True,
        )

    def prepare(self, config: Any, static_categorical: Categories = None, **_: Any) -> None:
        own = sorted(config.quantile_levels) if getattr(config, "multi_quantile_head", 0) else []
        self.rows = quantiles.own_positions(self.forecast.quantiles, own)
        frequency = [config.frequency_token_vocab_size] * config.resolution_prefix_tuning
        counts = frequency + (config.categorical_vocab_size_list or [])
        categories = checked_categories(static_categorical, counts, bool(frequency))
        self.frequency, self.categories = categories[: len(frequency)], categories[len(frequency) :]

    def call(self, model: Any, past: Tensor, observed: Tensor | None) -> list[Tensor]:
        found = model(
            past_values=past,
            past_observed_mask=observed,
            freq_token=torch.tensor(self.frequency * len(past)) if self.frequency else None,
            static_categorical_values=(
                torch.tensor([self.categories] * len(past)) if self.categories else None
            ),
            return_dict=True,
        )
        return [found.prediction_outputs, *(found.quantile_outputs[:, row] for row in self.rows)]


class PatchTSMixer(TracedForecaster):
    architecture = Architecture("PatchTSMixerForPrediction")

    def layout(self, config: Any) -> ModelLayout:
        return ModelLayout(
            config.context_length,
            config.prediction_length,
            config.num_input_channels,
            config.prediction_channel_indices,
            _scaling(config),
        )

    def prepare(self, config: Any, **features: Any) -> None:
        self.distribution = None if config.loss == "mse" else config.distribution_output
        quantiles.check_distribution(self.forecast.quantiles, self.distribution)
        if self.distribution == "negative_binomial":
            raise ValueError(
                "PatchTSMixer's negative_binomial head is not supported. Train it with loss='mse', "
                "or with a normal or student_t distribution_output."
            )

    def call(self, model: Any, past: Tensor, observed: Tensor | None) -> list[Tensor]:
        if self.distribution is not None:
            skip_distribution(model)
        found = model(past_values=past, observed_mask=observed, return_dict=True)
        if self.distribution is None:
            return [found.prediction_outputs]
        *df, loc, scale = found.prediction_outputs
        parts = [loc]
        for level in self.forecast.quantiles:
            z, *rest = quantiles.standard_quantile(level, bool(df))
            for coefficient in rest:
                z = z * (4 / df[0] - 1) + coefficient
            parts.append(loc + scale * z)
        return [part * found.scale + found.loc for part in parts]


class TimesFm(TracedForecaster):
    architecture = Architecture("TimesFmModelForPrediction")
    features = ("static_categorical",)
    float32 = bare_deviation = True

    def layout(self, config: Any) -> ModelLayout:
        return ModelLayout(config.context_length, config.horizon_length, shorter=True)

    def prepare(self, config: Any, static_categorical: Categories = None, **_: Any) -> None:
        if self.forecast.observed is not None:
            raise ValueError(
                "TimesFM takes no mask, so leave out observed_mask. Interpolate the gaps, as its "
                "makers do, or pass a context_length that starts after them."
            )
        own = quantiles.own_positions(self.forecast.quantiles, config.quantiles)
        self.columns = [0, *(1 + position for position in own)]
        given = [0] if static_categorical is None else static_categorical
        self.frequency = checked_categories(given, [config.freq_size], True)

    def call(self, model: Any, past: Tensor, observed: Tensor | None) -> list[Tensor]:
        series = list(past.mT.flatten(0, 1))
        found = model(past_values=series, freq=self.frequency * len(series), return_dict=True)
        table = found.full_predictions.unflatten(0, (len(past), -1))
        return [table[..., column].mT for column in self.columns]


def _scaling(config: Any) -> str | None:
    return "std" if config.scaling is True else config.scaling
