"""The linear algebra of balances: their solutions, and the limits that signs put on those."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np

from idaes_tnn.graph import Array

_ROUNDING = 1e-13
_MOST_LIMITS = 500


class Solutions(NamedTuple):
    """``y = directions @ y[free] + particular @ v`` solves ``matrix @ y == sources @ v``.

    That holds wherever ``leftover @ v == 0``. The free entries are in order of rising scale.
    """

    free: list[int]
    directions: Array
    particular: Array
    leftover: Array


def solutions(matrix: Array, sources: Array, scales: Array) -> Solutions:
    """By Gauss-Jordan elimination, which solves for the entries of greatest scale.

    What cancels is made exactly 0, so an inert is its input, and a trace stays apart from the bulk.
    """
    count = len(scales)
    table = np.hstack([matrix, sources])
    table /= (abs(matrix) * scales).max(axis=1, keepdims=True)
    sizes, pivots = abs(table), np.full(len(table), -1)
    while (candidates := abs(table[:, :count]) * scales * (pivots < 0)[:, None]).any():
        row, column = divmod(int(candidates.argmax()), count)
        sizes[row] /= abs(table[row, column])
        table[row] /= table[row, column]
        factors = table[:, column] * (np.arange(len(table)) != row)
        sizes += np.outer(abs(factors), abs(table[row]))
        table = _without_noise(table - np.outer(factors, table[row]), sizes)
        pivots[row] = column
    solved = pivots >= 0
    free = [k for k in np.argsort(scales, kind="stable").tolist() if k not in pivots]
    directions, particular = np.eye(count)[:, free], np.zeros((count, sources.shape[1]))
    directions[pivots[solved]] = -table[solved][:, free]
    particular[pivots[solved]] = table[solved, count:]
    return Solutions(free, directions, particular, table[~solved, count:])


def limits(directions: Array, marked: Array) -> tuple[list[tuple[Array, Array]], Array]:
    """How far ``y`` may go along each direction, for the later ones to make ``y[marked] >= 0``.

    This is Fourier-Motzkin elimination. Each direction gets ``(lower, upper)``, and the steps
    ``t`` that serve are exactly those with ``-lower @ y <= t <= upper @ y``. A row of either is a
    positive combination of marked entries that no later direction changes.

    Also returns the combinations that no direction changes. If none of them is negative, the first
    direction has such a step, and any such step leaves one for the next.
    """
    count = len(directions)
    rows, found = np.hstack([np.eye(count), directions])[marked], []
    for column in reversed(range(count, rows.shape[1])):
        slopes = rows[:, column]
        lower, upper = (rows[side] / abs(slopes[side, None]) for side in (slopes > 0, slopes < 0))
        found.append((lower[:, :count], upper[:, :count]))
        supports = rows[:, :count] > 0
        kept = list(rows[slopes == 0])
        for a, b in product(lower, upper):
            # The sum is implied by other rows if a third one has no entry beyond these two's.
            if (supports <= (a + b)[:count].astype(bool)).all(axis=1).sum() == 2:
                kept.append(_without_noise(a + b, abs(a) + abs(b)))
            if len(kept) > _MOST_LIMITS:
                raise ValueError(
                    f"These balances put more than {_MOST_LIMITS} limits on the flows. Lump some "
                    "components, or pass nonnegative=False to close the balances alone."
                )
        rows = np.reshape(kept, (-1, rows.shape[1]))
    return found[::-1], rows[:, :count]


def _without_noise(sums: Array, sizes: Array) -> Array:
    return np.where(abs(sums) > _ROUNDING * sizes, sums, 0.0)
