"""Two ways to lower an error compete for the time: wider passes, and more populations."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from factoralg.errors import TooExpensive
from factoralg.methods.exact.junction_tree import Exact
from factoralg.methods.truncated.method import Truncated
from factoralg.methods.truncated.populations import allowed_work, least_work
from factoralg.methods.truncated.tuning import Tuning
from factoralg.network.core import Core
from factoralg.planning.search import SECOND, Strategy, search
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import OutOfTime, clock

# Each returns the error that its way has reached. An error of 0 ends the contest.
Wider = Callable[[Exact | Truncated, Limits], float]
Anneal = Callable[[float, Limits], float]  # takes nanoseconds of work
# Errors beyond this are all alike.
_USELESS = 1e9


class _Run(NamedTuple):
    seconds: float
    error: float


class Contest:
    """Each way first gets a small share to show what it gains. Then the one that would end lower gets the next turn."""

    def __init__(self, core: Core, tuning: Tuning, limits: Limits, second_tau: int = 0) -> None:
        """The run after the first is at least `second_tau` wide."""
        self._second_tau = second_tau
        self._core, self._tuning, self._limits, self._seconds = core, tuning, limits, max(limits.remaining, 0)
        self._strategy: Strategy | None = None
        self._tau, self._refused = 0, math.inf  # the last width, and the cost of the last exact run that was tried
        self._wide, self._annealed = list[_Run](), _Run(0.0, _USELESS)
        self._can_widen, self._planned = True, False
        self._round, self._speed = 0.0, SECOND  # the last round's work, and how much of that a second holds

    def run(self, wider: Wider, anneal: Anneal | None = None) -> None:
        """Until the deadline, or an exact answer."""
        tuning = self._tuning
        with suppress(OutOfTime):
            # A small model gets a sound answer even where there is no time at all.
            first = self._limits.unhurried().within(max(self._seconds, tuning.unnoticed))
            self._strategy = search(self._core.shape, first, tau=tuning.first_tau, effort=SECOND * self._seconds)
            quick = self._strategy.cost < SECOND * max(self._seconds * tuning.trial_share, tuning.unnoticed / 10)
            if (quick or self._strategy.width <= tuning.first_tau) and self._solved(wider, first):
                return
            if least_work(self._core) > SECOND * self._seconds * tuning.round_share:
                anneal = None
            if anneal is None or self._next_seconds() < self._seconds * tuning.trial_share:
                self._widen(wider, first)
            while self._least_error > tuning.exact_enough:
                if anneal is not None and not self._round:
                    self._anneal(anneal)
                elif self._is_within_reach() and self._solved(wider, self._limits):
                    return
                elif self._can_widen and (anneal is None or self._widening_pays()):
                    self._widen(wider, self._limits)
                elif anneal is not None and self._limits.remaining > self._seconds * tuning.trial_share:
                    self._anneal(anneal)
                else:
                    return

    @property
    def _least_error(self) -> float:
        return self._wide[-1].error if self._wide else _USELESS

    def _is_within_reach(self) -> bool:
        """Whether an exact run is worth a try. If it is near, the planner first gets one proper share of the time."""
        assert self._strategy is not None
        left = SECOND * self._limits.remaining
        if not self._planned and left < self._strategy.cost < self._tuning.out_of_reach * left:
            self._planned, effort = True, self._tuning.bounding_share * left
            found = search(self._core.shape, self._limits, patience=left, effort=effort)
            self._strategy = min(self._strategy, found, key=lambda option: option.cost)
        return self._strategy.cost < min(self._refused, SECOND * self._limits.remaining)

    def _solved(self, wider: Wider, limits: Limits) -> bool:
        assert self._strategy is not None
        self._refused = self._strategy.cost
        with suppress(TooExpensive):
            wider(Exact(max_seconds=max(limits.remaining, 0), _strategy=self._strategy), limits)
            return True
        return False

    def _next_step(self) -> int:
        """Each step of τ about doubles the time. The last run gets as wide as the rest of the time allows."""
        doublings = math.log2(max(self._limits.remaining, 1e-9) / self._wide[-1].seconds)
        return 3 if doublings > 7 else 2 if doublings > 4.5 else max(1, int(doublings - 0.3))

    def _next_seconds(self) -> float:
        if not self._wide:
            return self._tuning.first_link * self._core.links
        return self._wide[-1].seconds * 2 ** self._next_step()

    def _widening_pays(self) -> bool:
        tuning, left = self._tuning, max(self._limits.remaining, 1e-9)
        if self._next_seconds() > left:
            return False
        promised = self._annealed.error * math.sqrt(self._annealed.seconds / (self._annealed.seconds + left))
        if len(self._wide) < tuning.trial_runs:
            # A rough population would leave little to lose.
            return self._next_seconds() < (tuning.trial_share + promised / 2) * self._seconds
        before, last = self._wide[-3], self._wide[-1]
        power = math.log(before.error / last.error) / math.log(max(last.seconds / before.seconds, 2))
        return last.error * (2 * last.seconds / left) ** min(max(power, 0), tuning.fastest_gain) < promised

    def _widen(self, wider: Wider, limits: Limits) -> None:
        began, tuning = clock(), self._tuning
        self._tau = max(self._tau + self._next_step(), self._second_tau) if self._wide else tuning.first_tau
        assert self._strategy is not None
        if self._wide:
            found = search(self._core.shape, limits, tau=self._tau, effort=SECOND * limits.remaining)
            self._strategy = min(self._strategy, found, key=lambda option: option.cost)
        options = {"passes": tuning.few_passes} if not self._wide else {}
        try:
            error = wider(Truncated(self._tau, _strategy=self._strategy, _tuning=tuning, **options), limits)  # type: ignore[arg-type]
        except TooExpensive:
            self._can_widen = False
        else:
            self._wide.append(_Run(max(clock() - began, 1e-6), min(error, _USELESS) + 1e-300))
            self._can_widen = self._strategy.width > self._tau

    def _anneal(self, anneal: Anneal) -> None:
        began, tuning = clock(), self._tuning
        seconds = min(self._seconds * tuning.round_share, self._limits.remaining * tuning.last_share)
        trial = min(SECOND * self._seconds * tuning.trial_share, allowed_work(self._core, 0, tuning) / 4)
        self._round = min(self._speed * seconds, tuning.round_growth * self._round) if self._round else trial
        error = anneal(self._round, self._limits)
        spent = max(clock() - began, 1e-6)
        self._speed, self._annealed = self._round / spent, _Run(self._annealed.seconds + spent, min(error, _USELESS))
