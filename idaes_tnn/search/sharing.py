"""The enclosures of one solve, which every block of a network and every search may use."""

from __future__ import annotations

import hashlib

import numpy as np

from idaes_tnn.bounds import Bounder, Enclosure
from idaes_tnn.bounds.enclosure import cover
from idaes_tnn.graph import Array, Graph
from idaes_tnn.search.sizing import SHRUNK

_KEPT = 512  # enclosures of each network
_LEAST_FILLED = 0.3  # the share of an enclosure's volume that a box must fill, to make do with it


class Shelf:
    """The latest enclosures of one function."""

    def __init__(self, graph: Graph) -> None:
        self.bounder, self.boxes, self.users = Bounder(graph), 0, 0
        self._boxes = np.full((_KEPT, 2, graph.n_inputs), np.nan)
        self._enclosures: dict[int, Enclosure] = {}

    def keep(self, box: Array, enclosure: Enclosure) -> None:
        slot, self.boxes = self.boxes % _KEPT, self.boxes + 1
        self._boxes[slot], self._enclosures[slot] = box, enclosure

    def find(self, box: Array, known: Enclosure | None) -> Enclosure | None:
        """An enclosure of this very box. Or one that covers it, and is smaller than ``known``."""
        boxes = self._boxes[: self.boxes]
        covering = np.flatnonzero(((boxes[:, 0] <= box[0]) & (box[1] <= boxes[:, 1])).all(axis=1))
        if len(same := covering[(boxes[covering] == box).all(axis=(1, 2))]):
            return self._enclosures[same[0]]
        if known is None or self.users < 2 or not len(covering):
            return None
        widths = boxes[covering, 1] - boxes[covering, 0]
        ones = np.ones(widths.shape)
        filled = np.divide(box[1] - box[0], widths, out=ones, where=widths > 0).prod(axis=1)
        # Being much smaller than the last, it cannot be handed to one node for ever.
        least = max(_LEAST_FILLED, known.width_ratio(cover(*box)[1]).prod() / SHRUNK)
        return self._enclosures[covering[filled.argmax()]] if filled.max() > least else None


class Shelves:
    """One shelf for each function, however many graphs spell it out."""

    def __init__(self) -> None:
        self._by_graph: dict[Graph, Shelf] = {}
        self._by_digest: dict[bytes, Shelf] = {}

    @property
    def boxes(self) -> int:
        return sum(shelf.boxes for shelf in self._by_digest.values())

    def __getitem__(self, graph: Graph) -> Shelf:
        if graph not in self._by_graph:
            if (digest := _digest(graph)) not in self._by_digest:
                self._by_digest[digest] = Shelf(graph)
            self._by_graph[graph] = self._by_digest[digest]
        return self._by_graph[graph]


def _digest(graph: Graph) -> bytes:
    digest = hashlib.sha256()
    for node in graph.nodes:
        digest.update(repr((node.op, node.args, node.shape, sorted(node.params))).encode())
        for name in sorted(node.params):
            if isinstance(value := node.params[name], np.ndarray):
                digest.update(repr((value.dtype, value.shape)).encode() + value.tobytes())
            else:
                digest.update(repr([value]).encode())
    return digest.digest()
