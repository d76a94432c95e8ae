"""What a module asks of torch in one run, to tell whether that depends on its type.

``finfo(x.dtype).eps`` reaches torch as a plain number, and ``if x.dtype == ...`` as other
operations. So two runs that make the same calls with the same numbers differ only by rounding.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch.overrides import TorchFunctionMode

from idaes_tnn._compat.torch import OpOverload, TorchDispatchMode, operator_name
from idaes_tnn.importers.torch_tracing import Args, Kwargs, rms_norm_eps, tensors_in

_CASTS = ("to", "to_copy", "type_as", "detach", "alias")


class CallLog(TorchDispatchMode):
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


class Unfused(TorchFunctionMode):
    """Under any mode, torch's encoder takes the path it trains on, which keeps padded tokens.

    This one also removes the step of 2e-9 at which torch's softplus turns linear.
    """

    def __torch_function__(
        self, func: Callable, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        if func is torch.nn.functional.softplus:  # The trace refuses a threshold below 20.
            return func(*args[:2], **(kwargs or {}) | {"threshold": 40})
        return func(*args, **kwargs or {})


def calls_of(model: Callable[[torch.Tensor], object], example: torch.Tensor) -> CallLog:
    with torch.inference_mode():
        x = example.clone()
        with Unfused(), CallLog() as calls:
            model(x)
    return calls


def _numbers(value: object) -> object:
    if isinstance(value, (list, tuple)):
        return [_numbers(item) for item in value]
    if isinstance(value, torch.Tensor):
        return tuple(value.shape)
    return value if isinstance(value, (int, float, complex, str)) else None
