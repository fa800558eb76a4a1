"""The stages that compete for the turns of a time or an accuracy. Each can take step after step."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

from factoralg.errors import TooExpensive
from factoralg.methods.exact.junction_tree import Exact
from factoralg.planning.plan import PlannedStage
from factoralg.planning.search import HOPELESS_WIDTH, SECOND, Strategy, search
from factoralg.planning.truncated import MAX_PASSES, TruncatedPlan
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import clock
from factoralg.stages.edge_deletion import deletion_seconds
from factoralg.stages.jobs import FIRST_LINK, Job
from factoralg.stages.populations import allowed_work, least_work
from factoralg.stages.truncated import FEW_PASSES, Truncated

FIRST_TAU = 4
# Seconds for each link until the lowest rank has an answer.
_FITTING_LINK = 1e-6
# Errors beyond this are all alike.
_USELESS = 1e9


class Run(NamedTuple):
    seconds: float
    error: float


def _run_since(began: float, error: float) -> Run:
    return Run(max(clock() - began, 1e-6), min(error, _USELESS) + 1e-300)


class Planning:
    """Keeps the cheapest strategy so far. It applies until it has once been thorough."""

    def __init__(self, job: Job) -> None:
        self._shape = job.problem.core.shape
        self.strategy: Strategy | None = None
        self.seconds = 0.0
        self._options: dict[str, float] = {}
        self._was_thorough = False

    def roughly(self, effort: float) -> Planning:
        self._options = {"tau": FIRST_TAU, "effort": effort}
        return self

    def thoroughly(self, effort: float, patience: float) -> Planning:
        self._options = {"effort": effort, "patience": patience}
        self._was_thorough = True
        return self

    def applies(self) -> bool:
        return not self._was_thorough

    def next_step(self) -> PlannedStage:
        return PlannedStage("planning", 0.0, 0)

    def take_step(self, limits: Limits) -> float:
        began = clock()
        self.search(limits, **self._options)
        self.seconds += clock() - began
        return 1.0

    def search(self, limits: Limits, **options: float) -> Strategy:
        found = search(self._shape, limits, **options)  # type: ignore[arg-type]
        self.strategy = found if self.strategy is None or found.cost < self.strategy.cost else self.strategy
        return self.strategy


class ExactRun:
    """It applies while there is a cheaper strategy than any that it has tried."""

    def __init__(self, job: Job, planning: Planning) -> None:
        self._job = job
        self._planning = planning
        self._tried = math.inf

    @property
    def _cost(self) -> float:
        return math.inf if self._planning.strategy is None else self._planning.strategy.cost

    def applies(self) -> bool:
        return self._cost < self._tried

    def next_step(self) -> PlannedStage:
        return PlannedStage("exact", self._cost / SECOND, 0)

    def take_step(self, limits: Limits) -> float:
        self._tried = self._cost
        with suppress(TooExpensive):
            self._job.solve(Exact(max_seconds=max(limits.remaining, 0), _strategy=self._planning.strategy), limits)
            return 0.0
        return 1.0


class Fitting:
    """Trains of rising rank, which need no elimination order. So they come before planning, if that looks hopeless."""

    def __init__(self, job: Job, tau: int) -> None:
        self._job = job
        self._tau = tau

    def applies(self) -> bool:
        return self._job.fit_trains is not None and self._job.problem.rough.width > HOPELESS_WIDTH

    def next_step(self) -> PlannedStage:
        return PlannedStage("planning", _FITTING_LINK * self._job.problem.core.links, 0)

    def take_step(self, limits: Limits) -> float:
        assert self._job.fit_trains is not None
        with suppress(TooExpensive):
            return self._job.fit_trains(self._tau, limits)
        return 1.0


class Widening:
    """Truncated runs of rising width. `tau` is that of the last one that was begun."""

    def __init__(self, job: Job, planning: Planning) -> None:
        self._job = job
        self._planning = planning
        self.tau = self._next = 0
        self.runs: list[Run] = []
        self._can_widen = True

    @property
    def error(self) -> float:
        return self.runs[-1].error if self.runs else _USELESS

    def to(self, tau: int) -> Widening:
        self._next = tau
        return self

    def applies(self) -> bool:
        return self._can_widen

    def next_step(self) -> PlannedStage:
        if self.runs:  # each step of τ about doubles the time
            seconds = self.runs[-1].seconds * 2.0 ** (self._next - self.tau)
        elif self._next <= FIRST_TAU or self._planning.strategy is None or not self._planning.strategy.width:
            seconds = FIRST_LINK * self._job.problem.core.links
        else:
            seconds = deletion_seconds(
                self._job.problem.core, TruncatedPlan(self._planning.strategy, self._next, (), 0)
            )
        return PlannedStage(f"passes at tau={self._next}", seconds, 0)

    def take_step(self, limits: Limits) -> float:
        began, self.tau, self._can_widen = clock(), self._next, False
        strategy, is_first = self._planning.strategy, self.tau <= FIRST_TAU and not self.runs
        if not is_first:
            strategy = self._planning.search(limits, tau=self.tau, effort=SECOND * limits.remaining)
        assert strategy is not None
        with suppress(TooExpensive):
            method = Truncated(self.tau, passes=FEW_PASSES if is_first else MAX_PASSES, _strategy=strategy)
            self.runs.append(_run_since(began, self._job.widen(method, limits)))
            self._can_widen = strategy.width > self.tau
        return self.error


class Sampling:
    """Rounds of populations or, if one of those would take longer than a round may, of the job's chains."""

    def __init__(self, job: Job, longest: float) -> None:
        self._job = job
        self.uses_chains = least_work(job.problem.core) > SECOND * longest
        self._round = job.run_chains if self.uses_chains else job.anneal
        self.runs: list[Run] = []
        self._work = self._last_work = 0.0
        self._was_cut = False

    def trial(self, seconds: float) -> Sampling:
        self._work = min(
            SECOND * seconds, math.inf if self.uses_chains else allowed_work(self._job.problem.core, 0) / 4
        )
        return self

    def lasting(self, seconds: float, most_growth: float) -> Sampling:
        self._work = self._last_work * min(seconds / self.runs[-1].seconds, most_growth)
        return self

    @property
    def _spent(self) -> float:
        return sum(run.seconds for run in self.runs)

    def error_after(self, seconds: float) -> float:
        return self.runs[-1].error * math.sqrt(self._spent / (self._spent + seconds))

    def seconds_to(self, error: float) -> float:
        """At least half of what it has had, so that the error is looked at only a few times on its way down."""
        return self._spent * max((min(self.runs[-1].error, 1.0) / error) ** 2 - 1, 0.5)

    def applies(self) -> bool:
        return self._round is not None and not self._was_cut

    def next_step(self) -> PlannedStage:
        seconds = self.runs[-1].seconds * self._work / self._last_work if self.runs else self._work / SECOND
        return PlannedStage("Gibbs sampling" if self.uses_chains else "population", seconds, 0)

    def take_step(self, limits: Limits) -> float:
        assert self._round is not None
        began, self._was_cut = clock(), True
        with suppress(TooExpensive):
            self.runs.append(_run_since(began, self._round(self._work, limits)))
            self._last_work, self._was_cut = self._work, False
        return self.runs[-1].error if self.runs else 1.0
