"""A value of an ONNX graph while it is run, with the node that gave it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from idaes_tnn.graph import Array

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


@dataclass(eq=False, repr=False)
class OnnxValue:
    # An array if it is constant, a tensor if it may depend on the input, or a list of values.
    data: Any
    op: str = ""
    args: Sequence[OnnxValue] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    # Why ``data`` only holds a place. That is an error if an output depends on it.
    refusal: str = ""

    @property
    def constant(self) -> bool:
        return isinstance(self.data, np.ndarray)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def dtype(self) -> np.dtype:
        return (
            np.dtype(str(self.data.dtype).removeprefix("torch."))
            if not self.constant
            else self.data.dtype
        )

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def type(self) -> onnx.TypeProto:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_type_proto(kind, self.shape)

    @property
    def array(self) -> Array:
        """The numbers. The tracer refuses this if they depend on the input."""
        if self.refusal:
            raise ValueError(self.refusal)
        return self.data if self.constant else self.data.numpy()

    @cached_property
    def tensor(self) -> torch.Tensor:
        return torch.from_numpy(self.data.copy()) if self.constant else self.data


def to_array(stored: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
    if isinstance(stored, onnx.TensorProto):
        try:
            return numpy_helper.to_array(stored)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"The weights {stored.name!r} are damaged: their data do not fit their type and "
                f"shape ({error}). Export the model again."
            ) from error
    values, places = to_array(stored.values), to_array(stored.indices)
    dense = np.zeros(stored.dims, values.dtype)
    dense.flat[places if places.ndim == 1 else np.ravel_multi_index(places.T, dense.shape)] = values
    return dense
