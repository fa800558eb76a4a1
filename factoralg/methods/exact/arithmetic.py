"""Z itself, in exact arithmetic."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from factoralg.algebra.factor import Factor, stored
from factoralg.algebra.model import Model, lowered
from factoralg.algebra.scalars import Scalar, is_symbolic, rational, scalar
from factoralg.engines.contraction.portable import contracted
from factoralg.engines.contraction.semirings import Objects
from factoralg.errors import TooExpensive
from factoralg.network.shape import Shape
from factoralg.planning.budget import MAX_SECONDS
from factoralg.planning.search import search
from factoralg.planning.tree import Tree
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import load


def exact_z(model: Model, limits: Limits) -> Scalar:
    lowered(model).require_fit(limits)
    weights = [
        np.array(lowered(model).findings.get(i, [1] * count), object)
        for i, count in enumerate(lowered(model).cards.tolist())
    ]
    allowed = [np.flatnonzero(row != 0) for row in weights]
    if not all(map(len, allowed)):
        return 0
    whole = lowered(model).factor_shape().with_unaries_first()
    counts = np.array([len(states) for states in allowed], np.int64)
    kept = whole.keeping(counts[whole.members] > 1)
    kept = Shape(counts[counts > 1], kept.starts, (np.cumsum(counts > 1) - 1)[kept.members])
    strategy = search(kept.extended(Shape.of(kept.cards, [()])), limits)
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
    return _contract_exactly(strategy.tree, [*tables, np.array(1, object)], limits)


def _exact_weights(factor: Factor) -> Array:
    table, is_log = stored(factor)
    entries = table.ravel().tolist()
    if is_log:
        sympy = load("sympy")
        entries = [1 if entry == 0 else 0 if entry == -math.inf else sympy.exp(entry) for entry in entries]
    return np.array([rational(entry) for entry in entries], object).reshape(factor.shape)


def _contract_exactly(tree: Tree, tables: Sequence[Array], limits: Limits) -> Scalar:
    entries = [entry for table in tables for entry in table.ravel().tolist()]
    # Ring elements multiply far faster than expressions, and integers than Fractions.
    if any(map(is_symbolic, entries)):
        sympy = load("sympy")
        elements = iter(sympy.sring([sympy.sympify(entry, strict=True) for entry in entries])[1])
        leaves = [np.fromiter(elements, object, table.size) for table in tables]
        return scalar(contracted(tree, Objects(), leaves.__getitem__, limits).as_expr())
    scales = [math.lcm(*(entry.denominator for entry in table.ravel())) for table in tables]
    leaves = [np.array([int(entry * scale) for entry in t.ravel()], object) for t, scale in zip(tables, scales)]
    return scalar(Fraction(contracted(tree, Objects(), leaves.__getitem__, limits), math.prod(scales)))
