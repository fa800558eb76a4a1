"""Exact maximisation beyond the single best state: the k best, and the best of some variables with the rest summed."""

from __future__ import annotations

import heapq
import itertools
import math
from dataclasses import replace

import numpy as np

from factoralg.engines.contraction.semirings import LOG, MAX
from factoralg.errors import TooExpensive
from factoralg.methods.exact.junction_tree import Exact
from factoralg.network.core import clamped
from factoralg.network.rounding import weight_tolerance
from factoralg.network.runs import owners_of
from factoralg.network.shape import Shape
from factoralg.problem import Problem
from factoralg.results import MostProbable
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits, format_bytes
from factoralg.runtime.threads import load
from factoralg.text import BriefList


def k_best(
    problem: Problem, count: int, method: Exact, limits: Limits, *, ties_only: bool = False
) -> list[MostProbable]:
    """Splits the states into cells whose best is known. A cell's max-marginals point to its second best."""
    core = problem.core
    most = min(count, 2.0 ** min(np.log2(core.shape.cards).sum(), 60))
    limits.require(most * (80 * len(problem.cards) + 2 * core.unary_count + 1000), f"A list of {count:,} states")
    runner = method.runner(problem, limits, repeats=3 * count)
    owners, everything = owners_of(core.shape.state_starts), np.ones(len(core.variables), bool)
    cells: list[tuple[float, int, Array, Array, int]] = []
    numbers = itertools.count()

    def logs_within(forbidden: Array) -> Array:
        return np.append(np.where(forbidden, -np.inf, core.logs[: len(owners)]), core.logs[len(owners) :])

    def add_cell(forbidden: Array, best: Array) -> None:
        total, beliefs = runner.beliefs(logs_within(forbidden), MAX)
        others = np.where(clamped(core.shape, best, everything) < 0, beliefs[: len(owners)], -np.inf)
        if others.max(initial=-np.inf) > -np.inf:
            heapq.heappush(cells, (-total - others.max(), next(numbers), forbidden, best, int(others.argmax())))

    states = [runner.states(core.logs, MAX)[1][0]]
    add_cell(np.zeros(len(owners), bool), states[0])
    margin = weight_tolerance(core, states[0])
    least = core.log_weight(states[0]) - 2 * margin if ties_only else -math.inf
    while cells and len(states) < count and -cells[0][0] >= least:
        limits.report("Ranking states", len(states) / count)
        _, _, forbidden, best, state = heapq.heappop(cells)
        chosen = np.arange(len(owners)) == state
        inside = forbidden | (owners == owners[state]) & ~chosen
        states.append(runner.states(logs_within(inside), MAX)[1][0])
        add_cell(inside, states[-1])
        add_cell(forbidden | chosen, best)
    found = sorted((MostProbable.of(problem, state, None) for state in states), key=lambda one: -one.log_weight)
    top = found[0].log_weight
    return BriefList(replace(one, upper_bound=top, optimal=top - one.log_weight <= margin) for one in found)


def marginal_best(
    problem: Problem, positions: list[int], method: Exact, limits: Limits, tau: int | None
) -> MostProbable:
    """Each connected set of summed variables leaves one table over its chosen neighbours. Those are then maximised."""
    coo_array = load("scipy.sparse").coo_array
    connected_components = load("scipy.sparse.csgraph").connected_components
    core = problem.core
    shape, count, chosen = core.shape, len(core.variables), np.isin(core.variables, positions)
    summed = ~chosen[shape.members]
    links = coo_array((np.ones(summed.sum()), (shape.members[summed], shape.slot_factors[summed])), (shape.count,) * 2)
    groups = connected_components(links, directed=False)[1]  # factor v is variable v's own, so they share a node
    inside = np.bincount(shape.slot_factors, summed, shape.count) > 0

    # One network holds every group, each with its own copies of its neighbours and a table of ones over them.
    taken = shape.select(np.flatnonzero(inside))
    keys, members = np.unique(groups[inside][taken.slot_factors] * count + taken.members, return_inverse=True)
    originals = keys % max(count, 1)
    borders: dict[int, tuple[int, ...]] = dict.fromkeys(keys // max(count, 1), ())
    for number in np.flatnonzero(chosen[originals]).tolist():
        borders[keys[number] // count] += (number,)
    tables = Shape.of(shape.cards[originals], [*borders.values(), ()])
    if 64 * np.exp2(np.minimum(tables.bits, 100)).sum() > limits.memory or tables.bits.max() > (tau or math.inf):
        raise TooExpensive(
            f"Summing the other variables out leaves a table of 2^{tables.bits.max():.0f} entries, which does not fit "
            f"in {format_bytes(limits.memory)}. Pass error=, seconds= or tau= for a bounded answer.",
            math.ceil(tables.bits.max()),
        )
    whole = Shape(tables.cards, taken.starts, members).extended(tables).with_unaries_first()
    logs = np.concatenate(
        [
            np.zeros(tables.state_starts[-1]),
            core.logs[shape.entries_of(np.flatnonzero(inside))],
            np.zeros(tables.offsets[-1]),
        ]
    )
    left = shape.select(np.flatnonzero(~inside)).extended(Shape(shape.cards, tables.starts, originals[tables.members]))
    left = Shape(shape.cards[chosen], left.starts, (np.cumsum(chosen) - 1)[left.members])
    strategies = [
        method.strategy_over(problem, part.ranked_as(shape, own), core.variables[own], limits, tau)
        for part, own in ((whole, originals), (left, chosen))
    ]
    if tau is not None and (width := max(strategy.width for strategy in strategies)) > tau:
        raise TooExpensive(f"Exact marginal MAP needs tau={width} here.", width, tau=width)
    sums = method.runner_of(strategies[0], limits).beliefs(logs, LOG)[1][len(logs) - tables.offsets[-1] :]
    state = np.zeros(count, np.int64)
    logs = np.append(core.select(np.flatnonzero(~inside)).logs, sums)
    state[chosen] = method.runner_of(strategies[1], limits).states(logs, MAX)[1][0]
    indices = core.source_state(state)
    log_weight = method.log_partition(problem.held(positions, indices[positions]), limits)
    return MostProbable.of_some(problem, positions, indices, log_weight, log_weight, True)
