"""No bound on a polynomial, and no shaving of its box, may lose a point."""

from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import minimize

from idaes_tnn.bounds.basis import basis
from idaes_tnn.bounds.monomials import cubic_covers, monomials, quadratic_below
from idaes_tnn.bounds.semidefinite import certify, shave
from idaes_tnn.bounds.subdivision import minimise

SHAPES = [(1, 9), (2, 6), (3, 4), (4, 2), (5, 3)]  # variables, and order


def random_polynomials(rng, count, variables, order):
    """Dense or sparse, with high terms from negligible to dominant."""
    exponents = basis((1,) * variables, order).exponents
    decay = rng.choice([0.05, 0.3, 1.0]) ** exponents.sum(axis=1)
    present = rng.random((count, len(decay))) < rng.choice([0.2, 1.0])
    return exponents, rng.normal(size=present.shape) * decay * present


def points(rng, variables, count=400):
    """Many are on faces and vertices."""
    return rng.uniform(-1.4, 1.4, (count, variables)).clip(-1, 1)


def values(polynomials, exponents, t):
    return (t[:, None].astype(np.longdouble) ** exponents).prod(axis=2) @ polynomials.T


@pytest.mark.parametrize("variables, order", SHAPES)
def test_the_quadratic_lies_below(variables, order):
    rng, form = np.random.default_rng(0), np.empty((variables + 1,) * 2)
    for _ in range(20):
        exponents, (polynomial,) = random_polynomials(rng, 1, variables, order)
        quadratic_below(polynomial, monomials(exponents), form)
        z = np.c_[t := points(rng, variables), np.ones(len(t))]
        assert (((z @ form) * z).sum(axis=1) <= values(polynomial, exponents, t) + 1e-13).all()


@pytest.mark.parametrize("spoil", [0.0, 0.3])
def test_cubic_terms_lie_within_their_covers_whatever_lapack_returns(spoil, monkeypatch):
    rng, eigh = np.random.default_rng(1), np.linalg.eigh
    monkeypatch.setattr(
        np.linalg, "eigh", lambda a: [x * rng.uniform(1 - spoil, 1, x.shape) for x in eigh(a)]
    )
    for variables in 1, 2, 3, 6:
        exponents, polynomials = random_polynomials(rng, 8, variables, 3)
        polynomials *= exponents.sum(axis=1) == 3
        covers, t = cubic_covers(polynomials, monomials(exponents)), points(rng, variables)
        most = np.einsum("pi,pj,fijk,pk->pf", abs(t), t, covers.astype(np.longdouble), t)
        assert (abs(values(polynomials, exponents, t)) <= most).all()


def test_a_certificate_and_its_shaving_hold_for_any_squares():
    rng, shaved = np.random.default_rng(2), 0
    for _ in range(300):
        n = rng.integers(1, 5)
        lower = np.tril(rng.normal(size=(n + 1, n + 1))) * 10.0 ** rng.integers(-9, 2, n + 1)
        form = lower @ lower.T - np.diag(rng.random(n + 1)) * rng.choice([0, 1])
        form += rng.normal(size=form.shape) * rng.choice([0, 0.01])
        bound, bulges = certify(form, lower)
        z = np.c_[t := points(rng, n), np.ones(len(t))].astype(np.longdouble)
        excess = ((z @ lower[:, :-1]) ** 2).sum(axis=1) + (1 - z[:, :-1] ** 2) @ bulges
        assert (((z @ form) * z).sum(axis=1) >= bound + excess).all()
        room = float(np.quantile(excess, 0.05))
        least, most, _ = shave(lower, bulges, room)
        assert ((least <= t) & (t <= most))[excess <= room].all()
        shaved += (most - least < 2).any()
    assert shaved > 100


@pytest.mark.parametrize("variables, order", SHAPES)
def test_subdivision_keeps_every_feasible_point_below_the_cutoff(variables, order):
    rng, shrunk = np.random.default_rng(3), 0
    for _ in range(40):
        exponents, polynomials = random_polynomials(rng, rng.integers(1, 5), variables, order)
        errors = rng.normal(size=(len(polynomials), 2)) * rng.choice([0, 1e-3, 0.03])
        units = 10.0 ** rng.integers(-8, 9, (len(polynomials), 1))
        polynomials, errors, t = polynomials * units, errors * units, points(rng, variables)
        noise = points(rng, 2) @ errors.T
        polynomials[1:, 0] -= np.quantile(values(polynomials, exponents, t) + noise, 0.8, 0)[1:]
        polynomials[1:, 0] -= 1e-9 * units[1:, 0]
        found = values(polynomials, exponents, t) + noise
        feasible = (found[:, 1:] <= 0).all(axis=1)
        t, objective = t[feasible], found[feasible, 0]
        cutoff = np.quantile(objective, rng.choice([0, 0.02, 0.3])) + 1e-9 * units[0, 0]
        target = cutoff - rng.choice([0, 0.01]) * units[0, 0]
        budget = int(rng.choice([1, 5, 200]))
        result = minimise(polynomials, errors, monomials(exponents), cutoff, target, budget)
        assert -np.inf < result.bound <= objective.min() and result.nodes <= budget
        assert ((result.lower <= t) & (t <= result.upper))[objective < cutoff].all()
        shrunk += (result.upper - result.lower).prod() < 0.5 * 2**variables
    assert shrunk > 10


def test_a_bound_allows_for_rounding():
    """The least value is at a vertex, and the cutoff is the float just above it."""
    rng = np.random.default_rng(4)
    for _ in range(100):
        exponents, polynomials = random_polynomials(rng, 1, 3, 3)
        polynomials = abs(polynomials) * -((-1.0) ** exponents.sum(axis=1))
        polynomials[0, 0] = abs(polynomials[0, 1:]).sum() * rng.choice([1, 1e9])
        least = Fraction(polynomials[0, 0]) - sum(map(Fraction, abs(polynomials[0, 1:])))
        cutoff = np.nextafter(float(least), np.inf)
        result = minimise(polynomials, np.zeros((1, 1)), monomials(exponents), cutoff, cutoff, 60)
        assert Fraction(result.bound) <= least and (result.lower == -1).all()


def test_it_closes_on_slsqp_s_optimum_of_a_constrained_cubic_in_ten_variables():
    rng, exponents = np.random.default_rng(5), basis((1,) * 10, 3).exponents
    degree, table = exponents.sum(axis=1), monomials(exponents)
    polynomials = rng.normal(size=(3, len(degree))) * np.array([0, 1, 0.05, 0.01])[degree]
    polynomials[0, (degree == 2) & (exponents.max(axis=1) == 2)] += 1
    polynomials[1:, 0] = 1.0

    def at(t):
        return polynomials @ (t**exponents).prod(axis=1)

    limits = {"type": "ineq", "fun": lambda t: -at(t)[1:]}
    peer = minimize(lambda t: at(t)[0], np.zeros(10), bounds=[(-1, 1)] * 10, constraints=limits)
    cutoff = peer.fun + 1e-4
    result = minimise(polynomials, np.zeros((3, 1)), table, cutoff, cutoff, 500)
    assert peer.fun - 1e-3 < result.bound <= peer.fun and at(peer.x)[1:].max() > -1e-6
    assert (result.upper - result.lower).max() < 0.1


def test_it_proves_that_constraints_conflict():
    exponents = basis((1, 1), 2).exponents  # 1, x, y, x**2, x y, y**2
    inside, beyond = [-0.25, 0, 0, 1, 0, 1], [0.75, -1, -1, 0, 0, 0]
    polynomials = np.array([[0, 1, 0, 0, 0, 0], inside, beyond])
    assert minimise(polynomials, np.zeros((3, 1)), monomials(exponents), 9, 9, 20).bound == 9
