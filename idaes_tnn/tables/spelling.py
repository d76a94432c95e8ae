"""How people spell numbers, gaps and column names."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np

from idaes_tnn.graph import Array

MISSING = frozenset(["", "-", "--", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none"])
_GROUPERS = " \xa0\u202f\u2009'’"
_NUMBER = {
    mark: re.compile(
        rf"[-+−]?(?=\{mark}?\d)(?:[1-9]\d{{0,2}}(?:[{other}{_GROUPERS}]\d{{3}})+|\d*)"
        rf"(?:\{mark}\d*)?(?:[eE][-+−]?\d+|(?<=\d)[dD][-+]\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_PLAIN = {
    mark: str.maketrans(f"{mark}−dD", ".-ee", other + _GROUPERS) for mark, other in (".,", ",.")
}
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


class StoredNumber(str):
    """A number that a workbook holds as a number, so that its decimal mark is not in doubt."""


def without_mark(cell: str) -> str:
    """``125e-2`` for a stored 1.25, which either decimal mark then reads alike."""
    if not isinstance(cell, StoredNumber) or "." not in cell:
        return cell
    number, percent, _ = cell.partition("%")
    mantissa, _, exponent = number.partition("e")
    whole, _, fraction = mantissa.partition(".")
    return f"{whole}{fraction}e{int(exponent or 0) - len(fraction)}{percent}"


def is_status(cell: str) -> bool:
    """Whether a cell says that a reading failed, as ``I/O Timeout`` and ``#DIV/0!`` do."""
    return bool(_STATUS.fullmatch(cell))


def is_stamp(cell: str) -> bool:
    """Whether a cell looks like a date or a time."""
    return bool(_STAMP.fullmatch(cell)) and not is_number(cell)


def narrowed(text: str) -> str:
    """Text with ASCII for the full-width digits, signs and brackets of East Asian keyboards."""
    return re.sub("[０-９．＋－％（）［］]", lambda found: chr(ord(found[0]) - 0xFEE0), text)


def says_percent(headings: Iterable[str]) -> bool:
    """Whether a column's name or unit is like ``Valve (%)``, ``wt%`` or ``level_pct``."""
    return bool(re.search(r"%|(?<![a-z])(pct|percent)", " ".join(headings), re.IGNORECASE))


def without_header_unit(header: str, cells: Sequence[str], percent: bool) -> Sequence[str]:
    """``85`` for ``85 K`` under ``T (K)``, and for ``85%`` in a column of ``percent``."""
    own = header[len(without_unit(header)) :].strip()[1:-1].strip()
    for unit in (own, "%" * percent):
        if unit and not is_number(unit) and unit in "\0".join(cells):
            bare = (cell[: -len(unit)].rstrip() if cell.endswith(unit) else "" for cell in cells)
            cells = [number if is_number(number) else cell for number, cell in zip(bare, cells)]
    return cells


def as_fraction(percent: float) -> float:
    """0.123 for 12.3, without the rounding error of a division."""
    return float(Decimal(repr(float(percent))).scaleb(-2))


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def proven_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of most of the first cells that can be read only one way."""
    votes = []
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
            votes += marks if len(marks) == 1 else []
            if len(votes) == 25:
                break
    return max(votes, key=votes.count, default=None)


def is_ambiguous(cell: str) -> bool:
    """Whether a cell is a number whose value depends on the decimal mark, as 1,234 is."""
    return ("." in cell or "," in cell) and all(p.fullmatch(cell) for p in _NUMBER.values())


def to_numbers(cells: Sequence[str], mark: str) -> Array:
    """The cells' values, correctly rounded, with NaN for each that is not a number."""
    if mark == "." and "_" not in "".join(cells):  # Python reads 1_0 as 10.
        try:
            return np.array(cells, dtype=float)
        except ValueError:
            pass
    fits, plain = _NUMBER[mark].fullmatch, _PLAIN[mark]
    return np.array([float(cell.translate(plain)) if fits(cell) else np.nan for cell in cells])


def tidy(name: object) -> str:
    """A name without padding, doubled spaces or invisible characters."""
    visible = re.sub("[\u200b-\u200f\u2060\ufeff]", "", str(name))
    return " ".join(unicodedata.normalize("NFC", narrowed(visible)).split())


def without_unit(name: str) -> str:
    """``"T"`` for ``"T (K)"`` or ``"T [K]"``. A step, as in ``"T[0]"``, stays."""
    return re.sub(r"(?<=.)\s*(\([^()]*\)|\[(?!\s*[-+]?\d+\s*\])[^][]*\])$", "", name).strip()


def as_label(header: object) -> str:
    """``"T[0]"`` for ``"T [ 0 ] (K)"``."""
    return re.sub(r"\s*\[\s*\+?(-?\d+)\s*\]$", r"[\1]", without_unit(tidy(header)))


def matches(name: object, headers: Iterable[object]) -> list[int]:
    """Where ``name`` is among the headers: as written, or else up to case, spacing and unit.

    The strictest comparison that finds anything decides, so ``CO`` and ``Co`` can coexist.
    """
    wanted, given = tidy(name), [tidy(header) for header in headers]
    for fold in (str, _folded):
        for trim in (str, without_unit, as_label):
            key = fold(wanted)
            if found := [i for i, header in enumerate(given) if fold(trim(header)) == key]:
                return found
    return []


def _folded(name: str) -> str:
    return re.sub(r"[\s_]|(?<=\w)-(?=\w)", "", unicodedata.normalize("NFKC", name).casefold())
