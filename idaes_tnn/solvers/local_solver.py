"""``tnn_local``: a local solve of any Pyomo NLP, with or without surrogate blocks."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from pyomo.common.errors import InfeasibleConstraintException
from pyomo.opt import TerminationCondition

from idaes_tnn.solvers.base import Outcome, Problem, SolverBase
from idaes_tnn.solvers.clusters import Clusters
from idaes_tnn.solvers.equation_blocks import EquationBlock, forward_pass, is_own, restoring
from idaes_tnn.solvers.interior_point import ipopt_options
from idaes_tnn.solvers.nlp import NLP


class LocalSolver(SolverBase):
    """Takes ``time_limit`` and Ipopt's options. It proves no bound on the objective."""

    name = "tnn_local"
    _local = True
    defaults = {"time_limit": None}

    def _check_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        theirs = {key: value for key, value in given.items() if key not in self.defaults}
        return {"time_limit": given.get("time_limit"), **ipopt_options(theirs)}

    def _keeps(self, block: EquationBlock) -> bool:
        return bool(block.free_binaries()) and not all(var.fixed for var in block.inputs)

    def _solve(self, problem: Problem, options: dict[str, Any], tee: bool) -> Outcome:
        started, limit = time.perf_counter(), options.pop("time_limit")
        try:
            with restoring(var for block in problem.kept for var in block.variables):
                forward_pass(problem.kept)
                nlp = NLP(problem, self.config.writer_config.get("scale_model", True))
        except InfeasibleConstraintException as error:
            return Outcome(TerminationCondition.infeasible, str(error))
        held = _hold_own_binaries(nlp)
        clusters = Clusters(problem, nlp)
        _refuse_free_integers(nlp)
        if tee:
            print(
                f"tnn_local: {len(nlp.variables)} variables, {len(nlp.rows)} rows, "
                f"{len(problem.networks)} networks"
                + ("; minimising the negated objective" if problem.maximising else "")
            )
        if limit is not None:
            limit -= time.perf_counter() - started
        found = clusters.solve(options, limit, tee)
        if held:
            found.message += (
                f" Held {held} binaries of the networks at the start's values; "
                "formulation='reduced_space' is free to cross the kinks."
            )
        if tee:
            print(found.message)
        outcome = Outcome(found.termination, found.message)
        outcome.statistics = {"iterations": found.iterations, "violation": found.violation}
        if found.termination != TerminationCondition.error and (nlp.lower <= nlp.upper).all():
            outcome.values = list(zip(nlp.variables, found.x))
            outcome.suffixes = {
                "dual": list(zip(nlp.rows, found.duals)),
                "ipopt_zL_out": list(zip(nlp.variables, found.at_lower)),
                "ipopt_zU_out": list(zip(nlp.variables, found.at_upper)),
            }
        if found.termination == TerminationCondition.optimal and problem.objective is not None:
            outcome.objective = found.objective
        return outcome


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
        raise ValueError(
            f"tnn_local solves continuous problems, and these are free integers: {listed}. Fix "
            "them, relax them yourself, or use SolverFactory('tnn_global')."
        )
