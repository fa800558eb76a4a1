"""The budgets of a time and of an accuracy. They give turns to an exact run, to wider passes and to sampling."""

from __future__ import annotations

import math
from collections.abc import Iterator

from factoralg.planning.search import SECOND
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import clock
from factoralg.stages.driver import Turn
from factoralg.stages.jobs import UNNOTICED, Job
from factoralg.stages.rivals import FIRST_TAU, ExactRun, Fitting, Planning, Sampling, Widening

# The shares are of the time allowed.
TRIAL_SHARE = 0.04  # what an untried stage may take to show its worth
ROUND_SHARE = 0.25  # no round of sampling takes more, as the deadline would lose all of it
LAST_SHARE = 0.85  # of the time that is left, what the last round is planned to take
OUT_OF_REACH = 1000.0  # annealing the tree seldom makes an exact run this many times cheaper
_PLANNING_SHARE = 0.2  # of the time that is left, what the planner gets when an exact run is that near
_FIRST_PASS_SHARE = 0.6  # the most for the first passes on a large model, which often beat chains by far
_TRIAL_RUNS = 3  # widths from which to tell how fast the error falls
_FASTEST_GAIN = 3.0  # the error of wider passes falls at most as this power of their time
_ROUND_GROWTH = 8.0  # of one round over the last, whose speed is all that predicts its time
_EXACT_ENOUGH = 1e-11  # an error at which the rest of the time is not used

# Under an accuracy, approximations may take this share of what the exact run would, which bounds the loss if they fail.
_EXACT_SHARE = 0.4
# Until the planner has had its whole effort, it is hoped to make the exact run so many times cheaper.
_HOPED_GAIN = 30.0
# The first width. Narrower passes take hardly less time, and trains are then too poor.
ACCURATE_TAU = 12
# Seconds of a first round of sampling, and about the error that it reaches.
_FIRST_ROUND, _FIRST_ROUND_ERROR = 0.15, 0.05
# A round is made so much longer than seems enough, so that it seldom just falls short.
_OVERSHOOT = 1.2


class _Budget:
    def __init__(self, job: Job, limits: Limits) -> None:
        self._job = job
        self._limits = limits
        self._seconds = max(limits.remaining, 0)
        # A small model gets a sound answer even where there is no time at all.
        self._first = limits.unhurried().within(max(self._seconds, UNNOTICED))
        self._planning = Planning(job)
        self._exact = ExactRun(job, self._planning)
        self._widening = Widening(job, self._planning)
        self._sampling = Sampling(job, ROUND_SHARE * self._seconds)

    @property
    def _is_over(self) -> bool:
        return self._limits.remaining < 0 or self._job.is_done or self._widening.error <= _EXACT_ENOUGH

    def opening(self) -> Iterator[Turn]:
        """Trains on a large lattice. Then a quick order, and the exact run if that makes it quick too."""
        fitting = Fitting(self._job, ACCURATE_TAU)
        if not self._job.is_done and fitting.next_step().seconds < self._limits.remaining and fitting.applies():
            yield Turn(fitting, self._limits)
        if self._job.is_done:
            return
        yield Turn(self._planning.roughly(SECOND * self._seconds), self._first)
        if (strategy := self._planning.strategy) is not None:
            quick = strategy.cost < SECOND * max(self._quick_seconds(), UNNOTICED / 10)
            if quick or strategy.width <= FIRST_TAU:
                yield Turn(self._exact, self._first)

    def _quick_seconds(self) -> float:
        raise NotImplementedError


class TimeBudget(_Budget):
    """Each stage first gets a small share to show what it gains. Then the one that would end lower goes next."""

    def _quick_seconds(self) -> float:
        return TRIAL_SHARE * self._seconds

    def turns(self, second_tau: int = 0) -> Iterator[Turn]:
        """Until the deadline, or an answer that is good enough. The second passes are at least `second_tau` wide."""
        yield from self.opening()
        if self._planning.strategy is None or self._job.is_done:
            return
        widening, sampling, limits = self._widening, self._sampling, self._limits
        if not sampling.applies() or widening.to(FIRST_TAU).next_step().seconds < TRIAL_SHARE * self._seconds:
            yield Turn(widening.to(FIRST_TAU), self._first)
        while not self._is_over:
            left = limits.remaining
            widening.to(max(widening.tau + self._rise(), second_tau) if widening.runs else FIRST_TAU)
            if sampling.applies() and not sampling.runs:
                yield Turn(sampling.trial(TRIAL_SHARE * self._seconds), limits)
            elif self._planning.applies() and left < self._exact.next_step().seconds < OUT_OF_REACH * left:
                yield Turn(self._planning.thoroughly(SECOND * _PLANNING_SHARE * left, SECOND * left), limits)
            elif self._exact.applies() and self._exact.next_step().seconds < left:
                yield Turn(self._exact, limits)
            elif widening.applies() and (not sampling.applies() or self._widening_pays()):
                yield Turn(widening, limits)
            elif sampling.applies() and left > TRIAL_SHARE * self._seconds:
                yield Turn(sampling.lasting(min(ROUND_SHARE * self._seconds, LAST_SHARE * left), _ROUND_GROWTH), limits)
            else:
                return

    def _rise(self) -> int:
        """Each step of τ about doubles the time. The last run gets as wide as the rest of the time allows."""
        doublings = math.log2(max(self._limits.remaining, 1e-9) / self._widening.runs[-1].seconds)
        return 3 if doublings > 7 else 2 if doublings > 4.5 else max(1, int(doublings - 0.3))

    def _widening_pays(self) -> bool:
        runs, left = self._widening.runs, max(self._limits.remaining, 1e-9)
        seconds = self._widening.next_step().seconds
        if seconds > left:
            return False
        if not runs and self._sampling.uses_chains:
            return seconds < _FIRST_PASS_SHARE * left
        promised = self._sampling.error_after(left)
        if len(runs) < _TRIAL_RUNS:  # a rough population would leave little to lose
            return seconds < (TRIAL_SHARE + promised / 2) * self._seconds
        before, last = runs[-_TRIAL_RUNS], runs[-1]
        power = math.log(before.error / last.error) / math.log(max(last.seconds / before.seconds, 2))
        return last.error * (2 * last.seconds / left) ** min(max(power, 0), _FASTEST_GAIN) < promised


class AccuracyBudget(_Budget):
    """The stage that would reach the job's target soonest gets the next turn, which is often the exact run."""

    def _quick_seconds(self) -> float:
        return min(self._widening.to(ACCURATE_TAU).next_step().seconds / _EXACT_SHARE / _OVERSHOOT, self._seconds / 2)

    def turns(self) -> Iterator[Turn]:
        began, limits = clock(), self._limits
        yield from self.opening()
        while self._planning.strategy is not None and not self._is_over:
            stage, needed = self._soonest()
            exact, step = self._exact_seconds(), stage.next_step().seconds if stage else math.inf
            approximating = clock() - began - self._planning.seconds
            allowed = _EXACT_SHARE * (exact + self._planning.seconds) - approximating
            if exact < math.inf and (exact < needed or step > allowed):
                planning = self._planning.applies() and self._exact.next_step().seconds > _FIRST_ROUND
                yield Turn(
                    self._planning.thoroughly(math.inf, SECOND * limits.remaining) if planning else self._exact, limits
                )
            elif stage is not None:
                yield Turn(stage, limits.within(allowed))
            else:
                return

    def _exact_seconds(self) -> float:
        """With the planning that it may still need. It is infinite if it cannot be had in time."""
        seconds = self._exact.next_step().seconds
        if self._planning.applies():
            if seconds > OUT_OF_REACH * self._limits.remaining:
                return math.inf
            return min(seconds, _FIRST_ROUND + seconds / _HOPED_GAIN, self._limits.remaining)
        return seconds if self._exact.applies() and seconds < self._limits.remaining else math.inf

    def _soonest(self) -> tuple[Widening | Sampling | None, float]:
        """The approximation that should reach the target first, made ready for its next step, and the seconds to it."""
        widening, sampling, target = self._widening, self._sampling, self._job.target
        ways: list[tuple[float, Widening | Sampling]] = []
        if widening.applies():
            runs, shortfall = widening.runs, max(widening.error / target, 1.0)
            rise = min(max(math.ceil(math.log2(shortfall) / self._gain()), 1), 3)
            seconds = widening.to(widening.tau + rise if runs else ACCURATE_TAU).next_step().seconds
            if seconds < self._limits.remaining:
                ways.append(
                    (max(seconds, runs[-1].seconds * shortfall ** (1 / self._gain())) if runs else 0.0, widening)
                )
        if sampling.applies() and self._limits.remaining > _FIRST_ROUND / 4:
            if sampling.runs:
                needed = _OVERSHOOT * sampling.seconds_to(self._job.noisy_target)
                sampling.lasting(
                    min(needed, ROUND_SHARE * self._seconds, LAST_SHARE * self._limits.remaining), _ROUND_GROWTH
                )
            else:
                needed = _FIRST_ROUND * max(_FIRST_ROUND_ERROR / target, 1) ** 2
                sampling.trial(min(_FIRST_ROUND, ROUND_SHARE * self._seconds))
            ways.append((needed, sampling))
        if not ways and widening.applies() and not widening.runs and widening.tau == 0:
            ways.append((0.0, widening.to(FIRST_TAU)))
        needed, stage = min(ways, key=lambda way: way[0], default=(math.inf, None))
        return stage, needed

    def _gain(self) -> float:
        """The power of their time by which the error of wider passes has been falling."""
        if len(runs := self._widening.runs) < 2:
            return 1.0
        power = math.log(runs[-2].error / runs[-1].error) / math.log(max(runs[-1].seconds / runs[-2].seconds, 2))
        return min(max(power, 0.1), _FASTEST_GAIN)
