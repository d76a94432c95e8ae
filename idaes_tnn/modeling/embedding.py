"""Find the networks in a Pyomo model, by reading its active rows and nothing else.

Whatever has been done to the rows, the result has one form: ``outputs == network(inputs)`` over
plain variables, beside ordinary constraints. Where a transformation has put an expression in place
of a variable, a *stand-in* variable and a constraint that defines it restore that form. They belong
to no block, and the model is never changed.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TypeAlias

from pyomo.common.numeric_types import native_types
from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr
from pyomo.core import Block, Constraint, Objective, Var, value
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData
from pyomo.core.expr import (
    EqualityExpression,
    ExternalFunctionExpression,
    ProductExpression,
    is_fixed,
    replace_expressions,
)
from pyomo.core.expr.base import ExpressionBase
from pyomo.core.expr.numvalue import NumericValue

from idaes_tnn._compat.pyomo import called_function
from idaes_tnn.common.labels import interval
from idaes_tnn.modeling.blocks import Embedded
from idaes_tnn.modeling.reduced_space import calls, network_of
from idaes_tnn.modeling.values import finite_value


def split_model(
    model: BlockData, aside: Sequence[BlockData] = ()
) -> tuple[list[Embedded], list[ConstraintData]]:
    """The networks under a block, and its other active constraints, which call no network.

    Each surrogate block in ``aside`` counts as its network, in place of its ``equations``.
    Outputs with no active row are left out. No variable is an output twice, or an input and an
    output of one network; it may be an input of another.
    """
    splitter = _Splitter()
    for objective in model.component_data_objects(Objective, active=True):
        if any(True for _ in calls(objective.expr, set())):
            raise ValueError(
                f"The objective {objective.name} calls a surrogate's network directly. Write it "
                "in terms of the block's output variables."
            )
    seen: set[int] = set()
    for block in aside:
        splitter.add_block(block)
        seen.update(map(id, block.equations.component_data_objects(Constraint)))
    for row in model.component_data_objects(Constraint, active=True, descend_into=Block):
        if id(row) not in seen:  # References list a row again
            seen.add(id(row))
            splitter.add(row)
    return splitter.finish()


def origin(component: ComponentData | None) -> ComponentData | None:
    """What a result of ``split_model`` stands for in the model.

    That is the component itself if it is the model's, the model's row for a rewritten one, and
    ``None`` for a stand-in variable or the constraint that defines it.
    """
    return getattr(component, "_stands_for", component)


_Outputs: TypeAlias = dict[int, tuple[VarData, ConstraintData | None]]  # by position


class _Splitter:
    def __init__(self) -> None:
        self._uses: dict[Hashable, tuple[Embedded, _Outputs]] = {}
        self._others: list[ConstraintData] = []
        self._outputs: set[int] = set()
        self._plain: set[int] = set()  # named expressions that hold no call

    def add(self, row: ConstraintData) -> None:
        var, call = _as_built(row.expr)
        if var is not None and id(var) not in self._outputs:
            use, outputs = self._use(call)
            if _position(call) not in outputs and all(var is not x for x in use.inputs):
                outputs[_position(call)] = var, row
                self._outputs.add(id(var))
                return
        plain = self._without_calls(row.expr)
        self._others.append(row if plain is row.expr else stand_in_row(plain, row.name, row))

    def add_block(self, block: BlockData) -> None:
        use = Embedded.declared_by(block)
        outputs: _Outputs = {}
        self._uses[id(block)] = use, outputs
        inputs = set(map(id, use.inputs))
        for position, (label, var) in enumerate(zip(use.surrogate.output_labels(), use.outputs)):
            row = block.equations.output_rows[label]
            if id(var) in self._outputs or id(var) in inputs:
                taken, var = var, stand_in(f"{use.name}'s output {label}", var.value)
                self._others.append(stand_in_row(var == taken, row.name, row))
                row = None
            outputs[position] = var, row
            self._outputs.add(id(var))

    def finish(self) -> tuple[list[Embedded], list[ConstraintData]]:
        for use, outputs in self._uses.values():
            use.positions = sorted(outputs)
            use.outputs, use.rows = map(list, zip(*(outputs[k] for k in use.positions)))
        return [use for use, _ in self._uses.values()], self._others

    def _without_calls(self, expression: ExpressionBase) -> ExpressionBase:
        swaps = {id(call): self._output(call) for call in list(calls(expression, self._plain))}
        return replace_expressions(expression, swaps) if swaps else expression

    def _output(self, call: ExternalFunctionExpression) -> VarData:
        use, outputs = self._use(call)
        position = _position(call)
        if position not in outputs:
            label = use.surrogate.output_labels()[position]
            var = stand_in(f"{use.name}'s output {label}", finite_value(call))
            outputs[position] = var, None
        return outputs[position][0]

    def _use(self, call: ExternalFunctionExpression) -> tuple[Embedded, _Outputs]:
        network = called_function(call)
        assert network is not None
        arguments = call.args[:-1]
        key = (id(network), *map(_structure, arguments))
        if key not in self._uses:
            use = Embedded(network.parent_block(), network.surrogate, [])
            for label, argument in zip(use.surrogate.input_labels(), arguments, strict=True):
                use.inputs.append(self._input(argument, use, label))
            self._uses[key] = use, {}
        return self._uses[key]

    def _input(self, argument: NumericValue, use: Embedded, label: str) -> VarData:
        if is_var(argument):
            return argument
        var = stand_in(f"{use.name}'s input {label}", finite_value(argument))
        if is_fixed(argument):
            var.fix()
        else:
            argument = self._without_calls(argument)
            ends = compute_bounds_on_expr(argument)
            # Those bounds are rounded to nearest; the link is what confines the variable.
            margin = 1e-12 * max((abs(end) for end in ends if end is not None), default=0.0)
            lower, upper = interval(*ends)
            var.bounds = (lower - margin, upper + margin)
            self._others.append(stand_in_row(var == argument, f"the link to {var.name}", None))
        return var


def _as_built(relation: ExpressionBase) -> tuple[VarData | None, ExternalFunctionExpression | None]:
    """``(variable, call)`` if a row reads ``variable == call``, and otherwise ``(None, None)``."""
    if isinstance(relation, EqualityExpression) and is_var(relation.args[0]):
        var, call = relation.args
        if isinstance(call, ProductExpression) and call.args[1] is var.get_units():
            call = call.args[0]
        if network_of(call) is not None:
            return var, call
    return None, None


def is_var(node: NumericValue) -> bool:
    return type(node) not in native_types and node.is_variable_type()


def _position(call: ExternalFunctionExpression) -> int:
    return int(value(call.args[-1]))


def _structure(node: NumericValue) -> object:
    """A key that two expressions share only if they are the same function of the same leaves."""
    if type(node) in native_types:
        return (node,)
    if not node.is_expression_type() or node.is_named_expression_type():
        return id(node)
    return (type(node), node.getname(), id(network_of(node)), *map(_structure, node.args))


def standing_for(component: ComponentData, source: ComponentData | None) -> ComponentData:
    """A new component that belongs to no block, and whose ``origin`` is that of ``source``."""
    component.construct()
    component._stands_for = origin(source)
    return component


def stand_in(name: str, start: float | None) -> VarData:
    return standing_for(Var(name=name, initialize=start), None)


def stand_in_row(relation: ExpressionBase, name: str, row: ConstraintData | None) -> ConstraintData:
    return standing_for(Constraint(name=name, expr=relation), row)
