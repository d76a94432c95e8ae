"""Numba's compiler, made to do each thing once, and its cache, made to replace what is damaged."""

from __future__ import annotations

import dis
import gc
import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

from numba.core import compiler, config, types
from numba.core.base import BaseContext
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.registry import CPUDispatcher
from numba.core.serialize import dumps
from numba.core.targetconfig import ConfigStack
from numba.core.typing.templates import AbstractTemplate
from numba.extending import lower_builtin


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
        dispatcher._cache = _Cache(dispatcher.py_func)  # type: ignore[attr-defined]


def awaits_cache(dispatcher: object) -> bool:
    """Whether the function has a folder to cache in, and no code there yet."""
    disk = getattr(dispatcher, "_cache", None)
    try:
        return isinstance(disk, _Cache) and not disk._cache_file._load_index()
    except Exception:  # It is damaged.
        return True


class _Compiler(compiler.Compiler):
    """Numba compiles its own ``zeros``, ``dot`` and so on again for each set of options that a
    caller has. Here all callers show the same, which are the strict ones.
    """

    def define_pipelines(self) -> Any:
        shown = ConfigStack().top()  # a copy of the options that this function is compiled with
        for option in ("fastmath", "no_compile", "no_cpython_wrapper"):
            shown.discard(option)
        return super().define_pipelines()


class _Unfinished(JITCodeLibrary):
    """Code that is optimised, and becomes machine code, only as a part of its outermost caller."""

    loops = False

    def add_ir_module(self, module: Any) -> None:
        # A copy of a loop at each call would be vectorised anew, and saves next to nothing.
        for function in module.functions:
            if self.loops and function.name.startswith("_ZN") and not function.is_declaration:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Dispatcher(CPUDispatcher):
    """Numba would finish a function alone, then again within each caller up the chain."""

    def compile(self, signature: Any) -> Any:
        """Compiling makes so many objects that the collector would take a sixth of the time."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile(signature)
        finally:
            if collecting:
                gc.enable()

    @cached_property
    def _numba_type_(self) -> Any:
        """What compiled callers see in its place."""
        inner = cache(self._compile_inner)

        class Template(AbstractTemplate):
            key = self.py_func

            def generic(self, arguments: Any, keywords: Any) -> Any:
                return None if keywords else inner(tuple(map(types.unliteral, arguments))).signature

        @lower_builtin(self.py_func, types.VarArg(types.Any))
        def call(context: BaseContext, builder: Any, signature: Any, arguments: Any) -> Any:
            result = inner(signature.args)
            context.add_linking_libs([result.library])
            return context.call_internal(builder, result.fndesc, signature, arguments)

        return types.Function(Template)

    def _compile_inner(self, arguments: tuple[types.Type, ...]) -> Any:
        flags = self.targetdescr.options.parse_as_flags(compiler.Flags(), self.targetoptions)
        flags.no_compile = flags.no_cpython_wrapper = True
        contexts: tuple[Any, Any] = self.typingctx, self.targetctx
        library = _Unfinished(contexts[1].codegen(), self.py_func.__qualname__)
        library.loops = any(x.opname == "FOR_ITER" for x in dis.get_instructions(self.py_func))
        return compiler.compile_extra(
            *contexts, self.py_func, arguments, None, flags, {}, library, _Compiler
        )


def jit(function: Callable[..., object], **options: object) -> Any:
    """As ``numba.njit`` with a cache, for plain loops: array expressions are not fused, and
    compiled callers pass every argument, by position.
    """
    if config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    options |= {"nopython": True, "no_cfunc_wrapper": True, "no_rewrites": True}
    cache_on_disk(compiled := _Dispatcher(function, {}, options, pipeline_class=_Compiler))
    return compiled
