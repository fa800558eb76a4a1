"""What the passes of a run within a width may do."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from factoralg.engines.truncation.passes import Truncation
from factoralg.engines.truncation.projections import LOW_RANK, PROBABILITIES, SPARSE, SQUARES, Projection
from factoralg.errors import InvalidInput
from factoralg.network.core import Core
from factoralg.planning.sparse import MOST_WORDS, SparsePlan
from factoralg.planning.sweeps.ladder import Ladder
from factoralg.planning.sweeps.plan import TrainPlan
from factoralg.planning.truncated import MAX_PASSES, TruncatedPlan
from factoralg.planning.visits import Visits
from factoralg.problem import Problem
from factoralg.runtime.limits import FREE_BYTES, Limits
from factoralg.runtime.threads import cached
from factoralg.stages.recentring import Recentring

NEAR_WIDTH = 2  # so near the exact width, a run that takes far more memory than an exact one is of no use
_TRAIN_MEMORY = 4  # elsewhere trains may take this multiple of edge deletion's, as many states need much scratch


@dataclass(frozen=True, eq=False)
class PassPlan:
    """So many `passes` of a plan, by one projection or by whichever suits. The `core` has its penalties tamed."""

    problem: Problem
    core: Core
    plan: TruncatedPlan
    projection: Projection | None
    passes: int
    limits: Limits

    @property
    def is_whole(self) -> bool:
        """A shorter run is asked for its speed, and does without trains and populations."""
        return self.passes >= MAX_PASSES

    @cached
    def ladder(self) -> Ladder | None:
        """None if trains are not wanted, or do not suit the graph."""
        forced, plan = self.projection == LOW_RANK, self.plan
        if not forced and (self.projection or not self.is_whole):
            return None
        share = _TRAIN_MEMORY if plan.strategy.width > plan.tau + NEAR_WIDTH else 1
        memory = min(max(share * plan.peak_bytes, 2 * FREE_BYTES), plan.memory)
        limits = self.limits if forced else self.limits.holding(memory)
        return Ladder.of(self.core.shape, plan.strategy.elimination.graph, plan.tau, plan.names, limits, forced=forced)

    @cached
    def trains(self) -> list[TrainPlan]:
        return self.ladder.high() if self.ladder else []

    @cached
    def sparse(self) -> SparsePlan | None:
        """None if a frontier is not wanted, or does not fit."""
        if self.projection != SPARSE and (self.projection or not self.is_whole):
            return None
        plan = SparsePlan(self.plan, Visits.against(self.plan.strategy.elimination, self.core.shape.cards))
        is_short = plan.visits.word_count <= MOST_WORDS or self.projection == SPARSE
        return plan if is_short and plan.peak_bytes <= self.plan.memory else None

    def deleting(self) -> Recentring:
        """A run of edge deletion that has yet to start."""
        form = None if self.projection in (LOW_RANK, SPARSE) else self.projection
        if form == SQUARES and np.isinf(self.core.logs).any():
            raise InvalidInput("Least squares on log weights cannot take hard zeros. Use projection='probabilities'.")
        if form is None and self.core is not self.problem.core:  # tamed penalties still swamp least squares
            form = PROBABILITIES
        return Recentring(self.core, Truncation(self.plan, self.limits.holding(self.plan.memory)), form, self.passes)
