"""What the project assumes of Pyomo beyond its public interface."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from pyomo.core import Block, ExternalFunction, SymbolMap
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.core.base.external import PythonCallbackFunction
from pyomo.core.base.initializer import Initializer
from pyomo.core.expr import ExternalFunctionExpression
from pyomo.opt import SolverResults
from pyomo.repn.ampl import AMPLRepnVisitor, _operator_handles, handle_external_function_node
from pyomo.repn.plugins.baron_writer import ToBaronVisitor
from pyomo.repn.plugins.gams_writer import ToGamsVisitor
from pyomo.repn.util import ExprType

Derivatives = tuple[float, list[float] | None, list[float] | None]


def applied_scaling(block: BlockData | None) -> Mapping[ComponentData, float]:
    """By component, what ``core.scale_model`` has multiplied it by. Empty if nothing is scaled."""
    while block is not None and not hasattr(block, "component_scaling_factor_map"):
        block = block.parent_block()
    return {} if block is None else block.component_scaling_factor_map


def attach_symbols(results: SolverResults, symbols: SymbolMap) -> None:
    """Let ``model.solutions.load_from(results)`` find the components that a solution names."""
    results._smap = symbols


def give_rule(blocks: Block, rule: Callable[..., None]) -> bool:
    """Let ``rule`` make an indexed block's later members. False if it has a rule already."""
    if blocks._rule is not None:
        return False
    blocks._rule = Initializer(rule)
    return True


class PythonEvaluated(ExternalFunction):
    """An external function that Pyomo evaluates by ``derivatives``, and writes by ``link``."""

    def derivatives(self, arguments: list[float], order: int) -> Derivatives:
        """The value, the gradient and the Hessian's upper triangle by columns, up to ``order``."""
        raise NotImplementedError

    def link(self) -> tuple[str | None, str]:
        """The library and the function's name in it, for an NL file."""
        raise NotImplementedError

    def string_argument(self) -> str | None:
        """A first argument that the library's function takes, and that the model does not hold."""
        return None

    _library = property(lambda self: self.link()[0])
    _function = property(lambda self: self.link()[1])

    def _evaluate(self, args: list[float], fixed: object, fgh: int) -> Derivatives:
        return self.derivatives(args, fgh)

    def _pprint(self) -> tuple[object, ...]:
        return [("function", type(self).__name__)], None, None, None


def called_function(node: object) -> ExternalFunction | None:
    """The external function that an expression node calls, if it is such a call."""
    return node._fcn if isinstance(node, ExternalFunctionExpression) else None


def write_calls_as_text(text: Callable[[ExternalFunctionExpression], str | None]) -> None:
    """Let the GAMS and BARON writers print ``text(call)`` for a call, unless that is ``None``."""

    def handler(visitor: ToGamsVisitor, call: ExternalFunctionExpression, args: list[str]) -> str:
        return text(call) or call._to_string(args, visitor.verbose, visitor.smap)

    for writer in (ToGamsVisitor, ToBaronVisitor):
        writer._expression_handlers[ExternalFunctionExpression] = handler


def show_to_scip(subclass: type, base: type) -> None:
    """Let Pyomo's SCIP interface, which looks a node up by its exact type, read a subclass."""
    from pyomo.contrib.solver.solvers.scip.base import _operator_map

    _operator_map[subclass] = _operator_map[base]


def _nl_call(
    visitor: AMPLRepnVisitor, call: ExternalFunctionExpression, *args: tuple[ExprType, object]
) -> object:
    """Pyomo's rule for a call in an NL file, with the function's ``string_argument`` in front."""
    written = any(arg[0] is not ExprType.CONSTANT for arg in args)  # and not as its value
    if written and isinstance(call._fcn, PythonEvaluated) and (text := call._fcn.string_argument()):
        args = (visitor.beforeChild(call, text, 0)[1], *args)
    return handle_external_function_node(visitor, call, *args)


_operator_handles[ExternalFunctionExpression] = _nl_call


def callback_order(function: PythonCallbackFunction) -> int:
    """How many orders of derivatives the user gave a function that is written in Python."""
    if function._fgh is not None:
        return 2
    return 0 if function._grad is None else 1 if function._hess is None else 2
