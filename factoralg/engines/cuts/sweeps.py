"""Sequential tree-reweighted max-product on pairs with finite tables. A Potts table takes q operations, not q².

It only moves log weight between the edges and their variables, so the sum of the parts' maxima is always a bound.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from factoralg.network.pairwise import Pairwise
from factoralg.network.runs import starts_of
from factoralg.runtime.jit import Array, fused
from factoralg.runtime.limits import Limits

# Numbers of messages that one call of the kernel makes, between looks at the clock.
_STRETCH = 4_000_000


class _Arcs(NamedTuple):
    """Each edge twice, by variable: first those from earlier variables, and from `middles` on those from later ones."""

    starts: Array
    middles: Array
    others: Array
    sisters: Array
    tables: Array  # the number of its table, with the arc's own variable first
    scales: Array


def sweep_bytes(pairs: Pairwise) -> float:
    return 16.0 * (len(pairs.edges) * (pairs.states + 8) + pairs.tables.size) + 40.0 * pairs.unary.size


class Sweeps:
    """After a sweep, no log weight exceeds `upper`, nor `bounds[variable, state]` if it has that state."""

    def __init__(self, pairs: Pairwise) -> None:
        self._pairs = pairs
        count, own, others = len(pairs.unary), pairs.edges.ravel(), pairs.edges[:, ::-1].ravel()
        order = np.argsort(2 * own + (others > own), kind="stable")
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        starts = starts_of(np.bincount(own, minlength=count))
        middles = starts[:-1] + np.bincount(own[others < own], minlength=count)
        scales = np.ones(len(order)) if pairs.scales is None else pairs.scales[order // 2]
        numbers = order % 2 if pairs.is_shared else order
        self._arcs = _Arcs(starts, middles, others[order], places[order ^ 1], numbers, scales)
        self._tables = pairs.both_ways().reshape(-1, *pairs.tables.shape[1:])
        # The shortcut takes the best of all states for the best of the others, which needs equal states to attract.
        self._is_potts = pairs.is_potts and bool((pairs.scaled(pairs.gains()) >= 0).all())
        self._moves = np.zeros((len(order), pairs.states))
        self._sweeps = 0
        self.upper = np.inf
        self.bounds = np.full(pairs.unary.shape, np.inf)
        self.state = np.zeros(count, np.int64)

    def sweep(self, limits: Limits, *, decoding: bool) -> None:
        """Forwards and backwards by turns. If it is `decoding`, it leaves a new `state` and new `bounds`."""
        pairs, is_forward = self._pairs, self._sweeps % 2 == 0
        count, tops, shortfalls = len(pairs.unary), np.empty(len(pairs.unary)), np.empty(pairs.unary.shape)
        numbers = self._moves.size * (1 if self._is_potts else pairs.states) + pairs.unary.size
        arguments = self._arcs, pairs.unary, self._tables, self._is_potts, self._moves, tops, shortfalls
        step, scratch = max(_STRETCH * count // numbers, 1), np.empty((3, pairs.states))
        for done in range(0, count, step):
            limits.report("Passing messages", done / count)
            span = done, min(done + step, count), is_forward
            _sweep.compiled(*span, *arguments, self.state[: count * decoding], scratch)
        self._sweeps += 1
        if decoding and self._sweeps > 1:  # no part's maximum has risen since the last sweep
            self.bounds = np.minimum(self.bounds, self.upper + shortfalls, out=shortfalls)
        self.upper = float(tops.sum()) + pairs.constant


@fused
def _pull(table: Array, scale: float, is_potts: bool, given: Array, message: Array) -> None:
    """For each of our states, the most that an edge has left, after what it has `given` its other variable."""
    states = len(message)
    if is_potts:
        least = np.inf
        for state in range(states):
            least = min(least, given[state])
        differing = scale * table[0, states - 1] - least
        for state in range(states):
            message[state] = max(scale * table[state, state] - given[state], differing)
        return
    for state in range(states):
        best = -np.inf
        for other in range(states):
            best = max(best, scale * table[state, other] - given[other])
        message[state] = best


@fused
def _sweep(
    low: int,
    high: int,
    is_forward: bool,
    arcs: _Arcs,
    unary: Array,
    tables: Array,
    is_potts: bool,
    moves: Array,
    tops: Array,
    shortfalls: Array,
    decoded: Array,
    scratch: Array,
) -> None:
    """A variable takes all that it can from the edges behind it, and shares out what it has to those ahead."""
    states, belief, score, choice = unary.shape[1], scratch[0], scratch[1], scratch[2]
    for step in range(low, high):
        v = step if is_forward else len(unary) - 1 - step
        first, middle, last = arcs.starts[v], arcs.middles[v], arcs.starts[v + 1]
        behind = range(first, middle) if is_forward else range(middle, last)
        ahead = range(middle, last) if is_forward else range(first, middle)
        for state in range(states):
            belief[state] = unary[v, state]
        for arc in ahead:
            for state in range(states):
                belief[state] += moves[arc, state]
        if len(decoded):
            for state in range(states):
                choice[state] = belief[state]
            for arc in behind:
                known = tables[arcs.tables[arcs.sisters[arc]], decoded[arcs.others[arc]]]
                for state in range(states):
                    choice[state] += arcs.scales[arc] * known[state]
            best = 0
            for state in range(states):
                best = state if choice[state] > choice[best] else best
            decoded[v] = best
        for arc in behind:
            _pull(tables[arcs.tables[arc]], arcs.scales[arc], is_potts, moves[arcs.sisters[arc]], moves[arc])
            for state in range(states):
                belief[state] += moves[arc, state]
        top = -np.inf
        for state in range(states):
            top = max(top, belief[state])
        tops[v], share = top, 1 / max(middle - first, last - middle, 1)
        for state in range(states):
            shortfalls[v, state] = belief[state] - top
            score[state] = share * max(belief[state] - top, -1e100)
        for arc in ahead:
            for state in range(states):
                moves[arc, state] -= score[state]
