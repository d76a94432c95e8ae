"""Each operation's intervals, signs and smooth form, and that no table lacks an operation."""

import numpy as np
import pytest
from exact import RULES as EXACT
from exact import exact
from graphs import CASES, N_INPUTS, make
from numpy.testing import assert_allclose, assert_array_equal

from idaes_tnn.bounds import propagation
from idaes_tnn.graph import Linearisation, evaluate, evaluate_nodes
from idaes_tnn.graph.operations import OPERATIONS
from idaes_tnn.graph.serialise import decode_graph, encode_graph
from idaes_tnn.graph.transform import smoothed
from idaes_tnn.maths.intervals import known
from idaes_tnn.maths.signs import Signs
from idaes_tnn.modeling.equations import lowering

POINTS = np.random.default_rng(1).normal(size=(30, N_INPUTS))
SMALL = [name for name in CASES if "encoder" not in name]


def steps(name):
    """Each node of a case, with its operation and its arguments at one point."""
    graph = make(name)[0]
    values = [value[0] for value in evaluate_nodes(graph, POINTS[:1])]
    return [(n, OPERATIONS[n.op], [values[arg] for arg in n.args]) for n in graph.nodes[1:]]


def value(node, arguments):
    return OPERATIONS[node.op].value(node, *(x[None] for x in arguments))[0]


def test_every_operation_has_a_bound_equations_and_an_exact_value():
    assert set(OPERATIONS) == set(propagation.RULES), "See RULES in bounds/propagation.py."
    assert set(OPERATIONS) == set(lowering.RULES), "See RULES in modeling/equations/lowering.py."
    assert set(OPERATIONS) == set(EXACT), "See RULES in tests/exact.py."


@pytest.mark.parametrize("name", SMALL)
def test_intervals_hold_the_exact_value(name):
    rng = np.random.default_rng(0)
    for node, operation, arguments in steps(name):
        truth = EXACT[node.op](node, *map(exact, arguments))
        for widths in [0.0], [0.0, 1e-9, 0.05], [0.0, 3.0, np.inf]:
            boxes = [[x + s * rng.choice(widths, x.shape) for s in (-1, 1)] for x in arguments]
            with np.errstate(all="ignore"):
                low, high = known(*operation.interval(node, *boxes))
            assert low.shape == high.shape == node.shape
            assert np.all((low <= truth) & (truth <= high)), node.op
            assert any(widths) or np.isfinite(high - low).all()


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("positive", [False, True])
def test_signs_hold_and_an_entry_without_one_is_not_read(name, positive):
    rng = np.random.default_rng(0)
    for node, operation, arguments in steps(name):
        arguments = [abs(x) if positive else x for x in arguments]
        signs, y = [Signs.of(x) for x in arguments], value(node, arguments)
        g = (rng.random(node.shape) < 0.4) * rng.choice(
            [1.0 if positive else -1.0, 2.0], node.shape
        )
        claims = operation.signs(node, *signs), *operation.vjp_signs(node, Signs.of(g), *signs)
        found = y, *operation.derivatives(node, y, *arguments).vjp(g)
        for claim, x in zip(claims, found, strict=True):
            assert claim.shape == x.shape
            assert np.all((claim.plus | (x <= 0)) & (claim.minus | (x >= 0))), node.op
        anything = [Signs.full(x.shape, True, True) for x in arguments]
        reads = operation.vjp_signs(node, Signs.of(g), *anything)
        moved = [np.where(read.nonzero, x, abs(x) + 50) for read, x in zip(reads, arguments)]
        assert_allclose(g * value(node, moved), g * y, err_msg=node.op)


@pytest.mark.parametrize("name", SMALL)
def test_a_kink_is_declared(name):
    """Ties and zeros are where kinks lie, and only there does a tiny step change a slope."""
    for node, operation, arguments in steps(name):
        slopes = []
        for side in (-1e-12, 1e-12):
            near = [side * (1.0 + np.arange(x.size)).reshape(x.shape) for x in arguments]
            with np.errstate(all="ignore"):
                shares = operation.derivatives(node, value(node, near), *near).vjp(
                    np.ones(node.shape)
                )
            slopes.append(np.concatenate([[], *map(np.ravel, shares)]))
        jump = abs(slopes[1] - slopes[0]).max(initial=0.0)
        assert (operation.smoothing(node) is not None) == (1e-3 < jump < 1e6), node.op


@pytest.mark.parametrize("name", CASES)
def test_a_smoothed_graph_has_no_kinks_and_is_near(name):
    graph = make(name)[0]
    smooth = smoothed(graph, 1e-7)
    assert not smooth.has_kinks
    assert_allclose(evaluate(smooth, POINTS), evaluate(graph, POINTS), atol=1e-5)
    assert np.isfinite(Linearisation(smooth, POINTS[0]).hessian(np.ones(graph.n_outputs))).all()


@pytest.mark.parametrize("name", CASES)
def test_a_stored_graph_is_the_same(name):
    graph = make(name)[0]
    assert_array_equal(evaluate(decode_graph(encode_graph(graph)), POINTS), evaluate(graph, POINTS))
