"""All that we ask of numba. Its options and classes that start with an underscore are why its version has a ceiling."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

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


def is_cached(dispatcher: Any) -> bool:
    try:
        return bool(dispatcher.signatures or dispatcher._cache._cache_file._load_index())
    except Exception:  # there is no cache, or it is damaged
        return False
