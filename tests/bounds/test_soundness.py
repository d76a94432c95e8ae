"""No point of a box lies outside its bounds, for every operation and for whole networks."""

import numpy as np
import pytest
from enclosures import assert_encloses, sample
from exact import evaluate_exactly, exact
from graphs import CASES, N_INPUTS, make

from idaes_tnn.bounds import Bounder, Enclosure, ellipsoids, node_ranges, output_range
from idaes_tnn.bounds.basis import basis
from idaes_tnn.graph import evaluate, evaluate_nodes

RADII = np.array([0.0, 1e-12, 1e-6, 1e-3, 0.02, 0.1, 0.4, 2.0, 50.0])


@pytest.mark.parametrize("order", [1, 2, 5])
@pytest.mark.parametrize("name", CASES)
def test_no_point_escapes(name, order):
    graph, _ = make(name, seed=order)
    rng = np.random.default_rng(order)
    centre = rng.normal(size=(len(RADII), N_INPUTS))
    radius = RADII[:, None] * rng.choice([0, 0.3, 1, 1, 1], size=centre.shape)
    lower, upper = centre - radius, centre + radius
    enclosures = Bounder(graph).enclose(lower, upper, order=order)
    for low, high, enclosure in zip(lower, upper, enclosures):
        points = sample(rng, low, high)
        assert_encloses(enclosure, points, evaluate(graph, points))
        low, high = np.sort(points[-2:], axis=0)
        points = sample(rng, low, high, 20)
        assert_encloses(enclosure.restrict(low, high), points, evaluate(graph, points))


@pytest.mark.parametrize("name", CASES)
def test_rounding_is_allowed_for(name):
    """On boxes this small the error is rounding alone, and the oracle has none."""
    graph, _ = make(name, seed=7)
    rng = np.random.default_rng(7)
    lower = rng.normal(size=(3, N_INPUTS))
    upper = lower + [[0.0], [1e-15], [1e-4]]
    for point, enclosure in zip(upper, Bounder(graph).enclose(lower, upper, order=5)):
        t = (exact(point) - enclosure.centre) / np.where(enclosure.radius > 0, enclosure.radius, 1)
        poly = (t ** enclosure.exponents.astype(object)).prod(axis=1) @ enclosure.coefficients
        values = evaluate_exactly(graph, point)
        assert (abs(values - poly) <= enclosure.remainder).all()
        assert (enclosure.lower <= values).all() and (values <= enclosure.upper).all()
        assert enclosure.remainder.max() < 1e-8


@pytest.mark.parametrize("name", ["post_norm_encoder", "pre_norm_encoder", "attention"])
def test_the_error_falls_with_the_order_and_the_width(name):
    bounder = Bounder(make(name)[0])
    radius = np.array([[0.02], [0.01]]) * np.ones(N_INPUTS)
    for order in (1, 2, 4):
        wide, narrow = bounder.enclose(0.3 - radius, 0.3 + radius, order=order)
        assert narrow.remainder.max() < wide.remainder.max() / 2 ** (order + 0.5)


@pytest.mark.parametrize("name", ["post_norm_encoder", "softmax_large_scores", "layer_norm"])
def test_normalised_outputs_are_finite_on_any_box(name):
    (enclosure,) = Bounder(make(name)[0]).enclose(np.full(3, -1e30), np.full(3, 1e30))
    assert np.abs([enclosure.lower, enclosure.upper]).max() < 10


def test_rows_too_wide_for_an_ellipsoid(monkeypatch):
    monkeypatch.setattr(ellipsoids, "MAX_WIDTH", 3)
    for name in ("attention", "pre_norm_encoder", "concatenate", "matmul"):
        test_no_point_escapes(name, 2)


@pytest.mark.parametrize("name", ["post_norm_encoder", "relu_encoder", "reciprocal", "max"])
@pytest.mark.parametrize("width", [0.1, 3.0])
def test_output_range_is_sound_and_close_on_a_narrow_box(name, width):
    graph, _ = make(name)
    lower = np.array([0.0, 0.2, 0.0])
    upper = lower + [width, 0.0, width]
    values = evaluate(graph, sample(np.random.default_rng(0), lower, upper, 3000))
    least, most = output_range(graph, lower, upper)
    assert (least <= values).all() and (values <= most).all()
    assert width > 1 or (most - least <= 1.5 * np.ptp(values, axis=0)).all()


@pytest.mark.parametrize("name", ["attention", "post_norm_encoder", "relu_encoder", "scalar"])
def test_every_node_lies_in_its_range(name):
    graph, _ = make(name)
    lower, upper = np.full(3, 0.3), np.full(3, 0.31)
    values = evaluate_nodes(graph, sample(np.random.default_rng(0), lower, upper))
    for (least, most), value in zip(node_ranges(graph, lower, upper), values, strict=True):
        assert (least <= value).all() and (value <= most).all()
        assert (most - least).max() <= 2 * np.ptp(value, axis=0).max()


@pytest.mark.parametrize("seed", range(10))
def test_the_range_of_a_polynomial_holds_and_is_exact_where_it_is_monotone(seed):
    rng, exponents = np.random.default_rng(seed), basis((1, 1, 1), 4).exponents
    decay = rng.choice([0.01, 0.2, 1.0], 30) ** exponents.sum(axis=1, keepdims=True)
    coefficients = rng.normal(size=decay.shape) * decay
    coefficients[1:4, 0] = 100.0, -100.0, 100.0
    one, endless = np.ones(3), np.full(30, np.inf)
    whole = Enclosure(0 * one, one, exponents, coefficients, np.zeros(30), -endless, endless, one)
    ranged, points = whole.restrict(-one, one), sample(rng, -one, one, 2000)
    values = (points[:, None] ** exponents).prod(axis=-1) @ coefficients
    assert (ranged.lower <= values).all() and (values <= ranged.upper).all()
    assert ranged.upper[0] - ranged.lower[0] == pytest.approx(np.ptp(values[:, 0]), rel=1e-9)


def test_an_input_too_thin_for_terms_can_be_restricted():
    graph, lower, upper = make("attention", 0)[0], np.full(N_INPUTS, 0.3), np.full(N_INPUTS, 0.31)
    upper[0] = 0.3 + 1e-10
    (enclosure,) = Bounder(graph).enclose(lower, upper)
    assert not enclosure.exponents[:, 0].any()
    lower = (lower + upper) / 2
    points = sample(np.random.default_rng(0), lower, upper)
    assert_encloses(enclosure.restrict(lower, upper), points, evaluate(graph, points))
