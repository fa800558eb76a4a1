"""Bounds from truncated elimination: passes whose rewritten log weight is nowhere too low, or nowhere too high."""

import math
from contextlib import suppress

import numpy as np

from factoralg.engines.truncation.projections import LOWER, UPPER
from factoralg.errors import ImpossibleEvidence, TooExpensive
from factoralg.methods.variational.mean_field import StructuredMeanField
from factoralg.methods.variational.possible_states import possible_states
from factoralg.methods.variational.tree_reweighted import TreeReweighted
from factoralg.network.core import clamped
from factoralg.network.rounding import rounding_margin
from factoralg.network.runs import log_sum, owners_of, reduce_runs, spread
from factoralg.results import Bounds
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.stages.frontiers import Frontiers, Kept
from factoralg.stages.pass_plan import PassPlan
from factoralg.stages.recentring import Recentring
from factoralg.stages.state_search import StateSearch

_TIGHT = 1e-6  # bounds that a frontier leaves this near need no further passes
_ROUNDING = 1e-12  # more than that of a frontier's beliefs


def sandwich(run: Recentring) -> tuple[Bounds, Array]:
    """Every centre gives valid bounds, so keep the tightest of each side. Also returns the best centre for both."""
    core, margin = run.core, _margin(run)
    uniform = marginals = run.means(np.ones(core.unary_count))
    if run.left > 2:
        marginals = run.means(run.recentre(run.start(), min(3, run.left - 2)).beliefs)
    centres = [share * marginals + (1 - share) * uniform for share in (1.0, 0.9, 0.6, 0.0)][: max(run.left // 2, 1)]
    # A single pass gives the upper bound, and leaves the lower one to mean field.
    lowers = np.array(
        [
            run.truncation.record(core.logs, means, LOWER, judge=run.form) if run.left > 1 else -math.inf
            for means in centres
        ]
    )
    uppers = np.array([run.truncation.record(core.logs, means, UPPER, judge=run.form) for means in centres])
    if uppers.min() == -math.inf:
        raise ImpossibleEvidence
    best = centres[int(np.argmin(uppers - np.maximum(lowers, uppers.min() - 1e3)))]
    return Bounds(float(lowers.max() - margin), float(uppers.min() + margin)), best


def _margin(run: Recentring) -> float:
    return 4 * rounding_margin(run.core)


def _heaviest(passes: PassPlan) -> Kept | None:
    with suppress(TooExpensive):
        return None if passes.sparse is None else Frontiers(passes, passes.sparse).bound(_TIGHT)
    return None


def tightened(passes: PassPlan, limits: Limits) -> Bounds:
    """Where the interval is wide, variational bounds may do better. With zeros they also find a finite lower one."""
    kept = _heaviest(passes)
    bounds = Bounds(-math.inf, math.inf) if kept is None else Bounds(kept.floor, kept.ceiling)
    if bounds.upper - bounds.lower < _TIGHT:
        return bounds
    core, run = passes.core, passes.deleting()
    bounds &= sandwich(run)[0]
    if bounds.upper - bounds.lower < 1:
        return bounds
    starts = [run.best.beliefs[: core.unary_count] if run.best else run.means(np.ones(core.unary_count))]
    if np.isinf(core.logs).any():
        search = StateSearch(run, limits)
        search.cool([1.0, 2.0, 4.0][: max(run.left, 0)])
        if search.log_weight == -math.inf and len(possible := possible_states(core, limits)):
            search.consider(possible[0])
        point = np.exp(clamped(core.shape, search.state, np.ones(len(search.state), bool)))
        starts = [point] if search.log_weight > -math.inf else []
    with suppress(TooExpensive):
        field = StructuredMeanField(run.truncation.plan.tau, tolerance=1e-3, max_iterations=10)
        bounds &= Bounds(float(field.solve(core, limits, starts)[0]), math.inf)
        bounds &= Bounds(-math.inf, float(TreeReweighted(tolerance=1e-3, max_iterations=50).solve(core, limits)[0]))
    return bounds


def state_bounds(passes: PassPlan) -> Bounds:
    """A state has at least its share of what a frontier kept, and at most that and all that was dropped."""
    if (kept := _heaviest(passes)) is None:
        return _clamped_bounds(passes.deleting())
    starts = passes.core.shape.state_starts
    lower = np.exp(kept.state_floors - kept.ceiling) * (1 - _ROUNDING)
    others = spread(reduce_runs(np.add, lower, starts), starts) - lower
    bounds = Bounds(lower, np.minimum(1 - others + _ROUNDING, 1.0))
    return bounds if kept.gap < _TIGHT else bounds & _clamped_bounds(passes.deleting())


def _clamped_bounds(run: Recentring) -> Bounds:
    """On the probability of each state, from bounds on Z with its variable held there: two replays for each state."""
    core, (whole, means) = run.core, sandwich(run)
    owners, starts = owners_of(core.shape.state_starts), core.shape.state_starts
    totals = np.empty((2, core.unary_count))
    for row, (side, margin) in zip(totals, ((LOWER, -_margin(run)), (UPPER, _margin(run)))):
        run.truncation.record(core.logs, means, side, judge=run.form)
        for state, variable in enumerate(owners):
            run.truncation.limits.report("Bounding marginals", state / len(owners))
            logs = core.logs.copy()
            logs[starts[variable] : starts[variable + 1]], logs[state] = -np.inf, core.logs[state]
            row[state] = run.truncation.replay(logs, side) + margin
    bounds = np.empty_like(totals)
    for state, variable in enumerate(owners):
        rest = log_sum(np.delete(totals[:, starts[variable] : starts[variable + 1]], state - starts[variable], 1), 1)
        bounds[:, state] = tuple(share_bounds(Bounds(*totals[:, state]), whole, Bounds(*rest)))
    return Bounds(*bounds)


def share_bounds(part: Bounds, whole: Bounds, rest: Bounds | None = None) -> Bounds:
    """On part / whole, from bounds on their logs and, if known, on the log of whole - part."""
    lower = part.lower - whole.upper if part.lower > -math.inf else -math.inf
    upper = part.upper - whole.lower if part.upper > -math.inf else -math.inf
    if rest is not None and part.lower > -math.inf:
        lower = max(lower, -np.logaddexp(0, rest.upper - part.lower))
    if rest is not None and part.upper > -math.inf:
        upper = min(upper, -np.logaddexp(0, rest.lower - part.upper))
    # An upper bound that underflows is rounded up, not down to 0.
    highest = 0.0 if upper == -math.inf else math.inf if upper > 709 else max(math.exp(upper) * (1 + 1e-15), 1e-307)
    return Bounds(math.exp(lower) * (1 - 1e-15), highest)
