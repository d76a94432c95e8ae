"""How people spell numbers, gaps and column names."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

import numpy as np

from idaes_tnn.graph import Array

MISSING = frozenset(["", "-", "--", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none"])
STORED_MARK = "\u066b"  # the decimal mark of a number that a workbook holds, which is not in doubt
_GROUPERS = " \xa0\u202f\u2009'’"
_POINT, _COMMA = (
    rf"[-+−]?(?=[{mark}]?\d)(?:[1-9]\d{{0,2}}(?:[{other}{_GROUPERS}]\d{{3}})+|\d*)"
    rf"(?:[{mark}]\d*)?(?:[eE][-+−]?\d+|(?<=\d)[dD][-+]\d+)?"
    for mark, other in (("." + STORED_MARK, ","), (",", "."))
)
_NUMBER = re.compile(f"{_POINT}|{_COMMA}")
_UNGROUPED = str.maketrans("−dD", "-ee", "," + _GROUPERS)
# A block is a string of cells with a NUL before each, so one search covers thousands of them.
_END = r"[\s%]*(?![^\0])"
_PROOF = re.compile(
    rf"\0(?=[^\0]*[.,])\s*(?!(?={_POINT}{_END}){_COMMA}{_END})(?:({_POINT})|{_COMMA}){_END}"
)


# Where a spreadsheet could begin a cell, whichever separator it splits at; and a formula's start.
_CELL, _FORMULA = r'(^|[,;|"\t\r\n])', r"(?=\s*[-=+@＝＋－＠])"


def as_text(name: str) -> str:
    """A name that no spreadsheet runs as a formula. ``tidy`` takes the apostrophes out again."""
    return re.sub(_CELL + _FORMULA, r"\1'", re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", " ", name))


def narrowed(text: str) -> str:
    """Text with ASCII for the full-width digits, signs and brackets of East Asian keyboards."""
    return re.sub("[０-９．＋－％（）［］]", lambda found: chr(ord(found[0]) - 0xFEE0), text)


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell))


def is_amount(cell: str) -> bool:
    """Whether a cell is a number or a percentage."""
    return is_number(cell.removesuffix("%").rstrip())


def with_suffix(block: str, old: str, new: str) -> str:
    """The block with ``new`` for ``old`` wherever that follows a number and ends its cell."""
    pattern = rf"(\0\s*(?:{_NUMBER.pattern}))\s*{re.escape(old)}\s*(?![^\0])"
    return re.sub(pattern, rf"\g<1>{new}", block) if old in block else block


def proven_mark(blocks: Iterable[str]) -> str | None:
    """The decimal mark of most of the first cells that can be read only one way."""
    proofs = (found for b in blocks if "." in b or "," in b for found in _PROOF.finditer(b))
    votes = ["." if found[1] else "," for found in islice(proofs, 25)]
    return max(votes, key=votes.count, default=None)


def first_ambiguous(block: str, marks: str) -> re.Match[str] | None:
    """The first number with one of ``marks`` whose value depends on the decimal mark, as 1,234."""
    pattern = rf"\0(?=[^\0]*[{marks}])\s*(?={_POINT}{_END})({_COMMA}{_END})"
    return re.search(pattern, block) if any(mark in block for mark in marks) else None


def to_numbers(block: str, mark: str) -> Array:
    """The values of a block's cells, with NaN for each that is not a number."""
    if mark == ",":
        block = block.translate(str.maketrans(",.", ".,"))
    block = block.replace(STORED_MARK, ".")
    if "_" not in block:  # Python reads 1_0 as 10.
        with suppress(ValueError):  # correctly rounded, which pandas.to_numeric is not
            return np.array(re.sub(r"\0(?![^\0])", "\0nan", block).split("\0")[1:], dtype=float)
    found = re.findall(rf"\0\s*(?:({_POINT})\s*(?![^\0]))?", block)
    cells = "\0".join(found).translate(_UNGROUPED).split("\0")
    return np.array([float(cell) if cell else np.nan for cell in cells])


def tidy(name: object) -> str:
    """A name without padding, doubled spaces or invisible characters."""
    visible = re.sub("[\u200b-\u200f\u2060\ufeff]", "", str(name)).replace(STORED_MARK, ".")
    visible = re.sub(f"{_CELL}'{_FORMULA}", r"\1", visible) if "'" in visible else visible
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
