"""The stages of low-rank passes: rising ranks, until the answer is as good as its width promises."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from factoralg.engines.population.witnesses import Loss
from factoralg.engines.trains.passes import LowRank, TrainPass
from factoralg.engines.trains.walks import Walk
from factoralg.network.core import Core
from factoralg.network.estimate import Claim, Estimate, Symmetry
from factoralg.planning.plan import PlannedStage
from factoralg.planning.sweeps.ladder import Ladder
from factoralg.planning.sweeps.plan import TrainPlan
from factoralg.runtime.limits import Limits
from factoralg.stages.ledger import SETTLED, UNSETTLED, Errors, Ledger
from factoralg.stages.recentring import OWN_DRAWS

_SHARP_SLACK = 0.5  # witnesses vouch only for a proposal whose log weights are this even
_NO_WEIGHT = 1e-20  # a share of Z
_RANK_GOAL = 0.33  # to the power τ, an error at which a higher rank is not worth its time
_LOST_SHARE = 0.003  # a marginal moves by at most about this part of the root of what a train lost
_LOST_POWER = 0.35  # between ranks, errors fall at least as fast as this power of what was lost
_FLAWS_IN_LOG_Z = 0.1  # log Z is off by about this share of the sum of the marginals' contradictions
_RANK_DOUBT = 3.0  # turns those typical errors into ones that cover
# A first low rank's fits may lose this share of the goal. Each further rank is allowed so many times less.
_GOAL_SHARE, _TIGHTENING = 5e-4, 30.0
# For each variable, that tolerance takes up to this multiple of itself from log Z; and the error stated is about this.
_SHORTFALL, _STATED_SHORTFALL = 0.03, 0.2
_LOG_WEIGHT_NOISE = 0.03  # and with the root of their number, it must leave the draws' log weights this even
_LEAST_RISE = 1.3  # a rank that is nearer to the last says little about its error
# Beyond so many links, balancing the tables fully takes ten times as long as a low rank, so a trial is hasty.
_HASTY_LINKS = 50_000


class Climb:
    """What the ranks share. A rank loses no mode that a lower one kept. `record` is the last one's.

    It stops once the `held` error is below a `goal`, if that is given, and otherwise at what the width promises.
    """

    def __init__(self, ledger: Ledger, goal: float | None = None, held: Callable[[Errors], float] = max) -> None:
        self._ledger = ledger
        self._goal = goal
        self._held = held
        self._plans: list[TrainPlan] = []
        self._engine: LowRank | None = None
        self._reserve: list[TrainPlan] | None = None  # during a trial, the plans to turn to if it fails
        self._last: TrainPass | None = None
        self._loss = Loss(math.inf, math.inf)
        self.record: Estimate | None = None
        self._is_over = False

    def through(self, plans: Sequence[TrainPlan]) -> list[LowRankPass]:
        """The stages of those plans whose rank it has not yet reached."""
        self._plans = [plan for plan in plans if not self._last or plan.rank >= _LEAST_RISE * self._last.rank]
        self._engine = self._reserve = None
        self._is_over = self._last is not None and not self._last.lost
        return [LowRankPass(self, plan) for plan in self._plans]

    def quickly_through(self, ladder: Ladder) -> list[LowRankPass]:
        """It begins with a *trial*: low ranks, whose fits lose as much as the goal allows.

        What is tiny in a message may be what the rest of the model favours. So once a rank loses a mode or
        contradicts itself, it starts afresh with the width's own.
        """
        if self.record is not None:
            return self.through(ladder.high())
        count, goal = len(self._ledger.core.variables), self._goal or SETTLED
        tolerance = min(_GOAL_SHARE * min(goal, _RANK_DOUBT * SETTLED), _LOG_WEIGHT_NOISE / math.sqrt(count))
        if self._held(Errors(marginals=0.0, log_z=1.0)):
            tolerance = min(tolerance, goal / (_STATED_SHORTFALL * count))
        trial = self.through([plan.tolerating(tolerance / _TIGHTENING**i) for i, plan in enumerate(ladder.whole())])
        self._reserve = ladder.high()
        return [*trial, *(LowRankPass(self, plan) for plan in self._reserve)]

    def wants(self, plan: TrainPlan) -> bool:
        return not self._is_over and any(plan is own for own in self._plans)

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

    @property
    def _loses_modes(self) -> bool:
        """Among many variables some witness is always astray somewhere, but then it has no weight."""
        return self._loss.ratio > _NO_WEIGHT

    @property
    def _is_vouched(self) -> bool:
        return not self._loses_modes and self._loss.slack <= _SHARP_SLACK

    def run(self, plan: TrainPlan, limits: Limits) -> float:
        engine, self._engine = self._engine, None
        is_hasty = self._reserve is not None and self._ledger.core.links > _HASTY_LINKS
        engine = engine or LowRank(self._ledger.core, plan.sweep, limits, is_hasty=is_hasty)
        if (ran := self._witnessed(engine, plan)) is not None:
            self._enter(ran, plan)
            self._ledger.seek_floor(limits)
        if self._reserve is not None and (ran is None or self._loses_modes or ran.flaw > UNSETTLED):
            self._last, self._loss = None, Loss(math.inf, math.inf)
            self.through(self._reserve)
        elif not self._is_over and plan is not self._plans[-1]:  # otherwise the next stage has its memory
            self._engine = engine
        return 1.0 if self.record is None else self._ledger.errors([self.record]).marginals

    def _witnessed(self, engine: LowRank, plan: TrainPlan) -> TrainPass | None:
        witnesses = self._ledger.witnesses
        if self._is_vouched and self._reserve is None:  # a trial's draws are too rough to judge the next rank by
            return engine.run(plan)
        walk = Walk(plan, OWN_DRAWS, np.random.default_rng(0), witnesses.with_images())
        if (ran := engine.run(plan, walk)) is not None:
            draws = np.ascontiguousarray(walk.states[:, :OWN_DRAWS])
            self._loss = witnesses.loss(walk.logs[OWN_DRAWS:], draws, walk.logs[:OWN_DRAWS])
        return ran

    def _enter(self, ran: TrainPass, plan: TrainPlan) -> None:
        ledger, symmetry = self._ledger, self._ledger.records["symmetry"].symmetry
        found = judged(ledger.core, ran, self._last, symmetry, plan)
        assert found.marginals and found.log_z
        loss = self._loss
        if loss.log_z is not None:  # weight that every fit gives up alike is not in the wrong place
            shortfall = _SHORTFALL * len(ledger.core.variables) * plan.tolerance
            loss = replace(loss, log_z=loss.log_z.doubted(loss.log_z.error + min(shortfall, found.log_z.error)))
        self.record, self._last = ledger.enter("low rank", found, loss), ran
        ledger.vouched.pop("low rank", None)
        if self._loss.slack < _SHARP_SLACK:
            ledger.vouched["low rank"] = self.record
        ledger.plans.append(plan)
        ledger.passes += 1
        error = found.marginals.error
        if self._goal is None:
            is_met = error < _RANK_GOAL**plan.tau
        else:  # an error that has not settled would need a population's check, which takes longer than a rank
            errors = ledger.errors([self.record])
            is_met = self._held(errors) < self._goal and errors.marginals < SETTLED
        self._is_over = not ran.lost or (error >= 1 and not symmetry) or (is_met and not self._loses_modes)


@dataclass(frozen=True)
class LowRankPass:
    climb: Climb
    plan: TrainPlan

    def applies(self) -> bool:
        return self.climb.wants(self.plan)

    def next_step(self) -> PlannedStage:
        return PlannedStage(f"low rank {self.plan.rank}", self.plan.seconds, self.plan.peak_bytes)

    def take_step(self, limits: Limits) -> float:
        return self.climb.run(self.plan, limits)


def judged(core: Core, ran: TrainPass, last: TrainPass | None, symmetry: Symmetry | None, plan: TrainPlan) -> Estimate:
    """A pass's own contradictions show its error. On a symmetric lattice they can cancel, but another rank's do not."""
    if last is None:
        error = max(ran.flaw, _LOST_SHARE * math.sqrt(ran.lost))
        log_z_error = ran.gap + _FLAWS_IN_LOG_Z * ran.flaws + ran.lost + error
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
