"""Polynomials as functions of a model's state: the statistics that are averaged, thresholded and fitted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from factoralg.algebra.model import Model, lowered, with_scopes
from factoralg.algebra.polynomial import Polynomial
from factoralg.algebra.scalars import Scalar, is_scalar, scalar
from factoralg.errors import InvalidInput
from factoralg.network.shape import Network, Shape
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits


@dataclass(frozen=True)
class AtLeast:
    """The event that a polynomial, such as a count, is at least the threshold. For "at most", negate both.

    Examples:
        >>> import factoralg as fa
        >>> model = fa.Model([fa.Factor(("a", "b"), [[1, 2], [3, 4]])])
        >>> a, b = fa.variables("a b")
        >>> round(fa.probability(model, fa.AtLeast(a + b, 1)), 3)
        0.9
    """

    polynomial: Polynomial
    threshold: Scalar

    def __post_init__(self) -> None:
        object.__setattr__(self, "polynomial", as_polynomial(self.polynomial))
        object.__setattr__(self, "threshold", scalar(self.threshold, "The threshold"))


def as_polynomial(value: Any) -> Polynomial:
    if not isinstance(value, Polynomial) and not is_scalar(value):
        raise InvalidInput(f"Expected a polynomial, such as x + y from fa.variables, not {value!r}.")
    return value if isinstance(value, Polynomial) else Polynomial({(): value})


def tables_of(model: Model, feature: Any, limits: Limits) -> Network:
    """A table of values for each term, over the model's numbering of variables and states.

    States labelled by numbers must be the polynomial's own. Any other pair of labels counts as first and second.
    """
    polynomial = as_polynomial(feature)
    alone = Model.from_log_potential(polynomial)
    lowered(alone).require_fit(limits)
    own, names, expected = lowered(alone).network, alone.variables, (-1, 1) if polynomial.spins else (0, 1)
    positions, swapped = np.array(lowered(model).positions(names), np.int64), np.zeros(len(names), bool)
    for i in np.unique(own.shape.members).tolist():
        labels = tuple(lowered(model).labels_at(positions[i]))
        if len(labels) != 2 or (all(map(is_scalar, labels)) and set(labels) != set(expected)):
            raise InvalidInput(f"The polynomial takes {names[i]!r} to be {expected}, but its states are {labels}.")
        swapped[i] = labels == expected[::-1]
    slots, entries, states = own.shape.incidence
    moves = swapped[own.shape.members][slots] * (1 - 2 * states) * own.shape.strides[slots]
    sources = np.arange(len(own.logs)) + np.bincount(entries, moves, len(own.logs)).astype(np.int64)
    return Network(Shape(lowered(model).cards, own.shape.starts, positions[own.shape.members]), own.logs[sources])


def with_features(model: Model, features: Sequence[Any], limits: Limits) -> tuple[Model, list[Array]]:
    """The same distribution with a factor for each term, and each feature's values over all its entries."""
    tables = [tables_of(model, feature, limits) for feature in features]
    entries = lowered(model).expansion[0] + sum(len(table.logs) for table in tables)
    limits.require_input(entries * (1 + len(tables) / 4), what="The model with its features")
    for table in tables:
        model = with_scopes(model, table.shape)
    values, end = list[Array](), len(lowered(model).network.logs)
    for table in reversed(tables):
        values.insert(0, np.zeros(len(lowered(model).network.logs)))
        values[0][end - len(table.logs) : end], end = table.logs, end - len(table.logs)
    return model, values


def tables_within(model: Model, part: Model) -> Network:
    """The log weights of a model over some of the same variables, with its evidence, in this one's numbering."""
    source, positions = lowered(part), np.array(lowered(model).positions(part.variables), np.int64)
    unaries = Network(Shape.of(source.cards, []).with_unaries_first(), source.state_logs)
    own = source.network.extended(unaries.select(np.array(sorted(source.findings), np.int64)))
    return Network(Shape(lowered(model).cards, own.shape.starts, positions[own.shape.members]), own.logs)
