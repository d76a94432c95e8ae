"""From the text of a file's columns to their values."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from idaes_tnn.tables import spelling
from idaes_tnn.tables.cells import Grid


@dataclass
class Column:
    """One column of a file."""

    grid: Grid
    place: int
    path: str
    mark: str | None = None  # the decimal mark, if anything shows it

    @property
    def name(self) -> str:
        return self.grid.header[self.place] or f"column {self.place + 1}"

    def blocks(self) -> Iterator[Sequence[str]]:
        """The cells without the unit that heads them, some rows at a time."""
        below = [cells[self.place : self.place + 1] for _, cells in self.grid.layout.subheadings]
        percent = spelling.says_percent(chain([self.name], *below))
        for cells in self.grid.blocks(self.place):
            yield spelling.without_header_unit(self.name, cells, percent)

    def series(self) -> pd.Series:
        """Floats with NaN for gaps, or objects if some cells hold text."""
        values, text, end = np.empty(len(self.grid.rows)), None, 0
        shares = np.zeros(len(values), bool)  # cells such as 85%, under a name that has no %
        for cells in self.blocks():
            start, end = end, end + len(cells)
            self._check_mark(cells, start)
            values[start:end] = spelling.to_numbers(cells, self.mark or ".")
            unread = np.flatnonzero(np.isnan(values[start:end])).tolist()
            if words := [i for i in unread if cells[i].lower() not in spelling.MISSING]:
                text = np.full(len(values), None) if text is None else text
                same: dict[str, str] = {}  # A run's name is held once, not once for each row.
                text[start:end][words] = [same.setdefault(cells[i], cells[i]) for i in words]
                shares[start:end][words] = [cells[i][-1] == "%" for i in words]
        # Among numbers above 1, 85% might be meant as 85. It then stays text, and is reported.
        if text is not None and shares.any() and not (abs(values) > 1).any():
            bare = [cell[:-1].rstrip() for cell in text[shares]]
            self._check_mark(bare, np.flatnonzero(shares))
            values[shares] = list(
                map(spelling.as_fraction, spelling.to_numbers(bare, self.mark or "."))
            )
            if (shares := shares & ~np.isnan(values)).any():
                text[shares] = None
                warnings.warn(
                    f"{self.path}, column {self.name!r}: percentages are read as fractions, 85% "
                    "as 0.85. To read 85, put (%) in the column's name.",
                    stacklevel=2,
                )
        if text is not None and not (plain := pd.isna(text)).all():
            text[plain] = values[plain]
            values = text
        return pd.Series(values, self.grid.rows, name=self.name, copy=False)

    def _check_mark(self, cells: Sequence[str], places: int | np.ndarray) -> None:
        for at, cell in enumerate(() if self.mark else cells):
            # Those who write 1.234 for 1234 do not separate cells with commas or spaces.
            doubtful = "," in cell or self.grid.separator not in (",", " ")
            if doubtful and spelling.is_ambiguous(cell):
                row = self.grid.rows[places + at if isinstance(places, int) else places[at]]
                raise ValueError(
                    f"{self.path}, row {row}, column {self.name!r}: {cell!r} may be a decimal or "
                    "have a thousands separator. Name the decimal mark with decimal= (--decimal)."
                )


def columns_of(grid: Grid, path: str, decimal: str | None) -> list[Column]:
    """The columns that have a name or a cell, each with its decimal mark or else the file's."""
    for remark in grid.layout.remarks():
        warnings.warn(f"{path}, {remark}", stacklevel=4)
    columns = [
        Column(grid, place, path)
        for place, (name, blocks) in enumerate(zip(grid.header, grid.columns))
        if name or any(block.strip("\0") for block in blocks)
    ]
    for column in columns:
        marked = any("." in block or "," in block for block in grid.columns[column.place])
        cells = (cell.rstrip(" %") for cell in chain.from_iterable(column.blocks()))
        column.mark = decimal or (spelling.proven_mark(cells) if marked else None)
    if len(proven := {column.mark for column in columns} - {None}) == 1:
        for column in columns:
            (column.mark,) = proven
    return columns
