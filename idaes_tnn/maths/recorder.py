"""What an operation or a function is written in, for the compiled evaluator to run it."""

from __future__ import annotations

from typing import Protocol

from numpy.typing import ArrayLike

from idaes_tnn.maths import Array

# A tensor on a tape: integers that name its entries. NumPy may move, repeat and join them.
Slots = Array


class Recorder(Protocol):
    """The primitives of a tape. The evaluator differentiates whatever is composed of them."""

    def constant(self, value: ArrayLike) -> Slots: ...

    def affine(self, x: Slots, weight: Array, bias: ArrayLike = 0.0) -> Slots:
        """``x @ weight.T + bias``, where ``weight`` and ``bias`` are numbers."""

    def matmul(self, a: Slots, b: Slots) -> Slots:
        """``a @ b``, with equal leading axes."""

    def multiply_add(self, a: Slots | float, b: Slots | float, c: Slots | float = 0.0) -> Slots:
        """``a * b + c``, broadcast. A ``float`` is a constant."""

    def max(self, x: Slots) -> Slots:
        """Over the last axis, which is kept with length 1. The first of equals gives the slope."""

    def apply(self, function: str, x: Slots) -> Slots:
        """One of exp, log, sqrt, reciprocal, sin, cos, tanh, sigmoid, softplus and ndtr."""
