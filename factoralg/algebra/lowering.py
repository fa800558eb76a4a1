"""A model's exact source, and the numbered arrays of floats that it is lowered to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from factoralg.algebra.factor import Factor, stored
from factoralg.algebra.names import name_of, names_of
from factoralg.algebra.polynomial import MAX_TABLE_VARIABLES, Polynomial
from factoralg.algebra.rules.accumulator import Accumulator
from factoralg.algebra.rules.definitions import Rule
from factoralg.algebra.scalars import Scalar, exact_logs, to_floats
from factoralg.algebra.switches import on_state
from factoralg.errors import InvalidInput, TooExpensive, unknown
from factoralg.network.core import Core, reduce
from factoralg.network.pairwise import Pairwise
from factoralg.network.runs import ranges, starts_of
from factoralg.network.shape import Name, Network, Shape
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import cached

# Sums of log weights, and their squares in error estimates, must stay finite.
MAX_LOG_WEIGHT = 1e100
# A rule on more variables has too many terms to be written as a polynomial.
_MAX_RULE_DEGREE = 12
Value = TypeVar("Value")


def _shared(compute: Callable[[Lowered], Value]) -> cached[Value]:
    """A property that does not depend on the evidence, and is computed once for a model and all that condition it."""
    return cached(wraps(compute)(lambda self: getattr(self.parent, compute.__name__) if self.parent else compute(self)))


@dataclass(frozen=True, eq=False)
class Ruled:
    """Rules beside a source that has none. `places` says where each stands among all the factors."""

    plain: Lowered
    rules: tuple[Rule, ...]
    places: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Lowered:
    """The source is a polynomial, with log p = scale · polynomial; flat tables, perhaps of logs; pairs; or a list.

    Or it has rules beside one of those. Then `factors` and `network` hold their whole tables, if those fit.
    """

    variables: tuple[Name, ...]
    cards: Array
    labels: dict[Name, tuple[Any, ...]] = field(default_factory=dict)  # only where they were given
    findings: dict[int, tuple[Scalar, ...]] = field(default_factory=dict)  # the evidence's weight for each state
    polynomial: Polynomial | None = None
    scale: Scalar = 1
    is_energy: bool = False
    flat: tuple[Shape, Array, bool] | None = None
    pairwise: Pairwise | None = None
    listed: tuple[Factor, ...] | None = None
    parent: Lowered | None = None  # the same with other evidence
    ruled: Ruled | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if key not in ("core", "_plain", "given_pairs")}

    def with_findings(self, findings: dict[int, tuple[Scalar, ...]]) -> Lowered:
        made = Lowered.__new__(Lowered)
        made.__dict__.update(self.__getstate__(), findings=findings, parent=self.parent or self)
        made.__dict__.pop("state_logs", None)
        return made

    @property
    def plain(self) -> Lowered:
        """Without the rules."""
        return self if self.ruled is None else self._plain

    @cached
    def _plain(self) -> Lowered:
        assert self.ruled is not None
        return self.ruled.plain.with_findings(self.findings)

    @property
    def rules(self) -> tuple[Rule, ...]:
        return () if self.ruled is None else self.ruled.rules

    @_shared
    def accumulators(self) -> list[Accumulator]:
        found = []
        for rule in self.rules:
            positions = self.positions(rule.scope)
            for i in positions:
                if self.cards[i] != 2:
                    kind, name = type(rule).__name__, self.variables[i]
                    raise InvalidInput(f"{kind} takes only binary variables, but {name!r} has {self.cards[i]} states.")
            found.append(rule.accumulator(positions, self.labels_of(rule.scope)))
        return found

    @property
    def part_count(self) -> int:
        """Of the factors and rules, without listing them."""
        if self.ruled is not None:
            return self.ruled.plain.part_count + len(self.rules)
        if self.polynomial is not None:
            return sum(len(values) for _, values in self.polynomial._blocks)
        if self.pairwise is not None:
            return len(self.cards) + len(self.pairwise.edges)
        return self.flat[0].count if self.flat else len(self.factors)

    def interleaved(self, tables: Iterable[Any], rules: Iterable[Any]) -> tuple[Any, ...]:
        """Something for each table and for each rule, in the order of the factors."""
        sources, places = (iter(tables), iter(rules)), set(self.ruled.places if self.ruled else ())
        return tuple(next(sources[place in places]) for place in range(self.part_count))

    @_shared
    def parts(self) -> tuple[Factor | Rule, ...]:
        return self.factors if self.ruled is None else self.interleaved(self.ruled.plain.factors, self.rules)

    def _table_of(self, rule: Rule, accumulator: Accumulator) -> Factor:
        if len(rule.scope) > MAX_TABLE_VARIABLES:
            raise TooExpensive(
                f"This needs the whole table of a {type(rule).__name__} on {len(rule.scope):,} variables, the "
                f"last of them {rule.scope[-1]!r}; the limit is {MAX_TABLE_VARIABLES}. Only .json holds any rule.",
                width=len(rule.scope),
            )
        return Factor._of(tuple(self.variables[i] for i in accumulator.scope), accumulator.table(), False, self.labels)

    @_shared
    def factors(self) -> tuple[Factor, ...]:
        if self.ruled is not None:
            sizes = (2.0 ** len(rule.scope) for rule in self.rules if len(rule.scope) <= MAX_TABLE_VARIABLES)
            Limits.whole().require_input(sum(sizes), what="The tables of the model's rules")
            return self.interleaved(self.ruled.plain.factors, map(self._table_of, self.rules, self.accumulators))
        if self.listed is not None:
            return self.listed
        shape, values, is_log = self.tables or (*self._term_tables(exact=True), True)
        return tuple(
            Factor._of(tuple(self.variables[v] for v in scope), shape.table(values, f), is_log, self.labels)
            for f, scope in enumerate(shape.scopes())
        )

    @property
    def tables(self) -> tuple[Shape, Array, bool] | None:
        """The flat tables, if it has any or its pairs can be written out as such."""
        return self.flat if self.pairwise is None else (self.network.shape, self.network.logs, True)

    def potential(self, *, by_label: bool) -> Polynomial | None:
        if self.polynomial is not None:
            return Polynomial(spins=self.polynomial.spins, variables=self.variables) + self.polynomial * self.scale
        if (self.cards != 2).any() or any(len(rule.scope) > _MAX_RULE_DEGREE for rule in self.rules):
            return None
        tables = [factor._table if factor._is_log else factor.log_weights for factor in self.factors]
        if any((table == -np.inf).any() for table in tables):
            return None
        spins = bool(self.variables) and all(
            set(labels) == {-1, 1} for labels in map(self.labels_at, range(len(self.cards)))
        )
        flipped = self.on_first if by_label else set()
        parts = (
            Polynomial.from_table(
                f.scope, np.flip(table, tuple(i for i, n in enumerate(f.scope) if n in flipped)), spins=spins
            )
            for f, table in zip(self.factors, tables)
        )
        return sum(parts, Polynomial(spins=spins, variables=self.variables))

    @_shared
    def on_first(self) -> set[Name]:
        """The variables whose first state is on."""
        return {name for name, labels in self.labels.items() if on_state(labels) == 0}

    def log_weights(self, states: Array) -> Array:
        if self.ruled is not None:
            return sum((rule.log_weights(states) for rule in self.accumulators), self.plain.log_weights(states))
        if self.pairwise is not None and states.ndim == 1:
            return np.asarray(self.given_pairs.log_weight(states))
        chosen = self.state_logs[self.network.shape.state_starts[:-1] + states]
        return self.network.log_weight(states) + chosen.sum(axis=-1)

    @_shared
    def index(self) -> dict[Name, int]:
        return {name: i for i, name in enumerate(self.variables)}

    def position(self, variable: Name) -> int:
        name = name_of(variable)
        if name not in self.index:
            raise unknown("variable", name, self.variables)
        return self.index[name]

    def positions(self, variables: Iterable[Name]) -> list[int]:
        return [self.position(name) for name in names_of(variables, "list of variables")]

    def labels_at(self, position: int) -> Sequence[Any]:
        return self.labels.get(self.variables[position]) or range(self.cards[position])

    def labels_of(self, names: Iterable[Name]) -> list[Sequence[Any]]:
        return [self.labels_at(self.position(name)) for name in names]

    @_shared
    def all_labels(self) -> list[Sequence[Any]]:
        return [self.labels.get(name) or range(card) for name, card in zip(self.variables, self.cards.tolist())]

    def _term_tables(self, *, exact: bool) -> tuple[Shape, Array]:
        assert self.polynomial is not None
        self.require_fit(Limits.whole())
        positions = np.array([self.index[name] for name in self.polynomial._names], np.int64)
        members, arities, tables = [np.empty(0, np.int64)], [np.empty(0, np.int64)], [np.empty(0)]
        for scopes, values in self.polynomial._blocks:
            degree = scopes.shape[1]
            pattern = np.ones(1, np.int8)
            for _ in range(degree):
                pattern = np.concatenate([-pattern if self.polynomial.spins else 0 * pattern, pattern])
            values = values.astype(object) * self.scale if exact else to_floats(values) * to_floats(self.scale)
            members.append(np.sort(positions[scopes], axis=1).ravel())
            arities.append(np.full(len(values), degree))
            tables.append(np.outer(values, pattern).ravel())
        return Shape(self.cards, starts_of(np.concatenate(arities)), np.concatenate(members)), np.concatenate(tables)

    @_shared
    def expansion(self) -> tuple[float, float]:
        """The entries of all tables and states, and the same counted once for each axis. No table is built."""
        if self.ruled is not None:
            (entries, slots), links = self.ruled.plain.expansion, sum(len(rule.scope) for rule in self.rules)
            return entries + 8.0 * links, slots + 24.0 * links
        if self.pairwise is not None:
            return self.pairwise.entries + self.pairwise.unary.size, 2 * self.pairwise.entries
        if self.polynomial is not None:
            blocks = np.array([scopes.shape for scopes, _ in self.polynomial._blocks], float).reshape(-1, 2)
            sizes, arities = blocks[:, 0] * np.exp2(np.minimum(blocks[:, 1], 900)), blocks[:, 1]
        elif self.flat is not None:
            sizes, arities = np.exp2(self.flat[0].bits), self.flat[0].arities
        else:
            sizes, arities = np.array([(f._table.size, f._table.ndim) for f in self.factors], float).reshape(-1, 2).T
        states = float(self.cards.sum())
        return float(sizes.sum()) + states, float(sizes @ arities) + states

    def require_fit(self, limits: Limits) -> None:
        if self.ruled is not None:
            self.ruled.plain.require_fit(limits)
        if self.polynomial is not None:
            degree = max((scopes.shape[1] for scopes, _ in self.polynomial._blocks), default=0)
            if degree > MAX_TABLE_VARIABLES:
                raise TooExpensive(
                    f"A term of degree {degree} needs a table of 2^{degree} entries; the limit is degree "
                    f"{MAX_TABLE_VARIABLES}. fa.EdgeDeletion(tau) splits such terms.",
                    width=degree,
                )
        limits.require_input(self.expansion[0], len(self.variables))

    @_shared
    def shape(self) -> Shape:
        """Of `factors`. It takes no floats, and so serves a model with symbols too."""
        if self.flat is not None:
            return self.flat[0]
        if self.pairwise is not None:
            return self.pairwise.shape()
        return Shape.of(self.cards, ([self.index[name] for name in factor.scope] for factor in self.factors))

    @_shared
    def has_hard_tables(self) -> bool:
        """Whether any weight is zero."""
        tables = [self.tables[1:]] if self.tables else map(stored, self.factors)
        return any((table == (-np.inf if is_log else 0)).any() for table, is_log in tables)

    @_shared
    def network(self) -> Network:
        """The factors in floats, without the evidence."""
        self.require_fit(Limits.whole())
        if self.polynomial is not None:
            shape, logs = self._term_tables(exact=False)
        elif self.pairwise is not None:
            shape, logs = self.shape, self.pairwise.logs()
        elif self.flat is not None:
            shape, values, is_log = self.flat
            logs = values.copy() if is_log else exact_logs(values)
        else:
            shape = self.shape
            logs = np.concatenate([np.empty(0), *(factor.log_weights.ravel() for factor in self.factors)])
        require_moderate(logs)
        return Network(shape, logs)

    @cached
    def state_logs(self) -> Array:
        """The evidence in floats: a log weight for each state."""
        starts = starts_of(self.cards)
        logs = np.zeros(starts[-1])
        if self.findings:
            positions, weights = np.array(list(self.findings)), list(chain.from_iterable(self.findings.values()))
            plain = set(map(type, weights)) == {int} and max(weights) <= 1
            logs[ranges(starts[positions], self.cards[positions])] = exact_logs(
                np.array(weights, float if plain else object)
            )
        return logs

    @cached
    def given_pairs(self) -> Pairwise:
        """The pairs, with the evidence among their variables' own log weights."""
        assert self.pairwise is not None
        pairs = self.pairwise
        for logs in (pairs.unary, pairs.tables if pairs.scales is None else np.stack(pairs.ends(), axis=1)):
            require_moderate(logs)
        return pairs.given(self.state_logs) if self.findings else pairs

    @cached
    def core(self) -> Core:
        return reduce(self.network, self.state_logs)


def require_moderate(logs: Array) -> None:
    if logs.min(initial=0) >= -MAX_LOG_WEIGHT and logs.max(initial=0) <= MAX_LOG_WEIGHT:
        return
    for wrong in np.argwhere(~(np.abs(logs) <= MAX_LOG_WEIGHT) & (logs != -np.inf))[:1].tolist():
        value, place = logs[tuple(wrong)], wrong[0] if logs.ndim == 1 else tuple(wrong)
        if np.isnan(value):
            raise InvalidInput(f"The log weight at {place} is NaN.")
        advice = " For a forbidden state, use a log weight of -inf, which is a weight of 0." * bool(value < 0)
        raise InvalidInput(f"A log weight is beyond ±{MAX_LOG_WEIGHT:g}: the one at {place} is {value:g}.{advice}")
