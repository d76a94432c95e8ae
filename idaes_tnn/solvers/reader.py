"""Reads a Pyomo model into factorable form, and refuses what cannot be certified."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction
from functools import reduce

import numpy as np
from pyomo.common.numeric_types import native_types
from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr
from pyomo.core import expr as nodes
from pyomo.core import maximize, value
from pyomo.core.base.component import ComponentData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.objective import ObjectiveData
from pyomo.core.base.var import VarData
from pyomo.core.expr.numeric_expr import MaxExpression, MinExpression
from pyomo.core.expr.numvalue import NumericValue

from idaes_tnn.graph import select_outputs
from idaes_tnn.maths.functions import INTRINSICS
from idaes_tnn.modeling.blocks import Embedded
from idaes_tnn.search.factoring import Factoring, Form, as_constant, constant, scaled, total
from idaes_tnn.search.problem import NetworkConstraint, Problem


@dataclass(frozen=True)
class Reading:
    """A model's problem, and the way back from its columns."""

    problem: Problem
    variables: dict[int, VarData]  # by column
    embedded: list[Embedded]  # one for each of the problem's networks
    broken: list[str]  # constraints that the fixed variables alone violate
    # What a presolve starts from: the exact rows, and the networks with only the model's outputs.
    factoring: Factoring
    networks: list[NetworkConstraint]
    makers: list[tuple[int, ComponentData]]  # each row and objective, after the columns made so far


def read(
    networks: Sequence[Embedded],
    constraints: Sequence[ConstraintData],
    objective: ObjectiveData | None,
    tolerance: float,
    deadline: float = math.inf,
) -> Reading:
    """The minimisation that a model states. Outputs that nothing constrains are left out.

    Raises ``TimeoutError`` at the ``deadline``.
    """
    reader = _Reader(deadline)
    broken = [row.name for row in constraints if not reader.add(row, tolerance)]
    goal = {} if objective is None else reader.form(objective.expr, objective)
    flip = objective is not None and objective.sense == maximize
    column = reader.factoring.column(scaled(goal, -1) if flip else goal)
    inputs = [np.array([reader.column(var) for var in use.inputs]) for use in networks]
    kept = []
    for use, columns in zip(networks, inputs):
        pairs = [(p, var) for p, var in zip(use.positions, use.outputs) if reader.matters(var)]
        if pairs:
            graph = select_outputs(use.surrogate.graph, [p for p, _ in pairs])
            outputs = np.array([reader.column(var) for _, var in pairs])
            kept.append((use, NetworkConstraint(use.name, graph, columns, outputs)))
    uses, plain = [use for use, _ in kept], [network for _, network in kept]
    problem = reader.factoring.build(column, plain)
    return Reading(problem, reader.variables, uses, broken, reader.factoring, plain, reader.makers)


class _Uncertifiable(Exception):
    pass


def _log(number: Fraction) -> Fraction:
    """To 40 digits, so that a coefficient made from it is still within one rounding."""
    context = Context(prec=40)
    return Fraction(context.ln(context.divide(Decimal(number.numerator), number.denominator)))


def _number(node: NumericValue) -> Form:
    number = value(node, exception=False)
    if number is None or isinstance(number, complex) or not math.isfinite(number):
        raise _Uncertifiable(f"{node} has the value {number}, not a finite number")
    return constant(float(number))


class _Reader(nodes.StreamBasedExpressionVisitor):
    def __init__(self, deadline: float) -> None:
        super().__init__()
        self._deadline = deadline
        self.factoring = Factoring()
        self.variables: dict[int, VarData] = {}
        self._columns: dict[int, int] = {}
        self._named: dict[int, Form] = {}
        self.makers: list[tuple[int, ComponentData]] = []

    def matters(self, var: VarData) -> bool:
        free = not var.fixed and var.is_continuous() and var.bounds == (None, None)
        return id(var) in self._columns or not free

    def column(self, var: VarData) -> int:
        if id(var) not in self._columns:
            if not (var.fixed or var.is_continuous() or var.is_integer()):
                raise ValueError(
                    f"tnn_global cannot certify {var.name}: its domain {var.domain} is neither an "
                    "interval nor a range of integers."
                )
            lower, upper = (var.value, var.value) if var.fixed else var.bounds
            column = self.factoring.variable(
                -math.inf if lower is None else lower,
                math.inf if upper is None else upper,
                var.is_integer() and not var.fixed,
            )
            self._columns[id(var)], self.variables[column] = column, var
        return self._columns[id(var)]

    def add(self, row: ConstraintData, tolerance: float) -> bool:
        """Add a constraint. False if it has no free variable, and does not hold."""
        lower, body, upper = row.to_bounded_expression()
        form = self.form(body, row)
        low, high = (
            None
            if end is None or value(end, exception=False) == absent
            else as_constant(self.form(end, row))
            for end, absent in ((lower, -math.inf), (upper, math.inf))
        )
        if (number := as_constant(form)) is None:
            self.factoring.row(form, low, high)
            return True
        slack = tolerance + 16 * math.ulp(number)
        return (low is None or low - number <= slack) and (high is None or number - high <= slack)

    def form(self, expression: NumericValue, component: ComponentData) -> Form:
        try:
            form = self.walk_expression(expression)
            self.makers.append((len(self.factoring.columns), component))
            return form
        except _Uncertifiable as error:
            raise ValueError(f"tnn_global cannot certify {component.name}: {error}.") from None
        except (ArithmeticError, ValueError) as error:
            raise ValueError(
                f"{component.name} is undefined at its fixed values and parameters: {error!r}."
            ) from error

    def initializeWalker(self, expression: NumericValue) -> tuple[bool, Form | None]:
        return self.beforeChild(None, expression, 0)

    def beforeChild(
        self, node: NumericValue, child: NumericValue, index: int
    ) -> tuple[bool, Form | None]:
        if type(child) in native_types:
            return False, _number(child)
        if not child.is_expression_type():
            free = child.is_variable_type() and not child.fixed
            return False, {self.column(child): Fraction(1)} if free else _number(child)
        if id(child) in self._named:
            return False, self._named[id(child)]
        if isinstance(child, nodes.Expr_ifExpression):
            if not nodes.is_fixed(child.arg(0)):
                raise _Uncertifiable("it has an Expr_if that can switch. Use a binary variable")
            return False, self._branch(child.arg(1 if value(child.arg(0)) else 2))
        if isinstance(child, nodes.ExternalFunctionExpression):
            if not child.is_fixed():
                raise _Uncertifiable(
                    f"it calls the ExternalFunction {child.getname()}, which cannot be bounded. "
                    "Write it as equations"
                )
            return False, _number(child)
        return True, None

    def _branch(self, expression: NumericValue) -> Form:
        # A walker cannot be entered twice, so a second one shares this one's state.
        return nodes.StreamBasedExpressionVisitor(
            initializeWalker=self.initializeWalker,
            beforeChild=self.beforeChild,
            exitNode=self.exitNode,
        ).walk_expression(expression)

    def exitNode(self, node: NumericValue, forms: list[Form]) -> Form:
        f = self.factoring
        if time.perf_counter() > self._deadline:
            raise TimeoutError
        if node.is_named_expression_type():
            return self._named.setdefault(id(node), forms[0])
        match node:
            case nodes.SumExpression() | nodes.NPV_SumExpression():
                return f.sum(forms)
            case nodes.NegationExpression():
                return scaled(forms[0], -1)
            case nodes.ProductExpression():
                return f.product(*forms)
            case nodes.DivisionExpression():
                return f.product(forms[0], f.power(forms[1], -1.0))
            case _ if all(as_constant(form) is not None for form in forms):
                if not nodes.is_fixed(node):  # Its variables cancel, and may have no values.
                    numbers = tuple(float(as_constant(form) or 0) for form in forms)
                    node = node.create_node_with_local_data(numbers)
                return _number(node)
            case nodes.PowExpression():
                return self._power(node, *forms)
            case MaxExpression() | MinExpression():
                sign = 1 if isinstance(node, MaxExpression) else -1
                return reduce(lambda a, b: self._extreme(a, b, sign), forms)
            case nodes.UnaryFunctionExpression():
                return self._function(node.getname(), forms[0])
        raise _Uncertifiable(f"it has a {type(node).__name__}, which cannot be bounded")

    def _extreme(self, a: Form, b: Form, sign: int) -> Form:
        distance = self._function("abs", total(a, scaled(b, -1)))
        return scaled(total(a, b, scaled(distance, sign)), 0.5)

    def _power(self, node: NumericValue, base: Form, exponent: Form) -> Form:
        if (number := as_constant(exponent)) is not None:
            return self.factoring.power(base, float(number))
        number = as_constant(base)
        if number is not None and number > 0:
            return self._function("exp", scaled(exponent, _log(number)))
        if not (compute_bounds_on_expr(node.arg(0))[0] or 0) > 0:
            raise _Uncertifiable(
                f"in {node} the exponent is free and the base may not be positive. Give the base "
                "a positive lower bound"
            )
        return self._function("exp", self.factoring.product(exponent, self._function("log", base)))

    def _function(self, name: str, x: Form) -> Form:
        f, of, one = self.factoring, self._function, constant(1)
        if name in INTRINSICS:
            return f.apply(INTRINSICS[name], x)

        def hyperbolic(sign: int) -> Form:
            return scaled(total(of("exp", x), scaled(of("exp", scaled(x, -1)), sign)), 0.5)

        derived: dict[str, Callable[[], Form]] = {
            "log10": lambda: scaled(of("log", x), 1 / _log(Fraction(10))),
            "tan": lambda: f.product(of("sin", x), f.power(of("cos", x), -1.0)),
            "acos": lambda: total(of("asin", one), scaled(of("asin", x), -1)),
            "sinh": lambda: hyperbolic(-1),
            "cosh": lambda: hyperbolic(1),
            "acosh": lambda: of("log", total(x, of("sqrt", total(f.power(x, 2.0), constant(-1))))),
            "atanh": lambda: total(
                scaled(of("log", total(one, x)), 0.5),
                scaled(of("log", total(one, scaled(x, -1))), -0.5),
            ),
        }
        if name not in derived:
            raise _Uncertifiable(f"it uses {name}, which jumps. Use an integer variable")
        return derived[name]()
