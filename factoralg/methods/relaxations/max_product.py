"""Tree-reweighted max-product: coordinate descent on the dual of the linear relaxation."""

from dataclasses import dataclass

import numpy as np

from factoralg.algebra.model import Model, lowered
from factoralg.engines.local.search import decoded, repaired, tamed
from factoralg.engines.messages.regions import RegionGraph
from factoralg.errors import require_count, require_range
from factoralg.network.core import Core
from factoralg.network.rounding import rounding_margin
from factoralg.network.runs import reduce_runs, spread, starts_of
from factoralg.network.shape import Network
from factoralg.results import MostProbable
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import report


@dataclass(frozen=True, kw_only=True)
class TreeReweightedMaxProduct:
    """The sequential form (Kolmogorov, 2006), whose upper bound never rises. Factors may have any order.

    It stops when ten iterations lower the bound by less than `tolerance`, or when a state meets it.

    Examples:
        >>> import factoralg as fa
        >>> grid = fa.families.biased_ising(3)
        >>> best = fa.most_probable(grid, method=fa.TreeReweightedMaxProduct())
        >>> round(best.log_weight, 2), best.optimal
        (10.28, True)
    """

    tolerance: float = 1e-10
    max_iterations: int = 1000

    def __post_init__(self) -> None:
        require_range("tolerance", self.tolerance, 0)
        require_count("max_iterations", self.max_iterations)

    def most_probable(self, model: Model, limits: Limits) -> MostProbable:
        core = tamed(lowered(model).core)
        state, bound, _ = self.solve(core, limits)
        return MostProbable.of(model, repaired(core, state), bound, core)

    def solve(self, core: Core, limits: Limits) -> tuple[Array, float, Array]:
        """A state, the bound, and for each variable's state a bound on all that have it."""
        graph = RegionGraph.of_factors(core, limits, entropic=False)
        shape = graph.linked
        # A variable shares what it has heard among the factors that reach further in the direction of the sweep.
        onward = [
            shape.members != reduce_runs(end, shape.members, shape.starts)[shape.slot_factors]
            for end in (np.maximum, np.minimum)
        ]
        chains = np.maximum(*(np.bincount(shape.members, side, len(shape.cards)) for side in onward))[shape.members]
        states, bound = list[Array](), np.inf
        for done in range(1, self.max_iterations + 1):
            report("Passing messages", done / self.max_iterations)
            for side in onward:
                graph.links.shares[:] = side / chains
                graph.sweep(tropical=True)
                graph.order = graph.order[::-1].copy()
            if done % 10 == 0 or done == self.max_iterations:
                previous, bound = bound, min(bound, dual_bound(core, graph.links.replies))
                states = [max([*states, decoded(core, _balanced(core, graph))], key=core.log_weight)]
                if previous - bound < self.tolerance or bound - core.log_weight(states[0]) <= rounding_margin(core):
                    break
        return states[0], bound, _state_bounds(core, graph.links.replies)


def _balanced(core: Core, graph: RegionGraph) -> Array:
    """The reparametrised tables after sweeps that share evenly, so that every factor shows what it prefers."""
    links = graph.links
    kept = links.replies.copy()
    links.shares[:] = graph.powers[links.inners]
    for _ in range(4):
        graph.sweep(tropical=True)
        graph.order = graph.order[::-1].copy()
    tables = shifted(core, links.replies)
    links.replies[:] = kept
    return tables


def _state_bounds(core: Core, moves: Array) -> Array:
    """Holding a variable at a state takes from the bound what each of its tables then lacks of its best."""
    shape, logs = core.shape, shifted(core, moves)
    slots, entries, states = shape.incidence
    losses = np.full(len(shape.slot_states), np.inf)
    gaps = spread(reduce_runs(np.maximum, logs, shape.offsets), shape.offsets) - logs
    np.minimum.at(losses, starts_of(shape.cards[shape.members])[slots] + states, gaps[entries])
    return dual_bound(core, moves) - np.bincount(shape.slot_states, losses, core.unary_count)


def shifted(core: Core, moves: Array) -> Array:
    """The same log weights, with an amount for each coupling, variable and state moved from variable to coupling."""
    shape, logs = core.couplings.shape, core.logs.copy()
    slots, entries, states = shape.incidence
    cards = shape.cards[shape.members]
    logs[core.unary_count : -1] += np.bincount(entries, moves[starts_of(cards)[slots] + states], shape.offsets[-1])
    logs[: core.unary_count] -= np.bincount(shape.slot_states, moves, core.unary_count)
    return logs


def dual_bound(core: Core, moves: Array) -> float:
    """No state beats the sum of each table's best entry, whatever was moved between the tables."""
    logs = shifted(core, moves)
    beyond = rounding_margin(Network(core.shape, logs)) + 1e-15 * np.abs(moves).sum() - 4 * rounding_margin(core)
    return float(reduce_runs(np.maximum, logs, core.shape.offsets).sum() + max(beyond, 0))
