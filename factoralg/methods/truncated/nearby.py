"""log Z and its gradient at many settings of one model's numbers, as a fit needs them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from factoralg.engines.truncation.low_rank import LowRank
from factoralg.methods.answers import working_core
from factoralg.methods.exact.junction_tree import Exact
from factoralg.methods.truncated.ladder import judged
from factoralg.methods.truncated.method import Truncated
from factoralg.methods.truncated.stages import Allowance
from factoralg.network.core import Core
from factoralg.problem import Problem
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits

Found = tuple[list[tuple[float, Array]], float]


class Nearby:
    """It keeps the plan, and the lowest rank that has sufficed, for all models of one shape."""

    def __init__(self, method: Truncated, problem: Problem, limits: Limits) -> None:
        self.shape, self._limits, self._allowance = problem.core.shape, limits, method.allowance(problem, limits)
        if isinstance(self._allowance, Exact):
            self._runner = self._allowance.runner(problem, limits, 100)
        elif trains := self._allowance.trains:
            self._engine = LowRank(problem.core, trains[0].sweep, limits)
        self._rung = 0

    def __call__(self, problem: Problem, rows: Array) -> tuple[Array, Array, float]:
        """For rows of logs near the model's own: log Z, the factor marginals, and the error of the first log Z.

        The first row decides the rank or the cuts, and the others repeat it, so that differences are smooth.
        """
        core, allowance = problem.core, self._allowance
        logs = [core.gather(row) for row in rows]
        if isinstance(allowance, Exact):
            found, error = [self._runner.beliefs(row) for row in logs], 0.0
        else:
            found, error = self._by_trains(allowance, core, logs) or self._by_deletion(allowance, problem, logs)
        return np.array([log_z for log_z, _ in found]), np.array([core.entry_marginals(own) for _, own in found]), error

    def _by_trains(self, allowance: Allowance, core: Core, logs: list[Array]) -> Found | None:
        plans, tuning = allowance.trains, allowance.tuning
        for plan in plans[self._rung :]:
            self._engine.centre_on(core)
            first = self._engine.run(plan.rank, plan.segment)
            if first and first.flaw < (tuning.unsettled if plan is plans[-1] else tuning.fitting_flaw):
                found, self._rung = [(first.log_z, first.beliefs)], plans.index(plan)
                for row in logs[1:]:
                    self._engine.use(replace(core, logs=row))
                    if (ran := self._engine.run(plan.rank, plan.segment)) is None:
                        return None
                    found.append((ran.log_z, ran.beliefs))
                claim = judged(core, first, None, None, tuning, plan).log_z
                return found, claim.error if claim else 0.0
        return None

    def _by_deletion(self, allowance: Allowance, problem: Problem, logs: list[Array]) -> Found:
        run = replace(allowance, problem=problem, core=working_core(problem, self._limits)).deleting()
        error = run.recentre(run.start()).log_z_error
        return [(run.truncation.replay(row, run.form), run.truncation.gradient()) for row in logs], error
