"""Writing a file whole or not at all."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


@contextmanager
def atomic_write(
    path: str | os.PathLike[str], *, overwrite: bool = True, binary: bool = False
) -> Iterator[IO[Any]]:
    """Yield a stream (UTF-8 unless ``binary``) that becomes ``path`` once the block succeeds.

    After any failure ``path`` is as it was. A replaced file keeps its permissions, and a symbolic
    link keeps pointing at it. Without ``overwrite``, an existing file raises ``FileExistsError``.
    """
    target = Path(os.path.realpath(path))
    exists = FileExistsError(errno.EEXIST, "Pass overwrite=True to replace the file", str(path))
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "Give the name of a file, not a folder", str(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "The folder does not exist", str(target.parent))
    if not overwrite and target.exists():
        raise exists
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb" if binary else "x", encoding=None if binary else "utf-8") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if not overwrite:
            try:
                # Unlike a rename, a link fails if another writer has taken the name meanwhile.
                os.link(draft, target)
                return
            except OSError:  # The name is taken, or the file system has no hard links.
                if target.exists():
                    raise exists from None
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
