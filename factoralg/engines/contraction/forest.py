"""Sums and maxima over pairs that form no cycle, each as one loop. A shared table is never written out."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from factoralg.engines.elementary import copy, exponentiate, fill, take_logs
from factoralg.errors import ImpossibleEvidence
from factoralg.network.pairwise import Pairwise
from factoralg.network.runs import log_sum, to_logs
from factoralg.planning.forest import Forest
from factoralg.runtime.jit import Array, fused, inlined
from factoralg.runtime.limits import Limits

_WEIGHTS, _LOGS, _MAXIMA = range(3)
# If no variable's edges together span more than this in logs, a weight that underflows can never matter.
_MOST_RANGE = 300
# Entries between looks at the clock.
_STRETCH = 20_000_000


class _Layout(NamedTuple):
    """At each step, the leaf at that side of the edge `order[step]` goes. A table is [edge, side, state, other]."""

    edges: Array
    order: Array
    sides: Array
    tables: Array
    scales: Array
    mode: int


class ForestRun:
    """It goes from the leaves up at once, which gives `total`: log Z, or the largest log weight."""

    def __init__(self, pairs: Pairwise, forest: Forest, limits: Limits, *, tropical: bool = False) -> None:
        self._pairs = pairs
        self._forest = forest
        self._limits = limits
        self._mode = _MAXIMA if tropical else _WEIGHTS if _stays_in_range(pairs) else _LOGS
        tables, constant = pairs.tables, pairs.constant
        if self._mode == _WEIGHTS:
            tops = tables.max(axis=(1, 2), keepdims=True)
            tables, constant = np.exp(tables - tops), constant + pairs.scaled(tops).sum()
        scales = np.empty(0) if pairs.scales is None else pairs.scales
        both_ways = replace(pairs, tables=tables).both_ways()
        self._layout = _Layout(pairs.edges, forest.edges, forest.sides, both_ways, scales, self._mode)
        self._scratch = np.empty(pairs.states * (pairs.states + 2))
        self._below = pairs.unary.copy()  # each variable's own table, times the messages that it has received
        self._messages = np.empty((len(pairs.edges), pairs.states))

        taken = np.zeros(len(pairs.unary))
        _take_tops.compiled(self._below, taken)
        if self._mode == _WEIGHTS:
            np.exp(self._below, out=self._below)
        for low, high in self._spans():
            _up.compiled(low, high, self._layout, self._below, self._messages, taken, self._scratch)
        roots = self._logs(self._below[forest.roots])
        self.total = float(constant + taken.sum() + (roots.max(axis=1) if tropical else log_sum(roots, 1)).sum())

    def _spans(self) -> list[tuple[int, int]]:
        count, step = len(self._forest.edges), max(_STRETCH // self._pairs.states**2, 1)
        return [(low, min(low + step, count)) for low in range(0, count, step)]

    def _logs(self, values: Array) -> Array:
        self._limits.check()
        return to_logs(values) if self._mode == _WEIGHTS else values

    def _root_logs(self) -> Array:
        if self.total == -math.inf:
            raise ImpossibleEvidence
        return self._logs(self._below[self._forest.roots])

    def marginals(self) -> Array:
        """As [variable, state]."""
        found, roots = np.empty(self._below.shape), self._root_logs()
        found[self._forest.roots] = np.exp(roots - log_sum(roots, 1)[:, None])
        for low, high in reversed(self._spans()):
            self._limits.report("Contracting", 1 - low / len(found))
            _down.compiled(low, high, self._layout, self._below, self._messages, found, self._scratch)
        return found

    def entries(self, marginals: Array) -> Array:
        """The probabilities of the states, and then of every entry of every edge's table."""
        pairs, sides = self._pairs, np.empty_like(self._forest.sides)
        sides[self._forest.edges] = self._forest.sides
        tables = np.array(pairs.scaled(pairs.tables))
        for side in range(2):
            leaves, parents = pairs.edges[sides == side][:, [side, 1 - side]].T
            logs = tables[sides == side] + np.expand_dims(self._logs(self._below[leaves]), 2 - side)
            logs -= np.expand_dims(np.maximum(log_sum(logs, 1 + side), -1e300), 1 + side)
            tables[sides == side] = np.exp(logs) * np.expand_dims(marginals[parents], 1 + side)
        return np.append(marginals, tables)

    def best_state(self) -> Array:
        state = np.zeros(len(self._below), np.int64)
        state[self._forest.roots] = self._root_logs().argmax(axis=1)
        _decode.compiled(self._layout, self._below, state)
        return state


def _stays_in_range(pairs: Pairwise) -> bool:
    """Scaled tables are left to logs too, as each would need its own weights."""
    spans = np.ptp(pairs.tables, axis=(1, 2)) if pairs.tables.min() > -np.inf else np.array([np.inf])
    return (
        pairs.scales is None
        and (spans.max() + math.log(pairs.states)) * np.bincount(pairs.edges.ravel()).max() < _MOST_RANGE
    )


@inlined
def _largest(values: Array) -> float:
    top = -np.inf
    for value in values:
        top = max(top, value)
    return top


@fused
def _take_tops(below: Array, taken: Array) -> None:
    for v in range(len(below)):
        taken[v] = top = _largest(below[v])
        for state in range(below.shape[1] if top > -np.inf else 0):
            below[v, state] -= top


@fused
def _product(vector: Array, table: Array, scale: float, mode: int, out: Array, scratch: Array) -> None:
    """Sums, or maximises, the vector times the table over the table's first axis."""
    states = len(out)
    fill(out, 0.0 if mode == _WEIGHTS else -np.inf)
    for first in range(states):
        row, value = table[first], vector[first]
        if mode == _WEIGHTS:
            for second in range(states):
                out[second] += value * row[second]
        else:
            for second in range(states):
                out[second] = max(out[second], value + scale * row[second])
    if mode == _LOGS:
        terms, sums = scratch[: states * states], scratch[states * states : states * (states + 1)]
        for first in range(states):
            for second in range(states):
                terms[first * states + second] = vector[first] + scale * table[first, second] - max(out[second], -1e300)
        exponentiate(terms)
        fill(sums, 0.0)
        for first in range(states):
            for second in range(states):
                sums[second] += terms[first * states + second]
        take_logs(sums)
        for second in range(states):
            out[second] += sums[second]


@fused
def _up(low: int, high: int, layout: _Layout, below: Array, messages: Array, taken: Array, scratch: Array) -> None:
    edges, order, sides, tables, scales, mode = layout
    for step in range(low, high):
        edge, side = order[step], sides[step]
        table, scale = tables[min(edge, len(tables) - 1), side], scales[edge] if len(scales) else 1.0
        parent, message = below[edges[edge, 1 - side]], messages[step]
        _product(below[edges[edge, side]], table, scale, mode, message, scratch)
        for state in range(len(parent)):
            parent[state] = parent[state] * message[state] if mode == _WEIGHTS else parent[state] + message[state]
        top = _largest(parent)
        if mode != _WEIGHTS:
            taken[edges[edge, 1 - side]] += top
            for state in range(len(parent) if top > -np.inf else 0):
                parent[state] -= top
        elif 0 < top < 1e-20 or top > 1e20:
            taken[edges[edge, 1 - side]] += math.log(top)
            for state in range(len(parent)):
                parent[state] /= top


@fused
def _down(low: int, high: int, layout: _Layout, below: Array, messages: Array, found: Array, scratch: Array) -> None:
    """A leaf's marginal is its parent's, passed through its conditional."""
    edges, order, sides, tables, scales, mode = layout
    rest = scratch[len(scratch) - below.shape[1] :]
    for step in range(high - 1, low - 1, -1):
        edge, side = order[step], sides[step]
        table, scale = tables[min(edge, len(tables) - 1), 1 - side], scales[edge] if len(scales) else 1.0
        own, out, message = below[edges[edge, side]], found[edges[edge, side]], messages[step]
        copy(rest, found[edges[edge, 1 - side]])
        if mode == _LOGS:
            take_logs(rest)
        for state in range(len(rest)):
            rest[state] = (
                rest[state] / message[state] if mode == _WEIGHTS else rest[state] - max(message[state], -1e300)
            )
        _product(rest, table, scale, mode, out, scratch)
        for state in range(len(out)):
            out[state] = out[state] * own[state] if mode == _WEIGHTS else out[state] + own[state]
        if mode == _LOGS:
            exponentiate(out)


@fused
def _decode(layout: _Layout, below: Array, state: Array) -> None:
    edges, order, sides, tables, scales, _ = layout
    for step in range(len(order) - 1, -1, -1):
        edge, side = order[step], sides[step]
        row = tables[min(edge, len(tables) - 1), 1 - side, state[edges[edge, 1 - side]]]
        own, scale, best = below[edges[edge, side]], scales[edge] if len(scales) else 1.0, -np.inf
        for choice in range(len(own)):
            if own[choice] + scale * row[choice] > best:
                state[edges[edge, side]], best = choice, own[choice] + scale * row[choice]
