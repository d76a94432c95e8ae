"""The forward pass. Every value has a leading batch axis."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.graph.core import Array, Graph, Node
from idaes_tnn.graph.functions import FUNCTIONS

Rules = dict[str, Callable[..., Array]]

_VALUES_AT_ONCE = 20_000_000


def _affine(node: Node, x: Array) -> Array:
    product = x.reshape(-1, x.shape[-1]) @ node.params["weight"].T
    return product.reshape(len(x), *node.shape) + node.params["bias"]


def _softmax(node: Node, x: Array) -> Array:
    x = np.where(node.params["mask"], x, -np.inf)
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _mean(x: Array) -> Array:
    return np.add.reduce(x, axis=-1, keepdims=True) / x.shape[-1]  # ``mean`` costs thrice as much


def centred(node: Node, x: Array) -> Array:
    """What a ``layer_norm`` node divides by its root mean square."""
    return x - _mean(x) if node.params["centre"] else x


def deviation(node: Node, x: Array) -> Array:
    """What a ``layer_norm`` node divides by."""
    return np.sqrt(_mean(np.square(centred(node, x))) + node.params["eps"])


def _concatenate(node: Node, *parts: Array) -> Array:
    batch = max(len(part) for part in parts)
    spread = [np.broadcast_to(part, (batch, *part.shape[1:])) for part in parts]
    return np.concatenate(spread, axis=node.params["axis"])


RULES: Rules = {
    "constant": lambda node: node.params["value"][None],
    "affine": _affine,
    "scale": lambda node, x: x * node.params["factor"] + node.params["shift"],
    "add": lambda node, a, b: a + b,
    "multiply": lambda node, a, b: a * b,
    "matmul": lambda node, a, b: a @ (b.mT if node.params["transposed"] else b),
    "softmax": _softmax,
    "layer_norm": lambda node, x: centred(node, x) / deviation(node, x),
    "elementwise": lambda node, x: FUNCTIONS[node.params["function"]].value(x),
    "max": lambda node, x: x.max(axis=-1, keepdims=True),
    "gather": lambda node, x: x.reshape(len(x), -1)[:, node.params["index"]],
    "concatenate": _concatenate,
}


def evaluate_nodes(graph: Graph, points: ArrayLike, rules: Rules = RULES) -> Iterator[Array]:
    """Yield each node's value, shaped ``(batch, *node.shape)``, for ``(batch, inputs)`` points."""
    batch = np.asarray(points, dtype=float)
    if batch.ndim != 2 or batch.shape[1] != graph.n_inputs:
        raise ValueError(f"Expected points of shape (n, {graph.n_inputs}), not {batch.shape}.")
    for value in graph.interpret(rules, batch):
        yield value if len(value) == len(batch) else value.repeat(len(batch), axis=0)


def evaluate(graph: Graph, points: ArrayLike, rules: Rules = RULES) -> Array:
    """The outputs, ``(batch, outputs)``, at ``(batch, inputs)`` points, in bounded memory."""
    batch = np.asarray(points, dtype=float)
    step = min(max(1, _VALUES_AT_ONCE // sum(node.size for node in graph.nodes)), 1024)
    outputs = np.empty((len(batch), graph.n_outputs))
    for start in range(0, len(batch), step):
        values = evaluate_nodes(graph, batch[start : start + step], rules)
        outputs[start : start + step] = deque(values, maxlen=1).pop()
    return outputs
