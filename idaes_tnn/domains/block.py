"""A region as the rows of ``block.domain``.

Every row is an inequality, so IDAES counts the same degrees of freedom with them as without. They
say that the inputs are within ``margin + excess`` of a point of the shape, along each axis. Only
the bounds of ``excess`` make the domain bind: the rows alone can be met wherever the inputs are.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from pyomo.core import Constraint, Expression, Var
from pyomo.core.base.block import Block, BlockData, declare_custom_block
from pyomo.core.base.var import VarData
from pyomo.core.expr import LinearExpression, MonomialTermExpression
from scipy.optimize import linprog

from idaes_tnn._compat.pyomo import applied_scaling
from idaes_tnn.common.labels import interval
from idaes_tnn.domains.base import Domain
from idaes_tnn.domains.kinds.convex_hull import Hulls
from idaes_tnn.domains.regions import Region
from idaes_tnn.graph import Array

# Of an input's range. Opposite rows with no room between them defeat interior-point solvers.
ROOM = 1e-7
DomainBlock: type[Block]  # declare_custom_block defines it


@declare_custom_block(name="DomainBlock")
class DomainBlockData(BlockData):
    """The rows that hold a surrogate's inputs in a domain."""

    def build(self, kind: Domain, region: Region, inputs: Sequence[VarData]) -> None:
        self.kind, self.region, self._inputs = kind, region, list(inputs)
        self.excess = Var(bounds=(0, 0), initialize=0.0, doc="Distance past the margin")
        if kind.penalty is not None:
            self.penalty = Expression(expr=float(kind.penalty) * self.excess)
        frame = region.frame
        self._variables, slopes, low, high = region.shape.write(self)
        self.above, self.below = (Constraint(range(len(inputs))) for _ in range(2))
        for j, extent in enumerate(frame.extent):
            # In shares of the inputs' ranges, so that a thin direction has no large coefficient.
            along = frame.axes[:, j] / frame.scale
            terms = _terms([*along, *(-extent * slopes[:, j])], [*inputs, *self._variables])
            middle, room = along @ frame.centre, extent * region.margin + ROOM
            slack = float(extent) * self.excess
            if math.isfinite(high[j]):
                limit = float(middle + extent * high[j] + room)
                self.above[j] = LinearExpression([*terms, -slack]) <= limit
            if math.isfinite(low[j]):
                limit = float(middle + extent * low[j] - room)
                self.below[j] = LinearExpression([*terms, slack]) >= limit

    @property
    def n_pieces(self) -> int:
        shape = self.region.shape
        return len(shape.pieces) if isinstance(shape, Hulls) else 1

    def free_inputs(self) -> list[VarData]:
        return [var for var in self._inputs if not var.fixed]

    def activate(self) -> None:
        """Activate, with values that meet the rows.

        An IDAES Initializer calls this when it restores the model's state. It then checks every
        row's residual, although it has solved the equations alone.
        """
        super().activate()
        if hasattr(self, "region"):
            self.initialize()

    def initialize(self) -> None:
        """Start at the point of the shape that is nearest to the inputs."""
        inputs = np.array([var.value for var in self._inputs], dtype=float)
        if applied_scaling(self) or not np.isfinite(inputs).all():
            return
        distance, values = self.region.shape.project(self.region.frame(inputs))
        excess = max(0.0, distance - self.region.margin)
        for var, number in zip([*self._variables, self.excess], [*values, excess], strict=True):
            if not var.fixed:
                var.set_value(float(number), skip_validation=True)

    def reachable_pieces(self) -> list[int]:
        """The pieces that the inputs' bounds do not rule out, from the one in use."""
        shape, frame = self.region.shape, self.region.frame
        assert isinstance(shape, Hulls)
        current = next((k for k, var in self.chosen.items() if (var.value or 0) > 0.5), 0)
        order = sorted(range(self.n_pieces), key=lambda k: k != current)
        if self.kind.penalty is not None or applied_scaling(self):
            return order
        box = (self._ends() - frame.centre) / frame.scale
        room = np.tile(frame.extent * self.region.margin + 10 * ROOM, 2)

        def meets(piece: Array) -> bool:
            steps = np.hstack([frame.axes.T, -(piece * frame.extent).T])
            total = np.r_[np.zeros(len(frame.axes)), np.ones(len(piece))]
            bounds = [*box.T, *[(0, 1)] * len(piece)]
            found = linprog(0 * total, np.vstack([steps, -steps]), room, [total], [1], bounds)
            return found.status != 2  # infeasible

        return [k for k in order if meets(shape.pieces[k])] or order[:1]

    def _ends(self) -> Array:
        ends = [(var.value,) * 2 if var.fixed else interval(*var.bounds) for var in self._inputs]
        return np.array(ends, dtype=float).T

    def reach(self) -> float | None:
        """The most ``excess`` that inputs within their bounds can need, if that is finite."""
        lower, upper = self._ends()
        if applied_scaling(self) or not np.isfinite(upper - lower).all():
            return None
        frame = self.region.frame
        spread = ((upper - lower) / 2 / frame.scale) @ abs(frame.axes) / frame.extent
        # The triangle inequality, from the middle of the bounds.
        return float(self.region.distances((lower + upper)[None] / 2)[0] + spread.max())


def _terms(
    coefficients: Sequence[float], variables: Sequence[VarData]
) -> list[MonomialTermExpression]:
    """Without zeros, or the residue of rounding that stands for one."""
    tiny = 1e-15 * max(map(abs, coefficients))
    return [float(c) * var for c, var in zip(coefficients, variables) if abs(c) > tiny]
