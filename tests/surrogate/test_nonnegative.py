"""``conserve`` closes its balances and keeps flows non-negative, both at once."""

import io

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from scipy.linalg import null_space
from scipy.optimize import linprog

from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import GraphBuilder, evaluate
from idaes_tnn.physics.methanol_properties import ELEMENTS
from idaes_tnn.physics.reactor import COMPONENTS
from idaes_tnn.surrogate.elimination import limits
from idaes_tnn.surrogates import trained_reactor

METHANOL = ELEMENTS | {"CH4": {"CH4": 1}}
ATOMS = np.array([[row.get(j, 0) for j in COMPONENTS] for row in METHANOL.values()], float)
REACTION = {"a": {"A": 1, "C": 1}, "b": {"B": 1, "C": 1}}


def corrector(matrix, sizes, marked=True):
    """The correction alone: from a feed and any prediction, side by side, to the outlet."""
    count = len(sizes)
    names, builder = [f"c{k}" for k in range(count)], GraphBuilder(2 * count)
    graph = builder.build(builder.gather(builder.input, count + np.arange(count)))
    inputs = [f"{name}[0]" for name in names] + [f"guess {name}" for name in names]
    raw = TransformerSurrogate(graph, inputs, [f"{name}[1]" for name in names])
    balances = {k: dict(zip(names, row)) for k, row in enumerate(matrix) if row.any()}
    scales = {name: x for name, x, used in zip(names, sizes, matrix.any(axis=0)) if used}
    marked = marked if isinstance(marked, bool) else [names[k] for k in marked]
    kept = raw.conserve(balances, scales, marked)
    return lambda feed, guess: evaluate(kept.graph, np.hstack([feed, guess]))


def hard_feeds(rng, sizes, count=300):
    """A third of the flows are 0, and a tenth are traces."""
    shape = (count, len(sizes))
    return sizes * rng.random(shape) * rng.choice([0, 1e-9, 1], shape, p=[0.3, 0.1, 0.6])


def distance(matrix, feed, point, sizes):
    """To the nearest non-negative point that balances, in the largest entry, by HiGHS."""
    count = len(sizes)
    rows = np.hstack([np.vstack([np.eye(count), -np.eye(count)]), -np.ones((2 * count, 1))])
    closed = np.pad(matrix * sizes, ((0, 0), (0, 1))), matrix @ feed
    cost = np.eye(count + 1)[-1]
    return linprog(cost, rows, np.r_[point / sizes, -point / sizes], *closed).fun


@pytest.mark.parametrize("seed", range(40))
def test_any_prediction_ends_balanced_and_non_negative(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(2, 13)
    matrix = rng.integers(0, 5, (rng.integers(1, 6), count)) * 1.0
    matrix *= rng.random(matrix.shape) < 0.6
    matrix[0, ~matrix.any(axis=0)] = 1
    if seed % 4 == 1:  # a charge, and a mass balance that is redundant to rounding
        matrix = np.vstack([matrix, rng.integers(-1, 2, count), rng.random(len(matrix)) @ matrix])
    if seed % 4 == 2:  # lumps
        matrix *= rng.uniform(0.5, 2, matrix.shape)
    sizes = 10.0 ** rng.uniform(-7 * (seed % 2), 0, count) * 10.0 ** rng.integers(-4, 5)
    marked = np.flatnonzero(rng.random(count) < (0.7 if seed % 5 == 0 else 1))
    feed = hard_feeds(rng, sizes)
    guess = feed + sizes * rng.normal(size=feed.shape) * 10.0 ** rng.uniform(-6, 2, (len(feed), 1))
    outlet = corrector(matrix, sizes, marked)(feed, guess)
    assert (outlet[:, marked] >= 0).all()
    largest = abs(np.hstack([feed, guess, feed * 0 + 1e-3 * sizes])).max(axis=1, keepdims=True)
    assert (abs((outlet - feed) @ matrix.T) <= 1e-12 * largest).all()


def test_well_inside_it_is_the_plain_projection():
    rng, sizes = np.random.default_rng(0), np.array([1, 0.3, 3, 0.1, 1, 1e-5, 0.1])
    feed = sizes * rng.uniform(0.5, 1, (200, 7))
    guess = feed + 0.1 * sizes * rng.uniform(-1, 1, feed.shape)
    plain = corrector(ATOMS, sizes, False)(feed, guess)
    assert corrector(ATOMS, sizes)(feed, guess) == pytest.approx(plain, rel=1e-14, abs=0)


@pytest.mark.parametrize("sizes", [np.ones(7), np.array([1, 1e-4, 3, 0.1, 1, 1e-4, 0.1])])
def test_on_the_edge_it_moves_little_more_than_it_must(sizes):
    """The true outlets are vertices, with one or two reactants gone, and zero feeds."""
    rng = np.random.default_rng(1)
    feed = sizes * rng.random((60, 7)) * (rng.random((60, 7)) < 0.7)
    truth = [
        sizes * linprog(rng.normal(size=7), A_eq=ATOMS * sizes, b_eq=ATOMS @ x).x for x in feed
    ]
    guess = truth + 0.01 * sizes * rng.normal(size=feed.shape)
    plain = corrector(ATOMS, sizes, False)(feed, guess)
    moved = abs((corrector(ATOMS, sizes)(feed, guess) - plain) / sizes).max(axis=1)
    least = np.array([distance(ATOMS, x, y, sizes) for x, y in zip(feed, plain)])
    assert (least > 1e-3).sum() > 30
    assert (moved <= 3 * least + 3e-3).all()


def test_a_trace_element_closes_to_its_own_rounding():
    # CO + H2S = COS + H2, beside the shift reaction: CO, CO2, H2, H2O, H2S, COS.
    atoms = [[1, 1, 0, 0, 0, 1], [0, 0, 2, 2, 2, 0], [1, 2, 0, 1, 0, 1], [0, 0, 0, 0, 1, 1]]
    rng, sizes = np.random.default_rng(2), np.array([1, 1, 1, 1, 1e-9, 1e-9])
    feed = sizes * rng.uniform(0.1, 1, (200, 6))
    outlet = corrector(np.array(atoms, float), sizes)(feed, sizes * rng.normal(size=feed.shape))
    assert outlet.min() >= 0
    assert outlet[:, 4:].sum(axis=1) == pytest.approx(feed[:, 4:].sum(axis=1), rel=1e-13, abs=0)


def test_the_shipped_reactor_far_outside_its_bounds():
    raw, rng = trained_reactor(), np.random.default_rng(3)
    points = np.array(list(raw.input_bounds().values()))[:, 1] * np.ones((100, 1))
    points[:, 2:] = hard_feeds(rng, 2 * points[0, 2:], 100)
    labels = [[raw.output_labels().index(f"{j}[{k}]") for j in COMPONENTS] for k in range(1, 9)]
    assert evaluate(raw.conserve(METHANOL).graph, points)[:, labels].min() < -1e-4
    flows = evaluate(raw.conserve(METHANOL, nonnegative=True).graph, points)[:, labels]
    assert flows.min() >= 0
    assert abs((flows - points[:, None, 2:]) @ ATOMS.T).max() < 1e-14 * points[:, 2:].max()


def test_too_many_limits_are_refused():
    moments = np.linspace(-1, 1, 30) ** np.arange(7)[:, None]  # a cyclic polytope
    with pytest.raises(ValueError, match="Lump"):
        limits(null_space(moments), np.ones(30, dtype=bool))


def overshooting(nonnegative=()):
    """A + B = C, at an extent that takes no heed of what is left."""
    b = GraphBuilder(4)
    extent = b.elementwise("tanh", b.affine(b.input, [[0.2, 0.2, 0, 1]]))
    change = b.affine(extent, [[-1.2], [-1.19], [1.21], [-5]])
    graph = b.build(b.add(b.affine(b.input, np.diag([1.0, 1, 1, 0])), change))
    bounds = {"A[0]": (0, 1), "B[0]": (0, 1), "C[0]": (0, 0.2), "time": (0, 2)}
    outputs = ["A[1]", "B[1]", "C[1]", "heat"]
    return TransformerSurrogate(graph, list(bounds), outputs, bounds, nonnegative=nonnegative)


def test_what_is_marked_is_kept_and_saved():
    flows = ("A[1]", "B[1]", "C[1]")
    assert overshooting().conserve(REACTION).nonnegative == ()
    assert not overshooting().conserve(REACTION).graph.has_kinks
    assert overshooting().conserve(REACTION, nonnegative=True).nonnegative == flows
    kept = overshooting(["C[1]"]).conserve(REACTION, nonnegative=["A", "B[1]"])
    stream = io.StringIO()
    kept.save(stream)
    loaded = TransformerSurrogate.load(io.StringIO(stream.getvalue()))
    assert loaded.nonnegative == loaded.conserve(REACTION).nonnegative == flows
    assert loaded.conserve({"a": REACTION["a"]}, nonnegative=False).nonnegative == ("B[1]",)
    table = pd.DataFrame([[0.5, 0.3, 0, 2]], columns=kept.input_labels())
    outlet = loaded.conserve(REACTION).evaluate_surrogate(table).iloc[0]
    assert outlet[list(flows)].tolist() == pytest.approx([0.2, 0, 0.3], abs=1e-3)
    assert outlet["heat"] < 0
    floored = kept.conserve(REACTION, nonnegative="heat")
    assert 0 <= floored.evaluate_surrogate(table)["heat"][0] < 1e-12
    with pytest.raises(ValueError, match="nonnegative: 'heta'.*Did you mean 'heat'"):
        kept.conserve(REACTION, nonnegative=["heta"])
    with pytest.raises(TypeError, match="nonnegative must be"):
        kept.conserve(REACTION, nonnegative=1)
    with pytest.raises(ValueError, match="nonnegative: 'time'"):
        overshooting(["time"])


def profit(surrogate):
    """At the optimum A and B have both just run out."""
    m = pyo.ConcreteModel()
    m.net = SurrogateBlock()
    m.net.build_model(surrogate)
    m.net.inputs["B[0]"].fix(0.6)
    m.net.inputs["C[0]"].fix(0)
    for label in surrogate.nonnegative:
        m.net.outputs[label].setlb(0)  # as a property package does
    cost = 0.2 * m.net.inputs["time"] + 0.3 * m.net.inputs["A[0]"] ** 2
    m.profit = pyo.Objective(expr=m.net.outputs["C[1]"] - cost, sense=pyo.maximize)
    return m


@pytest.mark.parametrize("solver", ["tnn_local", "tnn_global", "ipopt"])
def test_an_optimum_at_full_conversion_is_found(solver):
    if not pyo.SolverFactory(solver).available(exception_flag=False):
        pytest.skip("Ipopt is not installed.")
    kept = overshooting().conserve(REACTION, nonnegative=True)
    a, time = (x.ravel() for x in np.meshgrid(*np.linspace([0.59, 0.3], [0.61, 0.32], 201).T))
    made = evaluate(kept.graph, np.column_stack([a, 0 * a + 0.6, 0 * a, time]))[:, 2]
    m = profit(kept)
    pyo.assert_optimal_termination(pyo.SolverFactory(solver).solve(m))
    assert pyo.value(m.profit) == pytest.approx((made - 0.2 * time - 0.3 * a**2).max(), abs=1e-5)
