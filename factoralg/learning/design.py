"""Features and a base, as sparse columns of values over the entries of one network."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from factoralg.algebra.factor import Factor, agreeing
from factoralg.algebra.features import tables_of, tables_within
from factoralg.algebra.model import Model, lowered, model_of, with_logs, with_network, with_rules
from factoralg.algebra.polynomial import Polynomial
from factoralg.algebra.rules.definitions import Rule, as_polynomial
from factoralg.algebra.switches import agreeing_labels
from factoralg.errors import InvalidInput
from factoralg.network.runs import owners_of, spread, starts_of
from factoralg.network.shape import Name, Network, Shape
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import cached, load

Feature = Polynomial | Factor | Model | Rule


class Design:
    """`blank` is the model with every log weight 0. `values[feature]` and `base` are over the entries of its `core`.

    The `rules` of the base are kept apart, unless they are `tabled`.
    """

    def __init__(
        self,
        features: Mapping[Name, Feature],
        base: Feature | None,
        variables: Iterable[Name] | None,
        limits: Limits,
        *,
        tabled: bool,
    ) -> None:
        if not isinstance(features, Mapping) or not features:
            raise InvalidInput(
                'features must map names to polynomials, factors or models, as in {"coupling": x*y + y*z}.'
            )
        self.names, self.parts = (
            list(features),
            [_checked(part) for part in (*features.values(), 0 if base is None else base)],
        )
        self.rules: tuple[Rule, ...] = ()
        if isinstance(own_base := self.parts[-1], Model) and not tabled:
            self.rules, self.parts[-1] = lowered(own_base).rules, model_of(lowered(own_base).plain)
        empty = Model(states=_states(self.parts), variables=variables)
        entries = sum(lowered(part).expansion[0] for part in self.parts if isinstance(part, Model))
        limits.require_input(2 * entries, len(empty.variables), "The model with its features")
        tables = [_tables(empty, part, limits) for part in self.parts]
        for name, table in zip(self.names, tables):
            if np.isinf(table.logs).any():
                raise InvalidInput(
                    f"The feature {name!r} has a weight of 0, which no parameter can scale. Put it in base=."
                )
        arities = np.concatenate([table.shape.arities for table in tables])
        shape = Shape(
            lowered(empty).cards, starts_of(arities), np.concatenate([table.shape.members for table in tables])
        )
        self._logs, self._starts = np.concatenate([t.logs for t in tables]), starts_of([len(t.logs) for t in tables])
        limits.require_input(2 * len(self._logs), len(empty.variables), "The model with its features")
        self.blank = with_network(empty, Network(shape, np.zeros(len(self._logs))))
        self.core, own = lowered(self.blank).core, self._starts[-2]
        cells = self._logs[:own], (owners_of(self._starts[:-1]), self.core.entry_targets[:own])
        self.values = load("scipy.sparse").csr_array(cells, (len(self.names), len(self.core.logs)))
        self.values.eliminate_zeros()
        self.base = np.bincount(self.core.entry_targets[own:], self._logs[own:], len(self.core.logs)).astype(float)

    @cached
    def covariances(self) -> Any:
        """Of the features under equal weights, if the tables were independent. It is sparse."""
        offsets, sparse = self.core.shape.offsets, load("scipy.sparse")
        means = sparse.csr_array((spread(1 / np.diff(offsets), offsets), (np.arange(offsets[-1]), owners_of(offsets))))
        centres = self.values @ means
        return (self.values * means.sum(axis=1)[None]) @ self.values.T - centres @ centres.T

    def model(self, theta: Array) -> Model:
        if all(isinstance(part, Polynomial) for part in self.parts):
            parts: list[Any] = self.parts
            total = sum((weight * part for weight, part in zip([*theta.tolist(), 1], parts)), Polynomial())
            return Model.from_log_potential(total, variables=self.blank.variables)
        return with_rules(with_logs(self.blank, self._logs * spread(np.append(theta, 1), self._starts)), self.rules)


def _checked(part: Any) -> Polynomial | Model:
    return (
        Model([part]) if isinstance(part, Factor | Rule) else part if isinstance(part, Model) else as_polynomial(part)
    )


def _states(parts: list[Polynomial | Model]) -> dict[Name, Any]:
    """Labels that a factor or model gives come first, then a polynomial's spins, and then plain numbers."""
    counts, labels = dict[Name, Any](), dict[Name, Any]()
    for part in parts:
        if isinstance(part, Model):
            agreeing(counts, zip(part.variables, lowered(part).cards.tolist()), "numbers of states")
            agreeing_labels(labels, lowered(part).labels.items())
    for part in parts:
        if isinstance(part, Polynomial):
            for name in part.variables:
                counts.setdefault(name, 2)
                if part.spins:
                    labels.setdefault(name, (-1, 1))
    return counts | labels


def _tables(model: Model, part: Polynomial | Model, limits: Limits) -> Network:
    return tables_of(model, part, limits) if isinstance(part, Polynomial) else tables_within(model, part, limits)
