"""Only an NL file can state a network in reduced space, so Pyomo's other writers must refuse one.

A writer opens its file before it reads the rows. Importing this module therefore wraps
``Block.write``, to refuse first, and gives the GAMS and BARON writers a rule for the call, which
they would otherwise print by name. Models with no such network are written as ever.
"""

from __future__ import annotations

from contextlib import ExitStack
from functools import wraps

from pyomo.core import Block, Constraint, ExternalFunction, Objective, value
from pyomo.core.base.block import BlockData
from pyomo.core.expr import ExternalFunctionExpression, replace_expressions
from pyomo.gdp import Disjunct
from pyomo.opt import ProblemFormat, guess_format
from pyomo.repn.util import ftoa

from idaes_tnn._compat.pyomo import write_calls_as_text
from idaes_tnn.modeling.reduced_space import (
    NO_LIBRARY,
    NetworkFunction,
    calls,
    network_of,
    unwritable,
)
from idaes_tnn.tape import library_path

_pyomo_write = BlockData.write


@wraps(_pyomo_write)
def _write(
    self: BlockData,
    filename: str | None = None,
    format: ProblemFormat | str | None = None,
    *more: object,
    **options: object,
) -> object:
    nl = (format or guess_format(str(filename))) in (ProblemFormat.nl, "nl_v2")
    if nl and library_path() is not None:
        return _pyomo_write(self, filename, format, *more, **options)
    functions = self.model().component_objects(ExternalFunction, descend_into=(Block, Disjunct))
    with ExitStack() as undo:
        if any(isinstance(function, NetworkFunction) for function in functions):
            plain: set[int] = set()
            for row in self.component_data_objects((Constraint, Objective), active=True):
                if numbers := {id(call): _constant(call, nl) for call in calls(row.expr, plain)}:
                    undo.callback(row.set_value, row.expr)
                    row.set_value(replace_expressions(row.expr, numbers))
        return _pyomo_write(self, filename, format, *more, **options)


def _constant(call: ExternalFunctionExpression, nl: bool = False) -> float:
    """The value of a call whose arguments are all fixed. Any other is refused."""
    if (network := network_of(call)) is not None and not call.is_fixed():
        name = getattr(network.parent_block(), "name", "a deleted block")
        raise ValueError(NO_LIBRARY) if nl else unwritable(name)
    return float(value(call))


BlockData.write = _write
write_calls_as_text(lambda call: None if network_of(call) is None else ftoa(_constant(call), True))
