"""A Markov random field: named variables, the exact source of its weights, and evidence."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from factoralg.algebra.evidence import Evidence, as_finding, state_index, state_weights
from factoralg.algebra.factor import Factor, States, agreeing, read_states
from factoralg.algebra.lowering import Lowered, require_moderate
from factoralg.algebra.names import names_of, ordered
from factoralg.algebra.polynomial import Polynomial
from factoralg.algebra.scalars import Scalar, scalar
from factoralg.algebra.term_arrays import pairwise_tables
from factoralg.errors import InvalidInput
from factoralg.network.relevance import needed
from factoralg.network.runs import ranges
from factoralg.network.shape import Name, Network, Shape
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import cached
from factoralg.text import BriefDict


class Model:
    """p(x) ∝ the product of the factors, immutable. See also `from_energy` and `from_log_potential`.

    `states=` gives labels, or a count, by variable. `variables=` sets the order and adds free variables.

    Examples:
        >>> import factoralg as fa
        >>> fa.Model([fa.Factor(["sky"], [3, 1])], states={"sky": ("clear", "rain")})
        <Model: 1 variables with 2 states, 1 factors>
    """

    _lowered: Lowered

    def __init__(
        self, factors: Iterable[Factor] = (), *, states: States | None = None, variables: Iterable[Name] | None = None
    ) -> None:
        if isinstance(factors, Polynomial):
            raise InvalidInput("Say which sign the polynomial has: use Model.from_energy or Model.from_log_potential.")
        listed = (factors,) if isinstance(factors, Factor) else tuple(factors)
        counts: dict[Name, int] = {}
        labels = read_states(states)
        for factor in listed:
            if not isinstance(factor, Factor):
                raise InvalidInput(f"A model is made of Factors, not {factor!r}.")
            agreeing(counts, zip(factor.scope, factor.shape), "numbers of states")
            agreeing(labels, factor._labels.items(), "lists of states")
        agreeing(counts, ((name, len(given)) for name, given in labels.items()), "numbers of states")
        names = _arranged(counts, variables)
        cards = np.array([counts.get(name, 2) for name in names], np.int64)
        self.__dict__["_lowered"] = Lowered(names, cards, labels, listed=listed)

    @classmethod
    def from_energy(cls, energy: Polynomial, beta: Scalar = 1, *, variables: Iterable[Name] | None = None) -> Model:
        """p ∝ exp(-beta · energy).

        Examples:
            >>> import factoralg as fa
            >>> a, b = fa.variables("a b")
            >>> fa.most_probable(fa.Model.from_energy(a - 2 * a * b)).state
            {'a': 1, 'b': 1}
        """
        return polynomial_model(energy, -scalar(beta, "beta"), True, variables)

    @classmethod
    def from_log_potential(cls, log_potential: Polynomial, *, variables: Iterable[Name] | None = None) -> Model:
        """p ∝ exp(+log_potential).

        Examples:
            >>> import factoralg as fa
            >>> a, b = fa.variables("a b")
            >>> fa.most_probable(fa.Model.from_log_potential(a - 2 * a * b)).state
            {'a': 1, 'b': 0}
        """
        return polynomial_model(log_potential, 1, False, variables)

    @classmethod
    def from_arrays(cls, unary: Any, edges: Any, pairwise: Any) -> Model:
        """A pairwise model over the variables 0 to n - 1, from log weights and without a Python loop.

        `unary` is (n, q) and `edges` is (m, 2). `pairwise` is (m, q, q), or one (q, q) for every edge; its first axis
        of states belongs to an edge's first variable. The factors are the n unary ones and then the edges.

        Examples:
            >>> import factoralg as fa
            >>> fa.Model.from_arrays([[0, 1], [0, 0], [1, 0]], [[0, 1], [1, 2]], [[1, 0], [0, 1]])
            <Model: 3 variables with 2 states, 5 factors>
        """
        return table_model(*pairwise_tables(unary, edges, pairwise), True)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Model is immutable.")

    def __getstate__(self) -> dict[str, Any]:
        return {"_lowered": self._lowered}

    @property
    def variables(self) -> tuple[Name, ...]:
        return self._lowered.variables

    @cached
    def states(self) -> Mapping[Name, tuple[Any, ...]]:
        """The labels of each variable's states, in the order of the tables' axes."""
        Limits.whole().require_input(float(self._lowered.cards.sum()))
        return MappingProxyType(
            BriefDict((name, tuple(self._lowered.labels_at(i))) for i, name in enumerate(self.variables))
        )

    @property
    def evidence(self) -> Mapping[Name, Any]:
        findings = sorted(self._lowered.findings.items())
        return MappingProxyType(
            BriefDict((self.variables[i], as_finding(self._lowered.labels_at(i), w)) for i, w in findings)
        )

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The factors, without the evidence. A polynomial has one for each term."""
        return self._lowered.factors

    @cached
    def log_potential(self) -> Polynomial | None:
        """The polynomial log weight, without the evidence; None if a variable is not binary or a weight is zero.

        States labelled 0 and 1, or all -1 and +1, are its values in whichever order they are listed. Any other pair of
        labels stands for 0 and 1 in order.
        """
        return self._lowered.potential(by_label=True)

    def condition(self, evidence: Evidence | None) -> Model:
        """A new model whose Z sums the states that agree. Observed variables stay, as point masses.

        Examples:
            >>> import factoralg as fa
            >>> model = fa.Model([fa.Factor(("a", "b"), [[1, 2], [3, 4]])])
            >>> fa.partition_function(model.condition({"a": 1}))
            7
        """
        if evidence is None:
            return self
        if not hasattr(evidence, "items"):
            raise InvalidInput(f"Evidence is a mapping from variables to states, not {evidence!r}.")
        findings = dict(self._lowered.findings)
        for key, finding in evidence.items():
            i = self._lowered.position(key)
            weights = state_weights(self.variables[i], self._lowered.labels_at(i), finding)
            findings[i] = tuple(a * b for a, b in zip(findings[i], weights)) if i in findings else weights
        return with_findings(self, findings)

    def log_weight(self, state: Mapping[Name, Any]) -> float:
        """The unnormalised log probability of a full state, given as labels by name."""
        indices = np.full(len(self.variables), -1)
        for key, label in state.items():
            i = self._lowered.position(key)
            indices[i] = state_index(self.variables[i], self._lowered.labels_at(i), label)
        if (indices < 0).any():
            raise InvalidInput(f"The state gives no value for {self.variables[int(indices.argmin())]!r}.")
        return float(self._lowered.log_weights(indices))

    def __repr__(self) -> str:
        if self._lowered.polynomial is not None:
            parts = f"{sum(len(values) for _, values in self._lowered.polynomial._blocks):,} terms"
        else:
            parts = f"{self._lowered.flat[0].count if self._lowered.flat else len(self.factors):,} factors"
        low, high = int(self._lowered.cards.min(initial=1 << 62)), int(self._lowered.cards.max(initial=0))
        states = "" if not high else f" with {low} states" if low == high else f" with {low} to {high} states"
        evidence = f", evidence on {len(self._lowered.findings):,}" if self._lowered.findings else ""
        return f"<Model: {len(self.variables):,} variables{states}, {parts}{evidence}>"


def lowered(model: Model) -> Lowered:
    """All that the layers above may know of a model beyond what users see."""
    return model._lowered


def model_of(source: Lowered) -> Model:
    made = Model.__new__(Model)
    made.__dict__["_lowered"] = source
    return made


def polynomial_model(source: Any, scale: Scalar, is_energy: bool, variables: Iterable[Name] | None) -> Model:
    polynomial = source if isinstance(source, Polynomial) else Polynomial({(): source})
    names = _arranged(polynomial._names, variables)
    labels = dict.fromkeys(names, (-1, 1)) if polynomial.spins else {}
    return model_of(Lowered(names, np.full(len(names), 2), labels, {}, polynomial, scale, is_energy))


def table_model(
    shape: Shape, values: Array, is_log: bool, names: Sequence[Name] | None = None, labels: dict | None = None
) -> Model:
    values.flags.writeable = False
    variables = tuple(range(len(shape.cards)) if names is None else names)
    return model_of(Lowered(variables, shape.cards, labels or {}, flat=(shape, values, is_log)))


def network_model(
    network: Network, names: Sequence[Name] | None = None, labels: dict | None = None, findings: dict | None = None
) -> Model:
    """Derived tables are not checked: sums of log weights may lie past the limit on those that users give."""
    shape = network.shape
    variables = tuple(range(len(shape.cards)) if names is None else names)
    source = Lowered(variables, shape.cards, labels or {}, findings or {}, flat=(shape, network.logs, True))
    source.__dict__["network"] = network
    return model_of(source)


def with_findings(model: Model, findings: dict[int, tuple[Scalar, ...]]) -> Model:
    return model_of(lowered(model).with_findings(findings))


def with_network(model: Model, network: Network) -> Model:
    """The same variables and evidence, with other factors."""
    old = lowered(model)
    require_moderate(network.logs)
    return network_model(network, old.variables, old.labels, old.findings)


def with_logs(model: Model, logs: Array) -> Model:
    return with_network(model, Network(lowered(model).network.shape, logs))


def with_scopes(model: Model, shape: Shape) -> Model:
    """The same distribution, with factors of weight 1 added last, so that their marginals can be read."""
    return with_network(model, lowered(model).network.extended(Network(shape, np.zeros(shape.offsets[-1]))))


def needed_for(model: Model, positions: Sequence[int] | None) -> Model:
    """A smaller model with the same distribution of these variables or, without any, the same Z.

    The variables that it does without are left with one state.
    """
    old = lowered(model)
    if not old.conditionals.any() and (positions is None or not old.findings):
        return model
    targets = None if positions is None else np.array(positions, np.int64)
    factors, variables = needed(old.network, old.conditionals, old.state_logs, targets)
    if factors.all():
        return model
    part, cards = old.network.select(factors.nonzero()[0]), np.where(variables, old.cards, 1)
    network = Network(Shape(cards, part.shape.starts, part.shape.members), part.logs)
    findings = {i: weights for i, weights in old.findings.items() if variables[i]}
    made = network_model(network, old.variables, old.labels, findings)
    lowered(made).__dict__["state_logs"] = old.state_logs[ranges(old.network.shape.state_starts[:-1], cards)]
    return made


def require_model(model: Any) -> Model:
    if not isinstance(model, Model):
        hint = " Use fa.Model.from_energy or from_log_potential." if isinstance(model, Polynomial) else ""
        raise InvalidInput(f"Expected a Model, not a {type(model).__name__}.{hint}")
    return model


def _arranged(used: Iterable[Name], variables: Iterable[Name] | None) -> tuple[Name, ...]:
    if variables is None:
        return ordered(used)
    names = names_of(variables, "list of variables")
    listed = set(names)
    return names + ordered(name for name in used if name not in listed)
