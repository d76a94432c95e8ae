"""The one place that reads users' tables, and says where a fault in one lies."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd

from idaes_tnn.common.choices import did_you_mean, listing
from idaes_tnn.common.labels import checked_labels
from idaes_tnn.graph import Array
from idaes_tnn.tables import spelling
from idaes_tnn.tables.cells import Grid
from idaes_tnn.tables.columns import Column, columns_of
from idaes_tnn.tables.times import to_seconds

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str]


def read_table(
    path: str | os.PathLike[str],
    columns: Sequence[str] | None = None,
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    names: Sequence[str] | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """The table in a CSV, TSV, whitespace or xlsx file, indexed by its rows' numbers in the file.

    With ``columns``, the result has just those, named as given and holding finite numbers; a header
    may differ in case and spacing, and add a unit. Without, it has every column, with NaN for gaps
    and with text left as text. ``decimal`` (``"."`` or ``","``) is needed only where the file does
    not show its decimal mark. ``names`` names every column of a file that has no header.
    ``encoding`` is needed for text that is neither Unicode nor Windows-1252. A fault raises
    ``ValueError`` with the file, row and column.
    """
    wanted = [] if columns is None else checked_labels(columns, "columns")
    table = Table(path, wanted, sheet=sheet, decimal=decimal, names=names, encoding=encoding)
    return table.frame if columns is None else table.select(wanted)


class Table:
    """A file or a DataFrame, whose columns are found by name and checked as they are used."""

    def __init__(
        self,
        source: Source,
        wanted: Sequence[str] = (),
        *,
        sheet: str | None = None,
        decimal: str | None = None,
        names: Sequence[str] | None = None,
        encoding: str | None = None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
        if names is not None and not (names := checked_labels(names, "names")):
            raise ValueError("names is empty: give a name for each column, or leave it out.")
        self._columns: list[Column] = []  # of a file, which are converted only when they are used
        if isinstance(source, pd.DataFrame):
            self.frame, self.attrs = source, dict(source.attrs)
            self.headers, self.index = source.columns, source.index
        elif isinstance(source, (str, os.PathLike)):
            grid = Grid(os.fspath(source), wanted, sheet, decimal, names, encoding)
            self._columns = columns_of(grid)
            self.headers, self.index = pd.Index([c.name for c in self._columns]), grid.rows
            self.attrs = {"file": grid.path} | (
                {"empty_rows": holes} if (holes := grid.holes()) else {}
            )
        else:
            raise TypeError(f"Give a DataFrame or a file's path, not a {type(source).__name__}.")
        self.name: str = self.attrs.get("file", "The table")
        if self.index.empty or self.headers.empty:
            raise ValueError(f"{self.name} has no rows.")

    @cached_property
    def frame(self) -> pd.DataFrame:
        """Every column, with NaN for gaps and with text left as text."""
        columns = (column.series() for column in self._columns)
        typed = (c.infer_objects() if c.dtype == object else c for c in columns)
        frame = pd.DataFrame(dict(enumerate(typed)), copy=False)
        frame.columns, frame.attrs = self.headers, dict(self.attrs)
        return frame

    def has(self, name: str) -> bool:
        """Whether some header answers to ``name``."""
        return bool(spelling.matches(name, self.headers))

    def _place(self, name: str) -> int:
        found = spelling.matches(name, self.headers)
        if len(found) > 1:
            raise ValueError(
                f"{self.name} has {len(found)} columns that could be {name!r}: "
                f"{listing(self.headers[found])}. Give the full name, or rename one."
            )
        if not found:
            hint = did_you_mean(name, self.headers)
            raise ValueError(
                f"{self.name} has no column {name!r}.{hint} It has {listing(self.headers)}."
            )
        return found[0]

    def column(self, name: str) -> pd.Series:
        """The one column, or else level of the index, that answers to ``name``."""
        if name in self.index.names and not self.has(name):
            return self.index.get_level_values(name).to_series()
        place = self._place(name)
        return self._columns[place].series() if self._columns else self.frame.iloc[:, place]

    def fault(self, place: int, name: str, text: str) -> ValueError:
        """An error about one cell. ``place`` counts the table's rows from 0."""
        return ValueError(
            f"{self.name}, row {self.index[place]}, column {self.column(name).name!r}: {text}"
        )

    def numbers(self, name: str) -> Array:
        """A column's values, all of them finite."""
        column = self.column(name)
        if column.dtype.kind in "biuf":
            values = column.to_numpy(dtype=float, na_value=np.nan)
        else:
            # Only a whole file shows what a comma means.
            blocks = (block.replace(",", "?") for block in self._blocks(name))
            values = np.concatenate([spelling.to_numbers(block, ".") for block in blocks])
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
        values = np.empty((len(names), len(self.index)))
        for row, name in zip(values, names):
            row[:] = self.numbers(name)
        frame = pd.DataFrame(values.T, self.index, list(names), copy=False)
        frame.attrs = dict(self.attrs)
        return frame

    def _blocks(self, name: str) -> Iterator[str]:
        """A column's cells as text, some rows at a time and with a NUL before each."""
        column = self.column(name)
        for start in range(0, len(column), 10_000):
            cells = (
                c + 0 if isinstance(c, bool) else c for c in column.iloc[start : start + 10_000]
            )
            yield "".join("\0" + str(cell).replace("\0", "?") for cell in cells)

    def times(self, name: str) -> tuple[Array, str]:
        """A column of positions or seconds, and its kind: "number", "date" or "clock"."""
        if self._columns and self.has(name):
            own = self._columns[self._place(name)].blocks
            blocks = [block for block in own if isinstance(block, str)]
            blocks = blocks if len(blocks) == len(own) else []  # pandas has found numbers
        elif (column := self.column(name)).dtype.kind in "mM" and not column.hasnans:
            return np.array((column - column.iloc[0]).dt.total_seconds()), "date"
        else:
            blocks = [] if column.dtype.kind in "biuf" else list(self._blocks(name))
        first = [cell.strip() for block in blocks[:1] for cell in block.split("\0")[1:100]]
        if 2 * sum(map(spelling.is_number, first)) >= len(first) + bool(first):
            return self.numbers(name), "number"

        def fault(place: int, text: str) -> ValueError:
            cell = self.column(name).iloc[place]
            what = "the time is missing. Fill it in." if pd.isna(cell) else f"{cell!r} {text}"
            return self.fault(place, name, what)

        return to_seconds(blocks, fault) or (self.numbers(name), "number")

    def runs(self, name: str) -> tuple[np.ndarray, list[Hashable]]:
        """Each row's place among the runs' names, and the names: all numbers, or all text."""
        column = self.column(name)
        for place in np.flatnonzero(column.isna())[:1]:
            raise self.fault(place, name, "the run's name is missing. Give it in every row.")
        places, is_text = dict.fromkeys(column, 0), column.dtype.kind not in "iuf"
        keys: dict[Hashable, int] = {}  # Cells such as "r 1" and "r  1" name one run.
        for cell in places:
            key = int(cell) if isinstance(cell, float) and cell.is_integer() else cell
            places[cell] = keys.setdefault(spelling.tidy(key) if is_text else key, len(keys))
        return np.fromiter(map(places.__getitem__, column), np.int32, len(column)), list(keys)

    def keys(self, name: str) -> list[Hashable]:
        """The name of each row's run."""
        codes, keys = self.runs(name)
        return [keys[code] for code in codes]
