"""The probability that a sum reaches a threshold: its exact value, and variational Chernoff bounds."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np

from factoralg.algebra.features import AtLeast, with_features
from factoralg.algebra.model import Model
from factoralg.algebra.network import Network, reduce_runs, spread
from factoralg.algebra.scalars import to_floats
from factoralg.errors import InvalidInput, TooExpensive
from factoralg.execution.statistics import add_counts, eliminate
from factoralg.methods.choice import chosen, log_z_bounds, pinned
from factoralg.methods.exact import Exact
from factoralg.methods.records import Bounds, rounding_margin
from factoralg.methods.two_sided import share_bounds
from factoralg.planning.search import SECOND, Strategy
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits, format_bytes

MAX_SUMS = 1 << 16


def require_affordable(strategy: Strategy, length: int, method: Exact, limits: Limits, advice: str) -> None:
    """For an elimination that carries a vector of this length with every entry."""
    elimination = strategy.elimination
    allowed = math.inf if method.max_seconds is None else method.max_seconds
    peak = 40 * (length + 1) << elimination.width
    if peak > limits.memory or elimination.log_entries + math.log2(10 * length) > math.log2(allowed * SECOND + 1):
        raise TooExpensive(
            f"This needs width {elimination.width} and {format_bytes(peak)}. {advice}", elimination.width, peak
        )


def threshold_probability(model: Model, event: AtLeast, method: Exact, limits: Limits, tau: int | None = None) -> float:
    """Tracks the distribution of how far the sum falls short of its largest value, as far as the event allows."""
    advice = "fa.probability_bounds(model, event, tau=...) takes any weights and any width."
    scale = _denominator(event)
    if scale is None:
        raise InvalidInput(f"The exact probability of a threshold needs small integer weights. {advice}")
    model, [values] = with_features(model, [event.polynomial * scale], limits)
    core = model._core
    values, offsets = np.rint(core.gather(values)).astype(np.int64), core.shape.offsets
    tops = reduce_runs(np.maximum, values, offsets)
    shortfalls = spread(tops, offsets) - values
    step = int(np.gcd.reduce(shortfalls)) or 1
    shortfalls //= step
    threshold = (
        Fraction(event.threshold) if isinstance(event.threshold, int | Fraction) else to_floats(event.threshold).item()
    )
    allowed = (int(tops.sum()) - math.ceil(threshold * scale)) // step
    length = min(allowed, int(reduce_runs(np.maximum, shortfalls, offsets).sum())) + 1
    strategy = method.strategy(model, tau=tau)
    if length > MAX_SUMS:
        raise InvalidInput(f"The exact probability of a threshold needs small integer weights. {advice}")
    if tau is not None and strategy.elimination.width > tau:
        raise TooExpensive(f"The probability of a threshold is exact only, and needs tau={strategy.width}. {advice}")
    require_affordable(strategy, max(length, 1), method, limits, advice)
    replace(method, _strategy=strategy).runner(model, limits).beliefs(core.logs)  # raises if Z = 0
    if length < 1:
        return 0.0

    def vectors(factor: int) -> Array:
        own = shortfalls[offsets[factor] : offsets[factor + 1]]
        return (own[:, None] == np.arange(min(own.max() + 1, length))).astype(float)

    return min(
        1.0, float(eliminate(core, strategy.elimination.order, vectors, partial(add_counts, length=length)).sum())
    )


def _denominator(event: AtLeast) -> int | None:
    """What makes every weight a moderate whole number, if anything small does."""
    weights = [
        Fraction(w if isinstance(w, int | Fraction) else to_floats(w).item()) for w in event.polynomial.terms.values()
    ]
    scale = math.lcm(*(weight.denominator for weight in weights))
    return scale if scale <= MAX_SUMS and scale * sum(map(abs, weights)) < 2**50 else None


@dataclass(frozen=True)
class Chernoff:
    """P(f ≥ k) ≤ exp(-λk) Z(θ + λf) / Z(θ) at the best λ found, and the same for the opposite event.

    The log partition functions are exact, or bounded by truncation at `tau`, or bounded by the `inner` method.
    """

    tau: int | None = None
    _: KW_ONLY
    inner: Any = None

    def __post_init__(self) -> None:
        if self.tau is not None and self.inner is not None:
            raise InvalidInput("Pass Chernoff either tau= or inner=, not both.")
        chosen(self.tau, None, self.inner)

    def bounds(self, model: Model, limits: Limits) -> Bounds:
        return log_z_bounds(chosen(self.tau, None, self.inner), model, limits)

    def threshold_bounds(self, model: Model, event: AtLeast, limits: Limits) -> Bounds:
        model, [values] = with_features(model, [event.polynomial], limits)
        network, core, method = model._network, model._core, pinned(chosen(self.tau, None, self.inner), model)
        whole, threshold = log_z_bounds(method, model, limits), to_floats(event.threshold).item()
        slack = 1e-15 * (np.abs(values).sum() + abs(threshold))  # what rounding may have done to the sum
        scale = _denominator(event)
        below = threshold + slack if scale is None else (math.ceil(Fraction(threshold) * scale) - 1) / scale + slack
        own = core.gather(values)
        highest, lowest = (reduce_runs(end, own, core.shape.offsets) for end in (np.maximum, np.minimum))
        spread_of_sum = float(np.linalg.norm(highest - lowest))

        def chance(sign: int, limit: float, extreme: float) -> float:
            """An upper bound on P(sign · f ≥ sign · limit)."""
            if sign * (limit - extreme) > slack:
                return 0.0
            if spread_of_sum == 0:
                return 1.0

            def exponent(rate: float) -> float:
                tilted = model._with_network(Network(network.shape, network.logs + sign * rate * values))
                margin = rounding_margin(tilted._core) + rate * slack
                return log_z_bounds(method, tilted, limits).upper - sign * rate * limit + margin

            best = _least(exponent, 1 / spread_of_sum, whole.upper)
            return min(1.0, share_bounds(Bounds(-math.inf, best), whole).upper)

        upper = chance(1, threshold, highest.sum())
        # If the event is unlikely then the opposite one is not, and its bound would be 1.
        return Bounds(max(0.0, 1 - chance(-1, below, lowest.sum()) - 1e-16) if upper > 0.3 else 0.0, upper)


def _least(function: Callable[[float], float], start: float, at_zero: float) -> float:
    """About the least value of a roughly convex function of a positive number. Any value would be a valid bound."""
    value = cache(lambda power: function(start * 2.0**power))
    power = 0.0
    while power < 40 and value(power + 2) < value(power) - 1e-9:
        power += 2
    if power == 0 and min(value(0.0), value(-2.0)) >= at_zero:
        return at_zero
    for step in (1, 0.5, 0.25, 0.125, 0.0625):
        power = min((power, power - step, power + step), key=value)
    return value(power)
