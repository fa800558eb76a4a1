"""One plan for all evidence, kept for a model so small that planning again would take longer than running it whole."""

from __future__ import annotations

import math
from functools import lru_cache

from factoralg.engines.contraction.runner import Runner
from factoralg.errors import ImpossibleEvidence
from factoralg.network.core import Core, reduce
from factoralg.network.shape import Network
from factoralg.planning.elimination import Graph
from factoralg.planning.plan import ENTRY_COST, ContractionPlan
from factoralg.planning.search import SECOND, greedy
from factoralg.problem import Problem
from factoralg.results import Marginals
from factoralg.runtime.limits import FREE_BYTES, Limits

# Nanoseconds that a run may take, which is about half of what reducing and planning take at the least.
_QUICK = 4e5
# The least that a run takes for each slot. With the entries' cost, it rules most models out before any planning.
_PER_SLOT = 300.0
# Each holds up to FREE_BYTES, and a program seldom goes back and forth among more models.
_KEPT = 8


def standing_marginals(problem: Problem) -> Marginals | None:
    """None if the model is better planned for its own evidence. That never depends on what was asked before."""
    # A large shared table must not be written out to find its cost.
    is_large = problem.pairwise is not None and ENTRY_COST * problem.pairwise.entries > _QUICK
    if problem.rules or is_large or _least_cost(problem.network) > _QUICK or not problem.state_logs.any():
        return None
    if not (planned := _planned(problem.network)):
        return None
    core, runner = planned
    log_z, beliefs = runner.first_beliefs(core.logs + core.gather(None, problem.state_logs), len(core.variables))
    if log_z == -math.inf:
        raise ImpossibleEvidence
    return Marginals(problem.model, core.state_marginals(beliefs), True)


def _least_cost(network: Network) -> float:
    return ENTRY_COST * (len(network.logs) + network.shape.state_starts[-1]) + _PER_SLOT * len(network.shape.members)


@lru_cache(_KEPT)
def _planned(network: Network) -> tuple[Core, Runner] | None:
    if network.is_extreme:  # only the evidence can tell which part of such a table must keep its digits
        return None
    core = reduce(network)
    runner = quick_runner(core, _QUICK)
    return None if runner is None else (core, runner)


def quick_runner(core: Core, most: float) -> Runner | None:
    """One that is small enough to keep, if a run takes at `most` so many nanoseconds."""
    strategy = greedy(core.shape, Graph.of(core.shape))
    if strategy.cost > most:
        return None
    plan = ContractionPlan(strategy, strategy.tree, math.inf, ())
    if SECOND * plan.seconds + ENTRY_COST * len(core.logs) > most or plan.peak_bytes > FREE_BYTES:
        return None
    return Runner(plan, Limits(FREE_BYTES, 1))
