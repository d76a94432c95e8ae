"""Turns a table's rows into what the network is trained on, and its forecasts back."""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from idaes_tnn.graph import Array
from idaes_tnn.training.layout import ABSENT, TokenLayout

T = TypeVar("T")

_NOISE = 1e-13  # A column whose relative range is below this is a constant, rounded.
_SLOW = 0.5  # A slow channel moves by less than this share of its spread within a row.
# The stock "std" scaler tells the network a history's level as log(1 + |level|). Lifting every
# level by many standard deviations makes that smooth and nearly linear.
_LEVEL_SHIFT = 50.0
MINIMUM_SCALE = 1.0  # Added to the variance by that scaler. So large, it does little but centre.


class Examples(NamedTuple, Generic[T]):
    """Scaled rows, each part shaped ``(rows, steps, columns)``."""

    past: T
    features: T
    targets: T


class Scaling:
    """One mean and spread for each channel, control and static input. A constant's spread is 0.

    Where most channels are slow, as in a plant log, each row is also ``centred`` on its own
    history, so that the network learns changes. ``change`` is then their size, and otherwise 1.
    """

    def __init__(self, layout: TokenLayout, table: Array) -> None:
        self.layout = layout
        self.mean, self.spread = np.zeros(table.shape[1]), np.zeros(table.shape[1])
        self.channels = self._pool(table, np.vstack([layout.past, layout.targets]))
        self.controls = self._pool(table, layout.controls)
        self.static = self._pool(table, layout.static[None])

        values, known = self._standardised(table), layout.targets != ABSENT
        varying = self.channels[1] > 0
        self.centred = True
        level, scale = self._level(values)
        squares = ((values[:, layout.targets] - level) / scale) ** 2
        change = np.sqrt((squares.mean(axis=0) * known).sum(axis=0) / known.sum(axis=0))
        states = varying & (layout.past[-1] != ABSENT)
        self.centred = bool(states.any() and np.median(change[states]) < _SLOW)
        self.change = np.where(change > 1e-9, change, 0.0) if self.centred else varying * 1.0

    def examples(self, table: Array) -> Examples[Array]:
        """The features are in the stock order: static inputs, levels, time, controls."""
        layout, values = self.layout, self._standardised(table)
        level, scale = self._level(values)
        told = np.log1p(np.abs(level + _LEVEL_SHIFT)) if self.centred else level[..., :0]
        parts = values[:, None, layout.static], told, layout.time, values[:, layout.controls]
        shape = len(table), len(layout.time)
        features = np.concatenate([np.broadcast_to(p, (*shape, p.shape[-1])) for p in parts], -1)
        levels = features[..., len(layout.static) :][..., : told.shape[-1]]
        levels[:] = (levels - self._level_statistics[0]) * reciprocal(self._level_statistics[1])
        past, targets = (
            (values[:, columns] - level) / scale * reciprocal(self.change)
            for columns in (layout.past, layout.targets)
        )
        return Examples(past, features, targets)

    def forecast(self, table: Array, scaled: Array) -> Array:
        """In the user's units, from what the network gives for these rows."""
        level, scale = self._level(self._standardised(table))
        return (scaled * self.change * scale + level) * self.channels[1] + self.channels[0]

    @property
    def features(self) -> Array:
        """The mean and spread of each feature as the stock model is given it, ``(2, features)``."""
        time = np.repeat([[0.0], [1.0]], self.layout.time.shape[1], axis=1)
        return np.hstack([self.static, self._level_statistics, time, self.controls])

    @property
    def offset_and_factor(self) -> tuple[Array, Array]:
        """The stock model reads ``(value - offset) / factor`` of each channel."""
        mean, spread = self.channels
        factor = np.where(spread > 0, spread, np.where(mean == 0, 1.0, np.abs(mean)))
        return mean - self.centred * _LEVEL_SHIFT * factor, factor

    @property
    def _level_statistics(self) -> Array:
        spread = (self.channels[1] > 0) / (1 + _LEVEL_SHIFT)
        both = np.stack([np.full(spread.shape, np.log1p(_LEVEL_SHIFT)), spread])
        return both if self.centred else both[:, :0]

    def _standardised(self, table: Array) -> Array:
        """With a column of zeros at the end, which ``ABSENT`` picks."""
        return np.pad((table - self.mean) * reciprocal(self.spread), ((0, 0), (0, 1)))

    def _level(self, values: Array) -> tuple[Array, Array]:
        """The stock scaler's ``loc`` and ``scale``, each ``(rows, 1, channels)``."""
        context = values[:, self.layout.past[1:]] * self.centred
        variance = context.var(axis=1, keepdims=True)
        return context.mean(axis=1, keepdims=True), np.sqrt(variance + MINIMUM_SCALE)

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


def reciprocal(spread: Array) -> Array:
    """``1 / spread``, and 0 for a constant."""
    return np.divide(1, spread, out=np.zeros(spread.shape), where=spread > 0)
