"""Normalised vectors get tight bounds, and what only looks like one gets no false bound."""

import numpy as np
import pyomo.environ as pyo
import pytest
import torch
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from torch.nn import functional as F
from torch_models import Net

from idaes_tnn import TransformerSurrogate
from idaes_tnn.bounds import node_ranges
from idaes_tnn.bounds.norms import norm_ranges
from idaes_tnn.graph import evaluate_nodes


def imported(function, shape=(2, 3), box=(-2.0, 2.0)):
    bounds = {f"x[{i}]": box for i in range(np.prod(shape))}
    module, example = Net(lambda _, x: function(x[0])), torch.ones(1, *shape, dtype=torch.float64)
    return TransformerSurrogate.from_torch(module, example, input_bounds=bounds)


def norm(x, p=2):
    return x.norm(p, -1, keepdim=True)


def squares(x):
    return (x * x).sum(-1, keepdim=True)


UNIT = {
    "normalize": F.normalize,
    "first axis": lambda x: F.normalize(x, dim=0),
    "large eps": lambda x: F.normalize(x, eps=0.5),
    "p=1": lambda x: F.normalize(x, p=1),
    "p=inf": lambda x: F.normalize(x, p=torch.inf),
    "no eps": lambda x: x / norm(x),
    "whole": lambda x: x / torch.linalg.norm(x),
    "plus eps": lambda x: x / (norm(x) + 1e-8),
    "p=1 plus eps": lambda x: x / (x.abs().sum(-1, keepdim=True) + 1e-8),
    "one entry": lambda x: x[0, 1] / norm(x[0]),
    "gain": lambda x: 0.5 * x / norm(x).clamp(1e-6) * 2,
    "clamped square": lambda x: x * squares(x).clamp(min=1e-12).rsqrt(),
    "clamped inverse": lambda x: x * squares(x).rsqrt().clamp(max=1e7),
    "rms": lambda x: x / (norm(x) * 3**-0.5 + 1e-8) / 3**0.5,
    "rms over tokens": lambda x: x / (x.square().mean(0) + 1e-9).sqrt() / 2**0.5,
    "std": lambda x: (x - x.mean(-1, True)) / (x.std(-1, keepdim=True) + 1e-6) / 2**0.5,
    "shares": lambda x: x.relu() / (x.relu().sum(-1, keepdim=True) + 1e-9),
    "cosine": lambda x: F.cosine_similarity(x[0], x[1], dim=0),
    "cosine of columns": lambda x: F.cosine_similarity(x, x.flip(1), dim=0),
    "cosine by hand": lambda x: x[0] @ x[1] / (x[0].norm() * x[1].norm() + 1e-8),
    "cosine by one root": lambda x: (x[0] * x[1]).sum() / (squares(x[1]) * squares(x[0])).sqrt(),
    "cosine attention": lambda x: F.normalize(x) @ F.normalize(x.sin()).T,
    "projection": lambda x: F.normalize(x) @ x.new_tensor([2, -1, 2]) / 3,
}
LOOKALIKES = {
    "another vector": lambda x: x.flip(0) / (norm(x) + 1e-3),
    "part of the norm": lambda x: x / (norm(x[:, :2]) + 1e-3),
    "wrong axis": lambda x: x[:, :2] / (x[:, :2].norm(2, -1) + 1e-3),
    "shifted": lambda x: (x + 1) / (norm(x) + 1e-3),
    "less eps": lambda x: x / (norm(x) - 1e-2),
    "capped norm": lambda x: x / norm(x).clamp(1e-3, 0.1),
    "widely capped norm": lambda x: 1e12 * x / (1e12 * norm(x)).clamp(1e-3, 1e11),
    "raised inverse": lambda x: x * (1 / norm(x)).clamp(min=5),
    "negative cap": lambda x: x * (1 / norm(x)).clamp(max=-5),
    "no root": lambda x: x / (squares(x) + 1e-3),
    "weights": lambda x: x / ((x * x) @ x.new_tensor([[1], [1e-2], [3]]) + 1e-6).sqrt(),
    "uneven gains": lambda x: x * x.new_tensor([1, -9, 2]) / (norm(x) * x.new_tensor([1, 0.1, 3])),
    "signed sum": lambda x: x / (x.sum(-1, keepdim=True) + 1e-3),
    "leaky": lambda x: x / (F.leaky_relu(x, -0.1).sum(-1, keepdim=True) + 1e-3),
    "repeated": lambda x: (x[:, [0, 0, 0]] / norm(x)).sum(-1),
    "dot of repeats": lambda x: (F.normalize(x)[:, [0, 0]] * F.normalize(x)[:, [1, 0]]).sum(-1),
    "dot across groups": lambda x: F.normalize(x).T @ F.normalize(x),
    "dot of p=inf": lambda x: F.normalize(x, p=torch.inf) @ F.normalize(x, p=torch.inf).T,
    "wrong norms": lambda x: x[0] @ x[0] / (x[0].norm() * x[1].norm() + 1e-3),
    "cosine of p=inf": lambda x: x[0] @ x[1] / (norm(x[0], torch.inf) * norm(x[1], torch.inf)),
    "scores": lambda x: (9 * F.normalize(x) @ F.normalize(x.cos()).T).softmax(-1) @ x,
}


@pytest.mark.parametrize("name", UNIT)
def test_a_normalised_vector_is_bounded_by_one(name):
    assert np.abs(list(imported(UNIT[name]).output_bounds().values())).max() <= 1 + 1e-6


@pytest.mark.parametrize("name", UNIT | LOOKALIKES)
def test_every_range_holds(name):
    graph, rng = imported((UNIT | LOOKALIKES)[name]).graph, np.random.default_rng(0)
    points = rng.normal(size=(2000, 6)) * 10 ** rng.uniform(-3, 1, (2000, 6))
    points *= 10.0 ** rng.choice([0, 0, -4, -10], (2000, 1))
    values = list(evaluate_nodes(graph, points))
    for position, (lower, upper, radius) in norm_ranges(graph).items():
        assert (lower <= values[position]).all() and (values[position] <= upper).all()
        assert radius is None or np.linalg.norm(values[position], axis=-1).max() <= radius
    for width in (3, 1, 0.3, 0.01):
        lower = rng.normal(size=6) - width / 2
        inside = lower + width * rng.uniform(-0.2, 1.2, (300, 6)).clip(0, 1)
        ranges = node_ranges(graph, lower, lower + width)
        for value, (least, most) in zip(evaluate_nodes(graph, inside), ranges):
            slack = 1e-9 * (1 + np.abs(value))  # for the rounding of the forward pass
            assert (least <= value + slack).all() and (value - slack <= most).all()


@pytest.mark.parametrize(
    "solver, formulation, box",
    [
        ("tnn_global", "reduced_space", (-2.0, 2.0)),
        ("tnn_global", "reduced_space", (0.1, 2.0)),
        ("tnn_scip", "minlp", (-2.0, 2.0)),
        ("tnn_scip", "minlp", (0.1, 2.0)),
    ],
)
def test_the_best_direction_is_found(solver, formulation, box):
    m = pyo.ConcreteModel()
    m.b = SurrogateBlock()
    surrogate = imported(lambda x: F.normalize(x, dim=0) @ x.new_tensor([3, 4]), (2,), box)
    m.b.build_model(surrogate, formulation=formulation)
    m.objective = pyo.Objective(expr=m.b.outputs["y[0]"], sense=pyo.maximize)
    pyo.assert_optimal_termination(pyo.SolverFactory(solver).solve(m))
    x = np.array([var.value for var in m.b.inputs.values()])
    assert [m.objective(), x @ [3, 4] / np.linalg.norm(x)] == pytest.approx([5, 5], abs=1e-3)
