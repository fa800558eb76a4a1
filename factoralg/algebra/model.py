"""A Markov random field: named variables, the exact source of its weights, and evidence."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from factoralg.algebra.core import Core, reduce
from factoralg.algebra.evidence import Evidence, as_finding, state_index, state_weights
from factoralg.algebra.factor import Factor, States, agreeing, read_states
from factoralg.algebra.names import Name, name_of, names_of, ordered
from factoralg.algebra.network import Network, Shape, starts_of
from factoralg.algebra.polynomial import MAX_TABLE_VARIABLES, Polynomial
from factoralg.algebra.scalars import Scalar, scalar, to_floats, to_logs
from factoralg.errors import InvalidInput, TooExpensive, unknown
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import cached
from factoralg.text import BriefDict

# Sums of log weights, and their squares in error estimates, must stay finite.
MAX_LOG_WEIGHT = 1e100


class Model:
    """p(x) ∝ the product of the factors, immutable. See also `from_energy` and `from_log_potential`.

    `states=` gives labels, or a count, by variable. `variables=` sets the order and adds free variables.
    """

    _variables: tuple[Name, ...]
    _cards: Array
    _labels: dict[Name, tuple[Any, ...]]  # only where they were given
    _findings: dict[int, tuple[Scalar, ...]]  # the weight that the evidence gives each state
    # The source is one of: a polynomial, with log p = _scale · _polynomial; a file's flat tables; or `factors`.
    _polynomial: Polynomial | None = None
    _scale: Scalar = 1
    _is_energy = False
    _flat: tuple[Shape, Array, bool] | None = None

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
        self.__dict__.update(_variables=names, _cards=cards, _labels=labels, _findings={}, factors=listed)

    @classmethod
    def _of(cls, **parts: Any) -> Model:
        made = cls.__new__(cls)
        made.__dict__.update({"_labels": {}, "_findings": {}} | parts)
        return made

    @classmethod
    def from_energy(cls, energy: Polynomial, beta: Scalar = 1, *, variables: Iterable[Name] | None = None) -> Model:
        """p ∝ exp(-beta · energy)."""
        return cls._from_polynomial(energy, -scalar(beta, "beta"), True, variables)

    @classmethod
    def from_log_potential(cls, log_potential: Polynomial, *, variables: Iterable[Name] | None = None) -> Model:
        """p ∝ exp(+log_potential)."""
        return cls._from_polynomial(log_potential, 1, False, variables)

    @classmethod
    def _from_polynomial(cls, source: Any, scale: Scalar, is_energy: bool, variables: Iterable[Name] | None) -> Model:
        polynomial = source if isinstance(source, Polynomial) else Polynomial({(): source})
        names = _arranged(polynomial._names, variables)
        return cls._of(
            _variables=names,
            _cards=np.full(len(names), 2),
            _labels=dict.fromkeys(names, (-1, 1)) if polynomial.spins else {},
            _polynomial=polynomial,
            _scale=scale,
            _is_energy=is_energy,
        )

    @classmethod
    def _from_tables(cls, shape: Shape, values: Array, is_log: bool, names: Sequence[Name] | None = None) -> Model:
        values.flags.writeable = False
        variables = tuple(range(len(shape.cards)) if names is None else names)
        return cls._of(_variables=variables, _cards=shape.cards, _flat=(shape, values, is_log))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Model is immutable.")

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if key not in ("states", "_core")}

    @property
    def variables(self) -> tuple[Name, ...]:
        return self._variables

    @cached
    def states(self) -> Mapping[Name, tuple[Any, ...]]:
        """The labels of each variable's states, in the order of the tables' axes."""
        Limits.whole().require_input(float(self._cards.sum()))
        return MappingProxyType(BriefDict((name, tuple(self._labels_at(i))) for i, name in enumerate(self._variables)))

    @property
    def evidence(self) -> Mapping[Name, Any]:
        findings = sorted(self._findings.items())
        return MappingProxyType(BriefDict((self._variables[i], as_finding(self._labels_at(i), w)) for i, w in findings))

    @cached
    def factors(self) -> tuple[Factor, ...]:
        """The factors, without the evidence. A polynomial has one for each term."""
        shape, values, is_log = self._flat or (*self._term_tables(exact=True), True)
        return tuple(
            Factor._of(tuple(self._variables[v] for v in scope), shape.table(values, f), is_log, self._labels)
            for f, scope in enumerate(shape.scopes())
        )

    @cached
    def log_potential(self) -> Polynomial | None:
        """The polynomial log weight, without the evidence; None if a variable is not binary or a weight is zero.

        States labelled 0 and 1, or all -1 and +1, are its values in whichever order they are listed. Any other pair of
        labels stands for 0 and 1 in order.
        """
        return self._potential(by_label=True)

    def _potential(self, *, by_label: bool) -> Polynomial | None:
        if self._polynomial is not None:
            return Polynomial(spins=self._polynomial.spins, variables=self._variables) + self._polynomial * self._scale
        if (self._cards != 2).any():
            return None
        tables = [factor._table if factor._is_log else factor.log_weights for factor in self.factors]
        if any((table == -np.inf).any() for table in tables):
            return None
        spins = bool(self._variables) and all(set(labels) == {-1, 1} for labels in self.states.values())
        flipped = self._reversed(spins) if by_label else {}
        parts = (
            Polynomial.from_table(
                f.scope, np.flip(table, [i for i, n in enumerate(f.scope) if n in flipped]), spins=spins
            )
            for f, table in zip(self.factors, tables)
        )
        return sum(parts, Polynomial(spins=spins, variables=self._variables))

    def _reversed(self, spins: bool) -> set[Name]:
        """The variables whose states are a polynomial's two values in falling order."""
        return {name for name, labels in self._labels.items() if labels == (1, -1 if spins else 0)}

    def condition(self, evidence: Evidence | None) -> Model:
        """A new model whose Z sums the states that agree. Observed variables stay, as point masses."""
        if evidence is None:
            return self
        if not hasattr(evidence, "items"):
            raise InvalidInput(f"Evidence is a mapping from variables to states, not {evidence!r}.")
        findings = dict(self._findings)
        for key, finding in evidence.items():
            i = self._position(key)
            weights = state_weights(self._variables[i], self._labels_at(i), finding)
            findings[i] = tuple(a * b for a, b in zip(findings[i], weights)) if i in findings else weights
        return self._with_findings(findings)

    def _with_findings(self, findings: dict[int, tuple[Scalar, ...]]) -> Model:
        shared = {key: value for key, value in self.__dict__.items() if key not in ("_core", "_state_logs")}
        return self._of(**shared | {"_findings": findings})

    def _with_network(self, network: Network) -> Model:
        """The same variables and evidence, with other factors."""
        kept = {key: self.__dict__[key] for key in ("_variables", "_cards", "_labels", "_findings")}
        require_moderate(network.logs)
        return self._of(**kept, _flat=(network.shape, network.logs, True), _network=network)

    def _with_scopes(self, shape: Shape) -> Model:
        """The same distribution, with factors of weight 1 added last, so that their marginals can be read."""
        return self._with_network(self._network.extended(Network(shape, np.zeros(shape.offsets[-1]))))

    def log_weight(self, state: Mapping[Name, Any]) -> float:
        """The unnormalised log probability of a full state, given as labels by name."""
        indices = np.full(len(self._variables), -1)
        for key, label in state.items():
            i = self._position(key)
            indices[i] = state_index(self._variables[i], self._labels_at(i), label)
        if (indices < 0).any():
            raise InvalidInput(f"The state gives no value for {self._variables[int(indices.argmin())]!r}.")
        return float(self._log_weights(indices))

    def _log_weights(self, states: Array) -> Array:
        chosen = self._state_logs[self._network.shape.state_starts[:-1] + states]
        return self._network.log_weight(states) + chosen.sum(axis=-1)

    @cached
    def _index(self) -> dict[Name, int]:
        return {name: i for i, name in enumerate(self._variables)}

    def _position(self, variable: Name) -> int:
        name = name_of(variable)
        if name not in self._index:
            raise unknown("variable", name, self._variables)
        return self._index[name]

    def _positions(self, variables: Iterable[Name]) -> list[int]:
        return [self._position(name) for name in names_of(variables, "list of variables")]

    def _labels_at(self, position: int) -> Sequence[Any]:
        return self._labels.get(self._variables[position]) or range(self._cards[position])

    def _term_tables(self, *, exact: bool) -> tuple[Shape, Array]:
        assert self._polynomial is not None
        self._require_fit(Limits.whole())
        positions = np.array([self._index[name] for name in self._polynomial._names], np.int64)
        members, arities, tables = [np.empty(0, np.int64)], [np.empty(0, np.int64)], [np.empty(0)]
        for scopes, values in self._polynomial._blocks:
            degree = scopes.shape[1]
            pattern = np.ones(1, np.int8)
            for _ in range(degree):
                pattern = np.concatenate([-pattern if self._polynomial.spins else 0 * pattern, pattern])
            values = values.astype(object) * self._scale if exact else to_floats(values) * to_floats(self._scale)
            members.append(np.sort(positions[scopes], axis=1).ravel())
            arities.append(np.full(len(values), degree))
            tables.append(np.outer(values, pattern).ravel())
        return Shape(self._cards, starts_of(np.concatenate(arities)), np.concatenate(members)), np.concatenate(tables)

    @cached
    def _expansion(self) -> tuple[float, float]:
        """The entries of all tables and states, and the same counted once for each axis. No table is built."""
        if self._polynomial is not None:
            blocks = np.array([scopes.shape for scopes, _ in self._polynomial._blocks], float).reshape(-1, 2)
            sizes, arities = blocks[:, 0] * np.exp2(np.minimum(blocks[:, 1], 900)), blocks[:, 1]
        elif self._flat is not None:
            sizes, arities = np.exp2(self._flat[0].bits), self._flat[0].arities
        else:
            sizes, arities = np.array([(f._table.size, f._table.ndim) for f in self.factors], float).reshape(-1, 2).T
        states = float(self._cards.sum())
        return float(sizes.sum()) + states, float(sizes @ arities) + states

    def _require_fit(self, limits: Limits) -> None:
        if self._polynomial is not None:
            degree = max((scopes.shape[1] for scopes, _ in self._polynomial._blocks), default=0)
            if degree > MAX_TABLE_VARIABLES:
                raise TooExpensive(
                    f"A term of degree {degree} needs a table of 2^{degree} entries; the limit is degree "
                    f"{MAX_TABLE_VARIABLES}. fa.EdgeDeletion(tau) splits such terms.",
                    width=degree,
                )
        limits.require_input(self._expansion[0], len(self._variables))

    def _factor_shape(self) -> Shape:
        return Shape.of(self._cards, ([self._index[name] for name in factor.scope] for factor in self.factors))

    @cached
    def _network(self) -> Network:
        """The factors in floats, without the evidence."""
        self._require_fit(Limits.whole())
        if self._polynomial is not None:
            shape, logs = self._term_tables(exact=False)
        elif self._flat is not None:
            shape, values, is_log = self._flat
            logs = values.copy() if is_log else to_logs(values)
        else:
            shape = self._factor_shape()
            logs = np.concatenate([np.empty(0), *(factor.log_weights.ravel() for factor in self.factors)])
        require_moderate(logs)
        return Network(shape, logs)

    @cached
    def _state_logs(self) -> Array:
        """The evidence in floats: a log weight for each state."""
        starts = starts_of(self._cards)
        logs = np.zeros(starts[-1])
        for i, weights in self._findings.items():
            logs[starts[i] : starts[i + 1]] = to_logs(np.array(weights, dtype=object))
        return logs

    @cached
    def _core(self) -> Core:
        return reduce(self._network, self._state_logs)

    def __repr__(self) -> str:
        if self._polynomial is not None:
            parts = f"{sum(len(values) for _, values in self._polynomial._blocks):,} terms"
        else:
            parts = f"{self._flat[0].count if self._flat else len(self.factors):,} factors"
        low, high = int(self._cards.min(initial=1 << 62)), int(self._cards.max(initial=0))
        states = "" if not high else f" with {low} states" if low == high else f" with {low} to {high} states"
        evidence = f", evidence on {len(self._findings):,}" if self._findings else ""
        return f"<Model: {len(self._variables):,} variables{states}, {parts}{evidence}>"


def require_model(model: Any) -> Model:
    if not isinstance(model, Model):
        hint = " Use fa.Model.from_energy or from_log_potential." if isinstance(model, Polynomial) else ""
        raise InvalidInput(f"Expected a Model, not a {type(model).__name__}.{hint}")
    return model


def require_moderate(logs: Array) -> None:
    if not (np.abs(logs[logs != -np.inf]) <= MAX_LOG_WEIGHT).all():
        raise InvalidInput(f"A log weight is beyond ±{MAX_LOG_WEIGHT:g}. Use a weight of 0 for a forbidden state.")


def _arranged(used: Iterable[Name], variables: Iterable[Name] | None) -> tuple[Name, ...]:
    if variables is None:
        return ordered(used)
    names = names_of(variables, "list of variables")
    listed = set(names)
    return names + ordered(name for name in used if name not in listed)
