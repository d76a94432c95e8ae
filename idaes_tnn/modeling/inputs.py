"""A block's input variables against the box that its surrogate was made for."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence

from pyomo.core.base.var import VarData

from idaes_tnn.common.labels import interval
from idaes_tnn.modeling.blocks import GraphSurrogate

_UNITS = "This is probably a units error, such as Pa against bar."
_log = logging.getLogger(__name__)


def surrogate_bounds(surrogate: GraphSurrogate) -> list[tuple[float, float]]:
    """``(lower, upper)`` for each input in order, infinite where the surrogate has none."""
    given = surrogate.input_bounds() or {}
    return [interval(*given.get(label, (None, None))) for label in surrogate.input_labels()]


def start_value(lower: float | None, upper: float | None) -> float:
    """The middle of a finite range, and otherwise its point nearest to zero."""
    lower, upper = interval(lower, upper)
    return (lower + upper) / 2 if math.isfinite(upper - lower) else min(max(0.0, lower), upper)


def is_outside(value: float, lower: float, upper: float) -> bool:
    """Whether ``value`` is out of a range by more than a solver's tolerance would explain."""
    slack = 1e-7 * max(1.0, abs(value))
    return not lower - slack <= value <= upper + slack


def check_inputs(name: str, surrogate: GraphSurrogate, inputs: Sequence[VarData]) -> list[str]:
    """Refuse inputs whose bounds cross. Log, and return, warnings on values out of range."""
    strays = []
    for label, var, (lower, upper) in zip(
        surrogate.input_labels(), inputs, surrogate_bounds(surrogate)
    ):
        low, high = interval(*var.bounds)
        if low > high:
            if high != upper and low != lower:
                raise ValueError(f"The bounds of {var.name} are reversed: ({low:g}, {high:g}).")
            raise ValueError(
                f"{var.name} feeds the input {label!r} of {name}, but its own bounds miss the "
                f"surrogate's ({lower:g}, {upper:g}), which leaves ({low:g}, {high:g}). {_UNITS} "
                "Bind a variable in the surrogate's units, and link it by a constraint."
            )
        if var.value is None or not is_outside(var.value, lower, upper):
            continue
        far = abs(var.value) > 10 * max(abs(lower), abs(upper)) or 0 < 10 * var.value < lower
        where = f"outside the bounds ({lower:g}, {upper:g}) of the input {label!r} of {name}"
        if var.fixed:
            fact = f"{var.name} is fixed at {var.value:g}, {where}, so the network extrapolates."
            strays.append(f"{fact} {_UNITS}" if far else fact)
        elif far and abs(var.value) > 1:  # 1 is the usual start of a variable not yet initialised
            strays.append(f"{var.name} starts at {var.value:g}, far {where}. {_UNITS}")
    if strays:
        _log.warning("\n".join(strays))
    return strays
