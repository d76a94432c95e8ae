"""Respells a graph where its rows are too wide for ellipsoids, or run along the wrong axis.

No step computes a new weight: entries are only chosen and sums regrouped. So in exact arithmetic,
which is what bounds are about, the function is the same.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from idaes_tnn.bounds import ellipsoids
from idaes_tnn.graph import Array, Graph, GraphBuilder, Node, Operand
from idaes_tnn.graph.transform import rewrite

_DEPTH = 8  # how far a choice of entries is followed back


def prepared(graph: Graph) -> Graph:
    """The same function. A graph with no long row or column is returned as it is."""
    if all(max(node.shape, default=1) <= ellipsoids.MAX_WIDTH // 2 for node in graph.nodes):
        return graph

    def replacement(node: Node) -> Callable[..., Operand] | None:
        return partial(_RULES[node.op], node) if node.op in _RULES else None

    return rewrite(graph, replacement)


def _mapped(builder: GraphBuilder, x: Operand, weight: Array, bias: Array | float) -> Operand:
    """An affine node even of a constant, which the builder would fold, and so round."""
    params = {"weight": np.array(weight), "bias": np.array(bias)}
    return builder.copy(Node("affine", (), (*x.shape[:-1], len(weight)), params), [x])


def _gather(node: Node, builder: GraphBuilder, x: Operand) -> Operand:
    """Of a wide affine map, such as a head for every quantile and step, only what is read."""
    found = _narrowed(builder, x, node.params["index"], _DEPTH)
    return builder.copy(node, [x]) if found is None else found


def _narrowed(builder: GraphBuilder, x: Operand, index: Array, depth: int) -> Operand | None:
    """``x.ravel()[index]``, or ``None`` if taking it early would narrow no wide affine map."""
    if found := builder.origin(x, "affine"):
        (params, arguments), (rows, columns) = found, np.divmod(index, x.shape[-1])
        used = np.unique(columns)
        if not len(used) <= ellipsoids.MAX_WIDTH < x.shape[-1]:
            return None
        bias = np.broadcast_to(params["bias"], x.shape)[..., used]
        fewer = _mapped(builder, arguments[0], params["weight"][used], bias)
        return builder.gather(fewer, rows * len(used) + np.searchsorted(used, columns))
    if depth and (found := builder.origin(x, "gather")):
        return _narrowed(builder, found[1][0], found[0]["index"].ravel()[index], depth - 1)
    for op in ("scale", "add", "multiply") if depth else ():
        if found := builder.origin(x, op):
            parts = [_narrowed(builder, argument, index, depth - 1) for argument in found[1]]
            if all(part is None for part in parts):
                return None
            taken = [builder.gather(a, index) if p is None else p for a, p in zip(found[1], parts)]
            chosen = {k: np.broadcast_to(v, x.shape).ravel()[index] for k, v in found[0].items()}
            return builder.apply(op, taken, **{k: np.asarray(v) for k, v in chosen.items()})
    return None


def _affine(node: Node, builder: GraphBuilder, x: Operand) -> Operand:
    """A map of tokens that were joined into one wide row is the sum of a map of each."""
    found = builder.origin(x, "gather")
    side = found[1][0].shape[-1] if found and found[1][0].shape else 1
    if not found or not ellipsoids.MAX_WIDTH // 16 < side <= ellipsoids.MAX_WIDTH < x.shape[-1]:
        return builder.copy(node, [x])
    parts = [
        _mapped(
            builder,
            builder.gather(found[1][0], found[0]["index"][..., first : first + side]),
            node.params["weight"][:, first : first + side],
            0.0 if first else node.params["bias"],
        )
        for first in range(0, x.shape[-1], side)
    ]
    return reduce(builder.add, parts)


def _matmul(node: Node, builder: GraphBuilder, a: Operand, b: Operand) -> Operand:
    """A constant row times long columns, such as a history's mean, as a map along those columns.

    As a product of polynomials it would be allowed a hundred times the rounding.
    """
    found = builder.origin(a, "constant")
    if found and not node.params["transposed"] and a.shape[-1] > ellipsoids.MAX_WIDTH // 2:
        rows = found[0]["value"].reshape(-1, a.shape[-1])
        if a.shape[-2] == 1 and (rows == rows[0]).all():
            return builder.swap(_mapped(builder, builder.swap(b), rows[:1], 0.0))
    return builder.copy(node, [a, b])


_RULES: dict[str, Callable[..., Operand]] = {
    "gather": _gather,
    "affine": _affine,
    "matmul": _matmul,
}
