"""Surrogate blocks written as equations: when a solver may use the network in their place."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from pyomo.core import Constraint, Objective, Var
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData
from pyomo.core.expr import identify_variables

from idaes_tnn._compat.pyomo import applied_scaling
from idaes_tnn.common.labels import interval
from idaes_tnn.modeling.blocks import Embedded, has_network, surrogate_blocks, upstream_first
from idaes_tnn.modeling.disjuncts import enclosing_disjunct, is_under
from idaes_tnn.modeling.inputs import start_value
from idaes_tnn.modeling.values import finite_value

_TOLERANCE = 1e-6


class EquationBlock:
    """A ``SurrogateBlock`` that has ``equations``, with the variables and rows inside those."""

    def __init__(self, block: BlockData) -> None:
        self.block, self.equations = block, block.equations
        self.equations.check()
        use = Embedded.declared_by(block)
        self.inputs, self.outputs = use.inputs, use.outputs
        ends = {id(var) for var in (*self.inputs, *self.outputs)}
        self.inner = [v for v in self.equations.component_data_objects(Var) if id(v) not in ends]
        self.rows = list(self.equations.component_data_objects(Constraint))
        self.variables = [*self.inputs, *self.inner, *self.outputs]
        self.scaled = bool(applied_scaling(block))  # which changes what the variables mean

    def initialize(self) -> None:
        """A forward pass from the inputs. Fixed variables stay."""
        with restoring(var for var in self.variables if var.fixed):
            self.equations.initialize()

    def free_binaries(self) -> list[VarData]:
        return [var for var in self.inner if var.is_integer() and not var.fixed]

    def fault(self) -> str | None:
        """What a forward pass from the current inputs violates, if anything. It is left set."""
        fixed = [var for var in self.outputs if var.fixed]
        with restoring(fixed):
            for var in fixed:
                var.unfix()
            self.initialize()
            for part in (*self.inner, *self.rows):
                if not _holds(part):
                    return f"{part.name} does not hold at the network's own values"
        return None

    def alteration(self, mentioned: dict[int, ComponentData]) -> str | None:
        """Why the equations say more or less than ``outputs == network(inputs)``, if they do."""
        if not self.equations.is_whole():
            return "a row was deleted"
        for var in self.equations.binaries():
            if not var.is_integer():
                return f"the binary {var.name} is relaxed"
        for var in self.inner:
            if id(var) in mentioned:
                return f"{mentioned[id(var)].name} mentions {var.name}"
            if var.fixed:
                return f"{var.name} is fixed"
        active = self.equations.component_data_objects(Constraint, active=True)
        if off := set(map(id, self.rows)) - set(map(id, active)):
            return f"{next(row for row in self.rows if id(row) in off).name} is deactivated"
        if self.scaled:
            return "core.scale_model has rewritten them"
        # Other transformations rewrite the rows and leave no record. A random point shows that.
        random = np.random.default_rng(0)
        with restoring(self.variables):
            for var in self.inputs:
                if not var.fixed:
                    lower, upper = interval(*var.bounds)
                    if not math.isfinite(upper - lower):
                        lower, upper = np.clip(_start(var) + np.array([-1, 1]), lower, upper)
                    var.set_value(float(random.uniform(lower, upper)), skip_validation=True)
            return self.fault()


def find_blocks(model: BlockData) -> Sequence[EquationBlock]:
    """The active equations under ``model``, each after those that feed it, unless in a loop.

    Raises ``RuntimeError`` if an input can leave the box that its equations were built for.
    """
    owners = [model.parent_block()] if _is_equations(model) else surrogate_blocks(model)
    # A transformed disjunct's rows are copies among the model's own, which stand as they are.
    written = [block for block in owners if block.component("equations") is not None]
    return upstream_first(
        EquationBlock(block)
        for block in written
        if block.equations.active and not _in_disjunct(block, model)
    )


def is_own(var: VarData) -> bool:
    """Whether ``var`` lies inside some block's equations."""
    part = var.parent_block()
    while part is not None and not _is_equations(part):
        part = part.parent_block()
    return part is not None


def alterations(model: BlockData, blocks: Sequence[EquationBlock]) -> dict[EquationBlock, str]:
    """Those of ``blocks`` that their networks cannot stand in for, each with the reason."""
    if not blocks:
        return {}
    own = {id(row) for block in blocks for row in block.rows}
    mentioned = {
        id(var): part
        for part in model.component_data_objects((Constraint, Objective), active=True)
        if id(part) not in own
        for var in identify_variables(part.expr)
    }
    mentioned |= {id(var): b.block for b in blocks for var in (*b.inputs, *b.outputs)}
    return {block: why for block in blocks if (why := block.alteration(mentioned))}


def forward_pass(blocks: Iterable[EquationBlock]) -> None:
    """Move each block's free inputs inside their bounds, and set the rest from them."""
    for block in blocks:
        for var in block.inputs:
            if not var.fixed:
                var.set_value(_start(var), skip_validation=True)
        if not block.scaled:
            block.initialize()


@contextmanager
def restoring(variables: Iterable[VarData]) -> Iterator[None]:
    """Afterwards, each variable has the value that it had, and is fixed or free as it was."""
    before = [(var, var.value, var.fixed, var.stale) for var in variables]
    try:
        yield
    finally:
        for var, number, fixed, stale in before:
            var.set_value(number, skip_validation=True)
            var.fixed, var.stale = fixed, stale


@contextmanager
def at_point(point: Sequence[tuple[VarData, float]]) -> Iterator[None]:
    """Within this, the variables have these values."""
    with restoring(var for var, _ in point):
        for var, x in point:
            var.set_value(x, skip_validation=True)
        yield


def _in_disjunct(block: BlockData, model: BlockData) -> bool:
    return (disjunct := enclosing_disjunct(block)) is not None and is_under(disjunct, model)


def _is_equations(part: BlockData) -> bool:
    owner = part.parent_block()
    return has_network(owner) and owner.component("equations") is part


def _start(var: VarData) -> float:
    if var.value is None or not math.isfinite(var.value):
        return start_value(*var.bounds)
    lower, upper = interval(*var.bounds)
    return min(max(var.value, lower), upper)


def _holds(part: ConstraintData | VarData) -> bool:
    """Whether a row's body, or a variable, is within its bounds."""
    if (number := finite_value(part.body if part.ctype is Constraint else part)) is None:
        return False
    lower, upper = interval(part.lb, part.ub)
    slack = _TOLERANCE * max(1.0, abs(number))
    return lower - slack <= number <= upper + slack
