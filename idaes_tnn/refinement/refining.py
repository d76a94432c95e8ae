"""``refine``: an optimum that the true model confirms, from few runs of it."""

from __future__ import annotations

import logging
import os
from concurrent.futures import Executor
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd
from pyomo.core.base.block import BlockData
from pyomo.environ import SolverFactory
from tqdm.auto import tqdm

from idaes_tnn.common.choices import check_choice
from idaes_tnn.common.labels import is_finite_number
from idaes_tnn.refinement.flowsheet import Build
from idaes_tnn.refinement.loop import Loop, Stop
from idaes_tnn.refinement.retraining import Retraining
from idaes_tnn.refinement.runs import Runs, Simulate
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.training.transformer import TransformerTrainer

_log = logging.getLogger(__name__)
_HISTORY = ["runs", "objective", "true_objective", "violation", "output_error", "step", "outcome"]


@dataclass(frozen=True, eq=False, repr=False)
class Refinement:
    """``model`` is ``build(surrogate)``, at the best point run. ``message`` says how it ended.

    ``history`` has a row for each round. ``runs`` has the inputs and outputs of each run that
    succeeded, and ``failures`` the inputs of the others. ``surrogate`` and ``model`` are ``None``
    only if it was stopped before they existed.
    """

    surrogate: TransformerSurrogate | None
    model: BlockData | None
    converged: bool
    message: str
    history: pd.DataFrame
    runs: pd.DataFrame
    failures: pd.DataFrame

    def __repr__(self) -> str:
        return f"<Refinement: {self.message}>"

    def __str__(self) -> str:
        return self.message


def refine(
    build: Build,
    trainer: TransformerTrainer,
    simulate: Simulate,
    *,
    rel_tol: float = 1e-3,
    max_runs: int = 200,
    abs_tol: float = 1e-9,
    solver: Any = "tnn_local",
    executor: Executor | None = None,
    batch_size: int = 1,
    runs_file: str | os.PathLike[str] | None = None,
    correction: str = "auto",
    progress: bool | None = None,
) -> Refinement:
    """Optimise, run the true model at and around the optimum, retrain, and repeat.

    It has converged when the flowsheet with the true outputs has the model's objective and meets
    every limit, and the true slopes promise no further gain. Otherwise it logs why not. A Ctrl-C
    returns what has been done, and an exception carries that as its ``refinement``.

    Args:
        build: Returns a Pyomo model with any number of blocks of the surrogate that it is given.
        trainer: Holds the first runs and the settings. It is not changed.
        simulate: From a DataFrame of inputs to one of outputs, with the same index. A run fails if
            it raises, or its row is missing or not finite.
        rel_tol: On the objective, and on each output that the model reads.
        max_runs: The most rows that ``simulate`` is given, whether or not they fail.
        abs_tol: On an objective near zero.
        solver: A name for ``SolverFactory``, or a solver that it made.
        executor: Runs the calls of ``simulate``, as one of ``concurrent.futures`` does.
        batch_size: The most rows in one call.
        runs_file: A CSV file that gains each run as it finishes. Runs already in it are used.
        correction: What is added to the network so that it passes through the runs at the optimum.
        progress: Show a progress bar. ``None``: as the trainer does.
    """
    _check(build, trainer, simulate, rel_tol, abs_tol, max_runs, batch_size)
    check_choice("correction", correction, ("auto", "gaussian", "linear", "none"))
    solver = SolverFactory(solver) if isinstance(solver, str) else solver
    if not solver.available(exception_flag=False):
        raise ValueError(f"The solver {solver.name} is not available. Try 'tnn_local'.")
    progress = trainer.config.progress if progress is None else progress
    training = Retraining(trainer)
    running: dict[str, Any] = {"executor": executor, "batch_size": batch_size, "path": runs_file}
    runs = Runs(simulate, training.inputs, training.outputs, budget=max_runs, **running)
    loop = Loop(build, training, runs, solver, (rel_tol, abs_tol), correction)

    def result(converged: bool, reason: str) -> Refinement:
        flowsheet = loop.incumbent.flowsheet if loop.incumbent else loop.flowsheet
        history = pd.DataFrame(loop.history, columns=_HISTORY).rename_axis("round")
        failed = f", of which {len(runs.failed)} failed" * bool(len(runs.failed))
        count = f"after {runs.spent} runs{failed}"
        message = f"Converged {count}" if converged else f"Did not converge {count}"
        message = f"{message}: {reason.rstrip('.')}."
        surrogate, model = (flowsheet.surrogate, flowsheet.model) if flowsheet else (None, None)
        return Refinement(surrogate, model, converged, message, history, runs.table, runs.failures)

    try:
        training.begin(progress)
        if len(runs.table):
            training.resume(runs.table)
        hidden = None if progress is None else not progress
        with tqdm(desc="Refining", total=max_runs, unit="run", disable=hidden) as bar:
            runs.on_run = bar.update
            while not loop.advance():
                if loop.history and "true_objective" in loop.history[-1]:
                    bar.set_postfix_str(f"true objective {loop.history[-1]['true_objective']:.6g}")
    except (Stop, KeyboardInterrupt) as ending:
        found = result(False, str(ending) or "it was interrupted")
        _log.warning("refine: %s", found.message)
        return found
    except BaseException as error:
        error.refinement = result(False, f"{type(error).__name__} was raised")  # type: ignore[attr-defined]
        if runs.spent:
            error.add_note(f"The {runs.spent} runs so far are in this error's refinement.runs.")
        raise
    last = loop.history[-1]
    return result(
        True,
        f"the objective is {last['objective']:.7g}, and {last['true_objective']:.7g} by the true "
        "model, which meets every limit",
    )


def _check(
    build: object,
    trainer: object,
    simulate: object,
    rel_tol: float,
    abs_tol: float,
    max_runs: int,
    batch_size: int,
) -> None:
    for name, function in {"build": build, "simulate": simulate}.items():
        if not callable(function) or isinstance(function, BlockData):
            raise TypeError(f"{name} must be a function, not a {type(function).__name__}.")
    if not isinstance(trainer, TransformerTrainer):
        raise TypeError(
            f"trainer must be a TransformerTrainer, not a {type(trainer).__name__}. To refine a "
            "surrogate that you have, give it to one as start_from."
        )
    if not (is_finite_number(rel_tol) and 0 < rel_tol < 1):
        raise ValueError(f"rel_tol must be above 0 and below 1, not {rel_tol!r}.")
    if not (is_finite_number(abs_tol) and abs_tol > 0):
        raise ValueError(f"abs_tol must be a number above 0, not {abs_tol!r}.")
    for name, count, least in (("max_runs", max_runs, 0), ("batch_size", batch_size, 1)):
        if not isinstance(count, Integral) or count < least:
            raise ValueError(f"{name} must be a whole number, {least} or more, not {count!r}.")
