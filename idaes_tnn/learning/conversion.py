"""A trained network as a graph over the user's labels."""

from __future__ import annotations

import copy
from operator import attrgetter
from typing import cast

import numpy as np
import torch
from torch import nn

from idaes_tnn.graph import Array, Graph, Operand
from idaes_tnn.importers.agreement import TOLERANCE, disagreement, trials
from idaes_tnn.importers.layers import LayerBuilder, array
from idaes_tnn.importers.wiring import Wiring
from idaes_tnn.learning.backend import TorchBackend
from idaes_tnn.learning.network import KNEE, Network
from idaes_tnn.learning.perceptron import Perceptron
from idaes_tnn.learning.scaling import Examples, reciprocal
from idaes_tnn.learning.transformer import Transformer

_TRIALS = 16


class _Builder(LayerBuilder):
    """Tokens carry the linear path in ``extra`` last columns, which the layers pass by.

    Beside the token, its errors would count twice in a bound, where they cancel in the network.
    """

    extra = 0

    def linear(self, parent: nn.Module, name: str, x: Operand) -> Operand:
        layer: nn.Linear = attrgetter(name)(parent)
        rows = self.extra * (name in ("out_proj", "fc2"))
        weight = np.pad(array(layer.weight), ((0, rows), (0, x.shape[-1] - layer.in_features)))
        with self.scope(name):
            return self.affine(x, weight, np.pad(array(layer.bias), (0, rows)))

    def normalise(self, parent: nn.Module, name: str, x: Operand) -> Operand:
        if isinstance(parent.get_submodule(name), nn.Identity):
            return x
        own = np.eye(x.shape[-1] - self.extra, x.shape[-1])
        return self.affine(super().normalise(parent, name, self.affine(x, own)), own.T)


class _LevelWiring(Wiring[Operand]):
    """Where every token attends to all before it alike, attention is a running mean."""

    def __init__(self, builder: _Builder) -> None:
        super().__init__(builder)
        self._sums: dict[nn.Module, tuple[Operand, int]] = {}

    def attend_to_self(self, layer: nn.Module, x: Operand, step: int, causal: bool) -> Operand:
        ops, attention = self.ops, layer.get_submodule("self_attn")
        total, count = ops.linear(attention, "v_proj", x), 1
        if earlier := self._sums.get(layer):
            total, count = ops.add(earlier[0], total), earlier[1] + 1
        self._sums[layer] = total, count
        return ops.linear(attention, "out_proj", ops.scale(total, 1 / count))


def to_graph(network: Network) -> Graph:
    """From the inputs to the outputs, in the user's units."""
    network = copy.deepcopy(network).to("cpu", torch.float64)
    scaling, layout = network.scaling, network.scaling.layout
    count = layout.n_inputs
    builder = _Builder(count, network.shape.activation)
    with builder.scope("inputs"):
        # Subtracting first keeps the digits of a column that barely varies about a large mean.
        x = builder.scale(builder.input, 1.0, -scaling.mean[:count])
        x = builder.scale(x, reciprocal(scaling.spread[:count]))
        x = builder.concatenate([x, np.zeros(1)], 0)
    if isinstance(network, Perceptron):
        steps = _direct(builder, network, x)
    else:
        steps = _unrolled(builder, cast(Transformer, network), x)
    with builder.scope("outputs"):
        mean, spread = scaling.of_names(layout.targets)
        floored = network.floored.numpy() & (spread > 0)
        rows = [_unscaled(builder, *pair, mean, spread) for pair in zip(steps, floored)]
        return builder.build(builder.gather(builder.concatenate(rows, 0), layout.output_positions))


def _direct(builder: _Builder, network: Perceptron, x: Operand) -> list[Operand]:
    """The standardised outputs, ``(1, outputs)``."""
    x = hidden = builder.gather(x, network.scaling.layout.features[:1])
    *layers, (head, shift) = ((array(w), array(b)) for w, b in network.connections())
    with builder.scope("linear"):
        y = builder.affine(x, head[: x.shape[1]].T, shift)
    if not head[x.shape[1] :].any():
        return [y]
    for number, (weight, bias) in enumerate(layers):
        with builder.scope(f"layers.{number}"):
            hidden = builder.activate(
                network, "activation_fn", builder.affine(hidden, weight.T, bias)
            )
    with builder.scope("head"):
        return [builder.add(y, builder.affine(hidden, head[x.shape[1] :].T))]


def _unrolled(builder: _Builder, network: Transformer, x: Operand) -> list[Operand]:
    """Each step's standardised states, ``(1, channels)``. The last entry of ``x`` is 0."""
    layout, width = network.scaling.layout, network.shape.width
    channels, row = len(layout.channels), builder.reshape(x, (1, -1))

    def embedded(states: list[Operand], columns: Array, weight: Array, bias: Array) -> Operand:
        """Of the table's ``columns``, among which the latest lags are forecast ``states``."""
        older = (layout.lags - len(states)) * channels
        fed = np.s_[older : older + len(states) * channels]
        read = np.zeros((x.shape[0], weight.shape[1]))
        np.add.at(read, columns, np.delete(weight, fed, axis=0))
        with builder.scope("value_embedding"):
            token = builder.affine(row, read.T, bias) if read[:-1].any() else bias[None]
            for state, part in zip(states, weight[fed].reshape(-1, channels, len(bias))):
                token = builder.add(token, builder.affine(state, part.T))
            return token

    ot_steps = network.shape.ot_steps
    level = network.is_level and not ot_steps
    wiring = _LevelWiring(builder) if level else Wiring(builder, ot_steps=ot_steps)
    with builder.scope("encoder"):
        columns = np.append(layout.past[:-1], layout.features[0])
        own = array(network.encoder.embedding.weight).T, array(network.encoder.position[0])
        encoded, _ = wiring.stack(network.encoder, embedded([], columns, *own))
    memories = wiring.memories(network.decoder, encoded)
    lagged, features, position = map(array, network.embedding())
    head, shift = map(array, network.correction())
    weight = np.vstack([lagged, features])
    steps: list[Operand] = []
    builder.extra = channels
    for step, bias in enumerate(position, 1):
        read = steps[-layout.lags :], np.append(layout.past[step:], layout.features[step])
        with builder.scope(f"decoder[{step}]"):
            if not head.any():
                steps.append(embedded(*read, weight[:, width:], bias[width:] + shift))
                continue
            token, _ = wiring.stack(network.decoder, embedded(*read, weight, bias), memories)
            with builder.scope("head"):
                steps.append(builder.affine(token, np.vstack([head, np.eye(channels)]).T, shift))
    return steps


def _unscaled(builder: _Builder, x: Operand, floored: Array, mean: Array, spread: Array) -> Operand:
    """One step in the user's units, with a softplus on each channel that is ``floored``."""
    y = builder.scale(x, spread, mean)
    if not floored.any():
        return y
    knee = KNEE * spread[floored]
    bent = builder.scale(builder.gather(y, [np.flatnonzero(floored)]), 1 / knee)
    bent = builder.scale(builder.elementwise("softplus", bent), knee)
    places = np.where(floored, len(mean) + np.cumsum(floored) - 1, np.arange(len(mean)))
    return builder.gather(builder.concatenate([y, bent], 1), [places])


def check_agreement(graph: Graph, network: Network, inputs: Array) -> None:
    """Raise unless the graph is the torch model, in the box of these rows."""
    scaling, layout = network.scaling, network.scaling.layout
    box = dict(zip(layout.labels, zip(inputs.min(axis=0), inputs.max(axis=0))))
    at = trials(inputs[:: max(1, len(inputs) // _TRIALS)], box, scaling.mean[: graph.n_inputs])
    with torch.no_grad():
        examples = Examples(*map(torch.tensor, scaling.examples(at.points)))
        forecast = copy.deepcopy(network).to("cpu", torch.float64)(examples, TorchBackend())
    mean, spread = scaling.mean[graph.n_inputs :], scaling.spread[graph.n_inputs :]
    expected = forecast.flatten(1).numpy()[:, layout.output_positions] * spread + mean
    size = np.where(spread > 0, spread, 1.0) + np.spacing(abs(mean)) / TOLERANCE
    labels, precision = layout.labels[graph.n_inputs :], torch.finfo(torch.float64).eps
    found = disagreement(graph, at, expected, size, precision, labels)
    if found or not np.isfinite(expected[: at.typical]).all():
        raise ValueError(
            f"The surrogate differs from the trained model, {found or 'by NaN'}. The model "
            "magnifies rounding: train it again with a lower learning_rate."
        )
