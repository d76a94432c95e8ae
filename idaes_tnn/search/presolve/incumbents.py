"""Incumbents for a reduced problem, each of which is verified on the model's own rows."""

from __future__ import annotations

import numpy as np

from idaes_tnn.graph import Array
from idaes_tnn.search.incumbents import Incumbents, LocalSearch
from idaes_tnn.search.presolve.reduction import Reduction

_NEARLY = 1e3  # Reduced rows have been multiplied by flows, so their tolerance says only so much.


class RestoredIncumbents(Incumbents):
    """``best`` is the image of the ``original``'s best. Local solves are of the model itself."""

    def __init__(
        self,
        reduction: Reduction,
        original: Incumbents,
        tolerance: float,
        local: LocalSearch,
        deadline: float,
    ) -> None:
        super().__init__(reduction.problem, reduction.completer, tolerance, self, deadline)
        self._reduction, self._original, self._original_local = reduction, original, local
        self._take(None)

    @property
    def verified(self) -> Array | None:
        return self._original.verified

    def restore(self, point: Array) -> None:
        self._original.restore(point)
        self._take(None)

    def solve(self, guess: Array, deadline: float, near: bool) -> None:
        self._take(self._original_local.solve(self._restored(guess), deadline, near))

    def repair(self, guess: Array) -> None:
        self._take(self._original_local.repair(self._restored(guess)))

    def _restored(self, guess: Array) -> Array:
        best, verified = self.best[1], self.verified
        if best is not None and verified is not None and np.array_equal(guess, best):
            return verified
        return self._reduction.restore(guess)

    def _take(self, guess: Array | None) -> None:
        self._original.consider(guess)
        value, point = self._original.best
        if point is not None and value < self.best[0]:
            self.best = value, self._reduction.image(point)

    def _try(self, guesses: Array, solve: bool) -> tuple[Array, Array]:
        points, violations = self._completer.complete(guesses, solve)
        near = violations <= _NEARLY * self.tolerance
        values = np.where(near, points[:, self._problem.objective], np.inf)
        if (before := self.best[0]) > values[best := values.argmin()]:
            self._take(self._reduction.restore(points[best]))
            if self.best[0] == before:  # It is then a start for a local solve.
                violations[best] = max(violations[best], 2 * self.tolerance)
        return points, violations
