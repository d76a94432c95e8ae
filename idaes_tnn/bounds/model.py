"""The Taylor model of one tensor, over a batch of boxes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from idaes_tnn.bounds import ellipsoids
from idaes_tnn.bounds.basis import Basis
from idaes_tnn.bounds.compiled import BOX, CAP, LOWER, SIZE, SWING, UPPER, Data, add_into, strict
from idaes_tnn.bounds.ellipsoids import absorb, absorb_box, absorb_ray, cholesky, close, outer
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import EPS, TINY, UP

Range = tuple[Array, Array]
UNTIED = -1


class Error(NamedTuple):
    """For each row, the vectors ``u @ tied + e + f``: ``e`` in ``loose``, and ``|f| <= box``.

    ``u`` is a point of the ball numbered ``balls[row]``. It is the same point in every row of
    every tensor that names that ball, so these errors cancel as they do in the network. ``u[0]``
    lies in [-1, 1] on its own, and multiplies the *ray*; ``u[1:]`` has a length of at most 1.
    Missing rows of ``tied`` are zero. ``loose`` and ``box`` are shared with nothing.
    """

    tied: Array  # (boxes, rows, symbols, width)
    balls: Array  # (rows,)
    loose: Array | None  # (boxes, rows, width, width)
    box: Array  # (boxes, rows, width)

    @classmethod
    def interval(cls, box: Array) -> Error:
        boxes, rows, width = box.shape
        return cls(np.empty((boxes, rows, 0, width)), np.full(rows, UNTIED), None, box)

    @property
    def symbols(self) -> int:
        return self.tied.shape[2]


def _fact(which: int) -> property:
    return property(lambda model: model.data.facts[:, :, which])


class Model:
    """A tensor, as rows along its last axis, that equals ``poly(t)`` plus a point of ``error``.

    This holds in exact arithmetic for every ``t`` in [-1, 1] of every box. The facts are each
    ``(boxes, rows, width)``.
    """

    cap = _fact(CAP)  # bounds |value - poly(t)|
    lower = _fact(LOWER)
    upper = _fact(UPPER)
    size = _fact(SIZE)  # the magnitudes of all terms, summed: what rounding errors are a share of
    swing = _fact(SWING)  # bounds the polynomial less its constant term

    def __init__(self, basis: Basis, data: Data) -> None:
        self.basis, self.data, self.poly = basis, data, data.poly
        self.boxes, self.rows, _, self.width = data.poly.shape
        # Not ``cached_property``, whose lock in Python 3.11 would make the workers take turns.
        self._whole: Array | None = None
        self._tied: Array | None = None

    @staticmethod
    def settled(basis: Basis, data: Data) -> Model:
        """Takes over ``data``, whose box is exact, and whose cap and range are what is known."""
        _settle(data)
        return Model(basis, data)

    @staticmethod
    def of(
        basis: Basis, poly: Array, error: Error, known: Range, cap: Array | float = np.inf
    ) -> Model:
        """A model that is at least as tight as ``known`` and ``cap``."""
        boxes, rows, width = error.box.shape
        facts = np.empty((boxes, rows, 6, width))
        for which, fact in zip((BOX, CAP, LOWER, UPPER), (error.box, cap, *known)):
            facts[:, :, which] = fact
        loose = np.empty((boxes, rows, 0, width)) if error.loose is None else error.loose
        poly, tied, loose = (np.array(x, dtype=float, order="C") for x in (poly, error.tied, loose))
        return Model.settled(basis, Data(poly, tied, error.balls.astype(np.int64), loose, facts))

    @property
    def range(self) -> Range:
        return self.lower, self.upper

    @property
    def error(self) -> Error:
        _, tied, balls, loose, facts = self.data
        return Error(tied, balls, loose if loose.shape[2] else None, facts[:, :, BOX])

    @property
    def shapes(self) -> Array:
        """For each row, an ellipsoid that covers the whole error."""
        if self._whole is None:
            self._whole = _shapes(self.data, True, True)
        return self._whole

    @property
    def tied_shapes(self) -> Array:
        """For each row, an ellipsoid that covers the tied error."""
        if self._tied is None:
            self._tied = _shapes(self.data, True, False)
        return self._tied

    def boxed(self) -> Model:
        """The same, with the whole error as an interval."""
        return Model.of(self.basis, self.poly, Error.interval(self.cap), self.range)

    def untied(self) -> Model:
        """The same, with an error that is shared with nothing."""
        poly, tied, balls, _, facts = self.data
        if not tied.shape[2]:
            return self
        loose = _untie(self.data, self.tied_shapes)
        return Model(
            self.basis, Data(poly, tied[:, :, :0].copy(), 0 * balls + UNTIED, loose, facts)
        )

    def retied(self, first_ball: int) -> Model:
        """The whole error of each row as one new ball. It forgets what it shared with others."""
        if self.width > ellipsoids.MAX_WIDTH:
            return self
        shapes = _shapes(self.data, False, True)
        data, complete = _retie(self.data, shapes, first_ball)
        model = Model(self.basis, data)
        model._whole = model._tied = shapes if complete else None
        return model

    def within(self, lower: Array | float, upper: Array | float) -> Model:
        """This model, which must not be in use elsewhere, with a further range that it lies in."""
        least, most = self.range
        np.fmax(least, lower, out=least)
        np.fmin(most, upper, out=most)
        return Model.settled(self.basis, self.data) if (self.cap > most - least).any() else self


@strict
def _shapes(x: Data, with_ray: bool, with_unshared: bool) -> Array:
    boxes, rows, symbols, width = x.tied.shape
    shapes = np.zeros((boxes, rows, width, width))
    for b in range(boxes):
        for r in range(rows):
            own, shape = outer(x.tied[b, r, 1:]), shapes[b, r]
            close(own, 1.0, symbols)
            total = absorb(shape, own, 1.0) + (absorb_ray(shape, x.tied[b, r]) if with_ray else 0.0)
            if with_unshared:
                total += absorb(shape, x.loose[b, r], 1.0) + absorb_box(shape, x.facts[b, r, BOX])
            close(shape, total, width + 4)
    return shapes


@strict
def _untie(x: Data, tied: Array) -> Array:
    loose = np.zeros(tied.shape)
    for b in range(tied.shape[0]):
        for r in range(tied.shape[1]):
            shape = loose[b, r]
            close(shape, absorb(shape, tied[b, r], 1.0) + absorb(shape, x.loose[b, r], 1.0), 2)
    return loose


@strict
def _retie(x: Data, shapes: Array, first_ball: int) -> tuple[Data, bool]:
    """``shapes`` cover all but the ray, which stays apart. They are widened to cover that too."""
    boxes, rows, _, width = shapes.shape
    tied, facts, complete = np.zeros((boxes, rows, 1 + width, width)), x.facts.copy(), True
    for b in range(boxes):
        for r in range(rows):
            shape = shapes[b, r]
            found = cholesky(shape, tied[b, r, 1:])
            complete &= found
            if found:
                add_into(tied[b, r], x.tied[b, r, :1], 1.0)
            for c in range(width):
                spread = np.sqrt(shape[c, c]) * UP if found else facts[b, r, CAP, c]
                facts[b, r, BOX, c] = 0.0 if found else spread
                facts[b, r, SIZE, c] += spread
            rest = shape.copy()
            shape.fill(0.0)
            close(shape, absorb(shape, rest, 1.0) + absorb_ray(shape, tied[b, r]), 4)
    balls = np.empty(rows, np.int64)
    for r in range(rows):
        balls[r] = first_ball + r
    return Data(x.poly, tied, balls, np.empty((boxes, rows, 0, width)), facts), complete


@strict
def _settle(x: Data) -> None:
    """Complete the facts in place.

    An entry that is not finite, or whose error is far wider than its known range, is replaced by
    that range.
    """
    boxes, rows, terms, width = x.poly.shape
    for b in range(boxes):
        for r in range(rows):
            poly, tied, loose, facts = x.poly[b, r], x.tied[b, r], x.loose[b, r], x.facts[b, r]
            swings, square = np.zeros(width), np.zeros(width)
            for m in range(1, terms):
                for c in range(width):
                    swings[c] += abs(poly[m, c])
            for s in range(1, len(tied)):
                for c in range(width):
                    square[c] += tied[s, c] * tied[s, c]
            for c in range(width):
                box = facts[BOX, c] * UP + TINY
                spread = box + np.sqrt(square[c]) + (np.sqrt(loose[c, c]) if len(loose) else 0.0)
                spread = (spread + (abs(tied[0, c]) if len(tied) else 0.0)) * UP
                cap = facts[CAP, c] * UP + TINY
                cap = cap if cap < spread else spread
                centre, swing = poly[0, c], swings[c] * UP
                size = (abs(centre) + swing + spread) * UP
                lower = facts[LOWER, c] if facts[LOWER, c] < np.inf else -np.inf
                upper = facts[UPPER, c] if facts[UPPER, c] > -np.inf else np.inf
                # Beyond this size, squares and their products could overflow unseen.
                sound = size < 1e60
                if sound:
                    reach = (swing + cap) * UP + 2 * EPS * abs(centre)
                    lower, upper = max(lower, centre - reach), min(upper, centre + reach)
                if not sound or cap > upper - lower:
                    for m in range(terms):
                        poly[m, c] = 0.0
                    for s in range(len(tied)):
                        tied[s, c] = 0.0
                    for k in range(len(loose)):
                        loose[c, k] = loose[k, c] = 0.0
                    centre = lower / 2 + upper / 2
                    poly[0, c] = centre = centre if abs(centre) < np.inf else 0.0
                    box = cap = max(upper - centre, centre - lower) * UP + TINY
                    size, swing = (abs(centre) + box) * UP, 0.0
                facts[BOX, c], facts[CAP, c] = box, cap
                facts[LOWER, c], facts[UPPER, c] = lower, upper
                facts[SIZE, c], facts[SWING, c] = size, swing
