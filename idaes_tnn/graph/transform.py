"""New graphs from old ones."""

from __future__ import annotations

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.graph.builder import GraphBuilder, Operand
from idaes_tnn.graph.core import Graph

_REBUILD: dict[str, Callable[..., Operand]] = {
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
    "elementwise": lambda builder, x, function: builder.elementwise(function, x),
    "max": GraphBuilder.max,
    "gather": GraphBuilder.gather,
    "concatenate": lambda builder, *parts, axis: builder.concatenate(parts, axis),
}
# A solve asks for the same outputs several times, and so does each solve of a series.
_SELECTED: WeakKeyDictionary[Graph, dict[tuple[int, ...], Graph]] = WeakKeyDictionary()
_MOST_SELECTED = 8


def inline(builder: GraphBuilder, graph: Graph, x: Operand) -> Operand:
    """Apply ``graph`` to the flat vector ``x`` inside ``builder``, keeping the layers' names."""
    values = [x]
    for node in graph.nodes[1:]:
        with builder.scope(node.name):
            arguments = (values[arg] for arg in node.args)
            values.append(_REBUILD[node.op](builder, *arguments, **node.params))
    return values[-1]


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
