"""Reads ``--bounds`` and ``--fix``, which several subcommands share."""

from __future__ import annotations

import math
import warnings
from argparse import Namespace
from collections.abc import Collection, Mapping

from idaes_tnn.cli.history import fixed_from
from idaes_tnn.common.choices import check_known
from idaes_tnn.common.labels import split_label
from idaes_tnn.modeling.inputs import is_outside

Range = tuple[float, float]
_OPEN = -math.inf, math.inf


def read_box(
    options: Namespace, ranges: Mapping[str, Range], fix: str
) -> tuple[dict[str, Range], dict[str, float]]:
    """The narrowed ranges and the fixed values. ``fix`` advises on bounds outside ``ranges``."""
    asked = _assigned(options.bounds, ranges, "--bounds")
    narrowed = {label: _narrowed(ranges[label], label, *asked[label], fix) for label in asked}
    fixed = {}
    for label, (text, given) in _assigned(options.fix, ranges, "--fix").items():
        fixed[label] = _number(given, f"--fix {text}")
        if label in narrowed and is_outside(fixed[label], *narrowed[label]):
            raise ValueError(f"--fix {text} lies outside --bounds {asked[label][0]}.")
    from_file = fixed_from(options, list(ranges), fixed)
    for label in from_file:
        if label in asked and asked[label][0].rpartition("=")[0].strip() == label:
            raise ValueError(f"--fix-from fixes {label}, so --bounds needs --free {label} too.")
        narrowed.pop(label, None)  # A channel's bounds are for its steps that are still to choose.
    return narrowed, from_file | fixed


def read_bounds(
    texts: list[str], inputs: Collection[str], default: Mapping[str, Range]
) -> dict[str, Range]:
    """New bounds for every input. A side that is not given is that of ``default``, or open."""
    bounds = {label: default.get(label, _OPEN) for label in inputs}
    for label, (text, given) in _assigned(texts, inputs, "--bounds").items():
        bounds[label] = _range(text, given, bounds[label])
    return bounds


def _assigned(texts: list[str], inputs: Collection[str], flag: str) -> dict[str, tuple[str, str]]:
    """Each input's ``NAME=VALUE`` and its value. A channel stands for its steps not named alone."""
    by_name: dict[str, tuple[str, str]] = {}
    channels = {label: split_label(label)[0] for label in inputs}
    for text in texts:
        name, equals, given = (part.strip() for part in text.rpartition("="))
        if not equals:
            form = "VALUE" if flag == "--fix" else "LOWER:UPPER"
            raise ValueError(f"{flag} takes LABEL={form}, not {text!r}.")
        if name not in channels.values():
            check_known([name], list(inputs), f"{flag}, which takes inputs")
        if by_name.setdefault(name, (text, given))[1] != given:
            raise ValueError(f"{flag} gives {name!r} twice, with different values.")
    found = {label: by_name.get(label) or by_name.get(name) for label, name in channels.items()}
    return {label: entry for label, entry in found.items() if entry}


def _number(text: str, where: str) -> float:
    try:
        if math.isfinite(number := float(text.replace("−", "-"))):
            return number
    except ValueError:
        pass
    raise ValueError(f"{where}: {text!r} is not a finite number with a decimal point, as 0.43 is.")


def _range(text: str, given: str, ends: Range) -> Range:
    """``LOWER:UPPER``, with ``ends`` for a side that is empty."""
    if len(sides := given.split(":")) != 2:
        raise ValueError(f"--bounds takes LABEL=LOWER:UPPER, not {text!r}.")
    low, high = (_number(s, f"--bounds {text}") if s.strip() else e for s, e in zip(sides, ends))
    if low > high:
        raise ValueError(f"--bounds {text}: the lower bound exceeds the upper.")
    return low, high


def _narrowed(trained_range: Range, label: str, text: str, given: str, fix: str) -> Range:
    """Intersect an input's bounds with ``LOWER:UPPER``."""
    (low, high), (least, most) = _range(text, given, _OPEN), trained_range
    trained = f"the trained range of {label}, {least:g} to {most:g}"
    if low > most or high < least:
        raise ValueError(f"--bounds {text} lies outside {trained}. {fix}")
    if -math.inf < low < least or most < high < math.inf:
        warnings.warn(f"--bounds {text} is cut to {trained}.", stacklevel=1)
    return max(low, least), min(high, most)
