"""Trains one network on one table: from the linear model, or from earlier weights."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from pyomo.common.config import ConfigDict

from idaes_tnn.common.choices import listing
from idaes_tnn.graph import Array
from idaes_tnn.learning.fitting import Fitting, Schedule
from idaes_tnn.learning.layout import TokenLayout
from idaes_tnn.learning.linear import LinearPath, fit_linear
from idaes_tnn.learning.network import Network
from idaes_tnn.learning.perceptron import Perceptron
from idaes_tnn.learning.scaling import Rows, Scaling
from idaes_tnn.learning.settings import NetworkShape
from idaes_tnn.learning.snapshot import Snapshot
from idaes_tnn.learning.splitting import Windows
from idaes_tnn.learning.transformer import Transformer

_NETWORKS: dict[str, type[Network]] = {"transformer": Transformer, "mlp": Perceptron}
_FOLDS, _FOLD_LENGTH = 3, 0.2
_SHARES = np.array([0.0, 0.25, 0.5, 0.75, 1.0])
_GAIN = 0.99  # What a blend's error must be below, beside the linear model's, in every fold.


@dataclass(frozen=True, eq=False)
class Lesson:
    """What is to be learnt. ``box`` is the inputs' bounds, and the data's range at an open side."""

    inputs: list[str]
    outputs: list[str]
    fitted: Rows
    unseen: Rows
    box: tuple[Array, Array]
    nonnegative: list[str]
    settings: ConfigDict
    log: Rows | None = None  # All training rows, held out or not, if they are windows of a log.
    steps: bool = True  # Whether the numbers in the labels are steps.

    def layout(self, shape: NetworkShape) -> TokenLayout:
        return TokenLayout(self.inputs, self.outputs, shape.architecture == "mlp", self.steps)

    @property
    def stages(self) -> int:
        """At how many steps an input is first read."""
        stages = TokenLayout(self.inputs, self.outputs, True, self.steps).stages
        return len(set(stages[: len(self.inputs)]))

    def begin(self, shape: NetworkShape, split: tuple[Rows, Rows] | None = None) -> Fitting:
        """A new network, which is its linear path."""
        fitted, unseen = split or (self.fitted, self.unseen)
        scaling = Scaling.of(self.layout(shape), (self.log or fitted).table)
        path = fit_linear(scaling.layout, fitted.scaled(scaling))
        network = _NETWORKS[shape.architecture](scaling, path, shape, self.settings.seed)
        return self._fitting(network, fitted, unseen)

    def resume(self, snapshot: Snapshot) -> Fitting:
        """The network that was saved, whose labels are this lesson's in the same order."""
        state, layout = dict(snapshot.arrays), self.layout(snapshot.shape)
        try:
            scaling = Scaling(layout, state.pop("mean"), state.pop("spread"))
            path = fit_linear(layout, self.fitted.scaled(scaling))
            network = _NETWORKS[snapshot.shape.architecture](scaling, path, snapshot.shape)
            network.load_state_dict({name: torch.tensor(x) for name, x in state.items()})
        except (RuntimeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(
                "The weights that start_from carries do not fit its labels. Train without it."
            ) from error
        network.widen(path)
        return self._fitting(network, self.fitted, self.unseen)

    def ordinary(self, shape: NetworkShape, deadline: float) -> Fitting:
        """A new network, trained for accuracy alone."""
        share = self._trusted_share(shape, deadline)
        fitting = self.begin(shape)
        if share:
            fitting.run(Schedule(seconds=deadline - time.perf_counter()))
        if share < 1:
            self._blend(fitting, share)
        return fitting

    def again(self, fitting: Fitting, schedule: Schedule) -> None:
        """Train a resumed network for accuracy alone. A log's linear model stays linear."""
        if self.log and not fitting.network.head.weight.any():
            self._blend(fitting, 0.0)
        else:
            fitting.run(schedule)

    def _blend(self, fitting: Fitting, share: float) -> None:
        scaling, rows = fitting.network.scaling, self.log or self.fitted
        fitting.network.blend(fit_linear(scaling.layout, rows.scaled(scaling)), share)
        fitting.record()

    def _trusted_share(self, shape: NetworkShape, deadline: float) -> float:
        """How far from the linear model to go, on a log.

        One stretch of a log can favour a network by chance. So short runs are judged on several.
        """
        if self.log is None:
            return 1.0
        windows = Windows(self.log.table, self.inputs + self.outputs, len(self.inputs))
        seconds, ratios = (deadline - time.perf_counter()) / 2 / _FOLDS, []
        for number, parts in enumerate(windows.folds(_FOLDS, self.settings.seed), 1):
            fold = self.begin(shape, (self.log.take(parts[0]), self.log.take(parts[1])))
            title = f"Comparing with a linear model, part {number} of {_FOLDS}"
            fold.run(Schedule(title, _FOLD_LENGTH, seconds=seconds, choose=False))
            ratios.append(_blended_errors(fold))
        if not ratios:
            return 1.0
        gains = np.where((np.array(ratios) < _GAIN).all(axis=0), np.log(ratios).mean(axis=0), 0.0)
        return float(_SHARES[gains.argmin()])

    def _fitting(self, network: Network, fitted: Rows, unseen: Rows) -> Fitting:
        scaling, layout = network.scaling, network.scaling.layout
        marked = np.isin(layout.labels, self.nonnegative)
        if (wrong := marked & (fitted.table.max(axis=0) < 0)).any():
            raise ValueError(
                f"nonnegative names {listing(np.array(layout.labels)[wrong].tolist())}, but every "
                "row has a negative value there. Leave it out of nonnegative."
            )
        network.floored.copy_(torch.tensor(np.append(marked, False)[layout.targets]))
        examples = fitted.scaled(scaling), unseen.scaled(scaling)
        return Fitting(network, *examples, self.settings, self.box)


def _blended_errors(fold: Fitting) -> Array:
    """For each of ``_SHARES``, the unseen rows' error over the linear model's."""
    network, errors = fold.network, []
    path = LinearPath(*(part.copy() for part in network.path))
    for share, before in zip(_SHARES[::-1], [1.0, *_SHARES[:0:-1]]):
        network.blend(path, share / before)
        errors.append(fold.error(fold.unseen, finite=False))
    return np.nan_to_num((np.array(errors[::-1]) + 1e-12) / (errors[-1] + 1e-12), nan=math.inf)
