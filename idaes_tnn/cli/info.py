"""``idaes-tnn info``: what a surrogate takes and gives, or how a data file is read."""

from __future__ import annotations

import math
import warnings
from argparse import Namespace
from pathlib import Path

import pandas as pd

import idaes_tnn
from idaes_tnn.cli import data
from idaes_tnn.cli.outcome import MOST_ROWS, Reply, shown
from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import point_labels, split_label
from idaes_tnn.tables.reading import Table


def run(options: Namespace) -> Reply:
    path = Path(options.data)
    if path.is_file():  # A pipe can be read only once.
        with path.open("rb") as stream:
            if stream.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
                surrogate = idaes_tnn.TransformerSurrogate.load_from_file(options.data)
                return describe(surrogate, options.data)
    if data.is_stepped(options) or options.inputs or options.outputs or options.controls:
        wide, inputs, outputs = data.for_training(options)
        text, result, _ = _table(Table(wide))
        text += f"\n\nInputs: {listing(inputs)}\nOutputs: {listing(outputs)}"
        return Reply(text, {**result, "inputs": inputs, "outputs": outputs})
    return _table(data.open_table(options))


def describe(surrogate: idaes_tnn.TransformerSurrogate, path: str) -> Reply:
    inputs, outputs = surrogate.input_labels(), surrogate.output_labels()
    ranges = surrogate.input_bounds() or dict.fromkeys(inputs, (-math.inf, math.inf))
    bounds = pd.DataFrame([ranges[label] for label in inputs], inputs, ["lower", "upper"])
    domains, level = surrogate.domains, surrogate.level
    named = outputs if level is None else point_labels(outputs)
    text = (
        f"A surrogate with {len(inputs)} inputs and {len(named)} outputs.\n\n"
        f"{shown(_brief(bounds))}\n\n"
        f"Outputs: {', '.join(named)}\nDomains: {', '.join(domains) or 'none'}"
    )
    if level is not None:
        text += f"\n{intervals_line(named[-1], level)}"
    result = {"status": "ok", "kind": "surrogate", "inputs": inputs, "outputs": outputs}
    details = {"input_bounds": bounds, "domains": domains, "level": level, "distilled": False}
    if surrogate.deviation is not None:
        twin = twin_reply(path, surrogate.deviation)
        text, details = f"{text}\n\n{twin.text}", {**details, **twin.data}
    return Reply(text, result | details)


def _brief(bounds: pd.DataFrame) -> pd.DataFrame:
    """Of a long table, one row for all the steps of a channel that share their bounds."""
    if len(bounds) <= MOST_ROWS:
        return bounds
    rows = {}
    for _, steps in bounds.groupby(lambda label: split_label(label)[0], sort=False):
        for _, run in steps.groupby((steps != steps.shift()).any(axis=1).cumsum()):
            rows[" to ".join(dict.fromkeys(run.index[[0, -1]]))] = run.iloc[0]
    return pd.DataFrame(rows).T


def intervals_line(label: str, level: float) -> str:
    return (
        f"Intervals: each output has the ends of a {100 * level:g}% interval, such as "
        f"{label}.lower and {label}.upper."
    )


def twin_reply(path: str, deviation: pd.DataFrame) -> Reply:
    """How a twin differs from its original, and what follows for a certificate."""
    from idaes_tnn.surrogate.provenance import twin_notice  # A data file needs no Pyomo.

    notice = twin_notice([path])
    return Reply(
        f"Deviation from the original, measured and not bounded:\n\n{shown(deviation)}\n\n{notice}",
        {"distilled": True, "message": notice, "deviation": deviation},
    )


def _table(table: Table) -> Reply:
    columns = []
    for name, cells in table.frame.items():
        numbers = cells[cells.map(lambda cell: isinstance(cell, float))].astype(float)
        numbers = numbers[numbers.abs() < math.inf]
        missing = int(cells.isna().sum())
        text = len(cells) - len(numbers) - missing
        if text < len(numbers) < len(cells):
            try:
                table.numbers(str(name))
            except ValueError as fault:
                warnings.warn(str(fault), stacklevel=1)
        mean = math.fsum(numbers / len(numbers)) if len(numbers) else math.nan
        columns.append(
            {"name": name, "numbers": len(numbers), "text": text, "missing": missing}
            | {"min": numbers.min(), "mean": mean, "max": numbers.max()}
        )
    rows = len(table.frame)
    frame = pd.DataFrame(columns).set_index("name").rename_axis(None)
    return Reply(
        f"A table of {rows:,} rows and {len(columns)} columns.\n\n{shown(frame)}",
        {"status": "ok", "kind": "table", "rows": rows, "columns": columns},
    )
