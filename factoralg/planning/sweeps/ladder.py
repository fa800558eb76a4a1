"""The ranks through which trains rise within a width."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from factoralg.network.shape import Name, Shape
from factoralg.planning.elimination import Graph
from factoralg.planning.sweeps.choice import best_sweep
from factoralg.planning.sweeps.plan import TrainPlan
from factoralg.planning.sweeps.sweep import Sweep
from factoralg.runtime.limits import Limits

_MOST_SITES = 6.5  # a sweep that touches more sites for each variable is slow, and loses to edge deletion
_LEAST_RANK = 5  # and so does a train of lower rank
_LOW_RANK = 5  # for each state: enough for most pictures, whose fits mostly stay below it
_HIGH_RANK = 30  # a width asks for accuracy, and up to here a pass costs little beside the rest of a run
_RANK_RATIO = 0.6  # between two ranks: near enough to be alike, far enough to differ


@dataclass(frozen=True, eq=False)
class Ladder:
    """Its lists of plans have rising ranks, and leave out those that do not fit in the memory."""

    sweep: Sweep
    top: int
    names: Sequence[Name]
    memory: int
    tau: int

    @staticmethod
    def of(
        shape: Shape, graph: Graph, tau: int, names: Sequence[Name], limits: Limits, *, forced: bool = False
    ) -> Ladder | None:
        """None if no train is within the width or, unless it is `forced`, if trains do not suit the graph."""
        states, least = float(shape.cards.max()), 1 if forced else _LEAST_RANK
        if 2.0**tau < states * least**2:
            return None
        if (sweep := best_sweep(shape, graph, limits, math.inf if forced else _MOST_SITES * len(shape.cards))) is None:
            return None
        top = max(1, min(sweep.rank(tau), int(states ** min(sweep.length // 2, 30))))
        return Ladder(sweep, top, names, limits.memory, tau) if top >= least else None

    def high(self) -> list[TrainPlan]:
        """For a run that is to be as accurate as its width and memory allow."""
        return self._from(_HIGH_RANK) or self.whole()[-2:]

    def whole(self) -> list[TrainPlan]:
        """For a run that is to stop as early as it can."""
        return self._from(min(_LOW_RANK * int(self.sweep.cards.max()), _HIGH_RANK))

    def _from(self, first: int) -> list[TrainPlan]:
        ranks = [self.top]
        while ranks[0] > 1 and (len(ranks) < 2 or ranks[0] > first):
            ranks.insert(0, int(_RANK_RATIO * ranks[0]))
        plans = (TrainPlan(self.sweep, rank, self.names, self.memory, self.tau) for rank in ranks)
        return [plan for plan in plans if plan.peak_bytes <= self.memory]
