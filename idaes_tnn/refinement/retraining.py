"""The user's training, and its continuations. The user's trainer and tables are only read."""

from __future__ import annotations

import numpy as np
import pandas as pd

from idaes_tnn.common.labels import Bounds, data_bounds
from idaes_tnn.graph import Array
from idaes_tnn.refinement.design import widths
from idaes_tnn.refinement.runs import unused
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.training.transformer import TransformerTrainer
from idaes_tnn.training.weights import row_weights

_SHARE, _HEAVIEST = 0.25, 30.0  # Of the first rows' weight for the new runs; and one run's most.
_FEW = 8  # Rows for each input.
_SHORTER, _LEAST_EPOCHS = (
    5,
    100,
)  # A retraining takes a fifth of ``epochs``, if that leaves so many.


def added_weight(first: int, added: int) -> float:
    """Of each added run, in first rows, so that a few are not drowned by many."""
    return float(np.clip(_SHARE * first / added, 1.0, _HEAVIEST))


class Retraining:
    """``network`` is the latest fit, and ``box`` its input bounds.

    Rows that the first training held out stay held out, so its evidence stays honest.
    """

    network: TransformerSurrogate

    def __init__(self, trainer: TransformerTrainer) -> None:
        self.inputs, self.outputs = trainer.input_labels(), trainer.output_labels()
        self._settings = {given.name(): given.value() for given in trainer.config.user_values()}
        self._kind, self._weight = type(trainer), unused("weight", self.inputs + self.outputs)
        frame = trainer._training_dataframe
        self._fitted = frame[self.inputs + self.outputs].astype(float)
        self._fitted[self._weight] = row_weights(trainer.config.weights, frame)
        self._held_out = trainer._validation_dataframe
        self.box: Bounds = dict(trainer.input_bounds())
        self._ranges = np.array([*data_bounds(frame, self.inputs).values()]).T
        # For each side of each input, whether it is only where the data happen to end.
        self.open = np.array([[label not in trainer._bounded for label in self.inputs]] * 2)
        self.spread = self._fitted[self.outputs].to_numpy().std(axis=0)
        self.learnt = 0  # How many of the runs the network has been trained on.

    @property
    def ends(self) -> Array:
        """The box, as a row of lower and a row of upper bounds."""
        return np.array([self.box[label] for label in self.inputs], dtype=float).T

    @property
    def width(self) -> Array:
        return widths(*np.where(np.isfinite(self.ends), self.ends, self._ranges))

    def table(self, runs: pd.DataFrame) -> Array:
        """The inputs and outputs of the rows that are fitted, and then of the runs."""
        return np.vstack([self._fitted[self.inputs + self.outputs], runs])

    def begin(self, progress: bool | None) -> None:
        trainer = self._train(self._fitted, progress=progress)
        self._fitted, self._held_out = trainer.training_rows, trainer.validation_rows

    def resume(self, runs: pd.DataFrame) -> None:
        """Continue from the last weights, with these runs beside the first rows."""
        first = self._fitted[self._weight]
        weight = first.mean() * added_weight(len(first), len(runs))
        frame = pd.concat([self._fitted, runs.assign(**{self._weight: weight})], ignore_index=True)
        epochs = self._settings.get("epochs")
        shorter = epochs and max(epochs // _SHORTER, min(epochs, _LEAST_EPOCHS))
        # Between few rows an undamped network is wavy, and steps by its curvature are short.
        decay = min(_FEW * len(self.inputs) / len(first), 1.0) ** 2
        changes = {"epochs": shorter, "weight_decay": self._settings.get("weight_decay", decay)}
        self._train(frame, start_from=self.network, progress=False, **changes)
        self.learnt = len(runs)

    def _train(self, frame: pd.DataFrame, **changes: object) -> TransformerTrainer:
        settings = self._settings | {"weights": self._weight} | changes
        trainer = self._kind(self.inputs, self.outputs, frame, self._held_out, self.box, **settings)
        self.network = trainer.train_surrogate()
        return trainer
