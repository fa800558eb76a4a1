"""What the passes of a run within a width may do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from factoralg.engines.truncation.passes import Truncation
from factoralg.engines.truncation.projections import LOW_RANK, PROBABILITIES, SPARSE, SQUARES, Projection
from factoralg.errors import InvalidInput
from factoralg.network.core import Core
from factoralg.network.shape import Name
from factoralg.planning.frontier import best_sweep
from factoralg.planning.low_rank import TrainPlan
from factoralg.planning.sparse import MOST_WORDS, SparsePlan
from factoralg.planning.truncated import MAX_PASSES, TruncatedPlan
from factoralg.planning.visits import Visits
from factoralg.problem import Problem
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import cached
from factoralg.stages.recentring import Recentring

_MOST_SITES = 6.5  # a sweep that touches more sites for each variable is slow, and loses to edge deletion
_LEAST_RANK = 5  # and so does a train of lower rank
_FIRST_RANK = 30  # up to here a pass costs little more than Python's overhead, so none starts lower
_RANK_RATIO = 0.6  # between two ranks: near enough to be alike, far enough to differ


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
    def trains(self) -> list[TrainPlan]:
        forced, plan = self.projection == LOW_RANK, self.plan
        if not forced and (self.projection or not self.is_whole):
            return []
        limits = self.limits if forced else self.limits.holding(plan.peak_bytes)
        return train_plans(self.core, plan.tau, plan.names, limits, forced=forced)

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


def train_plans(core: Core, tau: int, names: Sequence[Name], limits: Limits, *, forced: bool) -> list[TrainPlan]:
    """By rising rank. There are none if a train does not fit or, unless it is `forced`, does not suit the graph."""
    count = len(core.variables)
    if 2.0**tau < core.shape.cards.max() * (1 if forced else _LEAST_RANK**2):
        return []
    if (sweep := best_sweep(core.shape, limits, math.inf if forced else _MOST_SITES * count)) is None:
        return []
    ranks = [max(1, min(sweep.rank(tau), int(float(core.shape.cards.max()) ** min(sweep.length // 2, 30))))]
    while ranks[0] > 1 and (len(ranks) < 2 or ranks[0] > _FIRST_RANK):
        ranks.insert(0, int(_RANK_RATIO * ranks[0]))
    plans = [TrainPlan(sweep, rank, names, limits.memory, tau) for rank in ranks]
    suited = forced or ranks[-1] >= _LEAST_RANK
    return [plan for plan in plans if plan.peak_bytes <= limits.memory] if suited else []
