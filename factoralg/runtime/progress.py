"""Who hears of a call's progress, and the clock that its deadline is read from."""

from __future__ import annotations

import io
import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

_NOTICEABLE = 2.0
_NOTICE = "Note: compiling kernels, which is done once and may take a minute. `factoralg precompile` does them all."
_UNSAVED = (
    "Note: compiling kernels. No cache folder is writable, so every process must do it again. "
    "Set NUMBA_CACHE_DIR to a writable copy of a precompiled cache."
)


class OutOfTime(Exception):
    """The deadline has passed."""


class Stopped(Exception):
    """Another thread of the call has failed or was interrupted, so this one's work is not wanted."""


class Watcher:
    """Keeps the best answer so far. Subclasses also draw progress."""

    best: Any = None

    def advance(self, stage: str, fraction: float) -> None:
        """The named stage is `fraction` done."""

    def offer(self, answer: Any) -> None:
        self.best = answer


class Bar(Watcher):
    """Appears only on a terminal, and only once the work has taken a second."""

    def __init__(self) -> None:
        self._due = time.monotonic() + 1 if sys.stderr and sys.stderr.isatty() else math.inf
        self._progress: Any = None

    def advance(self, stage: str, fraction: float) -> None:
        if time.monotonic() < self._due:
            return
        if self._progress is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

            columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
            self._progress = Progress(*columns, console=Console(stderr=True), transient=True)
            self._task = self._progress.add_task(stage, total=1.001)
            self._progress.start()
        if error := getattr(self.best, "error", None):
            stage = f"{stage}; the error so far is about {error:.1g}"
        self._progress.update(self._task, description=stage, completed=min(fraction, 1))

    def close(self) -> None:
        if self._progress is not None:
            self._progress.stop()


# The public calls take no watcher, so the command leaves one here. It is read once, when a call's limits are made.
chosen_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = chosen_watcher.set(watcher)
    try:
        yield
    finally:
        chosen_watcher.reset(token)


class Stopwatch:
    """One thread's clock. It stands still while that thread, or a worker on its behalf, compiles kernels."""

    _threads = threading.local()

    def __init__(self) -> None:
        self.compiling, self._allowed = 0.0, math.inf

    @classmethod
    def own(cls) -> Stopwatch:
        """The compiler knows only which thread it is in, and so finds the clock by that."""
        return vars(cls._threads).get("watch") or vars(cls._threads).setdefault("watch", cls())

    def lend(self) -> None:
        """To the calling thread, which is a worker."""
        self._threads.watch = self

    def now(self) -> float:
        return time.monotonic() - self.compiling

    @contextmanager
    def compiling_at_most(self, seconds: float) -> Iterator[None]:
        """After so many seconds of compilation, the block raises OutOfTime rather than begin on another kernel."""
        before, self._allowed = self._allowed, min(self._allowed, self.compiling + seconds)
        try:
            yield
        finally:
            self._allowed = before

    def before_compiling(self) -> None:
        if self.compiling > self._allowed:
            raise OutOfTime


def clock() -> float:
    return Stopwatch.own().now()


class Compilation:
    """The seconds that this process has spent compiling kernels, and the one note about it."""

    seconds = 0.0
    announced = False
    saved = True  # whether what it compiles reaches a cache

    @classmethod
    def add(cls, seconds: float) -> None:
        Stopwatch.own().compiling += seconds
        cls.seconds += seconds
        if cls.seconds > _NOTICEABLE and not cls.announced:
            cls.announced = True
            with suppress(OSError, ValueError):
                print(_NOTICE if cls.saved else _UNSAVED, file=sys.stderr or io.StringIO(), flush=True)
