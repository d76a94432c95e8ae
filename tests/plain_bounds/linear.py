"""Rules for the operations that keep a polynomial whole: they add nothing but rounding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from idaes_tnn.bounds.basis import Basis
from idaes_tnn.graph import Array
from idaes_tnn.maths.intervals import around, middle, widen
from idaes_tnn.maths.rounding import EPS, gamma
from plain_bounds import ellipsoids, kernels
from plain_bounds.model import Error, Model, with_symbols

# An interval error with a larger share than this is worth the cost of an ellipsoid.
_BOX_SHARE = 0.02


def constant(basis: Basis, value: Array) -> Model:
    """``value`` is ``(boxes, rows, width)``."""
    poly = np.zeros((*value.shape[:2], basis.size, value.shape[2]))
    poly[:, :, 0] = value
    return Model.of(basis, poly, Error.interval(np.zeros(value.shape)), (value, value))


def _apply(x: Array, matrix: Array) -> Array:
    if matrix.ndim > 2:
        return x @ matrix
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], matrix.shape[-1])


def rounded_off(x: Model) -> Error:
    """The error of ``x``, with its interval part moved into the ellipsoid where that pays."""
    error = x.error
    if x.width > ellipsoids.MAX_WIDTH or not np.isfinite(total := error.box.sum(axis=-1)).all():
        return error
    if x.width == 1 or (total <= _BOX_SHARE * x.cap.sum(axis=-1)).all():
        return error
    return error._replace(loose=ellipsoids.add([error.loose], error.box), box=0 * error.box)


def affine(x: Model, matrix: Array, bias: Array | float = 0.0) -> Model:
    """``x @ matrix + bias``, with one matrix or one for each box and row."""
    error = rounded_off(x) if matrix.shape[-1] <= ellipsoids.MAX_WIDTH else Error.interval(x.cap)
    poly = _apply(x.poly, matrix)
    poly[:, :, 0] += bias
    centre, radius = middle(*x.range)
    share = gamma(x.width)
    parts = np.stack([error.box, x.cap, radius + share * np.abs(centre), share * x.size], axis=2)
    box, cap, radius, rounding = np.moveaxis(_apply(parts, np.abs(matrix)), 2, 0)
    rounding += EPS * np.abs(bias)
    loose = None if error.loose is None else ellipsoids.transform(error.loose, matrix)
    known = around(_apply(centre[:, :, None], matrix)[:, :, 0] + bias, radius)
    error = Error(_apply(error.tied, matrix), error.balls, loose, box + rounding)
    return Model.of(x.basis, poly, error, known, cap + rounding)


def scale(x: Model, factor: Array, shift: Array | float = 0.0) -> Model:
    """``x * factor + shift``, both broadcasting to ``(boxes, rows, width)``."""
    poly = x.poly * factor[..., None, :]
    poly[:, :, 0] += shift
    rounding = 2 * EPS * (x.size * np.abs(factor) + np.abs(shift))
    ends = x.lower * factor, x.upper * factor
    lower, upper = widen(np.minimum(*ends), np.maximum(*ends))
    known = widen(lower + shift, upper + shift)
    error = x.error.times(factor).widened(rounding)
    return Model.of(x.basis, poly, error, known, x.cap * np.abs(factor) + rounding)


def add(a: Model, b: Model) -> Model:
    rounding = EPS * (a.size + b.size)
    known = widen(a.lower + b.lower, a.upper + b.upper)
    error = a.error.plus(b.error).widened(rounding)
    return Model.of(a.basis, a.poly + b.poly, error, known, a.cap + b.cap + rounding)


def gather(x: Model, index: Array) -> Model:
    """Entry ``[r, c]`` of the result is entry ``index[r, c]`` of ``x``, counted row by row."""
    row, column = np.divmod(index, x.width)
    error = x.error
    if index.shape[1] > ellipsoids.MAX_WIDTH:
        error = Error.interval(x.cap)
    elif (error.balls[row] != error.balls[row[:, :1]]).any():
        error = error.untied()
    loose = None if error.loose is None else _gather_shapes(error.loose, row, column)
    facts = np.stack([error.box, x.cap, x.lower, x.upper]).reshape(4, len(x.cap), -1)
    box, cap, lower, upper = facts[:, :, index]
    error = Error(kernels.pick(error.tied, row, column), error.balls[row[:, 0]], loose, box)
    return Model.of(x.basis, kernels.pick(x.poly, row, column), error, (lower, upper), cap)


def _gather_shapes(shapes: Array, row: Array, column: Array) -> Array:
    """Pieces from different rows are independent, and add as ellipsoids do."""
    width = shapes.shape[-1]
    index = (row * width + column)[:, :, None] * width + column[:, None, :]
    result = np.take(shapes.reshape(len(shapes), -1), index, axis=1)
    together = (row[:, :, None] == row[:, None, :]).astype(float)
    if not together.all():
        traces = (together @ ellipsoids.diagonal(result)[..., None])[..., 0]
        extent = np.sqrt(traces) + ellipsoids.TINY
        total = (extent / together.sum(axis=-1)).sum(axis=-1, keepdims=True)
        result *= together * (total / extent)[..., None]
    return ellipsoids.pad(result, 2 * row.shape[1])


def join_rows(parts: Sequence[Model], groups: int) -> Model:
    """Within each of ``groups`` equal runs of rows, the rows of each part in turn."""

    def join(arrays: Sequence[Array]) -> Array:
        runs = [x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:]) for x in arrays]
        joined = np.concatenate(runs, axis=2)
        return joined.reshape(len(joined), groups * joined.shape[2], *joined.shape[3:])

    errors = [part.error for part in parts]
    symbols = max(error.symbols for error in errors)
    loose = None
    if any(error.loose is not None for error in errors):
        empty = [np.zeros((*e.box.shape, e.box.shape[-1])) for e in errors]
        loose = join([z if e.loose is None else e.loose for e, z in zip(errors, empty)])
    error = Error(
        join([with_symbols(error.tied, symbols) for error in errors]),
        join([error.balls[None] for error in errors])[0],
        loose,
        join([error.box for error in errors]),
    )
    fields = zip(*((x.poly, x.cap, x.lower, x.upper, x.size, x.swing) for x in parts))
    poly, *facts = map(join, fields)
    return Model(parts[0].basis, poly, error, *facts)


def join_columns(parts: Sequence[Model]) -> Model:
    """Row by row, the entries of each part in turn."""
    fields = zip(*((x.poly, x.cap, x.lower, x.upper, x.error.box) for x in parts))
    poly, cap, lower, upper, box = (np.concatenate(field, axis=-1) for field in fields)
    boxes, rows, width = cap.shape
    if width > ellipsoids.MAX_WIDTH:
        return Model.of(parts[0].basis, poly, Error.interval(cap), (lower, upper))
    balls = max((part.error.balls for part in parts), key=np.max)
    errors = [x.error if (x.error.balls == balls).all() else x.error.untied() for x in parts]
    symbols = max(error.symbols for error in errors)
    tied = np.concatenate([with_symbols(error.tied, symbols) for error in errors], axis=-1)
    ends = np.cumsum([part.width for part in parts])
    pieces = [(e.loose, end) for e, end in zip(errors, ends) if e.loose is not None]
    loose = None
    if pieces:
        loose = np.zeros((boxes, rows, width, width))
        total = sum(ellipsoids.extent(shapes) for shapes, _ in pieces)
        for shapes, end in pieces:
            span = slice(end - shapes.shape[-1], end)
            loose[:, :, span, span] = shapes * (total / ellipsoids.extent(shapes))[..., None, None]
        ellipsoids.pad(loose, width)
    return Model.of(parts[0].basis, poly, Error(tied, balls, loose, box), (lower, upper), cap)
