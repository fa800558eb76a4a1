"""The stages of low-rank passes: rising ranks, until the answer is as good as its width promises."""

import math
from dataclasses import dataclass

import numpy as np

from factoralg.engines.population.witnesses import Loss
from factoralg.engines.truncation.low_rank import LowRank, TrainPass
from factoralg.engines.truncation.walks import Walk
from factoralg.network.core import Core
from factoralg.network.estimate import Claim, Estimate, Symmetry
from factoralg.planning.low_rank import TrainPlan
from factoralg.planning.plan import PlannedStage
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import cached
from factoralg.stages.ledger import SETTLED, Ledger
from factoralg.stages.pass_plan import PassPlan
from factoralg.stages.recentring import OWN_DRAWS

_SHARP_SLACK = 0.5  # witnesses vouch only for a proposal whose log weights are this even
_RANK_GOAL = 0.33  # to the power τ, an error at which a higher rank is not worth its time
_LOST_SHARE = 0.003  # a marginal moves by at most about this part of the root of what a train lost
_LOST_POWER = 0.35  # between ranks, errors fall at least as fast as this power of what was lost
_FLAWS_IN_LOG_Z = 0.1  # the errors of a train's steps add up, over about this share of the variables
_RANK_DOUBT = 3.0  # turns those typical errors into ones that cover


class Climb:
    """What the ranks share. A rank loses no mode that a lower one kept. `record` is the last one's."""

    def __init__(self, ledger: Ledger, passes: PassPlan, goal: float | None) -> None:
        self._ledger = ledger
        self._passes = passes
        self._goal = goal
        self._last: TrainPass | None = None
        self._loss = Loss(math.inf, math.inf)
        self.record: Estimate | None = None
        self.is_over = False

    @property
    def has_settled(self) -> bool:
        """Whether other passes of the same width would be wasted."""
        return (
            self.record is not None
            and self._ledger.errors([self.record]).marginals < SETTLED
            and self._ledger.is_settled
        )

    @property
    def has_lost_weight(self) -> bool:
        return self._last is not None and self._last.lost > 0

    @cached
    def _engine(self) -> LowRank:
        return LowRank(self._ledger.core, self._passes.trains[0].sweep, self._passes.limits)

    def run(self, plan: TrainPlan, limits: Limits) -> float:
        if (ran := self._witnessed(plan)) is not None:
            self._enter(ran, plan)
            self._ledger.seek_floor(limits)
        if self.is_over or plan is self._passes.trains[-1]:
            del self._engine  # so that the next stage has its memory
        return 1.0 if self.record is None else self._ledger.errors([self.record]).marginals

    def _witnessed(self, plan: TrainPlan) -> TrainPass | None:
        witnesses = self._ledger.witnesses
        if self._loss.ratio == 0 and self._loss.slack <= _SHARP_SLACK:
            return self._engine.run(plan.rank, plan.segment, None)
        walk = Walk(plan.sweep, OWN_DRAWS, np.random.default_rng(0), witnesses.with_images())
        if (ran := self._engine.run(plan.rank, plan.segment, walk)) is not None:
            draws = np.ascontiguousarray(walk.columns[:, :OWN_DRAWS])
            self._loss = witnesses.loss(walk.logs[OWN_DRAWS:], draws, walk.logs[:OWN_DRAWS])
        return ran

    def _enter(self, ran: TrainPass, plan: TrainPlan) -> None:
        ledger, symmetry = self._ledger, self._ledger.records["symmetry"].symmetry
        found = judged(ledger.core, ran, self._last, symmetry, plan)
        assert found.marginals and found.log_z
        self.record, self._last = ledger.enter("low rank", found, self._loss), ran
        ledger.vouched.pop("low rank", None)
        if self._loss.slack < _SHARP_SLACK:
            ledger.vouched["low rank"] = self.record
        ledger.plans.append(plan)
        ledger.passes += 1
        error = found.marginals.error
        is_met = error < _RANK_GOAL**plan.tau if self._goal is None else max(error, found.log_z.error) < self._goal
        self.is_over = not ran.lost or (error >= 1 and not symmetry) or (is_met and not self._loss.ratio)


@dataclass(frozen=True)
class LowRankPass:
    climb: Climb
    plan: TrainPlan

    def applies(self) -> bool:
        return not self.climb.is_over

    def next_step(self) -> PlannedStage:
        return PlannedStage(f"low rank {self.plan.rank}", self.plan.seconds, self.plan.peak_bytes)

    def take_step(self, limits: Limits) -> float:
        return self.climb.run(self.plan, limits)


def judged(core: Core, ran: TrainPass, last: TrainPass | None, symmetry: Symmetry | None, plan: TrainPlan) -> Estimate:
    """A pass's own contradictions show its error. On a symmetric lattice they can cancel, but another rank's do not."""
    if last is None:
        error = max(ran.flaw, _LOST_SHARE * math.sqrt(ran.lost))
        log_z_error = ran.gap + _FLAWS_IN_LOG_Z * len(core.variables) * error
    else:
        gain = min(1.0, (ran.lost / (last.lost + 1e-300)) ** _LOST_POWER)
        # Equal modes that a train weighs unequally contradict each other, but their mean is not wrong for it.
        moves = symmetry.evened(ran.beliefs - last.beliefs) if symmetry else ran.beliefs - last.beliefs
        error = max(0.0 if symmetry else ran.flaw, gain * float(np.abs(moves).max()))
        log_z_error = max(ran.gap, error, gain * abs(ran.log_z - last.log_z))
    return Estimate(
        Claim.of(ran.log_z, _RANK_DOUBT * log_z_error),
        Claim(ran.beliefs[: core.unary_count], min(1.0, _RANK_DOUBT * error)),
        ran.beliefs,
        change=min(ran.flaw, error),
        source=plan,
    )
