"""Passes whose projection is the least-squares fit of a tensor train: one sweep each way along a frontier."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from factoralg.engines.truncation.train import Overlaps, Train, gate_gradient, stretch
from factoralg.network.core import Core
from factoralg.network.rounding import valid_beliefs
from factoralg.network.runs import reduce_runs, softmax, spread, starts_of
from factoralg.network.shape import embedded
from factoralg.planning.frontier import Operation, Sweep, centre_of
from factoralg.runtime.jit import Array
from factoralg.runtime.progress import report
from factoralg.runtime.threads import one_blas_thread

# Proportional fitting only sets the weights of the least squares, so a few damped sweeps are enough.
_BALANCING_SWEEPS = 8


@dataclass(frozen=True, eq=False)
class TrainPass:
    """`gap` is between the two directions' log Z. `flaw` is how far a belief was negative or contradicted another."""

    rank: int
    log_z: float
    beliefs: Array
    gap: float
    flaw: float
    lost: float


class LowRank:
    """Passes over one core. At most `segment` operations' trains are held at a time, and the rest are recomputed."""

    def __init__(self, core: Core, sweep: Sweep) -> None:
        self.core, self._sweep = core, sweep
        tables, count, cards = sweep.tables, len(core.variables), core.shape.cards.tolist()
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
        self._logs = _balanced(core)
        self._logs[: core.unary_count] /= 2
        self._patterns = [_pattern(operation, cards) for operation in sweep.operations]

    def run(self, rank: int, segment: int) -> TrainPass | None:
        """None if it lost all the weight."""
        logs, offsets = self._logs, self._sweep.tables.offsets
        tables = np.bincount(self._places, logs[self._entries], offsets[-1])
        tops = reduce_runs(np.maximum, tables, offsets)
        if tops.min() == -np.inf:
            return None
        tables = np.exp(tables - spread(tops, offsets))
        try:
            with one_blas_thread(), np.errstate(all="ignore"):
                forth, back, found = self._both_ways(rank, tables, segment)
        except FloatingPointError:
            return None
        totals = reduce_runs(np.add, found, offsets)
        if not (np.isfinite(totals) & (totals > 0)).all():
            return None
        found /= spread(totals, offsets)
        own, count = self._own, self.core.unary_count
        beliefs = np.append(np.bincount(self._entries[:own], found[self._places[:own]], len(logs) - 1), 1.0)
        late = np.bincount(self._entries[own:], found[self._places[own:]], count)
        flaw = max(-float(found.min()), float(np.abs(late - beliefs[:count]).max()))
        beliefs[:count] = (beliefs[:count] + late) / 2
        log_z = float(tops.sum() + logs[-1] + (forth.log_scale + back.log_scale) / 2)
        gap = abs(forth.log_scale - back.log_scale)
        return TrainPass(rank, log_z, valid_beliefs(self.core, beliefs), gap, flaw, forth.lost + back.lost)

    def _both_ways(self, rank: int, tables: Array, segment: int) -> tuple[Train, Train, Array]:
        operations, offsets = self._sweep.operations, self._sweep.tables.offsets.tolist()
        count, found = len(operations), np.empty(len(tables))

        def gates_of(i: int) -> list[Array]:
            gates, centre, places, cells = self._patterns[i]
            filled = np.bincount(places, tables[offsets[i] : offsets[i + 1]], math.prod(cells)).reshape(cells)
            return [*gates[:centre], filled, *gates[centre:]]

        def advance(train: Train, low: int, keep: bool) -> list[list[Array]]:
            kept = []
            for i in range(low, min(low + segment, count)):
                report(f"Low rank {rank}", i / count / 2)
                kept += [list(train.sites)] * keep
                train.apply(operations[i].low, gates_of(i), operations[(i + 1) % count].low >= operations[i].low)
            return kept

        forth, back, checkpoints, lefts, rights = Train(rank), Train(rank), [], Overlaps(False), Overlaps(True)
        for low in range(0, count, segment):
            checkpoints.append(forth.copy())
            kept = advance(forth, low, low + segment >= count)
        for i in range(count - 1, -1, -1):
            report(f"Low rank {rank}", 1 - i / count / 2)
            if not kept:
                kept = advance(checkpoints[i // segment], i // segment * segment, True)
                del checkpoints[i // segment :]
            sites, low, gates, (_, centre, places, _) = kept.pop(), operations[i].low, gates_of(i), self._patterns[i]
            beyond = len(sites) - low - sum(gate.shape[1] > 1 for gate in gates)
            ends = lefts.over(sites, back.sites, low), rights.over(sites, back.sites, beyond)
            slope = gate_gradient(
                ends, stretch(sites, low, gates, 1), gates, stretch(back.sites, low, gates, 2), centre
            )
            found[offsets[i] : offsets[i + 1]] = slope.ravel()[places]
            back.apply(low, [gate.transpose(0, 2, 1, 3) for gate in gates], operations[i - 1].low > low)
        return forth, back, found * tables


def _pattern(operation: Operation, cards: list[int]) -> tuple[list[Array], int, Array, tuple[int, ...]]:
    scope = operation.scope
    slots = tuple(
        (cards[a] if a >= 0 else 1, cards[b] if b >= 0 else 1, a == b, a in scope or b in scope)
        for a, b in operation.slots
    )
    return _gates(slots or ((1, 1, False, True),), math.prod(cards[v] for v in scope))


@lru_cache(1024)
def _gates(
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


def _balanced(core: Core) -> Array:
    """The same log weights, with what each coupling says about one variable moved to that variable's own table.

    The couplings still to come then favour no state of the frontier, as least squares assumes.
    """
    couplings, logs = core.couplings, core.logs.copy()
    shape, (slots, entries, states) = couplings.shape, couplings.shape.incidence
    starts = starts_of(shape.cards[shape.members])
    targets, wanted = starts[slots] + states, 1 / spread(shape.cards[shape.members], starts)
    moves, rate = np.zeros(len(wanted)), spread(1 / shape.arities[shape.slot_factors], starts)
    for _ in range(_BALANCING_SWEEPS):
        tilted = softmax(couplings.logs + np.bincount(entries, moves[targets]), shape.offsets)
        moves += rate * np.clip(np.log(wanted / (np.bincount(targets, tilted[entries]) + 1e-300)), -8, 8)
    logs[core.unary_count : -1] += np.bincount(entries, moves[targets])
    logs[: core.unary_count] -= np.bincount(shape.slot_states, moves, core.unary_count)
    return logs
