"""Finds the values that a graph divides by their own norm, and the ranges that follow from that.

Step by step, ``x / max(|x|, eps)`` is bounded only by ``|x| / eps``. Whole, it lies in the unit
ball. Every entry of every node has a number, which a gather passes on, so a vector is recognised
however it has been moved. Only shapes and constants are read: the results hold on any box.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from idaes_tnn.graph import Array, Graph, Node
from idaes_tnn.maths.rounding import UP

_DEPTH = 24  # nodes, from a quotient back to the entries of its norm
_MOST_ENTRIES = 4_000_000
_NON_NEGATIVE = ("relu", "softplus", "sigmoid", "exp")


class Range(NamedTuple):
    lower: Array | float
    upper: Array | float
    radius: float | None = None  # of a ball that holds each row


class _Vectors(NamedTuple):
    """A vector for each entry of a node: the entries numbered ``table[which]``."""

    table: Array
    which: Array


class _Norm(NamedTuple):
    """Compares a node with ``N``, the product of its vectors' norms.

    With a positive ``power``, ``node >= factor * N**power``, and ``factor`` is positive too. With a
    negative one, the node lies between 0 and ``factor * N**power``. The norms are Euclidean, or
    else the largest magnitude, which is never more. ``factor`` is rounded once at each node, and
    stays far from underflow, so ``UP`` covers that.
    """

    vectors: tuple[_Vectors, ...]
    factor: float
    power: float
    euclidean: bool = True


class _Unit(NamedTuple):
    """Entries of one ``group`` that differ in ``member`` have a length of at most ``radius``."""

    group: Array
    member: Array
    radius: float


def norm_ranges(graph: Graph) -> dict[int, Range]:
    """By position: the ranges of normalised vectors, of their dot products, and of the norms."""
    if not any(node.params.get("function") == "reciprocal" for node in graph.nodes):
        return {}
    with np.errstate(all="ignore"):
        return _NormFinder(graph).ranges


class _NormFinder:
    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes
        self.starts = np.cumsum([0, *(node.size for node in graph.nodes)])
        self.ranges: dict[int, Range] = {}
        self.units: dict[int, _Unit] = {}
        self.norms: dict[int, _Norm | None] = {}
        self.divided: set[int] = set()
        for position, node in enumerate(graph.nodes):
            if node.params.get("function") == "reciprocal" or self.divided.intersection(node.args):
                self.divided.add(position)
            else:
                continue
            if node.op == "multiply":
                self._quotient(position, *node.args)
                self._quotient(position, *node.args[::-1])
            elif node.op == "gather" and (unit := self.units.get(node.args[0])):
                group, member = (x.ravel()[node.params["index"]] for x in unit[:2])
                self.units[position] = _Unit(group, member, unit.radius)
            elif self.units and (dot := self._dot(position, self.units)):
                # Cauchy and Schwarz: |u . v| <= |u| |v|.
                reach = dot[0] * _length(dot[1]) * _length(dot[2]) * UP
                if np.isfinite(reach).any():
                    self.ranges[position] = Range(-reach, reach)

    def _quotient(self, position: int, top: int, inverse: int) -> None:
        norm = self._norm(inverse, _DEPTH) if inverse in self.divided else None
        if norm is None or norm.power != -1:
            return
        reach = abs(norm.factor) * UP
        if len(norm.vectors) == 2:
            dot = self._dot(top, None)
            if dot and norm.euclidean:
                first, second = (v.table[v.which] for v in norm.vectors)
                left, right = dot[1].member, dot[2].member
                same = _equal(left, first) & _equal(right, second)
                same = same | _equal(left, second) & _equal(right, first)
                most = np.where(same, dot[0] * reach, np.inf)  # Cauchy and Schwarz
                self.ranges[position] = Range(-most, most)
            return
        # Is each numerator an entry of the vector that it is divided by? Number each such pair.
        (table, which), total = norm.vectors[0], self.starts[-1]
        listed = np.arange(len(table))[:, None] * total + table
        inside = np.isin(which * total + self._numbers(top), listed)
        if not inside.any() and (gain := self._gain(top)) is not None:
            top, reach = self.nodes[top].args[0], reach * float(np.abs(gain).max())
            inside = np.isin(which * total + self._numbers(top), listed)
        if not inside.any():
            return
        most, radius = np.where(inside, reach, np.inf), None  # No entry exceeds the norm.
        if inside.all() and norm.euclidean and inside.ndim:
            self.units[position] = unit = _Unit(which, self._numbers(top), reach)
            radius = reach if np.isfinite(_length(unit)).all() else None
        self.ranges[position] = Range(-most, most, radius)

    def _dot(
        self, position: int, units: dict[int, _Unit] | None
    ) -> tuple[float, _Unit, _Unit] | None:
        """``(weight, u, v)``, if each entry's magnitude is ``weight * |u . v|`` over a last axis.

        The vectors are taken from ``units``. With none, only their members' numbers have meaning.
        """
        node = self.nodes[position]
        if node.op == "gather":
            if units or not (inner := self._dot(node.args[0], None)):
                return None
            index = node.params["index"]
            u, v = (x.member.reshape(-1, x.member.shape[-1])[index] for x in inner[1:])
            return inner[0], _Unit(u, u, np.inf), _Unit(v, v, np.inf)
        if summed := self._terms(node):
            weight, source, index = summed
            while self.nodes[source].op == "gather":
                index = self.nodes[source].params["index"].ravel()[index]
                source = self.nodes[source].args[0]
            if self.nodes[source].op != "multiply":
                return None
            args, indices = self.nodes[source].args, [index, index]
        elif node.op == "matmul" and node.size * self._shape(node, 0)[-1] <= _MOST_ENTRIES:
            if units and not units.keys() >= set(node.args):
                return None
            a, b = (_positions(self._shape(node, k)) for k in range(2))
            b = b if node.params["transposed"] else b.mT
            weight, args = 1.0, node.args
            indices = list(np.broadcast_arrays(a[..., :, None, :], b[..., None, :, :]))
        else:
            return None
        pair = []
        for arg, index in zip(args, indices):
            if units and arg not in units:
                return None
            unit = units[arg] if units else _Unit(self._numbers(arg), self._numbers(arg), np.inf)
            pair.append(_Unit(unit.group.ravel()[index], unit.member.ravel()[index], unit.radius))
        return weight, pair[0], pair[1]

    def _norm(self, position: int, depth: int) -> _Norm | None:
        if position not in self.norms and depth:
            found = self._compare(position, depth - 1)
            usable = found is not None and 1e-100 < abs(found.factor) < 1e100
            self.norms[position] = found if usable else None
        return self.norms.get(position)

    def _compare(self, position: int, depth: int) -> _Norm | None:
        node = self.nodes[position]
        function = node.params.get("function")
        if function == "square":
            return self._magnitude(node.args[0], 2)
        if function in _NON_NEGATIVE:
            return self._magnitude(position, 1)
        if (argument := self._absolute(node)) is not None:
            return self._magnitude(argument, 1)
        if limited := self._limited(node):
            argument, sign, limit = limited
            inner = self._norm(argument, depth)
            if inner is None or inner.power > 0:
                return inner if sign > 0 else None  # max(x, limit) >= x
            # A limit on the value's own side of 0 only moves it towards 0.
            return inner if sign * inner.factor < 0 and (sign * limit <= 0).all() else None
        if node.op == "max" or (summed := self._terms(node)):
            if node.op == "max":
                summed = 1.0, node.args[0], _positions(self._shape(node, 0))[..., None, :]
            return self._joined(position, summed, depth) if summed else None
        if node.op not in ("gather", "scale", "multiply", "elementwise"):
            return None
        if (inner := self._norm(node.args[0], depth)) is None:
            return None
        vectors, factor, power, euclidean = inner
        if node.op == "gather":
            moved = (_Vectors(t, which.ravel()[node.params["index"]]) for t, which in vectors)
            return inner._replace(vectors=tuple(moved))
        if node.op == "scale":
            gain, shift = node.params["factor"], node.params["shift"]
            if power > 0 and gain.min() > 0 and shift.min() >= 0:
                return inner._replace(factor=factor * float(gain.min()))
            if power < 0 and not np.ptp(gain) and not shift.any():
                return inner._replace(factor=factor * float(gain.min()))
        elif node.op == "multiply":
            other = self._norm(node.args[1], depth)
            if other and len(both := vectors + other.vectors) == 2 and other.power == power:
                return _Norm(both, factor * other.factor, power, euclidean and other.euclidean)
        elif function == "sqrt" and factor > 0:
            return inner._replace(factor=factor**0.5, power=power / 2)
        elif function == "reciprocal" and power > 0:
            return inner._replace(factor=1 / factor, power=-power)
        return None

    def _joined(self, position: int, terms: tuple[float, int, Array], depth: int) -> _Norm | None:
        """A sum or a maximum of powers of norms, against the norm of the vectors end to end."""
        weight, source, index = terms
        inner = self._norm(source, depth)
        if inner is None or inner.power not in (1, 2) or len(inner.vectors) > 1:
            return None
        (table, which), node = inner.vectors[0], self.nodes[position]
        if index.size * table.shape[1] > _MOST_ENTRIES:
            return None
        self.ranges[position] = Range(0.0, np.inf)
        # For a power of 1 or 2, |a|**power + |b|**power >= |(a, b)|**power. A maximum does the same
        # for the largest magnitude. An entry that is listed twice only lengthens the vector.
        joined = _Vectors(
            table[which.ravel()[index]].reshape(node.size, -1), _positions(node.shape)
        )
        euclidean = inner.euclidean and node.op != "max"
        return _Norm((joined,), inner.factor * weight, inner.power, euclidean)

    def _magnitude(self, position: int, power: int) -> _Norm:
        numbers = self._numbers(position)
        return _Norm((_Vectors(numbers.reshape(-1, 1), _positions(numbers.shape)),), 1.0, power)

    def _terms(self, node: Node) -> tuple[float, int, Array] | None:
        """``(weight, source, index)``, if the node is ``weight * source.flat[index].sum(-1)``."""
        if node.op == "affine" and node.shape[-1] == 1 and not node.params["bias"].any():
            weights, source = node.params["weight"], node.args[0]
            index = _positions(self.nodes[source].shape)[..., None, :]
        elif node.op == "matmul" and node.shape[-2] == 1:
            weights, source = self.nodes[node.args[0]].params.get("value"), node.args[1]
            index = _positions(self.nodes[source].shape)
            index = (index if node.params["transposed"] else index.mT)[..., None, :, :]
        else:
            return None
        if weights is None or np.ptp(weights) or weights.min() <= 0:
            return None
        return float(weights.min()), source, index

    def _absolute(self, node: Node) -> int | None:
        """``x``, if the node is ``-x + 2 relu(x)``."""
        if node.op != "add":
            return None
        left, right = (self._gain(arg) for arg in node.args)
        if left is None or right is None or (left != -1).any() or (right != 2).any():
            return None
        x, relu = (self.nodes[arg].args[0] for arg in node.args)
        kink = self.nodes[relu]
        return x if kink.params.get("function") == "relu" and kink.args == (x,) else None

    def _limited(self, node: Node) -> tuple[int, float, Array] | None:
        """``(x, sign, limit)``, if the node is ``max(x, limit)``, or with a sign of -1 the min."""
        inner = self.nodes[node.args[0]] if node.args else node
        if node.op == "max" and inner.op == "concatenate" and inner.shape[-1] == 2:
            limit = self.nodes[inner.args[-1]].params.get("value")
            paired = inner.params["axis"] == -1 and len(inner.args) == 2
            return (inner.args[0], 1.0, limit) if paired and limit is not None else None
        if node.op != "scale" or inner.params.get("function") != "relu":
            return None
        excess, sign, limit = self.nodes[inner.args[0]], node.params["factor"], node.params["shift"]
        if excess.op != "scale" or np.ptp(sign) or abs(sign.min()) != 1:
            return None
        if (excess.params["factor"] != sign).any() or (excess.params["shift"] + sign * limit).any():
            return None
        return excess.args[0], float(sign.min()), limit

    def _gain(self, position: int) -> Array | None:
        node = self.nodes[position]
        pure = node.op == "scale" and not node.params["shift"].any()
        return node.params["factor"] if pure else None

    def _numbers(self, position: int) -> Array:
        node = self.nodes[position]
        if node.op == "gather":
            return np.asarray(self._numbers(node.args[0]).ravel()[node.params["index"]])
        return np.asarray(self.starts[position] + _positions(node.shape))

    def _shape(self, node: Node, which: int) -> tuple[int, ...]:
        return self.nodes[node.args[which]].shape


def _length(unit: _Unit) -> Array:
    """A bound on the length of each row. It is infinite unless the row is part of one group."""
    whole = (unit.group == unit.group[..., :1]).all(-1)
    return np.where(whole & np.diff(np.sort(unit.member)).all(-1), unit.radius, np.inf)


def _equal(a: Array, b: Array) -> Array:
    return np.asarray(a.shape == b.shape and (a == b).all(-1))


def _positions(shape: tuple[int, ...]) -> Array:
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)
