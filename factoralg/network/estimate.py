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


def ceiling(core: Core) -> float:
    """No log Z is larger: every coupling is at its best entry."""
    tops = reduce_runs(np.maximum, core.logs, core.shape.offsets)
    unaries = np.exp(core.logs[: core.unary_count] - spread(tops[: len(core.variables)], core.shape.state_starts))
    return float(tops.sum() + np.log(reduce_runs(np.add, unaries, core.shape.state_starts)).sum())


def symmetrised(core: Core, found: Estimate) -> Estimate:
    """Averaged over the model's symmetries, which can only bring beliefs nearer to the truth."""
    images = symmetries(core)
    return replace(found, beliefs=orbit_means(found.beliefs, images)) if images else found
