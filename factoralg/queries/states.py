"""Most probable states, and samples."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Unpack

from factoralg.algebra.model import Model, lowered
from factoralg.errors import InvalidInput, TooExpensive, require_count
from factoralg.methods.exact import ranked_states
from factoralg.methods.exact.junction_tree import Exact
from factoralg.methods.protocol import pinned, verb
from factoralg.network.shape import Name
from factoralg.queries.options import Options, Question
from factoralg.results import MostProbable, Samples
from factoralg.runtime.seeds import generator


def _exact_only(question: Question, what: str) -> tuple[Exact, int | None]:
    if question.exact is None:
        raise InvalidInput(f"{what} is exact only, so it takes tau= or method=fa.Exact(...) but no other method.")
    return question.exact


def most_probable(model: Model, *, over: Iterable[Name] | None = None, **options: Unpack[Options]) -> MostProbable:
    """The state of largest weight. With `over`, the best state of those variables when the rest are summed out."""
    question = Question.of(model, **options)
    if over is None:
        best = verb(question.method, "most_probable")(question.model, question.limits)
        if best.log_weight == -math.inf:
            raise TooExpensive(
                "No state of positive weight was found, though one may exist. Try a larger tau=, or exact inference."
            )
        return best
    method, tau = _exact_only(question, "Marginal MAP")
    return ranked_states.marginal_best(question.model, lowered(model).positions(over), method, question.limits, tau)


def k_best(model: Model, count: int, **options: Unpack[Options]) -> list[MostProbable]:
    """The `count` states of largest weight, best first; fewer if fewer are possible."""
    require_count("The number of states", count)
    question = Question.of(model, **options)
    method, tau = _exact_only(question, "k_best")
    method = pinned(method, question.model)
    if tau is not None and (width := method.strategy(question.model).width) > tau:
        raise TooExpensive(f"k_best is exact only, and needs tau={width} here.", width, tau=width)
    return ranked_states.k_best(question.model, count, method, question.limits)


def sample(model: Model, count: int, *, rng: Any = None, **options: Unpack[Options]) -> Samples:
    """Independent draws: exact ones or, with `tau=`, weighted ones. `rng` is a seed or a NumPy Generator."""
    require_count("The number of samples", count)
    question = Question.of(model, **options)
    needed = float(count) * (32 * len(model.variables) + 64)
    question.limits.require(needed, f"Drawing {count:,} samples", "Draw them in several calls.")
    return verb(question.method, "sample")(question.model, count, generator(rng), question.limits)
