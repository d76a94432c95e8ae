"""A model with surrogate blocks for MAiNGO in reduced space: only its inputs are variables."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable
from functools import reduce
from typing import Any

import maingopy as mg
import numpy as np
import pyomo.environ as pyo
from pyomo.core import expr

from idaes_tnn.graph import Array, Node, forward
from idaes_tnn.modeling.embedding import split_model


def _each(function: Callable[..., Any], *arrays: Any) -> Array:
    return np.frompyfunc(function, len(arrays), 1)(*arrays)


def _sigmoid(x: Any) -> Any:
    return 0.5 + 0.5 * mg.tanh(0.5 * x)


def _softmax(node: Node, x: Array) -> Array:
    """As ``1 / sum(exp(x[j] - x[i]))``, whose denominator's interval stays above zero."""
    if not node.params["mask"].all():
        raise NotImplementedError("a masked softmax")
    # The cap keeps MAiNGO's intervals finite, and changes no weight in float64 by more than 1e-130.
    powers = _each(lambda lead: mg.exp(mg.min(lead, 300.0)), x[..., None, :] - x[..., None])
    return 1 / powers.sum(axis=-1)


def _layer_norm(node: Node, x: Array) -> Array:
    c = x - x.sum(axis=-1, keepdims=True) / x.shape[-1] if node.params["centre"] else x
    variance = _each(mg.sqr, c).sum(axis=-1, keepdims=True) / x.shape[-1] + node.params["eps"]
    normal, reach = c / _each(mg.sqrt, variance), x.shape[-1] ** 0.5
    return _each(lambda y: mg.bounding_func(y, -reach, reach), normal)


_FUNCTIONS = {"relu": lambda x: mg.max(x, 0.0), "silu": lambda x: x * _sigmoid(x), "tanh": mg.tanh}
_RULES: dict[str, Callable[..., Any]] = forward.RULES | {
    "constant": lambda node: _each(mg.FFVar, node.params["value"][None]),
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "elementwise": lambda node, x: _each(_FUNCTIONS[node.params["function"]], x),
}
_OPERATIONS = {
    expr.SumExpression: operator.add,
    expr.ProductExpression: operator.mul,
    expr.PowExpression: lambda base, power: mg.pow(base, int(power)),
}


def _translate(node: Any, known: dict[int, Any]) -> Any:
    if expr.is_fixed(node):
        return float(pyo.value(node))
    if node.is_variable_type():
        return known[id(node)]
    arguments = [_translate(argument, known) for argument in node.args]
    if isinstance(node, expr.NegationExpression):
        return -arguments[0]
    return reduce(next(f for kind, f in _OPERATIONS.items() if isinstance(node, kind)), arguments)


class ReducedSpace(mg.MAiNGOmodel):
    """For polynomial rows over bounded continuous variables, as in the case studies."""

    def __init__(self, model: pyo.ConcreteModel) -> None:
        super().__init__()
        self._networks, self._rows = split_model(model)
        (self._objective,) = model.component_data_objects(pyo.Objective, active=True)
        outputs = {id(var) for use in self._networks for var in use.outputs}
        everything = model.component_data_objects(pyo.Var)
        self._free = [var for var in everything if not var.fixed and id(var) not in outputs]

    def get_variables(self) -> list[Any]:
        return [mg.OptimizationVariable(mg.Bounds(*v.bounds), mg.VT_CONTINUOUS) for v in self._free]

    def get_initial_point(self) -> list[float]:
        return [float(var.value) for var in self._free]

    def evaluate(self, variables: list[Any]) -> Any:
        known = dict(zip(map(id, self._free), variables))
        limits = [row.to_bounded_expression() for row in self._rows]
        for use in self._networks:
            x = np.array(
                [
                    [
                        known.get(id(v)) if not v.fixed else mg.FFVar(float(v.value))
                        for v in use.inputs
                    ]
                ]
            )
            y = deque(use.surrogate.graph.interpret(_RULES, x), maxlen=1).pop()[0]
            known |= {id(var): y[k] for var, k in zip(use.outputs, use.positions)}
            limits += [(var.lb, var, var.ub) for var in use.outputs]
        result = mg.EvaluationContainer()
        result.objective = float(self._objective.sense) * _translate(self._objective.expr, known)
        result.ineq = [
            sign * (_translate(body, known) - pyo.value(end))
            for lower, body, upper in limits
            for sign, end in ((-1.0, lower), (1.0, upper))
            if end is not None
        ]
        return result


def solve(model: pyo.ConcreteModel, limit: float) -> tuple[bool, float, float]:
    """Whether the gap closed to 1e-4, the best objective, and the bound. It prints its progress."""
    problem = ReducedSpace(model)
    solver = mg.MAiNGO(problem)
    options = {"epsilonR": 1e-4, "epsilonA": 1e-9, "maxwTime": max(10, round(limit))}
    options |= {"loggingDestination": 1, "writeResultFile": 0, "BAB_printFreq": 10}
    for name, value in options.items():
        solver.set_option(name, value)
    status = solver.solve()
    sense = float(next(model.component_data_objects(pyo.Objective, active=True)).sense)
    found = status in (mg.GLOBALLY_OPTIMAL, mg.FEASIBLE_POINT)
    best = solver.get_objective_value() if found else np.inf
    return status == mg.GLOBALLY_OPTIMAL, sense * best, sense * solver.get_final_LBD()
