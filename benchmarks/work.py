"""Counts the multiply-adds that the bounding rules need, and how many a core could do.

Only products of matrices and of polynomials count. Padding does not, nor the second half of a
symmetric result, nor any pass that does a few operations on each entry.
"""

from __future__ import annotations

import time
import timeit
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import numba
import numpy as np

from idaes_tnn.bounds import linear, model, nonlinear, products
from idaes_tnn.bounds.arrays import Arrays
from idaes_tnn.bounds.basis import Products
from idaes_tnn.bounds.compiled import LANES
from idaes_tnn.bounds.lanes import lane, repeat


def _image(x: Arrays, columns: int) -> float:
    """A row's generators and ellipsoid, under a linear map."""
    symbols, width = x.generators.shape[2:]
    return symbols * width * columns + x.ellipsoid.shape[2] * columns * (width + columns / 2)


def _affine(x: Arrays, matrices: Any, *_: Any) -> float:
    return x.poly.shape[2] * matrices[0, 0].size + _image(x, matrices.shape[3])


def _dot(
    a: Arrays, b: Arrays, groups: int, _: Any, shapes: Any, table: Products, square: bool
) -> float:
    (terms, width), count = a.poly.shape[2:], len(b.noise) // groups
    product = table.partners.sum() * width / (1 + square) + np.count_nonzero(table.weight)
    ellipsoids = (terms - 1) * width**2 * (count + (not square) / 2) * bool(len(shapes[0]))
    return count * product + ellipsoids + _image(a, count)


def _mix(a: Arrays, b: Arrays, groups: int, _: Any, shapes: Any, table: Products) -> float:
    (terms, count), width = a.poly.shape[2:], b.poly.shape[3]
    vectors = (count * terms + len(table.start) - 1 - terms) * bool(len(shapes))
    product = count * np.count_nonzero(table.weight) * width
    return product + vectors * width**2 / 2 + _image(a, width)


def _substitute(x: Arrays, centre: Any, radius: Any, series: Any, *rest: Any) -> float:
    return (len(series) - 2) * np.count_nonzero(rest[-1].weight) * x.poly.shape[3]


# The work on each row of the first argument.
_KERNELS: list[tuple[Any, str, Callable[..., float]]] = [
    (linear, "_affine", _affine),
    (products, "_dot", _dot),
    (products, "_mix", _mix),
    (nonlinear, "_substitute", _substitute),
    (model, "_shapes", lambda x, *_: x.generators[0, 0, 1:].size * x.poly.shape[3] / 2),
    (model, "_condense", lambda x, *_: x.poly.shape[3] ** 3 / 6),
]


def multiply_adds(bound: Callable[[], object]) -> float:
    """In one call of ``bound``, whose rules must be compiled already."""
    counts = []

    def counting(kernel: Callable[..., object], work: Callable[..., float]) -> Any:
        def call(x: Arrays, *rest: object) -> object:
            counts.append(len(x.poly) * len(x.noise) * work(x, *rest))
            return kernel(x, *rest)

        return call

    with ExitStack() as stack:
        for module, name, work in _KERNELS:
            counter = counting(getattr(module, name), work)
            stack.enter_context(mock.patch.object(module, name, counter))
        bound()
    return sum(counts)


def fastest(call: Callable[[], object], repeats: int) -> float:
    """The least processor time of several calls."""
    return min(timeit.repeat(call, timer=time.process_time, repeat=repeats, number=1))


@numba.njit
def _spin(steps: int, start: float) -> float:
    """Six independent chains of multiply-adds, on the widest registers and with no memory."""
    x, a, b, c = repeat(start), repeat(1.0), repeat(2.0), repeat(3.0)
    d, e, f = repeat(4.0), repeat(5.0), repeat(6.0)
    for _ in range(steps):
        a, b, c, d, e, f = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x, f * x + x
    return lane(a + b + c + d + e + f, steps % LANES)


def peak_rate(steps: int = 5_000_000, size: int = 1024) -> float:
    """Multiply-adds a second: the better of a bare loop, and BLAS on large matrices."""
    square = np.ones((size, size))
    bare = 6 * LANES * steps / fastest(lambda: _spin(steps, 0.5), 9)
    return max(bare, size**3 / fastest(lambda: square @ square, 3))
