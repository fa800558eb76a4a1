"""Long work reports its progress here, so that the command can show it and a deadline can stop it."""

import io
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

_NOTICEABLE = 2.0
_NOTICE = "Note: compiling kernels, which is done once and may take a minute. `factoralg precompile` does them all."


class OutOfTime(Exception):
    """The deadline has passed."""


class Watcher:
    """Keeps the best answer so far. Subclasses also draw progress."""

    best: Any = None

    def advance(self, stage: str, fraction: float) -> None:
        """The named stage is `fraction` done."""


_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)
_last_compilation: ContextVar[float] = ContextVar("last_compilation", default=math.inf)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


class Compilation:
    """The seconds that this process has spent compiling kernels, which no time limit counts."""

    seconds = 0.0
    announced = False

    @classmethod
    def begin(cls) -> None:
        if cls.seconds > _last_compilation.get():
            raise OutOfTime

    @classmethod
    def add(cls, seconds: float) -> None:
        cls.seconds += seconds
        if cls.seconds > _NOTICEABLE and not cls.announced:
            cls.announced = True
            with suppress(OSError, ValueError):
                print(_NOTICE, file=sys.stderr or io.StringIO(), flush=True)


def clock() -> float:
    """Seconds on a clock that stands still during compilation."""
    return time.monotonic() - Compilation.seconds


def remaining() -> float:
    """Seconds until the deadline, for work that cannot be stopped once it has begun."""
    return _deadline.get() - clock()


@contextmanager
def until(moment: float, compiling: float = math.inf) -> Iterator[None]:
    """Abandon the block at its first report after this `clock()`.

    Once it has compiled for `compiling` seconds, it is also abandoned rather than begin on another kernel.
    """
    deadline = _deadline.set(min(moment, _deadline.get()))
    last = _last_compilation.set(min(Compilation.seconds + compiling, _last_compilation.get()))
    try:
        yield
    except OutOfTime:
        pass
    finally:
        _deadline.reset(deadline)
        _last_compilation.reset(last)


def report(stage: str, fraction: float) -> None:
    if clock() > _deadline.get():
        raise OutOfTime
    if watcher := _watcher.get():
        watcher.advance(stage, fraction)


def offer(answer: Any) -> None:
    """Hand over an answer that is worth printing if the user interrupts."""
    if watcher := _watcher.get():
        watcher.best = answer
