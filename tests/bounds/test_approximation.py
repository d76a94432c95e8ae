"""Each function lies within the stated error of its polynomial, and within its stated range."""

import numpy as np
import pytest
from exact import apply, exact

from idaes_tnn.bounds import kinks
from idaes_tnn.bounds.approximation import RULES, fit, interpolation_error
from idaes_tnn.maths.functions import FUNCTIONS

POSITIVE = {"log", "sqrt", "inverse_root", "reciprocal"}


def test_every_function_has_a_rule():
    assert set(FUNCTIONS) <= set(RULES)


def intervals(name, rng, count=40):
    radius = 10 ** rng.uniform(-3, 1.7, count)
    radius[:4] = 1e-100, 1e-15, 1e-9, 1e-6
    centre = rng.normal(size=count) * rng.choice([0.1, 2, 20], count)
    if name in POSITIVE:
        centre = radius * (1 + 10 ** rng.uniform(-3, 1, count)) + abs(centre) * (radius < 0.1)
    return centre * (rng.choice([-1, 1], count) if name == "reciprocal" else 1), radius


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize(("degree", "noise"), [(1, 0.0), (3, 0.2), (10, 0.0)])
def test_the_fit_holds(name, degree, noise):
    rng = np.random.default_rng(degree)
    centre, radius = intervals(name, rng)
    with np.errstate(all="ignore"):
        series, error = fit(name, centre, radius, np.full(len(centre), noise), degree)
    t = exact(np.concatenate([[-1, 0, 1], rng.uniform(-1, 1, 12)]))[:, None]
    poly = sum(coefficient * t**k for k, coefficient in enumerate(series))
    assert len(series) <= degree + 1 and np.isfinite(error).all()
    assert (abs(apply(name, centre + radius * t) - poly) <= error).all()


@pytest.mark.parametrize("name", RULES)
def test_the_range_holds_and_is_attained(name):
    centre, radius = intervals(name, np.random.default_rng(0), 200)
    lower, upper = centre - radius, centre + radius
    with np.errstate(all="ignore"):
        least, most = RULES[name].range(lower, upper)
    values = RULES[name].value(np.linspace(lower, upper, 4001))
    assert (least <= values).all() and (values <= most).all()
    assert (most - least <= np.ptp(values, axis=0) * 1.001 + 1e-4 + 1e-11 * abs(most)).all()


@pytest.mark.parametrize("degree", [2, 3, 5, 8, 12])
def test_a_curve_across_a_kink_holds_and_beats_the_chord(degree):
    rng = np.random.default_rng(degree)
    radius = 10 ** rng.uniform(-12, 6, 300)
    centre = radius * np.r_[0.0, 1 - 1e-15, 0.999, -0.99, rng.uniform(-1, 1, 296)]
    series, error = kinks.curve(centre, radius, degree)
    t = np.vstack([np.linspace(-1, 1, 5003)[:, None] + 0 * centre, -centre / radius])
    miss = abs(np.maximum(centre + radius * t, 0) - np.polyval(series[::-1], t))
    assert (miss <= error).all() and error[0] < 0.23 * radius[0] / min(degree, 8)
    assert np.isinf(kinks.curve(2 * radius, radius, degree)[1]).all()


def test_a_pole_gives_no_fit():
    with np.errstate(all="ignore"):
        _, error = fit("reciprocal", np.array([0.1]), np.array([1.0]), np.zeros(1), 4)
    assert not np.isfinite(error).any()


@pytest.mark.parametrize("name", ["log", "sqrt"])
def test_a_huge_interval_keeps_its_remainder(name):
    """The square of its width overflows, which must not make the interpolant look exact."""
    centre = np.array([1.0, 1e160])
    remainder = interpolation_error(RULES[name].regularity(centre, 0.999 * centre), 0.999 * centre)
    assert remainder[1] >= remainder[0] > 0
