"""Softmax and layer norm, whose rules are longer than the other operations'."""

from __future__ import annotations

import math

import numpy as np

from idaes_tnn.graph.node import Derivatives, Node, Operation, Params, Shape, pair, spread, total
from idaes_tnn.maths import Array, intervals
from idaes_tnn.maths.functions import FUNCTIONS
from idaes_tnn.maths.intervals import Interval
from idaes_tnn.maths.recorder import Recorder, Slots
from idaes_tnn.maths.signs import Signs


def _whole_rows(node: Node, g: Signs, x: Signs) -> list[Signs]:
    read = g.nonzero.any(-1, keepdims=True) & node.params.get("mask", True)
    return [Signs.full(node.shape, read, read)]


def _softmax_shape(params: Params, x: Shape) -> Shape | None:
    if not np.atleast_1d(params["mask"]).any(axis=-1).all():
        raise ValueError("a softmax masks every entry of a row")
    return spread(x, params["mask"]) if x and params["mask"].dtype == bool else None


def _softmax(node: Node, x: Array) -> Array:
    x = np.where(node.params["mask"], x, -np.inf)
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / total(powers)


def _softmax_derivatives(node: Node, y: Array, x: Array) -> Derivatives:
    def excess(v: Array) -> Array:
        return v - total(y * v)

    return Derivatives(
        lambda dx: y * excess(dx),
        lambda g: [y * excess(g)],
        lambda g, dx: pair(y * excess(g) * excess(dx), excess(dx)),
    )


def _softmax_lowering(node: Node, tape: Recorder, x: Slots) -> Slots:
    # In the maximum, a masked score gives way to the first that is not.
    mask = np.broadcast_to(node.params["mask"], x.shape)
    first = np.take_along_axis(x, mask.argmax(axis=-1, keepdims=True), -1)
    top = np.broadcast_to(tape.max(np.where(mask, x, first)), x.shape)
    powers = np.full(x.shape, tape.constant(0))
    powers[mask] = tape.apply("exp", tape.multiply_add(top[mask], -1.0, x[mask]))
    share = tape.apply("reciprocal", tape.affine(powers, np.ones((1, x.shape[-1]))))
    return np.where(mask, tape.multiply_add(powers, share), powers)


def _softmax_interval(node: Node, x: Interval) -> Interval:
    # A weight is the sigmoid of its score less the log-sum-exp of the others.
    mask = node.params["mask"]
    lead = intervals.known(*intervals.subtract(x, intervals.log_sum_of_others(x, mask)))
    low, high = FUNCTIONS["sigmoid"].range(*lead)
    return low * mask, high * mask


SOFTMAX = Operation(
    shape=_softmax_shape,
    value=_softmax,
    derivatives=_softmax_derivatives,
    lowering=_softmax_lowering,
    interval=_softmax_interval,
    signs=lambda node, x: Signs.full(node.shape, node.params["mask"], False),
    vjp_signs=_whole_rows,
    smoothing=lambda node: None,
)


def centred(node: Node, x: Array) -> Array:
    """What a layer norm divides by its deviation."""
    return x - total(x) / x.shape[-1] if node.params["centre"] else x


def deviation(node: Node, x: Array) -> Array:
    """What a layer norm divides by."""
    return np.sqrt(total(np.square(centred(node, x))) / x.shape[-1] + node.params["eps"])


def _norm_shape(params: Params, x: Shape) -> Shape | None:
    if not 0 < params["eps"] < math.inf:
        raise ValueError(f"a normalisation needs a positive eps, not {params['eps']}")
    return x if x and isinstance(params["centre"], bool) else None


def _norm_derivatives(node: Node, y: Array, x: Array) -> Derivatives:
    sigma, width = deviation(node, x), x.shape[-1]

    def jvp(dx: Array) -> Array:
        return (centred(node, dx) - y * total(y * dx) / width) / sigma

    def hessian(g: Array, dx: Array) -> Array:
        u = centred(node, dx) / sigma
        along, gain = total(y * u) / width, total(g * y)
        return pair(3 * gain * along - 2 * total(g * u), along) - pair(gain * u, u) / width

    return Derivatives(jvp, lambda g: [jvp(g)], hessian)  # The Jacobian is symmetric.


def _norm_lowering(node: Node, tape: Recorder, x: Slots) -> Slots:
    width = x.shape[-1]
    if node.params["centre"]:
        x = tape.multiply_add(tape.affine(x, np.ones((1, width))), -1 / width, x)
    squares = tape.matmul(x[..., None, :], x[..., None])[..., 0]
    sigma = tape.apply("sqrt", tape.multiply_add(squares, 1 / width, float(node.params["eps"])))
    return tape.multiply_add(x, tape.apply("reciprocal", sigma))


def _norm_interval(node: Node, x: Interval) -> Interval:
    # The squares sum to less than d. If the entries also sum to 0, none can hold more than d - 1.
    reach = np.full(node.shape, math.sqrt(node.shape[-1] - node.params["centre"]))
    return intervals.widen(-reach, reach)


LAYER_NORM = Operation(
    shape=_norm_shape,
    value=lambda node, x: centred(node, x) / deviation(node, x),
    derivatives=_norm_derivatives,
    lowering=_norm_lowering,
    interval=_norm_interval,
    signs=lambda node, x: Signs.full(node.shape, True, True),
    vjp_signs=_whole_rows,
    smoothing=lambda node: None,
)
