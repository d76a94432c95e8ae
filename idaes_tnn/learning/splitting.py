"""Holds rows out of training, so that no held-out window overlaps a training window."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csgraph, csr_array

from idaes_tnn.graph import Array
from idaes_tnn.learning.layout import by_channel

# A shift, and each row's key from that many steps in and up to that many steps from its end.
# Row j starts ``shift`` steps after row i where the first key of i is the second key of j.
Overlap = tuple[int, Array, Array]
_LONG = 0.02  # The share of a table's rows that makes a run long.


class Windows:
    """How a table's rows overlap. That is read from the values, so they may be in any order."""

    def __init__(
        self, table: Array, labels: Sequence[str], n_inputs: int, index: pd.Index | None = None
    ) -> None:
        self._overlaps = list(_overlaps(table, labels, n_inputs))
        self._span = self._overlaps[-1][0]
        self._run, self._position = chain, place = _chains(self._overlaps, len(table))
        self._line = chain * (np.ptp(place) + self._span + 1) + place
        if self._span and index is not None and index.nlevels == 2:
            levels = (index.get_level_values(k) for k in (0, 1))
            self._run, self._position = (pd.factorize(level, sort=True)[0] for level in levels)

    @property
    def is_log(self) -> bool:
        """Whether most rows are windows of a few long runs, which visit few operating points."""
        sizes = np.bincount(self._run)
        return bool(self._span and np.median(sizes[self._run]) > max(_LONG * len(self._run), 4))

    def split(self, share: float, seed: int) -> tuple[Array, Array]:
        """The positions of the training rows and of the held-out rows.

        Whole runs are held out at random, and then the end of one run. Rows that overlap a held-out
        row are in neither part.
        """
        order = self._order(seed)
        kept, held = self._apart(order[-max(1, round(share * len(order))) :])
        if not len(kept):
            raise ValueError(
                f"Of the {len(order)} rows, none is left to train on once some are held out and "
                "those that overlap or repeat them are dropped. Give more rows, shorter windows or "
                "a validation_dataframe."
            )
        return kept, held

    def folds(self, count: int, seed: int) -> list[tuple[Array, Array]]:
        """Splits that each hold out another unbroken part, where that leaves rows on both sides."""
        splits = (self._apart(p) for p in np.array_split(self._order(seed), count) if len(p))
        return [(kept, held) for kept, held in splits if len(kept)]

    @property
    def overlap(self) -> float:
        """How many rows a typical window overlaps on one side, itself included."""
        line = np.unique(self._line)
        return float(np.mean(np.searchsorted(line, line + self._span, "right") - range(len(line))))

    def interleaved(self, share: float) -> tuple[Array, Array]:
        """Two parts that take turns along a log, each in order. The first has at most ``share``.

        Rows that overlap the second part are in neither.
        """
        order = self._order(seed=0)
        turns = np.array_split(order, int(np.clip(share * len(order) / (8 * self.overlap), 1, 10)))
        second = np.concatenate([turn[round(share * len(turn)) :] for turn in turns])
        return order[np.isin(order, self._apart(second)[0])], second

    def _order(self, seed: int) -> Array:
        """Run by run. A run's own first row decides its place, which it keeps as a table grows."""
        run, ordered = self._run, np.lexsort((self._position, self._run))
        keys = self._overlaps[0][1][ordered[np.unique(run[ordered], return_index=True)[1]]]
        rank = pd.util.hash_array(keys + pd.util.hash_array(np.array([str(seed)], dtype=object)))
        return np.lexsort((self._position, run, rank[run]))

    def _apart(self, held: Array) -> tuple[Array, Array]:
        line, span, taken = self._line, self._span, np.sort(self._line[held])
        near = np.searchsorted(taken, line - span) < np.searchsorted(taken, line + span, "right")
        # A steady state can be chained in more than one way, so long overlaps count anywhere.
        for shift, late, early in self._overlaps:
            if 2 * shift <= span:
                near |= np.isin(late, early[held]) | np.isin(early, late[held])
        return np.flatnonzero(~near), np.sort(held)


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
