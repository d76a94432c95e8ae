"""Adds to a network what it still misses near an optimum, as modifier adaptation does.

Gradient descent leaves an error of a tenth of a percent or more at a row that it has seen. So the
residuals are interpolated by a Gaussian process, which is exact at the given centres and trusts a
run less the further it is from them. Every output has the same kernel, so a linear balance that
both the runs and the network obey still holds.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

from idaes_tnn.common.labels import Bounds
from idaes_tnn.graph import Array, Graph, GraphBuilder, Operand, evaluate, inline
from idaes_tnn.surrogate import TransformerSurrogate

_LENGTHS = 0.05 * 2.0 ** np.arange(7)  # Of the kernel, in shares of the inputs' widths.
_FADES = (0.1, 0.3, 1.0)  # A run's noise is (fade * distance / length) ** 3 of the residuals' size.
_JITTER = 1e-11
_SAME = 1e-6  # Centres that are nearer count as one.
_MORE_ROWS = 150  # Beside those that the centres' slopes need.
_KNEE = 1e-4  # Of an output's spread: the width of the bend that keeps it from being negative.


class _Process(NamedTuple):
    """``exp(-|u - places|² / 2) @ weights``, where ``u = (x - origin) / unit``."""

    origin: Array
    unit: Array
    places: Array
    weights: Array

    def written(self, builder: GraphBuilder) -> Operand:
        u = builder.scale(builder.scale(builder.input, 1.0, -self.origin), 1 / self.unit)
        cross = builder.affine(u, self.places, -np.square(self.places).sum(axis=1) / 2)
        exponent = builder.add(cross, builder.sum(builder.elementwise("square", u), -1, -0.5))
        return builder.affine(builder.elementwise("exp", exponent), self.weights.T)

    def tangent(self, builder: GraphBuilder, free: Array) -> Operand:
        """At the origin."""
        terms = np.exp(-np.square(self.places).sum(axis=1) / 2)[:, None] * self.weights
        slopes = terms.T @ self.places / self.unit * free
        return builder.affine(builder.scale(builder.input, 1.0, -self.origin), slopes, terms.sum(0))


def corrected(
    network: TransformerSurrogate,
    table: Array,
    centres: Array,
    width: Array,
    apart: float,
    linear_in: Array | None = None,
) -> Graph:
    """The network's graph, made to pass through the rows of ``table`` that are at the centres.

    Args:
        table: Inputs and then outputs. Of rows nearer than ``apart``, the later one is used.
        linear_in: If given, the correction is only a value and slopes at the first centre, along
            the inputs that this marks. It then adds nothing to the cost of a bound.
    """
    count = network.n_inputs()
    spread = np.where(np.ptp(table[:, count:], axis=0) > 0, table[:, count:].std(axis=0), 1.0)
    x, y = np.hsplit(table[_chosen(table[:, :count] / width, centres / width, apart)], [count])
    floored, knee = np.isin(network.output_labels(), network.nonnegative), _KNEE * spread
    knees = np.maximum(y / knee, _KNEE)
    wanted = np.where(floored, knee * (knees + np.log(-np.expm1(-knees))), y)
    process = _fit(x, wanted - evaluate(network.graph, x), centres, width, spread)

    builder = GraphBuilder(count)
    raw = inline(builder, network.graph, builder.input)
    with builder.scope("correction"):
        term = (
            process.written(builder) if linear_in is None else process.tangent(builder, linear_in)
        )
        total = builder.add(raw, term)
        if floored.any():
            places, knee = np.flatnonzero(floored), knee[floored]
            bent = builder.elementwise(
                "softplus", builder.scale(builder.gather(total, places), 1 / knee)
            )
            both = builder.concatenate([total, builder.scale(bent, knee)], 0)
            order = np.where(
                floored, len(floored) + np.cumsum(floored) - 1, np.arange(len(floored))
            )
            total = builder.gather(both, order)
        return builder.build(total)


def remade(network: TransformerSurrogate, graph: Graph, box: Bounds) -> TransformerSurrogate:
    """With the network's labels, jumps, domains and training state."""
    labels = network.input_labels(), network.output_labels()
    surrogate = TransformerSurrogate(
        graph, *labels, box, jumps=network._jumps, nonnegative=network.nonnegative
    )
    surrogate._regions, surrogate._provenance = dict(network._regions), network._provenance
    return surrogate


def _chosen(points: Array, centres: Array, apart: float) -> list[int]:
    """The rows at the centres, and then those nearest to them that are not too near each other."""
    distances = cdist(centres, points[::-1])
    exact = len(points) - 1 - distances.argmin(axis=1)
    most = len(centres) * (points.shape[1] + 1) + _MORE_ROWS
    others = np.sort(np.argsort(distances.min(axis=0)[::-1])[:most])[::-1]
    chosen: list[int] = []
    for rows, least in ((exact, _SAME), (others, apart)):
        for row in rows:
            if (np.linalg.norm(points[chosen] - points[row], axis=1) > least).all():
                chosen.append(row)
    return chosen


def _fit(x: Array, residuals: Array, centres: Array, width: Array, spread: Array) -> _Process:
    """With the length and the fade that make the residuals most likely."""
    squares = cdist(x / width, x / width, "sqeuclidean")
    away = cdist(x / width, centres / width).min(axis=1)
    telling = abs(residuals).max(axis=0) > 1e-10 * spread

    def trial(length: float, fade: float) -> tuple[float, float, Array]:
        noise = np.diag(_JITTER + (fade * away / length) ** 6)
        factor = cho_factor(np.exp(-squares / (2 * length**2)) + noise)
        weights = cho_solve(factor, residuals)
        variances = (residuals * weights).sum(axis=0)[telling]
        misfit = len(x) * np.log(variances).sum()
        return misfit + 2 * telling.sum() * np.log(factor[0].diagonal()).sum(), length, weights

    _, length, weights = min((trial(*k) for k in product(_LENGTHS, _FADES)), key=lambda t: t[0])
    return _Process(centres[0], length * width, (x - centres[0]) / (length * width), weights)
