"""Drops dominated states where many edges share one table, as in a picture, without writing that table out for each.

Max-product's sweeps give the bound, and expansion moves improve the state that it is compared with.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from factoralg.engines.cuts.expansion import expanded
from factoralg.engines.cuts.sweeps import Sweeps, sweep_bytes
from factoralg.errors import ImpossibleEvidence, TooExpensive
from factoralg.network.pairwise import MANY_EDGES, Pairwise
from factoralg.problem import Problem
from factoralg.results import MostProbable
from factoralg.rewrites.protocol import Goal, Request, Rewritten, answered
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import ENTRY_BYTES, Limits
from factoralg.runtime.progress import OutOfTime

# The sweeps of the first round, their growth from round to round, and those of the longest.
_FIRST_ROUND, _GROWTH, _LONGEST_ROUND = 6, 1.5, 400
_LEAST_SWEEPS = 2  # which no deadline interrupts, since they gain most and take less than the answer does
_STALLED = 0.9  # a round has stalled if it leaves this share of the gap
# Expansion takes only the labels whose bounds are within this many typical edges' ranges of their variable's best.
_NEAR = 2.0
_MARGINS = 64  # a state goes only if its bound falls short by so many times what rounding may have done
# Seconds that the rest of the road takes at least, for each entry of the tables that are left; and its bytes.
_ENTRY_SECONDS, _ENTRY_BYTES = 4e-7, 2 * ENTRY_BYTES
_LAST_SHARE = 0.92  # of a deadline, after which there must be time to give the answer


class DominatedLabels:
    name = "dominated labels"
    preserves = frozenset({Goal.BEST})

    def apply(self, problem: Problem, request: Request, limits: Limits) -> Rewritten | None:
        pairs, reach = problem.pairwise, request.reach
        if pairs is None or not pairs.is_shared or pairs.states < 3 or len(pairs.edges) < MANY_EDGES:
            return None
        if reach.order is not None or not np.isfinite(pairs.tables).all() or sweep_bytes(pairs) > limits.memory:
            return None
        if not (pairs.unary > -np.inf).any(axis=1).all():
            raise ImpossibleEvidence
        search = _Search(pairs, limits.within(_LAST_SHARE * limits.remaining))
        with suppress(OutOfTime, TooExpensive):
            search.run(reach.gap)
        gap = search.upper - search.log_weight
        if search.is_proven:
            return answered("all but one state, which meets the bound", MostProbable.at(problem, search.state, None))
        in_hand = MostProbable.at(problem, search.state, search.upper + pairs.margin)
        alive = search.alive()
        entries = alive.size + float((alive.sum(axis=1) > 1)[pairs.edges].all(axis=1).sum()) * pairs.states**2
        fits = _ENTRY_BYTES * entries <= limits.memory and _ENTRY_SECONDS * entries < limits.remaining
        if in_hand.gap <= reach.gap or (reach.approximates and not fits):
            return answered("nothing, but found a state and a bound", in_hand)
        refusal = f"The log weight {search.log_weight:.6g} was reached, with a gap of {gap:.3g} to its bound."
        limits.require(
            _ENTRY_BYTES * entries, "What a bound leaves of the model", f"Pass error= or seconds=. {refusal}"
        )
        left = Problem(problem.model, pairs.among(alive), np.zeros(alive.size))
        made = Rewritten(f"{np.sum(~alive):,} of {alive.size:,} states", [left], refusal=refusal)
        return replace(made, lift=lambda answers: in_hand.joined(answers[0]))


class _Search:
    """The best state so far, and a bound that lacks only the margin for rounding."""

    def __init__(self, pairs: Pairwise, limits: Limits) -> None:
        self._pairs = pairs
        self._limits = limits
        self._sweeps = Sweeps(pairs)
        lows, highs = pairs.ends()
        self._near = _NEAR * float(np.mean(highs - lows))
        self.upper = float(pairs.unary.max(axis=1).sum() + highs.sum())
        self.log_weight = -math.inf
        self._consider(pairs.unary.argmax(axis=1))
        self._sweep(_LEAST_SWEEPS, limits.unhurried())

    def _consider(self, state: Array) -> None:
        if (log_weight := float((logs := self._pairs.logs_at(state)).sum())) > self.log_weight:
            self.state, self.log_weight = state.copy(), log_weight
            self._tolerance = self._pairs.tolerance(logs)

    @property
    def is_proven(self) -> bool:
        return self.upper - self.log_weight <= self._tolerance / 2

    def alive(self) -> Array:
        alive = self._sweeps.bounds >= self.log_weight - _MARGINS * self._pairs.margin
        alive[np.arange(len(alive)), self.state] = True
        return alive

    def run(self, enough: float) -> None:
        """Until the gap is no more than `enough`, or stalls."""
        sweeps, gap = float(_FIRST_ROUND), math.inf
        while sweeps < _LONGEST_ROUND and self.upper - self.log_weight < _STALLED * gap:
            gap = self.upper - self.log_weight
            self._sweep(int(sweeps), self._limits)
            self._expand()
            if self.is_proven or self.upper - self.log_weight + self._pairs.margin <= enough:
                return
            sweeps *= _GROWTH

    def _sweep(self, count: int, limits: Limits) -> None:
        for left in reversed(range(count)):
            self._sweeps.sweep(limits, decoding=not left)
            self.upper = min(self.upper, self._sweeps.upper)
        self._consider(self._sweeps.state)

    def _expand(self) -> None:
        bounds = self._sweeps.bounds
        likely = self.alive() & (bounds >= bounds.max(axis=1, keepdims=True) - self._near)
        for label in range(self._pairs.states):
            self._limits.report("Expanding labels", label / self._pairs.states)
            if not self.is_proven:
                self._consider(expanded(self._pairs, self.state, label, likely[:, label], self._limits))
