"""Truncated elimination: edges are deleted during elimination, by projections centred on the marginals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from factoralg.algebra.model import Model, lowered
from factoralg.algebra.names import names_of
from factoralg.engines.local.search import tamed
from factoralg.engines.truncation.passes import Truncation
from factoralg.engines.truncation.projections import LOW_RANK, PROBABILITIES, SQUARES
from factoralg.engines.truncation.tape import INDEPENDENT
from factoralg.engines.truncation.weighing import log_weights
from factoralg.errors import InvalidInput, TooExpensive, require_choice, require_count
from factoralg.methods.exact.junction_tree import Exact, core_names
from factoralg.methods.exact.ranked_states import marginal_best
from factoralg.methods.truncated.ladder import climbed, repeated, train_plans
from factoralg.methods.truncated.marginal_map import MarginalSearch
from factoralg.methods.truncated.recentring import Recentring
from factoralg.methods.truncated.second_opinion import checked, opinion_seconds, opinions
from factoralg.methods.truncated.state_search import bounded_best_state
from factoralg.methods.truncated.tuning import TUNING
from factoralg.methods.truncated.two_sided import clamped_bounds, tightened
from factoralg.network.core import Core
from factoralg.network.estimate import Estimate, symmetrised
from factoralg.network.shape import Name
from factoralg.planning.budget import described_plan
from factoralg.planning.low_rank import TrainPlan
from factoralg.planning.plan import Plan
from factoralg.planning.search import Strategy
from factoralg.planning.truncated import MAX_PASSES, TruncatedPlan
from factoralg.results import Bounds, Inference, MostProbable, Samples
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import FREE_BYTES, Limits
from factoralg.text import brief

PROJECTIONS = {projection.name: projection for projection in (SQUARES, PROBABILITIES, LOW_RANK)}


@brief
@dataclass(frozen=True)
class Truncated:
    """No working table exceeds 2^tau entries. It is exact, and says so, when `tau` reaches the width.

    `projection` is "least-squares", "probabilities" or "low-rank". By default a lattice gets the last, other binary
    models without zeros the first, and population annealing checks an answer that is not plainly settled.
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
    _hurried: bool = field(default=False, repr=False, compare=False)  # too short a run to vouch for itself

    def __post_init__(self) -> None:
        require_count("tau", self.tau)
        require_count("passes", self.passes)
        if self.projection is not None:
            require_choice("projection", self.projection, PROJECTIONS)
        if self.order is not None:
            object.__setattr__(self, "order", names_of(self.order, "order"))

    def prepare(self, model: Model, limits: Limits) -> Exact | Recentring:
        """The exact method if it is within the width, and otherwise a run that has yet to start."""
        plan = self._planned(model, limits)
        return plan if isinstance(plan, Exact) else self._deleting(model, plan, tamed(lowered(model).core), limits)

    def _deleting(self, model: Model, plan: TruncatedPlan, core: Core, limits: Limits) -> Recentring:
        form = None if self.projection in (None, LOW_RANK.name) else PROJECTIONS[self.projection or ""]
        if form == SQUARES and np.isinf(core.logs).any():
            raise InvalidInput("Least squares on log weights cannot take hard zeros. Use projection='probabilities'.")
        if form is None and core is not lowered(model).core:
            form = PROBABILITIES
        return Recentring(core, Truncation(plan, min(limits.memory, plan.memory)), form, self.passes)

    def _planned(self, model: Model, limits: Limits) -> Exact | TruncatedPlan:
        strategy = Exact(order=self.order, _strategy=self._strategy).strategy(model, tau=self.tau)
        if strategy.width <= self.tau or not strategy.shape.arities.max() > 1:
            return Exact(order=self.order, _strategy=strategy)
        return TruncatedPlan(strategy, min(self.tau, 60), core_names(model), limits.memory)

    def _frugal(self, model: Model, limits: Limits) -> Exact | TruncatedPlan:
        """Just below the exact width, a narrower plan if that is what keeps the memory near an exact run's."""
        plan = self._planned(model, limits)
        if isinstance(plan, Exact) or self.projection or plan.strategy.width > self.tau + TUNING.near_width:
            return plan
        exact = described_plan(plan.strategy, (), 1 << 62, None).peak_bytes
        memory = int(TUNING.near_memory * exact)
        if plan.peak_bytes <= memory or memory < FREE_BYTES:
            return plan
        plans = (
            TruncatedPlan(plan.strategy, tau, plan.names, min(memory, limits.memory)) for tau in range(plan.tau, 0, -1)
        )
        return next((option for option in plans if 2 * option.least_bytes <= memory), plan)

    def pinned(self, model: Model) -> Exact | Truncated:
        strategy = Exact(order=self.order, _strategy=self._strategy).strategy(model, tau=self.tau)
        if strategy.width <= self.tau:
            return Exact(order=self.order, _strategy=strategy)
        # More evidence changes the core, and the order still serves for what is left of it.
        names = core_names(model)
        return replace(self, order=[names[v] for v in strategy.elimination.order.tolist()], _strategy=strategy)

    def exactly(self) -> tuple[Exact, int | None]:
        return Exact(order=self.order), self.tau

    def is_exact_on(self, model: Model) -> bool:
        return isinstance(self.pinned(model), Exact)

    def population(self, model: Model, limits: Limits) -> Samples | None:
        if self.passes < MAX_PASSES:
            return None
        populations = opinions(tamed(lowered(model).core), self.tau, limits, TUNING.opinions[-1:])
        return next((Samples(*population.drawn(), False, model) for population in populations), None)

    def plan(self, model: Model, limits: Limits) -> Plan:
        plan = self._frugal(model, limits)
        if isinstance(plan, Exact):
            return plan.plan(model, limits)
        trains = self._trains(lowered(model).core, plan, limits)
        if trains and self.projection:
            return trains[-1]
        return plan.allowing(trains, self._seconds(lowered(model).core, plan, trains))

    def _seconds(self, core: Core, plan: TruncatedPlan, trains: list[TrainPlan]) -> float:
        """A run stops as soon as its answer allows, so this is the middle of a range."""
        zeros, many = bool(core.has_zeros.any()), bool(core.shape.cards.max() > 2)
        checking = TUNING.usual_opinions * opinion_seconds(core, plan.tau) * (self.passes >= MAX_PASSES)
        deleting = (plan.seconds * min(self.passes / MAX_PASSES, 1) + checking) * TUNING.harder ** (zeros + many)
        if not trains:
            return deleting
        fitting = TUNING.usual_ranks * trains[0].seconds + TUNING.top_rank_share * trains[-1].seconds
        return fitting + deleting / TUNING.harder * (zeros or trains[-1].rank < TUNING.usual_rank)

    def _trains(self, core: Core, plan: TruncatedPlan, limits: Limits) -> list[TrainPlan]:
        if self.projection == LOW_RANK.name:
            return train_plans(core, plan.tau, plan.names, limits.memory, forced=True)
        wanted = self.projection is None and self.passes >= MAX_PASSES
        return train_plans(core, plan.tau, plan.names, plan.peak_bytes, forced=False) if wanted else []

    def infer(self, model: Model, limits: Limits) -> Inference:
        plan = self._frugal(model, limits)
        if isinstance(plan, Exact):
            return plan.infer(model, limits)
        core = tamed(lowered(model).core)
        found, ran, passes = self._estimate(model, plan, core, limits)
        details = {"plan": ran, "converged": bool(found.change < TUNING.unsettled), "iterations": passes}
        return Inference.estimated(model, core, symmetrised(core, found), self, **details)

    def _estimate(self, model: Model, plan: TruncatedPlan, core: Core, limits: Limits) -> tuple[Estimate, Plan, int]:
        trains = self._trains(core, plan, limits)
        fitted = climbed(core, trains, plan.tau) if trains else None
        if fitted and fitted[0].error < (1 if self.projection else TUNING.rank_settles):
            return fitted
        run = self._deleting(model, plan, core, limits)
        answer: tuple[Estimate, Plan, int] = run.solve(), run.truncation.recorded_plan(run.passes), run.passes
        peak, plain = answer[1].peak_bytes, run.is_plain
        del run  # its tables make room for the replicas
        if fitted:
            answer, peak = _surer(core, answer, fitted), max(peak, fitted[1].peak_bytes)
        found, ran, passes = answer
        if self._hurried and not plain:
            found = replace(found, error=1.0, log_z_error=math.inf)
        elif self.passes >= MAX_PASSES and not plain:
            found, needed = checked(core, found, plan.tau, replace(limits, memory=plan.peak_bytes))
            peak = max(peak, needed)
        ran.peak_bytes = peak
        return found, ran, passes

    def nearby(self, model: Model, rows: Array, limits: Limits) -> tuple[Array, Array, float]:
        """The model's own run decides the rank or the cuts, and each row repeats it."""
        plan, core = self._planned(model, limits), lowered(model).core
        if isinstance(plan, Exact):
            runner = plan.runner(model, limits, 100)
            found, error = [runner.beliefs(core.gather(logs)) for logs in rows], 0.0
        elif fitted := repeated(core, self._trains(core, plan, limits), rows):
            found, error = fitted
        else:
            run = self._deleting(model, plan, core, limits)
            error = run.recentre(run.start()).log_z_error
            found = [(run.truncation.replay(core.gather(logs), run.form), run.truncation.gradient()) for logs in rows]
        return np.array([log_z for log_z, _ in found]), np.array([core.entry_marginals(own) for _, own in found]), error

    def bounds(self, model: Model, limits: Limits) -> Bounds:
        run = self.prepare(model, limits)
        return run.bounds(model, limits) if isinstance(run, Exact) else tightened(run, limits)

    def state_bounds(self, model: Model, limits: Limits) -> Bounds:
        run = self.prepare(model, limits)
        return run.state_bounds(model, limits) if isinstance(run, Exact) else clamped_bounds(run)

    def most_probable(self, model: Model, limits: Limits) -> MostProbable:
        run = self.prepare(model, limits)
        if isinstance(run, Exact):
            return run.most_probable(model, limits)
        return MostProbable.of(model, *bounded_best_state(run, limits), run.core)

    def marginal_best(self, model: Model, positions: list[int], limits: Limits) -> MostProbable:
        with suppress(TooExpensive):
            return marginal_best(model, positions, Exact(order=self.order), limits, self.tau)
        inner = replace(self, order=None)
        search = MarginalSearch(model, positions, partial(inner.least_log_z, limits=limits))
        search.relax(min(self.tau, TUNING.summed_bits), partial(inner.most_probable, limits=limits))
        if not search.optimal:
            search.consider_likeliest(replace(self, passes=TUNING.few_passes).infer(model, limits))
        search.polish(range(self.passes), self.tau, limits)
        return search.answer()

    def least_log_z(self, model: Model, limits: Limits) -> float:
        run = self.pinned(model)
        return run.log_partition(model, limits) if isinstance(run, Exact) else run.bounds(model, limits).lower

    def sample(self, model: Model, count: int, rng: np.random.Generator, limits: Limits) -> Samples:
        run = self.prepare(model, limits)
        if isinstance(run, Exact):
            return run.sample(model, count, rng, limits)
        run.aim()
        states, log_chances = run.truncation.draw(count, rng, INDEPENDENT)
        return Samples(
            run.core.source_state(states.T), log_weights(lowered(model).core, states) - log_chances, False, model
        )


def _surer(core: Core, deleted: tuple[Estimate, Plan, int], fitted: tuple[Estimate, Plan, int]) -> Any:
    """Edge deletion can sit in one mode without knowing it, so a train that contradicts it wins."""
    first, second = deleted[0], fitted[0]
    gap = float(np.abs(first.beliefs - second.beliefs)[: core.unary_count].max())
    wrong_log_z = abs(second.log_z - first.log_z) > first.log_z_error + second.log_z_error
    contradicted = second.error < 1 and (gap > first.error + second.error or wrong_log_z)
    if second.error < first.error or contradicted:
        return fitted
    first = replace(first, error=max(first.error, gap - second.error / TUNING.rank_doubt))
    if second.log_z_error < first.log_z_error:
        first = replace(first, log_z=second.log_z, log_z_error=second.log_z_error, floor=max(first.floor, second.floor))
    return first, *deleted[1:]
