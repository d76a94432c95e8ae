"""Imports an ONNX file by tracing its nodes in torch, and checks it against ONNX Runtime."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike

try:
    import onnx
    import onnxruntime
except ImportError as error:
    raise ImportError(
        "from_onnx needs onnx and onnxruntime. Install the extra: pip install 'idaes-tnn[onnx]'."
    ) from error

from idaes_tnn.common.choices import check_known
from idaes_tnn.common.labels import GivenBounds, checked_bounds, checked_labels
from idaes_tnn.graph import Array
from idaes_tnn.graph.core import check_size
from idaes_tnn.importers import onnx_files
from idaes_tnn.importers.agreement import Trials
from idaes_tnn.importers.base import Imported
from idaes_tnn.importers.onnx_interpreter import Interpreter
from idaes_tnn.importers.onnx_support import check_operations
from idaes_tnn.importers.pytorch import Labels, check_agreement, flat_labels, trial_points
from idaes_tnn.importers.torch_tracing import Forward, Traced, trace

Feeds = dict[str, Array]


def import_onnx(
    path: str | os.PathLike[str],
    input_labels: Labels,
    output_labels: Labels,
    input_bounds: GivenBounds | None,
    input_shapes: Mapping[str, Sequence[int]],
    constants: Mapping[str, ArrayLike],
    kept_outputs: Sequence[str] | None,
) -> Imported:
    """The parts of a surrogate."""
    model = onnx_files.load(path, kept_outputs)
    free, fixed = _inputs(model.graph, input_shapes, constants)
    check_operations(model, free)
    inputs = _input_labels(input_labels, free)
    bounds = None if input_bounds is None else checked_bounds(input_bounds, inputs)
    at = trial_points(torch.full((len(inputs),), 0.5), bounds)
    graph, precision, guards = trace_model(model, free, fixed, at)
    outputs = flat_labels(output_labels, "output_labels", "y", graph.n_outputs)
    # Points that the coarsest input's type holds exactly, so that their cast is no error.
    coarsest = min((like.dtype for like in free.values()), key=lambda dtype: dtype.itemsize)
    example = torch.from_numpy(np.zeros(len(inputs), coarsest))
    finite = 2 if bounds is None else at.typical
    runtime = _runtime(model, free, fixed)
    check_agreement(graph, runtime, example, at, outputs, precision, finite, guards)
    return Imported(graph, inputs, outputs, bounds, guards)


def trace_model(model: onnx.ModelProto, free: Feeds, fixed: Feeds, at: Trials) -> Traced:
    """The graph from inputs with the shapes and types of ``free`` to all the model's outputs."""
    interpreter = Interpreter(model)

    def forward(x: torch.Tensor) -> torch.Tensor:
        return torch.cat([y.double().reshape(-1) for y in interpreter(_feeds(x, free) | fixed)])

    return trace(forward, torch.tensor(at.points[0]), interpreter, at)


def _feeds(x: torch.Tensor, free: Feeds) -> dict[str, torch.Tensor]:
    parts = x.split([like.size for like in free.values()])
    return {
        name: part.reshape(like.shape).to(getattr(torch, like.dtype.name))
        for (name, like), part in zip(free.items(), parts)
    }


def _inputs(
    graph: onnx.GraphProto, shapes: Mapping[str, Sequence[int]], constants: Mapping[str, ArrayLike]
) -> tuple[Feeds, Feeds]:
    """An array like each input of the surrogate, and the values of the other inputs."""
    weights = {x.name for x in graph.initializer}  # Some exporters list these as inputs too.
    declared = {x.name: x.type.tensor_type for x in graph.input if x.name not in weights}
    check_known(shapes, declared, "input_shapes")
    check_known(constants, declared, "constants")
    free, fixed = {}, {}
    for name, kind in declared.items():
        if kind.elem_type not in onnx.helper.get_all_tensor_dtypes():
            raise ValueError(f"The input {name!r} is not a tensor. Export a model of tensors.")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        if name in constants:
            fixed[name] = np.array(constants[name], dtype)
            _shape(name, kind.shape, fixed[name].shape)
        elif dtype in (np.float16, np.float32, np.float64):
            shape = _shape(name, kind.shape, shapes.get(name))
            free[name] = np.broadcast_to(np.zeros((), dtype), shape)
        else:
            raise ValueError(
                f"The input {name!r} is {dtype}, and a surrogate's inputs are float16, float32 or "
                f"float64. Hold it fixed with constants={{{name!r}: value}}, or export the part of "
                "the model that follows its embedding."
            )
    if not free:
        raise ValueError("The model has no input that is left free, and a surrogate needs one.")
    return free, fixed


def _shape(name: str, declared: onnx.TensorShapeProto, given: Sequence[int] | None) -> list[int]:
    """The batch axis is the dynamic one with that word in its name, or else the first."""
    axes = [x.dim_value if x.dim_value > 0 else x.dim_param or "?" for x in declared.dim]
    if given is None:
        batch = [k for k, axis in enumerate(axes) if "batch" in str(axis).lower()][:1] or [0]
        shape = [1 if isinstance(axis, str) and k in batch else axis for k, axis in enumerate(axes)]
        if any(isinstance(length, str) for length in shape):
            raise ValueError(
                f"The input {name!r} has the shape {axes}, and a surrogate needs a fixed length on "
                f"each axis but the batch. Give them in input_shapes={{{name!r}: {shape}}}."
            )
    elif (
        np.shape(given) != (len(axes),)
        or not all(isinstance(length, (int, np.integer)) and length > 0 for length in given)
        or any(isinstance(axis, int) and axis != length for axis, length in zip(axes, given))
    ):
        raise ValueError(f"The input {name!r} has the shape {axes}, and {given} does not fit that.")
    lengths = [int(length) for length in (shape if given is None else given)]
    check_size(values=math.prod(lengths))
    return lengths


def _input_labels(given: Labels, free: Feeds) -> list[str]:
    count = sum(x.size for x in free.values())
    # Each trial point is a copy of the input.
    check_size(values=count * len(trial_points(torch.ones(1), None).points))
    if given is not None and len(given := checked_labels(given, "input_labels")) != count:
        shapes = ", ".join(f"{name!r} {list(x.shape)}" for name, x in free.items())
        raise ValueError(
            f"input_labels has {len(given)} names, but the network needs {count}, for {shapes}. "
            "Hold an input fixed with constants. If that is a batch of several, export the model "
            "with a batch of 1 or a dynamic one."
        )
    return flat_labels(given, "input_labels", "x", count)


def _runtime(model: onnx.ModelProto, free: Feeds, fixed: Feeds) -> Forward:
    """The model in ONNX Runtime, node by node as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with _in_runtime():
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    def forward(x: torch.Tensor) -> torch.Tensor:
        feeds = {name: part.numpy() for name, part in _feeds(x, free).items()}
        with _in_runtime():
            results = session.run(None, feeds | fixed)
        return torch.from_numpy(np.concatenate(results, axis=None, dtype=float))

    return forward


@contextmanager
def _in_runtime() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its errors have no other base.
        raise ValueError(
            f"ONNX Runtime {onnxruntime.__version__} cannot run the model, so the import cannot "
            "be checked. Export it in float32 with an earlier opset, or upgrade onnxruntime. It "
            f"says: {str(error).strip()}"
        ) from error
