"""The presolve keeps every feasible point, and finds the balances that products hide."""

from fractions import Fraction

import numpy as np
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock

from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import GraphBuilder
from idaes_tnn.search.points import Completer
from idaes_tnn.search.presolve import reduce
from idaes_tnn.search.presolve.invariants import invariants
from idaes_tnn.search.presolve.system import exact, range_of
from idaes_tnn.solvers import presolving
from idaes_tnn.solvers.problem import read_model
from idaes_tnn.solvers.reader import read

SAMPLES = 24


@pytest.fixture
def always(monkeypatch):
    """Presolve models of any size, whatever it gains."""
    monkeypatch.setattr(presolving, "_FEW_TERMS", 0)
    monkeypatch.setattr(presolving, "_WORTH", 1e9)


def reduced(m):
    split = read_model(m)
    reading = read(split.networks, split.constraints, split.objective, 1e-8)
    problem = reading.problem
    return reading, reduce(
        reading.factoring, problem.objective, reading.networks, len(problem.lower)
    )


def solve(m, **options):
    return pyo.SolverFactory("tnn_global").solve(m, options={"threads": 1} | options)


class Program:
    """Random algebra, with the values of every variable at some feasible points."""

    def __init__(self, seed, steps, free=3):
        self.rng, self.m, self.values = np.random.default_rng(seed), pyo.ConcreteModel(), {}
        self.m.x, self.m.rows = pyo.VarList(), pyo.ConstraintList()
        for _ in range(free):
            self.free(*[(0.5, 2), (0, 1), (-2, -0.5), (-1, 1), (1, 3)][self.rng.integers(5)])
        kinds = [self.alias, self.product, self.ratio, self.function, self.fractions, self.phases]
        for _ in range(steps):
            kinds[self.rng.integers(len(kinds))]()
        terms = (self.rng.normal() * self.pick()[0] for _ in range(3))
        self.m.goal = pyo.Objective(expr=sum(terms) + self.pick()[0] * self.pick()[0])

    def free(self, low, high):
        values = np.clip(self.rng.uniform(1.2 * low - 0.2 * high, high, SAMPLES), low, high)
        return self.new(values, (low, high))

    def new(self, values, bounds=None):
        """Its bounds may touch the samples, so that they are real constraints."""
        var, room = self.m.x.add(), self.rng.choice([0.0, 0.5, 10])
        var.bounds = bounds or (values.min() - room - 1e-9, values.max() + room + 1e-9)
        self.values[id(var)] = var, values
        return var, values

    def pick(self, ok=lambda values: True):
        fit = [pair for pair in self.values.values() if ok(pair[1]) and abs(pair[1]).max() < 30]
        return fit[self.rng.integers(len(fit))] if fit else self.free(0.5, 2)

    def alias(self):
        (x, a), (y, b) = self.pick(), self.pick()
        c, d, e = self.rng.choice([-2, 0.1, 1]), self.rng.choice([0, 0, 0.3]), self.rng.integers(2)
        for _ in range(self.rng.integers(1, 3)):
            self.m.rows.add(3 * self.new(c * a + d + e * b)[0] == 3 * (c * x + d + int(e) * y))

    def product(self):
        (x, a), (y, b), (z, c) = self.pick(), self.pick(), self.pick()
        self.m.rows.add(self.new(2 * a * b)[0] == 2 * x * y)
        self.m.rows.add(self.new(a * (b * c + b**2))[0] == x * (y * z + y**2))
        self.m.rows.add(x * y - z <= (a * b - c).max() + 1e-9)

    def ratio(self):
        (x, a), (y, b) = self.pick(), self.pick(lambda values: abs(values).min() > 0.2)
        v = self.new(a / b)[0]
        self.m.rows.add(v * y == x if self.rng.random() < 0.7 else v == x / y)

    def function(self):
        (x, a), (y, b), (z, c) = *(self.pick(lambda v: v.min() > 0.1) for _ in "xy"), self.pick()
        expression, values = [
            (pyo.log(3 * x * y) * z - z * pyo.log(x / 2), c * np.log(6 * b)),
            (pyo.sqrt((z - x) ** 2 + 1e-6), np.sqrt((c - a) ** 2 + 1e-6)),
            (abs(z) + abs(x), abs(c) + a),
            (pyo.exp(-x) * y, np.exp(-a) * b),
        ][self.rng.integers(4)]
        self.m.rows.add(self.new(values)[0] == expression)

    def stream(self):
        """A total flow and its parts, some of which may be 0 at some points."""
        parts = [
            self.pick(lambda values: values.min() >= 0) for _ in range(self.rng.integers(2, 4))
        ]
        total = self.new(sum(values for _, values in parts))
        self.m.rows.add(total[0] == sum(var for var, _ in parts))
        return total, parts

    def shares(self, parts, total):
        safe = np.where(total > 0, total, 1)
        return [self.new(np.where(total > 0, f / safe, 1 / len(parts)), (0, 1.001)) for f in parts]

    def fractions(self):
        (flow, total), parts = self.stream()
        shares, (t, heat) = self.shares([f for _, f in parts], total), self.pick()
        for (var, _), (share, _) in zip(parts, shares):
            self.m.rows.add(var == share * flow)
        if self.rng.random() < 0.5:
            self.m.rows.add(sum(share for share, _ in shares) == 1)
        weights = self.rng.uniform(1, 2, len(parts)).tolist()
        duty = self.new(sum(w * f for w, (_, f) in zip(weights, parts)) * heat)[0]
        self.m.rows.add(duty == flow * sum(w * y * t for w, (y, _) in zip(weights, shares)))

    def phases(self):
        """As IDAES writes a flash, with only the difference of the fractions' sums stated."""
        (flow, _), parts = self.stream()
        split = [self.rng.uniform(0, 1, SAMPLES).round(1) for _ in parts]
        sides = []
        for kept in split, [1 - s for s in split]:
            flows = [s * f for s, (_, f) in zip(kept, parts)]
            phase = self.new(sum(flows), (0, 100))
            sides.append((phase[0], [var for var, _ in self.shares(flows, phase[1])]))
        (v, ys), (w, xs) = sides
        self.m.rows.add(v + w == flow)
        self.m.rows.add(sum(ys) == sum(xs))
        for (var, _), y, x in zip(parts, ys, xs):
            self.m.rows.add(var == v * y + w * x)


@pytest.mark.parametrize("seed", range(60))
def test_every_feasible_point_is_kept_with_its_objective(seed):
    program = Program(seed, steps=7)
    reading, reduction = reduced(program.m)
    points = np.zeros((SAMPLES, len(reading.problem.lower)))
    for column, var in reading.variables.items():
        points[:, column] = program.values[id(var)][1]
    points, violations = Completer(reading.problem).complete(points, solve=False)
    assert violations.max() < 1e-9
    images = np.array([reduction.image(point) for point in points])
    assert reduction.completer.complete(images, solve=False)[1].max() < 1e-7
    objectives = images[:, reduction.problem.objective], points[:, reading.problem.objective]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_the_optimum_is_that_of_the_search_without_it(seed, always):
    m, options = Program(seed, steps=3, free=2).m, {"abs_gap": 1e-3, "time_limit": 20}
    plain, ours = (solve(m.clone(), presolve=on, **options) for on in (False, True))
    pyo.assert_optimal_termination(ours)
    assert ours.problem.lower_bound <= plain.problem.upper_bound + 1e-6
    assert plain.problem.lower_bound <= ours.problem.upper_bound + 1e-6


def test_rows_that_agree_but_for_rounding_force_nothing(always):
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(bounds=(0, 1)), pyo.Var(bounds=(0, 5))
    m.one, m.other = pyo.Constraint(expr=m.x == 0.1 * m.y), pyo.Constraint(expr=10 * m.x == m.y)
    m.goal = pyo.Objective(expr=-m.x * m.y)
    assert solve(m).problem.lower_bound == pytest.approx(-2.5, rel=2e-4)


def test_it_divides_only_by_what_is_proved_nonzero(always):
    """The best point has no flow, and so any fraction."""
    m = pyo.ConcreteModel()
    m.flow, m.part, m.y = pyo.Var(bounds=(0, 2)), pyo.Var(bounds=(0, 2)), pyo.Var(bounds=(0, 1))
    m.fraction = pyo.Constraint(expr=m.part == m.flow * m.y)
    m.half = pyo.Constraint(expr=m.part == 0.5 * m.flow)
    m.goal = pyo.Objective(expr=m.flow - m.y)
    assert solve(m).problem.lower_bound == pytest.approx(-1, rel=2e-4)


def test_a_contradiction_is_left_for_the_search_to_prove(always):
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(bounds=(0, 1)), pyo.Var(bounds=(2, 3))
    m.same, m.goal = pyo.Constraint(expr=m.x == m.y), pyo.Objective(expr=m.x * m.y)
    assert reduced(m)[1] is None
    assert solve(m).solver.termination_condition == pyo.TerminationCondition.infeasible


def small(*bounds):
    m = pyo.ConcreteModel()
    m.x, m.rows = pyo.Var(range(len(bounds)), bounds=dict(enumerate(bounds))), pyo.ConstraintList()
    return m, *m.x.values()


def least(m, objective):
    m.goal = pyo.Objective(expr=objective)
    results = solve(m, time_limit=20)
    pyo.assert_optimal_termination(results)
    return pytest.approx(results.problem.lower_bound, rel=2e-4)


def test_products_that_agree_but_for_rounding_force_nothing(always):
    m, x, y, z = small((0, 1), (0, 1), (0, 1))
    m.rows.add((0.1 * x) * (3 * y * z) == (0.3 * x * y) * z)
    assert least(m, -x * y * z) == -1


def test_a_fraction_at_its_bound_but_for_rounding_keeps_its_flow(always):
    m, flow, y = small((0, 1), (0, 0.3))
    m.rows.add(y * flow == (0.1 + 0.2) * flow)
    assert least(m, -flow) == -1


def test_a_row_outlives_a_residue_of_unknown_size(always):
    m, x, y, z, w = small((None, None), (None, None), (0, 1), (0, 1))
    m.rows.add(x == 0.1 * y)
    m.rows.add(10 * x - y + z + w == 1)
    m.rows.add(y**2 <= 1)
    assert least(m, -z * w) == -0.25


@pytest.mark.parametrize("through_an_alias", [False, True])
def test_an_integer_at_its_limit_but_for_rounding_is_kept(through_an_alias, always):
    m, x, k, y = small((0, 100.3 if through_an_alias else 200), (0, 9), (1, 2))
    k.domain = pyo.Integers
    m.rows.add(x == 100 + 0.1 * k)
    m.rows.add(x <= 100.3)
    assert least(m, -k * y) == -6


def test_an_integer_is_not_fixed_at_a_fraction(always):
    m, k, x = small((0, 9), (0, 1))
    k.domain = pyo.Integers
    m.rows.add(2 * k == 1)
    m.goal = pyo.Objective(expr=k * x)
    assert solve(m).solver.termination_condition == pyo.TerminationCondition.infeasible


def test_a_function_is_never_written_in_its_own_result(always):
    m, y, z = small((0, 1), (0, 1))
    flow = y * pyo.exp(y)
    m.rows.add(flow + z * flow <= 1)
    assert least(m, -flow * z**2 - flow * pyo.sin(z)) == -(1 + np.sin(1)) / 2


def test_a_chain_from_a_given_start_is_not_computed_exactly(always):
    m, *x = small(*[(0, 1)] * 40)
    m.rows.add(x[0] == (value := 0.1))
    for before, after in zip(x, x[1:]):
        m.rows.add(after == before + 0.1 * before * (1 - before))
        value += 0.1 * value * (1 - value)
    assert least(m, x[-1]) == value


def test_a_tiny_factor_of_an_unbounded_one_is_unbounded():
    ranges = {0: exact(0, 1e-200), 1: exact(0, 1e-200), 2: exact(0, np.inf)}
    assert range_of({((0, 1), (1, 1), (2, 1)): Fraction(1)}, ranges) == (0, np.inf)


def test_a_checkpoint_is_refused_if_only_a_dropped_row_differs(tmp_path, always):
    m, x, y, z = small((-1, 1), (-1, 2), (None, None))
    m.rows.add(z == 2 * x + y)
    m.goal = pyo.Objective(expr=x * y)
    solve(m, checkpoint=tmp_path / "search.npz")
    m.rows[1] = z == 3 * x + y
    with pytest.raises(ValueError, match="another problem"):
        solve(m, checkpoint=tmp_path / "search.npz")


def test_it_gives_up_where_its_work_grows_as_the_square(monkeypatch):
    """Each alias rewrites the whole objective."""
    monkeypatch.setattr("idaes_tnn.search.presolve.reduction._LEAST_WORK", 0)
    monkeypatch.setattr("idaes_tnn.search.presolve.reduction._WORK", 10)
    for count in 5, 200:
        m, *x = small(*[(0, 10)] * count)
        for before, after in zip(x, x[1:]):
            m.rows.add(after == 0.999 * before + 0.01)
        m.goal = pyo.Objective(expr=sum(x))
        assert (reduced(m)[1] is None) == (count == 200)


def test_a_start_at_a_pole_has_a_finite_image():
    m, x, y = small((0, 1), (0, 1))
    m.goal = pyo.Objective(expr=x * y + 1 / x - pyo.log(y))
    reading, reduction = reduced(m)
    assert np.isfinite(reduction.image(np.zeros(len(reading.problem.lower)))).all()


def test_ctrl_c_in_the_presolve_ends_the_solve_as_in_the_search(always, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(presolving, "reduce", interrupted)
    ended = solve(Program(0, steps=2).m).solver.termination_condition
    assert ended == pyo.TerminationCondition.userInterrupt


def conserving():
    """Its first two outputs sum, with weights, to its first input."""
    b = GraphBuilder(2)
    bent = b.elementwise("sin", b.affine(b.input, [[1.0, 2.0], [2.0, -1.0]]))
    y = b.add(
        b.affine(bent, [[2, 0], [-1, 0], [0, 1]]), b.affine(b.input, [[1, 0], [0, 0], [0, 0]])
    )
    return TransformerSurrogate(b.build(y), [*"ab"], [*"xyz"], dict.fromkeys("ab", (0, 1)))


def test_a_networks_balances_are_found():
    (weights,) = invariants(conserving().graph, np.zeros(2), np.ones(2))
    assert weights in [(1, 2, 0), (0.5, 1, 0)]


@pytest.mark.parametrize(("factor", "left"), [(1, 1), (0.5, 2)])
def test_blocks_on_the_same_inputs_are_one(factor, left, always):
    m, network = pyo.ConcreteModel(), conserving()
    m.b = SurrogateBlock([0, 1])
    for block in m.b.values():
        block.build_model(network)
    m.same = pyo.Constraint(
        [*"ab"], rule=lambda m, k: m.b[0].inputs[k] == factor * m.b[1].inputs[k]
    )
    m.goal = pyo.Objective(expr=m.b[0].outputs["z"] * (2 + m.b[1].outputs["z"]))
    assert len(reduced(m)[1].problem.networks) == left
    plain, ours = (solve(m, presolve=on).problem for on in (False, True))
    assert ours.lower_bound == pytest.approx(plain.lower_bound, rel=3e-4)


def test_a_checkpoint_resumes_whether_or_not_it_was_presolved(tmp_path, always):
    m = Program(2, steps=3, free=2).m
    for on in False, True:
        path = tmp_path / f"{on}.npz"
        first = solve(m, presolve=on, checkpoint=path, rel_gap=0.1)
        again = solve(m, checkpoint=path, rel_gap=0.1)
        assert again.solver.nodes == first.solver.nodes
        assert again.problem.upper_bound == first.problem.upper_bound
    with pytest.raises(ValueError, match="presolve"):
        solve(m, presolve=False, checkpoint=path)
