"""From a file's bytes to records: the text of each row, with its number in the file."""

from __future__ import annotations

import datetime
import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TextIO

import charset_normalizer

from idaes_tnn.tables.spelling import STORED_MARK, is_number, narrowed

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet.worksheet import Worksheet

Record = tuple[int, str]  # A blank line's text is empty, and that of a row of empty cells is OWN.
Records = Iterator[Record]
OWN = "\x1f"  # separates the cells of a sheet's row, and those that spaces separated
MAX_BYTES = 2**30  # of a file, and of what a workbook unpacks to
MAX_CELLS = 10**8  # of a sheet, in which a few bytes can stand for a row of 16,384 empty cells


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


@contextmanager
def decoded(stream: BinaryIO, path: str, encoding: str | None) -> Iterator[TextIO]:
    """The stream as text, in the stated encoding or else in the one that is detected."""
    if encoding is None:
        sample = _sample(stream)
        # The library ranks by likeness to prose, which says nothing of a table. Shown one
        # character, it takes the first of the choices that decodes the whole sample.
        choices = [json.detect_encoding(sample).removesuffix("-sig"), "cp1252", "latin_1"]
        encoding = charset_normalizer.from_bytes(
            sample,
            steps=1,
            chunk_size=1,
            threshold=99,
            cp_isolation=choices,
            preemptive_behaviour=False,
        )[0].encoding
    try:
        text = io.TextIOWrapper(stream, encoding)
    except LookupError:
        raise ValueError(f"{encoding!r} is not an encoding of text, such as 'utf-8'.") from None
    try:
        yield text
    except UnicodeError:
        raise ValueError(
            f"{path} is not all in the encoding {encoding!r}. Give encoding= (--encoding)."
        ) from None


def _sample(stream: BinaryIO) -> bytes:
    """The first block and a megabyte of those that are not ASCII, to keep memory small."""
    blocks = [stream.read(2**16)]
    while (len(blocks) < 16 or blocks[-1][-1] > 127) and (block := stream.read(2**16)):
        blocks += [] if block.isascii() else [block]
    return b"".join(blocks)


def text_records(text: TextIO, path: str, separator: str) -> Records:
    """A text file's records from its start. A quoted cell may run over several lines."""
    text.seek(0)
    # Whole cells, and then one whose quote stays open.
    quoted, plain = '"[^"]*(?:""[^"]*)*', f"[^{separator}]*"
    is_open = re.compile(rf'(?: *(?:{quoted}"(?!")|(?![ "])){plain}[{separator}])* *{quoted}\Z')
    is_empty, lines = re.compile(rf'(?:[\s{separator}]|" *"(?!"))*').fullmatch, enumerate(text, 1)
    for number, line in lines:
        while '"' in line and separator != " " and is_open.match(line):
            more = next(lines, (0, '"'))[1]  # The file's end closes the quote.
            parts = more.partition('"')[0].split(separator)
            is_data = 2 * sum(is_number(part.strip()) for part in parts) >= len(parts) > 1
            if is_data or len(line) > 2**17:
                raise ValueError(
                    f"{path}, row {number}: a quoted cell swallows the rows below. Check that its "
                    "quotes are paired."
                )
            line += more
        if "\0" in (line := line.rstrip("\x1a\0").removesuffix("\n")):
            raise ValueError(
                f"{path} is neither text nor an xlsx workbook. Save it as CSV or xlsx, or name its "
                "encoding with encoding= (--encoding)."
            )
        if not line.isascii():
            line = narrowed(line.removeprefix("\ufeff"))
        if not line[:1].isalnum() and is_empty(line):
            line = OWN if separator in line.strip(" ") else ""
        elif separator == " ":  # A unit in brackets belongs to the name before it.
            line = re.sub(r"^(#) +|^\s*#\s+", r"\1", line) if "#" in line else line
            line = OWN.join(re.findall(r'"[^"]*"|[^\s"]\S*(?: [(\[][^)\]]*[)\]])?', line))
        yield number, line


@contextmanager
def _workbook_faults(path: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise ValueError(
            f"{path} is not a readable xlsx workbook ({error}). Save it as CSV or xlsx."
        ) from None


@contextmanager
def sheets(stream: BinaryIO, path: str) -> Iterator[dict[str, Records]]:
    """The records of each sheet of a workbook, by title."""
    import openpyxl

    with _workbook_faults(path):  # zipfile unpacks no more than the size that is declared.
        size = sum(part.file_size for part in zipfile.ZipFile(stream).infolist())
    _check_size(size, f"{path} unpacks to")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # on styles, which hold no data
        with _workbook_faults(path):
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        yield {page.title: _sheet_records(page, path) for page in book.worksheets}


def _sheet_records(page: Worksheet, path: str) -> Records:
    page.reset_dimensions()  # Some programs record a wrong size.
    count = 0
    with _workbook_faults(path):
        for number, row in enumerate(page.rows, 1):
            if (count := count + len(row)) > MAX_CELLS or number > 2**20:
                raise ValueError(f"a sheet is past {2**20:,} rows or {MAX_CELLS:,} cells")
            yield number, OWN.join("" if c.value is None else _text(c) for c in row).rstrip(OWN)


def _text(cell: ReadOnlyCell) -> str:
    """What the sheet's CSV would hold, with no digit lost."""
    value = cell.value
    shown = re.sub(r'"[^"]*"|[\\_*].|\[[^]]*\]', "", cell.number_format or "")  # less literals
    if isinstance(value, (int, float)):
        text = repr(value + 0)  # A Boolean becomes 0 or 1.
        return (f"{Decimal(text).scaleb(2):f}%" if "%" in shown else text).replace(".", STORED_MARK)
    if isinstance(value, datetime.datetime) and value.year <= 1904 and "d" not in shown.lower():
        # Under a clock's format, a time past 24 hours comes as a date just after the epoch.
        value -= datetime.datetime(*((1904, 1, 1) if value.year == 1904 else (1899, 12, 31)))
    text = narrowed(str(value).strip()).replace('"', '""')
    return text and f'"{text}"'
