"""Where each column of a table goes in a time-series transformer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from idaes_tnn.common.labels import split_label, step_labels
from idaes_tnn.graph import Array

ABSENT = -1  # In place of a column: the network is given the channel's mean.


class TokenLayout:
    """Reads ``channel[step]`` labels. Every input is read, and any labels have a layout.

    The steps that occur in the labels become consecutive tokens: the encoder's is step 0, and the
    decoder's are the rest. A token reads the ``lags`` states before it, and its ``features``.

    ``past``, ``targets``, ``controls``, ``static`` and ``features`` hold a column of the table, or
    ``ABSENT``, for each step and name. A ``flat`` layout is one token, whose channels are the
    outputs. In it an output may depend on an input only if its entry in ``stages`` is no less.
    """

    def __init__(
        self, inputs: Sequence[str], outputs: Sequence[str], flat: bool = False, steps: bool = True
    ) -> None:
        """Without ``steps``, the numbers in the labels mean nothing."""
        self.labels, self.n_inputs, self.steps = [*inputs, *outputs], len(inputs), steps
        self.stages = np.zeros(len(self.labels), dtype=int)
        if flat and steps:
            self.stages = TokenLayout(inputs, outputs).first_tokens()
        predicted = by_channel(outputs, len(inputs)) if steps and not flat else {}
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
        oldest = min((min(given[name]) for name in given if name in series), default=0)
        history = known[known.index(oldest) :]
        self.lags, self.horizon = len(history), len(future)

        self._taken = {*series, *driving}
        placed = {c for steps in (*series.values(), *given.values()) for c in steps.values()}
        unplaced = [c for c in range(len(self.labels)) if c not in placed]
        self.static = np.array([c for c in unplaced if c < len(inputs)], dtype=int)
        # An output with no step of its own is a channel, read when every input has been seen.
        for column in unplaced[len(self.static) :]:
            name = self.labels[column].replace("[", "_").replace("]", "")
            series[self._unused(name)] = {future[-1]: column}
        self.channels = list(series)
        # The encoder's token reads one state further back, where the oldest is repeated.
        self.past = _held([given.get(name, {}) for name in series], [oldest, *history])
        self.targets = np.array([[s.get(k, ABSENT) for s in series.values()] for k in future])
        self.complete = bool((self.targets != ABSENT).all())
        if not self.complete:  # No data teach a step to pass the history on, so each reads it.
            self.static = np.append(self.static, np.unique(self.past[self.past != ABSENT]))

        self.controls = _held(list(driving.values()), known + future)
        tokens = len(known) - 1 + np.arange(1 + self.horizon)
        columns, self.control_names = [np.tile(self.static, (len(tokens), 1))], []
        for position, (name, own) in enumerate(driving.items()):
            # Where no state carries a control's effect from step to step, its older values do.
            first = (known + future).index(min(own))
            lags = np.arange(max(0, tokens[1 if self.complete else -1] - first) + 1)
            columns.append(self.controls[np.maximum(tokens[:, None] - lags, 0), position])
            self.control_names += [name, *(self._unused(f"{name}_lag{k}") for k in lags[1:])]
        self.features = np.hstack(columns)

        # What the stock model calls them.
        every_output = step_labels(self.channels, range(1, self.horizon + 1))
        found = dict(zip(self.targets.ravel(), every_output))
        self.network_outputs = [found[c] for c in range(len(inputs), len(self.labels))]
        states = step_labels(self.channels, range(0 if self.lags == 1 else -self.lags, 1))
        moves = step_labels(self.control_names, range(self.horizon + 1))
        self._taken.update(self.network_outputs, states, moves)
        self.static_names = [self._unused(self.labels[c]) for c in self.static]
        self.network_inputs = states + moves + self.static_names
        lagged = self.features[:, len(self.static) :].ravel()
        self.sources = np.concatenate([self.past.ravel()[-len(states) :], lagged, self.static])

    @property
    def output_positions(self) -> Array:
        """Where each output is in a flattened ``(horizon, channels)`` forecast."""
        return np.argsort(self.targets.ravel())[self.n_inputs - len(self.labels) :]

    def first_tokens(self) -> Array:
        """For each column, the first of the decoder's tokens that reads or forecasts it, from 0."""
        found = np.zeros(len(self.labels) + 1, dtype=int)
        for token in reversed(range(self.horizon)):
            found[np.append(self.features[token + 1], self.targets[token])] = token
        return found[:-1]

    @property
    def reach(self) -> Array:
        """Whether each of a token's lagged states and features may move each channel."""
        reads = self.lags * len(self.channels) + self.features.shape[1]
        given = np.pad(self.stages[self.features[0]], (reads - self.features.shape[1], 0))
        return given[:, None] <= self.stages[self.targets[-1]] * (self.targets[-1] != ABSENT)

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
