"""The Taylor model of one tensor, over a batch of boxes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from idaes_tnn.bounds import model
from idaes_tnn.bounds.basis import Basis
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import EPS
from plain_bounds import ellipsoids, kernels

Range = tuple[Array, Array]


class Error(model.Error):
    """The product's sets, with plain arithmetic on them."""

    def untied(self) -> Error:
        """The same set, shared with nothing."""
        if not self.symbols:
            return self
        loose = ellipsoids.add([ellipsoids.image(self.tied), self.loose])
        return Error.interval(self.box)._replace(loose=loose)

    def times(self, factors: Array) -> Error:
        """Each entry times a factor, ``(..., rows, width)``. The caller allows for rounding."""
        loose = None if self.loose is None else ellipsoids.stretch(self.loose, factors)
        return Error(self.tied * factors[..., None, :], self.balls, loose, self.box * abs(factors))

    def plus(self, other: Error) -> Error:
        """The sum. Of two different balls, the newer stays tied. The caller allows for rounding."""
        if self.symbols and other.symbols and (self.balls == other.balls).all():
            count = max(self.symbols, other.symbols)
            tied = with_symbols(self.tied, count) + with_symbols(other.tied, count)
        elif other.balls.max() > self.balls.max():
            return other.plus(self)
        else:
            tied, other = self.tied.copy(), other.untied()
        loose = ellipsoids.add([self.loose, other.loose])
        if loose is not None and (loose is self.loose or loose is other.loose):
            loose = loose.copy()
        return Error(tied, self.balls, loose, self.box + other.box)

    def widened(self, box: Array) -> Error:
        return self._replace(box=self.box + box)


def with_symbols(tied: Array, count: int) -> Array:
    """``tied`` with rows of zeros added, up to ``count`` symbols."""
    if tied.shape[-2] == count:
        return tied
    result = np.zeros((*tied.shape[:-2], count, tied.shape[-1]))
    result[..., : tied.shape[-2], :] = tied
    return result


@dataclass(frozen=True, eq=False)
class Model:
    """A tensor, as rows along its last axis, that equals ``poly(t)`` plus a point of ``error``.

    This holds in exact arithmetic for every ``t`` in [-1, 1] of every box. The other arrays are
    ``(boxes, rows, width)``.
    """

    basis: Basis
    poly: Array  # (boxes, rows, terms, width)
    error: Error
    cap: Array  # bounds |value - poly(t)|
    lower: Array
    upper: Array
    size: Array  # the magnitudes of all terms, summed: what rounding errors are a share of
    swing: Array  # bounds the polynomial less its constant term

    @staticmethod
    def of(
        basis: Basis, poly: Array, error: Error, known: Range, cap: Array | float = np.inf
    ) -> Model:
        """A model that is at least as tight as ``known`` and ``cap``.

        It takes over the arrays of ``poly`` and ``error`` and may write to them.
        """
        facts = np.empty((6, *error.box.shape))
        facts[0], facts[1], facts[2], facts[3] = error.box, cap, *known
        poly, tied = np.ascontiguousarray(poly), np.ascontiguousarray(error.tied)
        loose = None if error.loose is None else np.ascontiguousarray(error.loose)
        kernels.settle(poly, tied, _NO_SHAPES if loose is None else loose, facts)
        return Model(basis, poly, Error(tied, error.balls, loose, facts[0]), *facts[1:])

    @property
    def range(self) -> Range:
        return self.lower, self.upper

    @property
    def rows(self) -> int:
        return self.poly.shape[1]

    @property
    def width(self) -> int:
        return self.poly.shape[-1]

    @cached_property
    def tied_shapes(self) -> Array | None:
        return ellipsoids.image(self.error.tied) if self.error.symbols else None

    @cached_property
    def shapes(self) -> Array:
        """One ellipsoid for each row that covers the whole error."""
        result = ellipsoids.add([self.tied_shapes, self.error.loose], self.error.box)
        assert result is not None
        return result

    def within(self, lower: Array | float, upper: Array | float) -> Model:
        """This model, which must not be in use elsewhere, with a further range that it lies in."""
        known = np.fmax(self.lower, lower), np.fmin(self.upper, upper)
        if (self.cap > known[1] - known[0]).any():
            return Model.of(self.basis, self.poly, self.error, known, self.cap)
        return Model(self.basis, self.poly, self.error, self.cap, *known, self.size, self.swing)

    def retied(self, first_ball: int) -> Model:
        """The whole error of each row as one new ball. It forgets what it shared with others."""
        if self.width > ellipsoids.MAX_WIDTH:
            return self
        old = with_symbols(self.error.tied, max(1, self.error.symbols))
        shapes = ellipsoids.add([ellipsoids.gram(old[:, :, 1:]), self.error.loose], self.error.box)
        tied = kernels.cholesky(shapes.reshape(-1, self.width, self.width)).reshape(shapes.shape)
        failed: Array = np.asarray(~np.isfinite(ellipsoids.diagonal(tied)).all(axis=-1))
        tied = np.concatenate([old[:, :, :1], tied], axis=2)
        tied[failed] = 0.0
        balls = first_ball + np.arange(shapes.shape[1])
        error = Error(tied, balls, None, np.where(failed[..., None], self.cap, 0.0))
        spread = np.where(failed[..., None], self.cap, np.sqrt(ellipsoids.diagonal(shapes)))
        size = self.size + spread * (1 + 4 * self.width * EPS)
        return Model(self.basis, self.poly, error, self.cap, *self.range, size, self.swing)


_NO_SHAPES = np.empty((0, 0, 0, 0))
