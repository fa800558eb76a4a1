"""How often each entry of a network's tables is expected to have occurred, given rows of data."""

from __future__ import annotations

import numpy as np

from factoralg.algebra.data.rows import MISSING, Rows
from factoralg.algebra.model import Model, lowered
from factoralg.engines.contraction.batches.variants import Variants
from factoralg.errors import ImpossibleEvidence
from factoralg.methods.exact.junction_tree import Exact
from factoralg.network.runs import expected, ranges, starts_of, to_logs
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits

# For the rows that are worked on at a time.
_CHUNK_BYTES = 1 << 23
# About the number of passes over the data, which says how much planning and compiling are worth.
_PASSES = 20


class ExpectedCounts:
    """Complete rows are counted once. The others run in batches, in which only the sum of their beliefs is formed.

    `observed` counts each table in the rows that show all its variables.
    """

    def __init__(self, blank: Model, rows: Rows, weights: Array, limits: Limits) -> None:
        self._core, shape, (distinct, copies) = lowered(blank).core, lowered(blank).shape, rows.distinct()
        self._rows, self._weights = distinct, weights if copies is None else np.bincount(copies, weights)
        self._step = max(1, min(limits.memory, _CHUNK_BYTES) // (16 * (len(shape.members) + self._core.shape.count)))
        self.observed, self._whole, gaps = np.zeros(shape.offsets[-1]), np.zeros(shape.offsets[-1]), []
        for low in range(0, len(distinct), self._step):
            states, own = distinct.states[low : low + self._step], self._weights[low : low + self._step]
            shown = np.logical_and.reduceat(states[:, shape.members] != MISSING, shape.starts[:-1], axis=1)
            entries, complete = shape.entries_at(np.maximum(states, 0)), shown.all(axis=1)
            self.observed += np.bincount(entries.ravel(), (shown * own[:, None]).ravel(), len(self.observed))
            self._whole += np.bincount(entries[complete].ravel(), own[complete].repeat(shape.count), len(self.observed))
            gaps.append(low + np.flatnonzero(~complete & (own > 0)))
        self._gaps = np.concatenate(gaps)
        self._runner = None if self.is_complete else Exact().runner(blank, limits, _PASSES)

    @property
    def is_complete(self) -> bool:
        return not len(self._gaps)

    def __call__(self, tables: Array) -> tuple[float, Array]:
        """The log likelihood under these probabilities, and the expected counts."""
        core, logs = self._core, to_logs(tables)
        total, beliefs = expected(self._whole, logs), np.zeros(len(core.logs))
        stock = self._stock(core.gather(logs)) if self._runner else None
        for low in range(0, len(self._gaps), self._step):
            assert self._runner is not None and stock is not None
            rows = self._gaps[low : low + self._step]
            variants, constants = self._variants(*stock, rows)
            log_zs, [summed] = self._runner.many_beliefs(variants, core.shape.count, self._weights[rows])
            if len(impossible := rows[log_zs + constants == -np.inf]):
                raise ImpossibleEvidence(f"Row {impossible[0]} is impossible: its evidence allows no state.")
            total, beliefs = total + float(self._weights[rows] @ (log_zs + constants)), beliefs + summed
        return total, self._whole + core.entry_marginals(beliefs)

    def _stock(self, logs: Array) -> tuple[Array, Array]:
        """The core's tables, then for each state its variable's table with that state alone; and their starts."""
        shape = self._core.shape
        sizes = shape.cards.repeat(shape.cards)
        entries = ranges(shape.state_starts[:-1].repeat(shape.cards), sizes)
        alone = np.where(entries == np.arange(len(sizes)).repeat(sizes), logs[entries], -np.inf)
        return np.append(logs, alone), np.append(shape.offsets[:-1], len(logs) + starts_of(sizes))

    def _variants(self, logs: Array, offsets: Array, rows: Array) -> tuple[Variants, Array]:
        """And the log weight of each row's evidence on variables that have a single state."""
        core, shape, constants = self._core, self._core.shape, np.zeros(len(rows))
        states, picks = self._rows.states[rows][:, core.variables].T, shape.offsets[:-1, None].repeat(len(rows), 1)
        seen = offsets[shape.count + shape.state_starts[:-1, None] + states]
        np.copyto(picks[: len(states)], seen, where=states != MISSING)
        more, firsts = [logs], [offsets[:-1]]
        for place in np.flatnonzero(np.isin(rows, list(self._rows.soft))).tolist():
            given = core.gather(None, self._rows.state_logs(range(rows[place], rows[place] + 1))[0])
            picks[: len(states), place] = len(logs) + (len(more) - 1) * core.unary_count + shape.state_starts[:-1]
            more.append((logs[: len(given)] + given)[: core.unary_count])
            firsts.append(picks[: len(states), place])
            constants[place] = given[-1]
        logs = np.concatenate(more)
        return Variants(
            shape, logs, np.concatenate([*firsts, [len(logs)]]), picks, ranges(0 * shape.sizes, shape.sizes)
        ), constants
