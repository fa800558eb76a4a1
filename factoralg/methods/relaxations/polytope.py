"""The best state as a linear programme over the local polytope, scaled for HiGHS."""

import math

import numpy as np

from factoralg.network.core import Core
from factoralg.network.rounding import rounding_margin
from factoralg.network.runs import owners_of, reduce_runs, spread, starts_of
from factoralg.runtime.threads import load

# An estimate, with HiGHS's own copies and factorisation.
LINK_BYTES = 1200
# The solver's tolerances are absolute, so the costs are scaled to reach this.
_LARGEST_COST = 1e4


class LocalPolytope:
    """A belief for each entry, with `matrix @ beliefs == totals`. Its log weight is `top - scale * costs @ beliefs`.

    An entry is not `allowed` if no state with it can reach the log weight `least`. The first `ties` rows make each
    coupling's marginal on each variable equal that variable's, and the rest make each variable's sum to 1.
    """

    def __init__(self, core: Core, least: float = -math.inf) -> None:
        shape, states, count = core.couplings.shape, core.unary_count, len(core.variables)
        slots, entries, within = shape.incidence
        self.ties = ties = len(shape.slot_states)
        rows = [
            starts_of(shape.cards[shape.members])[slots] + within,
            np.arange(ties),
            ties + owners_of(shape.state_starts),
        ]
        columns = [states + entries, shape.slot_states, np.arange(states)]
        signs = np.repeat([1.0, -1.0, 1.0], [len(part) for part in rows])
        places = np.concatenate(rows), np.concatenate(columns)
        self.matrix = load("scipy.sparse").coo_array((signs, places), (ties + count, len(core.logs)))
        self.totals = np.repeat([0.0, 1.0], [ties, count])

        tops = reduce_runs(np.maximum, core.logs, core.shape.offsets)
        losses = spread(tops, core.shape.offsets) - core.logs
        self.top = math.fsum(tops)
        self.allowed = (losses < np.inf) & (losses <= self.top - least + 2 * rounding_margin(core))
        self.scale = float(losses[self.allowed].max() or 1.0) / _LARGEST_COST
        self.costs = np.where(self.allowed, losses, 0) / self.scale
