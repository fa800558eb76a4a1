"""Kernels: functions over flat arrays that run as plain Python on small jobs and through numba on the rest.

Loading numba takes half a second and a first compilation much longer, so nothing is imported or compiled until a job
is large enough to repay it, or until many small ones together would have.
"""

import sys
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factoralg.runtime.background import Rehearsal
from factoralg.runtime.progress import Compilation
from factoralg.runtime.threads import cached, load, loading

Array = NDArray[Any]

# About a tenth of a second of interpreted loop bodies.
INTERPRETED_WORK = 100_000

# Compiling a kernel of the planner takes about as long as this much. After a long wait, one more is no great matter.
_COMPILED_WORK, _LONG_WAIT = 15 * INTERPRETED_WORK, 10.0

# Once numba is imported, loading a kernel takes about the first. A process that has done the second is likely to go on.
_LOADING_WORK, _HABIT = INTERPRETED_WORK / 200, 2 * INTERPRETED_WORK

_loaded: list[str] = []


def kernels_loaded() -> int:
    return len(_loaded)


class Kernel:
    """Calling a kernel interprets it. `compiled` is the same function, and those it calls, through numba."""

    eager = False  # compile for any job at all

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.function = self._interpreted = function
        self._options, self.work, self._repaid, self._on_disk = options, 0.0, False, None

    def __call__(self, *arguments: Any) -> Any:
        return self._interpreted(*arguments)

    def in_numpy(self, twin: Callable[..., Any]) -> Callable[..., Any]:
        """Decorates a function that does the same on whole arrays. Interpreted kernels call it in this one's place."""
        self._interpreted = twin
        return twin

    def sized(self, work: float) -> Callable[..., Any]:
        """The form that suits a job of about `work` loop bodies. Both forms must give the same result."""
        return self.compiled if self._repaid or self.repays(work) else self._interpreted

    def repays(self, work: float, price: float = _COMPILED_WORK) -> bool:
        """Whether the work so far and this much more are worth loading the kernel or, at `price`, compiling it."""
        self.work += work
        patience = _LOADING_WORK if "numba" in sys.modules else INTERPRETED_WORK
        if Kernel.eager or self.work > price:
            self._repaid = True
        elif self.work > patience and not self._repaid:
            self._repaid = self._is_cached() or Compilation.seconds > _LONG_WAIT * price / _COMPILED_WORK
        return self._repaid

    def _is_cached(self) -> bool:
        if self._on_disk is None:
            self._on_disk = load("factoralg.runtime.compiler").is_cached(self._dispatcher)
        return bool(self._on_disk or getattr(self._dispatcher, "signatures", 0))

    def is_ready(self, work: float, price: float, rehearsal: Callable[[], object]) -> bool:
        """As `repays`, but a job waits only if its own work repays that. Otherwise a `rehearsal` runs beside it."""
        self.work += work
        if Kernel.eager or work > price:
            self._repaid = True
        elif not self._repaid and not Rehearsal.is_running():
            is_cheap = work > INTERPRETED_WORK or ("numba" in sys.modules and self.work > _LOADING_WORK)
            self._repaid = is_cheap and self._is_cached()
            if not self._repaid and self.work - work > _HABIT:
                Rehearsal.begin(rehearsal, partial(setattr, self, "_repaid", True))
        return self._repaid

    def compiled(self, *arguments: Any) -> Any:
        try:
            return self._dispatcher(*arguments)
        except SystemError as error:
            # Ctrl-C during a kernel surfaces while numba wraps up its results, as the cause of this error.
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            raise cause or error from None

    @cached
    def _dispatcher(self) -> Callable[..., Any]:
        with loading:
            if "_dispatcher" not in self.__dict__:
                _loaded.append(self.function.__name__)
                compiler = load("factoralg.runtime.compiler")
                self.__dict__["_dispatcher"] = (
                    self._quiet if compiler.DISABLED else compiler.compiled(self._twin(), self._options)
                )
            return self.__dict__["_dispatcher"]

    @cached
    def _callee(self) -> Callable[..., Any]:
        """The form in which other kernels call it."""
        if "intrinsic" in self._options:
            return self._options["intrinsic"]()
        if "inline" in self._options:
            return self._dispatcher
        return load("factoralg.runtime.compiler").callee(self._twin(), self._options)

    def _quiet(self, *arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            return self.function(*arguments)

    def _twin(self) -> FunctionType:
        """The same function, with compiled callees."""
        source = self.function
        callees = {name: used._callee for name, used in self._globals().items() if isinstance(used, Kernel)}
        twin = FunctionType(source.__code__, source.__globals__ | callees, source.__name__)
        twin.__qualname__ = f"{source.__name__}_{self.fingerprint}"
        return twin

    def _globals(self) -> dict[str, Any]:
        codes = [self.function.__code__]
        for code in codes:
            codes += [part for part in code.co_consts if isinstance(part, CodeType)]
        scope = self.function.__globals__
        return {name: scope[name] for code in codes for name in code.co_names if name in scope}

    @cached
    def fingerprint(self) -> str:
        """numba checks only a kernel's own file for staleness, though it freezes callees, constants and the fields of
        named tuples into the code. So all of those go into the name under which the kernel is cached."""
        scope = self.function.__globals__
        parts: list[Any] = [_source(self.function.__module__)]
        parts += [
            sorted(value) if isinstance(value, set) else value
            for value in self._options.values()
            if not callable(value)
        ]
        parts += [
            (name, kind._fields) for name, kind in scope.items() if isinstance(kind, type) and hasattr(kind, "_fields")
        ]
        for name, used in self._globals().items():
            if isinstance(used, Kernel):
                parts.append((name, used.fingerprint))
            elif not isinstance(used, ModuleType):
                parts.append((name, repr(used.tolist() if isinstance(used, np.ndarray) else used)))
        return f"{zlib.crc32(repr(parts).encode()):x}"


@cache
def _source(module: str) -> int:
    return zlib.crc32(Path(str(sys.modules[module].__file__)).read_bytes())


def kernel(function: Callable[..., Any]) -> Kernel:
    """A kernel that may allocate arrays."""
    return Kernel(function, {"_nrt": True, "fastmath": False})


def tight(function: Callable[..., Any]) -> Kernel:
    """A kernel that allocates nothing, so that taking views and calling it cost no reference counting."""
    return Kernel(function, {"_nrt": False, "fastmath": False})


def inlined(function: Callable[..., Any]) -> Kernel:
    """A helper that is pasted into its callers. Only so can a tight kernel be handed a view."""
    return Kernel(function, {"inline": "always"})


def fused(function: Callable[..., Any]) -> Kernel:
    """A tight kernel whose multiplications and additions may fuse.

    Sums are never reordered: with that freedom, a kernel rounds one way when just compiled and another when cached.
    """
    return Kernel(function, {"_nrt": False, "fastmath": {"contract"}})


@tight
def next_random(seed: int) -> int:
    """Park and Miller's generator on 1 to 2^31 - 2. It never overflows, so both forms of a kernel agree."""
    return seed * 48271 % 2147483647


@kernel
def grown(array: Array, needed: int) -> Array:
    """The array itself if it has `needed` entries, or else a longer copy."""
    if needed <= len(array):
        return array
    longer = np.empty(2 * needed, array.dtype)
    for i in range(len(array)):
        longer[i] = array[i]
    return longer
