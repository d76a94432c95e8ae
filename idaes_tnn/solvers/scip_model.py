"""A Pyomo model as a SCIP model.

Pyomo's own ``scip_direct`` drops the constant from the body of a two-sided row, and knows fewer
kinds of expression, so the translation is made here.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import reduce

import pyscipopt as scip
from pyomo.common.collections import ComponentMap
from pyomo.common.numeric_types import native_types
from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr
from pyomo.core import SOSConstraint, value
from pyomo.core import expr as nodes
from pyomo.core.base.component import ComponentData
from pyomo.core.base.var import VarData
from pyomo.core.expr.numeric_expr import MaxExpression, MinExpression
from pyomo.core.expr.numvalue import NumericValue
from pyscipopt.scip import GenExpr, buildGenExprObj

from idaes_tnn.modeling.values import finite_value
from idaes_tnn.solvers.problem import SplitModel, Unsupported

Term = float | scip.Expr | GenExpr
# PySCIPOpt multiplies polynomials out, copies a reused part, and recurses through a nested one.
_MOST_TERMS, _HIGHEST_DEGREE, _MOST_OPERATIONS = 100_000, 8, 100
_FUNCTIONS: dict[str, Callable[[Term], Term]] = {
    "abs": lambda x: x.__abs__(),
    "exp": scip.exp,
    "log": scip.log,
    "sqrt": scip.sqrt,
    "sin": scip.sin,
    "cos": scip.cos,
    "log10": lambda x: scip.log(x) / math.log(10),
    "tan": lambda x: scip.sin(x) / scip.cos(x),
    "sinh": lambda x: (scip.exp(x) - scip.exp(-x)) / 2,
    "cosh": lambda x: (scip.exp(x) + scip.exp(-x)) / 2,
    "tanh": lambda x: 1 - 2 / (scip.exp(2 * x) + 1),
    "asinh": lambda x: scip.log(x + scip.sqrt(x**2 + 1)),
    "acosh": lambda x: scip.log(x + scip.sqrt(x**2 - 1)),
    "atanh": lambda x: (scip.log(1 + x) - scip.log(1 - x)) / 2,
}


class ScipModel(nodes.StreamBasedExpressionVisitor):
    """``model`` optimises the variable ``goal``. ``columns`` maps the free Pyomo variables.

    ``parts`` are further variables, each with the piece of a large expression that it equals.
    Raises ``TimeoutError`` at the ``deadline``.
    """

    def __init__(self, split: SplitModel, deadline: float = math.inf) -> None:
        super().__init__()
        self.parts: list[tuple[scip.Variable, Term]] = []
        self._deadline = deadline
        self._operations: dict[int, tuple[int, Term]] = {}  # The term keeps its id in use.
        self.model, self.columns = scip.Model(), ComponentMap()
        self._named: dict[int, Term] = {}
        self._sense = split.sense
        for row in split.constraints:
            lower, body, upper = row.to_bounded_expression(evaluate_bounds=True)
            term = self._translated(body, row)
            if lower is not None or upper is not None:
                self.model.addCons(scip.ExprCons(scip.Expr() + term, lhs=lower, rhs=upper))
        for group in split.model.component_data_objects(SOSConstraint, active=True):
            if group.level not in (1, 2):
                raise Unsupported(f"SCIP takes SOS of levels 1 and 2, and {group.name} is neither.")
            members, weights = zip(*((self._column(v), w) for v, w in group.get_items()))
            add = self.model.addConsSOS1 if group.level == 1 else self.model.addConsSOS2
            add(list(members), weights=list(weights))
        # SCIP's objective is linear, so the model's bounds one more variable.
        objective = split.objective
        self.objective = 0.0 if objective is None else self._translated(objective.expr, objective)
        self.goal = self.model.addVar(lb=None)
        self.model.setObjective(self.goal, "minimize" if self._sense > 0 else "maximize")

    def add_objective_row(self, weight: float) -> None:
        self.model.addCons(self._sense * weight * (self.objective - self.goal) <= 0)

    def _column(self, var: VarData) -> scip.Variable:
        if var not in self.columns:
            if not (var.fixed or var.is_continuous() or var.is_integer()):
                raise Unsupported(f"SCIP cannot take the domain {var.domain} of {var.name}.")
            kind = "C" if var.fixed or var.is_continuous() else "B" if var.is_binary() else "I"
            lower, upper = (var.value, var.value) if var.fixed else var.bounds
            self.columns[var] = self.model.addVar(lb=lower, ub=upper, vtype=kind)
        return self.columns[var]

    def _translated(self, expression: NumericValue, owner: ComponentData) -> Term:
        try:
            return self.walk_expression(expression)
        except (Unsupported, ZeroDivisionError) as error:
            raise Unsupported(f"tnn_scip cannot take {owner.name}: {error}.") from None

    def initializeWalker(self, expression: NumericValue) -> tuple[bool, Term | None]:
        return self.beforeChild(None, expression, 0)

    def beforeChild(self, node: object, child: NumericValue, k: int) -> tuple[bool, Term | None]:
        if type(child) in native_types:
            return False, float(child)
        if child.is_variable_type() and not child.fixed:
            return False, self._column(child)
        if id(child) in self._named:
            return False, self._named[id(child)]
        if isinstance(child, nodes.Expr_ifExpression):
            if not nodes.is_fixed(child.arg(0)):
                raise Unsupported("it has an Expr_if that can switch. Use a binary variable")
            # A walker cannot be entered twice, so a second one shares this one's state.
            branch = nodes.StreamBasedExpressionVisitor(
                initializeWalker=self.initializeWalker,
                beforeChild=self.beforeChild,
                exitNode=self.exitNode,
            )
            return False, branch.walk_expression(child.arg(1 if value(child.arg(0)) else 2))
        external = isinstance(child, nodes.ExternalFunctionExpression)
        if child.is_expression_type() and not external:
            return True, None
        if not child.is_fixed():
            raise Unsupported(f"it calls the ExternalFunction {child.getname()}")
        return False, _number(child)

    def exitNode(self, node: NumericValue, terms: list[Term]) -> Term:
        if time.perf_counter() > self._deadline:
            raise TimeoutError
        if node.is_named_expression_type():
            return self._named.setdefault(id(node), terms[0])
        counts = [self._operations.get(id(term), (0,))[0] for term in terms]
        for k, count in enumerate(counts):
            if count > _MOST_OPERATIONS and not isinstance(node, nodes.SumExpression):
                terms[k], counts[k] = self._part(node.arg(k), terms[k]), 0
        if isinstance(term := self._combined(node, terms), GenExpr):
            self._operations[id(term)] = 1 + sum(counts), term
        return term

    def _part(self, node: NumericValue, term: Term) -> scip.Variable:
        column = self.model.addVar(lb=None)
        self.model.addCons(term - column == 0)
        self.parts.append((column, term))
        if node.is_named_expression_type():
            self._named[id(node)] = column
        return column

    def _combined(self, node: NumericValue, terms: list[Term]) -> Term:
        match node:
            case _ if all(isinstance(term, float) for term in terms):
                return _number(node.create_node_with_local_data(tuple(terms)))
            case nodes.SumExpression():
                return _sum(terms)
            case nodes.NegationExpression():
                return -terms[0]
            case nodes.ProductExpression():
                return (terms[0] if _expands(terms) else buildGenExprObj(terms[0])) * terms[1]
            case nodes.DivisionExpression():
                return terms[0] / terms[1]
            case nodes.PowExpression():
                return _power(node, *terms)
            case MaxExpression() | MinExpression():
                sign = 1 if isinstance(node, MaxExpression) else -1
                return reduce(lambda a, b: (a + b + sign * _FUNCTIONS["abs"](a - b)) / 2, terms)
            case nodes.UnaryFunctionExpression() if node.getname() in _FUNCTIONS:
                return _FUNCTIONS[node.getname()](terms[0])
        raise Unsupported(f"SCIP has no operator for {node.getname()}")


def _number(node: NumericValue) -> float:
    if (number := finite_value(node)) is None:
        raise Unsupported(f"{node} has no finite value")
    return float(number)


def _sum(terms: list[Term]) -> Term:
    """By halves, because adding to a ``GenExpr`` copies it."""
    if len(terms) < 64 or not any(isinstance(term, GenExpr) for term in terms):
        return scip.quicksum(terms)
    return _sum(terms[: len(terms) // 2]) + _sum(terms[len(terms) // 2 :])


def _expands(factors: list[Term]) -> bool:
    """Whether their product is small enough to be multiplied out."""
    sums = [factor for factor in factors if isinstance(factor, scip.Expr)]
    return len(sums) < 2 or (
        math.prod(len(x.terms) for x in sums) <= _MOST_TERMS
        and sum(x.degree() for x in sums) <= _HIGHEST_DEGREE
    )


def _power(node: NumericValue, base: Term, exponent: Term) -> Term:
    if isinstance(exponent, float):
        if exponent > _HIGHEST_DEGREE or not _expands([base] * int(max(exponent, 0))):
            base = buildGenExprObj(base)
        return base**exponent if exponent else 1.0
    if not (compute_bounds_on_expr(node.arg(0))[0] or 0) > 0:
        raise Unsupported(f"in {node} the exponent is free and the base may not be positive")
    return scip.exp(exponent * (math.log(base) if isinstance(base, float) else scip.log(base)))
