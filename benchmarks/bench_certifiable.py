"""Training for a certificate, and then getting it with every input free.

The peer is the same trainer with ``certifiable=False``, for one seed. Each point is then run
through first principles, whose own local optimum, by SciPy's SLSQP from that point, says what the
network lost.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from scipy.optimize import minimize

from benchmarks import williams_otto
from benchmarks.datasets import Data, simulated
from benchmarks.harness import SEEDS, Row, Settings, timed_solve
from idaes_tnn import TransformerSurrogate
from idaes_tnn.bounds import compile_rules
from idaes_tnn.flowsheets import methanol_reactor
from idaes_tnn.physics import batch, reactor
from idaes_tnn.surrogates import train_reactor

NEW_ROWS = 40


class Problem(NamedTuple):
    process: ModuleType
    build: Callable[[TransformerSurrogate], pyo.ConcreteModel]  # with the block ``reactor``
    evaluate: Callable[[pd.DataFrame], pd.DataFrame]


def nine_inputs(surrogate: TransformerSurrogate) -> pyo.ConcreteModel:
    """The methanol reactor's problem, with the whole inlet free."""
    return methanol_reactor.build(surrogate, methanol_reactor.whole_inlet(surrogate))


PROBLEMS = {
    "methanol reactor": Problem(train_reactor, nine_inputs, lambda x: reactor.profiles(x.values)),
    "batch reactor": Problem(batch, batch.build, batch.evaluate),
    "Williams-Otto": Problem(williams_otto, williams_otto.build, williams_otto.evaluate),
}


def first_principles(problem: Problem, m: pyo.ConcreteModel) -> Row:
    """Judge the point of a solved maximisation, whose values this overwrites."""
    inputs, outputs = m.reactor.input_vars_as_dict(), m.reactor.output_vars_as_dict()
    objective = next(m.component_data_objects(pyo.Objective))
    limits = list(m.component_data_objects(pyo.Constraint, descend_into=False))
    lower, upper = np.array([var.bounds for var in inputs.values()]).T

    @cache
    def simulate(*shares: float) -> np.ndarray:
        """The objective, and each limit's slack as a share of the limit."""
        point = pd.DataFrame([lower + shares * (upper - lower)], columns=list(inputs))
        values = dict(point.iloc[0]) | dict(problem.evaluate(point).iloc[0])
        for label, var in (inputs | outputs).items():
            var.set_value(values[label], skip_validation=True)
        return np.array([pyo.value(objective), *(c.uslack() / c.ub for c in limits)])

    start = (np.array([var.value for var in inputs.values()]) - lower) / (upper - lower)
    value, *slacks = simulate(*start)
    best = minimize(
        lambda x: -simulate(*x)[0] / abs(value),
        start,
        method="SLSQP",
        bounds=[(0, 1)] * len(start),
        constraints={"type": "ineq", "fun": lambda x: simulate(*x)[1:]},
        options={"ftol": 1e-9, "eps": 1e-5},
    )
    return {
        "by first principles": f"{value:.6g}",
        "over a limit (%)": 100 * max(0.0, -min(slacks)),
        "their optimum": f"{simulate(*best.x)[0]:.6g}" if best.success else best.message,
    }


def train(data: Data, **options: Any) -> tuple[TransformerSurrogate, Row]:
    started = time.perf_counter()
    surrogate = data.trainer(**options).train_surrogate()
    row = {"training seconds": time.perf_counter() - started}
    return surrogate, row | data.accuracy(surrogate.evaluate_surrogate(data.test))


def certify(problem: Problem, surrogate: TransformerSurrogate, limit: float) -> Row:
    compile_rules()
    m = problem.build(surrogate)
    row = timed_solve(m, "tnn_global", time_limit=limit)
    best, bound = float(row["best"]), float(row["bound"])
    if not np.isfinite(best):
        return row
    return row | {"gap": abs(bound / best - 1)} | first_principles(problem, m)


def run(settings: Settings) -> Iterator[Row]:
    for (name, problem), certifiable, seed in product(PROBLEMS.items(), (True, False), SEEDS):
        case = f"{name}, certifiable={certifiable}, seed {seed}"
        # A retraining's name holds its first run's, which then runs too, to stand beside it.
        again = f"{case}, retrained with {NEW_ROWS} more rows"
        retrain = certifiable and seed == SEEDS[0] and settings.wants(again)
        if not (retrain or settings.wants(case)) or not (certifiable or seed == SEEDS[0]):
            continue
        data = simulated(problem.process)
        surrogate, row = train(data, certifiable=certifiable, seed=seed)
        yield {"case": case} | row | certify(problem, surrogate, settings.limit)
        if retrain:
            rows = data.training, problem.process.simulate(NEW_ROWS, seed=2)
            more = data._replace(training=pd.concat(rows, ignore_index=True))
            surrogate, row = train(more, certifiable=True, seed=seed, start_from=surrogate)
            yield {"case": again} | row | certify(problem, surrogate, settings.limit)
