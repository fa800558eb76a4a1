"""The method behind `seconds=`: raise τ until the answer is exact or the time is spent."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from factoralg.algebra.model import Model, lowered
from factoralg.engines.local.fusion import Fusion
from factoralg.engines.local.search import tamed
from factoralg.errors import TooExpensive, require_range
from factoralg.methods.exact import ranked_states
from factoralg.methods.exact.junction_tree import Exact
from factoralg.methods.truncated.marginal_map import MarginalSearch
from factoralg.methods.truncated.method import Truncated
from factoralg.methods.truncated.tuning import TUNING
from factoralg.planning.search import SECOND, search
from factoralg.results import Bounds, Inference, MostProbable, Samples
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import offer, until

Answer = TypeVar("Answer")
_FIRST_TAU = 4
# Annealing the tree seldom makes an exact run this many times cheaper.
_OUT_OF_REACH = 1000
# Of the time for a best state, what goes to the bound and to proofs.
_BOUNDING_SHARE = 0.25
# Nanoseconds for each link that a search for states needs before it can gain anything.
_SEARCH_LINK = 1000
# Marginal MAP sums out small tables first, which leaves the easier search, and then larger ones.
_SUMMED_BITS = 5, 9
# Each of those gets this share of the time. The rest goes to exact neighbourhoods, of a width that takes milliseconds.
_RELAXING_SHARE, _POLISHING_TAU = 0.2, 19
# A wider run is believed unless it states this many times the error of a narrower one.
_TRUST = 3


@dataclass(frozen=True)
class Anytime:
    seconds: float

    def __post_init__(self) -> None:
        require_range("seconds", self.seconds, 1e-9)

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

        end, core = time.monotonic() + self.seconds, lowered(model).core
        if core.links * _SEARCH_LINK > SECOND * self.seconds:
            return self._improve(model, limits, ask, better)
        # Where an exact run is out of reach, wider passes mostly tighten the bound, and a search finds better states.
        hopeless = search(core.shape, tau=_FIRST_TAU).cost > _OUT_OF_REACH * SECOND * self.seconds
        best = Anytime(self.seconds * (_BOUNDING_SHARE if hopeless else 1))._improve(model, limits, ask, better)
        if best.optimal or time.monotonic() > end:
            return best
        source = lowered(model)
        indices = np.array([source.labels_at(i).index(label) for i, label in enumerate(best.state.values())])
        fusion = Fusion(tamed(core), core.own_state(indices), limits)
        with until(end), suppress(TooExpensive):
            fusion.search()
        return better(best, MostProbable.of(model, fusion.state, best.upper_bound))

    def marginal_best(self, model: Model, positions: list[int], limits: Limits) -> MostProbable:
        end = time.monotonic() + self.seconds
        with until(end - self.seconds * (1 - _BOUNDING_SHARE)), suppress(TooExpensive):
            return ranked_states.marginal_best(model, positions, Exact(max_seconds=self.seconds / 4), limits, None)

        def weigh(given: Model) -> float:
            with suppress(TooExpensive):
                return Exact(max_seconds=self.seconds / 4).log_partition(given, limits)
            return Anytime(self.seconds / 15).bounds(given, limits).lower

        found, share = MarginalSearch(model, positions, weigh), Anytime(self.seconds * _RELAXING_SHARE)
        found.relax(_SUMMED_BITS[0], partial(share.most_probable, limits=limits))
        with until(end), suppress(TooExpensive):
            for bits in _SUMMED_BITS[1:]:
                if not found.optimal:
                    found.relax(bits, partial(share.most_probable, limits=limits))
            if not found.optimal:
                found.consider_likeliest(Truncated(2 * _FIRST_TAU, passes=TUNING.few_passes).infer(model, limits))
            found.polish(itertools.count(), _POLISHING_TAU, limits)
        return found.answer()

    def sample(self, model: Model, count: int, rng: np.random.Generator, limits: Limits) -> Samples:
        # Choosing a run by its own weights would bias the estimate of Z, so the last one always wins.
        return self._improve(model, limits, lambda method: method.sample(model, count, rng, limits), lambda _, new: new)

    def _improve(
        self, model: Model, limits: Limits, ask: Callable[[Any], Answer], better: Callable[[Answer, Answer], Answer]
    ) -> Answer:
        end, shape = time.monotonic() + self.seconds, lowered(model).core.shape
        tau, strategy = _FIRST_TAU, search(shape, tau=_FIRST_TAU)
        if strategy.width <= tau or strategy.cost < 0.02 * SECOND * self.seconds:
            with suppress(TooExpensive):
                return ask(Exact(_strategy=strategy))
        best = ask(Truncated(tau, passes=TUNING.few_passes, _strategy=strategy, _hurried=True))
        offer(best)
        spent, tried = 0.0, math.inf
        with until(end), suppress(TooExpensive):
            while not getattr(best, "optimal", False):
                began = time.monotonic()
                # Each step of τ about doubles the time. The last run gets as wide as the rest of the time allows.
                steps = math.log2(max(end - began, 1e-9) / spent) if spent else 9
                tau += 3 if steps > 7 else 2 if steps > 4.5 else max(1, int(steps - 0.3))
                strategy = min(strategy, search(shape, tau=tau), key=lambda option: option.cost)
                if strategy.cost < min(tried, SECOND * (end - time.monotonic())):
                    tried = strategy.cost
                    with suppress(TooExpensive):
                        return better(best, ask(Exact(max_seconds=max(end - time.monotonic(), 0), _strategy=strategy)))
                best = better(best, ask(Truncated(tau, _strategy=strategy)))
                offer(best)
                if strategy.width <= tau:
                    break
                spent = time.monotonic() - began
        return best
