"""The best state that can be found within a width, and a bound on how much better any other can be."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from factoralg.engines.contraction.runner import best_of
from factoralg.engines.local.fusion import Fusion
from factoralg.engines.local.search import annealed, best_in_block, repaired, spans
from factoralg.engines.population.lanes import VECTOR
from factoralg.engines.population.rules import RuleMover
from factoralg.engines.sparse.branching import best_by_frontier
from factoralg.engines.trains.passes import LowRank
from factoralg.engines.trains.walks import Beam
from factoralg.engines.truncation.passes import Truncation
from factoralg.engines.truncation.projections import UPPER
from factoralg.engines.truncation.tape import GREEDY_FIRST
from factoralg.engines.truncation.weighing import log_weights
from factoralg.errors import TooExpensive
from factoralg.methods.relaxations.max_product import TreeReweightedMaxProduct
from factoralg.network.core import Core, clamped, reduce
from factoralg.network.rounding import rounding_margin
from factoralg.network.shape import scaled
from factoralg.planning.search import search as search_order
from factoralg.planning.subgraphs import narrow_block
from factoralg.planning.sweeps.plan import TrainPlan
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import OutOfTime
from factoralg.stages.pass_plan import PassPlan
from factoralg.stages.recentring import Recentring


@dataclass(frozen=True)
class BeamSize:
    """Colder trains lose states to rounding, and warmer ones prefer many good states to the best one."""

    coldness: float  # β times a typical table's range
    width: int  # the partial states that are kept
    rank: int = 45  # cold trains seldom fill it, so it costs little, and at 32 they lose the optimum of large glasses


_WANDERING_TAU = 8  # many narrow passes find better states than a few wide ones
_WANDERING_NOISE = 0.2  # in log weights: enough to make each pass cut other edges
_WANDERING_BETAS = (1.0, 2.0, 3.0)  # colder passes only repeat the best state
_WANDERING_DRAWS = 64  # these take about as long as the pass
_WANDERING_PULL = 0.1  # with more weight on the best state, the centre never leaves it
BEAMS = (
    BeamSize(8, 64),  # suits equal couplings, whose trains fail if they are much colder
    BeamSize(10, 64),
    BeamSize(12, 128),  # tells near ties apart, where couplings vary
    BeamSize(9, 128),
    BeamSize(7, 512),
)
# Under `tau=`, so many beams take about as long as the passes.
_BEAMS = 2
# The fewest sweeps in which chains settle under rules.
_LEAST_COOLING = 100


class StateSearch:
    """Keeps the best state of all that it is shown."""

    def __init__(self, run: Recentring, limits: Limits) -> None:
        self.run, self.core, self._limits = run, run.core, limits
        self._rng = np.random.default_rng(0)  # the same model always gets the same answer
        self._dropped = 0
        self.state, self.log_weight = np.zeros(len(self.core.variables), np.int64), -math.inf

    def consider(self, state: Array) -> None:
        for candidate in (state, annealed(self.core, state, 0, self._rng, self._limits)):
            if (log_weight := float(self.core.log_weight(candidate))) >= self.log_weight:
                self.state, self.log_weight = candidate.astype(np.int64), log_weight

    def decode(self) -> None:
        """Consider the best few of the states drawn from the last pass."""
        for state in self.likely(min(self.run.truncation.batch_size, 1024)):
            self.consider(state)

    def likely(self, draws: int) -> list[Array]:
        states = self.run.truncation.draw(draws, self._rng, GREEDY_FIRST)[0]
        best = np.argsort(-log_weights(self.core, states))[:3].tolist()
        return [states[:, draw].astype(np.int64) for draw in {0, *best}]

    def passed(self, logs: Array, means: Array) -> Array:
        """Runs a pass with this centre, and gives the means that it finds."""
        run = self.run
        return run.means(run.outcome(run.truncation.record(logs, means, run.form)).beliefs)

    def cool(self, betas: list[float]) -> Array:
        """Passes at falling temperatures, each centred on the one before. Returns the last centre."""
        means = self.run.start()
        for beta in betas:
            found = self.passed(scaled(self.core.logs, beta), means)
            self.decode()
            means = 0.3 * means + 0.5 * found + 0.2 * self.centre(0.0)
        return means

    def centre(self, blur: float) -> Array:
        """Means at the best state, mixed with a share of uniform ones."""
        point = np.exp(clamped(self.core.shape, self.state, np.ones(len(self.state), bool)))
        return (1 - blur) * self.run.means(point) + blur * self.run.means(np.ones(len(point)))

    def anneal(self, work: float) -> None:
        """Restarts, about `work` table lookups in all."""
        if self.core.rules is not None:
            mover = RuleMover(self.core, self._limits)
            self.consider(mover.cooled(max(int(work / mover.work / VECTOR), _LEAST_COOLING), self._rng, self._limits))
            return
        shape = self.core.shape
        sweeps = int(work / (shape.cards[shape.members].sum() + 10 * self.core.unary_count))
        restarts = max(2, int(math.sqrt(sweeps) / 8))
        for restart in range(restarts):
            self.consider(
                annealed(
                    self.core, self.state, sweeps // restarts, self._rng, self._limits, 0.3 if restart % 2 else 1.5
                )
            )

    def solve_among(self, state_bounds: Array) -> bool:
        """Drop the states that cannot beat ours. If what is left is narrow, solve it, which proves the optimum."""
        hopeless = state_bounds < self.log_weight - 16 * rounding_margin(self.core)
        if hopeless.sum() <= self._dropped:
            return False
        part, tau = reduce(self.core, np.where(hopeless, -np.inf, 0.0)), self.run.truncation.plan.tau
        strategy, self._dropped = search_order(part.shape, self._limits, tau=tau), int(hopeless.sum())
        if strategy.width <= tau:
            self.consider(part.source_state(best_of(part, self._limits, strategy)[1]))
        return strategy.width <= tau

    def solve_blocks(self, rounds: int) -> None:
        plan = self.run.truncation.plan
        elimination = plan.strategy.elimination
        for _ in range(rounds):
            block = narrow_block(
                elimination.graph, elimination.order, plan.tau, self._limits, self._rng.random(len(self.state))
            )
            self.consider(best_in_block(self.core, self.state, block, self._limits))


def bounded_best_state(pass_plan: PassPlan) -> tuple[Array, float]:
    run, limits = pass_plan.deleting(), pass_plan.limits
    core, search, truncation = run.core, StateSearch(run, limits), run.truncation
    state, upper, state_bounds = TreeReweightedMaxProduct(max_iterations=200).solve(core, limits)
    search.consider(state)

    def settled() -> bool:
        nonlocal upper
        if upper - search.log_weight > rounding_margin(core) and search.solve_among(state_bounds):
            upper = search.log_weight
        return upper - search.log_weight <= rounding_margin(core)

    def bound(means: Array) -> float:
        total = truncation.record(core.logs, means, UPPER, judge=run.form, tropical=True)
        search.decode()
        return min(upper, total)

    def branch() -> float:
        with suppress(TooExpensive):
            if pass_plan.sparse is not None:
                state, found = best_by_frontier(core, pass_plan.sparse, search.state, limits)
                search.consider(state)
                return search.log_weight if found is None else min(upper, found)
        return upper

    with suppress(OutOfTime):  # the bound holds after every step, so a deadline loses only the later ones
        if not settled():
            upper = bound(search.centre(1.0))
        if not settled():
            upper = branch()
        if not settled() and run.left > 1:
            mild = min(1.0, 4 / max(spans(core).max(), 1e-9))
            upper = bound(search.cool([mild, 1.0, 1.0, 2.0, 2.0, 4.0, 4.0, 8.0][: run.left - 1]))
        if not settled() and pass_plan.trains:
            fusion = Fusion(core, search.state, limits, tau=truncation.plan.tau)
            for size in BEAMS[:_BEAMS]:
                if (state_found := beamed(core, pass_plan.trains[-1], size, limits)) is not None:
                    fusion.keep(state_found)
            search.consider(fusion.state)
        if not settled():
            search.anneal(40 * truncation.plan.entries)
            search.solve_blocks(4)
        for blur in (0.02, 0.3, 0.02):
            if not settled() and run.left > 1:
                upper = bound(search.centre(blur))
                truncation.record(core.logs, search.centre(blur), run.form, tropical=True)
                search.decode()
        if not settled() and run.left > 1:
            search.solve_blocks(4)
    if search.log_weight == -math.inf:
        search.consider(repaired(core, search.state, limits))
    return search.state, upper


def beamed(core: Core, widest: TrainPlan, size: BeamSize, limits: Limits) -> Array | None:
    """The best state of a beam, which trains at a low temperature guide. None if they lose all their weight."""
    ranges = spans(core.couplings)
    # A hard constraint has no range, and then it is the variables' own tables that set the scale.
    ranges = ranges[ranges > 0] if ranges.any() else spans(core)
    scale = math.sqrt(np.mean(ranges**2)) or 1.0
    plan = TrainPlan(widest.sweep, min(size.rank, widest.rank), widest.names, limits.memory // 2, widest.tau)
    engine = LowRank(replace(core, logs=scaled(core.logs, size.coldness / scale)), plan.sweep, limits)
    if (trail := engine.forwards(plan)) is None:
        return None
    width = min(size.width, max(limits.memory // 4 // plan.walker_bytes, 1))
    states = Beam(plan, width, np.random.default_rng(0)).along(trail, limits).states
    return states[:, log_weights(core, states).argmax()].astype(np.int64)


def wandering(fusion: Fusion, limits: Limits) -> Iterator[Array]:
    """Likely states of narrow passes under noisy weights. Unlike single moves, they cross hard constraints and turn
    whole domains of a lattice over."""
    core, rng = fusion.core, np.random.default_rng(0)
    with suppress(TooExpensive):
        search = StateSearch(Recentring(core, Truncation.of(core.shape, _WANDERING_TAU, limits)), limits)
        means = search.run.start()
        while True:
            logs = core.logs.copy()
            logs[: core.unary_count] += rng.gumbel(0, _WANDERING_NOISE, core.unary_count)
            found = search.passed(scaled(logs, rng.choice(_WANDERING_BETAS)), means)
            yield from search.likely(_WANDERING_DRAWS)
            search.state = fusion.state
            means = (means + found) / 2 * (1 - _WANDERING_PULL) + _WANDERING_PULL * search.centre(0.2)


def past_helpers(core: Core, limits: Limits) -> Iterator[Array]:
    """For a core with rules, the states of ever longer anneals that do not see its helpers."""
    mover, rng = RuleMover(core, limits), np.random.default_rng(0)
    for turn in count():
        yield mover.cooled(_LEAST_COOLING * (1 + turn), rng, limits)
