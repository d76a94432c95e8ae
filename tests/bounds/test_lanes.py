"""Products of matrices, against NumPy's, on whole numbers so that they are exact."""

import itertools

import numpy as np
from numpy.testing import assert_array_equal

from idaes_tnn.bounds.compiled import LANES
from idaes_tnn.bounds.lanes import gram, times

SIZES = [0, 1, 2, 3, 4, 5, LANES - 1, LANES, LANES + 1, 2 * LANES + 6]


def test_every_shape_is_multiplied_and_nothing_beside_it_is_written():
    rng = np.random.default_rng(0)
    for rows, depth, columns in itertools.product(SIZES, repeat=3):
        left, right = (rng.integers(-9, 9, s) * 1.0 for s in [(rows, depth), (depth, columns)])
        for factor, kept in (left, columns), (np.asfortranarray(left), columns // 2):
            around = np.full((3, rows, kept), np.nan)
            times(factor, right, around[1])
            assert_array_equal(around[1], left @ right[:, :kept])
            assert np.isnan(around[::2]).all()
        assert_array_equal(gram(right), right.T @ right)
