"""Reduced space: one ordinary row for each output, ``output == network(*inputs, position)``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from pyomo.common.autoslots import AutoSlots
from pyomo.common.numeric_types import native_types
from pyomo.core import Constraint
from pyomo.core.base.block import BlockData
from pyomo.core.expr import ExternalFunctionExpression, LinearExpression
from pyomo.core.expr.base import ExpressionBase
from pyomo.core.expr.numvalue import NumericValue

from idaes_tnn._compat.pyomo import Derivatives, PythonEvaluated, called_function
from idaes_tnn.graph import Linearisation
from idaes_tnn.modeling.blocks import GraphSurrogate
from idaes_tnn.modeling.tape_files import tape_argument
from idaes_tnn.tape import CompiledLinearisation, library_path, linearise

_NAME = "tnn_network"
NO_LIBRARY = (
    "Ipopt and IDAES's numerical tools evaluate a surrogate block through idaes-tnn's C library, "
    "which was not built, because the install found no working C compiler. Install one, and then "
    "idaes-tnn again. SolverFactory('tnn_local') and SolverFactory('tnn_global') need no library, "
    "and idaes_tnn.use_in_idaes() puts tnn_local behind get_solver() and the Initializers."
)


def unwritable(name: str) -> ValueError:
    """The error of a writer whose format has no external functions."""
    return ValueError(
        f"The network of {name} is in reduced space, which only an NL file can state, as for "
        "Ipopt. Pass formulation='full_space' or 'minlp' to build_model, which write it as "
        "equations, nonlinear unless it is piecewise linear. Or use SolverFactory('tnn_local') or "
        "SolverFactory('tnn_global')."
    )


class _Missing(str):
    """A function name that stops Pyomo's NL writer at the moment it prints it.

    The solver would fail without saying why. Structural tools use the writer's walk, print
    nothing, and so need no library.
    """

    def __str__(self) -> str:
        raise ValueError(NO_LIBRARY)


class NetworkFunction(PythonEvaluated):
    """One output of a surrogate. The arguments are the inputs, then the output's position."""

    __autoslot_mappers__ = {"_last": AutoSlots.encode_as_none}  # Copies start with no cache.

    def __init__(
        self, surrogate: GraphSurrogate, input_units: Sequence[NumericValue | None]
    ) -> None:
        has_units = any(units is not None for units in input_units)
        super().__init__(arg_units=[*input_units, None] if has_units else None)
        self.surrogate = surrogate
        # All rows of a block are evaluated at the same point, one after another.
        self._last: tuple[list[float], Linearisation | CompiledLinearisation] | None = None

    def derivatives(self, arguments: list[float], order: int) -> Derivatives:
        point, position, graph = arguments[:-1], int(arguments[-1]), self.surrogate.graph
        if None in point:
            raise ValueError(f"An input of {self.name} has no value.")
        if self._last is None or point != self._last[0]:
            self._last = point, linearise(graph, point)
        here, gradient, hessian = self._last[1], None, None
        if order >= 1:
            gradient = [*here.jacobian[position].tolist(), 0.0]
        if order >= 2:
            square = here.hessian(np.arange(graph.n_outputs) == position)
            hessian = np.pad(square, (0, 1))[np.tril_indices(len(arguments))].tolist()
        return float(here.value[position]), gradient, hessian

    def link(self) -> tuple[str | None, str]:
        if (path := library_path()) is None:
            return None, _Missing(_NAME)
        # The solver splits its list of libraries at spaces, and not every interface quotes them.
        return f'"{path}"' if " " in str(path) else str(path), _NAME

    def string_argument(self) -> str | None:
        return None if library_path() is None else tape_argument(self.surrogate.graph)


def network_of(node: object) -> NetworkFunction | None:
    """The network that an expression node calls, if it is such a call."""
    called = called_function(node)
    return called if isinstance(called, NetworkFunction) else None


def _is_network(node: ExpressionBase) -> bool:
    return network_of(node) is not None


def calls(
    expression: ExpressionBase,
    plain: set[int],
    wanted: Callable[[ExpressionBase], bool] = _is_network,
) -> Iterator[ExternalFunctionExpression]:
    """The outermost calls of networks in an expression, or of what else is ``wanted``.

    ``plain`` gathers the named expressions that hold none, so that they are read once.
    """
    stack, named, found = [expression], set(), False
    while stack:
        node = stack.pop()
        if type(node) in native_types or not node.is_expression_type():
            continue
        if isinstance(node, ExternalFunctionExpression) and wanted(node):
            found = True
            yield node
        elif not node.is_named_expression_type():
            stack.extend(() if isinstance(node, LinearExpression) else node.args)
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
