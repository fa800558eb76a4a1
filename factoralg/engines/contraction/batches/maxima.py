"""Best states for sets of numbers, with the set as the innermost axis of every table."""

from __future__ import annotations

import numpy as np

from factoralg.engines.contraction.batches.lanes import (
    aligned_arena,
    laid_out,
    lanes_for,
    list_block,
    new_scratch,
    parts,
)
from factoralg.engines.contraction.batches.variants import Variants
from factoralg.engines.elementary import fill
from factoralg.planning.plan import ContractionPlan
from factoralg.planning.schedule import FIRST, OUT, SECOND, STEP
from factoralg.runtime.jit import Array, kernel, tight
from factoralg.runtime.limits import Limits


def run_maxima(plan: ContractionPlan, sets: Variants, totals: Array, states: Array, limits: Limits) -> None:
    """Fills in each set's largest log weight, and its row of `states`. Totals stay NaN if the plan is too large."""
    if not (lanes := lanes_for(plan, len(sets), _run, limits)) or len(plan.down.phases) != 2:
        return
    layout, stock = laid_out(plan.down, lanes), (sets.logs, sets.within, sets.shape.offsets)

    def work(part: slice, limits: Limits) -> None:
        limits.report("Rows", part.start / len(sets))
        arena = aligned_arena(plan.down.size * lanes)
        _run.compiled(sets.picks, part.start, totals[part], states[part], stock, layout, lanes, arena)

    limits.map(work, parts(len(sets), lanes))


@tight
def _maximise(operation: Array, axes: Array, lanes: int, arena: Array, digits: Array, block: Array) -> None:
    (size, outer), axis = list_block(axes, lanes, block), 0
    x, y, out = operation[FIRST], operation[SECOND], operation[OUT]
    while axis >= 0:
        for entry in range(size):
            first, second, best = (
                arena[x + block[entry, 0] :],
                arena[y + block[entry, 1] :],
                arena[out + block[entry, 2] :],
            )
            for lane in range(lanes):
                value = first[lane] + second[lane]
                best[lane] = value if value > best[lane] else best[lane]
        axis = outer - 1
        while axis >= 0:
            move = 1 if digits[axis] + 1 < axes[axis, 0] else -digits[axis]
            digits[axis] += move
            x += move * lanes * axes[axis, 1]
            y += move * lanes * axes[axis, 2]
            out += move * lanes * axes[axis, 3]
            if move == 1:
                break
            axis -= 1


@tight
def _decode(operation: Array, axes: Array, arena: Array, states: Array, places: Array, tops: Array) -> None:
    """In each lane, the best states of the variables that a step took out, given those of the ones that it kept."""
    lanes, terms = len(tops), 1
    for axis in axes:
        terms *= 1 if axis[3] else axis[0]
    if terms == 1:
        return
    firsts, seconds, chosen = places[0], places[1], places[2]
    for lane in range(lanes):
        firsts[lane], seconds[lane], chosen[lane] = operation[FIRST] + lane, operation[SECOND] + lane, 0
    for axis in axes:
        for lane in range(lanes if axis[3] else 0):
            firsts[lane] += states[axis[4], lane] * lanes * axis[1]
            seconds[lane] += states[axis[4], lane] * lanes * axis[2]
    fill(tops, -np.inf)
    for term in range(terms):
        x, y, rest = 0, 0, term
        for axis in axes:
            if not axis[3]:
                x, y, rest = x + rest % axis[0] * lanes * axis[1], y + rest % axis[0] * lanes * axis[2], rest // axis[0]
        for lane in range(lanes):
            value = arena[np.uint64(firsts[lane] + x)] + arena[np.uint64(seconds[lane] + y)]
            chosen[lane] = term if value > tops[lane] else chosen[lane]
            tops[lane] = max(tops[lane], value)
    for axis in axes:
        for lane in range(0 if axis[3] else lanes):
            states[axis[4], lane], chosen[lane] = chosen[lane] % axis[0], chosen[lane] // axis[0]


@kernel
def _run(
    picks: Array, first: int, totals: Array, found: Array, stock: tuple, layout: tuple, lanes: int, arena: Array
) -> None:
    """Lanes beyond the last set repeat it."""
    (logs, within, offsets), (operations, children, sizes, starts, axes, top) = stock, layout
    _, digits, block = new_scratch()
    states, places, tops = np.zeros((found.shape[1], lanes), np.int64), np.zeros((3, lanes), np.int64), np.zeros(lanes)
    for low in range(0, len(totals), lanes):
        count, firsts = min(lanes, len(totals) - low), places[0]
        for leaf in range(len(offsets) - 1):
            for lane in range(lanes):
                firsts[lane] = picks[leaf, first + low + min(lane, count - 1)]
            for entry in range(offsets[leaf], offsets[leaf + 1]):
                line, source = arena[entry * lanes :], logs[within[entry] :]
                for lane in range(lanes):
                    line[lane] = source[np.uint64(firsts[lane])]
        for row in operations[:top]:
            fill(arena[row[OUT] : row[OUT] + sizes[len(children) + 1 + row[STEP]]], -np.inf)
            _maximise(row, axes[starts[row[STEP]] : starts[row[STEP] + 1]], lanes, arena, digits, block)
        for row in operations[top:]:
            _decode(row, axes[starts[row[STEP]] : starts[row[STEP] + 1]], arena, states, places, tops)
        for lane in range(count):
            totals[low + lane] = arena[operations[top - 1, OUT] + lane]
            for variable in range(len(states)):
                found[low + lane, variable] = states[variable, lane]
