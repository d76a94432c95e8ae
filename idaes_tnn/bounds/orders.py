"""Chooses the terms for a batch of boxes. Any choice is sound; a poor one is slow."""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds.basis import MAX_ORDER, Basis, basis, count_terms
from idaes_tnn.graph import Array, Graph

DECAY = 0.2  # About how each degree compares with the one before, on a box that is just bounded.
NONLINEAR = ("layer_norm", "elementwise", "softmax", "multiply", "max")
# A first box is either settled by few terms or too wide for many, so it gets the smaller budget.
_FEW_TERMS, _MANY_TERMS = 160, 500
# Past an order of 2 + this / inputs, a box costs more than it gains in volume. The error at a kink
# falls only slowly with the order.
_SMOOTH, _KINKED = 18, 12
# With many inputs a quadratic's remainder falls too slowly, so a smooth network gets cubics if they
# are affordable: at most this many terms, and this many times the entries of its nonlinear nodes.
_CUBIC_TERMS, _CUBIC_WORK = 2_400, 1_000_000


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
    if order == 2 and sensitivity is not None and not graph.has_kinks:
        terms = count_terms(weights(3), 3)
        entries = sum(node.size for node in graph.nodes if node.op in NONLINEAR)
        order += terms <= _CUBIC_TERMS and terms * entries <= _CUBIC_WORK
    return basis(weights(order), order)
