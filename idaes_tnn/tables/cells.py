"""From a file to its table's text, column by column, in about as much memory as the file has."""

from __future__ import annotations

import io
import re
import warnings
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, dropwhile, islice, repeat, tee
from operator import itemgetter

import numpy as np
import pandas as pd

from idaes_tnn.common.choices import listing
from idaes_tnn.graph import Array
from idaes_tnn.tables import files
from idaes_tnn.tables.files import OWN, Record, Records
from idaes_tnn.tables.layout import Layout, Row, find_layout, is_comment, is_note
from idaes_tnn.tables.spelling import is_amount, is_number, matches, proven_mark

_SAMPLE = 300  # Rows that decide the separator and the header.
_BLOCK = 50_000  # Cells that are strings of their own at one time.
# pandas rounds correctly from 3.1 on, and before that only on request.
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
_EXACT = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


class Grid:
    """The text of the table in a file. ``wanted`` names help to find its header.

    Each of ``columns`` is a list of blocks: arrays where pandas found nothing but numbers with the
    column's decimal mark, and otherwise strings of many cells, with a NUL before each.
    """

    def __init__(
        self,
        path: str,
        wanted: Sequence[str],
        sheet: str | None,
        decimal: str | None,
        names: Sequence[str] | None,
        encoding: str | None,
    ) -> None:
        self.path, self.wanted, self.names, self.separator = path, wanted, names, OWN
        with files.opened(path) as stream:
            is_workbook = stream.read(4) == b"PK\x03\x04"
            stream.seek(0)
            if is_workbook:
                with files.sheets(stream, path) as sheets:
                    self._read(self._chosen(sheets, sheet), decimal)
            elif sheet is not None:
                raise ValueError(f"{path} is not an xlsx workbook, so it has no sheet {sheet!r}.")
            else:
                with files.decoded(stream, path, encoding) as text:
                    records = partial(files.text_records, text, path)
                    self.separator = max("\t;,| ", key=lambda s: self._fit(records(s), s))
                    self._read(records(self.separator), decimal)

    def _layout(self, records: Records, separator: str) -> tuple[Layout | None, list[Row]]:
        top = list(islice((record for record in records if record[1].strip(OWN)), _SAMPLE))
        rows = _rows(top, separator)
        return find_layout(rows, self.wanted, self.names), rows

    def _known(self, layout: Layout, most: int | None = None) -> int:
        return sum(bool(matches(name, layout.header)) for name in self.wanted[:most])

    def _fit(self, records: Records, separator: str) -> tuple[float, ...]:
        """How well a separator explains the start of a file: the larger, the better."""
        top: list[Record] = []
        with suppress(ValueError):  # Reported if this separator wins.
            top.extend(islice(filter(lambda record: record[1], records), _SAMPLE))
        layout, rows = self._layout(iter(top), separator)
        if layout is None:
            return ()
        width = len(layout.header)
        body = [cells for number, cells in rows if number >= layout.start][:20]
        share = sum(len(cells) == width for cells in body) / len(body)
        numbers = sum(is_number(cell) for cells in body for cell in cells[:width])
        # Spaces also split text into numbers, as in "run 1", so they must fit more exactly.
        fitting = numbers * (share if separator == " " else 1)
        return width > 1, share > 0.5, self._known(layout, 5), fitting

    def _chosen(self, sheets: dict[str, Records], sheet: str | None) -> Records:
        """The named sheet, or else the only one with a table of the wanted columns."""
        if sheet is not None:
            if not (found := matches(sheet, titles := list(sheets))):
                raise ValueError(f"{self.path} has no sheet {sheet!r}. It has {listing(titles)}.")
            return sheets[titles[found[0]]]
        known = {}
        for title in sheets:
            sheets[title], ahead = tee(sheets[title])
            if layout := self._layout(ahead, OWN)[0]:
                known[title] = self._known(layout)
        best = [title for title, count in known.items() if count == max(known.values())]
        if len(best) > 1:
            raise ValueError(
                f"{self.path} has tables on the sheets {listing(best)}. Choose one with sheet= "
                "(--sheet)."
            )
        return sheets[best[0]] if best else iter(())

    def _read(self, records: Records, decimal: str | None) -> None:
        records, ahead = tee(records)
        layout, top = self._layout(ahead, self.separator)
        del ahead  # It would hold on to every record that follows.
        if layout is None:
            raise ValueError(
                f"{self.path} holds no table: it needs a row of column names with rows of numbers "
                "below. If it has no header, or one of numbers, give names= (--names)."
            )
        self.layout, width = layout, len(layout.header)
        body = [cells + [""] * width for number, cells in top if number >= layout.start]
        shown = [proven_mark(["\0" + "\0".join(cells)]) for cells in islice(zip(*body), width)]
        self.marks = [decimal or mark for mark in shown]
        # pandas reads the columns that show the usual decimal mark. The others stay text for now.
        usual = max(".,", key=self.marks.count)
        typed = [j for j in range(width) if shown[j] and self.marks[j] == usual]
        self.columns: list[list[str | Array]] = [[] for _ in range(width)]
        self._skipped = {kind: array("i") for kind in ("", OWN, "heading")}
        numbers = array("i")
        for block in self._data(dropwhile(lambda record: record[0] < layout.start, records)):
            frame = _split(block, self.separator, width, typed, usual)
            self._check_width(block, frame.set_axis(range(len(block))))  # a row for each record
            numbers.extend(map(itemgetter(0), block))
            for column, (_, cells) in zip(self.columns, frame.items()):
                if cells.dtype.kind in "if":
                    column.append(cells.to_numpy(float, copy=True))
                else:
                    column.append("\0" + "\0".join(map(str, cells.tolist())))
        is_range = numbers and numbers[-1] - numbers[0] == len(numbers) - 1
        rows = range(numbers[0], numbers[-1] + 1) if is_range else np.array(numbers, np.int64)
        self.rows = pd.Index(rows, name="row")

    def holes(self) -> tuple[int, ...]:
        """The numbers of the empty rows that may stand for missing samples."""
        blank, empty, headings = (np.array(numbers) for numbers in self._skipped.values())
        if len(blank):  # They are spacing beside a repeated header, or if all rows have as many.
            gaps, count = self.rows.searchsorted(blank), len(self.rows)
            even = count > 2 and not np.ptp(np.bincount(gaps, minlength=count)[1:count])
            blank = blank[~(even | np.isin(gaps, [0, count, *self.rows.searchsorted(headings)]))]
        return (*empty.tolist(), *blank.tolist())

    def _data(self, records: Records) -> Iterator[list[Record]]:
        """The records less empty ones, comments, headings and closing notes, some at a time."""
        layout, width = self.layout, len(self.columns)
        ends = f"[{self.separator}{OWN}]|$"
        firsts = (re.escape(cells[0].replace('"', '""')) for cells in layout.headings)
        is_odd = re.compile(rf'{OWN}?$|[\s"]*(?:#|(?:{"|".join(firsts)})[\s"]*(?:{ends}))').match
        notes: list[Record] = []  # They close the table, unless data follow them.
        while block := list(islice(records, max(_BLOCK // width, 200))):
            odd = dict(compress(block, map(is_odd, map(itemgetter(1), block))))
            kinds = {number: line for number, line in odd.items() if line in ("", OWN)}
            for number, cells in _rows(
                [r for r in odd.items() if r[0] not in kinds], self.separator
            ):
                if cells in layout.headings:
                    kinds[number] = "heading"
                elif is_comment(cells, width):
                    struck = len(cells) == width and 2 * sum(map(is_amount, cells[1:])) >= width - 1
                    kinds[number] = OWN if struck else "comment"
                    if struck:
                        warnings.warn(
                            f"{self.path}, row {number}: left out as a comment.", stacklevel=2
                        )
            for number, kind in kinds.items():
                self._skipped.get(kind, array("i")).append(number)
            block = [record for record in block if record[0] not in kinds] if kinds else block
            end = len(block)
            if end and is_note(_rows(block[-1:], self.separator)[0], layout):
                rows = reversed(_rows(block, self.separator))
                end = len(list(dropwhile(lambda row: is_note(row, layout), rows)))
            if end:
                yield notes + block[:end]
                notes = []
            notes += block[end:]
        for remark in layout.remarks(_rows(notes, self.separator)):
            warnings.warn(f"{self.path}, {remark}", stacklevel=6)

    def _check_width(self, block: list[Record], frame: pd.DataFrame) -> None:
        """Refuse a row with too many cells, or with too few where spaces separate them."""
        width = len(self.columns)
        faulty = frame[width - 1].eq("") & (self.separator == " ")
        for place in frame.columns[width:]:
            faulty |= frame[place].str.strip().ne("")
        for number, cells in _rows(
            [block[faulty.argmax()]] if faulty.any() else [], self.separator
        ):
            raise ValueError(
                f"{self.path}, row {number}: {len(cells)} cells under {width} column names "
                f"({listing(self.layout.header, 4)}). Give each column a name and each row one "
                "cell a column; quote any cell that holds the separator. For a file with no "
                "header, give names= (--names)."
            )


def _split(
    records: list[Record],
    separator: str,
    width: int = 1,
    typed: Sequence[int] = (),
    mark: str = ".",
) -> pd.DataFrame:
    """A row for each record, in ``width`` columns or more. Only ``typed`` ones may hold numbers."""
    separator, lines = separator.replace(" ", OWN), list(map(itemgetter(1), records))
    counts = list(map(str.count, lines, repeat(separator)))
    if (most := max(width - 1, *counts)) > min(counts):
        # pandas's tokenizer can overflow when it fills many short rows itself.
        lines = [line + separator * (most - count) for line, count in zip(lines, counts)]
    return pd.read_csv(
        io.BytesIO("\n".join(lines).encode()),
        sep=separator,
        names=range(most + 1),
        dtype=dict.fromkeys(set(range(most + 1)) - set(typed), object) if typed else object,
        decimal=mark,
        na_filter=False,
        skipinitialspace=True,
        low_memory=False,
        **_EXACT,
    )


def _rows(records: list[Record], separator: str) -> list[Row]:
    """The records' stripped cells, with no empty ones at the end."""
    cells = _split(records, separator).to_numpy() if records else []
    lines = ("\0".join(map(str.strip, row)).rstrip("\0") for row in cells)
    return [(number, line.split("\0")) for (number, _), line in zip(records, lines, strict=True)]
