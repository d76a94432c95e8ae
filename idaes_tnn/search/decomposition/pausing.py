"""Runs a plain search for a while, so that it can go on later from where it paused."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

from idaes_tnn.graph import Array
from idaes_tnn.search.causes import Causes
from idaes_tnn.search.checkpoint import State
from idaes_tnn.search.incumbents import Incumbents
from idaes_tnn.search.problem import Problem
from idaes_tnn.search.tree import CheckBox, Limits, Search, Status
from idaes_tnn.search.workers import Workers


class Turn(Limits):
    """Limits of its own within the solve's, and a pause after some seconds or some nodes."""

    def __init__(
        self, solve: Limits, gaps: tuple[float, float], seconds: float, nodes: float
    ) -> None:
        self._solve, self._paused = solve, False
        self._seconds, self._nodes = seconds, nodes
        self._began: tuple[float, int] | None = None
        super().__init__(*gaps, solve.deadline)

    @property  # type: ignore[override]
    def interrupted(self) -> bool:
        return self._paused or self._solve.interrupted

    @interrupted.setter
    def interrupted(self, paused: bool) -> None:
        self._paused = paused

    def watch(self, search: Search) -> None:
        """The turn counts from the first step, so that no root is ever left half done."""
        time_then, nodes_then = self._began = self._began or (time.perf_counter(), search.nodes)
        late = time.perf_counter() > time_then + self._seconds
        self._paused = late or search.nodes >= nodes_then + self._nodes


@dataclass
class Resumable:
    """A checkpoint in memory."""

    state: State | None = None

    def read(self) -> State | None:
        return self.state

    def write(self, state: State) -> None:
        self.state = state


@dataclass
class Runner:
    """What all of a solve's searches share, and their totals."""

    workers: Workers
    limits: Limits
    report: Callable[[Search], None]
    causes: Causes  # on the whole problem's columns
    nodes: int = 0
    rigorous: bool = True

    def run(
        self,
        problem: Problem,
        incumbents: Incumbents,
        turn: Turn,
        saved: Resumable,
        start: Array,
        check_box: CheckBox = lambda k, lower, upper: None,
    ) -> tuple[Status, Search]:
        """A second Ctrl-C is raised again, as it ends the whole solve."""

        def report(search: Search) -> None:
            turn.watch(search)
            self.nodes = others + search.nodes
            self.report(search)

        others = self.nodes - (saved.state.relaxations if saved.state else 0)
        search = Search(problem, incumbents, self.workers, turn, report)
        status = search.run(start, check_box, saved)
        if status is Status.INTERRUPTED and not turn.interrupted:
            raise KeyboardInterrupt
        self.nodes = others + search.nodes
        self.rigorous &= search.rigorous
        return status, search
