"""The corrected forecast over a plan's horizon: one network, or a chain of them."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from idaes_tnn.common.labels import end_labels, step_labels
from idaes_tnn.control.correction import Correction
from idaes_tnn.control.signals import Signals
from idaes_tnn.graph import Array, GraphBuilder, inline
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.tape import linearise


class Window(NamedTuple):
    """A network that forecasts ``steps``, each with every one of the forecast's ``names``.

    Its inputs are ``cells``, each a step and a column of a record; then the correction's shift;
    then its offsets for as many steps.
    """

    network: TransformerSurrogate
    cells: Array
    steps: range


class Predictor:
    """``names`` are the states, and then the lower and upper ends of those in ``with_ends``."""

    def __init__(self, signals: Signals, horizon: int, moves: int, with_ends: list[str]) -> None:
        self.signals, self.horizon, self.moves = signals, horizon, moves
        self._ends = [(name, side) for name in with_ends for side in range(2)]
        self.names = [*signals.states, *(end_labels(name)[side] for name, side in self._ends)]
        self._is_control = (signals.u.start <= signals.columns) & (signals.columns < signals.u.stop)
        self.windows: list[Window] = []
        networks: dict[tuple[int, ...], TransformerSurrogate] = {}
        for start in range(0, horizon, signals.horizon):
            length = min(signals.horizon, horizon - start)
            steps = start + np.minimum(signals.steps, length)
            steps = np.where(self._is_control, np.minimum(steps, moves), steps)
            cells, reads = np.unique(np.c_[steps, signals.columns], axis=0, return_inverse=True)
            if (key := (length, *reads.ravel())) not in networks:
                networks[key] = self._corrected(reads.ravel(), length)
            self.windows.append(Window(networks[key], cells, range(start + 1, start + length + 1)))

    def _corrected(self, reads: Array, length: int) -> TransformerSurrogate:
        signals, count = self.signals, len(self.signals.states)
        shifts = reads.max() + 1 + np.arange(signals.u.stop)
        offsets = shifts[-1] + 1 + np.arange(length * count).reshape(length, count)
        builder = GraphBuilder(int(offsets.max()) + 1)
        shifted = signals.columns[:, None] == np.arange(signals.u.stop)
        shift = builder.affine(builder.gather(builder.input, shifts), shifted)
        inputs = builder.add(builder.gather(builder.input, reads), shift)
        place = {label: k for k, label in enumerate(signals.surrogate.output_labels())}
        positions = []
        for k in range(1, length + 1):
            positions += [place[label] for label in step_labels(signals.states, [k])]
            positions += [place[end_labels(f"{name}[{k}]")[side]] for name, side in self._ends]
        found = builder.gather(inline(builder, signals.surrogate.graph, inputs), positions)
        owners = [*range(count), *(signals.states.index(name) for name, _ in self._ends)]
        offset = builder.gather(builder.input, offsets[:, owners].ravel())
        graph = builder.build(builder.add(found, offset))
        linearise(graph, np.zeros(graph.n_inputs))  # so that no sample waits for its tape
        labels = step_labels(["in"], range(graph.n_inputs))
        guards = [
            replace(guard, graph=builder.build(inline(builder, guard.graph, inputs)))
            for guard in signals.surrogate._guards
        ]
        outputs = step_labels(["out"], range(graph.n_outputs))
        return TransformerSurrogate(graph, labels, outputs, jumps=guards)

    def run(self, record: Array, correction: Correction) -> Array:
        """Fill in a record's states from step 1 on. Returns a column for each of ``names``."""
        signals, past, parts = self.signals, self.signals.history - 1, []
        for network, cells, steps in self.windows:
            offsets = correction.offsets[: len(steps)].ravel()
            point = np.r_[record[cells[:, 0] + past, cells[:, 1]], correction.shift, offsets]
            with np.errstate(all="ignore"):
                parts.append(linearise(network.graph, point).value.reshape(len(steps), -1))
            record[past + steps.start : past + steps.stop, signals.y] = parts[-1][:, signals.y]
        return np.vstack(parts)
