"""Weighted draws as users get them."""

import numpy as np

from factoralg.engines.population.annealing import Harvest
from factoralg.engines.population.pool import worth_of
from factoralg.network.core import Core
from factoralg.network.symmetry import relabellings
from factoralg.problem import Problem
from factoralg.results import Samples
from factoralg.runtime.jit import Array


def relabelled(
    problem: Problem, core: Core, states: Array, logs: Array, worth: float, rng: np.random.Generator
) -> Samples:
    """Each draw is relabelled by one of the model's symmetries, chosen at random."""
    if len(images := np.array(relabellings(core))) > 1:
        states = images[rng.integers(len(images), size=len(logs)), states]
    return Samples.of(problem.model, core.source_state(states.T), logs, worth)


def from_harvest(
    problem: Problem, core: Core, harvest: Harvest, count: int | None, rng: np.random.Generator
) -> Samples:
    """`count` of its replicas, or all of them island by island."""
    assert harvest.states is not None
    chosen = np.arange(harvest.replicas) if count is None else rng.choice(harvest.replicas, count, replace=False)
    return relabelled(
        problem, core, harvest.states[chosen].T, harvest.log_weights[chosen], worth_of(harvest, core), rng
    )
