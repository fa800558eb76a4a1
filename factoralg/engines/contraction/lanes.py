"""Runs one plan on many sets of numbers at once, with the set as the innermost axis of every table."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from factoralg.engines.contraction.compiled import FLOOR, HIGH, LOW, SHIFT, after_step, before_step
from factoralg.engines.elementary import fill
from factoralg.network.runs import ranges, reduce_runs, spread
from factoralg.network.shape import Shape
from factoralg.planning.plan import ContractionPlan
from factoralg.planning.schedule import DOWN, FIRST, FIRST_GRADIENT, OUT, SECOND, SECOND_GRADIENT, STEP, Program
from factoralg.runtime.jit import Array, fused, kernel
from factoralg.runtime.limits import Limits

# More lanes gain nothing on the loop's overhead, and a larger arena leaves the cache.
_MOST_LANES, _CACHED_BYTES = 128, 4 << 20
# Nanoseconds for a flop, up and down: in each lane, and once for all lanes. And of Python, for a row that runs alone.
_LANE_COST, _SHARED_COST, _ROW_COST = 0.8, 14.0, 1e5
# Microseconds of a row in the portable executor for each step, and that are worth a wait for the compiler.
_PORTABLE_STEP, _PRICE = 250, 2e6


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

    def logs_of(self, row: int) -> Array:
        return self.logs[spread(self.picks[:, row], self.shape.offsets) + self.within]


def lanes_for(plan: ContractionPlan, count: int, limits: Limits) -> int:
    """How many of `count` sets to run at once, or 0 where they are better run one by one."""
    if plan.slices > 1 or count < 2 or not len(plan.tree.children):
        return 0
    room = min(limits.memory // limits.threads, max(_CACHED_BYTES, min(64 * plan.down.size, 16 * _CACHED_BYTES)))
    lanes = min(_MOST_LANES, -(-count // limits.threads), room // (8 * plan.down.size))
    if lanes < 1 or plan.flops * (_LANE_COST + _SHARED_COST / lanes) > plan.tree.cost + _ROW_COST:
        return 0
    return lanes if _run_lanes.repays(_PORTABLE_STEP * count * len(plan.tree.children), _PRICE) else 0


def run_lanes(program: Program, sets: Variants, lanes: int, totals: Array, beliefs: Array, limits: Limits) -> None:
    """Fills in log Z and the first entries' probabilities. A total stays NaN where linear arithmetic lost range."""
    tops = spread(np.maximum(reduce_runs(np.maximum, sets.logs, sets.offsets), -1e300), sets.offsets)
    shifted, tree = sets.logs - tops, program.tree
    lows = reduce_runs(np.minimum, np.where(shifted > -np.inf, shifted, 0), sets.offsets) / math.log(2)
    stock = np.exp(shifted), tops, spread(lows, sets.offsets), sets.within, sets.shape.offsets
    operations, sizes = program.operations.copy(), tree.tables.sizes * lanes
    operations[:, FIRST:] *= lanes
    layout, top = (operations, tree.children, sizes, *program.axes), program.phases[0][2]

    def work(part: slice, limits: Limits) -> None:
        limits.report("Rows", part.start / len(sets))
        arena = np.empty(program.size * lanes)
        _run_lanes.compiled(sets.picks, part.start, totals[part], beliefs[part], stock, layout, top, lanes, arena)

    step = lanes * max(1, min(16, len(sets) // (lanes * limits.threads)))
    limits.map(work, (slice(low, low + step) for low in range(0, len(sets), step)))


@fused
def _step(operation: Array, axes: Array, lanes: int, arena: Array, digits: Array) -> None:
    """A step, or both contractions that reverse it. The tables that it adds to have been cleared."""
    x, y, out, axis = 0, 0, 0, 0
    while axis >= 0:
        xs, ys, outs = arena[operation[FIRST] + x :], arena[operation[SECOND] + y :], arena[operation[OUT] + out :]
        if operation[DOWN]:
            of_x, of_y = arena[operation[FIRST_GRADIENT] + x :], arena[operation[SECOND_GRADIENT] + y :]
            for lane in range(lanes):
                of_x[lane] += outs[lane] * ys[lane]
            for lane in range(lanes):
                of_y[lane] += outs[lane] * xs[lane]
        else:
            for lane in range(lanes):
                outs[lane] += xs[lane] * ys[lane]
        axis = len(axes) - 1
        while axis >= 0:
            move = 1 if digits[axis] + 1 < axes[axis, 0] else -digits[axis]
            digits[axis] += move
            x, y, out = (
                x + move * lanes * axes[axis, 1],
                y + move * lanes * axes[axis, 2],
                out + move * lanes * axes[axis, 3],
            )
            if move == 1:
                break
            axis -= 1


@kernel
def _run_lanes(
    picks: Array,
    first: int,
    totals: Array,
    beliefs: Array,
    stock: tuple,
    layout: tuple,
    top: int,
    lanes: int,
    arena: Array,
) -> None:
    (weights, tops, lows, within, offsets), (operations, children, sizes, starts, axes) = stock, layout
    records, digits = np.zeros((len(sizes), 3)), np.full(130, 0)
    firsts, sums, scales, leaves = np.full(lanes, 0), np.zeros(lanes), np.zeros(lanes), len(offsets) - 1
    for low in range(0, len(totals), lanes):
        count, sound = min(lanes, len(totals) - low), True
        fill(scales, 0.0)
        for leaf in range(leaves):
            least = 0.0
            for lane in range(lanes):
                firsts[lane] = picks[leaf, first + low + min(lane, count - 1)]
                scales[lane] += tops[firsts[lane]]
                least = min(least, lows[firsts[lane]])
            records[leaf, LOW], records[leaf, HIGH], sound = least, 0.0, sound and least > FLOOR
            for entry in range(offsets[leaf], offsets[leaf + 1]):
                line, source = arena[entry * lanes :], weights[within[entry] :]
                for lane in range(lanes):
                    line[lane] = source[np.uint64(firsts[lane])]
        for index in range(len(operations)):
            sound = sound and before_step(index, operations, children, sizes, records, arena)
            if not sound:
                break
            row, step = operations[index], operations[index, STEP]
            for side in range(1 + row[DOWN]):
                place = row[FIRST_GRADIENT + side] if row[DOWN] else row[OUT]
                fill(arena[place : place + sizes[children[step, side] if row[DOWN] else leaves + step]], 0.0)
            _step(row, axes[starts[step] : starts[step + 1]], lanes, arena, digits)
            sound = after_step(index, operations, children, sizes, records, arena, starts, axes)
            if index == top - 1:
                shift = 0.0
                for node in range(leaves, len(sizes)):
                    shift += math.log(2) * records[node, SHIFT]
                for lane in range(lanes):
                    root = arena[row[OUT] + lane]
                    scales[lane] = scales[lane] + math.log(root) - shift if root > 0 else -np.inf
                    arena[row[OUT] + lane] = 1 / root if root > 0 else 0.0
        if not sound:
            continue
        leaf = 0
        while leaf < leaves and offsets[leaf] < beliefs.shape[1]:
            fill(sums, 0.0)
            for entry in range(offsets[leaf], offsets[leaf + 1]):
                line, slope = arena[entry * lanes :], arena[(offsets[-1] + entry) * lanes :]
                for lane in range(lanes):
                    line[lane] *= slope[lane]
                    sums[lane] += line[lane]
            for lane in range(count):
                scale = 1 / sums[lane] if sums[lane] > 0 else 0.0
                scales[lane] = scales[lane] if sums[lane] < np.inf else np.nan
                for entry in range(offsets[leaf], offsets[leaf + 1]):
                    beliefs[low + lane, entry] = arena[entry * lanes + lane] * scale
            leaf += 1
        for lane in range(count):
            totals[low + lane] = scales[lane]
