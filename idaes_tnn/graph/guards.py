"""Comparisons that a graph takes as settled, and the proof that they are over a box."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from idaes_tnn.graph.core import Graph, walk_back
from idaes_tnn.graph.node import Node
from idaes_tnn.graph.operations import OPERATIONS
from idaes_tnn.graph.serialise import decode_arrays, decode_graph, encode_array, encode_graph
from idaes_tnn.maths import Array
from idaes_tnn.maths.intervals import Interval, known
from idaes_tnn.maths.signs import Signs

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
        return bool(self.doubts(lower, upper).any())

    def doubts(self, lower: Array, upper: Array) -> Array:
        """Some outputs that are not proved to keep their sides over the box; none if all are."""
        boxes = [(lower, upper, np.ones(self.limit.shape, bool))]
        budget = _NODES // sum(map(_cost, self.graph.nodes))
        while boxes:
            low, high, doubted = boxes.pop()
            if not (doubted := doubted & self._unproved(low, high)).any():
                continue
            if (budget := budget - 4) < 0 or not (halves := self._halves(low, high, doubted)):
                return doubted
            boxes += [(*half, doubted) for half in halves]
        return np.zeros(self.limit.shape, bool)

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

    def _unproved(self, lower: Array, upper: Array) -> Array:
        reached = sides(ranges(self.graph, lower, upper), self.limit)
        return np.asarray((reached & ~self.allowed).any(axis=0))

    def _halves(self, lower: Array, upper: Array, doubted: Array) -> list[Interval]:
        """The box cut across the first doubted output's widest input, unless that is no use."""
        if not np.isfinite([lower, upper]).all() or (lower == upper).all():
            return []
        centre = (lower / 2 + upper / 2).clip(lower, upper)
        first = np.arange(doubted.size) == doubted.argmax()
        widths = (upper / 2 - lower / 2) * self.reads(first)
        if not widths.any() or self._unproved(centre, centre).any():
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
