"""Runs a plan: picks the executor, falls back from linear arithmetic to logs, and adds up the slices."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

import numpy as np

from factoralg.engines.contraction.compiled import CompiledExecutor, is_worthwhile
from factoralg.engines.contraction.decoding import decode
from factoralg.engines.contraction.lanes import Variants, lanes_for, run_lanes
from factoralg.engines.contraction.portable import EinsumExecutor
from factoralg.engines.contraction.semirings import LINEAR, LOG, MAX, Floats, RangeLost
from factoralg.errors import ImpossibleEvidence
from factoralg.network.runs import log_sum, reduce_runs, spread, to_logs
from factoralg.network.shape import Network, Shape
from factoralg.planning.budget import MAX_SECONDS, fitted_plan
from factoralg.planning.plan import ContractionPlan
from factoralg.planning.schedule import OUT, Program
from factoralg.planning.search import Strategy, search
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import cached

EXECUTORS = "compiled", "einsum"
Outcome = TypeVar("Outcome")


class Runner:
    """Answers questions about any numbers that fit one plan. Several threads may use it at once.

    Without `executor`, the portable one is used until the process has had enough work to repay the compiled one.
    """

    def __init__(self, plan: ContractionPlan, limits: Limits, executor: str | None = None, repeats: int = 1) -> None:
        self.plan, self.limits = plan, limits
        self._asked, self._repeats, self.executor = executor, repeats, executor or "einsum"
        self._idle: dict[bool, list[_Run]] = {False: [], True: []}

    def _choose(self, runs: float) -> None:
        if self._asked is None and self.executor == "einsum" and is_worthwhile(self.plan, runs * self._repeats):
            self.executor, self._idle = "compiled", {False: [], True: []}
        self._repeats = 1

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_idle": {False: [], True: []}}

    def log_total(self, logs: Array, semiring: Floats = LINEAR) -> float:
        """log Z or, in MAX, the largest log weight."""
        totals = self.slice_totals(logs, semiring, range(self.plan.slices))
        return float(totals.max() if semiring == MAX else log_sum(totals) if len(totals) > 1 else totals[0])

    def beliefs(self, logs: Array, semiring: Floats = LINEAR) -> tuple[float, Array]:
        """The total, and the marginal of every entry: a probability in LINEAR, else a log that is 0 at the total."""
        total, beliefs = self.slice_beliefs(logs, semiring, range(self.plan.slices))
        if total == -math.inf:
            raise ImpossibleEvidence
        return total, beliefs

    def first_beliefs(self, logs: Array, factors: int) -> tuple[float, Array]:
        """log Z, which may be -inf, and the beliefs about the first `factors` factors, for less work than all take."""
        if self.plan.slices == 1 and type(self) is Runner:
            return self._attempt(True, LINEAR, _Run.beliefs, logs, True, factors)
        total, beliefs = self.slice_beliefs(logs, LINEAR, range(self.plan.slices))
        return total, beliefs[: self.plan.strategy.shape.offsets[factors]]

    def many_beliefs(self, rows: Variants | Array, factors: int) -> tuple[Array, Array]:
        """For each variant or row of logs, log Z and the beliefs about its first `factors` factors."""
        shape = self.plan.strategy.shape
        variants = rows if isinstance(rows, Variants) else Variants.of_rows(shape, rows)
        totals, beliefs = np.full(len(variants), np.nan), np.zeros((len(variants), shape.offsets[factors]))
        if lanes := lanes_for(self.plan, len(variants), self.limits):
            run_lanes(self.plan.down, variants, lanes, totals, beliefs, self.limits)

        def work(runner: Runner, row: int, limits: Limits) -> None:
            limits.report("Rows", row / len(variants))
            totals[row], beliefs[row] = runner.first_beliefs(variants.logs_of(row), factors)

        left = np.flatnonzero(np.isnan(totals)).tolist()
        self._choose(len(left))
        # Rows share out better than the steps of one row do, where there is memory for an arena each.
        if len(left) > 1 and self.limits.threads * self.plan.peak_bytes <= self.limits.memory and self.is_compiled:
            shared = cache(lambda limits: Runner(self.plan, limits, self.executor))
            self.limits.map(lambda row, limits: work(shared(limits), row, limits), left)
        else:
            for row in left:
                work(self, row, self.limits)
        return totals, beliefs

    @property
    def is_compiled(self) -> bool:
        """Whether it runs here, and without holding Python's lock."""
        return self.executor == "compiled" and type(self) is Runner

    def states(self, logs: Array, semiring: Floats, count: int = 1, rng: Any = 0) -> tuple[float, Array]:
        """The total, and `count` rows of samples or, in MAX, of the best state."""
        rng, shape = np.random.default_rng(rng), self.plan.strategy.shape
        chosen, total = np.zeros(count, np.int64), None
        if self.plan.slices > 1:
            totals = self.slice_totals(logs, semiring, range(self.plan.slices))
            total = float(totals.max() if semiring == MAX else log_sum(totals))
            if total == -math.inf:
                raise ImpossibleEvidence
            shares = np.exp(totals - totals.max())
            chosen += totals.argmax() if semiring == MAX else rng.choice(len(totals), count, p=shares / shares.sum())
        rows = np.empty((count, len(shape.cards)), np.int32)
        for index in sorted(set(chosen.tolist())) or [0]:
            states = np.zeros((len(shape.cards), int(np.sum(chosen == index))), np.int32)
            states[self.plan.slicing] = self._assignment(index)[:, None]
            found = self._attempt(True, semiring, _Run.states, logs[self._entries(index)], states, rng)
            if total is None and (total := found) == -math.inf:
                raise ImpossibleEvidence
            rows[chosen == index] = states.T
        assert total is not None
        return total, rows

    def slice_totals(self, logs: Array, semiring: Floats, indices: range) -> Array:
        return np.array([self._attempt(False, semiring, _Run.up, logs[self._entries(i)]) for i in self._each(indices)])

    def slice_beliefs(self, logs: Array, semiring: Floats, indices: range) -> tuple[float, Array]:
        def one(index: int) -> tuple[float, Array]:
            entries, beliefs = self._entries(index), np.full(len(logs), semiring.zero)
            total, beliefs[entries] = self._attempt(True, semiring, _Run.beliefs, logs[entries], semiring == LINEAR)
            return total, beliefs

        return mixture(map(one, self._each(indices)), semiring)

    def _each(self, indices: range) -> Iterable[int]:
        for done, index in enumerate(indices):
            if len(indices) > 1:
                self.limits.report("Slices", done / len(indices))
            yield index

    def _assignment(self, index: int) -> Array:
        return np.array(np.unravel_index(index, self.plan.strategy.shape.cards[self.plan.slicing]), np.int64)

    @cached
    def _gathering(self) -> tuple[Array, Array]:
        """The entries of the first slice, and how far each sliced variable moves them."""
        whole, part = self.plan.strategy.shape, self.plan.tree.shape
        slots, entries, states = part.incidence
        firsts = spread(whole.offsets[:-1], part.offsets)
        firsts += np.bincount(entries, states * whole.strides[slots], len(firsts)).astype(np.int64)
        moves = [
            np.bincount(whole.slot_factors, whole.strides * (whole.members == v), whole.count)
            for v in self.plan.slicing
        ]
        return firsts, np.array(moves, np.int64)

    def _entries(self, index: int) -> Any:
        if self.plan.slices == 1:
            return slice(None)
        firsts, moves = self._gathering
        return firsts + spread(self._assignment(index) @ moves, self.plan.tree.shape.offsets)

    def _attempt(self, down: bool, semiring: Floats, job: Callable[..., Outcome], *arguments: Any) -> Outcome:
        self._choose(1)
        self._idle[not down].clear()  # one arena at a time, or the peak would be their sum
        idle = self._idle[down]
        try:
            run = idle.pop()
        except IndexError:
            run = _Run(self.plan.down if down else self.plan.up, self.executor, self.limits, self.plan.slices == 1)
        try:
            if semiring != LINEAR or LINEAR in run.executor.semirings:
                try:
                    return job(run, semiring, *arguments)
                except RangeLost:
                    pass
            return job(run, LOG, *arguments)
        finally:
            idle.append(run)


def mixture(parts: Iterable[tuple[float, Array]], semiring: Floats) -> tuple[float, Array]:
    """The total and beliefs of a whole, from those of its disjoint parts."""
    add = np.maximum if semiring == MAX else np.logaddexp
    remaining = iter(parts)
    total, beliefs = next(remaining)
    for part, more in remaining:
        if total == -math.inf:
            total, beliefs = part, more
        elif part > -math.inf:
            # Differences first: with huge totals, their rounded sum would not tell the shares apart.
            old, new = -add(0, part - total), -add(0, total - part)
            beliefs = (
                beliefs * np.exp(old) + more * np.exp(new) if semiring == LINEAR else add(beliefs + old, more + new)
            )
            total = float(add(total, part))
    return total, beliefs


class _Run:
    """One program in one arena."""

    def __init__(self, program: Program, executor: str, limits: Limits, reports: bool) -> None:
        self.program, self.arena, self.limits, self.reports = program, np.empty(program.size), limits, reports
        self.executor: Any
        if executor == "compiled":
            self.executor = CompiledExecutor(program, self.arena, limits)
        else:
            self.executor = EinsumExecutor(program, self.arena, limits)
        self.done = np.cumsum(program.costs) / program.costs.sum()

    def _advance(self, low: int, high: int) -> None:
        heavy = self.executor.heavy
        for index in heavy[bisect_left(heavy, low) : bisect_left(heavy, high)]:
            self.executor.run(low, index)
            self.executor.run_heavy(index)
            low = index + 1
            if self.reports:
                self.limits.report("Contracting", self.done[index])
        self.executor.run(low, high)

    def up(self, semiring: Floats, logs: Array) -> float:
        """The total. Leaves the gradient at the root set for the way down."""
        scale = self.executor.load(semiring, logs)
        if scale == -math.inf or not self.program.phases:
            self.arena[self.program.inputs] = 1.0 if semiring == LINEAR else 0.0
            return scale
        _, low, high = self.program.phases[0]
        self._advance(low, high)
        place = self.program.operations[high - 1, OUT]
        root = float(self.arena[place])
        if semiring == LINEAR and root == 0:
            return -math.inf
        self.arena[place] = 1 / root if semiring == LINEAR else 0.0
        return scale + self.executor.shift() + (math.log(root) if semiring == LINEAR else root)

    def beliefs(self, semiring: Floats, logs: Array, linear: bool, factors: int | None = None) -> tuple[float, Array]:
        offsets = self.program.tree.shape.offsets[: None if factors is None else factors + 1]
        total, count, self.executor.wanted = self.up(semiring, logs), offsets[-1], len(offsets) - 1
        if total == -math.inf:
            return total, np.zeros(count)
        for _, low, high in self.program.phases[1:]:
            self._advance(low, high)
        tables, gradients = self.arena[:count], self.arena[self.program.inputs :][:count]
        if semiring == LINEAR:
            if not gradients.max(initial=0) < np.inf:
                raise RangeLost
            weights = tables * gradients
            return total, weights / spread(reduce_runs(np.add, weights, offsets), offsets)
        beliefs = tables + gradients
        beliefs -= spread(reduce_runs(np.maximum, beliefs, offsets), offsets)
        if semiring == LOG:
            beliefs -= spread(to_logs(reduce_runs(np.add, np.exp(beliefs), offsets)), offsets)
        return total, np.exp(beliefs) if linear else beliefs

    def states(self, semiring: Floats, logs: Array, states: Array, rng: np.random.Generator) -> float:
        total = self.up(semiring, logs)
        pick = decode.sized(states.size * 20 + self.program.costs.sum() / 10)
        for down, low, high in self.program.phases[1:] if total > -math.inf and states.size else ():
            if down:
                pick(semiring.code, self.program.operations[low:high], *self.program.axes, self.arena, states, rng)
            else:
                self._advance(low, high)
        return total


def best_of(network: Network, limits: Limits, strategy: Strategy) -> tuple[float, Array]:
    """The largest log weight of a narrow network, and a state that has it."""
    total, states = solver(network.shape, limits, strategy=strategy).states(network.logs, MAX)
    return total, states[0]


def solver(shape: Shape, limits: Limits, repeats: int = 1, strategy: Strategy | None = None) -> Runner:
    """An exact runner for a narrow network that some method has built for its own use."""
    plan = fitted_plan(strategy or search(shape, limits), range(len(shape.cards)), limits.memory, MAX_SECONDS)
    return Runner(plan, limits, repeats=repeats)
