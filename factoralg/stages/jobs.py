"""What each question does with a turn under a time or an accuracy, and the best answer that it has so far."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np

from factoralg.engines.population.witnesses import Witnesses
from factoralg.errors import TooExpensive
from factoralg.methods.answers import working_core
from factoralg.methods.exact.junction_tree import Exact, core_names
from factoralg.methods.sampling.harvests import from_harvest
from factoralg.network.core import Core
from factoralg.planning.search import SECOND
from factoralg.planning.sweeps.ladder import Ladder
from factoralg.planning.truncated import MAX_PASSES
from factoralg.problem import Problem
from factoralg.results import Bounds, Inference, MostProbable, Samples, StageRun
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import OutOfTime, clock
from factoralg.runtime.threads import cached
from factoralg.stages.annealing import Annealing
from factoralg.stages.drawing import EVEN_WORTH
from factoralg.stages.driver import Stage, Turn, drive, in_order
from factoralg.stages.first_answers import FirstAnswer, MessagePassing
from factoralg.stages.gibbs import GibbsRounds
from factoralg.stages.ledger import Errors, Ledger
from factoralg.stages.low_rank import Climb
from factoralg.stages.populations import Populations
from factoralg.stages.rounds import Round, pooled
from factoralg.stages.truncated import Truncated
from factoralg.stages.within_width import WithinWidth
from factoralg.stages.witnessing import Witnessing

Answer = TypeVar("Answer")
Ask = Callable[[Any, Limits], Answer]

UNNOTICED = 0.05  # seconds that a first answer may always take
FIRST_LINK = 3e-6  # seconds of the first, narrow passes for each link
LARGE_SHARE = 0.3  # if those would take more of the time, a rough answer comes before them
_FIRST_SHARE = 0.06  # and takes this
_ROUGH_LINK = 1e-7  # but at least so many seconds for each link, to set itself up
_LARGE_TABLES = 50  # links for each variable of each table, beyond which planning takes far less than that
_CHECK_SHARE = 0.25  # of the time of wider passes, for the population that keeps pace with them
# A noisy error that has just dipped below the target is likely to be too small, so it must reach this share of it.
_NOISY_SHARE = 0.8
# A wider run is believed unless it states so many times the error of a narrower one.
_DISTRUST = 3.0


def is_large(core: Core, seconds: float) -> bool:
    """Whether a plan and the narrowest run, parts of which cannot be interrupted, would take more than this."""
    return FIRST_LINK * core.links > max(seconds, UNNOTICED)


class Job(Generic[Answer]):
    """It is done once its answer is exact or, if the `target` is above 0, has no more error than that.

    `widen`, `fit_trains`, `anneal` and `run_chains` each return the error that their own way has reached. All but the
    first may be None.
    """

    fit_trains: Callable[[int, Limits], float] | None = None
    anneal: Callable[[float, Limits], float] | None = None
    run_chains: Callable[[float, Limits], float] | None = None

    def __init__(self, problem: Problem, ask: Ask[Answer], target: float, limits: Limits) -> None:
        self.problem = problem
        self.target = target
        self.noisy_target = _NOISY_SHARE * target
        self.history: list[StageRun] = []
        self.found: Answer | None = None
        self._ask = ask
        self._limits = limits
        self._first_seconds = _FIRST_SHARE * min(max(limits.remaining, 0), 30.0 if target else math.inf)
        self._is_exact = False

    @property
    def is_done(self) -> bool:
        return self._is_exact or (self.found is not None and self.target > 0 and self._has_reached(self.found))

    def error_of(self, answer: Answer) -> float:
        raise NotImplementedError

    def _has_reached(self, answer: Answer) -> bool:
        return self.error_of(answer) <= self.target

    def _better(self, old: Answer, new: Answer) -> Answer:
        return new

    def keep(self, found: Answer) -> Answer:
        self.found = found if self.found is None or self._is_exact else self._better(self.found, found)
        self._limits.offer(self.found)
        return self.found

    def begin(self) -> None:
        """A large model gets its rough answer at once, since nothing else soon would."""
        if is_large(self.problem.core, LARGE_SHARE * self._limits.remaining):
            self.answer()

    def answer(self) -> Answer:
        """The best so far, or else the quickest, which no deadline interrupts. On large tables that may be exact."""
        core = self.problem.core
        if self.found is None and core.links > _LARGE_TABLES * len(core.shape.members):
            with suppress(TooExpensive):
                self.solve(Exact(max_seconds=_ROUGH_LINK * core.links), self._limits.unhurried())
        return self.keep(self._rough_answer(self._limits.unhurried())) if self.found is None else self.found

    def _rough_answer(self, limits: Limits) -> Answer:
        return self._ask(FirstAnswer(self._first_seconds), limits)

    def solve(self, method: Exact, limits: Limits) -> None:
        found = self._ask(method, limits)
        self._is_exact = True
        self.keep(found)

    def widen(self, method: Truncated, limits: Limits) -> float:
        self.keep(found := self._ask(method, limits))
        return self.error_of(found)


class MarginalsJob(Job[Inference]):
    """All its stages leave their records in one ledger. `held` picks the error that must reach the target."""

    def __init__(
        self, problem: Problem, method: object, held: Callable[[Errors], float], target: float, limits: Limits
    ) -> None:
        super().__init__(problem, lambda exact, limits: exact.infer(problem, limits), target, limits)
        self._method = method
        self._held = held
        self.anneal = self._anneal
        if not problem.core.has_zeros.any():  # zeros can trap chains, and the witnesses that vouch for a train
            self.fit_trains, self.run_chains = self._fit_trains, self._run_chains

    @cached
    def _ledger(self) -> Ledger:
        return Ledger(working_core(self.problem, self._limits), self._limits)

    @cached
    def _climb(self) -> Climb:
        return Climb(self._ledger, self.target or None, self._held)

    @cached
    def _chains(self) -> GibbsRounds:
        return GibbsRounds(self._ledger)

    def error_of(self, answer: Inference) -> float:
        return self._held(Errors(answer.marginals.error, answer.log_z_error or 0.0))

    def _has_reached(self, answer: Inference) -> bool:
        known = self._ledger.answer()
        assert known.marginals and known.log_z
        marginals, log_z = (1 if claim.noise is None else _NOISY_SHARE for claim in (known.marginals, known.log_z))
        error = self._held(Errors(answer.marginals.error / marginals, (answer.log_z_error or 0.0) / log_z))
        return error <= self.target and (self._ledger.is_checked or known.marginals.noise is not None)

    def _result(self) -> Inference:
        return self._ledger.result(self.problem, self._method, self.history)

    def _rough_answer(self, limits: Limits) -> Inference:
        drive([Turn(MessagePassing(self._ledger, self._first_seconds), limits)], self.history)
        return self._result()

    def _error_beside(self, own: Errors) -> float:
        """That of one way's own records, unless the answer's is larger. Keeps the answer."""
        if self._ledger.has_answer:
            self.keep(self._result())
        return max(map(self._held if self.target else sum, (own, self._ledger.errors())))  # type: ignore[arg-type]

    def _in_order(self, stages: Iterable[Stage], limits: Limits) -> None:
        """The deadline loses only the stage that it interrupts."""
        try:
            drive(in_order(stages, limits), self.history, limits)
        except OutOfTime:
            if self._ledger.has_answer:
                self.keep(self._result())
            raise

    def _fit_trains(self, tau: int, limits: Limits) -> float:
        ledger, graph = self._ledger, self.problem.rough.elimination.graph
        if ladder := Ladder.of(ledger.core.shape, graph, tau, core_names(self.problem), limits):
            self._in_order([Witnessing(ledger)], limits)
            stages = self._climb.quickly_through(ladder)
            self._in_order((stage for stage in stages if stage.next_step().seconds < limits.remaining), limits)
        return 1.0 if self._climb.record is None else self._error_beside(ledger.errors([self._climb.record]))

    def widen(self, method: Truncated, limits: Limits) -> float:
        began, ledger, passes = clock(), self._ledger, method.pass_plan(self.problem, limits)
        if isinstance(passes, Exact):
            self.solve(passes, limits)
            return 0.0
        within = WithinWidth(ledger, passes, self.target or None, self._climb)
        self._in_order(within.passes, limits)
        error = self._error_beside(ledger.errors(within.made))
        if ledger.replicas or self.target:
            pacing = Annealing(ledger, SECOND * (clock() - began) * _CHECK_SHARE)
            checks = [pacing] if ledger.replicas else within.populations[:1]
            drive(in_order([] if self.is_done else checks, limits), self.history, limits)
            error = self._error_beside(ledger.errors(within.made))
        return error

    def _anneal(self, work: float, limits: Limits) -> float:
        ledger, stage = self._ledger, Annealing(self._ledger, work)
        drive(in_order([Witnessing(ledger)], limits), self.history, limits)
        if not ledger.populations.fit:
            raise TooExpensive("A population does not fit in memory.")
        drive([Turn(stage, limits)], self.history, limits)
        return self._error_beside(stage.errors())

    def _run_chains(self, work: float, limits: Limits) -> float:
        self.answer()
        error = self._chains.round(work, limits)
        self.keep(self._result())
        return max(error, self._held(Errors(error, math.inf))) if self.target else error


class NumbersJob(Job[Any]):
    """For an answer that has an `error`, and takes whole runs of a method. `measure` gives the one to reach."""

    def __init__(
        self, problem: Problem, ask: Ask[Any], measure: Callable[[Any], float], target: float, limits: Limits
    ) -> None:
        super().__init__(problem, ask, target, limits)
        self._measure = measure
        self._rng = np.random.default_rng(0)
        self._rounds: list[tuple[float, Any]] = []
        self._pooled: Any = None
        self._runs_a_round = 1
        self._unchecked: Any = None
        self.anneal = self._anneal

    def error_of(self, answer: Any) -> float:
        return float(self._measure(answer))

    def _has_reached(self, answer: Any) -> bool:
        return answer is not self._unchecked and self.error_of(answer) <= self.noisy_target

    def _better(self, old: Any, new: Any) -> Any:
        if new is self._pooled:
            return new if new.error < old.error or old is self._rounds[0][1] else old
        return new if new.error <= _DISTRUST * old.error else old

    def widen(self, method: Truncated, limits: Limits) -> float:
        found = self._ask(method, limits)
        self._unchecked = found if method.passes < MAX_PASSES and found.error else self._unchecked
        self.keep(found)
        return self.error_of(found)

    def _anneal(self, work: float, limits: Limits) -> float:
        with suppress(TooExpensive):
            method = Round(work / self._runs_a_round, self._rng)
            self._rounds.append((work, self._ask(method, limits)))
            self._runs_a_round = max(len(method.runs), 1)
            self._pooled = pooled(self._rounds)
            self.keep(self._pooled)
            return self.error_of(self._pooled)
        return math.inf


class SamplesJob(Job[Samples]):
    """Its error is the standard error that the weights add to that of a probability found from exact draws."""

    def __init__(self, problem: Problem, count: int, rng: np.random.Generator, target: float, limits: Limits) -> None:
        super().__init__(problem, lambda method, limits: method.sample(problem, count, rng, limits), target, limits)
        self._count = count
        self._rng = rng
        self._populations: Populations | None = None
        self.anneal = self._anneal

    def _unevenness(self, draws: Samples) -> float:
        excess = self._count / max(draws.effective_size, 1e-9) - 1
        return math.sqrt(excess) if excess > 1 - EVEN_WORTH else 0.0

    def error_of(self, answer: Samples) -> float:
        return self._unevenness(answer) / (2 * math.sqrt(self._count))

    def _better(self, old: Samples, new: Samples) -> Samples:
        """Choosing among like runs by their own weights would bias the estimate of Z, so the last of those wins."""
        return new if 2 * new.effective_size >= old.effective_size else old

    def _kept(self, draws: Samples) -> float:
        self.keep(draws)
        return self.error_of(draws) if self.target else self._unevenness(draws)

    def widen(self, method: Truncated, limits: Limits) -> float:
        return self._kept(self._ask(method, limits))

    def _anneal(self, work: float, limits: Limits) -> float:
        core = working_core(self.problem, limits)
        populations = self._populations = self._populations or Populations(Witnesses(core, limits), limits, self._rng)
        if not populations.fit or not populations.affords(work, self._count):
            return math.inf
        harvest = populations.round(work, limits, kept=self._count)
        return self._kept(from_harvest(self.problem, core, harvest, self._count, self._rng))


class BoundsJob(Job[Bounds]):
    """Its error is the widest gap."""

    def error_of(self, answer: Bounds) -> float:
        return float(np.max(answer.upper - answer.lower, initial=0))

    def _better(self, old: Bounds, new: Bounds) -> Bounds:
        return old & new


class BestStateJob(Job[MostProbable]):
    """Its error is the gap to the bound."""

    def __init__(self, problem: Problem, target: float, limits: Limits) -> None:
        super().__init__(problem, lambda method, limits: method.most_probable(problem, limits), target, limits)

    @property
    def is_done(self) -> bool:
        return super().is_done or (self.found is not None and self.found.optimal)

    def error_of(self, answer: MostProbable) -> float:
        return answer.gap

    def _better(self, old: MostProbable, new: MostProbable) -> MostProbable:
        return old.joined(new)

    def widen(self, method: Truncated, limits: Limits) -> float:
        """A run that is not whole leaves the beams to the search."""
        return self.keep(self._ask(replace(method, passes=min(method.passes, MAX_PASSES - 1)), limits)).gap
