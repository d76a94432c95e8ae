"""Each operation and function in a tape's primitives."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from idaes_tnn.graph import Array, Node

if TYPE_CHECKING:
    from idaes_tnn.tape.lowering import TapeWriter


def _softmax(tape: TapeWriter, node: Node, x: Array) -> Array:
    mask = np.broadcast_to(node.params["mask"], x.shape)
    x = np.where(mask, x, np.take_along_axis(x, mask.argmax(axis=-1, keepdims=True), -1))
    powers = np.full(x.shape, tape.constant(0.0))
    top = np.broadcast_to(tape.max(x), x.shape)
    powers[mask] = tape.apply("exp", tape.multiply_add(top[mask], -1.0, x[mask]))
    total = tape.affine(powers, np.ones((1, x.shape[-1])))
    return np.where(mask, tape.multiply_add(powers, tape.apply("reciprocal", total)), powers)


def _layer_norm(tape: TapeWriter, node: Node, x: Array) -> Array:
    width = x.shape[-1]
    if node.params["centre"]:
        x = tape.multiply_add(tape.affine(x, np.ones((1, width))), -1 / width, x)
    squares = tape.matmul(x[..., None, :], x[..., None])[..., 0]
    deviation = tape.apply("sqrt", tape.multiply_add(squares, 1 / width, float(node.params["eps"])))
    return tape.multiply_add(x, tape.apply("reciprocal", deviation))


def _elementwise(tape: TapeWriter, node: Node, x: Array) -> Array:
    match node.params["function"]:
        case "relu":
            return tape.max(np.stack(np.broadcast_arrays(tape.constant(0.0), x), -1))[..., 0]
        case "gelu":
            return tape.multiply_add(x, tape.apply("ndtr", x))
        case "silu":
            return tape.multiply_add(x, tape.apply("sigmoid", x))
        case "square":
            return tape.multiply_add(x, x)
    return tape.apply(node.params["function"], x)


RULES: dict[str, Callable[..., Array]] = {
    "constant": lambda tape, node: tape.constant(node.params["value"]),
    "affine": lambda tape, node, x: tape.affine(x, node.params["weight"], node.params["bias"]),
    "scale": lambda tape, node, x: tape.multiply_add(
        x, tape.constant(node.params["factor"]), tape.constant(node.params["shift"])
    ),
    "add": lambda tape, node, a, b: tape.multiply_add(a, 1.0, b),
    "multiply": lambda tape, node, a, b: tape.multiply_add(a, b),
    "matmul": lambda tape, node, a, b: tape.matmul(a, b.mT if node.params["transposed"] else b),
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "elementwise": _elementwise,
    "max": lambda tape, node, x: tape.max(x),
    "gather": lambda tape, node, x: x.ravel()[node.params["index"]],
    "concatenate": lambda tape, node, *parts: np.concatenate(parts, node.params["axis"]),
}
