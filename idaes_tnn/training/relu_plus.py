"""Trains a network that ``relu="relu_plus"`` accepts."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from pyomo.common.config import ConfigValue, ListOf, NonNegativeInt, PositiveFloat, PositiveInt

from idaes_tnn.common.choices import listing
from idaes_tnn.graph import Array, GraphBuilder, Operand
from idaes_tnn.importers.agreement import DOUBLE, disagreement, trials
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.surrogate.provenance import Provenance
from idaes_tnn.training.base import GIVEN, TableTrainer

if TYPE_CHECKING:
    from torch import Tensor

_log = logging.getLogger(__name__)

_BATCH = 256
_CHECK_EVERY = 50
_POOR_FIT = 0.1  # the share of an output's variance left unexplained


class ReluPlusTrainer(TableTrainer):
    """Fits a convex, piecewise-linear function of the inputs to each output of a table.

    Weights on ReLUs are non-negative. Every layer also reads the inputs, with weights of any sign,
    so an output may fall as well as rise. The table is in the user's units, as is the surrogate.
    With validation data, the weights that fit it best are kept.
    """

    CONFIG = TableTrainer.CONFIG()
    CONFIG.declare("hidden_layers", ConfigValue([16, 16], ListOf(int, PositiveInt), "Their widths"))
    CONFIG.declare("steps", ConfigValue(3000, PositiveInt, "Steps of the optimiser, Adam"))
    CONFIG.declare("learning_rate", ConfigValue(0.02, PositiveFloat, "At the first step"))
    CONFIG.declare("seed", ConfigValue(0, NonNegativeInt, "Of the first weights and the batches"))

    def train_surrogate(self) -> TransformerSurrogate:
        """The fitted surrogate. The same seed gives the same one; no global random state moves."""
        n = self.n_inputs()
        mean = self._training.mean(axis=0)
        spread = np.where(np.ptp(self._training, axis=0) > 0, self._training.std(axis=0), 1.0)
        validation = self._training if self._validation is None else self._validation
        layers, errors = self._fit(*((t - mean) / spread for t in (self._training, validation)))
        if poor := [label for label, e in zip(self.output_labels(), errors) if e > _POOR_FIT]:
            _log.warning(
                "The fit of %s is poor. A ReLU+ network is convex: train on the negative of a "
                "concave output. If the data are convex, raise steps or widen hidden_layers.",
                listing(poor),
            )
        builder = GraphBuilder(n)
        x = builder.scale(builder.input, 1 / spread[:n], -mean[:n] / spread[:n])
        read: Operand = x
        for number, (weight, bias) in enumerate(layers[:-1], 1):
            with builder.scope(f"hidden_{number}"):
                hidden = builder.elementwise("relu", builder.affine(read, weight, bias))
                read = builder.concatenate([x, hidden], -1)
        with builder.scope("output"):
            y = builder.scale(builder.affine(read, *layers[-1]), spread[n:], mean[n:])
        graph = builder.build(y)
        at = trials(self._training[:_BATCH, :n], self.input_bounds(), mean[:n])
        theirs = (
            _forward(layers, (at.points - mean[:n]) / spread[:n]).numpy() * spread[n:] + mean[n:]
        )
        # Standardising a column with a large mean loses digits.
        size = spread[n:] * (1 + 1e-4 * np.abs(mean / spread).max())
        if found := disagreement(graph, at, theirs, size, DOUBLE, self.output_labels()):
            raise ValueError(
                f"The surrogate differs from the trained model {found}. The model magnifies "
                "rounding: train it again with a lower learning_rate."
            )
        surrogate = self._surrogate(graph)
        split = "no rows were held out" if self._validation is None else GIVEN
        evidence = self._evidence(self._training_dataframe, self._validation_dataframe, split)
        surrogate._provenance = Provenance(evidence=evidence)
        return surrogate

    def _fit(self, training: Array, validation: Array) -> tuple[list[tuple[Array, Array]], Array]:
        """Projected Adam on standardised tables: the best layers, and each output's mean square."""
        import torch

        n, config = self.n_inputs(), self.config
        rng = np.random.default_rng(config.seed)
        layers = []
        for before, width in pairwise([0, *config.hidden_layers, self.n_outputs()]):
            on_inputs = rng.normal(size=(width, n)) / np.sqrt(n)
            on_relus = rng.uniform(0, 1 / max(before, 1), (width, before))
            # Each unit's kink starts at a row of the table, so that none starts dead.
            bias = -(on_inputs * training[rng.integers(len(training), size=width), :n]).sum(axis=1)
            arrays = np.hstack([on_inputs, on_relus]), bias
            layers.append([torch.tensor(array, requires_grad=True) for array in arrays])

        def errors(table: Array) -> Tensor:
            return (
                (_forward(layers, table[:, :n]) - torch.from_numpy(table[:, n:]))
                .square()
                .mean(dim=0)
            )

        optimiser = torch.optim.Adam([p for layer in layers for p in layer], config.learning_rate)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, config.steps)
        best, least = [], np.full(self.n_outputs(), np.inf)
        for left in reversed(range(config.steps)):
            rows = rng.choice(len(training), min(_BATCH, len(training)), replace=False)
            optimiser.zero_grad()
            with torch.enable_grad():
                errors(training[rows]).mean().backward()
            optimiser.step()
            schedule.step()
            with torch.no_grad():
                for weight, _ in layers:
                    weight[:, n:].clamp_(min=0)
                if (
                    left % _CHECK_EVERY == 0
                    and (now := errors(validation).numpy()).sum() < least.sum()
                ):
                    best, least = [(w.numpy().copy(), b.numpy().copy()) for w, b in layers], now
        if not best:
            raise ValueError("Training diverged. Lower learning_rate.")
        return best, least


def _forward(layers: Sequence[Sequence[Array | Tensor]], inputs: Array) -> Tensor:
    """The network in torch, from each layer's weight and bias."""
    import torch

    *hidden, last = ([torch.as_tensor(part) for part in layer] for layer in layers)
    read = x = torch.from_numpy(inputs)
    for weight, bias in hidden:
        read = torch.cat([x, torch.nn.functional.linear(read, weight, bias).relu()], dim=1)
    return torch.nn.functional.linear(read, *last)
