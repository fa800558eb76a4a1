"""log Z and its derivatives for rows of log weights, read and written in the caller's own layout and precision."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from factoralg.engines.contraction.batches.lanes import laid_out, lanes_for, parts, walk
from factoralg.engines.contraction.compiled import FLOOR, HIGH, LOW
from factoralg.engines.elementary import exponentiate, fill
from factoralg.network.shape import EXTREME
from factoralg.planning.plan import ContractionPlan
from factoralg.runtime.jit import Array, fused, kernel
from factoralg.runtime.limits import Limits


class Placing(NamedTuple):
    """A row's entries are added to `base` at their `targets` among the plan's entries. One with -1 is left out."""

    targets: Array
    base: Array


def run_rows(
    plan: ContractionPlan, placing: Placing, rows: Array, directions: Array | None, limits: Limits
) -> tuple[Array, Array]:
    """log Z of each row, and its gradient or, with `directions`, the Hessian times those.

    log Z is NaN where a row must be run alone: the plan is large, the range was lost, or a number is unsound.
    """
    totals, results, copies = np.full(len(rows), np.nan), np.empty_like(rows), 1 if directions is None else 2
    if not (lanes := lanes_for(plan, len(rows), _run, limits.holding(limits.memory // copies))):
        return totals, results
    layout, offsets = laid_out(plan.down, lanes), plan.tree.shape.offsets

    def work(shares: list[slice], limits: Limits) -> None:
        arena = np.empty(copies * plan.down.size * lanes)
        for part in shares:
            limits.report("Rows", part.start / len(rows))
            along = rows[:0] if directions is None else directions[part]
            _run.compiled(rows[part], along, results[part], totals[part], placing, offsets, layout, lanes, arena)

    shares = parts(len(rows), lanes)
    limits.map(work, [shares[first :: limits.threads] for first in range(min(limits.threads, len(shares)))])
    return totals, results


@fused
def _gather(rows: Array, targets: Array, lanes: int, tables: Array) -> None:
    for entry in range(len(targets)):
        if targets[entry] >= 0:
            line = tables[targets[entry] * lanes :]
            for lane in range(len(rows)):
                line[lane] += rows[lane, entry]


@fused
def _to_weights(table: Array, tops: Array, bottoms: Array, totals: Array) -> float:
    """Scales each lane's table to a largest weight of 1. Returns log2 of the least positive one, or NaN."""
    lanes, least = len(tops), 0.0
    fill(tops, -np.inf)
    fill(bottoms, np.inf)
    for low in range(0, len(table), lanes):
        line = table[low:]
        for lane in range(lanes):
            value = line[lane] if line[lane] == line[lane] else np.inf
            tops[lane] = value if value > tops[lane] else tops[lane]
            value = value if value > -np.inf else np.inf
            bottoms[lane] = value if value < bottoms[lane] else bottoms[lane]
    for lane in range(lanes):
        tops[lane] = tops[lane] if tops[lane] > -np.inf else 0.0
        if abs(tops[lane]) > EXTREME:
            return np.nan
        totals[lane] += tops[lane]
        least = min(least, bottoms[lane] - tops[lane])
    for low in range(0, len(table), lanes):
        line = table[low:]
        for lane in range(lanes):
            line[lane] -= tops[lane]
    exponentiate(table)
    return least / math.log(2)


@fused
def _scatter(values: Array, targets: Array, lanes: int, results: Array) -> None:
    for entry in range(len(targets)):
        line = values[max(targets[entry], 0) * lanes :]
        for lane in range(len(results)):
            results[lane, entry] = line[lane] if targets[entry] >= 0 else 0.0


@kernel
def _run(
    rows: Array,
    directions: Array,
    results: Array,
    totals: Array,
    placing: Placing,
    offsets: Array,
    layout: tuple,
    lanes: int,
    arena: Array,
) -> None:
    size, twin = offsets[-1] * lanes, len(arena) // 2 if len(directions) else 0
    tables, gradients, slopes = arena[:size], arena[size : 2 * size], arena[twin : twin + size]
    records, scratch, lines = np.zeros((len(layout[2]), 3)), np.full(140, 0), np.zeros((3, lanes))
    for low in range(0, len(rows), lanes):
        fill(lines[0], 0.0)
        for entry in range(offsets[-1]):
            fill(tables[entry * lanes : (entry + 1) * lanes], placing.base[entry])
        _gather(rows[low : low + lanes], placing.targets, lanes, tables)
        sound = True
        for leaf in range(len(offsets) - 1):
            least = _to_weights(tables[offsets[leaf] * lanes : offsets[leaf + 1] * lanes], lines[1], lines[2], lines[0])
            records[leaf, LOW], records[leaf, HIGH], sound = least, 0.0, sound and least > FLOOR
        if twin:
            fill(slopes, 0.0)
            _gather(directions[low : low + lanes], placing.targets, lanes, slopes)
            for i in range(size):
                slopes[i] *= tables[i]
        if not (sound and walk(layout, arena, twin, records, scratch, lines[0])):
            continue
        turned = arena[twin + size :]
        for i in range(size):
            tables[i] = slopes[i] * gradients[i] + tables[i] * turned[i] if twin else tables[i] * gradients[i]
            sound &= abs(tables[i]) < np.inf
        _scatter(tables, placing.targets, lanes, results[low : low + lanes])
        for lane in range(min(lanes, len(rows) - low)):
            totals[low + lane] = lines[0, lane] if sound else np.nan
