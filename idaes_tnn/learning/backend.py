"""The operations of a network on torch's tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention


class TorchBackend:
    """Runs a ``Wiring`` on batches of tensors, for one pass."""

    add, scale = staticmethod(torch.add), staticmethod(torch.mul)

    def __init__(self) -> None:
        self.transport: list[Tensor] = []  # An OT-Transformer's velocities.

    def scope(self, name: str) -> nullcontext[None]:
        return nullcontext()

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(parts), axis)

    def linear(self, parent: nn.Module, name: str, x: Tensor) -> Tensor:
        return getattr(parent, name).forward(x)

    def normalise(self, parent: nn.Module, name: str, x: Tensor) -> Tensor:
        return getattr(parent, name).forward(x)

    def activate(self, parent: nn.Module, name: str, x: Tensor) -> Tensor:
        return getattr(parent, name).forward(x)

    def rearrange(self, x: Tensor, how: Callable[..., Any]) -> Tensor:
        return how(x)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, causal: bool) -> Tensor:
        if query.shape[2] > 1:
            return scaled_dot_product_attention(query, key, value, is_causal=causal, scale=1.0)
        # For one token, these sums beat batches of tiny matrix products.
        weights = (query * key).sum(-1, keepdim=True).softmax(2)
        return (weights * value).sum(2, keepdim=True)

    def transport_cost(self) -> Tensor:
        """The mean square velocity, or 0 if no stack took Euler steps."""
        return torch.cat(self.transport, 1).square().mean() if self.transport else torch.zeros(())
