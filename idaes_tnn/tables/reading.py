"""The one place that reads users' tables, and says where a fault in one lies."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from idaes_tnn.common.choices import listing
from idaes_tnn.common.labels import checked_labels
from idaes_tnn.graph import Array
from idaes_tnn.tables import spelling
from idaes_tnn.tables.cells import read_grid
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
        self.attrs: dict[Any, Any]
        if isinstance(source, pd.DataFrame):
            self.frame, self.attrs = source, dict(source.attrs)
            self.headers, self.index = source.columns, source.index
        elif isinstance(source, (str, os.PathLike)):
            grid = read_grid(path := os.fspath(source), wanted, sheet, names, encoding)
            self._columns = columns_of(grid, path, decimal)
            self.headers, self.index = pd.Index([c.name for c in self._columns]), grid.rows
            self.attrs = {"file": path} | ({"empty_rows": tuple(grid.holes)} if grid.holes else {})
        else:
            raise TypeError(f"Give a DataFrame or a file's path, not a {type(source).__name__}.")
        self.name: str = self.attrs.get("file", "The table")
        if self.index.empty or self.headers.empty:
            raise ValueError(f"{self.name} has no rows.")

    @cached_property
    def frame(self) -> pd.DataFrame:
        """Every column, with NaN for gaps and with text left as text."""
        frame = pd.DataFrame(dict(enumerate(c.series() for c in self._columns)), copy=False)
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
            near = difflib.get_close_matches(str(name), list(map(str, self.headers)), 1, cutoff=0.5)
            hint = f" Did you mean {near[0]!r}?" if near else ""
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
        values = np.empty((len(names), len(self.index)))
        for row, name in zip(values, names):
            row[:] = self.numbers(name)
        frame = pd.DataFrame(values.T, self.index, list(names), copy=False)
        frame.attrs = dict(self.attrs)
        return frame

    def _text(self, name: str) -> Iterator[Sequence[str]]:
        """A column's cells as text, some rows at a time."""
        if self._columns and self.has(name):
            return self._columns[self._place(name)].blocks()
        cells = (str(cell).strip() for cell in self.column(name))
        return iter(lambda: list(islice(cells, 10_000)), [])

    def times(self, name: str) -> tuple[Array, str]:
        """A column of positions or times, and its kind: ``"number"``, ``"date"`` or ``"clock"``.

        Dates and clock times become seconds.
        """
        if not self._columns and (column := self.column(name)).dtype.kind in "biuf":
            return self.numbers(name), "number"
        if not self._columns and column.dtype.kind in "mM" and not column.hasnans:
            return np.array((column - column.iloc[0]).dt.total_seconds()), "date"
        first = next(self._text(name))[:100]
        if 2 * sum(map(spelling.is_number, first)) > len(first):
            return self.numbers(name), "number"
        times = to_seconds(self._text(name), len(self.index))
        seconds, other = times.readings[0], times.readings[-1]
        if np.isnan(seconds).all():
            return self.numbers(name), "number"
        for place in np.flatnonzero(np.isnan(seconds))[:1]:
            cell = self.column(name).iloc[place]
            what = (
                "the time is missing"
                if pd.isna(cell)
                else f"{cell!r} is not a time like the others"
            )
            raise self.fault(place, name, f"{what}. Correct it, or remove the row.")
        if times.zones:
            raise ValueError(
                f"{self.name}, column {name!r}: the hours between the zones {listing(times.zones)} "
                "are not known. Write offsets, as in 10:00+02:00."
            )
        if other is not seconds:
            other -= seconds
            for place in np.flatnonzero(abs(other - other[0]) > 1)[:1]:
                raise self.fault(
                    place,
                    name,
                    f"{self.column(name).iloc[place]!r} may have the day or the month first. "
                    "Write dates as 2024-02-01.",
                )
        return seconds, "date" if times.dated else "clock"

    def runs(self, name: str) -> tuple[np.ndarray, list[Any]]:
        """Each row's place among the runs' names, and the names: all numbers, or all text."""
        column = self.column(name)
        for place in np.flatnonzero(column.isna())[:1]:
            raise self.fault(place, name, "the run's name is missing. Give it in every row.")
        codes, found = pd.factorize(column)
        keys = [int(k) if isinstance(k, float) and k.is_integer() else k for k in found.tolist()]
        if column.dtype.kind in "iuf":
            return codes, keys
        merged, tidied = pd.factorize(pd.Series(map(spelling.tidy, keys), dtype=object))
        return merged[codes], tidied.tolist()

    def keys(self, name: str) -> list[Any]:
        """The name of each row's run."""
        codes, keys = self.runs(name)
        return [keys[code] for code in codes]
