"""What is known of a part's convex hull: feasible points inside it, and proved cuts around it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import block_array, csc_array, csr_array

from idaes_tnn.graph import Array
from idaes_tnn.search.decomposition.master import solve_lp
from idaes_tnn.search.decomposition.parts import Part
from idaes_tnn.search.decomposition.pausing import Resumable, Runner, Turn
from idaes_tnn.search.incumbents import Incumbents, LocalSearch
from idaes_tnn.search.points import Completer
from idaes_tnn.search.problem import Problem
from idaes_tnn.search.sharing import Shelves
from idaes_tnn.search.tree import Status

_SAMPLES = 96
_NEAREST = 6  # cuts that go into the bound, beside those that it rests on at these prices


class Cut(NamedTuple):
    """``weights @ x[exposed] >= bound`` at each feasible point of the part in ``box``."""

    weights: Array
    bound: float
    box: Array


@dataclass
class Pricing:
    """The search for one cut. It can be taken up again, for longer or to a smaller gap."""

    weights: Array
    box: Array
    saved: Resumable = field(default_factory=Resumable)
    proved: float = -math.inf
    stalled: bool = False


class Hull:
    """Parts with the same constraints share one, whatever their bounds and their prices."""

    def __init__(self, part: Part, tolerance: float) -> None:
        self._problem, self.exposed, self._tolerance = part.problem, part.exposed, tolerance
        self.members, self._columns = 0, part.columns
        self.points = np.empty((0, len(part.columns)))
        self.guesses: list[Array] = []  # to be tried with the next samples
        self.cuts: list[Cut] = []
        self.pricings: list[Pricing] = []
        self._sampled: set[bytes] = set()

    def points_in(self, box: Array) -> Array:
        """The known points of the box. One that is new is sampled first."""
        if box.tobytes() not in self._sampled:
            self._sampled.add(box.tobytes())
            # A third of each column's samples are at its ends, as the hull's vertices tend to be.
            shares = np.random.default_rng(0).uniform(-0.25, 1.25, (_SAMPLES, box.shape[1]))
            low, high = np.where(np.isfinite(box).all(axis=0), box, np.clip(0.0, *box))
            guesses = np.vstack([low + shares.clip(0, 1) * (high - low), *self.guesses])
            completer = Completer(self._priced(np.zeros(len(self.exposed)), box))
            points, violations = completer.complete(np.pad(guesses, ((0, 0), (0, 1))))
            self.add(points[violations <= self._tolerance, :-1])
            self.guesses = []
        slack = self._tolerance
        return self.points[
            ((box[0] - slack <= self.points) & (self.points <= box[1] + slack)).all(1)
        ]

    def add(self, points: Array) -> None:
        self.points = np.unique(np.vstack([self.points, points]), axis=0)

    def support(self, weights: Array, box: Array, near: Array) -> tuple[float, list[Cut]]:
        """About what the cuts prove of ``weights @ x[exposed]``, and the cuts that matter to it.

        Those ``near`` a point of the exposed columns count too.
        """
        cuts = []
        if self.cuts:
            boxes = np.array([cut.box for cut in self.cuts])
            valid = ((boxes[:, 0] <= box[0]) & (box[1] <= boxes[:, 1])).all(axis=1)
            cuts = [self.cuts[k] for k in np.flatnonzero(valid)]
        if not cuts:
            return -math.inf, []
        normals, bounds = np.array([x.weights for x in cuts]), np.array([x.bound for x in cuts])
        if bounds.max() == math.inf:
            return math.inf, []
        ends = box[:, self.exposed]
        if not (scale := np.nan_to_num(ends[1] - ends[0], posinf=1.0)).size:
            return 0.0, []
        scale = np.where(scale > 0, np.minimum(scale, 1e3 * (1 + abs(near))), 1.0)
        norm, unit = abs(normals) @ scale + 1e-300, abs(weights) @ scale + 1e-300
        excess = (bounds - normals @ near) / norm
        matrix = csc_array(normals * scale / norm[:, None])
        rows = excess, np.full(len(cuts), np.inf)
        same = (normals == weights).all(axis=1)
        least = bounds[same].max(initial=-math.inf)
        used = same & (bounds == least)
        if found := solve_lp(weights * scale / unit, matrix, rows, (ends - near) / scale):
            least, used = max(least, weights @ (near + scale * found[0])), used | (found[1] != 0)
        used[np.argsort(-excess)[:_NEAREST]] = True
        return least, [cuts[k] for k in np.flatnonzero(used)]

    def price(
        self,
        weights: Array,
        box: Array,
        turn: Turn,
        runner: Runner,
        local: Callable[[Problem], LocalSearch],
    ) -> Status:
        """Minimise ``weights @ x[exposed]`` over the box, for a point and a cut."""
        pricing = self._pricing(weights, box)
        if pricing.stalled:
            return Status.STALLED
        problem, known = self._priced(pricing.weights, box), self.points_in(box)
        incumbents = Incumbents(
            problem, Completer(problem), self._tolerance, local(problem), turn.deadline
        )
        values = known[:, self.exposed] @ pricing.weights
        start = np.clip(0.0, problem.lower, problem.upper)
        if len(known):
            start = np.append(known[values.argmin()], values.min())
            incumbents.consider(start)
        status, search = runner.run(problem, incumbents, turn, pricing.saved, start)
        if status is not Status.OPTIMAL:
            runner.causes.absorb(search.causes, self._columns)
        if (point := incumbents.best[1]) is not None:
            self.add(point[:-1])
        if search.bound > -math.inf:
            self.cuts = [
                x for x in self.cuts if x.weights is not pricing.weights or x.bound > search.bound
            ]
            self.cuts.append(Cut(pricing.weights, search.bound, box))
        # One that had met its gap already could only do so again.
        idle = status is Status.OPTIMAL and search.bound <= pricing.proved
        pricing.stalled, pricing.proved = status is Status.STALLED, search.bound
        return Status.STALLED if idle else status

    def _pricing(self, weights: Array, box: Array) -> Pricing:
        """The latest searches are kept, as the prices of independent parts never change."""
        for k, pricing in enumerate(self.pricings):
            if (pricing.box == box).all() and np.allclose(pricing.weights, weights, 1e-13, 0):
                self.pricings.append(self.pricings.pop(k))
                return pricing
        self.pricings = [*self.pricings[-self.members :], Pricing(weights.copy(), box)]
        return self.pricings[-1]

    def _priced(self, weights: Array, box: Array) -> Problem:
        """The part in a box, with one more column for its objective."""
        part, row = self._problem, np.zeros((1, box.shape[1]))
        row[0, self.exposed] = weights
        blocks = [[part.matrix, None], [csr_array(row), csr_array([[-1.0]])]]
        return replace(
            part,
            lower=np.append(box[0], -np.inf),
            upper=np.append(box[1], np.inf),
            integer=np.append(part.integer, False),
            auxiliary=np.append(part.auxiliary, True),
            matrix=block_array(blocks, format="csr"),
            row_lower=np.append(part.row_lower, 0.0),
            row_upper=np.append(part.row_upper, 0.0),
            objective=box.shape[1],
        )


def hulls_of(parts: Sequence[Part], shelves: Shelves, tolerance: float) -> list[Hull]:
    """Each part's hull."""
    kinds: dict[Hashable, Hull] = {}
    hulls = []
    for part in parts:
        problem, matrix = part.problem, part.problem.matrix
        # A cut names its box, so only parts that could seldom share one are told apart by bounds.
        fixed = np.where(problem.lower == problem.upper, problem.lower, np.inf)
        arrays = [part.exposed, fixed, problem.integer, problem.row_lower, problem.row_upper]
        arrays += [matrix.indptr, matrix.indices, matrix.data, problem.products]
        arrays += [end for x in problem.terms for end in (x.results, x.arguments)]
        arrays += [end for x in problem.networks for end in (x.inputs, x.outputs)]
        key = (
            tuple(array.tobytes() for array in arrays),
            tuple(terms.function for terms in problem.terms),
            tuple(shelves[network.graph] for network in problem.networks),
        )
        hulls.append(hull := kinds.setdefault(key, Hull(part, tolerance)))
        hull.members += 1
    return hulls
