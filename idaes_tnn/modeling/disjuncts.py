"""Where a block stands among Pyomo.GDP's disjuncts, before or after their transformation."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from pyomo.core import Block, Constraint
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.gdp import Disjunct, GDP_Error
from pyomo.gdp.disjunct import DisjunctData
from pyomo.gdp.util import get_src_constraint


def ancestors(part: ComponentData) -> Iterator[BlockData]:
    """The blocks that hold ``part``, from the nearest."""
    while (part := part.parent_block()) is not None:
        yield part


def is_under(part: ComponentData, block: BlockData) -> bool:
    return any(ancestor is block for ancestor in ancestors(part))


def enclosing_disjunct(part: ComponentData) -> DisjunctData | None:
    """The nearest disjunct that holds ``part``. ``gdp.fix_disjuncts`` leaves plain blocks."""
    return next((block for block in ancestors(part) if block.ctype is Disjunct), None)


def is_disaggregated(part: ComponentData) -> bool:
    """Whether ``gdp.hull`` has transformed a disjunct that holds ``part``."""
    made = (block.transformation_block for block in ancestors(part) if block.ctype is Disjunct)
    return any(hasattr(block, "disaggregatedVars") for block in made)


def is_chosen(disjunct: DisjunctData) -> bool | None:
    """Whether the disjunct holds at the current values, or ``None`` if its indicator has none."""
    if not disjunct.active and disjunct.transformation_block is None:
        return False
    number = disjunct.binary_indicator_var.value
    return None if number is None else bool(number > 0.5)


def blocks_in_force(root: BlockData, undecided: bool = False) -> Iterator[BlockData]:
    """``root`` and the active blocks and chosen disjuncts under it, transformed or not.

    With ``undecided``, a disjunct whose indicator has no value counts as chosen.
    """
    stack, seen = [root], set()
    while stack:
        block = stack.pop()
        state = is_chosen(block) if block.ctype is Disjunct else block.active
        if id(block) not in seen and (undecided if state is None else state):
            seen.add(id(block))  # References list a block again
            yield block
            inside = block.component_data_objects((Block, Disjunct), descend_into=False)
            stack.extend(reversed(list(inside)))


def as_written(part: ComponentData) -> ComponentData:
    """The row of a disjunct that a GDP transformation made ``part`` from, or else ``part``."""
    with suppress(GDP_Error, KeyError):  # a row of the transformation's own
        while part.ctype is Constraint and hasattr(part.parent_block(), "src_disjunct"):
            part = get_src_constraint(part)
    return part
