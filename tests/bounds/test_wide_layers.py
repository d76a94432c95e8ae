"""Layers too wide for an ellipsoid, on small networks with the limit lowered to match."""

import numpy as np
import pytest
from enclosures import assert_encloses, sample
from exact import evaluate_exactly, exact

from idaes_tnn.bounds import Bounder, ellipsoids, linear, node_ranges, propagation, symbols
from idaes_tnn.bounds.basis import basis
from idaes_tnn.bounds.model import TaylorModel
from idaes_tnn.bounds.preparation import prepared
from idaes_tnn.graph import GraphBuilder, evaluate, evaluate_nodes

WIDEST, TOKENS, WIDTH, UNITS = 16, 3, 6, 40
RADII = np.array([0.0, 1e-9, 1e-3, 0.01, 0.03, 0.1, 0.3, 3.0])[:, None]


@pytest.fixture(autouse=True)
def narrow_limit(monkeypatch):
    monkeypatch.setattr(ellipsoids, "MAX_WIDTH", WIDEST)


def forecaster(seed, function="relu", depth=2, bias=-0.7):
    """A scaler, attention, wide perceptrons and a wide head, of which a few entries are read."""
    rng, b = np.random.default_rng(seed), GraphBuilder(2)

    def dense(x, width, shift=0.0):
        weight = rng.normal(size=(width, x.shape[-1])) / x.shape[-1] ** 0.5
        return b.affine(x, weight, shift + 0.2 * rng.normal(size=(*x.shape[:-1], width)))

    history = b.reshape(dense(b.input, TOKENS * WIDTH), (-1, 1))
    mean = b.mean(history, 0)
    x = b.reshape(b.subtract(history, mean), (TOKENS, WIDTH))
    x = b.add(x, rng.normal(size=x.shape))
    for _ in range(depth):
        hidden = b.elementwise(function, dense(b.layer_norm(x, 1e-3, centre=False), UNITS, bias))
        x = b.add(x, dense(hidden, WIDTH))
        weights = b.softmax(b.scale(b.matmul(dense(x, 4), b.swap(dense(x, 4))), 0.3))
        x = b.add(x, b.matmul(weights, dense(x, WIDTH)))
    head = b.add(b.multiply(dense(b.reshape(x, (1, -1)), 20), mean), rng.normal(size=20))
    return b.build(b.gather(head, [17, 3, 3]))


@pytest.mark.parametrize("order", [1, 3, 6])
@pytest.mark.parametrize(("function", "bias"), [("relu", -0.7), ("relu", 0.3), ("gelu", 0.0)])
def test_no_point_escapes(function, bias, order):
    for seed in (order, 10 + order):
        graph, rng = forecaster(seed, function, bias=bias), np.random.default_rng(seed)
        centre = rng.normal(size=(len(RADII), 2))
        lower, upper = centre - RADII, centre + RADII
        bounder = Bounder(graph)
        # A batch shares its choice of units, so only a lone box leaves out all that it can.
        alone = [bounder.enclose(*box, order=order)[0] for box in zip(lower, upper)]
        for low, high, *found in zip(
            lower, upper, alone, bounder.enclose(lower, upper, None, order)
        ):
            points = sample(rng, low, high)
            for enclosure in found:
                assert_encloses(enclosure, points, evaluate(graph, points))


def test_the_respelt_graph_is_the_same_function_and_is_narrow():
    graph, point = forecaster(0, depth=1), np.array([0.3, -0.2])
    respelt = prepared(graph)
    assert abs(evaluate_exactly(respelt, point) - evaluate_exactly(graph, point)).max() < 1e-50
    assert 20 not in {node.shape[-1] for node in respelt.nodes}
    assert [sum(n.op == "matmul" for n in g.nodes) for g in (graph, respelt)] == [3, 2]


def test_rounding_is_allowed_for():
    graph, point = forecaster(1, depth=1), np.array([0.3, -0.2])
    (found,) = Bounder(graph).enclose(point, point, order=4)
    assert (
        abs(evaluate_exactly(graph, point) - exact(found.coefficients[0])) <= found.remainder
    ).all()
    assert found.remainder.max() < 1e-9


def test_every_node_lies_in_its_range():
    graph, lower, upper = forecaster(2), np.zeros(2), np.full(2, 0.1)
    values = evaluate_nodes(graph, sample(np.random.default_rng(0), lower, upper))
    for (least, most), value in zip(node_ranges(graph, lower, upper), values, strict=True):
        assert (least <= value).all() and (value <= most).all()


def test_units_and_symbols_each_tighten_the_bound(monkeypatch):
    def remainder():
        box = np.full(2, -0.02), np.full(2, 0.02)
        found = [Bounder(forecaster(seed, depth=3)).enclose(*box)[0] for seed in range(4)]
        return np.exp(np.log([x.remainder for x in found]).mean())

    both = remainder()
    monkeypatch.setattr(symbols, "_MOST", 0)
    units = remainder()
    monkeypatch.setattr(propagation, "find_perceptrons", lambda graph: {})
    assert 2 * both < units < remainder() / 2


@pytest.mark.parametrize("seed", range(5))
def test_a_relu_holds_at_every_value_of_the_symbols(seed):
    """The errors are large, and are taken to their ends, as no whole network takes them."""
    rng, inputs = np.random.default_rng(seed), basis((1,), 4)
    poly = rng.normal(size=(1, 2, inputs.size, 8)) * 0.3 ** np.arange(inputs.size)[:, None]
    poly[:, :, 0] *= 0.3
    radius = rng.choice([0.003, 0.03, 0.1], (1, 2, 8))
    given = symbols.KinkSymbols(inputs, 1)
    with np.errstate(all="ignore"):
        x = given.given(TaylorModel.of(inputs, poly, radius, (-9.0, 9.0)), np.ones(8))
        y = given.relu(linear.scale(x, np.ones(8)))
        plain = given.removed(y)
    terms = x.poly[0, :, inputs.size :]
    assert np.allclose(terms.sum(axis=1), radius[0]) and x.remainder.max() < 1e-12
    for t in np.linspace(-1, 1, 101):
        at = np.append(np.cos(np.arange(5) * np.arccos(t)), rng.choice([-1, 1], terms.shape[1]))
        value = np.maximum(at @ x.poly[0], 0.0)
        assert (abs(value - at @ y.poly[0]) <= y.remainder[0]).all()
        assert (abs(value - at[:5] @ plain.poly[0]) <= plain.remainder[0]).all()


def test_a_batch_of_large_boxes_is_bounded_in_parts(monkeypatch):
    monkeypatch.setattr("idaes_tnn.bounds.bounder._ENTRIES", 1)
    centre = np.arange(6.0).reshape(3, 2)
    found = Bounder(forecaster(0)).enclose(centre - 0.5, centre + 0.5)
    assert np.array_equal([x.centre for x in found], centre)
