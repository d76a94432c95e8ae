"""Every interpreter on every model of the zoo, against the framework that the model came from."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from zoo import ZOO

from idaes_tnn import TransformerSurrogate
from idaes_tnn.bounds import Bounder
from idaes_tnn.graph import Linearisation, evaluate


@pytest.fixture(params=ZOO)
def entry(request):
    return ZOO[request.param]()


def test_values(entry):
    points = entry.points(8)
    frame = pd.DataFrame(points, columns=entry.surrogate.input_labels())
    expected = entry.original(points)
    assert np.ptp(expected, axis=0).max() > 1e-5
    assert_allclose(entry.surrogate.evaluate_surrogate(frame), expected, rtol=1e-9, atol=1e-10)


def test_derivatives(entry):
    """Against central differences of the original, along random directions."""
    graph, (point,) = entry.surrogate.graph, entry.points(1)
    rng, step = np.random.default_rng(1), 1e-4
    directions, weights = rng.uniform(-1, 1, (3, len(point))), rng.normal(size=graph.n_outputs)
    moves = step * np.vstack([directions, 0 * directions, -directions])
    ahead, here, behind = np.split(entry.original(point + moves), 3)
    at = Linearisation(graph, point, range(len(point)))
    assert_allclose(directions @ at.jacobian.T, (ahead - behind) / (2 * step), rtol=1e-5, atol=1e-6)
    assert_allclose(at.gradient(weights), weights @ at.jacobian, atol=1e-10)
    curvature = ((directions @ at.hessian(weights)) * directions).sum(axis=1)
    assert_allclose(curvature, (ahead - 2 * here + behind) @ weights / step**2, 1e-4, 1e-5)


def test_bounds_hold_and_close_in(entry):
    lower, upper = entry.box
    points = entry.points(6)
    points = np.vstack([points, np.where(points < (lower + upper) / 2, lower, upper)])
    values = entry.original(points)
    bounder = Bounder(entry.surrogate.graph)
    wide, narrow = bounder.enclose([lower, points[0] - 1e-4], [upper, points[0] + 1e-4])
    assert np.isfinite([wide.lower, wide.upper]).all()
    assert (wide.lower <= values).all() and (values <= wide.upper).all()
    assert (narrow.lower <= values[0]).all() and (values[0] <= narrow.upper).all()
    slopes = np.abs(Linearisation(entry.surrogate.graph, points[0], range(len(lower))).jacobian)
    assert (narrow.upper - narrow.lower <= 2.2e-4 * slopes.sum(axis=1) + 1e-5).all()


def test_save_and_load(entry):
    stream, points = io.StringIO(), entry.points(3)
    entry.surrogate.save(stream)
    loaded = TransformerSurrogate.load(io.StringIO(stream.getvalue()))
    assert loaded.input_bounds() == entry.surrogate.input_bounds()
    assert loaded.output_labels() == entry.surrogate.output_labels()
    assert_array_equal(evaluate(loaded.graph, points), evaluate(entry.surrogate.graph, points))
