"""Checks on the data are folded where that is proved, and never make a certificate wrong."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import torch
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from numpy.testing import assert_allclose
from torch import distributions as D
from torch import inf, nan
from torch.nn import functional as F
from torch_models import Net

from idaes_tnn import TransformerSurrogate
from idaes_tnn.control import Controller
from idaes_tnn.graph import Linearisation, evaluate
from idaes_tnn.refinement.correction import remade

SAMPLE = Path(__file__).parents[1] / "samples/version_2.json"


def imported(function, box=(0.5, 2.0), size=3):
    """The example is zero: outside most boxes, and where most guards switch."""
    bounds = box and {f"x[{k}]": box for k in range(size)}
    return TransformerSurrogate.from_torch(
        Net(lambda _, x: function(x)), torch.zeros(1, size).double(), input_bounds=bounds
    )


def reloaded(surrogate):
    surrogate.save(stream := io.StringIO())
    return TransformerSurrogate.load(io.StringIO(stream.getvalue()))


def saved_version(surrogate):
    surrogate.save(stream := io.StringIO())
    return json.loads(stream.getvalue())["version"]


def assert_agrees(surrogate, function, points):
    expected = [function(torch.tensor(x[None])).flatten().numpy() for x in points]
    assert_allclose(evaluate(surrogate.graph, points), expected, 1e-9, 1e-9, equal_nan=False)


def padded(x, value=nan):
    return F.pad(x, (2, 0), value=value)


def standardised(x):
    """As forecasters do it, with a guard against a flat history."""
    loc = x.nanmean(-1, keepdim=True).nan_to_num()
    scale = (x - loc).square().nanmean(-1, keepdim=True).sqrt().nan_to_num(1.0)
    return torch.where(x.isnan(), 0.0, (x - loc) / torch.where(scale == 0, 1e-5, scale))


def asserting(x):
    assert x.isfinite().all() and not torch.any(x.isinf() | x.isnan()) and torch.equal(x, x)
    assert (x.square() >= 0).all() and (x.abs().sum() >= 0) and (x.clamp(min=0.1) >= 0.1).all()
    return x.tanh() if (x.sin() < 1.5).all() else x


def student(x):
    found = D.StudentT(2.5 + x.square(), x, 0.1 + F.softplus(x).clamp(max=9))
    return found.mean + found.scale


ALWAYS = [
    lambda x: torch.where(x.isnan(), 0.0, x),
    lambda x: x.masked_fill(x != x, 1.0).nan_to_num_(),
    lambda x: x.nansum(1) + x.nanmean(),
    lambda x: (x.square() + 1).log().nan_to_num() / x.isfinite().sum(),
    lambda x: padded(x).nan_to_num(3.0),
    lambda x: padded(x).tanh().nanmean(1) * padded(x).isnan().sum(),
    lambda x: padded(padded(x, inf), -inf).nan_to_num(0.0, 7.0, -8.0),
    lambda x: torch.where(padded(x, -inf).isneginf(), 1.0, padded(x, -inf)),
    lambda x: torch.where(padded(x) > -inf, padded(x), padded(x.cos(), 2.0)),
    lambda x: ((x * torch.tensor([1, nan, 2])).square() + 1).rsqrt().nansum(),
    lambda x: x.masked_fill(torch.tensor([True, False, False]), nan).sigmoid().nan_to_num(),
    lambda x: padded(x, 0.0)[:, :2].eq(0).float().sum() * x,
    lambda x: (x * nan).nansum() + x,
    asserting,
]
GUARDED = [
    lambda x: x / torch.where(x.mean() == 0, 1.0, x.mean()),
    lambda x: standardised(padded(x)),
    lambda x: x / torch.where(x.std() < 1e-8, 1.0, x.std()),
    lambda x: torch.where((x - 1).abs() < 1e-6, 5.0, x),
    lambda x: x if (x >= 0.5).all() else -x,
    lambda x: torch.where(torch.tensor(2.5) > x, x, 0.0) * (x[:, :1] + 2 > x[:, 1:2]),
    lambda x: x + (x.exp() - 1 > 0) + (x.sigmoid() * x > 0) + (torch.cat([x.exp(), x]) > 0).all(),
    lambda x: x.log().nan_to_num(0.0, 0.0, -9.0),
    lambda x: (1 / (x - x.roll(1))).nan_to_num(0.0, 1.0, -1.0),
    lambda x: x.sqrt().nanmean() + x.any() + (-x).relu().eq(0).sum(),
    lambda x: x * x.bool() + x.logical_not() + torch.logical_and(x, x + 1),
    lambda x: x if torch.allclose(x, x.new_zeros(3)) else x.square(),
    lambda x: x.masked_fill(x.square() - 2 * x + 1.1 < 0.05, 0.0) + (x * x * x < 9),
]
DISTRIBUTIONS = [
    lambda x: D.Normal(x, x.exp()).icdf(torch.tensor(0.95).double()),
    lambda x: D.Normal(x, F.softplus(x)).log_prob(x.sin()) + D.Normal(x, 2.0).stddev,
    lambda x: D.LogNormal(x, x.sigmoid()).mean + D.Laplace(x, x.exp()).variance,
    lambda x: D.Gamma(x.exp(), F.softplus(x)).mean + D.Exponential(x.exp()).mean,
    lambda x: D.NegativeBinomial(F.softplus(x), logits=x).mean + D.Bernoulli(x.sigmoid()).mean,
    lambda x: D.Independent(D.Normal(x, 1 + x.abs()), 1).variance + D.Categorical(logits=x).probs,
    student,
]


@pytest.mark.parametrize("function", ALWAYS)
def test_a_check_that_holds_for_all_finite_inputs_leaves_no_trace(function):
    surrogate = imported(function)
    assert_agrees(surrogate, function, np.random.default_rng(0).normal(0, 9, (5, 3)))
    surrogate.check_box([-inf] * 3, [inf] * 3)
    assert saved_version(surrogate) == 1


@pytest.mark.parametrize("box", [(-2.0, 2.0), None])
@pytest.mark.parametrize("function", DISTRIBUTIONS)
def test_distributions_pass_their_argument_checks(function, box):
    surrogate = imported(function, box)
    assert_agrees(surrogate, function, np.random.default_rng(0).normal(size=(3, 3)))
    surrogate.check_box([-1e4] * 3, [1e4] * 3)


@pytest.mark.parametrize("function", GUARDED)
def test_the_surrogate_is_the_model_in_every_box_that_it_accepts(function):
    """Boxes and points lie on a grid, so that they hit the switches, inside the bounds or not."""
    surrogate, rng, accepted = reloaded(imported(function)), np.random.default_rng(1), 0
    boxes = [np.array([[0.5, 1.25, 1.75], [0.75, 1.5, 2]]), np.zeros((2, 3)), np.ones((2, 3))]
    for _ in range(15):
        lower = rng.integers(-2, 6, 3) / 2
        boxes.append(np.array([lower, lower + rng.integers(0, 3, 3) / 2]))
    for lower, upper in boxes:
        try:
            surrogate.check_box(lower, upper)
        except ValueError as error:
            assert "may jump" in str(error) and "'x[" in str(error)
            continue
        accepted += 1
        assert_agrees(surrogate, function, lower + (upper - lower) * rng.integers(0, 3, (9, 3)) / 2)
    assert 0 < accepted < len(boxes)


def test_a_guard_is_proved_on_parts_of_a_box():
    surrogate = imported(lambda x: x * (x.square() - 2 * x + 1.1 > 0), (0.0, 3.0), 1)
    surrogate.check_box([-1], [4])


def test_a_guard_too_tight_for_intervals_is_proved_by_taylor_models():
    surrogate = imported(lambda x: x * ((x.sum() - x.flip(1).sum()).exp() < 1.1), size=6)
    surrogate.check_box([-1] * 6, [4] * 6)
    assert surrogate._guards[-1].is_in(np.full(6, -1.0), np.full(6, 4.0))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.where(x > 1, x.log(), 0.0),
        lambda x: torch.where(x < 1, x, 2 * x**1.5 + 1 / x),
    ],
)
def test_a_branch_need_not_be_defined_where_it_is_not_taken(function):
    bounds = {"x[0]": (2, 3), "x[1]": (0.1, 0.5)}
    surrogate = TransformerSurrogate.from_torch(
        Net(lambda _, x: function(x)), torch.ones(1, 2).double(), input_bounds=bounds
    )
    surrogate.check_box([2, -1], [3, 0.5])
    assert_agrees(surrogate, function, points := np.array([[2.0, -1], [3, 0]]))
    assert np.isfinite([Linearisation(surrogate.graph, x).jacobian for x in points]).all()


def test_padding_leaves_the_derivatives_finite():
    surrogate, x = imported(lambda x: standardised(padded(x)).exp().sum()), np.array([0.6, 1, 1.9])
    expected = torch.func.grad(lambda x: ((x - x.mean()) / x.std(correction=0)).exp().sum())
    found = Linearisation(surrogate.graph, x).jacobian
    assert_allclose(found[0], expected(torch.tensor(x)))


@pytest.mark.parametrize(
    "function, box, message",
    [
        (lambda x: (x > 0) * 1.0, (-2, 2), "'gt'.*changes with the input"),
        (lambda x: (x > 1.99) * 1.0, (-2, 2), "'gt'"),
        (lambda x: (x > 100) * x, None, "'gt'.*not proved.*input_bounds"),
        (lambda x: (x.relu() == 0) * 1.0, (-2, 2), "'eq'.*changes"),
        (lambda x: x * ((x - 1.2345).abs() < 0.003), (-2, 2), "'lt'"),
        (lambda x: x.log().nan_to_num(), (-2, 2), "'nan_to_num'.*logarithm"),
        (lambda x: x.sqrt().nanmean(), (-2, 2), "square root"),
        (lambda x: x.exp().isinf() * x, (0, 1000), "exponential"),
        (lambda x: (x * padded(x, inf)[:, :1]).nan_to_num(), (1, 2), "infinity"),
        (padded, (1, 2), "NaN or infinity"),
    ],
)
def test_steps_are_refused(function, box, message):
    with pytest.raises(ValueError, match=message):
        imported(function, box, 1)


def magnitude(x):
    return x if x > 0 else -x


@pytest.fixture(scope="module")
def one_branch():
    return reloaded(imported(magnitude, size=1))


def widened(surrogate, lower, **options):
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(bounds=(lower, 3), initialize=1), pyo.Var()
    m.b = SurrogateBlock()
    m.b.build_model(surrogate, [m.x], [m.y], use_surrogate_bounds=False, **options)
    m.cost = pyo.Objective(expr=m.y)
    return m


def test_a_certificate_past_the_bounds_is_true_or_refused(one_branch):
    solver = pyo.SolverFactory("tnn_global")
    assert pyo.check_optimal_termination(solver.solve(m := widened(one_branch, 0.1)))
    assert m.y.value == pytest.approx(0.1)
    fixed, unread = widened(one_branch, -1), widened(one_branch, -1)
    fixed.x.fix(-1)
    unread.cost.expr = unread.x
    for m in (widened(one_branch, -1), fixed, unread):
        with pytest.raises(ValueError, match="may jump"):
            solver.solve(m)
    for alike in (one_branch, remade(one_branch, one_branch.graph, one_branch.input_bounds())):
        with pytest.raises(ValueError, match="may jump"):
            alike.output_bounds({"x[0]": (-1, 1)})


def test_the_presolve_does_not_narrow_a_box_by_the_branch_that_was_imported():
    m = widened(imported(lambda x: x.tanh() if x > 0 else x + 10, size=1), -3)
    m.cost.expr = m.x
    m.tall = pyo.Constraint(expr=m.x + m.y >= 1.5)  # It holds at x = -3, but tanh needs x >= 0.5.
    m.z = pyo.Var(range(24), bounds=(0, 1))
    m.idle = pyo.Var(range(24))
    m.terms = pyo.Constraint(range(24), rule=lambda m, k: m.idle[k] == m.z[k] * m.x)
    with pytest.raises(ValueError, match="may jump"):
        pyo.SolverFactory("tnn_global").solve(m)


def test_equations_past_a_guard_are_not_certified(one_branch):
    with pytest.raises(ValueError, match="may jump"):
        widened(one_branch, -1, formulation="minlp")
    with pytest.warns(UserWarning, match="may jump"):
        m = widened(one_branch, -1, formulation="full_space")
    with pytest.raises(ValueError, match="may jump"):
        pyo.SolverFactory("tnn_scip").solve(m)
    m.b.equations.zero.fix(0)  # Altered equations are searched in their network's place.
    with pytest.raises(ValueError, match="may jump"):
        pyo.SolverFactory("tnn_global").solve(m)


def test_a_controller_certifies_no_plan_past_a_guard():
    plant = TransformerSurrogate.from_torch(
        Net(lambda _, x: x[:, :1] / 2 + magnitude(x[:, 1:])),
        torch.ones(1, 2).double(),
        input_labels=["y[0]", "u[1]"],
        output_labels=["y[1]"],
        input_bounds={"y[0]": (-5, 5), "u[1]": (0.5, 2)},
    )

    def step(least):
        options = {"limits": {"u": (least, 2)}, "domain": None, "solver": "tnn_global"}
        return Controller(plant, set_points={"y": -1}, **options).step({"y": 2, "u": 1})

    assert step(0.1).status == "optimal"
    assert "may jump" in step(-2).message


def test_rows_past_a_guard_are_named(one_branch):
    with pytest.warns(UserWarning, match="rows 'cold' the surrogate may differ"):
        one_branch.evaluate_surrogate(pd.DataFrame({"x[0]": [3, -1]}, ["hot", "cold"]))


def test_version_2_keeps_its_guard():
    """The sample is ``GUARDED[0]``."""
    surrogate = TransformerSurrogate.load_from_file(SAMPLE)
    assert_allclose(evaluate(surrogate.graph, [[1, 2, 3]]), [[0.5, 1, 1.5]])
    assert saved_version(surrogate) == 2
    surrogate.check_box([-1, 1, 1], [9, 9, 9])
    with pytest.raises(ValueError, match="may jump"):
        surrogate.check_box([-2, 1, 1], [9, 9, 9])
