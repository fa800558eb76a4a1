"""Exact inference on rows of evidence: under a plan for the columns that all rows observe, or one for each row."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from factoralg.algebra.model import lowered
from factoralg.algebra.rows import MISSING, Rows
from factoralg.engines.contraction.batches.variants import Variants
from factoralg.engines.contraction.runner import Runner
from factoralg.engines.contraction.semirings import MAX
from factoralg.errors import ImpossibleEvidence, TooExpensive
from factoralg.methods.exact.junction_tree import Exact
from factoralg.network.core import Core, reduce
from factoralg.network.runs import spread
from factoralg.network.shape import Shape
from factoralg.planning.plan import ENTRY_COST
from factoralg.planning.search import SECOND, Strategy, is_good_enough, rough, search
from factoralg.problem import Problem
from factoralg.queries.question import Question
from factoralg.rewrites.pieces import Pieces, whole_entries
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits

# Nanoseconds that reducing and planning a small job take: in all, and for each factor and entry.
_PLANNING, _PER_FACTOR, _PER_ENTRY = 1e6, 2e3, 3.0
# And those of a run, for each entry of its cliques.
_RUNNING_CLIQUES = 3.0
# One call plans afresh only if its plan takes this many times as long as that, and evidence cuts it this many times.
_WORTH_PLANNING, _NARROWED = 10, 4
_CHUNK_BYTES = 1 << 26


def _planning(core: Core) -> float:
    return _PLANNING + _PER_FACTOR * core.shape.count + _PER_ENTRY * len(core.logs)


def _running(strategy: Strategy) -> float:
    return _RUNNING_CLIQUES * strategy.cost + ENTRY_COST * float(strategy.shape.offsets[-1])


def _inherited(strategy: Strategy, shape: Shape, variables: Array) -> Strategy:
    """The same order, for a shape over some of the strategy's variables."""
    return Strategy.given(shape, np.argsort(strategy.elimination.positions[variables]))


def is_narrowed(problem: Problem, core: Core, runner: Runner) -> bool:
    """Whether the problem's evidence leaves so much less of the core that it deserves a plan of its own."""
    strategy = runner.plan.strategy
    if runner.plan.seconds * SECOND < _WORTH_PLANNING * _planning(core):
        return False
    part = problem.core
    if not np.isin(part.variables, core.variables).all():
        return False
    narrowed = _inherited(strategy, part.shape, np.searchsorted(core.variables, part.variables))
    return narrowed.elimination.log_entries < strategy.elimination.log_entries - np.log2(_NARROWED)


def exact_rows(rows: Rows, core: Core, method: Exact, runner: Runner, *, tropical: bool = False) -> tuple[Array, Array]:
    """log Z and the marginals of the model's own variables, by row; or the largest log weight and its state.

    The runner has a plan for the whole core.
    """
    (rows, copies), cards = rows.distinct(), lowered(rows.model).cards
    log_zs = np.full(len(rows), -np.inf)
    flat = np.zeros((len(rows), len(cards)), np.int32) if tropical else np.zeros((len(rows), cards.sum()))
    if len(rows):
        _Batch(rows, core, method, runner).run(log_zs, flat, tropical=tropical)
    return (log_zs, flat) if copies is None else (log_zs[copies], flat[copies])


def rows_in_pieces(rows: Rows, question: Question, log_zs: Array, flat: Array) -> Array:
    """Fills in the rows whose observed cells cut the problem into narrow pieces. Returns the others."""
    problem, limits, (method, tau) = question.problem, question.limits, question.exact or (Exact(), None)
    if problem.network.is_extreme:
        return np.arange(len(rows))
    shape, logs = problem.network.shape.with_unaries_first(), np.append(problem.state_logs, problem.network.logs)
    states, left = rows.states.copy(), np.isin(np.arange(len(rows)), list(rows.soft))
    for v, state in problem.known.items():
        states[states[:, v] == MISSING, v] = state
    step = max(1, min(limits.memory, _CHUNK_BYTES) // (32 * (len(shape.members) + shape.count)))
    for low in range(0, len(rows), step):
        entries, shown = whole_entries(shape, states[low : low + step])
        log_zs[low : low + step] = np.where(shown, logs[entries], 0).sum(axis=1)
        at, variables = np.nonzero(shown[:, : len(shape.cards)])
        flat[low + at, entries[at, variables]] = 1.0
    pieces = Pieces(shape, states, limits)
    for kind in pieces.kinds:
        strategy, count = kind.strategy, kind.shape.state_starts[-1]
        if _running(strategy) > _planning(problem.core) or strategy.width > (tau or strategy.width):
            left[kind.rows] = True  # alone, a row is also narrowed by its zeros and rewritten
            continue
        for found in pieces.solved(kind, method.runner_of(strategy, limits, repeats=len(kind.rows)), logs):
            np.add.at(log_zs, found.rows, found.log_zs)
            flat[found.rows[:, None], found.entries[:, :count]] = found.beliefs[:, :count]
    log_zs[left] = -np.inf
    return np.flatnonzero(left)


class _Columns:
    """The core with the variables in `fixed` taken out of its tables. The free variables' own tables come first."""

    def __init__(self, core: Core, fixed: Array) -> None:
        self._core, self._fixed, count = core, fixed, len(core.variables)
        self._order = np.argsort(np.append(fixed, np.ones(core.shape.count - count, bool)), kind="stable")
        self._whole, self.free = core.shape.select(self._order), np.flatnonzero(~fixed)
        self._slots = ~fixed[self._whole.members]
        kept = self._whole.keeping(self._slots)
        self.shape = Shape(kept.cards[self.free], kept.starts, (np.cumsum(~fixed) - 1)[kept.members])

        self._sources = np.flatnonzero(core.is_varying)
        self._forced = core.alive.copy()
        self._forced[self._sources] = False

    def _shown(self, rows: Rows) -> tuple[int, Array]:
        """How many of the free variables are the model's own, and their states in the core."""
        count = int(np.sum(self._core.variables[self.free] < rows.states.shape[1]))
        return count, np.flatnonzero(~spread(self._fixed, self._core.shape.state_starts))[
            : self.shape.state_starts[count]
        ]

    def _chunks(self, rows: Rows, limits: Limits) -> Iterator[tuple[slice, Array, Variants, Array]]:
        """Some rows, the fixed variables' states in the source, their tables, and the log weight that those lack."""
        core, (slots, entries, states), (shown, own) = self._core, self.shape.incidence, self._shown(rows)
        moves = states * self._whole.strides[self._slots][slots]
        within = np.bincount(entries, moves, self.shape.offsets[-1]).astype(np.int64)
        fixed = core.variables[self._fixed]
        more = bool(rows.soft) or np.delete(rows.states, fixed, axis=1).max(initial=MISSING) != MISSING
        step = max(1, min(limits.memory, _CHUNK_BYTES) // (16 * core.shape.count + 64 * len(core.alive)))
        for part in (slice(low, min(low + step, len(rows))) for low in range(0, len(rows), step)):
            seen = rows.states[part, fixed] + core.source.state_starts[fixed]
            picks, logs, offsets = self._picks(seen), core.logs, core.shape.offsets
            extra = np.where(core.alive[seen].all(axis=1), 0.0, -np.inf)
            if more:  # each row gets its own table for each free variable
                given = rows.state_logs(range(part.start, part.stop))
                firsts = len(logs) + len(own) * np.arange(len(seen))[:, None] + self.shape.state_starts[:shown]
                logs = np.append(logs, logs[own] + given[:, self._sources[own]])
                picks[:shown], offsets = firsts.T, np.concatenate([offsets[:-1], firsts.ravel(), [len(logs)]])
                extra += given[:, self._forced[: given.shape[1]]].sum(axis=1)
            yield part, seen, Variants(self.shape, logs, offsets, picks, within), extra

    def solve(self, rows: Rows, runner: Runner, log_zs: Array, flat: Array) -> None:
        shown, own = self._shown(rows)
        # One gather lays the marginals out; the last two columns hold 0 and 1.
        columns = len(own) + self._forced[: flat.shape[1]].astype(np.int64)
        columns[self._sources[own]] = np.arange(len(own))
        for part, seen, variants, extra in self._chunks(rows, runner.limits):
            totals, beliefs = runner.many_beliefs(variants, shown)
            padded = np.pad(beliefs, ((0, 0), (0, 2)), constant_values=1.0)
            padded[:, -2], log_zs[part] = 0.0, totals + extra
            np.take(padded, columns, axis=1, out=flat[part], mode="clip")
            np.put_along_axis(flat[part], seen, 1.0, axis=1)

    def decode(self, rows: Rows, runner: Runner, log_weights: Array, indices: Array) -> None:
        core = self._core
        for part, _, variants, extra in self._chunks(rows, runner.limits):
            totals, found = runner.many_states(variants)
            states = np.zeros((len(found), len(core.variables)), np.int32)
            states[:, self.free], log_weights[part] = found, totals + extra
            given = rows.states[part]
            indices[part] = np.where(given == MISSING, core.source_state(states)[:, : given.shape[1]], given)

    def _picks(self, seen: Array) -> Array:
        """Where each table's part begins, for rows of the fixed variables' states in the source's numbering."""
        core, whole = self._core, self._whole
        states = np.maximum(core.state_targets[seen.T] - core.shape.state_starts[:-1][self._fixed, None], 0)
        picks, numbers = np.repeat(core.shape.offsets[self._order, None], len(seen), 1), np.cumsum(self._fixed) - 1
        for slot in np.flatnonzero(~self._slots).tolist():
            picks[whole.slot_factors[slot]] += whole.strides[slot] * states[numbers[whole.members[slot]]]
        return picks


class _Batch:
    def __init__(self, rows: Rows, core: Core, method: Exact, runner: Runner) -> None:
        self._rows, self._core, self._method, self._runner, self._limits = rows, core, method, runner, runner.limits

    def _together(self) -> tuple[_Columns, Runner] | None:
        """None if the rows are better run apart. Where a plan of their own does not fit, the engine's still does."""
        count = len(self._rows)
        fixed = np.isin(self._core.variables, np.flatnonzero(self._rows.states.min(axis=0) != MISSING))
        strategy, runner = self._runner.plan.strategy, self._runner
        # A plan for the observed columns cannot repay itself on a batch that is quicker than the planning.
        fixed &= count * _running(strategy) > _planning(self._core)
        columns = _Columns(self._core, fixed)
        with suppress(TooExpensive):
            if fixed.any():
                strategy = self._planned(columns.shape, columns.free, count)
            if self._is_better_apart(strategy):
                return None
            if fixed.any():
                runner = self._method.runner_of(strategy, self._limits, repeats=count)
        return _Columns(self._core, fixed & False) if runner is self._runner and fixed.any() else columns, runner

    def run(self, totals: Array, found: Array, *, tropical: bool) -> None:
        """Fills in log Z and the marginals by row or, if `tropical`, the largest log weight and the best state."""
        if (shared := self._together()) is None:
            with suppress(TooExpensive):
                self._limits.map(partial(self._alone, totals, found, tropical), range(len(totals)))
                return
        columns, runner = shared or (_Columns(self._core, np.zeros(len(self._core.variables), bool)), self._runner)
        (columns.decode if tropical else columns.solve)(self._rows, runner, totals, found)

    def _planned(self, shape: Shape, variables: Array, runs: int) -> Strategy:
        shape = shape.ranked_as(self._core.shape, variables)
        if self._method.order is None and runs == 1:
            return found if is_good_enough(found := rough(shape)) else search(shape, self._limits, patience=0)
        strategy = _inherited(self._runner.plan.strategy, shape, variables)
        if self._method.order is None and runs * strategy.cost > _PLANNING:
            return min(
                strategy, search(shape, self._limits, patience=0), key=lambda option: option.elimination.log_entries
            )
        return strategy

    def _part(self, row: int) -> tuple[Core, Strategy, float]:
        """What a row leaves of the core, a plan for it, and the log weight of its evidence on other variables."""
        core, given = self._core, self._rows.state_logs(range(row, row + 1))[0]
        given = np.pad(given, (0, len(core.alive) - len(given)))
        ours = (core.state_targets >= 0) & (core.state_targets < core.unary_count)
        part = reduce(core, given[ours])
        return part, self._planned(part.shape, part.variables, 1), given[core.alive & ~ours].sum()

    def _is_better_apart(self, shared: Strategy) -> bool:
        """Zeros, or evidence that differs from row to row, can leave each row far less than the rows share."""
        together, costs = _running(shared), []
        if together < _planning(self._core) or self._method.client is not None:
            return False
        for row in range(min(len(self._rows), 2)):
            with suppress(ImpossibleEvidence):
                costs.append(_running(self._part(row)[1]))
        return bool(costs) and float(np.mean(costs)) + _planning(self._core) < together

    def _alone(self, log_zs: Array, flat: Array, tropical: bool, row: int, limits: Limits) -> None:
        limits.report("Rows", row / len(log_zs))
        with suppress(ImpossibleEvidence):
            part, strategy, constant = self._part(row)
            runner = self._method.runner_of(strategy, limits.holding(limits.memory // self._limits.threads))
            if tropical:
                total, [state] = runner.states(part.logs, MAX)
                log_zs[row], flat[row] = (
                    total + constant,
                    self._core.source_state(part.source_state(state))[: flat.shape[1]],
                )
                return
            log_z, beliefs = runner.first_beliefs(part.logs, len(part.variables))
            log_zs[row] = log_z + constant
            flat[row] = self._core.state_marginals(part.state_marginals(beliefs))[: flat.shape[1]]
