"""From a file's bytes to rows of cells, one at a time, each row with its number in the file."""

from __future__ import annotations

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TextIO

import charset_normalizer

from idaes_tnn.tables.spelling import StoredNumber, is_number, narrowed

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

# Cells are stripped, with no empty ones at the end. A blank line gives no row at all, whereas
# the first of some rows of empty cells gives an empty list.
Row = tuple[int, list[str]]

MAX_BYTES = 2**30  # of a file, and of what a workbook unpacks to
MAX_CELLS = 10**8  # of a sheet, in which a few bytes can stand for a row of 16,384 empty cells
_SHEET_ROWS = 2**20  # the format's own limit
_ENCODINGS = ["utf_8", "cp1252", "latin_1", "utf_16", "utf_32", "utf_16_le", "utf_16_be"]


@contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    """A file within the size limit, as a stream that can be read more than once."""
    with Path(path).expanduser().open("rb") as file:
        stream = file if Path(path).expanduser().is_file() else io.BytesIO(file.read(MAX_BYTES + 1))
        _check_size(stream.seek(0, io.SEEK_END), f"{path} holds")
        stream.seek(0)
        yield stream


def _check_size(size: int, subject: str) -> None:
    if size > MAX_BYTES:
        raise ValueError(
            f"{subject} more than the limit of {MAX_BYTES / 2**30:g} GiB. Save just the columns "
            "and rows that you need, or read it yourself and pass a DataFrame."
        )


def decoded(stream: BinaryIO, source: str, encoding: str | None) -> TextIO:
    """The stream as text, in the stated encoding or else in the one that is detected."""
    if encoding is None:
        matches = charset_normalizer.from_bytes(
            _excerpt(stream), cp_isolation=_ENCODINGS, threshold=3, preemptive_behaviour=False
        )
        # The library ranks by likeness to prose, which says little of a table: our order decides.
        if not (fitting := [name for match in matches for name in match.could_be_from_charset]):
            raise _not_text(source)
        encoding = min(fitting, key=lambda name: min(_ENCODINGS.index(name), 3))
    try:
        return io.TextIOWrapper(stream, encoding)
    except LookupError:
        raise ValueError(
            f"{encoding!r} is not an encoding of text. Give one such as 'utf-8', 'cp1251' or 'gbk'."
        ) from None


def _excerpt(stream: BinaryIO) -> bytes:
    """The first block and a megabyte of those that are not ASCII, to keep memory small."""
    blocks = [stream.read(2**16)]
    while (len(blocks) < 16 or blocks[-1][-1] > 127) and (block := stream.read(2**16)):
        blocks += [] if block.isascii() else [block]
    return b"".join(blocks)


def _not_text(source: str) -> ValueError:
    return ValueError(
        f"{source} is neither text nor an xlsx workbook. Save it as CSV or xlsx, or name its "
        "encoding with encoding= (--encoding)."
    )


def lines_of(text: TextIO, source: str) -> Iterator[str]:
    """The lines from the start, whatever ends them."""
    text.seek(0)
    try:
        for line in text:
            if "\0" in (line := line.rstrip("\x1a\0")):
                raise _not_text(source)
            yield line if line.isascii() else narrowed(line.removeprefix("\ufeff"))
    except UnicodeError:
        raise ValueError(
            f"{source} is not all in the encoding {text.encoding!r}. Name its own with encoding= "
            "(--encoding), or save it as UTF-8."
        ) from None


def split(lines: Iterable[str], separator: str, source: str) -> Iterator[Row]:
    """The rows of a text file."""
    if separator == " ":
        for number, line in enumerate(lines, 1):
            # A unit in brackets belongs to the name before it.
            words = re.findall(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?', line)
            if words := [word.strip('"') for word in words[words[:1] == ["#"] :]]:
                yield number, ["#" + words[0], *words[1:]] if line[:2] == "# " else words
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    number, filled = 1, True
    try:
        for raw in reader:
            if reader.line_num > number and any(_swallows(cell, separator) for cell in raw):
                raise csv.Error("a quoted cell swallows the rows below")
            if (cells := _trimmed(list(map(str.strip, raw)))) or (len(raw) > 1 and filled):
                filled = bool(cells)
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"{source}, row {number}: {error}") from None


def _swallows(cell: str, separator: str) -> bool:
    """Whether a cell's later lines look like rows of data."""
    later = [line.split(separator) for line in cell.split("\n")[1:] if separator in line]
    return any(2 * sum(is_number(part.strip()) for part in parts) >= len(parts) for parts in later)


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


@contextmanager
def _workbook_faults(source: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise ValueError(
            f"{source} is not a readable xlsx workbook ({error}). Save it as CSV or xlsx."
        ) from None


@contextmanager
def sheets(stream: BinaryIO, source: str) -> Iterator[dict[str, Iterator[Row]]]:
    """The rows of each sheet of a workbook, by title."""
    import openpyxl

    with _workbook_faults(source):  # zipfile unpacks no more than the size that is declared.
        size = sum(part.file_size for part in zipfile.ZipFile(stream).infolist())
    _check_size(size, f"{source} unpacks to")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # on styles, which hold no data
        with _workbook_faults(source):
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        yield {page.title: _sheet_rows(page, source) for page in book.worksheets}


def _sheet_rows(page: ReadOnlyWorksheet, source: str) -> Iterator[Row]:
    page.reset_dimensions()  # Some programs record a wrong size.
    count = 0
    with _workbook_faults(source):
        for number, row in enumerate(page.rows, 1):
            if (count := count + len(row)) > MAX_CELLS or number > _SHEET_ROWS:
                raise ValueError(
                    f"a sheet is past the limit of {_SHEET_ROWS:,} rows or {MAX_CELLS:,} cells"
                )
            if cells := _trimmed(["" if c.value is None else _text(c) for c in row]):
                yield number, cells


def _text(cell: ReadOnlyCell) -> str:
    """What the sheet's CSV would hold, with no digit lost."""
    value = cell.value
    shown = re.sub(r'"[^"]*"|[\\_*].|\[[^]]*\]', "", cell.number_format or "")  # less literals
    if isinstance(value, (int, float)):
        if "%" in shown:
            return StoredNumber(f"{Decimal(repr(value + 0)).scaleb(2):f}%")
        return StoredNumber(value + 0)  # A Boolean becomes 0 or 1.
    if isinstance(value, datetime.datetime) and value.year <= 1904 and "d" not in shown.lower():
        # Under a clock's format, a time past 24 hours comes as a date just after the epoch.
        value -= datetime.datetime(*((1904, 1, 1) if value.year == 1904 else (1899, 12, 31)))
    return narrowed(str(value).strip())
