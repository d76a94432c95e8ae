"""Messages for a name that is not one of the choices."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from difflib import get_close_matches


def listing(labels: Iterable[object], most: int = 12) -> str:
    """Labels for a message, cut short where there are many."""
    shown = [repr(label) for label in labels]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def did_you_mean(given: object, choices: Iterable[object]) -> str:
    """A sentence with the nearest choice, after a space. It is empty if none is near."""
    spellings = {str(choice).lower(): str(choice) for choice in choices}
    near = get_close_matches(str(given).lower(), spellings, 1, cutoff=0.4)
    return f" Did you mean {spellings[near[0]]!r}?" if near else ""


def check_choice(what: str, given: object, choices: Iterable[object]) -> None:
    """Raise ``ValueError``, naming the nearest choice, unless ``given`` is one of ``choices``."""
    if given not in (known := list(choices)):
        raise ValueError(f"Unknown {what} {given!r}.{_advice(given, known, len(known))}")


def check_known(given: Iterable[object], known: Collection[str], what: str) -> None:
    """Raise ``ValueError``, with the nearest match, if any of ``given`` is not in ``known``."""
    valid = set(known)
    if unknown := [label for label in given if label not in valid]:
        raise ValueError(f"Unknown in {what}: {listing(unknown)}.{_advice(unknown[0], known)}")


def _advice(given: object, choices: Collection[object], most: int = 12) -> str:
    if not len(choices):
        return " There is nothing to choose from here, so leave it out."
    return f"{did_you_mean(given, choices)} The choices are {listing(choices, most)}."
