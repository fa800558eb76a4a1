"""What a question would do and cost."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Unpack

from factoralg.algebra.model import Model
from factoralg.errors import InvalidInput
from factoralg.methods.protocol import Plans, required
from factoralg.planning.plan import Plan
from factoralg.queries import inference, probabilities, states
from factoralg.queries.question import Options, Question, with_options
from factoralg.rewrites.protocol import Goal

# The questions that take one pass down the road, and need nothing but the model to say which.
_GOALS: dict[Callable[..., Any], Goal] = {
    inference.infer: Goal.MARGINALS,
    inference.marginals: Goal.MARGINALS,
    inference.log_partition: Goal.LOG_Z,
    probabilities.log_partition_bounds: Goal.LOG_Z_BOUNDS,
    probabilities.marginal_bounds: Goal.MARGINAL_BOUNDS,
    states.most_probable: Goal.BEST,
    states.optimal_states: Goal.TIES,
    states.k_best: Goal.STATE_WEIGHTS,
    states.sample: Goal.SAMPLES,
}


@with_options
def plan(model: Model, *, question: Callable[..., Any] | None = None, **options: Unpack[Options]) -> Plan:
    """What a `question`, which is `fa.infer` unless given, would do and cost. It allocates none of the run's tables.

    Examples:
        >>> import factoralg as fa
        >>> fa.plan(fa.families.spin_glass(10)).width
        11
    """
    asked = Question.of(model, **options)
    goal = next((goal for call, goal in _GOALS.items() if call is (question or inference.infer)), None)
    if goal is None:
        choices = ", ".join(f"fa.{call.__name__}" for call in _GOALS)
        raise InvalidInput(f"question= takes one of {choices}, not {getattr(question, '__name__', question)!r}.")
    return asked.road(goal).plan(required(asked.method, Plans).plan, asked.limits)
