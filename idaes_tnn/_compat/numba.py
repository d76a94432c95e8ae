"""Numba's cache on disk, made to recompile what is damaged."""

from __future__ import annotations

import hashlib
import pickle
from contextlib import suppress

from numba.core.base import BaseContext
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.serialize import dumps


class _Checksummed(CompileResultCacheImpl):
    """Damaged machine code can unpickle, and would then crash or give wrong bounds."""

    def reduce(self, cres: CompileResult) -> tuple[bytes, bytes]:
        data = dumps(super().reduce(cres))
        return hashlib.sha256(data).digest(), data

    def rebuild(self, target_context: BaseContext, payload: tuple[bytes, bytes]) -> CompileResult:
        digest, data = payload
        if hashlib.sha256(data).digest() != digest:
            raise ValueError("The cached code does not match its checksum.")
        return super().rebuild(target_context, pickle.loads(data))


class _Cache(FunctionCache):
    _impl_class = _Checksummed

    def load_overload(self, sig: object, target_context: BaseContext) -> CompileResult | None:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # Unpickling damaged bytes may raise anything.
            try:
                self.flush()  # Saving reads the index first.
            except OSError:
                self.disable()
            return None

    def save_overload(self, sig: object, data: CompileResult) -> None:
        with suppress(OSError):  # A full disk costs only the next process's time.
            super().save_overload(sig, data)


def cache_on_disk(dispatcher: Dispatcher) -> None:
    """As ``cache=True``, wherever there is a folder to cache in."""
    with suppress(RuntimeError):
        function = getattr(dispatcher, "py_func", dispatcher)
        dispatcher._cache = _Cache(function)  # type: ignore[attr-defined]
