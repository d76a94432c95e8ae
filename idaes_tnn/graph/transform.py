"""New graphs from old ones."""

from __future__ import annotations

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.graph.builder import GraphBuilder, Operand
from idaes_tnn.graph.core import Graph
from idaes_tnn.graph.node import Node
from idaes_tnn.graph.operations import OPERATIONS

# The operations that the builder simplifies. Any other is applied as it stands.
_SIMPLIFIED: dict[str, Callable[..., Operand]] = {
    "constant": lambda builder, value: value,
    "affine": GraphBuilder.affine,
    "scale": GraphBuilder.scale,
    "add": GraphBuilder.add,
    "multiply": GraphBuilder.multiply,
    "matmul": lambda builder, a, b, transposed: builder.matmul(
        a, builder.swap(b) if transposed else b
    ),
    "softmax": GraphBuilder.softmax,
    "layer_norm": GraphBuilder.layer_norm,
    "max": GraphBuilder.max,
    "gather": GraphBuilder.gather,
    "concatenate": lambda builder, *parts, axis: builder.concatenate(parts, axis),
}
# A solve asks for the same outputs several times, and so does each solve of a series.
_SELECTED: WeakKeyDictionary[Graph, dict[tuple[int, ...], Graph]] = WeakKeyDictionary()
_MOST_SELECTED = 8


def _simplified(builder: GraphBuilder, node: Node, *arguments: Operand) -> Operand:
    if node.op in _SIMPLIFIED:
        return _SIMPLIFIED[node.op](builder, *arguments, **node.params)
    return builder.apply(node.op, arguments, **node.params)


def inline(
    builder: GraphBuilder, graph: Graph, x: Operand, rule: Callable[..., Operand] = _simplified
) -> Operand:
    """Apply ``graph`` to the flat vector ``x`` inside ``builder``, keeping the layers' names.

    ``rule(builder, node, *arguments)`` builds each node.
    """

    def replay(position: int, node: Node, *arguments: Operand) -> Operand:
        with builder.scope(node.name):
            return rule(builder, node, *arguments)

    *_, output = graph.walk(replay, x)
    return output


def rewrite(graph: Graph, replacement: Callable[[Node], Callable[..., Operand] | None]) -> Graph:
    """The graph with ``replacement(node)(builder, *arguments)`` for each node that has one."""

    def rule(builder: GraphBuilder, node: Node, *arguments: Operand) -> Operand:
        build = replacement(node)
        return build(builder, *arguments) if build else builder.copy(node, arguments)

    builder = GraphBuilder(graph.n_inputs)
    return builder.build(inline(builder, graph, builder.input, rule))


def smoothed(graph: Graph, width: float) -> Graph:
    """The graph with each kink rounded over about ``width``, and as near to its own."""

    def rounded(node: Node) -> Callable[..., Operand] | None:
        smoothing = OPERATIONS[node.op].smoothing(node)
        return smoothing and (lambda builder, *arguments: smoothing(builder, width, *arguments))

    return rewrite(graph, rounded) if graph.has_kinks else graph


def select_outputs(graph: Graph, positions: ArrayLike) -> Graph:
    """The graph of some outputs alone, without the nodes that only the others need."""
    known, key = _SELECTED.setdefault(graph, {}), tuple(np.ravel(positions).tolist())
    if (found := known.get(key)) is None:
        builder = GraphBuilder(graph.n_inputs)
        found = builder.build(builder.gather(inline(builder, graph, builder.input), positions))
        if len(known) >= _MOST_SELECTED:
            known.clear()
        known[key] = found
    return found
