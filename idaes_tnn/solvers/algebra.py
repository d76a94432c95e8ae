"""A model's ordinary constraints and objective as arrays, by way of Pyomo's NL writer."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pounce
from pyomo.common.env import CtypesEnviron
from pyomo.core import ConcreteModel, Objective, Reference, Var
from pyomo.repn.plugins.nl_writer import NLWriter

from idaes_tnn.solvers.base import Problem


def compile_algebra(problem: Problem) -> tuple[Any, list[Any], list[Any]]:
    """``(pounce.NlProblem, its variables, its rows)``. The objective is one to minimise.

    One variable is ``None``: it is to be held at 0, and is there because an NL file needs one.
    """
    block = ConcreteModel()
    block.anchor = Var()
    if problem.constraints:
        block.rows = Reference(problem.constraints)
    goal = 0 if problem.objective is None else problem.objective.expr
    block.objective = Objective(expr=block.anchor + (-goal if problem.maximising else goal))
    text = io.StringIO()
    with _without_bounds([var for use in problem.networks for var in use.inputs if var.fixed]):
        written = NLWriter().write(
            block, text, linear_presolve=False, scale_model=False, skip_trivial_constraints=False
        )
    libraries = list(written.external_function_libraries)
    if "pyomo_ampl.so" in libraries:
        raise ValueError(
            "The model calls an ExternalFunction written in Python, which no NL solver can "
            "evaluate. Write it as a Pyomo expression, or as a compiled library."
        )
    if libraries:
        with CtypesEnviron(AMPLFUNC="\n".join(libraries)):
            compiled = pounce.parse_nl_text(text.getvalue())
    else:
        compiled = pounce.parse_nl_text(text.getvalue())
    variables = [None if var is block.anchor else var for var in written.variables]
    return compiled, variables, list(written.constraints)


@contextmanager
def _without_bounds(variables: Sequence[Any]) -> Iterator[None]:
    """An input fixed outside its box has drawn a warning; the writer would call it infeasible."""
    strays = [
        (var, var.lower, var.upper)
        for var in variables
        if (var.has_lb() and var.value < var.lb) or (var.has_ub() and var.value > var.ub)
    ]
    try:
        for var, _, _ in strays:
            var.bounds = (None, None)
        yield
    finally:
        for var, lower, upper in strays:
            var.bounds = (lower, upper)
