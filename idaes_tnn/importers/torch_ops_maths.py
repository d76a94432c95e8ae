"""Rules for torch's arithmetic, activations and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from idaes_tnn.graph import GraphBuilder, Operand, Tensor
from idaes_tnn.importers import torch_patterns as patterns
from idaes_tnn.importers.layers import ACTIVATIONS
from idaes_tnn.importers.torch_ops_moves import Rule, Value, operand
from idaes_tnn.maths.functions import FUNCTIONS

Axes = int | Sequence[int] | None


def _apply(function: str, b: GraphBuilder, x: Operand) -> Operand:
    return b.elementwise(function, x)


def _add(b: GraphBuilder, x: Value, y: Value, alpha: float = 1) -> Operand:
    return b.add(operand(x), b.scale(operand(y), alpha))


def _multiply(b: GraphBuilder, x: Value, y: Value) -> Operand:
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return patterns.multiply(b, x, y)
    return b.multiply(operand(x), operand(y))


def complex_product(b: GraphBuilder, x: Operand, y: Operand) -> Operand:
    """For numbers held as (real, imaginary) on the last axis, as rotary positions often are."""

    def pick(z: Operand, *order: int) -> Operand:
        return b.rearrange(z, lambda entries: entries[..., order])

    crossed = b.multiply(pick(x, 1, 0), b.scale(pick(y, 1, 1), [-1, 1]))
    return b.add(b.multiply(x, pick(y, 0, 0)), crossed)


def _divide(b: GraphBuilder, x: Value, y: Value, rounding_mode: str | None = None) -> Operand:
    if rounding_mode is not None:
        raise ValueError("rounding makes it jump")
    return _multiply(b, x, b.elementwise("reciprocal", operand(y)))


def _power(b: GraphBuilder, x: Value, exponent: Value) -> Operand:
    x, exponent = operand(x), operand(exponent)
    if isinstance(exponent, Tensor) or exponent.ndim:
        if not isinstance(exponent, Tensor) and not np.ptp(exponent):
            shape = np.broadcast_shapes(x.shape, exponent.shape)
            return _power(b, b.broadcast(x, shape), exponent.max())
    elif (power := float(exponent)) < 0:
        return b.elementwise("reciprocal", _power(b, x, -power))
    elif power in (0, 0.5, 1):
        return b.elementwise("sqrt", x) if power == 0.5 else x if power else np.ones(x.shape)
    elif power % 2 == 0:
        return b.elementwise("square", _power(b, x, power / 2))
    elif power % 0.5 == 0:
        return b.multiply(_power(b, x, power % 1 or 1), _power(b, x, power - (power % 1 or 1)))
    return b.elementwise("exp", b.multiply(exponent, b.elementwise("log", x)))


def _leaky_relu(b: GraphBuilder, x: Operand, slope: Value = 0.01) -> Operand:
    return b.add(b.multiply(x, slope), b.multiply(b.elementwise("relu", x), b.subtract(1, slope)))


def _rrelu(
    b: GraphBuilder, x: Operand, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Operand:
    if training:
        raise ValueError("it is random even in eval mode; pass training=self.training")
    return _leaky_relu(b, x, (lower + upper) / 2)


def _abs(b: GraphBuilder, x: Operand) -> Operand:
    return _leaky_relu(b, x, -1.0)


def _extreme(sign: float, b: GraphBuilder, x: Value, y: Value) -> Operand:
    """The greater of two values, or the lesser if ``sign`` is -1."""
    x, y = (x, y) if isinstance(x, Tensor) else (y, x)
    return b.extreme(sign, operand(x), y)


def _clamp(
    b: GraphBuilder, x: Operand, low: Value | None = None, high: Value | None = None
) -> Operand:
    x = x if low is None else _extreme(1, b, x, low)
    return x if high is None else _extreme(-1, b, x, high)


def _elu(
    b: GraphBuilder, x: Operand, alpha: float = 1, scale: float = 1, input_scale: float = 1
) -> Operand:
    below = b.elementwise("exp", b.scale(b.elementwise("relu", b.scale(x, -1)), -input_scale))
    above = b.scale(b.elementwise("relu", x), scale)
    return b.add(above, b.scale(below, alpha * scale, -alpha * scale))


def _softplus(b: GraphBuilder, x: Operand, beta: float = 1, threshold: float = 20) -> Operand:
    if threshold < 20:
        raise ValueError(f"with threshold={threshold} it jumps; leave that at 20")
    return b.scale(b.elementwise("softplus", b.scale(x, beta)), 1 / beta)


def _hardsigmoid(b: GraphBuilder, x: Operand) -> Operand:
    return _clamp(b, b.scale(x, 1 / 6, 0.5), 0, 1)


def _glu(b: GraphBuilder, x: Operand, dim: int = -1) -> Operand:
    value = b.rearrange(x, lambda entries: np.split(entries, 2, dim)[0])
    gate = b.rearrange(x, lambda entries: np.split(entries, 2, dim)[1])
    return b.multiply(value, b.elementwise("sigmoid", gate))


def _erf(b: GraphBuilder, x: Operand) -> Operand:
    raise ValueError("for a GELU, call torch.nn.functional.gelu")


def along(b: GraphBuilder, x: Operand, dim: Axes, how: Callable[[Operand], Operand]) -> Operand:
    """Apply ``how`` with the axes ``dim`` (all, if none) joined as the last, then put them back.

    ``how`` keeps the length of that axis, or reduces it to 1.
    """
    axes = _axes(x, dim)
    last = list(range(-len(axes), 0))
    moved = b.rearrange(x, lambda entries: np.moveaxis(entries, axes, last))
    rest = moved.shape[: len(x.shape) - len(axes)]
    y = how(b.reshape(moved, (*rest, -1)))
    shape = moved.shape if y.shape[-1] > 1 else (*rest, *[1] * len(axes))
    return b.rearrange(y, lambda entries: np.moveaxis(entries.reshape(shape), last, axes))


def _axes(x: Operand, dim: Axes) -> list[int]:
    given = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return sorted(axis % len(x.shape) for axis in given if x.shape)


# The tracer gives each result its shape, so reductions need not read keepdim.
def _sum(mean: bool, b: GraphBuilder, x: Operand, dim: Axes = None, *_: object) -> Operand:
    for axis in reversed(_axes(x, dim)):
        x = b.mean(x, axis) if mean else b.sum(x, axis)
    return x


def _max(
    sign: float, b: GraphBuilder, x: Operand, dim: Axes | Operand = None, *_: object
) -> Operand:
    if isinstance(dim, (Tensor, np.ndarray)):
        return _extreme(sign, b, x, dim)
    return along(b, x, dim, lambda rows: b.scale(patterns.maximum(b, b.scale(rows, sign)), sign))


def _variance(
    b: GraphBuilder,
    x: Operand,
    dim: Axes = None,
    unbiased: bool = True,
    *_: object,
    **options: float,
) -> Operand:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    correction = unbiased if options.get("correction") is None else options["correction"]

    def how(rows: Operand) -> Operand:
        if rows.shape[-1] <= correction:
            raise ValueError("it has too few entries")
        squares = b.elementwise("square", patterns.centre(b, rows))
        return b.sum(squares, -1, 1 / (rows.shape[-1] - correction))

    return along(b, x, dim, how)


def _deviation(b: GraphBuilder, *args: Any, **options: Any) -> Operand:
    return b.elementwise("sqrt", _variance(b, *args, **options))


def _with_mean(
    rule: Callable[..., Operand],
    b: GraphBuilder,
    x: Operand,
    dim: Axes = None,
    *args: object,
    **options: object,
) -> tuple[Operand, Operand]:
    axes = None if isinstance(dim, bool) else dim
    return rule(b, x, dim, *args, **options), _sum(True, b, x, axes)


def _vector_norm(
    b: GraphBuilder, x: Operand, order: float | None = 2, dim: Axes = None, *_: object
) -> Operand:
    if order == math.inf:
        return _max(1, b, _abs(b, x), dim)
    if order not in (1, 2, None):
        raise ValueError("the order must be 1, 2 or inf")
    if order == 1:
        return _sum(False, b, _abs(b, x), dim)
    return b.elementwise("sqrt", _sum(False, b, b.elementwise("square", x), dim))


def _log_softmax(b: GraphBuilder, x: Operand, dim: int, *_: object) -> Operand:
    return b.subtract(x, _logsumexp(b, x, dim))


def _logsumexp(b: GraphBuilder, x: Operand, dim: Axes, *_: object) -> Operand:
    def how(rows: Operand) -> Operand:
        # Halving with log(e^u + e^v) = u + softplus(v - u) is smooth, and cannot overflow.
        while (half := rows.shape[-1] // 2) > 0:
            cuts = np.split(np.arange(rows.shape[-1]), [half, 2 * half])
            u, v, odd = (partial(np.take, indices=cut, axis=-1) for cut in cuts)
            first, second = b.rearrange(rows, u), b.rearrange(rows, v)
            joined = b.add(first, b.elementwise("softplus", b.subtract(second, first)))
            rows = b.concatenate([joined, b.rearrange(rows, odd)], -1) if len(cuts[2]) else joined
        return rows

    return along(b, x, dim, how)


def _softmax(b: GraphBuilder, x: Operand, dim: int, *_: object) -> Operand:
    return along(b, x, dim, partial(patterns.softmax, b))


def _cumsum(b: GraphBuilder, x: Operand, dim: int) -> Operand:
    return along(b, x, dim, lambda rows: b.affine(rows, np.tri(rows.shape[-1])))


def _product(b: GraphBuilder, x: Operand, dim: Axes = None, *_: object) -> Operand:
    def how(rows: Operand) -> Operand:
        total: Operand = np.ones(1)
        for column in range(rows.shape[-1]):
            total = b.multiply(
                total, b.rearrange(rows, partial(np.take, indices=[column], axis=-1))
            )
        return total

    return along(b, x, dim, how)


def _hyperbolic(sign: float, b: GraphBuilder, x: Operand) -> Operand:
    return b.scale(
        _add(b, b.elementwise("exp", x), b.elementwise("exp", b.scale(x, -1)), sign), 0.5
    )


RULES: dict[str, Rule] = {
    **{name: partial(_apply, name) for name in FUNCTIONS},
    "add": _add,
    "sub": lambda b, x, y, alpha=1: _add(b, x, y, -alpha),
    "rsub": lambda b, x, y, alpha=1: _add(b, y, x, -alpha),
    "neg": lambda b, x: b.scale(x, -1),
    "mul": _multiply,
    "div": _divide,
    "addcmul": lambda b, x, y, z, value=1: _add(b, x, _multiply(b, y, z), value),
    "addcdiv": lambda b, x, y, z, value=1: _add(b, x, _divide(b, y, z), value),
    "lerp": lambda b, x, end, weight: b.add(x, b.multiply(b.subtract(end, x), weight)),
    "pow": _power,
    "rsqrt": lambda b, x: _power(b, x, -0.5),
    "expm1": lambda b, x: b.add(b.elementwise("exp", x), -1),
    "exp2": lambda b, x: _power(b, 2, x),
    "log1p": lambda b, x: b.elementwise("log", b.add(x, 1)),
    "log2": lambda b, x: b.scale(b.elementwise("log", x), 1 / math.log(2)),
    "log10": lambda b, x: b.scale(b.elementwise("log", x), 1 / math.log(10)),
    "sinh": partial(_hyperbolic, -1),
    "cosh": partial(_hyperbolic, 1),
    "erf": _erf,
    "abs": _abs,
    "clamp": _clamp,
    **dict.fromkeys(("maximum", "fmax", "clamp_min"), partial(_extreme, 1)),
    **dict.fromkeys(("minimum", "fmin", "clamp_max"), partial(_extreme, -1)),
    "hardtanh": lambda b, x, low=-1, high=1: _clamp(b, x, low, high),
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda b, x: b.multiply(x, _hardsigmoid(b, x)),
    "softshrink": lambda b, x, limit=0.5: b.subtract(x, _clamp(b, x, -limit, limit)),
    **dict.fromkeys(("leaky_relu", "prelu_kernel"), _leaky_relu),
    "rrelu": _rrelu,
    "elu": _elu,
    "celu": lambda b, x, alpha=1: _elu(b, x, alpha, 1, 1 / alpha),
    "gelu": lambda b, x, approximate="none": ACTIVATIONS[
        "gelu" if approximate == "none" else "gelu_new"
    ](b, x),
    "softplus": _softplus,
    "log_sigmoid": lambda b, x: _softplus(b, x, -1),
    "mish": lambda b, x: b.multiply(x, b.elementwise("tanh", _softplus(b, x))),
    "glu": _glu,
    "sum": partial(_sum, False),
    "mean": partial(_sum, True),
    **dict.fromkeys(("max", "amax"), partial(_max, 1)),
    **dict.fromkeys(("min", "amin"), partial(_max, -1)),
    "var": _variance,
    "std": _deviation,
    "var_mean": partial(_with_mean, _variance),
    "std_mean": partial(_with_mean, _deviation),
    **dict.fromkeys(("norm", "linalg_vector_norm"), _vector_norm),
    "prod": _product,
    "cumsum": _cumsum,
    "logsumexp": _logsumexp,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
}
