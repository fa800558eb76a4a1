"""Moves log weight between tables, without changing that of any state, so that they come to agree on what is best.

This is sequential tree-reweighted message passing (Kolmogorov, 2006). Its objective is convex, so unlike belief
propagation it cannot be trapped by one mode.
"""

import numpy as np

from factoralg.engines.messages.regions import RegionGraph
from factoralg.network.core import Core
from factoralg.network.rounding import rounding_margin
from factoralg.network.runs import reduce_runs, starts_of
from factoralg.network.shape import Network, Shape
from factoralg.runtime.jit import Array, kernel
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

    def even_out(self, *, tropical: bool, sweeps: int = _EVEN_SWEEPS) -> None:
        """Sweeps that share evenly, so that no direction is favoured and every factor shows what it prefers."""
        self.graph.links.shares[:] = self.graph.powers[self.graph.links.inners]
        for _ in range(sweeps):
            self.graph.sweep(tropical=tropical)
            self.graph.order = self.graph.order[::-1].copy()

    def evened(self, *, tropical: bool) -> Array:
        """The moves after `even_out`. The dual itself is left as it was."""
        links = self.graph.links
        kept = links.replies.copy()
        self.even_out(tropical=tropical)
        moves, links.replies[:] = links.replies.copy(), kept
        return moves


def agreed_moves(core: Core, order: Array, iterations: int, tolerance: float, limits: Limits) -> Array:
    """Moves after which each table, taken alone, has about the same marginals as its neighbours."""
    dual = Dual(core, order, limits)
    for done in range(iterations):
        limits.report("Balancing the tables", done / iterations)
        if dual.iterate(tropical=False) < tolerance:
            break
    dual.even_out(tropical=False)
    return dual.graph.links.replies


def neighbourly_moves(core: Core, order: Array, limits: Limits) -> Array:
    """Those of one even sweep each way, after which a table knows what its near neighbours prefer."""
    dual = Dual(core, order, limits)
    dual.even_out(tropical=False, sweeps=2)
    return dual.graph.links.replies


def shifted(core: Core, moves: Array) -> Array:
    """The same log weights, with an amount for each coupling, variable and state moved from variable to coupling."""
    shape, logs = core.couplings.shape, core.logs.copy()
    _add_moves.sized(2 * core.links)(_layout(shape), moves, logs[core.unary_count : -1])
    logs[: core.unary_count] -= np.bincount(shape.slot_states, moves, core.unary_count)
    return logs


def dual_bound(core: Core, moves: Array, logs: Array | None = None) -> float:
    """No state beats the sum of each table's best entry, whatever was moved. `logs` are the shifted ones."""
    logs = shifted(core, moves) if logs is None else logs
    beyond = rounding_margin(Network(core.shape, logs)) + 1e-15 * np.abs(moves).sum() - 4 * rounding_margin(core)
    return float(reduce_runs(np.maximum, logs, core.shape.offsets).sum() + max(beyond, 0))


def state_bounds(core: Core, moves: Array, logs: Array) -> tuple[float, Array]:
    """The bound, and one for each state: holding a variable takes what each of its tables then lacks of its best."""
    shape, bound = core.shape, dual_bound(core, moves, logs)
    bests = np.full(len(shape.slot_states), -np.inf)
    _best_by_state.sized(2 * core.links)(_layout(shape), logs, bests)
    tops = reduce_runs(np.maximum, logs, shape.offsets)[shape.slot_factors].repeat(shape.cards[shape.members])
    return bound, bound - np.bincount(shape.slot_states, tops - bests, core.unary_count)


def _layout(shape: Shape) -> tuple[Array, ...]:
    """For each slot: its table's entries, its stride, and where its states begin among those of all slots."""
    firsts = shape.offsets[shape.slot_factors]
    return firsts, firsts + shape.sizes[shape.slot_factors], shape.strides, starts_of(shape.cards[shape.members])


@kernel
def _add_moves(layout: tuple, moves: Array, logs: Array) -> None:
    firsts, ends, strides, state_starts = layout
    for slot in range(len(firsts)):
        entry = firsts[slot]
        while entry < ends[slot]:
            for state in range(state_starts[slot], state_starts[slot + 1]):
                for at in range(entry, entry + strides[slot]):
                    logs[at] += moves[state]
                entry += strides[slot]


@kernel
def _best_by_state(layout: tuple, logs: Array, bests: Array) -> None:
    firsts, ends, strides, state_starts = layout
    for slot in range(len(firsts)):
        entry = firsts[slot]
        while entry < ends[slot]:
            for state in range(state_starts[slot], state_starts[slot + 1]):
                for at in range(entry, entry + strides[slot]):
                    bests[state] = max(bests[state], logs[at])
                entry += strides[slot]
