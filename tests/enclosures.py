"""Checks an enclosure against points of its box."""

import itertools

import numpy as np


def sample(rng, lower, upper, count=150):
    corners = np.array(list(itertools.product([0.0, 1.0], repeat=len(lower))))
    shares = np.vstack([corners, rng.random((count, len(lower)))])
    return np.clip(lower + shares * (upper - lower), lower, upper)


def assert_encloses(enclosure, points, values):
    t = (points.astype(np.longdouble) - enclosure.centre) / np.where(
        enclosure.radius > 0, enclosure.radius, 1
    )
    poly = (t[:, None] ** enclosure.exponents).prod(axis=-1) @ enclosure.coefficients
    assert (np.abs(values - poly) <= enclosure.remainder).all()
    assert (enclosure.lower <= values).all() and (values <= enclosure.upper).all()
