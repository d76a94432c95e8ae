"""How people spell numbers, times and column names."""

from __future__ import annotations

import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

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


def narrowed(text: str) -> str:
    """Text with ASCII for the full-width digits, signs and brackets of East Asian keyboards."""
    return re.sub("[０-９．＋－％（）［］]", lambda found: chr(ord(found[0]) - 0xFEE0), text)


def without_header_unit(header: str, cells: Sequence[str]) -> Sequence[str]:
    """``85`` for ``85%`` under ``Valve (%)``. Any other unit stays, and is reported as text."""
    unit = header[len(without_unit(header)) :].strip()[1:-1].strip()
    if not unit or is_number(unit):
        return cells
    bare = (cell[: -len(unit)].rstrip() if cell.endswith(unit) else "" for cell in cells)
    return [number if is_number(number) else cell for number, cell in zip(bare, cells)]


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def proven_mark(cells: Sequence[str]) -> str | None:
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


def to_seconds(cells: Sequence[str]) -> list[Array]:
    """The best readings of time stamps or clock times, in seconds, with NaN where they fail.

    There are two readings where day and month could be either way round.
    """
    text = pd.Series(cells, dtype=object)
    clock = text.str.fullmatch(r"\d+:\d\d:\d\d(\.\d+)?")
    if clock.mean() > 0.5:
        return [pd.to_timedelta(text.where(clock)).dt.total_seconds().to_numpy()]
    dated = text.where(text.str.contains(r"\d:\d|\d[-/.]\d+[-/.]\d|\d{4}\b.*[A-Za-z]|[a-z].*\d{4}"))
    iso = text.str.match(r"\d{4}-\d\d-\d\d").mean() > 0.5
    readings: list[Array] = []
    orders = [False] if iso or text.str.match(r"\d{4}\D").all() else [False, True]
    for day_first in [True] if text.str.match(r"\d\d?\.\d\d?\.").all() else orders:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # pandas's remarks on the format that it infers
            stamps = pd.to_datetime(
                dated, format="ISO8601" if iso else None, dayfirst=day_first, errors="coerce",
                utc=True,
            )  # fmt: skip
        seconds = (stamps - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
        if not any(np.array_equal(seconds, other, equal_nan=True) for other in readings):
            readings.append(seconds)
    fewest = min(np.isnan(seconds).sum() for seconds in readings)
    readings = [seconds for seconds in readings if np.isnan(seconds).sum() == fewest]
    # A log that runs on through midnight has moved on by a day, not by a month.
    return [s for s in readings if (np.diff(np.sort(s)) < 43_200).all()] or readings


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
