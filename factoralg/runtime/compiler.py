"""All that we ask of numba. Its options and classes that start with an underscore are why its version has a ceiling."""

import inspect
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Flags, compile_extra
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.types.misc import unliteral
from numba.extending import intrinsic

from factoralg.runtime.background import Rehearsal
from factoralg.runtime.progress import Compilation, Stopwatch
from factoralg.runtime.threads import fork_locks

DISABLED = bool(numba.config.DISABLE_JIT)
fork_locks.append(global_compiler_lock)


class _Timer(event.Listener):
    """Times the compilation of our kernels. numba compiles in one thread at a time, and nests a kernel's callees."""

    def __init__(self) -> None:
        self._depth, self._since = 0, 0.0

    def _lap(self, happening: Any, change: int) -> None:
        if happening.data["dispatcher"].py_func.__module__.startswith("factoralg."):
            now = time.monotonic()
            if self._depth and not Rehearsal.is_this_thread():
                Compilation.add(now - self._since)
            self._depth, self._since = self._depth + change, now

    def on_start(self, happening: Any) -> None:
        self._lap(happening, 1)

    def on_end(self, happening: Any) -> None:
        self._lap(happening, -1)

    @property
    def running(self) -> bool:
        return self._depth > 0


class _Interrupter(event.Listener):
    def on_start(self, happening: Any) -> None:
        Rehearsal.check()

    def on_end(self, happening: Any) -> None:
        pass


_TIMER = _Timer()
event.register("numba:run_pass", _Interrupter())
event.register("numba:compile", _TIMER)


class _ForgivingCache(FunctionCache):
    """A damaged file or a full disk costs a compilation, and nothing more."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            if (found := super().load_overload(signature, context)) is not None:
                return found
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()
        if not _TIMER.running:
            Stopwatch.own().before_compiling()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)


def compiled(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    try:
        dispatcher._cache = _ForgivingCache(function)
    except (RuntimeError, OSError):  # numba reads no cache that it could not also write
        Compilation.saved = False
    return dispatcher


class _RawLibrary(JITCodeLibrary):
    """Code that is only ever linked into another library, which optimises it and turns it into instructions."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def callee(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    """For calls from other kernels alone.

    numba would compile it anew for each constant argument, give it a wrapper for Python, and optimise it again at each
    level of calls above it. That takes up to four times as long.
    """

    @cache
    def lowered(arguments: tuple[Any, ...]) -> Any:
        flags, context = Flags(), cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, {"nopython": True, "error_model": "numpy", **options})
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        library = _RawLibrary(context.codegen(), function.__qualname__)
        return compile_extra(cpu_target.typing_context, context, function, arguments, None, flags, {}, library)

    def typer(_: Any, *arguments: Any) -> Any:
        result = lowered(tuple(map(unliteral, arguments)))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([result.library])
            return context.call_internal(builder, result.fndesc, signature, values)

        return result.signature, generate

    own = inspect.signature(function).parameters.values()
    typer.__signature__ = inspect.Signature([inspect.Parameter("_", inspect.Parameter.POSITIONAL_ONLY), *own])  # type: ignore[attr-defined]
    typer.__name__ = function.__name__
    return intrinsic(typer)


def is_cached(dispatcher: Any) -> bool:
    try:
        return bool(dispatcher.signatures or dispatcher._cache._cache_file._load_index())
    except Exception:  # there is no cache, or it is damaged
        return False
