"""Takes Taylor models through a graph: the table of rules, and the plan that joins them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from idaes_tnn.bounds import linear, moving, nonlinear, products
from idaes_tnn.bounds.basis import Basis
from idaes_tnn.bounds.enclosure import cover
from idaes_tnn.bounds.model import Error, Model
from idaes_tnn.bounds.norms import Range, norm_ranges
from idaes_tnn.bounds.tying import choose_ties
from idaes_tnn.graph import Array, Graph, Node, forward


def _as_rows(node: Node, array: Array) -> Array:
    """A parameter of ``node``, shaped to broadcast against ``(boxes, rows, width)``."""
    if array.ndim < 2:
        return np.atleast_1d(array)
    return np.broadcast_to(array, node.shape).reshape(-1, node.shape[-1])


def _concatenate(node: Node, *parts: Model) -> Model:
    if node.params["axis"] == -1:
        return moving.join_columns(parts)
    return moving.join_rows(parts, math.prod(node.shape[: node.params["axis"]]))


def _softmax(node: Node, x: Model) -> Model:
    mask = np.broadcast_to(node.params["mask"], node.shape).reshape(-1, x.width)
    return nonlinear.softmax(x, mask)


def _scale(node: Node, x: Model) -> Model:
    return linear.scale(x, *(_as_rows(node, node.params[key]) for key in ("factor", "shift")))


def _gather(node: Node, x: Model) -> Model:
    index = np.atleast_1d(node.params["index"])
    return moving.gather(x, index.reshape(-1, index.shape[-1]))


def _within(node: Node, x: Model, known: Range) -> Model:
    if known.radius is not None:
        x = nonlinear.in_ball(x, known.radius**2, known.radius)
    return x.within(*(_as_rows(node, np.asarray(end)) for end in known[:2]))


RULES: dict[str, Callable[..., Model]] = {
    "affine": lambda node, x: linear.affine(
        x, node.params["weight"].T, _as_rows(node, node.params["bias"])
    ),
    "scale": _scale,
    "add": lambda node, a, b: linear.add(a, b),
    "multiply": lambda node, a, b: products.multiply(a, b),
    "softmax": _softmax,
    "layer_norm": lambda node, x, *ball: nonlinear.layer_norm(
        x, node.params["eps"], node.params["centre"], *ball
    ),
    "elementwise": lambda node, x: nonlinear.elementwise(node.params["function"], x),
    "max": lambda node, x: nonlinear.maximum(x),
    "gather": _gather,
    "concatenate": _concatenate,
}


class Propagation:
    """The plan for one graph: which products are attention scores, and where errors are retied."""

    def __init__(self, graph: Graph, shift_scores: bool = True) -> None:
        self.graph = graph
        self.scores = {
            position: path
            for position, node in enumerate(graph.nodes)
            if shift_scores and node.op == "matmul" and (path := self._path_to_softmax(position))
        }
        self.retie, self.renew = choose_ties(graph)
        self.known = norm_ranges(graph)
        for position in self.shifted_nodes():
            self.known.pop(position, None)

    def run(self, basis: Basis, free: Array, lower: Array, upper: Array) -> Iterator[Model]:
        """Yield each node's model over ``(boxes, inputs)``. The basis is in the ``free`` inputs.

        See ``shifted_nodes`` for an exception. Call it with floating-point warnings off.
        """
        centre, radius = cover(lower, upper)
        poly = np.zeros((len(lower), 1, basis.size, self.graph.n_inputs))
        poly[:, 0, 0] = centre
        poly[:, 0, basis.linear, free] = radius[:, free]
        radius[:, free] = 0.0
        known = lower[:, None], upper[:, None]
        live = {0: Model.of(basis, poly, Error.interval(radius[:, None]), known)}
        yield live[0]
        balls = 0
        for position, node in enumerate(self.graph.nodes[1:], 1):
            arguments = [live[arg] for arg in node.args]
            if node.op == "constant":
                value = np.atleast_1d(node.params["value"])
                value = value.reshape(1, -1, value.shape[-1])
                model = linear.constant(basis, value.repeat(len(lower), axis=0))
            elif node.op == "matmul":
                model = self._matmul(position, *arguments)
            elif position in self.renew:
                model = RULES[node.op](node, *arguments, balls)
                balls += model.rows
            else:
                model = RULES[node.op](node, *arguments)
            if position in self.known:
                model = _within(node, model, self.known[position])
            if position in self.retie:
                model = model.retied(balls)
                balls += model.rows
            live[position] = model
            yield model
            for arg in set(node.args):
                if self.graph.consumers[arg][-1] == position:
                    del live[arg]

    def shifted_nodes(self) -> set[int]:
        """The nodes whose models ``run`` gives only up to a function common to each row."""
        paths = self.scores.values()
        return {step.args[0] for path in paths for step in path}

    def _matmul(self, position: int, a: Model, b: Model) -> Model:
        node = self.graph.nodes[position]
        groups = math.prod(node.shape[:-2])
        weights = None
        left = a.poly[:, :, 0].reshape(len(a.poly), groups, -1, a.width)
        if not node.params["transposed"]:
            if self.graph.nodes[node.args[0]].op == "softmax":
                weights = left
            return products.mix(a, b, groups, weights)
        if position in self.scores:
            scores = left @ b.poly[:, :, 0].reshape(len(left), groups, -1, a.width).mT
            values = scores.reshape(len(left), *node.shape)
            for step in self.scores[position]:
                values = forward.RULES[step.op](step, values)
            weights = np.nan_to_num(values.reshape(scores.shape))
        return products.dot(a, b, groups, weights)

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
