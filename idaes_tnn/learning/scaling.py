"""Turns a table's rows into what the network is trained on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np

from idaes_tnn.graph import Array
from idaes_tnn.learning.layout import ABSENT, TokenLayout

T = TypeVar("T")

_NOISE = 1e-13  # A column whose relative range is below this is a constant, rounded.


class Examples(NamedTuple, Generic[T]):
    """Standardised rows. Each part but ``weights`` is shaped ``(rows, steps, columns)``."""

    past: T
    features: T
    targets: T
    weights: T


class Rows(NamedTuple):
    """A table's inputs and then its outputs, in the user's units, with a weight for each row."""

    table: Array
    weights: Array

    @classmethod
    def alike(cls, table: Array) -> Rows:
        return cls(table, np.ones(len(table)))

    def take(self, which: Array) -> Rows:
        return Rows(self.table[which], self.weights[which])

    def scaled(self, scaling: Scaling) -> Examples[Array]:
        weights = self.weights / self.weights.max()
        return scaling.examples(self.table, weights / weights.mean())


@dataclass(frozen=True, eq=False)
class Scaling:
    """Each column's mean and spread, shared by all steps of a channel. A constant's spread is 0."""

    layout: TokenLayout
    mean: Array
    spread: Array

    @classmethod
    def of(cls, layout: TokenLayout, table: Array) -> Self:
        mean, spread = np.zeros((2, table.shape[1]))
        channels = np.vstack([layout.past, layout.targets])
        for group in (*layout.static[:, None], *channels.T, *layout.controls.T):
            own = np.unique(group[group != ABSENT])
            values = table[:, own]
            if varies(values.ravel()):
                size = np.abs(values).max()
                mean[own], spread[own] = values.mean(), (values / size).std() * size
            else:
                mean[own] = values[0, 0]
        return cls(layout, mean, spread)

    def examples(self, table: Array, weights: Array | None = None) -> Examples[Array]:
        """``table`` may lack the outputs' columns, which then count as their means."""
        layout, given = self.layout, table.shape[1]
        values = np.zeros((len(table), len(self.mean) + 1))  # ABSENT picks the last column.
        values[:, :given] = (table - self.mean[:given]) * reciprocal(self.spread[:given])
        parts = values[:, layout.past], values[:, layout.features], values[:, layout.targets]
        return Examples(*parts, np.ones(len(table)) if weights is None else weights)

    def of_names(self, columns: Array) -> tuple[Array, Array]:
        """The mean and the spread of each name, from its ``(steps, names)`` of columns."""
        return self.mean[columns.max(axis=0)], self.spread[columns.max(axis=0)]


def varies(table: Array) -> Array:
    """Whether each column is more than a constant."""
    return np.ptp(table, axis=0) > _NOISE * np.abs(table).max(axis=0)


def reciprocal(spread: Array) -> Array:
    """``1 / spread``, and 0 for a constant."""
    return np.divide(1, spread, out=np.zeros(spread.shape), where=spread > 0)
