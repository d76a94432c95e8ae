"""Which entries of each node the outputs depend on."""

from __future__ import annotations

import numpy as np

from idaes_tnn.graph import Array, Graph, Node


def in_row(mask: Array) -> Array:
    """Whether each row has a true entry, keeping the axis."""
    return np.asarray(mask.any(-1, keepdims=True))


def needed_entries(graph: Graph) -> list[Array]:
    """For each node, a mask that is false only where no output reads the entry."""
    needs = [np.zeros(node.shape, dtype=bool) for node in graph.nodes]
    needs[-1][:] = True
    for node, need in zip(graph.nodes[::-1], needs[::-1]):
        for arg, read in zip(node.args, _reads(node, need, [needs[a] for a in node.args])):
            needs[arg] |= read
    return needs


def _reads(node: Node, need: Array, arguments: list[Array]) -> list[Array]:
    match node.op:
        case "affine":
            return [(need * 1.0) @ (node.params["weight"] != 0) > 0]
        case "matmul":
            columns = in_row(need.mT).mT
            return [
                in_row(need),
                columns.mT if node.params["transposed"] else columns,
            ]
        case "softmax":
            return [in_row(need) & node.params["mask"]]
        case "layer_norm" | "max":
            return [in_row(need)]
        case "gather":
            read = np.zeros(arguments[0].size, dtype=bool)
            read[node.params["index"][need]] = True
            return [read.reshape(arguments[0].shape)]
        case "concatenate":
            axis = node.params["axis"]
            return np.split(need, np.cumsum([x.shape[axis] for x in arguments[:-1]]), axis)
    return [need] * len(arguments)
