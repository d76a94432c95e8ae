"""Time stamps, clock times and elapsed times, as seconds."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from idaes_tnn.common.choices import listing
from idaes_tnn.graph import Array

DAY = 86_400.0
_STAMP = re.compile(
    r"^(?:(?P<minus>-)|(?P<date>.*?)(?:(?<=\d)T|[ _,.:@]+))??(?P<h>\d+):(?P<m>[0-5]?\d)"
    r"(?::(?P<s>(?:60|[0-5]?\d)(?:[.,]\d+)?))?(?![\d:.])"
    r" ?(?P<half>[AaPp]\.?[Mm]\b\.?)?(?P<rest>.*)$"
)
_ZONE = re.compile(
    r"^\s*(?:\(?(?:UTC|GMT)?\s*(?P<sign>[-+])(?P<h>\d\d?):?(?P<m>\d\d)?\)?"
    r"(?:\s*[(\[].*[)\]]| [A-Z]+)?"
    r"|[(\[]?(?P<name>Z|[A-Z]{2,5}|[A-Z][A-Za-z]+/[\w/+-]+|(?:[A-Z][\w.]* )+Time)[)\]]?)"
    r"(?P<year> \d{4})?$"
)
_DATE = r"\d[-/.]\d+[-/.]\d|\d{4}\b.*[A-Za-z]|[a-z].*\d{4}|\d[- ][A-Za-z]{3}[- ]\d"
# Hours ahead of UTC. Only differences within a log matter, so a log may use any one name, and a
# name with two meanings has the one in which it alternates with another.
_HOURS = {
    "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "IST": 1, "CET": 1, "CEST": 2,
    "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11,
    "NZST": 12, "NZDT": 13, "NST": -3.5, "NDT": -2.5, "AST": -4, "ADT": -3, "EST": -5, "EDT": -4,
    "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8,
}  # fmt: skip


def to_seconds(
    blocks: Sequence[str], fault: Callable[[int, str], ValueError]
) -> tuple[Array, str] | None:
    """A column's seconds and their kind, "date" or "clock". None if no cell is a time."""
    zones: set[str] = set()
    month_first, day_first, flags = zip(*(_block(block, zones) for block in blocks))
    same = all(np.array_equal(a, b, equal_nan=True) for a, b in zip(month_first, day_first))
    readings = [np.concatenate(parts) for parts in (month_first, day_first)[: 2 - same]]
    del month_first, day_first
    usual = (dated := np.concatenate(flags)).mean() > 0.5
    for seconds in readings:
        seconds[dated != usual] = np.nan
    if (unread := np.isnan(min(readings, key=lambda seconds: np.isnan(seconds).sum()))).all():
        return None
    if unread.any():
        raise fault(int(unread.argmax()), "is not a time like the others. Correct or remove it.")
    if len(zones) > 1 and zones - set(_HOURS):
        raise fault(0, f"is among the zones {listing(sorted(zones))}. Write offsets, as in +02:00.")
    readings = [seconds for seconds in readings if not np.isnan(seconds).any()]
    if len(readings) > 1:  # A log that runs through midnight has moved on by a day, not a month.
        readings = [s for s in readings if (np.diff(np.sort(s)) < DAY / 2).all()] or readings
        shift = readings[-1] - readings[0]
        for place in np.flatnonzero(abs(shift - shift[0]) > 1)[:1]:
            raise fault(place, "may have the day or the month first. Write dates as 2024-02-01.")
    return readings[0], "date" if usual else "clock"


def _block(block: str, zones: set[str]) -> tuple[Array, Array, np.ndarray]:
    """Seconds with the month first and with the day first, and which cells have a date."""
    text = pd.Series(list(map(str.strip, block.split("\0")[1:])), dtype=object)
    if not re.search(r"\0(?!\s*\d{4}-\d\d-\d\d[T ]\d)", block):
        seconds = _since_epoch(text, format="ISO8601")
        if not np.isnan(seconds).any():
            return seconds, seconds, np.ones(len(text), bool)
    # pandas takes one format for a column, and drops zones' names. So take the stamps apart.
    parts = text.str.extract(_STAMP).fillna({"date": "", "half": "", "rest": "", "s": "0"})
    timed = parts.h.notna().to_numpy()
    hours, half = parts.h.astype(float), parts.half.str[:1].str.upper()
    hours = hours.where(half == "", (hours % 12 + 12 * (half == "P")).where(hours <= 12))
    clock = 3600 * hours + 60 * parts.m.astype(float) + parts.s.str.replace(",", ".").astype(float)
    clock = clock.where(parts.minus.isna(), -clock)
    offsets, rests = {}, {}
    for rest in parts.rest.unique():
        offsets[rest], rests[rest] = _zone(rest, zones)
    # A stamp with no zone, as a date alone is, has that of its neighbours.
    ahead = parts.rest.map(offsets).astype(float).ffill().bfill().fillna(0)
    codes, dates = pd.factorize((parts.date + parts.rest.map(rests)).where(timed, text))
    dates = pd.Series(dates, dtype=object).str.strip(" ,")
    days = dates.replace("", "0").str.extract(r"^(-?\d{1,4})(?: ?d| days?)?$")[0].astype(float)
    elapsed = days.notna().to_numpy()[codes]
    clock = clock.where(timed, 0) - ahead * ~elapsed
    clock = np.where(timed | dates.str.contains(_DATE).to_numpy(bool)[codes], clock, np.nan)
    month_first, day_first = (
        clock
        + np.where(days.isna(), _dates(dates.where(days.isna(), ""), order), days * DAY)[codes]
        for order in (False, True)
    )
    return month_first, day_first, ~elapsed


def _zone(rest: str, zones: set[str]) -> tuple[float, str]:
    """The seconds ahead of UTC that the text after a clock time gives, and what it has besides."""
    if not (found := _ZONE.match(rest)):
        return np.nan, " " + rest
    if found["name"]:
        zones.add(found["name"])
        return 3600 * _HOURS.get(found["name"], 0), found["year"] or ""
    seconds = 3600 * int(found["h"]) + 60 * int(found["m"] or 0)
    return -seconds if found["sign"] == "-" else seconds, found["year"] or ""


def _dates(dates: pd.Series, day_first: bool) -> Array:
    """Seconds at the start of each date. With dots, the day is always first."""
    seconds = np.full(len(dates), np.nan)
    lead = dates.str.extract(r"^(?:[A-Za-z]+,? )?(\d\d?)([-/.]) ?\d\d?\b")
    leads_with_day = lead[0].notna() & ((lead[1] == ".") | day_first)
    for order in (False, True):
        chosen = (leads_with_day == order).to_numpy()
        seconds[chosen] = _since_epoch(dates[chosen], format="mixed", dayfirst=order)
    # pandas swaps day and month where they do not fit, which must not vary within a column.
    read = pd.to_datetime(pd.Series(seconds), unit="s").dt
    first = read.day.where(leads_with_day, read.month)
    return np.where(lead[0].isna() | (lead[0].astype(float) == first), seconds, np.nan)


def _since_epoch(text: pd.Series, *, format: str, dayfirst: bool = False) -> Array:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas's remarks on the format that it infers
        stamps = pd.to_datetime(text, format=format, dayfirst=dayfirst, errors="coerce", utc=True)
    return (stamps - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()


def unwrapped(clock: Array) -> Array:
    """Times of day counted on through midnight, if their rows then run one way in time."""
    steps = np.diff(clock)
    if (steps >= 0).all() or clock.min() < 0 or clock.max() > DAY or np.ptp(clock) == DAY:
        return clock
    days = (steps <= -DAY / 2).astype(np.int8) - (steps > DAY / 2)
    steps[days != 0] += DAY * days[days != 0]
    if (steps >= 0).all() or (steps <= 0).all():
        np.cumsum(days, dtype=float, out=steps)
        steps *= DAY
        clock[1:] += steps
    return clock
