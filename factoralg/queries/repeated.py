"""One target, asked again and again while only the values of the evidence change. Its plan is made once."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from factoralg.engines.contraction.runner import Runner
from factoralg.errors import ImpossibleEvidence
from factoralg.methods.exact.standing import quick_runner
from factoralg.network.core import Core, clamped, reduce
from factoralg.network.runs import owners_of, reduce_runs
from factoralg.network.shape import Network
from factoralg.problem import Problem
from factoralg.queries.question import Question
from factoralg.rewrites.protocol import Goal
from factoralg.rewrites.road import BARREN, SEPARATION, Road
from factoralg.runtime.jit import Array

# Nanoseconds that a run may take. The values' zeros often make a longer one much shorter, so it is planned anew.
_QUICK = 1.5e6
# For a larger model, even finding out would take long.
_MOST_SLOTS = 20_000
# Questions that are remembered for each model.
_KEPT = 8


@dataclass(frozen=True, eq=False)
class _Plan:
    """The `core` is that of the tables which matter, with each known variable in its first state."""

    logs: Array  # of those tables
    core: Core
    owners: Array  # the table of each entry that the core has kept
    runner: Runner

    @staticmethod
    def of(question: Question, target: int, known: Array) -> _Plan | None:
        """Only these rewrites do not depend on the values."""
        request = question.road(Goal.DISTRIBUTION, [target]).request
        network = Road(question.problem, request, [BARREN, SEPARATION]).main(question.limits).network
        shape, held = network.shape, known.copy()
        held[np.bincount(shape.members, minlength=len(held)) == 0] = True
        held[target] = False
        core = reduce(Network(shape, np.zeros(len(network.logs))), clamped(shape, np.zeros(len(held), np.int64), held))
        runner = quick_runner(core, _QUICK)
        return None if runner is None else _Plan(network.logs, core, owners_of(shape.offsets)[core.kept], runner)

    def marginal(self, problem: Problem, target: int, state: Array) -> Array:
        """The `state` is 0 for the variables that are not known."""
        core, shape = self.core, self.core.source
        moves = np.bincount(shape.slot_factors, shape.strides * state[shape.members], shape.count).astype(np.int64)
        logs = np.bincount(core.targets, self.logs[core.kept + moves[self.owners]], len(core.logs))
        logs[: core.unary_count] += problem.state_logs[core.is_varying]
        log_z, beliefs = self.runner.first_beliefs(logs, len(core.variables))
        if log_z == -math.inf:
            raise ImpossibleEvidence
        return beliefs[core.state_targets[shape.state_starts[target] : shape.state_starts[target + 1]]]


@dataclass
class _Record:
    times: int = 0
    plan: _Plan | None = None


_records: WeakKeyDictionary[Network, Callable[[Hashable], _Record]] = WeakKeyDictionary()


def repeated_marginal(question: Question, target: int) -> Array | None:
    """None the first time that these variables are observed, and where a plan for all their values would be slow."""
    problem = question.problem
    if not question.is_plain or problem.rules or problem.pairwise is not None:
        return None
    network, starts = problem.network, problem.network.shape.state_starts
    if len(network.shape.members) > _MOST_SLOTS or network.is_extreme:
        return None
    allowed = problem.state_logs > -np.inf
    counts = reduce_runs(np.add, allowed.astype(np.int64), starts)
    if counts[target] < 2 or not counts.all():
        return None
    known = counts == 1
    records = _records.get(network) or _records.setdefault(network, lru_cache(_KEPT)(lambda _: _Record()))
    record = records((target, known.tobytes(), problem.observed.tobytes()))
    record.times += 1
    if record.times == 2:
        record.plan = _Plan.of(question, target, known)
    if record.plan is None:
        return None
    firsts = np.flatnonzero(allowed)[np.cumsum(counts) - counts] - starts[:-1]
    return record.plan.marginal(problem, target, firsts * known)
