"""log Z and its derivatives for rows of log weights, read and written in the caller's own layout and precision."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from factoralg.engines.contraction.batches.lanes import aligned_arena, laid_out, lanes_for, new_scratch, operate, parts
from factoralg.engines.contraction.compiled import FLOOR, LOW
from factoralg.engines.contraction.vectors import LANES
from factoralg.engines.elementary import exponentiate, fill
from factoralg.network.shape import EXTREME
from factoralg.planning.plan import ContractionPlan
from factoralg.planning.schedule import DOWN, FIRST, FIRST_GRADIENT, STEP
from factoralg.runtime.jit import Array, fused, kernel
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import cached

# A loop over so many floats repays its checks.
_WIDTH = 64


@dataclass(frozen=True, eq=False)
class Placing:
    """A row's entries are added to `base` at their `targets` among the plan's entries. One with -1 is left out."""

    targets: Array
    base: Array

    @cached
    def sources(self) -> Array:
        """Those that are not left out, in the order of their targets."""
        return np.argsort(self.targets, kind="stable")[np.count_nonzero(self.targets < 0) :]


class Leaves(NamedTuple):
    """The plan's factors: where each has its entries, and its `sources`. Those have their `places` in the arena."""

    offsets: Array
    base: Array
    starts: Array
    sources: Array
    places: Array


class RowRunner:
    """It keeps its last layout and arenas, because mapping fresh memory takes as long as a small batch does."""

    def __init__(self, plan: ContractionPlan, placing: Placing) -> None:
        self._plan, self._placing = plan, placing
        self._kept: tuple[int, Any, Any] = 0, None, None
        self._idle = list[Array]()

    def __reduce__(self) -> tuple[Any, ...]:
        return RowRunner, (self._plan, self._placing)

    def _laid_out(self, lanes: int) -> tuple[Leaves, tuple]:
        if (kept := self._kept)[0] != lanes:
            layout, offsets, sources = (
                laid_out(self._plan.down, lanes),
                self._plan.tree.shape.offsets,
                self._placing.sources,
            )
            (operations, children, sizes), targets = layout[:3], self._placing.targets[sources]
            # A factor's gradient is used at once, so all can share two places, which then stay in the cache.
            for side in range(2):
                factors = children[operations[:, STEP], side]
                shared = offsets[-1] * lanes if side == 0 else 2 * offsets[-1] * lanes - sizes[factors]
                np.copyto(operations[:, FIRST_GRADIENT + side], shared, where=factors <= len(children))
            leaves = Leaves(offsets, self._placing.base, np.searchsorted(targets, offsets), sources, targets * lanes)
            kept = self._kept = lanes, leaves, layout
        return kept[1:]

    def run(self, rows: Array, directions: Array | None, limits: Limits) -> tuple[Array, Array]:
        """log Z of each row, and its gradient or, with `directions`, the Hessian times those.

        log Z is NaN where a row must be run alone: the plan is large, the range was lost, or a number is unsound.
        """
        totals, results, copies = np.full(len(rows), np.nan), np.empty_like(rows), 1 if directions is None else 2
        if not rows.size or not (
            lanes := lanes_for(self._plan, len(rows), _run, limits.holding(limits.memory // copies))
        ):
            return totals, results
        (leaves, layout), size = self._laid_out(lanes), copies * self._plan.down.size * lanes
        results[:, np.flatnonzero(self._placing.targets < 0)] = 0

        def work(part: slice, limits: Limits) -> None:
            limits.report("Rows", part.start / len(rows))
            along, arena = rows[:0] if directions is None else directions[part], np.empty(0)
            with suppress(IndexError):
                arena = self._idle.pop()
            arena = arena if len(arena) >= size else aligned_arena(size)
            _run.compiled(
                rows[part].ravel(),
                along.ravel(),
                results[part].ravel(),
                totals[part],
                leaves,
                layout,
                lanes,
                arena[:size],
            )
            self._idle.append(arena)

        limits.map(work, parts(len(rows), lanes))
        return totals, results


@fused
def _start(table: Array, base: Array, lanes: int) -> None:
    """Most of a base is 0."""
    fill(table, 0.0)
    for entry in range(len(base)):
        if base[entry] != 0:
            fill(table[entry * lanes : (entry + 1) * lanes], base[entry])


@fused
def _move(rows: Array, firsts: Array, leaves: Leaves, leaf: int, arena: Array, inwards: bool) -> None:
    """Adds a factor's entries to the arena from the rows that begin at `firsts`, or copies them back."""
    for group in range(0, len(firsts), LANES):
        own = firsts[group : group + LANES]
        for k in range(leaves.starts[leaf], leaves.starts[leaf + 1]):
            source, target = np.uint64(leaves.sources[k]), np.uint64(leaves.places[k] + group)
            if inwards:
                for lane in range(LANES):
                    arena[target + np.uint64(lane)] += rows[own[lane] + source]
            else:
                for lane in range(LANES):
                    rows[own[lane] + source] = arena[target + np.uint64(lane)]


@fused
def _to_weights(table: Array, tops: Array, bottoms: Array, totals: Array) -> float:
    """Scales each lane's table to a largest weight of 1. Returns log2 of the least positive one, or NaN.

    `tops` and `bottoms` hold the lanes several times over, so that the loops are long enough to vectorise.
    """
    lanes, width, least = len(totals), min(len(tops), len(table)), 0.0
    fill(tops[:width], -np.inf)
    fill(bottoms[:width], np.inf)
    for low in range(0, len(table), width):
        line = table[low : low + width]
        for i in range(len(line)):
            value = line[i] if line[i] == line[i] else np.inf
            tops[i] = value if value > tops[i] else tops[i]
            value = value if value > -np.inf else np.inf
            bottoms[i] = value if value < bottoms[i] else bottoms[i]
    for i in range(width - 1, lanes - 1, -1):
        tops[i - lanes], bottoms[i - lanes] = max(tops[i - lanes], tops[i]), min(bottoms[i - lanes], bottoms[i])
    for lane in range(lanes):
        tops[lane] = tops[lane] if tops[lane] > -np.inf else 0.0
        if abs(tops[lane]) > EXTREME:
            return np.nan
        totals[lane] += tops[lane]
        least = min(least, bottoms[lane] - tops[lane])
    for i in range(lanes, width):
        tops[i] = tops[i - lanes]
    for low in range(0, len(table), width):
        line = table[low : low + width]
        for i in range(len(line)):
            line[i] -= tops[i]
    exponentiate(table)
    return least / math.log(2)


@fused
def _to_beliefs(table: Array, gradient: Array, slope: Array, turned: Array) -> bool:
    """Or, given the slopes of both, to the slope of the beliefs. Returns False if a gradient has overflowed."""
    sound = True
    if len(slope):
        for i in range(len(table)):
            table[i] = slope[i] * gradient[i] + table[i] * turned[i]
    else:
        for i in range(len(table)):
            table[i] *= gradient[i]
    for i in range(len(table)):
        sound &= abs(table[i]) < np.inf
    return sound


@kernel
def _run(
    rows: Array,
    directions: Array,
    results: Array,
    totals: Array,
    leaves: Leaves,
    layout: tuple,
    lanes: int,
    arena: Array,
) -> None:
    """A factor is loaded just before its step up, and its result is stored just after its step down."""
    (operations, children, sizes, _, _, top), twin = layout, len(arena) // 2 if len(directions) else 0
    records, scratch, lines = np.zeros((len(sizes), 3)), new_scratch(), np.zeros((3, lanes * max(_WIDTH // lanes, 1)))
    firsts, logs = np.zeros(lanes, np.uint64), lines[0][:lanes]
    for low in range(0, len(totals), lanes):
        for lane in range(lanes):  # those beyond the last row repeat it
            firsts[lane], logs[lane] = min(low + lane, len(totals) - 1) * (len(rows) // len(totals)), 0.0
        sound, index = True, 0
        while sound and index < len(operations):
            row = operations[index]
            for side in range(2):
                leaf = children[row[STEP], side]
                if index < top and leaf <= len(children):
                    table, slope = arena[row[FIRST + side] :][: sizes[leaf]], arena[twin + row[FIRST + side] :]
                    _start(table, leaves.base[leaves.offsets[leaf] : leaves.offsets[leaf + 1]], lanes)
                    _move(rows, firsts, leaves, leaf, arena, np.bool_(True))
                    records[leaf, LOW] = _to_weights(table, lines[1], lines[2], logs)
                    sound = sound and records[leaf, LOW] > FLOOR
                    if twin:
                        fill(slope[: len(table)], 0.0)
                        _move(directions, firsts, leaves, leaf, arena[twin:], np.bool_(True))
                        for i in range(len(table)):
                            slope[i] *= table[i]
            sound = sound and operate(layout, index, arena, twin, records, scratch, logs)
            for side in range(2):
                leaf, first, gradient = children[row[STEP], side], row[FIRST + side], row[FIRST_GRADIENT + side]
                if sound and row[DOWN] and leaf <= len(children):
                    slope = arena[twin + first :][: sizes[leaf] if twin else 0]
                    sound = _to_beliefs(
                        arena[first : first + sizes[leaf]], arena[gradient:], slope, arena[twin + gradient :]
                    )
                    _move(results, firsts, leaves, leaf, arena, np.bool_(False))
            index += 1
        for lane in range(min(lanes, len(totals) - low) if sound else 0):
            totals[low + lane] = logs[lane]
