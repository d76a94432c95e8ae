"""The surrogate file: one versioned, checksummed JSON text. See docs/file-format.md."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, TypeVar

FORMAT = "idaes_tnn.surrogate"
VERSION = 2
# The sections that a reader must not ignore, and the version that brought each.
_SINCE = {"guards": 2}
# In bytes. A graph at every one of its own size limits takes about half of this.
LARGEST = 2**29
_CHUNK = 2**22
T = TypeVar("T")


def write(stream: IO[str], sections: dict[str, Any]) -> None:
    """Write the sections, which are plain data, in a single call to the stream."""
    version = max(_SINCE.get(name, 1) for name in sections)
    header = {"format": FORMAT, "version": version, "sha256": checksum(sections)}
    text = json.dumps(header | {"sections": sections}, separators=(",", ":"), allow_nan=False)
    _check_length(len(text) + 1, "The surrogate")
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


def checksum(sections: object) -> str:
    """A digest of the data and not of its layout, so re-indenting a file leaves it valid."""
    canonical = json.dumps(sections, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _check_length(length: int, what: str) -> None:
    if length > LARGEST:
        raise ValueError(
            f"{what} is too large: the limit on a saved surrogate is {LARGEST // 2**20} MiB, twice "
            "what the largest network needs. Check that it is the right one."
        )


def _at_most(stream: IO[str], limit: int) -> str:
    """The rest of the stream, or a little more than ``limit`` of it. One read would reserve all."""
    parts = [stream.read(_CHUNK)]
    length = len(parts[0])
    while parts[-1] and length <= limit:
        parts.append(stream.read(_CHUNK))
        length += len(parts[-1])
    return parts[0][:0].join(parts)


def _parse(stream: IO[str], where: str) -> dict[str, Any]:
    foreign = ValueError(
        f"{where} is not a saved TransformerSurrogate. Give a file that its save_to_file wrote; "
        "a trained model is imported instead, for example by from_huggingface."
    )
    if not hasattr(stream, "read"):
        raise TypeError("load takes an open text stream. For a path, use load_from_file.")
    size = 0
    with suppress(OSError, AttributeError):  # Not every stream is a file.
        size = os.fstat(stream.fileno()).st_size
    _check_length(size, where)
    try:
        text = _at_most(stream, LARGEST)
    except ValueError:  # Binary data.
        raise foreign from None
    _check_length(len(text), where)
    try:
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
