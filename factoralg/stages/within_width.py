"""The stages of marginals and log Z within a width, in the order in which they may run."""

from __future__ import annotations

from factoralg.network.estimate import Estimate
from factoralg.stages.annealing import POPULATION_SHARES, Annealing
from factoralg.stages.driver import Stage
from factoralg.stages.edge_deletion import GOOD_WITHOUT, EdgeDeleting
from factoralg.stages.ledger import Ledger
from factoralg.stages.low_rank import Climb
from factoralg.stages.pass_plan import PassPlan
from factoralg.stages.populations import allowed_work
from factoralg.stages.sparse import GOOD_ENOUGH, SparseWalks
from factoralg.stages.witnessing import Witnessing


class WithinWidth:
    """The passes stop at a `goal`, if that is given, and otherwise at what the width promises.

    The trains go on from where an earlier `climb` has come to.
    """

    def __init__(self, ledger: Ledger, passes: PassPlan, goal: float | None = None, climb: Climb | None = None) -> None:
        self._climb = climb or Climb(ledger, goal)
        climb, ladder = self._climb, passes.ladder
        self.trains = climb.quickly_through(ladder) if goal and ladder else climb.through(passes.trains)
        plan = passes.sparse
        self.sparse = None if plan is None else SparseWalks(ledger, passes, plan, self._climb, goal or GOOD_ENOUGH)
        self.walks = [] if self.sparse is None else self.sparse.stages
        self.deleting = EdgeDeleting(ledger, passes, self._climb, goal or GOOD_WITHOUT)
        self.passes: list[Stage] = [Witnessing(ledger), *self.trains, *self.walks, self.deleting]
        self.populations: list[Annealing] = []
        if passes.is_whole and not (passes.projection and (passes.trains or passes.sparse)):
            work = allowed_work(passes.core, passes.plan.tau)
            for size, share in POPULATION_SHARES.items():
                self.populations.append(Annealing(ledger, share * work, f"{size} population", must_compete=share == 1))

    @property
    def stages(self) -> list[Stage]:
        return [*self.passes, *self.populations]

    @property
    def made(self) -> list[Estimate]:
        """The records that the passes left."""
        return [
            *filter(None, [self._climb.record]),
            *(self.sparse.made.values() if self.sparse else ()),
            *self.deleting.made,
        ]
