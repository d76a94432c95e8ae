"""A stock time-series transformer, and a fast forecast that gradients flow through."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import TimeSeriesTransformerConfig, TimeSeriesTransformerForPrediction

from idaes_tnn.training.layout import ABSENT
from idaes_tnn.training.scaling import MINIMUM_SCALE, Examples, Scaling, reciprocal

Memory = tuple[Tensor, Tensor]  # Keys and values, each (rows, heads, tokens, head width).


class Network(nn.Module):
    """``model`` holds the weights. With ``ot_steps`` they are wired as an OT-Transformer's.

    That has pre-norm layers, and ``layernorm_embedding`` serves as each stack's final layer norm.
    """

    def __init__(self, scaling: Scaling, settings: Any) -> None:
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
            self.model: Any = TimeSeriesTransformerForPrediction(config).float()
            # Small weights leave every layer norm nearly linear: smooth, and cheap to bound.
            for layer in self.model.modules():
                if isinstance(layer, nn.Linear):
                    layer.weight.normal_(std=0.3 / layer.in_features**0.5)
        # The embedding reads: states, static inputs, the scaler's loc and scale, time, controls.
        loc, channels = config.input_size + len(layout.static), config.input_size
        unused = slice(loc + channels * scaling.centred, loc + 2 * channels)
        self.read = np.delete(np.arange(config.feature_size), unused).tolist()

    def forward(self, examples: Examples, forced: bool = False) -> tuple[Tensor, Tensor]:
        """The forecast, and the transport cost. If ``forced``, each step is fed the true state."""
        encoder, decoder = self.model.model.encoder, self.model.model.decoder
        past, features, targets = examples
        channels, context = past.shape[-1], past.shape[1] - 1
        head = self.model.parameter_projection.proj[0]

        def embedding(stack: Any, tokens: slice) -> tuple[Tensor, Tensor]:
            weight = stack.value_embedding.value_projection.weight[:, self.read].T
            rest = features[:, tokens] @ weight[channels:] + stack.embed_positions.weight[tokens]
            return weight[:channels], rest

        weight, rest = embedding(encoder, slice(0, context))
        encoded, cost = self._stack(encoder, past[:, :-1] @ weight + rest, {}, [])
        memories = [_memory(layer.encoder_attn, encoded) for layer in decoder.layers]
        weight, rest = embedding(decoder, slice(context, features.shape[1]))
        state = past[:, -1:]
        if forced and self.complete:
            fed = torch.cat([state, targets[:, :-1]], 1)
            x, own = self._stack(decoder, fed @ weight + rest, {}, memories)
            return head(x), cost + own
        caches: dict[Any, Memory] = {}
        states = []
        for token in rest.split(1, dim=1):
            x, own = self._stack(decoder, state @ weight + token, caches, memories)
            states.append(state := head(x))
            cost = cost + own / rest.shape[1]
        return torch.cat(states, 1), cost

    def _stack(
        self, stack: Any, x: Tensor, caches: dict[Any, Memory], memories: list[Memory]
    ) -> tuple[Tensor, Tensor]:
        def layers(x: Tensor, depth: int) -> Tensor:
            for number, layer in enumerate(stack.layers):
                memory = memories[number] if memories else None
                x = self._layer(layer, x, caches, (depth, number), memory)
            return x

        cost = x.new_zeros(())
        if not self.ot_steps:
            return layers(stack.layernorm_embedding(x), 0), cost
        for depth in range(self.ot_steps):
            velocity = stack.layernorm_embedding(layers(x, depth))
            x = x + velocity / self.ot_steps
            cost = cost + velocity.square().mean() / self.ot_steps
        return x, cost

    def _layer(
        self, layer: Any, x: Tensor, caches: dict[Any, Memory], slot: Any, memory: Memory | None
    ) -> Tensor:
        def own(x: Tensor) -> Tensor:
            key, value = _memory(layer.self_attn, x)
            if slot in caches:
                key, value = (torch.cat(pair, 2) for pair in zip(caches[slot], (key, value)))
            caches[slot] = key, value
            return _attend(layer.self_attn, x, key, value, memory is not None and x.shape[1] > 1)

        def residual(norm: Any, branch: Any, x: Tensor) -> Tensor:
            return x + branch(norm(x)) if self.ot_steps else norm(x + branch(x))

        x = residual(layer.self_attn_layer_norm, own, x)
        if memory is not None:
            norm = layer.encoder_attn_layer_norm
            x = residual(norm, lambda x: _attend(layer.encoder_attn, x, *memory), x)
        return residual(
            layer.final_layer_norm, lambda x: layer.fc2(layer.activation_fn(layer.fc1(x))), x
        )

    @torch.no_grad()
    def settle(self, errors: Tensor) -> None:
        """Move to float64 on the CPU, silence constant channels, and keep each channel's error."""
        self.to("cpu", torch.float64).eval()
        self.errors = errors.double().cpu().numpy()
        mean = self.model.parameter_projection.proj[0]
        flat = np.flatnonzero(self.scaling.change == 0).tolist()
        mean.weight[flat], mean.bias[flat] = 0.0, 0.0

    @torch.no_grad()
    def stock_model(self) -> Any:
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


def _heads(attention: Any, x: Tensor) -> Tensor:
    return x.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)


def _memory(attention: Any, x: Tensor) -> Memory:
    return _heads(attention, attention.k_proj(x)), _heads(attention, attention.v_proj(x))


def _attend(attention: Any, x: Tensor, key: Tensor, value: Tensor, causal: bool = False) -> Tensor:
    if key.shape[2] > 1:  # A lone key takes all the weight.
        query = _heads(attention, attention.q_proj(x)) * attention.scaling
        if query.shape[2] == 1:  # For one token, these sums beat batches of tiny matrix products.
            weights = (query * key).sum(-1, keepdim=True).softmax(2)
            value = (weights * value).sum(2, keepdim=True)
        else:
            value = nn.functional.scaled_dot_product_attention(
                query, key, value, is_causal=causal, scale=1.0
            )
    return attention.out_proj(value.transpose(1, 2).flatten(2))
