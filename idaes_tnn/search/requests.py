"""Holds the nodes that wait for a network's bounds, and batches their boxes for the workers."""

from __future__ import annotations

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from idaes_tnn.bounds import Bounder, Enclosure
from idaes_tnn.bounds.enclosure import cover
from idaes_tnn.graph import Array
from idaes_tnn.search.nodes import Subproblem
from idaes_tnn.search.problem import NetworkConstraint
from idaes_tnn.search.sizing import BoxSizes
from idaes_tnn.search.workers import BoxKey, Task, Workers

# A batch shares the interpreter's cost, but its boxes are chosen before each other's results.
_FIRST_BATCH, _LARGEST_BATCH = 4, 32
_BATCH_SECONDS = 0.8
_CACHED = 256


class Requests:
    """Each node that comes in goes to ``done``, with a fresh enclosure. Equal boxes share one."""

    def __init__(
        self,
        networks: Sequence[NetworkConstraint],
        workers: Workers,
        done: Callable[[Subproblem], None],
    ) -> None:
        self.boxes = 0
        self._networks, self._workers, self._done = networks, workers, done
        self._bounders = [Bounder(network.graph) for network in networks]
        self.sizes = [BoxSizes() for _ in networks]
        self._batch = _FIRST_BATCH
        self._waiting: dict[BoxKey, list[Subproblem]] = {}
        self._unsent: list[BoxKey] = []
        self._cache: OrderedDict[BoxKey, Enclosure] = OrderedDict()

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def __iter__(self) -> Iterator[Subproblem]:
        return (node for nodes in self._waiting.values() for node in nodes)

    @property
    def running(self) -> bool:
        return self._workers.busy > 0

    @property
    def backed_up(self) -> bool:
        """Whether the tree should wait: each worker has a batch queued, or the only one is busy."""
        count = self._workers.count
        return len(self._unsent) >= self._batch * count or (count == 1 and self._workers.busy > 0)

    def add(self, node: Subproblem, k: int) -> None:
        """Set a node aside until network ``k`` has been bounded on the node's own box."""
        inputs = self._networks[k].inputs
        key = (k, np.array([node.lower[inputs], node.upper[inputs]]).tobytes())
        if key in self._cache:
            node.enclosures[k] = self._cache[key]
            self._done(node)
            return
        if key not in self._waiting:
            self._unsent.append(key)
        self._waiting.setdefault(key, []).append(node)

    def send(self, flush: bool) -> None:
        """Give each idle worker a full batch; with ``flush``, whatever there is."""
        while self._unsent and (idle := self._workers.count - self._workers.busy) > 0:
            if len(self._unsent) < self._batch and not flush:
                return
            k = self._unsent[0][0]
            size = min(self._batch, math.ceil(len(self._unsent) / idle)) if flush else self._batch
            keys = [key for key in self._unsent if key[0] == k][:size]
            self._unsent = [key for key in self._unsent if key not in keys]
            boxes = np.array([np.frombuffer(key[1]).reshape(2, -1) for key in keys])
            sensitivity = self._sensitivity([self._waiting[key][0] for key in keys], k)
            call = partial(self._bounders[k].enclose, boxes[:, 0], boxes[:, 1], sensitivity)
            self._workers.submit(Task(keys, time.perf_counter(), call))

    def receive(self, seconds: float) -> None:
        """Hand on the nodes whose boxes are bounded, waiting at most this long for the first."""
        for (keys, sent, _), enclosures in self._workers.collect(seconds):
            timely = round(len(keys) * _BATCH_SECONDS / (time.perf_counter() - sent + 1e-6))
            self._batch = max(2, min(timely, _FIRST_BATCH + self.boxes // 16, _LARGEST_BATCH))
            for key, enclosure in zip(keys, enclosures, strict=True):
                self.boxes += 1
                self.sizes[key[0]].record(enclosure, self._waiting[key][0].enclosures[key[0]])
                self._cache[key] = enclosure
                if len(self._cache) > _CACHED:
                    self._cache.popitem(last=False)
                for node in self._waiting.pop(key):
                    node.enclosures[key[0]] = enclosure
                    self._done(node)

    def _sensitivity(self, nodes: list[Subproblem], k: int) -> Array | None:
        """What is expected of each node's box. Nothing is of the first."""
        inputs, rows = self._networks[k].inputs, []
        for node in nodes:
            if (known := node.enclosures[k]) is None:
                return None
            radius = cover(node.lower[inputs], node.upper[inputs])[1]
            rows.append(self.sizes[k].sensitivity(known) * known.width_ratio(radius))
        return np.array(rows)
