"""Raises a node's bound and shrinks its box, keeping every feasible point below a cutoff."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from idaes_tnn.bounds import Enclosure
from idaes_tnn.graph import Array
from idaes_tnn.search.lagrangian import Lagrangian
from idaes_tnn.search.lp import Solution
from idaes_tnn.search.nodes import Subproblem
from idaes_tnn.search.piecewise.leaves import Refiner
from idaes_tnn.search.piecewise.planning import is_piecewise_linear
from idaes_tnn.search.problem import Problem
from idaes_tnn.search.propagation import Propagator
from idaes_tnn.search.relaxation import ITERATES, Relaxation, Relaxer

_MOST_OBBT_INPUTS = 12  # With more, their LPs cost more than the boxes they save.
_THIN = 1e-9
# OBBT takes the arguments of the terms that make up this share of their cost, or of this many.
_COVERED, _FEW_TERMS = 0.97, 12
_LEAST_GAIN, _RETRY = 0.2, 8  # A column that gains less is tried only once in this many nodes.
_WORTH = 0.02  # a polynomial is subdivided if its curved terms cost this share of the node's gap


class Relaxed(NamedTuple):
    """What relaxing a node found, to guide the heuristics."""

    solution: Solution
    enclosures: list[Enclosure]  # restricted to the node's box
    unresolved: Array  # the most that each network's polynomial may still cost the bound
    guess: Array | None
    more_guesses: Sequence[Array] = ()
    unfinished: bool = False  # whether the node's leaves need more work before it is split
    shrinkage: float = 0.0  # the share of the main columns' widths that OBBT then cut


def _is_wide(node: Subproblem) -> Array:
    return node.upper - node.lower > _THIN * np.minimum(abs(node.lower), abs(node.upper))


def _implicit_inputs(problem: Problem) -> Array:
    """The inputs of networks whose outputs equations tie to other networks' outputs.

    Such equations decide an input through its network, as a heat balance decides a temperature.
    """
    groups = [np.unique(problem.components[network.outputs]) for network in problem.networks]
    counts = np.bincount(np.concatenate([np.empty(0, int), *groups]))
    tied = [x.inputs for x, own in zip(problem.networks, groups) if counts[own].max() > 1]
    inputs = np.unique(np.concatenate([np.empty(0, int), *tied]))
    inputs = inputs[(problem.lower < problem.upper)[inputs]]
    return inputs if len(inputs) <= 2 * len(tied) else inputs[:0]


class Tightener:
    """Each method changes the node in place, and is falsy if no point below the cutoff is left."""

    def __init__(self, problem: Problem, deadline: float | None = None) -> None:
        """Without the solve's ``deadline``, it never stops to compile."""
        self.rigorous = True  # until a step rests on an LP's tolerance
        self._problem = problem
        self._propagator, self._relaxer = (
            Propagator(problem),
            Relaxer(problem, deadline or -math.inf),
        )
        self._deadline, self._obbt_calls = deadline or math.inf, 0
        self._gains = np.ones(len(problem.lower))  # the share of its width that OBBT lately cut
        self.refiner = Refiner(problem) if is_piecewise_linear(problem) else None
        self._lagrangians = [Lagrangian(problem, k) for k in range(len(problem.networks))]
        self._coupled = np.zeros(len(problem.lower), dtype=bool)
        for network in problem.networks:
            self._coupled[network.inputs] = True
        shared = np.diff(problem.matrix.indptr) > 1
        for lagrangian in self._lagrangians:  # Subdivision meets the rows within one expansion.
            others = np.ones(len(problem.lower), dtype=bool)
            others[lagrangian.expansion.columns] = others[problem.objective] = False
            shared &= abs(problem.matrix) @ others > 0
        expanded = [term for x in self._lagrangians for term in x.expansion.terms]
        products = problem.products[:, ~np.isin(problem.products[0], expanded)]
        coupling = problem.matrix[np.flatnonzero(shared)]
        self._coupled &= np.isin(
            np.arange(len(self._coupled)), np.r_[coupling.indices, products.ravel()]
        )
        self._coupled &= self._coupled.sum() <= _MOST_OBBT_INPUTS
        self.implicit = _implicit_inputs(problem)
        self._coupled[self.implicit] = True

    def fbbt(self, node: Subproblem, cutoff: float, rounds: int = 4) -> bool:
        """Feasibility-based bound tightening, from the cutoff and the enclosures' ranges."""
        objective = self._problem.objective
        node.upper[objective] = min(node.upper[objective], cutoff)
        if node.lower[objective] == -math.inf:
            node.lower[objective] = node.bound
        self._intersect_ranges(node, node.enclosures)
        return self._propagator.tighten(node.lower, node.upper, rounds)

    def relax(self, node: Subproblem, cutoff: float, target: float = math.inf) -> Relaxed | None:
        """Solve the node's LP, and subdivide its polynomials unless the bound meets ``target``."""
        if self.refiner is not None:
            if not self.fbbt(node, cutoff):
                return None
            if refined := self._refine(self.refiner, node, cutoff, min(cutoff, target)):
                return None if node.bound >= cutoff or (node.lower > node.upper).any() else refined
        enclosures = [x for x in self._restricted(node) if x is not None]
        self._intersect_ranges(node, enclosures)
        if not self.fbbt(node, cutoff):
            return None
        relaxation = self._relaxer.build(node.lower, node.upper, enclosures, node.iterates)
        solution = self._relaxer.solve(relaxation, node.basis)
        node.basis = solution.basis or node.basis
        self.rigorous &= solution.rigorous
        node.bound = max(node.bound, solution.bound, float(node.lower[self._problem.objective]))
        node.lower, node.upper = solution.lower, solution.upper
        guess = None if solution.point is None else solution.point.copy()
        relaxed = Relaxed(solution, enclosures, np.full(len(enclosures), np.inf), guess)
        # A point may have the objective's upper bound, but none is wanted at the cutoff.
        cutoff = min(cutoff, math.nextafter(node.upper[self._problem.objective], math.inf))
        with np.errstate(all="ignore"):
            self._subdivide(node, relaxation, relaxed, cutoff, min(cutoff, target))
        if self._relaxer.solver.is_warm and node.bound < min(cutoff, target):
            relaxed = relaxed._replace(shrinkage=self._obbt_terms(node, solution))
        self._round_integers(node)
        if solution.point is not None:
            node.iterates = np.vstack([solution.point, node.iterates[: ITERATES - 1]])
        return None if node.bound >= cutoff or (node.lower > node.upper).any() else relaxed

    def _refine(
        self, refiner: Refiner, node: Subproblem, cutoff: float, target: float
    ) -> Relaxed | None:
        """Bound the node by its leaves, which need no enclosures. ``None`` says nothing."""
        lp = self._relaxer.build(node.lower, node.upper, [], node.iterates)
        if (found := refiner.refine(node, lp, cutoff, target)) is None:
            return None
        node.iterates, shrinkage = np.vstack([found.point, node.iterates[: ITERATES - 1]]), 0.0
        solution = Solution(node.bound, node.lower, node.upper, True, found.point, found.prices)
        if not found.unfinished and node.bound < target and (lp.owners >= 0).any():
            # The model's own terms hold the gap, and the leaves have narrowed the networks' ends.
            lp = self._relaxer.build(node.lower, node.upper, [], node.iterates)
            node.basis = self._relaxer.solve(lp, node.basis).basis or node.basis
            if self._relaxer.solver.is_warm:
                shrinkage = self._obbt_terms(node, solution)
        self._round_integers(node)
        relaxed = Relaxed(solution, [], np.empty(0), found.point, shrinkage=shrinkage)
        return relaxed._replace(more_guesses=found.guesses, unfinished=found.unfinished)

    def _round_integers(self, node: Subproblem) -> None:
        """Reduced costs leave fractional ends, and a split of an integer needs whole ones."""
        integer = self._problem.integer
        node.lower = np.where(integer, np.ceil(node.lower), node.lower)
        node.upper = np.where(integer, np.floor(node.upper), node.upper)

    def _obbt_terms(self, node: Subproblem, solution: Solution) -> float:
        """OBBT over the node's LP, of the columns whose widths cost most. Returns their mean gain.

        Where equations leave few degrees of freedom, this acts as an interval Newton step.
        """
        goals, width, prices = self._coupled.copy(), node.upper - node.lower, solution.column_prices
        assert prices is not None
        z, x, y = self._problem.products
        with np.errstate(all="ignore"):  # How far each term's envelopes lie apart, at its price
            arguments, costs = [np.array([x, y])], [prices[z] * width[x] * width[y] / 2]
            for terms in self._problem.terms:
                ends = node.lower[terms.arguments], node.upper[terms.arguments]
                low, middle, high = terms.function.value(np.linspace(*ends, 3))
                costs.append(prices[terms.results] * abs((low + high) / 2 - middle))
                arguments.append(np.array([terms.arguments] * 2))
        cost = np.nan_to_num(np.concatenate(costs), posinf=0.0)
        order = np.argsort(-cost)
        dear = cost[order].cumsum() - cost[order] < _COVERED * cost.sum()
        dear[:_FEW_TERMS] = True
        goals[np.hstack(arguments)[:, order[dear]]] = True
        goals &= _is_wide(node) & (width < np.inf)
        if self._obbt_calls % _RETRY:
            goals &= (self._gains > _LEAST_GAIN) | self._coupled
        self._obbt_calls += 1
        if not goals.any():
            return 0.0
        self._move_ends(node, np.array([goals, goals]), self._deadline)
        gains = 1 - (node.upper - node.lower)[goals].clip(0.0) / width[goals]
        self._gains[goals] += 0.25 * (gains - self._gains[goals])
        return float(gains.mean())

    def _subdivide(
        self, node: Subproblem, lp: Relaxation, relaxed: Relaxed, cutoff: float, target: float
    ) -> None:
        """Take each network's whole polynomial in turn, and note in ``relaxed`` what that found."""
        duals, prices = relaxed.solution.duals, relaxed.solution.column_prices
        if duals is None or prices is None or relaxed.guess is None or cutoff == math.inf:
            return
        costs = [
            prices[network.outputs] @ abs(x.coefficients[x.exponents.sum(axis=1) > 1]).sum(axis=0)
            for network, x in zip(self._problem.networks, relaxed.enclosures, strict=True)
        ]
        for k in np.argsort(costs)[::-1]:
            if not 0 < _WORTH * (target - node.bound) < costs[k] or relaxed.unresolved[k] < np.inf:
                continue
            lagrangian = self._lagrangians[k]
            if found := lagrangian.minimise(lp, duals, relaxed.enclosures, cutoff, target):
                node.bound = max(node.bound, found.bound)
                np.fmax.at(node.lower, found.columns, found.lower)
                np.fmin.at(node.upper, found.columns, found.upper)
                relaxed.guess[found.columns], expansion = found.point, lagrangian.expansion
                relaxed.unresolved[expansion.networks] = found.unresolved / len(expansion.networks)
                # The envelopes of the terms that were expanded no longer hold the bound down.
                prices[expansion.terms] *= min(
                    1.0, found.unresolved / (cutoff - relaxed.solution.bound)
                )

    def obbt(self, node: Subproblem, ends: Array, deadline: float) -> bool:
        """Optimisation-based bound tightening of the marked ``ends``, ``(2, columns)``."""
        while ends.any() and time.perf_counter() < deadline:
            lp = self._relaxer.build(node.lower, node.upper, self._restricted(node), node.iterates)
            found = self._relaxer.solve(lp, node.basis)
            if found.bound == math.inf:
                if not found.rigorous and np.isfinite([node.lower, node.upper])[ends].all():
                    break  # Not worth the certificate's rigour.
                self.rigorous &= found.rigorous
                return False
            endless = ends & np.isinf([node.lower, node.upper])
            self._move_ends(node, ends, deadline)
            if (node.lower > node.upper).any():
                return False
            # An end that has become finite gives envelopes, which may bound the others.
            ends = endless & np.isinf([node.lower, node.upper])
            if (ends == endless).all():
                break
        return True

    def _move_ends(self, node: Subproblem, ends: Array, deadline: float) -> None:
        """OBBT over the last LP, which must be a relaxation of the node."""
        sides, columns = np.nonzero(ends)
        signs, box = 1.0 - 2 * sides, np.array([node.lower, -node.upper])
        bounds, rigorous = self._relaxer.solver.extremes(columns.copy(), signs, deadline)
        known = box[sides, columns]
        # A finite end is not worth the certificate's rigour.
        taken = (bounds > known) & (rigorous | np.isinf(known) | (not self.rigorous))
        self.rigorous &= bool(rigorous[taken].all())
        box[sides[taken], columns[taken]] = bounds[taken]
        node.lower[:], node.upper[:] = box[0], -box[1]

    @property
    def tightens_nodes(self) -> bool:
        """Whether the last ``relax`` could do OBBT itself."""
        return self._relaxer.solver.is_warm

    def obbt_inputs(self, node: Subproblem, cutoff: float, deadline: float) -> bool:
        """OBBT on the inputs that rows couple to other variables, for as long as that halves one.

        Intervals alone are slow to solve a flowsheet's simultaneous balances.
        """
        while self._coupled.any() and time.perf_counter() < deadline:
            width, wide = node.upper - node.lower, self._coupled & _is_wide(node)
            ends = np.array([wide, wide])
            if not (self.obbt(node, ends, deadline) and self.fbbt(node, cutoff, 20)):
                return False
            if not ((node.upper - node.lower)[wide] < 0.5 * width[wide]).any():
                break
        return True

    def _restricted(self, node: Subproblem) -> list[Enclosure | None]:
        return [
            known and known.restrict(node.lower[network.inputs], node.upper[network.inputs])
            for network, known in zip(self._problem.networks, node.enclosures)
        ]

    def _intersect_ranges(self, node: Subproblem, enclosures: Sequence[Enclosure | None]) -> None:
        for network, enclosure in zip(self._problem.networks, enclosures):
            if enclosure is not None:
                outputs = network.outputs
                node.lower[outputs] = np.fmax(node.lower[outputs], enclosure.lower)
                node.upper[outputs] = np.fmin(node.upper[outputs], enclosure.upper)
