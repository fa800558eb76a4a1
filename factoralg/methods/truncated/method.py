"""Truncated elimination: edges are deleted during elimination, by projections centred on the marginals."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial

import numpy as np

from factoralg.algebra.names import names_of
from factoralg.engines.truncation.projections import LOW_RANK, PROBABILITIES, SQUARES
from factoralg.errors import TooExpensive, require_choice, require_count
from factoralg.methods.answers import working_core
from factoralg.methods.exact.junction_tree import Exact, core_names
from factoralg.methods.exact.ranked_states import marginal_best
from factoralg.methods.truncated.drawing import affordable_draws, weighted_draws
from factoralg.methods.truncated.marginal_map import MarginalSearch
from factoralg.methods.truncated.populations import allowed_work
from factoralg.methods.truncated.stages import Allowance, Stages
from factoralg.methods.truncated.state_search import bounded_best_state
from factoralg.methods.truncated.tuning import TUNING, Tuning
from factoralg.methods.truncated.two_sided import clamped_bounds, tightened
from factoralg.network.shape import Name
from factoralg.planning.budget import described_plan
from factoralg.planning.plan import Plan
from factoralg.planning.search import SECOND, Strategy
from factoralg.planning.truncated import MAX_PASSES, TruncatedPlan
from factoralg.problem import Problem
from factoralg.results import Bounds, Inference, MostProbable, Samples
from factoralg.rewrites.protocol import Reach
from factoralg.runtime.limits import FREE_BYTES, Limits
from factoralg.text import brief

PROJECTIONS = {projection.name: projection for projection in (SQUARES, PROBABILITIES, LOW_RANK)}


@brief
@dataclass(frozen=True)
class Truncated:
    """No working table exceeds 2^tau entries. It is exact, and says so, when `tau` reaches the width.

    `projection` is "least-squares", "probabilities" or "low-rank". By default a lattice gets the last, other binary
    models without zeros the first, and population annealing checks an answer that has not settled.
    A run does at most the work of `passes` passes. `order` fixes the elimination order.

    Examples:
        >>> import factoralg as fa
        >>> grid = fa.families.biased_ising(3)
        >>> result = fa.infer(grid, method=fa.Truncated(3))
        >>> result.kind, result.marginals[0].round(2)
        ('estimate', array([0.12, 0.88]))
    """

    tau: int
    _: KW_ONLY
    projection: str | None = None
    passes: int = MAX_PASSES
    order: Sequence[Name] | None = None
    _strategy: Strategy | None = field(default=None, repr=False, compare=False)  # one already found for the model
    _tuning: Tuning = field(default=TUNING, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_count("tau", self.tau)
        require_count("passes", self.passes)
        if self.projection is not None:
            require_choice("projection", self.projection, PROJECTIONS)
        if self.order is not None:
            object.__setattr__(self, "order", names_of(self.order, "order"))

    def infer(self, problem: Problem, limits: Limits) -> Inference:
        allowance = self.allowance(problem, limits, frugal=True)
        if isinstance(allowance, Exact):
            return allowance.infer(problem, limits)
        stages = Stages(allowance.core, self._tuning, limits.holding(allowance.plan.peak_bytes))
        stages.passes_of(allowance)
        checked = allowance.is_whole and stages.populations.fit and not (self.projection and allowance.trains)
        for share in self._tuning.population_shares:
            if checked and not stages.settled and (share < 1 or stages.populations_compete):
                stages.population(share * allowed_work(allowance.core, self.tau, self._tuning), limits)
        return stages.result(problem, self)

    def allowance(self, problem: Problem, limits: Limits, *, frugal: bool = False) -> Exact | Allowance:
        """The exact method if it is within the width, and otherwise what an approximation may do."""
        strategy = self._exact.strategy(problem, limits, tau=self.tau)
        if strategy.width <= self.tau or not strategy.shape.arities.max() > 1:
            return Exact(order=self.order, _strategy=strategy)
        plan = TruncatedPlan(strategy, min(self.tau, 60), core_names(problem), limits.memory)
        plan = self._frugal(plan) if frugal and not self.projection else plan
        projection = PROJECTIONS.get(self.projection or "")
        return Allowance(problem, working_core(problem, limits), plan, projection, self.passes, self._tuning, limits)

    @property
    def _exact(self) -> Exact:
        return Exact(order=self.order, _strategy=self._strategy)

    def _frugal(self, plan: TruncatedPlan) -> TruncatedPlan:
        """Just below the exact width, a narrower plan if that is what keeps the memory near an exact run's."""
        if plan.strategy.width > self.tau + self._tuning.near_width:
            return plan
        memory = int(self._tuning.near_memory * described_plan(plan.strategy, (), 1 << 62, None).peak_bytes)
        if plan.peak_bytes <= memory or memory < FREE_BYTES:
            return plan
        taus = range(plan.tau, 0, -1)
        plans = (TruncatedPlan(plan.strategy, tau, plan.names, min(memory, plan.memory)) for tau in taus)
        return next((option for option in plans if 2 * option.least_bytes <= memory), plan)

    def pinned(self, problem: Problem, limits: Limits) -> Exact | Truncated:
        strategy = self._exact.strategy(problem, limits, tau=self.tau)
        if strategy.width <= self.tau:
            return Exact(order=self.order, _strategy=strategy)
        # More evidence changes the core, and the order still serves for what is left of it.
        names = core_names(problem)
        return replace(self, order=[names[v] for v in strategy.elimination.order.tolist()], _strategy=strategy)

    def reach(self) -> Reach:
        return Reach(tau=self.tau, order=self.order, approximates=True)

    def plan(self, problem: Problem, limits: Limits) -> Plan:
        allowance = self.allowance(problem, limits, frugal=True)
        if isinstance(allowance, Exact):
            return allowance.plan(problem, limits)
        if allowance.trains and self.projection:
            return allowance.trains[-1]
        return allowance.plan.allowing(allowance.trains, self._seconds(allowance))

    def _seconds(self, allowance: Allowance) -> float:
        """A run stops as soon as its answer allows, so this is the middle of a range."""
        core, trains, tuning = allowance.core, allowance.trains, self._tuning
        hardships = bool(core.has_zeros.any()) + bool(core.shape.cards.max() > 2)
        deleting = allowance.plan.seconds * min(self.passes / MAX_PASSES, 1) * tuning.harder**hardships
        deleting += tuning.usual_populations * allowed_work(core, self.tau, tuning) / SECOND * allowance.is_whole
        if not trains:
            return deleting
        fitting = tuning.usual_ranks * trains[0].seconds + tuning.top_rank_share * trains[-1].seconds
        return fitting + tuning.unsettled_share * deleting if trains[-1].rank < tuning.drawing_rank else fitting

    def bounds(self, problem: Problem, limits: Limits) -> Bounds:
        run = self.allowance(problem, limits)
        return run.bounds(problem, limits) if isinstance(run, Exact) else tightened(run.deleting(), limits)

    def state_bounds(self, problem: Problem, limits: Limits) -> Bounds:
        run = self.allowance(problem, limits)
        return run.state_bounds(problem, limits) if isinstance(run, Exact) else clamped_bounds(run.deleting())

    def most_probable(self, problem: Problem, limits: Limits) -> MostProbable:
        run = self.allowance(problem, limits)
        if isinstance(run, Exact):
            return run.most_probable(problem, limits)
        return MostProbable.of(problem, *bounded_best_state(run), run.core)

    def marginal_best(self, problem: Problem, positions: list[int], limits: Limits) -> MostProbable:
        with suppress(TooExpensive):
            return marginal_best(problem, positions, Exact(order=self.order), limits, self.tau)
        inner = replace(self, order=None)
        search = MarginalSearch(problem, positions, partial(inner._least_log_z, limits=limits))
        search.relax(min(self.tau, self._tuning.summed_bits), partial(inner.most_probable, limits=limits), limits)
        if not search.optimal:
            search.consider_likeliest(replace(self, passes=self._tuning.few_passes).infer(problem, limits))
        search.polish(range(self.passes), self.tau, limits)
        return search.answer()

    def _least_log_z(self, problem: Problem, limits: Limits) -> float:
        run = self.pinned(problem, limits)
        return run.log_partition(problem, limits) if isinstance(run, Exact) else run.bounds(problem, limits).lower

    def sample(self, problem: Problem, count: int, rng: np.random.Generator, limits: Limits) -> Samples:
        run = self.allowance(problem, limits)
        return run.sample(problem, count, rng, limits) if isinstance(run, Exact) else weighted_draws(run, count, rng)

    def population(self, problem: Problem, limits: Limits) -> Samples | None:
        run, rng = self.allowance(problem, limits), np.random.default_rng(0)
        if isinstance(run, Exact):
            work = allowed_work(core := working_core(problem, limits), self.tau, self._tuning)
            return run.sample(problem, affordable_draws(core, work, limits), rng, limits)
        return weighted_draws(run, None, rng) if run.is_whole else None
