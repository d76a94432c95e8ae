"""Write a program's variables and rows on a Pyomo block."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from pyomo.core import Binary, Block, Component, ConstraintList, NonNegativeIntegers, Reals, VarList
from pyomo.core.base.block import BlockData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData
from pyomo.core.expr import (
    EqualityExpression,
    InequalityExpression,
    LinearExpression,
    MonomialTermExpression,
    ProductExpression,
    RangedExpression,
    SumExpression,
)
from pyomo.core.expr.numvalue import NumericValue
from pyomo.core.expr.relational_expr import RelationalExpression

from idaes_tnn.modeling.equations.program import Constraints, Entries, Program, Relus, Variables

Written: TypeAlias = list[VarData] | list[ConstraintData] | BlockData


def write(
    block: BlockData, program: Program, inputs: list[VarData]
) -> tuple[list[VarData], list[Written]]:
    """Returns every variable by its number, and for each part its variables, rows or sub-block."""
    variables, written = list(inputs), list[Written]()
    components: dict[tuple[str, str], Component] = {}

    def component(
        layer: str, role: str, kind: Callable[..., Component], **options: object
    ) -> Component:
        if (layer, role) not in components:
            name = re.sub(r"\W+", "_", f"{layer}_{role}").strip("_")
            while hasattr(block, name):  # Two layers may differ only in their punctuation.
                name += "_"
            components[layer, role] = kind(**options)
            block.add_component(name, components[layer, role])
        return components[layer, role]

    made: Written
    for part in program.parts:
        if isinstance(part, Variables):
            domain = Binary if part.binary else Reals
            family = component(part.layer, part.role, VarList, domain=domain, starting_index=0)
            made = [family.add() for _ in part.lower]
            for var, lower, upper in zip(made, part.lower.tolist(), part.upper.tolist()):
                var.lower = lower if lower > -math.inf else None
                var.upper = upper if upper < math.inf else None
            variables += made
        elif isinstance(part, Constraints):
            family = component(part.layer, f"{part.role}_rows", ConstraintList, starting_index=0)
            made = [family.add(relation) for relation in _relations(part, variables)]
        else:
            family = component(part.layer, "relu", partial(Block, NonNegativeIntegers), dense=False)
            made = family[len(family)]
            variables += _add_relus(made, program.settings.relu, part, variables)
        written.append(made)
    return variables, written


def expressions(x: Entries, variables: list[VarData]) -> list[NumericValue | float]:
    """Each entry as a Pyomo expression or a number, flattened."""
    columns = (array.ravel().tolist() for array in x)
    return [b if k < 0 else a * variables[k] + b for k, a, b in zip(*columns)]


def _add_relus(
    block: BlockData, method: str, part: Relus, variables: list[VarData]
) -> list[VarData]:
    from idaes_tnn.modeling.equations.relu import add_relus

    inputs = [variables[k] for k in part.inputs]
    return add_relus(block, method, part.weight, part.bias, inputs, part.input_bounds, part.bounds)


def _relations(rows: Constraints, variables: list[VarData]) -> Iterator[RelationalExpression]:
    columns = map(variables.__getitem__, rows.linear.indices.tolist())
    terms = list(map(MonomialTermExpression, zip(rows.linear.data.tolist(), columns)))
    starts, (low, high) = rows.linear.indptr.tolist(), rows.sides
    nonlinear: list[list[NumericValue]] = [[] for _ in rows.constant]
    for row, coefficient, first, second in rows.products:
        monomial = MonomialTermExpression((coefficient, variables[first]))
        nonlinear[row].append(ProductExpression((monomial, variables[second])))
    if rows.call:
        function, arguments, weights = rows.call
        flat, width = expressions(arguments, variables), arguments.shift.shape[1]
        for row, weight in enumerate(weights.tolist()):
            nonlinear[row].append(weight * function(*flat[row * width : (row + 1) * width]))
    for start, stop, rest, side in zip(starts, starts[1:], nonlinear, (-rows.constant).tolist()):
        body = LinearExpression(terms[start:stop])
        if rest:
            body = SumExpression([body, *rest] if stop > start else rest)
        if low == high:
            yield EqualityExpression((body, side))
        elif low == -math.inf:
            yield InequalityExpression((body, side + high), False)
        else:
            yield RangedExpression((side + low, body, side + high), False)
