"""Rules for the torch operations that only move, repeat, choose or overwrite entries.

Here and in the other tables, a rule takes the builder and then the ATen operation's arguments.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from idaes_tnn.graph import Array, GraphBuilder, Operand, Tensor
from idaes_tnn.importers.padding import PaddingBuilder

Value = Operand | float
Rule = Callable[..., Operand | tuple[Operand, ...]]


def operand(x: Value) -> Operand:
    return x if isinstance(x, Tensor) else np.asarray(x, dtype=float)


def to_torch(x: object) -> Any:
    """An argument with its arrays as tensors again."""
    if isinstance(x, list):
        return [to_torch(item) for item in x]
    return torch.tensor(x) if isinstance(x, np.ndarray) else x


def assemble(b: GraphBuilder, parts: Sequence[Operand], index: Array) -> Operand:
    """The entries at ``index`` of all the parts, flattened and laid end to end."""
    sizes = list(map(_size, parts))
    # Bounds follow errors along the last axis, so rows stay whole where they can.
    widths = [part.shape[-1] for part in parts if isinstance(part, Tensor) and part.shape]
    width = math.gcd(*widths[:1], *sizes)
    return b.gather(b.concatenate([b.reshape(part, (-1, width)) for part in parts], 0), index)


def _moved(name: str, b: GraphBuilder, *args: object, **options: object) -> Operand:
    """Let torch move the entries' positions. Position 0 is for the zeros that it fills in."""
    parts: list[Operand] = []

    def numbered(x: object) -> object:
        if isinstance(x, float):
            raise ValueError("give the value as a tensor")
        if not (isinstance(x, Tensor) or (isinstance(x, np.ndarray) and x.dtype.kind == "f")):
            return to_torch(x)
        start = 1 + sum(map(_size, parts))
        parts.append(x)
        return torch.arange(start, start + math.prod(x.shape)).double().reshape(x.shape)

    if "reduce" in options:
        raise ValueError("it accumulates")
    index = getattr(torch.ops.aten, name)(*map(numbered, args), **options).long().numpy() - 1
    zeros = [np.zeros(parts[0].shape[-1:])] if (index < 0).any() else []
    return assemble(b, parts + zeros, np.where(index < 0, sum(map(_size, parts)), index))


def _size(x: Operand) -> int:
    return math.prod(x.shape)


def _index_put(
    b: GraphBuilder,
    x: Operand,
    indices: list[Array | None],
    values: Operand,
    accumulate: bool = False,
) -> Operand:
    if accumulate:
        raise ValueError("it accumulates")
    return _moved("index_put", b, x, indices, values)


def _scatter(
    b: GraphBuilder, x: Operand, dim: int, index: Array, src: Value, **more: object
) -> Operand:
    src = src if isinstance(src, (Tensor, np.ndarray)) else np.full(index.shape, float(src))
    return _moved("scatter", b, x, dim, index, src, **more)


def pad(b: GraphBuilder, x: Operand, amounts: Sequence[int], value: float = 0.0) -> Operand:
    """Pad, or crop, by a pair of ``amounts`` for each axis from the last backwards."""
    for back, pair in enumerate(zip(amounts[::2], amounts[1::2]), 1):
        axis = len(x.shape) - back
        kept = np.arange(max(-pair[0], 0), x.shape[axis] + min(pair[1], 0))
        x = b.rearrange(x, partial(np.take, indices=kept, axis=axis))
        shapes = [(*x.shape[:axis], max(count, 0), *x.shape[axis + 1 :]) for count in pair]
        before, after = (np.full(shape, float(value)) for shape in shapes)
        x = b.concatenate([before, x, after], axis)
    return x


def _where(b: PaddingBuilder, condition: Array, x: Value, y: Value) -> Operand:
    return b.where(condition, operand(x), operand(y))


_MOVES = (
    *("flip", "roll", "repeat", "index", "index_select", "gather", "take"),
    *("embedding", "masked_select", "masked_scatter", "index_copy", "slice_scatter"),
    *("select_scatter", "tril", "triu", "diag_embed", "im2col", "pixel_shuffle", "pixel_unshuffle"),
    *(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)),
)

RULES: dict[str, Rule] = {
    **{name: partial(_moved, name) for name in _MOVES},
    **dict.fromkeys(("clone", "to_copy", "lift_fresh_copy"), lambda b, x, **_: x),
    "copy": lambda b, x, source, *_: operand(source),
    "fill": lambda b, x, value: operand(value),
    "zero": lambda b, x: np.zeros(x.shape),
    "cat": lambda b, parts, dim=0: b.concatenate([operand(part) for part in parts], dim),
    "stack": lambda b, parts, dim=0: b.concatenate(
        [b.rearrange(operand(part), partial(np.expand_dims, axis=dim)) for part in parts], dim
    ),
    "constant_pad_nd": pad,
    "index_put": _index_put,
    "index_fill": lambda b, x, dim, index, value: _where(
        b, torch.zeros(x.shape).index_fill(dim, to_torch(index), 1).numpy(), value, x
    ),
    "scatter": _scatter,
    "where": _where,
    "masked_fill": lambda b, x, mask, value: _where(b, mask, value, x),
}
