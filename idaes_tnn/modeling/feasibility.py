"""Which rows and bounds a model's current values violate, by Pyomo's own evaluation of them."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from pyomo.common.collections import ComponentSet
from pyomo.common.numeric_types import native_types
from pyomo.core import Block, Constraint, Objective, Var
from pyomo.core.base.block import BlockData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData
from pyomo.core.expr import (
    DivisionExpression,
    NegationExpression,
    PowExpression,
    ProductExpression,
    RangedExpression,
    StreamBasedExpressionVisitor,
    SumExpression,
    UnaryFunctionExpression,
    identify_variables,
)
from pyomo.core.expr.numvalue import NumericValue

from idaes_tnn.common.labels import interval
from idaes_tnn.modeling.values import finite_value

Condition: TypeAlias = ConstraintData | VarData
# Of the size of a row's terms: no floating-point point can be asked to do better.
ROUNDING = 64 * sys.float_info.epsilon


@dataclass(frozen=True, eq=False)
class Violation:
    """A row, or a variable's bounds or integrality, missed by ``amount``: infinite if NaN."""

    component: Condition
    amount: float

    def __str__(self) -> str:
        name = self.component.name
        if math.isinf(self.amount):
            return f"{name} has no finite value here."
        if self.component.ctype is Constraint:
            return f"{name} is violated by {self.amount:.3g}."
        return f"{name} is {self.component.value:.8g}, {self.amount:.3g} from any allowed value."


def violations(
    model: BlockData,
    tolerance: float | Callable[[Condition], float],
    relative: float = ROUNDING,
    skip: Iterable[Condition] = (),
    variables: Iterable[VarData] | None = None,
) -> list[Violation]:
    """The active rows under ``model``, and free ``variables``, that its values miss. Worst first.

    Each may miss by ``tolerance`` plus ``relative`` times the size of its terms. The variables
    default to those that an active row or objective reads: no solver gives a value to any other.
    """
    allowed = tolerance if callable(tolerance) else lambda _: tolerance
    rows = ComponentSet(model.component_data_objects(Constraint, active=True))
    rows -= (left_out := ComponentSet(skip))
    if variables is None:
        parts = (*rows, *model.component_data_objects(Objective, active=True))
        variables = ComponentSet(var for part in parts for var in identify_variables(part.expr))
    amounts = [(row, _distance(finite_value(row.body), row.lb, row.ub)) for row in rows]
    for var in variables:
        if not var.fixed and var not in left_out and (x := finite_value(var)) is not None:
            fraction = abs(x - round(x)) if var.is_integer() else 0.0
            amounts.append((var, max(_distance(x, var.lb, var.ub), fraction)))
    sizes = _Sizes()
    found = [
        Violation(part, amount)
        for part, amount in amounts
        if amount and amount > (room := allowed(part))
        if math.isinf(amount) or amount > room + relative * sizes.of(part)
    ]
    return sorted(found, key=lambda violation: -violation.amount)


def crossed_bounds(model: BlockData) -> Iterator[Condition]:
    """The rows and free variables under ``model``, used or not, that can take no value."""
    for row in model.component_data_objects(Constraint, active=True):
        if isinstance(row.expr, RangedExpression) and _is_empty(row.lb, row.ub):
            yield row
    for var in model.component_data_objects(Var, active=True, descend_into=Block):
        if not var.fixed and _is_empty(var.lb, var.ub, var.is_integer()):
            yield var


def _is_empty(lower: float | None, upper: float | None, whole: bool = False) -> bool:
    return (
        lower is not None and upper is not None and (math.ceil(lower) if whole else lower) > upper
    )


def _distance(number: float | None, lower: float | None, upper: float | None) -> float:
    lower, upper = interval(lower, upper)
    return math.inf if number is None else max(lower - number, number - upper, 0.0)


class _Sizes(StreamBasedExpressionVisitor):
    """Gives ``(value, size)``, where the size is what the value would be if nothing cancelled."""

    def __init__(self) -> None:
        super().__init__()
        self._named: dict[int, tuple[float, float]] = {}

    def of(self, part: Condition) -> float:
        return self.walk_expression(part.body if part.ctype is Constraint else part)[1]

    def initializeWalker(self, expression: NumericValue) -> tuple[bool, object]:
        return self.beforeChild(None, expression, 0)

    def beforeChild(self, node: object, child: NumericValue, index: int) -> tuple[bool, object]:
        if isinstance(child, str):  # an external function's argument
            return False, (child, 0.0)
        if type(child) not in native_types and child.is_expression_type():
            return id(child) not in self._named, self._named.get(id(child))
        number = finite_value(child)
        return False, (math.nan, 0.0) if number is None else (number, abs(number))

    def exitNode(self, node: NumericValue, parts: list[tuple[float, float]]) -> tuple[float, float]:
        if node.is_named_expression_type():
            return self._named.setdefault(id(node), parts[0])
        numbers, sizes = [part[0] for part in parts], [part[1] for part in parts]
        if isinstance(node, SumExpression):
            return sum(numbers), sum(sizes)
        if isinstance(node, ProductExpression):
            return numbers[0] * numbers[1], sizes[0] * sizes[1]
        if isinstance(node, NegationExpression):
            return -numbers[0], sizes[0]
        number = finite_value(node.create_node_with_local_data(tuple(numbers)))
        if number is None:
            return math.nan, 0.0
        if isinstance(node, DivisionExpression):
            return number, (sizes[0] + abs(number) * sizes[1]) / abs(numbers[1])
        if isinstance(node, UnaryFunctionExpression | PowExpression) and sizes[0]:
            # The argument's own rounding passes through the function's slope.
            nudged = (numbers[0] + ROUNDING * sizes[0], *numbers[1:])
            beside = finite_value(node.create_node_with_local_data(nudged))
            return number, abs(number) + (
                0.0 if beside is None else abs(beside - number) / ROUNDING
            )
        return number, abs(number)
