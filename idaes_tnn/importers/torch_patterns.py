"""Finds masks, norms and softmaxes that a model spells out, since whole ones bound far tighter."""

from __future__ import annotations

from functools import partial

import numpy as np

from idaes_tnn.graph import Array, GraphBuilder, Operand, Tensor

# A score shifted down this far is masked: its weight is 0 in float64 unless scores are as large.
_MASKED = -1e8
# A shift this large absorbs any score, so a row of them has equal weights.
_ABSORBING = -1e30


def softmax(b: GraphBuilder, x: Operand) -> Operand:
    """Softmax over the last axis, with the constant masks that went into ``x`` as its own."""
    if (masked := _unmasked(b, x)) is None:
        return b.softmax(x)
    scores, factor, shift = masked
    top = shift.max(axis=-1, keepdims=True)
    if np.isinf(top).any():
        raise ValueError("a mask hides every entry of a row, which gives NaN")
    factor = np.where(top <= _ABSORBING, 0.0, factor)
    shift = shift - np.where(top <= _MASKED, top, 0.0)
    keep = shift > _MASKED
    # Bounds see attention only where a row has one factor, so hidden entries take a kept one's.
    common = np.take_along_axis(factor, keep.argmax(axis=-1, keepdims=True), axis=-1)
    factor, shift = np.where(keep, factor, common), np.where(keep, shift, 0.0)
    return b.softmax(b.scale(scores, factor, shift), keep)


def maximum(b: GraphBuilder, x: Operand) -> Operand:
    """The maximum over the last axis, among the entries that no constant mask hides."""
    if (masked := _unmasked(b, x)) is None:
        return b.max(x)
    scores, factor, shift = masked
    keep = shift >= shift.max(axis=-1, keepdims=True) + _MASKED
    columns = np.where(keep, np.arange(x.shape[-1]), keep.argmax(axis=-1, keepdims=True))
    pick = partial(np.take_along_axis, indices=columns, axis=-1)
    return b.max(b.scale(b.rearrange(scores, pick), pick(factor), pick(shift)))


def _unmasked(b: GraphBuilder, x: Operand, depth: int = 8) -> tuple[Operand, Array, Array] | None:
    """``x`` as ``(scores, factor, shift)`` with every mask in ``shift``, or None if it has none.

    It looks ``depth`` nodes back, so as not to walk a whole residual stream.
    """
    for op in ("scale", "gather", "add"):
        if found := b.origin(x, op):
            break
    else:
        return None
    params, arguments = found
    inner = [_unmasked(b, argument, depth - 1) if depth else None for argument in arguments]
    if not any(inner) and not (op == "scale" and (params["shift"] <= _MASKED).any()):
        return None
    parts = [m or (a, np.ones(a.shape), np.zeros(a.shape)) for m, a in zip(inner, arguments)]
    scores, factor, shift = parts[0]
    if op == "gather":
        index = params["index"]
        return b.gather(scores, index), factor.ravel()[index], shift.ravel()[index]
    if op == "scale":
        shift = np.where(params["factor"] == 0, 0.0, shift) * params["factor"] + params["shift"]
        return scores, factor * params["factor"], shift
    total = b.add(*(b.scale(scores, factor) for scores, factor, _ in parts))
    return total, np.ones(x.shape), shift + parts[1][2]


def multiply(b: GraphBuilder, x: Operand, y: Operand) -> Operand:
    """``x * y``, as one norm or softmax where it is the last step of one."""
    for top, inverse in ((x, y), (y, x)):
        if (bottom := _argument(b, _unspread(b, inverse), "reciprocal")) is None:
            continue
        bottom = _unspread(b, bottom)
        if bottom.shape != (*top.shape[:-1], 1) or inverse.shape not in (top.shape, bottom.shape):
            continue
        if (whole := _norm(b, top, bottom) or _softmax(b, top, bottom)) is not None:
            return whole
    return b.multiply(x, y)


def centre(b: GraphBuilder, x: Operand) -> Operand:
    return b.subtract(x, b.mean(x, -1))


def _norm(b: GraphBuilder, top: Operand, bottom: Operand) -> Operand | None:
    """``top / bottom``, if that is ``gain * c / sqrt(weight * sum(c**2) + eps)``."""
    shifted = b.origin(_argument(b, bottom, "sqrt"), "scale")
    if shifted is None or (summed := _summed(b, shifted[1][0])) is None:
        return None
    factor, eps = shifted[0]["factor"], shifted[0]["shift"]
    c, gain = _argument(b, summed[0], "square"), 1.0
    if top != c and (scaled := b.origin(top, "scale")) and not scaled[0]["shift"].any():
        top, gain = scaled[1][0], scaled[0]["factor"]
    if top != c or np.ptp(factor) or np.ptp(eps):
        return None
    weight = summed[1] * factor.max() * top.shape[-1]
    if weight <= 0 or eps.max() <= 0:
        return None
    difference = b.origin(top, "add")
    centred = difference is not None and centre(b, difference[1][0]) == top
    x = difference[1][0] if difference and centred else top
    return b.layer_norm(x, eps.max() / weight, gain / np.sqrt(weight), centre=centred)


def _softmax(b: GraphBuilder, top: Operand, bottom: Operand) -> Operand | None:
    """``top / bottom``, if that is ``exp(x) / sum(exp(x))``."""
    if (x := _argument(b, top, "exp")) is None or _summed(b, bottom) != (top, 1.0):
        return None
    if (shifted := b.origin(x, "add")) and b.subtract(first := shifted[1][0], b.max(first)) == x:
        x = first
    return softmax(b, x)


def _argument(b: GraphBuilder, x: Operand | None, function: str) -> Operand | None:
    found = b.origin(x, "elementwise")
    return found[1][0] if found and found[0]["function"] == function else None


def _summed(b: GraphBuilder, x: Operand) -> tuple[Operand, float] | None:
    """``(terms, weight)``, if ``x`` is ``weight`` times the sum of ``terms`` over the last axis."""
    scaled = b.origin(x, "scale")
    if scaled and not scaled[0]["shift"].any() and not np.ptp(scaled[0]["factor"]):
        inner = _summed(b, scaled[1][0])
        return inner and (inner[0], inner[1] * float(scaled[0]["factor"].max()))
    found = b.origin(x, "affine")
    if found is None or x.shape[-1] != 1 or found[0]["bias"].any() or np.ptp(found[0]["weight"]):
        return None
    return found[1][0], float(found[0]["weight"].max())


def _unspread(b: GraphBuilder, x: Operand) -> Operand:
    """``x`` before it was repeated along its last axis, if it was."""
    if isinstance(x, Tensor) and x.shape and (found := b.origin(x, "gather")):
        source = found[1][0]
        if source.shape == (*x.shape[:-1], 1) and b.broadcast(source, x.shape) == x:
            return source
    return x
