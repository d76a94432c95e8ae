"""Which entries of each node the outputs depend on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from idaes_tnn.graph import Array, Graph, Node
from idaes_tnn.graph.core import walk_back
from idaes_tnn.graph.operations import OPERATIONS
from idaes_tnn.maths.signs import Signs


def in_row(mask: Array) -> Array:
    """Whether each row has a true entry, keeping the axis."""
    return np.asarray(mask.any(-1, keepdims=True))


def needed_entries(graph: Graph) -> list[Array]:
    """For each node, a mask that is false only where no output reads the entry."""
    anything = [Signs.full(node.shape, True, True) for node in graph.nodes]

    def reads(position: int, node: Node, need: Signs) -> Sequence[Signs]:
        return OPERATIONS[node.op].vjp_signs(node, need, *(anything[arg] for arg in node.args))

    needs = walk_back(graph.nodes, reads, anything[-1])
    return [needs[k].nonzero if k in needs else ~x.plus for k, x in enumerate(anything)]
