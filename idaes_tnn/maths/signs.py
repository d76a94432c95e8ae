"""Arithmetic on signs alone, which holds whatever the magnitudes are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from idaes_tnn.maths import Array


@dataclass(frozen=True)
class Signs:
    """For each entry, whether it can be positive, and whether it can be negative."""

    plus: Array
    minus: Array

    @staticmethod
    def of(numbers: Array) -> Signs:
        return Signs(numbers > 0, numbers < 0)

    @staticmethod
    def full(shape: tuple[int, ...], plus: Array | bool, minus: Array | bool) -> Signs:
        return Signs(np.full(shape, plus), np.full(shape, minus))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.plus.shape

    @property
    def nonzero(self) -> Array:
        return self.plus | self.minus

    @property
    def mT(self) -> Signs:
        return self.map(np.matrix_transpose)

    def map(self, how: Callable[[Array], Array]) -> Signs:
        """Apply a function that only moves, repeats or drops entries."""
        return Signs(how(self.plus), how(self.minus))

    def __add__(self, other: Signs) -> Signs:
        return Signs(self.plus | other.plus, self.minus | other.minus)

    def __mul__(self, other: Signs) -> Signs:
        return self._times(other, np.logical_and)

    def __matmul__(self, other: Signs) -> Signs:
        return self._times(other, lambda a, b: np.matmul(a, b, dtype=np.float32) > 0)  # by BLAS

    def _times(self, other: Signs, product: Callable[[Array, Array], Array]) -> Signs:
        return Signs(
            product(self.plus, other.plus) | product(self.minus, other.minus),
            product(self.plus, other.minus) | product(self.minus, other.plus),
        )
