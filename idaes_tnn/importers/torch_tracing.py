"""Runs torch code once, and records what it does to its input as a graph.

The trace follows memory, not tensor objects: each storage that depends on the input has one graph
value, and a tensor is a window on it. So views need no rule, and a write through one is seen by
all. Whatever does not depend on the input runs in torch alone, control flow included. That is why
this is not ``torch.export``, which hides constants' values and so fails on ``nn.Transformer``'s own
test of whether its mask is causal.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from idaes_tnn._compat.torch import OpOverload, TorchDispatchMode, operator_name
from idaes_tnn.graph import Array, Graph, Operand, Tensor, evaluate
from idaes_tnn.graph.guards import Guard
from idaes_tnn.importers import torch_ops_checks, torch_ops_layers, torch_ops_maths, torch_ops_moves
from idaes_tnn.importers.agreement import Trials, output_sizes
from idaes_tnn.importers.checks import CheckingBuilder, StepError

RULES = (
    torch_ops_maths.RULES | torch_ops_layers.RULES | torch_ops_moves.RULES | torch_ops_checks.RULES
)

# The share of an output that may be lost by writing maxima as ReLUs.
_CANCELLATION = 1e-11
_SUPPORTED = (
    "Supported are linear layers, convolutions, attention, softmax, normalisations, pooling, "
    "continuous activations, arithmetic, sums and maxima, and any reshaping, indexing or masking "
    "that does not depend on the input; docs/importing.md has the list"
)
_BRANCHES = (
    "makes control flow or a choice depend on the data, and a surrogate is one continuous function "
    "for all inputs. Write it with relu, clamp, abs, maximum or minimum, or remove it"
)
_CHOICES = {"item", "nonzero", "argmax", "argmin", "sort", "topk", "sign"}
# Torch has no decomposition of these into the comparisons that they make.
_COMPARING: dict[str, Callable[..., object]] = {
    "equal": lambda x, y: x.shape == y.shape and bool((x == y).all()),
    "allclose": lambda *args, **options: bool(torch.isclose(*args, **options).all()),
}
# These read a number as whether it is not 0.
_LOGIC = {"any", "all", "logical_not", "logical_and", "logical_or", "logical_xor"}
# Views that torch does not declare as such.
_VIEWS = {"unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
_ESCAPES = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr", "apply_", "__reduce_ex__"}
_CONSTRUCTORS = {"tensor", "as_tensor", "asarray", "new_tensor"}
_SHAPE_ONLY = {
    *("zeros_like", "ones_like", "full_like", "empty_like"),
    *("new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided"),
    "mask_is_left_aligned",
}


Args = Sequence[Any]  # Of whichever torch function is called.
Kwargs = dict[str, Any]
Forward = Callable[[torch.Tensor], torch.Tensor]


class TraceError(ValueError):
    """The model does something that a graph cannot hold."""


class Traced(NamedTuple):
    graph: Graph
    precision: float  # The machine epsilon of the coarsest type that the input passed through.
    guards: list[Guard]  # The graph is the model only where these hold.


def trace(forward: Forward, example: torch.Tensor, root: torch.nn.Module, at: Trials) -> Traced:
    """The graph of ``forward``, from its flattened input to its flattened result.

    Clamps and maxima become ReLUs, unless that loses digits at the trial points. Checks on the
    data are folded over the box of ``at``. Nodes and refusals are named after the modules of
    ``root``. Raises ``TraceError``.
    """
    builder = CheckingBuilder(at)
    traced = _trace(forward, example, root, builder)
    if builder.may_cancel:
        # A mask of minus infinity that passes through a clamp has no exact form, and needs none.
        with suppress(ValueError), np.errstate(all="ignore"):
            exact = _trace(forward, example, root, CheckingBuilder(at, True))
            rounded, right = (evaluate(x.graph, at.points) for x in (traced, exact))
            size = np.maximum(output_sizes(right[: at.typical]), np.abs(right))
            if not (np.abs(rounded - right) <= _CANCELLATION * size)[np.isfinite(right)].all():
                return exact
    return traced


def rms_norm_eps(
    x: torch.Tensor, shape: object, weight: object = None, eps: float | None = None
) -> float:
    """The ``eps`` of a call. The default is measured, as it depends on the type and the release."""
    if eps is not None:
        return eps
    small = 2.0**-12
    result = torch.rms_norm(torch.full((1,), small, dtype=x.dtype), (1,)).item()
    return float(2.0 ** round(math.log2((small / result) ** 2 - small**2)))


def _trace(
    forward: Forward, example: torch.Tensor, root: torch.nn.Module, builder: CheckingBuilder
) -> Traced:
    recorder = _Recorder(builder, type(root).__name__)
    with torch.inference_mode(), np.errstate(all="ignore"), recorder.tracking(root):
        x = example.detach().clone(memory_format=torch.contiguous_format)
        recorder.write(x, builder.reshape(builder.input, tuple(x.shape)))
        try:
            with Intercept(recorder.refuse_escapes), recorder:
                result = forward(x)
        finally:
            # The model's own code may have caught the refusal, or wrapped it in another error.
            if recorder.refusal is not None:
                raise recorder.refusal from None
        return Traced(builder.build(recorder.read(result)), recorder.precision, builder.guards)


class _Recorder(TorchDispatchMode):
    def __init__(self, builder: CheckingBuilder, kind: str) -> None:
        super().__init__()
        self.builder = builder
        self.precision = 0.0
        self.refusal: TraceError | None = None
        self._modules = [("", kind)]
        self._calls: list[str] = []
        # By storage, which the key keeps alive. A name stands for a result that has no rule.
        self._memory: dict[torch.UntypedStorage, Operand | str] = {}

    @contextmanager
    def tracking(self, root: torch.nn.Module) -> Iterator[None]:
        """Keep track of which of the modules in ``root`` is running."""

        def enter(name: str, module: torch.nn.Module, _: object) -> None:
            self._modules.append((name, type(module).__name__))

        def leave(*_: object) -> None:
            self._modules.pop()

        with ExitStack() as hooks:
            for name, part in root.named_modules():
                if not isinstance(part, torch.jit.ScriptModule):
                    hooks.enter_context(part.register_forward_pre_hook(partial(enter, name)))
                    hooks.enter_context(part.register_forward_hook(leave, always_call=True))
            yield

    def refuse(self, operation: str, reason: str) -> TraceError:
        name, kind = self._modules[-1]
        where = f"{name!r} ({kind})" if name else kind
        within = f" (in {self._calls[0]!r})" if self._calls else ""
        self.refusal = self.refusal or TraceError(
            f"Cannot import the module {where}: the operation {operation!r}{within} {reason}."
        )
        return self.refusal

    def depends_on_input(self, value: object) -> bool:
        """Whether ``value`` holds a tensor in memory that the input has reached."""
        return any(x.untyped_storage() in self._memory for x in tensors_in(value))

    def read(self, x: object) -> Any:
        """An argument as the rules take it: each tensor becomes a graph value or an array."""
        if isinstance(x, (list, tuple)):
            return [self.read(item) for item in x]
        if not isinstance(x, torch.Tensor):
            return x
        held = self._memory.get(x.untyped_storage())
        if isinstance(held, str):
            raise self.refuse(held, f"is supported for its first result alone. {_SUPPORTED}")
        if held is None or not x.numel():
            return np.array((x.double() if x.is_floating_point() else x).detach().numpy())
        return self.builder.gather(held, _addresses(x))

    def write(self, x: torch.Tensor, value: Operand) -> None:
        if not x.numel():
            return
        storage, addresses = x.untyped_storage(), _addresses(x).ravel()
        size = storage.nbytes() // x.element_size()
        value = self.builder.broadcast(value, tuple(x.shape))
        if not isinstance(value, Tensor) and (x.numel() == size or storage not in self._memory):
            # A folded check need not have its result at the example.
            x.copy_(torch.tensor(np.array(value)))
            self._memory.pop(storage, None)
            return
        parts, index = [value], np.arange(size) + addresses.size
        index[addresses] = np.arange(addresses.size)
        if (index >= addresses.size).any():
            parts.append(self.read(x.as_strided((size,), (1,), 0)))
        if len(parts) > 1 or not x.is_contiguous():
            value = torch_ops_moves.assemble(self.builder, parts, index)
        self._memory[storage] = value
        self.precision = max(self.precision, torch.finfo(x.dtype).eps)

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        name, kwargs = operator_name(func), kwargs or {}
        random = torch.Tag.nondeterministic_seeded in func.tags
        if not random and (
            name in _SHAPE_ONLY or not self.depends_on_input([args, *kwargs.values()])
        ):
            result = func(*args, **kwargs)
            # Memory that is written piece by piece must not bring its old contents into the graph.
            return result.zero_() if "empty" in name.split("_") else result
        if name in _LOGIC or (name == "to_copy" and kwargs.get("dtype") is torch.bool):
            with self:
                truths = [x != 0 if self.depends_on_input(x) else x for x in args]
            return func(*truths, **kwargs)
        if name in RULES:
            with self.builder.scope(self._modules[-1][0]):
                return self._record(name, func, args, kwargs)
        self._calls.append(name)
        try:
            with self:
                result = _COMPARING.get(name, func.decompose)(*args, **kwargs)
        finally:
            self._calls.pop()
        if result is not NotImplemented:
            return result
        if random:
            raise self.refuse(name, "is random, even in eval mode. Tie it to self.training")
        if func.is_view or torch.Tag.inplace_view in func.tags or name in _VIEWS:
            result = func(*args, **kwargs)
            if all(x.dtype.to_real() == args[0].dtype.to_real() for x in tensors_in(result)):
                return result
        if name in _CHOICES:
            raise self.refuse(name, _BRANCHES)
        raise self.refuse(name or str(func), f"is not supported. {_SUPPORTED}")

    def refuse_escapes(self, func: Callable, args: Args, kwargs: Kwargs) -> object:
        """Refuse the ways in which numbers leave a tensor unseen by torch's dispatcher."""
        name = getattr(func, "__name__", "")
        lists = [x for x in (*args, *kwargs.values()) if isinstance(x, (list, tuple))]
        leaving = args if name in _ESCAPES else lists if name in _CONSTRUCTORS else ()
        if self.depends_on_input(leaving):
            raise self.refuse(
                name,
                "takes values that depend on the data out of torch, where they cannot be traced. "
                "Keep them in tensors, and join tensors with torch.stack or torch.cat",
            )
        return func(*args, **kwargs)

    def _record(self, name: str, func: OpOverload, args: Args, kwargs: Kwargs) -> object:
        if any(x.is_complex() for x in tensors_in(args)):
            return self._record_complex(name, func, args, kwargs)
        operands = self.read(args)
        if name == "rms_norm":
            operands = [*[*operands, None][:3], rms_norm_eps(*args)]
        if name == "nan_to_num":
            largest = torch.finfo(args[0].dtype).max
            operands[1:] = torch_ops_checks.nan_to_num_arguments(largest, *args[1:])
        ignored = ("out", "dtype", "layout", "device", "pin_memory", "memory_format")
        options = {key: self.read(value) for key, value in kwargs.items() if key not in ignored}
        result = func(*args, **kwargs)
        outputs = list(tensors_in(result))
        if not outputs[0].is_floating_point() and name not in torch_ops_checks.TESTS:
            raise self.refuse(name, f"gives {outputs[0].dtype}: it {_BRANCHES}")
        try:
            values = RULES[name](self.builder, *operands, **options)
        except StepError as error:
            advice = "If it is a check that always passes, give input_bounds within which it does"
            raise self.refuse(
                name, f"is refused, as {error}. That {_BRANCHES}. {advice}"
            ) from error
        except (ValueError, TypeError) as error:
            raise self.refuse(name, f"is not supported as it is used here: {error}") from error
        values = values if isinstance(values, tuple) else (values,)
        for output, value in zip(outputs, values):
            if output.numel() and np.prod(value.shape) == output.numel():
                value = self.builder.reshape(value, tuple(output.shape))
            self.write(output, value)
        for output in outputs[len(values) :]:
            self._memory[output.untyped_storage()] = name
        return result

    def _record_complex(self, name: str, func: OpOverload, args: Args, kwargs: Kwargs) -> object:
        factors = [x for x in tensors_in(args) if x.is_complex() and not x.is_conj()]
        if name != "mul" or len(factors) != 2:
            raise self.refuse(name, "is not supported on complex numbers; the product of two is")
        pairs = self.read([torch.view_as_real(x) for x in factors])
        result = func(*args, **kwargs)
        product = torch_ops_maths.complex_product(self.builder, *pairs)
        self.write(torch.view_as_real(result), product)
        return result


class Intercept(TorchFunctionMode):
    """Hands each call of a torch function to ``handler(function, args, kwargs)``."""

    def __init__(self, handler: Callable[[Callable, Args, Kwargs], object]) -> None:
        super().__init__()
        self._handler = handler

    def __torch_function__(
        self, func: Callable, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        return self._handler(func, args, kwargs or {})


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
        yield value


def _addresses(x: torch.Tensor) -> Array:
    """Where each entry of ``x`` lies in its storage."""
    addresses = np.array(x.storage_offset())
    for length, stride in zip(x.shape, x.stride()):
        addresses = addresses[..., None] + stride * np.arange(length)
    return addresses
