"""The one form of every rule: terms that add to a total in any order, and a weight for each total."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from factoralg.algebra.scalars import Scalar, exact_logs, is_symbolic, rational, to_floats
from factoralg.network.runs import to_logs
from factoralg.network.shape import scaled
from factoralg.runtime.jit import Array
from factoralg.runtime.threads import cached

ON = np.array([0, 1])


class Term(NamedTuple):
    """`adds` has an axis for each variable. It holds whole numbers from 0, which are added with this `chance`."""

    scope: tuple[int, ...]
    adds: Array
    chance: Scalar = 1

    def flipped(self) -> Term:
        return Term(self.scope, self.adds.max() - self.adds)


def weight_array(values: Any) -> Array:
    """Floats where they hold every weight exactly, which is far faster, and otherwise the numbers themselves."""
    exact = np.array(values, object)
    plain = all(not is_symbolic(value) and abs(value) < 1e308 and float(value) == value for value in exact.flat)
    return exact.astype(float) if plain else exact


def alike(chances: Sequence[Scalar], weights: Array) -> tuple[Array, Array]:
    """Both in floats or, if any of them is a fraction or a symbol, both exactly: one float would round the products."""
    if weights.dtype != object and all(type(chance) in (int, float) for chance in chances):
        return np.array(chances, float), weights
    exact = np.frompyfunc(rational, 1, 1)
    return exact(np.array(chances, object)), exact(weights)


def _trimmed(ends: Array) -> Array:
    """Without the rows at the end that only repeat the one before."""
    changes = np.flatnonzero((ends[1:] != ends[:-1]).any(axis=1))
    return ends[: changes[-1] + 2 if len(changes) else 1]


@dataclass(frozen=True, eq=False)
class Accumulator:
    """`ends[total, state]` is the weight, with a column for each state of the `output` or else just one.

    A total beyond the last row counts as that row or, if it `cycles`, starts again from the first. In
    floats, the rule's weights are raised to a `power`.
    """

    terms: tuple[Term, ...]
    ends: Array
    output: int | None = None
    cycles: bool = False
    power: float = 1.0

    @staticmethod
    def counting(terms: Sequence[Term], weights: Sequence[Scalar]) -> Accumulator:
        """With a weight for every total. It counts up or down, whichever has fewer totals to tell apart."""
        ends = weight_array(weights)[:, None]
        up, down = _trimmed(ends), _trimmed(ends[::-1])
        if len(up) <= len(down):
            return Accumulator(tuple(terms), up)
        return Accumulator(tuple(term.flipped() for term in terms), down)

    @staticmethod
    def reaching(terms: Sequence[Term], least: int, output: int | None = None) -> Accumulator:
        """The total is `least` or more: always, or exactly when the output is on."""
        missed, reached = ([0.0], [1.0]) if output is None else ([1.0, 0.0], [0.0, 1.0])
        too_short = sum(int(term.adds.max()) for term in terms) - least + 1
        if least <= too_short:
            return Accumulator(tuple(terms), np.array([missed] * least + [reached]), output)
        return Accumulator(tuple(term.flipped() for term in terms), np.array([reached] * too_short + [missed]), output)

    def with_output_on(self, state: int) -> Accumulator:
        """For an output whose state of this index is on. As built, it is the second."""
        return self if state else replace(self, ends=self.ends[:, ::-1])

    @cached
    def scope(self) -> tuple[int, ...]:
        inputs = dict.fromkeys(v for term in self.terms for v in term.scope)
        return (*inputs, *([] if self.output is None else [self.output]))

    @cached
    def is_noisy(self) -> bool:
        """Only a noisy-or is: each of its terms adds 0 or 1, and it has two rows."""
        return any(term.chance != 1 for term in self.terms)

    def sums_to_one_over(self, variable: int) -> bool:
        """A parity does over any one of its variables, and a rule with an output over that."""
        if variable != self.output or self.power == 1:
            return self.cycles or variable == self.output
        return not self.is_noisy and bool(((self.ends == 0) | (self.ends == 1)).all())

    @cached
    def live(self) -> Array:
        """The rows that have any weight."""
        return np.flatnonzero((self.ends != 0).any(axis=1))

    @cached
    def states(self) -> int:
        """How many partial totals can still matter."""
        return len(self.ends) if self.cycles else int(self.live.max(initial=0)) + 1

    def rows(self, totals: Array) -> Array:
        return totals % len(self.ends) if self.cycles else np.minimum(totals, len(self.ends) - 1)

    def given(self, known: Mapping[int, int]) -> Accumulator:
        """The same weights, over the variables whose states are not known."""
        terms, shift = [], 0
        for term in self.terms:
            if any(v in known for v in term.scope):
                adds = np.asarray(term.adds[tuple(known.get(v, slice(None)) for v in term.scope)])
                least = int(adds.min()) if term.chance == 1 else 0
                term, shift = (
                    Term(tuple(v for v in term.scope if v not in known), adds - least, term.chance),
                    shift + least,
                )
            if term.chance != 0 and term.adds.any():
                terms.append(term)
        ends, output = self.ends[self.rows(np.arange(len(self.ends)) + shift)], self.output
        if output is not None and output in known:
            ends, output = ends[:, [known[output]]], None
        ends = ends if self.cycles else _trimmed(ends)
        return replace(self, terms=tuple(terms) if len(ends) > 1 else (), ends=ends, output=output)

    def table(self) -> Array:
        """The weights, with an axis for each variable of `scope`. Nothing is subtracted."""
        inputs = self.scope[: len(self.scope) - (self.output is not None)]

        def spread(term: Term) -> Array:
            adds = term.adds.transpose(np.argsort([inputs.index(v) for v in term.scope]))
            return adds.reshape([2 if v in term.scope else 1 for v in inputs])

        if self.is_noisy:
            chances, ends = alike([term.chance for term in self.terms], self.ends)
            none, some = np.ones([1] * len(inputs), chances.dtype), np.zeros([1] * len(inputs), chances.dtype)
            for term, chance in zip(self.terms, chances):
                fires = spread(term).astype(chances.dtype) * chance
                none, some = none * (1 - fires), some + none * fires
            weights = np.multiply.outer(none, ends[0]) + np.multiply.outer(some, ends[1])
        else:
            weights = self.ends[self.rows(sum(map(spread, self.terms), np.zeros([2] * len(inputs), np.int64)))]
        return weights.reshape([2] * len(self.scope))

    def log_table(self) -> Array:
        return scaled(np.asarray(exact_logs(self.table())), self.power)

    def log_weights(self, states: Array) -> Array:
        """Of a state of all the model's variables, or of each row of them."""
        return scaled(np.asarray(self._plain_log_weights(states)), self.power)

    def _plain_log_weights(self, states: Array) -> Array:
        added = [term.adds[tuple(states[..., v] for v in term.scope)] for term in self.terms]
        logs, nothing = exact_logs(self.ends), np.zeros(states.shape[:-1], np.int64)
        column = nothing if self.output is None else states[..., self.output]
        if not self.is_noisy:
            return logs[self.rows(sum(added, nothing)), column]
        with np.errstate(divide="ignore"):
            quiet = sum(np.log1p(-to_floats(term.chance) * adds) for term, adds in zip(self.terms, added))
        return np.logaddexp(quiet + logs[0, column], to_logs(-np.expm1(quiet) + 0.0) + logs[1, column])
