"""A model's first derivatives at its current values, and which of its variables are decisions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import structural_rank
from scipy.sparse.linalg import SuperLU, splu

from idaes_tnn.graph import Array

_LARGEST = 20_000_000  # variables times degrees of freedom
_INDEPENDENT = 1e-6  # The least that a decision moves, in a unit step of all scaled variables.
_CLEARLY = 1e-3
_SINGULAR = 1e-12
_DEPENDENT = (
    "the model's equations are singular at this point: one repeats others, or has no slope. "
    "IDAES's DiagnosticsToolbox finds which"
)


class NoSensitivities(ValueError):
    """Its message is a clause that says why."""


class Slopes(NamedTuple):
    """The rows follow ``NLP.rows``, and the columns ``NLP.variables``."""

    objective: float
    gradient: Array
    values: Array
    lower: Array
    upper: Array
    jacobian: sparse.csr_array
    outputs: dict[int, int]  # the row of each network's output, by the variable's id


class Candidates(NamedTuple):
    """Variables that may be held. The one whose move times its weight is largest goes first."""

    columns: Array
    weights: Array
    together: bool = False  # Hold all of them or none.


class LinearisedEquations:
    """Linearised equations, with ``size`` as each variable's order of magnitude."""

    def __init__(self, jacobian: sparse.csr_array, size: Array) -> None:
        self._rows, self._columns = np.ones(jacobian.shape[0]), size.copy()
        matrix = jacobian.tocoo()
        for _ in range(6):  # Ruiz's equilibration
            entries = abs(matrix.data) * self._rows[matrix.row] * self._columns[matrix.col]
            for scale, index in (self._rows, matrix.row), (self._columns, matrix.col):
                largest = np.zeros(len(scale))
                np.maximum.at(largest, index, entries)
                scale /= np.sqrt(np.where(largest > 0, largest, 1.0))
        entries = matrix.data * self._rows[matrix.row] * self._columns[matrix.col]
        index = matrix.row.astype(np.int32), matrix.col.astype(np.int32)  # for older SciPy
        self._matrix = sparse.csc_array((entries, index), matrix.shape)
        if (rank := structural_rank(self._matrix.tocsr())) < len(self._rows):
            raise NoSensitivities(
                f"the model has more equations than free variables to meet them, by "
                f"{len(self._rows) - rank}. Unfix a variable, or deactivate an equation"
            )

    def decisions(self, ranks: Sequence[Candidates]) -> Array:
        """Columns that determine the rest when they are held, from the earliest ranks possible."""
        moves, held = self._free_moves(), []
        for columns, weights, together in ranks:
            while len(columns) and moves.shape[1]:
                lengths = np.linalg.norm(moves[columns], axis=1)
                columns, weights, lengths = (
                    part[lengths > _INDEPENDENT] for part in (columns, weights, lengths)
                )
                if not len(columns):
                    break
                factors = 1 / lengths if together else weights * self._columns[columns]
                q, r, order = linalg.qr(moves[columns].T * factors, pivoting=True)
                pivots = abs(r.diagonal())
                if together and (pivots > _CLEARLY).sum() < len(columns):
                    break
                count = np.cumprod(pivots / factors[order[: len(pivots)]] > _INDEPENDENT / 2).sum()
                held += columns[order[:count]].tolist()
                moves = moves @ q[:, count:]
        if moves.shape[1]:
            raise NoSensitivities(_DEPENDENT)
        return np.array(held, dtype=int)

    def responses(self, held: Array, gradients: Array) -> Array:
        """``(functions, equations)``: each function's change for a unit on each right-hand side."""
        states = np.setdiff1d(np.arange(len(self._columns)), held)
        factors = _factorised(self._matrix[:, states], _SINGULAR)
        return factors.solve((gradients * self._columns)[:, states].T.copy(), "T").T * self._rows

    def _free_moves(self) -> Array:
        """An orthonormal basis of the steps that keep every equation."""
        rows, columns = self._matrix.shape
        if columns * (columns - rows) > _LARGEST:
            raise NoSensitivities(f"the model has too many decisions, {columns - rows:,}")
        moves = np.random.default_rng(0).normal(size=(columns, columns - rows))
        if moves.size:
            blocks = [[1e-3 * sparse.identity(columns), self._matrix.T], [self._matrix, None]]
            factors = _factorised(sparse.bmat(blocks, format="csc"), 0.0)
            for _ in range(2):  # The second projection removes the rounding of the first.
                moves = factors.solve(np.pad(moves, ((0, rows), (0, 0))))[:columns]
                moves = np.linalg.qr(moves)[0]
        if not np.isfinite(moves).all():
            raise NoSensitivities(_DEPENDENT)
        return moves


def _factorised(matrix: sparse.csc_array, least_pivot: float) -> SuperLU:
    try:
        factors = splu(matrix)
    except RuntimeError:
        raise NoSensitivities(_DEPENDENT) from None
    if not abs(factors.U.diagonal()).min() > least_pivot:
        raise NoSensitivities(_DEPENDENT)
    return factors
