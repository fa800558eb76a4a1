"""Moves log weight between tables, without changing that of any state, so that they come to agree on what is best.

This is sequential tree-reweighted message passing (Kolmogorov, 2006). Its objective is convex, so unlike belief
propagation it cannot be trapped by one mode.
"""

import numpy as np

from factoralg.engines.messages.regions import RegionGraph
from factoralg.network.core import Core
from factoralg.network.runs import reduce_runs, starts_of
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits

# An even number, which leaves the order as it was. Many more would undo what the directed sweeps have carried far.
_EVEN_SWEEPS = 4


class Dual:
    """`graph.links.replies` are the moves so far, for `shifted`."""

    def __init__(self, core: Core, order: Array, limits: Limits) -> None:
        self.graph = RegionGraph.of_factors(core, limits, entropic=False)
        self.graph.order, shape = order, self.graph.linked
        positions = np.argsort(order)[shape.members]
        # A variable shares what it has heard among the factors that reach further in the direction of the sweep.
        ends = (reduce_runs(end, positions, shape.starts)[shape.slot_factors] for end in (np.maximum, np.minimum))
        onward = [positions != end for end in ends]
        chains = np.maximum(*(np.bincount(shape.members, side, len(shape.cards)) for side in onward))[shape.members]
        self._shares = [side / chains for side in onward]

    def iterate(self, *, tropical: bool) -> float:
        """A sweep each way. Returns the largest change of a message."""
        for shares in self._shares:
            self.graph.links.shares[:] = shares
            change = self.graph.sweep(tropical=tropical)
            self.graph.order = self.graph.order[::-1].copy()
        return change

    def even_out(self, *, tropical: bool) -> None:
        """Sweeps that share evenly, so that no direction is favoured and every factor shows what it prefers."""
        self.graph.links.shares[:] = self.graph.powers[self.graph.links.inners]
        for _ in range(_EVEN_SWEEPS):
            self.graph.sweep(tropical=tropical)
            self.graph.order = self.graph.order[::-1].copy()


def agreed_moves(core: Core, order: Array, iterations: int, tolerance: float, limits: Limits) -> Array:
    """Moves after which each table, taken alone, has about the same marginals as its neighbours."""
    dual = Dual(core, order, limits)
    for done in range(iterations):
        limits.report("Balancing the tables", done / iterations)
        if dual.iterate(tropical=False) < tolerance:
            break
    dual.even_out(tropical=False)
    return dual.graph.links.replies


def shifted(core: Core, moves: Array) -> Array:
    """The same log weights, with an amount for each coupling, variable and state moved from variable to coupling."""
    shape, logs = core.couplings.shape, core.logs.copy()
    slots, entries, states = shape.incidence
    cards = shape.cards[shape.members]
    logs[core.unary_count : -1] += np.bincount(entries, moves[starts_of(cards)[slots] + states], shape.offsets[-1])
    logs[: core.unary_count] -= np.bincount(shape.slot_states, moves, core.unary_count)
    return logs
