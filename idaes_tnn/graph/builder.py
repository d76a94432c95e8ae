"""Builds graphs. It folds constants, shares repeated work and drops what the output never reads."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.graph.core import Graph, check_size, walk_back
from idaes_tnn.graph.node import Node, Params, Shape
from idaes_tnn.graph.operations import OPERATIONS, result_shape
from idaes_tnn.maths import Array

# A score shifted down this far has weight 0 in float64: frameworks write masks this way.
_MASKED = -1e30


@dataclass(frozen=True)
class Tensor:
    """A value that depends on the input. Values that do not are plain arrays."""

    position: int
    shape: Shape


Operand = Tensor | Array


class GraphBuilder:
    """Each method takes tensors or constants, broadcasts as NumPy does, and returns either kind."""

    def __init__(self, n_inputs: int, exact_extremes: bool = False) -> None:
        self.exact_extremes = exact_extremes
        self.may_cancel = False  # Whether ``exact_extremes`` could have given other values.
        self._nodes = [Node("input", (), (n_inputs,), name="input")]
        self._known: dict[Hashable, Tensor] = {}
        self._arrays: dict[Hashable, Array] = {}
        self._scope = ""
        self._values = self._weights = 0
        self.input = Tensor(0, (n_inputs,))

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Name the nodes made inside after a layer of the model. Scopes nest, joined by dots."""
        outer = self._scope
        self._scope = ".".join(part for part in (outer, name) if part)
        try:
            yield
        finally:
            self._scope = outer

    def apply(self, op: str, operands: Sequence[Operand], **params: object) -> Operand:
        """Any operation, as it is: nothing is broadcast or simplified, but constants are folded."""
        shape = result_shape(op, params, [x.shape for x in operands])
        if any(isinstance(x, Tensor) for x in operands):
            args = tuple(self._tensor(x).position for x in operands)
            return self._append(op, args, shape, params)
        with np.errstate(all="ignore"):
            batches = (_floats(x)[None] for x in operands)
            return np.asarray(OPERATIONS[op].value(Node(op, (), shape, params), *batches)[0])

    def copy(self, node: Node, operands: Sequence[Operand]) -> Tensor:
        """A node of another graph on new arguments, without the cost of looking for repeats."""
        args = tuple(self._tensor(x).position for x in operands)
        self._nodes.append(Node(node.op, args, node.shape, node.params, self._scope))
        return Tensor(len(self._nodes) - 1, node.shape)

    def affine(self, x: Operand, weight: ArrayLike, bias: ArrayLike | None = None) -> Operand:
        """``x @ weight.T + bias``."""
        bias = 0.0 if bias is None else bias
        return self.apply("affine", [x], weight=_floats(weight), bias=_floats(bias))

    def scale(self, x: Operand, factor: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> Operand:
        """``x * factor + shift``. A shift of minus infinity is a mask, for a softmax to read."""
        factor, shift = _floats(factor), _floats(shift)
        x = self.broadcast(x, np.broadcast_shapes(x.shape, factor.shape, shift.shape))
        if (factor == 1).all() and not shift.any():
            return x
        inner = self._source(x, "scale")
        if inner is not None and (inner.params["shift"] <= _MASKED).any():
            earlier = np.where(factor == 0, 0.0, inner.params["shift"])
            x, shift = self._argument(inner), earlier * factor + shift
            factor = inner.params["factor"] * factor
        return self.apply("scale", [x], factor=_floats(factor), shift=_floats(shift))

    def add(self, a: Operand | float, b: Operand | float) -> Operand:
        if not isinstance(b, Tensor):
            return self.scale(_operand(a), shift=b)
        if not isinstance(a, Tensor):
            return self.scale(b, shift=a)
        return self.apply("add", self._alike(a, b))

    def subtract(self, a: Operand | float, b: Operand | float) -> Operand:
        return self.add(a, self.scale(_operand(b), -1.0))

    def multiply(self, a: Operand | float, b: Operand | float) -> Operand:
        if not isinstance(b, Tensor):
            return self.scale(_operand(a), b)
        if not isinstance(a, Tensor):
            return self.scale(b, a)
        if a == b:
            return self.elementwise("square", a)
        return self.apply("multiply", self._alike(a, b))

    def divide(self, a: Operand | float, b: Operand | float) -> Operand:
        return self.multiply(a, self.elementwise("reciprocal", _operand(b)))

    def matmul(self, a: Operand, b: Operand) -> Operand:
        """``a @ b``, for operands of two axes or more."""
        if not isinstance(b, Tensor) and b.size == b.shape[-2] * b.shape[-1]:
            product = self.affine(a, b.reshape(b.shape[-2:]).T)
            return self.broadcast(product, (1,) * (b.ndim - len(a.shape)) + product.shape)
        if a.shape[-1] == b.shape[-2] == 1 and not isinstance(a, Tensor):
            return self.multiply(a, b)
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (self.broadcast(x, batch + x.shape[-2:]) for x in (a, b))
        # Bounds follow errors along the last axis, so a transpose is better left undone.
        transposed = not self._keeps_rows(b) and self._keeps_rows(self.swap(b))
        return self.apply("matmul", [a, self.swap(b) if transposed else b], transposed=transposed)

    def softmax(self, x: Operand, mask: ArrayLike = True) -> Operand:
        """Over the last axis, among the entries where ``mask`` is true."""
        keep = np.asarray(mask, dtype=bool)
        inner = self._source(x, "scale")
        if inner is not None and (hidden := inner.params["shift"] <= _MASKED).any():
            keep = keep & ~hidden
            shift = np.where(hidden, 0.0, inner.params["shift"])
            x = self.scale(self._argument(inner), inner.params["factor"], shift)
        if x.shape[-1] == 1 and keep.all():
            return np.ones(x.shape)
        return self.apply("softmax", [x], mask=np.asarray(True) if keep.all() else np.array(keep))

    def layer_norm(
        self,
        x: Operand,
        eps: float,
        weight: ArrayLike | None = None,
        bias: ArrayLike | None = None,
        centre: bool = True,
    ) -> Operand:
        """Layer norm over the last axis, or RMS norm without ``centre``."""
        y = self.apply("layer_norm", [x], eps=float(eps), centre=bool(centre))
        return self.scale(y, 1.0 if weight is None else weight, 0.0 if bias is None else bias)

    def elementwise(self, function: str, x: Operand) -> Operand:
        return self.apply("elementwise", [x], function=function)

    def max(self, x: Operand) -> Operand:
        """Over the last axis, which is kept with length 1."""
        return x if x.shape[-1] == 1 else self.apply("max", [x])

    def maximum(self, x: Operand, y: Operand) -> Operand:
        """The greater at each entry, without rounding."""
        pair = [self.reshape(v, (*v.shape, 1)) for v in self._alike(x, y)]
        return self.reshape(self.max(self.concatenate(pair, -1)), pair[0].shape[:-1])

    def extreme(self, sign: float, x: Operand, y: Operand | float) -> Operand:
        """The greater at each entry, or the lesser if ``sign`` is -1. ``y`` may be infinite.

        Unless ``exact_extremes``, it is ``y + relu(x - y)``, which is bounded more tightly, but
        rounds ``x`` to the last place of ``y``.
        """
        y = _operand(y)
        if not isinstance(y, Tensor):
            idle = sign * y <= (-np.inf if self.exact_extremes else _MASKED)
            self.may_cancel |= bool((np.isfinite(y) & (sign * y < 0)).any())
            if idle.all():
                return self.broadcast(x, np.broadcast_shapes(x.shape, y.shape))
            if idle.any():
                rest = self.extreme(sign, x, np.where(idle, 0, y))
                return self.add(self.scale(x, idle), self.scale(rest, ~idle))
            if not self.exact_extremes or (sign * y >= 0).all():
                return self.scale(self.elementwise("relu", self.scale(x, sign, -sign * y)), sign, y)
        self.may_cancel = True
        if self.exact_extremes:
            return self.scale(self.maximum(self.scale(x, sign), self.scale(y, sign)), sign)
        excess = self.elementwise("relu", self.scale(self.subtract(x, y), sign))
        return self.add(self.scale(excess, sign), y)

    def sum(self, x: Operand, axis: int, factor: float = 1.0) -> Operand:
        """``factor`` times the sum over an axis, which is kept with length 1."""
        axis %= len(x.shape)
        weights = np.full((1, x.shape[axis]), factor)
        if x.shape[axis] == 1:
            return self.scale(x, factor)
        if axis == len(x.shape) - 1:
            return self.affine(x, weights)
        return self.swap(self.matmul(weights, self.swap(x, axis, -2)), axis, -2)

    def mean(self, x: Operand, axis: int) -> Operand:
        return self.sum(x, axis, 1 / x.shape[axis])

    def rearrange(self, x: Operand, how: Callable[[Array], Array]) -> Operand:
        """Apply any NumPy function that only moves, repeats or drops entries."""
        if not isinstance(x, Tensor):
            return np.asarray(how(x))
        return self.gather(x, how(_positions(x.shape)))

    def reshape(self, x: Operand, shape: Sequence[int]) -> Operand:
        return self.rearrange(x, lambda entries: entries.reshape(shape))

    def swap(self, x: Operand, first: int = -2, second: int = -1) -> Operand:
        return self.rearrange(x, lambda entries: entries.swapaxes(first, second))

    def broadcast(self, x: Operand, shape: Shape) -> Operand:
        if x.shape == shape:
            return x
        return self.rearrange(x, lambda entries: np.broadcast_to(entries, shape))

    def gather(self, x: Operand, index: ArrayLike) -> Operand:
        """``x.ravel()[index]``."""
        check_size(values=np.size(index))
        index = np.array(index, dtype=np.int64, order="C")
        if np.array_equal(index, _positions(x.shape)):
            return x
        if (inner := self._source(x, "gather")) is not None:
            return self.gather(self._argument(inner), inner.params["index"].ravel()[index])
        if (inner := self._source(x, "concatenate")) is not None:
            parts = [self._argument(inner, k) for k in range(len(inner.args))]
            axis = inner.params["axis"]
            owner = np.concatenate([np.full(p.shape, k) for k, p in enumerate(parts)], axis).ravel()
            used = np.unique(owner[index])
            if len(used) < len(parts):
                renumbered = np.cumsum(np.isin(owner, used)) - 1
                fewer = self.concatenate([parts[k] for k in used], axis)
                return self.gather(fewer, renumbered[index])
        return self.apply("gather", [x], index=index)

    def concatenate(self, parts: Sequence[Operand], axis: int) -> Operand:
        parts = [part for part in parts if 0 not in part.shape] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        rank = len(parts[0].shape)
        return self.apply("concatenate", parts, axis=axis % rank - rank)

    def origin(self, x: Operand | None, op: str) -> tuple[Params, list[Operand]] | None:
        """The parameters and arguments of the node that gave ``x``, if it is an ``op``."""
        node = None if x is None else self._source(x, op)
        if node is None:
            return None
        return node.params, [self._argument(node, k) for k in range(len(node.args))]

    def build(self, output: Operand) -> Graph:
        """The graph that gives ``output``, flattened."""
        last = self._tensor(self.reshape(output, [-1])).position
        needed = {0, *walk_back(self._nodes[: last + 1], lambda _, n, __: [0] * len(n.args), 0)}
        renumbered = {old: new for new, old in enumerate(sorted(needed))}
        kept = (self._nodes[old] for old in renumbered)
        return Graph(tuple(replace(n, args=tuple(renumbered[a] for a in n.args)) for n in kept))

    def _alike(self, a: Operand, b: Operand) -> list[Operand]:
        shape = np.broadcast_shapes(a.shape, b.shape)
        return [self.broadcast(a, shape), self.broadcast(b, shape)]

    def _source(self, x: Operand, op: str) -> Node | None:
        if isinstance(x, Tensor) and self._nodes[x.position].op == op:
            return self._nodes[x.position]
        return None

    def _argument(self, node: Node, which: int = 0) -> Operand:
        source = self._nodes[node.args[which]]
        if source.op == "constant":
            return source.params["value"]
        return Tensor(node.args[which], source.shape)

    def _keeps_rows(self, x: Operand) -> bool:
        """Whether each row of ``x`` comes from one row of the value that it was moved from."""
        node = self._source(x, "gather")
        if node is None:
            return True
        rows = node.params["index"] // (self._nodes[node.args[0]].shape or (1,))[-1]
        return bool((rows == rows[..., :1]).all())

    def _tensor(self, x: Operand) -> Tensor:
        if isinstance(x, Tensor):
            return x
        return self._append("constant", (), x.shape, {"value": _floats(x)})

    def _append(self, op: str, args: tuple[int, ...], shape: Shape, params: Params) -> Tensor:
        params = {k: self._share(v) if isinstance(v, np.ndarray) else v for k, v in params.items()}
        key = (op, args, *(id(v) if isinstance(v, np.ndarray) else v for v in params.values()))
        if key not in self._known:
            self._known[key] = Tensor(len(self._nodes), shape)
            self._nodes.append(Node(op, args, shape, params, self._scope))
            self._values += self._nodes[-1].size
            check_size(len(self._nodes), self._values, self._weights)
        return self._known[key]

    def _share(self, array: Array) -> Array:
        """One private copy of each distinct array, however many steps of a decoder use it."""
        key = (array.shape, array.dtype.kind, hashlib.sha256(array.tobytes()).digest())
        if key not in self._arrays:
            self._arrays[key] = np.array(array, order="C")
            self._weights += array.size if array.dtype.kind == "f" else 0
        return self._arrays[key]


def _floats(value: ArrayLike | Operand) -> Array:
    return np.asarray(value, dtype=np.float64)


def _operand(value: Operand | float) -> Operand:
    return value if isinstance(value, Tensor) else _floats(value)


def _positions(shape: Shape) -> Array:
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)
