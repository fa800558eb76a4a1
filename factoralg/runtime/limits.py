"""How much memory and how many threads a call may use."""

import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from numbers import Real
from pathlib import Path
from typing import TypeVar

from factoralg.errors import InvalidInput, require_count

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Memory = int | float | str | None


@dataclass(frozen=True)
class Limits:
    """Bytes for a call's tables, and the number of threads that may work at once."""

    memory: int
    threads: int

    @staticmethod
    def of(memory: Memory = None, threads: int | None = None) -> "Limits":
        if threads is None:
            threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        require_count("threads", threads)
        return Limits(usable_memory() // 2 if memory is None else parse_bytes(memory), int(threads))

    def map(self, work: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
        """`work` on each item, in order, on at most `threads` threads. The caller's thread is one of them."""
        listed = list(items)
        count = max(1, min(self.threads, len(listed)))
        shares = [listed[len(listed) * i // count : len(listed) * (i + 1) // count] for i in range(count)]

        def run(share: list[Item]) -> list[Outcome]:
            return [work(item) for item in share]

        futures = [_pool(os.getpid()).submit(run, share) for share in shares[1:]]
        outcomes = run(shares[0])
        for share, future in zip(shares[1:], futures):
            # Taking back a share that has not started means that a busy pool can never deadlock its callers.
            outcomes += run(share) if future.cancel() else future.result()
        return outcomes


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="factoralg")


def usable_memory() -> int:
    """The least of physical memory, the control groups' limits and what is left of the address-space limit."""
    if not hasattr(os, "sysconf"):
        return 8 << 30
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    limits = [page * os.sysconf("SC_PHYS_PAGES"), *_group_limits()]
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            with suppress(OSError):
                limit -= page * int(
                    Path("/proc/self/statm").read_text().split()[0 if kind == resource.RLIMIT_AS else 5]
                )
            limits.append(max(limit, 1 << 24))
    return min(limits)


@cache
def _group_limits() -> list[int]:
    limits = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for folder in (group, *group.parents):
                for file in (folder / "memory.max", "memory" / folder / "memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):
                        limits.append(int(("/sys/fs/cgroup" / file).read_text()))
    return limits


def parse_bytes(size: object) -> int:
    """A number of bytes, or text such as "500MB" (powers of 1000) or "2 GiB" (powers of 1024)."""
    amount = size
    if isinstance(size, str) and (
        match := re.fullmatch(r"(\d+\.?\d*(?:e\d+)?) *([kmgt]?)(i?)b?", size.strip().lower())
    ):
        amount = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    if not isinstance(amount, Real) or not 1 <= float(amount) < 2**62:
        raise InvalidInput(f"memory must be a positive number of bytes or a size such as '4GB', not {size!r}.")
    return int(float(amount))


def format_bytes(size: float) -> str:
    for power, unit in enumerate(("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")):
        if size < 1000 * 1024**power:
            return f"{size / 1024**power:.3g} {unit}"
    return f"2^{int(size).bit_length() - 1} bytes"
