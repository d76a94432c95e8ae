"""Runs the true model within a budget, and keeps every run that finishes."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from idaes_tnn.common.choices import listing
from idaes_tnn.common.files import atomic_write
from idaes_tnn.common.labels import columns
from idaes_tnn.graph import Array

Simulate = Callable[[pd.DataFrame], pd.DataFrame]
_SAME = 1e-9  # Of the inputs' widths: a point so near a run is not run again.


class Runs:
    """Each run's inputs and outputs, or why it failed. ``spent`` counts the rows handed out."""

    def __init__(
        self,
        simulate: Simulate,
        inputs: list[str],
        outputs: list[str],
        *,
        budget: int,
        executor: Executor | None,
        batch_size: int,
        path: str | os.PathLike[str] | None,
    ) -> None:
        self._simulate, self.inputs, self.outputs = simulate, inputs, outputs
        self._executor, self._batch_size = executor, batch_size
        self._path = None if path is None else Path(path).expanduser()
        self._why = unused("failure", inputs + outputs)
        self._rows: list[tuple[Array, str]] = []
        self.budget, self.spent = budget, 0
        self.on_run: Callable[[int], object] = lambda count: None
        if self._path is not None and self._path.exists() and self._path.stat().st_size:
            self._read(self._path)
        else:
            self._write()  # A file that cannot be written is refused before any run.

    @property
    def left(self) -> int:
        return self.budget - self.spent

    @property
    def table(self) -> pd.DataFrame:
        """The inputs and outputs of the runs that succeeded."""
        frame = self._frame()
        return frame[frame.pop(self._why) == ""]

    @property
    def failures(self) -> pd.DataFrame:
        """The inputs of the others, and why each failed."""
        frame = self._frame().drop(columns=self.outputs)
        return frame[frame[self._why] != ""]

    @property
    def known(self) -> Array:
        return self.table[self.inputs].to_numpy()

    @property
    def failed(self) -> Array:
        return self.failures[self.inputs].to_numpy()

    @property
    def last_failure(self) -> str:
        return next((why for _, why in reversed(self._rows) if why), "")

    def unknown(self, points: Array, width: Array) -> Array:
        """Those of the points, once each, that no run has answered."""
        seen = self.known
        for point in points:
            if not len(seen) or cdist([point / width], seen / width).min() > _SAME:
                seen = np.vstack([seen, point])
        return seen[len(self.known) :]

    def outputs_at(self, points: Array, width: Array) -> Array | None:
        """A row of true outputs for each point, or ``None`` unless every one has been run."""
        if len(self.unknown(points, width)):
            return None
        nearest = cdist(points / width, self.known / width).argmin(axis=1)
        return self.table[self.outputs].to_numpy()[nearest]

    def run(self, points: Array) -> None:
        """Run as many of the points as the budget allows.

        The rows of a batch that raises are run again one at a time, which the budget counts.
        """
        self._run(self._run(points, self._batch_size), 1)

    def _run(self, points: Array, size: int) -> Array:
        """Returns the points of the batches of several rows that raised."""
        points, first = points[: self.left], len(self._rows)
        frame = pd.DataFrame(points, range(first, first + len(points)), self.inputs)
        batches = [frame.iloc[k : k + size] for k in range(0, len(frame), size)]
        again = [points[:0]]

        def collect(batch: pd.DataFrame, answer: Callable[[], pd.DataFrame]) -> None:
            try:
                found = answer()
            except BrokenExecutor:
                raise
            except Exception as error:
                if len(batch) > 1:
                    again.append(batch.to_numpy())
                else:
                    why = " ".join(f"{type(error).__name__}: {error}".split())
                    self._keep(batch, np.full((1, len(self.outputs)), np.nan), why)
            else:
                self._keep(batch, self._aligned(batch, found), "The run returned no row.")
            self.on_run(len(batch))

        if self._executor is None:
            for batch in batches:
                self.spent += len(batch)
                collect(batch, partial(self._simulate, batch.copy()))
        else:
            self._in_parallel(self._executor, batches, collect)
        return np.vstack(again)

    def _in_parallel(
        self,
        executor: Executor,
        batches: list[pd.DataFrame],
        collect: Callable[[pd.DataFrame, Callable[[], pd.DataFrame]], None],
    ) -> None:
        """After an error or a Ctrl-C, the runs that have begun are waited for, and kept."""
        pending: dict[Future[pd.DataFrame], pd.DataFrame] = {}
        try:
            for batch in batches:
                pending[executor.submit(self._simulate, batch.copy())] = batch
                self.spent += len(batch)
            for future in as_completed(pending):
                collect(pending.pop(future), future.result)
        finally:
            for future in [future for future in pending if future.cancel()]:
                self.spent -= len(pending.pop(future))
            for future in as_completed(pending):
                if future.exception() is None:
                    collect(pending[future], future.result)

    def _aligned(self, batch: pd.DataFrame, found: pd.DataFrame) -> Array:
        """The outputs in the batch's order: NaN for a row that is missing, inf for a bad value."""
        if not isinstance(found, pd.DataFrame):
            raise TypeError(
                f"simulate must return a DataFrame with a column for each output and the index of "
                f"its inputs, not a {type(found).__name__}."
            )
        if not len(found):
            return np.full((len(batch), len(self.outputs)), np.nan)
        if wrong := [k for k in self.outputs if list(found.columns).count(k) != 1]:
            raise ValueError(
                f"simulate must return one column for each output, and does not for "
                f"{listing(wrong)}. It returned {listing(found.columns)}."
            )
        if len(found) == len(batch) == 1:
            found = found.set_axis(batch.index)
        elif not (found.index.is_unique and found.index.isin(batch.index).all()):
            raise ValueError(
                "simulate must return rows under the index of its inputs, so that they can be "
                f"matched. It was given {listing(batch.index)}, and gave {listing(found.index)}."
            )
        numbers = found[self.outputs].apply(pd.to_numeric, errors="coerce")
        values = numbers.to_numpy(dtype=float, na_value=np.nan)
        values = np.where(np.isnan(values), np.inf, values)
        return pd.DataFrame(values, found.index).reindex(batch.index).to_numpy()

    def _keep(self, batch: pd.DataFrame, outputs: Array, if_missing: str) -> None:
        for point, row in zip(batch.to_numpy(), outputs):
            why, bad = "", ~np.isfinite(row)
            if np.isnan(row).all():
                why = if_missing
            elif bad.any():
                why = f"The run gave no finite number for {self.outputs[bad.argmax()]!r}."
            self._rows.append((np.append(point, np.where(bad, np.nan, row)), why))
        self._write()

    def _frame(self) -> pd.DataFrame:
        labels = self.inputs + self.outputs
        values = np.reshape([row for row, _ in self._rows], (-1, len(labels)))
        frame = pd.DataFrame(values, pd.RangeIndex(len(values), name="run"), labels)
        frame[self._why] = pd.Series([why for _, why in self._rows], frame.index, dtype=object)
        return frame

    def _write(self) -> None:
        if self._path is not None:
            with atomic_write(self._path) as stream:
                self._frame().to_csv(stream, index=False, lineterminator="\n")

    def _read(self, path: Path) -> None:
        labels = self.inputs + self.outputs
        frame = pd.read_csv(path, dtype=object)  # As text, since Python reads every digit.
        if different := set(frame.columns) ^ {*labels, self._why}:
            raise ValueError(
                f"{path} does not hold runs of this problem: the columns differ in "
                f"{listing(sorted(different))}. Name a new file, which refine will create."
            )
        whys = frame[self._why].fillna("")
        columns(frame, self.inputs, str(path))
        columns(frame[whys == ""], self.outputs, str(path))
        self._rows = list(zip(frame[labels].to_numpy(dtype=float), whys))


def unused(name: str, labels: list[str]) -> str:
    """A name for a further column of a table."""
    while name in labels:
        name += "_"
    return name
