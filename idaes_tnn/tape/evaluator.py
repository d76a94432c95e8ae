"""Values and derivatives of a graph at a point, from the C library."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from idaes_tnn.graph import Array, Graph, Linearisation
from idaes_tnn.tape.library import load_library
from idaes_tnn.tape.lowering import TapeTooLarge, lower


class LoadedTape:
    """A tape in the library's memory, with a workspace for each thread that is using it at once."""

    def __init__(self, library: ctypes.CDLL, data: bytes) -> None:
        fault = ctypes.c_char_p()
        self.library = library
        self._tape: int = library.tnn_read_tape(data, len(data), ctypes.byref(fault))
        if fault.value:
            raise ValueError(f"The tape cannot be read: {fault.value.decode()}.")
        self._idle: list[int] = []
        # Not at exit, when a daemon thread may still be inside the library.
        weakref.finalize(self, _free, library, self._tape, self._idle).atexit = False

    def call(self, function: Callable[..., int | None], *arguments: bytes | int) -> None:
        """Call one of the library's functions, with a workspace as its first argument."""
        try:
            work = self._idle.pop()
        except IndexError:
            work = self.library.tnn_new_workspace(self._tape)
        failed = not work or function(work, *arguments)
        if work:
            self._idle.append(work)
        if failed:
            raise MemoryError("There is not enough memory to evaluate the network.")


def _free(library: ctypes.CDLL, tape: int, workspaces: list[int]) -> None:
    for work in workspaces:
        library.tnn_free_workspace(work)
    library.tnn_free_tape(tape)


# Threads that race here each load a tape, and all but one are soon freed.
_TAPES: weakref.WeakKeyDictionary[Graph, LoadedTape | None] = weakref.WeakKeyDictionary()


def _loaded(graph: Graph) -> LoadedTape | None:
    if (library := load_library()) is None:
        return None
    if graph not in _TAPES:
        try:
            _TAPES[graph] = LoadedTape(library, lower(graph))
        except TapeTooLarge:
            _TAPES[graph] = None
    return _TAPES[graph]


def linearise(
    graph: Graph, point: ArrayLike, free: ArrayLike | None = None
) -> CompiledLinearisation | Linearisation:
    """The graph at one point, with derivatives by the ``free`` inputs (all, by default).

    NumPy does the work if the library was not built, or the graph is too large for a tape.
    """
    if (tape := _loaded(graph)) is None:
        return Linearisation(graph, point, free)
    return CompiledLinearisation(tape, graph, point, free)


class CompiledLinearisation:
    """What ``graph.Linearisation`` gives. It holds only its point and its results."""

    def __init__(
        self, tape: LoadedTape, graph: Graph, point: ArrayLike, free: ArrayLike | None
    ) -> None:
        # The library trusts the lengths and the positions that it is given.
        x = np.asarray(point, dtype=float)
        if x.shape != (graph.n_inputs,):
            raise ValueError(f"Expected a point of shape ({graph.n_inputs},), not {x.shape}.")
        self._tape, self._graph, self._point = tape, graph, x.tobytes()
        self._free = np.arange(graph.n_inputs) if free is None else np.array(free, dtype=int)
        self.value: Array = np.empty(graph.n_outputs)
        tape.call(tape.library.tnn_values, self._point, self.value.ctypes.data)

    @cached_property
    def jacobian(self) -> Array:
        """``(outputs, free inputs)``."""
        shape = (self._graph.n_outputs, len(self._free))
        return self._derivative(self._tape.library.tnn_jacobian, shape)

    def gradient(self, weights: ArrayLike) -> Array:
        """The gradient of ``weights @ outputs``, at a cost that does not grow with the inputs."""
        return self._derivative(self._tape.library.tnn_gradient, self._free.shape, weights)

    def hessian(self, weights: ArrayLike) -> Array:
        """The Hessian of ``weights @ outputs``."""
        return self._derivative(self._tape.library.tnn_hessian, self._free.shape * 2, weights)

    def __reduce__(self) -> tuple[Callable[..., object], tuple[Graph, Array, Array]]:
        """A copy, or another process, must find a tape of its own."""
        return linearise, (self._graph, np.frombuffer(self._point), self._free)

    @cached_property
    def _positions(self) -> bytes:
        positions, count = self._free.astype(np.uintp), self._graph.n_inputs
        if positions.ndim != 1 or positions.max(initial=0) >= count:
            raise ValueError(f"free must list inputs from 0 to {count - 1}, not {self._free}.")
        return positions.tobytes()

    def _derivative(
        self, function: Callable[..., int], shape: tuple[int, ...], *weights: ArrayLike
    ) -> Array:
        given = [np.full(self._graph.n_outputs, w, dtype=float).tobytes() for w in weights]
        result, at = np.empty(shape), (self._point, self._positions, len(self._free))
        if result.size:
            self._tape.call(function, *at, *given, result.ctypes.data)
        return result
