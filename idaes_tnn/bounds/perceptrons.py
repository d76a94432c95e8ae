"""The rule for ``affine(f(affine(x)))`` where the hidden layer is too wide for an ellipsoid.

As intervals, its errors would grow a hundredfold in each such layer. But the result is a sum over
hidden units, so they are taken a few at a time, and a ReLU that is off on the whole box is left
out. Of a trained transformer's units, nine in ten are.
"""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np

from idaes_tnn.bounds import ellipsoids, linear, nonlinear
from idaes_tnn.bounds.basis import basis
from idaes_tnn.bounds.model import TaylorModel
from idaes_tnn.bounds.orders import NONLINEAR
from idaes_tnn.bounds.symbols import KinkSymbols, truncated
from idaes_tnn.graph import Array, Graph, Node


class Perceptron(NamedTuple):
    hidden: tuple[int, int]  # the positions of the first affine map and of the function
    function: str
    inner: Array  # (units, width)
    inner_bias: Array  # (rows, units)
    outer: Array  # (units, width of the result)
    outer_bias: Array  # (rows, width of the result)

    @property
    def has_symbols(self) -> bool:
        """A lone row's generators already do what symbols would."""
        return self.function == "relu" and len(self.inner_bias) > 1


def find_perceptrons(graph: Graph) -> dict[int, Perceptron]:
    """By the position of the second affine map. A lone layer has no error to carry through it."""
    nodes, consumers, found = graph.nodes, graph.consumers, {}
    if sum(node.op in NONLINEAR for node in nodes) < 2:
        return {}
    for k, node in enumerate(nodes):
        if node.op != "elementwise" or (first := nodes[node.args[0]]).op != "affine":
            continue
        units, width = first.params["weight"].shape
        private = consumers[node.args[0]] == (k,) and all(
            nodes[reader].op == "affine" for reader in consumers[k]
        )
        for reader in consumers[k] if private and width <= ellipsoids.MAX_WIDTH < units else ():
            inner = first.params["weight"], _bias(first)
            outer = nodes[reader].params["weight"].T.copy(), _bias(nodes[reader])
            found[reader] = Perceptron((node.args[0], k), node.params["function"], *inner, *outer)
    return found


def _bias(node: Node) -> Array:
    return np.broadcast_to(node.params["bias"], node.shape).reshape(-1, node.shape[-1])


def perceptron(x: TaylorModel, layer: Perceptron, symbols: KinkSymbols) -> TaylorModel:
    units = _units(x, layer)
    parts: list[TaylorModel] = []
    for group in np.array_split(units, -(-units.shape[1] // ellipsoids.MAX_WIDTH), axis=1):
        bias = np.take_along_axis(layer.inner_bias, group, axis=1)
        z, outer = linear.affine(x, layer.inner[group].mT, bias), layer.outer[group]
        y = (
            symbols.relu(z)
            if layer.function == "relu"
            else nonlinear.elementwise(layer.function, z)
        )
        if layer.has_symbols and not parts:
            y = symbols.given(y, np.linalg.norm(outer, axis=-1))
        parts.append(linear.affine(y, outer, 0.0 if parts else layer.outer_bias))
    return reduce(linear.add, map(symbols.extended, parts))


def _units(x: TaylorModel, layer: Perceptron) -> Array:
    """For each row, distinct units among which is every one that can be other than 0."""
    if layer.function != "relu":
        return np.tile(np.arange(len(layer.inner)), (x.rows, 1))
    # A basis is sorted by degree, so it starts with the linear terms of the variables of weight 1.
    coarse = truncated(x, basis((1,) * x.basis.weights.count(1), 1))
    upper = linear.affine(coarse, layer.inner.T, layer.inner_bias).upper.max(axis=0)
    return np.argsort(-upper, axis=1)[:, : max(1, (upper > 0).sum(axis=1).max())]
