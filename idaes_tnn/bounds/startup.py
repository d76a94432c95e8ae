"""Makes the compiled code ready before a time limit starts. What is missed compiles on first use.

Numba compiles one function at a time in a process. So on an install's first run a second process
takes a share of the steps, and hands them over through the cache on disk.
"""

from __future__ import annotations

import atexit
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import NamedTuple

import numpy as np

from idaes_tnn._compat.numba import awaits_cache
from idaes_tnn.bounds import kinks, linear, moving, nonlinear, products, subdivision
from idaes_tnn.bounds.basis import basis
from idaes_tnn.bounds.model import TaylorModel
from idaes_tnn.bounds.monomials import monomials, substitute
from idaes_tnn.common.cores import available_cores
from idaes_tnn.graph import Graph, Node

_KEPT_BYTES = 31 * 2**20


class _Step(NamedTuple):
    kernel: object  # the last function that it compiles
    run: Callable[[], object]


def _model() -> TaylorModel:
    poly = np.full((1, 2, 3, 2), 0.1)
    return TaylorModel.of(basis((1,), 2), poly, 0.1, (-poly[:, :, 0] - 1, poly[:, :, 0] + 1))


def _minimise() -> None:
    table, polynomial = monomials(basis((1,), 2).exponents), np.ones((1, 3))
    substitute(polynomial, np.zeros(1), np.ones(1), table)
    subdivision.minimise(polynomial, polynomial, table, 1.0, 1.0, 1)


# The second process starts from the top, with the longest, and this one from the bottom.
_STEPS = {
    "minimise": _Step(subdivision._search, _minimise),
    "dot": _Step(products._dot, lambda: products.dot(_model(), _model(), 1)),
    "mix": _Step(products._mix, lambda: products.mix(_model(), _model(), 1)),
    "layer_norm": _Step(products._lead, lambda: nonlinear.layer_norm(_model(), 1.0, True, True)),
    "softmax": _Step(nonlinear._weights, lambda: nonlinear.softmax(_model(), np.tri(2) > 0)),
    "multiply": _Step(linear.carry, lambda: products.multiply(_model(), _model())),
    "relu": _Step(kinks.curve, lambda: nonlinear.relu_curve(_model())),
    "elementwise": _Step(nonlinear._substitute, lambda: nonlinear.elementwise("silu", _model())),
    "gather": _Step(moving._gather, lambda: moving.gather(_model(), np.zeros((1, 1), int))),
    "scale": _Step(linear._scale, lambda: linear.scale(_model(), np.ones(2))),
    "affine": _Step(linear._affine, lambda: linear.affine(_model(), np.eye(2))),
    "add": _Step(linear._add, lambda: linear.add(_model().condensed(), _model().condensed())),
}
_ALWAYS = {"minimise", "elementwise", "gather", "scale", "affine", "add"}
_READY: set[str] = set()  # in this process, even if a full disk kept them from the cache
_FURTHER: dict[str, set[str]] = {
    "layer_norm": {"layer_norm", "dot", "mix"},
    "softmax": {"softmax", "mix"},
    "multiply": {"multiply"},
    "max": {"relu"},
}


def _needs(node: Node) -> set[str]:
    if node.op == "matmul":
        return {"dot" if node.params["transposed"] else "mix"}
    if node.op == "elementwise" and node.params["function"] == "relu":
        return {"relu"}
    return _FURTHER.get(node.op, set())


def _run(name: str) -> None:
    if name not in _READY:
        with np.errstate(all="ignore"):
            _STEPS[name].run()
        _READY.add(name)


def _serve() -> None:
    """The second process. It ends with its input, and so with the first."""
    for line in sys.stdin:
        _run(line.strip())
        print(flush=True)


class _Sharing:
    """The steps that neither process has begun. If the second fails, this one does its share."""

    def __init__(self) -> None:
        self.left: deque[str] = deque()
        self._thread: threading.Thread | None = None

    def offer(self, names: list[str]) -> None:
        """These take the place of any that were offered before."""
        self.left = deque(x for x in names if x not in _READY and awaits_cache(_STEPS[x].kernel))
        idle = self._thread is None or not self._thread.is_alive()
        # A frozen program's executable is no interpreter.
        possible = available_cores() > 1 and sys.executable and not hasattr(sys, "frozen")
        if len(self.left) > 1 and idle and possible:
            self._thread = threading.Thread(target=self._delegate, daemon=True)
            self._thread.start()

    def finish(self) -> None:
        while name := self._take(deque.pop):
            _run(name)
        if self._thread is not None:
            self._thread.join()

    def _take(self, end: Callable[[deque[str]], str]) -> str | None:
        try:
            return end(self.left)
        except IndexError:
            return None

    def _delegate(self) -> None:
        code = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m._serve()"
        command = [sys.executable, "-c", code, *map(str, sys.path)]
        with suppress(OSError), Popen(command, 0, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as other:
            assert other.stdin and other.stdout
            atexit.register(other.kill)
            while name := self._take(deque.popleft):
                other.stdin.write(f"{name}\n".encode())
                if not other.stdout.readline():
                    break
            other.kill()


_SHARING = _Sharing()


def start_compiling() -> None:
    """Have the second process begin on what most networks need, and return at once."""
    _SHARING.offer([name for name in _STEPS if name in _ALWAYS | {"mix"}])


def compile_rules(graphs: Iterable[Graph] | None = None, alone: bool = False) -> None:
    """Compile the rules that these graphs need, or all, or load them from the cache.

    With ``alone``, no second process is started.
    """
    wanted = set(_STEPS)
    if graphs is not None:
        wanted = _ALWAYS.union(*(_needs(node) for graph in set(graphs) for node in graph.nodes))
    names = [name for name in _STEPS if name in wanted]
    if not alone:
        _SHARING.offer(names)
        _SHARING.finish()
    for name in names:
        _run(name)
    # Once glibc has seen a block this large freed, it keeps the rules' arrays for reuse. Until then
    # it gives them back to the system, and each page of the next one costs a fault.
    np.empty(_KEPT_BYTES, np.uint8)
