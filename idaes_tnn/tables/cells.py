"""From a file's bytes to a header and rows of cells, each row with its number in the file."""

from __future__ import annotations

import codecs
import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from idaes_tnn.labels import listing
from idaes_tnn.tables.spelling import MISSING, is_number, matches, narrowed, tidy

Row = tuple[int, list[str]]

_SAMPLE = 300  # Rows that decide the separator and the header.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-%1]?|.*[/°].*|deg ?[CF]|[KCFsmhgW]|sec|min|hr|bar[ag]?|[kM]?Pa|psi[ag]?|atm"
    r"|k?mol|kg|[kM]W|[cm]m|ppm"
)
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)


class StoredNumber(str):
    """A number that a workbook holds as a number, so that its decimal mark is not in doubt."""


@dataclass(frozen=True)
class Grid:
    """A table's text. Every row is as wide as the header."""

    header: list[str]
    rows: list[Row]
    separator: str | None  # None for a workbook


def read_grid(data: bytes, source: str, wanted: Sequence[str], sheet: str | None) -> Grid:
    """The table in a text file or workbook. ``wanted`` names help to find the header."""
    separator = None
    if data.startswith(b"PK\x03\x04"):
        rows = _sheet_rows(data, source, wanted, sheet)
    elif sheet is not None:
        raise ValueError(f"{source} is not an xlsx workbook, so it has no sheet {sheet!r}.")
    else:
        text = _decoded(data, source)
        separator = max("\t;,| ", key=lambda option: _fit(text, option, wanted))
        try:
            rows = list(_split(text, separator))
        except csv.Error as error:
            raise ValueError(f"{source}, {error}. Check that its quotes are paired.") from None
    if (found := _find_header(rows, wanted)) is None:
        raise ValueError(
            f"{source} holds no table: it needs a row of column names with rows of numbers below."
        )
    header = [tidy(cell) for cell in rows[found[0]][1]]
    header[0] = header[0].removeprefix("#").strip() or header[0]
    body = _body(rows[found[1] :], rows[found[0]][1], source, separator)
    return Grid(header, body, separator)


def _decoded(data: bytes, source: str) -> str:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig":  # UTF-16 without a mark has a zero in every other byte.
        for name, half in (("utf-16-le", data[1:400:2]), ("utf-16-be", data[:400:2])):
            if half.count(0) > 0.8 * len(half):
                encoding = name
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    text = text.rstrip("\x1a\0")
    if "\0" in text:
        raise ValueError(f"{source} is neither text nor an xlsx workbook. Save it as CSV or xlsx.")
    return narrowed(text)


def _split(text: str, separator: str) -> Iterator[Row]:
    """The rows that hold anything, with stripped cells and no empty ones at the end."""
    lines = io.StringIO(text, newline=None)
    if separator == " ":
        for number, line in enumerate(lines, 1):
            # A unit in brackets belongs to the name before it.
            words = re.findall(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?', line)
            if words := [word.strip('"') for word in words[words[:1] == ["#"] :]]:
                yield number, ["#" + words[0], *words[1:]] if line[:2] == "# " else words
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for raw in reader:
            if reader.line_num > number and any(_swallows(cell, separator) for cell in raw):
                raise csv.Error("a quoted cell swallows the rows below")
            if cells := _trimmed([cell.strip() for cell in raw]):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"row {number}: {error}") from None


def _swallows(cell: str, separator: str) -> bool:
    """Whether a cell's later lines look like rows of data."""
    later = [line.split(separator) for line in cell.split("\n")[1:] if separator in line]
    return any(2 * sum(is_number(part.strip()) for part in parts) >= len(parts) for parts in later)


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _fit(text: str, separator: str, wanted: Sequence[str]) -> tuple[float, ...]:
    """How well a separator explains the start of a file: the larger, the better."""
    rows: list[Row] = []
    try:
        for row in islice(_split(text[:500_000], separator), _SAMPLE):
            rows.append(row)
    except csv.Error:
        pass  # Reported if this separator wins.
    if (found := _find_header(rows[:_SAMPLE], wanted)) is None:
        return ()
    width = len(rows[found[0]][1])
    body = [cells for _, cells in rows[found[1] : found[1] + 20]]
    share = sum(len(cells) == width for cells in body) / len(body)
    return width > 1, share > 0.5, sum(is_number(cell) for cells in body for cell in cells[:width])


def _find_header(rows: Sequence[Row], wanted: Sequence[str]) -> tuple[int, int] | None:
    """The places in ``rows`` of the header and of the first row of data."""
    sample = [cells for _, cells in rows[:_SAMPLE]]
    numeric = [any(map(is_number, cells)) for cells in sample]
    filled = [sum(map(bool, cells)) for cells in sample]
    widths = Counter(count for count, number in zip(filled[::-1], numeric[::-1]) if number)
    if not widths:
        return None
    width = widths.most_common(1)[0][0]
    names: list[int] = []
    for place, cells in enumerate(sample):
        if not numeric[place]:
            if 2 * filled[place] > width - (width == 2) and not _is_ruled(cells):
                names.append(place)
        elif names and filled[place] >= width:
            break
    else:
        return None

    def merit(at: int) -> tuple[int, bool, bool, bool, int]:
        known = sum(bool(matches(name, sample[at])) for name in wanted[:5])
        units = at - 1 in names and all(_UNIT.fullmatch(cell) for cell in sample[at])
        distinct = len(set(filter(None, sample[at]))) == filled[at]
        return known, not units, filled[at] >= width - 1, distinct, at

    header = max(names, key=merit)
    # A first row of data that holds only gaps or text must be reported, not skipped.
    below = range(header + 1, place + 1)
    return header, next(at for at in below if numeric[at] or not _is_subheading(sample[at]))


def _is_ruled(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[-=:+_ ]*", cell) for cell in cells)


def _is_subheading(cells: list[str]) -> bool:
    """Whether a row under the header is a ruled line or gives units."""
    units = (cell for cell in cells if cell.lower() not in MISSING and cell[:1] != "#")
    return _is_ruled(cells) or any(map(_UNIT.fullmatch, units))


def _body(rows: list[Row], header: list[str], source: str, separator: str | None) -> list[Row]:
    """The rows of data, without comments, repeated headers, closing notes and totals."""
    width = len(header)
    rows = [
        (number, cells)
        for number, cells in rows
        if cells != header
        and not (cells[0][:1] == "#" and (len(cells) < width or not cells[0][1:2].isalnum()))
    ]
    while len(rows) > 1:
        number, cells = rows[-1]
        if _SUMMARY.fullmatch(next(filter(None, cells))):
            warnings.warn(f"{source}, row {number}: left out as a summary row.", stacklevel=2)
        elif (
            any(is_number(cell) or cell.lower() in MISSING for cell in filter(None, cells))
            or sum(map(bool, cells)) == width
        ):
            break
        rows.pop()
    for number, cells in rows:
        if len(cells) > width or (separator == " " and len(cells) < width):
            raise ValueError(
                f"{source}, row {number}: {len(cells)} cells under {width} column names "
                f"({listing(header, 4)}). Give each column a name and each row one cell a column; "
                "quote any cell that holds the separator."
            )
        cells += [""] * (width - len(cells))
    return rows


def _sheet_rows(data: bytes, source: str, wanted: Sequence[str], sheet: str | None) -> list[Row]:
    """The rows of the named sheet, or else of the only one with a table of the wanted columns."""
    import openpyxl

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Remarks on styles and extensions, which hold no data.
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheets = {}
            for page in book.worksheets:
                page.reset_dimensions()  # Some programs record a wrong size.
                rows = (_trimmed([_text(cell) for cell in row]) for row in page.values)
                sheets[page.title] = [(n, cells) for n, cells in enumerate(rows, 1) if cells]
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise ValueError(
            f"{source} is not a readable xlsx workbook ({error}). Save it as CSV or xlsx."
        ) from None
    titles = list(sheets)
    if sheet is not None:
        if not (found := matches(sheet, titles)):
            raise ValueError(f"{source} has no sheet {sheet!r}. It has {listing(titles)}.")
        return sheets[titles[found[0]]]
    known = {
        title: sum(bool(matches(name, rows[at[0]][1])) for name in wanted)
        for title, rows in sheets.items()
        if (at := _find_header(rows, wanted))
    }
    best = [title for title, count in known.items() if count == max(known.values())]
    if len(best) > 1:
        raise ValueError(
            f"{source} has tables on the sheets {listing(best)}. Choose one with sheet= (--sheet)."
        )
    return sheets[best[0]] if best else []


def _text(value: object) -> str:
    if isinstance(value, (int, float)):
        return StoredNumber(value + 0)  # A Boolean becomes 0 or 1.
    return "" if value is None else narrowed(str(value).strip())
