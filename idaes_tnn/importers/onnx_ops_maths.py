"""ONNX's arithmetic, activations and reductions as torch calls.

Here and in the other tables, a rule takes a node's inputs by position and its attributes by name.
An attribute that later opsets made an input keeps its name, so one rule reads both forms.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

import torch
from onnx import helper
from torch import Tensor
from torch.nn import functional as F

Rule = Callable[..., Tensor | tuple[Tensor, ...]]


def reduced_axes(rank: int, axes: Tensor | Sequence[int] | None, noop: int) -> tuple[int, ...]:
    given = axes.reshape(-1).tolist() if isinstance(axes, Tensor) else axes
    return tuple(sorted(axis % rank for axis in given or range(0 if noop else rank)))


def _reduce(
    how: Callable[..., Tensor],
    x: Tensor,
    axes: Tensor | Sequence[int] | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    if over := reduced_axes(x.ndim, axes, noop_with_empty_axes):
        return how(x, over, bool(keepdims))
    return how(x[..., None], (-1,), False)  # To torch, no axes are all of them.


def _product(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    return reduce(lambda y, axis: y.prod(axis, keep), reversed(axes), x)


def _softmax(
    how: Callable[..., Tensor], x: Tensor, axis: int = -1, flatten: bool = False
) -> Tensor:
    """Until opset 13, it is over all the axes from ``axis`` on."""
    return how(x.flatten(axis), -1).reshape(x.shape) if flatten else how(x, axis)


def _cumsum(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along = int(axis)
    total = x.flip(along).cumsum(along).flip(along) if reverse else x.cumsum(along)
    return total - x if exclusive else total


def _clip(
    x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Tensor:
    x = x if min is None else x.clamp_min(min)
    return x if max is None else x.clamp_max(max)


def _selu(
    x: Tensor, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return F.elu(x, alpha) * gamma


def _cast(x: Tensor, to: int, **_: object) -> Tensor:
    name = helper.tensor_dtype_to_np_dtype(to).name
    if not hasattr(torch, name) or name.startswith(("float8", "float4")):
        raise ValueError(f"it is not supported to {name}.")
    return x.to(getattr(torch, name))


def _dropout(x: Tensor, ratio: object = 0.5, training_mode: object = None, seed: int = 0) -> Tensor:
    if training_mode and ratio != 0:
        raise ValueError("it is random in training mode. Export the model in evaluation mode.")
    return x


def _is_infinite(x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if not (detect_negative and detect_positive):
        raise ValueError("it is supported only for both signs.")
    return x.isinf()


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "Sum": torch.sum,
    "Mean": torch.mean,
    "Max": torch.amax,
    "Min": torch.amin,
    "Prod": _product,
    "LogSumExp": torch.logsumexp,
    "L1": lambda x, *how: x.abs().sum(*how),
    "L2": lambda x, *how: x.square().sum(*how).sqrt(),
    "SumSquare": lambda x, *how: x.square().sum(*how),
    "LogSum": lambda x, *how: x.sum(*how).log(),
}
_SAME_NAME = (
    *("Abs", "Neg", "Exp", "Log", "Sqrt", "Reciprocal", "Sin", "Cos", "Sinh", "Cosh", "Tanh"),
    *("Sigmoid", "Relu", "Add", "Sub", "Mul", "Div", "Where", "Greater", "Less", "IsNaN"),
)

RULES: dict[str, Rule] = {
    **{name: getattr(torch, name.lower()) for name in _SAME_NAME},
    **{name: getattr(F, name.lower()) for name in ("Softplus", "Softsign", "Mish", "HardSwish")},
    **{f"Reduce{name}": partial(_reduce, how) for name, how in _REDUCTIONS.items()},
    "Tan": lambda x: x.sin() / x.cos(),
    "Pow": lambda x, y: x.pow(y).to(x.dtype),
    "Sum": lambda *terms: reduce(torch.add, terms),
    "Mean": lambda *terms: reduce(torch.add, terms) / len(terms),
    "Max": lambda *terms: reduce(torch.maximum, terms),
    "Min": lambda *terms: reduce(torch.minimum, terms),
    "Clip": _clip,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "PRelu": lambda x, slope: x * slope + x.relu() * (1 - slope),
    "Elu": lambda x, alpha=1.0: F.elu(x, alpha),
    "Celu": lambda x, alpha=1.0: F.celu(x, alpha),
    "Selu": _selu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1),
    "Gelu": F.gelu,
    "Swish": lambda x, alpha=1.0: F.silu(x * alpha) / alpha,
    "Softmax": partial(_softmax, torch.softmax),
    "LogSoftmax": partial(_softmax, torch.log_softmax),
    "CumSum": _cumsum,
    "Cast": _cast,
    "CastLike": lambda x, like: x.to(like.dtype),
    "Dropout": _dropout,
    "Transpose": lambda x, perm=None: x.permute(perm or [*reversed(range(x.ndim))]),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    # The tracer decides whether a test has one answer for all inputs.
    "Equal": torch.eq,
    "GreaterOrEqual": torch.ge,
    "LessOrEqual": torch.le,
    "IsInf": _is_infinite,
    "Not": torch.logical_not,
    "And": torch.logical_and,
    "Or": torch.logical_or,
}
