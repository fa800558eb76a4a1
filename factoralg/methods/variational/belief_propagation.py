"""Loopy belief propagation."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from factoralg.engines.messages.pairs import PairMessages, suits
from factoralg.engines.messages.regions import RegionGraph
from factoralg.errors import require_choice, require_count, require_range
from factoralg.methods.answers import unjudged
from factoralg.network.core import Core
from factoralg.problem import Problem
from factoralg.results import ESTIMATE, Inference
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import ENTRY_BYTES, Limits


@dataclass(frozen=True)
class Iterative:
    """Stops when no message or belief moves by `tolerance`. `damping` is the share of the old value that is kept."""

    _: KW_ONLY
    damping: float = 0.5
    tolerance: float = 1e-10
    max_iterations: int = 1000

    def __post_init__(self) -> None:
        require_range("damping", self.damping, 0, 1)
        require_range("tolerance", self.tolerance, 0)
        require_count("max_iterations", self.max_iterations)


@dataclass(frozen=True, kw_only=True)
class LoopyBP(Iterative):
    """Sum-product on the factor graph, with the Bethe estimate of log Z. It is exact on trees, but never says so.

    `schedule` is "parallel", "sequential" or "residual".

    Examples:
        >>> import factoralg as fa
        >>> grid = fa.families.biased_ising(3)
        >>> result = fa.infer(grid, method=fa.LoopyBP())
        >>> result.kind, result.marginals[0].round(2)
        ('estimate', array([0.12, 0.88]))
    """

    schedule: str = "parallel"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("schedule", self.schedule, ("parallel", "sequential", "residual"))

    def infer(self, problem: Problem, limits: Limits) -> Inference:
        core = problem.core
        beliefs, log_z, iterations, converged = self.solve(core, limits)
        return unjudged(
            problem, core, beliefs, log_z, ESTIMATE, self, limits, converged=converged, iterations=iterations
        )

    def solve(self, core: Core, limits: Limits) -> tuple[Array, float, int, bool]:
        if self.schedule == "parallel" and suits(core):
            limits.require(ENTRY_BYTES * len(core.logs), "Message passing")
            messages = PairMessages(core)
            done, converged = messages.settle(self.damping, self.tolerance, self.max_iterations, limits)
            return *messages.beliefs(), done, converged
        graph = RegionGraph.of_factors(core, limits)
        done, converged = graph.settle(self.schedule, self.damping, self.tolerance, self.max_iterations, limits)
        inner, outer = graph.beliefs()
        return np.concatenate([inner, outer, [1.0]]), graph.log_z(inner, outer) + core.logs[-1], done, converged
