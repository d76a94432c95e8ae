"""Which rows and bounds a model's current values violate, by evaluating them as written."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias

from pyomo.common.collections import ComponentSet
from pyomo.common.numeric_types import native_types
from pyomo.core import Block, Constraint, Objective, Var, value
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData
from pyomo.core.expr import (
    DivisionExpression,
    Expr_ifExpression,
    NegationExpression,
    PowExpression,
    ProductExpression,
    RangedExpression,
    StreamBasedExpressionVisitor,
    SumExpression,
    UnaryFunctionExpression,
    identify_variables,
    is_fixed,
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

    Each may miss by ``tolerance`` plus ``relative`` times the size of its terms. Constants and
    integers are allowed only their rounding, or a big M would excuse anything. The variables
    default to those that an active row or objective reads: no solver gives a value to any other.
    """
    allowed = tolerance if callable(tolerance) else lambda _: tolerance
    rows = ComponentSet(model.component_data_objects(Constraint, active=True))
    rows -= (left_out := ComponentSet(skip))
    if variables is None:
        parts = (*rows, *model.component_data_objects(Objective, active=True))
        variables = ComponentSet(var for part in parts for var in identify_variables(part.expr))
    free = (v for v in variables if not (v.fixed or v in left_out or finite_value(v) is None))
    found, evaluator = [], _Evaluator(ROUNDING / max(relative, ROUNDING))
    for part in (*rows, *free):
        number, size = evaluator.walk_expression(part.body if part.ctype is Constraint else part)
        amount = _distance(number, part.lb, part.ub)
        if part.ctype is Var and part.is_integer():
            amount = max(amount, abs(number - round(number)))
        if amount and amount > allowed(part) + (relative * size if math.isfinite(size) else 0.0):
            found.append(Violation(part, amount))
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


def _distance(number: float, lower: float | None, upper: float | None) -> float:
    lower, upper = interval(lower, upper)
    return max(lower - number, number - upper, 0.0) if math.isfinite(number) else math.inf


class _Evaluator(StreamBasedExpressionVisitor):
    """Gives ``(value, size)``, where the size is what the value would be if nothing cancelled.

    It reads a row as solvers do, where Pyomo gives up: in double precision, through an overflow,
    past a branch that is not taken or a term with a fixed factor of zero, and each named
    expression once. NaN is undefined. A number that no solver moves continuously counts ``exact``
    times its size.
    """

    def __init__(self, exact: float) -> None:
        super().__init__()
        self._exact = exact
        self._known: dict[int, tuple[float, float]] = {}  # by component

    def initializeWalker(self, expression: NumericValue) -> tuple[bool, object]:
        return self.beforeChild(None, expression, 0)

    def beforeChild(self, node: object, child: NumericValue, index: int) -> tuple[bool, object]:
        if type(child) in (float, int):
            return False, (child, self._exact * abs(child))
        if id(child) in self._known:
            return False, self._known[id(child)]
        if type(child) not in native_types and child.is_expression_type():
            return True, None
        number, size = value(child, exception=False), 0.0
        if isinstance(number, Real):  # and not an external function's string
            moves = isinstance(child, VarData) and not child.fixed and not child.is_integer()
            number = number if isinstance(number, int) else float(number)
            size = abs(number) * (moves or self._exact)
        found = math.nan if number is None else number, size
        if isinstance(child, ComponentData):
            self._known[id(child)] = found
        return False, found

    def exitNode(self, node: NumericValue, parts: list[tuple[float, float]]) -> tuple[float, float]:
        if isinstance(node, ProductExpression):  # Most nodes are, so this comes first.
            (a, size_a), (b, size_b) = parts
            if math.isfinite(a * b):
                return a * b, max(size_a * abs(b), abs(a) * size_b)
        if node.is_named_expression_type():
            return self._known.setdefault(id(node), parts[0])
        numbers, sizes = zip(*parts) if parts else ((), ())
        if isinstance(node, SumExpression):
            return sum(numbers), sum(sizes)
        if isinstance(node, NegationExpression):
            return -numbers[0], sizes[0]
        if isinstance(node, Expr_ifExpression) and not math.isnan(numbers[0]):
            return parts[1 if numbers[0] else 2]
        if isinstance(node, ProductExpression):
            number, size, factors = numbers[0] * numbers[1], 0.0, node.args
        else:
            number, size = _applied(node, numbers), 0.0
            factors = node.args[:1] if isinstance(node, DivisionExpression) else ()
        if not math.isfinite(number):
            dropped = any(x == 0 and is_fixed(factor) for x, factor in zip(numbers, factors))
            return (0.0 if dropped else number), 0.0
        if isinstance(node, DivisionExpression):
            size = (sizes[0] + abs(number) * sizes[1]) / abs(numbers[1])
        elif isinstance(node, UnaryFunctionExpression | PowExpression) and sizes[0]:
            # The argument's own rounding passes through the function's slope.
            beside = _applied(node, [numbers[0] + ROUNDING * sizes[0], *numbers[1:]])
            size = abs(beside - number) / ROUNDING if math.isfinite(beside) else 0.0
        return number, size + self._exact * abs(number) * (not factors)


def _applied(node: NumericValue, numbers: Sequence[float]) -> float:
    if any(isinstance(x, float) and math.isnan(x) for x in numbers):
        return math.nan
    try:
        if isinstance(node, DivisionExpression):
            return numbers[0] / numbers[1]
        if isinstance(node, PowExpression):
            return math.pow(*numbers)
        if isinstance(node, UnaryFunctionExpression) and hasattr(math, node.getname()):
            return getattr(math, node.getname())(numbers[0])
        number = value(node.create_node_with_local_data(tuple(numbers)), exception=False)
    except OverflowError:
        return math.inf if numbers[0] > 0 else math.nan
    except (ValueError, ArithmeticError):
        return math.nan
    return float(number) if isinstance(number, Real) else math.nan
