"""The graph: what each operation means, and the check that a list of nodes is well formed.

==============  ===================  =====================================================
Operation       Parameters           Result
==============  ===================  =====================================================
input                                the flat input vector; always node 0
constant        value                ``value``
affine          weight, bias         ``x @ weight.T + bias``
scale           factor, shift        ``x * factor + shift``
add                                  ``a + b``, of equal shapes
multiply                             ``a * b``, of equal shapes
matmul          transposed           ``a @ b``, or ``a @ b.mT``, with equal leading axes
softmax         mask                 over the last axis; 0 where ``mask`` is false
layer_norm      eps, centre          ``c / sqrt(mean(c**2) + eps)`` over the last axis, with
                                     ``c = x - mean(x)`` if ``centre`` and ``x`` otherwise
elementwise     function             an entry of ``functions.FUNCTIONS``
max                                  over the last axis, which is kept with length 1
gather          index                ``x.ravel()[index]``
concatenate     axis                 along ``axis``, which is negative
==============  ===================  =====================================================

``bias``, ``factor``, ``shift`` and ``mask`` broadcast to the node's shape. Shapes have no batch
axis. The last node is the flat output vector.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from idaes_tnn.graph.functions import FUNCTIONS

Array = NDArray[Any]
Shape = tuple[int, ...]
T = TypeVar("T")

MAX_NODES = 100_000
MAX_VALUES = 20_000_000
MAX_WEIGHTS = 10_000_000


def check_size(nodes: int = 0, values: int = 0, weights: int = 0) -> None:
    """Raise ``ValueError`` if any count is past the size limit of a graph."""
    for count, limit, what in (
        (nodes, MAX_NODES, "operations"),
        (values, MAX_VALUES, "intermediate values"),
        (weights, MAX_WEIGHTS, "weights"),
    ):
        if count > limit:
            raise ValueError(
                f"The network is too large: it has at least {count:,} {what}, and the limit is "
                f"{limit:,}. Use a narrower or shallower network, or a shorter horizon."
            )


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. ``args`` are positions of earlier nodes; ``name`` is the model's layer."""

    op: str
    args: tuple[int, ...]
    shape: Shape
    params: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_kink(self) -> bool:
        return self.op == "max" or self.params.get("function") == "relu"


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A function from one flat vector to another. Every instance is well formed and finite."""

    nodes: tuple[Node, ...]

    def __post_init__(self) -> None:
        if not self.nodes or self.nodes[0].op != "input":
            raise ValueError("A graph starts with its input.")
        if len(self.nodes[0].shape) != 1 or len(self.nodes[-1].shape) != 1:
            raise ValueError("A graph's input and output are flat vectors.")
        check_size(nodes=len(self.nodes), values=sum(node.size for node in self.nodes))
        for position, node in enumerate(self.nodes):
            _check_node(node, position, self.nodes)

    @property
    def n_inputs(self) -> int:
        return self.nodes[0].size

    @property
    def n_outputs(self) -> int:
        return self.nodes[-1].size

    @cached_property
    def has_kinks(self) -> bool:
        return any(node.has_kink for node in self.nodes)

    @cached_property
    def consumers(self) -> tuple[tuple[int, ...], ...]:
        """For each node, the positions of the nodes that read it, in order."""
        readers: list[list[int]] = [[] for _ in self.nodes]
        for position, node in enumerate(self.nodes):
            for arg in set(node.args):
                readers[arg].append(position)
        return tuple(map(tuple, readers))

    def interpret(self, rules: Mapping[str, Callable[..., T]], start: T) -> Iterator[T]:
        """Yield ``start``, then ``rules[node.op](node, *arguments)`` for each further node."""
        live = {0: start}
        yield start
        for position, node in enumerate(self.nodes[1:], 1):
            live[position] = rules[node.op](node, *(live[arg] for arg in node.args))
            yield live[position]
            for arg in set(node.args):
                if self.consumers[arg][-1] == position:
                    del live[arg]

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        return self

    def __repr__(self) -> str:
        return f"Graph({self.n_inputs} inputs, {self.n_outputs} outputs, {len(self.nodes)} nodes)"


def result_shape(op: str, params: Mapping[str, Any], shapes: Sequence[Shape]) -> Shape:
    """The shape that an operation gives. Raises ``ValueError`` if its arguments do not fit."""
    match op, shapes:
        case "constant", []:
            return tuple(params["value"].shape)
        case "affine", [(*rows, width)] if params["weight"].shape[1:] == (width,):
            return _spread((*rows, params["weight"].shape[0]), params["bias"])
        case "scale", [shape]:
            return _spread(shape, params["factor"], params["shift"])
        case (("add" | "multiply"), [left, right]) if left == right:
            return left
        case "matmul", [(*batch, rows, inner), (*other, first, second)] if batch == other:
            shared, columns = (second, first) if params["transposed"] else (first, second)
            if shared == inner:
                return (*batch, rows, columns)
        case "softmax", [(*_, _) as shape] if params["mask"].dtype == bool:
            if np.atleast_1d(params["mask"]).any(axis=-1).all():
                return _spread(shape, params["mask"])
            raise ValueError("a softmax masks every entry of a row")
        case "layer_norm", [(*_, _) as shape] if isinstance(params["centre"], bool):
            if 0 < params["eps"] < math.inf:
                return shape
            raise ValueError(f"a normalisation needs a positive eps, not {params['eps']}")
        case "elementwise", [shape] if params["function"] in FUNCTIONS:
            return shape
        case "max", [(*rows, _)]:
            return (*rows, 1)
        case "gather", [shape] if params["index"].dtype.kind == "i":
            if params["index"].min() >= 0 and params["index"].max() < math.prod(shape):
                return tuple(params["index"].shape)
        case "concatenate", [first, *_] if -len(first) <= params["axis"] < 0:
            axis = len(first) + params["axis"]
            if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) == 1:
                return (*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :])
    raise ValueError(f"the operation {op!r} cannot take arguments of shapes {list(shapes)}")


def _spread(shape: Shape, *arrays: Array) -> Shape:
    if np.broadcast_shapes(shape, *(array.shape for array in arrays)) != shape:
        raise ValueError(f"a parameter does not broadcast to the shape {shape}")
    return shape


def _check_node(node: Node, position: int, nodes: Sequence[Node]) -> None:
    where = f"{node.name or 'The network'} ({node.op})"
    if min(node.shape, default=1) < 1 or not all(0 <= arg < position for arg in node.args):
        raise ValueError(f"{where} is empty, or reads a value that does not precede it.")
    for key, value in node.params.items():
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
            if not np.isfinite(value).all():
                raise ValueError(
                    f"{where} has NaN or infinity in its {key}. Check the weights and the data "
                    "given with them; a training run that diverged leaves such weights."
                )
    if position == 0:
        return
    try:
        shape = result_shape(node.op, node.params, [nodes[arg].shape for arg in node.args])
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise ValueError(f"{where} is malformed: {error}") from error
    if shape != node.shape:
        raise ValueError(f"{where} gives the shape {shape}, not {node.shape}.")
