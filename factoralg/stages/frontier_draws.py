"""Weighted draws from a sparse frontier. Those of one walk have its weight, so they are related."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from factoralg.engines.population.annealing import ISLANDS, Harvest
from factoralg.engines.population.pool import islands_worth
from factoralg.methods.sampling.harvests import relabelled
from factoralg.network.core import Core
from factoralg.network.runs import log_sum
from factoralg.results import Samples
from factoralg.stages.frontiers import FIRST_ROUND, LAST_ROUND, Frontiers
from factoralg.stages.pass_plan import PassPlan

# Where this share of Z may be hidden, no other source's draws could be trusted either.
_FROZEN = 0.02
# Draws that are worth less than the first share of their number may be beaten, and more than the second hardly.
POOR_WORTH, _AMPLE = 0.3, 0.9


class Rival(NamedTuple):
    """What other draws are worth, as a share of their number; and the highest log Z that they allow."""

    share: float
    most_log_z: float


def frontier_draws(passes: PassPlan, count: int, rival: Rival, rng: np.random.Generator) -> Samples | None:
    """None if the rival's would be better. They come island by island."""
    if passes.sparse is None:
        return None
    core, frontiers = passes.core, Frontiers(passes, passes.sparse, rng)
    kept = frontiers.bound(1 / count)
    if kept.is_whole:
        states = core.source_state(frontiers.exact_draws(count).T)
        return Samples(states, np.full(count, kept.log_z), True, passes.problem.model)
    if not passes.projection:
        if not frontiers.is_peaked:
            return None
        # Choosing by the walks that count would bias their Z.
        pilot = frontiers.round(frontiers.upper, FIRST_ROUND)
        worth = islands_worth(pilot, core) * LAST_ROUND / FIRST_ROUND
        is_sound = rival.share > POOR_WORTH and rival.most_log_z > max(kept.floor, frontiers.blind_spot.heaviest)
        if worth / (worth + count) < (min(rival.share, _AMPLE) if is_sound else POOR_WORTH) and (
            is_sound or _doubt(frontiers, pilot, core) < _FROZEN
        ):
            return None
    walks = frontiers.round(frontiers.upper, LAST_ROUND, each := -(-count // ISLANDS))
    assert walks.states is not None
    worth = 1 / (1 / count + 1 / islands_worth(walks, core) + _doubt(frontiers, walks, core) ** 2)
    chosen = np.sort(rng.choice(ISLANDS * each, count, replace=False))
    return relabelled(passes.problem, core, walks.states[chosen].T, walks.log_weights[chosen], worth, rng)


def _doubt(frontiers: Frontiers, walks: Harvest, core: Core) -> float:
    log_z = float(log_sum(walks.log_zs)) - math.log(ISLANDS)
    return frontiers.blind_spot.doubt(log_z) if core.has_zeros.any() and log_z > -math.inf else 0.0
