"""A basis's tables agree with the values of Chebyshev polynomials, as cosines."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plain_bounds import polynomials as plain

from idaes_tnn.bounds import polynomials
from idaes_tnn.bounds.basis import basis, count_terms
from idaes_tnn.bounds.compiled import LANES

BASES = [((), 1), ((1,), 9), ((1, 1, 1), 5), ((1, 3, 2, 1), 4), ((1,) * 9, 2), ((1,) * 150, 1)]


def terms_at(exponents, t):
    return np.cos(np.arccos(t)[:, None] * exponents).prod(axis=-1)


@pytest.mark.parametrize(("weights", "order"), BASES)
def test_each_listed_pair_is_multiplied_exactly(weights, order):
    terms, size = basis(weights, order), count_terms(weights, order)
    table, t = terms.products, np.random.default_rng(0).uniform(-1, 1, (5, len(weights)))
    counts = np.diff(table.start)
    target, used = np.arange(len(counts)).repeat(counts), table.weight > 0
    # A coefficient past the basis can only be of a pair's highest term.
    exponents = np.zeros((len(counts), len(weights)), dtype=int)
    exponents[target[used]] = (terms.exponents[table.left] + terms.exponents[table.right])[used]
    exponents[:size] = terms.exponents
    values = terms_at(exponents, t).T
    products = np.zeros((size, size, len(t)))
    np.add.at(products, (table.left, table.right), table.weight[:, None] * values[target])
    listed = terms.degree[:, None] + terms.degree <= table.max_degree
    assert_allclose(products, listed[..., None] * values[:size, None] * values[:size], atol=1e-13)
    assert (listed == (np.arange(size) < table.partners[:, None])).all()
    assert table.depth == counts.max() and not (counts % 2).any()


@pytest.mark.parametrize(("weights", "order"), BASES)
def test_terms_convert_to_powers(weights, order):
    terms, t = basis(weights, order), np.random.default_rng(0).uniform(-1, 1, (5, len(weights)))
    powers = (t[:, None] ** terms.exponents).prod(axis=-1)
    assert_allclose(
        powers @ terms.as_powers(np.eye(terms.size))[0], terms_at(terms.exponents, t), atol=1e-12
    )


rational = np.vectorize(Fraction, otypes=[object])


def test_converting_allows_for_rounding():
    terms = basis((1, 1), 12)
    poly = np.random.default_rng(0).normal(size=(terms.size, 3))
    found, rounding = terms.as_powers(poly)
    exact = rational(terms.as_powers(np.eye(terms.size))[0]) @ rational(poly)
    miss = abs(exact - rational(found)).sum(axis=0)
    assert (miss > 0).all() and (miss <= rounding).all()


@pytest.mark.parametrize("width", [1, 5])
def test_products_that_drop_nothing_allow_for_rounding(width):
    terms = basis((1, 1), 6)
    table, rng = terms.products, np.random.default_rng(width)
    a, b = rng.normal(size=(2, terms.size, width)) * (terms.degree <= 3)[:, None]

    def exact(x, y):
        entries = (
            rational(table.weight)[:, None] * rational(x)[table.left] * rational(y)[table.right]
        )
        return np.add.reduceat(entries, table.start[:-1].astype(int))[: terms.size]

    def check(found, true, allowed):
        miss = abs(true - rational(found[: terms.size])).sum(axis=0)
        assert np.all(miss > 0) and np.all(miss <= allowed) and np.all(allowed < 1e-10)

    error = np.zeros(width)
    check(polynomials.multiply(a, b, table, error), exact(a, b), error)
    found, allowed = polynomials.inner(a, b, table)
    check(found, exact(a, b).sum(axis=1), allowed)
    error, column = np.zeros(width), a[:, :1].copy()
    check(polynomials.combine(column, b[None], table, error)[0], exact(column, b), error)


@pytest.mark.parametrize("width", [1, LANES - 1, LANES, LANES + 1, 3 * LANES + 5])
def test_rows_of_any_width_are_multiplied_as_the_twin_does(width):
    terms = basis((1, 2, 1), 4)
    table, rng = terms.products, np.random.default_rng(width)
    a, b = rng.normal(size=(terms.size, 3)), rng.normal(size=(3, terms.size, width))
    b[:, 1, -1] = np.inf  # It must not reach any other column.
    with np.errstate(invalid="ignore"):
        product = plain.product(b[0], b[1], table)[0]
        mixed = np.concatenate(plain.mix(a[None, None, None], b[None, None, None], table)[:2], 3)
    found = polynomials.multiply(b[0], b[1], table, np.zeros(width))
    assert_allclose(found, product, atol=1e-13)
    found = polynomials.combine(a, b, table, np.zeros(width))[0]
    assert_allclose(found, mixed[0, 0, 0], atol=1e-13)
