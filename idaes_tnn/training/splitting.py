"""Holds rows out of training, so that no held-out window overlaps a training window."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csgraph, csr_array

from idaes_tnn.graph import Array
from idaes_tnn.training.layout import by_channel

# A shift, and each row's key from that many steps in and up to that many steps from its end.
# Row j starts ``shift`` steps after row i where the first key of i is the second key of j.
Overlap = tuple[int, Array, Array]


def split(
    table: Array, labels: Sequence[str], n_inputs: int, index: pd.Index, share: float, seed: int
) -> tuple[Array, Array]:
    """The positions of the training rows and of the held-out rows.

    Whole runs are held out at random, and then the end of one run. Rows that overlap a held-out
    row are in neither part. Overlap is read from the values, so the rows may be in any order.
    """
    overlaps = list(_overlaps(table, labels, n_inputs))
    span = overlaps[-1][0]
    chain, place = _chains(overlaps, len(table))
    run, position = chain, place
    if span and index.nlevels == 2:
        run, position = (pd.factorize(index.get_level_values(k), sort=True)[0] for k in (0, 1))
    rank = np.random.default_rng(seed).permutation(run.max() + 1)[run]
    held = np.sort(np.lexsort((position, rank))[-max(1, round(share * len(table))) :])

    line = chain * (np.ptp(place) + span + 1) + place
    taken = np.sort(line[held])
    near = np.searchsorted(taken, line - span) < np.searchsorted(taken, line + span, "right")
    # A steady state can be chained in more than one way, so long overlaps count wherever they are.
    for shift, late, early in overlaps:
        if 2 * shift <= span:
            near |= np.isin(late, early[held]) | np.isin(early, late[held])
    if near.all():
        raise ValueError(
            f"Of the {len(table)} rows, none is left to train on once some are held out and those "
            "that overlap or repeat them are dropped. Give more rows, shorter windows or a "
            "validation_dataframe."
        )
    return np.flatnonzero(~near), held


def _overlaps(table: Array, labels: Sequence[str], n_inputs: int) -> Iterator[Overlap]:
    """For each shift at which two windows would share an output's value, shortest first."""
    hashes = pd.util.hash_array(table.ravel() + 0.0).reshape(table.shape)

    def keys(columns: Array) -> Array:
        weights = pd.util.hash_array(np.arange(len(columns))) | np.uint64(1)
        return hashes[:, columns] @ weights

    whole = keys(np.arange(len(labels)))
    yield 0, whole, whole
    channels = by_channel(labels).values()
    # Only a channel that is both known and predicted can come from a sliding window.
    states = [s for s in channels if min(s.values()) < n_inputs <= max(s.values())]
    for shift in sorted({a - b for steps in states for a in steps for b in steps if a > b}):
        pairs = [(s[k + shift], s[k]) for s in channels for k in s if k + shift in s]
        late, early = np.array(pairs).T
        yield shift, keys(late), keys(early)


def _chains(overlaps: list[Overlap], count: int) -> tuple[Array, Array]:
    """Each row's chain of overlapping windows, and its step there. Long overlaps decide first."""
    links = []
    for shift, late, early in overlaps:
        for own, other, move in ((late, early, shift), (early, late, -shift)):
            values, first = np.unique(other, return_index=True)
            found = np.searchsorted(values, own).clip(max=len(values) - 1)
            rows = np.flatnonzero(values[found] == own)
            links.append(np.stack([rows, first[found[rows]], np.full(len(rows), move)]))
    start, end, moves = np.hstack(links)
    pairs, shortest = np.unique(start * count + end, return_index=True)
    ends = np.array(divmod(pairs, count), dtype=np.int32)  # Older SciPy refuses wider indices.
    costs = csr_array((np.abs(moves[shortest]) + 1.0, tuple(ends)), (count, count))
    forest = csgraph.minimum_spanning_tree(costs).tocoo()
    chain = csgraph.connected_components(forest, directed=False)[1]
    used = moves[shortest][np.searchsorted(pairs, forest.row.astype(int) * count + forest.col)]
    neighbours: list[list[tuple[int, int]]] = [[] for _ in range(count)]
    for a, b, move in zip(forest.row.tolist(), forest.col.tolist(), used.tolist()):
        neighbours[a].append((b, move))
        neighbours[b].append((a, -move))
    place = np.zeros(count, dtype=int)
    waiting = [(row, row) for row in np.unique(chain, return_index=True)[1]]
    for row, parent in waiting:
        for other_row, move in neighbours[row]:
            if other_row != parent:
                place[other_row] = place[row] + move
                waiting.append((other_row, row))
    return chain.astype(int), place
