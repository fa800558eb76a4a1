"""Goes back through a sweep with many states at once. The trains give each variable's chances, given the later ones."""

from __future__ import annotations

import math

import numpy as np

from factoralg.engines.truncation.train import unchanged
from factoralg.planning.frontier import Sweep
from factoralg.runtime.jit import Array, fused

# This share of each conditional ignores the train, so that no state that the tables allow has the chance 0.
_DEFENCE = 1e-14


@fused
def _chances(
    lefts: Array, rights: Array, table: Array, known: Array, strides: Array, moves: Array, states: Array, out: Array
) -> None:
    """Of each joint state of the variables to draw. A fit may be negative, and then only its size is taken."""
    sharing = out.shape[1] // lefts.shape[1]
    for walker in range(len(out)):
        first, total, allowed = 0, 0.0, 0.0
        for i in range(len(known)):
            first += states[walker, known[i]] * strides[i]
        for option in range(out.shape[1]):
            value = 0.0
            for bond in range(rights.shape[1]):
                value += lefts[walker, option // sharing, bond] * rights[walker, bond]
            out[walker, option] = abs(value) * table[first + moves[option]]
            total, allowed = total + out[walker, option], allowed + table[first + moves[option]]
        for option in range(out.shape[1]):
            plain = table[first + moves[option]] / allowed if allowed > 0 else 1 / out.shape[1]
            fitted = out[walker, option] / total if total > 0 else plain
            out[walker, option] = (1 - _DEFENCE) * fitted + _DEFENCE * plain


@fused
def _take(chances: Array, turns: Array, unknown: Array, cards: Array, states: Array, logs: Array) -> None:
    """The first walkers draw, each with its turn. The others follow the states that they were given."""
    for walker in range(len(states)):
        chosen = 0
        if walker < len(turns):
            left = turns[walker]
            for option in range(chances.shape[1]):
                chosen = option if left >= 0 and chances[walker, option] > 0 else chosen
                left -= chances[walker, option]
            rest = chosen
            for i in range(len(unknown) - 1, -1, -1):
                states[walker, unknown[i]] = rest % cards[unknown[i]]
                rest //= cards[unknown[i]]
        else:
            for variable in unknown:
                chosen = chosen * cards[variable] + states[walker, variable]
        logs[walker] += math.log(chances[walker, chosen]) if chances[walker, chosen] > 0 else -np.inf


class _Side:
    """For each walker, one end of the train at its states. Only what lies beyond a changed site is computed again."""

    def __init__(self, from_right: bool, length: int, walkers: int) -> None:
        self._from_right, self._sites, self._products = from_right, list[Array](), list[Array]()
        self.origins: Array | None = None  # once walkers have been chosen among: each one's row in each known product
        self._length, self._ones = length, np.ones((walkers, 1))

    def select(self, kept: Array) -> None:
        self.origins = np.tile(kept, (self._length, 1)) if self.origins is None else self.origins[:, kept]
        self._ones = np.ones((len(kept), 1))

    def _product(self, count: int) -> Array:
        if not count:
            return self._ones
        vectors = self._products[count - 1]
        return vectors if self.origins is None else vectors[self.origins[count - 1]]

    def over(self, sites: list[Array], variables: list[int], count: int, states: Array) -> Array:
        if self._from_right:
            sites, variables = sites[::-1], variables[::-1]
        valid = min(unchanged(self._sites, sites), count)
        vectors, walkers = self._product(valid), np.arange(len(states))
        for at in range(valid, count):
            site = sites[at].T if self._from_right else sites[at]
            rows = walkers * site.shape[1] + states[:, variables[at]]
            vectors = _through(vectors, site).reshape(-1, site.shape[2]).take(rows, axis=0)
            self._sites[at:], self._products[at:] = [sites[at]], [vectors]
            if self.origins is not None:
                self.origins[at] = walkers
        return vectors


def _through(vectors: Array, site: Array) -> Array:
    """As [vector, state, bond]."""
    return vectors.dot(site.reshape(len(site), -1)).reshape(len(vectors), site.shape[1], -1)


class Walk:
    """`count` walkers draw their states, and more follow the `given` ones, as [variable, walker].

    Afterwards `states[walker, variable]` are theirs, and `logs` are the log chances of those.
    """

    def __init__(self, sweep: Sweep, count: int, rng: np.random.Generator, given: Array | None = None) -> None:
        self._sweep, self._count, self._rng, self._cards = sweep, count, rng, sweep.shape.cards
        self.states = np.zeros((count, len(self._cards)), np.uint8 if self._cards.max() <= 256 else np.int32)
        if given is not None:
            self.states = np.concatenate([self.states, given.T.astype(self.states.dtype)])
        self.logs, self._frontier = np.zeros(len(self.states)), list[int]()
        self._sides = [_Side(from_right, sweep.length + 1, len(self.logs)) for from_right in (False, True)]

    @staticmethod
    def bytes_each(sweep: Sweep, rank: int) -> int:
        states = int(sweep.shape.cards.max())
        return 2 * len(sweep.shape.cards) + 16 * (rank + 1) * (sweep.length + 2 * states**2)

    def step(self, number: int, sites: list[Array], table: Array) -> None:
        """Undoes an operation, given the train from before it and its table."""
        operation, frontier, (known, unknown, strides, moves) = (
            self._sweep.operations[number],
            self._frontier,
            self._sweep.drawings[number],
        )
        after = sum(slot[1] >= 0 for slot in operation.slots)
        frontier[operation.low : operation.low + after] = [slot[0] for slot in operation.slots if slot[0] >= 0]
        if not len(unknown):
            return
        places = [frontier.index(v, operation.low) for v, kept in operation.slots if v >= 0 and kept != v]
        lefts, rights = np.ones((len(self.logs), 1, 1)), np.ones((len(self.logs), 1))
        if places:
            lefts = self._sides[0].over(sites, frontier, places[0], self.states)[:, None]
            rights = self._sides[1].over(sites, frontier, len(sites) - 1 - places[-1], self.states)
            for at in range(places[0], places[-1] + 1):
                grown = _through(lefts.reshape(-1, lefts.shape[2]), sites[at]).reshape(
                    *lefts.shape[:2], *sites[at].shape[1:]
                )
                if at not in places:
                    grown = grown[np.arange(len(grown)), :, self.states[:, frontier[at]]]
                lefts = np.ascontiguousarray(grown).reshape(len(grown), -1, sites[at].shape[2])
        chances = np.empty((len(self.logs), len(moves)))
        _chances.compiled(lefts, np.ascontiguousarray(rights), table, known, strides, moves, self.states, chances)
        self._choose(chances, unknown)

    def _choose(self, chances: Array, unknown: Array) -> None:
        _take.compiled(chances, self._rng.random(self._count), unknown, self._cards, self.states, self.logs)

    @property
    def columns(self) -> Array:
        """The states as [variable, walker]."""
        return np.ascontiguousarray(self.states.T, np.int32)


class Beam(Walk):
    """Keeps the `width` likeliest partial states. Of those with one frontier, and so one future, only the best."""

    def __init__(self, sweep: Sweep, width: int, rng: np.random.Generator) -> None:
        super().__init__(sweep, 1, rng)
        self._width, self._marks = width, rng.integers(1 << 62, size=len(self._cards))

    def _choose(self, chances: Array, unknown: Array) -> None:
        options = np.transpose(np.unravel_index(np.arange(chances.shape[1]), self._cards[unknown]))
        self.states[:, unknown] = 0
        on_frontier = [v in self._frontier for v in unknown.tolist()]
        keys = (self.states[:, self._frontier] @ self._marks[self._frontier])[:, None] + options @ (
            self._marks[unknown] * on_frontier
        )
        logs = (self.logs[:, None] + np.log(chances)).ravel()
        order = np.argsort(-logs)[: max(np.count_nonzero(chances), 1)]
        best = order[np.sort(np.unique(keys.ravel()[order], return_index=True)[1])[: self._width]]
        kept, chosen = np.divmod(best, chances.shape[1])
        self.states, self.logs = self.states[kept], logs[best]
        self.states[:, unknown] = options[chosen]
        for side in self._sides:
            side.select(kept)
