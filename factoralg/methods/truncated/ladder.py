"""The schedule of low-rank passes: rising ranks, until the answer is as good as its width promises."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from factoralg.engines.population.witnesses import Loss, Witnesses
from factoralg.engines.truncation.low_rank import LowRank, TrainPass
from factoralg.engines.truncation.walks import Walk
from factoralg.methods.truncated.tuning import Tuning
from factoralg.network.core import Core
from factoralg.network.estimate import Claim, Estimate, Symmetry
from factoralg.network.shape import Name
from factoralg.planning.frontier import best_sweep
from factoralg.planning.low_rank import TrainPlan
from factoralg.runtime.limits import Limits


def train_plans(
    core: Core, tau: int, names: Sequence[Name], tuning: Tuning, limits: Limits, *, forced: bool
) -> list[TrainPlan]:
    """By rising rank. There are none if a train does not fit or, unless it is `forced`, does not suit the graph."""
    count = len(core.variables)
    if 2.0**tau < core.shape.cards.max() * (1 if forced else tuning.least_rank**2):
        return []
    if (sweep := best_sweep(core.shape, limits, math.inf if forced else tuning.most_sites * count)) is None:
        return []
    ranks = [max(1, min(sweep.rank(tau), int(float(core.shape.cards.max()) ** min(sweep.length // 2, 30))))]
    while ranks[0] > 1 and (len(ranks) < 2 or ranks[0] > tuning.first_rank):
        ranks.insert(0, int(tuning.rank_ratio * ranks[0]))
    plans = [TrainPlan(sweep, rank, names, limits.memory, tau) for rank in ranks]
    suited = forced or ranks[-1] >= tuning.least_rank
    return [plan for plan in plans if plan.peak_bytes <= limits.memory] if suited else []


def climb(
    engine: LowRank, plans: Sequence[TrainPlan], witnesses: Witnesses, symmetry: Symmetry | None, tuning: Tuning
) -> Iterator[tuple[Estimate, Loss]]:
    """What each rank finds, and what the witnesses say of it. A rank loses no mode that a lower one kept."""
    last, loss = None, Loss(math.inf, math.inf)
    for plan in plans:
        walk = None
        if loss.ratio > 0 or loss.slack > tuning.sharp_slack:
            walk = Walk(plan.sweep, tuning.own_draws, np.random.default_rng(0), witnesses.with_images())
        if (ran := engine.run(plan.rank, plan.segment, walk)) is None:
            continue
        if walk is not None:
            own = tuning.own_draws
            loss = witnesses.loss(walk.logs[own:], np.ascontiguousarray(walk.columns[:, :own]), walk.logs[:own])
        found = judged(engine.core, ran, last, symmetry, tuning, plan)
        yield found, loss
        last, error = ran, found.marginals.error if found.marginals else 1.0
        if not ran.lost or (error >= 1 and not symmetry) or (error < tuning.rank_goal**plan.tau and not loss.ratio):
            return


def judged(
    core: Core, ran: TrainPass, last: TrainPass | None, symmetry: Symmetry | None, tuning: Tuning, plan: TrainPlan
) -> Estimate:
    """A pass's own contradictions show its error. On a symmetric lattice they can cancel, but another rank's do not."""
    if last is None:
        error = max(ran.flaw, tuning.lost_share * math.sqrt(ran.lost))
        log_z_error = ran.gap + tuning.flaws_in_log_z * len(core.variables) * error
    else:
        gain = min(1.0, (ran.lost / (last.lost + 1e-300)) ** tuning.lost_power)
        # Equal modes that a train weighs unequally contradict each other, but their mean is not wrong for it.
        moves = symmetry.evened(ran.beliefs - last.beliefs) if symmetry else ran.beliefs - last.beliefs
        error = max(0.0 if symmetry else ran.flaw, gain * float(np.abs(moves).max()))
        log_z_error = max(ran.gap, error, gain * abs(ran.log_z - last.log_z))
    return Estimate(
        Claim.of(ran.log_z, tuning.rank_doubt * log_z_error),
        Claim(ran.beliefs[: core.unary_count], min(1.0, tuning.rank_doubt * error)),
        ran.beliefs,
        change=min(ran.flaw, error),
        source=plan,
    )
