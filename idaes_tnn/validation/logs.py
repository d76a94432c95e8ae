"""Finds the log that a table's rows are windows of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from idaes_tnn.graph import Array
from idaes_tnn.learning.layout import by_channel

_PROBED = 200  # Pairs of rows that show the stride.
_LEAST = 5  # windows


class Steps:
    """The labels by channel and step, as columns of a table of the inputs and then the outputs."""

    def __init__(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.given, self.every = by_channel(inputs), by_channel([*inputs, *outputs])
        # Brackets that start from 0, as in y[0], only number things.
        predicted = by_channel(outputs, len(inputs))
        self.forecast = {name: own for name, own in predicted.items() if min(own) >= 1}
        self.states = {
            name: own
            for name, own in self.given.items()
            if name in self.forecast and max(own) < min(self.forecast[name])
        }
        self.controls = {name: own for name, own in self.given.items() if name not in predicted}
        self.horizon = max(map(max, self.forecast.values()), default=0)
        self.span = max((max(own) - min(own) for own in self.every.values()), default=0)

    def shared(self, shift: int) -> tuple[Array, Array]:
        """The columns of a window, and of one ``shift`` steps later, that hold the same samples."""
        channels = [self.every[name] for name in self.states or self.every]
        pairs = [(own[k + shift], own[k]) for own in channels for k in own if k + shift in own]
        early, late = np.array(pairs, dtype=int).reshape(-1, 2).T
        return early, late

    def hops(self) -> list[int]:
        """The shifts, ascending, at which a window and its forecast give a later one's history."""
        tried = {k - max(own) for name, own in self.states.items() for k in self.forecast[name]}
        return [
            hop
            for hop in sorted(tried)
            if all(k + hop in self.every[name] for name, own in self.states.items() for k in own)
        ]


@dataclass(frozen=True, eq=False)
class Log:
    """A table's windows in the order of time. Each array has an entry for each window."""

    rows: Array  # Its place in the table.
    runs: Array
    positions: Array  # Of its step 0, in its run.
    line: Array  # The same on one axis, where windows that are not joined are over a span apart.
    span: int

    @property
    def stride(self) -> int:
        values, counts = np.unique(np.diff(self.line), return_counts=True)
        return int(values[counts.argmax()])

    @property
    def gaps(self) -> int:
        """How often samples are missing between two windows, or another run starts."""
        return int((np.diff(self.line) > max(self.span + 1, self.stride)).sum())

    def later(self, shift: int) -> Array:
        """For each window, the one that starts ``shift`` steps after it, or -1."""
        found = np.searchsorted(self.line, self.line + shift).clip(max=len(self.line) - 1)
        return np.where(self.line[found] == self.line + shift, found, -1)

    def folds(self, count: int) -> Iterator[tuple[Array, Array]]:
        """The table's rows to fit and to hold out: each unbroken part, and none that overlap it."""
        near = -(-self.span // int(np.diff(self.line).min()))
        for part in np.array_split(np.arange(len(self.rows)), count):
            apart = np.r_[: max(part[0] - near, 0), part[-1] + 1 + near : len(self.rows)]
            yield self.rows[apart], self.rows[part]

    def between(self, table: Array, steps: Steps, shift: int) -> Array:
        """The windows ``shift`` steps after the table's own, where it lacks them but spans them."""
        moves, found = np.diff(self.line), [table[:0]]
        for move in np.unique(moves[(moves > shift) & (moves <= self.span)]).tolist():
            source = np.arange(table.shape[1])
            for own in steps.every.values():
                for k, column in own.items():
                    other = own.get(k + shift - move, np.inf) + table.shape[1]
                    source[column] = min(own.get(k + shift, other), 2 * table.shape[1])
            if source.max() < 2 * table.shape[1]:
                at = np.flatnonzero(moves == move)[:_PROBED]
                found.append(np.hstack([table[self.rows[at]], table[self.rows[at + 1]]])[:, source])
        return np.vstack(found)


def find_log(data: pd.DataFrame, steps: Steps) -> Log | None:
    """The log, if most rows continue the one before. ``data`` has the inputs, then the outputs.

    The index gives the order, and the values must bear it out: windows that disagree about a
    sample are never joined.
    """
    if not steps.forecast or len(data) < _LEAST:
        return None
    table, index = data.to_numpy(), data.index
    if index.nlevels == 2 and _whole(index.get_level_values(1)):
        runs, positions = (index.get_level_values(k).to_numpy() for k in (0, 1))
        codes = pd.factorize(runs, sort=True)[0]
        # Two logs that were concatenated can repeat an index, and must not be shuffled together.
        rows = np.lexsort((positions, codes)) if index.is_unique else np.arange(len(data))
        runs, positions = runs[rows], positions[rows].astype(int)
        moves = np.diff(positions)
        joined = (np.diff(codes[rows]) == 0) & (moves > 0)
        for move in np.unique(moves[joined & (moves <= steps.span)]).tolist():
            at = np.flatnonzero(joined & (moves == move))
            joined[at] = _agree(table, rows[at], rows[at + 1], steps, move)
        return _log(rows, runs, positions, joined, steps)
    if not steps.states:
        return None
    orders = [np.arange(len(data))]
    if index.dtype.kind in "iufmM" and not index.is_monotonic_increasing:
        orders.insert(0, np.argsort(index.to_numpy(), kind="stable"))
    return next(filter(None, (_by_value(table, rows, steps) for rows in orders)), None)


def _whole(values: pd.Index) -> bool:
    return values.dtype.kind in "iuf" and bool((values.to_numpy(float) % 1 == 0).all())


def _by_value(table: Array, rows: Array, steps: Steps) -> Log | None:
    """With no positions, the stride is the shift at which most neighbours share their samples."""
    at = np.unique(np.linspace(0, len(rows) - 2, _PROBED).astype(int))
    early, late = rows[at], rows[at + 1]
    moving = (table[early] != table[late])[:, steps.shared(0)[0]].any(axis=1)
    shifts = {a - b for name in steps.states for a in steps.every[name] for b in steps.states[name]}
    counts = {
        shift: _agree(table, early[moving], late[moving], steps, shift).sum()
        for shift in sorted(shifts)
        if shift > 0
    }
    stride = max(counts, key=counts.__getitem__)
    if 2 * counts[stride] <= moving.sum():
        return None
    joined = _agree(table, rows[:-1], rows[1:], steps, stride)
    runs = np.append(0, np.cumsum(~joined))
    positions = stride * (np.arange(len(rows)) - np.searchsorted(runs, runs))
    return _log(rows, runs, positions, joined, steps)


def _agree(table: Array, early: Array, late: Array, steps: Steps, shift: int) -> Array:
    first, second = steps.shared(shift)
    return (table[np.ix_(early, first)] == table[np.ix_(late, second)]).all(axis=1)


def _log(rows: Array, runs: Array, positions: Array, joined: Array, steps: Steps) -> Log | None:
    if 2 * joined.sum() < len(rows):
        return None
    moves = np.diff(positions)
    apart = 2 * (steps.span + steps.horizon) + 64 * int(np.median(moves[joined]))
    line = np.append(0, np.cumsum(np.where(joined, moves, apart)))
    return Log(rows, runs, positions, line, steps.span)
