"""Bounds a graph's outputs over boxes of inputs."""

from __future__ import annotations

from itertools import repeat

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.bounds.basis import Basis, basis
from idaes_tnn.bounds.ellipsoids import MAX_WIDTH
from idaes_tnn.bounds.enclosure import Enclosure, cover
from idaes_tnn.bounds.orders import DECAY, NONLINEAR, choose_basis
from idaes_tnn.bounds.preparation import prepared
from idaes_tnn.bounds.propagation import Propagation
from idaes_tnn.graph import Array, Graph, Node
from idaes_tnn.graph.node import INTERVAL_SCOPE
from idaes_tnn.maths.rounding import UP

_THIN = 1e-9
_ENTRIES = 2**21  # of one tensor's shape matrices, over the boxes that are bounded together
# The ramps of an interval's width swing widely, yet move the outputs little. So their part of the
# sensitivity is at most this share of the network's.
_INTERVAL_SHARE = 0.25


class Bounder:
    """Encloses one graph over any boxes. It can be pickled, and shared between threads."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph = prepared(graph)
        self._propagation = Propagation(graph)
        self._at_once = max(1, _ENTRIES // max(x.size * _side(x) for x in graph.nodes))

    def enclose(
        self,
        lower: ArrayLike,
        upper: ArrayLike,
        sensitivity: Array | None = None,
        order: int | None = None,
    ) -> list[Enclosure]:
        """One enclosure for each box of ``(boxes, inputs)``.

        ``sensitivity`` is what is expected of each, as from a larger box's enclosure. It guides
        the choice of terms, unless an ``order`` is given.
        """
        low, high, free = _checked(self.graph, lower, upper)
        with np.errstate(all="ignore"):
            if order is None:
                terms = choose_basis(self.graph, free, sensitivity)
            else:
                terms = basis((1,) * len(free), order)
            cuts = range(self._at_once, len(low), self._at_once)
            batches = zip(np.split(low, cuts), np.split(high, cuts))
            return [found for batch in batches for found in self._enclose(terms, free, *batch)]

    def _enclose(self, terms: Basis, free: Array, lower: Array, upper: Array) -> list[Enclosure]:
        exponents = np.zeros((terms.size, self.graph.n_inputs), dtype=np.int64)
        exponents[:, free] = terms.exponents
        top = np.searchsorted(terms.degree, terms.degree[-1])
        magnitudes, of_width = np.zeros((2, len(lower), terms.size - top))
        for node, model in zip(self.graph.nodes, self._propagation.run(terms, free, lower, upper)):
            if node.op in NONLINEAR:
                # What is dropped resembles the highest terms that are kept.
                highest = model.poly[:, :, top : terms.size]
                magnitude = np.sqrt(np.einsum("brmc,brmc->bm", highest, highest))
                # A root of it grows as the box does, so no one node that blows up decides.
                total = magnitude.sum(axis=1, keepdims=True)
                part = of_width if node.name.startswith(INTERVAL_SCOPE) else magnitudes
                part += np.where(total > 0, magnitude * total ** (1 / terms.order - 1), 0.0)
        if of_width.any():
            cap = _INTERVAL_SHARE * magnitudes.sum(axis=1) / of_width.sum(axis=1)
            magnitudes += of_width * np.where(cap > 0, np.fmin(cap, 1.0), 1.0)[:, None]
        sensitivity = magnitudes @ exponents[top:]
        sensitivity[:, free] *= DECAY ** (np.array(terms.weights) - 1)
        centre, radius = cover(lower, upper)
        sensitivity = np.where(radius > 0, sensitivity, 0.0)
        poly, rounding = zip(*map(terms.as_powers, model.poly[:, 0]))
        remainder = (model.remainder[:, 0] + rounding) * UP
        least, most = (x[:, 0].copy() for x in model.range)
        parts = centre, radius, repeat(exponents), poly, remainder, least, most, sensitivity
        return list(map(Enclosure, *parts))


def node_ranges(graph: Graph, lower: ArrayLike, upper: ArrayLike) -> list[tuple[Array, Array]]:
    """Bounds on every node over one box, each shaped like its node."""
    low, high, free = _checked(graph, lower, upper)
    terms, plan = choose_basis(graph, free), Propagation(graph)
    with np.errstate(all="ignore"):
        ranges = [model.range for model in plan.run(terms, free, low, high)]
        if hidden := plan.hidden_nodes():
            plain = Propagation(graph, shortcuts=False).run(terms, free, low, high)
            ranges = [x.range if k in hidden else ranges[k] for k, x in enumerate(plain)]
    return [(a.reshape(n.shape), b.reshape(n.shape)) for n, (a, b) in zip(graph.nodes, ranges)]


def _side(node: Node) -> int:
    """Of a row's shape matrix."""
    return node.shape[-1] if node.shape and node.shape[-1] <= MAX_WIDTH else 1


def _checked(graph: Graph, lower: ArrayLike, upper: ArrayLike) -> tuple[Array, Array, Array]:
    """The boxes as ``(boxes, inputs)``, and the inputs that are free in any of them."""
    low, high = np.array(lower, dtype=float, ndmin=2), np.array(upper, dtype=float, ndmin=2)
    if low.shape != high.shape or low.shape[1:] != (graph.n_inputs,):
        raise ValueError(f"Boxes must have the shape (n, {graph.n_inputs}).")
    if not (np.isfinite(low) & np.isfinite(high) & (low <= high)).all():
        raise ValueError("A box must be finite, with each lower bound at most its upper bound.")
    # A range that is little more than rounding needs no terms: it starts as an error.
    return low, high, np.flatnonzero((high - low > _THIN * (abs(low) + abs(high))).any(axis=0))
