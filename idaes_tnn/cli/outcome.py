"""What a subcommand hands back, and the checks on the files that it will write."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS = 40  # of a table of inputs, before its text is shortened


class Exit(IntEnum):
    """The exit codes. docs/command-line.md says what each means."""

    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    INFEASIBLE = 3
    UNFINISHED = 4
    DEFECT = 70
    INTERRUPTED = 130


class Reply(NamedTuple):
    """A result for people (``text``) and for programs (``data``)."""

    text: str
    data: Mapping[str, object]
    code: int = Exit.OK


def plain(data: object) -> object:
    """``data`` in the types of strict JSON, where NaN and the infinities are null."""
    if hasattr(data, "to_dict"):
        data = data.to_dict("index")
    elif hasattr(data, "tolist"):
        data = data.tolist()
    if isinstance(data, dict):
        return {str(key): plain(value) for key, value in data.items()}
    if isinstance(data, (list, tuple)):
        return [plain(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data


def shown(frame: pd.DataFrame) -> str:
    """A whole DataFrame as text."""
    return frame.to_string(na_rep="-", float_format="{:.8g}".format)


def doing(what: str, quiet: bool) -> AbstractContextManager[object]:
    """Name, on a terminal and while it lasts, a step that has no parts to count."""
    from tqdm import tqdm

    return tqdm(desc=what, bar_format="{desc}...", leave=False, disable=quiet or None)


def check_targets(targets: list[str | None], sources: list[str], overwrite: bool) -> None:
    """Refuse, before any long work, files that cannot or must not be written."""
    taken = [Path(os.path.realpath(source)) for source in sources]
    for name in (target for target in targets if target is not None):
        path = Path(os.path.realpath(name))
        if path in taken:
            raise ValueError(f"{name} is also read or written by this command. Give another name.")
        if path.is_dir() or name.endswith(("/", os.sep)):
            raise ValueError(f"{name!r} is a folder. Give the name of a file.")
        if path.exists() and not path.is_file():
            raise ValueError(f"{name} is not an ordinary file. Give another name.")
        if path.exists() and not overwrite:
            raise ValueError(f"{name} exists. Give another name, or --overwrite to replace it.")
        if not path.parent.is_dir():
            raise ValueError(f"Cannot write {name}: the folder {path.parent} does not exist.")
        if not os.access(path.parent, os.W_OK | os.X_OK):
            raise ValueError(f"Cannot write {name}: no permission to write in {path.parent}.")
        taken.append(path)
