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
_LOCAL_SHARE = 0.2  # of the time, once there is an incumbent


class Incumbents:
    """``best`` is ``(objective, point)``; it only ever holds a point that has been verified."""

    def __init__(
        self, problem: Problem, tolerance: float, polish: Polish | None, deadline: float
    ) -> None:
        self.best: tuple[float, Array | None] = (math.inf, None)
        self.local_solves = 0
        self._problem, self._tolerance, self._polish = problem, tolerance, polish
        self._completer = Completer(problem)
        self._started, self._deadline, self._spent = time.monotonic(), deadline, 0.0
        self._guesses: list[Array] = []
        self._offered = 0

    def sample(self, lower: Array, upper: Array, start: Array) -> None:
        """Try the start, the box's centre and random points, and polish the best."""
        shares = np.random.default_rng(0).random((_SAMPLES, len(lower)))
        shares[0] = 0.5
        start = np.clip(start, lower, upper)
        finite = np.isfinite(lower) & np.isfinite(upper)
        low, high = np.where(finite, lower, start), np.where(finite, upper, start)
        self._guesses += [start, *(low + shares * (high - low))]
        self.flush(urgent=True)

    def offer(self, guess: Array) -> None:
        """Queue a guess. Batches grow as the search goes on, as a batch costs little more."""
        self._guesses.append(guess)
        self._offered += 1
        if len(self._guesses) >= min(32, 1 + self._offered // 4):
            self.flush()

    def flush(self, urgent: bool = False) -> None:
        """Try the queued guesses, and polish one if local solves have time in hand."""
        if not self._guesses:
            return
        guesses, self._guesses = np.array(self._guesses), []
        before = self.best[0]
        points, violations = self._try(guesses, True)
        values = points[:, self._problem.objective]
        if self.best[0] < before:
            start = self.best[1]
        else:
            # The nearest to feasible of the guesses that would be an improvement.
            hope = np.where(guesses[:, self._problem.objective] < before, violations, np.inf)
            hope[violations <= self._tolerance] = np.inf
            chosen = hope.argmin() if np.isfinite(hope).any() else values.argmin()
            start = points[chosen] if np.isfinite(hope[chosen]) else guesses[chosen]
        now = time.monotonic()
        share = _LOCAL_SHARE * (2 if self.best[1] is None else 1)
        due = urgent or self._spent < share * (now - self._started)
        if self._polish and due and start is not None and now < self._deadline:
            self.local_solves += 1
            start = np.clip(start, self._problem.lower, self._problem.upper)
            polished = self._polish(start, self._deadline - now)
            if polished is not None and self._try(polished[None], False)[1][0] > self._tolerance:
                self._try(polished[None], True)
            self._spent += time.monotonic() - now

    def _try(self, guesses: Array, solve: bool) -> tuple[Array, Array]:
        points, violations = self._completer.complete(guesses, solve)
        values = np.where(violations <= self._tolerance, points[:, self._problem.objective], np.inf)
        if values.min() < self.best[0]:
            self.best = float(values.min()), points[values.argmin()]
        return points, violations
