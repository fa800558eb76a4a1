"""Populations for a question that takes several runs, or that beliefs do not answer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from factoralg.errors import TooExpensive
from factoralg.methods.answers import working_core
from factoralg.methods.sampling.harvests import from_harvest
from factoralg.problem import Problem
from factoralg.results import Approximation, Inference, Samples, StageRun
from factoralg.runtime.limits import Limits
from factoralg.stages.annealing import Annealing
from factoralg.stages.drawing import affordable_draws
from factoralg.stages.driver import Turn, drive, in_order
from factoralg.stages.ledger import Ledger
from factoralg.stages.witnessing import Witnessing

# A round counts by this power of its work, because a short one may also be biased.
_WEIGHT_POWER = 1.5


@dataclass(frozen=True, eq=False)
class Round:
    """A method that spends `work` nanoseconds on a population for each model that it is asked about."""

    work: float
    rng: np.random.Generator
    runs: list[Problem] = field(default_factory=list)

    def _ledger(self, problem: Problem, history: list[StageRun], limits: Limits) -> Ledger:
        self.runs.append(problem)
        ledger = Ledger(working_core(problem, limits), limits, self.rng)
        drive(in_order([Witnessing(ledger)], limits), history, limits)
        if not ledger.populations.fit:
            raise TooExpensive("A population does not fit in memory.")
        return ledger

    def infer(self, problem: Problem, limits: Limits) -> Inference:
        ledger = self._ledger(problem, history := list[StageRun](), limits)
        drive([Turn(Annealing(ledger, self.work), limits)], history, limits)
        if not ledger.has_answer:
            raise TooExpensive("No replica reached a state of positive weight.")
        return ledger.result(problem, self, history)

    def population(self, problem: Problem, limits: Limits) -> Samples:
        ledger = self._ledger(problem, [], limits)
        harvest = ledger.populations.round(self.work, limits, kept=affordable_draws(ledger.core, self.work, limits))
        return from_harvest(problem, ledger.core, harvest, None, self.rng)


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
