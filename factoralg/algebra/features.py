"""Polynomials as functions of a model's state: the statistics that are averaged, thresholded and fitted."""

from __future__ import annotations

from typing import Any

import numpy as np

from factoralg.algebra.model import Model, lowered
from factoralg.algebra.polynomial import MAX_TABLE_VARIABLES
from factoralg.algebra.rules.definitions import as_polynomial
from factoralg.algebra.switches import values_of
from factoralg.network.shape import Network, Shape
from factoralg.runtime.limits import Limits


def tables_of(model: Model, feature: Any, limits: Limits) -> Network:
    """A table of values for each term, over the model's numbering of variables and states."""
    polynomial = as_polynomial(feature)
    alone = Model.from_log_potential(polynomial)
    lowered(alone).require_fit(limits)
    own, names = lowered(alone).network, alone.variables
    positions, swapped = np.array(lowered(model).positions(names), np.int64), np.zeros(len(names), bool)
    for i in np.unique(own.shape.members).tolist():
        swapped[i] = values_of(names[i], lowered(model).labels_at(positions[i]), polynomial.spins)[0] == 1
    slots, entries, states = own.shape.incidence
    moves = swapped[own.shape.members][slots] * (1 - 2 * states) * own.shape.strides[slots]
    sources = np.arange(len(own.logs)) + np.bincount(entries, moves, len(own.logs)).astype(np.int64)
    return Network(Shape(lowered(model).cards, own.shape.starts, positions[own.shape.members]), own.logs[sources])


def tables_within(model: Model, part: Model, limits: Limits) -> Network:
    """The log weights of a model over some of the same variables, with its evidence, in this one's numbering."""
    source, positions = lowered(part), np.array(lowered(model).positions(part.variables), np.int64)
    source.require_fit(limits)
    entries = sum(2.0 ** len(rule.scope) for rule in source.rules if len(rule.scope) <= MAX_TABLE_VARIABLES)
    limits.require_input(entries, what="The tables of the model's rules")
    unaries = Network(Shape.of(source.cards, []).with_unaries_first(), source.state_logs)
    own = source.network.extended(unaries.select(np.array(sorted(source.findings), np.int64)))
    return Network(Shape(lowered(model).cards, own.shape.starts, positions[own.shape.members]), own.logs)
