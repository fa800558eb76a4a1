"""Tree-reweighted max-product: coordinate descent on the dual of the linear relaxation."""

from dataclasses import dataclass

import numpy as np

from factoralg.engines.local.search import decoded, repaired
from factoralg.engines.messages.dual import Dual, dual_bound, shifted, state_bounds
from factoralg.errors import require_count, require_range
from factoralg.methods.answers import working_core
from factoralg.network.core import Core
from factoralg.network.rounding import rounding_margin
from factoralg.problem import Problem
from factoralg.results import MostProbable
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits


@dataclass(frozen=True, kw_only=True)
class TreeReweightedMaxProduct:
    """The sequential form (Kolmogorov, 2006), whose upper bound never rises. Factors may have any order.

    It stops when ten iterations lower the bound by less than `tolerance`, or when a state meets it.

    Examples:
        >>> import factoralg as fa
        >>> grid = fa.families.biased_ising(3)
        >>> best = fa.most_probable(grid, method=fa.TreeReweightedMaxProduct())
        >>> round(best.log_weight, 2), best.optimal
        (10.28, True)
    """

    tolerance: float = 1e-10
    max_iterations: int = 1000

    def __post_init__(self) -> None:
        require_range("tolerance", self.tolerance, 0)
        require_count("max_iterations", self.max_iterations)

    def most_probable(self, problem: Problem, limits: Limits) -> MostProbable:
        core = working_core(problem, limits)
        state, bound, _ = self.solve(core, limits)
        return MostProbable.of(problem, repaired(core, state, limits), bound, core)

    def solve(self, core: Core, limits: Limits) -> tuple[Array, float, Array]:
        """A state, the bound, and for each variable's state a bound on all that have it."""
        dual = Dual(core, np.arange(len(core.variables)), limits)
        moves = dual.graph.links.replies
        states, bound = list[Array](), np.inf
        for done in range(1, self.max_iterations + 1):
            limits.report("Passing messages", done / self.max_iterations)
            dual.iterate(tropical=True)
            if done % 10 == 0 or done == self.max_iterations:
                previous, bound = bound, min(bound, dual_bound(core, moves))
                states = [max([*states, decoded(core, shifted(core, dual.evened(tropical=True)))], key=core.log_weight)]
                if previous - bound < self.tolerance or bound - core.log_weight(states[0]) <= rounding_margin(core):
                    break
        return states[0], bound, state_bounds(core, moves, shifted(core, moves))[1]
