"""Kernels over populations of replicas, held as states[island, variable, replica] so that loops vectorise."""

import numpy as np

from factoralg.engines.elementary import exponentiate, fill
from factoralg.engines.local.sweeps import STRIDE, uniform
from factoralg.runtime.jit import Array, fused

# Rows of scratch after those of the states' log weights and weights.
TOP, TOTAL = -1, -2


@fused
def _conditional_logs(layout: tuple, logs: Array, states: Array, variable: int, rows: Array, places: Array) -> None:
    """Each state's log weight given the rest, less that of the first state."""
    starts, members, strides, offsets, cards, use_starts, uses, slot_factors = layout
    count, size = cards[variable], len(places)
    for s in range(count):
        fill(rows[s], logs[offsets[variable] + s] - logs[offsets[variable]])
    for use in range(use_starts[variable] + 1, use_starts[variable + 1]):
        own, factor = uses[use], slot_factors[uses[use]]
        table, other = logs[offsets[factor] :], 2 * starts[factor] + 1 - own
        if starts[factor + 1] - starts[factor] == 2 and cards[members[other]] == 2:
            known = states[members[other]]
            for s in range(1, count):
                row, off = rows[s], table[s * strides[own]] - table[0]
                on = table[s * strides[own] + strides[other]] - table[strides[other]]
                for r in range(size):
                    row[r] += on if known[r] else off
            continue
        for r in range(size):
            places[r] = 0
        for slot in range(starts[factor], starts[factor + 1]):
            known, stride = states[members[slot]], np.uint32(strides[slot])
            for r in range(size if slot != own else 0):
                places[r] += np.uint32(known[r]) * stride
        for s in range(1, count):
            row, part = rows[s], table[s * strides[own] :]
            for r in range(size):
                row[r] += part[places[r]] - table[places[r]]


@fused
def sweep_islands(
    layout: tuple,
    logs: Array,
    islands: Array,
    seeds: Array,
    gains: Array,
    shares: Array,
    tallies: Array,
    scratch: tuple,
) -> None:
    """A Gibbs sweep under finite `logs`, which adds each replica's change of log weight to `gains`.

    Where `tallies` has columns, it gets each state's conditional probability, averaged with the `shares`.
    """
    cards, offsets, (rows, places) = layout[4], layout[3], scratch
    size, tops, totals = len(places), rows[TOP], rows[TOTAL]
    for island in range(len(islands)):
        states, gain, share = islands[island], gains[island], shares[island]
        for variable in range(len(cards)):
            count, drawn = cards[variable], states[variable]
            _conditional_logs(layout, logs, states, variable, rows, places)
            fill(tops, 0.0)
            fill(totals, 0.0)
            for s in range(1, count):
                row = rows[s]
                for r in range(size):
                    tops[r] = max(tops[r], row[r])
                    gain[r] -= row[r] if drawn[r] == s else 0.0
            for s in range(count):
                row, weights = rows[s], rows[count + s]
                for r in range(size):
                    weights[r] = row[r] - tops[r]
                exponentiate(weights)
                for r in range(size):
                    totals[r] += weights[r]
            for s in range(count if tallies.shape[1] else 0):
                weights, total = rows[count + s], 0.0
                for r in range(size):
                    total += share[r] * weights[r] / totals[r]
                tallies[island, offsets[variable] + s] += total
            counter = np.uint64(seeds[island]) + np.uint64(variable * size) * STRIDE
            for r in range(size):
                totals[r] *= uniform(counter + np.uint64(r) * STRIDE)
                drawn[r] = 0
            for s in range(1, count):
                weights = rows[count + s - 1]
                for r in range(size):
                    totals[r] -= weights[r]
                    drawn[r] += np.int32(totals[r] >= 0)
            for s in range(1, count):
                row = rows[s]
                for r in range(size):
                    gain[r] += row[r] if drawn[r] == s else 0.0
