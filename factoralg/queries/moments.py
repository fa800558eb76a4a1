"""Expectations, variances, entropy and divergences."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from factoralg.algebra.features import with_features
from factoralg.algebra.model import Model, lowered, require_model, with_logs, with_scopes
from factoralg.algebra.polynomial import Polynomial
from factoralg.errors import ImpossibleEvidence, InvalidInput, require_choice
from factoralg.methods.exact.enumeration import log_table
from factoralg.methods.exact.sums import exact_covariance
from factoralg.network.runs import expected, log_sum
from factoralg.network.shape import Shape
from factoralg.queries.inference import entry_marginals, log_z_of
from factoralg.queries.options import Options, Question
from factoralg.results import ESTIMATE, EXACT, Inference, labelled
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits


def _judged(value: float, *kinds: str) -> float:
    return labelled(value, EXACT if all(kind == EXACT for kind in kinds) else ESTIMATE)


def expectation(model: Model, polynomial: Polynomial, **options: Unpack[Options]) -> float:
    """The mean of a polynomial in the model's variables."""
    question = Question.of(model, **options)
    model, [values] = with_features(question.model, [polynomial], question.limits)
    result = question.infer(model)
    return _judged(float(entry_marginals(result) @ values), result.kind)


def variance(model: Model, polynomial: Polynomial, **options: Unpack[Options]) -> float:
    """The variance of a polynomial in the model's variables."""
    found = covariance(model, polynomial, polynomial, **options)
    return labelled(max(found, 0.0), getattr(found, "kind", EXACT))


def covariance(model: Model, first: Polynomial, second: Polynomial, **options: Unpack[Options]) -> float:
    """The covariance of two polynomials. An approximate method gives the slope of one's mean as the other is tilted."""
    question = Question.of(model, **options).in_parts(2)
    model, (f, g) = with_features(question.model, [first, second], question.limits)
    if question.exact:
        method, tau = question.exact
        method = method.pinned(model, tau)
        if tau is None or method.strategy(model).width <= tau:
            return exact_covariance(model, f, g, method, question.limits)
    network, step = lowered(model).network, 0.2 / max(float(np.linalg.norm(lowered(model).core.gather(g)[:-1])), 1e-100)
    tilted = (with_logs(model, network.logs + tilt * g) for tilt in (step, -step))
    above, below = (entry_marginals(question.infer(one)) @ f for one in tilted)
    return labelled((above - below) / (2 * step), ESTIMATE)


def _entropy(result: Inference, model: Model) -> float:
    entry_marginals(result)
    if result.log_z is None or result.factor_marginals is None:
        raise InvalidInput(f"{type(result.method).__name__} gives no log Z.")
    return result.log_z - expected(result.factor_marginals.beliefs, lowered(model).core.logs)


def entropy(model: Model, **options: Unpack[Options]) -> float:
    """In nats."""
    question = Question.of(model, **options)
    result = question.infer()
    return _judged(max(_entropy(result, question.model), 0.0), result.kind)


def _matched(model: Model, other: Model) -> Array:
    """The position in `model` of each of the other's variables."""
    if dict(model.states) != dict(require_model(other).states):
        raise InvalidInput("The two models must have the same variables, with the same states in the same order.")
    return np.array(lowered(model).positions(other.variables), np.int64)


def kl_divergence(model: Model, other: Model, **options: Unpack[Options]) -> float:
    """Σ p log(p / q) in nats, where p is the first model. `evidence=` applies to both."""
    question = Question.of(model, **options).in_parts(2)
    lowered(require_model(other)).require_fit(question.limits)
    positions, other = _matched(model, other), other.condition(options.get("evidence"))
    shape = lowered(other).network.shape.with_unaries_first()
    logs = np.append(lowered(other).state_logs, lowered(other).network.logs)
    extended = with_scopes(question.model, Shape(lowered(model).cards, shape.starts, positions[shape.members]))
    result, other_log_z = question.infer(extended), log_z_of(question, other)
    own_entropy = _entropy(result, extended)
    if other_log_z is None or other_log_z == -math.inf:
        raise ImpossibleEvidence
    cross_entropy = other_log_z - expected(entry_marginals(result)[len(lowered(question.model).network.logs) :], logs)
    return _judged(max(cross_entropy - own_entropy, 0.0), result.kind, getattr(other_log_z, "kind", EXACT))


def _relative(p: Array, q: Array) -> Array:
    return np.where(p > 0, p * np.log(p / q), 0)


# Each is q · f(p / q), written so that it holds where q is 0.
DIVERGENCES: dict[str, Callable[[Array, Array], Array]] = {
    "kl": _relative,
    "total-variation": lambda p, q: abs(p - q) / 2,
    "squared-hellinger": lambda p, q: (np.sqrt(p) - np.sqrt(q)) ** 2 / 2,
    "chi-squared": lambda p, q: (p - q) ** 2 / q,
    "jensen-shannon": lambda p, q: (_relative(p, (p + q) / 2) + _relative(q, (p + q) / 2)) / 2,
}


def f_divergence(model: Model, other: Model, f: str | Callable[[Array], Any]) -> float:
    """Σ q f(p / q), by enumeration.

    `f` is "kl", "total-variation", "squared-hellinger", "chi-squared", "jensen-shannon", or a function of an array.
    """
    _matched(require_model(model), other)
    tables = (log_table(one, list(model.variables), Limits.of())[0].ravel() for one in (model, other))
    p, q = (np.exp(table - log_sum(table)) for table in tables)
    p, q = p[p + q > 0], q[p + q > 0]
    if not callable(f):
        require_choice("divergence", f, DIVERGENCES)
    elif not q.all():
        raise InvalidInput("The second model forbids a state that the first allows, so f(p / q) is undefined there.")
    with np.errstate(divide="ignore", invalid="ignore"):
        total = float(np.sum(q * f(p / q) if callable(f) else DIVERGENCES[f](p, q)))
    if math.isnan(total):
        raise InvalidInput("f gave NaN. It must be defined at 0 if the first model has zeros.")
    return total
