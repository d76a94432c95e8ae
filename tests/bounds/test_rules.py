"""Each rule keeps every point of its arguments inside its structured remainder."""

import numpy as np
import pytest
from exact import exact
from numpy.testing import assert_array_equal
from rule_trials import CASES, NOISE, RENUMBERING, Trial, named, run

from idaes_tnn.bounds import ellipsoids, kinks, linear, nonlinear, products
from idaes_tnn.bounds.arrays import NO_NOISE
from idaes_tnn.bounds.basis import basis
from idaes_tnn.bounds.model import TaylorModel
from idaes_tnn.maths.functions import FUNCTIONS

SLACK = 1e-11  # The rounding of the test's own arithmetic, as a share of the sizes involved.


def _unshared(model, w, slack):
    """How far the ellipsoid and the box reach along ``w``."""
    reach = (np.abs(w) * (model.box + slack)).sum(axis=-1)
    return reach + np.sqrt(np.einsum("pbri,brij,pbrj->pbr", w, model.ellipsoid, w))


def _check_arguments(trial):
    """Models share arrays, so a rule must leave its arguments as they were."""
    for data, copies in trial.arguments:
        for array, copy in zip(data, copies):
            assert_array_equal(array, copy)


@np.errstate(all="ignore")
def check(trial, result, values):
    _check_arguments(trial)
    poly, shared = trial.known(model := named(result))
    slack = SLACK * (1 + np.abs(values) + model.size)
    assert not (np.abs(values - poly) > model.remainder + slack).any()
    assert not ((values < model.lower - slack) | (values > model.upper + slack)).any()
    assert not (np.abs(poly - model.poly[:, :, 0]) > model.deviation + slack).any()
    assert not np.isnan([model.remainder, model.lower, model.upper, model.box]).any()
    assert not model.generators[:, model.noise == NO_NOISE].any()
    rest = values - poly - shared
    axes = np.eye(result.width)[:, None, None, None]
    for w in (*axes, rest, np.sign(rest), *trial.rng.normal(size=(3, *rest.shape))):
        w = np.broadcast_to(w, rest.shape)
        assert not (np.abs((w * rest).sum(axis=-1)) > _unshared(model, w, slack)).any()


@pytest.mark.parametrize("name", CASES)
def test_no_point_of_the_arguments_escapes(name):
    for seed in range(3 if name in FUNCTIONS and name != "relu" else 18):
        check(*run(name, seed))


@pytest.mark.parametrize("name", [name for name in CASES if name not in FUNCTIONS])
def test_rows_too_wide_for_an_ellipsoid(name, monkeypatch):
    monkeypatch.setattr(ellipsoids, "MAX_WIDTH", 1)
    for seed in range(6):
        check(*run(name, seed))


@pytest.mark.parametrize("seed", range(6))
def test_fresh_noise_symbols_hold_the_whole_remainder(seed):
    trial = Trial(seed)
    with np.errstate(all="ignore"):
        x, values = trial.model(2, 3)
    first, others = np.split(x.condensed().data.generators, [1], axis=2)
    rest = values - trial.known(x.data)[0] - trial.symbols(x.data.noise)[..., :1] * first[:, :, 0]
    point = np.linalg.solve(others.mT, rest[..., None])[..., 0]
    solid = np.linalg.svd(others, compute_uv=False).min(axis=-1) > 1e-6
    assert solid.any() and (np.linalg.norm(point, axis=-1)[:, solid] <= 1 + 1e-7).all()


@pytest.mark.parametrize("name", RENUMBERING)
def test_a_result_on_fresh_noise_symbols(name):
    """Their values are not known, so each direction is held to the remainder's support."""
    numbers = list(NOISE)
    for seed in range(36):
        trial, result, values = run(name, seed)
        _check_arguments(trial)
        y = named(result)
        numbers += list(y.noise)
        rest = values - np.einsum("pbm,brmw->pbrw", trial.terms, y.poly)
        slack = SLACK * (1 + y.size)
        assert (np.abs(rest) <= y.remainder + slack).all()
        for w in (rest, np.sign(rest), y.poly[:, :, 0], *trial.rng.normal(size=(3, *rest.shape))):
            w = np.broadcast_to(w, rest.shape)
            shares = np.einsum("pbrw,brsw->pbrs", w, y.generators)
            reach = np.abs(shares[..., 0]) + np.linalg.norm(shares[..., 1:], axis=-1)
            assert (np.abs((w * rest).sum(axis=-1)) <= reach + _unshared(y, w, slack)).all()
    assert (np.diff(numbers) > 0).all()


def test_scale_rows_refuses_factors_that_it_has_no_generator_for():
    x = linear.constant(basis((1,), 1), np.ones((1, 2, 1)))
    with pytest.raises(ValueError, match="first generator"):
        products.scale_rows(x, x)


@pytest.mark.parametrize(
    ("rule", "function"),
    [
        (linear.add, np.add),
        (products.multiply, np.multiply),
        (lambda a, b: products.dot(a, b, 1), lambda a, b: a @ b.mT),
        (lambda a, b: products.mix(a, b, 1), np.matmul),
    ],
)
def test_arguments_without_error_leave_only_rounding(rule, function):
    a, b = np.random.default_rng(0).normal(size=(2, 8, 3, 3))
    model = rule(*(linear.constant(basis((1,), 1), x) for x in (a, b)))
    values = function(exact(a), exact(b))
    assert (
        abs(values - model.poly[:, :, 0]) <= model.remainder
    ).all() and model.remainder.max() < 1e-13
    assert ((model.lower <= values) & (values <= model.upper)).all()


def test_a_relu_s_curve_allows_for_the_rounding_of_its_argument(monkeypatch):
    """Even a curve that missed by nothing would be fed a polynomial whose coefficients round."""
    monkeypatch.setattr(kinks, "curve", lambda centre, radius, degree: (None, 0 * radius))
    terms = basis((1, 1), 3)
    poly = np.random.default_rng(0).normal(size=(1, 1, terms.size, 20))
    _, radius, _, miss = nonlinear.relu_curve(TaylorModel.of(terms, poly, 0.0, (-np.inf, np.inf)))
    varying = poly[0, 0, 1:]
    moved = abs(exact(varying / radius) * exact(radius) - exact(varying)).sum(axis=0)
    assert (moved > 0).all() and (moved <= miss).all() and (miss < 1e-13).all()
