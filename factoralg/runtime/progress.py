"""Lets the command watch long work. A watcher never changes a result."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class Watcher:
    """Keeps the best answer so far. Subclasses also draw progress."""

    best: Any = None

    def advance(self, stage: str, fraction: float) -> None:
        """The named stage is `fraction` done."""


_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def report(stage: str, fraction: float) -> None:
    if watcher := _watcher.get():
        watcher.advance(stage, fraction)


def offer(answer: Any) -> None:
    """Hand over an answer that is worth printing if the user interrupts."""
    if watcher := _watcher.get():
        watcher.best = answer
