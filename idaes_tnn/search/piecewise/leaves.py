"""Refines a node's leaves: boxes of its networks' inputs, outputs and units, each with a bound.

The node's leaves hold each of its feasible points below the cutoff. A leaf costs a small part of
what a node does, and the node's children inherit them.
"""

from __future__ import annotations

import heapq
import itertools
import math
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from idaes_tnn.graph import Array, Graph
from idaes_tnn.maths.intervals import widen
from idaes_tnn.maths.rounding import gamma
from idaes_tnn.search.nodes import Subproblem
from idaes_tnn.search.piecewise import simplex, triangles
from idaes_tnn.search.piecewise.flattening import count_units
from idaes_tnn.search.piecewise.planning import as_block, plan
from idaes_tnn.search.piecewise.substitution import EMPTY, TOO_LARGE, Forms, Sums, substitute
from idaes_tnn.search.problem import Problem
from idaes_tnn.search.relaxation import Relaxation

_FIRST_VISIT, _LONGEST_VISIT = 16, 512  # leaves
_VISIT_SECONDS = 0.25
_MOST_LEAVES = 2048  # of one node
_MOST_TRIANGLES = 256  # With more, an LP costs more than splitting the inputs further does.
_FEW_TRIANGLES = 24  # With these, it costs less than the rest of the leaf.
_EVIDENCE, _USEFUL = 4, 0.5  # Between them, LPs go on while this share of so many is of use.
_RETRY = 32  # One in this many is still tried.
_UNIT_WORTH = 0.6  # of halving an input that has the same cost
_SETTLED = 0.3  # The model's own terms are split once the units cost less of a leaf's gap.


class Refined(NamedTuple):
    """What guides the heuristics. The point and prices are from the LP of a least leaf."""

    point: Array
    prices: Array  # of an error in each of the model's terms
    guesses: list[Array]
    unfinished: bool  # whether to refine the leaves further, and not split the node


class _Relaxed(NamedTuple):
    bound: float
    estimate: float
    split: int  # a variable, or 0
    variables: Array
    duals: Array  # of the rows that hold these sums' limits
    sums: Array


class _TooLarge(Exception):
    pass


class _Record:
    """Learns at how many triangles an LP is time lost: it ends in a split of an input anyway."""

    def __init__(self) -> None:
        self._tries: Counter[int] = Counter()
        self._wins: Counter[int] = Counter()
        self._passed: Counter[int] = Counter()

    def is_due(self, unstable: int) -> bool:
        level = self._level(unstable)
        if unstable <= _FEW_TRIANGLES or unstable > _MOST_TRIANGLES:
            return unstable <= _FEW_TRIANGLES
        if self._tries[level] < _EVIDENCE or self._wins[level] > _USEFUL * self._tries[level]:
            return True
        self._passed[level] += 1
        return self._passed[level] % _RETRY == 0

    def note(self, unstable: int, won: bool) -> None:
        self._tries[self._level(unstable)] += 1
        self._wins[self._level(unstable)] += won

    def _level(self, unstable: int) -> int:
        return round(5 * math.log2(1 + unstable))


class Refiner:
    """For a problem that ``is_piecewise_linear``. ``boxes`` counts the leaves that it relaxed."""

    def __init__(self, problem: Problem) -> None:
        self.boxes = 0
        self._problem, self._plan = problem, plan(problem)
        ends = np.concatenate([part for n in problem.networks for part in (n.inputs, n.outputs)])
        self._kept, self._columns = np.concatenate([ends, self._plan.own]), len(ends)
        self._record = _Record()
        self._integers = np.flatnonzero(problem.integer)
        self._linear = not (problem.terms or problem.products.size or problem.integer.any())

    def refine(
        self, node: Subproblem, lp: Relaxation, cutoff: float, target: float
    ) -> Refined | None:
        """Raise the node's bound and shrink its box. ``None`` says nothing, as of an endless box.

        Of the ``lp``, which must hold no network, the envelopes of the model's terms are used.
        """
        sums, whole, owners = self._program(node, lp)
        forms = Forms.blank(len(sums.targets), len(node.lower) + 1 + len(self._plan.units))
        leaves = self._inherited(node, whole, cutoff)
        budget = min(_LONGEST_VISIT, _FIRST_VISIT + self.boxes // 4)
        order, heap = itertools.count(step=-1), []
        for leaf in leaves[:budget]:
            box = whole.copy()
            box[:, self._kept] = leaf[1:].reshape(2, -1)
            heap.append((float(leaf[0]), next(order), box, False))
        heapq.heapify(heap)
        point, guesses = np.clip(0.0, node.lower, node.upper), []
        deadline = time.perf_counter() + _VISIT_SECONDS
        found, prices, unfinished = None, np.zeros(len(point)), True
        for step in range(budget):
            if not heap or heap[0][0] >= target or (step and time.perf_counter() > deadline):
                break
            bound, _, box, was_settled = heapq.heappop(heap)
            try:
                found = self._relax(sums, forms, box, cutoff)
            except _TooLarge:
                return None
            if found is None:
                continue
            bound = max(bound, found.bound)
            triangles.locate(forms, sums.targets, found.variables, point)
            guesses.append(point.copy())
            gap = min(target, box[1, -1]) - bound
            settled = not self._linear and found.estimate - bound < _SETTLED * gap
            if bound >= target or settled or not found.split:
                heapq.heappush(heap, (bound, next(order), box, True))
                if bound < target and (was_settled or heap[0][2] is box):
                    unfinished = False
                    break
            else:
                for child in self._children(box, forms, found.split):
                    heapq.heappush(heap, (bound, next(order), child, False))
        if found is not None:
            priced = owners[found.sums] >= 0
            np.add.at(prices, owners[found.sums[priced]], found.duals[priced])
        boxes = np.reshape([entry[2] for entry in heap], (len(heap), *whole.shape))
        fresh = np.column_stack(
            [[entry[0] for entry in heap], *boxes[..., self._kept].swapaxes(0, 1)]
        )
        self._adopt(node, np.vstack([fresh, leaves[budget:]]))
        return Refined(point, prices, guesses, unfinished)

    def divide(self, node: Subproblem) -> list[Subproblem]:
        """The node, or two that share its many leaves, for the tree to order and limit."""
        if node.leaves is None or len(node.leaves) <= _MOST_LEAVES:
            return [node]
        parts = [node.copy(), node.copy()]
        for part, leaves in zip(parts, np.array_split(node.leaves[node.leaves[:, 0].argsort()], 2)):
            self._adopt(part, leaves.copy())
        return parts

    def _program(self, node: Subproblem, lp: Relaxation) -> tuple[Sums, Array, Array]:
        """The sums, with the objective last; a box of all values; and each envelope's result."""
        problem, planned, count = self._problem, self._plan, len(node.lower)
        envelopes = lp.rows
        finite = np.isfinite(envelopes.lower) | np.isfinite(envelopes.upper)
        used = np.flatnonzero(finite & (lp.owners >= 0))
        starts = np.searchsorted(envelopes.row, np.arange(len(envelopes.lower) + 1))
        rows = csr_array((envelopes.value, envelopes.column, starts), (len(starts) - 1, count))
        first = count + 2 + len(planned.own) + len(planned.rows)
        goal = csr_array(([1.0], [problem.objective], [0, 1]), (1, count))
        blocks = [*planned.blocks, as_block(rows[used], first), as_block(goal, first + len(used))]
        targets, lengths, sources, weights, magnitudes = map(np.concatenate, zip(*blocks))
        # A row or its limit may come with one rounding for each of its terms.
        rounding = gamma(planned.roundings + 2 * lengths.max() + count + len(planned.units))
        limits = np.hstack(
            [
                np.array([problem.row_lower, problem.row_upper])[:, planned.rows],
                [envelopes.lower[used], envelopes.upper[used]],
            ]
        )
        limits = np.array(widen(limits[0], limits[1], rounding))
        unknown = np.full((2, len(planned.own)), [[-np.inf], [np.inf]])
        whole = np.hstack([[node.lower, node.upper], [[1, 0], [1, 0]], unknown, limits])
        whole = np.ascontiguousarray(np.column_stack([whole, whole[:, problem.objective]]))
        owners = np.full(len(targets), -1)
        owners[len(targets) - 1 - len(used) : -1] = lp.owners[used]
        entries = np.cumsum([0, *lengths]), sources.astype(np.int64), weights, magnitudes
        return Sums(targets, np.isin(targets, planned.units), *entries, rounding), whole, owners

    def _inherited(self, node: Subproblem, whole: Array, cutoff: float) -> Array:
        """The node's leaves within its box, least first: a bound, lower ends and upper ends."""
        lower, upper = whole[:, self._kept]
        if node.leaves is None or node.leaves.shape[1] != 1 + 2 * len(lower):
            return np.concatenate([[node.bound], lower, upper])[None]
        bounds, lows, highs = np.split(node.leaves, [1, 1 + len(lower)], axis=1)
        lows, highs = np.maximum(lows, lower), np.minimum(highs, upper)
        left = np.flatnonzero((bounds[:, 0] < cutoff) & (lows <= highs).all(axis=1))
        return np.hstack([bounds, lows, highs])[left[bounds[left, 0].argsort()]]

    def _adopt(self, node: Subproblem, leaves: Array) -> None:
        node.leaves = leaves
        node.bound = max(node.bound, float(leaves[:, 0].min(initial=np.inf)))
        if len(leaves):
            ends = leaves[:, 1:].reshape(len(leaves), 2, -1)[..., : self._columns]
            np.maximum.at(node.lower, self._kept[: self._columns], ends[:, 0].min(axis=0))
            np.minimum.at(node.upper, self._kept[: self._columns], ends[:, 1].max(axis=0))

    def _relax(self, sums: Sums, forms: Forms, box: Array, cutoff: float) -> _Relaxed | None:
        """Shrinks the box. ``None`` if it holds no feasible point below the cutoff."""
        self.boxes += 1
        if len(whole := self._integers):
            box[:, whole] = np.ceil(box[0, whole]), np.floor(box[1, whole])
        if (count := substitute(sums, box, forms)) == TOO_LARGE:
            raise _TooLarge
        if count == EMPTY or box[0, -1] >= cutoff:
            return None
        unstable = int(np.count_nonzero(forms.units[1:count] >= 0))
        if not self._record.is_due(unstable):
            costs, centre = triangles.widths(forms, sums.rectified, count), np.zeros(count)
            if split := triangles.choose(forms, costs, 1e-3):
                centre[0], none = 1.0, np.empty(0, int)
                return _Relaxed(box[0, -1], math.inf, split, centre, none, none)
        rows, cost, norms, origins = triangles.relax(forms, count, sums.rounding)
        ceiling = min(cutoff, box[1, -1])
        duals, variables = simplex.minimise(rows, cost, ceiling)
        bound = triangles.certify(forms, rows, duals, ceiling, box)
        if bound > ceiling or bound >= cutoff:
            self._record.note(unstable, True)
            return None
        costs, estimate = triangles.assess(forms, rows, norms, duals, variables)
        split = triangles.choose(forms, costs, _UNIT_WORTH)
        self._record.note(unstable, not split or forms.units[split] >= 0)
        return _Relaxed(max(bound, box[0, -1]), estimate, split, variables, duals / norms, origins)

    def _children(self, box: Array, forms: Forms, k: int) -> list[Array]:
        """A unit is split at its kink, and an input in the middle of what is left of it."""
        value, left, right = forms.values[k], box, box.copy()
        below = above = 0.0 if forms.units[k] >= 0 else (box[0, value] + box[1, value]) / 2
        if value in self._integers:
            below = math.floor(below)
            above = below + 1
        left[1, value], right[0, value] = min(box[1, value], below), max(box[0, value], above)
        return [left, right]


def compile_leaves(graphs: Iterable[Graph]) -> None:
    """Compile what a leaf needs, or load it from the cache, if these networks can have leaves."""
    counts = [count_units(graph) for graph in set(graphs)]
    if None in counts or not any(counts):
        return
    index, forms, box = np.zeros(1, np.int64), Forms.blank(1, 2), np.ones((2, 1))
    sums = Sums(index, index > 0, np.arange(2), index, np.ones(1), np.ones(1), gamma(1))
    count = substitute(sums, box, forms)
    rows, cost, norms, _ = triangles.relax(forms, count, sums.rounding)
    duals, variables = simplex.minimise(rows, cost, 1.0)
    triangles.certify(forms, rows, duals, 1.0, box)
    triangles.choose(forms, triangles.assess(forms, rows, norms, duals, variables)[0], 1.0)
    triangles.widths(forms, sums.rectified, count)
    triangles.locate(forms, index, variables, np.zeros(1))
