"""GELU without erf, which Pyomo lacks."""

from __future__ import annotations

import math
from functools import lru_cache

from idaes_tnn.graph import Graph, GraphBuilder, Node, Operand
from idaes_tnn.graph.transform import rewrite

# The most that the tanh form differs from GELU, on the whole real line.
ERROR = 4.8e-4


def gelu_layers(graph: Graph) -> list[str]:
    """The names of the layers that apply GELU."""
    return list(dict.fromkeys(n.name or "the network" for n in graph.nodes if _is_gelu(n)))


@lru_cache(maxsize=8)
def with_tanh_gelu(graph: Graph) -> Graph:
    """The graph with each GELU as ``x * sigmoid(sqrt(8 / pi) * x * (1 + 0.044715 * x**2))``."""
    return rewrite(graph, lambda node: _tanh_form if _is_gelu(node) else None)


def _is_gelu(node: Node) -> bool:
    return node.params.get("function") == "gelu"


def _tanh_form(b: GraphBuilder, x: Operand) -> Operand:
    slope = math.sqrt(8 / math.pi)
    gain = b.scale(b.multiply(x, x), 0.044715 * slope, slope)
    return b.multiply(x, b.elementwise("sigmoid", b.multiply(x, gain)))
