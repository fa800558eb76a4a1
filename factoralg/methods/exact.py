"""Exact inference by a planned contraction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from factoralg.algebra.core import is_extreme
from factoralg.algebra.model import Model
from factoralg.algebra.names import Name, names_of
from factoralg.algebra.network import Network, Shape
from factoralg.errors import InvalidInput, require_choice, require_range
from factoralg.execution.cluster import ClusterRunner, cluster_capacity
from factoralg.execution.runner import EXECUTORS, Runner
from factoralg.execution.semirings import LINEAR, MAX
from factoralg.methods.records import EXACT, Bounds, Inference, MostProbable, Samples, rounding_margin
from factoralg.planning.budget import MAX_SECONDS, described_plan, fitted_plan
from factoralg.planning.plan import ContractionPlan
from factoralg.planning.search import SECOND, Strategy, search
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.text import brief


@brief
@dataclass(frozen=True, kw_only=True)
class Exact:
    """The junction tree, compiled to einsum steps.

    `order` fixes the elimination order. `executor` is "compiled" or "einsum"; by default only small jobs use the
    second. A job predicted to take more than `max_seconds` is refused, and None lifts that. With a Dask `client`, the
    work is sliced and runs on its workers.
    """

    order: Sequence[Name] | None = None
    executor: str | None = None
    max_seconds: float | None = MAX_SECONDS
    client: Any = None
    _strategy: Strategy | None = field(default=None, repr=False, compare=False)  # one already found for the model

    def __post_init__(self) -> None:
        if self.order is not None:
            object.__setattr__(self, "order", names_of(self.order, "order"))
        if self.executor is not None:
            require_choice("executor", self.executor, EXECUTORS)
        if self.max_seconds not in (None, math.inf):
            require_range("max_seconds", self.max_seconds, 0)

    def strategy(self, model: Model, tau: int | None = None) -> Strategy:
        shape = model._core.shape
        if self._strategy is not None and self._strategy.shape.same_as(shape):
            return self._strategy
        return self.strategy_over(model, shape, model._core.variables, tau)

    def strategy_over(self, model: Model, shape: Shape, positions: Array, tau: int | None = None) -> Strategy:
        """For a shape whose variables are those at these positions in the model."""
        if self.order is None:
            return search(shape, tau=tau, patience=SECOND * (self.max_seconds or math.inf))
        ranks = np.full(len(model.variables), -1)
        ranks[model._positions(self.order)] = np.arange(len(self.order))
        for i in positions[ranks[positions] < 0][:1]:
            raise InvalidInput(f"The order must list every unobserved variable, but lacks {model.variables[i]!r}.")
        return Strategy.given(shape, np.argsort(ranks[positions]))

    def runner(self, model: Model, limits: Limits, repeats: int = 1) -> Runner:
        return self.runner_of(self.strategy(model), limits, core_names(model), repeats)

    def runner_of(self, strategy: Strategy, limits: Limits, names: Sequence[Name] = (), repeats: int = 1) -> Runner:
        if self.client is None:
            return Runner(fitted_plan(strategy, names, limits.memory, self.max_seconds), limits, self.executor, repeats)
        slots, memory = cluster_capacity(self.client, limits)
        seconds = None if self.max_seconds is None else self.max_seconds * slots
        return ClusterRunner(fitted_plan(strategy, names, memory, seconds, 4 * slots), self.client, self.executor)

    def plan(self, model: Model, limits: Limits) -> ContractionPlan:
        return described_plan(self.strategy(model), core_names(model), limits.memory, self.max_seconds)

    def infer(self, model: Model, limits: Limits) -> Inference:
        runner = self.runner(model, limits)
        log_z, beliefs = runner.beliefs(model._core.logs)
        return Inference.of(model, model._core, beliefs, log_z, EXACT, self, plan=runner.plan)

    def log_partition(self, model: Model, limits: Limits) -> float:
        return self.runner(model, limits).log_total(model._core.logs)

    def bounds(self, model: Model, limits: Limits) -> Bounds:
        log_z, margin = self.log_partition(model, limits), rounding_margin(model._core)
        return Bounds(log_z - margin, log_z + margin)

    def state_bounds(self, model: Model, limits: Limits) -> Bounds:
        """On the probability of each of the core's states."""
        core = model._core
        beliefs = self.runner(model, limits).beliefs(core.logs)[1][: core.unary_count]
        margin = 2 * rounding_margin(core)
        return Bounds(beliefs * math.exp(-margin), (beliefs + 1e-300) * math.exp(min(margin, 700)))

    def most_probable(self, model: Model, limits: Limits) -> MostProbable:
        return MostProbable.of(model, self.runner(model, limits).states(model._core.logs, MAX)[1][0], None)

    def sample(self, model: Model, count: int, rng: np.random.Generator, limits: Limits) -> Samples:
        log_z, states = self.runner(model, limits).states(model._core.logs, LINEAR, count, rng)
        return Samples(model._core.source_state(states), np.full(count, log_z), True, model)


def core_names(model: Model) -> list[Name]:
    return [model.variables[i] for i in model._core.variables.tolist()]


def best_of(network: Network, limits: Limits, strategy: Strategy) -> tuple[float, Array]:
    """The largest log weight of a narrow network, and a state that has it."""
    total, states = solver(network.shape, limits, strategy=strategy).states(network.logs, MAX)
    return total, states[0]


def solver(shape: Shape, limits: Limits, repeats: int = 1, strategy: Strategy | None = None) -> Runner:
    """An exact runner for a narrow network that some method has built for its own use."""
    plan = fitted_plan(strategy or search(shape), range(len(shape.cards)), limits.memory, MAX_SECONDS)
    return Runner(plan, limits, repeats=repeats)
