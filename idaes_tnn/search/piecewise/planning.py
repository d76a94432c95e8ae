"""Orders a problem's networks and equalities, so that each value follows from earlier ones."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import TINY
from idaes_tnn.search.piecewise.flattening import count_units, flatten
from idaes_tnn.search.problem import Problem

_MOST_UNITS = 2048
_MOST_ROWS = 400  # of the model, and of its envelopes: each leaf's LP holds them in a dense matrix
_MOST_COLUMNS = 1500
_ENVELOPES = 4  # rows that count for each product or function


class Block(NamedTuple):
    """Rows, each of ``lengths`` entries, whose sums are the values ``targets``."""

    targets: Array
    lengths: Array
    sources: Array
    weights: Array
    magnitudes: Array


class Plan(NamedTuple):
    """Values are numbered: the problem's columns, 1, 0, the networks' own, and then the ``rows``.

    A network's own are its units and a spare for each output. A unit's value is its argument, and
    what reads it gets the ReLU of that. A column that is no target is free.
    """

    blocks: list[Block]
    own: Array
    units: Array
    rows: Array  # those of the problem that define no column
    roundings: int


def is_piecewise_linear(problem: Problem) -> bool:
    """Whether every network is, and the problem is small enough for dense matrices."""
    counts = [count_units(network.graph) for network in problem.networks]
    terms = problem.products.shape[1] + sum(len(x.results) for x in problem.terms)
    return (
        None not in counts
        and 0 < sum(filter(None, counts)) <= _MOST_UNITS
        and len(problem.row_lower) + _ENVELOPES * terms <= _MOST_ROWS
        and len(problem.lower) <= _MOST_COLUMNS
    )


def plan(problem: Problem) -> Plan:
    one, networks = len(problem.lower), problem.networks
    flats = [flatten(n.graph, count_units(n.graph) or 0) for n in networks]
    firsts = one + 2 + np.cumsum([0, *(flat.weights.shape[0] for flat in flats)])
    units = [first + np.arange(flat.units) for first, flat in zip(firsts, flats)]
    known, left, blocks = problem.lower == problem.upper, list(range(len(networks))), []
    outputs, pattern = np.zeros(one, dtype=bool), problem.matrix.toarray() != 0
    outputs[np.concatenate([network.outputs for network in networks])] = True
    unused, equal = np.ones(len(pattern), dtype=bool), problem.row_lower == problem.row_upper
    results = np.concatenate([problem.products[0], *(terms.results for terms in problem.terms)])
    last = [results, ~problem.auxiliary]  # what becomes free once the networks are done

    def define() -> bool:
        """Solve each equality that has one unknown, unless a network gives that."""
        single = unused & equal & (pattern[:, ~known].sum(axis=1) == 1)
        for row in np.flatnonzero(single & ~pattern[:, ~known & outputs].any(axis=1)):
            entries = problem.matrix[[row]]
            pivot = ~known[entries.indices] & (entries.data != 0)
            if pivot.any():
                with np.errstate(all="ignore"):
                    weights = np.append(-entries.data[~pivot], problem.row_lower[row])
                    weights /= entries.data[pivot]
                sources, target = np.append(entries.indices[~pivot], one), entries.indices[pivot]
                sizes = np.maximum(abs(weights), TINY)
                blocks.append(Block(target, np.array([len(sources)]), sources, weights, sizes))
                known[target], unused[row] = True, False
        return bool((single & ~unused).any())

    while left or last:
        if not left:
            known[last.pop(0)] = True
        else:
            waits = problem.feeds[np.ix_(left, left)].sum(axis=0)
            k = left.pop(int(waits.argmin()))
            network, flat, targets = networks[k], flats[k], np.arange(firsts[k], firsts[k + 1])
            known[network.inputs], ties = True, []
            for j, column in enumerate(network.outputs, flat.units):
                if known[column]:  # As in a recycle, it can only be required to equal the spare.
                    ties.append(([one + 1], [2], [targets[j], column], [1.0, -1.0], [1.0, 1.0]))
                else:
                    targets[j], known[column] = column, True
            sources = np.concatenate([[one], network.inputs, units[k]])[flat.weights.indices]
            entries = np.diff(flat.weights.indptr), sources, flat.weights.data, flat.magnitudes.data
            blocks += [Block(targets, *entries), *(Block(*map(np.array, tie)) for tie in ties)]
        while define():
            pass
    rows = np.flatnonzero(unused)
    blocks.append(as_block(problem.matrix[rows], firsts[-1]))
    own, roundings = np.arange(firsts[0], firsts[-1]), max(flat.roundings for flat in flats)
    return Plan(blocks, own, np.concatenate(units), rows, roundings)


def as_block(rows: csr_array, first: int) -> Block:
    """Rows over the problem's columns, as the values from ``first`` on."""
    targets = first + np.arange(rows.shape[0])
    return Block(targets, np.diff(rows.indptr), rows.indices, rows.data, abs(rows.data))
