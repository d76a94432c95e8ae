"""Signals that end a search between its steps, where it can be saved."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from idaes_tnn.search.tree import Limits


@contextmanager
def stopping_gently(limits: Limits, saving: bool) -> Iterator[None]:
    """A first Ctrl-C asks the search to stop, and a second stops it at once.

    If the search is ``saving``, SIGTERM does likewise, and then ends the process as its sender
    meant. A signal that the program handles itself is left to it.
    """
    usual = {signal.SIGINT: signal.default_int_handler}
    usual |= {signal.SIGTERM: signal.SIG_DFL} if saving else {}  # type: ignore[dict-item]
    in_charge = threading.current_thread() is threading.main_thread()
    taken = [kind for kind in usual if in_charge and signal.getsignal(kind) == usual[kind]]
    received = set()

    def ask_to_stop(kind: int, frame: object) -> None:
        limits.interrupted = True
        received.add(kind)
        signal.signal(kind, usual[signal.Signals(kind)])

    for kind in taken:
        signal.signal(kind, ask_to_stop)
    try:
        yield
    finally:
        for kind in taken:
            signal.signal(kind, usual[kind])
        if signal.SIGTERM in received:
            signal.raise_signal(signal.SIGTERM)
