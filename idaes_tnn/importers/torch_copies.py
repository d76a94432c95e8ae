"""Copies of a user's module: in the type that it runs in, and in float64 if that is the same model.

``finfo(x.dtype).eps`` reaches torch as a plain number, and ``if x.dtype == ...`` as other
operations. So two runs that make the same calls with the same numbers differ only by rounding.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from types import CellType, FunctionType
from typing import NamedTuple

import torch

from idaes_tnn._compat.torch import OpOverload, TorchDispatchMode, operator_name, unwrapped
from idaes_tnn.importers.torch_tracing import Args, Intercept, Kwargs, rms_norm_eps, tensors_in

_CASTS = ("to", "to_copy", "type_as", "detach", "alias")


class CallLog(TorchDispatchMode):
    """What a module asks of torch in one run."""

    def __init__(self) -> None:
        super().__init__()
        self.made: list[str] = []
        self.precision = 0.0  # The machine epsilon of the coarsest result.
        self._literals: list[torch.Tensor] = []

    def same_as(self, coarser: CallLog) -> bool:
        return self.made == coarser.made and all(
            ours.to(theirs.dtype).equal(theirs) and ours.bool().equal(theirs.bool())
            for ours, theirs in zip(self._literals, coarser._literals)
        )

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        name, kwargs = operator_name(func) or str(func), kwargs or {}
        result = func(*args, **kwargs)
        if name not in _CASTS:
            eps = rms_norm_eps(*args) if name == "rms_norm" else None
            if name == "nextafter":
                eps = torch.finfo(result.dtype).eps
            self.made.append(f"{name}{_numbers([*args, *kwargs.values(), eps])}")
        if name == "lift_fresh":  # torch.tensor(...)
            self._literals.append(result.clone())
        for x in tensors_in(result):
            if x.is_floating_point():
                self.precision = max(self.precision, torch.finfo(x.dtype).eps)
        return result


class ModuleCopy(NamedTuple):
    """A copy in eval mode on the CPU, an input that it takes, and what it asks of torch."""

    model: torch.nn.Module
    example: torch.Tensor
    calls: CallLog


def own_copy(
    module: torch.nn.Module, example: torch.Tensor, given: torch.dtype | None
) -> ModuleCopy:
    """The module as the user runs it: on the example's ``given`` type, or else on its weights'.

    One that mixes types so that it cannot run as it is, is converted to a single one.
    """
    weights = [x.dtype for x in (*module.parameters(), *module.buffers())]
    inputs = [given, *weights, torch.get_default_dtype(), torch.float32, torch.float64]
    attempts: list[tuple[torch.dtype | None, torch.dtype]] = [
        (None, dtype) for dtype in dict.fromkeys(inputs) if dtype and dtype.is_floating_point
    ]
    attempts += [(dtype, dtype) for dtype in (torch.float64, torch.float32)]
    for converted, dtype in attempts:
        model, x = _copy(module, converted), example.to(dtype)
        try:
            return ModuleCopy(model, x, _calls(model, x))
        except Exception as error:  # The user's code may raise anything.
            failure = error
    raise ValueError(
        f"{type(module).__name__} fails on example_input, as real numbers of the shape "
        f"{tuple(example.shape)}: {type(failure).__name__}: {failure}. If it takes several "
        "arguments or token ids, wrap it in a module whose forward takes one real tensor."
    ) from failure


def double_copy(
    module: torch.nn.Module, example: torch.Tensor, own: ModuleCopy
) -> ModuleCopy | None:
    """The module in float64, unless it then fails, or takes another constant or branch."""
    model = _copy(module, torch.float64)
    try:
        calls = _calls(model, example)
    except Exception:  # The user's code may raise anything.
        return None
    if not calls.same_as(own.calls):
        # The first call may have filled a cache. A module whose later calls still differ keeps
        # state, and is left to the strictest comparison.
        second, third = (_calls(own.model, own.example) for _ in range(2))
        if second.made == third.made:
            return None
    return ModuleCopy(model, example, calls)


def unfused(func: Callable, args: Args, kwargs: Kwargs) -> object:
    """Under any ``Intercept``, torch's encoder takes the path it trains on, with padded tokens.

    This one also removes the step of 2e-9 at which torch's softplus turns linear.
    """
    if func is torch.nn.functional.softplus:  # The trace refuses a threshold below 20.
        return func(*args[:2], **kwargs | {"threshold": 40})
    return func(*args, **kwargs)


def _calls(model: torch.nn.Module, example: torch.Tensor) -> CallLog:
    with torch.inference_mode():
        x = example.clone()
        with Intercept(unfused), CallLog() as calls:
            model(x)
    return calls


def _numbers(value: object) -> object:
    if isinstance(value, (list, tuple)):
        return [_numbers(item) for item in value]
    if isinstance(value, torch.Tensor):
        return tuple(value.shape)
    return value if isinstance(value, (int, float, complex, str)) else None


def _copy(module: torch.nn.Module, dtype: torch.dtype | None) -> torch.nn.Module:
    module = unwrapped(module)
    copies: dict[int, object] = {}
    try:
        with Intercept(_detach):
            model = copy.deepcopy(module, copies)
    except Exception as error:
        raise TypeError(
            f"{type(module).__name__} cannot be copied ({error}), and the import works on a copy. "
            "Remove attributes such as open files and locks."
        ) from error
    for part in model.modules():
        part.training = False  # Exported modules refuse eval().
        for name, value in vars(part).items():
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                vars(part)[name] = value.detach().to("cpu", dtype)
            elif isinstance(value, FunctionType) and value.__closure__:
                vars(part)[name] = _rebound(value, copies)
    with suppress(NotImplementedError):
        model.eval()
    if dtype is None:
        return model.cpu()
    # Unlike to(dtype), these keep the imaginary parts of complex buffers.
    return model.cpu().double() if dtype == torch.float64 else model.cpu().float()


def _rebound(function: FunctionType, copies: dict[int, object]) -> FunctionType:
    """A closure on the copies. ``deepcopy`` leaves ``lambda x: self.norm(x)`` on the original."""
    cells = list(function.__closure__ or ())
    for position, cell in enumerate(cells):
        with suppress(KeyError, ValueError):  # Not part of the model, or an empty cell.
            cells[position] = CellType(copies[id(cell.cell_contents)])
    bound = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, tuple(cells)
    )
    bound.__kwdefaults__ = function.__kwdefaults__
    return bound


def _detach(func: Callable, args: Args, kwargs: Kwargs) -> object:
    """Lets ``deepcopy`` pass computed tensors, such as weight norm's and saved attention maps."""
    if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
        return args[0].detach().clone()
    return func(*args, **kwargs)
