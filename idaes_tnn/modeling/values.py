"""The numbers that a model holds: values that may be missing, and the scaling applied."""

from __future__ import annotations

import math
from typing import Any

from pyomo.core import value


def finite_value(expression: Any) -> float | None:
    """An expression's value, or ``None`` if it is missing, undefined, complex or not finite."""
    try:
        number = value(expression, exception=False)
    except (ValueError, ArithmeticError):
        return None
    return number if isinstance(number, int | float) and math.isfinite(number) else None


def applied_scaling(block: Any) -> Any:
    """By component, what ``core.scale_model`` has multiplied it by. Empty if nothing is scaled."""
    while block is not None and not hasattr(block, "component_scaling_factor_map"):
        block = block.parent_block()
    return {} if block is None else block.component_scaling_factor_map
