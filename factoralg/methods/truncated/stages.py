"""The stages of an approximation. Each leaves a record, and `combine` makes the answer from them all."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from factoralg.engines.population.witnesses import Loss, Witnesses
from factoralg.engines.truncation.low_rank import LowRank
from factoralg.engines.truncation.passes import Truncation
from factoralg.engines.truncation.projections import LOW_RANK, PROBABILITIES, SQUARES, Projection
from factoralg.errors import InvalidInput
from factoralg.methods.answers import answer_of, free_bounds
from factoralg.methods.truncated.ladder import climb, train_plans
from factoralg.methods.truncated.populations import Populations
from factoralg.methods.truncated.recentring import Recentring
from factoralg.methods.truncated.tuning import Tuning
from factoralg.network.core import Core
from factoralg.network.estimate import Estimate, combine
from factoralg.network.rounding import ceiling, rounding_margin
from factoralg.network.symmetry import symmetry_of
from factoralg.planning.low_rank import TrainPlan
from factoralg.planning.plan import Plan
from factoralg.planning.truncated import MAX_PASSES, TruncatedPlan
from factoralg.problem import Problem
from factoralg.results import Inference
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import cached


@dataclass(frozen=True, eq=False)
class Allowance:
    """What a run may do: so many `passes` of a plan, by one projection or by whichever suits."""

    problem: Problem
    core: Core
    plan: TruncatedPlan
    projection: Projection | None
    passes: int
    tuning: Tuning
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
        return train_plans(self.core, plan.tau, plan.names, self.tuning, limits, forced=forced)

    def deleting(self) -> Recentring:
        """A run of edge deletion that has yet to start."""
        form = None if self.projection == LOW_RANK else self.projection
        if form == SQUARES and np.isinf(self.core.logs).any():
            raise InvalidInput("Least squares on log weights cannot take hard zeros. Use projection='probabilities'.")
        if form is None and self.core is not self.problem.core:  # tamed penalties still swamp least squares
            form = PROBABILITIES
        return Recentring(
            self.core, Truncation(self.plan, self.limits.holding(self.plan.memory)), self.tuning, form, self.passes
        )


class Stages:
    """The records about one core. A stage that runs again replaces its own."""

    def __init__(self, core: Core, tuning: Tuning, limits: Limits, rng: np.random.Generator | None = None) -> None:
        self.core, self._tuning, self._symmetry = core, tuning, symmetry_of(core)
        self.witnesses = Witnesses(core, limits)
        self.populations = Populations(self.witnesses, tuning, limits, rng)
        self.records = {
            "free bounds": Estimate(ceiling=ceiling(core) + rounding_margin(core)),
            "symmetry": Estimate(symmetry=self._symmetry),
            "witnesses": self.witnesses.estimate(),
        }
        self.plans, self.passes = list[Plan](), 0
        self._vouched = list[Estimate]()  # a train that the witnesses had the power to refute

    def passes_of(self, allowance: Allowance) -> list[Estimate]:
        """Trains and, unless they settle it, edge deletion. Returns the records that they left."""
        made = self._low_rank(allowance) if allowance.trains else []
        good_enough = 1.0 if allowance.projection == LOW_RANK else self._tuning.settled
        if not made or self.errors(made)[0] >= good_enough or (good_enough < 1 and not self.settled):
            made += self._edge_deletion(allowance.deleting())
        if self.answer().floor == -math.inf:
            self.records["free bounds"] = free_bounds(self.core, self.answer().beliefs, allowance.limits)  # type: ignore[arg-type]
        return made

    def _low_rank(self, allowance: Allowance) -> list[Estimate]:
        engine, made = LowRank(self.core, allowance.trains[0].sweep, allowance.limits), []
        for found, loss in climb(engine, allowance.trains, self.witnesses, self._symmetry, self._tuning):
            made = [self._enter("low rank", found, loss)]
            self._vouched = made if loss.slack < self._tuning.sharp_slack else []
            self.plans.append(found.source)
            self.passes += 1
        return made

    def _edge_deletion(self, run: Recentring) -> list[Estimate]:
        run.recentre(run.start(), checked=True)
        loss = self.witnesses.loss(*run.heard(self.witnesses))
        sampled = Estimate() if run.refit() and run.cross_check() else run.sampled()
        later = loss
        if sampled.log_z is not None:
            # The draws come from a later pass. Those that reach an error e meet a mode that it undervalues by 1 / e.
            later = self.witnesses.loss(*run.heard(self.witnesses), leeway=max(-math.log(sampled.log_z.error), 0))
        self.plans.append(plan := run.truncation.recorded_plan(run.passes))
        self.passes = run.passes
        return [
            self._enter("edge deletion", replace(run.estimate(), source=plan), loss),
            self._enter("importance sampling", replace(sampled, source=plan), later),
        ]

    def _enter(self, name: str, record: Estimate, loss: Loss) -> Estimate:
        """With what the witnesses and its own draws have shown. What it says of helpers is no part of the answer."""
        if record.marginals is not None and self.core.rules is not None:
            record = replace(record, marginals=record.marginals.about(self.core.shown))
        record = record.lacking(self._tuning.lost_doubt * loss.ratio).off_by(loss.contradiction(record.log_z))
        self.records[name] = replace(record, floor=max(record.floor, loss.floor))
        return self.records[name]

    def population(self, work: float, limits: Limits) -> list[Estimate]:
        """One more round. Returns the records of all the rounds so far."""
        self.populations.round(work, limits)
        made = self.populations.records()
        self.records |= {f"population {number}": record for number, record in enumerate(made, 1)}
        return made

    def answer(self) -> Estimate:
        return combine(self.records.values())

    def answer_so_far(self) -> Estimate | None:
        return self.answer() if any(record.marginals for record in self.records.values()) else None

    def errors(self, records: list[Estimate] | None = None) -> tuple[float, float]:
        """Of the marginals and of log Z: the answer's, or what these records would claim beside the shown bounds."""
        shown = [record for record in self.records.values() if record.log_z is None]
        listed = list(self.records.values()) if records is None else shown + records
        if not any(record.marginals for record in listed):
            return 1.0, math.inf
        found = combine(listed)
        assert found.marginals and found.log_z
        # Symmetry may fix the marginals, but a stage that cannot tell the couplings' beliefs has not settled.
        fixed = found.symmetry is not None and found.symmetry.fixes_marginals
        return min(found.entry_error, found.log_z.error) if fixed else found.marginals.error, found.log_z.error

    @property
    def settled(self) -> bool:
        """Whether a further stage would be wasted. None is believed before something else could have refuted it."""
        (error, log_z_error), tuning = self.errors(), self._tuning
        if self.populations.replicas:
            return error < tuning.good_error and log_z_error < tuning.good_log_z
        return max(error, self.errors(self._vouched)[0]) < tuning.settled

    @property
    def populations_compete(self) -> bool:
        """Whether a larger one might give a better answer than the one in hand."""
        pairs = zip(self.errors(self.populations.records()), self.errors())
        return any(own <= self._tuning.population_reach * best for own, best in pairs)

    def result(self, problem: Problem, method: Any) -> Inference:
        found = self.answer()
        plan = found.source or (self.plans[-1] if self.plans else None)
        if plan is not None:
            plan.peak_bytes = max(self.populations.peak_bytes, *(other.peak_bytes for other in self.plans))
        details = {
            "plan": plan,
            "converged": bool(found.change < self._tuning.unsettled),
            "iterations": max(self.passes, 1),
        }
        return answer_of(problem, self.core, self.records.values(), method, **details)
