"""Bounds networks on an executor. Tasks are pure, so a lost one is simply sent again."""

from __future__ import annotations

from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import NamedTuple

from idaes_tnn.bounds import Enclosure
from idaes_tnn.search.sharing import Shelf, Shelves

_ATTEMPTS = 3
BoxKey = tuple[Shelf, bytes]  # a network, and the box of its inputs


class Task(NamedTuple):
    """Boxes of one network. Only ``enclose`` travels to the executor."""

    keys: list[BoxKey]
    sent: float
    enclose: Callable[[], list[Enclosure]]


class Workers:
    """Keeps up to ``count`` tasks running. If the user's executor fails, threads take over."""

    def __init__(self, count: int, executor: Executor | None = None) -> None:
        self.count = count
        self.fell_back = False
        self.shelves = Shelves()
        self._threads = ThreadPoolExecutor(count, thread_name_prefix="tnn_global")
        self._executor = executor
        self._running: dict[Future[list[Enclosure]], tuple[Task, int]] = {}

    @property
    def busy(self) -> int:
        return len(self._running)

    def submit(self, task: Task, failures: int = 0) -> None:
        if self._executor is not None and failures < _ATTEMPTS:
            try:
                self._running[self._executor.submit(task.enclose)] = task, failures
                return
            except RuntimeError:  # broken, or shut down
                self._executor = None
                failures = _ATTEMPTS
        self.fell_back |= failures > 0
        self._running[self._threads.submit(task.enclose)] = task, _ATTEMPTS

    def collect(self, seconds: float) -> list[tuple[Task, list[Enclosure]]]:
        """The finished tasks and their enclosures, waiting at most ``seconds`` for the first."""
        if seconds > 0:
            futures.wait(self._running, seconds, futures.FIRST_COMPLETED)
        finished = []
        for future in [future for future in self._running if future.done()]:
            task, failures = self._running.pop(future)
            if failures < _ATTEMPTS and (future.cancelled() or future.exception() is not None):
                self.submit(task, failures + 1)
            else:
                finished.append((task, future.result()))
        return finished

    def close(self) -> None:
        """Abandon what is running. The user's executor stays open."""
        for future in self._running:
            future.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)
