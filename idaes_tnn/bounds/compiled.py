"""How the rules are compiled, and the loops that they share.

Compiled code releases the interpreter lock, so threads bound boxes side by side. It is cached on
disk after the first use. ``tests/plain_bounds`` holds a plain NumPy implementation of each rule.
"""

from __future__ import annotations

import hashlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
from llvmlite.binding import get_host_cpu_features
from numba.extending import register_jitable

from idaes_tnn._compat.numba import jit
from idaes_tnn.graph import Array
from idaes_tnn.maths import intervals, rounding

F = TypeVar("F", bound=Callable[..., object])


def _lanes() -> int:
    """The entries in two of the widest vector registers."""
    try:
        return 16 if get_host_cpu_features().get("avx512f") else 8
    except RuntimeError:
        return 8


LANES = _lanes()
# Numba would keep a cached function after a change to one that it calls in another file.
_SOURCES = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
_COMPILED = [text for text in _SOURCES if re.search(rb"^(@strict|@summing|CHEBYSHEV)", text, re.M)]
_COMPILED += [Path(inspect.getfile(x)).read_bytes() for x in (intervals.widen, rounding.gamma, jit)]
_VERSION = hashlib.sha256(b"".join(_COMPILED) + bytes(LANES)).hexdigest()[:8]

# Compiled rules may call these on numbers. They keep their order of operations in any caller.
_callable = register_jitable(fastmath=False)
_Pair = Callable[[float, float], tuple[float, float]]
_callable(rounding.gamma)
middle = cast(_Pair, _callable(intervals.middle))
widen = cast(_Pair, _callable(intervals.widen))
around = cast(_Pair, _callable(intervals.around))


def _compiler(reorder: bool) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        function.__qualname__ += f"_{_VERSION}"
        fastmath = {"reassoc", "contract"} if reorder else False
        return jit(function, nogil=True, error_model="numpy", fastmath=fastmath)

    return decorate


# The allowances hold for sums in any order, so loops that only sum may be vectorised. NaN and
# infinity keep their meaning under both settings.
summing = _compiler(reorder=True)
strict = _compiler(reorder=False)


@strict
def transposed(matrix: Array) -> Array:
    out = np.empty((matrix.shape[1], matrix.shape[0]))
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            out[j, i] = matrix[i, j]
    return out


@summing
def add_into(out: Array, matrix: Array, factor: float) -> None:
    """Add ``factor * matrix`` to the first rows of ``out``."""
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            out[i, j] += factor * matrix[i, j]
