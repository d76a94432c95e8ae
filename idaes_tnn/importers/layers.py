"""The torch layers that transformers are made of, as graph operations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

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


def array(parameter: Any) -> Array:
    return parameter.detach().double().numpy()


def linear(builder: GraphBuilder, parent: Any, name: str, x: Operand) -> Operand:
    """Apply the ``nn.Linear`` that ``parent`` holds under ``name``."""
    layer = parent.get_submodule(name)
    with builder.scope(name):
        bias = None if layer.bias is None else array(layer.bias)
        return builder.affine(x, array(layer.weight), bias)


def layer_norm(builder: GraphBuilder, parent: Any, name: str, x: Operand) -> Operand:
    """Apply the ``nn.LayerNorm`` that ``parent`` holds under ``name``."""
    layer = parent.get_submodule(name)
    with builder.scope(name):
        return builder.layer_norm(x, layer.eps, array(layer.weight), array(layer.bias))


def batch_norm(builder: GraphBuilder, parent: Any, name: str, x: Operand) -> Operand:
    """Apply the ``nn.BatchNorm1d`` under ``name`` to the last axis, as in evaluation mode."""
    layer = parent.get_submodule(name)
    factor = array(layer.weight) / (array(layer.running_var) + layer.eps) ** 0.5
    with builder.scope(name):
        return builder.scale(x, factor, array(layer.bias) - factor * array(layer.running_mean))


def unit_mean(builder: GraphBuilder, head: Any, x: Operand) -> Operand:
    """The mean that a HuggingFace ``ParameterProjection`` gives, before the scaler is undone."""

    def parameter(name: str) -> Operand:
        return linear(builder, head, f"proj.{list(head.args_dim).index(name)}", x)

    if "loc" in head.args_dim:
        return parameter("loc")
    # The negative binomial's count is the squareplus of its parameter.
    raw = parameter("total_count")
    root = builder.elementwise("sqrt", builder.add(builder.multiply(raw, raw), 4.0))
    count = builder.scale(builder.add(raw, root), 0.5)
    return builder.multiply(count, builder.elementwise("exp", parameter("logits")))


def split_heads(builder: GraphBuilder, x: Operand, heads: int) -> Operand:
    """``(..., tokens, width)`` becomes ``(..., heads, tokens, width / heads)``."""
    return builder.rearrange(x, lambda e: e.reshape(*e.shape[:-1], heads, -1).swapaxes(-3, -2))


def attend(builder: GraphBuilder, query: Operand, key: Operand, value: Operand) -> Operand:
    """Attention of scaled queries that are split into heads, with the heads joined again."""
    if key.shape[-2] == 1:  # A lone key takes all the weight.
        mixed = builder.broadcast(value, query.shape)
    else:
        mixed = builder.matmul(builder.softmax(builder.matmul(query, builder.swap(key))), value)
    joined = (*query.shape[:-3], query.shape[-2], -1)
    return builder.rearrange(mixed, lambda e: e.swapaxes(-3, -2).reshape(joined))
