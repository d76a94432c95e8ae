"""A perceptron that corrects a linear model of every output at once."""

from __future__ import annotations

from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from idaes_tnn.learning.backend import TorchBackend
from idaes_tnn.learning.network import ACTIVATIONS, Batch, Network


class Perceptron(Network):
    """Its layout is flat. The head reads the inputs, and then the last hidden layer.

    Each hidden unit belongs to a stage. It reads no later one and feeds no earlier one, so a
    control never moves an output that comes before it.
    """

    STEPS, RATE = 1000, 0.03

    def _build(self, reads: int, channels: int) -> None:
        layout, width = self.scaling.layout, self.shape.feed_forward
        given, wanted = layout.stages[layout.features[0]], layout.stages[layout.targets[0]]
        entered = np.unique(given)
        hidden = [entered[np.arange(width) * len(entered) // width]] * self.shape.layers
        self.layers = nn.ModuleList()
        self.activation_fn = ACTIVATIONS[self.shape.activation]()
        for before, after in [*pairwise([given, *hidden]), (np.append(given, hidden[0]), wanted)]:
            layer = nn.Linear(len(before), len(after))
            # Of few inputs, a function can have sharp features.
            layer.weight.normal_(std=max(0.7 / len(before) ** 0.5, 2 / len(before)))
            layer.bias.uniform_(-1, 1)
            layer.register_buffer("mask", torch.tensor(before <= after[:, None]), persistent=False)
            self.layers.append(layer)
        self.head = cast(nn.Linear, self.layers.pop(-1))
        self.head.weight.zero_()
        self.head.bias.zero_()

    def connections(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer, as ``x @ weight + bias``. The last includes the linear path."""
        layers = cast("list[nn.Linear]", [*self.layers, self.head])
        *found, (head, shift) = [((k.weight * k.get_buffer("mask")).T, k.bias) for k in layers]
        residual, width = self.residual.to(head), self.shape.feed_forward
        # A flat layout's lagged states are all absent.
        linear = nn.functional.pad(self.weight[len(residual) :].to(head), (0, 0, 0, width))
        return [*found, (linear + head @ residual, self.bias[0].to(head) + shift @ residual)]

    def _forecast(self, examples: Batch, ops: TorchBackend, forced: bool) -> Tensor:
        x = hidden = examples.features[:, 1:]
        *layers, (head, shift) = self.connections()
        for weight, bias in layers:
            hidden = ops.activate(self, "activation_fn", hidden @ weight + bias)
        return torch.cat([x, hidden], 2) @ head + shift
