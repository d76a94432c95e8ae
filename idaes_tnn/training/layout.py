"""Where each column of a table goes in a time-series transformer, and in what units."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from idaes_tnn.graph import Array
from idaes_tnn.labels import split_label, step_labels

ABSENT = -1  # In place of a column: the network is given the channel's mean.
_NOISE = 1e-13  # A column whose relative range is below this is a constant, rounded.


class Examples(NamedTuple):
    """Standardised rows, each part shaped ``(rows, steps, columns)``."""

    past: Any
    features: Any
    targets: Any

    def rows(self, which: Any) -> Examples:
        return Examples(*(part[which] for part in self))


class Layout:
    """Reads ``channel[step]`` labels. Every input is read, and any labels have a layout.

    ``past``, ``targets``, ``controls`` and ``static`` hold a column of the table, or ``ABSENT``,
    for each step and name. The steps that occur in the labels become consecutive tokens.
    """

    def __init__(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.labels = [*inputs, *outputs]
        predicted = by_channel(outputs, len(inputs))
        series = {name: steps for name, steps in predicted.items() if min(steps) >= 1}
        last = max((max(steps) for steps in series.values()), default=0)
        given = {
            name: kept
            for name, steps in by_channel(inputs).items()
            if (kept := {k: c for k, c in steps.items() if k <= (0 if name in series else last)})
            and series
            and (name in series or set(kept) != {0})
        }
        driving = {name: steps for name, steps in given.items() if name not in series}
        every = {0}.union(*series.values(), *given.values())
        future = sorted(k for k in every if k > 0) or [1]
        known = sorted(k for k in every if k <= 0)
        self.constant = len(known) == 1
        # A token holds its own step's controls and the state before: one more state is needed.
        if self.constant or any(known[0] in steps for steps in driving.values()):
            known.insert(0, known[0] - 1)
        self.context, self.horizon = len(known) - 1, len(future)

        self._taken = {*series, *driving}
        placed = {c for steps in (*series.values(), *given.values()) for c in steps.values()}
        loose = [c for c in range(len(self.labels)) if c not in placed]
        self.static = np.array([c for c in loose if c < len(inputs)], dtype=int)
        # An output with no step of its own is a channel, read when every input has been seen.
        for column in loose[len(self.static) :]:
            series[self._unused(self.labels[column])] = {future[-1]: column}
        self.channels, self.control_names = list(series), list(driving)
        self.past = _held([given.get(name, {}) for name in series], known)
        self.controls = _held(list(driving.values()), known[1:] + future)
        self.targets = np.array([[s.get(k, ABSENT) for s in series.values()] for k in future])

        steps = range(1 - self.context, self.horizon + 1)
        every_output = step_labels(self.channels, steps[self.context :])
        found = dict(zip(self.targets.ravel(), every_output))
        self.network_outputs = [found[c] for c in range(len(inputs), len(self.labels))]
        history = step_labels(self.channels, range(0 if self.constant else -self.context, 1))
        moves = step_labels(self.control_names, steps)
        self._taken.update(self.network_outputs, history, moves)
        self.static_names = [self._unused(self.labels[c]) for c in self.static]
        self.network_inputs = history + moves + self.static_names
        self.sources = np.concatenate(
            [self.past.ravel()[-len(history) :], self.controls.ravel(), self.static]
        )
        # The constant feature stands in for the bias that the stock embedding lacks.
        clock = np.maximum(np.array(steps), 0) / self.horizon
        self.time = np.column_stack([np.ones(len(steps)), clock])

    def _unused(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


class Scaling:
    """One mean and spread for each channel, control and static input. A constant's spread is 0."""

    def __init__(self, layout: Layout, table: Array) -> None:
        self.layout = layout
        self.mean, self.spread = np.zeros(table.shape[1]), np.zeros(table.shape[1])
        self.channels = self._pool(table, np.vstack([layout.past, layout.targets]))
        self.controls = self._pool(table, layout.controls)
        self.static = self._pool(table, layout.static[None])

    def _pool(self, table: Array, columns: Array) -> Array:
        """The means and the spreads, ``(2, names)``."""
        found = np.zeros((2, columns.shape[1]))
        for position, group in enumerate(columns.T):
            own = np.unique(group[group != ABSENT])
            values = table[:, own]
            size = np.abs(values).max()
            if np.ptp(values) > _NOISE * size:
                found[:, position] = values.mean(), (values / size).std() * size
            else:
                found[0, position] = values[0, 0]
            self.mean[own], self.spread[own] = found[:, position]
        return found

    def examples(self, table: Array) -> Examples:
        """The features are in the stock order: static inputs, time, controls."""
        layout = self.layout
        # ABSENT picks the column of zeros at the end.
        values = np.pad((table - self.mean) * reciprocal(self.spread), ((0, 0), (0, 1)))
        parts = values[:, None, layout.static], layout.time, values[:, layout.controls]
        shape = len(table), len(layout.time)
        features = np.concatenate([np.broadcast_to(p, (*shape, p.shape[-1])) for p in parts], -1)
        return Examples(values[:, layout.past], features, values[:, layout.targets])


def reciprocal(spread: Array) -> Array:
    """``1 / spread``, and 0 for a constant."""
    return np.divide(1, spread, out=np.zeros(spread.shape), where=spread > 0)


def by_channel(labels: Sequence[str], first: int = 0) -> dict[str, dict[int, int]]:
    """``{channel: {step: column}}`` for the labels that have a step."""
    found: dict[str, dict[int, int]] = {}
    for column, (name, step) in enumerate(map(split_label, labels), first):
        if step is not None:
            found.setdefault(name, {}).setdefault(step, column)
    return found


def _held(channels: list[dict[int, int]], steps: list[int]) -> Array:
    """Columns, ``(steps, channels)``. A gap takes the value before it, and never a future one."""
    found = np.full((len(steps), len(channels)), ABSENT)
    for position, given in enumerate(channels):
        column = given[min(given)] if given and min(given) <= 0 else ABSENT
        for row, step in enumerate(steps):
            found[row, position] = column = given.get(step, column)
    return found
