"""Exact first and second derivatives at a point.

Tangents go forward, one for each free input, and adjoints go backward. The Hessian of a weighted
sum of outputs is then a sum over the nonlinear nodes: each one's own second derivative, weighted
by its adjoint, between the tangents of its arguments. Where a ReLU or a max has a kink, the
derivative is that of one of the pieces that meet there.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.graph.core import Array, Graph, Node
from idaes_tnn.graph.forward import centred, deviation, evaluate_nodes
from idaes_tnn.graph.functions import FUNCTIONS


class Local(NamedTuple):
    """A node's derivatives at one point. Tangents lead with an axis of directions; adjoints not."""

    push: Callable[..., Array]  # tangents of the arguments -> tangent
    pull: Callable[[Array], Sequence[Array]]  # adjoint -> adjoints of the arguments
    bend: Callable[..., Array] | None = None  # adjoint, tangents -> Hessian, up to symmetrising


def _pair(a: Array, b: Array) -> Array:
    return a.reshape(len(a), -1) @ b.reshape(len(b), -1).T


def _total(x: Array) -> Array:
    return x.sum(axis=-1, keepdims=True)


def _affine(node: Node, y: Array, x: Array) -> Local:
    weight = node.params["weight"]
    return Local(
        lambda dx: (dx.reshape(-1, x.shape[-1]) @ weight.T).reshape(len(dx), *y.shape),
        lambda g: [g @ weight],
    )


def _scale(node: Node, y: Array, x: Array) -> Local:
    return Local(lambda dx: dx * node.params["factor"], lambda g: [g * node.params["factor"]])


def _add(node: Node, y: Array, a: Array, b: Array) -> Local:
    return Local(np.add, lambda g: [g, g])


def _multiply(node: Node, y: Array, a: Array, b: Array) -> Local:
    return Local(
        lambda da, db: da * b + a * db,
        lambda g: [g * b, g * a],
        lambda g, da, db: 2 * _pair(g * da, db),
    )


def _matmul(node: Node, y: Array, a: Array, b: Array) -> Local:
    def turn(matrix: Array) -> Array:
        return matrix.mT if node.params["transposed"] else matrix

    return Local(
        lambda da, db: da @ turn(b) + a @ turn(db),
        lambda g: [g @ turn(b).mT, turn(a.mT @ g)],
        lambda g, da, db: 2 * _pair(da, g @ turn(db).mT),
    )


def _softmax(node: Node, y: Array, x: Array) -> Local:
    def excess(v: Array) -> Array:
        return v - _total(y * v)

    return Local(
        lambda dx: y * excess(dx),
        lambda g: [y * excess(g)],
        lambda g, dx: _pair(y * excess(g) * excess(dx), excess(dx)),
    )


def _layer_norm(node: Node, y: Array, x: Array) -> Local:
    sigma, width = deviation(node, x), x.shape[-1]

    def push(dx: Array) -> Array:
        return (centred(node, dx) - y * _total(y * dx) / width) / sigma

    def bend(g: Array, dx: Array) -> Array:
        u = centred(node, dx) / sigma
        along, gain = _total(y * u) / width, _total(g * y)
        return _pair(3 * gain * along - 2 * _total(g * u), along) - _pair(gain * u, u) / width

    return Local(push, lambda g: [push(g)], bend)


def _elementwise(node: Node, y: Array, x: Array) -> Local:
    function = FUNCTIONS[node.params["function"]]
    slope = function.slope(x)
    return Local(
        lambda dx: slope * dx,
        lambda g: [slope * g],
        lambda g, dx: _pair(g * function.curvature(x) * dx, dx),
    )


def _max(node: Node, y: Array, x: Array) -> Local:
    winner = np.arange(x.shape[-1]) == x.argmax(axis=-1, keepdims=True)
    return Local(lambda dx: _total(winner * dx), lambda g: [winner * g])


def _gather(node: Node, y: Array, x: Array) -> Local:
    index = node.params["index"]
    return Local(
        lambda dx: dx.reshape(len(dx), -1)[:, index],
        lambda g: [np.bincount(index.ravel(), np.ravel(g), x.size).reshape(x.shape)],
    )


def _concatenate(node: Node, y: Array, *parts: Array) -> Local:
    axis = node.params["axis"]
    return Local(
        lambda *tangents: np.concatenate(tangents, axis),
        lambda g: np.split(g, np.cumsum([part.shape[axis] for part in parts[:-1]]), axis),
    )


RULES: dict[str, Callable[..., Local]] = {
    "affine": _affine,
    "scale": _scale,
    "add": _add,
    "multiply": _multiply,
    "matmul": _matmul,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "elementwise": _elementwise,
    "max": _max,
    "gather": _gather,
    "concatenate": _concatenate,
}


class Linearisation:
    """The graph at one point, with derivatives by the ``free`` inputs (all, by default).

    Only ``value`` is computed at once; the derivatives share their work and cost nothing unasked.
    """

    def __init__(self, graph: Graph, point: ArrayLike, free: ArrayLike | None = None) -> None:
        self._graph = graph
        self._free = np.arange(graph.n_inputs) if free is None else np.asarray(free, dtype=int)
        batch = np.array(point, dtype=float)[None]
        self._values = [value[0] for value in evaluate_nodes(graph, batch)]
        self.value: Array = self._values[-1]

    @property
    def jacobian(self) -> Array:
        """``(outputs, free inputs)``."""
        if not len(self._free):
            return np.zeros((self._graph.n_outputs, 0))
        return self._tangents[-1].T

    def gradient(self, weights: ArrayLike) -> Array:
        """The gradient of ``weights @ outputs``, at a cost that does not grow with the inputs."""
        return self._adjoints(weights)[0][self._free]

    def hessian(self, weights: ArrayLike) -> Array:
        """The Hessian of ``weights @ outputs``."""
        total = np.zeros((len(self._free), len(self._free)))
        if len(self._free):
            adjoints = self._adjoints(weights)
            for position, local in self._locals.items():
                if local.bend is not None:
                    tangents = (self._tangents[arg] for arg in self._graph.nodes[position].args)
                    total += local.bend(adjoints[position], *tangents)
        return (total + total.T) / 2

    @cached_property
    def _locals(self) -> dict[int, Local]:
        values = self._values
        return {
            position: RULES[node.op](node, values[position], *(values[arg] for arg in node.args))
            for position, node in enumerate(self._graph.nodes)
            if node.args
        }

    @cached_property
    def _tangents(self) -> list[Array]:
        tangents = [(self._free[:, None] == np.arange(self._graph.n_inputs)).astype(float)]
        for position, node in enumerate(self._graph.nodes[1:], 1):
            if node.args:
                tangents.append(self._locals[position].push(*(tangents[arg] for arg in node.args)))
            else:
                tangents.append(np.zeros((len(self._free), *node.shape)))
        return tangents

    def _adjoints(self, weights: ArrayLike) -> list[Array]:
        adjoints = [np.zeros(node.shape) for node in self._graph.nodes]
        adjoints[-1] += np.asarray(weights, dtype=float)
        for position, local in reversed(self._locals.items()):
            for arg, share in zip(self._graph.nodes[position].args, local.pull(adjoints[position])):
                adjoints[arg] += share
        return adjoints
