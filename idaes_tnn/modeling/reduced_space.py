"""Reduced space: one ordinary row for each output, ``output == network(*inputs, position)``.

This module holds all that the project assumes of Pyomo's private external-function interface.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pyomo.common.numeric_types import native_types
from pyomo.core import Constraint, ExternalFunction
from pyomo.core.expr import ExternalFunctionExpression

from idaes_tnn.graph import Array, Linearisation, evaluate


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


class NetworkFunction(ExternalFunction):
    """One output of a surrogate. The arguments are the inputs, then the output's position."""

    _library = None
    _function = _Unwritable("transformer_surrogate")

    def __init__(self, surrogate: Any, input_units: Sequence[Any]) -> None:
        has_units = any(units is not None for units in input_units)
        super().__init__(arg_units=[*input_units, None] if has_units else None)
        self.surrogate = surrogate
        # All rows of a block are evaluated at the same point, one after another.
        self._point: list[float] | None = None
        self._value: Array = np.empty(0)
        self._jacobian: Array | None = None

    def _evaluate(self, args: list[float], fixed: Any, fgh: int) -> tuple[float, Any, Any]:
        point, position, graph = list(args[:-1]), int(args[-1]), self.surrogate.graph
        if None in point:
            raise ValueError(f"An input of {self.name} has no value.")
        if point != self._point:
            self._point, self._value, self._jacobian = point, evaluate(graph, [point])[0], None
        gradient = hessian = None
        if fgh >= 1:
            if self._jacobian is None:
                self._jacobian = Linearisation(graph, point).jacobian
            gradient = [*self._jacobian[position].tolist(), 0.0]
        if fgh >= 2:
            square = Linearisation(graph, point).hessian(np.arange(graph.n_outputs) == position)
            hessian = np.pad(square, (0, 1))[np.tril_indices(len(args))].tolist()
        return float(self._value[position]), gradient, hessian

    def _pprint(self) -> tuple[Any, ...]:
        return [("network", self.surrogate.graph)], None, None, None


def network_of(node: Any) -> NetworkFunction | None:
    """The network that an expression node calls, if it is such a call."""
    if isinstance(node, ExternalFunctionExpression) and isinstance(node._fcn, NetworkFunction):
        return node._fcn
    return None


def calls(expression: Any, plain: set[int]) -> Iterator[Any]:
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


def build(block: Any, surrogate: Any) -> None:
    """Add ``network`` and ``network_rows``. The rows take on the units of their variables."""
    inputs, outputs = list(block.input_vars_as_dict().values()), block.output_vars_as_dict()
    block.network = NetworkFunction(surrogate, [var.get_units() for var in inputs])
    block.network_rows = Constraint(list(outputs))
    for position, (label, var) in enumerate(outputs.items()):
        call, units = block.network(*inputs, position), var.get_units()
        block.network_rows[label] = var == (call if units is None else call * units)
