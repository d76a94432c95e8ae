"""Newton's method from a nearly feasible point to the feasible point beside it.

An interior-point method relaxes each bound by a hair. Putting a variable back on its bound then
breaks the rows that it is in, by that hair times its coefficient, which may be an enthalpy.
"""

from __future__ import annotations

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array, eye_array
from scipy.sparse.linalg import splu

from idaes_tnn.graph import Array
from idaes_tnn.solvers.interior_point import Ranges
from idaes_tnn.solvers.rows import Stack

_STEPS = 25
_NEAR = 1e-3  # of a row's terms: from further off, Newton's method is no substitute for a solve
_DAMPING = 1e-14  # makes the system regular when rows repeat each other
_SMALL = 1e-2  # of a variable's unit: the size that one near zero counts as


def project(stack: Stack, x: Array, entries: Ranges, rows: Ranges, tolerance: Array) -> Array:
    """A point near ``x`` and within the bounds, whose rows miss by less, down to ``tolerance``.

    Each step is the least relative change that meets the linearised equations, and the
    inequalities that have been violated. A variable that a step takes past a bound stays on it.
    """
    best = x = np.clip(x, entries.lower, entries.upper)
    free, binding = entries.lower < entries.upper, rows.lower == rows.upper
    least, stalls = np.inf, 0
    for step in range(_STEPS):
        values = stack.values(x)
        residual = values - np.clip(values, rows.lower, rows.upper)
        miss = np.max(abs(residual) / (tolerance + 4e-16 * abs(values)), initial=0.0)
        if miss < least:
            best, least = x, miss
        if not 1 < miss < np.inf or stalls > 1:
            break
        binding = binding | (residual != 0)
        size = (abs(x) + _SMALL / entries.scale) * free
        jacobian = csr_array((stack.jacobian(x), stack.jacobian_pattern), (len(values), len(x)))
        matrix = (jacobian @ diags_array(size))[np.flatnonzero(binding)]
        norm = np.maximum(abs(matrix).sum(axis=1), 1e-300)
        target = -residual[binding] / norm
        target[norm <= 1e-300] = 0.0  # nothing that is free moves such a row
        if not np.isfinite(norm).all() or (not step and abs(target).max() > _NEAR):
            break
        moved = x + size * _least_norm(diags_array(1 / norm) @ matrix, target)
        x = np.clip(moved, entries.lower, entries.upper)
        free = free & (x == moved)
        stalls += bool(
            (x == moved).all() and abs(target).max() < 1e-15
        )  # Rounding is all that is left.
    return best


def _least_norm(matrix: csr_array, target: Array) -> Array:
    """A short solution of ``matrix @ step == target``, by its augmented system."""
    rows, columns = matrix.shape
    # A duty near zero is a minute term of its balance, and the damping must not hide it.
    boost = 1 / np.sqrt(np.maximum(abs(matrix).max(axis=0).toarray().ravel(), 1e-16))
    matrix = matrix @ diags_array(boost)
    shift = np.sqrt(_DAMPING)  # Splitting the damping so keeps the system's condition low.
    system = [[shift * eye_array(columns), matrix.T], [matrix, -shift * eye_array(rows)]]
    factors = splu(block_array(system, format="csc"))
    return boost * factors.solve(np.concatenate([np.zeros(columns), target]))[:columns]
