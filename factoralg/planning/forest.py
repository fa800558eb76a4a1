"""The plan of pairs that form no cycle: leaves are summed out one by one, which needs no search."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from factoralg.network.pairwise import Pairwise
from factoralg.planning.elimination import whole_bits
from factoralg.planning.plan import Plan
from factoralg.runtime.jit import Array, tight
from factoralg.runtime.threads import cached

# Nanoseconds for each edge and for each entry of its table, and the arrays over the states that a run holds.
_EDGE_COST, _ENTRY_COST, _ARRAYS = 100.0, 1.0, 5


@dataclass(frozen=True, eq=False)
class Forest:
    """At each step the variable at one side of an edge is a leaf, and goes. The `roots` are left."""

    edges: Array
    sides: Array
    roots: Array

    @staticmethod
    def of(pairs: Pairwise) -> Forest | None:
        """None if there is a cycle."""
        count, edges = len(pairs.unary), len(pairs.edges)
        if edges >= count:
            return None
        (degrees, links), (order, sides) = np.zeros((2, count), np.int64), np.empty((2, edges), np.int64)
        if _peel.sized(10 * count)(pairs.edges, degrees, links, order, sides) < edges:
            return None
        return Forest(order, sides, np.flatnonzero(degrees == 0))


@tight
def _peel(edges: Array, degrees: Array, links: Array, order: Array, sides: Array) -> int:
    """`links` has the exclusive or of each variable's edges, which for a leaf is its one edge. Returns the steps."""
    for edge in range(len(edges)):
        for side in range(2):
            degrees[edges[edge, side]] += 1
            links[edges[edge, side]] ^= edge
    done = 0
    for start in range(len(degrees)):
        leaf = start
        while leaf <= start and degrees[leaf] == 1:
            edge = links[leaf]
            order[done], sides[done], degrees[leaf] = edge, edges[edge, 1] == leaf, -1
            leaf = edges[edge, 1 - sides[done]]
            degrees[leaf] -= 1
            links[leaf] ^= edge
            done += 1
    return done


class ForestPlan(Plan):
    """Its steps, order and junction tree are those of the `whole` plan, which is made only if they are asked for."""

    exact = True

    def __init__(self, pairs: Pairwise, whole: Callable[[], Plan]) -> None:
        self._whole = whole
        self.width = whole_bits(2 * np.log2(pairs.states))
        self.flops = int(pairs.entries)
        self.peak_bytes = 8 * (_ARRAYS * pairs.unary.size + 2 * pairs.tables.size + 4 * len(pairs.unary))
        self.seconds = 1e-9 * (_EDGE_COST * len(pairs.edges) + _ENTRY_COST * pairs.entries)

    @cached
    def _written_out(self) -> Plan:
        return self._whole()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._written_out, name)

    def __str__(self) -> str:
        return f"{self!r}: a tree, summed from its leaves"
