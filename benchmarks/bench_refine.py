"""How many runs of the true model a confirmed optimum takes.

``refine`` starts from 64 runs. Its peers are one network fitted to 164 Sobol runs, and Pyomo's
``trustregion`` from the middle of the box, whose gradients are forward differences and count as
runs. Each point is judged by first principles, beside their own optimum by SLSQP.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import cache, partial
from io import StringIO
from itertools import product

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from idaes.core.surrogate.base.surrogate_base import SurrogateBase
from pyomo.contrib.trustregion.TRF import TrustRegionSolver
from pyomo.core.base.block import BlockData
from pyomo.core.expr import identify_variables
from scipy.stats import qmc

from benchmarks.bench_certifiable import PROBLEMS, Problem, first_principles
from benchmarks.harness import SEEDS, Row, Settings
from idaes_tnn import TransformerTrainer, refine

FIRST, MORE = 64, 100
STEP = 1e-6  # of a forward difference, as a share of an input's range


def trainer(problem: Problem, runs: int, seed: int, architecture: str) -> TransformerTrainer:
    process = problem.process
    shares = qmc.Sobol(len(process.INPUTS), seed=seed).random_base2((runs - 1).bit_length())[:runs]
    ends = np.array([process.BOUNDS[label] for label in process.INPUTS]).T
    table = pd.DataFrame(qmc.scale(shares, *ends), columns=process.INPUTS)
    table = table.join(problem.evaluate(table)[process.OUTPUTS])
    settings = {"architecture": architecture, "seed": seed, "progress": False}
    return TransformerTrainer(
        process.INPUTS, process.OUTPUTS, table, None, process.BOUNDS, **settings
    )


def refined(problem: Problem, seed: int, architecture: str) -> tuple[BlockData, Row]:
    result = refine(problem.build, trainer(problem, FIRST, seed, architecture), problem.evaluate)
    runs = len(result.runs) + len(result.failures)
    return result.model, {"runs": f"{FIRST} + {runs}", "converged": result.converged}


def one_shot(problem: Problem, seed: int, architecture: str) -> tuple[BlockData, Row]:
    m = problem.build(trainer(problem, FIRST + MORE, seed, architecture).train_surrogate())
    pyo.SolverFactory("tnn_local").solve(m)
    return m, {"runs": FIRST + MORE}


class NoEquations(SurrogateBase):  # type: ignore[misc]
    """Gives a problem its variables, which ``trust_region`` ties to the true model."""

    def populate_block(self, block: BlockData, additional_options: object = None) -> None:
        pass

    def bind(self, inputs: dict[str, pyo.Var]) -> dict[str, list[pyo.Var]]:
        return {"input_vars": list(inputs.values())}


def trust_region(problem: Problem, iterations: int) -> tuple[BlockData, Row]:
    """Its decisions are shares of the inputs' ranges, since its radius is the same for each."""
    process = problem.process
    m = (
        plain := problem.build(NoEquations(process.INPUTS, process.OUTPUTS, process.BOUNDS))
    ).clone()
    inputs, outputs = m.reactor.input_vars_as_dict(), m.reactor.output_vars_as_dict()
    lower, upper = np.array([var.bounds for var in inputs.values()]).T

    @cache
    def truth(*shares: float) -> pd.Series:
        point = pd.DataFrame([lower + shares * (upper - lower)], columns=process.INPUTS)
        return problem.evaluate(point).iloc[0]

    def output(label: str, *shares: float) -> float:
        return float(truth(*shares)[label])

    def slopes(label: str, shares: Sequence[float], fixed: object) -> list[float]:
        moved = shares + STEP * np.eye(len(shares))
        return [(output(label, *row) - output(label, *shares)) / STEP for row in moved]

    parts = m.component_data_objects((pyo.Objective, pyo.Constraint))
    read = {id(var) for part in parts for var in identify_variables(part.expr)}
    m.shares = pyo.Var(range(len(inputs)), bounds=(0, 1), initialize=0.5)
    m.links, shares = pyo.ConstraintList(), list(m.shares.values())
    for var, share, low, high in zip(inputs.values(), shares, lower.tolist(), upper.tolist()):
        var.value = (low + high) / 2
        m.links.add(var == low + share * (high - low))
    for number, (label, var) in enumerate(outputs.items()):
        if id(var) in read:
            function = pyo.ExternalFunction(partial(output, label), partial(slopes, label))
            m.add_component(f"truth{number}", function)
            var.value = output(label, *[0.5] * len(shares))
            m.links.add(var == function(*shares))
    goal = next(m.component_data_objects(pyo.Objective))
    goal.expr, goal.sense = -goal.expr / abs(pyo.value(goal)), pyo.minimize
    with redirect_stdout(log := StringIO()):
        solver = TrustRegionSolver(solver="tnn_local", maximum_iterations=iterations)
        m = solver.solve(m, shares)
    for var in plain.component_data_objects(pyo.Var):
        var.set_value(m.find_component(var.name).value, skip_validation=True)
    return plain, {"runs": truth.cache_info().currsize, "converged": "Optimal" in log.getvalue()}


def judged(problem: Problem, method: Callable[[], tuple[BlockData, Row]]) -> Row:
    started = time.process_time()
    m, row = method()
    row["CPU seconds"] = time.process_time() - started
    promised = pyo.value(next(m.component_data_objects(pyo.Objective)))
    truth = first_principles(problem, m)
    true, best = float(truth["by first principles"]), float(truth["their optimum"])
    return row | {
        "promise off (%)": 100 * abs(promised / true - 1),
        "below the optimum (%)": 100 * (1 - true / best),
        "over a limit (%)": truth["over a limit (%)"],
    }


def run(settings: Settings) -> Iterator[Row]:
    methods = {"refine": refined, "one-shot Sobol": one_shot}
    for name, problem in PROBLEMS.items():
        cases = {
            f"{name}, {how}, {architecture}, seed {seed}": partial(
                methods[how], problem, seed, architecture
            )
            for how, architecture, seed in product(methods, ("transformer", "mlp"), SEEDS)
        }
        for count in (15, 50):  # The first takes about as many runs as the others.
            cases[f"{name}, trustregion, {count} iterations"] = partial(
                trust_region, problem, count
            )
        for case, method in cases.items():
            if settings.wants(case):
                yield {"case": case} | judged(problem, method)
