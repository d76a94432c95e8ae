"""The value of an expression that may have none."""

from __future__ import annotations

import math
from numbers import Real

from pyomo.core import value
from pyomo.core.expr.numvalue import NumericValue


def finite_value(expression: NumericValue | float) -> float | None:
    """An expression's value, or ``None`` if it is missing, undefined, complex or not finite."""
    try:
        number = value(expression, exception=False)
    except (ValueError, ArithmeticError):
        return None
    return float(number) if isinstance(number, Real) and math.isfinite(number) else None
