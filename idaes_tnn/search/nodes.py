"""The boxes that are still open, and the order in which they are taken."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from idaes_tnn.bounds import Enclosure
from idaes_tnn.graph import Array
from idaes_tnn.search.lp import SimplexBasis

MEMORY = 2**30  # bytes of open nodes


@dataclass
class Subproblem:
    """A box, a bound on it, and for each network an enclosure over that box or a larger one."""

    lower: Array
    upper: Array
    bound: float
    enclosures: list[Enclosure | None]
    iterates: Array  # recent solutions of the relaxation, at which tangents are taken
    leaves: Array | None = None  # if piecewise/leaves.py has narrowed the node to parts of its box
    basis: SimplexBasis | None = None  # the last of those

    def copy(self) -> Subproblem:
        return Subproblem(
            self.lower.copy(),
            self.upper.copy(),
            self.bound,
            [*self.enclosures],
            self.iterates,
            self.leaves,
            self.basis,
        )

    @property
    def size(self) -> int:
        """Bytes, as if it shared nothing with other nodes."""
        known = [enclosure for enclosure in self.enclosures if enclosure is not None]
        held = sum(2000 + x.coefficients.nbytes + x.exponents.nbytes for x in known)
        held += 0 if self.leaves is None else self.leaves.nbytes
        return 1000 + 6 * self.lower.nbytes + held


class OpenNodes:
    """Best bound first. Once they fill ``MEMORY``, new nodes are finished first, depth first.

    A dive holds only a few nodes for each level of the tree, so memory stays bounded.
    """

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, int, Subproblem]] = []
        self._dive: list[Subproblem] = []
        self._order = itertools.count(step=-1)  # among equals the newest, so that ties dive
        self._bytes = 0
        self.abandoned_bound = math.inf  # the least, of the nodes that were set aside for good

    def __len__(self) -> int:
        return len(self._heap) + len(self._dive)

    def __iter__(self) -> Iterator[Subproblem]:
        return itertools.chain((entry[-1] for entry in self._heap), self._dive)

    @property
    def least(self) -> float:
        """The least bound of an open node."""
        first = (entry[0] for entry in self._heap[:1])
        return min(itertools.chain(first, (node.bound for node in self._dive)), default=math.inf)

    def push(self, node: Subproblem) -> None:
        if self._bytes + (size := node.size) > MEMORY:
            self._dive.append(node)
        else:
            heapq.heappush(self._heap, (node.bound, next(self._order), size, node))
            self._bytes += size

    def pop(self) -> Subproblem:
        if self._dive:
            return self._dive.pop()
        _, _, size, node = heapq.heappop(self._heap)
        self._bytes -= size
        return node

    def fathom(self, node: Subproblem) -> None:
        """Keep a node that closes the gap, if there is room: a resumed solve may ask for less."""
        if self._bytes + node.size > MEMORY / 2:
            self.abandon(node)
        else:
            self.push(node)

    def abandon(self, node: Subproblem) -> None:
        self.abandoned_bound = min(self.abandoned_bound, node.bound)
