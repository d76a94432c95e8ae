"""Puts off compiling until a search has been long enough to repay it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from numba.core import event

# Seconds spent without the code, after which it is loaded from the disk, or else compiled.
_LOAD_AFTER, _COMPILE_AFTER = 0.05, 2.0
_TIME_LEFT = (
    30.0  # Compiling takes about ten seconds, so a search with less than this does without.
)


class _NotOnDisk(Exception):
    pass


class _Refusal(event.Listener):
    """Stops this thread from compiling. Numba looks on the disk first."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def on_start(self, started: event.Event) -> None:
        if threading.get_ident() == self._thread:
            raise _NotOnDisk

    def on_end(self, ended: event.Event) -> None:
        pass


class LateCompiler:
    """For the compiled functions that ``exercise`` calls, and that a slower way can replace."""

    def __init__(self, exercise: Callable[[], None]) -> None:
        self._exercise = exercise
        self._ready = self._looked = False
        self._spent = 0.0

    def compile(self) -> None:
        self._exercise()
        self._ready = True

    def is_ready(self, deadline: float) -> bool:
        """Whether to call the functions. This loads or compiles them when that is due."""
        if not self._ready and not self._looked and self._spent > _LOAD_AFTER:
            self._looked = True
            with suppress(_NotOnDisk), event.install_listener("numba:compile", _Refusal()):
                self.compile()
        due = not self._ready and self._spent > _COMPILE_AFTER
        if due and deadline - time.perf_counter() > _TIME_LEFT:
            self.compile()
        return self._ready

    @contextmanager
    def doing_without(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._spent += time.perf_counter() - started
