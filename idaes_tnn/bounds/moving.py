"""Rules for the operations that only move entries."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from idaes_tnn.bounds import ellipsoids
from idaes_tnn.bounds.compiled import Data, strict
from idaes_tnn.bounds.ellipsoids import margin
from idaes_tnn.bounds.model import Model
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import TINY


def gather(x: Model, index: Array) -> Model:
    """Entry ``[r, c]`` of the result is entry ``index[r, c]`` of ``x``, counted row by row."""
    row, column = np.divmod(np.ascontiguousarray(index), x.width)
    balls = x.data.balls[row]
    if index.shape[1] > ellipsoids.MAX_WIDTH:
        x = x.boxed()
    elif x.rows > 1 and (balls != balls[:, :1]).any():
        x = x.untied()
    return Model(x.basis, _gather(x.data, row, column))


@strict
def _pick(x: Array, row: Array, column: Array) -> Array:
    out = np.empty((x.shape[0], row.shape[0], x.shape[2], row.shape[1]))
    for b in range(x.shape[0]):
        for r in range(row.shape[0]):
            for m in range(x.shape[2]):
                for c in range(row.shape[1]):
                    out[b, r, m, c] = x[b, np.uintp(row[r, c]), m, np.uintp(column[r, c])]
    return out


@strict
def _gather(x: Data, row: Array, column: Array) -> Data:
    boxes, (rows, width) = len(x.poly), row.shape
    balls = np.empty(rows, np.int64)
    loose = np.zeros((boxes, rows, width if x.loose.shape[2] else 0, width))
    for r in range(rows):
        balls[r] = x.balls[row[r, 0]]
        for b in range(boxes if loose.shape[2] else 0):
            # Pieces from different rows are independent, and add as ellipsoids do.
            extents, total = np.zeros(x.loose.shape[1]), 0.0
            for c in range(width):
                extents[row[r, c]] += x.loose[b, row[r, c], column[r, c], column[r, c]]
            for k in range(len(extents)):
                extents[k] = np.sqrt(extents[k]) + TINY
                total += extents[k]
            for i in range(width):
                source, factor = x.loose[b, row[r, i], column[r, i]], total / extents[row[r, i]]
                for j in range(width):
                    if row[r, j] == row[r, i]:
                        loose[b, r, i, j] = factor * source[column[r, j]]
                loose[b, r, i, i] += margin(width, len(extents)) * loose[b, r, i, i] + TINY**2
    poly, tied = _pick(x.poly, row, column), _pick(x.tied, row, column)
    return Data(poly, tied, balls, loose, _pick(x.facts, row, column))


def _padded(array: Array, *sizes: int) -> Array:
    """With zeros added along the last axes, up to these sizes."""
    if array.shape[-len(sizes) :] == sizes:
        return array
    result = np.zeros((*array.shape[: -len(sizes)], *sizes))
    result[tuple(map(slice, array.shape))] = array
    return result


def join_rows(parts: Sequence[Model], groups: int) -> Model:
    """Within each of ``groups`` equal runs of rows, the rows of each part in turn."""

    def join(arrays: Sequence[Array]) -> Array:
        sizes = max(x.shape[2] for x in arrays), max(x.shape[3] for x in arrays)
        runs = [
            _padded(x, *sizes).reshape(len(x), groups, x.shape[1] // groups, *sizes) for x in arrays
        ]
        joined = np.concatenate(runs, axis=2)
        return joined.reshape(len(joined), groups * joined.shape[2], *sizes)

    poly, tied, balls, loose, facts = zip(*(part.data for part in parts))
    numbers = np.concatenate([x.reshape(groups, -1) for x in balls], axis=1).ravel()
    return Model(parts[0].basis, Data(join(poly), join(tied), numbers, join(loose), join(facts)))


def join_columns(parts: Sequence[Model]) -> Model:
    """Row by row, the entries of each part in turn: stack their rows, padded, then gather."""
    width, rows = max(part.width for part in parts), parts[0].rows
    if width > ellipsoids.MAX_WIDTH:
        parts = [part.boxed() for part in parts]
    newest = max((part.data.balls for part in parts), key=np.max)
    padded, index = [], []
    for k, part in enumerate(parts):
        poly, tied, balls, loose, facts = part.data
        if (balls != newest).any():
            poly, tied, balls, loose, facts = part.untied().data
        loose = _padded(loose, width if loose.shape[2] else 0, width)
        poly, tied, facts = (_padded(x, width) for x in (poly, tied, facts))
        padded.append(Model(part.basis, Data(poly, tied, newest, loose, facts)))
        index.append((k * rows + np.arange(rows)[:, None]) * width + np.arange(part.width))
    return gather(join_rows(padded, 1), np.hstack(index))
