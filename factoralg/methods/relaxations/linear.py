"""The linear relaxation of the most probable state, over the local polytope."""

from dataclasses import dataclass

import numpy as np

from factoralg.engines.local.search import decoded, repaired
from factoralg.engines.messages.dual import dual_bound
from factoralg.errors import FactorAlgError
from factoralg.methods.answers import working_core
from factoralg.methods.relaxations.polytope import LINK_BYTES, LocalPolytope
from factoralg.problem import Problem
from factoralg.results import MostProbable
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import load


@dataclass(frozen=True)
class LinearRelaxation:
    """Solved by HiGHS, on factors of any order. It is exact on trees and on binary attractive pairs.

    The bound is recomputed from the duals, so it holds whatever the solver's tolerances are.

    Examples:
        >>> import factoralg as fa
        >>> grid = fa.families.biased_ising(3)
        >>> best = fa.most_probable(grid, method=fa.LinearRelaxation())
        >>> round(best.log_weight, 2), best.optimal
        (10.28, True)
    """

    def most_probable(self, problem: Problem, limits: Limits) -> MostProbable:
        linprog = load("scipy.optimize").linprog
        core = working_core(problem, limits)
        limits.require(LINK_BYTES * core.links, "The linear relaxation")
        if not len(core.variables):
            return MostProbable.of(problem, core.variables, None)
        polytope = LocalPolytope(core)
        ranges = np.stack([np.zeros(len(core.logs)), np.where(polytope.allowed, np.inf, 0)], axis=1)
        found = linprog(polytope.costs, A_eq=polytope.matrix, b_eq=polytope.totals, bounds=ranges)
        if found.status != 0:
            raise FactorAlgError(
                f"The linear relaxation has no solution, which usually means that Z = 0: {found.message}"
            )
        state = decoded(core, np.where(polytope.allowed, np.log(np.maximum(found.x, 1e-9)), -np.inf))
        return MostProbable.of(
            problem,
            repaired(core, state, limits),
            dual_bound(core, polytope.scale * found.eqlin.marginals[: polytope.ties]),
            core,
        )
