"""An approximate answer about a core, and what can be known of the truth for free."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from factoralg.network.core import Core
from factoralg.network.runs import reduce_runs, spread
from factoralg.network.symmetry import orbit_means, symmetries
from factoralg.runtime.jit import Array


@dataclass(frozen=True, eq=False)
class Estimate:
    """Beliefs about a core's entries. `change` is how far the marginals last moved.

    `error` is how wrong a marginal may be, `log_z_error` the same for log Z, and `floor` a log Z that draws have shown
    to be reached.
    """

    log_z: float
    beliefs: Array
    change: float = 1.0
    error: float = 1.0
    log_z_error: float = math.inf
    floor: float = -math.inf
    entry_error: float = 0.0  # how much more wrong than a marginal the belief about a coupling may be
    one_sided: bool = False  # whether its errors were measured around modes, and so hold only if it missed none
    modes: int = 1  # how many it added up
    local_log_z_error: float = math.inf  # the error of log Z that was measured there, before any draws


def ceiling(core: Core) -> float:
    """No log Z is larger: every coupling is at its best entry."""
    tops = reduce_runs(np.maximum, core.logs, core.shape.offsets)
    unaries = np.exp(core.logs[: core.unary_count] - spread(tops[: len(core.variables)], core.shape.state_starts))
    return float(tops.sum() + np.log(reduce_runs(np.add, unaries, core.shape.state_starts)).sum())


def symmetrised(core: Core, found: Estimate) -> Estimate:
    """Averaged over the model's symmetries, which can only bring beliefs nearer to the truth."""
    images = symmetries(core)
    if not images:
        return found
    uniform = not np.ptp(orbit_means(np.arange(len(found.beliefs)) % core.shape.cards[0], images)[: core.unary_count])
    if uniform:  # by symmetry alone, so the marginals are right and only the couplings' beliefs are in doubt
        found = replace(found, change=0.0, error=0.0, entry_error=found.error + found.entry_error)
    return replace(found, beliefs=orbit_means(found.beliefs, images))
