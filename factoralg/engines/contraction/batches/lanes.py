"""The walk over a plan with the set of numbers as the innermost axis of every table, in rescaled linear arithmetic."""

from __future__ import annotations

import math

import numpy as np

from factoralg.engines.contraction.compiled import SHIFT, after_step, before_step, rescale
from factoralg.engines.contraction.vectors import LANES, add_product
from factoralg.engines.elementary import fill
from factoralg.planning.plan import ContractionPlan, slice_cost
from factoralg.planning.schedule import DOWN, FIRST, FIRST_GRADIENT, OUT, SECOND, SECOND_GRADIENT, STEP, Program
from factoralg.runtime.jit import Array, Kernel, fused, kernel
from factoralg.runtime.limits import Limits

# More lanes gain nothing on the loop's overhead, and a larger arena leaves the cache.
_MOST_LANES, _CACHED_BYTES = 128, 1 << 20
# A plan whose arena is larger for one set has tables that are worth tiling.
_MOST_BYTES = 8 << 20
# Nanoseconds in each lane, up and down, for a flop and for an entry of the arena.
_FLOP_COST, _ENTRY_COST = 0.5, 1.0
# A walk's scratch has an operation, the digits of an odometer, and the offsets of a block.
_DIGITS, _BLOCK = 130, 64
# Microseconds of a row in the portable executor for each step, and that are worth a wait for the compiler.
_PORTABLE_STEP, _PRICE = 250, 2e6
# A product's slope is the sum of two products. For each, by way: which tables of an operation are slopes.
_SLOPES = np.zeros((2, 2, 7), np.int64)
_SLOPES[0, 0, [FIRST, OUT]] = _SLOPES[0, 1, [SECOND, OUT]] = 1
_SLOPES[1, 0, [FIRST, SECOND]] = _SLOPES[1, 1, OUT] = _SLOPES[1, :, FIRST_GRADIENT:] = 1


def lanes_for(plan: ContractionPlan, count: int, runner: Kernel, limits: Limits) -> int:
    """How many of `count` sets a kernel should run at once, or 0 where they are better run one by one."""
    if plan.slices > 1 or count < 2 or not len(plan.tree.children):
        return 0
    fitting = limits.memory // limits.threads // (8 * plan.down.size) // LANES
    lanes = LANES * min(
        max(_CACHED_BYTES // (8 * plan.down.size * LANES), 1), -(-count // (limits.threads * LANES)), fitting
    )
    lanes = min(lanes, _MOST_LANES)
    work = (_FLOP_COST * plan.flops + _ENTRY_COST * plan.down.size) * max(lanes / count, 1)
    if not lanes or 8 * plan.down.size > _MOST_BYTES or work > plan.tree.cost + slice_cost(plan.tree):
        return 0
    return lanes if runner.repays(_PORTABLE_STEP * count * len(plan.tree.children), _PRICE) else 0


def laid_out(program: Program, lanes: int) -> tuple:
    """The program as `operate` takes it."""
    operations = program.operations.copy()
    operations[:, FIRST:] *= lanes
    return operations, program.tree.children, program.tree.tables.sizes * lanes, *program.axes, program.phases[0][2]


def parts(count: int, lanes: int) -> list[slice]:
    """The sets that a thread takes at a time."""
    step = lanes * max(1, min(16, count // (16 * lanes)))
    return [slice(low, low + step) for low in range(0, count, step)]


def aligned_arena(size: int) -> Array:
    """It begins at a cache line, so that no vector lies across two."""
    room = np.empty(size + LANES)
    return room[-room.ctypes.data % 64 // 8 :][:size]


@kernel
def new_scratch() -> tuple[Array, Array, Array]:
    return np.full(7, 0), np.full(_DIGITS, 0), np.zeros((_BLOCK, 3), np.int64)


@fused
def list_block(axes: Array, lanes: int, block: Array) -> tuple[int, int]:
    """Lists the three offsets of every state of the last axes that fit. Returns their number, and the other axes'."""
    size, outer = 1, len(axes)
    block[0, 0] = block[0, 1] = block[0, 2] = 0
    while outer and size * axes[outer - 1, 0] <= len(block):
        outer -= 1
        for entry in range(size, size * axes[outer, 0]):
            for column in range(3):
                block[entry, column] = block[entry - size, column] + lanes * axes[outer, 1 + column]
        size *= axes[outer, 0]
    return size, outer


@fused
def _step(operation: Array, axes: Array, lanes: int, arena: Array, digits: Array, block: Array) -> None:
    """A step, or both contractions that reverse it. The tables that it adds to have been cleared."""
    (size, outer), axis = list_block(axes, lanes, block), 0
    x, y, out, down = operation[FIRST], operation[SECOND], operation[OUT], operation[DOWN]
    of_x, of_y = operation[FIRST_GRADIENT] - x, operation[SECOND_GRADIENT] - y
    while axis >= 0:
        for lane in range(0, lanes, LANES):
            if down:
                for entry in range(size):
                    xs, ys, outs = x + lane + block[entry, 0], y + lane + block[entry, 1], out + lane + block[entry, 2]
                    add_product(arena, of_x + xs, outs, ys)
                    add_product(arena, of_y + ys, outs, xs)
            else:
                for entry in range(size):
                    add_product(
                        arena, out + lane + block[entry, 2], x + lane + block[entry, 0], y + lane + block[entry, 1]
                    )
        axis = outer - 1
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
def operate(layout: tuple, index: int, arena: Array, twin: int, records: Array, scratch: tuple, totals: Array) -> bool:
    """One operation. That at the root adds log Z to each lane's total. Returns False if the range was lost.

    Unless `twin` is 0, each table has its slope in some direction that far behind it in the arena.
    """
    (operations, children, sizes, starts, axes, top), (moved, digits, block) = layout, scratch
    if not before_step(index, operations, children, sizes, records, arena):
        return False
    leaves, lanes, row, step = len(children) + 1, len(totals), operations[index], operations[index, STEP]
    own, slope = axes[starts[step] : starts[step + 1]], arena[twin + row[OUT] :][: sizes[leaves + step]]
    for side in range(1 + row[DOWN]):
        place = row[FIRST_GRADIENT + side] if row[DOWN] else row[OUT]
        size = sizes[children[step, side] if row[DOWN] else leaves + step]
        fill(arena[place : place + size], 0.0)
        if twin:
            fill(arena[twin + place : twin + place + size], 0.0)
    _step(row, own, lanes, arena, digits, block)
    if twin:
        if row[DOWN]:
            rescale(slope, records[leaves + step, SHIFT])
        for product in range(2):
            for column in range(7):
                moved[column] = row[column] + twin * _SLOPES[row[DOWN], product, column]
            _step(moved, own, lanes, arena, digits, block)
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
