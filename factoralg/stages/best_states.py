"""The stages of a best state under a time: max-product on a large model, the bound and proofs, and then a search."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from factoralg.engines.local.fusion import Fusion
from factoralg.engines.local.search import spans
from factoralg.errors import TooExpensive
from factoralg.methods.answers import working_core
from factoralg.methods.exact import ranked_states
from factoralg.methods.exact.junction_tree import Exact
from factoralg.methods.relaxations.max_product import TreeReweightedMaxProduct
from factoralg.planning.elimination import Graph
from factoralg.planning.plan import PlannedStage
from factoralg.planning.search import SECOND, search
from factoralg.planning.sweeps.ladder import Ladder
from factoralg.problem import Problem
from factoralg.results import MostProbable
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import OutOfTime, Stopwatch
from factoralg.stages.budgets import LAST_SHARE, OUT_OF_REACH, ROUND_SHARE, TRIAL_SHARE, TimeBudget
from factoralg.stages.driver import Turn, drive
from factoralg.stages.first_answers import FirstAnswer
from factoralg.stages.jobs import FIRST_LINK, LARGE_SHARE, UNNOTICED, BestStateJob, is_large
from factoralg.stages.marginal_map import MarginalSearch
from factoralg.stages.proofs import BranchAndBound, BranchAndCut
from factoralg.stages.rivals import FIRST_TAU
from factoralg.stages.state_search import BEAMS, beamed, past_helpers, wandering
from factoralg.stages.truncated import FEW_PASSES, Truncated

# The shares are of the time allowed.
_BOUNDING_SHARE = 0.2  # the least for the bound and proofs, and the least for the search
_SLOW_SHARE = 0.5  # the most for that bound, which gets more where even its first run takes long
_PLANNING_SLOT = 1.2e-5  # seconds of that run which cannot be interrupted, for each variable of each table
_BOUNDING_TAU = 7  # its second run, since up to here a wider one takes hardly longer
_SMALL_LINKS = 2000  # on more, a best state starts from a rough one
_COMPILING = 2.0  # which has a use even with an empty kernel cache, so no compilation begins after this
_MESSAGES_SHARE = 0.3  # for max-product on a model that is too large for passes to be soon done
_MESSAGES_LINK = 4e-8  # seconds of its iteration for each link, with a share of its decoding
_LEAST_ITERATIONS = 10  # fewer do not repay its set-up
_SCOUTING_SHARE = 0.03  # for the search before a proof
_PROVING_SHARE = 0.7  # of what is left, the most for each way to a proof
_BEAM_SHARE = 0.5  # of the search's time, for beams that do not far outdo the passes
_BEAM_VARIABLE = 3e-4  # seconds that the first beam takes for each variable
BEAM_TAU = 12  # enough for their ranks
_RELAXED_BITS = 5, 9  # marginal MAP sums out small tables first, which leaves the easier search
_RELAXING_SHARE = 0.2  # for each of those. The rest goes to exact neighbourhoods
_POLISHING_TAU = 19  # of a width that takes milliseconds


@dataclass(frozen=True)
class MaxProduct:
    job: BestStateJob
    seconds: float

    @property
    def _iterations(self) -> int:
        return int(_MESSAGES_SHARE * self.seconds / (_MESSAGES_LINK * self.job.problem.core.links + 1e-9))

    def applies(self) -> bool:
        return is_large(self.job.problem.core, LARGE_SHARE * self.seconds) and self._iterations >= _LEAST_ITERATIONS

    def next_step(self) -> PlannedStage:
        return PlannedStage("max-product", _MESSAGES_SHARE * self.seconds, 0)

    def take_step(self, limits: Limits) -> float:
        with suppress(TooExpensive):
            method = TreeReweightedMaxProduct(max_iterations=self._iterations, tolerance=1e-6)
            self.job.keep(method.most_probable(self.job.problem, limits))
        return self.job.answer().gap


@dataclass(frozen=True)
class LocalSearch:
    """Beams where a train suits the graph, and then annealing. All that they find is fused into the best state."""

    job: BestStateJob
    seconds: float

    def applies(self) -> bool:
        self.job.answer()
        return not self.job.is_done

    def next_step(self) -> PlannedStage:
        return PlannedStage("local search", self.seconds, 0)

    def take_step(self, limits: Limits) -> float:
        problem, start = self.job.problem, self.job.answer()
        core = working_core(problem, limits)
        with_passes = not is_large(core, LARGE_SHARE * self.seconds) or core.has_zeros.any()
        fusion = Fusion(core, core.own_state(start.indices), limits, longest=ROUND_SHARE * self.seconds)
        try:
            with suppress(OutOfTime):
                _follow_beams(fusion, limits)
            proposals = wandering(fusion, limits) if with_passes else iter(())
            fusion.search(proposals if core.rules is None else past_helpers(core, limits))
        finally:
            self.job.keep(MostProbable.of(problem, fusion.state, start.upper_bound))
        return self.job.answer().gap


def _follow_beams(fusion: Fusion, limits: Limits) -> None:
    """They share the time with annealing, unless they beat the passes by more than any one table's range."""
    core = fusion.core
    allowed, shared = (limits.within(limits.remaining * share) for share in (LAST_SHARE, _BEAM_SHARE))
    if _BEAM_VARIABLE * len(core.variables) > allowed.remaining:
        return
    ladder = Ladder.of(core.shape, Graph.of(core.shape), BEAM_TAU, core.variables.tolist(), allowed)
    if ladder is None or not (plans := ladder.high()):
        return
    far_better = core.log_weight(fusion.state) + spans(core).max()
    for size in BEAMS:
        if plans[0].seconds > allowed.remaining:  # a cold train costs about what the lowest rank does
            return
        if (state := beamed(core, plans[-1], size, allowed)) is not None:
            fusion.keep(state)
            allowed = limits if core.log_weight(fusion.state) > far_better else shared


def best_state(problem: Problem, target: float, limits: Limits) -> MostProbable:
    job, seconds = BestStateJob(problem, target, limits), max(limits.remaining, 0)
    job.begin()
    if problem.core.links > _SMALL_LINKS:
        job.answer()
    possible = job.found is not None and job.found.log_weight > -math.inf
    compiling = _COMPILING * seconds if possible else math.inf
    with Stopwatch.own().compiling_at_most(compiling), suppress(OutOfTime, TooExpensive):
        drive(_turns(job, possible, limits), job.history)
    return job.answer()


def _turns(job: BestStateJob, possible: bool, limits: Limits) -> Iterator[Turn]:
    """Where an exact run is out of reach, wider passes mostly tighten the bound, and a search finds better states."""
    core, seconds = job.problem.core, max(limits.remaining, 0)
    if (messages := MaxProduct(job, seconds)).applies():
        yield Turn(messages, limits)
    if not job.is_done and not is_large(core, LARGE_SHARE * seconds):
        yield from _proving(job, limits)
    planning = _PLANNING_SLOT * len(core.shape.members)
    if not job.is_done and (not possible or planning < max(_SLOW_SHARE * limits.remaining, UNNOTICED)):
        first = limits.unhurried().within(max(limits.remaining, UNNOTICED))
        hopeless = search(core.shape, first, tau=FIRST_TAU).cost > OUT_OF_REACH * SECOND * seconds
        needed = FIRST_LINK * core.links / LARGE_SHARE / max(seconds, UNNOTICED)
        share = min(max(needed, _BOUNDING_SHARE), _SLOW_SHARE)
        if not hopeless or (is_large(core, LARGE_SHARE * seconds) and not possible):
            share = 1 - _BOUNDING_SHARE
        yield from TimeBudget(job, limits.within(share * limits.remaining)).turns(_BOUNDING_TAU)
    if (searching := LocalSearch(job, seconds)).applies():
        yield Turn(searching, limits)


def _proving(job: BestStateJob, limits: Limits) -> Iterator[Turn]:
    """A quick exact run; or else a short search, whose state lets a proof drop rows, and then each way to a proof."""
    seconds = max(limits.remaining, 0)
    yield from TimeBudget(job, limits).opening()
    if (scouting := LocalSearch(job, seconds)).applies():
        yield Turn(scouting, limits.within(_SCOUTING_SHARE * seconds))
    branching = BranchAndBound(job, own := limits.within(_PROVING_SHARE * limits.remaining))
    with suppress(OutOfTime):
        while branching.applies():
            yield Turn(branching, own)
    if (cutting := BranchAndCut(job, _PROVING_SHARE * limits.remaining)).applies():
        yield Turn(cutting, limits)


def marginal_best(
    problem: Problem, positions: list[int], least_log_z: Callable[[Problem, Limits], float], limits: Limits
) -> MostProbable:
    """`least_log_z` gives a lower bound within its limits."""
    seconds = max(limits.remaining, 0)
    exact = Exact(max_seconds=max(_BOUNDING_SHARE * seconds, UNNOTICED))
    if not is_large(problem.core, seconds):
        with suppress(TooExpensive, OutOfTime):
            first = limits.unhurried().within(exact.max_seconds or 0)
            return ranked_states.marginal_best(problem, positions, exact, first, None)

    def weigh(given: Problem) -> float:
        with suppress(TooExpensive):
            return exact.log_partition(given, limits)
        limits.check()
        return least_log_z(given, limits.within(TRIAL_SHARE * seconds))

    def best(relaxed: Problem) -> MostProbable:
        limits.check()
        whole = len(relaxed.cards) == found.chosen_count  # then it is the problem itself
        return best_state(
            relaxed, 0.0, limits.within(LAST_SHARE * limits.remaining if whole else _RELAXING_SHARE * seconds)
        )

    found = MarginalSearch(problem, positions, weigh)
    levels: tuple[int, ...] = _RELAXED_BITS
    found.start_at(FirstAnswer(TRIAL_SHARE * seconds).state(problem.core, limits.unhurried()))
    with suppress(OutOfTime):
        if found.sums_out_all(levels[-1], limits.within(TRIAL_SHARE * seconds)):
            levels = levels[-1:]
    with suppress(OutOfTime, TooExpensive):
        for bits in levels:
            if not found.optimal:
                found.relax(bits, best, limits)
        if not found.optimal:
            found.consider_likeliest(Truncated(2 * FIRST_TAU, passes=FEW_PASSES).infer(problem, limits))
        found.polish(itertools.count(), _POLISHING_TAU, limits)
    return found.answer()
