"""The files from which a solver's process reads each network's tape.

A model holds no path. Its networks' files are written when an NL file is, by whichever process
writes it, so that a clone or a pickle works anywhere.
"""

from __future__ import annotations

import os
import tempfile
import weakref
from contextlib import suppress
from multiprocessing.util import get_temp_dir
from pathlib import Path

from idaes_tnn.graph import Graph
from idaes_tnn.tape import encode_path, lower

_WRITTEN: weakref.WeakKeyDictionary[Graph, tuple[int, Path]] = weakref.WeakKeyDictionary()

# This folder is the user's alone, and is removed at exit. Workers that start later share it, so
# their files go too, although a pool may kill them. That is why it is asked for at once.
with suppress(OSError):
    get_temp_dir()


def tape_argument(graph: Graph) -> str:
    """The path of the graph's tape, as ``tnn_network`` takes it."""
    process, path = _WRITTEN.get(graph, (None, None))
    if path is None or process != os.getpid() or not path.exists():
        folder = Path(get_temp_dir())
        folder.mkdir(mode=0o700, exist_ok=True)  # A long job may outlive a sweep of old files.
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".tape", delete=False) as file:
            path = Path(file.name)
            weakref.finalize(graph, _remove, path, os.getpid())
            file.write(lower(graph))
        _WRITTEN[graph] = os.getpid(), path
    return encode_path(path)


def _remove(path: Path, writer: int) -> None:
    if writer == os.getpid():  # and not a fork of it
        path.unlink(missing_ok=True)
