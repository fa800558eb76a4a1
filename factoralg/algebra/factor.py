"""A factor: a table of weights with one axis for each variable."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice, product
from types import MappingProxyType
from typing import Any

import numpy as np

from factoralg.algebra import tables
from factoralg.algebra.evidence import Evidence, Likelihood, OneOf, state_index, state_weights
from factoralg.algebra.labels import labelled_table, order_of
from factoralg.algebra.names import name_of, names_of
from factoralg.algebra.scalars import Scalar, exact_logs, is_scalar, is_symbolic, scalar, table_of, to_floats
from factoralg.algebra.switches import Switch, agreeing_labels
from factoralg.algebra.tables import Table
from factoralg.errors import DivisionByZero, ImpossibleEvidence, InvalidInput, unknown
from factoralg.network.runs import log_sum
from factoralg.network.shape import Name
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import load
from factoralg.text import as_html, brief

_SHOWN_ROWS = 32
States = Mapping[Name, Sequence[Any] | int]


def read_states(states: States | None) -> dict[Name, tuple[Any, ...]]:
    """Checked labels by name. A count k stands for the labels 0 to k - 1."""
    labels = {}
    for key, given in (states or {}).items():
        if (
            isinstance(given, int | np.integer | range)
            and (count := len(given) if isinstance(given, range) else given) > 1e5
        ):
            Limits.of().require_input(3.0 * count, what=f"Variable {key!r}")
        listed = tuple(range(given)) if isinstance(given, int | np.integer) else given
        if isinstance(listed, str | set | frozenset) or not isinstance(listed, Iterable) or not len(listed):
            raise InvalidInput(f"The states of {key!r} must be a count or a sequence of labels, not {given!r}.")
        labels[name_of(key)] = given if isinstance(given, Switch) else names_of(listed, f"list of states of {key!r}")
    return labels


def agreeing(known: dict[Name, Any], more: Iterable[tuple[Name, Any]], what: str) -> None:
    """Add `more` to `known`, and refuse a variable that is described in two ways."""
    for name, value in more:
        if known.setdefault(name, value) != value:
            raise InvalidInput(f"Variable {name!r} has two different {what}: {known[name]} and {value}.")


class Indexed(tuple):
    """Labels from a pandas index, whose order is no choice of the user's."""


@brief
class Factor:
    """Non-negative weights over `scope`, immutable. Zeros are hard; integers, Fractions and symbols stay exact.

    `weights` has one axis for each variable. It may be flat, last variable fastest, if every variable is binary or has
    its `states` given. A Series or DataFrame is read by its labels. Factors multiply, divide and add entry by entry,
    with their states matched by label, and take powers.

    Examples:
        >>> import factoralg as fa
        >>> factor = fa.Factor(("a", "b"), [[1, 2], [3, 4]])
        >>> factor.sum(["b"]).weights.tolist()
        [3, 7]
    """

    __slots__ = ("_is_log", "_labels", "_scope", "_table")
    __array_priority__ = 1
    _title, _heading = "Factor", "weight"

    def __init__(self, scope: Iterable[Name], weights: Any, *, states: States | None = None) -> None:
        self._read(scope, weights, states, False)

    @classmethod
    def from_log(cls, scope: Iterable[Name], log_weights: Any, *, states: States | None = None) -> Factor:
        """From natural logs, with -inf for a forbidden state."""
        made = cls.__new__(cls)
        made._read(scope, log_weights, states, True)
        return made

    def _read(self, scope: Iterable[Name], values: Any, states: States | None, is_log: bool) -> None:
        names, labels = names_of(scope), read_states(states)
        values, indexed = labelled_table(values, names)
        table = table_of(values, log=is_log)
        for name in labels:
            if name not in names:
                raise unknown("variable", name, names, " in the factor's states")
        if table.ndim != len(names):
            shape = tuple(len(labels.get(name, (0, 1))) for name in names)
            if table.ndim != 1 or table.size != math.prod(shape):
                raise InvalidInput(f"The factor over {names} needs {len(names)} axes, but has the shape {table.shape}.")
            table = table.reshape(shape)
        for name, count in zip(names, table.shape):
            if count == 0 or (name in labels and len(labels[name]) != count):
                raise InvalidInput(f"The factor over {names} has {count} states for {name!r}, not as many as it needs.")
        self._scope, self._table, self._is_log, self._labels = names, table, is_log, labels
        if indexed:
            given = self._of(names, table, is_log, labels | {name: Indexed(own) for name, own in indexed.items()})
            self._table = given._in_order(known := dict(labels))._table
            self._labels = {name: Indexed(own) for name, own in known.items()} | labels

    def _in_order(self, known: dict[Name, Any]) -> Factor:
        """With labels from an index in the `known` order. Any that are new are added, 0 to k in rising order."""
        table = self._table
        for name, own in ((name, own) for name, own in self._labels.items() if isinstance(own, Indexed)):
            wanted = known.setdefault(name, tuple(sorted(own) if set(own) == set(range(len(own))) else own))
            table = table.take(
                order_of(own, wanted, f"the factor and of the states of {name!r}"), self._scope.index(name)
            )
        return (
            self
            if table is self._table
            else self._of(self._scope, table, self._is_log, {n: known[n] for n in self._labels})
        )

    @classmethod
    def _of(cls, scope: tuple[Name, ...], table: Any, is_log: bool, labels: Mapping[Name, Any]) -> Factor:
        made = cls.__new__(cls)
        made._scope, made._is_log = scope, is_log
        made._table = np.asarray(table, dtype=getattr(table, "dtype", object)).view()
        made._table.flags.writeable = False
        made._labels = {name: labels[name] for name in scope if name in labels}
        return made

    @property
    def scope(self) -> tuple[Name, ...]:
        return self._scope

    @property
    def shape(self) -> tuple[int, ...]:
        return self._table.shape

    @property
    def states(self) -> Mapping[Name, tuple[Any, ...]]:
        return MappingProxyType({n: self._labels.get(n) or tuple(range(k)) for n, k in zip(self._scope, self.shape)})

    @property
    def weights(self) -> Array:
        """The weights; exact ones as an array of objects."""
        return np.asarray(np.exp(self.log_weights)) if self._is_log else self._table

    @property
    def log_weights(self) -> Array:
        """Float logs of the weights, -inf where a state is forbidden."""
        return to_floats(self._table) if self._is_log else np.asarray(exact_logs(self._table))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.weights, dtype=dtype or float)

    def _axes(self, variables: Iterable[Name]) -> tuple[int, ...]:
        names = names_of(variables)
        for name in names:
            if name not in self._scope:
                raise unknown("variable", name, self._scope, " in this factor")
        return tuple(map(self._scope.index, names))

    def _aligned(self, scope: Sequence[Name]) -> Table:
        axes = [self._scope.index(name) for name in scope if name in self._scope]
        absent = [i for i, name in enumerate(scope) if name not in self._scope]
        return Table(np.expand_dims(self._table.transpose(axes), absent), self._is_log)

    def _combined(self, other: Any, operation: Callable[[Table, Table], Table]) -> Factor:
        """Entry by entry, over the variables of both. The result is an estimate if either is."""
        other = Factor((), other) if is_scalar(other) else other
        if not isinstance(other, Factor):
            return NotImplemented
        counts, labels = dict(zip(self._scope, self.shape)), dict(self._labels)
        kind = type(other) if isinstance(other, type(self)) else type(self)
        other = matched(other, labels)
        agreeing(counts, zip(other._scope, other.shape), "numbers of states")
        agreeing_labels(labels, other._labels.items())
        if (entries := math.prod(counts.values())) > 1e6:
            Limits.whole().require(24.0 * min(entries, 1e300), "The table over the variables of both factors")
        scope = tuple(counts)
        return kind._of(scope, *operation(self._aligned(scope), other._aligned(scope)), labels)

    def __mul__(self, other: Any) -> Factor:
        return self._combined(other, tables.product)

    def __add__(self, other: Any) -> Factor:
        return self._combined(other, tables.total)

    __rmul__, __radd__ = __mul__, __add__

    def __truediv__(self, other: Any) -> Factor:
        """0 / 0 is 0, and any other division by 0 is an error."""
        return self._combined(other, _quotient)

    def __rtruediv__(self, other: Any) -> Factor:
        return Factor((), other) / self if is_scalar(other) else NotImplemented

    def __pow__(self, exponent: Scalar) -> Factor:
        exponent = scalar(exponent, "An exponent")
        if exponent == 0:
            return self._of(self._scope, np.ones(self.shape, object), False, self._labels)
        if exponent.is_negative if is_symbolic(exponent) else exponent < 0:
            return 1 / self**-exponent
        return self._of(self._scope, *tables.power(self._aligned(self._scope), exponent), self._labels)

    def _leaving(self, variables: tuple[Name, ...]) -> tuple[tuple[int, ...], tuple[Name, ...]]:
        if len(variables) == 1 and isinstance(variables[0], list | set):
            variables = names_of(variables[0])
        axes = self._axes(variables or self._scope)
        return axes, tuple(name for i, name in enumerate(self._scope) if i not in axes)

    def sum(self, *variables: Name) -> Factor:
        """Sum the variables out; all of them if none is named."""
        axes, scope = self._leaving(variables)
        if self._is_log or (self._table.dtype == float and self._table.max() > 1e290):
            return self._of(scope, log_sum(self.log_weights, axes), True, self._labels)
        return self._of(scope, self._table.sum(axis=axes), False, self._labels)

    def max(self, *variables: Name) -> Factor:
        """Maximise the variables out; all of them if none is named."""
        axes, scope = self._leaving(variables)
        return self._of(scope, self._table.max(axis=axes), self._is_log, self._labels)

    def condition(self, evidence: Evidence) -> Factor:
        """A variable given one state leaves the scope. `OneOf` and `Likelihood` reweight it instead."""
        factor = self
        for key, finding in evidence.items():
            [axis] = factor._axes([key])
            name = factor._scope[axis]
            if isinstance(finding, OneOf | Likelihood):
                factor = factor * Factor((name,), state_weights(name, factor.states[name], finding))
            else:
                table = factor._table.take(state_index(name, factor.states[name], finding), axis)
                factor = self._of(factor._scope[:axis] + factor._scope[axis + 1 :], table, factor._is_log, self._labels)
        return factor

    def normalized(self, *variables: Name) -> Factor:
        """Scaled to sum to 1 over these variables, for each state of the others. A row of zeros stays.

        If none is named, the whole table sums to 1.
        """
        total = self.sum(*variables)
        if not variables and total._aligned(()).zeros:
            raise ImpossibleEvidence("Every weight of the factor is zero, so it cannot be normalised.")
        return self / total

    def argmax(self) -> dict[Name, Any]:
        """The state of largest weight, as labels by name. Of several, it is the first."""
        logs = self.log_weights  # which refuses symbols
        if logs.max() == -math.inf:
            raise ImpossibleEvidence("Every weight of the factor is zero, so it has no best state.")
        place = np.unravel_index(self._table.argmax(), self.shape)
        return {name: labels[state] for (name, labels), state in zip(self.states.items(), place)}

    def to_pandas(self) -> Any:
        """A DataFrame of one column, with a level of its index for each variable's labels."""
        pandas = load("pandas")
        levels = [pandas.Index(labels, object, tupleize_cols=False) for labels in self.states.values()]
        index = pandas.MultiIndex.from_product(levels, names=self.scope) if len(levels) > 1 else None
        frame = pandas.DataFrame({self._heading: self.weights.flatten()}, levels[0] if len(levels) == 1 else index)
        frame.index.names = self.scope or [None]
        return frame

    def _repr_html_(self) -> str:
        states = islice(product(*self.states.values()), _SHOWN_ROWS)
        values = (
            f"{value:.6g}" if type(value) is float else value for value in self._table.flat[:_SHOWN_ROWS].tolist()
        )
        heading = "log weight" if self._is_log else self._heading
        rows = [(*self._scope, heading), *((*state, value) for state, value in zip(states, values))]
        more = [[f"{self._table.size - _SHOWN_ROWS:,} more rows"]] * (self._table.size > _SHOWN_ROWS)
        return as_html(self._title, [*(list(map(str, row)) for row in rows), *more])

    def __call__(self, state: Mapping[Name, Any]) -> Scalar:
        """The weight of a state, given as labels by name."""
        given = {name_of(key): label for key, label in state.items()}
        if missing := [name for name in self._scope if name not in given]:
            raise InvalidInput(f"The factor also depends on {missing[0]!r}.")
        return self.condition({name: given[name] for name in self._scope}).weights.item()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Factor):
            return NotImplemented
        if self.states != other.states:
            return False
        ours, theirs = self._aligned(self._scope), other._aligned(self._scope)
        return bool(np.all(ours.logs == theirs.logs if ours.is_log or theirs.is_log else ours.values == theirs.values))

    def __hash__(self) -> int:
        return hash(frozenset(self._scope))

    def __repr__(self) -> str:
        table = self._table.tolist() if self._table.size <= 64 else f"<table of shape {self.shape}>"
        states = f", states={self._labels}" if self._labels else ""
        return f"Factor{'.from_log' if self._is_log else ''}({self._scope}, {table}{states})"


def _quotient(top: Table, bottom: Table) -> Table:
    if (bottom.zeros & ~top.zeros).any():
        raise DivisionByZero("A weight that is not 0 cannot be divided by 0. Only 0 / 0 is taken to be 0.")
    return tables.quotient(top, bottom)


def matched(factor: Factor, known: Mapping[Name, Any]) -> Factor:
    """With its states in the `known` order, wherever the labels are the same."""
    labels = dict(factor._labels)
    for name, own in labels.items():
        if name in known and tuple(own) != tuple(known[name]) and set(own) == set(known[name]):
            labels[name] = Indexed(own)
    return factor._of(factor._scope, factor._table, factor._is_log, labels)._in_order(dict(known))


def stored(factor: Factor) -> tuple[Array, bool]:
    """The table as it was given, and whether it holds logs."""
    return factor._table, factor._is_log


def relabelled(factor: Factor, labels: Mapping[Name, Any]) -> Factor:
    """With a model's own copies of the labels that it has."""
    return factor._of(factor._scope, factor._table, factor._is_log, {name: labels[name] for name in factor._labels})
