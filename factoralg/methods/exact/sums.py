"""Exact distributions and moments of a sum of terms."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from factoralg.algebra.features import AtLeast, with_features
from factoralg.algebra.model import Model, lowered
from factoralg.algebra.scalars import to_floats
from factoralg.engines.contraction.statistics import add_counts, add_moments, mean_vector
from factoralg.errors import InvalidInput, TooExpensive
from factoralg.methods.exact.junction_tree import Exact
from factoralg.network.rounding import rounding_doubt
from factoralg.network.runs import reduce_runs, spread
from factoralg.planning.search import SECOND, Strategy
from factoralg.results import Number, labelled, rounded_kind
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
    scale = denominator(event)
    if scale is None:
        raise InvalidInput(f"The exact probability of a threshold needs small integer weights. {advice}")
    model, [values] = with_features(model, [event.polynomial * scale], limits)
    core = lowered(model).core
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
    strategy = method.strategy(model, limits, tau=tau)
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
        1.0, float(mean_vector(core, strategy.elimination, vectors, partial(add_counts, length=length), limits).sum())
    )


def denominator(event: AtLeast) -> int | None:
    """What makes every weight a moderate whole number, if anything small does."""
    weights = [
        Fraction(w if isinstance(w, int | Fraction) else to_floats(w).item()) for w in event.polynomial.terms.values()
    ]
    scale = math.lcm(*(weight.denominator for weight in weights))
    return scale if scale <= MAX_SUMS and scale * sum(map(abs, weights)) < 2**50 else None


def exact_covariance(model: Model, first: Array, second: Array, method: Exact, limits: Limits) -> Number:
    """Of two sums, given by their values at the model's entries."""
    method, core = method.pinned(model, limits), lowered(model).core
    strategy, offsets = method.strategy(model, limits), core.shape.offsets
    require_affordable(strategy, 3, method, limits, "Pass tau= for an approximation.")
    beliefs = method.runner(model, limits).beliefs(core.logs)[1]
    # Centring each table keeps the sums small, so the variance is no difference of large numbers.
    f, g = (v - spread(reduce_runs(np.add, v * beliefs, offsets), offsets) for v in map(core.gather, (first, second)))
    rows = np.stack([f, g, f * g], axis=1)
    means = mean_vector(core, strategy.elimination, lambda k: rows[offsets[k] : offsets[k + 1]], add_moments, limits)
    kind, doubt = rounded_kind(rounding_doubt(lowered(model).network, core, beliefs))
    return labelled(means[2] - means[0] * means[1], kind, doubt * float(np.abs(f).sum() * np.abs(g).sum()))
