"""Which rows of a file name the columns, which hold data, and which are remarks."""

from __future__ import annotations

import re
import warnings
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from idaes_tnn.common.choices import listing
from idaes_tnn.tables.files import Row
from idaes_tnn.tables.spelling import MISSING, is_number, is_stamp, is_status, matches

_UNIT = re.compile(
    r"[(\[].*[)\]]|[-%1]?|.*[/°].*|deg\.? ?[CF]|[KCFsmhgW]|sec|min|hr|bar[ag]?|[kM]?Pa|psi[ag]?|atm"
    r"|k?mol|kg|[kM]W|[cmnµ]m|pp[mb]|rpm|gpm|m?[AV]|Hz|(mol|wt|vol) ?%"
    r"|(?i:[hmsdy]{1,4}([-:. ][hmsdy]{2,4})+)"
)
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """The top of a table."""

    header: list[str]
    subheadings: list[Row]  # descriptions, units and ruled lines under the header
    start: int  # the place of the first row of data among the rows
    replaced: int | None = None  # the number of a row of text that the caller's names replace

    def remarks(self) -> Iterator[str]:
        """The rows that are left out although they might be data."""
        if self.replaced:
            yield f"row {self.replaced}: left out as a header, in favour of the names given."
        units = (cell for _, cells in self.subheadings for cell in cells if cell.strip("-"))
        # A slash between words may also be a status that we do not know.
        if not any(_UNIT.fullmatch(c) and not re.search(r"[A-Z][a-z]{3}", c) for c in units):
            for number, cells in self.subheadings:
                if not _is_ruled(cells):
                    yield f"row {number}: left out as units or a description ({listing(cells, 2)})."


def find_layout(
    rows: Sequence[Row], wanted: Sequence[str], names: Sequence[str] | None
) -> Layout | None:
    """The layout of a file's first rows, none of them empty. ``wanted`` names help to find it."""
    sample = [cells for _, cells in rows]
    numeric = [any(map(_is_amount, cells)) for cells in sample]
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
    return Layout(sample[header], list(rows[header + 1 : start]), start)


def _may_name(sample: list[list[str]], top: int) -> bool:
    """Whether a row with numbers is neither a line of settings nor data under a faulty header."""
    after = sample[top + 1]
    titled = top > 0 and len(sample[top - 1]) > 1 and not any(" " in c for c in sample[top - 1])
    return not titled and _differ(sample[top]) and (any(map(_is_amount, after)) or _is_units(after))


def _headless(rows: Sequence[Row], names: list[str]) -> Layout | None:
    """Data start at the first row that is half values, or has a value and a cell for each name."""

    def is_data(cells: list[str]) -> bool:
        values = [_is_value(cell) for cell in cells if cell]
        fits = len(cells) == len(names)
        return any(values) and cells != names and (fits or 2 * sum(values) > len(values))

    if (start := next((at for at, row in enumerate(rows) if is_data(row[1])), None)) is None:
        return None
    headers = [(n, cells) for n, cells in rows[:start] if len(cells) == len(names)]
    return Layout(names, [], start, next((n for n, cells in headers if cells != names), None))


def _is_amount(cell: str) -> bool:
    return is_number(cell.removesuffix("%").rstrip())


def _is_reading(cell: str) -> bool:
    return _is_amount(cell) or is_stamp(cell)


def _is_value(cell: str) -> bool:
    """Whether a cell is one that only a row of data holds."""
    return _is_reading(cell) or is_status(cell) or cell.lower() in MISSING


def _is_record(cells: list[str], model: list[str]) -> bool:
    """Whether a row without numbers is a sample, as ``model`` is, whose readings have failed."""
    if any(is_stamp(cell) and is_stamp(other) for cell, other in zip(cells, model)):
        return True
    failed = [is_status(cell) for cell, other in zip(cells, model) if _is_amount(other) and cell]
    return 2 * sum(failed) >= len(failed) > 0


def _is_ruled(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[-=:+_ ]*", cell) for cell in cells)


def _is_units(cells: list[str]) -> bool:
    """Whether a row gives units, or is a ruled line."""
    return _is_ruled(cells) or any(_UNIT.fullmatch(c) and not _is_value(c) for c in cells)


def _differ(cells: list[str]) -> bool:
    given = list(filter(None, cells))
    return len(set(given)) == len(given) and not any(map(is_status, given))


def _is_description(cells: list[str]) -> bool:
    phrases = sum(" " in cell for cell in cells)
    return len(cells) > 1 and _differ(cells) and 2 * phrases >= sum(map(bool, cells))


def data_rows(
    rows: Iterable[Row], layout: Layout, source: str, spaced: bool, holes: list[int]
) -> Iterator[Row]:
    """The rows of data, each as wide as the header, without comments, repeated headers and notes.

    ``holes`` gains the first number of each stretch of rows between them that may stand for
    missing samples. Cells in a ``spaced`` file cannot be empty.
    """
    width = len(layout.header)
    headings = [cells for _, cells in layout.subheadings if not _is_ruled(cells)]
    headings += [] if all(map(_is_amount, layout.header)) else [layout.header]
    notes: list[Row] = []  # They close the table, unless data follow them.
    blanks = array("q")  # the first numbers of stretches of blank lines between data
    lost = blank = last = count = 0
    paged, previous, gaps = False, layout.header, set()
    for number, cells in rows:
        if count and number > last + 1:
            blank = blank or last + 1
        last = number
        if not cells or (cells[0][:1] == "#" and _is_comment(cells, width)):
            if struck := len(cells) == width and 2 * sum(map(_is_amount, cells[1:])) >= width - 1:
                warnings.warn(f"{source}, row {number}: left out as a comment.", stacklevel=2)
            lost = lost or (number if struck or not cells else 0)
        elif cells in headings:
            paged = True
        elif count and _is_note(cells, width, previous):
            notes.append((number, cells))
        else:
            for row in (*notes, (number, cells)):
                if len(row[1]) != width:
                    _pad(row, layout.header, source, spaced)
                yield row
            if count:
                holes += [lost] if lost else []
                blanks.extend([blank] if blank and not paged and not lost else [])
                gaps.add(number - blank if blank else 0)
            notes, previous, paged, lost, blank, count = [], cells, False, 0, 0, count + 1
    if len(gaps) > 1 or len(blanks) == 1:  # The same blank lines after every row are just spacing.
        holes += blanks
    for number, cells in notes:
        if _SUMMARY.fullmatch(next(filter(None, cells))):
            warnings.warn(f"{source}, row {number}: left out as a summary row.", stacklevel=2)
        elif not any(_is_reading(above) for cell, above in zip(cells, previous) if cell):
            warnings.warn(f"{source}, row {number}: left out as a closing note.", stacklevel=2)


def _is_comment(cells: list[str], width: int) -> bool:
    return not _is_value(cells[0]) and (len(cells) < width or not cells[0][1:2].isalnum())


def _is_note(cells: list[str], width: int, previous: list[str]) -> bool:
    """Whether a row would be a total or a remark, if it came last."""
    if _SUMMARY.fullmatch(cells[0] or next(filter(None, cells))):
        return True
    if len(cells) == width and all(cells):
        return False
    return not any(
        _is_value(cell) and (not is_stamp(cell) or is_stamp(above))
        for cell, above in zip(cells, previous + [""] * len(cells))
        if cell
    )


def _pad(row: Row, header: list[str], source: str, spaced: bool) -> None:
    number, cells = row
    if spaced or len(cells) > len(header):
        raise ValueError(
            f"{source}, row {number}: {len(cells)} cells under {len(header)} column names "
            f"({listing(header, 4)}). Give each column a name and each row one cell a column; "
            "quote any cell that holds the separator. For a file with no header, give names= "
            "(--names)."
        )
    cells += [""] * (len(header) - len(cells))
