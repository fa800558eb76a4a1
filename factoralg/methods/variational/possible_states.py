"""States that avoid every zero, from which mean field and chains can start."""

import math
from dataclasses import replace

import numpy as np

from factoralg.engines.local.search import annealed, repaired
from factoralg.engines.truncation.passes import Truncation
from factoralg.engines.truncation.projections import PROBABILITIES
from factoralg.engines.truncation.tape import INDEPENDENT
from factoralg.engines.truncation.weighing import log_weights
from factoralg.errors import ImpossibleEvidence
from factoralg.methods.variational.belief_propagation import LoopyBP
from factoralg.network.core import Core
from factoralg.network.runs import normalized
from factoralg.network.shape import scaled
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits

# Belief propagation need only be roughly settled to centre a pass.
_ROUGH = LoopyBP(max_iterations=50, tolerance=1e-4)
# Added to every belief, so that no state that is possible goes undrawn.
_FLOOR = 3e-4
_TAUS = 6, 12


def possible_states(core: Core, limits: Limits) -> Array:
    """Rows of widely spread states of positive weight, drawn from narrow passes. There are none if the search fails."""
    support, rng = scaled(core.logs, 0.0), np.random.default_rng(0)
    beliefs = _ROUGH.solve(core, replace(limits, memory=1 << 62))[0]
    means = normalized(beliefs[: core.unary_count] + _FLOOR, core.shape.state_starts)
    for tau in _TAUS:
        truncation, found = Truncation.of(core.shape, tau, limits), []
        for logs in (core.logs, core.logs, support):
            if truncation.record(logs, means, PROBABILITIES) == -math.inf:
                raise ImpossibleEvidence
            states = truncation.draw(truncation.batch_size, rng, INDEPENDENT)[0]
            found.append(states[:, log_weights(core, states) > -np.inf].T)
        if len(rows := np.concatenate(found)):
            return rows.astype(np.int64)
    state = repaired(core, annealed(core, states[:, 0], 1000, rng, limits, 3.0), limits)[None]
    return state[core.log_weight(state) > -np.inf]
