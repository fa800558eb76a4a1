"""The stage of sparse frontiers, for models in which few states hold the weight."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace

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
from factoralg.stages.frontiers import FIRST_ROUND, LAST_ROUND, Frontiers, Kept
from factoralg.stages.ledger import LOST_DOUBT, SETTLED, Ledger
from factoralg.stages.low_rank import Climb
from factoralg.stages.pass_plan import PassPlan
from factoralg.stages.populations import allowed_work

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


@dataclass
class SparseWalks:
    """Both kinds of walk, as one stage. It stops at the error `goal`. `made` has the records that it left."""

    ledger: Ledger
    passes: PassPlan
    plan: SparsePlan
    climb: Climb
    goal: float
    made: dict[str, Estimate] = field(default_factory=dict)

    def applies(self) -> bool:
        """Among zeros, witnesses may miss what a train has lost. So even a settled one is held to its floors."""
        is_settled = self.climb.has_settled or self.ledger.has_reached(self.goal)
        return not is_settled or (self.climb.has_lost_weight and bool(self.passes.core.has_zeros.any()))

    def next_step(self) -> PlannedStage:
        rounds = 2 * FIRST_ROUND * allowed_work(self.passes.core, self.plan.passes.tau) / SECOND
        seconds = self.plan.guide_seconds + 2 * self.plan.seconds + rounds
        return PlannedStage("sparse frontier", seconds, self.plan.peak_bytes + pool_bytes(self.passes.core))

    def take_step(self, limits: Limits) -> float:
        frontiers = Frontiers(self.passes, self.plan)
        with suppress(TooExpensive):  # its trace may outgrow what was planned
            self._enter_kept(frontiers.bound(self.goal))
            self.ledger.plans.append(self.plan)
            if not self.climb.has_settled:
                if (frontiers.is_peaked or self.passes.projection) and not self.ledger.has_reached(self.goal):
                    self._estimate(frontiers)
                self._enter_blind_spot(frontiers)
        return self.ledger.errors(list(self.made.values())).marginals

    def _enter_blind_spot(self, frontiers: Frontiers) -> None:
        """Only where zeros can freeze single moves. Elsewhere a population would find such a mode."""
        if self.passes.core.has_zeros.any():
            self.ledger.records["blind spot"] = Estimate(blind_spot=frontiers.blind_spot)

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

    def _estimate(self, frontiers: Frontiers) -> None:
        """Walks under a pass vary less. But they can overlook a mode, so their error is only their own word."""
        ledger = self.ledger
        before = ledger.errors().marginals
        guided = [_Guided("walks under bounds", frontiers.upper, Pool(ledger.core))]
        self._add_round(frontiers, guided[0], FIRST_ROUND, before)
        if (
            frontiers.kept.floor > -math.inf
            and guided[0].error < _HOPELESS * before
            and not ledger.has_reached(self.goal)
        ):
            run = frontiers.centred(PROBABILITIES)
            leeway = math.log(ISLANDS * self.plan.rows)  # so many rows meet a mode that is undervalued by this much
            loss = ledger.witnesses.loss(*run.heard(ledger.witnesses), leeway)
            guided.append(_Guided("walks under a pass", run.truncation.guide(), Pool(ledger.core), loss.ratio))
            del run
            self._add_round(frontiers, guided[1], FIRST_ROUND, before)
        measured, better = ledger.errors().marginals, min(guided, key=lambda one: one.error)
        self._enter_blind_spot(frontiers)
        if ledger.errors().marginals > max(2 * measured, self.goal):  # the blind spot is most of the error
            self._add_round(frontiers, guided[0], LAST_ROUND, before)
        elif measured > _REACH * self.goal and better.error < _REACH * min(SETTLED, measured):
            self._add_round(frontiers, better, LAST_ROUND, before)

    def _add_round(self, frontiers: Frontiers, guided: _Guided, share: float, rival: float) -> None:
        """Walks that are far noisier than a `rival` error leave only their floor, as their noise is itself unsure."""
        guided.pool.add(frontiers.round(guided.guide, share))
        found, ledger = guided.pool.estimate(), self.ledger
        if found.log_z is None or found.marginals is None:
            return
        log_z, marginals = (_widened(claim, guided.lost is None) for claim in (found.log_z, found.marginals))
        found = replace(found, log_z=log_z, marginals=marginals, source=self.plan).lacking(
            LOST_DOUBT * (guided.lost or 0)
        )
        guided.error = ledger.errors([found]).marginals
        if guided.error > _REACH * rival:
            ledger.enter(guided.name, Estimate(floor=found.floor))
            return
        self.made[guided.name] = ledger.enter(guided.name, found)
        if guided.lost is None and frontiers.blind_spot.unseen < log_z.value + math.log(SETTLED):
            ledger.vouched[guided.name] = self.made[guided.name]


def _widened(claim: Claim, is_measured: bool) -> Claim:
    assert claim.noise is not None
    return Claim(claim.values, _HEAVY_TAILS * claim.error, _HEAVY_TAILS * claim.noise if is_measured else None)
