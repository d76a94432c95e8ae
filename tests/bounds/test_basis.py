"""A basis's tables agree with the values of Chebyshev polynomials, as cosines."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from idaes_tnn.bounds.basis import basis, count_terms

BASES = [((), 1), ((1,), 9), ((1, 1, 1), 5), ((1, 3, 2, 1), 4), ((1,) * 9, 2), ((1,) * 150, 1)]


def terms_at(terms, t):
    return np.cos(np.arccos(t)[:, None] * terms.exponents).prod(axis=-1)


@pytest.mark.parametrize(("weights", "order"), BASES)
def test_each_listed_pair_is_multiplied_exactly(weights, order):
    terms, size = basis(weights, order), count_terms(weights, order)
    table, t = terms.products, np.random.default_rng(0).uniform(-1, 1, (5, len(weights)))
    left = np.arange(size).repeat(np.diff(table.start))
    # A target past the basis can only be the pair's highest term.
    exponents = np.zeros((table.size, len(weights)), dtype=int)
    exponents[table.target] = terms.exponents[left] + terms.exponents[table.right]
    exponents[:size] = terms.exponents
    values = np.cos(np.arccos(t)[:, None] * exponents).prod(axis=-1).T
    products = np.zeros((size, size, len(t)))
    np.add.at(products, (left, table.right), table.weight[:, None] * values[table.target])
    listed = terms.degree[:, None] + terms.degree <= table.reach
    assert_allclose(products, listed[..., None] * values[:size, None] * values[:size], atol=1e-13)
    assert table.depth == np.bincount(table.target).max()


@pytest.mark.parametrize(("weights", "order"), BASES)
def test_terms_convert_to_powers(weights, order):
    terms, t = basis(weights, order), np.random.default_rng(0).uniform(-1, 1, (5, len(weights)))
    powers = (t[:, None] ** terms.exponents).prod(axis=-1)
    assert_allclose(powers @ terms.to_powers, terms_at(terms, t), atol=1e-12)
