"""Tractable parts of a wide graph: blocks of variables that are narrow among themselves, and forests of factors."""

from collections import Counter

import numpy as np

from factoralg.network.shape import Shape
from factoralg.planning.elimination import Graph
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits

# Variables between looks at the clock, which is a few milliseconds' worth.
_REPORTED = 1024


def narrow_block(graph: Graph, order: Array, tau: int, limits: Limits, noise: Array | None = None) -> Array:
    """Those variables of `order` that are left when, at each clique wider than τ, neighbours are evicted until it fits.

    The variables that are in most cliques go first, or those with most `noise` where it is given.
    """
    position = {v: i for i, v in enumerate(order.tolist())}
    starts, neighbours, bits = graph.starts.tolist(), graph.neighbours.tolist(), graph.bits.tolist()
    waiting: dict[int, list[set[int]]] = {}
    seen: Counter[int] = Counter()
    priority = seen if noise is None else noise.tolist()
    block = []
    for done, v in enumerate(order.tolist(), 1):
        if not done % _REPORTED:
            limits.report("Choosing a block", done / len(order))
        received = waiting.pop(v, [])
        if position.pop(v, None) is not None:
            block.append(v)
            clique = {u for u in set(neighbours[starts[v] : starts[v + 1]]).union(*received) if u in position}
            seen.update(clique)
            excess = bits[v] + sum(bits[u] for u in clique) - tau
            if excess > 1e-6:
                for u in sorted(clique, key=lambda u: (priority[u], u), reverse=True):
                    excess -= bits[u]
                    del position[u]
                    if excess <= 1e-6:
                        break
            received = [clique]
        for message in received:  # an evicted variable passes on what it was sent
            if rest := {u for u in message if u in position}:
                waiting.setdefault(min(rest, key=position.__getitem__), []).append(rest)
    return np.array(block, np.int64)


def narrow_blocks(graph: Graph, order: Array, tau: int, limits: Limits) -> list[Array]:
    """A partition into such blocks, each in its order of elimination."""
    blocks = []
    while len(order):
        blocks.append(narrow_block(graph, order, tau, limits))
        order = order[~np.isin(order, blocks[-1])]
    return blocks


def forest(shape: Shape, preference: Array) -> Array:
    """Marks as many factors as form no cycle, the most preferred first."""
    leaders, scopes, chosen = list(range(len(shape.cards))), shape.scopes(), np.zeros(shape.count, bool)

    def leader(v: int) -> int:
        while leaders[v] != v:
            leaders[v] = leaders[leaders[v]]
            v = leaders[v]
        return v

    for factor in np.argsort(-preference, kind="stable").tolist():
        roots = [leader(v) for v in scopes[factor]]
        if len(set(roots)) == len(roots):
            chosen[factor] = True
            for root in roots:
                leaders[root] = roots[0]
    return chosen
