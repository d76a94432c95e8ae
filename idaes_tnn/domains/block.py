"""A region as the rows of ``block.domain``.

Every row is an inequality, so IDAES counts the same degrees of freedom with them as without. They
say that the inputs are within ``margin + excess`` of a point of the shape, along each axis. Only
the bounds of ``excess`` make the domain bind: the rows alone can be met wherever the inputs are.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pyomo.core import Binary, Constraint, ConstraintList, Expression, Set, Var
from pyomo.core.base.block import BlockData, declare_custom_block
from pyomo.core.expr import LinearExpression
from scipy.optimize import linprog

from idaes_tnn.common.labels import interval
from idaes_tnn.domains.kinds import Domain
from idaes_tnn.domains.regions import Region
from idaes_tnn.domains.shapes import Ball, Cube, Hulls, Projector, nearest_piece
from idaes_tnn.graph import Array

# Of an input's range. Opposite rows with no room between them defeat interior-point solvers.
ROOM = 1e-7
DomainBlock: Any  # declare_custom_block defines it


@declare_custom_block(name="DomainBlock")
class DomainBlockData(BlockData):
    """The rows that hold a surrogate's inputs in a domain."""

    def build(self, kind: Domain, region: Region, inputs: Sequence[Any]) -> None:
        self.kind, self.region, self._inputs = kind, region, list(inputs)
        self.excess = Var(bounds=(0, 0), initialize=0.0, doc="Distance past the margin")
        if kind.penalty is not None:
            self.penalty = Expression(expr=float(kind.penalty) * self.excess)
        frame, shape = region.frame, region.shape
        # The shape's point is offset + variables @ slopes, where the offset may be an interval.
        variables: list[Any] = []
        if isinstance(shape, Cube):
            slopes, low, high = np.empty((0, len(inputs))), shape.lower, shape.upper
        elif isinstance(shape, Ball):
            self.position = Var(range(len(inputs)), bounds=(-1, 1), initialize=0.0)
            variables, slopes = list(self.position.values()), np.diag(shape.radii)
            self.sphere = Constraint(expr=sum(var**2 for var in variables) <= 1)
            low = high = np.zeros(len(inputs))
        else:
            variables, slopes = self._combine(shape)
            low = high = shape.pieces[0][0]
        self.above, self.below = (Constraint(range(len(inputs))) for _ in range(2))
        for j, extent in enumerate(frame.extent):
            # In shares of the inputs' ranges, so that a thin direction has no large coefficient.
            along = frame.axes[:, j] / frame.scale
            terms = _terms([*along, *(-extent * slopes[:, j])], [*inputs, *variables])
            middle, room = along @ frame.centre, extent * region.margin + ROOM
            slack = float(extent) * self.excess
            if math.isfinite(high[j]):
                limit = float(middle + extent * high[j] + room)
                self.above[j] = LinearExpression([*terms, -slack]) <= limit
            if math.isfinite(low[j]):
                limit = float(middle + extent * low[j] - room)
                self.below[j] = LinearExpression([*terms, slack]) >= limit

    def _combine(self, shape: Hulls) -> tuple[list[Any], Array]:
        """A convex combination within one piece, as Balas's hull of a disjunction.

        A piece's first vertex takes the weight that is left, and the first piece is the one used
        if no other is ``chosen``. That is how no sum needs to be an equation.
        """
        pieces = shape.pieces
        keys = [(k, i) for k, piece in enumerate(pieces) for i in range(1, len(piece))]
        # Either set may be empty, and GDP's transformations then need its dimension.
        others = Set(initialize=range(1, len(pieces)), dimen=1)
        self.weight = Var(Set(initialize=keys, dimen=2), bounds=(0, 1), initialize=0.0)
        self.chosen = Var(others, domain=Binary, initialize=0)
        self.shares = ConstraintList()
        for k, piece in enumerate(pieces):
            weights = [self.weight[k, i] for i in range(1, len(piece))]
            if k and weights:
                self.shares.add(sum(weights) - self.chosen[k] <= 0)
            elif not k and (weights := [*weights, *self.chosen.values()]):
                self.shares.add(sum(weights) <= 1)
        slopes = [piece[1:] - piece[0] for piece in pieces]
        slopes += [piece[:1] - pieces[0][0] for piece in pieces[1:]]
        return [*self.weight.values(), *self.chosen.values()], np.vstack(slopes)

    @property
    def n_pieces(self) -> int:
        shape = self.region.shape
        return len(shape.pieces) if isinstance(shape, Hulls) else 1

    def free_inputs(self) -> list[Any]:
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
        if is_scaled(self) or not np.isfinite(inputs).all():
            return
        point, shape = self.region.frame(inputs), self.region.shape
        values: list[tuple[Any, float]] = []
        if isinstance(shape, Hulls):
            distance, piece, weights = nearest_piece(list(map(Projector, shape.pieces)), point)
            values += [(v, weights[i] if k == piece else 0) for (k, i), v in self.weight.items()]
            values += [(var, k == piece) for k, var in self.chosen.items()]
        else:
            distance = shape.distances(point[None])[0]
            if isinstance(shape, Ball):
                values += zip(self.position.values(), shape.nearest(point, distance))
        for var, number in [*values, (self.excess, max(0.0, distance - self.region.margin))]:
            if not var.fixed:
                var.set_value(float(number), skip_validation=True)

    def reachable_pieces(self) -> list[int]:
        """The pieces that the inputs' bounds do not rule out, from the one in use."""
        shape, frame = self.region.shape, self.region.frame
        assert isinstance(shape, Hulls)
        current = next((k for k, var in self.chosen.items() if (var.value or 0) > 0.5), 0)
        order = sorted(range(self.n_pieces), key=lambda k: k != current)
        if self.kind.penalty is not None or is_scaled(self):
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
        if is_scaled(self) or not np.isfinite(upper - lower).all():
            return None
        frame = self.region.frame
        spread = ((upper - lower) / 2 / frame.scale) @ abs(frame.axes) / frame.extent
        # The triangle inequality, from the middle of the bounds.
        return float(self.region.distances((lower + upper)[None] / 2)[0] + spread.max())


def is_scaled(block: Any) -> bool:
    """Whether ``core.scale_model`` has changed what the variables mean. It leaves this record."""
    return hasattr(block.model(), "component_scaling_factor_map")


def _terms(coefficients: Sequence[float], variables: Sequence[Any]) -> list[Any]:
    """Without zeros, or the residue of rounding that stands for one."""
    tiny = 1e-15 * max(map(abs, coefficients))
    return [float(c) * var for c, var in zip(coefficients, variables) if abs(c) > tiny]
