"""The best state of binary pairs: by one cut if flips can make them all attract, and in part by roof duality if not."""

from __future__ import annotations

import numpy as np

from factoralg.engines.cuts.flow import minimum_cut
from factoralg.network.pairwise import Pairwise
from factoralg.network.runs import starts_of
from factoralg.runtime.jit import Array, tight
from factoralg.runtime.limits import Limits

UNDECIDED = -1


def decided_states(pairs: Pairwise, limits: Limits) -> tuple[Array, float] | None:
    """The states that some best state has, with UNDECIDED for the others; and the rounding by which it may not be best.

    None if a table has zeros of both kinds, on its diagonal and off it.
    """
    tables = pairs.tables
    with np.errstate(invalid="ignore"):
        pulls = pairs.scaled(tables[:, 0, 0] + tables[:, 1, 1] - tables[:, 0, 1] - tables[:, 1, 0])
        costs = pairs.unary[:, 0] - pairs.unary[:, 1]
    if np.isnan(pulls).any() or np.isnan(costs).any():
        return None
    if not (pulls < 0).any():
        return cut_of(costs, pairs.edges, pairs.scaled(tables), limits)
    if (flips := _flips(len(costs), pairs.edges[pulls != 0], pulls[pulls != 0] < 0)) is not None:
        tables = _flipped(pairs.scaled(tables), flips[pairs.edges])
        state, gap = cut_of(np.where(flips, -costs, costs), pairs.edges, tables, limits)
        return state ^ flips, gap
    # Each variable gets a twin that stands for its negation, and an edge that repels joins one to the other's twin.
    twins = np.c_[np.zeros(len(pulls), bool), pulls < 0]
    twins = np.vstack([twins, ~twins])
    edges, tables = np.tile(pairs.edges, (2, 1)) + len(costs) * twins, np.tile(pairs.scaled(tables), (2, 1, 1))
    both, gap = cut_of(np.append(costs, -costs), edges, _flipped(tables, twins), limits)
    own, negated = np.split(both, 2)
    return np.where(own != negated, own, UNDECIDED), gap


def cut_of(costs: Array, edges: Array, tables: Array, limits: Limits) -> tuple[Array, float]:
    """The x that maximises the tables' log weights less costs @ x. A table that repels counts as neutral."""
    costs, (forward, backward) = costs.astype(float), np.empty((2, len(edges)))
    _split.sized(10 * len(edges))(np.ascontiguousarray(edges), np.ascontiguousarray(tables), costs, forward, backward)
    return minimum_cut(costs, edges, forward, backward, limits)


@tight
def _split(edges: Array, tables: Array, costs: Array, forward: Array, backward: Array) -> None:
    """A table's pull becomes the capacities of its two arcs, and the rest of it its variables' costs."""
    for edge in range(len(edges)):
        off, rising, falling, on = tables[edge, 0, 0], tables[edge, 0, 1], tables[edge, 1, 0], tables[edge, 1, 1]
        if rising == -np.inf or falling == -np.inf:
            forward[edge], backward[edge] = np.inf if rising == -np.inf else 0.0, np.inf if falling == -np.inf else 0.0
            second = off - rising if rising > -np.inf else falling - on if falling > -np.inf else 0.0
        else:
            half = ((off - rising) + (on - falling)) / 2
            forward[edge] = backward[edge] = max(half, 0.0)
            second = off - rising - half
        costs[edges[edge, 0]] += off - on - second
        costs[edges[edge, 1]] += second


def _flipped(tables: Array, flips: Array) -> Array:
    tables = np.where(flips[:, 0, None, None], tables[:, ::-1], tables)
    return np.where(flips[:, 1, None, None], tables[:, :, ::-1], tables)


def _flips(count: int, edges: Array, repels: Array) -> Array | None:
    """Which variables to flip so that every edge attracts, if that can be done."""
    order = np.argsort(edges.ravel(), kind="stable")
    starts, flips = starts_of(np.bincount(edges.ravel(), minlength=count)), np.full(count, -1)
    arguments = starts, edges[:, ::-1].ravel()[order], repels[order // 2], flips, np.empty(count, np.int64)
    return flips.astype(bool) if _colour.sized(10 * (count + len(edges)))(*arguments) else None


@tight
def _colour(starts: Array, neighbours: Array, repels: Array, flips: Array, stack: Array) -> bool:
    for root in range(len(flips)):
        if flips[root] >= 0:
            continue
        flips[root], stack[0], top = 0, root, 1
        while top:
            top -= 1
            node = stack[top]
            for arc in range(starts[node], starts[node + 1]):
                other, wanted = neighbours[arc], flips[node] ^ repels[arc]
                if flips[other] < 0:
                    flips[other], stack[top] = wanted, other
                    top += 1
                elif flips[other] != wanted:
                    return False
    return True
