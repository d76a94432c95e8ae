"""Where each column of a table goes in a time-series transformer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from idaes_tnn.common.labels import split_label, step_labels
from idaes_tnn.graph import Array

ABSENT = -1  # In place of a column: the network is given the channel's mean.


class TokenLayout:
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
        unplaced = [c for c in range(len(self.labels)) if c not in placed]
        self.static = np.array([c for c in unplaced if c < len(inputs)], dtype=int)
        # An output with no step of its own is a channel, read when every input has been seen.
        for column in unplaced[len(self.static) :]:
            name = self.labels[column].replace("[", "_").replace("]", "")
            series[self._unused(name)] = {future[-1]: column}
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
