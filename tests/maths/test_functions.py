"""Every fact in a function's record, against 60-digit arithmetic."""

from types import SimpleNamespace

import numpy as np
import pytest
from exact import CONTEXT, apply, exact
from exact import FUNCTIONS as EXACT
from numpy.testing import assert_allclose
from scipy.fft import dct

from idaes_tnn.maths.functions import FUNCTIONS, INTRINSICS, INVERSE_ROOT
from idaes_tnn.maths.kinds import Function
from idaes_tnn.maths.powers import Power
from idaes_tnn.maths.rounding import LIBRARY, UNDERFLOW
from idaes_tnn.maths.signs import Signs

BOUNDED = FUNCTIONS | {"inverse_root": INVERSE_ROOT}
EVERY = {name: f for name, f in INTRINSICS.items() if isinstance(f, Function)} | BOUNDED
PRIMITIVES = SimpleNamespace(
    ndtr=CONTEXT.ncdf,
    maximum=max,
    **{name: getattr(CONTEXT, name) for name in ("exp", "log", "sqrt", "sin", "cos")},
)


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def arguments(f, count=150):
    """Near zero, near the zeros of waves, and along each tail until it underflows or overflows."""
    rng = np.random.default_rng(0)
    spans = [rng.uniform(-end, end, count) for end in (1, 5, 40, 760)]
    powers = rng.choice([-1, 1], count) * 10 ** rng.uniform(-300, 18, count)
    x = np.concatenate([*spans, powers, np.pi / 2 * np.arange(1, 20), 1 - 2.0 ** -np.arange(1, 54)])
    x = x[(f.domain[0] < x) & (x < f.domain[1])]
    return x[np.isfinite(f.value(x))]


@pytest.mark.parametrize("name", EVERY)
def test_values_are_within_half_their_allowance(name):
    f = EVERY[name]
    x = arguments(f)
    truth = apply(name, exact(x))
    allowed = LIBRARY * abs(truth) + f.tail_error * abs(x) + UNDERFLOW
    assert (abs(truth - f.value(x)) <= allowed / 2).all()


@pytest.mark.parametrize("exponent", [2, 3, -1, -2, 0.5, 1.5, -0.7, 0.3, 17])
def test_powers_are_within_half_their_allowance(exponent):
    x = 10 ** np.random.default_rng(0).uniform(-15, 15, 300)
    truth = exact(x) ** CONTEXT.mpf(exponent)
    assert (abs(truth - Power(float(exponent)).value(x)) <= LIBRARY / 2 * truth).all()


@pytest.mark.parametrize("name", EVERY)
def test_the_range_of_a_point_holds_its_exact_value(name):
    x = arguments(EVERY[name])
    truth, (low, high) = apply(name, exact(x)), EVERY[name].range(x, x)
    assert ((low <= truth) & (truth <= high)).all()


@pytest.mark.parametrize("name", EVERY)
def test_an_endless_range_holds_every_value(name):
    f, x = EVERY[name], np.sort(arguments(EVERY[name]))
    values, (first, last) = f.value(x), (np.full(len(x), end) for end in f.domain)
    for (low, high), step in (f.range(first, x), 1), (f.range(x, last), -1):
        assert (low[::step] <= np.minimum.accumulate(values[::step])).all()
        assert (high[::step] >= np.maximum.accumulate(values[::step])).all()


@pytest.mark.parametrize("name", EVERY)
def test_derivatives(name):
    f, x = EVERY[name], arguments(EVERY[name], 12)
    x = x[(abs(x) < 30) & (abs(x) > 1e-6) & (abs(x - 1) > 1e-3)]
    for order, ours in enumerate([f.derivative, f.second_derivative], 1):
        truth = [float(CONTEXT.diff(EXACT[name], point, order)) for point in x]
        assert_allclose(ours(x), truth, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("name", ["log", "atan", "asinh", "tanh", "exp"])
def test_a_curvature_that_underflows_keeps_its_sign(name):
    """Were it taken for 0, a tangent would bound the function from both sides."""
    x = np.array([-800.0 if name == "exp" else 1e170])
    low, high = INTRINSICS[name].curvature(x, x)
    assert low == 0 < high if name == "exp" else low < 0 == high


def test_a_subnormal_curvature_may_have_been_rounded_up():
    x = np.array([-745.0])
    low, high = INTRINSICS["exp"].curvature(x, x)
    assert low[0] <= CONTEXT.exp(-745) <= high[0]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_formulas(name):
    f = FUNCTIONS[name]
    for x in exact(arguments(f, 10)):
        forms = [f.formula(PRIMITIVES, x)]
        if f.without_overflow:
            multiple, formula = f.without_overflow
            forms.append(formula(PRIMITIVES, x, EXACT["softplus"](multiple * x)))
        assert all(CONTEXT.almosteq(y, EXACT[name](x), 1e-35, 1e-35) for y in forms)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_formula_that_overflows_has_a_form_that_does_not(name):
    f, powers = FUNCTIONS[name], [0.0]

    def exp(x):
        powers.append(x)
        return CONTEXT.exp(x)

    for x in -700.0, 700.0:
        if abs(f.value(np.array(x))) < 1e6:
            f.formula(SimpleNamespace(**vars(PRIMITIVES) | {"exp": exp}), CONTEXT.mpf(x))
    assert max(powers) < 30 or f.without_overflow, f"{name} needs a without_overflow."


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("plus", "minus"), [(True, False), (False, True), (True, True)])
def test_signs(name, plus, minus):
    f, given = FUNCTIONS[name], Signs.full((), plus, minus)
    x = np.linspace(-9, 9, 400)
    y = f.value(x[(x > 0) & plus | (x < 0) & minus])
    for claim, found in (f.signs(given), y), (f.slope_signs(given), np.diff(y)):
        assert claim.plus or not (found > 0).any()
        assert claim.minus or not (found < 0).any()


@pytest.mark.parametrize("name", BOUNDED)
def test_regularity(name):
    f, rng = BOUNDED[name], np.random.default_rng(1)
    centres = np.r_[0.0, 0.0, rng.normal(size=22) * rng.choice([1, 6], 22)]
    for centre, radius in zip(centres, np.r_[0.01, 40, 10 ** rng.uniform(-2, 1.3, 22)]):
        if not np.isfinite(f.value(np.array([-1.0, 0.0]))).all():
            centre = radius + 0.1 * abs(centre) + 1e-3
        about = f.regularity(np.array(centre), np.array(radius))
        slopes = f.derivative(np.linspace(centre - radius, centre + radius, 20001))
        assert abs(slopes).max() <= about.lipschitz * (1 + 1e-12)
        assert abs(np.diff(slopes)).sum() <= about.variation + 1e-11
        assert np.hypot(radius, about.minor) == pytest.approx(about.major, rel=1e-12)
        if not f.kinked:  # An analytic function is largest on the rim.
            angles = np.linspace(0, np.pi, 41)
            rim = centre + about.major * np.cos(angles) + 1j * about.minor * np.sin(angles)
            assert max(abs(EXACT[name](CONTEXT.mpc(z))) for z in rim) <= about.largest * (1 + 1e-12)
            # The rim shows no pole or seam inside it. Chebyshev coefficients do, by falling slowly.
            y = f.value(centre + radius * np.cos(np.pi * (np.arange(4096) + 0.5) / 4096))
            limit = 2 * about.largest * (radius / (about.major + about.minor)) ** np.arange(1000)
            excess = abs(dct(y)[:1000]) / 4096 - limit
            assert excess.max() <= 1e-13 * abs(y).max(), f"{name} is not analytic in its ellipse."
        else:
            assert about.largest == np.inf


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_kink_is_declared_and_its_smooth_form_tends_to_it(name):
    f, x = FUNCTIONS[name], np.linspace(-2, 2, 41)
    left, right = f.derivative(np.array([-1e-9, 1e-9]))
    assert f.kinked == (1e-6 < abs(right - left) < 1e6)
    if f.kinked:
        assert_allclose(1e-6 * FUNCTIONS[f.smoothed].value(x / 1e-6), f.value(x), atol=2e-6)
