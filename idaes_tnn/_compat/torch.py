"""What the project assumes of torch beyond its public interface."""

from __future__ import annotations

from torch import nn
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["OpOverload", "TorchDispatchMode", "operator_name", "unwrapped"]

# ATen's private operators that public functions decompose into, and our names for them.
PRIVATE_OPERATORS = {
    "_local_scalar_dense": "item",
    "_log_softmax": "log_softmax",
    "_nested_tensor_from_mask_left_aligned": "mask_is_left_aligned",
    "_prelu_kernel": "prelu_kernel",
    "_softmax": "softmax",
    "_to_copy": "to_copy",
    "_unsafe_index": "index",
    "_unsafe_view": "unsafe_view",
}


def operator_name(operator: OpOverload) -> str:
    """The same for every overload, and for the in-place form. Empty if it is not ATen's."""
    name = operator.overloadpacket.__name__.removesuffix("_")
    return PRIVATE_OPERATORS.get(name, name) if operator.namespace == "aten" else ""


def unwrapped(module: nn.Module) -> nn.Module:
    """The module inside the wrappers of ``DataParallel`` and ``torch.compile``."""
    while isinstance(module, nn.DataParallel) or hasattr(module, "_orig_mod"):
        (module,) = module.children()
    return module
