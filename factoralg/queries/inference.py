"""Marginals, log Z and what they cost."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Unpack

import numpy as np

from factoralg.algebra.evidence import Evidence
from factoralg.algebra.factor import Factor
from factoralg.algebra.model import Model, require_model
from factoralg.algebra.names import Name
from factoralg.algebra.network import Shape
from factoralg.algebra.scalars import Scalar, rational
from factoralg.errors import ImpossibleEvidence, InvalidInput, TooExpensive
from factoralg.execution.einsum import contract_exactly
from factoralg.methods.choice import verb
from factoralg.methods.exact import Exact
from factoralg.methods.records import EXACT, Inference, Marginals, labelled
from factoralg.planning.budget import MAX_SECONDS
from factoralg.planning.plan import Plan
from factoralg.planning.search import search
from factoralg.queries.options import Options, Question
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits, Memory, format_bytes
from factoralg.runtime.threads import load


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
        if isinstance(question.method, Exact):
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
    positions = question.model._positions(variables)
    shape = Shape.of(model._cards, [positions])
    if 64 * 2.0 ** min(shape.bits[0], 100) > question.limits.memory:
        message = f"A table of 2^{shape.bits[0]:.0f} entries does not fit in {format_bytes(question.limits.memory)}."
        raise TooExpensive(message, math.ceil(shape.bits[0]))
    result = question.infer(question.model._with_scopes(shape))
    table = shape.table(entry_marginals(result)[-shape.sizes[0] :], 0).copy()
    kind = Factor if result.kind == EXACT else ApproximateFactor
    return kind._of(tuple(model.variables[i] for i in positions), table, False, model._labels)


def entry_marginals(result: Inference) -> Array:
    if result.factor_marginals is None:
        raise InvalidInput(f"{type(result.method).__name__} gives the marginals of single variables only.")
    return result.factor_marginals._flat


def partition_function(model: Model, *, evidence: Evidence | None = None, memory: Memory = None) -> Scalar:
    """Z itself in exact arithmetic: an int, a Fraction or a sympy expression. A float weight counts as a fraction."""
    model, limits = require_model(model).condition(evidence), Limits.of(memory)
    model._require_fit(limits)
    weights = [np.array(model._findings.get(i, [1] * count), object) for i, count in enumerate(model._cards.tolist())]
    allowed = [np.flatnonzero(row != 0) for row in weights]
    if not all(map(len, allowed)):
        return 0
    whole = model._factor_shape().with_unaries_first()
    counts = np.array([len(states) for states in allowed], np.int64)
    kept = whole.keeping(counts[whole.members] > 1)
    kept = Shape(counts[counts > 1], kept.starts, (np.cumsum(counts > 1) - 1)[kept.members])
    strategy = search(kept.extended(Shape.of(kept.cards, [()])))
    # An operation on Python's integers takes some 200 ns and 100 bytes.
    if 200 * strategy.cost > 1e9 * MAX_SECONDS or 300 << strategy.width > limits.memory:
        raise TooExpensive(
            f"Width {strategy.width} is too much for exact arithmetic. Use fa.log_partition.", strategy.width
        )
    tables = [
        table[np.ix_(*(allowed[v] for v in scope))].reshape([counts[v] for v in scope if counts[v] > 1])
        if scope
        else table
        for table, scope in zip([*weights, *map(_exact_weights, model.factors)], whole.scopes())
    ]
    return contract_exactly(strategy.tree, [*tables, np.array(1, object)])


def _exact_weights(factor: Factor) -> Array:
    entries = factor._table.ravel().tolist()
    if factor._is_log:
        sympy = load("sympy")
        entries = [1 if entry == 0 else 0 if entry == -math.inf else sympy.exp(entry) for entry in entries]
    return np.array([rational(entry) for entry in entries], object).reshape(factor.shape)
