"""``validate``, and the report that it returns."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from idaes_tnn.common.files import atomic_write
from idaes_tnn.surrogate import TransformerSurrogate
from idaes_tnn.validation import agreement, errors

_PRINTED_ROWS = 60


class Section(NamedTuple):
    title: str
    table: pd.DataFrame
    notes: list[str]


@dataclass(frozen=True, repr=False, eq=False)
class ValidationReport:
    """The result of ``validate``. Print it, read its DataFrames, or call ``to_html``.

    Attributes:
        errors: A row for each output: ``channel``, ``step``, ``rmse``, ``relative_rmse``, ``mae``,
            ``max_error``, ``bias`` and ``r2``.
        by_channel: The same measures over all steps of each channel.
        by_step: The RMS error of each channel at each step.
        equations: A row for each formulation, with a ``status`` of ok, failed or skipped.
        coverage: A row for each domain, with the share of rows that it admits.
        data: The inputs and outputs that were given.
        predictions: The surrogate's outputs for them.
    """

    errors: pd.DataFrame
    by_channel: pd.DataFrame
    by_step: pd.DataFrame
    equations: pd.DataFrame
    coverage: pd.DataFrame
    data: pd.DataFrame
    predictions: pd.DataFrame

    def to_html(self, path: str | os.PathLike[str], title: str = "Surrogate validation") -> None:
        """Write the tables and plots as one self-contained file, whole or not at all."""
        from idaes_tnn.validation.page import page  # which loads matplotlib

        fields = {"title": title, "summary": self._summary(), "sections": self._sections()}
        with atomic_write(path) as stream:
            stream.write(
                page(self.data, self.predictions, self.by_channel.r2, report=self, **fields)
            )

    def __repr__(self) -> str:
        parts = [self._summary()]
        for title, table, notes in self._sections():
            text = table.to_string(max_rows=_PRINTED_ROWS, na_rep="-", float_format="{:.4g}".format)
            parts.append("\n".join([title, *([] if table.empty else [text]), *notes]))
        return "\n\n".join(parts)

    def _summary(self) -> str:
        rows, outputs = self.predictions.shape
        text = f"Rows: {rows:,}. Inputs: {self.data.shape[1] - outputs}. Outputs: {outputs}."
        if len(r2 := self.errors.r2.dropna()):
            text += f" Lowest R2: {r2.min():.4f}, for {r2.idxmin()}."
        return text

    def _sections(self) -> Iterator[Section]:
        notes = ["No R2 is given where the data is constant."] * self.by_channel.r2.hasnans
        yield Section("Errors by channel", self.by_channel, notes)
        if len(self.by_step) > 1:
            yield Section("RMS error by step", self.by_step, [])
        if len(self.equations):
            notes = [f"{name}: {why}" for name, why in self.equations.reason.items() if why]
            table = self.equations.drop(columns="reason")
            yield Section("Equations against the network", table, notes)
        notes = ["The surrogate has no bounds and no domain, so nothing keeps it near its data."]
        yield Section("Coverage of the domains", self.coverage, notes * self.coverage.empty)


def validate(
    surrogate: TransformerSurrogate,
    dataframe: pd.DataFrame,
    *,
    formulations: str | Iterable[str] = agreement.FORMULATIONS,
    max_terms: float = agreement.MAX_TERMS,
) -> ValidationReport:
    """Measure a surrogate on rows that it was not trained on. No solver runs.

    Args:
        surrogate: The surrogate.
        dataframe: A column for every input and output label. Other columns are ignored.
        formulations: Those whose equations are checked against the network. ``()`` checks none.
        max_terms: That check is skipped for a network with more terms, because it would be slow.
    """
    if not isinstance(surrogate, TransformerSurrogate):
        raise TypeError(
            f"validate takes a TransformerSurrogate and then a DataFrame, not a "
            f"{type(surrogate).__name__} first. Read a file by TransformerSurrogate.load_from_file."
        )
    data, predictions = errors.compared(surrogate, dataframe)
    outputs = errors.by_output(data, predictions)
    inputs = data[surrogate.input_labels()].to_numpy()
    return ValidationReport(
        errors=outputs,
        by_channel=errors.by_channel(data, predictions),
        by_step=errors.by_step(outputs),
        equations=agreement.check_equations(surrogate, inputs, formulations, max_terms),
        coverage=_coverage(surrogate, data),
        data=data,
        predictions=predictions,
    )


def _coverage(surrogate: TransformerSurrogate, data: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for name in surrogate.domains:
        share = surrogate.domain_coverage(data, name)
        rows.append((round(share * len(data)), len(data), share, surrogate.domain_margin(name)))
    index = pd.Index(list(surrogate.domains), name="domain")
    return pd.DataFrame(rows, index, ["inside", "rows", "coverage", "margin"])
