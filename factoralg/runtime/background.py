"""Loads or compiles kernels on a thread of their own, while small jobs go on without them."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

# Hooks for a fork run last first. That module's takes locks which a rehearsal needs, so ours must come after it.
import factoralg.runtime.threads  # noqa: F401

# Seconds for which a thread keeps Python's lock meanwhile. With the usual 5 ms, a job would wait that long after each
# NumPy call that lets go of it.
_SWITCH_INTERVAL = 2e-4


class Abandoned(BaseException):
    """The process is about to end or to fork, so the compiler must stop."""


class Rehearsal(threading.Thread):
    """Runs a small job with its kernels, and throws the answer away. There is one at a time."""

    current: Rehearsal | None = None
    _starting = threading.Lock()

    def __init__(self, job: Callable[[], object], then: Callable[[], None]) -> None:
        super().__init__(name="factoralg compiler", daemon=True)
        self._job = job
        self._then = then
        self.is_wanted = True

    @classmethod
    def begin(cls, job: Callable[[], object], then: Callable[[], None]) -> None:
        """`then` is called once the job has ended, unless it was abandoned. A fault will show when it is run again."""
        with cls._starting, suppress(RuntimeError):  # no thread can start while the process ends
            if not cls.is_running():
                (made := cls(job, then)).start()
                cls.current = made

    @classmethod
    def is_running(cls) -> bool:
        return cls.current is not None and cls.current.is_alive()

    def run(self) -> None:
        interval = sys.getswitchinterval()
        sys.setswitchinterval(min(interval, _SWITCH_INTERVAL))
        try:
            with suppress(Abandoned):
                with suppress(Exception):
                    self._job()
                self._then()
        finally:
            sys.setswitchinterval(interval)

    @staticmethod
    def is_this_thread() -> bool:
        return isinstance(threading.current_thread(), Rehearsal)

    @staticmethod
    def check() -> None:
        """The compiler calls this between its passes."""
        if isinstance(own := threading.current_thread(), Rehearsal) and not own.is_wanted:
            raise Abandoned


def _abandon() -> None:
    """A process that ends while LLVM runs may crash, and a child would inherit the compiler's locks."""
    if (running := Rehearsal.current) is not None and running is not threading.current_thread():
        running.is_wanted = False
        running.join()


def _forget() -> None:
    Rehearsal.current, Rehearsal._starting = None, threading.Lock()


atexit.register(_abandon)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_abandon, after_in_child=_forget)
