"""A node of a graph, and the record that says what its operation means."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from idaes_tnn.maths import Array
from idaes_tnn.maths.intervals import Interval
from idaes_tnn.maths.recorder import Slots
from idaes_tnn.maths.signs import Signs

Shape = tuple[int, ...]
Params = Mapping[str, Any]  # arrays, and numbers, booleans and strings that JSON can hold

# The names of the nodes that add intervals to a network start with this, also in saved files.
INTERVAL_SCOPE = "conformal_width"


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. ``args`` are positions of earlier nodes; ``name`` is the model's layer."""

    op: str
    args: tuple[int, ...]
    shape: Shape
    params: Params = field(default_factory=dict)
    name: str = ""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Derivatives(NamedTuple):
    """A node's derivatives at one point. Tangents lead with an axis of directions; adjoints not."""

    jvp: Callable[..., Array]  # tangents of the arguments -> tangent
    vjp: Callable[[Array], Sequence[Array]]  # adjoint -> adjoints of the arguments
    # Adjoint, tangents of the arguments -> the Hessian of ``adjoint . result`` between each two
    # directions, up to symmetrising. ``None`` if that is zero.
    hessian: Callable[..., Array] | None


@dataclass(frozen=True, kw_only=True)
class Operation:
    """The rules of one operation. ``*args`` has an item for each argument of the node."""

    # (params, *shapes) -> the result's shape, or ``None`` if they do not fit.
    shape: Callable[..., Shape | None]
    # (node, *args) -> the result. Each leads with a batch axis, whose length may be 1 in some.
    value: Callable[..., Array]
    # (node, result, *args) -> the derivatives at one point. No batch axis, here or below.
    derivatives: Callable[..., Derivatives]
    # (node, recorder, *args) -> the result, in the primitives of ``maths.recorder.Recorder``.
    lowering: Callable[..., Slots]
    # (node, *args) -> bounds, rounded outward, from the arguments' bounds, which may be infinite.
    interval: Callable[..., Interval]
    # (node, *args) -> the signs that the result can have, from the arguments' signs.
    signs: Callable[..., Signs]
    # (node, adjoint, *args) -> the VJP in signs: a list, shaped as the arguments. An entry
    # that gets no sign is one that the adjoint's entries do not read.
    vjp_signs: Callable[..., Sequence[Signs]]
    # (node) -> ``None`` if it has no kink. Otherwise a function (builder, width, *args) that builds
    # it with the kink rounded over about ``width``.
    smoothing: Callable[[Node], Callable[..., Any] | None]


def spread(shape: Shape, *arrays: Array) -> Shape:
    """``shape``, if these parameters broadcast to it."""
    if np.broadcast_shapes(shape, *(array.shape for array in arrays)) != shape:
        raise ValueError(f"a parameter does not broadcast to the shape {shape}")
    return shape


def total(x: Array) -> Array:
    """The sum of each row, keeping the axis."""
    return np.add.reduce(x, axis=-1, keepdims=True)  # ``sum`` and ``mean`` cost more


def pair(a: Array, b: Array) -> Array:
    """The inner product of each direction of ``a`` with each of ``b``."""
    return a.reshape(len(a), -1) @ b.reshape(len(b), -1).T
