"""The checks on what a user gives by signal."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from idaes_tnn.common.choices import check_known, listing
from idaes_tnn.common.labels import checked_mapping, interval, is_finite_number
from idaes_tnn.graph import Array

Readings: TypeAlias = "Mapping[str, Any] | pd.Series"
Trajectories: TypeAlias = "Mapping[str, ArrayLike | None] | pd.DataFrame"


def by_name(given: Mapping[str, Any] | None, names: Sequence[str], what: str) -> dict[str, Any]:
    """``given`` as a dict, whose keys are all among the ``names``."""
    found = checked_mapping(given, what)
    check_known(found, names, what)
    return found


def numbers(
    given: Mapping[str, float] | None,
    names: Sequence[str],
    what: str,
    default: ArrayLike,
    least: float = 0.0,
) -> Array:
    """A finite number for each name, from ``given`` or else ``default``."""
    found = np.full(len(names), default, dtype=float)
    for name, number in by_name(given, names, what).items():
        if not is_finite_number(number) or number < least:
            wanted = f", {least:g} or more" if math.isfinite(least) else ""
            raise ValueError(f"{what}[{name!r}] must be a finite number{wanted}, not {number!r}.")
        found[names.index(name)] = number
    return found


def ranges(given: Mapping[str, Any] | None, names: Sequence[str], what: str) -> tuple[Array, Array]:
    """The lower and the upper ends for each name, infinite where there is none."""
    lower, upper = np.full(len(names), -math.inf), np.full(len(names), math.inf)
    for name, pair in by_name(given, names, what).items():
        try:
            low, high = map(float, interval(*pair))
        except (TypeError, ValueError):
            low = high = math.nan
        if not (low <= high and low < math.inf and high > -math.inf):
            raise ValueError(
                f"{what}[{name!r}] must be (lower, upper), in that order and with None for no "
                f"limit, not {pair!r}."
            )
        lower[names.index(name)], upper[names.index(name)] = low, high
    return lower, upper


def steps(given: int | None, what: str, default: int, most: int) -> int:
    """A number of steps."""
    if given is None:
        return default
    if isinstance(given, bool) or not isinstance(given, Integral) or not 1 <= given <= most:
        raise ValueError(f"{what} must be a whole number of steps, 1 to {most}, not {given!r}.")
    return int(given)


def readings(given: Readings, names: Sequence[str], needed: Sequence[str], what: str) -> Array:
    """A number for each name, which is NaN if the reading is missing. Other keys are ignored."""
    found = checked_mapping(given, what)
    if absent := [name for name in needed if name not in found]:
        raise ValueError(
            f"{what} lacks {listing(absent)}, and has {listing(found) or 'nothing'}. "
            "Give NaN for a reading that is missing."
        )
    row = np.full(len(names), math.nan)
    for column, name in enumerate(names):
        reading = found.get(name)
        if isinstance(reading, np.ndarray) and reading.size == 1:
            reading = reading.item()
        if isinstance(reading, Real):
            row[column] = reading if math.isfinite(reading) else math.nan
        elif reading is not None and reading is not pd.NA:
            raise ValueError(
                f"{what}[{name!r}] must be a number, or NaN if it is missing, not {reading!r}."
            )
    return row


def trajectories(
    given: Trajectories | None, names: Sequence[str], what: str
) -> dict[str, Array | None]:
    """For the names given, the values from step 1 on. ``None`` stays as it is."""
    table = given.to_dict("series") if isinstance(given, pd.DataFrame) else given
    found: dict[str, Array | None] = {}
    for name, values in by_name(table, names, what).items():
        try:
            path = np.array(values, dtype=float, ndmin=1)
        except (TypeError, ValueError):
            path = np.empty(0)
        if values is not None and not (path.ndim == 1 and len(path) and np.isfinite(path).all()):
            raise ValueError(
                f"{what}[{name!r}] must be a finite number, or a list of them from step 1 on, "
                f"not {values!r}."
            )
        found[name] = None if values is None else path
    return found


def held(path: Array, length: int) -> Array:
    """The first ``length`` rows, with the last one repeated if there are fewer."""
    return path[np.minimum(np.arange(length), len(path) - 1)]
