"""Finds the softmaxes, norms and gated activations that an exporter has split into several nodes.

Whole ones bound far tighter. Exporters order the same arithmetic in many ways, so these read
products, sums and polynomials, not fixed chains of nodes. A constant counts as the ideal one only
if it differs by no more than its own type's rounding.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike
from torch.nn import functional as F

from idaes_tnn.graph import Array
from idaes_tnn.importers.onnx_ops_maths import reduced_axes
from idaes_tnn.importers.onnx_values import RESHAPES, OnnxValue

Axes = tuple[int, ...]

_DEPTH = 10  # How many nodes back a pattern is followed.
_ROUNDINGS = 4
_CUBIC = Polynomial([0, 1, 0, 0.044715]) * math.sqrt(2 / math.pi)
# Each activation is u * (gate(argument(u)) + lift) / (1 + lift).
_GATES: dict[str, tuple[Polynomial, float, Callable[[torch.Tensor], torch.Tensor]]] = {
    "Erf": (Polynomial([0, math.sqrt(0.5)]), 1.0, F.gelu),
    "Tanh": (_CUBIC, 1.0, partial(F.gelu, approximate="tanh")),
    "Sigmoid": (Polynomial([0, 1]), 0.0, F.silu),
}


class _Reduction(NamedTuple):
    """``weight`` times a reduction of ``source``, shaped to broadcast against it."""

    source: OnnxValue
    axes: Axes
    weight: float


class _Deviation(NamedTuple):
    """``weight * (variance + eps)`` of ``source``, or its mean square if not ``centred``."""

    source: OnnxValue
    axes: Axes
    centred: bool
    weight: float
    eps: float


def fuse(value: OnnxValue) -> OnnxValue:
    """The whole function that ``value`` is the last step of, or else ``value``."""
    if value.constant:
        return value
    for pattern in _PATTERNS.get(value.op, ()):
        if (whole := pattern(value)) is not None:
            return OnnxValue(
                whole.data.to(value.data.dtype).expand(value.shape), refusal=whole.refusal
            )
    return value


def _gated(value: OnnxValue) -> OnnxValue | None:
    """GELU in either form, or SiLU: a line in ``x`` times a line in a gate of ``x``."""
    for first, second in (value.args, value.args[::-1]):
        (x, line), (gate, outer) = _line(first), _line(second)
        if gate.op not in _GATES or (inner := _polynomial(gate.args[0], x)) is None:
            continue
        ideal, lift, activation = _GATES[gate.op]
        if inner.degree() != ideal.degree():
            continue
        # An odd gate serves as well with both signs turned.
        sign = -1.0 if lift and outer.coef[0] * outer.coef[1] < 0 else 1.0
        ratio = sign * _coefficients(inner)[-1] / _coefficients(ideal(line))[-1]
        stretch = math.copysign(abs(ratio) ** (1 / ideal.degree()), ratio)
        if _near(value, abs(stretch * line.coef[1]), 1):
            stretch = math.copysign(1 / line.coef[1], stretch)
        u = line * stretch
        if _near(value, (inner * sign).coef, ideal(u).coef):
            slope, argument = sign * outer.coef[1], x.tensor * u.coef[1] + u.coef[0]
            whole = activation(argument) * (slope * (1 + lift) / stretch)
            if rest := outer.coef[0] - slope * lift:
                whole = whole + argument * (rest / stretch)
            return OnnxValue(whole, refusal=x.refusal)
    return None


def _softmax(value: OnnxValue) -> OnnxValue | None:
    """``exp(x) / sum(exp(x))``."""
    gain, factors = _product(value)
    if found := _quotient(factors, -1):
        (top, bottom), total = found, _reduction(found[1], "ReduceSum")
        if total and top.op == total.source.op == "Exp" and top.args[0] is total.source.args[0]:
            return _whole_softmax(top.args[0], total.axes, gain / total.weight, bottom.refusal)
    return None


def _exponential(value: OnnxValue) -> OnnxValue | None:
    """``exp(x - logsumexp(x))``."""
    if found := _less(value.args[0], "ReduceLogSumExp"):
        return _whole_softmax(found.source, found.axes, np.ones(()), value.refusal)
    return None


def _whole_softmax(x: OnnxValue, axes: Axes, gain: Array, refusal: str) -> OnnxValue:
    if (shifted := _less(x, "ReduceMax")) and shifted.axes == axes:
        x = shifted.source
    return OnnxValue(_along(x, axes, lambda rows: rows.softmax(-1), gain), refusal=refusal)


def _norm(value: OnnxValue) -> OnnxValue | None:
    """``gain * (x - mean(x)) / deviation``, or an RMS norm."""
    for gain, top, _, deviation in _over_deviations(value):
        mean = _less(top, "ReduceMean") if deviation.centred else (top, deviation.axes)
        # Keras centres first, and then takes the variance of that, which is the same.
        if mean and mean[1] == deviation.axes and deviation.source in (mean[0], top):
            whole = _whole_norm(deviation._replace(source=mean[0]), gain)
            return OnnxValue(whole, refusal=value.refusal)
    return None


def _folded_norm(value: OnnxValue) -> OnnxValue | None:
    """``x * r + (bias - mean(x) * r)``, where ``r`` is ``gain / deviation``, as Keras writes it."""
    terms = _terms(value)
    for k, (sign, term) in enumerate(terms):
        for gain, top, bottom, deviation in _over_deviations(term):
            if top is not deviation.source or not deviation.centred:
                continue
            for j, (other_sign, other) in enumerate(terms):
                other_gain, factors = _product(other, top)
                found = _quotient(factors, -0.5)
                mean = _reduction(found[0], "ReduceMean") if found and found[1] is bottom else None
                if (
                    mean
                    and mean[:2] == deviation[:2]
                    and _near(value, -other_sign * other_gain * mean.weight, sign * gain)
                ):
                    rest = (s * x.tensor for i, (s, x) in enumerate(terms) if i not in (k, j))
                    return OnnxValue(
                        sum(rest, _whole_norm(deviation, sign * gain)), refusal=value.refusal
                    )
    return None


def _whole_norm(deviation: _Deviation, gain: Array) -> torch.Tensor:
    def how(rows: torch.Tensor) -> torch.Tensor:
        norm = F.layer_norm if deviation.centred else F.rms_norm
        return norm(rows, rows.shape[-1:], eps=deviation.eps)

    return _along(deviation.source, deviation.axes, how, gain / math.sqrt(deviation.weight))


def _over_deviations(value: OnnxValue) -> Iterator[tuple[Array, OnnxValue, OnnxValue, _Deviation]]:
    """Each way to read ``value`` as ``gain * top / sqrt(bottom)``, with what ``bottom`` is."""
    for bottom, power in _product(value)[1].items():
        if power == -0.5 and (deviation := _deviation(bottom)):
            gain, factors = _product(value, deviation.source)
            if (found := _quotient(factors, -0.5)) and found[1] is bottom:
                yield gain, found[0], bottom, deviation


def _deviation(value: OnnxValue) -> _Deviation | None:
    variance, line = _line(value)
    if variance.op == "Relu" or (variance.op == "Max" and 0 in map(_number, variance.args)):
        varying = [x for x in variance.args if not x.constant]
        variance = varying[0] if len(variance.args) <= 2 else variance  # A guard against rounding.
    eps, weight = _coefficients(line)
    first, second = variance.args if variance.op == "Sub" else (variance, None)
    squares = _reduction(first, "ReduceMean")
    if squares is None or squares.weight <= 0 or (x := _base(squares.source)) is None:
        return None
    if second is None:
        mean = _less(x, "ReduceMean")
        mean = mean if mean and mean.axes == squares.axes else None
    else:  # The mean square, less the square of the mean.
        mean = _reduction(base, "ReduceMean") if (base := _base(second)) else None
        if (
            not mean
            or mean[:2] != (x, squares.axes)
            or not _near(value, mean.weight**2, squares.weight)
        ):
            return None
    weight *= squares.weight
    if weight <= 0 or eps <= 0:
        return None
    return _Deviation(mean.source if mean else x, squares.axes, bool(mean), weight, eps / weight)


def _base(value: OnnxValue) -> OnnxValue | None:
    """What ``value`` is the square of."""
    if value.op == "Pow" and _number(value.args[1]) == 2 and value.shape == value.args[0].shape:
        return value.args[0]
    if value.op == "Mul":
        a, b = value.args
        if a is b or (a.op == b.op == "Sub" and a.args == b.args):
            return a
    return None


def _less(value: OnnxValue, op: str) -> _Reduction | None:
    """The reduction, if ``value`` is its source less it."""
    if value.op in ("Add", "Sub"):
        found = _reduction(value.args[1], op)
        wanted = 1 if value.op == "Sub" else -1
        if found and found.source is value.args[0] and value.shape == found.source.shape:
            return found if _near(value, found.weight, wanted) else None
    return None


def _reduction(value: OnnxValue, op: str) -> _Reduction | None:
    """``value`` as a multiple of a reduction ``op``. A sum and a mean pass for each other."""
    value = value.args[0] if value.op == "Expand" else value
    shape, weight = value.shape, 1.0
    for _ in range(_DEPTH):
        value, line = _line(value)
        if line.coef[0]:
            return None
        weight *= line.coef[1]
        if value.op not in RESHAPES:
            break
        value = value.args[0]
    kind = "ReduceMean" if value.op == "GlobalAveragePool" else value.op
    if value.constant or (kind != op and {kind, op} != {"ReduceMean", "ReduceSum"}):
        return None
    source, *given = value.args
    rank, options = len(source.shape), value.attributes
    listed = given[0].tensor if given and given[0] else options.get("axes")
    axes = reduced_axes(rank, listed, options.get("noop_with_empty_axes", 0))
    axes = axes if kind == value.op else axes[2:]
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(source.shape))
    if not axes or (1,) * (rank - len(shape)) + shape != kept:
        return None
    if kind != op:
        weight *= math.prod(source.shape[axis] for axis in axes) ** (
            1 if op == "ReduceMean" else -1
        )
    return _Reduction(source, axes, weight)


def _product(
    value: OnnxValue, stop: OnnxValue | None = None, depth: int = _DEPTH // 2
) -> tuple[Array, Counter[OnnxValue]]:
    """``value`` as a constant times powers of other values, among which ``stop`` stays whole."""
    if value.constant:
        return value.data.astype(float), Counter()
    if value is not stop and depth:
        if value.op == "Sqrt" or (value.op == "Pow" and _number(value.args[1]) in (0.5, -0.5)):
            power = 0.5 if value.op == "Sqrt" else _number(value.args[1])
            return np.ones(()), Counter({value.args[0]: power})
        if powers := _POWERS.get(value.op):
            gain, factors = np.array(-1.0 if value.op == "Neg" else 1.0), Counter[OnnxValue]()
            for arg, power in zip(value.args, powers):
                inner_gain, inner = _product(arg, stop, depth - 1)
                gain = gain * inner_gain**power
                factors.update({x: own * power for x, own in inner.items()})
            return gain, factors
    return np.ones(()), Counter([value])


def _quotient(factors: Counter[OnnxValue], power: float) -> tuple[OnnxValue, OnnxValue] | None:
    """``(a, b)``, if the factors are ``a * b**power``."""
    by_power: dict[float, OnnxValue] = {own: x for x, own in factors.items()}
    if len(factors) == 2 and by_power.keys() == {1, power}:
        return by_power[1], by_power[power]
    return None


def _terms(value: OnnxValue, depth: int = 3) -> list[tuple[int, OnnxValue]]:
    if value.constant or not depth or value.op not in ("Add", "Sub"):
        return [(1, value)]
    first, second = (_terms(x, depth - 1) for x in value.args)
    return first + [(-sign if value.op == "Sub" else sign, x) for sign, x in second]


def _line(value: OnnxValue) -> tuple[OnnxValue, Polynomial]:
    """The earliest value that ``value`` is a sloping line in, and that line."""
    x, line = value, Polynomial([0, 1])
    for _ in range(_DEPTH // 2):
        varying = [arg for arg in x.args if arg and not arg.constant]
        step = _polynomial(x, varying[0], 1) if len(varying) == 1 else None
        if step is None or step.degree() != 1 or line(step).degree() != 1:
            break
        x, line = varying[0], line(step)
    return x, line


def _polynomial(value: OnnxValue, x: OnnxValue, depth: int = _DEPTH) -> Polynomial | None:
    """``value`` as one polynomial in each entry of ``x``, of degree 3 at most."""
    if value is x or value.constant:
        number = _number(value)
        return (
            Polynomial([0, 1]) if value is x else None if number is None else Polynomial([number])
        )
    if not depth or value.op not in ("Add", "Sub", "Mul", "Div", "Pow", "Neg"):
        return None
    parts = [part for arg in value.args if (part := _polynomial(arg, x, depth - 1)) is not None]
    if len(parts) < len(value.args):
        return None
    a, b = parts[0], parts[-1]
    if value.op == "Div":
        result = a / b.coef[0] if not b.degree() and b.coef[0] else None
    elif value.op == "Pow":
        result = a ** int(b.coef[0]) if not b.degree() and b.coef[0] in (1, 2, 3) else None
    else:
        result = {"Add": a + b, "Sub": a - b, "Mul": a * b, "Neg": -a}[value.op]
    return result if result is not None and result.degree() <= 3 else None


def _coefficients(polynomial: Polynomial) -> list[float]:
    return polynomial.coef.astype(float).tolist()


def _number(value: OnnxValue) -> float | None:
    """The one finite number that fills ``value``, if there is one."""
    if value.constant and value.data.size and (value.data == (first := value.data.flat[0])).all():
        return float(first) if math.isfinite(first) else None
    return None


def _near(value: OnnxValue, given: ArrayLike, ideal: ArrayLike) -> bool:
    return np.allclose(given, ideal, rtol=_ROUNDINGS * torch.finfo(value.data.dtype).eps, atol=0)


def _along(
    x: OnnxValue, axes: Axes, how: Callable[[torch.Tensor], torch.Tensor], gain: Array
) -> torch.Tensor:
    """``gain`` times ``how``, which is applied with ``axes`` joined as the last."""
    last = tuple(range(-len(axes), 0))
    moved = x.tensor.movedim(axes, last)
    return how(moved.flatten(last[0])).reshape(moved.shape).movedim(last, axes) * torch.tensor(gain)


_POWERS = {"Mul": (1, 1), "Div": (1, -1), "Reciprocal": (-1,), "Neg": (1,), "Expand": (1,)}
_PATTERNS: dict[str, tuple[Callable[[OnnxValue], OnnxValue | None], ...]] = {
    "Mul": (_gated, _norm, _softmax),
    "Div": (_norm, _softmax),
    "Exp": (_exponential,),
    "Add": (_folded_norm,),
    "Sub": (_folded_norm,),
}
