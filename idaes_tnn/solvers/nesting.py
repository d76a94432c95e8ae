"""The limits on how a model's expressions nest, checked in time linear in their stored size."""

from __future__ import annotations

from pyomo.common.numeric_types import native_types
from pyomo.core import Constraint, Objective
from pyomo.core.base.block import BlockData
from pyomo.core.expr import LinearExpression
from pyomo.core.expr.base import ExpressionBase

MAX_DEPTH = 10_000
MAX_REPEATS = 200_000
FLATTEN = "Give its intermediate results variables of their own, with a constraint for each."


def check_nesting(model: BlockData) -> None:
    """Raise ``ValueError`` if an active row or objective is too deep, or too large written out.

    Pyomo's writers walk a part again wherever it is reused, unless it is a named ``Expression``.
    A loop such as ``e = e * (1 - e)`` doubles that work at each turn.
    """
    named: dict[int, int] = {}
    for part in model.component_data_objects((Constraint, Objective), active=True):
        depth, repeats = _measure(part.expr, named)
        if depth > MAX_DEPTH:
            raise ValueError(
                f"{part.name} is nested more than {MAX_DEPTH:,} levels deep. {FLATTEN}"
            )
        if repeats > MAX_REPEATS:
            raise ValueError(
                f"{part.name} reuses its parts so often that, written out, it repeats more than "
                f"{MAX_REPEATS:,} operations. {FLATTEN} Or make each a Pyomo Expression."
            )


def _measure(root: ExpressionBase, named: dict[int, int]) -> tuple[int, int]:
    """The depth, and the operations repeated. ``named`` keeps the depths of named expressions."""
    seen: dict[int, tuple[int, int]] = {}  # the depth and the size written out
    repeats = 0
    path = [(root, iter([root]), [0, 0])]
    while len(path) <= MAX_DEPTH + 1 and repeats <= MAX_REPEATS:
        node, children, total = path[-1]
        for child in children:
            if type(child) in native_types or not child.is_expression_type():
                continue
            if isinstance(child, LinearExpression):
                depth, size = 1, 1
            elif id(child) in named:
                depth, size = named[id(child)], 1
            elif id(child) in seen:
                depth, size = seen[id(child)]
                repeats += size - 1
            else:
                path.append((child, iter(child.args), [0, 0]))
                break
            total[:] = max(total[0], depth), total[1] + size
        else:
            if len(path) == 1:
                return total[0], repeats
            path.pop()
            if node.is_named_expression_type():
                depth, size = named.setdefault(id(node), total[0] + 1), 1
            else:
                depth, size = seen[id(node)] = total[0] + 1, total[1] + 1
            above = path[-1][2]
            above[:] = max(above[0], depth), above[1] + size
    return len(path) - 1, repeats
