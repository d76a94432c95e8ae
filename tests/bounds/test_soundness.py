"""No point of a box lies outside its bounds, for every operation and for whole networks."""

import itertools

import numpy as np
import pytest
from graphs import CASES, N_INPUTS, make

from idaes_tnn.bounds import Bounder
from idaes_tnn.graph import evaluate

RADII = np.array([0.0, 1e-12, 1e-6, 1e-3, 0.02, 0.1, 0.4, 2.0, 50.0])


def sample(rng, lower, upper, count=150):
    corners = np.array(list(itertools.product([0.0, 1.0], repeat=len(lower))))
    shares = np.vstack([corners, rng.random((count, len(lower)))])
    return np.clip(lower + shares * (upper - lower), lower, upper)


def assert_encloses(enclosure, points, values):
    t = (points.astype(np.longdouble) - enclosure.centre) / np.where(
        enclosure.radius > 0, enclosure.radius, 1
    )
    poly = (t[:, None] ** enclosure.exponents).prod(axis=-1) @ enclosure.coefficients
    assert (np.abs(values - poly) <= enclosure.error).all()
    assert (enclosure.lower <= values).all() and (values <= enclosure.upper).all()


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
