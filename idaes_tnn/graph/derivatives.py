"""Exact first and second derivatives at a point.

Tangents go forward, one for each free input, and adjoints go backward. The Hessian of a weighted
sum of outputs is then a sum over the nonlinear nodes: each one's own second derivative, weighted
by its adjoint, between the tangents of its arguments. Where a ReLU or a max has a kink, the
derivative is that of one of the pieces that meet there.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.graph.core import Graph, walk_back
from idaes_tnn.graph.forward import evaluate_nodes
from idaes_tnn.graph.node import Derivatives, Node
from idaes_tnn.graph.operations import OPERATIONS
from idaes_tnn.maths import Array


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
        return self._adjoints(weights).get(0, np.zeros(self._graph.n_inputs))[self._free]

    def hessian(self, weights: ArrayLike) -> Array:
        """The Hessian of ``weights @ outputs``."""
        total = np.zeros((len(self._free), len(self._free)))
        if len(self._free):
            for position, adjoint in reversed(self._adjoints(weights).items()):
                if position and (hessian := self._derivatives[position].hessian):
                    tangents = (self._tangents[arg] for arg in self._graph.nodes[position].args)
                    total += hessian(adjoint, *tangents)
        return (total + total.T) / 2

    @cached_property
    def _derivatives(self) -> dict[int, Derivatives]:
        values = self._values
        return {
            k: OPERATIONS[node.op].derivatives(node, values[k], *[values[a] for a in node.args])
            for k, node in enumerate(self._graph.nodes[1:], 1)
        }

    @cached_property
    def _tangents(self) -> list[Array]:
        def jvp(position: int, node: Node, *tangents: Array) -> Array:
            tangent = self._derivatives[position].jvp(*tangents)
            return tangent if tangents else np.full((len(self._free), *node.shape), tangent)

        directions = self._free[:, None] == np.arange(self._graph.n_inputs)
        return list(self._graph.walk(jvp, directions.astype(float)))

    def _adjoints(self, weights: ArrayLike) -> dict[int, Array]:
        seed, rules = np.full(self.value.shape, weights, dtype=float), self._derivatives
        return walk_back(self._graph.nodes, lambda k, node, g: rules[k].vjp(g), seed)
