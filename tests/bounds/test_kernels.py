"""The compiled kernels against plain implementations that multiply out every pair of terms."""

from collections import defaultdict

import numpy as np
import pytest
from numpy.testing import assert_allclose

from idaes_tnn.bounds import kernels
from idaes_tnn.bounds.basis import basis

BASES = [((), 2), ((1,), 5), ((1, 1), 3), ((1, 2, 4), 4), ((1,) * 5, 1)]


@pytest.fixture(params=[(b, table) for b in BASES for table in ("kept", "extended")])
def case(request):
    terms = basis(*request.param[0])
    return terms, getattr(terms, request.param[1]), np.random.default_rng(0)


def plain_product(terms, a, b, times=np.multiply):
    """The terms that the basis keeps, and the others, each as an array with monomials first."""
    full = defaultdict(float)
    for left, x in zip(terms.exponents, a):
        for right, y in zip(terms.exponents, b):
            full[tuple(left + right)] += times(x, y)
    kept = np.array([full.pop(tuple(row)) for row in terms.exponents])
    return kept, np.array([0 * kept[0], *full.values()])


def test_product(case):
    terms, table, rng = case
    a, b = rng.normal(size=(2, 1, terms.size, 3))
    out, error = kernels.product(a, b, table)
    kept, dropped = plain_product(terms, a[0], b[0])
    assert_allclose(out[0], kept, atol=1e-13)
    assert (error[0] >= abs(dropped).sum(axis=0)).all()


def test_dot(case):
    terms, table, rng = case
    a, b = rng.normal(size=(1, 2, terms.size, 4)), rng.normal(size=(1, 1, 3, terms.size, 4))
    out, error = kernels.dot(a, b, table)
    for i, j in np.ndindex(2, 3):
        kept, dropped = plain_product(terms, a[0, i], b[0, 0, j], np.dot)
        assert_allclose(out[0, i, :, j], kept, atol=1e-13)
        assert error[0, i, j] >= abs(dropped).sum()


def test_mix(case):
    terms, _, rng = case
    a, b = rng.normal(size=(1, 1, terms.size, 3)), rng.normal(size=(1, 1, 3, terms.size, 4))
    out, left_out, error = (x[0, 0] for x in kernels.mix(a, b, terms.kept))
    kept, dropped = plain_product(terms, a[0, 0], b[0, 0].swapaxes(0, 1), np.dot)
    assert_allclose(out, kept, atol=1e-13)
    for w in rng.normal(size=(20, 4)):
        assert (left_out * abs(b[0, 0] @ w)).sum() + error @ abs(w) >= abs(dropped @ w).sum()


def test_compose(case):
    terms, table, rng = case
    t, series = rng.normal(size=(terms.size, 6)) / terms.size, rng.normal(size=(5, 6))
    out, error = kernels.compose(series, t, abs(t).sum(axis=0), table)
    points = rng.choice([-1, 1, 0.3], (50, 1, terms.exponents.shape[1]))
    monomials = (points**terms.exponents).prod(axis=-1).astype(np.longdouble)
    values = sum(coefficient * (monomials @ t) ** k for k, coefficient in enumerate(series))
    assert (abs(values - monomials @ out) <= error).all()


def test_cholesky():
    generators = np.random.default_rng(0).normal(size=(2, 20, 11))
    shapes = generators.mT @ generators
    assert_allclose(kernels.cholesky(shapes), np.linalg.cholesky(shapes).mT, atol=1e-13)
    assert np.isnan(kernels.cholesky(-shapes)).any(axis=(1, 2)).all()
