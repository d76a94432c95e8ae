"""Chooses the terms for a batch of boxes. Any choice is sound; a poor one is slow."""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds.basis import MAX_ORDER, Basis, basis, count_terms
from idaes_tnn.graph import Array, Graph

DECAY = 0.2  # About how each degree compares with the one before, on a box that is just bounded.
# A first box is either settled by few terms or too wide for many, so it gets the smaller budget.
_FEW_TERMS, _MANY_TERMS = 160, 500
# Past an order of 2 + this / inputs, a box costs more than it gains in volume. The error at a kink
# falls only slowly with the order.
_SMOOTH, _KINKED = 18, 12


def choose_basis(graph: Graph, free: Array, sensitivity: Array | None = None) -> Basis:
    """The highest order that pays. An input of low sensitivity gets few powers, to leave room."""
    shares, budget = np.ones(len(free)), _FEW_TERMS
    if sensitivity is not None and len(free):
        shares = (sensitivity[:, free] / sensitivity[:, free].max(axis=1, keepdims=True)).max(
            axis=0
        )
        shares, budget = np.nan_to_num(shares, nan=1.0), _MANY_TERMS
    powers = (1 + np.log(shares.clip(1e-12, 1.0)) / np.log(DECAY)).astype(int)

    def weights(order: int) -> tuple[int, ...]:
        if count_terms(even := (1,) * len(free), order) <= _FEW_TERMS:
            return even
        return tuple(powers.clip(1, order).tolist())

    inputs = max(1, int((powers == 1).sum()))
    highest = min(MAX_ORDER, 2 + (_KINKED if graph.has_kinks else _SMOOTH) // inputs)
    order = 1
    while order < highest and count_terms(weights(order + 1), order + 1) <= budget:
        order += 1
    return basis(weights(order), order)
