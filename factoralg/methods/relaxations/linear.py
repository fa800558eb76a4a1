"""The linear relaxation of the most probable state, over the local polytope."""

from dataclasses import dataclass

import numpy as np

from factoralg.engines.local.search import decoded, repaired
from factoralg.engines.messages.dual import dual_bound
from factoralg.errors import FactorAlgError
from factoralg.methods.answers import working_core
from factoralg.network.runs import owners_of, reduce_runs, spread, starts_of
from factoralg.problem import Problem
from factoralg.results import MostProbable
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import load

# An estimate, with HiGHS's own copies and factorisation.
_LINK_BYTES = 1200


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
        coo_array = load("scipy.sparse").coo_array
        core = working_core(problem, limits)
        limits.require(_LINK_BYTES * core.links, "The linear relaxation")
        shape, states, count = core.couplings.shape, core.unary_count, len(core.variables)
        if not count:
            return MostProbable.of(problem, core.variables, None)
        slots, entries, within = shape.incidence
        ties = len(shape.slot_states)
        # Each coupling's marginal on each variable equals that variable's, and each variable's sums to 1.
        rows = [
            starts_of(shape.cards[shape.members])[slots] + within,
            np.arange(ties),
            ties + owners_of(shape.state_starts),
        ]
        columns = [states + entries, shape.slot_states, np.arange(states)]
        signs = np.repeat([1.0, -1.0, 1.0], [len(part) for part in rows])
        matrix = coo_array((signs, (np.concatenate(rows), np.concatenate(columns))), (ties + count, len(core.logs)))
        allowed = core.logs > -np.inf
        costs = np.where(
            allowed, spread(reduce_runs(np.maximum, core.logs, core.shape.offsets), core.shape.offsets) - core.logs, 0
        )
        scale = (costs.max() or 1.0) / 1e4  # the solver's tolerances are absolute
        limits_of_entries = np.stack([np.zeros(len(allowed)), np.where(allowed, np.inf, 0)], axis=1)
        found = linprog(costs / scale, A_eq=matrix, b_eq=np.repeat([0.0, 1.0], [ties, count]), bounds=limits_of_entries)
        if found.status != 0:
            raise FactorAlgError(
                f"The linear relaxation has no solution, which usually means that Z = 0: {found.message}"
            )
        state = decoded(core, np.where(allowed, np.log(np.maximum(found.x, 1e-9)), -np.inf))
        return MostProbable.of(
            problem, repaired(core, state, limits), dual_bound(core, scale * found.eqlin.marginals[:ties]), core
        )
