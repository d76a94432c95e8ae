"""A surrogate's labels, read as signals in time.

A *record* is an array with a row for each step, from ``1 - history``, and a column for each signal.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import count

import numpy as np

from idaes_tnn.common.choices import check_known, listing
from idaes_tnn.common.labels import checked_labels, point_labels, split_label, step_labels
from idaes_tnn.graph import Array
from idaes_tnn.modeling.inputs import surrogate_bounds
from idaes_tnn.surrogate import TransformerSurrogate


class Signals:
    """The ``names`` are the ``states``, then the ``controls``, then the ``disturbances``.

    The surrogate's inputs read ``steps`` and ``columns`` of a record. ``lower`` and ``upper`` are
    each signal's range in its input bounds.
    """

    def __init__(self, surrogate: TransformerSurrogate, disturbances: Sequence[str]) -> None:
        if not isinstance(surrogate, TransformerSurrogate):
            raise TypeError(
                f"A Controller takes a TransformerSurrogate, not a {type(surrogate).__name__}."
            )
        self.surrogate = surrogate
        given = [(name, step or 0) for name, step in map(split_label, surrogate.input_labels())]
        forecast = list(map(split_label, point_labels(surrogate.output_labels())))
        self.states = list(dict.fromkeys(name for name, step in forecast if (step or 0) > 0))
        self.horizon = _horizon(self.states, surrogate.output_labels())
        others = list(dict.fromkeys(name for name, _ in given if name not in self.states))
        measured = checked_labels(disturbances, "disturbances")
        check_known(measured, others, "disturbances")
        ahead = {name for name, step in given if step > 0}
        self.controls = [name for name in others if name in ahead and name not in measured]
        if not self.controls:
            raise ValueError(
                "The surrogate has no control to move: an input such as 'u[1]', which first moves "
                "'y[1]', and is not among the disturbances. Its inputs are "
                f"{listing(surrogate.input_labels())}. Train it on from_log(..., controls=[...])."
            )
        self.disturbances = [name for name in others if name not in self.controls]
        self.names = [*self.states, *self.controls, *self.disturbances]
        self.y = slice(0, len(self.states))
        self.u = slice(self.y.stop, self.y.stop + len(self.controls))
        self.d = slice(self.u.stop, len(self.names))
        self.steps = np.minimum([step for _, step in given], self.horizon)
        self.columns = np.array([self.names.index(name) for name, _ in given])
        self.history = max(1, 1 - int(self.steps.min()))
        bounds = np.array(surrogate_bounds(surrogate))
        ranges = [bounds[self.columns == column] for column in range(len(self.names))]
        self.lower = np.array([own[:, 0].min() if len(own) else -math.inf for own in ranges])
        self.upper = np.array([own[:, 1].max() if len(own) else math.inf for own in ranges])

    def inputs(self, record: Array) -> Array:
        """The surrogate's inputs. Past its end, a record holds its last row."""
        return record[np.minimum(self.steps + self.history, len(record)) - 1, self.columns]

    def outputs(self, steps: int) -> list[int]:
        """The positions among the surrogate's outputs of the states, for each step in turn."""
        place = {label: k for k, label in enumerate(self.surrogate.output_labels())}
        return [place[label] for label in step_labels(self.states, range(1, steps + 1))]


def _horizon(states: Sequence[str], outputs: Sequence[str]) -> int:
    """The number of steps, from 1 and with no gap, at which every state is forecast."""
    present = set(outputs)
    if not states or not present.issuperset(step_labels(states, [1])):
        raise ValueError(
            "A Controller needs a forecast of each state from step 1, such as 'T[1]', 'T[2]'. The "
            f"surrogate's outputs are {listing(outputs)}. Train it on a table from from_log."
        )
    return next(k for k in count(1) if not present.issuperset(step_labels(states, [k + 1])))
