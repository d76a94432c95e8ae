"""The rows of a nonlinear program and their derivatives: the algebra first, then each network.

Everything reads one vector: the program's unknowns, followed by values that stay as they are.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pounce

from idaes_tnn.graph import Array, Graph, Linearisation
from idaes_tnn.solvers.callbacks import Callback, CallbackAt
from idaes_tnn.tape import CompiledLinearisation, linearise

Pattern = tuple[Array, Array]
Linearised = Linearisation | CompiledLinearisation | CallbackAt


def _structure(compiled: pounce.NlProblem, matrix: str) -> Pattern:
    """POUNCE 0.13 spells these methods with an underscore."""
    name = f"{matrix}structure"
    return getattr(compiled, name if hasattr(compiled, name) else f"{matrix}_structure")()


class CompiledAlgebra(Protocol):
    """The objective, and the rows that are not a network's."""

    size: int
    jacobian_pattern: Pattern
    hessian_pattern: Pattern

    def objective(self, x: Array) -> float: ...
    def gradient(self, x: Array) -> Array: ...
    def values(self, x: Array) -> Array: ...
    def jacobian(self, x: Array) -> Array: ...
    def hessian(self, x: Array, multipliers: Array, weight: float) -> Array: ...


class AlgebraRows:
    """A compiled NL problem, whose variables are the entries ``columns`` of the vector."""

    def __init__(self, compiled: pounce.NlProblem, columns: Array) -> None:
        self._compiled, self._columns = compiled, columns
        self.size = compiled.m
        rows, second = (np.asarray(a, dtype=int) for a in _structure(compiled, "jacobian"))
        self.jacobian_pattern: Pattern = rows, columns[second]
        first, second = (np.asarray(a, dtype=int) for a in _structure(compiled, "hessian"))
        self.hessian_pattern: Pattern = columns[first], columns[second]

    def objective(self, x: Array) -> float:
        return self._compiled.objective(x[self._columns])

    def gradient(self, x: Array) -> Array:
        return np.bincount(self._columns, self._compiled.gradient(x[self._columns]), len(x))

    def values(self, x: Array) -> Array:
        return self._compiled.constraints(x[self._columns])

    def jacobian(self, x: Array) -> Array:
        return self._compiled.jacobian(x[self._columns])

    def hessian(self, x: Array, multipliers: Array, weight: float) -> Array:
        return self._compiled.hessian(x[self._columns], multipliers, weight)


def linearised(function: Graph | Callback, point: Array, free: Array) -> Linearised:
    if isinstance(function, Callback):
        return CallbackAt(function, point, free)
    return linearise(function, point, free)


class NetworkRows:
    """``x[outputs] - graph(x[inputs])``, differentiated only by the entries that are ``free``."""

    def __init__(self, graph: Graph | Callback, inputs: Array, outputs: Array, free: Array) -> None:
        self._graph, self._inputs, self._outputs = graph, inputs, outputs
        self._free = np.flatnonzero(free[inputs])
        self._last: tuple[Array, Linearised] | None = None
        self.size = len(outputs)
        rows, columns = np.arange(self.size), inputs[self._free]
        self.jacobian_pattern: Pattern = (
            np.concatenate([rows, rows.repeat(len(columns))]),
            np.concatenate([outputs, np.tile(columns, self.size)]),
        )
        # A variable that feeds two inputs gets both of their cross terms on its diagonal.
        self._lower = np.nonzero(columns[:, None] >= columns)
        self.hessian_pattern: Pattern = columns[self._lower[0]], columns[self._lower[1]]

    def _at(self, x: Array) -> Linearised:
        point = x[self._inputs]
        if self._last is None or not np.array_equal(point, self._last[0]):
            self._last = point, linearised(self._graph, point, self._free)
        return self._last[1]

    def values(self, x: Array) -> Array:
        return x[self._outputs] - self._at(x).value

    def jacobian(self, x: Array) -> Array:
        return np.concatenate([np.ones(self.size), -self._at(x).jacobian.ravel()])

    def hessian(self, x: Array, multipliers: Array, weight: float) -> Array:
        if not multipliers.any():
            return np.zeros(len(self._lower[0]))
        return self._at(x).hessian(-multipliers)[self._lower]


class Stack:
    """All rows as one. Entries of the patterns may repeat, and are then to be added.

    ``penalties`` weigh each network row's residual into the objective's value, and not into its
    derivatives. Steps and solutions stay the same, but a line search can no longer gain by leaving
    the network.
    """

    def __init__(
        self,
        algebra: CompiledAlgebra,
        networks: Sequence[NetworkRows],
        penalties: Array | None = None,
    ) -> None:
        self._objective, self.gradient = algebra.objective, algebra.gradient
        self._penalties = penalties
        self._parts: list[CompiledAlgebra | NetworkRows] = [algebra, *networks]
        self._starts = np.cumsum([0, *(part.size for part in self._parts)])
        jacobians = [part.jacobian_pattern for part in self._parts]
        self.jacobian_pattern: Pattern = (
            np.concatenate([rows + start for (rows, _), start in zip(jacobians, self._starts)]),
            np.concatenate([columns for _, columns in jacobians]),
        )
        first, second = map(np.concatenate, zip(*(part.hessian_pattern for part in self._parts)))
        self.hessian_pattern: Pattern = np.maximum(first, second), np.minimum(first, second)

    def objective(self, x: Array) -> float:
        if self._penalties is None:
            return self._objective(x)
        residuals = np.concatenate([part.values(x) for part in self._parts[1:]])
        return self._objective(x) + float(self._penalties @ np.abs(residuals))

    def values(self, x: Array) -> Array:
        return np.concatenate([part.values(x) for part in self._parts])

    def jacobian(self, x: Array) -> Array:
        return np.concatenate([part.jacobian(x) for part in self._parts])

    def hessian(self, x: Array, multipliers: Array, weight: float) -> Array:
        shares = np.split(multipliers, self._starts[1:-1])
        return np.concatenate(
            [p.hessian(x, share, weight) for p, share in zip(self._parts, shares)]
        )
