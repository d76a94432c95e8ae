"""A model's ordinary constraints and objective as arrays, by way of Pyomo's NL writer."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import pounce
from pyomo.common.env import CtypesEnviron
from pyomo.common.errors import DeveloperError, InvalidValueError
from pyomo.core import ConcreteModel, Objective, Reference, Var
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData
from pyomo.repn.plugins.nl_writer import NLWriter

from idaes_tnn.solvers.nesting import FLATTEN
from idaes_tnn.solvers.problem import SplitModel, Unsupported


class CallsPython(Exception):
    """The model calls a Python function, which no NL file can state."""


class Algebra(NamedTuple):
    """One of the ``variables`` is ``None``: an NL file needs one, and it is to be held at 0."""

    compiled: pounce.NlProblem  # whose objective is one to minimise
    variables: list[VarData | None]
    rows: list[ConstraintData]
    n_nonlinear: int  # those rows come first


def compile_algebra(problem: SplitModel) -> Algebra:
    """Raises ``Unsupported`` if the model has an expression that an NL file cannot hold."""
    block = ConcreteModel()
    block.anchor = Var()
    if problem.constraints:
        block.rows = Reference(problem.constraints)
    goal = 0 if problem.objective is None else problem.objective.expr
    block.objective = Objective(expr=block.anchor + (-goal if problem.sense < 0 else goal))
    text = io.StringIO()
    with _without_bounds([var for use in problem.networks for var in use.inputs if var.fixed]):
        try:
            written = NLWriter().write(
                block,
                text,
                linear_presolve=False,
                scale_model=False,
                skip_trivial_constraints=False,
            )
        except (DeveloperError, InvalidValueError) as error:  # An unknown operator, or 0 / 0.
            raise Unsupported(f"Pyomo cannot write the model for a local solve: {error}") from error
    libraries = list(written.external_function_libraries)
    if "pyomo_ampl.so" in libraries:  # Pyomo's name for a function that is written in Python
        raise CallsPython
    with CtypesEnviron(AMPLFUNC="\n".join(libraries)) if libraries else nullcontext():
        try:
            compiled = pounce.parse_nl_text(text.getvalue())
        except ValueError as error:
            if "levels deep" not in str(error):
                raise
            raise Unsupported(  # An NL file spends more levels on an operation than Pyomo does.
                f"An expression is nested too many levels deep for a local solve. {FLATTEN}"
            ) from error
    variables = [None if var is block.anchor else var for var in written.variables]
    # The third line of an NL file starts with the number of nonlinear rows.
    n_nonlinear = int(text.getvalue().split("\n", 3)[2].split()[0])
    return Algebra(compiled, variables, list(written.constraints), n_nonlinear)


@contextmanager
def _without_bounds(variables: Sequence[VarData]) -> Iterator[None]:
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
