"""Rules for torch's products, attention, normalisations, convolutions and pooling."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from idaes_tnn.graph import Array, GraphBuilder, Operand, Tensor
from idaes_tnn.graph.core import check_size
from idaes_tnn.importers import torch_patterns as patterns
from idaes_tnn.importers.torch_ops_maths import along
from idaes_tnn.importers.torch_ops_moves import Rule, pad, to_torch


def _matmul(b: GraphBuilder, x: Operand, y: Operand) -> Operand:
    x = b.reshape(x, (1, -1)) if len(x.shape) == 1 else x
    return b.matmul(x, b.reshape(y, (-1, 1)) if len(y.shape) == 1 else y)


def _addmm(
    b: GraphBuilder, bias: Operand, x: Operand, y: Operand, beta: float = 1, alpha: float = 1
) -> Operand:
    product = b.scale(b.matmul(x, y), alpha)
    return b.add(product, b.scale(bias, beta)) if beta else product


def _linear(b: GraphBuilder, x: Operand, weight: Operand, bias: Operand | None = None) -> Operand:
    weight = b.reshape(weight, (-1, x.shape[-1]))
    if isinstance(weight, Tensor) or isinstance(bias, Tensor):
        return b.add(_matmul(b, x, b.swap(weight)), 0.0 if bias is None else bias)
    return b.affine(x, weight, bias)


def _einsum(b: GraphBuilder, equation: str, operands: list[Operand], **_: object) -> Operand:
    """Pair by pair, with batch axes left apart so that attention keeps its pattern."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    ranks = [len(x.shape) - len(term.replace("...", "")) for x, term in zip(operands, terms)]
    spare = "".join(c for c in string.ascii_letters if c not in equation)[: max(ranks)]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    output = output.replace("...", spare)
    terms = [term.replace("...", spare[len(spare) - rank :]) for term, rank in zip(terms, ranks)]
    sizes: dict[str, int] = {}
    for x, term in zip(operands, terms):
        sizes |= {c: max(size, sizes.get(c, 1)) for c, size in zip(term, x.shape)}

    def arranged(x: Operand, term: str, *groups: str) -> Operand:
        """``x`` with one axis for each group of letters, summed over the letters in none."""
        kept = "".join(groups)
        summed = "".join(c for c in dict.fromkeys(term) if c not in kept)
        x = b.broadcast(x, tuple(sizes[c] for c in term))
        x = b.rearrange(x, partial(np.einsum, f"{term}->{kept}{summed}"))
        shape = [math.prod(sizes[c] for c in group) for group in groups]
        return b.reshape(b.sum(b.reshape(x, (*shape, -1)), -1) if summed else x, shape)

    x, left = operands[0], terms[0]
    for position, (y, right) in enumerate(zip(operands[1:], terms[1:]), 2):
        later = "".join(dict.fromkeys(output + "".join(terms[position:])))
        last_is_left = bool(output) and output[-1] in left and output[-1] not in right
        if isinstance(y, Tensor) and (not isinstance(x, Tensor) or last_is_left):
            x, left, y, right = y, right, x, left
        batch = "".join(c for c in later if c in left and c in right)
        rows = "".join(c for c in later if c in left and c not in right)
        columns = "".join(c for c in later if c in right and c not in left)
        inner = "".join(c for c in dict.fromkeys(left) if c in right and c not in later)
        leading = [*batch, rows] if batch or isinstance(y, Tensor) else [*rows] or [""]
        x = b.matmul(arranged(x, left, *leading, inner), arranged(y, right, *batch, inner, columns))
        left = batch + rows + columns
        x = b.reshape(x, [sizes[c] for c in left])
    return arranged(x, left, *output)


def _attention(
    b: GraphBuilder,
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Operand:
    if dropout_p:
        raise ValueError("it is random even in eval mode; pass dropout_p=0 unless self.training")
    if enable_gqa:
        key, value = (
            b.rearrange(x, partial(np.repeat, repeats=query.shape[-3] // x.shape[-3], axis=-3))
            for x in (key, value)
        )
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = b.scale(b.matmul(query, b.swap(key)), scale)
    shift = np.where(np.tri(*scores.shape[-2:]), 0.0, -np.inf) if is_causal else np.zeros(1)
    if isinstance(mask, Tensor):
        scores = b.add(scores, mask)
    elif mask is not None:
        shift = shift + (np.where(mask, 0.0, -np.inf) if mask.dtype == bool else mask)
    # A query that may see no key gives zeros here.
    sees = np.isfinite(shift).any(axis=-1, keepdims=True)
    weights = patterns.softmax(b, b.add(scores, np.where(sees, shift, 0.0)))
    return b.scale(b.matmul(weights, value), sees)


def _gain(b: GraphBuilder, x: Operand, weight: Operand | None, bias: Operand | None) -> Operand:
    factor, shift = 1.0 if weight is None else weight, 0.0 if bias is None else bias
    if isinstance(factor, Tensor) or isinstance(shift, Tensor):
        return b.add(b.multiply(x, factor), shift)
    return b.scale(x, factor, shift)


def _layer_norm(
    b: GraphBuilder,
    x: Operand,
    shape: Sequence[int],
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
    *_: object,
    centre: bool = True,
) -> Operand:
    y = along(b, x, range(-len(shape), 0), partial(b.layer_norm, eps=eps, centre=centre))
    return _gain(b, y, weight, bias)


def _rms_norm(
    b: GraphBuilder, x: Operand, shape: Sequence[int], weight: Operand | None, eps: float
) -> Operand:
    return _layer_norm(b, x, shape, weight, None, eps, centre=False)


def _by_channel(
    b: GraphBuilder, x: Operand, weight: Operand | None, bias: Operand | None
) -> Operand:
    """Scale axis 1. It is moved last, where a transformer's features were and will be again."""
    return b.swap(_gain(b, b.swap(x, 1), weight, bias), 1)


def _group_norm(
    b: GraphBuilder,
    x: Operand,
    groups: int,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
    *_: object,
) -> Operand:
    y = b.layer_norm(b.reshape(x, (x.shape[0], groups, -1)), eps)
    return _by_channel(b, b.reshape(y, x.shape), weight, bias)


def _batch_norm(
    b: GraphBuilder,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    mean: Array,
    variance: Array,
    own_statistics: bool,
    momentum: float,
    eps: float,
    *_: object,
    instance: bool = False,
) -> Operand:
    if own_statistics and instance:
        return _group_norm(b, x, x.shape[1], weight, bias, eps)
    if own_statistics:
        raise ValueError(
            "it uses the batch's statistics, so one sample's result depends on the others; train "
            "with track_running_stats=True"
        )
    factor = _gain(b, 1 / np.sqrt(variance + eps), weight, None)
    return _by_channel(b, x, factor, _gain(b, -mean, factor, bias))


def _convolution(
    b: GraphBuilder,
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Operand:
    """An affine map of each window, with the channels last."""
    if isinstance(weight, Tensor) or isinstance(bias, Tensor):
        raise ValueError("its weights depend on the input")
    rank = weight.ndim - 2
    if transposed:
        settings = (stride, padding, dilation, True, output_padding, groups)
        matrix, shape = _matrix("convolution", x.shape[1:], weight, None, *settings)
        y = b.reshape(b.affine(b.reshape(x, (x.shape[0], -1)), matrix), (x.shape[0], *shape))
        return _by_channel(b, y, None, bias)
    steps, margins, gaps = (np.broadcast_to(v, rank) for v in (stride, padding, dilation))
    spans = (np.array(weight.shape[2:]) - 1) * gaps + 1
    axes = tuple(range(2, 2 + rank))

    def windows(group: int, entries: Array) -> Array:
        view: Any = sliding_window_view(np.split(entries, groups, 1)[group], spans, axes)
        view = view[(..., *(slice(None, None, step) for step in (*steps, *gaps)))]
        return np.moveaxis(view, 1, rank + 1).reshape(len(view), -1, weight[0].size)

    x = pad(b, x, margins[::-1].repeat(2).tolist())
    biases = np.split(np.zeros(len(weight)) if bias is None else bias, groups)
    parts = [
        b.affine(b.rearrange(x, partial(windows, k)), kernel.reshape(len(kernel), -1), biases[k])
        for k, kernel in enumerate(np.split(weight, groups))
    ]
    return b.swap(b.concatenate(parts, -1))


def _matrix(name: str, shape: Sequence[int], *args: object) -> tuple[Array, tuple[int, ...]]:
    """An operation's response to each unit input, ``(outputs, inputs)``, and its result's shape."""
    size = math.prod(shape)
    check_size(values=size * size)
    units = torch.eye(size, dtype=torch.float64).reshape(size, *shape)
    result = getattr(torch.ops.aten, name)(units, *map(to_torch, args))
    result = result[0] if isinstance(result, tuple) else result
    return result.reshape(size, -1).numpy().T, tuple(result.shape[1:])


def _resample(name: str, rank: int, b: GraphBuilder, x: Operand, *args: object) -> Operand:
    """Any linear map of the last ``rank`` axes: averaging and interpolation."""
    matrix, _ = _matrix(name, (1, *x.shape[-rank:]), *args)
    tokens = b.swap(b.reshape(x, (-1, matrix.shape[1])))
    return b.swap(b.matmul(matrix, tokens))


def _max_pool(name: str, rank: int, b: GraphBuilder, x: Operand, *args: object) -> Operand:
    member = _matrix(name, (1, *x.shape[-rank:]), *args)[0] > 0
    # A window cut short by an edge repeats its entries.
    index = np.array([np.resize(np.flatnonzero(row), member.sum(axis=1).max()) for row in member])
    return b.max(b.rearrange(x, lambda entries: entries.reshape(-1, member.shape[1])[:, index]))


_POOLS = {
    "avg_pool{}d": _resample,
    "adaptive_avg_pool{}d": _resample,
    "upsample_nearest{}d": _resample,
    "max_pool{}d": _max_pool,
    "max_pool{}d_with_indices": _max_pool,
    "adaptive_max_pool{}d": _max_pool,
}

RULES: dict[str, Rule] = {
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), _matmul),
    **dict.fromkeys(("addmm", "baddbmm"), _addmm),
    "linear": _linear,
    "bilinear": lambda b, x, y, weight, bias=None: _gain(
        b, _einsum(b, "...i,oij,...j->...o", [x, weight, y]), None, bias
    ),
    "einsum": _einsum,
    "scaled_dot_product_attention": _attention,
    **dict.fromkeys(("layer_norm", "native_layer_norm"), _layer_norm),
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "batch_norm": _batch_norm,
    "instance_norm": partial(_batch_norm, instance=True),
    "convolution": _convolution,
    **{
        name.format(rank): partial(rule, name.format(rank), rank)
        for name, rule in _POOLS.items()
        for rank in (1, 2, 3)
    },
    **{
        name: partial(_resample, name, rank)
        for name, rank in (
            ("upsample_linear1d", 1),
            ("upsample_bilinear2d", 2),
            ("upsample_bicubic2d", 2),
        )
    },
}
