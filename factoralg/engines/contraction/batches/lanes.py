"""The walk over a plan with the set of numbers as the innermost axis of every table, in rescaled linear arithmetic."""

from __future__ import annotations

import math

import numpy as np

from factoralg.engines.contraction.compiled import SHIFT, after_step, before_step, rescale
from factoralg.engines.elementary import fill
from factoralg.planning.plan import ContractionPlan
from factoralg.planning.schedule import DOWN, FIRST, FIRST_GRADIENT, OUT, SECOND, SECOND_GRADIENT, STEP, Program
from factoralg.runtime.jit import Array, Kernel, fused
from factoralg.runtime.limits import Limits

# More lanes gain nothing on the loop's overhead, and a larger arena leaves the cache.
_MOST_LANES, _CACHED_BYTES = 128, 4 << 20
# Nanoseconds for a flop, up and down: in each lane, and once for all lanes. And of Python, for a row that runs alone.
_LANE_COST, _SHARED_COST, _ROW_COST = 0.8, 14.0, 1e5
# Microseconds of a row in the portable executor for each step, and that are worth a wait for the compiler.
_PORTABLE_STEP, _PRICE = 250, 2e6
# A product's slope is the sum of two products. For each, by way: which tables of an operation are slopes.
_SLOPES = np.zeros((2, 2, 7), np.int64)
_SLOPES[0, 0, [FIRST, OUT]] = _SLOPES[0, 1, [SECOND, OUT]] = 1
_SLOPES[1, 0, [FIRST, SECOND]] = _SLOPES[1, 1, OUT] = _SLOPES[1, :, FIRST_GRADIENT:] = 1


def lanes_for(plan: ContractionPlan, count: int, kernel: Kernel, limits: Limits) -> int:
    """How many of `count` sets this kernel should run at once, or 0 where they are better run one by one."""
    if plan.slices > 1 or count < 2 or not len(plan.tree.children):
        return 0
    room = min(limits.memory // limits.threads, max(_CACHED_BYTES, min(64 * plan.down.size, 16 * _CACHED_BYTES)))
    lanes = min(_MOST_LANES, -(-count // limits.threads), room // (8 * plan.down.size))
    if lanes < 1 or plan.flops * (_LANE_COST + _SHARED_COST / lanes) > plan.tree.cost + _ROW_COST:
        return 0
    return lanes if kernel.repays(_PORTABLE_STEP * count * len(plan.tree.children), _PRICE) else 0


def laid_out(program: Program, lanes: int) -> tuple:
    """The program as `walk` takes it."""
    operations = program.operations.copy()
    operations[:, FIRST:] *= lanes
    return operations, program.tree.children, program.tree.tables.sizes * lanes, *program.axes, program.phases[0][2]


def parts(count: int, lanes: int) -> list[slice]:
    """The sets that a thread takes at a time."""
    step = lanes * max(1, min(16, count // (16 * lanes)))
    return [slice(low, low + step) for low in range(0, count, step)]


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


@fused
def _turn(root: Array, twin: int, shift: float, totals: Array) -> None:
    for lane in range(len(totals)):
        totals[lane] = totals[lane] + math.log(root[lane]) - shift if root[lane] > 0 else -np.inf
        root[lane] = 1 / root[lane] if root[lane] > 0 else 0.0
        if twin:
            root[twin + lane] *= -root[lane]
            root[twin + lane] *= root[lane]


@fused
def walk(layout: tuple, arena: Array, twin: int, records: Array, scratch: Array, totals: Array) -> bool:
    """Up and down. It adds log Z to each lane's total, and returns False if the range was lost.

    Unless `twin` is 0, each table has its slope in some direction that far behind it in the arena.
    """
    operations, children, sizes, starts, axes, top = layout
    leaves, lanes, moved, digits = len(children) + 1, len(totals), scratch[:7], scratch[7:]
    for index in range(len(operations)):
        if not before_step(index, operations, children, sizes, records, arena):
            return False
        row, step = operations[index], operations[index, STEP]
        own, slope = axes[starts[step] : starts[step + 1]], arena[twin + row[OUT] :][: sizes[leaves + step]]
        for side in range(1 + row[DOWN]):
            place = row[FIRST_GRADIENT + side] if row[DOWN] else row[OUT]
            size = sizes[children[step, side] if row[DOWN] else leaves + step]
            fill(arena[place : place + size], 0.0)
            if twin:
                fill(arena[twin + place : twin + place + size], 0.0)
        _step(row, own, lanes, arena, digits)
        if twin:
            if row[DOWN]:
                rescale(slope, records[leaves + step, SHIFT])
            for product in range(2):
                for column in range(7):
                    moved[column] = row[column] + twin * _SLOPES[row[DOWN], product, column]
                _step(moved, own, lanes, arena, digits)
        if not after_step(index, operations, children, sizes, records, arena, starts, axes):
            return False
        if twin and not row[DOWN]:
            rescale(slope, records[leaves + step, SHIFT])
        if index == top - 1:
            shift = 0.0
            for node in range(leaves, len(sizes)):
                shift += math.log(2) * records[node, SHIFT]
            _turn(arena[row[OUT] :], twin, shift, totals)
    return True
