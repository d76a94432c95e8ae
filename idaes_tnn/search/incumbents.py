"""Finds feasible points and keeps the best."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

import numpy as np

from idaes_tnn.graph import Array
from idaes_tnn.search.points import Completer
from idaes_tnn.search.problem import Problem

# A local solve from a point, within a number of seconds. Nothing that it returns is trusted.
Polish = Callable[[Array, float], Array | None]

_SAMPLES = 128
_MANY_INPUTS = 100
_LOCAL_SHARE = 0.2  # of the time, once there is an incumbent
_LEAST_SHARE = 0.02  # to which that falls while local solves find nothing better


class Incumbents:
    """``best`` is ``(objective, point)``; it only ever holds a point that has been verified."""

    def __init__(self, problem: Problem, tolerance: float, polish: Polish, deadline: float) -> None:
        self.best: tuple[float, Array | None] = (math.inf, None)
        self._problem, self._tolerance, self._polish = problem, tolerance, polish
        self._completer = Completer(problem)
        self._started, self._deadline, self._spent = time.monotonic(), deadline, 0.0
        self._guesses: list[Array] = []
        self._offered, self._share = 0, _LOCAL_SHARE
        self._first: Array | None = None
        self._next: Array | None = None
        # Seconds for a local solve. On an infeasible model one could take longer than the proof.
        self._allowance = 1.0

    def sample(self, lower: Array, upper: Array, start: Array) -> None:
        """Try the start, the box's centre and random points, and choose one to polish."""
        shares = np.random.default_rng(0).random((_SAMPLES, len(lower)))
        shares[0] = 0.5
        start = np.clip(start, lower, upper)
        finite = np.isfinite(lower) & np.isfinite(upper)
        low, high = np.where(finite, lower, start), np.where(finite, upper, start)
        self._try(start[None], False)
        self._try(np.vstack([start, low + shares * (high - low)]), True)
        # With many inputs a local solve is dear, and the first LP's point often makes it needless.
        if sum((lower < upper)[n.inputs].sum() for n in self._problem.networks) <= _MANY_INPUTS:
            # Where no sample is feasible, the model's own values may well be an initialisation.
            self._first = start if self.best[1] is None else self.best[1]

    def polish_first(self) -> None:
        """Run the local solve that ``sample`` asked for, unless that has been done."""
        if self._first is not None:
            self._next, self._first = self._first, None
            self.improve(urgent=True)

    def restore(self, point: Array) -> None:
        """Take an earlier incumbent, which the boxes discarded since rely on."""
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
        elif self._next is None or self._next is not self.best[1]:
            # The guess that promised most, from among those that are nearest to feasible.
            near = np.argsort(np.where(violations > self._tolerance, violations, np.inf))[:4]
            chosen = near[guesses[near, self._problem.objective].argmin()]
            self._next = (points if violations[chosen] <= self._tolerance else guesses)[chosen]

    def improve(self, urgent: bool = False) -> None:
        """Run a local solve, if a start is waiting and local solves have time in hand."""
        began = time.monotonic()
        share = 2 * _LOCAL_SHARE if self.best[1] is None else self._share
        due = urgent or self._spent <= share * (began - self._started)
        if self._next is None or not due or began >= self._deadline:
            return
        start, self._next = np.clip(self._next, self._problem.lower, self._problem.upper), None
        allowance = self._allowance * (1 if self.best[1] is None else 5)
        before = self.best[0]
        polished = self._polish(start, min(allowance, self._deadline - began))
        if polished is not None and self._try(polished[None], False)[1][0] > self._tolerance:
            self._try(polished[None], True)
        gained = before - self.best[0] > 1e-6 * abs(self.best[0])
        self._share = _LOCAL_SHARE if gained else max(_LEAST_SHARE, self._share / 3)
        spent = time.monotonic() - began
        self._spent += spent
        if spent >= allowance:
            self._allowance *= 2

    def _try(self, guesses: Array, solve: bool) -> tuple[Array, Array]:
        points, violations = self._completer.complete(guesses, solve)
        values = np.where(violations <= self._tolerance, points[:, self._problem.objective], np.inf)
        if values.min() < self.best[0]:
            self.best = float(values.min()), points[values.argmin()]
        return points, violations
