"""The torch layers that transformers are made of, as graph operations."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import attrgetter

import numpy as np
from torch import Tensor, nn

from idaes_tnn._compat.transformers import parameter_layers
from idaes_tnn.graph import Array, GraphBuilder, Operand

Activation = Callable[[GraphBuilder, Operand], Operand]


def _elementwise(function: str) -> Activation:
    return lambda builder, x: builder.elementwise(function, x)


def _gelu_tanh(builder: GraphBuilder, x: Operand) -> Operand:
    root = math.sqrt(2 / math.pi)
    cubic = builder.multiply(x, builder.scale(builder.multiply(x, x), 0.044715 * root, root))
    return builder.multiply(x, builder.scale(builder.elementwise("tanh", cubic), 0.5, 0.5))


# By the names that HuggingFace configurations use.
ACTIVATIONS: dict[str, Activation] = {
    **{name: _elementwise(name) for name in ("relu", "gelu", "silu", "tanh", "sigmoid")},
    "swish": _elementwise("silu"),
    "gelu_python": _elementwise("gelu"),
    "gelu_new": _gelu_tanh,
    "gelu_pytorch_tanh": _gelu_tanh,
}


def activation(name: str) -> Activation:
    if name not in ACTIVATIONS:
        raise ValueError(
            f"The activation function {name!r} is not supported. "
            f"These are: {', '.join(ACTIVATIONS)}."
        )
    return ACTIVATIONS[name]


def array(parameter: Tensor) -> Array:
    return parameter.detach().double().numpy()


class LayerBuilder(GraphBuilder):
    """The backend that makes a graph of a ``Wiring``. Nodes are named after their layers."""

    def __init__(self, n_inputs: int, activation_function: str) -> None:
        super().__init__(n_inputs)
        self._activation = activation(activation_function)

    def linear(self, parent: nn.Module, name: str, x: Operand) -> Operand:
        layer: nn.Linear = attrgetter(name)(parent)
        with self.scope(name):
            bias = None if layer.bias is None else array(layer.bias)
            return self.affine(x, array(layer.weight), bias)

    def normalise(self, parent: nn.Module, name: str, x: Operand) -> Operand:
        """A layer norm, or a batch norm of the last axis as in evaluation mode."""
        layer: nn.LayerNorm | nn.BatchNorm1d = attrgetter(name)(parent)
        own = {key: array(value) for key, value in layer.state_dict().items()}
        with self.scope(name):
            if not isinstance(layer, nn.BatchNorm1d):
                return self.layer_norm(x, layer.eps, array(layer.weight), array(layer.bias))
            factor = own["weight"] / (own["running_var"] + layer.eps) ** 0.5
            return self.scale(x, factor, own["bias"] - factor * own["running_mean"])

    def activate(self, parent: nn.Module, name: str, x: Operand) -> Operand:
        with self.scope(name):
            return self._activation(self, x)

    def attend(self, query: Operand, key: Operand, value: Operand, causal: bool) -> Operand:
        scores = self.matmul(query, self.swap(key))
        return self.matmul(self.softmax(scores, np.tri(key.shape[-2]) if causal else True), value)

    def distribution_mean(self, parent: nn.Module, name: str, x: Operand) -> Operand:
        """The mean from a HuggingFace ``ParameterProjection``, before the scaler is undone."""
        head = parent.get_submodule(name)
        layers = parameter_layers(head)
        with self.scope(name):
            if "loc" in layers:
                return self.linear(head, layers["loc"], x)
            count = self.squareplus(self.linear(head, layers["total_count"], x))
            odds = self.elementwise("exp", self.linear(head, layers["logits"], x))
            return self.multiply(count, odds)

    def squareplus(self, x: Operand) -> Operand:
        """How a HuggingFace head makes a parameter positive."""
        root = self.elementwise("sqrt", self.add(self.multiply(x, x), 4.0))
        return self.scale(self.add(x, root), 0.5)
