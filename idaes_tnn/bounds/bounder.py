"""Bounds a graph's outputs over boxes of inputs."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.bounds import ellipsoids
from idaes_tnn.bounds.basis import Basis, basis, count_monomials
from idaes_tnn.bounds.enclosure import Enclosure, cover
from idaes_tnn.bounds.propagation import Propagation
from idaes_tnn.graph import Array, Graph

_MONOMIALS = 160
_MAX_ORDER = 8


class Bounder:
    """Encloses one graph over any boxes. It can be pickled, and shared between threads."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._propagation = Propagation(graph)

    def enclose(
        self, lower: ArrayLike, upper: ArrayLike, effort: int = 0, order: int | None = None
    ) -> list[Enclosure]:
        """One enclosure for each box of ``(boxes, inputs)``. ``effort`` raises the order."""
        low, high, free = _checked(self.graph, lower, upper)
        with np.errstate(all="ignore"):
            return self._enclose(_basis(len(free), effort, order), free, low, high)

    def _enclose(self, terms: Basis, free: Array, lower: Array, upper: Array) -> list[Enclosure]:
        exponents = np.zeros((terms.size, self.graph.n_inputs), dtype=np.int64)
        exponents[:, free] = terms.exponents
        top = np.searchsorted(terms.degree, terms.degree[-1])
        blame = np.zeros(lower.shape)
        for node, model in zip(self.graph.nodes, self._propagation.run(terms, free, lower, upper)):
            if node.op in ("layer_norm", "elementwise", "softmax", "multiply", "max"):
                mass = ellipsoids.lengths(model.poly[:, :, top:]).sum(axis=1)
                blame += mass @ exponents[top:]
        centre, radius = cover(lower, upper)
        blame = np.where(radius > 0, blame, 0.0)
        outputs = (x[:, 0].copy() for x in (model.poly, model.cap, model.lower, model.upper))
        return list(map(Enclosure, centre, radius, [exponents] * len(lower), *outputs, blame))


def node_ranges(graph: Graph, lower: ArrayLike, upper: ArrayLike) -> list[tuple[Array, Array]]:
    """Bounds on every node over one box, each shaped like its node."""
    low, high, free = _checked(graph, lower, upper)
    terms, shifted = _basis(len(free)), Propagation(graph)
    with np.errstate(all="ignore"):
        ranges = [model.range for model in shifted.run(terms, free, low, high)]
        if hidden := shifted.shifted_nodes():
            plain = Propagation(graph, shift_scores=False).run(terms, free, low, high)
            ranges = [x.range if k in hidden else ranges[k] for k, x in enumerate(plain)]
    return [(a.reshape(n.shape), b.reshape(n.shape)) for n, (a, b) in zip(graph.nodes, ranges)]


def _checked(graph: Graph, lower: ArrayLike, upper: ArrayLike) -> tuple[Array, Array, Array]:
    """The boxes as ``(boxes, inputs)``, and the inputs that are free in any of them."""
    low, high = np.array(lower, dtype=float, ndmin=2), np.array(upper, dtype=float, ndmin=2)
    if low.shape != high.shape or low.shape[1:] != (graph.n_inputs,):
        raise ValueError(f"Boxes must have the shape (n, {graph.n_inputs}).")
    if not (np.isfinite(low) & np.isfinite(high) & (low <= high)).all():
        raise ValueError("A box must be finite, with each lower bound at most its upper bound.")
    return low, high, np.flatnonzero((low < high).any(axis=0))


def _basis(variables: int, effort: int = 0, order: int | None = None) -> Basis:
    if order is None:
        order, budget = 1, _MONOMIALS * 2.5**effort
        while order < _MAX_ORDER + 2 * effort and count_monomials(variables, order + 1) <= budget:
            order += 1
    return basis((1,) * variables, order)
