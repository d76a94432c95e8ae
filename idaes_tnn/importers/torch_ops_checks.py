"""Rules for torch's comparisons, its tests for NaN, and the operations that skip or replace NaN."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from idaes_tnn.graph import Array, Operand
from idaes_tnn.importers import torch_ops_maths
from idaes_tnn.importers.checks import CheckingBuilder, Relation
from idaes_tnn.importers.torch_ops_moves import Rule, Value, operand


def _compare(relation: Relation, b: CheckingBuilder, x: Value, y: Value) -> Array:
    return b.compare(relation, operand(x), operand(y))


def _test(test: Callable[[Array], Array], b: CheckingBuilder, x: Operand) -> Array:
    return np.asarray(test(b.non_finite(x)))


def _nansum(b: CheckingBuilder, x: Operand, *args: object) -> Operand | tuple[Operand, ...]:
    present = b.where(~np.isnan(b.non_finite(x)), x, np.zeros(()))
    return torch_ops_maths.RULES["sum"](b, present, *args)


def nan_to_num_arguments(largest: float, *given: float | None) -> list[float]:
    """What replaces NaN and each infinity, in a type whose ``largest`` number is this."""
    defaults = (0.0, largest, -largest)
    return [usual if x is None else x for usual, x in zip(defaults, (*given, None, None, None))]


_RELATIONS: dict[str, Relation] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt": np.less,
    "le": np.less_equal,
}

# Their results are constants, so all logic and control flow on them runs in torch alone.
TESTS: dict[str, Rule] = {
    **{name: partial(_compare, relation) for name, relation in _RELATIONS.items()},
    **{
        name: partial(_test, getattr(np, name))
        for name in ("isnan", "isinf", "isfinite", "isposinf", "isneginf")
    },
}

RULES: dict[str, Rule] = TESTS | {"nan_to_num": CheckingBuilder.nan_to_num, "nansum": _nansum}
