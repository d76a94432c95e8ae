"""Writes a graph as a tape. ``docs/tape.md`` gives the format, and ``c/tape.c`` reads it."""

from __future__ import annotations

import hashlib
import math
import struct
from collections import deque
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.graph import Array, Graph
from idaes_tnn.graph.operations import OPERATIONS
from idaes_tnn.maths.recorder import Slots

VERSION = 1
MAX_BYTES = 2**30
MAX_SLOTS = 2**24
MAX_INSTRUCTIONS = 2**20
MAX_MULTIPLICATIONS = 2**36

# Both lists are in the order of their namesakes in c/tape.h.
Primitive = IntEnum("Primitive", "AFFINE MATMUL MULTIPLY_ADD MAXIMUM FUNCTION", start=0)
BUILT_IN = "exp log sqrt reciprocal sin cos tanh sigmoid softplus ndtr".split()  # noqa: SIM905


class TapeTooLarge(ValueError):
    """A graph is past the size limits of a tape."""


def lower(graph: Graph) -> bytes:
    """The same bytes each time. Raises ``ValueError`` if the graph is past the size limits."""
    tape = TapeWriter(graph.n_inputs)
    tensors = graph.walk(
        lambda _, node, *xs: OPERATIONS[node.op].lowering(node, tape, *xs),
        np.arange(graph.n_inputs),
    )
    return tape.finish(deque(tensors, maxlen=1).pop())


class TapeWriter:
    """The ``Recorder`` that writes a tape.

    Constants come first on a tape, but are not all known until its end. Until then they count down
    from -1, and the other slots count up from 0.
    """

    def __init__(self, n_inputs: int) -> None:
        self._n_inputs = self._n_variables = n_inputs
        self._constants: dict[float, int] = {}
        self._weights: dict[bytes, int] = {}  # Where each starts. A decoder's steps share theirs.
        self._instructions: list[tuple[int, ...]] = []
        self._operands: list[Slots] = []
        self._n_weights = self._n_operands = self._multiplications = 0

    def constant(self, value: ArrayLike) -> Slots:
        known, numbers = self._constants, np.asarray(value, dtype=float)
        places = [known.setdefault(number, len(known)) for number in numbers.ravel().tolist()]
        return (-1 - np.array(places)).reshape(numbers.shape)

    def affine(self, x: Slots, weight: Array, bias: ArrayLike = 0.0) -> Slots:
        columns, inner = weight.shape
        shape = (*x.shape[:-1], columns)
        start = self._weights.setdefault(weight.T.astype("<f8").tobytes(), self._n_weights)
        self._n_weights = max(self._n_weights, start + weight.size)
        operands = [x, np.broadcast_to(self.constant(bias), shape)]
        axes = (1, x.size // inner, inner, columns)
        return self._emit(Primitive.AFFINE, axes, operands, start).reshape(shape)

    def matmul(self, a: Slots, b: Slots) -> Slots:
        *groups, rows, inner = a.shape
        axes = (math.prod(groups), rows, inner, b.shape[-1])
        return self._emit(Primitive.MATMUL, axes, [a, b]).reshape(*groups, rows, b.shape[-1])

    def multiply_add(self, a: Slots | float, b: Slots | float, c: Slots | float = 0.0) -> Slots:
        slots = (self.constant(x) if isinstance(x, float) else x for x in (a, b, c))
        operands = list(np.broadcast_arrays(*slots))
        axes = (1, operands[0].size, 1, 1)
        return self._emit(Primitive.MULTIPLY_ADD, axes, operands).reshape(operands[0].shape)

    def max(self, x: Slots) -> Slots:
        axes = (1, x.size // x.shape[-1], x.shape[-1], 1)
        return self._emit(Primitive.MAXIMUM, axes, [x]).reshape(*x.shape[:-1], 1)

    def apply(self, function: str, x: Slots) -> Slots:
        code = BUILT_IN.index(function)
        return self._emit(Primitive.FUNCTION, (1, x.size, 1, 1), [x], code).reshape(x.shape)

    def finish(self, outputs: Slots) -> bytes:
        self._add_operands([outputs])
        slots, n_constants = np.concatenate(self._operands), len(self._constants)
        counts = (self._n_inputs, outputs.size, n_constants, self._n_weights, len(slots))
        body = b"".join(
            [
                struct.pack("<6I", *counts, len(self._instructions)),
                np.array(list(self._constants), "<f8").tobytes(),
                *self._weights,
                np.where(slots < 0, -1 - slots, slots + n_constants).astype("<u4").tobytes(),
                np.array(self._instructions, "<u4").tobytes(),
            ]
        )
        return struct.pack("<8sI16s", b"TNNTAPE\n", VERSION, hashlib.sha256(body).digest()) + body

    def _emit(
        self, code: Primitive, axes: tuple[int, ...], operands: list[Slots], parameter: int = 0
    ) -> Slots:
        groups, rows, _, columns = axes
        first = self._n_variables
        self._instructions.append((code, *axes, parameter))
        self._n_variables += groups * rows * columns
        self._multiplications += math.prod(axes)
        self._add_operands(operands)
        return np.arange(first, self._n_variables)

    def _add_operands(self, operands: list[Slots]) -> None:
        self._n_operands += sum(x.size for x in operands)
        n_constants, n_instructions = len(self._constants), len(self._instructions)
        size = 52 + 8 * (n_constants + self._n_weights) + 4 * self._n_operands + 24 * n_instructions
        for count, limit, what in (
            (n_constants + self._n_variables, MAX_SLOTS, "intermediate values"),
            (max(x.size for x in operands), MAX_SLOTS, "values in one tensor"),
            (n_instructions, MAX_INSTRUCTIONS, "instructions"),
            (self._multiplications, MAX_MULTIPLICATIONS, "multiplications"),
            (size, MAX_BYTES, "bytes"),
        ):
            if count > limit:
                raise TapeTooLarge(
                    f"The network is too large for the compiled evaluator: it takes at least "
                    f"{count:,} {what}, and the limit is {limit:,}. Use a narrower or shallower "
                    "network, or a shorter horizon."
                )
        self._operands += [np.ravel(x).astype(np.int32) for x in operands]
