"""Linear rows that no point can meet: one LP shows it, where Newton's method may take minutes."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

import numpy as np
from pyomo.core.base.constraint import ConstraintData
from scipy.sparse import coo_array, csr_array

from idaes_tnn.common.choices import listing
from idaes_tnn.domains.block import DomainBlockData
from idaes_tnn.graph import Array
from idaes_tnn.modeling.embedding import origin
from idaes_tnn.modeling.feasibility import ROUNDING
from idaes_tnn.search.lp import LinearRows, LinearSolver
from idaes_tnn.solvers.rows import AlgebraRows

_SECONDS = 2.0  # The LP is a short cut, and must not become the long way.


def linear_conflict(
    algebra: AlgebraRows,
    linear: Array,
    limits: tuple[Array, Array],
    x: Array,
    bounds: tuple[Array, Array],
    deadline: float,
) -> Array | None:
    """Some of the ``linear`` rows that are proved unable to meet their limits within the bounds."""
    values = algebra.values(x)[linear]
    if not ((values < limits[0]) | (values > limits[1])).any() or (bounds[0] > bounds[1]).any():
        return None
    shape = algebra.size, len(x)
    matrix = csr_array((algebra.jacobian(x), algebra.jacobian_pattern), shape)[linear]
    constant, error = values - matrix @ x, ROUNDING * (abs(values) + abs(matrix) @ abs(x))
    entries = matrix.tocoo()
    entries.eliminate_zeros()
    unit = _units(entries)
    lower, upper = limits[0] - constant - error, limits[1] - constant + error
    rows = LinearRows(entries.row, entries.col, entries.data * unit[entries.col], lower, upper)
    seconds = min(_SECONDS, max(0.0, deadline - time.perf_counter()))
    found = LinearSolver(seconds).minimise(0, rows, bounds[0] / unit, bounds[1] / unit, sign=0.0)
    return linear[found.conflict] if found.bound == math.inf else None


def _units(matrix: coo_array) -> Array:
    """Geometric scaling of the columns, by powers of two so that it rounds nothing."""
    logs, ends = np.log2(abs(matrix.data)), (matrix.row, matrix.col)
    shift = np.zeros(matrix.shape[1])  # of the columns, then of the rows, and so on
    for own, other, size in [(0, 1, matrix.shape[0]), (1, 0, matrix.shape[1])] * 4:
        total = np.bincount(ends[own], logs + shift[ends[other]], size)
        shift = -total / np.maximum(np.bincount(ends[own], minlength=size), 1)
    return 2.0 ** np.round(shift)


def describe_conflict(rows: Sequence[ConstraintData]) -> str:
    """Why there is no feasible point, naming each domain that has a part in it."""
    blocks = [None if own is None else own.parent_block() for own in map(origin, rows)]
    domains = {id(block): block for block in blocks if isinstance(block, DomainBlockData)}
    others = listing((row.name for row, b in zip(rows, blocks) if id(b) not in domains), 5)
    if not domains:
        return f"No point meets the linear rows {others} within the bounds and fixed values."
    named = " and ".join(f"{block.kind.name!r} of {block.name}" for block in domains.values())
    return (
        f"The inputs' fixed values and bounds{f', with {others},' if others else ''} leave no "
        f"point inside the domain {named}. Free or move those inputs, widen the domain's margin, "
        "or make it soft with a penalty."
    )
