"""Interval bounds on each operation, rounded outward. Ends may be infinite.

Call these with floating-point warnings off.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy.special import expit

from idaes_tnn.bounds.approximation import RULES as FUNCTIONS
from idaes_tnn.bounds.rounding import gamma, interval_matmul, widen
from idaes_tnn.graph import Array, Node

Interval = tuple[Array, Array]


def known(lower: Array, upper: Array) -> Interval:
    """Infinity in place of an end that overflowed or is NaN."""
    return np.where(lower < np.inf, lower, -np.inf), np.where(upper > -np.inf, upper, np.inf)


def meet(a: Interval, b: Interval) -> Interval:
    return np.fmax(a[0], b[0]), np.fmin(a[1], b[1])


def add(a: Interval, b: Interval) -> Interval:
    return widen(a[0] + b[0], a[1] + b[1])


def subtract(a: Interval, b: Interval) -> Interval:
    return add(a, (-b[1], -b[0]))


def product(a: Interval, b: Interval) -> Interval:
    corners = np.array([x * y for x in a for y in b])
    corners[np.isnan(corners)] = 0.0  # 0 * inf
    return widen(corners.min(axis=0), corners.max(axis=0))


def total(x: Interval, axis: int = -1) -> Interval:
    """The sum over an axis."""
    low, high = widen(*x, gamma(x[0].shape[axis]))
    return low.sum(axis), high.sum(axis)


def _affine(node: Node, x: Interval) -> Interval:
    weight, bias = node.params["weight"].T, node.params["bias"]
    free = ~np.isfinite(x[1] - x[0])
    low, high = interval_matmul(
        (np.where(free, 0, x[0]), np.where(free, 0, x[1])), (weight, weight)
    )
    if free.any():
        reached = (free * 1.0) @ (weight != 0) > 0
        low, high = np.where(reached, -np.inf, low), np.where(reached, np.inf, high)
    return add((low, high), (bias, bias))


def _scale(node: Node, x: Interval) -> Interval:
    return add(product(x, (node.params["factor"],) * 2), (node.params["shift"],) * 2)


def factors(node: Node, a: Array, b: Array) -> tuple[Array, Array]:
    """The operands of a matmul, so that it is the sum of their product over the last axis."""
    return a[..., :, None, :], (b if node.params["transposed"] else b.mT)[..., None, :, :]


def _matmul(node: Node, a: Interval, b: Interval) -> Interval:
    (a_low, b_low), (a_high, b_high) = factors(node, a[0], b[0]), factors(node, a[1], b[1])
    return total(product((a_low, a_high), (b_low, b_high)))


def _slack(x: Interval) -> Interval:
    """Allow for the rounding of a chain of ``logaddexp``."""
    share = 16 * gamma(x[0].shape[-1])
    return known(x[0] - share * (1 + np.abs(x[0])), x[1] + share * (1 + np.abs(x[1])))


def log_sum(x: Interval, mask: Array) -> Interval:
    """The log-sum-exp of the unmasked entries of each row, keeping the axis."""
    low, high = (np.logaddexp.reduce(np.where(mask, end, -np.inf), -1) for end in _slack(x))
    return _slack((low[..., None], high[..., None]))


def log_sum_of_others(x: Interval, mask: Array) -> Interval:
    """For each entry, the log-sum-exp of the other unmasked entries of its row."""

    def others(end: Array) -> Array:
        edge = np.full((*end.shape[:-1], 1), -np.inf)
        padded = np.concatenate([edge, np.where(mask, end, -np.inf), edge], -1)
        before = np.logaddexp.accumulate(padded, -1)[..., :-2]
        return np.logaddexp(before, np.logaddexp.accumulate(padded[..., ::-1], -1)[..., -3::-1])

    low, high = _slack(x)
    return _slack((others(low), others(high)))


def _softmax(node: Node, x: Interval) -> Interval:
    # A weight is the sigmoid of its score less the log-sum-exp of the others.
    mask = node.params["mask"]
    low, high = known(*subtract(x, log_sum_of_others(x, mask)))
    low, high = widen(expit(low), expit(high), gamma(16))
    return np.maximum(low, 0.0) * mask, np.minimum(high, 1.0) * mask


def centred(node: Node, x: Interval) -> Interval:
    """What a layer norm divides by its deviation."""
    if not node.params["centre"]:
        return x
    weight = np.eye(node.shape[-1]) * node.shape[-1] - 1  # Integers, so exact.
    low, high = _affine(Node("affine", (), (), {"weight": weight, "bias": np.zeros(())}), x)
    return widen(low / node.shape[-1], high / node.shape[-1])


def deviation(node: Node, x: Interval) -> Interval:
    """What a layer norm divides by, from the bounds of the centred entries, keeping the axis."""
    ends = total(FUNCTIONS["square"].range(*x))
    low, high = (
        np.maximum(end[..., None], 0) / node.shape[-1] + node.params["eps"] for end in ends
    )
    return known(*widen(np.sqrt(low), np.sqrt(high), gamma(0)))


def _layer_norm(node: Node, x: Interval) -> Interval:
    # The squares sum to less than d. If the entries also sum to 0, none can hold more than d - 1.
    reach = np.full(node.shape, math.sqrt(node.shape[-1] - node.params["centre"]))
    return widen(-reach, reach)


def _elementwise(node: Node, x: Interval) -> Interval:
    if node.params["function"] == "relu":
        return np.maximum(x[0], 0.0), np.maximum(x[1], 0.0)
    return FUNCTIONS[node.params["function"]].range(*x)


RULES: dict[str, Callable[..., Interval]] = {
    "constant": lambda node: (node.params["value"],) * 2,
    "affine": _affine,
    "scale": _scale,
    "add": lambda node, a, b: add(a, b),
    "multiply": lambda node, a, b: product(a, b),
    "matmul": _matmul,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "elementwise": _elementwise,
    "max": lambda node, x: (x[0].max(-1, keepdims=True), x[1].max(-1, keepdims=True)),
    "gather": lambda node, x: tuple(end.ravel()[node.params["index"]] for end in x),
    "concatenate": lambda node, *xs: tuple(
        np.concatenate(ends, node.params["axis"]) for ends in zip(*xs)
    ),
}
