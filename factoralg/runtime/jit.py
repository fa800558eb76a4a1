"""Kernels: functions over flat arrays that run as plain Python on small jobs and through numba on the rest.

Loading numba takes half a second and a first compilation much longer, so nothing is imported or compiled until a job
is large enough to repay it.
"""

import sys
import threading
import zlib
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# About a tenth of a second of interpreted loop bodies.
INTERPRETED_WORK = 100_000

_building = threading.RLock()
_loaded: list[str] = []


def kernels_loaded() -> int:
    return len(_loaded)


class Kernel:
    """Calling a kernel interprets it. `compiled` is the same function, and those it calls, through numba."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.function = function
        self._options = options

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def sized(self, work: float) -> Callable[..., Any]:
        """The form that suits a job of about `work` loop bodies. Both forms must give the same result."""
        patience = INTERPRETED_WORK / 50 if "numba" in sys.modules else INTERPRETED_WORK
        return self.compiled if "compiled" in self.__dict__ or work > patience else self.function

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        import numba

        source = self.function
        with _building:
            _loaded.append(source.__name__)
            scope = dict(source.__globals__)
            for name in source.__code__.co_names:
                if isinstance(scope.get(name), Kernel):
                    scope[name] = scope[name].compiled
            twin = FunctionType(source.__code__, scope, source.__name__)
            # numba checks only the caller's file for staleness, so the cache key carries the callees' files too.
            twin.__qualname__ = f"{source.__name__}_{sum(map(_checksum, self._modules())):x}"
            options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **self._options}
            try:
                return numba.njit(cache=True, **options)(twin)
            except RuntimeError:  # no cache folder is writable
                return numba.njit(**options)(twin)

    def _modules(self) -> set[str]:
        modules = {self.function.__module__}
        for name in self.function.__code__.co_names:
            used = self.function.__globals__.get(name)
            if isinstance(used, Kernel):
                modules |= used._modules()
            elif str(getattr(used, "__module__", "")).startswith("factoralg."):
                modules.add(used.__module__)
        return modules


@cache
def _checksum(module: str) -> int:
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
