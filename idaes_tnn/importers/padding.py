"""Follows constant NaNs and infinities, such as padding, and leaves them out of the graph."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.graph import Array, Graph, GraphBuilder, Node, Operand, Tensor
from idaes_tnn.graph.core import walk_back
from idaes_tnn.graph.operations import OPERATIONS

# What these do to an infinity is the same whatever the finite entries are.
_LINEAR = ("constant", "scale", "add", "gather", "concatenate")
_ENTRYWISE = ("elementwise", "scale", "add", "multiply")
PARTIAL = ("log", "sqrt", "reciprocal")  # The functions that some finite numbers have no value of.
_DEPTH = 8  # How far back a branch is followed.


class PaddingBuilder(GraphBuilder):
    """Its values may have *holes*: entries that are NaN or infinite whatever the input is."""

    def __init__(self, n_inputs: int, exact_extremes: bool = False) -> None:
        super().__init__(n_inputs, exact_extremes)
        self._seen = 1  # How many nodes the next two account for.
        self._holes: dict[int, Array] = {}
        self._lost: set[int] = set()  # Nodes whose holes may depend on the input.

    def holes(self, x: Operand) -> Array:
        """The value of each hole, and 0 at every other entry."""
        if not isinstance(x, Tensor):
            return np.where(np.isfinite(x), 0.0, x)
        if not self._is_followed(x):
            raise ValueError("its argument is computed from an infinity, or from a NaN weight")
        return self._holes.get(x.position, np.zeros(x.shape))

    def where(self, condition: ArrayLike, x: Operand, y: Operand) -> Operand:
        """``x`` where the constant ``condition`` holds, else ``y``. Holes not chosen are gone."""
        shape = np.broadcast_shapes(np.shape(condition), x.shape, y.shape)
        chosen = np.broadcast_to(np.asarray(condition, dtype=bool), shape)
        if chosen.all() or not chosen.any():
            return self.broadcast(x if chosen.all() else y, shape)
        if not isinstance(x, Tensor):
            return self.where(~chosen, y, x) if isinstance(y, Tensor) else np.where(chosen, x, y)
        positions = np.arange(chosen.size).reshape(shape)
        x = self._defined(self.broadcast(x, shape), chosen)
        if isinstance(y, Tensor):
            y = self._defined(self.broadcast(y, shape), ~chosen)
            rows = [self.reshape(v, (-1, shape[-1])) for v in (x, y)]
            return self.gather(self.concatenate(rows, 0), positions + chosen.size * ~chosen)
        lost = isinstance(x, Tensor) and not self._is_followed(x)
        holes = np.zeros(shape) if lost else self.holes(x)
        if (holes[chosen] == -np.inf).any():  # A mask stays whole, for a softmax to read.
            holes = np.where(holes == -np.inf, 0.0, holes)
        if (dropped := (holes != 0) & ~chosen).any():
            if not (holes == 0).any():
                return np.where(chosen, holes, y)
            # A factor of 0 would not remove a hole, so another entry takes its place.
            x = self.gather(x, np.where(dropped, np.argmax(holes == 0), positions))
        return self.scale(x, chosen, np.where(chosen, 0.0, y))

    def build(self, output: Operand) -> Graph:
        """The graph that gives ``output``, flattened, in which no hole is left."""
        if isinstance(output, Tensor) and self._is_followed(output):
            padded = any(position in self._holes for position in self._ancestors(output))
            if padded and output.position not in self._holes:
                return self._filled(output)
        return super().build(output)

    def _defined(self, x: Operand, read: Array, depth: int = _DEPTH) -> Operand:
        """``x`` where it is ``read``. Elsewhere its logarithms, roots and reciprocals are of 1.

        A branch need not be defined where it is not taken, and a factor of 0 would keep its NaN.
        """
        if not (isinstance(x, Tensor) and depth and self._nodes[x.position].op in _ENTRYWISE):
            return x
        node = self._nodes[x.position]
        given = [self._argument(node, k) for k in range(len(node.args))]
        arguments = [self._defined(argument, read, depth - 1) for argument in given]
        if node.params.get("function") in PARTIAL:
            arguments = [self.scale(arguments[0], read, ~read)]
        elif all(new is old for new, old in zip(arguments, given)):
            return x
        return self.apply(node.op, arguments, **node.params)

    def _ancestors(self, x: Tensor) -> list[int]:
        """The positions of ``x`` and of all that it is computed from, in order."""
        return sorted(walk_back(self._nodes[: x.position + 1], lambda _, n, __: n.args, 0))

    def _filled(self, output: Tensor) -> Graph:
        """With finite numbers in the holes, on which no other entry depends."""
        fresh = GraphBuilder(self.input.shape[0])
        made: dict[int, Operand] = {0: fresh.input}
        for position in self._ancestors(output):
            node = self._nodes[position]
            arguments = [made[arg] for arg in node.args]
            with fresh.scope(node.name):
                if position in self._holes:
                    holes = self._holes[position] != 0
                    if node.op in ("constant", "scale"):
                        finite = {k: np.where(holes, 0.0, v) for k, v in node.params.items()}
                        node = replace(node, params=finite)
                    elif node.op == "elementwise":  # Every function is smooth at 1.
                        arguments = [fresh.scale(arguments[0], ~holes, holes)]
                made[position] = fresh.copy(node, arguments) if position else fresh.input
        return fresh.build(made[output.position])

    def _is_followed(self, x: Tensor) -> bool:
        with np.errstate(all="ignore"):
            for position in range(self._seen, x.position + 1):
                self._follow(position, self._nodes[position])
        self._seen = max(self._seen, x.position + 1)
        return x.position not in self._lost

    def _follow(self, position: int, node: Node) -> None:
        own = any(
            isinstance(v, np.ndarray) and not np.isfinite(v).all() for v in node.params.values()
        )
        if self._lost.intersection(node.args):
            self._lost.add(position)
        elif own or any(arg in self._holes for arg in node.args):
            given = [self._holes.get(arg, np.zeros(self._nodes[arg].shape)) for arg in node.args]
            if node.op in _LINEAR:
                lost = np.isinf(node.params.get("factor", 0.0)).any()
            else:
                lost = own or any(np.isinf(x).any() for x in given)
            if lost:
                self._lost.add(position)
                return
            value = OPERATIONS[node.op].value(node, *(x[None] + 1 for x in given))[0]
            if not np.isfinite(value).all():
                self._holes[position] = np.where(np.isfinite(value), 0.0, value)
