"""Gives the largest errors at ReLUs' kinks a variable each, which every token then shares.

Few of a wide layer's units switch inside a small box, yet their errors are most of the remainder.
In a row's ellipsoid they grow severalfold at each attention layer, which must take the tokens'
errors as independent. As terms of the polynomial they cancel as they do in the network.

An error ``f`` with ``|f| <= r`` is ``r * s`` for some ``s`` in [-1, 1] that depends on the inputs.
A rule holds at each point of the cube at which its arguments' models hold, so it may treat ``s`` as
one more variable.
"""

from __future__ import annotations

import numpy as np

from idaes_tnn.bounds import nonlinear
from idaes_tnn.bounds.arrays import BOX, DEVIATION, REMAINDER
from idaes_tnn.bounds.basis import Basis, basis
from idaes_tnn.bounds.model import TaylorModel
from idaes_tnn.graph import Array
from idaes_tnn.maths.rounding import TINY, UP

_MOST = 128
_STEP = 16  # Symbols come so many at a time, so that few bases are made.
_EARLY = 1.5  # A layer may take this many times its share, as early errors grow the most.
_SMALL = 0.01  # of a layer's largest error
_ROUNDING = 1e-9  # of an entry's deviation
_LEAST_ORDER = 3


class KinkSymbols:
    """The symbols of one pass through a graph, in which ``layers`` will ask for some.

    Each counts as the highest degree, so it appears only alone, and after the ``inputs``' terms.
    """

    def __init__(self, inputs: Basis, layers: int) -> None:
        self._inputs = self._basis = inputs
        self._layers, self._used = layers if inputs.order >= _LEAST_ORDER else 0, 0

    def extended(self, x: TaylorModel) -> TaylorModel:
        """The same, with a term for every symbol so far."""
        if x.basis is self._basis:
            return x
        poly = np.pad(x.poly, ((0, 0), (0, 0), (0, self._basis.size - x.basis.size), (0, 0)))
        return TaylorModel(self._basis, x.data._replace(poly=poly))

    def removed(self, x: TaylorModel) -> TaylorModel:
        """The same, in the inputs alone."""
        return x if x.basis is self._inputs else truncated(x, self._inputs)

    def relu(self, x: TaylorModel) -> TaylorModel:
        """A curve follows only the inputs' terms. The symbols pass at its slope, as generators."""
        if x.basis is self._inputs:
            return nonlinear.elementwise("relu", x)
        poly, symbols = np.split(x.poly, [self._inputs.size], axis=2)
        bounds, count = x.data.bounds.copy(), x.data.generators.shape[2]
        bounds[:, :, REMAINDER] = (x.remainder + np.abs(symbols).sum(axis=2)) * UP + TINY
        bounds[:, :, DEVIATION] = np.abs(poly[:, :, 1:]).sum(axis=2) * UP
        both = np.concatenate([x.data.generators, symbols], axis=2)
        data = x.data._replace(poly=poly.copy(), generators=both, bounds=bounds)
        y = nonlinear.substituted("relu", TaylorModel(self._inputs, data))
        generators, symbols = np.split(y.generators, [count], axis=2)
        y.bounds[:, :, REMAINDER] = np.inf  # It was the distance from another polynomial.
        y = y._replace(poly=np.concatenate([y.poly, symbols], axis=2), generators=generators.copy())
        return TaylorModel.completed(x.basis, y)

    def given(self, x: TaylorModel, gains: Array) -> TaylorModel:
        """The same, with a symbol for the box of each entry where that times ``gains`` is large."""
        if not self._layers:
            return x
        room = int((_MOST - self._used) * min(1.0, _EARLY / self._layers))
        self._layers -= 1
        box = x.data.bounds[:, :, BOX]
        worth = (box > _ROUNDING * x.deviation + 1e3 * TINY) & (box < x.upper - x.lower)
        costs = np.where(worth & (x.deviation > 0), box * gains, 0.0).reshape(x.boxes, -1)
        count = min(room, (costs > _SMALL * costs.max(axis=1, keepdims=True)).sum(axis=1).max())
        if not count:
            return x
        terms = self._inputs.size + self._used + np.arange(count)
        self._used += int(count)
        weights, order = self._inputs.weights, self._inputs.order
        self._basis = basis(weights + (order,) * (-(-self._used // _STEP) * _STEP), order)
        data = self.extended(x).data
        y = type(data)(*(part.copy() for part in data))
        rows, columns = np.divmod(np.argsort(-costs, axis=1)[:, :count], x.width)
        boxes = np.arange(x.boxes)[:, None]
        y.poly[boxes, rows, terms, columns] = y.bounds[boxes, rows, BOX, columns]
        y.bounds[boxes, rows, BOX, columns] = 0.0
        y.bounds[boxes, rows, REMAINDER, columns] = np.inf
        return TaylorModel.completed(self._basis, y)


def truncated(x: TaylorModel, to: Basis) -> TaylorModel:
    """``x`` in a basis of its first terms. The rest, each within 1, join an interval remainder."""
    radius = x.remainder + np.abs(x.poly[:, :, to.size :]).sum(axis=2)
    return TaylorModel.of(to, x.poly[:, :, : to.size], radius, x.range)
