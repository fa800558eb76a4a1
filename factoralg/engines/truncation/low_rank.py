"""Passes whose projection is the least-squares fit of a tensor train: one sweep each way along a frontier."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from factoralg.engines.messages.dual import agreed_moves, shifted
from factoralg.engines.truncation.train import Overlaps, Train, gate_gradient, stretch
from factoralg.engines.truncation.walks import Walk
from factoralg.network.core import Core
from factoralg.network.rounding import valid_beliefs
from factoralg.network.runs import reduce_runs, spread
from factoralg.network.shape import embedded
from factoralg.planning.frontier import Operation, Sweep, centre_of
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import one_blas_thread

# Iterations of the dual: weight must travel about as far as the frontier is long. They end early at this change.
_LEAST_ITERATIONS, _MOST_ITERATIONS, _SETTLED = 10, 60, 1e-3


@dataclass(frozen=True, eq=False)
class TrainPass:
    """`gap` is between the two directions' log Z. `flaw` is how far a belief was negative or contradicted another."""

    rank: int
    log_z: float
    beliefs: Array
    gap: float
    flaw: float
    lost: float


@dataclass(frozen=True, eq=False)
class Trail:
    """What a sweep leaves for the way back: its last train, one before each span of operations, and all if they fit."""

    train: Train
    checkpoints: list[tuple[range, Train]]
    kept: list[list[Array]]


class LowRank:
    """Passes over one core. At most `segment` operations' trains are held at a time, and the rest are recomputed."""

    def __init__(self, core: Core, sweep: Sweep, limits: Limits) -> None:
        self.core, self._sweep, self._limits = core, sweep, limits
        tables, count, cards = sweep.tables, len(core.variables), core.shape.cards.tolist()
        self._offsets = tables.offsets.tolist()
        starts, slots = tables.slots_by_variable
        # A variable's own table is shared between the operation that brings it in and the one that sums it out.
        homes = np.zeros(core.shape.count - 1, np.int64)
        for number, operation in enumerate(sweep.operations):
            homes[operation.factors] = number
        homes[:count] = tables.slot_factors[slots[starts[:-1]]]
        factors = np.append(np.arange(len(homes)), np.arange(count))
        homes = np.append(homes, tables.slot_factors[slots[starts[1:] - 1]])
        self._places, self._entries = tables.entries_of(homes), embedded(core.shape, factors, tables, homes)
        self._own = int(tables.sizes[homes[:-count]].sum())
        shared = cache(_carriers)  # a lattice has few kinds of operation
        self._patterns = [_pattern(operation, cards, shared) for operation in sweep.operations]
        self.centre_on(core)

    def centre_on(self, core: Core) -> None:
        """Other numbers of the same shape."""
        iterations = min(max(self._sweep.length, _LEAST_ITERATIONS), _MOST_ITERATIONS)
        self._moves = agreed_moves(core, self._sweep.order, iterations, _SETTLED, self._limits)
        self.use(core)

    def use(self, core: Core) -> None:
        """Other numbers of the same shape, which are near enough for the same weights of the least squares.

        A fit keeps what is large in the message, but what matters is the message times the rest of the model. Once the
        tables agree on what is likely, no likely state can be tiny in one part and enormous in the other.
        """
        logs, offsets = shifted(core, self._moves), self._sweep.tables.offsets
        logs[: core.unary_count] /= 2
        tables = np.bincount(self._places, logs[self._entries], offsets[-1])
        tops = reduce_runs(np.maximum, tables, offsets)
        self.core, self._constant = core, float(tops.sum() + logs[-1])
        self._tables = np.exp(tables - spread(np.maximum(tops, -1e300), offsets))

    def _table(self, number: int) -> Array:
        return self._tables[self._offsets[number] : self._offsets[number + 1]]

    def _gates(self, number: int) -> list[Array]:
        gates, centre, places, cells = self._patterns[number]
        filled = np.bincount(places, self._table(number), math.prod(cells)).reshape(cells)
        return [*gates[:centre], filled, *gates[centre:]]

    def _advance(self, train: Train, span: range, keep: bool) -> list[list[Array]]:
        """Returns the sites from before each operation, if it is to `keep` them."""
        operations, kept = self._sweep.operations, []
        for i in span:
            self._limits.report(f"Low rank {train.rank}", i / len(operations) / 2)
            if keep:
                kept.append(list(train.sites))
            train.apply(
                operations[i].low, self._gates(i), operations[(i + 1) % len(operations)].low >= operations[i].low
            )
        return kept

    def forwards(self, rank: int, segment: int) -> Trail | None:
        """None if it lost all the weight."""
        count, train, checkpoints = len(self._sweep.operations), Train(rank), []
        spans = [range(low, min(low + segment, count)) for low in range(0, count, segment)]
        with _in_range() as outcome:
            for span in spans:
                checkpoints.append(train.copy())
                kept = self._advance(train, span, len(spans) == 1)
            outcome.append(Trail(train, list(zip(spans, checkpoints)), kept))
        return outcome[0] if outcome else None

    def backwards(self, trail: Trail) -> Iterator[tuple[int, list[Array], Array]]:
        """Each operation from the last to the first: its number, the sites from before it, and its table."""
        for span, checkpoint in trail.checkpoints[::-1]:
            kept = trail.kept or self._advance(checkpoint.copy(), span, True)
            for i in reversed(span):
                self._limits.report(f"Low rank {checkpoint.rank}", 1 - i / len(self._sweep.operations) / 2)
                yield i, kept[i - span.start], self._table(i)
            del kept

    def walk(self, trail: Trail, walk: Walk) -> Walk:
        with one_blas_thread(), np.errstate(all="ignore"):
            for step in self.backwards(trail):
                walk.step(*step)
        return walk

    def run(self, rank: int, segment: int, walk: Walk | None = None) -> TrainPass | None:
        """None if it lost all the weight. A `walk` goes along on the way back."""
        if (trail := self.forwards(rank, segment)) is None:
            return None
        with _in_range() as outcome:
            outcome += self._back(trail, walk)
        if not outcome:
            return None
        (back, found), forth, offsets = outcome, trail.train, self._sweep.tables.offsets
        totals = reduce_runs(np.add, found, offsets)
        if not (np.isfinite(totals) & (totals > 0)).all():
            return None
        found /= spread(totals, offsets)
        own, count = self._own, self.core.unary_count
        beliefs = np.append(np.bincount(self._entries[:own], found[self._places[:own]], len(self.core.logs) - 1), 1.0)
        late = np.bincount(self._entries[own:], found[self._places[own:]], count)
        flaw = max(-float(found.min()), float(np.abs(late - beliefs[:count]).max()))
        beliefs[:count] = (beliefs[:count] + late) / 2
        log_z, gap = self._constant + (forth.log_scale + back.log_scale) / 2, abs(forth.log_scale - back.log_scale)
        return TrainPass(rank, log_z, valid_beliefs(self.core, beliefs), gap, flaw, forth.lost + back.lost)

    def _back(self, trail: Trail, walk: Walk | None) -> tuple[Train, Array]:
        """The train from the far end, and each table's beliefs up to a scale."""
        operations, found = self._sweep.operations, np.empty(len(self._tables))
        back, lefts, rights = Train(trail.train.rank), Overlaps(False), Overlaps(True)
        for i, sites, table in self.backwards(trail):
            if walk is not None:
                walk.step(i, sites, table)
            low, gates, (_, centre, places, _) = operations[i].low, self._gates(i), self._patterns[i]
            beyond = len(sites) - low - sum(gate.shape[1] > 1 for gate in gates)
            ends = lefts.over(sites, back.sites, low), rights.over(sites, back.sites, beyond)
            slope = gate_gradient(
                ends, stretch(sites, low, gates, 1), gates, stretch(back.sites, low, gates, 2), centre
            )
            found[self._offsets[i] : self._offsets[i + 1]] = slope.ravel()[places] * table
            back.apply(low, [gate.transpose(0, 2, 1, 3) for gate in gates], operations[i - 1].low > low)
        return back, found


@contextmanager
def _in_range() -> Iterator[list[Any]]:
    """For work on trains, which is abandoned if one loses all its weight. It leaves its outcome in the list."""
    with suppress(FloatingPointError), one_blas_thread(), np.errstate(all="ignore"):
        yield []


def _pattern(
    operation: Operation, cards: list[int], gates: Callable[..., Any]
) -> tuple[list[Array], int, Array, tuple[int, ...]]:
    scope = operation.scope
    slots = tuple(
        (cards[a] if a >= 0 else 1, cards[b] if b >= 0 else 1, a == b, a in scope or b in scope)
        for a, b in operation.slots
    )
    return gates(slots or ((1, 1, False, True),), math.prod(cards[v] for v in scope))


def _carriers(
    slots: tuple[tuple[int, int, bool, bool], ...], size: int
) -> tuple[list[Array], int, Array, tuple[int, ...]]:
    """Gates that carry the states of an operation's variables to the one at the centre, which holds its table.

    A slot is its states before and after, whether those are one variable's, and whether the table depends on it.
    Returns the other gates, the centre, and the place of each entry of the table in a gate of the centre's shape.
    """
    sizes = [(before if same else before * after) if used else 1 for before, after, same, used in slots]
    centre, gates = centre_of(sizes), []
    for i, (before, after, same, used) in enumerate(slots):
        left, right = math.prod(sizes[:i]), math.prod(sizes[i + 1 :])
        left, right = left if i <= centre else 1, right if i >= centre else 1
        ks, states, ls = np.indices((left, before if same else before * after, right)).reshape(3, -1)
        xs, ys = (states, states) if same else np.divmod(states, after)
        if i == centre:
            cells = left, before, after, right
            # A variable that comes and goes in one operation is last in the table, and is summed out by sharing places.
            places = np.repeat(np.ravel_multi_index((ks, xs, ys, ls), cells), size // math.prod(sizes))
            continue
        if i < centre:
            ls, right = ks * sizes[i] + states * used, left * sizes[i]
        else:
            ks, left = states * used * right + ls, right * sizes[i]
        gates.append(np.zeros((left, before, after, right)))
        gates[-1][ks, xs, ys, ls] = 1.0
    return gates, centre, places, cells
