"""log Z and its gradient at many settings of one model's numbers, as a fit needs them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from factoralg.engines.trains.passes import LowRank
from factoralg.methods.answers import working_core
from factoralg.methods.exact.junction_tree import Exact
from factoralg.network.core import Core
from factoralg.problem import Problem
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.stages.ledger import UNSETTLED
from factoralg.stages.low_rank import judged
from factoralg.stages.pass_plan import PassPlan
from factoralg.stages.truncated import Truncated

_FITTING_FLAW = 1e-3  # beliefs this good move a fitted weight by far less than its standard error


Found = tuple[list[tuple[float, Array]], float]


class Nearby:
    """It keeps the plan, and the lowest rank that has sufficed, for all models of one shape."""

    def __init__(self, method: Truncated, problem: Problem, limits: Limits) -> None:
        self.shape, self._limits, self._pass_plan = problem.core.shape, limits, method.pass_plan(problem, limits)
        if isinstance(self._pass_plan, Exact):
            self._runner = self._pass_plan.runner(problem, limits, 100)
        elif trains := self._pass_plan.trains:
            self._engine = LowRank(problem.core, trains[0].sweep, limits)
        self._rung = 0

    def __call__(self, problem: Problem, rows: Array) -> tuple[Array, Array, float]:
        """For rows of logs near the model's own: log Z, the factor marginals, and the error of the first log Z.

        The first row decides the rank or the cuts, and the others repeat it, so that differences are smooth.
        """
        core, pass_plan = problem.core, self._pass_plan
        logs = [core.gather(row) for row in rows]
        if isinstance(pass_plan, Exact):
            found, error = [self._runner.beliefs(row) for row in logs], 0.0
        else:
            found, error = self._by_trains(pass_plan, core, logs) or self._by_deletion(pass_plan, problem, logs)
        return np.array([log_z for log_z, _ in found]), np.array([core.entry_marginals(own) for _, own in found]), error

    def _by_trains(self, pass_plan: PassPlan, core: Core, logs: list[Array]) -> Found | None:
        plans = pass_plan.trains
        for plan in plans[self._rung :]:
            self._engine.centre_on(core)
            first = self._engine.run(plan)
            if first and first.flaw < (UNSETTLED if plan is plans[-1] else _FITTING_FLAW):
                found, self._rung = [(first.log_z, first.beliefs)], plans.index(plan)
                for row in logs[1:]:
                    self._engine.use(replace(core, logs=row))
                    if (ran := self._engine.run(plan)) is None:
                        return None
                    found.append((ran.log_z, ran.beliefs))
                claim = judged(core, first, None, None, plan).log_z
                return found, claim.error if claim else 0.0
        return None

    def _by_deletion(self, pass_plan: PassPlan, problem: Problem, logs: list[Array]) -> Found:
        run = replace(pass_plan, problem=problem, core=working_core(problem, self._limits)).deleting()
        error = run.recentre(run.start()).log_z_error
        return [(run.truncation.replay(row, run.form), run.truncation.gradient()) for row in logs], error
