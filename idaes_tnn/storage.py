"""The surrogate file: one versioned, checksummed JSON text. See docs/file-format.md."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from typing import IO, Any, TypeVar

FORMAT = "idaes_tnn.surrogate"
VERSION = 1
T = TypeVar("T")


def write(stream: IO[str], sections: dict[str, Any]) -> None:
    """Write the sections, which are plain data, in a single call to the stream."""
    header = {"format": FORMAT, "version": VERSION, "sha256": checksum(sections)}
    text = json.dumps(header | {"sections": sections}, separators=(",", ":"), allow_nan=False)
    stream.write(text + "\n")


def read(stream: IO[str], build: Callable[[dict[str, Any]], T]) -> T:
    """``build(sections)``. Raises ``ValueError``, with the cause, for any file that is unusable."""
    name = getattr(stream, "name", None)
    where = f"The file {name!r}" if isinstance(name, str) else "The file"
    document = _parse(stream, where)
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"{where} has format version {version}, which is newer than this release reads "
            f"(up to version {VERSION}). Upgrade idaes-tnn to load it."
        )
    try:
        if type(version) is not int or version < 1:
            raise ValueError(f"its format version is {version!r}")
        if checksum(document["sections"]) != document["sha256"]:
            raise ValueError("its checksum does not match its contents")
        return build(document["sections"])
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{where} is corrupt: {cause}. Save or copy it again.") from error


def checksum(sections: Any) -> str:
    """A digest of the data and not of its layout, so re-indenting a file leaves it valid."""
    canonical = json.dumps(sections, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _parse(stream: IO[str], where: str) -> dict[str, Any]:
    foreign = ValueError(
        f"{where} is not a saved TransformerSurrogate. Give a file that its save_to_file wrote; "
        "a trained model is imported instead, for example by from_huggingface."
    )
    if not hasattr(stream, "read"):
        raise TypeError("load takes an open text stream. For a path, use load_from_file.")
    try:
        text = stream.read()
        text = (text.decode() if isinstance(text, bytes) else text).removeprefix("\ufeff")
        document = json.loads(text)
    except json.JSONDecodeError as error:
        opening = f'{{"format":"{FORMAT}"'
        if not opening.startswith("".join(text[:200].split())[: len(opening)]):
            raise foreign from None
        raise ValueError(
            f"{where} is truncated or corrupt: its text breaks off or goes wrong "
            f"({error}). Save or copy it again."
        ) from None
    except (ValueError, RecursionError):  # Binary data, or numbers or nesting that we never write.
        raise foreign from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise foreign
    return document
