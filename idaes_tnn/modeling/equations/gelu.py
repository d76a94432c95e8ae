"""GELU without erf, which Pyomo lacks."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from idaes_tnn.graph import Graph, Node

# The most that the tanh form differs from GELU, on the whole real line.
ERROR = 4.8e-4


def gelu_layers(graph: Graph) -> list[str]:
    """The names of the layers that apply GELU."""
    names = (n.name or "the network" for n in graph.nodes if n.params.get("function") == "gelu")
    return list(dict.fromkeys(names))


@lru_cache(maxsize=8)
def with_tanh_gelu(graph: Graph) -> Graph:
    """The graph with each GELU as ``x * sigmoid(sqrt(8 / pi) * x * (1 + 0.044715 * x**2))``."""
    nodes: list[Node] = []
    moved: list[int] = []
    slope = np.array(math.sqrt(8 / math.pi))
    for node in graph.nodes:
        node = replace(node, args=tuple(moved[arg] for arg in node.args))
        if node.params.get("function") != "gelu":
            nodes.append(node)
        else:
            (x,), at = node.args, len(nodes)
            steps: list[tuple] = [
                ("elementwise", (x,), {"function": "square"}),
                ("scale", (at,), {"factor": np.array(0.044715 * slope), "shift": slope}),
                ("multiply", (x, at + 1), {}),
                ("elementwise", (at + 2,), {"function": "sigmoid"}),
                ("multiply", (x, at + 3), {}),
            ]
            nodes += [Node(op, args, node.shape, params, node.name) for op, args, params in steps]
        moved.append(len(nodes) - 1)
    return Graph(tuple(nodes))
