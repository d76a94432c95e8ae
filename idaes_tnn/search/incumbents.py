"""Finds feasible points and keeps the best."""

from __future__ import annotations

import math
import time
from typing import Protocol

import numpy as np

from idaes_tnn.graph import Array
from idaes_tnn.search.points import Completer
from idaes_tnn.search.problem import Problem

_SAMPLES = 128
_MANY_INPUTS = 20
_LOCAL_SHARE = 0.2  # of the time, just after a better point has turned up
_LEAST_SHARE = 0.02  # to which that falls while local solves find nothing better
_NEIGHBOUR_SHARE = 0.06  # or to this, while the incumbent has neighbours that are untried
_NEIGHBOURS = 24


class LocalSearch(Protocol):
    """Proposes points, each of which is then verified. ``None`` is no proposal."""

    def solve(self, guess: Array, deadline: float, near: bool) -> Array | None:
        """A local optimum; if ``near``, the one in the guess's own basin."""

    def repair(self, guess: Array) -> Array | None:
        """The feasible point beside a guess that is nearly feasible."""


class Incumbents:
    """``best`` is ``(objective, point)``; it only ever holds a point that has been verified."""

    def __init__(
        self,
        problem: Problem,
        completer: Completer,
        tolerance: float,
        local: LocalSearch,
        deadline: float,
    ) -> None:
        self.best: tuple[float, Array | None] = (math.inf, None)
        self._problem, self.tolerance, self._local = problem, tolerance, local
        self._completer = completer
        self._started, self._deadline, self._spent = time.perf_counter(), deadline, 0.0
        self._guesses: list[Array] = []
        self._offered, self._turns, self._share = 0, 0, _LOCAL_SHARE
        self._first: Array | None = None
        self._next: Array | None = None
        self._neighbours: list[Array] | None = None  # listed when first wanted
        self._box = problem.lower, problem.upper
        # Seconds for a local solve. On an infeasible model one could take longer than the proof.
        self._allowance = max(1.0, len(problem.networks) / 20)

    @property
    def verified(self) -> Array | None:
        """The best point in the model's own columns, which is what ``restore`` takes."""
        return self.best[1]

    def sample(self, lower: Array, upper: Array, start: Array) -> None:
        """Try the start, the box's centre and random points, and choose one to polish."""
        shares = np.random.default_rng(0).random((_SAMPLES, len(lower)))
        shares[0] = 0.5
        start, self._box = np.clip(start, lower, upper), (lower.copy(), upper.copy())
        finite = np.isfinite(lower) & np.isfinite(upper)
        low, high = np.where(finite, lower, start), np.where(finite, upper, start)
        as_given = self._try(start[None], False)[1][0]
        completed = self._try(np.vstack([start, low + shares * (high - low)]), True)[1][0]
        if min(as_given, completed) > self.tolerance and time.perf_counter() < self._deadline:
            self.consider(self._local.repair(start))  # It may be another solver's answer.
        # With many inputs a local solve is dear, and the first LP's point often makes it needless.
        free = sum((lower < upper)[n.inputs].sum() for n in self._problem.networks)
        if free <= _MANY_INPUTS or self.best[1] is None:
            # Where no sample is feasible, the model's own values may well be an initialisation.
            self._first = start if self.best[1] is None else self.best[1]

    def polish_first(self) -> None:
        """Run the local solve that ``sample`` asked for, unless that has been done."""
        if self._first is not None:
            self._next, self._first = self._first, None
            self.improve(urgent=True)
            self._share = _LEAST_SHARE  # That gain was over mere samples.

    def consider(self, guess: Array | None) -> None:
        """Try a guess as it is, or else with its equations solved afresh."""
        if guess is not None and self._try(guess[None], False)[1][0] > self.tolerance:
            self._try(guess[None], True)

    def restore(self, point: Array) -> None:
        """Take an earlier incumbent, which the boxes discarded since rely on."""
        if point[self._problem.objective] < self.best[0]:
            self.best = float(point[self._problem.objective]), point

    def offer(self, guess: Array) -> None:
        """Queue a guess. Batches grow as the search goes on, as a batch costs little more."""
        self._guesses.append(guess)
        self._offered += 1
        if len(self._guesses) >= min(32, 1 + self._offered // 4):
            self.flush()

    def flush(self) -> None:
        """Try the queued guesses, and choose from them where the next local solve starts."""
        if not self._guesses:
            return
        guesses, self._guesses = np.array(self._guesses), []
        before = self.best[0]
        points, violations = self._try(guesses, True)
        if self.best[0] < before:
            self._next = self.best[1]
            self._note_gain(before)
        elif self._next is None or self._next is not self.best[1]:
            # The guess that promised most, from among those that are nearest to feasible.
            near = np.argsort(np.where(violations > self.tolerance, violations, np.inf))[:4]
            chosen = near[guesses[near, self._problem.objective].argmin()]
            self._next = (points if violations[chosen] <= self.tolerance else guesses)[chosen]

    def improve(self, urgent: bool = False) -> None:
        """Run a local solve, if a start is waiting and local solves have time in hand."""
        began = time.perf_counter()
        share = max(self._share, _LEAST_SHARE if self._neighbours == [] else _NEIGHBOUR_SHARE)
        share = 2 * _LOCAL_SHARE if self.best[1] is None else share
        due = urgent or self._spent <= share * (began - self._started)
        if not due or began >= self._deadline:
            return
        start, near = self._take_start(urgent)
        if start is None:
            return
        start = np.clip(start, self._problem.lower, self._problem.upper)
        allowance = self._allowance * (1 if self.best[1] is None else 5)
        before = self.best[0]
        self.consider(self._local.solve(start, min(began + allowance, self._deadline), near))
        self._share /= 3
        self._note_gain(before)
        spent = time.perf_counter() - began
        self._spent += spent
        if spent >= allowance:
            self._allowance *= 2

    def _take_start(self, urgent: bool) -> tuple[Array | None, bool]:
        """A start, and whether to stay near it. Neighbours get two turns for each guess's one."""
        self._turns += 1
        improved = self._next is not None and self._next is self.best[1]
        hop = not (urgent or improved) and (self._next is None or self._turns % 3 > 0)
        if hop and (neighbour := self._neighbour()) is not None:
            return neighbour, True
        start, self._next = self._next, None
        return start, improved and not urgent

    def _note_gain(self, before: float) -> None:
        if before - self.best[0] > 1e-6 * abs(self.best[0]):
            self._share, self._neighbours = _LOCAL_SHARE, None

    def _neighbour(self) -> Array | None:
        """The incumbent with one network input moved to an end of its range, best first.

        Networks are least accurate at the edge of their data, and often have further optima there.
        """
        if (best := self.best[1]) is None:
            return None
        if self._neighbours is None:
            (lower, upper), moved = self._box, []
            inputs = {column for n in self._problem.networks for column in n.inputs}
            free = [c for c in sorted(inputs) if 0 < upper[c] - lower[c] < math.inf]
            for column in free if len(free) <= _MANY_INPUTS else ():
                for end in lower[column], upper[column]:
                    if abs(end - best[column]) > 0.1 * (upper[column] - lower[column]):
                        moved.append(np.where(np.arange(len(best)) == column, end, best))
            points = self._completer.complete(np.array(moved))[0] if moved else best[None][:0]
            ranks = np.argsort(points[:, self._problem.objective])[:_NEIGHBOURS]
            self._neighbours = [moved[k] for k in ranks[::-1]]
        return self._neighbours.pop() if self._neighbours else None

    def _try(self, guesses: Array, solve: bool) -> tuple[Array, Array]:
        points, violations = self._completer.complete(guesses, solve)
        values = np.where(violations <= self.tolerance, points[:, self._problem.objective], np.inf)
        if values.min() < self.best[0]:
            self.best = float(values.min()), points[values.argmin()]
        return points, violations
