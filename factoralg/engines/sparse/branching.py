"""Breadth-first branch and bound: a sparse frontier under maxima."""

import math

import numpy as np

from factoralg.engines.sparse.frontier import Frontier
from factoralg.engines.sparse.mini_buckets import mini_bucket_guide
from factoralg.engines.sparse.steps import MAXIMA
from factoralg.errors import ImpossibleEvidence
from factoralg.network.core import Core
from factoralg.network.rounding import weight_tolerance
from factoralg.planning.sparse import SparsePlan
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits


def best_by_frontier(core: Core, plan: SparsePlan, state: Array, limits: Limits) -> tuple[Array, float | None]:
    """A state that is no worse than this one, and a bound on all others; None if it is proven to be the best.

    Rows that cannot beat the state go for free. It is proven if no row that went could have beaten the result.
    """
    guide = mini_bucket_guide(core, plan.passes.strategy.elimination.order, plan.passes.tau, limits, tropical=True)
    frontier = Frontier(core, plan.visits, guide, plan.rows, limits)
    walk = frontier.walk(MAXIMA, floor=float(core.log_weight(state)) + weight_tolerance(core, state) / 2)
    if walk.kept > -math.inf:
        state = frontier.draw(walk, 1, np.random.default_rng(0))[:, 0].astype(np.int64)
    if (log_weight := float(core.log_weight(state))) == walk.dropped == -math.inf:
        raise ImpossibleEvidence
    is_proven = walk.dropped <= log_weight + weight_tolerance(core, state) / 2
    return state, None if is_proven else walk.dropped + frontier.margin
