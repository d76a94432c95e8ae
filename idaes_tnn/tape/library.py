"""Finds and loads the C library, whose interface is ``c/tnn.h``."""

from __future__ import annotations

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from urllib.parse import quote

_DERIVATIVE = (c_void_p, c_void_p, c_void_p, c_size_t, c_void_p)
_SIGNATURES = {
    "tnn_read_tape": (c_void_p, c_char_p, c_size_t, POINTER(c_char_p)),
    "tnn_free_tape": (None, c_void_p),
    "tnn_new_workspace": (c_void_p, c_void_p),
    "tnn_free_workspace": (None, c_void_p),
    "tnn_values": (None, c_void_p, c_void_p, c_void_p),
    "tnn_jacobian": (c_int, *_DERIVATIVE),
    "tnn_gradient": (c_int, *_DERIVATIVE, c_void_p),
    "tnn_hessian": (c_int, *_DERIVATIVE, c_void_p),
}


def library_path() -> Path | None:
    """The library that holds ``tnn_network``, or None if it was installed without a C compiler."""
    path = Path(__file__).resolve().with_name("libtnn.1.dll" if os.name == "nt" else "libtnn.1.so")
    return path if path.is_file() else None


def encode_path(path: str | os.PathLike[str]) -> str:
    """A tape's path as the first argument of ``tnn_network``: percent-encoded, with = for %.

    Pyomo's NL writer miscounts a string that is not ASCII, and takes % for a format of its own.
    """
    return quote(os.fsencode(path)).replace("%", "=")


@cache
def load_library() -> ctypes.CDLL | None:
    """The library with its functions typed, or None if it was not built."""
    if (path := library_path()) is None:
        return None
    library = ctypes.CDLL(str(path))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
