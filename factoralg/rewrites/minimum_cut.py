"""Solves binary pairs that attract by a minimum cut. Where some repel, roof duality still fixes some variables."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from factoralg.engines.cuts.binary import UNDECIDED, decided_states
from factoralg.errors import TooExpensive
from factoralg.network.pairwise import MANY_EDGES, Pairwise
from factoralg.problem import Problem
from factoralg.results import MostProbable
from factoralg.rewrites.difficulty import is_easy
from factoralg.rewrites.protocol import Goal, Request, Rewritten, answered
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import OutOfTime

# The share of a deadline that it may take, and the seconds that it always may.
_TIME_SHARE, _LEAST_SECONDS = 0.8, 0.05
# With fewer of its variables fixed, the holes would only spoil a lattice for the approximations.
_LEAST_FIXED = 0.2


class MinimumCut:
    name = "minimum cut"
    preserves = frozenset({Goal.BEST})

    def apply(self, problem: Problem, request: Request, limits: Limits) -> Rewritten | None:
        core = None if problem.pairwise else problem.core
        pairs = problem.pairwise if core is None else Pairwise.of(core)
        if pairs is None or pairs.states != 2 or request.reach.order is not None:
            return None
        if len(pairs.edges) < MANY_EDGES and is_easy(problem, request.reach, limits):
            return None
        found = None
        with suppress(OutOfTime, TooExpensive):
            seconds = max(_TIME_SHARE * limits.remaining, _LEAST_SECONDS)
            found = decided_states(pairs, limits.unhurried().within(seconds))
        if found is None:
            return None
        state, gap = found
        is_fixed = state != UNDECIDED
        logs = pairs.logs_at(state * is_fixed)
        if not gap <= pairs.tolerance(np.where(logs > -np.inf, logs, 0)):  # the weights' scales are too far apart
            return None
        if is_fixed.all():
            best = MostProbable.at(problem, state if core is None else core.source_state(state), None)
            return answered("every variable", best)
        if not is_fixed.any() or (request.reach.approximates and is_fixed.mean() < _LEAST_FIXED):
            return None
        positions = np.arange(len(state)) if core is None else core.variables
        states = state if core is None else core.source_state(state * is_fixed)[positions]
        removed = f"{is_fixed.sum():,} of {len(state):,} variables"
        return Rewritten(removed, [problem.held(positions[is_fixed], states[is_fixed])])
