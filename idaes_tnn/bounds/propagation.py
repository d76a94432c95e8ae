"""Takes Taylor models through a graph: the table of rules, and the plan that joins them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from idaes_tnn.bounds import linear, moving, nonlinear, products
from idaes_tnn.bounds.basis import Basis
from idaes_tnn.bounds.condensation import choose_condensations
from idaes_tnn.bounds.enclosure import cover
from idaes_tnn.bounds.model import TaylorModel
from idaes_tnn.bounds.norms import Range, norm_ranges
from idaes_tnn.bounds.perceptrons import find_perceptrons, perceptron
from idaes_tnn.bounds.symbols import KinkSymbols
from idaes_tnn.graph import Array, Graph, Node, forward


def _as_rows(node: Node, array: Array) -> Array:
    """A parameter of ``node``, shaped to broadcast against ``(boxes, rows, width)``."""
    if array.ndim < 2:
        return np.atleast_1d(array)
    return np.broadcast_to(array, node.shape).reshape(-1, node.shape[-1])


def _concatenate(node: Node, *parts: TaylorModel) -> TaylorModel:
    if node.params["axis"] == -1:
        return moving.join_columns(parts)
    return moving.join_rows(parts, math.prod(node.shape[: node.params["axis"]]))


def _softmax(node: Node, x: TaylorModel) -> TaylorModel:
    mask = np.broadcast_to(node.params["mask"], node.shape).reshape(-1, x.width)
    return nonlinear.softmax(x, mask)


def _scale(node: Node, x: TaylorModel) -> TaylorModel:
    return linear.scale(x, *(_as_rows(node, node.params[key]) for key in ("factor", "shift")))


def _gather(node: Node, x: TaylorModel) -> TaylorModel:
    index = np.atleast_1d(node.params["index"])
    return moving.gather(x, index.reshape(-1, index.shape[-1]))


def _constant(node: Node, inputs: TaylorModel) -> TaylorModel:
    value = np.atleast_1d(node.params["value"])
    value = value.reshape(1, -1, value.shape[-1])
    return linear.constant(inputs.basis, value.repeat(inputs.boxes, axis=0))


def _matmul(
    node: Node, a: TaylorModel, b: TaylorModel, convex: bool = False, path: Sequence[Node] = ()
) -> TaylorModel:
    """``convex`` says that ``a`` is a softmax, and ``path`` leads to one that alone reads this."""
    groups, weights = math.prod(node.shape[:-2]), None
    left = a.poly[:, :, 0].reshape(a.boxes, groups, -1, a.width)
    if not node.params["transposed"]:
        return products.mix(a, b, groups, left if convex else None)
    if path:
        scores = left @ b.poly[:, :, 0].reshape(a.boxes, groups, -1, a.width).mT
        values = scores.reshape(a.boxes, *node.shape)
        for step in path:
            values = forward.RULES[step.op](step, values)
        weights = np.nan_to_num(values.reshape(scores.shape))
    return products.dot(a, b, groups, weights)


def _within(node: Node, x: TaylorModel, known: Range) -> TaylorModel:
    if known.radius is not None:
        x = nonlinear.in_ball(x, known.radius**2, known.radius)
    return x.within(*(_as_rows(node, np.asarray(end)) for end in known[:2]))


# A rule takes a node and its arguments' models, or the input's model if it has no argument.
RULES: dict[str, Callable[..., TaylorModel]] = {
    "constant": _constant,
    "matmul": _matmul,
    "affine": lambda node, x: linear.affine(
        x, node.params["weight"].T, _as_rows(node, node.params["bias"])
    ),
    "scale": _scale,
    "add": lambda node, a, b: linear.add(a, b),
    "multiply": lambda node, a, b: products.multiply(a, b),
    "softmax": _softmax,
    "layer_norm": lambda node, x, condense=False: nonlinear.layer_norm(
        x, node.params["eps"], node.params["centre"], condense
    ),
    "elementwise": lambda node, x: nonlinear.elementwise(node.params["function"], x),
    "max": lambda node, x: nonlinear.maximum(x),
    "gather": _gather,
    "concatenate": _concatenate,
}


class Propagation:
    """The plan for one graph: its attention scores, its wide layers, and where to condense."""

    def __init__(self, graph: Graph, shortcuts: bool = True) -> None:
        self.graph = graph
        self.scores = {
            position: path
            for position, node in enumerate(graph.nodes)
            if shortcuts and node.op == "matmul" and (path := self._path_to_softmax(position))
        }
        self.perceptrons = find_perceptrons(graph) if shortcuts else {}
        self._skipped = {k for layer in self.perceptrons.values() for k in layer.hidden}
        self.forks, norms = choose_condensations(graph)
        self._options: dict[int, dict[str, object]] = {k: {"condense": True} for k in norms}
        for k, node in enumerate(graph.nodes):
            if node.op == "matmul":
                convex = graph.nodes[node.args[0]].op == "softmax"
                self._options[k] = {"convex": convex, "path": self.scores.get(k, ())}
        self.known = norm_ranges(graph)
        for position in self.hidden_nodes():
            self.known.pop(position, None)

    def run(self, basis: Basis, free: Array, lower: Array, upper: Array) -> Iterator[TaylorModel]:
        """Yield each node's model over ``(boxes, inputs)``. The basis is in the ``free`` inputs.

        See ``hidden_nodes`` for exceptions. All but the last may have ``KinkSymbols`` after the
        basis's terms. Call it with floating-point warnings off.
        """
        centre, radius = cover(lower, upper)
        poly = np.zeros((len(lower), 1, basis.size, self.graph.n_inputs))
        poly[:, 0, 0] = centre
        poly[:, 0, basis.linear, free] = radius[:, free]
        radius[:, free] = 0.0
        inputs = TaylorModel.of(basis, poly, radius[:, None], (lower[:, None], upper[:, None]))

        symbols = KinkSymbols(basis, sum(x.has_symbols for x in self.perceptrons.values()))

        def bound(position: int, node: Node, *arguments: TaylorModel) -> TaylorModel:
            if position in self._skipped:
                return arguments[0]
            given = [symbols.extended(x) for x in arguments or [inputs]]
            if position in self.perceptrons:
                model = perceptron(given[0], self.perceptrons[position], symbols)
            else:
                model = RULES[node.op](node, *given, **self._options.get(position, {}))
            if position == len(self.graph.nodes) - 1:
                model = symbols.removed(model)
            if position in self.known:
                model = _within(node, model, self.known[position])
            return model.condensed() if position in self.forks else model

        return self.graph.walk(bound, inputs)

    def hidden_nodes(self) -> set[int]:
        """The nodes whose own models ``run`` does not give.

        Scores come only up to a function common to each row. A wide layer gives its argument's.
        """
        return self._skipped | {step.args[0] for path in self.scores.values() for step in path}

    def _path_to_softmax(self, position: int) -> list[Node]:
        """The nodes up to a softmax that alone reads this product, if it ignores a row's shift."""
        path: list[Node] = []
        transposed = self.graph.nodes[position].params["transposed"]
        while transposed and len(readers := self.graph.consumers[position]) == 1:
            position = readers[0]
            path.append(node := self.graph.nodes[position])
            if node.op == "softmax":
                return path
            if node.op != "scale" or np.ptp(np.atleast_1d(node.params["factor"]), axis=-1).any():
                break
        return []
