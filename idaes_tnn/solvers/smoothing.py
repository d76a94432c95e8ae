"""Graphs with their kinks rounded off, for optima that sit on one."""

from __future__ import annotations

from typing import Any

import numpy as np

from idaes_tnn.graph import Graph, Node


def _is_kink(node: Node) -> bool:
    return node.op == "max" or node.params.get("function") == "relu"


def has_kinks(graph: Graph) -> bool:
    return any(map(_is_kink, graph.nodes))


def smoothed(graph: Graph, width: float) -> Graph:
    """The graph with each ReLU and max rounded over about ``width``, and as near to its own."""
    nodes: list[Node] = []
    moved: list[int] = []

    def emit(op: str, args: tuple[int, ...], shape: tuple[int, ...], **params: Any) -> int:
        nodes.append(Node(op, args, shape, params))
        return len(nodes) - 1

    def times(arg: int, factor: float) -> int:
        return emit("scale", (arg,), nodes[arg].shape, factor=np.array(factor), shift=np.zeros(()))

    for node in graph.nodes:
        args = tuple(moved[arg] for arg in node.args)
        if not _is_kink(node):
            emit(node.op, args, node.shape, **node.params)
        elif node.op == "max":
            shape = nodes[args[0]].shape
            weights = emit("softmax", (times(args[0], 1 / width),), shape, mask=np.array(True))
            terms = emit("multiply", (weights, args[0]), shape)
            emit("affine", (terms,), node.shape, weight=np.ones((1, shape[-1])), bias=np.zeros(()))
        else:
            steep = times(args[0], 1 / width)
            times(emit("elementwise", (steep,), node.shape, function="softplus"), width)
        moved.append(len(nodes) - 1)
    return Graph(tuple(nodes))
