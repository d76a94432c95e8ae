"""The C library against the NumPy graph, which other tests hold to torch and to the originals."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import graphs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tapes import elementwise, partly_singular, transformer
from zoo import ZOO

from idaes_tnn.graph import GraphBuilder, Linearisation
from idaes_tnn.graph.operations import OPERATIONS
from idaes_tnn.maths.functions import FUNCTIONS
from idaes_tnn.tape import CompiledLinearisation, evaluator, linearise, lower, lowering


def assert_agrees(graph, point, free=None):
    ours, theirs = linearise(graph, point, free), Linearisation(graph, point, free)
    assert isinstance(ours, CompiledLinearisation), "Run python setup.py build_ext --inplace."
    weights = np.random.default_rng(0).normal(size=graph.n_outputs)
    for a, b in zip(
        *(
            [at.value, at.jacobian, at.gradient(weights), at.hessian(weights)]
            for at in (ours, theirs)
        )
    ):
        assert a.shape == b.shape
        assert_allclose(a, b, rtol=0, atol=1e-11 * np.abs(b).max(initial=1e-3), equal_nan=False)
    assert_array_equal(ours.hessian(weights), ours.hessian(weights).T)


@pytest.mark.parametrize("name", graphs.CASES)
def test_each_operation_and_function(name):
    for seed in range(3):
        graph, _ = graphs.make(name, seed)
        assert_agrees(graph, np.random.default_rng(seed).normal(size=graph.n_inputs))


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo(name):
    entry = ZOO[name]()
    first, second = entry.points(2)
    assert_agrees(entry.surrogate.graph, first)
    assert_agrees(entry.surrogate.graph, second, np.arange(len(second))[::-2])


@pytest.mark.parametrize("outputs", [1, 8, 9, 30])
@pytest.mark.parametrize("free", [None, [], [20], [3, 3, 0], range(8), range(20, 3, -1)])
def test_both_modes_at_any_shape(outputs, free):
    assert_agrees(transformer(7, outputs), np.random.default_rng(1).normal(size=21), free)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_tails_keep_their_digits(name):
    sizes = np.array(
        [1e-90, 1e-17, 1e-8, 1e-3, 0.5, 0.7, 3, 9, 20, 36, 100, 340, 700, 800, 1e5, 1e90]
    )
    graph = elementwise(name)
    for x in [0.0, *sizes, *-sizes]:
        with np.errstate(all="ignore"):
            theirs = Linearisation(graph, [x])
            expected = np.array([theirs.value[0], theirs.jacobian[0, 0], theirs.hessian([1])[0, 0]])
        at = linearise(graph, [x])
        found = np.array([at.value[0], at.jacobian[0, 0], at.hessian([1])[0, 0]])
        finite = np.isfinite(expected)
        assert_array_equal(np.isfinite(found), finite, str(x))
        assert_allclose(found[finite], expected[finite], rtol=1e-12, atol=1e-300, err_msg=str(x))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_nan_is_never_lost(name):
    assert np.isnan(linearise(elementwise(name), [np.nan]).value).all()


def test_the_cases_leave_out_no_operation():
    nodes = [node for name in graphs.CASES for node in graphs.make(name)[0].nodes]
    assert {node.op for node in nodes} == {"input", *OPERATIONS}


def test_a_tie_takes_the_piece_that_numpy_takes():
    b = GraphBuilder(3)
    assert_agrees(b.build(b.max(b.input)), [1.0, 2.0, 2.0])


def test_a_masked_score_cannot_overflow():
    b = GraphBuilder(3)
    assert_agrees(b.build(b.softmax(b.input, [False, True, True])), [1e300, -900.0, -901.0])


def test_a_graph_that_computes_nothing():
    b = GraphBuilder(2)
    for output in (b.input, b.gather(b.input, [1, 1, 0]), np.array([3.0])):
        assert_agrees(b.build(output), [1.0, 2.0])


@pytest.mark.parametrize("n_inputs", [2, 20])
def test_an_infinite_slope_spoils_only_what_it_reaches(n_inputs):
    graph, point = partly_singular(n_inputs), np.arange(float(n_inputs))
    at, slope = linearise(graph, point), 2 * point.sum()
    assert not np.isfinite(at.jacobian[0]).all()
    assert (at.jacobian[1] == slope).all() and (at.gradient([0, 1]) == slope).all()
    assert (at.hessian([0, 1]) == 2).all()
    rest = linearise(graph, point, range(1, n_inputs))
    assert (rest.jacobian == [[0], [slope]]).all() and (rest.hessian([1, 1]) == 2).all()


def test_many_points_at_once_and_in_threads():
    graph, points = transformer(7, 9), np.random.default_rng(0).normal(size=(40, 21))
    expected = [linearise(graph, x).hessian(np.ones(9)) for x in points]
    alive = [linearise(graph, x) for x in points]
    points[:] = 0
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(lambda at: at.hessian(np.ones(9)), alive)), expected)


def test_a_tape_lives_as_long_as_its_graph_and_is_never_copied():
    graph = elementwise("sin")
    at = linearise(graph, [0.0])
    tape = weakref.ref(evaluator._TAPES[graph])
    assert copy.deepcopy(at)._tape is linearise(graph, [1.0])._tape is tape()
    loaded = pickle.loads(pickle.dumps(at))
    del graph, at
    gc.collect()
    assert tape() is None and loaded.jacobian == 1


def test_wrong_arguments_never_reach_the_library():
    graph = partly_singular(2)
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        linearise(graph, [1.0])
    for free in ([2], [-1], [[0]]):
        with pytest.raises(ValueError, match="from 0 to 1"):
            linearise(graph, [1.0, 2.0], free).gradient([1, 1])
    with pytest.raises(ValueError, match="broadcast"):
        linearise(graph, [1.0, 2.0]).hessian([1, 1, 1])


def test_numpy_serves_without_the_library(monkeypatch):
    monkeypatch.setattr(evaluator, "load_library", lambda: None)
    assert isinstance(linearise(elementwise("sin"), [0.0]), Linearisation)


@pytest.mark.parametrize("limit", ["BYTES", "SLOTS", "INSTRUCTIONS", "MULTIPLICATIONS"])
def test_numpy_serves_past_the_limits(monkeypatch, limit):
    monkeypatch.setattr(lowering, f"MAX_{limit}", 1)
    graph = elementwise("silu")
    with pytest.raises(ValueError, match="too large for the compiled evaluator"):
        lower(graph)
    assert isinstance(linearise(graph, [0.0]), Linearisation)
