"""For Z alone: takes out the variables that their own clauses define.

Such a variable has at most one possible state, whatever the others are, so the solutions without it are as many. It
goes only if its resolvents join its neighbours to just one of them. The graph is then a minor of what it was, and so
its treewidth never rises.
"""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Iterable

import numpy as np

from factoralg.algebra.factor import Factor, stored
from factoralg.algebra.lowering import Lowered
from factoralg.algebra.model import Model, lowered, model_of, with_rules
from factoralg.algebra.rules.definitions import Clause
from factoralg.planning.elimination import Graph
from factoralg.planning.orders import sweep
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits

# A literal is 2 · variable + the state that satisfies it.
Literals = frozenset[int]
# Tables with more variables or zeros are not read as clauses, and a variable with more pairs of clauses stays.
_MOST_VARIABLES, _MOST_ZEROS, _MOST_PAIRS = 12, 32, 4096
# Guesses in the proof that a variable is defined. An "and" needs none, and a parity one for each input.
_MOST_GUESSES = 64
# A narrower model is summed faster than Python resolves it.
_WORTH_WIDTH = 12
# With fewer of the variables gone, the model's own tables serve better than what is left of their clauses.
_LEAST_SHARE = 0.05
# A clause of up to so many variables goes back into a table.
_SHORT_CLAUSE = 5
# Seconds that reading a factor as clauses, resolving and writing back take.
_FACTOR_SECONDS = 1e-4


def _is_refuted(clauses: list[Literals]) -> bool:
    """Whether a short search shows that no state satisfies them all."""
    stack, guesses = [clauses], 0
    while stack:
        left = stack.pop()
        if not left or guesses > _MOST_GUESSES:
            return False
        shortest = min(left, key=len)
        guesses += len(shortest) > 1
        if shortest:
            for literal in (min(shortest), min(shortest) ^ 1)[: len(shortest)]:
                stack.append([clause - {literal ^ 1} for clause in left if literal not in clause])
    return True


class _Formula:
    def __init__(self, clauses: Iterable[Literals]) -> None:
        self.clauses, self._holders = dict[Literals, None](), defaultdict[int, dict[Literals, None]](dict)
        for clause in clauses:
            self._add(clause)

    def _add(self, clause: Literals) -> None:
        self.clauses[clause] = None
        for literal in clause:
            self._holders[literal][clause] = None

    def _neighbours(self, v: int) -> set[int]:
        return {literal >> 1 for own in (2 * v, 2 * v + 1) for clause in self._holders[own] for literal in clause}

    def _is_contraction(self, resolvents: list[Literals]) -> bool:
        near = {v: self._neighbours(v) for v in {literal >> 1 for clause in resolvents for literal in clause}}
        pairs = ({a >> 1, b >> 1} for clause in resolvents for a, b in itertools.combinations(clause, 2))
        new = [pair for pair in pairs if min(pair) not in near[max(pair)]]
        return not new or bool(set.intersection(*new))

    def resolve(self, v: int) -> set[int] | None:
        """Returns its former neighbours, if it was taken out."""
        offs, ons = ([clause - {own} for clause in self._holders[own]] for own in (2 * v, 2 * v + 1))
        if len(offs) * len(ons) > _MOST_PAIRS or not _is_refuted(offs + ons):
            return None
        resolvents: list[Literals] = []
        for clause in sorted((a | b for a in offs for b in ons if not any(one ^ 1 in b for one in a)), key=len):
            if not any(other <= clause for other in resolvents):
                resolvents.append(clause)
            if len(resolvents) > len(offs) + len(ons):
                return None
        if not self._is_contraction(resolvents):
            return None
        near = self._neighbours(v)
        for clause in [*self._holders[2 * v], *self._holders[2 * v + 1]]:
            del self.clauses[clause]
            for literal in clause:
                del self._holders[literal][clause]
        for clause in resolvents:
            self._add(clause)
        return near


def _clauses_of(source: Lowered, part: object) -> list[Literals] | None:
    """None unless it is a clause, or a table of a few zeros among ones."""
    if isinstance(part, Clause):
        positions = zip(source.positions(part.scope), part.literals.values())
        return [frozenset(2 * v + source.labels_at(v).index(label) for v, label in positions)]
    if not isinstance(part, Factor) or set(part.shape) != {2} or len(part.shape) > _MOST_VARIABLES:
        return None
    table, is_log = stored(part)
    zeros = table == (-np.inf if is_log else 0)
    if not (zeros | (table == (0 if is_log else 1))).all() or zeros.sum() > _MOST_ZEROS:
        return None
    return list(
        map(frozenset, (2 * np.array([source.index[name] for name in part.scope]) + 1 - np.argwhere(zeros)).tolist())
    )


def _is_worthwhile(source: Lowered, tau: int | None) -> bool:
    if source.ruled is not None and any(isinstance(rule, Clause) for rule in source.ruled.rules):
        return True
    plain = source if source.ruled is None else source.ruled.plain
    if plain.polynomial is not None or not plain.has_hard_tables:
        return False
    graph = Graph.of(plain.shape)
    return graph.eliminate(sweep(graph, 0)).width > min(tau or _WORTH_WIDTH, _WORTH_WIDTH)


def resolved(model: Model, limits: Limits, tau: int | None = None) -> Model:
    """A model with the same variables and Z. Those that were taken out are in no factor, and are observed."""
    source = lowered(model)
    if _FACTOR_SECONDS * source.part_count > limits.remaining or not _is_worthwhile(source, tau):
        return model
    clauses, others, findings = list[Literals](), [], dict(source.findings)
    for part in model.factors:
        limits.unhurried().check()
        if (own := _clauses_of(source, part)) is None:
            others.append(part)
        else:
            clauses += own
    for v, weights in source.findings.items():
        if weights in ((0, 1), (1, 0)):
            clauses.append(frozenset([2 * v + findings.pop(v).index(1)]))
    held = {*findings, *(source.index[name] for part in others for name in part.scope)}
    formula, waiting, gone = (
        _Formula(clauses),
        deque(v for v in reversed(range(len(source.cards))) if v not in held),
        list[int](),
    )
    queued = {*waiting, *held}
    while waiting and limits.remaining > 0:
        limits.unhurried().report("Resolving", len(gone) / len(source.cards))
        if (near := formula.resolve(v := waiting.popleft())) is None:
            queued.discard(v)
        else:
            gone.append(v)
            waiting.extend(sorted(near - queued))
            queued |= near
    if len(gone) <= _LEAST_SHARE * len(source.cards):
        return model
    written = [*others, *_as_factors(source, formula.clauses)]
    tables = tuple(part for part in written if isinstance(part, Factor))
    findings |= dict.fromkeys(gone, (1, 0))
    plain = Lowered(source.variables, source.cards, source.labels, findings, listed=tables)
    return with_rules(model_of(plain), [part for part in written if not isinstance(part, Factor)])


def _as_factors(source: Lowered, clauses: Iterable[Literals]) -> list[Factor | Clause]:
    """Short clauses on the same variables share a table."""
    tables, long = dict[tuple[int, ...], Array](), list[Clause]()
    for literals in map(sorted, clauses):
        scope = tuple(one >> 1 for one in literals)
        if len(scope) > _SHORT_CLAUSE:
            long.append(Clause({source.variables[one >> 1]: source.labels_at(one >> 1)[one & 1] for one in literals}))
        else:
            table = tables.setdefault(scope, np.ones((2,) * len(scope), np.int64))
            table[tuple(1 - (one & 1) for one in literals)] = 0
    return [*(Factor([source.variables[v] for v in scope], table) for scope, table in tables.items()), *long]
