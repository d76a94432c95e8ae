"""Chooses what to do with a box that its relaxation could not close. No bound depends on this."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from idaes_tnn.bounds import Enclosure
from idaes_tnn.bounds.enclosure import cover
from idaes_tnn.graph import Array
from idaes_tnn.search.causes import Causes
from idaes_tnn.search.nodes import Subproblem
from idaes_tnn.search.problem import NetworkConstraint, Problem
from idaes_tnn.search.sizing import SHRUNK, BoxSizes
from idaes_tnn.search.tightening import Relaxed

_NARROWEST = 1e-12  # of a column's magnitude
_FARTHEST = 1e15
# A network is bounded again once its remainder costs this share of what cheap splits could win.
_REMAINDER_SHARE = 0.5
_COARSE_SHARE = 0.01  # the same for a coarse network, which inflates other terms' costs too
_EAGERNESS = 3.0  # A box is worth this many nodes, times its remainder's share of the gap.
_COARSE = 0.2  # a remainder above this share of an output's range inflates boxes downstream


class Split(NamedTuple):
    """Children have ``x[column] <= below`` and ``x[column] >= above``."""

    column: int
    below: float
    above: float


class Decision(NamedTuple):
    """Bound a network again, or else split, or else abandon the box."""

    network: int | None
    split: Split | None
    gap_explained: float  # what the relaxation's errors are estimated to cost the bound
    remainders: Sequence[float] = ()  # each network's part of that


class Brancher:
    """Estimates what each approximation costs the bound, and attacks the largest."""

    def __init__(
        self, problem: Problem, lower: Array, upper: Array, sizes: Sequence[BoxSizes]
    ) -> None:
        self._problem, self._sizes = problem, sizes
        width = upper - lower
        self._root = np.where(np.isfinite(width) & (width > 0), width, 1.0)
        self._nonlinear = problem.integer.copy()
        self._kinked = np.zeros(len(lower), dtype=bool)
        self._input = np.zeros(len(lower), dtype=bool)
        self._nonlinear[problem.products[1:].ravel()] = True
        for terms in problem.terms:
            self._nonlinear[terms.arguments] = True
            self._kinked[terms.arguments] |= terms.function.kinked
        for network in problem.networks:
            self._nonlinear[network.inputs] = self._input[network.inputs] = True

    def decide(
        self,
        lower: Array,
        upper: Array,
        relaxed: Relaxed,
        parents: Sequence[Enclosure],
        costs: Causes,
    ) -> Decision:
        """``parents`` are the node's enclosures, before they were restricted to its box.

        What each approximation costs is written to ``costs``.
        """
        solution, enclosures, unresolved = relaxed[:3]
        with np.errstate(all="ignore"):
            problem, width = self._problem, upper - lower
            magnitude = np.minimum(abs(lower), abs(upper))
            splittable = width > _NARROWEST * np.maximum(magnitude, 1e-6 * self._root.clip(max=1))
            splittable &= np.isfinite(width) | (magnitude < _FARTHEST) | np.isinf(magnitude)
            relative = np.where(splittable, width / self._root, 0.0)
            middle = np.where(np.isfinite(width), (lower + upper) / 2, np.clip(0.0, lower, upper))
            point = middle if solution.point is None else solution.point
            # Every term has a small price, for when the duals say nothing: there is no objective,
            # or the term only decides feasibility.
            gap = width[problem.objective]
            least = 1e-3 * (gap if 0 < gap < np.inf else 1.0)
            priced = 0.0 if solution.column_prices is None else solution.column_prices
            prices, misses = priced + least / self._root, self._misses(point)
            # A result that is all but fixed may be missed by many times its range.
            costs.terms[:] = priced * misses + least * misses / (self._root + misses)
            scores = self._term_scores(costs.terms, relative)
            remainders = []
            for network, enclosure, most in zip(problem.networks, enclosures, unresolved):
                price = prices[network.outputs]
                extent = enclosure.upper - enclosure.lower
                remainder = np.fmin(enclosure.remainder, extent)
                remainders.append(np.nan_to_num(price @ remainder, nan=np.inf, posinf=np.inf))
                curved = enclosure.exponents.sum(axis=1) > 1
                sizes = abs(enclosure.coefficients[curved]) @ (
                    price * (enclosure.remainder < extent)
                )
                powers = enclosure.exponents[curved]
                # The relaxation follows the quadratic terms, in part.
                degree = powers.sum(axis=1)
                shares = sizes * np.where(degree == 2, 0.25, 1.0) / degree
                shares *= np.fmin(1.0, most / (shares @ degree))
                np.add.at(scores, network.inputs, shares @ powers)
                _charge(costs, network, enclosure, remainders[-1], shares @ powers)
            scores = np.where(splittable, np.nan_to_num(scores), 0.0)
            gap_explained = float(scores.sum() + sum(remainders))

            fraction = abs(point - np.round(point)) * (problem.integer & splittable)
            if fraction.max() > 1e-6:
                # It is charged with the part of the node's gap that nothing else explains.
                rest = gap - costs.total if gap < np.inf else 1.0
                costs.integers[fraction.argmax()] = max(rest, 0.0)
                return Decision(
                    None, self._split(int(fraction.argmax()), lower, upper, point), np.inf
                )
            for k in self._worst_networks(remainders, scores.sum(), enclosures):
                inputs, parent = problem.networks[k].inputs, parents[k]
                radius = cover(lower[inputs], upper[inputs])[1]
                kept = parent.width_ratio(radius)
                sensitivity = np.nan_to_num(self._sizes[k].sensitivity(parent), nan=0.0, posinf=1.0)
                if not sensitivity.any():
                    sensitivity = parent.radius / self._root[inputs]
                share = kept[sensitivity > 0.01 * sensitivity.max()].prod()
                last = kept.prod() < SHRUNK and not splittable[inputs].any()
                if last or self._sizes[k].is_due(parent, radius, share):
                    return Decision(int(k), None, gap_explained)
                # An input of no sensitivity is still split in the end.
                merit = sensitivity / sensitivity.max() * kept + 1e-3 * relative[inputs]
                if ((merit := merit * splittable[inputs]) > 0).any():
                    column = int(inputs[np.nanargmax(merit)])
                    return Decision(
                        None, self._split(column, lower, upper, middle), gap_explained, remainders
                    )
            if not scores.any():
                scores = relative * self._nonlinear
            if not scores.any():
                return Decision(None, None, gap_explained)
            # What is still wide after OBBT is a degree of freedom, and the rest follows from those.
            column = int((scores * relative.clip(1e-6, 1.0)).argmax())
            column = self._upstream(column, relative) if enclosures else column
            return Decision(
                None, self._split(column, lower, upper, point), gap_explained, remainders
            )

    def stale_network(self, child: Subproblem, decision: Decision, seconds: float) -> int | None:
        """A network to bound before the child is relaxed, if that is cheap beside ``seconds``."""
        if not decision.remainders:
            return None
        k = int(np.argmax(decision.remainders))
        inputs = self._problem.networks[k].inputs
        parent, sizes = child.enclosures[k], self._sizes[k]
        worth = _EAGERNESS * decision.remainders[k] * seconds
        if parent is None or not worth > decision.gap_explained * sizes.seconds:
            return None
        radius = cover(child.lower[inputs], child.upper[inputs])[1]
        return k if sizes.is_due(parent, radius, parent.width_ratio(radius).prod()) else None

    def _upstream(self, column: int, relative: Array) -> int:
        """The widest input of a network whose outputs ``column`` follows from, if that is wider.

        One split of an input narrows everything downstream of it.
        """
        problem = self._problem
        if self._input[column] or self._kinked[column] or problem.integer[column]:
            return column
        choices = [column]
        for network in problem.networks:
            if problem.components[column] in problem.components[network.outputs]:
                choices += network.inputs.tolist()
        return choices[relative[choices].argmax()]

    def _worst_networks(
        self, remainders: list[float], others: float, enclosures: Sequence[Enclosure]
    ) -> Iterator[int]:
        """The networks whose remainders matter, worst first, each after its coarse feeders."""
        coarse = np.array([(e.remainder > _COARSE * (e.upper - e.lower)).any() for e in enclosures])
        feeds = self._problem.feeds & ~self._problem.feeds.T
        for k in np.argsort(remainders)[::-1]:
            if remainders[k] >= (_COARSE_SHARE if coarse[k] else _REMAINDER_SHARE) * others:
                chain = [k]
                while len(
                    sources := np.setdiff1d(np.flatnonzero(feeds[:, chain[0]] & coarse), chain)
                ):
                    chain.insert(0, sources[0])
                yield from chain

    def _misses(self, point: Array) -> Array:
        """How far each term's result is from its value."""
        misses, (z, x, y) = np.zeros(len(point)), self._problem.products
        misses[z] = abs(point[z] - point[x] * point[y])
        for terms in self._problem.terms:
            values = terms.function.value(point[terms.arguments])
            misses[terms.results] = abs(point[terms.results] - values)
        return np.fmin(misses, 1e30)

    def _term_scores(self, costs: Array, relative: Array) -> Array:
        """Each term's cost, charged to its widest argument."""
        scores, (z, x, y) = np.zeros(len(costs)), self._problem.products
        np.add.at(scores, np.where(relative[x] >= relative[y], x, y), costs[z])
        for terms in self._problem.terms:
            np.add.at(scores, terms.arguments, costs[terms.results])
        return scores

    def _split(self, column: int, lower: Array, upper: Array, point: Array) -> Split:
        low, high, at = lower[column], upper[column], point[column]
        if self._kinked[column] and low < 0 < high and not self._problem.integer[column]:
            at = 0.0
        elif np.isinf(low) != np.isinf(high):
            end, side = (low, 1) if np.isinf(high) else (high, -1)
            at = end + side * max(1.0, 4 * abs(end))
        elif np.isfinite(low) and not self._problem.integer[column]:
            weight = 0.0 if self._input[column] else 0.6
            at = weight * np.clip(at, low, high) + (1 - weight) * (low + high) / 2
        if self._problem.integer[column]:
            below = np.floor(np.clip(at, low, high - 1))
            return Split(column, below, below + 1)
        return Split(column, at, at)


def _charge(
    costs: Causes, network: NetworkConstraint, enclosure: Enclosure, remainder: float, curved: Array
) -> None:
    """Share a network's cost among its inputs. ``curved`` is what its polynomial costs, by each."""
    sensitivity = np.nan_to_num(enclosure.sensitivity, posinf=1.0)
    sensitivity = sensitivity if sensitivity.any() else 1.0 * (enclosure.radius > 0)
    shares = min(remainder, 1e100) * sensitivity / (sensitivity.sum() + 1e-300)
    shares += np.nan_to_num(curved, posinf=0.0)
    costs.networks[network.outputs[0]] += shares.sum()
    np.add.at(costs.inputs, network.inputs, shares)
