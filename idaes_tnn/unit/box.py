"""A unit's input bounds as a domain: they limit an optimisation, and never a simulation."""

from __future__ import annotations

import logging

from pyomo.core import Block, Var
from pyomo.core.base.block import BlockData, declare_custom_block
from pyomo.core.base.var import VarData
from pyomo.core.expr import NumericValue

from idaes_tnn.domains.block import DomainBlockData
from idaes_tnn.domains.kinds.box import Box
from idaes_tnn.validation.solutions import check_block

InputBox: type[Block]  # declare_custom_block defines it
_log = logging.getLogger(__name__)


@declare_custom_block(name="InputBox")
class InputBoxData(DomainBlockData):
    """The bounds of the parent block's inputs, which are lifted while this is inactive.

    The solvers deactivate every domain for a square solve. A bound that the user set stays.
    """

    n_pieces = 1

    def hold(self) -> None:
        """Take charge of the bounds that the inputs now have."""
        self.kind, self._inputs = Box(), list(self.parent_block().input_vars_as_dict().values())
        self._limits = [var.bounds for var in self._inputs]
        # Every domain has one. It is in no row, and IDAES would warn of bounds that it sat on.
        self.excess = Var(initialize=0.0, doc="Always zero")

    def initialize(self) -> None:
        """There are no variables to start."""

    def deactivate(self) -> None:
        if self.active:
            self._lifted = [
                [end if x == end else None for x, end in zip(var.bounds, limits)]
                for var, limits in zip(self._inputs, self._limits)
            ]
            for var, ends in zip(self._inputs, self._lifted):
                var.bounds = tuple(x if end is None else None for x, end in zip(_given(var), ends))
        BlockData.deactivate(self)

    def activate(self) -> None:
        """Put the bounds back, and warn if the solve has ended outside them or the domain."""
        was_active = self.active
        BlockData.activate(self)
        if not was_active:
            for var, ends in zip(self._inputs, self._lifted):
                var.bounds = tuple(end if x is None else x for x, end in zip(_given(var), ends))
            if fault := extrapolation(self.parent_block()):
                _log.warning(fault)


def _given(var: VarData) -> tuple[NumericValue | None, NumericValue | None]:
    """The bounds as they were set: ``var.bounds`` would turn a mutable parameter into a number."""
    return var.lower, var.upper


def extrapolation(network: BlockData) -> str:
    """A sentence naming what is outside a block's bounds or domain, or else an empty one."""
    lines, bounds = check_block(network), network.surrogate.input_bounds()
    faults = [
        f"it is {line.distance:.3g} from the domain {line.label!r} (margin {line.margin:.3g})"
        if line.kind == "domain"
        else "{} is {:.6g}, not in ({:g}, {:g})".format(line.label, line.value, *bounds[line.label])
        for line in lines[~lines.ok & (lines.distance > 0)].itertuples()
    ]
    start = f"The feed of {network.parent_block().name} is outside its surrogate's domain"
    return f"{start}, so the network extrapolates: {'; '.join(faults)}." if faults else ""
