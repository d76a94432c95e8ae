"""A piecewise-linear graph as one triangular matrix over its inputs and its ReLUs."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from idaes_tnn.graph import Array, Graph, Node
from idaes_tnn.graph.operations import OPERATIONS
from idaes_tnn.maths.rounding import TINY

# For each linear operation, the parameter that multiplies and the one that is added.
_LINEAR = {
    "affine": ("weight", "bias"),
    "scale": ("factor", "shift"),
    "constant": ("", "value"),
    **dict.fromkeys(("add", "gather", "concatenate", "matmul"), ("", "")),
}
_MOST_ENTRIES = 2**22  # of one node's matrix
_MOST_NODES = 1000


class Flat(NamedTuple):
    """Row ``j`` gives unit j's argument, and the last rows the outputs, from 1, inputs and units.

    A weight is within ``gamma(roundings)`` times its magnitude of the exact one. Checkpoints rely
    on the order of the units.
    """

    weights: csr_array
    magnitudes: csr_array
    units: int
    roundings: int


def is_piecewise_linear(graph: Graph) -> bool:
    """Whether the graph has no operation but linear ones, ReLUs and maxima."""
    return all(
        node.op == "max"
        or _is_relu(node)
        or (node.op in _LINEAR and node.op != "matmul")
        or (node.op == "matmul" and sum(graph.nodes[k].op == "constant" for k in node.args) == 1)
        for node in graph.nodes[1:]
    )


def _is_relu(node: Node) -> bool:
    return node.op == "elementwise" and node.params["function"] == "relu"


def count_units(graph: Graph) -> int | None:
    """The number of ReLUs. ``None`` unless the graph is piecewise linear, and small enough."""
    if not is_piecewise_linear(graph):
        return None
    units = sum(node.size for node in graph.nodes if _is_relu(node))
    units += sum(graph.nodes[n.args[0]].size - n.size for n in graph.nodes if n.op == "max")
    entries = (1 + graph.n_inputs + units) * max(node.size for node in graph.nodes)
    return units if entries <= _MOST_ENTRIES and len(graph.nodes) <= _MOST_NODES else None


def flatten(graph: Graph, units: int) -> Flat:
    """Each node becomes its weights and their magnitudes, shaped ``(2, columns, *shape)``."""
    columns, rows = 1 + graph.n_inputs + units, []
    used, roundings = 1, 0

    def fresh(shape: tuple[int, ...]) -> Array:
        nonlocal used
        size = int(np.prod(shape))
        entries, used = np.eye(columns, size, -used).reshape(columns, *shape), used + size
        return np.array([entries, entries])

    def relu(x: Array) -> Array:
        rows.append(x.reshape(2, columns, -1))
        return fresh(x.shape[2:])

    def rule(_: int, node: Node, *arguments: Array) -> Array:
        nonlocal roundings
        if node.op == "elementwise":
            return relu(arguments[0])
        roundings += 2 + max((max(x.shape[2:][-2:], default=1) for x in arguments), default=0)
        if node.op != "max":
            return _linear(graph, node, arguments, columns)
        (x,), negated = arguments, np.array([-1.0, 1.0]).reshape(2, *[1] * (1 + len(node.shape)))
        while half := x.shape[-1] // 2:  # max(a, b) = b + relu(a - b)
            a, b, rest = np.split(x, [half, 2 * half], axis=-1)
            x = np.concatenate([b + relu(a + negated * b), rest], axis=-1)
        return x

    with np.errstate(all="ignore"):
        for result in graph.walk(rule, fresh((graph.n_inputs,))):
            outputs = result
    weights, magnitudes = np.concatenate([*rows, outputs], axis=-1).mT
    pattern = csr_array(magnitudes)
    signed = csr_array((weights[magnitudes != 0], pattern.indices, pattern.indptr), pattern.shape)
    return Flat(signed, pattern, units, roundings)


def _linear(graph: Graph, node: Node, arguments: tuple[Array, ...], columns: int) -> Array:
    factor, shift = _LINEAR[node.op]
    result = np.zeros((2, columns, *node.shape))
    signed = {key: node.params[key] for key in (factor, shift) if key}
    for side, params in enumerate([signed, {key: _magnitudes(x) for key, x in signed.items()}]):
        if node.args:
            plain = replace(node, params={**node.params, **params, shift: 0.0})
            operands = [
                x[side, :1] if node.op == "matmul" and graph.nodes[k].op == "constant" else x[side]
                for k, x in zip(node.args, arguments)
            ]
            result[side] = OPERATIONS[node.op].value(plain, *operands)
        result[side, 0] += params.get(shift, 0.0)
    result[1] = _magnitudes(result[1])
    return result


def _magnitudes(values: Array) -> Array:
    """None is so small that a product of two underflows, so a share of it covers any underflow."""
    return np.where(values == 0, 0.0, np.maximum(abs(values), TINY))
