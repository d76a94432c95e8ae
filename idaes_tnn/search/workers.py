"""Bounds networks on an executor. Tasks are pure, so a lost one is simply sent again."""

from __future__ import annotations

import os
from concurrent import futures
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from idaes_tnn.bounds import Bounder, Enclosure
from idaes_tnn.graph import Array

_ATTEMPTS = 3


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Task(NamedTuple):
    """Boxes of one network. ``tag`` stays here, and comes back with the enclosures."""

    tag: Any
    bounder: Bounder
    lower: Array
    upper: Array
    blame: Array | None


def _enclose(bounder: Bounder, lower: Array, upper: Array, blame: Array | None) -> list[Enclosure]:
    return bounder.enclose(lower, upper, blame)


class Workers:
    """Keeps up to ``count`` tasks running. If the user's executor fails, threads take over."""

    def __init__(self, count: int, executor: Executor | None = None) -> None:
        self.count = count
        self.fell_back = False
        self._threads = ThreadPoolExecutor(count, thread_name_prefix="tnn_global")
        self._executor = executor
        self._running: dict[Future[list[Enclosure]], tuple[Task, int]] = {}

    @property
    def busy(self) -> int:
        return len(self._running)

    def submit(self, task: Task, failures: int = 0) -> None:
        if self._executor is not None and failures < _ATTEMPTS:
            try:
                self._running[self._executor.submit(_enclose, *task[1:])] = task, failures
                return
            except RuntimeError:  # broken, or shut down
                self._executor = None
                failures = _ATTEMPTS
        self.fell_back |= failures > 0
        self._running[self._threads.submit(_enclose, *task[1:])] = task, _ATTEMPTS

    def collect(self, seconds: float) -> list[tuple[Any, list[Enclosure]]]:
        """The finished tasks' tags and enclosures, waiting at most ``seconds`` for the first."""
        if seconds > 0:
            futures.wait(self._running, seconds, futures.FIRST_COMPLETED)
        finished = []
        for future in [future for future in self._running if future.done()]:
            task, failures = self._running.pop(future)
            if failures < _ATTEMPTS and (future.cancelled() or future.exception() is not None):
                self.submit(task, failures + 1)
            else:
                finished.append((task.tag, future.result()))
        return finished

    def close(self) -> None:
        """Abandon what is running. The user's executor stays open."""
        for future in self._running:
            future.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)
