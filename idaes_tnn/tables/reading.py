"""The one place that reads users' tables, and says where a fault in one lies."""

from __future__ import annotations

import difflib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from idaes_tnn.graph import Array
from idaes_tnn.labels import checked_labels, listing
from idaes_tnn.tables import spelling
from idaes_tnn.tables.cells import StoredNumber, read_grid

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str]


def read_table(
    path: str | os.PathLike[str],
    columns: Sequence[str] | None = None,
    *,
    sheet: str | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """The table in a CSV, TSV, whitespace or xlsx file, indexed by its rows' numbers in the file.

    With ``columns``, the result has just those, named as given and holding finite numbers; a header
    may differ in case and spacing, and add a unit. Without, it has every column, with NaN for gaps
    and with text left as text. ``decimal`` (``"."`` or ``","``) is needed only where the file does
    not show its decimal mark. A fault raises ``ValueError`` with the file, row and column.
    """
    if columns is None:
        return Table(path, sheet=sheet, decimal=decimal).frame
    names = checked_labels(columns, "columns")
    return Table(path, names, sheet=sheet, decimal=decimal).select(names)


class Table:
    """A file or a DataFrame, whose columns are found by name and checked as they are used."""

    def __init__(
        self,
        source: Source,
        wanted: Sequence[str] = (),
        *,
        sheet: str | None = None,
        decimal: str | None = None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
        if isinstance(source, pd.DataFrame):
            self.frame = source
        elif isinstance(source, (str, os.PathLike)):
            self.frame = _read(os.fspath(source), wanted, sheet, decimal)
        else:
            raise TypeError(f"Give a DataFrame or a file's path, not a {type(source).__name__}.")
        self.name: str = self.frame.attrs.get("file", "The table")
        if self.frame.empty:
            raise ValueError(f"{self.name} has no rows.")

    def has(self, name: str) -> bool:
        """Whether some header answers to ``name``."""
        return bool(spelling.matches(name, self.frame.columns))

    def column(self, name: str) -> pd.Series:
        """The one column, or else level of the index, that answers to ``name``."""
        headers = self.frame.columns
        found = spelling.matches(name, headers)
        if not found and name in self.frame.index.names:
            return self.frame.index.get_level_values(name).to_series()
        if len(found) > 1:
            raise ValueError(
                f"{self.name} has {len(found)} columns that could be {name!r}: "
                f"{listing(headers[found])}. Give the full name, or rename one."
            )
        if not found:
            near = difflib.get_close_matches(str(name), list(map(str, headers)), 1, cutoff=0.5)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            raise ValueError(
                f"{self.name} has no column {name!r}.{hint} It has {listing(headers)}."
            )
        return self.frame.iloc[:, found[0]]

    def fault(self, place: int, name: str, text: str) -> ValueError:
        """An error about one cell. ``place`` counts the table's rows from 0."""
        return ValueError(
            f"{self.name}, row {self.frame.index[place]}, column {self.column(name).name!r}: {text}"
        )

    def numbers(self, name: str) -> Array:
        """A column's values, all of them finite."""
        column = self.column(name)
        if column.dtype.kind in "biuf":
            values = column.to_numpy(dtype=float, na_value=np.nan)
        else:
            cells = [str(c + 0 if isinstance(c, bool) else c).strip() for c in column]
            values = spelling.to_numbers(cells, ".")
            for place in np.flatnonzero(["," in cell for cell in cells]):
                values[place] = np.nan  # Only a whole file shows what a comma means.
        for place in np.flatnonzero(~np.isfinite(values))[:1]:
            cell, more = column.iloc[place], int((~np.isfinite(values)).sum()) - 1
            what = "the value is missing" if pd.isna(cell) else f"{str(cell)!r} is not a number"
            if isinstance(cell, str) and spelling.is_number(cell):
                what = f"{cell!r} has another decimal mark than the other numbers"
            others = f" (the column has {more} more such cells)" if more else ""
            raise self.fault(place, name, f"{what}{others}. Correct it, or remove the row.")
        return values

    def select(self, names: Sequence[str]) -> pd.DataFrame:
        """The named columns as finite numbers."""
        frame = pd.DataFrame({name: self.numbers(name) for name in names}, index=self.frame.index)
        frame.attrs = dict(self.frame.attrs)
        return frame

    def times(self, name: str) -> Array:
        """A column of positions or times as numbers. Time stamps become seconds."""
        column = self.column(name)
        if column.dtype.kind in "biuf" or column.map(lambda c: isinstance(c, float)).mean() > 0.5:
            return self.numbers(name)
        if column.dtype.kind == "m":
            readings = [column.dt.total_seconds().to_numpy()]
        else:
            readings = spelling.to_seconds([str(cell) for cell in column])
        if np.isnan(readings[0]).all():
            return self.numbers(name)
        for place in np.flatnonzero(np.isnan(readings[0]))[:1]:
            raise self.fault(place, name, f"{column.iloc[place]!r} is not a time like the others.")
        first, last = (seconds - seconds[0] for seconds in (readings[0], readings[-1]))
        for place in np.flatnonzero(first != last)[:1]:
            raise self.fault(
                place,
                name,
                f"{column.iloc[place]!r} may have the day or the month first. "
                "Write dates as 2024-02-01.",
            )
        return readings[0]

    def keys(self, name: str) -> list[Any]:
        """A column that names each row's run: all whole numbers, all numbers, or all text."""
        column = self.column(name)
        for place in np.flatnonzero(column.isna())[:1]:
            raise self.fault(place, name, "the run's name is missing. Give it in every row.")
        keys = [int(k) if isinstance(k, float) and k.is_integer() else k for k in column.tolist()]
        return keys if column.dtype.kind in "iuf" else [spelling.tidy(key) for key in keys]


def _read(path: str, wanted: Sequence[str], sheet: str | None, decimal: str | None) -> pd.DataFrame:
    grid = read_grid(Path(path).expanduser().read_bytes(), path, wanted, sheet)
    rows = [number for number, _ in grid.rows]
    by_column = zip(*(cells for _, cells in grid.rows))
    texts = list(map(spelling.without_header_unit, grid.header, by_column))
    typed = texts
    if grid.separator is None:
        typed = [tuple("" if isinstance(c, StoredNumber) else c for c in cells) for cells in texts]
    marks = [decimal or spelling.proven_mark(cells) for cells in typed]
    proven = set(filter(None, marks))
    names, series = [], []
    for place, (name, cells, mark) in enumerate(zip(grid.header, texts, marks)):
        if not name and not any(cells):
            continue
        names.append(name or f"column {place + 1}")
        mark = mark or (next(iter(proven)) if len(proven) == 1 else None)
        for row, cell in zip(rows, () if mark else typed[place]):
            # Those who write 1.234 for 1234 do not separate cells with commas or spaces.
            if spelling.is_ambiguous(cell) and ("," in cell or grid.separator not in (",", " ")):
                raise ValueError(
                    f"{path}, row {row}, column {names[-1]!r}: {cell!r} may be a decimal or have "
                    "a thousands separator. Name the decimal mark with decimal= (--decimal)."
                )
        series.append(_values(cells, mark or "."))
    frame = pd.DataFrame(dict(enumerate(series)), index=pd.Index(rows, name="row"))
    frame.columns = pd.Index(names)
    frame.attrs["file"] = path
    return frame


def _values(cells: Sequence[str], mark: str) -> np.ndarray:
    """Floats with NaN for gaps, or objects if some cells hold text."""
    values = spelling.to_numbers(cells, mark)
    if mark == ",":
        for place, cell in enumerate(cells):
            if isinstance(cell, StoredNumber):
                values[place] = float(cell)
    unread = np.flatnonzero(np.isnan(values)).tolist()
    text = [i for i in unread if cells[i].lower() not in spelling.MISSING]
    if not text:
        return values
    mixed = values.astype(object)
    mixed[text] = [cells[place] for place in text]
    return mixed
