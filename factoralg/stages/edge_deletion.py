"""The stage of passes that delete edges during elimination, and of importance sampling from them."""

import math
from dataclasses import dataclass, replace

from factoralg.engines.truncation.projections import LOW_RANK, SPARSE
from factoralg.network.core import Core
from factoralg.network.estimate import Estimate
from factoralg.planning.plan import PlannedStage
from factoralg.planning.truncated import MAX_PASSES, TruncatedPlan
from factoralg.runtime.limits import Limits
from factoralg.stages.ledger import SETTLED, Ledger
from factoralg.stages.low_rank import Climb
from factoralg.stages.pass_plan import PassPlan

GOOD_WITHOUT = 1e-3  # where frontiers reach this error, the weight is peaked, and the passes do worse
_HARDER = 2.0  # zeros, and many states, each slow the passes so much


def deletion_seconds(core: Core, plan: TruncatedPlan) -> float:
    """Of a whole run."""
    return plan.seconds * _HARDER ** (bool(core.has_zeros.any()) + bool(core.shape.cards.max(initial=0) > 2))


@dataclass
class EdgeDeleting:
    """It runs unless trains have settled the answer or its error is below `goal`. `made` has its records."""

    ledger: Ledger
    passes: PassPlan
    climb: Climb
    goal: float
    made: tuple[Estimate, ...] = ()

    def applies(self) -> bool:
        if self.passes.projection == SPARSE:
            return not self.ledger.has_answer
        if self.passes.projection == LOW_RANK and self.climb.record is not None:
            return self.ledger.errors([self.climb.record]).marginals >= 1
        return not self.climb.has_settled and self.ledger.errors().marginals > self.goal

    def next_step(self) -> PlannedStage:
        plan = self.passes.plan
        seconds = deletion_seconds(self.passes.core, plan) * min(self.passes.passes / MAX_PASSES, 1)
        return PlannedStage("edge deletion", seconds, plan.peak_bytes)

    def take_step(self, limits: Limits) -> float:
        ledger, witnesses, run = self.ledger, self.ledger.witnesses, self.passes.deleting()
        run.recentre(run.start(), checked=True)
        loss = later = witnesses.loss(*run.heard(witnesses))
        is_needless = ledger.has_reached(SETTLED)  # no draws would do as well
        sampled = Estimate() if (run.refit() and run.cross_check()) or is_needless else run.sampled()
        if sampled.log_z is not None:
            # The draws come from a later pass. Those that reach an error e meet a mode that it undervalues by 1 / e.
            later = witnesses.loss(*run.heard(witnesses), leeway=max(-math.log(sampled.log_z.error), 0))
        ledger.plans.append(plan := run.truncation.recorded_plan(run.passes))
        ledger.passes = run.passes
        self.made = (
            ledger.enter("edge deletion", replace(run.estimate(), source=plan), loss),
            ledger.enter("importance sampling", replace(sampled, source=plan), later),
        )
        ledger.seek_floor(limits)
        return ledger.errors(self.made).marginals
