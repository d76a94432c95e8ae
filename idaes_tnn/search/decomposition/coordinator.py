"""Branch and price over a problem's parts, taking turns with the plain search where a gap remains.

The master's prices give each part a linear objective, and the part's own search proves a cut. A
node's bound is that of an ordinary relaxation with those cuts, so it rests on no price being right.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, vstack

from idaes_tnn.graph import Array
from idaes_tnn.search.causes import Causes
from idaes_tnn.search.checkpoint import BY_PARTS, CheckpointFile, State
from idaes_tnn.search.decomposition import saving
from idaes_tnn.search.decomposition.hulls import Cut, hulls_of
from idaes_tnn.search.decomposition.master import Master, Mix
from idaes_tnn.search.decomposition.parts import coupling_rows, release_unbounded, split
from idaes_tnn.search.decomposition.pausing import Resumable, Runner, Turn
from idaes_tnn.search.decomposition.splitting import choose_split, first_box
from idaes_tnn.search.incumbents import Incumbents, LocalSearch
from idaes_tnn.search.nodes import OpenNodes, Subproblem
from idaes_tnn.search.problem import Problem
from idaes_tnn.search.tightening import Tightener
from idaes_tnn.search.tree import CheckBox, Limits, Search, Status
from idaes_tnn.search.workers import Workers

HEAD_START = 60  # nodes of the plain search, where the parts are few or hold no networks
_FEW = 3
_FIRST_TURN, _LONGEST_TURN = 1.0, 30.0  # seconds
_SAVE_EVERY = 60.0
_INEXACT = 0.02  # the share of a node's gap that one round's pricing may leave open


class Decomposition:
    """One solve, with the interface of ``Search``.

    ``owners`` may be left to a checkpoint. ``local`` makes a part's local solver.
    """

    def __init__(
        self,
        problem: Problem,
        incumbents: Incumbents,
        workers: Workers,
        limits: Limits,
        report: Callable[[Decomposition], None],
        owners: Array | None,
        local: Callable[[Problem], LocalSearch],
    ) -> None:
        self.incumbents = incumbents
        self._problem, self._limits, self._local = problem, limits, local
        self._owners = np.empty(0, dtype=int) if owners is None else owners
        self.causes = Causes(len(problem.lower))
        self._runner = Runner(workers, limits, self._watch, self.causes)
        self._report = report
        self._open, self._plain = OpenNodes(), Resumable()
        self._root: Subproblem | None = None
        self._proved = self._plain_bound = -math.inf
        self._earlier_boxes, self._plain_seconds, self._plain_stalled = 0, 0.0, False
        self._branched: float | None = None  # when a duality gap first showed
        self._turn = _FIRST_TURN

    @property
    def bound(self) -> float:
        """No feasible point has a lower objective."""
        return min(max(self._proved, self._plain_bound), self._best)

    @property
    def boxes(self) -> int:
        return self._earlier_boxes + self._runner.workers.shelves.boxes

    @property
    def nodes(self) -> int:
        return self._runner.nodes

    @property
    def open(self) -> int:
        return len(self._open)

    @property
    def rigorous(self) -> bool:
        return self._runner.rigorous

    @property
    def _best(self) -> float:
        return self.incumbents.best[0]

    def run(
        self, start: Array, check_box: CheckBox, checkpoint: CheckpointFile | None = None
    ) -> Status:
        """As ``Search.run``."""
        self._start, self._check_box = start, check_box
        try:
            if not (checkpoint and checkpoint.load({BY_PARTS: self._resume})):
                self._begin()
            saved = time.perf_counter()
            while (status := self._status()) is None:
                self._report(self)
                self._step()
                if time.perf_counter() > saved + _SAVE_EVERY:
                    self._save(checkpoint)
                    saved = time.perf_counter()
            self._save(checkpoint)
            return status
        except KeyboardInterrupt:  # A node may be in no list now, so nothing is saved.
            return Status.INTERRUPTED

    def _watch(self, search: Search) -> None:
        if search.incumbents is self.incumbents:  # It is the whole problem's turn.
            self._plain_bound = max(self._plain_bound, search.bound)
        self._report(self)

    def _begin(self) -> None:
        problem = self._problem
        with_networks = len({self._owners[x.outputs].max() for x in problem.networks})
        if with_networks <= (_FEW if len(coupling_rows(problem, self._owners)) > 1 else 1):
            self._search_whole(math.inf, HEAD_START)
        if self._plain_bound >= self._target():
            return
        if (root := first_box(problem, self._runner, self._check_box)) is None:
            return  # The plain search has more ways to bound the inputs, or else names them.
        self._owners = release_unbounded(problem, self._owners, root.lower, root.upper)
        self._set_up(root)
        self._open.push(root.copy())
        if root.bound < self._target() and self._plain.state is None:
            self.incumbents.sample(root.lower, root.upper, self._start)
        for part, hull in zip(self._parts, self._hulls):
            hull.guesses.append(self._start[part.columns])

    def _set_up(self, root: Subproblem) -> None:
        problem, self._root = self._problem, root
        self._parts = split(problem, self._owners)
        shelves, tolerance = self._runner.workers.shelves, self.incumbents.tolerance
        self._hulls = hulls_of(self._parts, shelves, tolerance)
        self._master = Master(problem, self._parts, coupling_rows(problem, self._owners))
        self._shared: Array | None = None  # the incumbent that the hulls have been given
        left = self._limits.deadline - time.perf_counter()
        self._turn = min(_FIRST_TURN, max(0.0, left) / (4 * len(self._parts)))

    def _save(self, checkpoint: CheckpointFile | None) -> None:
        if checkpoint and self._root is not None:
            tree = State(
                *(self._root, [*self._open], self._open.abandoned_bound, self.incumbents.verified),
                *(self.boxes, self.nodes, self.rigorous),
            )
            progress = saving.Progress(self._owners, tree, self._plain.state, self._plain_bound)
            checkpoint.save(BY_PARTS, saving.encode(progress, self._hulls))
        elif checkpoint and self._plain.state is not None:
            checkpoint.write(self._plain.state)

    def _resume(self, file: Mapping[str, Array]) -> bool:
        arrays = dict(file)
        self._owners, tree, self._plain.state, self._plain_bound = saving.decode(arrays)
        self._set_up(tree.root)
        saving.restore_hulls(arrays, self._hulls)
        for node in tree.nodes:
            self._open.push(node)
        if tree.incumbent is not None:
            self.incumbents.restore(tree.incumbent)
        self._open.abandoned_bound, self._earlier_boxes = tree.abandoned_bound, tree.boxes
        self._runner.nodes, self._runner.rigorous = tree.relaxations, tree.rigorous
        return True

    def _allowed(self, value: float) -> float:
        return max(self._limits.abs_gap, self._limits.rel_gap * abs(value)) * (1 - 1e-9)

    def _target(self) -> float:
        """A bound this high closes the gap."""
        return self._best - self._allowed(self._best) if self._best < math.inf else math.inf

    def _out_of_time(self) -> bool:
        return self._limits.interrupted or time.perf_counter() >= self._limits.deadline

    def _status(self) -> Status | None:
        if self._root is not None:
            self._proved = max(self._proved, min(self._open.least, self._open.abandoned_bound))
        if self.bound >= self._target():
            return Status.INFEASIBLE if self.incumbents.best[1] is None else Status.OPTIMAL
        threshold = self._limits.threshold
        if threshold is not None and not self.bound <= threshold <= self._best:
            return Status.SETTLED
        if self._limits.interrupted:
            return Status.INTERRUPTED
        if self._out_of_time():
            return Status.TIME_LIMIT
        return Status.STALLED if self._plain_stalled and self._stalled else None

    @property
    def _stalled(self) -> bool:
        """Whether more work on the parts cannot raise the bound."""
        return self._open.least >= min(self._target(), self._open.abandoned_bound)

    def _step(self) -> None:
        if self._stalled:
            return self._search_whole(_LONGEST_TURN)
        if self._branched is not None and not self._plain_stalled:
            # The plain search's tree grows with the product of the parts' trees.
            share = 0.8 if self._plain_bound > self._proved else 1 / max(2, len(self._parts))
            owed = share * (time.perf_counter() - self._branched) - self._plain_seconds
            if owed > min(max(_FIRST_TURN / 2, self._plain_seconds / 4), _LONGEST_TURN):
                return self._search_whole(owed)
        return self._process(self._open.pop())

    def _search_whole(self, seconds: float, nodes: float = math.inf) -> None:
        if not nodes:
            return
        limits, began = self._limits, time.perf_counter()
        turn = Turn(limits, (limits.abs_gap, limits.rel_gap), seconds, nodes)
        turn.threshold = limits.threshold
        if self._plain.state is not None:
            self._plain.state.incumbent = self.incumbents.verified
        status, search = self._runner.run(
            self._problem, self.incumbents, turn, self._plain, self._start, self._check_box
        )
        self._plain_bound = max(self._plain_bound, search.bound)
        self.causes.absorb(search.causes)
        self._plain_stalled = status is Status.STALLED
        self._plain_seconds += time.perf_counter() - began

    def _process(self, node: Subproblem) -> None:
        """One round: mix the known points, price each part, and bound the node."""
        boxes = [_box(node, part.columns) for part in self._parts]
        if (best := self.incumbents.best[1]) is not None and best is not self._shared:
            self._shared = best
            for part, hull in zip(self._parts, self._hulls):
                hull.add(best[part.columns])
        # Until a part has a point, any guess will do for finding prices.
        points = [
            known if len(known := hull.points_in(box)) else np.clip(self._start[None, at], *box)
            for hull, box, (at, *_) in zip(self._hulls, boxes, self._parts)
        ]
        exposed = [known[:, part.exposed] for known, part in zip(points, self._parts)]
        if (mix := self._master.solve(node.lower, node.upper, exposed)) is None:
            self._relax(node, [[] for _ in boxes])
            return self._open.abandon(node)
        self._propose(mix, points)
        needed = self._needed(mix.value)
        gap = np.nan_to_num(mix.value - node.bound, posinf=abs(mix.value))
        cuts, learnt = self._price(mix, boxes, max(needed, _INEXACT * gap))
        self._relax(node, cuts)
        if node.bound >= self._best:
            return None
        if node.bound >= self._target() or self._out_of_time():
            return self._open.push(node)
        rough = _INEXACT * gap > needed and mix.value - node.bound < gap / 2
        settled = mix.value < self._target() and mix.value - node.bound <= needed
        if (learnt or rough) and (not settled or self._lacks_points(boxes)):
            return self._open.push(node)
        if mix.misses and self._master.insist():
            return self._open.push(node)
        before = self._best
        self.incumbents.improve(urgent=self._branched is None)
        if self._best < before:
            return self._open.push(node)
        return self._branch(node, mix, points, learnt)

    def _lacks_points(self, boxes: list[Array]) -> bool:
        return not all(len(hull.points_in(box)) for hull, box in zip(self._hulls, boxes))

    def _needed(self, value: float) -> float:
        """How near the bound must come to the master's value, to close the node or to branch.

        The gap is allowed on the sum, so parts that cancel in sign get as little as the sum does.
        """
        if self._best == math.inf:
            return max(self._allowed(value), 1e-3 * abs(value))
        room = value - self._target()
        return max(0.9 * room, -0.2 * room, 0.1 * self._allowed(self._best))

    def _propose(self, mix: Mix, points: list[Array]) -> None:
        """Try the mix itself, and each part at the point that has most of its share."""
        if mix.value >= self._best - 0.01 * self._allowed(mix.value):
            return
        mean, heaviest = mix.point.copy(), mix.point.copy()
        for part, known, shares in zip(self._parts, points, mix.shares):
            mean[part.columns], heaviest[part.columns] = shares @ known, known[shares.argmax()]
        self.incumbents.consider(heaviest)
        if self._best > mix.value + 0.1 * self._allowed(mix.value):
            self.incumbents.offer(mean)
            self.incumbents.flush()
        if self._best > mix.value + 0.5 * self._allowed(mix.value):
            self.incumbents.improve()

    def _price(self, mix: Mix, boxes: list[Array], gap: float) -> tuple[list[list[Cut]], bool]:
        """Each part's cuts, once its share of the ``gap`` is met, and whether any is new."""
        cuts: list[list[Cut]] = [[] for _ in boxes]
        share, statuses = gap / len(boxes), set()
        # In a random order, the first cuts of like parts lie far apart, and serve those between.
        for k in np.random.default_rng(0).permutation(len(boxes)):
            part, hull, box = self._parts[k], self._hulls[k], boxes[k]
            weights, near = (x[part.columns[part.exposed]] for x in (mix.prices, mix.point))
            least = (hull.points_in(box)[:, part.exposed] @ weights).min(initial=math.inf)
            proved, cuts[k] = hull.support(weights, box, near)
            if proved < least - share and not self._out_of_time():
                allowed = share * (0.5 if hull.members > 1 else 0.9)
                turn = Turn(self._limits, (allowed, 0.0), self._turn, math.inf)
                statuses.add(hull.price(weights, box, turn, self._runner, self._local))
                proved, cuts[k] = hull.support(weights, box, near)
            if proved == math.inf:  # The part has no feasible point in its box.
                cuts[k] = [Cut(weights, proved, box)]
                break
        if Status.INTERRUPTED in statuses:
            self._turn = min(2 * self._turn + 0.01, _LONGEST_TURN)
        return cuts, bool(statuses - {Status.STALLED})

    def _relax(self, node: Subproblem, cuts: list[list[Cut]]) -> None:
        """Raise the node's bound by the problem's own relaxation, with cuts for its networks."""
        problem, self._runner.nodes = self._problem, self._runner.nodes + 1
        rows = [(x.columns[x.exposed], cut) for x, own in zip(self._parts, cuts) for cut in own]
        bounds = np.array([cut.bound for _, cut in rows])
        if (bounds == math.inf).any():
            node.bound = math.inf
            return
        entries = (
            np.concatenate([[], *(cut.weights for _, cut in rows)]),
            np.concatenate([np.empty(0, int), *(columns for columns, _ in rows)]),
            np.cumsum([0, *(len(columns) for columns, _ in rows)]),
        )
        matrix = vstack([problem.matrix, csr_array(entries, (len(rows), len(node.lower)))], "csr")
        matrix.eliminate_zeros()
        outer = replace(
            problem,
            matrix=matrix,
            row_lower=np.concatenate([problem.row_lower, bounds]),
            row_upper=np.concatenate([problem.row_upper, np.full(len(rows), np.inf)]),
            networks=(),
        )
        # The node keeps its box, so that its cuts hold in as many other nodes as may be.
        tightener, trial = Tightener(outer), node.copy()
        feasible = tightener.fbbt(trial, self._best, 10) and tightener.relax(trial, self._best)
        node.bound = max(node.bound, trial.bound) if feasible else self._best
        self._runner.rigorous &= tightener.rigorous

    def _branch(self, node: Subproblem, mix: Mix, points: list[Array], learnt: bool) -> None:
        assert self._root is not None
        found = choose_split(self._problem, self._parts, points, mix, node, self._root)
        if found is None:
            return self._open.push(node) if learnt else self._open.abandon(node)
        self._branched = self._branched or time.perf_counter()
        left, right = node.copy(), node.copy()
        left.upper[found.column], right.lower[found.column] = found.below, found.above
        self._open.push(left)
        return self._open.push(right)


def _box(node: Subproblem, columns: Array) -> Array:
    return np.array([node.lower[columns], node.upper[columns]])
