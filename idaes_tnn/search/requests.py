"""Holds the nodes that wait for a network's bounds, and batches their boxes for the workers."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from idaes_tnn.bounds.enclosure import cover
from idaes_tnn.graph import Array
from idaes_tnn.search.nodes import Subproblem
from idaes_tnn.search.problem import NetworkConstraint
from idaes_tnn.search.sizing import SHRUNK, BoxSizes
from idaes_tnn.search.workers import BoxKey, Task, Workers

# A batch shares the interpreter's cost, but its boxes are chosen before each other's results.
_FIRST_BATCH, _LARGEST_BATCH = 4, 32
_BATCH_SECONDS = 0.8


class Requests:
    """Each node that comes in goes to ``done``, with fresh enclosures. Equal boxes share one."""

    def __init__(
        self,
        networks: Sequence[NetworkConstraint],
        workers: Workers,
        done: Callable[[Subproblem], None],
    ) -> None:
        self.boxes = 0
        self._networks, self._workers, self._done = networks, workers, done
        self._shelves = [workers.shelves[network.graph] for network in networks]
        for shelf in self._shelves:
            shelf.users += 1
        self.sizes = [BoxSizes() for _ in networks]
        self._batch = _FIRST_BATCH
        self._waiting: dict[BoxKey, list[tuple[Subproblem, int]]] = {}
        self._nodes: dict[int, tuple[Subproblem, set[int]]] = {}  # and the networks that it awaits
        self._unsent: list[BoxKey] = []

    def __len__(self) -> int:
        return len(self._nodes)

    def __iter__(self) -> Iterator[Subproblem]:
        return (node for node, _ in self._nodes.values())

    @property
    def running(self) -> bool:
        return self._workers.busy > 0

    @property
    def backed_up(self) -> bool:
        """Whether the tree should wait: each worker has a batch queued, or the only one is busy."""
        count = self._workers.count
        return len(self._unsent) >= self._batch * count or (count == 1 and self._workers.busy > 0)

    def add(self, node: Subproblem, k: int) -> None:
        """Set a node aside until network ``k`` has been bounded on the node's own box.

        Other blocks of that network whose boxes have shrunk go in the same batch.
        """
        awaited = self._nodes.setdefault(id(node), (node, set()))[1]
        for j, shelf in enumerate(self._shelves):
            if shelf is not self._shelves[k] or j in awaited:
                continue
            known, inputs = node.enclosures[j], self._networks[j].inputs
            if j != k and known is None:
                continue
            box = np.array([node.lower[inputs], node.upper[inputs]])
            if j != k and known and not known.width_ratio(cover(*box)[1]).prod() < SHRUNK:
                continue
            if found := shelf.find(box, known):
                self.sizes[j].record(found, known)
                node.enclosures[j] = found
                continue
            if (key := (shelf, box.tobytes())) not in self._waiting:
                self._unsent.append(key)
            self._waiting.setdefault(key, []).append((node, j))
            awaited.add(j)
        self._release(node)

    def send(self, flush: bool) -> None:
        """Give each idle worker a full batch; with ``flush``, whatever there is."""
        while self._unsent and (idle := self._workers.count - self._workers.busy) > 0:
            if len(self._unsent) < self._batch and not flush:
                return
            shelf, first = self._unsent[0][0], self._waiting[self._unsent[0]][0][0]
            size = min(self._batch, math.ceil(len(self._unsent) / idle)) if flush else self._batch
            # One node's boxes are not chosen before each other's results.
            size = min(max(size, len(self._nodes[id(first)][1]) // idle), _LARGEST_BATCH)
            keys = [key for key in self._unsent if key[0] is shelf][:size]
            self._unsent = [key for key in self._unsent if key not in keys]
            boxes = np.array([_box(key) for key in keys])
            sensitivity = self._sensitivity([self._waiting[key][0] for key in keys])
            call = partial(shelf.bounder.enclose, boxes[:, 0], boxes[:, 1], sensitivity)
            self._workers.submit(Task(keys, time.perf_counter(), call))

    def receive(self, seconds: float) -> None:
        """Hand on the nodes whose boxes are bounded, waiting at most this long for the first."""
        for (keys, sent, _), enclosures in self._workers.collect(seconds):
            timely = round(len(keys) * _BATCH_SECONDS / (time.perf_counter() - sent + 1e-6))
            self._batch = max(2, min(timely, _FIRST_BATCH + self.boxes // 16, _LARGEST_BATCH))
            seconds = (time.perf_counter() - sent) / len(keys)
            for key, enclosure in zip(keys, enclosures, strict=True):
                self.boxes += 1
                key[0].keep(_box(key), enclosure)
                # A search that has since paused may have sent it.
                if key in self._unsent:
                    self._unsent.remove(key)
                waiting = self._waiting.pop(key, [])
                for k, node in {k: node for node, k in waiting}.items():
                    self.sizes[k].record(enclosure, node.enclosures[k])
                    self.sizes[k].seconds = min(1.02 * self.sizes[k].seconds, seconds)
                for node, k in waiting:
                    node.enclosures[k] = enclosure
                    self._nodes[id(node)][1].remove(k)
                    self._release(node)

    def _release(self, node: Subproblem) -> None:
        if not self._nodes[id(node)][1]:
            del self._nodes[id(node)]
            self._done(node)

    def _sensitivity(self, waiting: list[tuple[Subproblem, int]]) -> Array | None:
        """What is expected of each node's box. Nothing is of the first."""
        rows = []
        for node, k in waiting:
            if (known := node.enclosures[k]) is None:
                return None
            inputs = self._networks[k].inputs
            radius = cover(node.lower[inputs], node.upper[inputs])[1]
            rows.append(self.sizes[k].sensitivity(known) * known.width_ratio(radius))
        return np.array(rows)


def _box(key: BoxKey) -> Array:
    return np.frombuffer(key[1]).reshape(2, -1)
