"""Labels such as ``T[-1]``, and the checks on what users give by label: bounds and data."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from idaes_tnn.common.choices import check_known, listing

T = TypeVar("T")
Bounds = dict[str, tuple[float, float]]
GivenBounds = Mapping[str, tuple[float | None, float | None]]


def step_labels(names: Sequence[str], steps: Iterable[int]) -> list[str]:
    """``name[step]`` for each step in turn, and for each name within a step."""
    return [f"{name}[{step}]" for step in steps for name in names]


def split_label(label: str) -> tuple[str, int | None]:
    """``("T", -1)`` for ``"T[-1]"``. The step is ``None`` where the label has none."""
    found = re.fullmatch(r"(.+)\[(-?\d+)\]", label, re.DOTALL)
    return (found[1], int(found[2])) if found else (label, None)


def end_labels(label: str) -> tuple[str, str]:
    """The labels of the lower and the upper end of an output's interval."""
    return f"{label}.lower", f"{label}.upper"


def quantile_label(label: str, level: float) -> str:
    """The label of a model's own quantile of an output: ``"y[1].q0.9"``."""
    return f"{label}.q{np.format_float_positional(level)}"


def interval_ends(labels: Sequence[str]) -> dict[str, tuple[str, str]]:
    """``{label: (lower_label, upper_label)}`` for each output that has both its ends."""
    present = set(labels)
    return {label: end_labels(label) for label in labels if present.issuperset(end_labels(label))}


def companions(labels: Sequence[str]) -> dict[str, list[str]]:
    """For each output that has them, the labels of its interval's ends and of its quantiles."""
    ends, present = interval_ends(labels), set(labels)
    found = {label: list(pair) for label, pair in ends.items()}
    for label in labels:
        parts = re.fullmatch(r"(.+)\.q0\.\d+", label, re.DOTALL)
        # What has an interval was measured, whatever its name.
        if parts and parts[1] in present and label not in ends:
            found.setdefault(parts[1], []).append(label)
    return found


def point_labels(labels: Sequence[str]) -> list[str]:
    """The labels that are not another's companions: those that data have columns for."""
    others = {label for own in companions(labels).values() for label in own}
    return [label for label in labels if label not in others]


def checked_labels(labels: object, what: str, count: int | None = None) -> list[str]:
    """``labels`` as a list of distinct strings, ``count`` of them if that is given."""
    if isinstance(labels, (str, set, frozenset)) or not isinstance(labels, Iterable):
        raise TypeError(f"{what} must be an ordered list of names, not {labels!r}.")
    labels = list(labels)
    if wrong := [label for label in labels if not isinstance(label, str) or not label]:
        raise ValueError(f"{what} must hold non-empty strings, not {listing(wrong)}.")
    if count is not None and len(labels) != count:
        raise ValueError(f"{what} has {len(labels)} names, but the network needs {count}.")
    if repeated := [label for label, times in Counter(labels).items() if times > 1]:
        raise ValueError(f"{what} must be distinct. Repeated: {listing(repeated)}.")
    return [str(label) for label in labels]


def named_outputs(names: bool | Sequence[str], outputs: Sequence[str], what: str) -> list[str]:
    """The outputs that ``names`` gives by label or by channel. ``True`` is all of them."""
    if isinstance(names, bool):
        return list(outputs) * names
    channels = [split_label(label)[0] for label in outputs]
    check_known(names, dict.fromkeys([*channels, *outputs]), what)
    return [label for label, own in zip(outputs, channels) if label in names or own in names]


def in_order(given: Mapping[str, T], labels: Sequence[str], what: str) -> list[T]:
    """The values of a mapping that has exactly these labels, in their order."""
    check_known(checked_mapping(given, what), labels, what)
    if missing := [label for label in labels if label not in given]:
        raise ValueError(f"{what} needs an entry for every label, and lacks {listing(missing)}.")
    return [given[label] for label in labels]


def checked_mapping(given: Mapping[str, T] | None, what: str) -> dict[str, T]:
    """``given`` as a dict, which is empty for ``None``."""
    if given is not None and not isinstance(given, (Mapping, pd.Series)):
        raise TypeError(f"{what} must be a dict keyed by name, not a {type(given).__name__}.")
    return {} if given is None else dict(given)


def checked_bounds(
    given: GivenBounds | None, labels: Sequence[str], default: Bounds | None = None
) -> Bounds:
    """A ``(lower, upper)`` for every label, from ``given`` or else ``default``.

    ``None`` on either side becomes an infinity.
    """
    merged = {**(default or {}), **checked_mapping(given, "input_bounds")}
    return dict(
        zip(labels, map(_checked_interval, labels, in_order(merged, labels, "input_bounds")))
    )


def is_finite_number(given: object) -> bool:
    """Whether ``given`` is a real number, and neither infinite nor NaN."""
    return isinstance(given, Real) and math.isfinite(given)


def interval(lower: float | None, upper: float | None) -> tuple[float, float]:
    """Bounds with infinity in place of ``None``."""
    return -math.inf if lower is None else lower, math.inf if upper is None else upper


def _checked_interval(label: str, pair: tuple[float | None, float | None]) -> tuple[float, float]:
    try:
        lower, upper = map(float, interval(*pair))
    except (TypeError, ValueError):
        raise ValueError(
            f"The bounds of {label!r} must be two numbers, (lower, upper), not {pair!r}."
        ) from None
    if lower > upper:
        raise ValueError(
            f"The bounds of {label!r} are reversed: the lower, {lower}, exceeds the upper, {upper}."
        )
    if not (lower < math.inf and upper > -math.inf):
        raise ValueError(f"The bounds of {label!r}, {pair!r}, hold NaN or no finite number.")
    return lower, upper


def columns(frame: pd.DataFrame, labels: Sequence[str], what: str) -> NDArray[np.float64]:
    """The finite float64 values of a DataFrame's columns, shaped ``(rows, labels)``."""
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"{what} must be a pandas DataFrame, not a {type(frame).__name__}.")
    if missing := [label for label in labels if label not in frame.columns]:
        raise ValueError(
            f"{what} lacks the columns {listing(missing)}. It has {listing(frame.columns)}."
        )
    if repeated := sorted(set(frame.columns[frame.columns.duplicated()]) & set(labels)):
        raise ValueError(f"{what} has more than one column named {listing(repeated)}.")
    values = np.empty((len(frame), len(labels)))
    for position, label in enumerate(labels):
        try:
            values[:, position] = frame[label].to_numpy(dtype=float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{what} has text in the column {label!r}: {error}") from None
    for row, position in np.argwhere(~np.isfinite(values))[:1]:
        raise ValueError(
            f"{what} has NaN or infinity in the column {labels[position]!r}, first in the row "
            f"{frame.index[row]}. Drop or fill such rows."
        )
    return values


def column_names(frame: pd.DataFrame, labels: Sequence[str]) -> list[str]:
    """The column that holds each input: its own, or else its channel's."""
    present = set(getattr(frame, "columns", ()))
    return [
        name if label not in present and (name := split_label(label)[0]) in present else label
        for label in labels
    ]


def data_bounds(frame: pd.DataFrame, labels: Sequence[str]) -> Bounds:
    """Each input's range in training data."""
    values = columns(frame, column_names(frame, labels), "training_data")
    if not len(values):
        raise ValueError("training_data has no rows.")
    return dict(zip(labels, zip(values.min(axis=0).tolist(), values.max(axis=0).tolist())))
