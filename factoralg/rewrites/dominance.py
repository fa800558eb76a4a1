"""Drops the states that a dual bound shows to be worse than a state in hand. The best state and its ties are left.

Each drop makes the messages cheaper and the bound tighter, so the two alternate until what is left is easy.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from factoralg.engines.contraction.runner import best_of
from factoralg.engines.local.search import annealed, decoded, repaired, tamed
from factoralg.engines.messages.dual import Dual, shifted, state_bounds
from factoralg.errors import ImpossibleEvidence, TooExpensive
from factoralg.network.core import Core, reduce
from factoralg.network.rounding import rounding_margin, weight_tolerance
from factoralg.network.runs import reduce_runs, spread
from factoralg.network.shape import Network
from factoralg.planning.search import SECOND, rough
from factoralg.problem import Problem
from factoralg.results import MostProbable
from factoralg.rewrites.difficulty import Difficulty
from factoralg.rewrites.protocol import Goal, Reach, Request, Rewritten, answered
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import OutOfTime

# Nanoseconds for each link: of an iteration, and of the set-up and decoding that a round adds.
_ITERATION_LINK, _ROUND_LINK = 10.0, 100.0
# And the same for each slot. A round also looks for an order.
_ITERATION_SLOT, _ROUND_SLOT = 200.0, 5e3
# Bytes for each link, and for each slot of a graph that is small enough to get greedy orders.
_LINK_BYTES, _SLOT_BYTES, _ORDERED_SLOTS = 200, 400, 100_000
# It takes at most so many nanoseconds, this share of the exact run that it would shorten, and this share of a deadline.
_EFFORT, _EFFORT_SHARE, _TIME_SHARE = 20 * SECOND, 0.3, 0.2
# The iterations of the first round. A round that drops little is followed by one twice as long, up to the most.
_FIRST_ROUND, _LONGEST_ROUND = 4, 256
# A round has stalled if it leaves this share of the gap, and has dropped little if it leaves this share of the entries.
_STALLED, _LITTLE = 0.9, 0.8
# When it stalls, the states within these shares of the gap are searched exactly for a better state.
_NEAR_SHARES = 0.3, 0.1, 0.03, 0.01, 0.001
# A state goes only if its bound falls short by so many times what rounding may have done.
_MARGINS = 16
# Visits of each link in the search for a possible state.
_REPAIR_ROUNDS = 200


class Dominance:
    name = "dominated states"
    preserves = frozenset({Goal.BEST, Goal.TIES})

    def apply(self, problem: Problem, request: Request, limits: Limits) -> Rewritten | None:
        reach = request.reach
        if reach.order is not None or _round_cost(problem.core, _FIRST_ROUND) > SECOND * _TIME_SHARE * limits.remaining:
            return None
        if (difficulty := Difficulty.of(problem.rough)).is_easy(reach, limits):
            return None
        fits = difficulty.fits(reach, limits)
        effort = min(_EFFORT, _EFFORT_SHARE * difficulty.nanoseconds if fits else math.inf)
        search = _Search(problem.core, reach, limits.within(_TIME_SHARE * limits.remaining))
        with suppress(OutOfTime, TooExpensive):
            limits.require(_bytes_for(problem.core), "Dropping dominated states")
            search.run(effort, one_will_do=request.goal is Goal.BEST)
        if search.log_weight == -math.inf:
            return None
        in_hand = MostProbable.of(problem, search.state, search.upper, search.whole)
        if in_hand.optimal and request.goal is Goal.BEST:
            return answered("all but one state, which meets the bound", in_hand)
        if reach.approximates and not search.is_easy and search.alive.mean() > _LITTLE:
            search.alive[:] = True  # a few holes would only spoil a lattice, but the state and the bound still count
        allowed = problem.core.state_marginals(search.alive) > 0
        left = problem if search.alive.all() else problem.given(np.where(allowed, 0.0, -np.inf))
        found, upper = in_hand.log_weight, in_hand.upper_bound
        refusal = f"The log weight {found:.6g} was reached, and the bound is {upper:.6g}: a gap of {upper - found:.3g}."
        made = Rewritten(f"{np.sum(~search.alive):,} of {len(search.alive):,} states", [left], refusal=refusal)
        return replace(made, lift=lambda answers: in_hand.joined(answers[0])) if request.goal is Goal.BEST else made


def _bytes_for(core: Core) -> float:
    return _LINK_BYTES * core.links + _SLOT_BYTES * min(len(core.shape.members), _ORDERED_SLOTS)


def _round_cost(core: Core, iterations: int) -> float:
    each = _ITERATION_LINK * core.links + _ITERATION_SLOT * len(core.shape.members)
    return iterations * each + _ROUND_LINK * core.links + _ROUND_SLOT * min(len(core.shape.members), _ORDERED_SLOTS)


class _Search:
    """`alive` marks the states of the `whole` core that are left. No state's log weight is above `upper`."""

    def __init__(self, core: Core, reach: Reach, limits: Limits) -> None:
        self.whole = tamed(core, limits.unhurried())
        self._reach = reach
        self._limits = limits
        self.alive = np.ones(core.unary_count, bool)
        self.state = np.zeros(len(core.variables), np.int64)
        self.log_weight = -math.inf
        self.upper = math.inf
        self.is_easy = False
        self._parts: list[Core] = []  # each is what was left of the one before
        self._doubt = 0.0  # how far rounding may have moved the log weights of the last

    def run(self, effort: float, *, one_will_do: bool) -> None:
        core, dual, iterations = self.whole, None, _FIRST_ROUND
        while (effort := effort - _round_cost(core, iterations)) > 0 and iterations <= _LONGEST_ROUND:
            dual = dual or Dual(core, np.arange(len(core.variables)), self._limits)
            gap = self.upper - self.log_weight
            moved, bounds = self._round(core, dual, iterations)
            if self.log_weight == -math.inf:
                return
            is_stalled = self.upper - self.log_weight >= _STALLED * gap
            if is_stalled:
                self._search_near(moved, bounds)
            if one_will_do and self.upper - self.log_weight <= weight_tolerance(self.whole, self.state) / 2:
                return
            hopeless = bounds < self.log_weight - _MARGINS * (rounding_margin(self.whole) + self._doubt)
            part = reduce(moved, np.where(hopeless, -np.inf, 0.0)) if hopeless.any() else None
            if part is not None and self._leaves_easy(part):
                return
            if part is not None and len(part.logs) < _LITTLE * len(core.logs):
                self._parts.append(part)
                self._doubt += rounding_margin(moved)
                core, dual = part, None
            elif self.upper - self.log_weight >= _STALLED * gap:
                return
            else:
                iterations *= 2

    def _round(self, core: Core, dual: Dual, iterations: int) -> tuple[Network, Array]:
        """The core with its weight moved between the tables, and for each state a bound on all that have it."""
        for _ in range(iterations):
            self._limits.report("Passing messages")
            dual.iterate(tropical=True)
        moves = dual.evened(tropical=True)
        moved = Network(core.shape, shifted(core, moves))
        bound, bounds = state_bounds(core, moves, moved.logs)
        self.upper = min(self.upper, bound + self._doubt)
        state = annealed(core, decoded(core, moved.logs), 0, np.random.default_rng(0), self._limits)
        self._consider(repaired(core, state, self._limits, _REPAIR_ROUNDS * core.links))
        return moved, bounds

    def _consider(self, state: Array) -> None:
        for part in reversed(self._parts):
            state = part.source_state(state)
        if (log_weight := float(self.whole.log_weight(state))) > self.log_weight:
            self.state, self.log_weight = state, log_weight

    def _search_near(self, moved: Network, bounds: Array) -> None:
        tops = spread(reduce_runs(np.maximum, bounds, moved.shape.state_starts), moved.shape.state_starts)
        for share in _NEAR_SHARES:
            self._limits.check()
            with suppress(ImpossibleEvidence):
                part = reduce(moved, np.where(tops - bounds > share * (self.upper - self.log_weight), -np.inf, 0.0))
                if Difficulty.of(strategy := rough(part.shape)).is_easy(self._reach, self._limits):
                    self._consider(part.source_state(best_of(part, self._limits, strategy)[1]))
                    return

    def _leaves_easy(self, part: Core) -> bool:
        """Also records which states it leaves."""
        alive = part.alive
        for earlier in reversed(self._parts):
            alive = earlier.state_marginals(alive) > 0
        self.alive &= alive
        self.is_easy = Difficulty.of(rough(part.shape)).is_easy(self._reach, self._limits)
        return self.is_easy
