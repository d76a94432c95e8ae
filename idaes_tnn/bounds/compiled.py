"""How the rules are compiled, and the arrays that a compiled rule works on.

Compiled code releases the interpreter lock, so threads bound boxes side by side. It is cached on
disk after the first use. ``tests/plain_bounds`` holds a plain NumPy implementation of each rule.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numba
import numpy as np
import scipy.linalg  # noqa: F401  Loads the BLAS that Numba calls, so that its threads can be set.
from numba.extending import register_jitable

from idaes_tnn.bounds.cache import cache_on_disk
from idaes_tnn.graph import Array
from idaes_tnn.maths import rounding
from idaes_tnn.maths.rounding import EPS, TINY, UP

F = TypeVar("F", bound=Callable[..., Any])

# Numba would keep a cached function after a change to one that it calls in another file.
_FILES = [*sorted(Path(__file__).parent.glob("*.py")), Path(rounding.__file__)]
_SOURCES = [path.read_bytes() for path in _FILES]
_COMPILED = [
    text for text in _SOURCES if re.search(rb"^(@strict|@summing|EPS =|CHEBYSHEV =)", text, re.M)
]
_VERSION = hashlib.sha256(b"".join(_COMPILED)).hexdigest()[:8]


def _compiler(reorder: bool) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        function.__qualname__ += f"_{_VERSION}"
        options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        options["fastmath"] = {"reassoc", "contract"} if reorder else False
        compiled = numba.njit(**options)(function)
        cache_on_disk(compiled)
        return compiled

    return decorate


# The allowances hold for sums in any order, so loops that only sum may be vectorised. NaN and
# infinity keep their meaning under both settings.
summing = _compiler(reorder=True)
strict = _compiler(reorder=False)

BOX, CAP, LOWER, UPPER, SIZE, SWING = range(6)


class Data(NamedTuple):
    """The arrays of a ``Model``, which explains them."""

    poly: Array  # (boxes, rows, terms, width)
    tied: Array  # (boxes, rows, symbols, width)
    balls: Array  # (rows,)
    loose: Array  # (boxes, rows, width or 0, width)
    facts: Array  # (boxes, rows, 6, width), indexed by BOX to SWING


@strict
def blank(boxes: int, balls: Array, terms: int, symbols: int, width: int, shaped: bool) -> Data:
    """No error, no cap and no known range. The polynomial is left for the caller to fill."""
    rows = len(balls)
    facts = np.zeros((boxes, rows, 6, width))
    for b in range(boxes):
        for r in range(rows):
            for c in range(width):
                facts[b, r, CAP, c] = facts[b, r, UPPER, c] = np.inf
                facts[b, r, LOWER, c] = -np.inf
    poly, tied = np.empty((boxes, rows, terms, width)), np.zeros((boxes, rows, symbols, width))
    return Data(poly, tied, balls, np.zeros((boxes, rows, width * shaped, width)), facts)


@strict
def times(left: Array, right: Array, out: Array) -> None:
    """``out = left @ right``, for contiguous matrices."""
    if out.size:
        np.dot(left, right, out)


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


gamma = register_jitable(rounding.gamma)


@strict
def middle(lower: float, upper: float) -> tuple[float, float]:
    """A centre and a positive radius that cover the interval; not finite if it is endless."""
    centre = lower / 2 + upper / 2
    return centre, max(upper - centre, centre - lower) * (1 + 4 * EPS) + TINY


@strict
def below(x: float) -> float:
    return x - 2 * EPS * abs(x) - TINY


@strict
def above(x: float) -> float:
    return x + 2 * EPS * abs(x) + TINY


@strict
def set_range(facts: Array, c: int, centre: float, radius: float) -> None:
    facts[LOWER, c], facts[UPPER, c] = below(centre - radius * UP), above(centre + radius * UP)
