"""Which rows of a file name the columns, which hold data, and which are remarks."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from idaes_tnn.common.choices import listing
from idaes_tnn.tables.spelling import MISSING, is_amount, is_number, matches

Row = tuple[int, list[str]]  # its number in the file, and its cells
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-%1]?|.*[/°].*|deg\.? ?[CF]|[KCFsmhgW]|sec|min|hr|bar[ag]?|[kM]?Pa|psi[ag]?|atm"
    r"|k?mol|kg|[kM]W|[cmnµ]m|pp[mb]|rpm|gpm|m?[AV]|Hz|(mol|wt|vol) ?%"
    r"|(?i:[hmsdy]{1,4}([-:. ][hmsdy]{2,4})+)"
)
# What historians and spreadsheets write in place of a reading.
_STATUS = re.compile(
    r"#(#+|[\w/]+[!?])|\(null\)|\[-\d+\].*|[no]/[cs]|i/o\b.*|bad\b.*"
    r"|no (good )?(data|sample|result).*"
    r"|.*\b(timeout|timed out|fail(ed)?|offline)|shutdown|intf shut|scan off|pt created|configure"
    r"|not connect(ed)?|out of serv(ice)?|(over|under) ?range|invalid( data)?|a/d error",
    re.IGNORECASE,
)
_STAMP = re.compile(
    r"(?i:(mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*,? ){0,2}"
    r"\d([\w ,./-]*\d:\d\d.*|:\d\d.*|\d*[-/. ]\w+[-/. ]\d{2,4}|\d?, \d{4})"
)


@dataclass(frozen=True)
class Layout:
    """The top of a table."""

    header: list[str]
    subheadings: list[Row]  # descriptions, units and ruled lines under the header
    start: int  # the number of the first row of data
    model: list[str]  # a full row of data
    replaced: int | None = None  # the number of a row of text that the caller's names replace

    @cached_property
    def headings(self) -> list[list[str]]:
        """The rows that may be repeated further down, and are no data there."""
        below = [cells for _, cells in self.subheadings if not _is_ruled(cells)]
        return below if all(map(is_amount, self.header)) else [self.header, *below]

    def remarks(self, notes: list[Row]) -> Iterator[str]:
        """The rows that are left out although they might be data. ``notes`` close the table."""
        if self.replaced:
            yield f"row {self.replaced}: left out as a header, in favour of the names given."
        units = (cell for _, cells in self.subheadings for cell in cells if cell.strip("-"))
        # A slash between words may also be a status that we do not know.
        if not any(_UNIT.fullmatch(c) and not re.search(r"[A-Z][a-z]{3}", c) for c in units):
            for number, cells in self.subheadings:
                if not _is_ruled(cells):
                    yield f"row {number}: left out as units or a description ({listing(cells, 2)})."
        for number, cells in notes:
            worded = not any(_is_reading(above) for cell, above in zip(cells, self.model) if cell)
            if worded or _is_total(cells):
                yield f"row {number}: left out as a total or a closing note."


def find_layout(
    rows: Sequence[Row], wanted: Sequence[str], names: Sequence[str] | None
) -> Layout | None:
    """The layout of a file's first rows, none of them empty. ``wanted`` names help to find it."""
    sample = [cells for _, cells in rows]
    numeric = [any(map(is_amount, cells)) for cells in sample]
    filled = [sum(map(bool, cells)) for cells in sample]
    widths = Counter(count for count, number in zip(filled[::-1], numeric[::-1]) if number)
    if not widths:
        return None
    if names is not None:
        return _headless(rows, list(names))
    width = widths.most_common(1)[0][0]
    wide = [at for at, count in enumerate(filled) if 2 * count > width - (width == 2)]
    worded = [at for at in wide if not numeric[at] and not _is_ruled(sample[at])]
    full = [at for at in wide if numeric[at] and filled[at] >= width]

    def known(at: int) -> int:
        return sum(bool(matches(name, sample[at])) for name in wanted[:5])

    def is_units(at: int) -> bool:
        return at - 1 in worded and all(_UNIT.fullmatch(cell) for cell in sample[at])

    highest = next((at for at in worded[:20] if known(at)), min(worded, default=len(sample)))
    first = next((at for at in full if at > highest), 0)
    above = [at for at in worded if at < first]
    while len(above) > 1 and _is_record(sample[above[-1]], sample[first]):
        above.pop()

    def describes(at: int) -> bool:
        """Whether a row is in words what the row above is in tags, such as TI101."""
        tags, cells = sample[at - 1], sample[at]
        if at - 1 not in above or is_units(at - 1):
            return at - 1 in above and _is_description(cells)
        if any(" " in tag for tag in tags) or not len(set(tags)) == filled[at - 1] >= filled[at]:
            return False
        numbered = bool(re.search(r"[A-Za-z].*\d", tags[-1]))
        return _is_description(cells) + is_units(at + 1) + numbered >= 2

    def merit(at: int) -> tuple[int, bool, bool, bool, bool, int]:
        distinct = len(set(filter(None, sample[at]))) == filled[at]
        return known(at), not is_units(at), filled[at] >= width - 1, distinct, not describes(at), at

    header = max(above, key=merit, default=None)
    # Numbers name the columns only in the topmost row of numbers, and only with some evidence.
    top = next((at for at in wide if numeric[at] and len(sample[at]) >= width), len(sample))
    if below := [sample[at] for at in full if at > top][:5]:
        unnamed = header is None or len(sample[header]) != len(sample[top])
        unnamed = unnamed or (header == top + 1 and all(map(_UNIT.fullmatch, sample[top + 1])))
        labelled = any(
            (cell and not _is_value(cell) and all(map(_is_reading, column)))
            or (cell.endswith("%") and all(map(is_number, column)))
            for cell, *column in zip(sample[top], *below)
        )
        beaten = 0 if header is None else known(header)
        if known(top) > beaten or (unnamed and labelled and not beaten and _may_name(sample, top)):
            header, first = top, next(at for at in full if at > top)
    if header is None:
        return None
    # A first row of data that holds only gaps or text must be reported, not skipped.
    start = header + 1
    while not numeric[start] and not _is_record(cells := sample[start], sample[first]):
        units_follow = not numeric[start + 1] and _is_units(sample[start + 1])
        if not (_is_units(cells) or _is_description(cells) or (units_follow and _differ(cells))):
            break
        start += 1
    return Layout(sample[header], list(rows[header + 1 : start]), rows[start][0], sample[first])


def _may_name(sample: list[list[str]], top: int) -> bool:
    """Whether a row with numbers is neither a line of settings nor data under a faulty header."""
    after = sample[top + 1]
    titled = top > 0 and len(sample[top - 1]) > 1 and not any(" " in c for c in sample[top - 1])
    return not titled and _differ(sample[top]) and (any(map(is_amount, after)) or _is_units(after))


def _headless(rows: Sequence[Row], names: list[str]) -> Layout | None:
    """Data start at the first row that is half values, or has a value and a cell for each name."""

    def is_data(cells: list[str]) -> bool:
        values = [_is_value(cell) for cell in cells if cell]
        fits = len(cells) == len(names)
        return any(values) and cells != names and (fits or 2 * sum(values) > len(values))

    if (start := next((at for at, row in enumerate(rows) if is_data(row[1])), None)) is None:
        return None
    headers = [(n, cells) for n, cells in rows[:start] if len(cells) == len(names)]
    return Layout(names, [], *rows[start], next((n for n, row in headers if row != names), None))


def _is_stamp(cell: str) -> bool:
    return bool(_STAMP.fullmatch(cell)) and not is_number(cell)


def _is_reading(cell: str) -> bool:
    return is_amount(cell) or _is_stamp(cell)


def _is_value(cell: str) -> bool:
    """Whether a cell is one that only a row of data holds."""
    return _is_reading(cell) or bool(_STATUS.fullmatch(cell)) or cell.lower() in MISSING


def _is_record(cells: list[str], model: list[str]) -> bool:
    """Whether a row without numbers is a sample, as ``model`` is, whose readings have failed."""
    if any(_is_stamp(cell) and _is_stamp(other) for cell, other in zip(cells, model)):
        return True
    readings = [cell for cell, other in zip(cells, model) if is_amount(other) and cell]
    return 2 * len(list(filter(_STATUS.fullmatch, readings))) >= len(readings) > 0


def _is_ruled(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[-=:+_ ]*", cell) for cell in cells)


def _is_units(cells: list[str]) -> bool:
    """Whether a row gives units, or is a ruled line."""
    return _is_ruled(cells) or any(_UNIT.fullmatch(c) and not _is_value(c) for c in cells)


def _differ(cells: list[str]) -> bool:
    given = list(filter(None, cells))
    return len(set(given)) == len(given) and not any(map(_STATUS.fullmatch, given))


def _is_description(cells: list[str]) -> bool:
    phrases = sum(" " in cell for cell in cells)
    return len(cells) > 1 and _differ(cells) and 2 * phrases >= sum(map(bool, cells))


def is_comment(cells: list[str], width: int) -> bool:
    """Whether a row starts with a ``#`` that is not part of a value, as in ``#3`` and ``#N/A``."""
    marked = cells[0][:1] == "#" and not _is_value(cells[0])
    return marked and (len(cells) < width or not cells[0][1:2].isalnum())


def _is_total(cells: list[str]) -> bool:
    first = next(filter(None, cells), "").lower()
    return bool(re.fullmatch(r"((grand |sub)?totals?|sum|mean|average):?", first))


def is_note(row: Row, layout: Layout) -> bool:
    """Whether a row would be a total or a remark, if it came last."""
    number, cells = row
    pairs = zip(cells, layout.model + [""] * len(cells))
    valued = any(_is_value(a) and (not _is_stamp(a) or _is_stamp(b)) for a, b in pairs if a)
    full = len(cells) == len(layout.header) and all(cells)
    return number > layout.start and (_is_total(cells) or not (valued or full))
