"""Rules for the operations that only move entries."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from idaes_tnn.bounds import ellipsoids
from idaes_tnn.bounds.arrays import Arrays
from idaes_tnn.bounds.compiled import strict
from idaes_tnn.bounds.ellipsoids import close
from idaes_tnn.bounds.model import TaylorModel
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import TINY


def gather(x: TaylorModel, index: Array) -> TaylorModel:
    """Entry ``[r, c]`` of the result is entry ``index[r, c]`` of ``x``, counted row by row."""
    row, column = np.divmod(np.ascontiguousarray(index), x.width)
    noise = x.data.noise[row]
    if index.shape[1] > ellipsoids.MAX_WIDTH:
        x = x.boxed()
    elif x.rows > 1 and (noise != noise[:, :1]).any():
        x = x.decorrelated()
    return TaylorModel(x.basis, _gather(x.data, row, column))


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
def _gather(x: Arrays, row: Array, column: Array) -> Arrays:
    boxes, (rows, width) = len(x.poly), row.shape
    noise = np.empty(rows, np.int64)
    ellipsoid = np.zeros((boxes, rows, width if x.ellipsoid.shape[2] else 0, width))
    for r in range(rows):
        noise[r] = x.noise[row[r, 0]]
        for b in range(boxes if ellipsoid.shape[2] else 0):
            # Pieces from different rows are independent, and add as ellipsoids do.
            extents, total = np.zeros(x.ellipsoid.shape[1]), 0.0
            for c in range(width):
                extents[row[r, c]] += x.ellipsoid[b, row[r, c], column[r, c], column[r, c]]
            for k in range(len(extents)):
                extents[k] = np.sqrt(extents[k]) + TINY
                total += extents[k]
            for i in range(width):
                source, factor = x.ellipsoid[b, row[r, i], column[r, i]], 1 / extents[row[r, i]]
                for j in range(width):
                    if row[r, j] == row[r, i]:
                        ellipsoid[b, r, i, j] = factor * source[column[r, j]]
            close(ellipsoid[b, r], total, len(extents))
    poly, generators = _pick(x.poly, row, column), _pick(x.generators, row, column)
    return Arrays(poly, generators, noise, ellipsoid, _pick(x.bounds, row, column))


def _padded(array: Array, *sizes: int) -> Array:
    """With zeros added along the last axes, up to these sizes."""
    if array.shape[-len(sizes) :] == sizes:
        return array
    result = np.zeros((*array.shape[: -len(sizes)], *sizes))
    result[tuple(map(slice, array.shape))] = array
    return result


def join_rows(parts: Sequence[TaylorModel], groups: int) -> TaylorModel:
    """Within each of ``groups`` equal runs of rows, the rows of each part in turn."""

    def join(arrays: Sequence[Array]) -> Array:
        sizes = max(x.shape[2] for x in arrays), max(x.shape[3] for x in arrays)
        runs = [
            _padded(x, *sizes).reshape(len(x), groups, x.shape[1] // groups, *sizes) for x in arrays
        ]
        joined = np.concatenate(runs, axis=2)
        return joined.reshape(len(joined), groups * joined.shape[2], *sizes)

    poly, generators, noise, ellipsoid, bounds = zip(*(part.data for part in parts))
    numbers = np.concatenate([x.reshape(groups, -1) for x in noise], axis=1).ravel()
    return TaylorModel(
        parts[0].basis, Arrays(join(poly), join(generators), numbers, join(ellipsoid), join(bounds))
    )


def join_columns(parts: Sequence[TaylorModel]) -> TaylorModel:
    """Row by row, the entries of each part in turn: stack their rows, padded, then gather."""
    width, rows = max(part.width for part in parts), parts[0].rows
    if width > ellipsoids.MAX_WIDTH:
        parts = [part.boxed() for part in parts]
    newest = max((part.data.noise for part in parts), key=np.max)
    padded, index = [], []
    for k, part in enumerate(parts):
        poly, generators, noise, ellipsoid, bounds = part.data
        if (noise != newest).any():
            poly, generators, noise, ellipsoid, bounds = part.decorrelated().data
        ellipsoid = _padded(ellipsoid, width if ellipsoid.shape[2] else 0, width)
        poly, generators, bounds = (_padded(x, width) for x in (poly, generators, bounds))
        padded.append(TaylorModel(part.basis, Arrays(poly, generators, newest, ellipsoid, bounds)))
        index.append((k * rows + np.arange(rows)[:, None]) * width + np.arange(part.width))
    return gather(join_rows(padded, 1), np.hstack(index))
