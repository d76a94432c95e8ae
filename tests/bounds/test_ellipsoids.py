"""Each ellipsoid covers the set that it stands for: compare support functions, which are exact."""

import numpy as np
import pytest
from exact import exact

from idaes_tnn.bounds import ellipsoids, lanes


@pytest.fixture(params=range(8))
def rng(request):
    return np.random.default_rng(request.param)


def generators(rng):
    """Badly scaled, and of low rank half the time."""
    return rng.normal(size=(rng.choice([2, 7]), 5)) * 10 ** rng.uniform(-4, 2, 5)


def shape_of(matrix):
    shape = lanes.gram(matrix)
    ellipsoids.close(shape, 1.0, len(matrix))
    return shape


def reach(matrix, directions):
    return np.linalg.norm(directions @ matrix.T, axis=-1)


def test_sums_are_covered(rng):
    a, b, vectors, box = generators(rng), generators(rng), generators(rng), rng.random(5)
    w, amounts, shape = rng.normal(size=(500, 5)), rng.random(len(vectors)), np.zeros((5, 5))
    total = ellipsoids.absorb(shape, shape_of(a), 1.0) + ellipsoids.absorb(shape, shape_of(b), 0.3)
    total += ellipsoids.absorb_box(shape, box) + ellipsoids.absorb_vectors(shape, vectors, amounts)
    ellipsoids.close(shape, total, 20)
    exact = reach(a, w) + 0.3 * reach(b, w) + abs(w) @ box + abs(w @ vectors.T) @ amounts
    assert (ellipsoids.support(shape, w) >= exact).all()


def test_images_are_covered_closely(rng):
    a, matrix, image = generators(rng), rng.normal(size=(5, 3)), np.empty((3, 3))
    ellipsoids.transform(shape_of(a), matrix, image)
    w = rng.normal(size=(500, 3))
    assert (ellipsoids.support(image, w) >= reach(a @ matrix, w)).all()
    assert np.trace(image) == pytest.approx(np.square(a @ matrix).sum())


def test_overlap_bounds_the_largest_inner_product(rng):
    left, right = generators(rng), generators(rng)
    largest = np.linalg.norm(left @ right.T, 2)
    assert largest <= ellipsoids.overlap(shape_of(left), shape_of(right)) <= 3 * largest


def test_cholesky_agrees_with_numpy_and_reports_failure(rng):
    shape, factor = shape_of(rng.normal(size=(20, 11))), np.zeros((11, 11))
    assert not ellipsoids.cholesky(-shape, factor) and not factor.any()
    assert ellipsoids.cholesky(shape, factor)
    assert factor == pytest.approx(np.linalg.cholesky(shape).T, abs=1e-13)


def test_a_segment_is_covered(rng):
    a, segment, shape = generators(rng), generators(rng), np.zeros((5, 5))
    total = ellipsoids.absorb(shape, shape_of(a), 1.0) + ellipsoids.absorb_segment(shape, segment)
    ellipsoids.close(shape, total, 4)
    w = rng.normal(size=(500, 5))
    assert (ellipsoids.support(shape, w) >= reach(a, w) + abs(w @ segment[0])).all()


@pytest.mark.parametrize("count", [0, 1, 4, ellipsoids.JOINT_TERMS + 3])
def test_joint_support_covers_every_choice_of_signs(rng, count):
    a, directions = generators(rng), rng.normal(size=(count, 5))
    # The signs that suit one point of the ellipsoid each include the worst.
    signs = np.sign(rng.normal(size=(2000, len(a))) @ a @ directions.T)
    found = ellipsoids.joint_support(shape_of(a), directions)
    assert reach(a, signs @ directions).max() <= found
    assert found <= reach(a, directions).sum() * (1 + 1e-6) + 1e-90


def test_joint_support_allows_for_its_own_rounding(rng):
    """A segment with no margin, seen almost end on: its Gram matrix is mostly cancellation."""
    segment = rng.integers(1, 2**26, 5) / 2**26  # The products of these are exact.
    for directions in rng.normal(size=(10, 3, 5)):
        directions -= np.outer(directions @ segment - 1e-7, segment) / (segment @ segment)
        found = ellipsoids.joint_support(np.outer(segment, segment), directions)
        assert abs(exact(directions) @ exact(segment)).sum() <= found < 1e-6


def test_the_margin_covers_a_sum_and_one_later_use(rng):
    """The same segment, in floats that round, against exact arithmetic."""
    for segment, w in rng.normal(size=(20, 2, 5)):
        w -= (w @ segment - 1e-7) * segment / (segment @ segment)
        shape, factor = shape_of(segment[None]), np.zeros((5, 5))
        true = abs(exact(w) @ exact(segment))
        assert true <= ellipsoids.support(shape, w[None])[0] < 1e-5
        assert true <= ellipsoids.overlap(shape, shape_of(w[None])) < 1e-5
        assert ellipsoids.cholesky(shape, factor)
        assert true**2 <= ((exact(factor) @ exact(w)) ** 2).sum()
