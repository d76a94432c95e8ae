"""ONNX's products, normalisations, convolutions, pooling and recurrent layers as torch calls."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from onnx import helper
from onnx.reference import ReferenceEvaluator
from torch import Tensor
from torch.nn import functional as F

from idaes_tnn.common.choices import check_choice
from idaes_tnn.graph.core import check_size
from idaes_tnn.importers import onnx_ops_maths
from idaes_tnn.importers.onnx_ops_maths import Rule

Ints = Sequence[int]


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.mT if transA else a, b.mT if transB else b
    if c is not None and alpha == beta == 1 and c.shape == b.shape[1:]:
        return F.linear(a, b.T, c)
    product = a @ b * alpha
    return product if c is None else product + c * beta


def _norm(
    how: Callable[..., Tensor],
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    shape = x.shape[axis:]
    if bias is not None and scale.shape == bias.shape == shape:
        return how(x, shape, scale, bias, eps=epsilon)
    y = how(x, shape, eps=epsilon) * scale
    return y if bias is None else y + bias


def _group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, num_groups: int, epsilon: float = 1e-5, **_: object
) -> Tensor:
    """Until opset 21, ``scale`` and ``bias`` have an entry for each group, not each channel."""
    scale, bias = (v.repeat_interleave(x.shape[1] // len(v)) for v in (scale, bias))
    return torch.group_norm(x, num_groups, scale, bias, epsilon)


def _batch_norm(
    x: Tensor, *weights: Tensor, epsilon: float = 1e-5, training_mode: int = 0, **_: object
) -> Tensor:
    if training_mode:
        raise ValueError("it uses the batch's statistics. Export the model in evaluation mode.")
    scale, bias, mean, variance = weights
    return F.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _share(total: int, auto_pad: str) -> tuple[int, int]:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


def _windows(
    x: Tensor,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> tuple[Ints, Ints, list[tuple[int, int]]]:
    """For each spatial axis: the stride, the dilation, and the padding before and after."""
    rank = len(kernel_shape)
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    if not auto_pad.startswith("SAME"):
        return strides, dilations, list(zip(pads[:rank], pads[rank:]))
    axes = zip(x.shape[2:], kernel_shape, strides, dilations)
    totals = ((n - 1) // step * step + (k - 1) * gap + 1 - n for n, k, step, gap in axes)
    return strides, dilations, [_share(max(total, 0), auto_pad) for total in totals]


def _padded(x: Tensor, margins: Sequence[tuple[int, int]]) -> Tensor:
    lengths = (n + sum(pair) for n, pair in zip(x.shape[2:], margins))
    check_size(values=int(np.prod([*x.shape[:2], *lengths], dtype=float)))
    return F.pad(x, [count for pair in reversed(margins) for count in pair])


def _convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, group: int = 1, **options: Any
) -> Tensor:
    strides, gaps, margins = _windows(x, options.pop("kernel_shape", weight.shape[2:]), **options)
    none = [0] * len(strides)
    return torch.convolution(
        _padded(x, margins), weight, bias, strides, none, gaps, False, none, group
    )


def _transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    group: int = 1,
    output_padding: Ints = (),
    output_shape: Ints = (),
    auto_pad: str = "NOTSET",
    **options: Any,
) -> Tensor:
    strides, gaps, margins = _windows(x, options.pop("kernel_shape", weight.shape[2:]), **options)
    none = [0] * len(strides)
    axes = zip(x.shape[2:], weight.shape[2:], strides, gaps)
    full = [(n - 1) * step + (k - 1) * gap + 1 for n, k, step, gap in axes]
    check_size(values=int(np.prod([x[0].numel(), weight.shape[1], group, *full], dtype=float)))
    extra = output_padding or none
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [n * step for n, step in zip(x.shape[2:], strides)]
    if output_shape:
        totals = [
            n + more - wanted for n, more, wanted in zip(full, extra, output_shape[-len(none) :])
        ]
        margins = [_share(total, auto_pad) if total > 0 else (0, total) for total in totals]
    y = torch.convolution(x, weight, None, strides, none, gaps, True, none, group)
    y = _padded(y, [(-before, more - after) for (before, after), more in zip(margins, extra)])
    return y if bias is None else y + bias.reshape(-1, *[1] * len(none))


def _pool(
    average: bool,
    x: Tensor,
    kernel_shape: Ints,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    **options: Any,
) -> Tensor:
    """Axis by axis, since a window is a product of ranges."""
    settings = zip(kernel_shape, *_windows(x, kernel_shape, **options))
    for axis, (size, step, gap, (before, after)) in enumerate(settings, 2):
        n = x.shape[axis]
        last = n + after - (size - 1) * gap - 1
        starts = range(-before, min(last + step, n) if ceil_mode else last + 1, step)
        check_size(values=len(starts) * size * x.numel() // n)
        places = torch.tensor(starts)[:, None] + gap * torch.arange(size)
        inside = (places >= 0) & (places < n)
        # A place in the padding repeats one of the window's own.
        own = torch.where(inside, places, places.gather(1, inside.int().argmax(1, keepdim=True)))
        windows = x.movedim(axis, -1)[..., own]
        if average:
            counted = places < n + after if count_include_pad else inside
            x = (windows * inside).sum(-1) / counted.sum(1)
        else:
            x = windows.amax(-1)
        x = x.movedim(-1, axis)
    return x


def _resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    axes: Ints = (),
    **options: Any,
) -> Tensor:
    """Axis by axis, each with the matrix that ONNX's own evaluator makes of the identity."""
    if scales is None and sizes is None:
        return _upsample(x, roi, **options)  # Until opset 11, the second input is the scales.
    if options.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise ValueError("it is not supported with a crop.")
    if options.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise ValueError("it is not supported with a keep_aspect_ratio_policy.")
    by_size = sizes is not None and sizes.numel() > 0
    wanted: Any = sizes if by_size else scales
    node = helper.make_node("Resize", ["x", "", *[""] * by_size, "to"], ["y"], **options)
    for axis, to in zip(axes or range(x.ndim), wanted.numpy()):
        if to != (x.shape[axis] if by_size else 1):
            check_size(
                values=x.shape[axis] * int(max(x.shape[axis], to * (by_size or x.shape[axis])))
            )
            feeds = {
                "x": np.eye(x.shape[axis]),
                "to": np.array([x.shape[axis] if by_size else 1, to], to.dtype),
            }
            (matrix,) = ReferenceEvaluator(node).run(None, feeds)
            x = (x.movedim(axis, -1) @ x.new_tensor(matrix)).movedim(-1, axis)
    return x


def _upsample(x: Tensor, scales: Tensor | Sequence[float] | None, mode: str = "nearest") -> Tensor:
    old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor", "mode": mode}
    return _resize(x, None, torch.as_tensor(scales), None, (), **old)


_ACTIVATIONS = (
    *("Sigmoid", "Tanh", "Relu", "LeakyRelu", "HardSigmoid", "Elu", "Softsign", "Softplus"),
)


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], clip: float | None
) -> list[Callable[[Tensor], Tensor]]:
    """Each takes the next of ``alphas`` and of ``betas``, if it has such a setting."""
    known = {name.lower(): onnx_ops_maths.RULES[name] for name in _ACTIVATIONS}
    left, functions = {"alpha": list(alphas), "beta": list(betas)}, []
    for name in names:
        check_choice("activation", name.lower(), known)
        rule = known[name.lower()]
        takes = inspect.signature(rule).parameters if inspect.isfunction(rule) else ()
        own = partial(rule, **{key: left[key].pop(0) for key in left if key in takes and left[key]})
        functions.append(own if clip is None else lambda x, f=own: f(x.clamp(-clip, clip)))
    return functions  # type: ignore[return-value]


def _recurrent(
    kind: str,
    x: Tensor,
    W: Tensor,
    R: Tensor,
    B: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    P: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    """An RNN, GRU or LSTM: every hidden state, the last one, and the last cell state."""
    x, width = x.transpose(0, layout), R.shape[-1]
    if sequence_lens is not None and (sequence_lens != len(x)).any():
        raise ValueError("it is supported only where every sequence has the full length.")
    check_size(nodes=len(x) * len(W) * 4)
    usual = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}[kind]
    functions = _activations(activations or usual * len(W), activation_alpha, activation_beta, clip)
    B = x.new_zeros(len(W), 2 * W.shape[1]) if B is None else B
    zeros = x.new_zeros(len(W), x.shape[1], width)
    starts = [zeros if v is None else v.transpose(0, layout) for v in (initial_h, initial_c)]
    runs = []
    for k, (h, c) in enumerate(zip(*starts)):
        f, g, *rest = [*functions[k * len(usual) :], torch.tanh]
        input_bias, bias = B[k].chunk(2)
        order = -1 if k or direction == "reverse" else 1
        states = []
        for drive in F.linear(x, W[k], input_bias).unbind()[::order]:
            own = F.linear(h, R[k], bias)
            if kind == "RNN":
                h = f(drive + own)
            elif kind == "GRU":
                update, reset = f(drive[:, :-width] + own[:, :-width]).chunk(2, -1)
                if linear_before_reset:
                    recalled = reset * own[:, -width:]
                else:
                    recalled = F.linear(reset * h, R[k, -width:], bias[-width:])
                new = g(drive[:, -width:] + recalled)
                h = new + update * (h - new)
            else:
                admit, show, keep, new = (drive + own).chunk(4, -1)
                peep = None if P is None else P[k].chunk(3)
                admit = f(admit + peep[0] * c if peep else admit)
                keep = 1 - admit if input_forget else f(keep + peep[2] * c if peep else keep)
                c = keep * c + admit * g(new)
                h = f(show + peep[1] * c if peep else show) * rest[0](c)
            states.append(h)
        runs.append((torch.stack(states[::order]), h, c))
    every, *last = (torch.stack(parts) for parts in zip(*runs))
    every = every.permute(2, 1, 0, 3) if layout else every.transpose(0, 1)
    return every, *(state.transpose(0, layout) for state in last)


RULES: dict[str, Rule] = {
    "MatMul": torch.matmul,
    "Gemm": _gemm,
    "Einsum": lambda *operands, equation: torch.einsum(equation, *operands),
    "LayerNormalization": partial(_norm, F.layer_norm),
    "RMSNormalization": partial(_norm, F.rms_norm),
    "GroupNormalization": _group_norm,
    "InstanceNormalization": lambda x, scale, bias, **options: _group_norm(
        x, scale, bias, x.shape[1], **options
    ),
    "BatchNormalization": _batch_norm,
    "LpNormalization": lambda x, axis=-1, p=2: F.normalize(x, p, axis, torch.finfo(x.dtype).tiny),
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "AveragePool": partial(_pool, True),
    "MaxPool": partial(_pool, False),
    "GlobalAveragePool": lambda x: x.mean([*range(2, x.ndim)], keepdim=True),
    "GlobalMaxPool": lambda x: x.amax([*range(2, x.ndim)], keepdim=True),
    "Resize": _resize,
    "Upsample": _upsample,
    **{kind: partial(_recurrent, kind) for kind in ("RNN", "GRU", "LSTM")},
}
