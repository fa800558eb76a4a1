"""The schedule of low-rank passes: rising ranks, until the answer is as good as its width promises."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from factoralg.engines.truncation.low_rank import LowRank, TrainPass
from factoralg.methods.truncated.tuning import TUNING
from factoralg.network.core import Core
from factoralg.network.estimate import Estimate
from factoralg.network.shape import Name
from factoralg.network.symmetry import orbit_means, symmetries
from factoralg.planning.frontier import best_sweep
from factoralg.planning.low_rank import TrainPlan
from factoralg.runtime.jit import Array


def train_plans(core: Core, tau: int, names: Sequence[Name], memory: int, *, forced: bool) -> list[TrainPlan]:
    """By rising rank. There are none if a train does not fit or, unless it is `forced`, does not suit the graph."""
    count = len(core.variables)
    if 2.0**tau < core.shape.cards.max() * (1 if forced else TUNING.least_rank**2):
        return []
    if (sweep := best_sweep(core.shape, math.inf if forced else TUNING.most_sites * count)) is None:
        return []
    ranks = [max(1, min(sweep.rank(tau), int(float(core.shape.cards.max()) ** min(sweep.length // 2, 30))))]
    while ranks[0] > 1 and (len(ranks) < 2 or ranks[0] > TUNING.first_rank):
        ranks.insert(0, int(TUNING.rank_ratio * ranks[0]))
    plans = [TrainPlan(sweep, rank, names, memory) for rank in ranks]
    return [plan for plan in plans if plan.peak_bytes <= memory] if forced or ranks[-1] >= TUNING.least_rank else []


def climbed(core: Core, plans: list[TrainPlan], tau: int) -> tuple[Estimate, TrainPlan, int] | None:
    """The answer, the plan that gave it and the number of passes; or None if the fit fails."""
    engine, last, found = LowRank(core, plans[0].sweep), None, None
    images = symmetries(core)
    for done, plan in enumerate(plans, 1):
        if (ran := engine.run(plan.rank, plan.segment)) is None:
            continue
        evened = orbit_means(ran.beliefs, images)
        # Equal modes that a train weighs unequally contradict each other, but their mean is not wrong for it.
        lopsided = float(np.abs(evened - ran.beliefs).max())
        ran = replace(ran, beliefs=evened, flaw=0.0 if images and last else ran.flaw)
        judged = _judged(core, ran, last)
        states = int(core.shape.cards.max())
        log_z_error = judged.log_z_error + min(math.log(states), states * lopsided)
        floor = ran.log_z - log_z_error if judged.error < 1 else -math.inf
        found, last = (replace(judged, log_z_error=log_z_error, floor=floor), plan, done), ran
        if judged.error < TUNING.rank_goal**tau or not ran.lost or (judged.error >= 1 and not images):
            break
    return found


def _judged(core: Core, ran: TrainPass, last: TrainPass | None) -> Estimate:
    """A pass's own contradictions show its error. On a symmetric lattice they can cancel, but another rank's do not."""
    if last is None:
        error = max(ran.flaw, TUNING.lost_share * math.sqrt(ran.lost))
        log_z_error = ran.gap + TUNING.flaws_in_log_z * len(core.variables) * error
    else:
        gain = min(1.0, (ran.lost / (last.lost + 1e-300)) ** TUNING.lost_power)
        error = max(ran.flaw, gain * float(np.abs(ran.beliefs - last.beliefs).max()))
        log_z_error = max(ran.gap, error, gain * abs(ran.log_z - last.log_z))
    doubt = TUNING.rank_doubt
    return Estimate(ran.log_z, ran.beliefs, ran.flaw, min(1.0, doubt * error), doubt * log_z_error)


def repeated(core: Core, plans: list[TrainPlan], rows: Array) -> tuple[list[tuple[float, Array]], float] | None:
    """log Z and beliefs for rows of the source's logs, at the lowest rank that suits the first; and its error."""
    for plan in plans:
        passes = (
            LowRank(replace(core, logs=core.gather(logs)), plan.sweep).run(plan.rank, plan.segment) for logs in rows
        )
        first = next(passes)
        if first and first.flaw < (TUNING.unsettled if plan is plans[-1] else TUNING.fitting_flaw):
            found = [(ran.log_z, ran.beliefs) for ran in (first, *passes) if ran]
            return (found, _judged(core, first, None).log_z_error) if len(found) == len(rows) else None
    return None
