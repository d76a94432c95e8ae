"""The user's own ``ExternalFunction``s that are written in Python, which no NL reader can call.

Each call becomes a variable and a row, ``variable == function(inputs)``, as a network's does.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pyomo.core import Objective, value
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.external import PythonCallbackFunction
from pyomo.core.base.var import VarData
from pyomo.core.expr import ExternalFunctionExpression, is_fixed, replace_expressions
from pyomo.core.expr.base import ExpressionBase

from idaes_tnn._compat.pyomo import callback_order, called_function
from idaes_tnn.graph import Array
from idaes_tnn.modeling.embedding import is_var, stand_in, stand_in_row, standing_for
from idaes_tnn.modeling.reduced_space import calls
from idaes_tnn.modeling.values import finite_value
from idaes_tnn.solvers.problem import SplitModel, Unsupported

_STEP = 1e-5  # of a central difference, near the cube root of the rounding error


@dataclass(eq=False)
class Callback:
    """One call. ``arguments`` are its constants, with the ``inputs`` to go at ``places``."""

    function: PythonCallbackFunction
    arguments: list[object]
    places: list[int]
    inputs: list[VarData]
    outputs: list[VarData]
    rows = (None,)  # No row of the model is its own.
    has_kinks = False

    def derivatives(self, point: Array, order: int) -> tuple[float, Array, Array]:
        """By the inputs, up to ``order``. All are NaN where the function is undefined."""
        arguments, size = list(self.arguments), len(self.arguments)
        for place, x in zip(self.places, point.tolist()):
            arguments[place] = x
        gradient, hessian = np.full(size, math.nan), np.full((size, size), math.nan)
        fixed = [place not in self.places for place in range(size)]
        try:
            number, first, second = self.function.evaluate_fgh(arguments, fixed, order)
        except (ValueError, ArithmeticError):
            number, first, second = math.nan, None, None
        if first is not None:
            gradient[:] = first
        if second is not None:
            hessian[np.tril_indices(size)] = hessian.T[np.tril_indices(size)] = second
        number = math.nan if isinstance(number, complex) else number
        return number, gradient[self.places], hessian[np.ix_(self.places, self.places)]


class CallbackAt:
    """A call at one point, with what the rows read of a graph's ``Linearisation``."""

    def __init__(self, callback: Callback, point: Array, free: Array) -> None:
        self._callback, self._point, self._free = callback, point, free
        self.value = np.array([callback.derivatives(point, 0)[0]], dtype=float)

    @cached_property
    def jacobian(self) -> Array:
        return self._callback.derivatives(self._point, 1)[1][None, self._free]

    def hessian(self, weights: Array) -> Array:
        derivatives, x = self._callback.derivatives, self._point
        if callback_order(self._callback.function) == 2:
            square = derivatives(x, 2)[2]
        else:
            steps = np.diag(_STEP * np.maximum(abs(x), 1e-2))
            rows = [(derivatives(x + h, 1)[1] - derivatives(x - h, 1)[1]) / h.sum() for h in steps]
            square = np.nan_to_num(np.add(rows, np.transpose(rows)) / 4)
        return weights[0] * square[np.ix_(self._free, self._free)]


def without_callbacks(split: SplitModel) -> tuple[SplitModel, list[Callback]]:
    """The model with a stand-in for each call that has a free argument, and those calls."""
    callbacks: list[Callback] = []
    links: list[ConstraintData] = []
    known: dict[int, VarData] = {}  # by call, which a named expression may put in many rows
    plain: set[int] = set()

    def rewritten(expression: ExpressionBase) -> ExpressionBase:
        swaps = {id(call): output(call) for call in list(calls(expression, plain, _is_callback))}
        return replace_expressions(expression, swaps) if swaps else expression

    def output(call: ExternalFunctionExpression) -> VarData:
        if id(call) not in known:
            function = called_function(call)
            assert function is not None
            if not callback_order(function):
                raise Unsupported(
                    f"The ExternalFunction {function.name} is written in Python and has no "
                    "derivatives. Give it gradient= and, if you can, hessian=; or fgh=."
                )
            places = [k for k, argument in enumerate(call.args) if not is_fixed(argument)]
            constants = [None if k in places else value(x) for k, x in enumerate(call.args)]
            inputs = [as_variable(call.args[k], function.name) for k in places]
            known[id(call)] = stand_in(f"the value of {function.name}", finite_value(call))
            callbacks.append(Callback(function, constants, places, inputs, [known[id(call)]]))
        return known[id(call)]

    def as_variable(argument: ExpressionBase, name: str) -> VarData:
        if is_var(inner := rewritten(argument)):
            return inner
        var = stand_in(f"an argument of {name}", finite_value(argument))
        links.append(stand_in_row(var == inner, f"the link to {var.name}", None))
        return var

    rows = [
        row if (body := rewritten(row.expr)) is row.expr else stand_in_row(body, row.name, row)
        for row in split.constraints
    ]
    objective = split.objective
    if objective is not None and (goal := rewritten(objective.expr)) is not objective.expr:
        objective = standing_for(Objective(expr=goal, sense=objective.sense), objective)
    return replace(split, constraints=rows + links, objective=objective), callbacks


def _is_callback(node: ExpressionBase) -> bool:
    return isinstance(called_function(node), PythonCallbackFunction) and not node.is_fixed()
