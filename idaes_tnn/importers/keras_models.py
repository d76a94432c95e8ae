"""Imports a Keras 3 model by tracing what it does on the torch back end."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import torch

from idaes_tnn.common.labels import GivenBounds, checked_bounds
from idaes_tnn.importers import keras_files
from idaes_tnn.importers.base import Imported, check_finite
from idaes_tnn.importers.pytorch import Labels, check_agreement, flat_labels, trial_points
from idaes_tnn.importers.torch_tracing import Args, Kwargs, trace

if TYPE_CHECKING:
    from keras import Layer, Model


def import_keras(
    source: Model | str | os.PathLike[str],
    input_labels: Labels,
    output_labels: Labels,
    input_bounds: GivenBounds | None,
) -> Imported:
    """The parts of a surrogate. The model is left as it was."""
    model = keras_files.load(source) if isinstance(source, (str, os.PathLike)) else source
    keras = keras_files.keras_on_torch()
    if not isinstance(model, keras.Model):
        raise TypeError(
            f"from_keras takes a Keras 3 model or a .keras file, not a {type(model).__name__}. "
            "Put a lone layer in a keras.Sequential, and give a torch module to from_torch."
        )
    structure = _inputs(model, keras)
    shapes = [tuple(x.shape[1:]) for x in keras.tree.flatten(structure)]
    sizes = [math.prod(shape) for shape in shapes]
    inputs = flat_labels(input_labels, "input_labels", "x", sum(sizes))
    bounds = None if input_bounds is None else checked_bounds(input_bounds, inputs)
    check_finite((weight.path, weight.value) for weight in model.weights)

    def forward(x: torch.Tensor) -> torch.Tensor:
        parts = [part.reshape(1, *shape) for part, shape in zip(x.split(sizes, 1), shapes)]
        # The scope discards updates to variables, such as a stateful layer's or a seed's.
        with keras.StatelessScope(), keras.device("cpu"):
            result = model(keras.tree.pack_sequence_as(structure, parts), training=False)
        return torch.cat([part.reshape(-1) for part in keras.tree.flatten(result)])

    # Keras casts to each layer's own type, so the trace runs in that. The graph is in float64.
    example = torch.full((1, len(inputs)), 0.5, dtype=torch.float64)
    at = trial_points(example, bounds)
    finite = 2 if bounds is None else at.typical
    with torch.random.fork_rng(devices=[]):
        layers = _Layers(model, keras)
        with ExitStack() as hooks:
            for _, layer in layers.named_modules():
                if type(layer) is keras.layers.Softmax and np.size(layer.axis) > 1:
                    hooks.enter_context(layer.register_forward_hook(_joint, with_kwargs=True))
            graph, precision, guards = trace(forward, example, layers, at)
        outputs = flat_labels(output_labels, "output_labels", "y", graph.n_outputs)
        # Points that float32 holds exactly, so that the cast of the input is no error.
        check_agreement(graph, forward, example.float(), at, outputs, precision, finite, guards)
    return Imported(graph, inputs, outputs, bounds, guards)


def _joint(layer: Layer, args: Args, kwargs: Kwargs, _: object) -> torch.Tensor:
    """A softmax over several axes as one, in place of Keras's ``exp(x - logsumexp(x))``."""
    x, mask = args[0] if args else kwargs["inputs"], kwargs.get("mask")
    keep = torch.as_tensor(True if mask is None else mask) > 0.5
    axes, last = tuple(layer.axis), tuple(range(-len(layer.axis), 0))
    scores = torch.where(keep, x, -1e9).movedim(axes, last)
    weights = scores.flatten(last[0]).softmax(-1).reshape(scores.shape).movedim(last, axes)
    return torch.where(keep, weights, 0.0)


def _inputs(model: Model, keras: ModuleType) -> object:
    """The model's inputs as ``KerasTensor``s, nested as its call takes them."""
    if getattr(model, "inputs", None):
        structure = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    elif model.built and (shape := (model.get_build_config() or {}).get("input_shape")):
        shapes = keras.tree.lists_to_tuples(shape)
        structure = keras.tree.map_shape_structure(keras.KerasTensor, shapes)
    else:
        raise ValueError(
            f"The model {model.name!r} does not know the shape of its input. Start it with "
            "keras.Input, or call it once on a batch that is its only argument."
        )
    for x in keras.tree.flatten(structure):
        if None in x.shape[1:]:
            raise ValueError(
                f"The input {x.name!r} has the shape {x.shape}, and a surrogate needs a fixed "
                "length on each axis but the batch. Wrap the model: x = keras.Input(shape); "
                "keras.Model(x, model(x))."
            )
        if "float" not in x.dtype:
            raise ValueError(
                f"The input {x.name!r} is {x.dtype}, and a surrogate's inputs are real numbers. "
                "Import the part of the model that follows its embedding."
            )
    return structure


class _Layers(torch.nn.Module):
    """A model's layers under Keras's names, for the tracer. Torch sees only some as children."""

    def __init__(self, model: Model, keras: ModuleType) -> None:
        super().__init__()
        self._names: dict[Layer, str] = {}
        pending = [(model, "")]
        while pending:
            layer, name = pending.pop()
            if isinstance(layer, keras.Layer) and layer not in self._names:
                self._names[layer] = name
                for part in (*layer.children(), *getattr(layer, "layers", ())):
                    pending.append((part, f"{name}.{getattr(part, 'name', '')}".lstrip(".")))

    def named_modules(self, *_: object, **__: object) -> Iterator[tuple[str, Layer]]:
        return ((name, layer) for layer, name in self._names.items())
