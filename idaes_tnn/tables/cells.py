"""From a file to its table's text, column by column, in about as much memory as the file has."""

from __future__ import annotations

import csv
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pandas as pd

from idaes_tnn.common.choices import listing
from idaes_tnn.tables import files
from idaes_tnn.tables.files import Row
from idaes_tnn.tables.layout import Layout, data_rows, find_layout
from idaes_tnn.tables.spelling import is_number, matches, tidy, without_mark

_SAMPLE = 300  # Rows that decide the separator and the header.
_BLOCK = 20_000  # Cells that are strings of their own at one time.


@dataclass(frozen=True)
class Grid:
    """A table's text."""

    layout: Layout
    header: list[str]
    rows: pd.Index  # each row's number in the file
    columns: list[list[str]]  # Each string is a block of cells, joined by NUL, which none holds.
    holes: list[int]  # numbers of empty rows between the rows of data
    separator: str | None  # None for a workbook

    def blocks(self, place: int) -> Iterator[list[str]]:
        """A column's cells, some rows at a time."""
        return (block.split("\0") for block in self.columns[place])


def read_grid(
    path: str,
    wanted: Sequence[str],
    sheet: str | None,
    names: Sequence[str] | None,
    encoding: str | None,
) -> Grid:
    """The table in a text file or workbook. ``wanted`` names help to find the header."""
    with files.opened(path) as stream:
        is_workbook = stream.read(4) == b"PK\x03\x04"
        stream.seek(0)
        if is_workbook:
            with files.sheets(stream, path) as sheets:
                return _grid(_chosen(sheets, path, wanted, sheet, names), path, wanted, names, None)
        if sheet is not None:
            raise ValueError(f"{path} is not an xlsx workbook, so it has no sheet {sheet!r}.")
        text = files.decoded(stream, path, encoding)
        lines = (line for line in files.lines_of(text, path) if line.strip("\t;,| \n"))
        top = list(islice(lines, _SAMPLE))
        separator = max("\t;,| ", key=lambda option: _fit(top, option, wanted, names))
        rows = files.split(files.lines_of(text, path), separator, path)
        try:
            return _grid(rows, path, wanted, names, separator)
        except csv.Error as error:
            raise ValueError(f"{error}. Check that its quotes are paired.") from None


def _grid(
    rows: Iterator[Row],
    path: str,
    wanted: Sequence[str],
    names: Sequence[str] | None,
    separator: str | None,
) -> Grid:
    top = list(islice(rows, _SAMPLE))
    sample = [row for row in top if row[1]]
    if (layout := find_layout(sample, wanted, names)) is None:
        raise ValueError(
            f"{path} holds no table: it needs a row of column names with rows of numbers below. "
            "If it has no header, or one of numbers, give names= (--names)."
        )
    header = [tidy(cell) for cell in layout.header]
    header[0] = header[0].removeprefix("#").strip() or header[0]
    holes: list[int] = []
    rows = chain(top[top.index(sample[layout.start]) :], rows)
    body = data_rows(rows, layout, path, separator == " ", holes)
    numbers = array("q")
    columns: list[list[str]] = [[] for _ in header]
    while block := list(islice(body, max(_BLOCK // len(header), 100))):
        numbers.extend(number for number, _ in block)
        for column, cells in zip(columns, zip(*(cells for _, cells in block))):
            column.append("\0".join(cells if separator else map(without_mark, cells)))
    index = pd.Index(np.frombuffer(numbers, np.int64), name="row", copy=False)
    if numbers and numbers[-1] - numbers[0] == len(numbers) - 1:
        index = pd.RangeIndex(numbers[0], numbers[-1] + 1, name="row")
    return Grid(layout, header if names is None else list(names), index, columns, holes, separator)


def _fit(
    lines: list[str], separator: str, wanted: Sequence[str], names: Sequence[str] | None
) -> tuple[float, ...]:
    """How well a separator explains the start of a file: the larger, the better."""
    rows: list[Row] = []
    with suppress(csv.Error):  # Reported if this separator wins.
        rows.extend(row for row in files.split(lines, separator, "") if row[1])
    if (layout := find_layout(rows, wanted, names)) is None:
        return ()
    width = len(layout.header)
    body = [cells for _, cells in rows[layout.start : layout.start + 20]]
    share = sum(len(cells) == width for cells in body) / len(body)
    numbers = sum(is_number(cell) for cells in body for cell in cells[:width])
    known = sum(bool(matches(name, layout.header)) for name in wanted[:5])
    # Spaces also split text into numbers, as in "run 1", so they must fit more exactly.
    return width > 1, share > 0.5, known, numbers * (share if separator == " " else 1)


def _chosen(
    sheets: dict[str, Iterator[Row]],
    path: str,
    wanted: Sequence[str],
    sheet: str | None,
    names: Sequence[str] | None,
) -> Iterator[Row]:
    """The rows of the named sheet, or else of the only one with a table of the wanted columns."""
    if sheet is not None:
        if not (found := matches(sheet, titles := list(sheets))):
            raise ValueError(f"{path} has no sheet {sheet!r}. It has {listing(titles)}.")
        return sheets[titles[found[0]]]
    tops = {title: list(islice(rows, _SAMPLE)) for title, rows in sheets.items()}
    known = {
        title: sum(bool(matches(name, layout.header)) for name in wanted)
        for title, top in tops.items()
        if (layout := find_layout(top, wanted, names))
    }
    best = [title for title, count in known.items() if count == max(known.values())]
    if len(best) > 1:
        raise ValueError(
            f"{path} has tables on the sheets {listing(best)}. Choose one with sheet= (--sheet)."
        )
    return chain(tops[best[0]], sheets[best[0]]) if best else iter(())
