"""No interval rule, envelope, propagation step or LP bound may lose a feasible point."""

from fractions import Fraction

import numpy as np
import pyomo.environ as pyo
import pytest
from graphs import make
from scipy.optimize import linprog

from idaes_tnn.bounds import Bounder
from idaes_tnn.bounds.basis import basis
from idaes_tnn.graph import evaluate
from idaes_tnn.maths.functions import INTRINSICS
from idaes_tnn.maths.intervals import divide, multiply
from idaes_tnn.maths.powers import Power
from idaes_tnn.search.factoring import Factoring
from idaes_tnn.search.lp import LinearRows, LinearSolver, _ScaledLP
from idaes_tnn.search.points import Completer
from idaes_tnn.search.problem import NetworkConstraint, Terms
from idaes_tnn.search.propagation import Propagator
from idaes_tnn.search.relaxation import Relaxer, _economiser, function_rows, product_rows
from idaes_tnn.search.simplex import COMPILER, NEAR
from idaes_tnn.solvers.reader import read

EVERY = {**INTRINSICS, **{f"x^{p}": Power(float(p)) for p in (2, 3, 4, -1, -2, -3, 1.5, -0.7, 0.3)}}
N = 1500


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(params=["HiGHS", "compiled"])
def engine(request, monkeypatch):
    """Either solver proposes the multipliers, whatever the process has compiled so far."""
    monkeypatch.setattr(COMPILER, "is_ready", lambda deadline: request.param == "compiled")
    return request.param


def intervals(rng, domain=(-np.inf, np.inf)):
    """Wide, thin, flat, zero-ended and unbounded intervals, and a point in each as long doubles."""
    centre = rng.normal(size=N) * 10.0 ** rng.integers(-3, 3, N)
    radius = 10.0 ** rng.uniform(-12, 2, N) * (rng.random(N) > 0.05)
    ends = np.array([centre - radius, centre + radius])
    ends[rng.random((2, N)) < 0.08] = 0.0
    ends[:, 100:] = abs(ends[:, 100:]) if domain[0] == 0 else ends[:, 100:]
    low, high = np.clip(np.sort(ends, axis=0), *domain)
    x = np.clip(low + (high - low) * rng.uniform(-0.2, 1.2, N), low, high).astype(np.longdouble)
    low[rng.random(N) < 0.05], high[rng.random(N) < 0.05] = domain
    return low, high, x


def assert_rows_hold(rows, x, rounding):
    activity, size = np.zeros((2, len(rows.lower)), np.longdouble)
    np.add.at(activity, rows.row, rows.value * x[rows.column])
    np.add.at(size, rows.row, abs(rows.value * x[rows.column]))
    assert not (activity < rows.lower - rounding * (size + abs(rows.lower))).any()
    assert not (activity > rows.upper + rounding * (size + abs(rows.upper))).any()
    assert (np.isfinite(rows.lower) | np.isfinite(rows.upper)).mean() > 0.5


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("least", [-np.inf, 1e-9], ids=["any", "positive"])
def test_function_rules_hold_every_point(name, least):
    function, rng = EVERY[name], np.random.default_rng(0)
    low, high, x = (np.maximum(end, least) for end in intervals(rng, function.domain))
    y = function.value(x)
    y[~(abs(y) < 1e290)] = np.nan
    least, most = function.range(low, high)
    assert not ((y < least) | (y > most)).any()

    slack = abs(y).astype(float) * 10.0 ** rng.uniform(-15, 1, (2, N)) + 1e-290
    least, most = function.preimage(
        (low, high), (y.astype(float) - slack[0], y.astype(float) + slack[1])
    )
    assert not (((x < least) | (x > most)) & np.isfinite(y)).any()

    terms = Terms(function, N + np.arange(N), np.arange(N))
    rows = function_rows(terms, low, high, x[None].astype(float))
    assert_rows_hold(rows, np.concatenate([x, y]), 0.0)


def test_product_rules_hold_every_point():
    rng = np.random.default_rng(1)
    (*a, x), (*b, y) = intervals(rng), intervals(rng)
    low, high = multiply(a, b)
    assert ((low <= x * y) & (x * y <= high)).all()
    near = np.nextafter((x * y).astype(float), np.array([[-np.inf], [np.inf]]))
    for product in (low, high), near:
        least, most = divide(product, b)
        assert ((least <= x) & (x <= most)).all()
    products = np.arange(3 * N).reshape(3, N)
    rows = product_rows(products, np.r_[low, a[0], b[0]], np.r_[high, a[1], b[1]])
    assert_rows_hold(rows, np.concatenate([x * y, x, y]), 2.0**-53)


def random_lp(rng, scaled):
    """Rows that a known point satisfies in exact arithmetic, many of them only just."""
    units = 10.0 ** (rng.integers(-8, 9, 5) * scaled)
    x = (rng.normal(size=5) + scaled * rng.choice([0, 1e6], 5)) * units
    matrix = rng.normal(size=(7, 5)) / units * 10.0 ** (rng.integers(-12, 3, (7, 5)) * scaled)
    exact = np.array([float(sum(Fraction(a) * Fraction(b) for a, b in zip(r, x))) for r in matrix])
    room = rng.choice([0, 1, 1, np.inf], (2, 7)) * rng.random((2, 7))
    low, high = np.nextafter(exact - room[0], -np.inf), np.nextafter(exact + room[1], np.inf)
    rows = LinearRows.dense(np.tile(np.arange(5), (7, 1)), matrix, low, high)
    return matrix, rows, x - units * rng.random(5), x + units * rng.random(5), x


def test_lp_keeps_a_feasible_point_however_it_is_scaled(engine):
    rng, solver = np.random.default_rng(2), LinearSolver()
    for _ in range(300):
        _, rows, lower, upper, x = random_lp(rng, True)
        upper[0] = x[0]
        found = solver.minimise(0, rows, lower, upper)
        assert -np.inf < found.bound <= x[0]
        assert ((found.lower <= x) & (x <= found.upper)).all()
        columns, signs = np.arange(10) // 2, (-1.0) ** np.arange(10)
        assert (solver.extremes(columns, signs, np.inf)[0] <= signs * x[columns]).all()


def test_lp_bound_holds_for_any_multipliers():
    rng = np.random.default_rng(3)
    for _ in range(200):
        _, rows, lower, upper, x = random_lp(rng, True)
        duals = rng.normal(size=7) * 10.0 ** rng.integers(-3, 9)
        found = _ScaledLP(rows, lower, upper).solution(0, np.eye(5)[0], np.zeros(5), duals)
        assert found.bound <= x[0]
        assert ((found.lower <= x) & (x <= found.upper)).all()


def test_lp_is_as_tight_as_scipy_and_proves_the_same_infeasibility(engine):
    rng, solver, infeasible = np.random.default_rng(4), LinearSolver(), 0
    for _ in range(80):
        matrix, rows, lower, upper, _ = random_lp(rng, False)
        shift = 0.3 * rng.normal(size=5)
        lower, upper = lower + shift, upper + shift
        limits = np.r_[rows.upper, -rows.lower].clip(max=1e6)
        peer = linprog(np.eye(5)[0], np.r_[matrix, -matrix], limits, bounds=np.c_[lower, upper])
        infeasible += not peer.success
        expected = peer.fun if peer.success else np.inf
        assert solver.minimise(0, rows, lower, upper).bound == pytest.approx(expected, abs=1e-7)
    assert 10 < infeasible < 70


def test_each_end_is_scipys_from_any_basis_with_dependent_equalities(engine):
    rng, solver = np.random.default_rng(7), LinearSolver()
    for _ in range(6):
        matrix = rng.integers(-3, 4, (30, 12)) * (rng.random((30, 12)) < 0.4) * 1.0
        matrix[4] = matrix[0] - 2 * matrix[1]
        x, room = rng.integers(-3, 4, 12) / 4, rng.choice([0.25, 2, 9], (2, 30))
        room[:, :5] = 0
        low, high = matrix @ x - room[0], matrix @ x + room[1]
        rows = LinearRows.dense(np.tile(np.arange(12), (30, 1)), matrix, low, high)
        sides = rng.integers(-1, 2, 42).astype(np.int8)
        found = solver.minimise(0, rows, -np.ones(12), np.ones(12), basis=sides)
        assert solver.is_warm == (engine == "compiled")
        columns, signs = np.arange(24) // 2, (-1.0) ** np.arange(24)
        limits = {"A_ub": np.r_[matrix, -matrix], "b_ub": np.r_[high, -low], "bounds": (-1, 1)}
        peer = np.array([linprog(s * np.eye(12)[c], **limits).fun for c, s in zip(columns, signs)])
        assert found.bound == pytest.approx(peer[0], abs=1e-7)
        bounds, rigorous = solver.extremes(columns, signs, np.inf)
        moved = peer > NEAR - 1
        assert moved.sum() > 5 and rigorous.all() and (bounds <= peer + 1e-9).all()
        assert bounds[moved] == pytest.approx(peer[moved], abs=1e-3)


@pytest.mark.parametrize("exponents", [basis((1, 1, 1), 5), basis((1, 2), 6)], ids=["3", "2"])
def test_economising_keeps_a_polynomials_values(exponents):
    rng, exponents = np.random.default_rng(8), exponents.exponents
    coefficients, t = rng.normal(size=len(exponents)), rng.uniform(-1, 1, (9, 1, len(exponents.T)))
    higher = exponents.sum(axis=1, keepdims=True) > 2
    terms = np.where(higher, np.cos(exponents * np.arccos(t)), t**exponents).prod(axis=2)
    economised = _economiser(exponents.tobytes(), len(exponents)) @ coefficients
    assert terms @ economised == pytest.approx(
        (t**exponents).prod(axis=2) @ coefficients, abs=1e-12
    )


def assert_point_survives(problem, point, lower, upper, enclosures=()):
    slack = 1e-11 * (1 + abs(point))  # the point itself is rounded
    assert Propagator(problem).tighten(lower, upper, 10)
    relaxer = Relaxer(problem)
    found = relaxer.solve(relaxer.build(lower, upper, enclosures, point[None]))
    assert found.bound <= (point + slack)[problem.objective]
    assert ((found.lower <= point + slack) & (point - slack <= found.upper)).all()


@pytest.mark.parametrize(
    "name",
    [
        "exp",
        "log",
        "log10",
        "sqrt",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "acosh",
        "atanh",
    ],
)
def test_a_model_is_read_as_pyomo_evaluates_it_and_its_points_survive(name):
    rng = np.random.default_rng(5)
    m = pyo.ConcreteModel()
    m.x, m.y, m.z = (pyo.Var(bounds=(0.1, 0.9)) for _ in range(3))
    m.p, m.held = pyo.Param(initialize=0.3, mutable=True), pyo.Var(initialize=2.0)
    m.held.fix()
    m.e = pyo.Expression(expr=getattr(pyo, name)(m.x * m.y + int(name == "acosh")))
    m.goal = pyo.Objective(
        expr=m.e / (m.z + m.p) ** m.held
        - 3 * abs(m.e - m.z) * pyo.units.m
        + m.x**m.y * 2**m.z / pyo.exp(m.p)
        + pyo.Expr_if(m.p >= 0, -((1 - 2 * m.x) ** 3), m.y)
    )
    reading = read([], [], m.goal, 1e-8)
    problem, free = reading.problem, list(reading.variables)
    points, _ = Completer(problem).complete(rng.random((6, len(problem.lower))))
    for point in points:
        for column, var in reading.variables.items():
            var.value = point[column]
        assert point[problem.objective] == pytest.approx(pyo.value(m.goal), rel=1e-11)
        lower, upper = problem.lower.copy(), problem.upper.copy()
        radius = 10.0 ** rng.uniform(-4, 0, (2, 3))
        lower[free], upper[free] = np.clip(point[free] + [[-1], [1]] * radius, 0.1, 0.9)
        upper[problem.objective] = point[problem.objective] + 1e-10
        assert_point_survives(problem, point, lower, upper)


@pytest.mark.parametrize("name", ["multiply", "attention", "relu_encoder"])
@pytest.mark.parametrize("inputs", [(0, 1, 2), (0, 1, 0)])
def test_network_rows_hold_the_networks_points(name, inputs, engine):
    rng, (graph, _) = np.random.default_rng(6), make(name)
    factoring = Factoring()
    x = np.array([factoring.variable(-1, 1, False) for _ in range(3)])[list(inputs)]
    y = np.array([factoring.variable(-np.inf, np.inf, False) for _ in range(graph.n_outputs)])
    goal = factoring.column({y[0]: Fraction(1), y[-1]: Fraction(-1, 3)})
    problem = factoring.build(goal, [NetworkConstraint("net", graph, x, y)])
    bounder, completer = Bounder(problem.networks[0].graph), Completer(problem)
    for radius in 0.3, 0.05, 1e-3, 1e-9:
        lower, upper = problem.lower.copy(), problem.upper.copy()
        lower[:3] = rng.uniform(-0.5, 0.3, 3)
        upper[:3] = lower[:3] + radius * np.array([1, radius > 1e-2, 1])
        (enclosure,) = bounder.enclose(lower[None, x], upper[None, x])
        guesses = np.zeros((12, len(lower)))
        guesses[:, :3] = lower[:3] + (upper - lower)[:3] * rng.uniform(-1, 2, (12, 3)).clip(0, 1)
        for point in completer.complete(guesses)[0]:
            assert point[y] == pytest.approx(evaluate(graph, [point[x]])[0], abs=1e-12)
            low, high = lower.copy(), upper.copy()
            low[problem.networks[0].outputs] = enclosure.lower
            high[problem.networks[0].outputs] = enclosure.upper
            high[goal] = point[goal] + 1e-12
            assert_point_survives(problem, point, low, high, [enclosure])
