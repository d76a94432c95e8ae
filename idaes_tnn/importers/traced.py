"""Imports a forecaster by tracing its makers' own code. A family only says how it is called."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from idaes_tnn.graph import Array, Graph, GraphBuilder
from idaes_tnn.graph.discontinuities import Jump
from idaes_tnn.importers import scalers
from idaes_tnn.importers.agreement import Trials
from idaes_tnn.importers.checkpoint import Architecture
from idaes_tnn.importers.forecast import Forecast
from idaes_tnn.importers.layers import array
from idaes_tnn.importers.torch_tracing import Args, Intercept, Kwargs, trace

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

# In the network's units. It keeps the derivatives of a standard deviation finite on a flat history.
_LEAST_DEVIATION = 1e-8


class ModelLayout(NamedTuple):
    """What a model reads and forecasts."""

    context_length: int
    prediction_length: int
    channels: int | None = None  # None: any number, each forecast on its own.
    predicted: Sequence[int] | None = None  # The channels that it forecasts, if not all.
    scaling: str | None = "std"
    shorter: bool = False  # Whether it takes a shorter context.


class TracedForecaster:
    """A family gives its ``architecture``, its ``layout`` and its ``call``.

    The arguments are checked from the configuration alone, before any weight is read.
    """

    architecture: Architecture
    float32 = False  # Whether its code casts to float32, whatever the type of its weights.
    bare_deviation = False  # Whether its scaler takes the root of a variance with no eps.
    features: tuple[str, ...] = ()  # The keywords of from_huggingface that it reads.

    def __init__(
        self, config: PreTrainedConfig, forecast: dict[str, Any], features: dict[str, Any]
    ) -> None:
        if given := [k for k, v in features.items() if v is not None and k not in self.features]:
            raise ValueError(
                f"{self.architecture.name} reads its channels, so leave out {', '.join(given)}. "
                "A control or a static feature must be one of the channels that it was trained on."
            )
        try:
            self._layout = layout = self.layout(config)
        except (AttributeError, KeyError) as error:
            raise ValueError(
                f"The model's configuration lacks what a {self.architecture.name} needs: {error}."
            ) from None
        self.forecast = Forecast(
            layout.channels,
            layout.context_length,
            layout.prediction_length,
            shorter=layout.shorter,
            predicted=layout.predicted,
            **forecast,
        )
        self.input_labels = self.forecast.history_labels
        self.prepare(config, **{name: features[name] for name in self.features})

    def layout(self, config: Any) -> ModelLayout:
        raise NotImplementedError

    def prepare(self, config: Any, **features: Any) -> None:
        """Check the user's quantiles, mask and features, and keep what ``call`` needs."""
        raise NotImplementedError

    def call(self, model: Any, past: Tensor, observed: Tensor | None) -> list[Tensor]:
        """The forecast, and then each quantile. All tensors are ``(batch, steps, channels)``."""
        raise NotImplementedError

    def translate(self, model: Any, at: Trials) -> tuple[Graph, Sequence[Jump]]:
        """The model's graph, and where it jumps."""
        forecast, layout = self.forecast, self._layout
        if forecast.constant and layout.scaling == "std" and (graph := self._persistence(model)):
            return graph, []
        offset, factor = torch.tensor(forecast.offset), torch.tensor(forecast.factor)

        def forward(x: Tensor) -> Tensor:
            past = (x.reshape(1, -1, len(offset)) - offset) / factor
            with Intercept(self._floored):
                table = self._table(model, past.expand(1, forecast.length, -1))
            return (table * factor + offset).flatten()[forecast.output_positions]

        try:
            graph, _, guards = trace(forward, torch.tensor(at.points[0]), model, at)
        except ValueError as error:
            if not (size := re.search(r"The network is too large.*?\.", str(error))):
                raise
            raise ValueError(
                f"{size[0]} Use fewer channels, a shorter context_length or a smaller model."
            ) from None
        if layout.scaling != "mean":
            return graph, guards
        least = getattr(model.config, "minimum_scale", 1e-10)
        return graph, [*guards, *scalers.mean_scaler_jumps(forecast, forecast.length, least)]

    def predict(self, model: Any, points: Array) -> Array:
        """The model's own forecast and quantiles, in the network's units."""
        with torch.no_grad():
            past = torch.tensor(self.forecast.past_values(points), dtype=model.dtype)
            return array(self._table(model, past))

    def _table(self, model: Any, past: Tensor) -> Tensor:
        """The parts of ``call`` one after another, with zeros for a channel that is only read."""
        forecast = self.forecast
        try:
            parts = self.call(model, past.contiguous(), forecast.observed_like(past))
        except Exception as error:  # Some makers raise the base class.
            if isinstance(error, ValueError):
                raise
            raise ValueError(
                f"{self.architecture.name} cannot itself run on a history alone: {error}"
            ) from error
        table = past.new_zeros(len(past), len(parts) * forecast.horizon, past.shape[2])
        rows = torch.cat([part[:, : forecast.horizon] for part in parts], 1)
        table[..., forecast.predicted] = rows.to(past.dtype)
        return table

    def _persistence(self, model: Any) -> Graph | None:
        """A flat history standardises to zeros, so the network only adds a constant to the state.

        ``None`` if the model reads more than that, as when it pads the history.
        """
        forecast = self.forecast
        steps, moved = self.predict(model, forecast.offset + np.outer([0, 1], forecast.factor))
        if not np.allclose((moved - steps)[:, forecast.predicted], 1, rtol=0, atol=1e-4):
            return None
        warnings.warn(
            f"{self.architecture.name} standardises its history, so with history='constant' its "
            "forecast hardly leaves the last state. Pass history='free'.",
            stacklevel=5,
        )
        builder = GraphBuilder(len(self.input_labels))
        table = builder.add(forecast.history(builder), steps)
        return builder.build(forecast.outputs(builder, [table]))

    def _floored(self, func: Callable, args: Args, kwargs: Kwargs) -> object:
        if self.bare_deviation and func in (torch.sqrt, Tensor.sqrt):
            return torch.sqrt(args[0] + _LEAST_DEVIATION**2)
        return func(*args, **kwargs)
