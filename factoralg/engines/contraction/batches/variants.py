"""Beliefs for sets of numbers whose tables come from a common stock, as those of rows of evidence do."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from factoralg.engines.contraction.batches.lanes import aligned_arena, laid_out, lanes_for, new_scratch, operate, parts
from factoralg.engines.contraction.compiled import FLOOR, HIGH, LOW
from factoralg.engines.elementary import fill
from factoralg.network.runs import ranges, reduce_runs, spread
from factoralg.network.shape import Shape
from factoralg.planning.plan import ContractionPlan
from factoralg.runtime.jit import Array, fused, kernel
from factoralg.runtime.limits import Limits


@dataclass(frozen=True, eq=False)
class Variants:
    """Sets of numbers for one shape, taken from a common stock of tables that begin at `offsets`.

    In set r, entry e of factor f is logs[picks[f, r] + within[e]].
    """

    shape: Shape
    logs: Array
    offsets: Array
    picks: Array
    within: Array

    @staticmethod
    def of_rows(shape: Shape, rows: Array) -> Variants:
        picks = shape.offsets[-1] * np.arange(len(rows))[:, None] + shape.offsets[:-1]
        return Variants(
            shape, rows.ravel(), np.append(picks, rows.size), picks.T.copy(), ranges(0 * shape.sizes, shape.sizes)
        )

    def __len__(self) -> int:
        return self.picks.shape[1]

    def logs_of(self, rows: int | slice) -> Array:
        return self.logs[spread(self.picks[:, rows].T, self.shape.offsets) + self.within]


def run_variants(
    plan: ContractionPlan, sets: Variants, weights: Array | None, totals: Array, beliefs: Array, limits: Limits
) -> None:
    """Fills in log Z and the first entries' probabilities or, with `weights`, adds their weighted sum to one row.

    A total stays NaN where its set must be run alone: the plan is large, or linear arithmetic lost range.
    """
    if not (lanes := lanes_for(plan, len(sets), _run, limits)):
        return
    tops = spread(np.maximum(reduce_runs(np.maximum, sets.logs, sets.offsets), -1e300), sets.offsets)
    shifted, layout = sets.logs - tops, laid_out(plan.down, lanes)
    lows = reduce_runs(np.minimum, np.where(shifted > -np.inf, shifted, 0), sets.offsets) / math.log(2)
    stock = np.exp(shifted), tops, spread(lows, sets.offsets), sets.within, sets.shape.offsets

    def work(part: slice, limits: Limits) -> Array:
        limits.report("Rows", part.start / len(sets))
        own, shares = (beliefs[part], np.empty(0)) if weights is None else (np.zeros(beliefs.shape), weights[part])
        _run.compiled(
            sets.picks,
            part.start,
            shares,
            totals[part],
            own,
            stock,
            layout,
            lanes,
            aligned_arena(plan.down.size * lanes),
        )
        return own

    found = limits.map(work, parts(len(sets), lanes))
    if weights is not None:
        beliefs += sum(found)


@fused
def _load(picks: Array, stock: tuple, firsts: Array, arena: Array, records: Array, scales: Array) -> bool:
    """Lanes beyond the last set repeat it."""
    (weights, tops, lows, within, offsets), lanes, sound = stock, len(scales), True
    fill(scales, 0.0)
    for leaf in range(len(offsets) - 1):
        least = 0.0
        for lane in range(lanes):
            firsts[lane] = picks[leaf, min(lane, picks.shape[1] - 1)]
            scales[lane] += tops[firsts[lane]]
            least = min(least, lows[firsts[lane]])
        records[leaf, LOW], records[leaf, HIGH], sound = least, 0.0, sound and least > FLOOR
        for entry in range(offsets[leaf], offsets[leaf + 1]):
            line, source = arena[entry * lanes :], weights[within[entry] :]
            for lane in range(lanes):
                line[lane] = source[np.uint64(firsts[lane])]
    return sound


@fused
def _to_beliefs(offsets: Array, count: int, arena: Array, sums: Array) -> bool:
    """Turns the first `count` entries into probabilities. Returns False if a gradient has overflowed."""
    lanes, leaf, sound = len(sums), 0, True
    while offsets[leaf] < count:
        fill(sums, 0.0)
        for entry in range(offsets[leaf], offsets[leaf + 1]):
            line, slope = arena[entry * lanes :], arena[(offsets[-1] + entry) * lanes :]
            for lane in range(lanes):
                line[lane] *= slope[lane]
                sums[lane] += line[lane]
        for lane in range(lanes):
            sound &= sums[lane] < np.inf
            sums[lane] = 1 / sums[lane] if sums[lane] > 0 else 0.0
        for entry in range(offsets[leaf], offsets[leaf + 1]):
            line = arena[entry * lanes :]
            for lane in range(lanes):
                line[lane] *= sums[lane]
        leaf += 1
    return sound


@kernel
def _run(
    picks: Array,
    first: int,
    weights: Array,
    totals: Array,
    beliefs: Array,
    stock: tuple,
    layout: tuple,
    lanes: int,
    arena: Array,
) -> None:
    records, scratch, entries = np.zeros((len(layout[2]), 3)), new_scratch(), beliefs.shape[1]
    firsts, sums, scales = np.full(lanes, 0), np.zeros(lanes), np.zeros(lanes)
    running = np.zeros((entries if len(weights) else 0, lanes))
    for low in range(0, len(totals), lanes):
        count = min(lanes, len(totals) - low)
        sound = _load(picks[:, first + low : first + low + count], stock, firsts, arena, records, scales)
        for index in range(len(layout[0])):
            sound = sound and operate(layout, index, arena, np.int64(0), records, scratch, scales)
        if not (sound and _to_beliefs(stock[4], entries, arena, sums)):
            continue
        for entry in range(entries):
            line = arena[entry * lanes :]
            if len(weights):
                own, shares = running[entry], weights[low:]
                for lane in range(count):
                    own[lane] += shares[lane] * line[lane]
            else:
                for lane in range(count):
                    beliefs[low + lane, entry] = line[lane]
        for lane in range(count):
            totals[low + lane] = scales[lane]
    for entry in range(len(running)):
        for lane in range(lanes):
            beliefs[0, entry] += running[entry, lane]
