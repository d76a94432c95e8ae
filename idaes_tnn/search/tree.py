"""Best-first branch and bound.

The invariant: every feasible point that is better than the incumbent lies in a node, which is open,
or waits for a network's bounds, or was abandoned and counts through ``abandoned_bound``.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from idaes_tnn.graph import Array
from idaes_tnn.search.branching import Brancher
from idaes_tnn.search.causes import Causes
from idaes_tnn.search.checkpoint import Checkpoint, State
from idaes_tnn.search.incumbents import Incumbents
from idaes_tnn.search.nodes import OpenNodes, Subproblem
from idaes_tnn.search.problem import Problem
from idaes_tnn.search.requests import Requests
from idaes_tnn.search.sizing import SHRUNK
from idaes_tnn.search.tightening import Tightener
from idaes_tnn.search.workers import Workers

_PATIENCE = 32  # an idle worker gets less than a full batch once in this many nodes
_MOST_STUCK = 200
_SHRINKAGE = 0.5  # a node is relaxed again if OBBT cuts this share of its widths
_FINE = 0.02  # a remainder below this share of an output's range does not hold up contraction
_SAVE_EVERY = 60.0  # seconds

CheckBox = Callable[[int, Array, Array], None]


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
class Limits:
    """When a search ends. Setting ``interrupted`` ends it after the step in hand."""

    abs_gap: float
    rel_gap: float
    deadline: float
    threshold: float | None = None
    interrupted: bool = False


class Search:
    """One solve. ``bound`` and the incumbent are valid at every moment, so it can stop at any."""

    def __init__(
        self,
        problem: Problem,
        incumbents: Incumbents,
        workers: Workers,
        limits: Limits,
        report: Callable[[Search], None] = lambda search: None,
    ) -> None:
        self.incumbents = incumbents
        self.nodes, self.causes = 0, Causes(len(problem.lower))
        self._problem, self._limits, self._report = problem, limits, report
        self._tightener, self._open = Tightener(problem, limits.deadline), OpenNodes()
        self._requests = Requests(problem.networks, workers, self._push)
        self._proved, self._stuck = -math.inf, 0
        self._seconds = 0.0  # that a node has lately taken

    @property
    def bound(self) -> float:
        """No feasible point has a lower objective."""
        return min(self._proved, self._best)

    @property
    def boxes(self) -> int:
        refiner = self._tightener.refiner
        return self._requests.boxes + (refiner.boxes if refiner else 0)

    @property
    def open(self) -> int:
        return len(self._open) + len(self._requests)

    @property
    def rigorous(self) -> bool:
        """Whether no step has rested on an LP's tolerance."""
        return self._tightener.rigorous

    @property
    def _best(self) -> float:
        return self.incumbents.best[0]

    def run(
        self, start: Array, check_box: CheckBox, checkpoint: Checkpoint | None = None
    ) -> Status:
        """Search from a guess. ``check_box`` sees each network's whole box, and may refuse it."""
        try:
            state = checkpoint.read() if checkpoint else None
            root = self._resume(state) if state else self._root(start, check_box)
            if root is None:
                self._proved = math.inf
                return Status.INFEASIBLE if self.incumbents.best[1] is None else Status.OPTIMAL
            self._brancher = Brancher(self._problem, root.lower, root.upper, self._requests.sizes)
            saved = time.perf_counter()
            while (status := self._status()) is None:
                self._report(self)
                self._step()
                if time.perf_counter() > saved + _SAVE_EVERY:
                    self._save(checkpoint, root)
                    saved = time.perf_counter()
            # A first relaxation that closes the gap is so tight that its point needs no polish.
            if status is Status.OPTIMAL and self.nodes > 1:
                self.incumbents.polish_first()
            self._save(checkpoint, root)
            return status
        except KeyboardInterrupt:  # A node may be in no list now, so nothing is saved.
            return Status.INTERRUPTED

    def _save(self, checkpoint: Checkpoint | None, root: Subproblem) -> None:
        if checkpoint and all(root.enclosures):
            nodes, point = [*self._open, *self._requests], self.incumbents.verified
            counts = self.boxes, self.nodes, self.rigorous
            checkpoint.write(State(root, nodes, self._open.abandoned_bound, point, *counts))

    def _resume(self, state: State) -> Subproblem:
        if state.incumbent is not None:
            self.incumbents.restore(state.incumbent)
        self._requests.boxes, self.nodes = state.boxes, state.relaxations
        self._tightener.rigorous, self._open.abandoned_bound = state.rigorous, state.abandoned_bound
        for node in state.nodes:
            self._push(node)
        return state.root

    def _root(self, start: Array, check_box: CheckBox) -> Subproblem | None:
        """Open the first box, with every input bounded. ``None`` if it has no better point."""
        networks, tightener = self._problem.networks, self._tightener
        lower, upper = self._problem.lower.copy(), self._problem.upper.copy()
        root = Subproblem(
            lower, upper, -math.inf, [None] * len(networks), np.empty((0, len(lower)))
        )
        reads, fed = np.zeros((2, len(lower)), dtype=bool)
        for network in networks:
            reads[network.inputs] = fed[network.outputs] = True
        while not all(root.enclosures):
            # An LP bounds the inputs that only several rows together hold.
            if not tightener.fbbt(root, self._best, 50):
                return None
            if not tightener.obbt(root, np.isinf([lower, upper]) & reads, math.inf):
                return None
            if not tightener.obbt_inputs(root, self._best, self._limits.deadline):
                return None
            unbounded = [np.isinf(upper[n.inputs] - lower[n.inputs]) for n in networks]
            left = [k for k, enclosure in enumerate(root.enclosures) if enclosure is None]
            ready = [k for k in left if not unbounded[k].any()]
            if not ready:
                k = min(left, key=lambda k: fed[networks[k].inputs[unbounded[k]]].any())
                raise UnboundedInputs(k, np.flatnonzero(unbounded[k]))
            for k in ready:
                check_box(k, lower[networks[k].inputs], upper[networks[k].inputs])
                self._requests.add(root, k)
            self._requests.send(flush=True)
            if ready == left:
                self.incumbents.sample(lower, upper, start)
            while self._requests and not self._out_of_time():
                self._requests.send(flush=True)
                self._requests.receive(0.1)
                if self._requests:  # The root is slow, and the other workers have nothing to do.
                    self.incumbents.polish_first()
            self._open = OpenNodes()
            if self._out_of_time():
                break
        if not tightener.fbbt(root, self._best, 50):
            return None
        if not networks:
            self.incumbents.sample(lower, upper, start)
        if self._best == math.inf:  # Without a cutoff the first nodes are wasted.
            self.incumbents.polish_first()
        self._proved = root.bound = float(lower[self._problem.objective])
        self._push(root.copy())
        return root

    def _out_of_time(self) -> bool:
        return self._limits.interrupted or time.perf_counter() >= self._limits.deadline

    def _target(self) -> float:
        """A bound this high closes the gap."""
        best, limits = self._best, self._limits
        if best == math.inf:
            return best
        return best - max(limits.abs_gap, limits.rel_gap * abs(best)) * (1 - 1e-9)

    def _status(self) -> Status | None:
        least = min([self._open.least, *(node.bound for node in self._requests)])
        self._proved = max(self._proved, min(least, self._open.abandoned_bound))
        if least >= self._target() or self._stuck >= _MOST_STUCK:
            self.incumbents.flush()
            if self._proved < self._target():
                return Status.STALLED
        if self._proved >= self._target():
            return Status.INFEASIBLE if self.incumbents.best[1] is None else Status.OPTIMAL
        threshold = self._limits.threshold
        if threshold is not None and not self._proved <= threshold <= self._best:
            return Status.SETTLED
        if self._limits.interrupted:
            return Status.INTERRUPTED
        return Status.TIME_LIMIT if self._out_of_time() else None

    def _step(self) -> None:
        workable = self._open.least < self._target()
        self._requests.send(flush=not workable or self.nodes % _PATIENCE == 0)
        # Local solves wait until the workers have something to do meanwhile.
        if self._requests.running or not workable or self.nodes >= _PATIENCE:
            self.incumbents.polish_first()
            self.incumbents.improve()
        if workable and not self._requests.backed_up:
            self._process(self._open.pop())
            self._requests.receive(0.0)
        else:
            self._requests.receive(0.05)

    def _push(self, node: Subproblem) -> None:
        if node.bound < self._best:
            self._open.push(node)

    def _continue(self, node: Subproblem) -> None:
        """Open a node again, whose leaves need more work."""
        assert self._tightener.refiner is not None
        costs = self._no_costs(node)
        for network in self._problem.networks:
            costs.networks[network.outputs[0]] = 1.0
        self.causes.absorb(costs)
        self.incumbents.flush()
        for part in self._tightener.refiner.divide(node):
            self._push(part)

    def _contract(self, node: Subproblem) -> bool:
        """Narrow the inputs that equations decide, and bound their networks again if that pays.

        This converges as Newton's method does, so it goes before any split. False leaves the node.
        """
        tightener, deadline = self._tightener, self._limits.deadline
        if not (tightener.tightens_nodes or tightener.obbt_inputs(node, self._best, deadline)):
            return True
        for k, (network, known) in enumerate(zip(self._problem.networks, node.enclosures)):
            assert known is not None
            radius = (node.upper - node.lower)[network.inputs] / 2
            coarse = known.remainder > _FINE * (node.upper - node.lower)[network.outputs]
            if coarse.any() and known.width_ratio(radius).prod() < SHRUNK / 2:
                self._requests.add(node, k)
                return True
        return False

    def _no_costs(self, node: Subproblem) -> Causes:
        costs, objective = Causes(len(node.lower)), self._problem.objective
        costs.unbounded = np.isinf(node.lower) | np.isinf(node.upper)
        costs.unbounded[objective] = node.bound == -math.inf
        return costs

    def _process(self, node: Subproblem) -> None:
        self.nodes += 1
        started = time.perf_counter()
        for _ in range(4):
            before, target = node.bound, self._target()
            if (found := self._tightener.relax(node, self._best, target)) is None:
                return
            relaxed = found
            for guess in found.more_guesses:
                self.incumbents.offer(guess)
            if found.unfinished and node.bound < target:
                self._continue(node)
                return
            # Again only while tangents and a smaller box take a good part of the gap.
            gain = relaxed.solution.bound - before
            paying = gain > 0.6 * (target - before) or relaxed.shrinkage > _SHRINKAGE
            if node.bound >= target or not paying or self._out_of_time():
                break
        if node.bound >= self._target():
            self._open.fathom(node)
            return
        self._seconds += 0.2 * (time.perf_counter() - started - self._seconds)
        if len(self._tightener.implicit) and self._contract(node):
            return
        parents = [enclosure for enclosure in node.enclosures if enclosure is not None]
        costs = self._no_costs(node)
        decision = self._brancher.decide(node.lower, node.upper, relaxed, parents, costs)
        self.causes.absorb(costs)
        if relaxed.guess is not None:
            self.incumbents.offer(relaxed.guess)
            # A relaxation that is nearly exact, and far below the incumbent, marks a better point.
            if decision.gap_explained < 0.1 * (self._target() - node.bound) < math.inf:
                self.incumbents.flush()
        if decision.network is not None:
            tightener, deadline = self._tightener, self._limits.deadline
            if tightener.tightens_nodes or tightener.obbt_inputs(node, self._best, deadline):
                self._requests.add(node, decision.network)
        elif decision.split is not None:
            left, right = node.copy(), node.copy()
            column, below, above = decision.split
            left.upper[column], right.lower[column] = below, above
            for child in left, right:
                if (k := self._brancher.stale_network(child, decision, self._seconds)) is None:
                    self._push(child)
                else:
                    self._requests.add(child, k)
        else:
            self.incumbents.polish_first()
            self.incumbents.flush()
            self.incumbents.improve(urgent=self._stuck < 8)
            self._open.abandon(node)
            self._stuck += node.bound < self._target()
