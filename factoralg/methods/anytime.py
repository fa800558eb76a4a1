"""The method behind `seconds=`: raise τ until the answer is exact or the time is spent."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from factoralg.algebra.model import Model, lowered
from factoralg.engines.local.fusion import Fusion
from factoralg.engines.local.search import tamed
from factoralg.errors import TooExpensive
from factoralg.methods.exact import ranked_states
from factoralg.methods.exact.junction_tree import Exact
from factoralg.methods.glance import Glance
from factoralg.methods.truncated.marginal_map import MarginalSearch
from factoralg.methods.truncated.method import Truncated
from factoralg.methods.truncated.state_search import wandering
from factoralg.methods.truncated.tuning import TUNING
from factoralg.planning.search import SECOND, search
from factoralg.results import Bounds, Inference, MostProbable, Samples
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import clock, offer, until

Answer = TypeVar("Answer")
_FIRST_TAU = 4
# Annealing the tree seldom makes an exact run this many times cheaper.
_OUT_OF_REACH = 1000
# Of the time for a best state, the least that goes to the bound and to proofs, and the least that goes to the search.
_BOUNDING_SHARE = 0.25
# Nanoseconds of the first, narrow run for each link. If that is over this share of the time, and is long enough to be
# noticed, a glance comes first and takes its own share.
_FIRST_LINK, _FIRST_SHARE, _UNNOTICED, _GLANCING_SHARE = 3000, 0.3, 0.05, 0.1
# On more links than this, a best state starts from a glance. It has a use even then, so with an empty kernel cache the
# call begins no compilation after this multiple of its seconds.
_SMALL_LINKS, _COMPILING = 2000, 2
# Marginal MAP sums out small tables first, which leaves the easier search, and then larger ones.
_SUMMED_BITS: tuple[int, ...] = 5, 9
# Finding out whether the larger ones leave only the chosen variables may take this share. If they do, that one search
# gets all the rest but such a share again.
_SMALL_SHARE = 0.05
# Otherwise each gets this share. The rest goes to exact neighbourhoods, of a width that takes milliseconds.
_RELAXING_SHARE, _POLISHING_TAU = 0.2, 19
# However long it takes to prepare the model, no more than this share of the time is charged for it.
_PREPARING_SHARE = 0.75
# A wider run is believed unless it states this many times the error of a narrower one.
_TRUST = 3


@dataclass(frozen=True)
class Anytime:
    seconds: float
    spent: float = 0.0  # of the seconds that were allowed, those that went into preparing the model

    def after(self, spent: float) -> Anytime:
        spent = min(spent, self.seconds * _PREPARING_SHARE)
        return Anytime(self.seconds - spent, spent)

    def pinned(self, model: Model) -> Anytime:
        """Later calls find the model prepared."""
        return Anytime(self.seconds + self.spent)

    def shared(self, count: int) -> Anytime:
        return Anytime(self.seconds / count)

    def infer(self, model: Model, limits: Limits) -> Inference:
        return self.improved(model, limits, lambda method: method.infer(model, limits))

    def improved(self, model: Model, limits: Limits, ask: Callable[[Any], Any]) -> Any:
        return self._improve(model, limits, ask, lambda old, new: new if new.error <= _TRUST * old.error else old)

    def bounds(self, model: Model, limits: Limits) -> Bounds:
        return self._improve(model, limits, lambda method: method.bounds(model, limits), Bounds.__and__)

    def state_bounds(self, model: Model, limits: Limits) -> Bounds:
        return self._improve(model, limits, lambda method: method.state_bounds(model, limits), Bounds.__and__)

    def most_probable(self, model: Model, limits: Limits) -> MostProbable:
        def better(old: MostProbable, new: MostProbable) -> MostProbable:
            best = max(new, old, key=lambda found: (found.optimal, found.log_weight))
            return replace(best, upper_bound=max(min(old.upper_bound, new.upper_bound), best.log_weight))

        def ask(method: Any) -> MostProbable:
            return method.most_probable(model, limits)

        end, core = clock() + self.seconds, lowered(model).core
        quick_passes = _FIRST_LINK * core.links < SECOND * self.seconds * _FIRST_SHARE
        best: Any = ask(self._glance) if core.links > _SMALL_LINKS else None
        if best is None or best.log_weight == -math.inf:  # there is nothing to fall back on until a first run has ended
            best = self._improve(model, limits, ask, better, clock(), patient=True)
        offer(best)
        with until(end, _COMPILING * self.seconds), suppress(TooExpensive):
            # Where an exact run is out of reach, wider passes mostly tighten the bound; a search finds better states.
            if not best.optimal:
                moment = end - self.seconds / 2
                if quick_passes:
                    hopeless = search(core.shape, tau=_FIRST_TAU).cost > _OUT_OF_REACH * SECOND * self.seconds
                    share = _BOUNDING_SHARE if hopeless else 1 - _BOUNDING_SHARE
                    moment = min(end, clock() + self.seconds * share)
                best = self._improve(model, limits, ask, better, moment, best)
            if not best.optimal and clock() < end:
                indices = np.array([own.index(at) for own, at in zip(lowered(model).all_labels, best.state.values())])
                fusion = Fusion(tamed(core), core.own_state(indices), limits)
                try:
                    fusion.search(wandering(fusion, limits) if quick_passes or core.has_zeros.any() else iter(()))
                finally:
                    best = better(best, MostProbable.of(model, fusion.state, best.upper_bound))
        return best

    def marginal_best(self, model: Model, positions: list[int], limits: Limits) -> MostProbable:
        end = clock() + self.seconds
        with until(end - self.seconds * (1 - _BOUNDING_SHARE)), suppress(TooExpensive):
            return ranked_states.marginal_best(model, positions, Exact(max_seconds=self.seconds / 4), limits, None)

        def weigh(given: Model) -> float:
            with suppress(TooExpensive):
                return Exact(max_seconds=self.seconds / 4).log_partition(given, limits)
            return Anytime(self.seconds / 15).bounds(given, limits).lower

        def best(relaxed: Model) -> MostProbable:
            whole = len(relaxed.variables) == found.chosen_count  # then it is the problem itself
            seconds = max(self.seconds * _RELAXING_SHARE, whole * (end - clock() - self.seconds * _SMALL_SHARE))
            return Anytime(seconds).most_probable(relaxed, limits)

        found, levels = MarginalSearch(model, positions, weigh), _SUMMED_BITS
        with until(clock() + self.seconds * _SMALL_SHARE):
            levels = levels[-1:] if found.sums_out_all(levels[-1]) else levels
        found.relax(levels[0], best)
        with until(end), suppress(TooExpensive):
            for bits in levels[1:]:
                if not found.optimal:
                    found.relax(bits, best)
            if not found.optimal:
                found.consider_likeliest(Truncated(2 * _FIRST_TAU, passes=TUNING.few_passes).infer(model, limits))
            found.polish(itertools.count(), _POLISHING_TAU, limits)
        return found.answer()

    def sample(self, model: Model, count: int, rng: np.random.Generator, limits: Limits) -> Samples:
        # Choosing a run by its own weights would bias the estimate of Z, so the last one always wins.
        return self._improve(model, limits, lambda method: method.sample(model, count, rng, limits), lambda _, new: new)

    @property
    def _glance(self) -> Glance:
        return Glance(self.seconds * _GLANCING_SHARE)

    def _improve(
        self,
        model: Model,
        limits: Limits,
        ask: Callable[[Any], Answer],
        better: Callable[[Answer, Answer], Answer],
        end: float | None = None,
        best: Any = None,
        patient: bool = False,
    ) -> Answer:
        """Until there is a `best` answer to fall back on, the deadline does not apply."""
        end, core = clock() + self.seconds if end is None else end, lowered(model).core
        shape, tau, strategy = core.shape, _FIRST_TAU, None
        slow = _FIRST_LINK * core.links > SECOND * max(self.seconds * _FIRST_SHARE, _UNNOTICED)
        if best is None and slow and not patient:
            offer(best := ask(self._glance))
        with until(math.inf if best is None else end):
            strategy = search(shape, tau=tau)
            if strategy.width <= tau or strategy.cost < 0.02 * SECOND * self.seconds:
                with suppress(TooExpensive):
                    return ask(Exact(_strategy=strategy))
            first = ask(Truncated(tau, passes=TUNING.few_passes, _strategy=strategy, _hurried=True))
            offer(best := first if best is None else better(best, first))
        if strategy is None or clock() > end:
            return best
        spent, tried = 0.0, math.inf
        with until(end), suppress(TooExpensive):
            while not getattr(best, "optimal", False):
                began = clock()
                # Each step of τ about doubles the time. The last run gets as wide as the rest of the time allows.
                steps = math.log2(max(end - began, 1e-9) / spent) if spent else 9
                tau += 3 if steps > 7 else 2 if steps > 4.5 else max(1, int(steps - 0.3))
                strategy = min(strategy, search(shape, tau=tau), key=lambda option: option.cost)
                if strategy.cost < min(tried, SECOND * (end - clock())):
                    tried = strategy.cost
                    with suppress(TooExpensive):
                        return better(best, ask(Exact(max_seconds=max(end - clock(), 0), _strategy=strategy)))
                best = better(best, ask(Truncated(tau, _strategy=strategy)))
                offer(best)
                if strategy.width <= tau:
                    break
                spent = clock() - began
        return best
