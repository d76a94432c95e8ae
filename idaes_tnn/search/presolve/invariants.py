"""Finds the sums of a network's outputs that are linear in its inputs, as element balances are.

No bound rests on this. Such a sum becomes one more output, whose remainder is then tiny.
"""

from __future__ import annotations

from fractions import Fraction

import numpy as np
from scipy.linalg import qr

from idaes_tnn.graph import Array, Graph, evaluate

_MOST_PORTS = 200
_EXACT = 1e-10  # of an output's size
_DENOMINATOR = 10**4


def invariants(graph: Graph, lower: Array, upper: Array) -> list[tuple[float, ...]]:
    """Each sum's weights, of which at least two are nonzero."""
    count = graph.n_inputs + graph.n_outputs
    if graph.n_outputs < 2 or count > _MOST_PORTS or not np.isfinite(upper - lower).all():
        return []
    shares = np.random.default_rng(0).random((2 * count + 8, graph.n_inputs))
    with np.errstate(all="ignore"):
        values = evaluate(graph, lower + shares * (upper - lower))
    if not np.isfinite(values).all():
        return []
    sizes = abs(values).max(axis=0) + 1e-300
    linear = np.column_stack([shares, np.ones(len(shares))])
    curved = values / sizes - linear @ np.linalg.lstsq(linear, values / sizes)[0]
    _, triangle, order = qr(curved, mode="economic", pivoting=True)
    rank = int((abs(triangle.diagonal()) > _EXACT).sum())
    found, basis = [], order[:rank]
    for output in order[rank:]:
        weights = np.eye(len(sizes))[output]
        fit = np.linalg.lstsq(curved[:, basis], curved[:, output])[0]
        weights[basis] = -np.where(abs(fit) > 1e-7, fit, 0.0) * sizes[output] / sizes[basis]
        if np.count_nonzero(weights) > 1:
            found.append(tuple(map(_tidied, weights)))
    return found


def _tidied(weight: float) -> float:
    """The same on any machine, which a checkpoint needs."""
    simple = float(Fraction(weight).limit_denominator(_DENOMINATOR))
    return simple if abs(simple - weight) <= 1e-9 * abs(weight) else float(f"{weight:.9g}")
