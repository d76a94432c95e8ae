"""Copies of a user's module: in the type that it runs in, and in float64."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from types import CellType, FunctionType
from typing import NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from idaes_tnn._compat.torch import unwrapped
from idaes_tnn.importers.torch_calls import CallLog, calls_of
from idaes_tnn.importers.torch_tracing import Args, Kwargs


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
            return ModuleCopy(model, x, calls_of(model, x))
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
        calls = calls_of(model, example)
    except Exception:  # The user's code may raise anything.
        return None
    if not calls.same_as(own.calls):
        # The first call may have filled a cache. A module whose later calls still differ keeps
        # state, and is left to the strictest comparison.
        second, third = (calls_of(own.model, own.example) for _ in range(2))
        if second.made == third.made:
            return None
    return ModuleCopy(model, example, calls)


def _copy(module: torch.nn.Module, dtype: torch.dtype | None) -> torch.nn.Module:
    module = unwrapped(module)
    copies: dict[int, object] = {}
    try:
        with _Detaching():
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


class _Detaching(TorchFunctionMode):
    """Lets ``deepcopy`` pass computed tensors, such as weight norm's and saved attention maps."""

    def __torch_function__(
        self, func: Callable, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})
