"""Perceptrons with ReLUs: ``tnn_global`` beside OMLT's big-M on HiGHS, with our bounds on units."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyomo.environ as pyo
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from pyomo.contrib.solver.common.results import TerminationCondition
from pyomo.contrib.solver.solvers.highs import Highs

from benchmarks.harness import Row, Settings, timed_solve
from idaes_tnn import TransformerSurrogate
from idaes_tnn.graph import Graph, GraphBuilder, Operand, evaluate

Layers = list[tuple[np.ndarray, np.ndarray]]


def random_layers(sizes: tuple[int, ...], seed: int) -> Layers:
    """He's initialisation."""
    rng = np.random.default_rng(seed)
    return [
        (rng.normal(size=(b, a)) * math.sqrt(2 / a), 0.1 * rng.normal(size=b))
        for a, b in pairwise(sizes)
    ]


def trained_layers(sizes: tuple[int, ...], seed: int) -> Layers:
    """Fitted by Adam to Styblinski and Tang's function, with 2**inputs minima, and to a wave."""
    import torch

    torch.manual_seed(seed)
    linear = [torch.nn.Linear(a, b) for a, b in pairwise(sizes)]
    model = torch.nn.Sequential(*[x for layer in linear for x in (layer, torch.nn.ReLU())][:-1])
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(1500):
        x = 8 * torch.rand(256, sizes[0]) - 4
        y = [(x**4 - 16 * x**2 + 5 * x).mean(1) / 30, torch.sin(x.mean(1)) + x[:, 0] * x[:, 1] / 16]
        optimiser.zero_grad()
        (model(x / 4) - torch.stack(y, 1)).square().mean().backward()
        optimiser.step()
    return [(k.weight.detach().double().numpy(), k.bias.detach().double().numpy()) for k in linear]


def perceptron(layers: Layers) -> Graph:
    b = GraphBuilder(layers[0][0].shape[1])
    x: Operand = b.input
    for weight, bias in layers[:-1]:
        x = b.elementwise("relu", b.affine(x, weight, bias))
    return b.build(b.affine(x, *layers[-1]))


def build(graph: Graph, limited: bool, **options: Any) -> pyo.ConcreteModel:
    """Minimise ``y``. If ``limited``, under a budget on the inputs and a floor on ``z``."""
    m, labels = pyo.ConcreteModel(), [f"x{k}" for k in range(graph.n_inputs)]
    m.net = SurrogateBlock()
    surrogate = TransformerSurrogate(graph, labels, ["y", "z"], dict.fromkeys(labels, (-1, 1)))
    m.net.build_model(surrogate, **options)
    m.goal = pyo.Objective(expr=m.net.outputs["y"])
    if limited:
        seen = evaluate(graph, np.random.default_rng(0).uniform(-1, 1, (256, len(labels))))
        m.floor = pyo.Constraint(expr=m.net.outputs["z"] >= np.quantile(seen[:, 1], 0.7))
        m.budget = pyo.Constraint(expr=sum(m.net.inputs.values()) == 0.5)
    return m


# How the weights are made, the inputs, the hidden layers, and whether there are rows.
CASES: list[tuple[Callable[..., Layers], int, tuple[int, ...], bool]] = [
    (random_layers, 5, (50, 50, 50), False),
    (random_layers, 5, (50, 50, 50), True),
    (trained_layers, 5, (50, 50, 50), False),
    (trained_layers, 5, (50, 50, 50), True),
    (trained_layers, 3, (128, 128, 128), False),
    (trained_layers, 8, (40, 40), True),
    (random_layers, 20, (20, 20), False),
    (random_layers, 50, (40,), True),
]


def big_m(model: pyo.ConcreteModel, limit: float) -> Row:
    started = time.perf_counter()
    results = Highs().solve(
        model,
        time_limit=limit,
        rel_gap=1e-4,
        load_solutions=False,
        raise_exception_on_nonoptimal_result=False,
    )
    done = results.termination_condition == TerminationCondition.convergenceCriteriaSatisfied
    best, bound = results.incumbent_objective, results.objective_bound
    return {
        "solver": "big-M on HiGHS",
        "status": "optimal" if done else results.termination_condition.name,
        "best": "" if best is None else f"{best:.8g}",
        "bound": "" if bound is None else f"{bound:.8g}",
        "seconds": time.perf_counter() - started,
    }


def run(settings: Settings) -> Iterator[Row]:
    small = partial(build, perceptron(random_layers((2, 4, 2), 0)), True)
    timed_solve(small(), "tnn_global")  # Compiles the kernels.
    big_m(small(relu="big_m"), settings.limit)
    for make, inputs, hidden, limited in CASES:
        shape = f"{inputs} inputs, {len(hidden)} x {hidden[0]}"
        case = f"{make.__name__.split('_')[0]}, {shape}{', with rows' * limited}."
        if settings.wants(case):
            model = partial(build, perceptron(make((inputs, *hidden, 2), 0)), limited)
            for found in (
                timed_solve(model(), "tnn_global", time_limit=settings.limit),
                big_m(model(relu="big_m"), settings.limit),
            ):
                yield {"case": case.rstrip("."), **found}
