"""Each ellipsoid covers the set that it stands for: compare support functions, which are exact."""

import numpy as np
import pytest

from idaes_tnn.bounds import ellipsoids


@pytest.fixture(params=range(8))
def rng(request):
    return np.random.default_rng(request.param)


def generators(rng, *leading):
    """Badly scaled, and of low rank half the time."""
    shape = (*leading, rng.choice([2, 7]), 5)
    return rng.normal(size=shape) * 10 ** rng.uniform(-4, 2, (*leading, 1, 5))


def reach(matrix, directions):
    return np.linalg.norm(directions @ matrix.mT, axis=-1)


def test_sums_and_images_are_covered(rng):
    a, b, box = generators(rng), generators(rng), rng.random(5)
    w, matrix, factors = rng.normal(size=(500, 5)), rng.normal(size=(5, 5)), rng.normal(size=5)
    shapes = ellipsoids.gram(a)
    total = ellipsoids.add([shapes, None, ellipsoids.gram(b)], box)
    assert (ellipsoids.support(total, w) >= reach(a, w) + reach(b, w) + abs(w) @ box).all()
    for image, mapped in (
        (ellipsoids.transform(shapes, matrix), a @ matrix),
        (ellipsoids.stretch(shapes, factors), a * factors),
    ):
        assert (ellipsoids.support(image, w) >= reach(mapped, w)).all()
        assert np.trace(image) == pytest.approx(np.square(mapped).sum())


def test_hulls_and_blends_are_covered(rng):
    many, w = generators(rng, 3), rng.normal(size=(500, 5))
    amounts = rng.random(len(many[0]))
    hull = ellipsoids.hull(many[0], amounts)
    assert (ellipsoids.support(hull, w) >= abs(w @ many[0].T) @ amounts).all()
    amounts = rng.random((2, 3))
    blend = ellipsoids.blend(amounts, ellipsoids.gram(many))
    assert (ellipsoids.support(blend, w) >= amounts @ reach(many, w)).all()


def test_overlap_bounds_the_largest_inner_product(rng):
    left, right = generators(rng, 2), generators(rng, 3)
    largest = np.linalg.norm(left[:, None] @ right.mT, 2, axis=(-2, -1))
    found = ellipsoids.overlap(ellipsoids.gram(left), ellipsoids.gram(right))
    assert (largest <= found).all() and (found <= 3 * largest).all()
