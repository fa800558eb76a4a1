"""The method behind `seconds=`: each question keeps its best answer while the time goes to improving it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from factoralg.engines.local.fusion import Fusion
from factoralg.engines.local.search import spans
from factoralg.engines.population.annealing import ISLANDS
from factoralg.engines.population.witnesses import Witnesses
from factoralg.errors import TooExpensive
from factoralg.methods.answers import working_core
from factoralg.methods.anytime.contest import Contest
from factoralg.methods.anytime.glance import Glance
from factoralg.methods.anytime.rounds import Round, pooled
from factoralg.methods.exact import ranked_states
from factoralg.methods.exact.junction_tree import Exact
from factoralg.methods.sampling.population_annealing import PopulationAnnealing
from factoralg.methods.truncated.drawing import from_harvest
from factoralg.methods.truncated.ladder import train_plans
from factoralg.methods.truncated.marginal_map import MarginalSearch
from factoralg.methods.truncated.method import Truncated
from factoralg.methods.truncated.populations import Populations
from factoralg.methods.truncated.stages import Stages
from factoralg.methods.truncated.state_search import beamed, past_helpers, wandering
from factoralg.methods.truncated.tuning import TUNING, Tuning
from factoralg.network.core import Core
from factoralg.planning.search import SECOND, search
from factoralg.planning.truncated import MAX_PASSES
from factoralg.problem import Problem
from factoralg.results import Bounds, Inference, MostProbable, Samples
from factoralg.rewrites.protocol import Reach
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import OutOfTime, Stopwatch, clock

Answer = TypeVar("Answer")


def is_large(core: Core, seconds: float, tuning: Tuning = TUNING) -> bool:
    """Whether a plan and the narrowest run, parts of which cannot be interrupted, would take more than this."""
    return tuning.first_link * core.links > max(seconds, tuning.unnoticed)


class _Best(Generic[Answer]):
    """The best answer so far. A glance gives one where nothing else has, and at once if nothing else soon would."""

    def __init__(self, core: Core, ask: Callable[[Any, Limits], Answer], tuning: Tuning, limits: Limits) -> None:
        self._ask, self._limits = ask, limits
        self.found: Answer | None = None
        self._glance = Glance(max(limits.remaining, 0) * tuning.first_share)
        if is_large(core, limits.remaining * tuning.glance_beyond, tuning):
            self.keep(self.answer())

    def keep(self, found: Answer, better: Callable[[Answer, Answer], Answer] | None = None) -> Answer:
        self.found = found if better is None or self.found is None else better(self.found, found)
        self._limits.offer(self.found)
        return self.found

    def answer(self) -> Answer:
        return self._ask(self._glance, self._limits.unhurried()) if self.found is None else self.found


def _surer(old: Any, new: Any) -> Any:
    """A wider run is believed unless it states far more error than a narrower one."""
    return new if new.error <= 3 * old.error else old


@dataclass(frozen=True)
class Anytime:
    """The time is the least of `seconds` and what the limits have left."""

    seconds: float
    tuning: Tuning = TUNING

    def reach(self) -> Reach:
        return Reach(seconds=self.seconds, approximates=True)

    def infer(self, problem: Problem, limits: Limits) -> Inference:
        if problem.is_narrow:
            return Exact().infer(problem, limits.unhurried())
        limits, tuning = limits.within(self.seconds), self.tuning
        best = _Best(problem.core, lambda method, limits: method.infer(problem, limits), tuning, limits)
        made, widest = list[Stages](), list[Truncated]()

        def stages(limits: Limits) -> Stages:
            if not made:
                made.append(Stages(working_core(problem, limits), tuning, limits))
            return made[0]

        def error_after(records: list[Any]) -> float:
            if (found := made[0].answer_so_far()) is not None:
                annealed = PopulationAnnealing(max(made[0].populations.replicas, 2 * ISLANDS))
                best.keep(made[0].result(problem, annealed if found.source is None else widest[-1]))
            return max(sum(made[0].errors(records)), sum(made[0].errors()))

        def wider(method: Exact | Truncated, limits: Limits) -> float:
            began, allowance = clock(), method if isinstance(method, Exact) else method.allowance(problem, limits)
            if isinstance(allowance, Exact):
                best.keep(allowance.infer(problem, limits))
                return 0.0
            widest.append(method)  # type: ignore[arg-type]
            error = error_after(records := stages(limits).passes_of(allowance))
            if not made[0].settled and made[0].populations.replicas:  # the check keeps pace with what it checks
                made[0].population(SECOND * (clock() - began) * tuning.round_share, limits)
                error = error_after(records)
            return error

        def anneal(work: float, limits: Limits) -> float:
            return error_after(stages(limits).population(work, limits)) if stages(limits).populations.fit else math.inf

        Contest(problem.core, tuning, limits).run(wider, anneal)
        return best.answer()

    def improved(self, problem: Problem, limits: Limits, ask: Callable[[Any, Limits], Any]) -> Any:
        limits, rounds, rng = limits.within(self.seconds), list[Any](), np.random.default_rng(0)
        best, runs = _Best(problem.core, ask, self.tuning, limits), [1]

        def wider(method: Exact | Truncated, limits: Limits) -> float:
            found = ask(method, limits)
            best.keep(found, _surer)
            return float(found.error)

        def anneal(work: float, limits: Limits) -> float:
            with suppress(TooExpensive):
                method = Round(work / runs[0], self.tuning, rng)
                rounds.append((work, ask(method, limits)))
                runs[0] = max(len(method.runs), 1)
                found = pooled(rounds)
                best.keep(found, lambda old, new: new if new.error < old.error or old is rounds[0][1] else old)
                return float(found.error)
            return math.inf

        Contest(problem.core, self.tuning, limits).run(wider, anneal)
        return best.answer()

    def sample(self, problem: Problem, count: int, rng: np.random.Generator, limits: Limits) -> Samples:
        limits, made = limits.within(self.seconds), list[Populations]()
        best = _Best(
            problem.core, lambda method, limits: method.sample(problem, count, rng, limits), self.tuning, limits
        )

        def judged(draws: Samples) -> float:
            # Choosing among like runs by their own weights would bias the estimate of Z, so the last of those wins.
            best.keep(draws, lambda old, new: new if 2 * new.effective_size >= old.effective_size else old)
            excess = count / max(draws.effective_size, 1e-9) - 1
            return math.sqrt(excess) if excess > 1 - self.tuning.even_worth else 0.0

        def anneal(work: float, limits: Limits) -> float:
            core = working_core(problem, limits)
            if not made:
                made.append(Populations(Witnesses(core, limits), self.tuning, limits, rng))
            if not made[0].fit or not made[0].affords(work, count):
                return math.inf
            return judged(from_harvest(problem, core, made[0].round(work, limits, kept=count), count, rng))

        Contest(problem.core, self.tuning, limits).run(
            lambda method, limits: judged(method.sample(problem, count, rng, limits)), anneal
        )
        return best.answer()

    def bounds(self, problem: Problem, limits: Limits) -> Bounds:
        return self._tightest(problem, lambda method, limits: method.bounds(problem, limits), limits)

    def state_bounds(self, problem: Problem, limits: Limits) -> Bounds:
        if problem.is_narrow:
            return Exact().state_bounds(problem, limits.unhurried())
        return self._tightest(problem, lambda method, limits: method.state_bounds(problem, limits), limits)

    def _tightest(self, problem: Problem, ask: Callable[[Any, Limits], Bounds], limits: Limits) -> Bounds:
        limits = limits.within(self.seconds)
        best = _Best(problem.core, ask, self.tuning, limits)

        def wider(method: Exact | Truncated, limits: Limits) -> float:
            best.keep(ask(method, limits), Bounds.__and__)
            return 1.0

        Contest(problem.core, self.tuning, limits).run(wider)
        return best.answer()

    def most_probable(self, problem: Problem, limits: Limits) -> MostProbable:
        limits, tuning, core = limits.within(self.seconds), self.tuning, problem.core
        seconds = max(limits.remaining, 0)
        best = _Best(core, lambda method, limits: method.most_probable(problem, limits), tuning, limits)
        if core.links > tuning.small_links:
            best.keep(best.answer())

        def wider(method: Exact | Truncated, limits: Limits) -> float:
            if isinstance(method, Truncated):  # a run that is not whole leaves the beams to the search
                method = replace(method, passes=min(method.passes, MAX_PASSES - 1))
            return float(not best.keep(method.most_probable(problem, limits), MostProbable.joined).optimal)

        possible = best.found is not None and best.found.log_weight > -math.inf
        compiling = tuning.compiling * seconds if possible else math.inf
        with Stopwatch.own().compiling_at_most(compiling), suppress(OutOfTime, TooExpensive):
            # Where an exact run is out of reach, wider passes mostly tighten the bound; a search finds better states.
            quick = not is_large(core, seconds * tuning.glance_beyond, tuning)
            planning = tuning.planning_slot * len(core.shape.members)
            if not possible or planning < max(seconds * tuning.slow_share, tuning.unnoticed):
                first = limits.unhurried().within(max(seconds, tuning.unnoticed))
                hopeless = search(core.shape, first, tau=tuning.first_tau).cost > tuning.out_of_reach * SECOND * seconds
                needed = tuning.first_link * core.links / tuning.glance_beyond / max(seconds, tuning.unnoticed)
                share = min(max(needed, tuning.bounding_share), tuning.slow_share)
                share = share if hopeless and (quick or possible) else 1 - tuning.bounding_share
                Contest(core, tuning, limits.within(seconds * share), tuning.bounding_tau).run(wider)
            if not best.keep(best.answer()).optimal:
                self._search(problem, best, quick or bool(core.has_zeros.any()), limits)
        return best.answer()

    def _search(self, problem: Problem, best: _Best[MostProbable], with_passes: bool, limits: Limits) -> None:
        """Beams where a train suits the graph, and then annealing. All that they find is fused into the best state."""
        core, start, tuning = working_core(problem, limits), best.answer(), self.tuning
        fusion = Fusion(core, core.own_state(start.indices), limits, longest=self.seconds * tuning.round_share)
        try:
            with suppress(OutOfTime):
                self._beams(fusion, limits)
            proposals = wandering(fusion, tuning, limits) if with_passes else iter(())
            fusion.search(proposals if core.rules is None else past_helpers(core, limits))
        finally:
            best.keep(MostProbable.of(problem, fusion.state, start.upper_bound), MostProbable.joined)

    def _beams(self, fusion: Fusion, limits: Limits) -> None:
        """They share the time with annealing, unless they beat the passes by more than any one table's range."""
        core, tuning = fusion.core, self.tuning
        allowed, shared = (limits.within(limits.remaining * share) for share in (tuning.last_share, tuning.beam_share))
        if tuning.beam_variable * len(core.variables) > allowed.remaining:
            return
        plans = train_plans(core, tuning.beam_tau, core.variables, tuning, allowed, forced=False)  # type: ignore[arg-type]
        if not plans:
            return
        far_better = core.log_weight(fusion.state) + spans(core).max()
        for size in tuning.beams:
            if plans[0].seconds > allowed.remaining:  # a cold train costs about what the lowest rank does
                return
            if (state := beamed(core, plans[-1], size, allowed)) is not None:
                fusion.keep(state)
                allowed = limits if core.log_weight(fusion.state) > far_better else shared

    def marginal_best(self, problem: Problem, positions: list[int], limits: Limits) -> MostProbable:
        limits, tuning = limits.within(self.seconds), self.tuning
        seconds = max(limits.remaining, 0)
        exact = Exact(max_seconds=max(seconds * tuning.bounding_share, tuning.unnoticed))
        if not is_large(problem.core, seconds, tuning):
            with suppress(TooExpensive, OutOfTime):
                first = limits.unhurried().within(exact.max_seconds or 0)
                return ranked_states.marginal_best(problem, positions, exact, first, None)

        def weigh(given: Problem) -> float:
            with suppress(TooExpensive):
                return exact.log_partition(given, limits)
            limits.check()
            return replace(self, seconds=seconds * tuning.trial_share).bounds(given, limits).lower

        def best(relaxed: Problem) -> MostProbable:
            limits.check()
            whole = len(relaxed.cards) == found.chosen_count  # then it is the problem itself
            allowed = limits.remaining * tuning.last_share if whole else seconds * tuning.relaxing_share
            return replace(self, seconds=allowed).most_probable(relaxed, limits)

        found, levels = MarginalSearch(problem, positions, weigh), tuning.relaxed_bits
        found.start_at(Glance(seconds * tuning.trial_share).state(problem.core, limits.unhurried()))
        with suppress(OutOfTime):
            if found.sums_out_all(levels[-1], limits.within(seconds * tuning.trial_share)):
                levels = levels[-1:]
        with suppress(OutOfTime, TooExpensive):
            for relax in (partial(found.relax, bits, best) for bits in levels):
                if not found.optimal:
                    relax(limits)
            if not found.optimal:
                found.consider_likeliest(
                    Truncated(2 * tuning.first_tau, passes=tuning.few_passes).infer(problem, limits)
                )
            found.polish(itertools.count(), tuning.polishing_tau, limits)
        return found.answer()
