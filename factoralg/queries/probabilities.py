"""Probabilities of events, and bounds that hold."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import partial
from typing import Any, Unpack

import numpy as np

from factoralg.algebra.evidence import Evidence, OneOf
from factoralg.algebra.model import Model, lowered, with_findings
from factoralg.algebra.rules.definitions import AtLeast
from factoralg.errors import ImpossibleEvidence, InvalidInput, TooExpensive
from factoralg.methods.anytime.method import Anytime, is_large
from factoralg.methods.exact.junction_tree import Exact
from factoralg.methods.exact.sums import threshold_probability
from factoralg.methods.protocol import log_z_bounds
from factoralg.methods.truncated.two_sided import share_bounds
from factoralg.methods.variational.chernoff import Chernoff
from factoralg.network.rounding import rounding_margin
from factoralg.network.shape import Name
from factoralg.queries.inference import log_z_of
from factoralg.queries.options import Options, Question, with_options
from factoralg.results import Bounds, ExactNumber, Marginals, Number, judged
from factoralg.runtime.progress import OutOfTime
from factoralg.text import BriefDict

Event = Evidence | AtLeast
# The most runs that the search for a Chernoff bound usually takes.
_CHERNOFF_RUNS = 30
# With seconds=, a threshold is counted exactly up to this width, beyond which NumPy would overrun the time.
_TIMED_TAU = 12


@with_options
def probability(model: Model, event: Event, **options: Unpack[Options]) -> Number:
    """The probability of evidence, or of `AtLeast` with small integer weights. For a Likelihood, its mean.

    Examples:
        >>> import factoralg as fa
        >>> model = fa.Model([fa.Factor(("a", "b"), [[1, 2], [3, 4]])])
        >>> round(fa.probability(model, {"a": 1}), 3)
        0.7
    """
    question = Question.of(model, **options)
    if isinstance(event, AtLeast):
        if question.exact is None:
            raise InvalidInput("The probability of a threshold is exact only. Use fa.probability_bounds.")
        method, tau = question.exact
        return ExactNumber(threshold_probability(question.expanded().model, event, method, question.limits, tau))
    return question.answer(partial(_share, within=_within(question.model, event), most=_ceiling(model, event)))


def _share(question: Question, within: Model, most: float) -> Number:
    whole, part = log_z_of(question, question.model), log_z_of(question, within)
    if whole is None or part is None:
        raise InvalidInput(f"{type(question.method).__name__} gives no log Z, which this probability needs.")
    if whole == -math.inf:
        raise ImpossibleEvidence
    slack = min(part.error + whole.error, 1e300)
    lowest, value, highest = (math.exp(min(part - whole + shift, 709)) for shift in (-slack, 0, slack))
    exact = not hasattr(whole, "kind") and not hasattr(part, "kind")
    return judged(value, max(highest - value, value - lowest), 0.0, most, exact=exact)


def _within(model: Model, event: Evidence) -> Model:
    if event is None:
        raise InvalidInput("An event is a mapping from variables to states, or fa.AtLeast(...), not None.")
    return model.condition(event)


def _findings_of(model: Model, event: Evidence) -> dict[int, Any]:
    return lowered(with_findings(model, {}).condition(event)).findings


def _ceiling(model: Model, event: Evidence) -> float:
    """1, unless a likelihood has larger weights."""
    return float(math.prod(max(weights) for weights in _findings_of(model, event).values()))


def _bounds_of(question: Question, model: Model) -> Bounds:
    try:
        return log_z_bounds(question.method, question.about(model).expanded().model, question.limits)
    except ImpossibleEvidence:
        return Bounds(-math.inf, -math.inf)


@with_options
def log_partition_bounds(model: Model, **options: Unpack[Options]) -> Bounds:
    """A lower and an upper bound on log Z. Where inference is exact, only a margin for rounding lies between them.

    Examples:
        >>> import factoralg as fa
        >>> grid = fa.families.biased_ising(3)
        >>> lower, upper = fa.log_partition_bounds(grid, tau=3)
        >>> lower < fa.log_partition(grid) < upper
        True
    """
    question = Question.of(model, **options)
    return _bounds_of(question, question.model)


@with_options
def probability_bounds(model: Model, event: Event, **options: Unpack[Options]) -> Bounds:
    """Bounds on `probability(model, event)`. A threshold may have any weights.

    Examples:
        >>> import factoralg as fa
        >>> grid = fa.families.biased_ising(3)
        >>> lower, upper = fa.probability_bounds(grid, {0: 1}, tau=3)
        >>> lower < fa.probability(grid, {0: 1}) < upper
        True
    """
    question = Question.of(model, **options)
    if isinstance(event, AtLeast):
        return _threshold_bounds(question.expanded(), event)
    model = question.model
    within, ceiling, rest = _within(model, event), _ceiling(model, event), None
    if (whole := _bounds_of(question.one_of(3), model)).upper == -math.inf:
        raise ImpossibleEvidence
    # The opposite of an event about one variable is evidence too, and bounds a likely event far better.
    findings = _findings_of(model, event)
    if len(findings) == 1:
        [(i, weights)] = findings.items()
        if set(weights) <= {0, 1}:
            others = OneOf(*(label for label, weight in zip(lowered(model).labels_at(i), weights) if not weight))
            rest = _bounds_of(question.one_of(2), model.condition({model.variables[i]: others}))
    return share_bounds(_bounds_of(question, within), whole, rest) & Bounds(0.0, ceiling)


def _threshold_bounds(question: Question, event: AtLeast) -> Bounds:
    model, method = question.model, question.method
    exact, seconds = question.exact, question.limits.remaining
    if seconds < math.inf:
        exact = None if is_large(lowered(model).core, seconds) else (Exact(max_seconds=max(seconds, 0)), _TIMED_TAU)
        method = Anytime(max(seconds, 0) / _CHERNOFF_RUNS)
    if exact is not None:
        with suppress(InvalidInput, TooExpensive, OutOfTime):
            value = threshold_probability(model, event, exact[0], question.one_of(2).limits, exact[1])
            margin = math.exp(min(4 * rounding_margin(lowered(model).core), 700))
            return Bounds(value / margin, min(1.0, (value + 1e-300) * margin))
    bounder: Any = method if hasattr(method, "threshold_bounds") else Chernoff(inner=method)
    return bounder.threshold_bounds(model, event, question.limits)


@with_options
def marginal_bounds(model: Model, **options: Unpack[Options]) -> dict[Name, Bounds]:
    """By name, arrays of lower and upper bounds on the probability of each state. With `tau=`, two passes a state.

    Examples:
        >>> import factoralg as fa
        >>> model = fa.Model([fa.Factor(("a", "b"), [[1, 2], [3, 4]])])
        >>> fa.marginal_bounds(model)["a"].lower.round(3)
        array([0.3, 0.7])
    """
    question = Question.of(model, **options).expanded()
    found, core = question.ask("state_bounds"), lowered(question.model).core
    lower, upper = (Marginals(question.model, core.state_marginals(np.minimum(side, 1.0)), False) for side in found)
    return BriefDict((name, Bounds(lower[name], upper[name])) for name in model.variables)
