"""The stages of sparse frontiers, for models in which few states hold the weight."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from factoralg.engines.population.annealing import ISLANDS
from factoralg.engines.population.pool import Pool, pool_bytes
from factoralg.engines.sparse.frontier import Guide
from factoralg.engines.truncation.projections import PROBABILITIES
from factoralg.errors import TooExpensive
from factoralg.network.estimate import Claim, Estimate
from factoralg.planning.plan import PlannedStage
from factoralg.planning.search import SECOND
from factoralg.planning.sparse import SparsePlan
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import cached
from factoralg.stages.frontiers import FIRST_ROUND, LAST_ROUND, Frontiers, Kept
from factoralg.stages.ledger import LOST_DOUBT, SETTLED, Ledger
from factoralg.stages.low_rank import Climb
from factoralg.stages.pass_plan import PassPlan
from factoralg.stages.populations import allowed_work

_BOUNDS, _FIRST, _FURTHER = "sparse bounds", "sparse walks", "further walks"
_USUAL_WALKS = 1.5  # that the bounds take
GOOD_ENOUGH = 1e-4  # an error at which no further stage within the width is worth its time
_HEAVY_TAILS = 1.4  # the scatter of a few walks shows about this much less noise than they have
_HOPELESS = 20.0  # no other guide makes up for an error of this multiple of the answer's
_REACH = 4.0  # about what the last round gains, so that it runs only where that would matter


@dataclass
class _Guided:
    """The rounds under one guide. Unless that is an upper bound, `lost` is the share of the modes that it overlooks."""

    name: str
    guide: Guide
    pool: Pool
    lost: float | None = None
    error: float = 1.0


class SparseWalks:
    """What the stages of walks share. Each says which is `due` next. `made` has the records that they left."""

    def __init__(self, ledger: Ledger, passes: PassPlan, plan: SparsePlan, climb: Climb, goal: float) -> None:
        self.ledger = ledger
        self.passes = passes
        self.plan = plan
        self.climb = climb
        self.goal = goal
        self.made: dict[str, Estimate] = {}
        self.due: str | None = _BOUNDS
        self._rival = 1.0  # the answer's error before any walk by chance

    @property
    def stages(self) -> list[SparseStage]:
        first, last = (
            share * allowed_work(self.passes.core, self.plan.passes.tau) / SECOND for share in (FIRST_ROUND, LAST_ROUND)
        )
        return [
            SparseStage(self, _BOUNDS, self.plan.guide_seconds + _USUAL_WALKS * self.plan.seconds, self._bound),
            SparseStage(self, _FIRST, self.plan.guide_seconds + 2 * first, self._walk_under_each_guide),
            SparseStage(self, _FURTHER, last, self._walk_further),
        ]

    @property
    def are_wanted(self) -> bool:
        """Among zeros, witnesses may miss what a train has lost. So even a settled one is held to a walk's floors."""
        is_settled = self.climb.has_settled or self.ledger.has_reached(self.goal)
        return not is_settled or (self.climb.has_lost_weight and bool(self.passes.core.has_zeros.any()))

    def take(self, step: Callable[[], str | None]) -> float:
        self.due = None
        with suppress(TooExpensive):  # a trace may outgrow what was planned
            self.due = step()
        if self.due is None:  # so that the next stage has their memory
            self.__dict__.pop("_frontiers", None)
            self.__dict__.pop("_better", None)
        return self.ledger.errors(list(self.made.values())).marginals

    @cached
    def _frontiers(self) -> Frontiers:
        return Frontiers(self.passes, self.plan)

    def _bound(self) -> str | None:
        self._enter_kept(self._frontiers.bound(self.goal))
        self.ledger.plans.append(self.plan)
        if self.climb.has_settled:
            return None
        if (self._frontiers.is_peaked or self.passes.projection) and not self.ledger.has_reached(self.goal):
            return _FIRST
        self._enter_blind_spot()
        return None

    def _walk_under_each_guide(self) -> str | None:
        """Walks under a pass vary less. But they can overlook a mode, so their error is only their own word."""
        ledger, frontiers = self.ledger, self._frontiers
        self._rival = ledger.errors().marginals
        self._better = upper = _Guided("walks under bounds", frontiers.upper, Pool(ledger.core))
        self._add_round(upper, FIRST_ROUND)
        if (
            frontiers.kept.floor > -math.inf
            and upper.error < _HOPELESS * self._rival
            and not ledger.has_reached(self.goal)
        ):
            self._add_round(passed := self._under_a_pass(), FIRST_ROUND)
            self._better = min(upper, passed, key=lambda one: one.error)
        measured = ledger.errors().marginals
        self._enter_blind_spot()
        if ledger.errors().marginals > max(2 * measured, self.goal):  # the blind spot is most of the error
            self._better = upper
            return _FURTHER
        is_near = self._better.error < _REACH * min(SETTLED, measured)
        return _FURTHER if is_near and measured > _REACH * self.goal else None

    def _under_a_pass(self) -> _Guided:
        run, witnesses = self._frontiers.centred(PROBABILITIES), self.ledger.witnesses
        leeway = math.log(ISLANDS * self.plan.rows)  # so many rows meet a mode that is undervalued by this much
        loss = witnesses.loss(*run.heard(witnesses), leeway)
        return _Guided("walks under a pass", run.truncation.guide(), Pool(self.ledger.core), loss.ratio)

    def _walk_further(self) -> None:
        self._add_round(self._better, LAST_ROUND)
        self._enter_blind_spot()

    def _enter_blind_spot(self) -> None:
        """Only where zeros can freeze single moves. Elsewhere a population would find such a mode."""
        if self.passes.core.has_zeros.any():
            self.ledger.records["blind spot"] = Estimate(blind_spot=self._frontiers.blind_spot)

    def _enter_kept(self, kept: Kept) -> None:
        core, ledger = self.passes.core, self.ledger
        state_floors = np.where(core.shown, kept.state_floors, -np.inf)
        bounds = Estimate(floor=kept.floor, ceiling=kept.ceiling, state_floors=state_floors)
        ledger.records[f"sparse bounds of {self.plan.rows} rows"] = bounds
        if kept.floor > -math.inf:
            log_z = Claim(np.array([kept.log_z]), kept.gap, is_proven=True)
            marginals = Claim(kept.beliefs[: core.unary_count], -math.expm1(-kept.gap), is_proven=True)
            record = Estimate(log_z, marginals, kept.beliefs, source=self.plan, is_exact=kept.is_whole)
            self.made["heaviest rows"] = ledger.vouched["heaviest rows"] = ledger.enter("heaviest rows", record)

    def _add_round(self, guided: _Guided, share: float) -> None:
        """Walks that are far noisier than the answer in hand leave only a floor, as their noise is itself unsure."""
        guided.pool.add(self._frontiers.round(guided.guide, share))
        found, ledger = guided.pool.estimate(), self.ledger
        if found.log_z is None or found.marginals is None:
            return
        log_z, marginals = (_widened(claim, guided.lost is None) for claim in (found.log_z, found.marginals))
        found = replace(found, log_z=log_z, marginals=marginals, source=self.plan).lacking(
            LOST_DOUBT * (guided.lost or 0)
        )
        guided.error = ledger.errors([found]).marginals
        if guided.error > _REACH * self._rival:
            ledger.enter(guided.name, Estimate(floor=found.floor))
            return
        self.made[guided.name] = ledger.enter(guided.name, found)
        if guided.lost is None and self._frontiers.blind_spot.unseen < log_z.value + math.log(SETTLED):
            ledger.vouched[guided.name] = self.made[guided.name]


@dataclass(frozen=True)
class SparseStage:
    walks: SparseWalks
    name: str
    seconds: float
    step: Callable[[], str | None]

    def applies(self) -> bool:
        return self.walks.due == self.name and (self.name != _BOUNDS or self.walks.are_wanted)

    def next_step(self) -> PlannedStage:
        return PlannedStage(self.name, self.seconds, self.walks.plan.peak_bytes + pool_bytes(self.walks.passes.core))

    def take_step(self, limits: Limits) -> float:
        return self.walks.take(self.step)


def _widened(claim: Claim, is_measured: bool) -> Claim:
    assert claim.noise is not None
    return Claim(claim.values, _HEAVY_TAILS * claim.error, _HEAVY_TAILS * claim.noise if is_measured else None)
