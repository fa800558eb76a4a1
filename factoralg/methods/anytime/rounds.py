"""Populations for a question that takes several runs, or that beliefs do not answer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from factoralg.errors import TooExpensive
from factoralg.methods.answers import working_core
from factoralg.methods.truncated.drawing import affordable_draws, from_harvest
from factoralg.methods.truncated.stages import Stages
from factoralg.methods.truncated.tuning import Tuning
from factoralg.problem import Problem
from factoralg.results import Approximation, Inference, Samples
from factoralg.runtime.limits import Limits

# A round counts by this power of its work, because a short one may also be biased.
_WEIGHT_POWER = 1.5


@dataclass(frozen=True, eq=False)
class Round:
    """A method that spends `work` nanoseconds on a population for each model that it is asked about."""

    work: float
    tuning: Tuning
    rng: np.random.Generator
    runs: list[Problem] = field(default_factory=list)

    def _stages(self, problem: Problem, limits: Limits) -> Stages:
        self.runs.append(problem)
        stages = Stages(working_core(problem, limits), self.tuning, limits, self.rng)
        if not stages.populations.fit:
            raise TooExpensive("A population does not fit in memory.")
        return stages

    def infer(self, problem: Problem, limits: Limits) -> Inference:
        stages = self._stages(problem, limits)
        stages.population(self.work, limits)
        if stages.answer_so_far() is None:
            raise TooExpensive("No replica reached a state of positive weight.")
        return stages.result(problem, self)

    def population(self, problem: Problem, limits: Limits) -> Samples:
        stages = self._stages(problem, limits)
        harvest = stages.populations.round(self.work, limits, kept=affordable_draws(stages.core, self.work, limits))
        return from_harvest(problem, stages.core, harvest, None, self.rng)


def pooled(rounds: Sequence[tuple[float, Any]]) -> Any:
    """The mean of the answers of independent rounds, each with its work. One that is no number has `with_mean`."""
    usable = [(work, found) for work, found in rounds if found.error < math.inf]
    if len(usable) < 2:
        return (usable or rounds)[-1][1]
    works, answers = zip(*usable)
    shares = np.power(works, _WEIGHT_POWER) / np.power(works, _WEIGHT_POWER).sum()
    error = float(np.linalg.norm(shares * [found.error for found in answers]))
    if isinstance(answers[-1], float):
        return Approximation(float(shares @ answers), error=error)
    return answers[-1].with_mean(answers, shares, error)
