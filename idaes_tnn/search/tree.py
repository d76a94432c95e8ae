"""Best-first branch and bound.

The invariant: every feasible point that is better than the incumbent lies in a node, which is in
the heap, or waits for a network's bounds, or was given up and counts through ``_floor``.
"""

from __future__ import annotations

import heapq
import itertools
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from idaes_tnn.bounds import Bounder, Enclosure
from idaes_tnn.graph import Array
from idaes_tnn.search.branching import Brancher
from idaes_tnn.search.incumbents import Incumbents
from idaes_tnn.search.lp import Solution
from idaes_tnn.search.problem import Problem
from idaes_tnn.search.propagation import Propagator
from idaes_tnn.search.relaxation import Relaxer
from idaes_tnn.search.workers import Task, Workers

_BATCH = 2
_PATIENCE = 16  # nodes for which an idle worker waits for a full batch
_MOST_STUCK = 200
_CACHED = 256


class Status(Enum):
    OPTIMAL = auto()
    INFEASIBLE = auto()
    SETTLED = auto()
    TIME_LIMIT = auto()
    INTERRUPTED = auto()
    STALLED = auto()


class UnboundedInputs(Exception):
    """Its arguments are a network's position and those of its inputs with no finite range."""


@dataclass
class Node:
    """A box, a bound on it, and for each network an enclosure over that box or a larger one."""

    lower: Array
    upper: Array
    bound: float
    enclosures: list[Enclosure | None]
    hints: Array  # recent solutions of the relaxation


class Search:
    """One solve. ``bound`` and the incumbent are valid at every moment, so it can stop at any."""

    def __init__(
        self,
        problem: Problem,
        incumbents: Incumbents,
        workers: Workers,
        gaps: tuple[float, float],
        deadline: float,
        report: Callable[[Search], None] = lambda search: None,
        threshold: float | None = None,
    ) -> None:
        self.incumbents = incumbents
        self.boxes = self.nodes = 0
        self.trusted = False  # whether any step took an LP's tolerance on trust
        self._problem, self._workers, self._gaps = problem, workers, gaps
        self._deadline, self._report, self._threshold = deadline, report, threshold
        self._propagator, self._relaxer = Propagator(problem), Relaxer(problem)
        self._bounders = [Bounder(network.graph) for network in problem.networks]
        self._proved, self._floor, self._stuck = -math.inf, math.inf, 0
        self._heap: list[tuple[float, int, Node]] = []
        self._order = itertools.count(step=-1)  # among equals the newest, so that ties dive
        self._waiting: dict[tuple[int, bytes], list[Node]] = {}  # by network and input box
        self._unsent: list[tuple[int, bytes]] = []
        self._cache: OrderedDict[tuple[int, bytes], Enclosure] = OrderedDict()
        self._last_sent = 0

    @property
    def bound(self) -> float:
        """No feasible point has a lower objective."""
        return min(self._proved, self.incumbents.best[0])

    @property
    def open(self) -> int:
        return len(self._heap) + sum(map(len, self._waiting.values()))

    def run(self, start: Array, check_box: Callable[[int, Array, Array], None]) -> Status:
        """Search from a guess. ``check_box`` sees each network's whole box, and may refuse it."""
        try:
            root = self._root(start, check_box)
            if root is None:
                self._proved = math.inf
                return Status.INFEASIBLE if self.incumbents.best[1] is None else Status.OPTIMAL
            self._proved = root.bound = float(root.lower[self._problem.objective])
            self._brancher = Brancher(self._problem, root.lower, root.upper)
            self._push(root)
            while (status := self._status()) is None:
                self._report(self)
                self._step()
            return status
        except KeyboardInterrupt:
            return Status.INTERRUPTED

    def _root(self, start: Array, check_box: Callable[[int, Array, Array], None]) -> Node | None:
        """The first box, with every input bounded; ``None`` if it has no better point."""
        networks = self._problem.networks
        lower, upper = self._problem.lower.copy(), self._problem.upper.copy()
        root = Node(lower, upper, -math.inf, [None] * len(networks), np.empty((0, len(lower))))
        fed = np.concatenate([np.empty(0, int), *(network.outputs for network in networks)])
        while True:
            if not self._shrink(root, 50) or not self._bound_inputs(root):
                return None
            endless = [np.isinf(upper[n.inputs] - lower[n.inputs]) for n in networks]
            left = [k for k, enclosure in enumerate(root.enclosures) if enclosure is None]
            ready = [k for k in left if not endless[k].any()]
            if not left:
                if not networks:
                    self.incumbents.sample(lower, upper, start)
                return root
            if not ready:
                k = min(left, key=lambda k: np.isin(networks[k].inputs[endless[k]], fed).any())
                raise UnboundedInputs(k, np.flatnonzero(endless[k]))
            for k in ready:
                check_box(k, lower[networks[k].inputs], upper[networks[k].inputs])
                self._request(root, k)
            self._send(flush=True)
            if ready == left:
                self.incumbents.sample(lower, upper, start)
            while self._waiting:
                if time.monotonic() >= self._deadline:
                    return root
                self._send(flush=True)
                self._receive(0.05)
            self._heap.clear()

    def _bound_inputs(self, root: Node) -> bool:
        """Bound by LP the inputs that only several rows together hold. False if infeasible."""
        for network in self._problem.networks:
            for ends, sign in (root.lower, 1.0), (root.upper, -1.0):
                for column in network.inputs[np.isinf(ends[network.inputs])]:
                    found = self._relaxer.solve(
                        root.lower, root.upper, root.enclosures, root.hints, (column, sign)
                    )
                    self.trusted |= found.trusted
                    if found.bound == math.inf:
                        return False
                    ends[column] = sign * found.bound
        return True

    def _target(self) -> float:
        """A bound this high closes the gap."""
        best = self.incumbents.best[0]
        if best == math.inf:
            return best
        return best - max(self._gaps[0], self._gaps[1] * abs(best)) * (1 - 1e-9)

    def _status(self) -> Status | None:
        waiting = (node.bound for nodes in self._waiting.values() for node in nodes)
        least = min(waiting, default=math.inf)
        least = min(least, self._heap[0][0]) if self._heap else least
        self._proved = max(self._proved, min(least, self._floor))
        if least >= self._target() or self._stuck >= _MOST_STUCK:
            self.incumbents.flush()
            if self._proved < self._target():
                return Status.STALLED
        if self._proved >= self._target():
            return Status.INFEASIBLE if self.incumbents.best[1] is None else Status.OPTIMAL
        best = self.incumbents.best[0]
        if self._threshold is not None and not self._proved <= self._threshold <= best:
            return Status.SETTLED
        return Status.TIME_LIMIT if time.monotonic() >= self._deadline else None

    def _step(self) -> None:
        workable = bool(self._heap) and self._heap[0][0] < self._target()
        self._send(flush=not workable or self.nodes - self._last_sent > _PATIENCE)
        self.incumbents.improve()
        # With one thread, or with enough boxes queued for every worker, the tree waits.
        ahead = len(self._unsent) >= _BATCH * self._workers.count
        if workable and not ahead and not (self._workers.count == 1 and self._workers.busy):
            self._process(heapq.heappop(self._heap)[2])
            self._receive(0.0)
        else:
            self._receive(0.05)

    def _push(self, node: Node) -> None:
        if node.bound < self.incumbents.best[0]:
            heapq.heappush(self._heap, (node.bound, next(self._order), node))

    def _request(self, node: Node, k: int) -> None:
        """Set a node aside until network ``k`` has been bounded on the node's own box."""
        inputs = self._problem.networks[k].inputs
        key = (k, np.array([node.lower[inputs], node.upper[inputs]]).tobytes())
        if key in self._cache:
            node.enclosures[k] = self._cache[key]
            self._push(node)
            return
        if key not in self._waiting:
            self._unsent.append(key)
        self._waiting.setdefault(key, []).append(node)

    def _send(self, flush: bool) -> None:
        if not self._unsent:
            self._last_sent = self.nodes
        while self._unsent and (idle := self._workers.count - self._workers.busy) > 0:
            if len(self._unsent) < _BATCH and not flush:
                return
            k = self._unsent[0][0]
            size = min(_BATCH, math.ceil(len(self._unsent) / idle)) if flush else _BATCH
            keys = [key for key in self._unsent if key[0] == k][:size]
            self._unsent = [key for key in self._unsent if key not in keys]
            boxes = np.array([np.frombuffer(key[1]).reshape(2, -1) for key in keys])
            blame = np.array([self._blame(self._waiting[key][0], k) for key in keys])
            self._workers.submit(Task(keys, self._bounders[k], boxes[:, 0], boxes[:, 1], blame))
            self._last_sent = self.nodes

    def _blame(self, node: Node, k: int) -> Array:
        inputs, known = self._problem.networks[k].inputs, node.enclosures[k]
        width = node.upper[inputs] - node.lower[inputs]
        if known is None:
            return np.ones(len(inputs))
        return known.blame * width / np.where(known.radius > 0, known.radius, 1.0)

    def _receive(self, seconds: float) -> None:
        for keys, enclosures in self._workers.collect(seconds):
            for key, enclosure in zip(keys, enclosures, strict=True):
                self.boxes += 1
                self._cache[key] = enclosure
                if len(self._cache) > _CACHED:
                    self._cache.popitem(last=False)
                for node in self._waiting.pop(key):
                    node.enclosures[key[0]] = enclosure
                    self._push(node)

    def _shrink(self, node: Node, rounds: int = 4) -> bool:
        """Propagate the cutoff and the enclosures' ranges. False if no better point is left."""
        objective = self._problem.objective
        node.upper[objective] = min(node.upper[objective], self.incumbents.best[0])
        if node.lower[objective] == -math.inf:
            node.lower[objective] = node.bound
        self._meet_ranges(node, node.enclosures)
        return self._propagator.shrink(node.lower, node.upper, rounds)

    def _meet_ranges(self, node: Node, enclosures: Sequence[Enclosure | None]) -> None:
        for network, enclosure in zip(self._problem.networks, enclosures):
            if enclosure is not None:
                outputs = network.outputs
                node.lower[outputs] = np.fmax(node.lower[outputs], enclosure.lower)
                node.upper[outputs] = np.fmin(node.upper[outputs], enclosure.upper)

    def _relax(self, node: Node) -> tuple[Solution, list[Enclosure]] | None:
        """Raise the node's bound and shrink its box. ``None`` if it holds no better point."""
        enclosures = [
            enclosure.restrict(node.lower[network.inputs], node.upper[network.inputs])
            for network, enclosure in zip(self._problem.networks, node.enclosures)
            if enclosure is not None
        ]
        self._meet_ranges(node, enclosures)
        if not self._shrink(node):
            return None
        solution = self._relaxer.solve(node.lower, node.upper, enclosures, node.hints)
        self.trusted |= solution.trusted
        node.bound = max(node.bound, solution.bound, float(node.lower[self._problem.objective]))
        node.lower, node.upper = solution.lower, solution.upper
        if solution.point is not None:
            node.hints = np.vstack([solution.point, node.hints[:2]])
        empty = node.bound >= self.incumbents.best[0] or (node.lower > node.upper).any()
        return None if empty else (solution, enclosures)

    def _process(self, node: Node) -> None:
        self.nodes += 1
        for _ in range(4):
            before, cutoff = node.bound, self._target()
            if (relaxed := self._relax(node)) is None:
                return
            solution, enclosures = relaxed
            # Again only while tangents and a smaller box take a good part of the gap.
            gain = node.bound - before
            if node.bound >= cutoff or not gain > 0.6 * (cutoff - before):
                break
        if node.bound >= self._target():
            self._push(node)
            return
        originals = [enclosure for enclosure in node.enclosures if enclosure is not None]
        advice = self._brancher.advise(node.lower, node.upper, solution, enclosures, originals)
        if solution.point is not None:
            self.incumbents.offer(solution.point)
            # A relaxation that is nearly exact, and far below the incumbent, marks a better point.
            if advice.loss < 0.1 * (self._target() - node.bound) < math.inf:
                self.incumbents.flush()
        if advice.network is not None:
            self._request(node, advice.network)
        elif advice.split is not None:
            column, below, above = advice.split
            left, right = (
                replace(
                    node,
                    lower=node.lower.copy(),
                    upper=node.upper.copy(),
                    enclosures=node.enclosures.copy(),
                )
                for _ in range(2)
            )
            left.upper[column], right.lower[column] = below, above
            self._push(left)
            self._push(right)
        else:
            self.incumbents.flush()
            self.incumbents.improve(urgent=self._stuck < 8)
            self._floor = min(self._floor, node.bound)
            self._stuck += node.bound < self._target()
