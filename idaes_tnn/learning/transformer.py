"""A time-series transformer that corrects a linear forecast, step by step."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from idaes_tnn.importers.wiring import Wiring
from idaes_tnn.learning.backend import TorchBackend
from idaes_tnn.learning.network import ACTIVATIONS, Batch, Network
from idaes_tnn.learning.settings import NetworkShape

# Of the first weights. Small ones start each layer near the identity.
_GAINS = {"q_proj": 0.3, "k_proj": 0.3, "out_proj": 0.3, "fc2": 0.3, "fc1": 0.7, "head": 0.0}


class Embedding(NamedTuple):
    """A token is ``lagged states @ lagged + features @ features + position[token]``."""

    lagged: Tensor
    features: Tensor
    position: Tensor


class Transformer(Network):
    """Each step is the linear path's, plus ``head`` of what the decoder makes of its token.

    The layers are those of HuggingFace's time-series transformer, under its names, but only an
    OT-Transformer has layer norms. They cost most of a bound's width, and fit no better.
    """

    STEPS, RATE = 1500, 0.01

    def _build(self, reads: int, channels: int) -> None:
        shape = self.shape
        norm = nn.LayerNorm if shape.ot_steps else nn.Identity
        self.encoder = _Stack(reads, shape.width, 1, norm)
        self.decoder = _Stack(reads, shape.width, self.scaling.layout.horizon, norm)
        for _ in range(shape.layers):
            self.encoder.layers.append(_Layer(shape, norm, ["self_attn"]))
            self.decoder.layers.append(_Layer(shape, norm, ["self_attn", "encoder_attn"]))
        self.head = nn.Linear(shape.width, channels)
        for path, layer in self.named_modules():
            if isinstance(layer, nn.Linear):
                name = path.split(".")[-1]
                layer.weight.normal_(std=_GAINS.get(name, 1.0) / layer.in_features**0.5)
                if layer.bias is not None and name != "fc1":
                    layer.bias.zero_()

    def _forecast(self, examples: Batch, ops: TorchBackend, forced: bool) -> Tensor:
        past, features, targets, _ = examples
        lags, wiring = past.shape[1] - 1, Wiring(ops, ot_steps=self.shape.ot_steps)
        read = torch.cat([past[:, :-1].flatten(1), features[:, 0]], 1)[:, None]
        x = self.encoder.embedding(read) + self.encoder.position
        encoded, velocities = wiring.stack(self.encoder, x)
        ops.transport += velocities
        memories = wiring.memories(self.decoder, encoded)
        embedding, (head, shift) = self.embedding(), self.correction()
        given = features[:, 1:] @ embedding.features + embedding.position

        def states(lagged: Tensor, given: Tensor) -> Tensor:
            x, linear = (lagged @ embedding.lagged + given).split([len(head), len(shift)], -1)
            x, velocities = wiring.stack(self.decoder, x, memories)
            ops.transport += velocities
            return linear + x @ head + shift

        if forced and self.scaling.layout.complete:  # Every token is known: one pass takes all.
            known = torch.cat([past[:, 1:], targets[:, :-1]], 1)
            return states(known.unfold(1, lags, 1).mT.flatten(2), given)
        steps = list(past[:, 1:].split(1, 1))
        for part in given.split(1, 1):
            steps.append(states(torch.cat(steps[-lags:], 2) if lags > 1 else steps[-1], part))
        return torch.cat(steps[lags:], 1)

    def embedding(self) -> Embedding:
        """The decoder's. After the layers' own columns come those of the linear path."""
        own, layout = self.decoder.embedding.weight, self.scaling.layout
        weight = torch.cat([own.T, self.weight.to(own)], 1)
        lagged = layout.lags * len(layout.channels)
        position = torch.cat([self.decoder.position, self.bias.to(own)], 1)
        return Embedding(weight[:lagged], weight[lagged:], position)

    @torch.no_grad()
    def level_attention(self) -> None:
        for parameter in self._queries():
            parameter.zero_()

    @property
    def is_level(self) -> bool:
        return not any(parameter.any() for parameter in self._queries())

    def _queries(self) -> list[Tensor]:
        return [parameter for name, parameter in self.named_parameters() if ".q_proj." in name]


class _Stack(nn.Module):
    def __init__(self, reads: int, width: int, tokens: int, norm: type[nn.Module]) -> None:
        super().__init__()
        self.embedding = nn.Linear(reads, width, bias=False)
        self.position = nn.Parameter(0.3 * torch.randn(1, width).repeat(tokens, 1))
        self.layernorm_embedding, self.layers = norm(width), nn.ModuleList()


class _Layer(nn.Module):
    def __init__(self, shape: NetworkShape, norm: type[nn.Module], attentions: list[str]) -> None:
        super().__init__()
        for name in attentions:
            self.add_module(name, _Attention(shape.width, shape.heads))
            self.add_module(f"{name}_layer_norm", norm(shape.width))
        self.fc1 = nn.Linear(shape.width, shape.feed_forward)
        self.activation_fn = ACTIVATIONS[shape.activation]()
        self.fc2 = nn.Linear(shape.feed_forward, shape.width)
        self.final_layer_norm = norm(shape.width)


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.num_heads, self.scaling = heads, (width // heads) ** -0.5
        for name in ("q_proj", "k_proj", "v_proj", "out_proj"):
            self.add_module(name, nn.Linear(width, width))
