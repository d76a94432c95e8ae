"""Comparisons that a graph takes as settled, and the proof that they are over a box."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from idaes_tnn.graph.core import Graph, walk_back
from idaes_tnn.graph.forward import evaluate
from idaes_tnn.graph.node import Node
from idaes_tnn.graph.operations import OPERATIONS
from idaes_tnn.graph.serialise import decode_arrays, decode_graph, encode_array, encode_graph
from idaes_tnn.maths import Array
from idaes_tnn.maths.intervals import Interval, known
from idaes_tnn.maths.signs import Signs

Ranging = Callable[[Graph, Array, Array], Interval]

# One proof bounds about this many nodes, which takes a second. So many numbers cost as one more.
_NODES = 10_000
_NUMBERS_PER_NODE = 5_000


@dataclass(frozen=True, eq=False)
class Guard:
    """The network is its model only while each output of ``graph`` stays on its side of ``limit``.

    The three rows of ``allowed`` say whether an output may be below, at and above its limit.
    """

    graph: Graph
    limit: Array
    allowed: Array
    reason: str

    def __post_init__(self) -> None:
        size = self.graph.n_outputs
        fits = self.limit.shape == (size,) and self.allowed.shape == (3, size)
        if not (fits and self.allowed.dtype == bool and np.isfinite(self.limit).all()):
            raise ValueError(f"Malformed guard: {self.reason}.")

    def is_in(self, lower: Array, upper: Array) -> bool:
        """Whether it may switch inside the box, which may be endless. ``False`` is proved."""
        return bool(self._doubts_by_intervals(lower, upper).any())

    def doubts(self, lower: Array, upper: Array, tighter: Ranging) -> Array:
        """The outputs that are not proved to keep their sides over the box.

        ``tighter`` bounds the graph over a finite box, where intervals fail but might be too wide.
        """
        doubted = self._doubts_by_intervals(lower, upper)
        if doubted.any() and self._halves(lower, upper, self.reads(doubted)):
            doubted &= self._crossing(known(*tighter(self.graph, lower, upper)))
        return doubted

    def _doubts_by_intervals(self, lower: Array, upper: Array) -> Array:
        doubted, budget = self._unproved(lower, upper), _NODES // sum(map(_cost, self.graph.nodes))
        # One output at a time, since those that read different inputs would multiply the boxes.
        while doubted.any():
            first = np.arange(doubted.size) == doubted.argmax()
            read, boxes, left = self.reads(first), [(lower, upper)], np.zeros_like(doubted)
            while boxes:
                if (budget := budget - 3) < 0 or not (halves := self._halves(*boxes.pop(), read)):
                    return doubted
                for half in halves:
                    if ((unproved := self._unproved(*half)) & first).any():
                        boxes.append(half)
                    else:
                        left |= unproved
            doubted &= left
        return doubted

    def switched(self, points: Array) -> Array:
        """Whether it has switched at each row of inputs, as far as float64 shows."""
        values = self._values(points)
        reached = sides((values, values), self.limit)
        return np.asarray((reached & ~self.allowed[:, None]).any(axis=(0, 2)))

    def reads(self, outputs: Array) -> Array:
        """Whether each input reaches any of the ``outputs``, which are a mask."""
        nodes = self.graph.nodes

        def back(_: int, node: Node, adjoint: Signs) -> list[Signs]:
            anything = (Signs.full(nodes[arg].shape, True, True) for arg in node.args)
            return list(OPERATIONS[node.op].vjp_signs(node, adjoint, *anything))

        reached = walk_back(nodes, back, Signs(outputs, outputs))
        return reached[0].nonzero if 0 in reached else np.zeros(self.graph.n_inputs, bool)

    def encoded(self) -> dict[str, Any]:
        arrays = {"limit": encode_array(self.limit), "allowed": encode_array(self.allowed)}
        return {"graph": encode_graph(self.graph), **arrays, "reason": self.reason}

    @classmethod
    def decoded(cls, data: dict[str, Any]) -> Guard:
        limit, allowed = decode_arrays([data["limit"], data["allowed"]])
        return cls(decode_graph(data["graph"]), limit, allowed, str(data["reason"]))

    def _values(self, points: Array) -> Array:
        with np.errstate(all="ignore"):
            return evaluate(self.graph, points)

    def _unproved(self, lower: Array, upper: Array) -> Array:
        return self._crossing(ranges(self.graph, lower, upper))

    def _crossing(self, values: Interval) -> Array:
        return np.asarray((sides(values, self.limit) & ~self.allowed).any(axis=0))

    def _halves(self, lower: Array, upper: Array, read: Array) -> list[Interval]:
        """The box cut across the widest input that is ``read``, unless that is no use."""
        if not np.isfinite([lower, upper]).all():
            return []
        centre = (lower / 2 + upper / 2).clip(lower, upper)
        widths = np.minimum(centre - lower, upper - centre) * read
        values = self._values(np.array([lower, centre, upper]))
        if not widths.any() or self._crossing((values.min(axis=0), values.max(axis=0))).any():
            return []
        cut = np.arange(lower.size) == widths.argmax()
        return [(lower, np.where(cut, centre, upper)), (np.where(cut, centre, lower), upper)]


def sides(values: Interval, limit: Array) -> Array:
    """In three rows, whether each value can be below, at and above its limit."""
    low, high = values
    return np.array([low < limit, (low <= limit) & (limit <= high), high > limit])


def ranges(graph: Graph, lower: Array, upper: Array) -> Interval:
    """Bounds on the outputs wherever they are defined in a box, which may be endless.

    They are rounded outward, but not across zero where the signs show that it is never crossed.
    """
    with np.errstate(all="ignore"):
        return deque(graph.walk(_signed_interval, known(lower, upper)), maxlen=1).pop()


def _signed_interval(_: int, node: Node, *arguments: Interval) -> Interval:
    operation = OPERATIONS[node.op]
    low, high = known(*operation.interval(node, *arguments))
    given = [Signs(x[1] > 0, x[0] < 0) for x in arguments]
    if node.op == "scale":  # Likewise across the shift, as a clamp ends in one.
        signs, pivot = given[0] * Signs.of(node.params["factor"]), node.params["shift"]
        low, high = _beside(low, high, signs, pivot)
    return _beside(low, high, operation.signs(node, *given), 0.0)


def _beside(low: Array, high: Array, signs: Signs, pivot: Array | float) -> Interval:
    return (
        np.where(signs.minus, low, np.maximum(low, pivot)),
        np.where(signs.plus, high, np.minimum(high, pivot)),
    )


def _cost(node: Node) -> int:
    return 1 + (node.size + sum(map(np.size, node.params.values()))) // _NUMBERS_PER_NODE
