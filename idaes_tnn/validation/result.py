"""The report that ``validate`` returns, and the sections that it is printed in."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import NamedTuple

import pandas as pd

from idaes_tnn.common.files import atomic_write
from idaes_tnn.validation import verdict
from idaes_tnn.validation.identity import counted

_PRINTED_ROWS, _PRINTED_COLUMNS = 60, 12


class Section(NamedTuple):
    key: str  # by which the page finds its legend and its plots
    title: str
    table: pd.DataFrame
    notes: list[str]


@dataclass(frozen=True, repr=False, eq=False)
class ValidationReport:
    """The result of ``validate``. Print it, read its DataFrames, or call ``to_html``.

    A table that does not apply, such as ``trace`` for rows that are no log, is empty.

    Attributes:
        errors: A row for each output: ``channel``, ``step``, ``rmse``, ``relative_rmse``, ``mae``,
            ``max_error``, ``bias`` and ``r2``; ``p95``, ``persistence_rmse`` and ``linear_rmse``.
        by_channel: The measures from ``rmse`` to ``r2``, over all steps of each channel.
        by_step: The RMS error of each channel at each step.
        equations: A row for each formulation, with a ``status`` of ok, failed or skipped.
        coverage: A row for each domain, with the share of rows that it admits.
        data: The inputs and outputs that were given.
        predictions: The surrogate's outputs for them.
        verdict: How the surrogate stands beside the simple models, in words.
        flags: A message for each reason to distrust the surrogate, or this test of it.
        about: Which surrogate, data and split this is, in words.
        trained_on: For each row, whether it is known to have been trained on.
        baselines: Each channel's ``rmse``, that of ``persistence`` and of a ``linear`` model, and
            ours over theirs: ``vs_persistence`` and ``vs_linear``.
        linear_model: What that model is, and which rows it was fitted to.
        quantiles: Of the size of each channel's errors: ``p50`` to ``p99``, and ``max``.
        level: The share of the data that the intervals are meant to hold, if it is known.
        intervals: For each output with one: its ``coverage``, the shares of rows ``below`` and
            ``above`` it, and its mean ``width``.
        hot_spots: For each channel, the ``input`` and the range, ``low`` to ``high``, that most
            gathers its large errors, and whether that is ``clear``.
        trace: For each sample of a log and each channel: the ``data``, the ``nearest`` and the
            ``farthest`` forecast of it, and the ``free_run``.
        free_run: Each channel's errors when the forecasts are fed back along the log.
        step_responses: By control, channel and step, the change for a unit step: the ``low``,
            ``median`` and ``high`` of several windows.
        autocorrelation: Of each channel's residuals at its first step, by lag.
    """

    errors: pd.DataFrame
    by_channel: pd.DataFrame
    by_step: pd.DataFrame
    equations: pd.DataFrame
    coverage: pd.DataFrame
    data: pd.DataFrame
    predictions: pd.DataFrame
    verdict: str
    flags: list[str]
    about: dict[str, str]
    trained_on: pd.Series
    baselines: pd.DataFrame
    linear_model: str
    quantiles: pd.DataFrame
    level: float | None
    intervals: pd.DataFrame
    hot_spots: pd.DataFrame
    trace: pd.DataFrame
    free_run: pd.DataFrame
    step_responses: pd.DataFrame
    autocorrelation: pd.DataFrame

    def to_html(self, path: str | os.PathLike[str], title: str = "Surrogate validation") -> None:
        """Write the tables and plots as one self-contained file, whole or not at all."""
        from idaes_tnn.validation.page import Gallery, page  # which load matplotlib

        with atomic_write(path) as stream:
            gallery = Gallery(**{k.name: getattr(self, k.name) for k in fields(Gallery)})
            words = {"title": title, "summary": self._summary(), "sections": self._sections()}
            stream.write(page(gallery, report=self, **words))

    def __repr__(self) -> str:
        about = [f"{name}: {words}" for name, words in self.about.items()]
        parts = [
            "\n".join([f"Verdict: {self.verdict}", *(f"WARNING: {flag}" for flag in self.flags)]),
            "\n".join([self._summary(), *about]),
        ]
        for _, title, table, notes in self._sections():
            text = table.to_string(
                max_rows=_PRINTED_ROWS,
                max_cols=_PRINTED_COLUMNS,
                na_rep="-",
                float_format="{:.4g}".format,
            )
            if lines := [*([] if table.empty else [text]), *notes]:
                parts.append("\n".join([title, *lines]))
        return "\n\n".join(parts)

    def _summary(self) -> str:
        rows, outputs = len(self.data), len(self.errors)
        text = f"Rows: {rows:,}. Inputs: {self.data.shape[1] - outputs}. Outputs: {outputs}."
        if len(r2 := self.errors.r2.dropna()):
            text += f" Lowest R2: {r2.min():.4f}, for {r2.idxmin()}."
        return text

    def _sections(self) -> Iterator[Section]:
        order = ["vs_persistence", "vs_linear", "rmse", "persistence", "linear"]
        known = self.baselines[order].dropna(axis=1, how="all")
        yield Section("baselines", "Beside simple models", known, [self.linear_model])
        notes = ["No R2 is given where the data is constant."] * self.by_channel.r2.hasnans
        yield Section("errors", "Errors by channel", self.by_channel, notes)
        yield from self._over_time()
        yield Section("quantiles", "Quantiles of the errors' size", self.quantiles, [])
        if len(self.intervals):
            meant = "" if self.level is None else f", and are meant to hold {self.level:.1%}"
            notes = [f"The intervals hold {self.intervals.coverage.mean():.1%} of the data{meant}."]
            yield Section("intervals", "Coverage of the intervals", self.intervals, notes)
        spots = self.hot_spots[self.hot_spots.clear.astype(bool)].drop(columns="clear")
        notes = verdict.hot_spot_notes(self.hot_spots)
        yield Section("hot_spots", "Where the errors are large", spots, notes)
        if len(self.by_step) > 1:
            yield Section("by_step", "RMS error by step", self.by_step, [])
        if len(self.equations):
            notes = [f"{name}: {why}" for name, why in self.equations.reason.items() if why]
            table = self.equations.drop(columns="reason")
            yield Section("equations", "Equations against the network", table, notes)
        notes = ["The surrogate has no bounds and no domain, so nothing keeps it near its data."]
        yield Section(
            "coverage", "Coverage of the domains", self.coverage, notes * self.coverage.empty
        )

    def _over_time(self) -> Iterator[Section]:
        if len(self.trace):
            yield Section("trace", "Along the log", pd.DataFrame(), [])
            note = "There is none: no window's history is within the forecast of an earlier one."
            if len(runs := self.free_run):
                starts = "once" if runs.starts.max() == 1 else f"{runs.starts.max():,} times"
                note = (
                    f"It starts from the data {starts}, and goes on for up to "
                    f"{counted(runs.longest.max(), 'step')} on the controls alone."
                )
                runs = runs.drop(columns=["starts", "longest"])
            yield Section("free_run", "Free run", runs, [note])
        if len(self.step_responses):
            gains = verdict.gains(self.step_responses)
            yield Section("responses", "Step responses", gains, verdict.gain_notes(gains))
        if len(table := self.autocorrelation):
            first = self.errors.groupby("channel").step.min()
            notes = verdict.autocorrelation_notes(table, first, len(self.data))
            lags = table.iloc[[k for k in (0, 1, 4, 9, 19) if k < len(table)]]
            lags = lags.rename(index="lag {}".format).T.rename_axis(index="channel", columns=None)
            yield Section("autocorrelation", "Autocorrelation of the residuals", lags, notes)
