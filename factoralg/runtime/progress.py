"""Long work reports its progress here, so that the command can show it and a deadline can stop it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class OutOfTime(Exception):
    """The deadline has passed."""


class Watcher:
    """Keeps the best answer so far. Subclasses also draw progress."""

    best: Any = None

    def advance(self, stage: str, fraction: float) -> None:
        """The named stage is `fraction` done."""


_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def until(moment: float) -> Iterator[None]:
    """Abandon the block at its first report after this `time.monotonic()`."""
    token = _deadline.set(min(moment, _deadline.get()))
    try:
        yield
    except OutOfTime:
        pass
    finally:
        _deadline.reset(token)


def report(stage: str, fraction: float) -> None:
    if time.monotonic() > _deadline.get():
        raise OutOfTime
    if watcher := _watcher.get():
        watcher.advance(stage, fraction)


def offer(answer: Any) -> None:
    """Hand over an answer that is worth printing if the user interrupts."""
    if watcher := _watcher.get():
        watcher.best = answer
