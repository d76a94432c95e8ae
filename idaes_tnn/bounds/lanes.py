"""Products of small matrices, and the lanes that they and the products of polynomials are made of.

Lanes are neighbouring entries of a row, as one value that compiled code keeps in vector registers.
Numba vectorises only an innermost loop, so a sparse sum of short rows would go through memory at
every step. Uncompiled, the same value is a small array. Either way each lane is plain float64
arithmetic, in which a product and a sum may be fused.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from idaes_tnn.bounds.compiled import LANES, strict
from idaes_tnn.graph import Array

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def load(matrix: Array, row: int, column: int) -> Array:
    """The entries from this one on, which must all be in the row."""
    return matrix[row, column : column + LANES].copy()


def store(matrix: Array, row: int, column: int, lanes: Array) -> None:
    matrix[row, column : column + LANES] = lanes


def repeat(value: float) -> Array:
    return np.full(LANES, value)


def lane(lanes: Array, which: int) -> float:
    return lanes[which]


@strict
def new_panel(rows: int) -> Array:
    """An empty matrix, ``LANES`` wide, whose rows start on lines of the processor's cache."""
    buffer = np.empty((rows + 1) * LANES)
    skip = -(np.intp(buffer.ctypes.data) // 8) % LANES
    return buffer[skip : skip + rows * LANES].reshape(rows, LANES)


@strict
def pack(matrix: Array, first: int, panel: Array) -> None:
    """Fill the panel with the columns from ``first`` on, and zeros past the last."""
    left = matrix.shape[1] - first
    for m in range(len(matrix)):
        store(panel, m, 0, load(matrix, m, first) if left >= LANES else repeat(0.0))
        for c in range(left if left < LANES else 0):
            panel[m, c] = matrix[m, first + c]


@strict
def put(matrix: Array, row: int, first: int, lanes: Array) -> None:
    """As ``store``, but it stops at the end of the row."""
    if first + LANES <= matrix.shape[1]:
        store(matrix, row, first, lanes)
    else:
        c = first
        while c < matrix.shape[1]:
            matrix[row, c], c = lane(lanes, c - first), c + 1


@strict
def times(left: Array, right: Array, out: Array) -> None:
    """``out = left @ right``, as far as ``out`` has columns. Only ``left`` may be transposed."""
    _times(left, right, out, False)


@strict
def gram(rows: Array) -> Array:
    """``rows.T @ rows``."""
    out = np.empty((rows.shape[1], rows.shape[1]))
    _times(rows.T, rows, out, True)
    for i in range(len(out)):
        for j in range(i):
            out[i, j] = out[j, i]
    return out


@strict
def _times(left: Array, right: Array, out: Array, upper_only: bool) -> None:
    """Four rows at a time. On matrices this small, BLAS spends a third of its time on copies."""
    panel = new_panel(len(right))
    for first in range(0, out.shape[1], LANES):
        pack(right, first, panel)
        last = (min(len(out), first + LANES) if upper_only else len(out)) - 1
        for p in range(0, last + 1, 4):
            q, r, s = min(p + 1, last), min(p + 2, last), min(p + 3, last)
            a = b = c = d = repeat(0.0)
            for k in range(len(panel)):
                row = load(panel, k, 0)
                a, b = a + repeat(left[p, k]) * row, b + repeat(left[q, k]) * row
                c, d = c + repeat(left[r, k]) * row, d + repeat(left[s, k]) * row
            put(out, p, first, a)
            put(out, q, first, b)
            put(out, r, first, c)
            put(out, s, first, d)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES, _MATRIX = _Lanes(), types.Array(types.float64, 2, "C")
register_model(_Lanes)(partial(models.PrimitiveModel, be_type=_VECTOR))


def _define(function: Any, result: Any, arguments: Sequence[Any], emit: Callable[..., Any]) -> None:
    """Compile calls of ``function`` with these types of arguments by ``emit``."""

    def typer(*given: Any) -> Any:
        pairs = zip(map(types.unliteral, given), arguments)
        fits = (a == b or (b == types.intp and isinstance(a, types.Integer)) for a, b in pairs)
        return result(*arguments) if len(given) == len(arguments) and all(fits) else None

    typer.pysig = inspect.signature(function)  # type: ignore[attr-defined]
    type_callable(function)(lambda context: typer)
    lower_builtin(function, *arguments)(lambda context, code, _, args: emit(context, code, *args))


def _address(context: Any, code: Any, matrix: Any, row: Any, column: Any) -> Any:
    array = context.make_array(_MATRIX)(context, code, matrix)
    offset = code.add(code.mul(row, code.extract_value(array.shape, 1)), column)
    return code.bitcast(code.gep(array.data, [offset]), _VECTOR.as_pointer())


def _load(context: Any, code: Any, *place: Any) -> Any:
    return code.load(_address(context, code, *place), align=8)


def _store(context: Any, code: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    code.store(lanes, _address(context, code, matrix, row, column), align=8)
    return context.get_dummy_value()


def _repeat(context: Any, code: Any, value: Any) -> Any:
    one = code.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return code.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), LANES)(None))


def _arithmetic(name: str, context: Any, code: Any, left: Any, right: Any) -> Any:
    return getattr(code, name)(left, right, flags=["contract"])


_define(load, _LANES, [_MATRIX, types.intp, types.intp], _load)
_define(store, types.none, [_MATRIX, types.intp, types.intp, _LANES], _store)
_define(repeat, _LANES, [types.float64], _repeat)
_define(lane, types.float64, [_LANES, types.intp], lambda _, code, *at: code.extract_element(*at))
_define(operator.add, _LANES, [_LANES, _LANES], partial(_arithmetic, "fadd"))
_define(operator.mul, _LANES, [_LANES, _LANES], partial(_arithmetic, "fmul"))
