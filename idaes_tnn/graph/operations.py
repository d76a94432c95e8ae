"""The operations that a graph may hold, each as one record.

==============  ===================  =====================================================
Operation       Parameters           Result
==============  ===================  =====================================================
input                                the flat input vector; always node 0
constant        value                ``value``
affine          weight, bias         ``x @ weight.T + bias``
scale           factor, shift        ``x * factor + shift``
add                                  ``a + b``, of equal shapes
multiply                             ``a * b``, of equal shapes
matmul          transposed           ``a @ b``, or ``a @ b.mT``, with equal leading axes
softmax         mask                 over the last axis; 0 where ``mask`` is false
layer_norm      eps, centre          ``c / sqrt(mean(c**2) + eps)`` over the last axis, with
                                     ``c = x - mean(x)`` if ``centre`` and ``x`` otherwise
elementwise     function             an entry of ``maths.functions.FUNCTIONS``
max                                  over the last axis, which is kept with length 1
gather          index                ``x.ravel()[index]``
concatenate     axis                 along ``axis``, which is negative
==============  ===================  =====================================================

``bias``, ``factor``, ``shift`` and ``mask`` broadcast to the node's shape. Shapes have no batch
axis.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from idaes_tnn.graph.node import Derivatives, Node, Operation, Params, Shape, pair, spread, total
from idaes_tnn.graph.normalising import LAYER_NORM, SOFTMAX
from idaes_tnn.maths import Array, intervals
from idaes_tnn.maths.functions import FUNCTIONS
from idaes_tnn.maths.intervals import Interval
from idaes_tnn.maths.kinds import Function
from idaes_tnn.maths.signs import Signs

Matrix = TypeVar("Matrix", Array, Signs)


def result_shape(op: str, params: Params, shapes: Sequence[Shape]) -> Shape:
    """The shape that an operation gives. Raises ``ValueError`` if its arguments do not fit."""
    if op not in OPERATIONS or (shape := OPERATIONS[op].shape(params, *shapes)) is None:
        raise ValueError(f"the operation {op!r} cannot take arguments of shapes {list(shapes)}")
    return shape


def _point(node: Node, key: str) -> Interval:
    return node.params[key], node.params[key]


def _signs(node: Node, key: str) -> Signs:
    return Signs.of(node.params[key])


def _at_each_end(node: Node, *args: Interval) -> Interval:
    """For an operation that rounds nothing, and never falls as an entry rises."""
    value = OPERATIONS[node.op].value
    low, high = (value(node, *(end[None] for end in ends))[0] for ends in zip(*args))
    return low, high


def _moved_signs(node: Node, *args: Signs) -> Signs:
    return Signs(*_at_each_end(node, *((x.plus, x.minus) for x in args)))


def _affine_shape(params: Params, x: Shape) -> Shape | None:
    fits = x and params["weight"].shape[1:] == x[-1:]
    return spread((*x[:-1], len(params["weight"])), params["bias"]) if fits else None


def _weighed(node: Node, x: Array) -> Array:
    """As one product of matrices, which is faster than a stack of them."""
    return (x.reshape(-1, x.shape[-1]) @ node.params["weight"].T).reshape(len(x), *node.shape)


def _turn(node: Node, matrix: Matrix) -> Matrix:
    return matrix.mT if node.params["transposed"] else matrix


def factors(node: Node, a: Array, b: Array) -> tuple[Array, Array]:
    """The operands of a matmul, so that it is the sum of their product over the last axis."""
    return a[..., :, None, :], _turn(node, b).mT[..., None, :, :]


def _matmul_shape(params: Params, a: Shape, b: Shape) -> Shape | None:
    if len(a) == len(b) >= 2 and a[:-2] == b[:-2]:
        shared, columns = (b[-1], b[-2]) if params["transposed"] else b[-2:]
        return (*a[:-1], columns) if shared == a[-1] else None
    return None


def _matmul_vjp(node: Node, g: Matrix, a: Matrix, b: Matrix) -> list[Matrix]:
    return [g @ _turn(node, b).mT, _turn(node, a.mT @ g)]


def _matmul_interval(node: Node, a: Interval, b: Interval) -> Interval:
    (a_low, b_low), (a_high, b_high) = factors(node, a[0], b[0]), factors(node, a[1], b[1])
    return intervals.total(intervals.multiply((a_low, a_high), (b_low, b_high)))


def _function(node: Node) -> Function:
    return FUNCTIONS[node.params["function"]]


def _elementwise_derivatives(node: Node, y: Array, x: Array) -> Derivatives:
    slope = _function(node).derivative(x)
    return Derivatives(
        lambda dx: slope * dx,
        lambda g: [slope * g],
        lambda g, dx: pair(g * _function(node).second_derivative(x) * dx, dx),
    )


def _elementwise_smoothing(node: Node) -> Callable[..., Any] | None:
    if (smooth := _function(node).smoothed) is None:
        return None
    return lambda b, width, x: b.scale(b.elementwise(smooth, b.scale(x, 1 / width)), width)


def _max_derivatives(node: Node, y: Array, x: Array) -> Derivatives:
    winner = np.arange(x.shape[-1]) == x.argmax(axis=-1, keepdims=True)
    return Derivatives(lambda dx: total(winner * dx), lambda g: [winner * g], None)


def _gather_shape(params: Params, x: Shape) -> Shape | None:
    index = params["index"]
    fits = index.dtype.kind == "i" and index.min() >= 0 and index.max() < math.prod(x)
    return index.shape if fits else None


def _gather(node: Node, x: Array) -> Array:
    return x.reshape(len(x), -1)[:, node.params["index"]]


def _scatter(node: Node, g: Array, shape: Shape) -> Array:
    return np.bincount(node.params["index"].ravel(), np.ravel(g), math.prod(shape)).reshape(shape)


def _concatenate_shape(params: Params, first: Shape, *others: Shape) -> Shape | None:
    axis, shapes = len(first) + params["axis"], (first, *others)
    if 0 <= axis < len(first) and len({(len(x), x[:axis], x[axis + 1 :]) for x in shapes}) == 1:
        return (*first[:axis], sum(x[axis] for x in shapes), *first[axis + 1 :])
    return None


def _concatenate(node: Node, *parts: Array) -> Array:
    batch = max(len(part) for part in parts)
    whole = [x if len(x) == batch else np.broadcast_to(x, (batch, *x.shape[1:])) for x in parts]
    return np.concatenate(whole, axis=node.params["axis"])


def _split(node: Node, g: Array, parts: Sequence[Array | Signs]) -> list[Array]:
    axis = node.params["axis"]
    return np.split(g, np.cumsum([part.shape[axis] for part in parts[:-1]]), axis)


OPERATIONS: dict[str, Operation] = {
    "constant": Operation(
        shape=lambda params: params["value"].shape,
        value=lambda node: node.params["value"][None],
        derivatives=lambda node, y: Derivatives(lambda: np.zeros(y.shape), lambda g: [], None),
        lowering=lambda node, tape: tape.constant(node.params["value"]),
        interval=lambda node: _point(node, "value"),
        signs=lambda node: _signs(node, "value"),
        vjp_signs=lambda node, g: [],
        smoothing=lambda node: None,
    ),
    "affine": Operation(
        shape=_affine_shape,
        value=lambda node, x: _weighed(node, x) + node.params["bias"],
        derivatives=lambda node, y, x: Derivatives(
            lambda dx: _weighed(node, dx), lambda g: [g @ node.params["weight"]], None
        ),
        lowering=lambda node, tape, x: tape.affine(x, node.params["weight"], node.params["bias"]),
        interval=lambda node, x: intervals.add(
            intervals.linear(x, node.params["weight"].T), _point(node, "bias")
        ),
        signs=lambda node, x: x @ _signs(node, "weight").mT + _signs(node, "bias"),
        vjp_signs=lambda node, g, x: [g @ _signs(node, "weight")],
        smoothing=lambda node: None,
    ),
    "scale": Operation(
        shape=lambda params, x: spread(x, params["factor"], params["shift"]),
        value=lambda node, x: x * node.params["factor"] + node.params["shift"],
        derivatives=lambda node, y, x: Derivatives(
            lambda dx: dx * node.params["factor"], lambda g: [g * node.params["factor"]], None
        ),
        lowering=lambda node, tape, x: tape.multiply_add(
            x, tape.constant(node.params["factor"]), tape.constant(node.params["shift"])
        ),
        interval=lambda node, x: intervals.add(
            intervals.multiply(x, _point(node, "factor")), _point(node, "shift")
        ),
        signs=lambda node, x: x * _signs(node, "factor") + _signs(node, "shift"),
        vjp_signs=lambda node, g, x: [g * _signs(node, "factor")],
        smoothing=lambda node: None,
    ),
    "add": Operation(
        shape=lambda params, a, b: a if a == b else None,
        value=lambda node, a, b: a + b,
        derivatives=lambda node, y, a, b: Derivatives(np.add, lambda g: [g, g], None),
        lowering=lambda node, tape, a, b: tape.multiply_add(a, 1.0, b),
        interval=lambda node, a, b: intervals.add(a, b),
        signs=lambda node, a, b: a + b,
        vjp_signs=lambda node, g, a, b: [g, g],
        smoothing=lambda node: None,
    ),
    "multiply": Operation(
        shape=lambda params, a, b: a if a == b else None,
        value=lambda node, a, b: a * b,
        derivatives=lambda node, y, a, b: Derivatives(
            lambda da, db: da * b + a * db,
            lambda g: [g * b, g * a],
            lambda g, da, db: 2 * pair(g * da, db),
        ),
        lowering=lambda node, tape, a, b: tape.multiply_add(a, b),
        interval=lambda node, a, b: intervals.multiply(a, b),
        signs=lambda node, a, b: a * b,
        vjp_signs=lambda node, g, a, b: [g * b, g * a],
        smoothing=lambda node: None,
    ),
    "matmul": Operation(
        shape=_matmul_shape,
        value=lambda node, a, b: a @ _turn(node, b),
        derivatives=lambda node, y, a, b: Derivatives(
            lambda da, db: da @ _turn(node, b) + a @ _turn(node, db),
            lambda g: _matmul_vjp(node, g, a, b),
            lambda g, da, db: 2 * pair(da, g @ _turn(node, db).mT),
        ),
        lowering=lambda node, tape, a, b: tape.matmul(a, _turn(node, b)),
        interval=_matmul_interval,
        signs=lambda node, a, b: a @ _turn(node, b),
        vjp_signs=_matmul_vjp,
        smoothing=lambda node: None,
    ),
    "softmax": SOFTMAX,
    "layer_norm": LAYER_NORM,
    "elementwise": Operation(
        shape=lambda params, x: x if params["function"] in FUNCTIONS else None,
        value=lambda node, x: _function(node).value(x),
        derivatives=_elementwise_derivatives,
        lowering=lambda node, tape, x: _function(node).lowering(tape, x),
        interval=lambda node, x: _function(node).range(*x),
        signs=lambda node, x: _function(node).signs(x),
        vjp_signs=lambda node, g, x: [g * _function(node).slope_signs(x)],
        smoothing=_elementwise_smoothing,
    ),
    "max": Operation(
        shape=lambda params, x: (*x[:-1], 1) if x else None,
        value=lambda node, x: x.max(axis=-1, keepdims=True),
        derivatives=_max_derivatives,
        lowering=lambda node, tape, x: tape.max(x),
        interval=_at_each_end,
        signs=lambda node, x: Signs(x.plus.any(-1, keepdims=True), x.minus.all(-1, keepdims=True)),
        vjp_signs=lambda node, g, x: [Signs.full(x.shape, g.plus, g.minus)],
        smoothing=lambda node: (
            lambda b, width, x: b.sum(b.multiply(b.softmax(b.scale(x, 1 / width)), x), -1)
        ),
    ),
    "gather": Operation(
        shape=_gather_shape,
        value=_gather,
        derivatives=lambda node, y, x: Derivatives(
            lambda dx: _gather(node, dx), lambda g: [_scatter(node, g, x.shape)], None
        ),
        lowering=lambda node, tape, x: x.ravel()[node.params["index"]],
        interval=_at_each_end,
        signs=_moved_signs,
        vjp_signs=lambda node, g, x: [g.map(lambda sign: _scatter(node, sign, x.shape) > 0)],
        smoothing=lambda node: None,
    ),
    "concatenate": Operation(
        shape=_concatenate_shape,
        value=_concatenate,
        derivatives=lambda node, y, *xs: Derivatives(
            lambda *tangents: _concatenate(node, *tangents), lambda g: _split(node, g, xs), None
        ),
        lowering=lambda node, tape, *xs: np.concatenate(xs, node.params["axis"]),
        interval=_at_each_end,
        signs=_moved_signs,
        vjp_signs=lambda node, g, *xs: list(
            map(Signs, _split(node, g.plus, xs), _split(node, g.minus, xs))
        ),
        smoothing=lambda node: None,
    ),
}
