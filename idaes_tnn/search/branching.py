"""Chooses what to do with a box that its relaxation could not close. No bound depends on this."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from idaes_tnn.bounds import Enclosure
from idaes_tnn.bounds.enclosure import cover
from idaes_tnn.graph import Array
from idaes_tnn.search.lp import Solution
from idaes_tnn.search.problem import Problem
from idaes_tnn.search.sizing import SHRUNK, Sizes

_NARROWEST = 1e-12  # of a column's magnitude
_FARTHEST = 1e15
# A network is bounded again once its error costs this share of what cheap splits could win.
_ERROR_SHARE = 0.5
_LOOSE_SHARE = 0.01  # the same for a loose network, which inflates the other terms' losses too
_LOOSE = 0.2  # an error above this share of an output's range inflates the boxes downstream


class Split(NamedTuple):
    """Children have ``x[column] <= below`` and ``x[column] >= above``."""

    column: int
    below: float
    above: float


class Advice(NamedTuple):
    """Bound a network again, or else split, or else give up. ``loss`` is the gap explained."""

    network: int | None
    split: Split | None
    loss: float


class Brancher:
    """Estimates what each approximation costs the bound, and attacks the largest."""

    def __init__(
        self, problem: Problem, lower: Array, upper: Array, sizes: Sequence[Sizes]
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

    def advise(
        self,
        lower: Array,
        upper: Array,
        solution: Solution,
        enclosures: Sequence[Enclosure],
        originals: Sequence[Enclosure],
    ) -> Advice:
        """``enclosures`` are the ``originals``, restricted to the box that ``solution`` is for."""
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
            prices = 1e-3 * (gap if 0 < gap < np.inf else 1.0) / self._root
            if solution.column_prices is not None:
                prices = prices + solution.column_prices

            scores = self._term_scores(point, prices, relative)
            errors = []
            for network, enclosure in zip(problem.networks, enclosures):
                price = prices[network.outputs]
                reach = enclosure.upper - enclosure.lower
                error = np.fmin(enclosure.error, reach)
                errors.append(np.nan_to_num(price @ error, nan=np.inf, posinf=np.inf))
                curved = enclosure.exponents.sum(axis=1) > 1
                sizes = abs(enclosure.coefficients[curved]) @ (price * (enclosure.error < reach))
                powers = enclosure.exponents[curved]
                # The relaxation follows the quadratic terms, in part.
                degree = powers.sum(axis=1)
                shares = sizes * np.where(degree == 2, 0.25, 1.0) / degree
                np.add.at(scores, network.inputs, shares @ powers)
            scores = np.where(splittable, np.nan_to_num(scores), 0.0)
            loss = float(scores.sum() + sum(errors))

            fraction = abs(point - np.round(point)) * (problem.integer & splittable)
            if fraction.max() > 1e-6:
                return Advice(None, self._split(fraction, lower, upper, point), np.inf)
            for k in self._culprits(errors, scores.sum(), enclosures):
                inputs, original = problem.networks[k].inputs, originals[k]
                radius = cover(lower[inputs], upper[inputs])[1]
                kept = np.where(original.radius > 0, radius / original.radius, 1.0)
                blame = np.nan_to_num(self._sizes[k].blame(original), nan=0.0, posinf=1.0)
                if not blame.any():
                    blame = original.radius / self._root[inputs]
                share = kept[blame > 0.01 * blame.max()].prod()
                last = kept.prod() < SHRUNK and not splittable[inputs].any()
                if last or self._sizes[k].is_due(original, radius, share):
                    return Advice(int(k), None, loss)
                # An input with no blame at all is still split in the end.
                blame = (blame / blame.max() * kept + 1e-3 * relative[inputs]) * splittable[inputs]
                if (blame > 0).any():
                    column = int(inputs[np.nanargmax(blame)])
                    return Advice(None, self._split(column, lower, upper, middle), loss)
            if not scores.any():
                scores = relative * self._nonlinear
            if not scores.any():
                return Advice(None, None, loss)
            column = self._upstream(int(scores.argmax()), relative)
            return Advice(None, self._split(column, lower, upper, point), loss)

    def _upstream(self, column: int, relative: Array) -> int:
        """The widest input of a network whose outputs ``column`` follows from, if that is wider.

        One split of an input narrows everything downstream of it.
        """
        problem = self._problem
        if self._input[column] or self._kinked[column] or problem.integer[column]:
            return column
        choices = [column]
        for network in problem.networks:
            if problem.parts[column] in problem.parts[network.outputs]:
                choices += network.inputs.tolist()
        return choices[relative[choices].argmax()]

    def _culprits(
        self, errors: list[float], others: float, enclosures: Sequence[Enclosure]
    ) -> Iterator[int]:
        """The networks whose errors matter, worst first, each after any loose one that feeds it."""
        loose = np.array([(e.error > _LOOSE * (e.upper - e.lower)).any() for e in enclosures])
        feeds = self._problem.feeds & ~self._problem.feeds.T
        for k in np.argsort(errors)[::-1]:
            if errors[k] >= (_LOOSE_SHARE if loose[k] else _ERROR_SHARE) * others:
                chain = [k]
                while len(
                    sources := np.setdiff1d(np.flatnonzero(feeds[:, chain[0]] & loose), chain)
                ):
                    chain.insert(0, sources[0])
                yield from chain

    def _term_scores(self, point: Array, prices: Array, relative: Array) -> Array:
        """Each term's priced violation, charged to its widest argument."""
        scores = np.zeros(len(point))
        z, x, y = self._problem.products
        wider = np.where(relative[x] >= relative[y], x, y)
        np.add.at(scores, wider, prices[z] * abs(point[z] - point[x] * point[y]))
        for terms in self._problem.terms:
            miss = abs(point[terms.results] - terms.function.value(point[terms.arguments]))
            np.add.at(scores, terms.arguments, prices[terms.results] * np.fmin(miss, 1e30))
        return scores

    def _split(self, choice: Array | int, lower: Array, upper: Array, point: Array) -> Split:
        column = choice if isinstance(choice, int) else int(choice.argmax())
        low, high, at = lower[column], upper[column], point[column]
        if self._kinked[column] and low < 0 < high and not self._problem.integer[column]:
            at = 0.0
        elif np.isinf(low) != np.isinf(high):
            end, side = (low, 1) if np.isinf(high) else (high, -1)
            at = end + side * max(1.0, 4 * abs(end))
        elif np.isfinite(low) and not self._problem.integer[column]:
            pull = 0.0 if self._input[column] else 0.6
            at = pull * np.clip(at, low, high) + (1 - pull) * (low + high) / 2
        if self._problem.integer[column]:
            below = np.floor(np.clip(at, low, high - 1))
            return Split(column, below, below + 1)
        return Split(column, at, at)
