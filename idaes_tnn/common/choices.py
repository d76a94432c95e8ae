"""The error for a misspelt option or value."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


def check_choice(what: str, given: object, choices: Iterable[object]) -> None:
    """Raise ``ValueError``, naming the nearest choice, unless ``given`` is one of ``choices``."""
    known = list(choices)
    if given not in known:
        near = get_close_matches(str(given).lower(), [str(choice) for choice in known], 1)
        hint = f" Did you mean {near[0]!r}?" if near else ""
        listed = ", ".join(map(repr, known))
        raise ValueError(f"Unknown {what} {given!r}.{hint} The choices are {listed}.")
