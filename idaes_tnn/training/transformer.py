"""Trains a time-series transformer, or a perceptron, on a table."""

from __future__ import annotations

import errno
import logging
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pyomo.common.config import ConfigDict, ConfigValue

from idaes_tnn.common.choices import listing
from idaes_tnn.graph import Array
from idaes_tnn.learning import settings
from idaes_tnn.learning.scaling import Rows
from idaes_tnn.learning.snapshot import Snapshot
from idaes_tnn.learning.splitting import Windows
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.surrogate.distillation import simulate
from idaes_tnn.surrogate.provenance import Provenance
from idaes_tnn.training.base import GIVEN, TableTrainer
from idaes_tnn.training.weights import row_weights

if TYPE_CHECKING:
    from idaes_tnn.learning.learner import Learnt
    from idaes_tnn.learning.lesson import Lesson

_log = logging.getLogger(__name__)

_FEW = 200  # rows
_COPIED = 4096  # Rows of a ``start_from`` whose weights cannot continue.


class TransformerTrainer(TableTrainer):
    """Fits a small network to a table in the user's units.

    Labels such as ``T[0]`` and ``T[1]`` are read as channels and steps; others need no steps.
    After training, ``history`` has each epoch's scaled RMS errors, and ``training_rows`` and
    ``validation_rows`` are the rows that were fitted and held out. With ``certifiable``,
    ``tradeoff`` has the accuracy and the bound of each weight that was tried.
    """

    CONFIG = settings.declare(TableTrainer.CONFIG())
    CONFIG.declare("start_from", ConfigValue(description="A surrogate to continue from"))
    CONFIG.declare("weights", ConfigValue(description="One for each row, or a column's name"))

    history: pd.DataFrame | None = None
    tradeoff: pd.DataFrame | None = None
    training_rows: pd.DataFrame | None = None
    validation_rows: pd.DataFrame | None = None
    n_parameters: int | None = None
    _learnt: Learnt | None = None
    _on_a_log = False

    def train_surrogate(self) -> TransformerSurrogate:
        """The surrogate that forecasts the held-out rows best, with the labels as they were given.

        The same seed gives the same one, unless ``time_limit`` shortens the run. No global random
        state moves.
        """
        config, inputs, outputs = self.config, self.input_labels(), self.output_labels()
        start = self._checked_start()
        settings.check(self._inherited(start))
        marked = settings.nonnegative_outputs(config, outputs, start.nonnegative if start else ())
        weights = row_weights(config.weights, self._training_dataframe)
        frame = self._training_dataframe[weights > 0]
        rows = fitted = Rows(self._training, weights).take(weights > 0)
        windows = Windows(rows.table, inputs + outputs, len(inputs), frame.index)
        if self._validation is None:
            kept, held = windows.split(config.validation_share, config.seed)
            fitted, unseen = rows.take(kept), rows.take(held)
            frames = frame.iloc[kept], frame.iloc[held]
        else:
            unseen, frames = Rows.alike(self._validation), (frame, self._validation_dataframe)

        from idaes_tnn.learning.learner import learn
        from idaes_tnn.learning.lesson import Lesson

        log = rows if windows.is_log else None
        lesson = Lesson(inputs, outputs, fitted, unseen, self._box(), marked, config, log)
        learnt = learn(*self._continuing(lesson, start)) if start else learn(lesson)
        surrogate = self._surrogate(learnt.graph, marked)
        evidence = self._evidence(*frames, self._split_words(log is not None), start)
        surrogate._provenance = Provenance(learnt.snapshot, evidence=evidence)
        # A few rows cannot place a 99% margin. Cross-validation can, where no windows overlap.
        independent = len(fitted.table) + len(unseen.table) == len(frame)
        surrogate.fit_domains(
            frames[0], None if independent and len(frames[1]) < _FEW else frames[1]
        )
        self._learnt, self.history, self.tradeoff = learnt, learnt.history, learnt.tradeoff
        self.training_rows, self.validation_rows = frames
        self.n_parameters, self._on_a_log = learnt.network.size, log is not None
        return surrogate

    def export_huggingface(self, folder: str | os.PathLike[str]) -> None:
        """Write the trained model to a new or empty folder, as an ordinary checkpoint.

        Its ``import.json`` holds the keyword arguments for ``from_huggingface``, and
        ``labels.json`` maps each label of that import to the table's.
        """
        if self._learnt is None:
            raise ValueError("There is no model to export yet. Call train_surrogate first.")

        from idaes_tnn.learning.export import export, exportable

        network = exportable(self._learnt.network)
        path = Path(folder).expanduser().resolve()
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise FileExistsError(errno.EEXIST, "Give a new or an empty folder", str(folder))
        export(network, self._learnt.errors, self.input_bounds(), path)

    def _lacked_by_huggingface(self) -> tuple[str, str, object] | None:
        """What would stop an export, known before the training."""
        config = self._inherited(start := self._checked_start())
        shape = settings.shape_of(config, bool(config.certifiable), stages=1)
        default = start.nonnegative if start else ()
        marked = settings.nonnegative_outputs(config, self.output_labels(), default)
        return settings.lacked_by_huggingface(shape, bool(marked))

    def _split_words(self, is_log: bool) -> str:
        if self._validation is not None:
            return GIVEN
        if is_log:
            return "whole runs or the end of one were held out, and overlapping windows dropped"
        return f"rows were held out at random, with seed {self.config.seed}"

    def _inherited(self, start: TransformerSurrogate | None) -> ConfigDict:
        snapshot = start._provenance.snapshot if start else None
        return snapshot.inherited(self.config) if snapshot else settings.copied(self.config)

    def _box(self) -> tuple[Array, Array]:
        lower, upper = np.array([self.input_bounds()[k] for k in self.input_labels()]).T
        inputs = np.clip(self._training[:, : self.n_inputs()], lower, upper)
        return (
            np.where(np.isfinite(lower), lower, inputs.min(axis=0)),
            np.where(np.isfinite(upper), upper, inputs.max(axis=0)),
        )

    def _checked_start(self) -> TransformerSurrogate | None:
        if (start := self.config.start_from) is None:
            return None
        if not isinstance(start, TransformerSurrogate):
            raise TypeError(
                f"start_from must be a TransformerSurrogate, not a {type(start).__name__}. For a "
                "file, pass TransformerSurrogate.load_from_file(path)."
            )
        different = set(start.input_labels()) ^ set(self.input_labels())
        different |= set(start._without_intervals().output_labels()) ^ set(self.output_labels())
        if different:
            raise ValueError(
                f"start_from must have the trainer's inputs and outputs, but they differ in "
                f"{listing(sorted(different))}. Rename those, or train without start_from."
            )
        return start

    def _continuing(self, lesson: Lesson, start: TransformerSurrogate) -> tuple[Lesson, Snapshot]:
        """The lesson, with the time that is left for it, and the weights that it starts from."""
        snapshot, labels = start._provenance.snapshot, (lesson.inputs, lesson.outputs)
        table = pd.DataFrame(self._training, columns=lesson.inputs + lesson.outputs)
        if snapshot is not None and snapshot.can_continue(self.config, table):
            return lesson, snapshot

        from idaes_tnn.learning.learner import learn

        _log.info("start_from has no weights that can continue, so a network first copies it.")
        started, config = time.perf_counter(), self._inherited(start)
        config.time_limit = config.time_limit and 0.8 * config.time_limit
        copies = simulate(start, *labels, lesson.box, _COPIED, config)
        both = Rows.alike(np.vstack([copies, lesson.fitted.table]))
        snapshot = learn(
            replace(lesson, fitted=both, log=None, settings=config), final=False
        ).snapshot
        if self.config.time_limit:
            config.time_limit = max(self.config.time_limit - (time.perf_counter() - started), 1e-9)
        return replace(lesson, settings=config), snapshot
