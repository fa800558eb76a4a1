"""Marginals, log Z and what they cost."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Unpack

from factoralg.algebra.evidence import Evidence
from factoralg.algebra.factor import Factor
from factoralg.algebra.model import Model, lowered, require_model, with_scopes
from factoralg.algebra.scalars import Scalar
from factoralg.errors import ImpossibleEvidence, InvalidInput, TooExpensive
from factoralg.methods.exact.arithmetic import exact_z
from factoralg.methods.protocol import verb
from factoralg.network.shape import Name, Shape
from factoralg.planning.plan import Plan
from factoralg.queries.options import Options, Question
from factoralg.results import EXACT, Inference, Marginals, labelled
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits, Memory, format_bytes


def infer(model: Model, **options: Unpack[Options]) -> Inference:
    """Marginals and log Z from one run. Without `tau=`, `seconds=` or `method=` it is exact, or raises TooExpensive."""
    return Question.of(model, **options).infer()


def marginals(model: Model, **options: Unpack[Options]) -> Marginals:
    """Each variable's probabilities, by name."""
    return Question.of(model, **options).infer().marginals


def log_partition(model: Model, **options: Unpack[Options]) -> float | None:
    """The natural log of Z, which is -inf under impossible evidence. A value that is not exact has a `.kind`."""
    question = Question.of(model, **options)
    return log_z_of(question, question.model)


def log_z_of(question: Question, model: Model) -> float | None:
    try:
        if hasattr(question.method, "log_partition"):
            return question.method.log_partition(model, question.limits)
        result = question.infer(model)
    except ImpossibleEvidence:
        return -math.inf
    return None if result.log_z is None else labelled(result.log_z, result.kind)


def plan(model: Model, **options: Unpack[Options]) -> Plan:
    """What `infer` would do and cost, found without allocating its tables."""
    question = Question.of(model, **options)
    return verb(question.method, "plan")(question.model, question.limits)


class ApproximateFactor(Factor):
    """A joint distribution that is only an estimate."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"{super().__repr__()} (estimate)"


def joint(model: Model, variables: Iterable[Name], **options: Unpack[Options]) -> Factor:
    """The distribution of some variables together, with its axes in the order given."""
    question = Question.of(model, **options)
    positions = lowered(question.model).positions(variables)
    shape = Shape.of(lowered(model).cards, [positions])
    if 64 * 2.0 ** min(shape.bits[0], 100) > question.limits.memory:
        message = f"A table of 2^{shape.bits[0]:.0f} entries does not fit in {format_bytes(question.limits.memory)}."
        raise TooExpensive(message, math.ceil(shape.bits[0]))
    result = question.infer(with_scopes(question.model, shape))
    table = shape.table(entry_marginals(result)[-shape.sizes[0] :], 0).copy()
    kind = Factor if result.kind == EXACT else ApproximateFactor
    return kind._of(tuple(model.variables[i] for i in positions), table, False, lowered(model).labels)


def entry_marginals(result: Inference) -> Array:
    if result.factor_marginals is None:
        raise InvalidInput(f"{type(result.method).__name__} gives the marginals of single variables only.")
    return result.factor_marginals.flat


def partition_function(model: Model, *, evidence: Evidence | None = None, memory: Memory = None) -> Scalar:
    """Z itself in exact arithmetic: an int, a Fraction or a sympy expression. A float weight counts as a fraction."""
    return exact_z(require_model(model).condition(evidence), Limits.of(memory))
