"""The records that the stages have left about one core. `combine` makes the answer from them all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from factoralg.engines.population.witnesses import Loss, Witnesses
from factoralg.methods.answers import answer_of, free_bounds
from factoralg.network.core import Core
from factoralg.network.estimate import Estimate, combine
from factoralg.network.rounding import ceiling, rounding_margin
from factoralg.planning.plan import Plan
from factoralg.problem import Problem
from factoralg.results import Inference, StageRun
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import cached
from factoralg.stages.populations import Populations

SETTLED = 3e-3  # an error that a population would not improve on, if witnesses vouch for it
UNSETTLED = 0.05  # marginals that still move by more have not converged
LOST_DOUBT = 3.0  # the weight of a lost mode is known to within about this factor
_GOOD_ERROR = 0.01  # after one population, a larger one would gain little on this error
_GOOD_LOG_Z = 0.03  # together with this one of log Z


class Errors(NamedTuple):
    marginals: float
    log_z: float


class Ledger:
    """A stage that runs again replaces its own record. `vouched` has those that need no population's check."""

    witnesses: Witnesses

    def __init__(self, core: Core, limits: Limits, rng: np.random.Generator | None = None) -> None:
        self.core = core
        self.limits = limits
        self._rng = rng
        self.records = {"free bounds": Estimate(ceiling=ceiling(core) + rounding_margin(core))}
        self.vouched: dict[str, Estimate] = {}
        self.plans: list[Plan] = []
        self.passes = 0

    @property
    def has_witnesses(self) -> bool:
        return "witnesses" in self.records

    @cached
    def populations(self) -> Populations:
        return Populations(self.witnesses, self.limits, self._rng)

    @property
    def replicas(self) -> int:
        return self.populations.replicas if self.has_witnesses else 0

    def enter(self, name: str, record: Estimate, loss: Loss | None = None) -> Estimate:
        """With what the witnesses and its own draws have shown. What it says of helpers is no part of the answer."""
        if record.marginals is not None and self.core.rules is not None:
            record = replace(record, marginals=record.marginals.about(self.core.shown))
        if loss is not None:
            record = record.lacking(LOST_DOUBT * loss.ratio).off_by(loss.contradiction(record.log_z))
            record = replace(record, floor=max(record.floor, loss.floor))
        self.records[name] = record
        return self.records[name]

    def seek_floor(self, limits: Limits) -> None:
        """Until a possible state has been found, Z may be 0."""
        if (known := self.answer()).floor == -math.inf and known.beliefs is not None:
            self.records["free bounds"] = free_bounds(self.core, known.beliefs, limits)

    @property
    def has_answer(self) -> bool:
        return any(record.marginals for record in self.records.values())

    def answer(self) -> Estimate:
        return combine(self.records.values())

    def errors(self, records: Sequence[Estimate] | None = None) -> Errors:
        """The answer's, or what these records would claim beside the bounds that have been shown."""
        bounds = [record for record in self.records.values() if record.marginals is None and record.log_z is None]
        listed = list(self.records.values()) if records is None else [*bounds, *records]
        if not any(record.marginals for record in listed):
            return Errors(1.0, math.inf)
        found = combine(listed)
        assert found.marginals and found.log_z
        # Symmetry may fix the marginals, but a stage that cannot tell the couplings' beliefs has not settled.
        fixed = found.symmetry is not None and found.symmetry.fixes_marginals
        return Errors(min(found.entry_error, found.log_z.error) if fixed else found.marginals.error, found.log_z.error)

    @property
    def is_checked(self) -> bool:
        """No answer is believed before something else could have refuted it."""
        return bool(self.replicas) or self.errors(list(self.vouched.values())).marginals < SETTLED

    def has_reached(self, goal: float) -> bool:
        return self.errors().marginals <= goal and self.is_checked

    @property
    def is_settled(self) -> bool:
        """Whether a further stage within the same width would be wasted."""
        errors = self.errors()
        if self.replicas:
            return errors.marginals < _GOOD_ERROR and errors.log_z < _GOOD_LOG_Z
        return errors.marginals < SETTLED and self.is_checked

    def result(self, problem: Problem, method: Any, history: Sequence[StageRun]) -> Inference:
        found = self.answer()
        plan = found.source or (self.plans[-1] if self.plans else None)
        if plan is not None:
            plan.peak_bytes = max(self.populations.peak_bytes, *(other.peak_bytes for other in self.plans))
        return answer_of(
            problem,
            self.core,
            self.records.values(),
            method,
            plan=plan,
            converged=bool(found.change < UNSETTLED),
            iterations=max(self.passes, 1),
            stages=tuple(history),
        )
