"""The Lagrangian and its expansion against rational arithmetic, at hostile scales."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.sparse import csr_array

from idaes_tnn.bounds import Bounder
from idaes_tnn.graph import GraphBuilder
from idaes_tnn.maths.powers import Power
from idaes_tnn.search.lagrangian import Lagrangian
from idaes_tnn.search.problem import NetworkConstraint, Problem, Terms
from idaes_tnn.search.relaxation import Relaxer

exactly = np.vectorize(Fraction, otypes=[object])
A, B, Y, Z, W, R, P, Q, SPARE, GOAL = range(10)


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def quadratic(rng, units, size):
    """A graph whose remainder is only rounding, and its exact value."""
    first, second = rng.normal(size=(3, len(units))) / units, size * rng.normal(size=(1, 3))
    b = GraphBuilder(len(units))
    graph = b.build(b.affine(b.elementwise("square", b.affine(b.input, first, 0.5)), second))
    return graph, lambda x: ((x @ exactly(first).T + Fraction(1, 2)) ** 2 @ exactly(second).T)[:, 0]


def outward(values):
    return np.nextafter(values.astype(float), [[-np.inf], [np.inf]])


def hostile(rng):
    """A problem, and exact points of it. ``a`` feeds two inputs, and so does ``b``."""
    units, size = 10.0 ** rng.integers(-25, 25, 2), 10.0 ** rng.integers(-25, 25)
    widths = rng.choice([0, 1e-15, 2e-9, 3e-9, 1e-6, 1e-3, 0.3], 2)
    ends = (1 + rng.random(2) + [[0], [1]] * widths) * units
    x = np.zeros((9, 10), object)
    x[:, [A, B]] = exactly(
        [[a, b] for a in np.linspace(*ends[:, 0], 3) for b in np.linspace(*ends[:, 1], 3)]
    )
    networks = []
    for inputs, output in ([A, B, A], Y), ([B, B], Z):
        graph, value = quadratic(rng, units[inputs], size)
        networks.append(NetworkConstraint("", graph, np.array(inputs), np.array([output])))
        x[:, output] = value(x[:, inputs])
    matrix = np.zeros((3, 10))
    matrix[0, [A, B, W]] = *(rng.random(2) / units), -1.0
    x[:, W] = x @ exactly(matrix[0])
    x[:, R] = 1 / x[:, W]
    x[:, P], x[:, Q], x[:, SPARE] = x[:, R] * x[:, Y], x[:, Z] * x[:, A], Fraction(size)
    matrix[1:, [Y, Z, P, Q, SPARE]] = rng.normal(size=(2, 5)) / [1, 1, 1, units[0], 1]
    matrix[2, SPARE] *= rng.integers(2)
    matrix[1, GOAL] = -1.0
    x[:, GOAL] = x @ exactly(matrix[1])
    levels = x @ exactly(matrix[2])
    limit = math.nextafter(float(np.sort(levels)[rng.integers(9)]), math.inf)
    lower, upper = outward(np.array([x.min(axis=0), x.max(axis=0)]))
    lower[[A, B]], upper[[A, B]] = ends
    problem = Problem(
        *(lower, upper, *np.zeros((2, 10), bool), csr_array(matrix)),
        *(np.array([0, 0, -np.inf]), np.array([0, 0, limit]), np.array([[P, Q], [R, Z], [Y, A]])),
        *((Terms(Power(-1.0), np.array([R]), np.array([W])),), tuple(networks), GOAL),
    )
    return problem, x[levels <= Fraction(limit)]


def relaxed(problem):
    box = problem.lower, problem.upper
    enclosures = [
        Bounder(n.graph).enclose(*(end[n.inputs] for end in box), order=3)[0]
        for n in problem.networks
    ]
    relaxer = Relaxer(problem)
    lp = relaxer.build(*box, enclosures, np.empty((0, len(problem.lower))))
    return lp, relaxer.solve(lp), enclosures


def test_a_point_just_below_the_cutoff_is_kept():
    rng, tight = np.random.default_rng(0), 0
    for _ in range(40):
        problem, points = hostile(rng)
        best = points[points[:, GOAL].argmin()]
        cutoff = math.nextafter(float(best[GOAL]), math.inf)
        lp, solution, enclosures = relaxed(problem)
        assert solution.bound <= best[GOAL]
        duals = np.zeros(len(lp.rows.lower)) if solution.duals is None else solution.duals
        for k in range(2):
            if found := Lagrangian(problem, k).minimise(lp, duals, enclosures, cutoff, cutoff):
                assert found.bound <= best[GOAL]
                inputs = best[found.columns]
                assert (found.lower <= inputs).all() and (inputs <= found.upper).all()
                tight += cutoff - found.bound < 1e-9 * abs(cutoff)
    assert tight > 10


def test_a_price_that_underflows_still_counts_on_a_huge_column():
    """``goal >= 1e-30 * (y + 1e-300 * spare)``, priced through the row that gives the bracket."""
    b = GraphBuilder(1)
    network = NetworkConstraint(
        "", b.build(b.elementwise("square", b.input)), *np.array([[0], [1]])
    )
    box = np.array([[1, 1, -1e300, -1, -1e-30], [2, 4, 0, 4, 1e-29]])
    matrix = csr_array([[0, -1, -1e-300, 1, 0], [0, 0, 0, -1e-30, 1]])
    rows = matrix, np.zeros(2), np.full(2, np.inf), np.empty((3, 0), int)
    problem = Problem(*box, *np.zeros((2, 5), bool), *rows, (), (network,), 4)
    lp, _, enclosures = relaxed(problem)
    duals = np.r_[np.zeros(len(lp.rows.lower) - 2), 1e-30, 1.0]
    found = Lagrangian(problem, 0).minimise(lp, duals, enclosures, 1e-29, 1e-29)
    assert found is None or found.bound <= 1e-45
