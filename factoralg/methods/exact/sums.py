"""Exact distributions and moments of a sum of terms."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from factoralg.algebra.features import with_features
from factoralg.algebra.model import Model, lowered
from factoralg.algebra.rules.definitions import MAX_SUMS, AtLeast, denominator, fraction
from factoralg.engines.contraction.statistics import add_counts, add_moments, mean_vector
from factoralg.errors import InvalidInput, TooExpensive
from factoralg.methods.exact.junction_tree import Exact
from factoralg.network.rounding import rounding_doubt
from factoralg.network.runs import reduce_runs, spread
from factoralg.planning.budget import MAX_SECONDS
from factoralg.planning.plan import format_seconds
from factoralg.planning.search import SECOND, Strategy
from factoralg.results import Number, labelled, rounded_kind
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits, format_bytes

# Nanoseconds for each number in the vectors of the cliques' entries.
_VECTOR_COST = 10


def for_vectors(method: Exact, length: int) -> Exact:
    """For planning an elimination with such a vector in every entry, which is out of reach that much sooner."""
    return replace(method, max_seconds=(method.max_seconds or MAX_SECONDS) / (_VECTOR_COST * max(length, 1)))


def require_affordable(strategy: Strategy, length: int, method: Exact, limits: Limits, advice: str) -> None:
    """For an elimination that carries a vector of this length with every entry."""
    elimination = strategy.elimination
    allowed = math.inf if method.max_seconds is None else method.max_seconds
    peak = 40 * (length + 1) << elimination.width
    seconds = 2.0 ** min(elimination.log_entries, 900) * _VECTOR_COST * length / SECOND
    if peak > limits.memory or seconds > allowed:
        needs = format_bytes(peak) if peak > limits.memory else f"about {format_seconds(seconds)}"
        raise TooExpensive(f"This needs width {elimination.width} and {needs}. {advice}", elimination.width, peak)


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
    allowed = (int(tops.sum()) - math.ceil(fraction(event.threshold) * scale)) // step
    length = min(allowed, int(reduce_runs(np.maximum, shortfalls, offsets).sum())) + 1
    strategy = for_vectors(method, length).strategy(model, limits, tau=tau)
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


def exact_covariance(model: Model, first: Array, second: Array, method: Exact, limits: Limits) -> Number:
    """Of two sums, given by their values at the model's entries."""
    method, core = method.pinned(model, limits), lowered(model).core
    strategy, offsets = method.strategy(model, limits), core.shape.offsets
    require_affordable(strategy, 3, method, limits, "Pass tau= for an approximation.")
    log_z, beliefs = method.runner(model, limits).beliefs(core.logs)
    # Centring each table keeps the sums small, so the variance is no difference of large numbers.
    f, g = (v - spread(reduce_runs(np.add, v * beliefs, offsets), offsets) for v in map(core.gather, (first, second)))
    rows = np.stack([f, g, f * g], axis=1)
    means = mean_vector(core, strategy.elimination, lambda k: rows[offsets[k] : offsets[k + 1]], add_moments, limits)
    kind, doubt = rounded_kind(rounding_doubt(lowered(model).network, core, beliefs, log_z))
    return labelled(means[2] - means[0] * means[1], kind, doubt * float(np.abs(f).sum() * np.abs(g).sum()))
