"""Reduced space: one ordinary row for each output, ``output == network(*inputs, position)``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from pyomo.common.numeric_types import native_types
from pyomo.core import Constraint
from pyomo.core.base.block import BlockData
from pyomo.core.expr import ExternalFunctionExpression
from pyomo.core.expr.base import ExpressionBase
from pyomo.core.expr.numvalue import NumericValue

from idaes_tnn._compat.pyomo import Derivatives, PythonEvaluated, called_function
from idaes_tnn.graph import Array, Linearisation, evaluate
from idaes_tnn.modeling.blocks import (
    GraphSurrogate,
)


def unwritable(name: str) -> ValueError:
    """The error of any writer that meets the network ``name``."""
    return ValueError(
        f"The network of {name} is in reduced space, which cannot be written to a file for Ipopt, "
        "GAMS, BARON or a like solver. Pass formulation='full_space' or 'minlp' to build_model, "
        "which write it as equations, nonlinear unless it is piecewise linear. Or use "
        "SolverFactory('tnn_local') or SolverFactory('tnn_global'). For IDAES's get_solver() and "
        "Initializers, call idaes_tnn.use_in_idaes() first."
    )


class _Unwritable(str):
    """A function name that stops Pyomo's NL writers at the moment they print it.

    They accept any external function, and the solver then fails without saying why. Calls whose
    arguments are all fixed are written as their values, and never get this far.
    """

    def __str__(self) -> str:
        raise unwritable("a surrogate block")


class NetworkFunction(PythonEvaluated):
    """One output of a surrogate. The arguments are the inputs, then the output's position."""

    def __init__(
        self, surrogate: GraphSurrogate, input_units: Sequence[NumericValue | None]
    ) -> None:
        has_units = any(units is not None for units in input_units)
        super().__init__(arg_units=[*input_units, None] if has_units else None)
        self.surrogate = surrogate
        # All rows of a block are evaluated at the same point, one after another.
        self._point: list[float] | None = None
        self._value: Array = np.empty(0)
        self._jacobian: Array | None = None

    def derivatives(self, arguments: list[float], order: int) -> Derivatives:
        point, position, graph = list(arguments[:-1]), int(arguments[-1]), self.surrogate.graph
        if None in point:
            raise ValueError(f"An input of {self.name} has no value.")
        if point != self._point:
            self._point, self._value, self._jacobian = point, evaluate(graph, [point])[0], None
        gradient = hessian = None
        if order >= 1:
            if self._jacobian is None:
                self._jacobian = Linearisation(graph, point).jacobian
            gradient = [*self._jacobian[position].tolist(), 0.0]
        if order >= 2:
            square = Linearisation(graph, point).hessian(np.arange(graph.n_outputs) == position)
            hessian = np.pad(square, (0, 1))[np.tril_indices(len(arguments))].tolist()
        return float(self._value[position]), gradient, hessian

    def link(self) -> tuple[str | None, str]:
        return None, _Unwritable("transformer_surrogate")


def network_of(node: object) -> NetworkFunction | None:
    """The network that an expression node calls, if it is such a call."""
    called = called_function(node)
    return called if isinstance(called, NetworkFunction) else None


def calls(expression: ExpressionBase, plain: set[int]) -> Iterator[ExternalFunctionExpression]:
    """The outermost calls of networks in an expression.

    ``plain`` gathers the named expressions that hold none, so that they are read once.
    """
    stack, named, found = [expression], set(), False
    while stack:
        node = stack.pop()
        if type(node) in native_types or not node.is_expression_type():
            continue
        if network_of(node) is not None:
            found = True
            yield node
        elif not node.is_named_expression_type():
            stack.extend(node.args)
        elif id(node) not in plain and id(node) not in named:
            named.add(id(node))
            stack.extend(node.args)
    if not found:
        plain |= named


def build(block: BlockData, surrogate: GraphSurrogate) -> None:
    """Add ``network`` and ``network_rows``. The rows take on the units of their variables."""
    inputs, outputs = list(block.input_vars_as_dict().values()), block.output_vars_as_dict()
    block.network = NetworkFunction(surrogate, [var.get_units() for var in inputs])
    block.network_rows = Constraint(list(outputs))
    for position, (label, var) in enumerate(outputs.items()):
        call, units = block.network(*inputs, position), var.get_units()
        block.network_rows[label] = var == (call if units is None else call * units)
