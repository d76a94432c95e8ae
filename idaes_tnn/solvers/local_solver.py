"""``tnn_local``: a local solve of any Pyomo NLP, with or without surrogate blocks."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path

from pyomo.common.config import ConfigDict, ConfigValue
from pyomo.common.errors import InfeasibleConstraintException
from pyomo.contrib.solver.common.config import SolverConfig
from pyomo.contrib.solver.common.results import TerminationCondition
from pyomo.core import Constraint

from idaes_tnn.modeling.equation_blocks import EquationBlock, forward_pass, is_own, restoring
from idaes_tnn.modeling.feasibility import ROUNDING, Condition
from idaes_tnn.solvers.base import Solver
from idaes_tnn.solvers.clusters import ClusterSearch
from idaes_tnn.solvers.interior_point import CONSTR_VIOL_TOL, ipopt_options
from idaes_tnn.solvers.iteration_log import IterationLog
from idaes_tnn.solvers.legacy import LegacyInterface
from idaes_tnn.solvers.nlp import NLP, scaling_factors
from idaes_tnn.solvers.problem import Options, Outcome, SplitModel, Unsupported


class LocalSolver(Solver):
    """Takes ``time_limit`` and Ipopt's options. It proves no bound on the objective."""

    name = "tnn_local"
    CONFIG = SolverConfig()
    # These are ipopt_v2's, which IDAES and its users set. Only scale_model has an effect.
    CONFIG.declare("executable", ConfigValue())
    CONFIG.declare("writer_config", ConfigDict(implicit=True))
    CONFIG.writer_config.declare("scale_model", ConfigValue(True, bool))
    defaults = {"time_limit": None, "output_file": None}
    _local = True
    _no_work = {"iterations": 0, "violation": math.inf}

    def _check_options(self, given: Mapping[str, object]) -> Options:
        named = {key.removeprefix("OF_"): value for key, value in given.items()}
        if path := named.pop("option_file_name", None):
            named = _option_file(str(path)) | named
        ours = {key: named.pop(key, default) for key, default in self.defaults.items()}
        return ours | ipopt_options(named)

    def _keeps(self, block: EquationBlock) -> bool:
        return bool(block.free_binaries()) and not all(var.fixed for var in block.inputs)

    def _tolerances(
        self, options: Options, config: SolverConfig
    ) -> tuple[Callable[[Condition], float], float]:
        """As in Ipopt, a row's tolerance is on the row as the user has scaled it."""
        tolerance = options.get("constr_viol_tol", CONSTR_VIOL_TOL)
        factor = scaling_factors(config.writer_config.scale_model)

        def allowed(part: Condition) -> float:
            return tolerance / (min(1.0, factor(part, 1.0)) if part.ctype is Constraint else 1.0)

        return allowed, ROUNDING

    def _solve(
        self, split: SplitModel, options: Options, config: SolverConfig, deadline: float
    ) -> Outcome:
        del options["time_limit"]
        with IterationLog(bool(config.tee), options.pop("output_file")) as log:
            outcome = self._optimise(split, options, config, deadline, log)
            log.finish(outcome.message)
        return outcome

    def _optimise(
        self,
        split: SplitModel,
        options: Options,
        config: SolverConfig,
        deadline: float,
        log: IterationLog,
    ) -> Outcome:
        try:
            with restoring(var for block in split.kept for var in block.variables):
                forward_pass(split.kept)
                nlp = NLP(split, config.writer_config.scale_model)
        except InfeasibleConstraintException as error:
            return self._infeasible(split.model, str(error))
        held = _hold_own_binaries(nlp)
        clusters = ClusterSearch(split, nlp)
        _refuse_free_integers(nlp)
        log.note(
            f"tnn_local: {len(nlp.variables)} variables, {len(nlp.rows)} rows, "
            f"{len(split.networks)} networks"
            + ("; minimising the negated objective" if split.sense < 0 else "")
        )
        found = clusters.solve(options, deadline, log)
        if held:
            found.message += (
                f" Held {held} binaries of the networks at the start's values; "
                "formulation='reduced_space' is free to cross the kinks."
            )
        outcome = Outcome(found.termination, found.message)
        outcome.statistics = {"iterations": found.iterations, "violation": found.violation}
        if found.termination not in (
            TerminationCondition.error,
            TerminationCondition.provenInfeasible,
        ):
            outcome.point = list(zip(nlp.variables, found.x))
            outcome.suffixes = nlp.suffixes(found)
        if outcome.optimal and split.objective is not None:
            outcome.objective = found.objective
        return outcome


class LegacyLocalSolver(LegacyInterface, LocalSolver):
    """It answers what programs ask of Ipopt's interface, in whose place it may stand."""

    def executable(self) -> None:
        """There is none: the solver runs in this process."""

    def set_executable(self, name: str | None = None, validate: bool = True) -> None:
        """Has no effect."""

    def has_linear_solver(self, linear_solver: str) -> bool:
        """The option takes any name, and has no effect."""
        return True


def _option_file(path: str) -> dict[str, object]:
    """Ipopt's options from a file of names and values, in which ``#`` starts a comment."""
    words = shlex.split(Path(path).read_text(encoding="utf-8-sig"), comments=True)
    if len(words) % 2:
        raise ValueError(f"Each line of the option file {path} must hold a name and a value.")
    return dict(zip(words[::2], words[1::2]))


def _hold_own_binaries(nlp: NLP) -> int:
    held = [k for k, var in enumerate(nlp.variables) if var.is_integer() and is_own(var)]
    nlp.lower[held] = nlp.upper[held] = nlp.start[held].round()
    return len(held)


def _refuse_free_integers(nlp: NLP) -> None:
    names = [
        var.name
        for var, lower, upper in zip(nlp.variables, nlp.lower, nlp.upper)
        if not var.is_continuous() and not (lower == upper and float(lower).is_integer())
    ]
    if names:
        listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
        raise Unsupported(
            f"tnn_local solves continuous problems, and these are free integers: {listed}. Fix "
            "them, relax them yourself, or use SolverFactory('tnn_global')."
        )
