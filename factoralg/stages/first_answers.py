"""The roughest answers, in a time that grows only with the model's size. `seconds=` keeps them in reserve."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from factoralg.engines.local.search import annealed, repaired
from factoralg.engines.messages.regions import LINK_BYTES
from factoralg.engines.truncation.weighing import log_weights
from factoralg.methods.answers import free_bounds, working_core
from factoralg.methods.variational.belief_propagation import LoopyBP
from factoralg.network.core import Core
from factoralg.network.estimate import Claim, Estimate
from factoralg.network.rounding import ceiling, rounding_margin, valid_beliefs
from factoralg.network.runs import entropy_of, expected, normalized, reduce_runs, run_argmax
from factoralg.network.shape import Network
from factoralg.planning.plan import PlannedStage
from factoralg.problem import Problem
from factoralg.results import Bounds, Inference, MostProbable, Samples, StageRun
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.stages.driver import Turn, drive
from factoralg.stages.ledger import Ledger

# Nanoseconds of one sweep for each link, and sweeps beyond which a first answer gains little.
_LINK_COST, _MOST_MESSAGES, _MOST_ANNEALING = 20.0, 50, 2000
# Added to every probability that is drawn from, so that no possible state is left out.
_FLOOR = 1e-3


def _sweeps(core: Core, seconds: float, most: int) -> int:
    return int(np.clip(1e9 * seconds / (_LINK_COST * core.links + 1), 1, most))


def _passed(core: Core, seconds: float, limits: Limits) -> tuple[Array, float, int, bool]:
    return LoopyBP(max_iterations=_sweeps(core, seconds, _MOST_MESSAGES)).solve(core, limits)


@dataclass(frozen=True)
class MessagePassing:
    """The stage of loopy belief propagation. It vouches for nothing but the bounds that come for free."""

    ledger: Ledger
    seconds: float

    def applies(self) -> bool:
        return not self.ledger.has_answer

    def next_step(self) -> PlannedStage:
        return PlannedStage("loopy BP", self.seconds, LINK_BYTES * self.ledger.core.links)

    def take_step(self, limits: Limits) -> float:
        ledger, core = self.ledger, self.ledger.core
        beliefs, log_z, ledger.passes, settled = _passed(core, self.seconds, limits)
        beliefs = valid_beliefs(core, beliefs)
        marginals = Claim(beliefs[: core.unary_count] * core.shown, 1.0)
        ledger.records["loopy BP"] = Estimate(Claim.of(log_z, math.inf), marginals, beliefs, change=float(not settled))
        ledger.records["free bounds"] = free_bounds(core, beliefs, limits, _sweeps(core, self.seconds, _MOST_MESSAGES))
        return 1.0


@dataclass(frozen=True)
class FirstAnswer:
    """Belief propagation or annealing for about `seconds`. It vouches for nothing but the bounds that come for free."""

    seconds: float

    def infer(self, problem: Problem, limits: Limits) -> Inference:
        ledger, history = Ledger(working_core(problem, limits), limits), list[StageRun]()
        drive([Turn(MessagePassing(ledger, self.seconds), limits)], history, limits)
        return ledger.result(problem, self, history)

    def bounds(self, problem: Problem, limits: Limits) -> Bounds:
        """From below, the mean field of the beliefs or the weight of their likeliest state."""
        core = problem.core
        own, (slots, entries, states) = _passed(core, self.seconds, limits)[0][: core.unary_count], core.shape.incidence
        places = core.shape.state_starts[core.shape.members][slots] + states
        chances = np.exp(np.bincount(entries, np.log(own + 1e-300)[places], len(core.logs)))
        field = -math.inf if core.has_zeros.any() else expected(chances, core.logs) + entropy_of(own)
        lower = max(field, float(core.log_weight(run_argmax(own, core.shape.state_starts))))
        return Bounds(lower - rounding_margin(core), ceiling(core) + rounding_margin(core))

    def state_bounds(self, problem: Problem, limits: Limits) -> Bounds:
        count = problem.core.unary_count
        return Bounds(np.zeros(count), np.ones(count))

    def most_probable(self, problem: Problem, limits: Limits) -> MostProbable:
        core = working_core(problem, limits)
        upper = float(reduce_runs(np.maximum, core.logs, core.shape.offsets).sum())
        return MostProbable.of(problem, self.state(core, limits), upper, core)

    def state(self, core: Core, limits: Limits) -> Array:
        start = run_argmax(core.logs[: core.unary_count], core.shape.state_starts)
        state = annealed(core, start, _sweeps(core, self.seconds, _MOST_ANNEALING), np.random.default_rng(0), limits)
        return repaired(core, state, limits, 1.0)

    def sample(self, problem: Problem, count: int, rng: np.random.Generator, limits: Limits) -> Samples:
        """Each variable is drawn alone."""
        core, starts = problem.core, problem.core.shape.state_starts
        own = normalized(_passed(core, self.seconds, limits)[0][: core.unary_count] + _FLOOR, starts)
        turns, states = (
            rng.random((len(core.variables), count), np.float32),
            np.zeros((len(core.variables), count), np.int32),
        )
        below = np.zeros(len(core.variables))
        for state in range(core.shape.cards.max(initial=0) - 1):
            more = state + 1 < core.shape.cards
            below += own[starts[:-1] + state * more]
            states += turns >= np.where(more, below, 2).astype(np.float32)[:, None]
        logs = core.logs.copy()
        logs[: core.unary_count] -= np.log(own)
        return Samples(
            core.source_state(states.T), log_weights(Network(core.shape, logs), states), False, problem.model
        )
