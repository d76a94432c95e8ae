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
        low, high = np.array(lower, dtype=float, ndmin=2), np.array(upper, dtype=float, ndmin=2)
        if low.shape != high.shape or low.shape[1:] != (self.graph.n_inputs,):
            raise ValueError(f"Boxes must have the shape (n, {self.graph.n_inputs}).")
        if not (np.isfinite(low) & np.isfinite(high) & (low <= high)).all():
            raise ValueError("A box must be finite, with each lower bound at most its upper bound.")
        free = np.flatnonzero((low < high).any(axis=0))
        if order is None:
            order = 1
            budget = _MONOMIALS * 2.5**effort
            while (
                order < _MAX_ORDER + 2 * effort and count_monomials(len(free), order + 1) <= budget
            ):
                order += 1
        with np.errstate(all="ignore"):
            return self._enclose(basis((1,) * len(free), order), free, low, high)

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
