"""What is compiled ahead is what a graph goes on to use, and two processes can share the work."""

import sys
from contextlib import contextmanager

import numpy as np
import pytest
from graphs import CASES, N_INPUTS, make
from numba.extending import is_jitted

from idaes_tnn.bounds import Bounder, compile_rules, startup
from idaes_tnn.graph import GraphBuilder


@contextmanager
def recording():
    """The compiled functions that the interpreter calls, and the types that it gives them."""
    compile_rules()  # Nothing can be compiled while its callees are replaced.
    startup._READY.clear()
    calls = set()

    def recorder(function):
        def call(*arguments):
            calls.add((function.__name__, *map(function.typeof_pyval, arguments)))
            return function(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name, module in list(sys.modules.items()):
            for key, value in vars(module).items() if name.startswith("idaes_tnn.bounds.") else ():
                if is_jitted(value):
                    patch.setattr(module, key, recorder(value))
        yield calls


@pytest.mark.parametrize("name", CASES)
def test_a_box_needs_nothing_further(name):
    graph = make(name)[0]
    with recording() as calls:
        compile_rules([graph])
        ready = set(calls)
        (found,) = Bounder(graph).enclose(np.zeros(N_INPUTS), np.full(N_INPUTS, 0.1), order=2)
        found.restrict(np.zeros(N_INPUTS), np.full(N_INPUTS, 0.05))
    assert calls == ready


def test_a_perceptron_does_not_wait_for_attention():
    b = GraphBuilder(2)
    with recording() as calls:
        compile_rules([b.build(b.elementwise("tanh", b.affine(b.input, np.ones((3, 2)))))])
    names = {name for name, *_ in calls}
    assert "_affine" in names and not names & {"_dot", "_mix", "_weights", "curve"}


@pytest.mark.parametrize("works", [True, False])
def test_the_second_process_takes_steps_and_may_fail(works, monkeypatch, tmp_path):
    compile_rules()
    monkeypatch.setattr(startup, "awaits_cache", lambda kernel: True)
    monkeypatch.setattr(startup, "_READY", {"gather"})
    monkeypatch.setattr(startup, "available_cores", lambda: 2)
    monkeypatch.setattr(startup, "_run", (here := []).append)
    if not works:
        monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    sharing = startup._Sharing()
    sharing.offer(["gather", "scale", "add"])
    sharing._thread.join()
    sharing.finish()
    assert here == ([] if works else ["add", "scale"])
