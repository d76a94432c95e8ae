"""A stock time-series transformer, and a fast forecast that gradients flow through."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from pyomo.common.config import ConfigDict
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import TimeSeriesTransformerConfig, TimeSeriesTransformerForPrediction
from transformers.models.time_series_transformer import modeling_time_series_transformer as stock

from idaes_tnn.importers.wiring import Wiring
from idaes_tnn.training.layout import ABSENT
from idaes_tnn.training.scaling import MINIMUM_SCALE, Examples, Scaling, reciprocal

Batch = Examples[Tensor]
Stack = stock.TimeSeriesTransformerEncoder | stock.TimeSeriesTransformerDecoder


class ForecastNetwork(nn.Module):
    """``model`` holds the weights. With ``ot_steps`` they are wired as an OT-Transformer's."""

    def __init__(self, scaling: Scaling, settings: ConfigDict) -> None:
        super().__init__()
        self.scaling, self.ot_steps, layout = scaling, settings.ot_steps, scaling.layout
        self.errors = np.ones(len(layout.channels))
        self.complete = bool((layout.targets != ABSENT).all())
        sizes = {
            "layers": settings.layers,
            "attention_heads": settings.heads,
            "ffn_dim": settings.feed_forward or settings.width,
            "layerdrop": 0.0,
        }
        stacks = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()}
        config = TimeSeriesTransformerConfig(
            input_size=len(layout.channels),
            context_length=layout.context,
            prediction_length=layout.horizon,
            lags_sequence=[1],
            num_time_features=layout.time.shape[1] + len(layout.control_names),
            num_static_real_features=len(layout.static),
            scaling="std" if scaling.centred else None,
            distribution_output="normal",
            d_model=settings.width,
            activation_function=settings.activation,
            dropout=0.0,
            attention_dropout=0.0,
            activation_dropout=0.0,
            **stacks,
        )
        config.update({"minimum_scale": MINIMUM_SCALE})
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(settings.seed)
            self.model = TimeSeriesTransformerForPrediction(config).float()
            # Small weights leave every layer norm nearly linear: smooth, and cheap to bound.
            for layer in self.model.modules():
                if isinstance(layer, nn.Linear):
                    layer.weight.normal_(std=0.3 / layer.in_features**0.5)
        # The embedding reads: states, static inputs, the scaler's loc and scale, time, controls.
        loc, channels = config.input_size + len(layout.static), config.input_size
        unused = slice(loc + channels * scaling.centred, loc + 2 * channels)
        self.read = np.delete(np.arange(config.feature_size), unused).tolist()

    def forward(self, examples: Batch, forced: bool = False) -> tuple[Tensor, Tensor]:
        """The forecast, and the transport cost. If ``forced``, each step is fed the true state."""
        encoder, decoder = self.model.model.encoder, self.model.model.decoder
        past, features, targets = examples
        channels, context = past.shape[-1], past.shape[1] - 1
        head = self.model.parameter_projection.proj[0]

        def embedding(stack: Stack, tokens: slice) -> tuple[Tensor, Tensor]:
            weight = stack.value_embedding.value_projection.weight[:, self.read].T
            rest = features[:, tokens] @ weight[channels:] + stack.embed_positions.weight[tokens]
            return weight[:channels], rest

        wiring: Wiring[Tensor] = Wiring(TorchBackend(), ot_steps=self.ot_steps)
        weight, rest = embedding(encoder, slice(0, context))
        encoded, velocities = wiring.stack(encoder, past[:, :-1] @ weight + rest)
        cost, memories = transport_cost(velocities), wiring.memories(decoder, encoded)
        weight, rest = embedding(decoder, slice(context, features.shape[1]))
        states, parts = [past[:, -1:]], rest.split(1, dim=1)
        if forced and self.complete:  # Every token is known, so one pass takes them all.
            states, parts = [torch.cat([*states, targets[:, :-1]], 1)], (rest,)
        for part in parts:
            x, velocities = wiring.stack(decoder, states[-1] @ weight + part, memories)
            states.append(head(x))
            cost = cost + transport_cost(velocities) / len(parts)
        return torch.cat(states[1:], 1), cost

    @torch.no_grad()
    def finalise(self, errors: Tensor) -> None:
        """Move to float64 on the CPU, silence constant channels, and keep each channel's error."""
        self.to("cpu", torch.float64).eval()
        self.errors = errors.double().cpu().numpy()
        mean = self.model.parameter_projection.proj[0]
        flat = np.flatnonzero(self.scaling.change == 0).tolist()
        mean.weight[flat], mean.bias[flat] = 0.0, 0.0

    @torch.no_grad()
    def stock_model(self) -> TimeSeriesTransformerForPrediction:
        """A copy of ``model`` whose weights do all the scaling but the channels' own."""
        model, scaling = copy.deepcopy(self.model), self.scaling
        mean, spread = np.hstack([[0 * scaling.change, scaling.change], scaling.features])
        ones = self.read[-scaling.layout.time.shape[1] - len(scaling.layout.control_names)]
        for stack in (model.model.encoder, model.model.decoder):
            weight = stack.value_embedding.value_projection.weight
            scaled = weight[:, self.read] * torch.tensor(reciprocal(spread))
            weight.zero_()
            weight[:, self.read] = scaled
            weight[:, ones] -= scaled @ torch.tensor(mean)
        loc, scale = model.parameter_projection.proj
        loc.weight *= torch.tensor(scaling.change[:, None])
        loc.bias *= torch.tensor(scaling.change)
        error = torch.tensor(self.errors * scaling.change).clamp(min=1e-6)
        scale.weight.zero_()
        scale.bias.copy_(error - 1 / error)  # The inverse of the head's squareplus.
        return model


def transport_cost(velocities: list[Tensor]) -> Tensor:
    """The mean square of a stack's velocities over its Euler steps, or 0 if it takes none."""
    return torch.stack(velocities).square().mean() if velocities else torch.zeros(())


class TorchBackend:
    """Runs a ``Wiring`` on batches of tensors."""

    add, scale = staticmethod(torch.add), staticmethod(torch.mul)

    def scope(self, name: str) -> nullcontext[None]:
        return nullcontext()

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(parts), axis)

    def linear(self, parent: nn.Module, name: str, x: Tensor) -> Tensor:
        return getattr(parent, name)(x)

    normalise = activate = linear

    def rearrange(self, x: Tensor, how: Callable[..., Any]) -> Tensor:
        return how(x)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, causal: bool) -> Tensor:
        if query.shape[2] > 1:
            return scaled_dot_product_attention(query, key, value, is_causal=causal, scale=1.0)
        # For one token, these sums beat batches of tiny matrix products.
        weights = (query * key).sum(-1, keepdim=True).softmax(2)
        return (weights * value).sum(2, keepdim=True)
