"""The schedule of truncated elimination: which passes to run, judged only by what the earlier ones showed.

Passes recentre the projections on the last marginals. Then the choices are kept, and the weights of each projection
are refitted for every state of the rest of its table. If a run from a rival peak settles elsewhere, the model has
two modes, and each gets its own run. Passes that are left over go to importance sampling while the answer is rough.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from factoralg.algebra.core import Core, clamped, reduce
from factoralg.algebra.network import normalized, owners_of
from factoralg.errors import ImpossibleEvidence
from factoralg.execution.projections import PROBABILITIES, SQUARES
from factoralg.execution.runner import mixture
from factoralg.execution.semirings import LINEAR
from factoralg.execution.truncation import Truncation
from factoralg.methods.belief_propagation import LoopyBP
from factoralg.methods.importance import ImportancePool
from factoralg.methods.local_search import Peaks
from factoralg.methods.records import valid_beliefs
from factoralg.planning.truncated import MAX_PASSES
from factoralg.runtime.jit import Array

# Below this change a further pass shows only rounding; below the second, sampling noise would exceed the error.
_SETTLED, _ROUGH = 1e-11, 1e-3


@dataclass(frozen=True, eq=False)
class Estimate:
    """Beliefs about a core's entries. `change` is how far the marginals last moved; `error`, how wrong they may be."""

    log_z: float
    beliefs: Array
    change: float = 1.0
    error: float = 1.0


def _natural_form(core: Core) -> int:
    """Least squares cannot take zeros, and with many states it spends its accuracy on unlikely ones."""
    return PROBABILITIES if np.isinf(core.logs).any() or (core.shape.cards > 2).any() else SQUARES


class Recentring:
    """One run on one core. Without a `form`, it chooses the projection. `best` is the answer so far."""

    def __init__(self, core: Core, truncation: Truncation, form: int | None = None, passes: int = MAX_PASSES) -> None:
        self.core, self.truncation, self._allowed = core, truncation, passes
        self.form, self._may_switch = _natural_form(core) if form is None else form, form is None
        self.best: Estimate = None  # type: ignore[assignment]
        self._seen: list[Estimate] = []
        self._pool = ImportancePool(core, truncation)
        self._peaks: Peaks | None = None
        self._modes: list[Array] = []
        self._extra = 0  # passes' worth of work done elsewhere

    @property
    def passes(self) -> int:
        return self.truncation.passes + self._extra

    @property
    def left(self) -> int:
        return self._allowed - self.passes

    def solve(self) -> Estimate:
        self.recentre(self.start(), checked=True)
        if not self._split_modes() and not (self.refit() and self._cross_check()):
            self._sample()
        missed = self._peaks.unexplained(self._modes or [self.best.beliefs]) if self._peaks else 0.0
        return replace(self.best, error=max(self.best.error, missed))

    def aim(self) -> None:
        """Leave on the tape the pass that is best to draw from."""
        self.recentre(self.start(), checked=True)
        if self._pool.worth:
            self._draw(self._centre)
            self.truncation.record(self.core.logs, self._pool.best_means(self._centre), self.form)

    def start(self) -> Array:
        """Least squares starts in the middle, because belief propagation can trap it in one mode."""
        if self.form == SQUARES:
            return self.means(np.ones(self.core.unary_count))
        return self.means(LoopyBP(max_iterations=50, tolerance=1e-4).solve(self.core)[0])

    def means(self, beliefs: Array) -> Array:
        floor = 1e-6 if self.form == SQUARES else 3e-4  # weights fitted to nearly impossible states swing widely
        return normalized(beliefs[: self.core.unary_count] + floor, self.core.shape.state_starts)

    def recentre(self, means: Array, most: int | None = None, *, checked: bool = False) -> Estimate:
        """Passes that choose their edges afresh, each centred nearer to the marginals of the one before.

        If they are `checked`, a pass that discards much is followed by draws, which correct the next centre.
        """
        squares, last = self.form == SQUARES, None
        for done in range(most or (4 if squares else 6)):
            self._centre = means
            found = self._finish(self.truncation.record(self.core.logs, means, self.form))
            change = self._distance(found, last) if last else 1.0
            self.best = last = replace(found, change=change, error=change + self._discarded_error())
            if change < _SETTLED or self.left < 1:
                break
            if checked and self._discarded_error() > 3 * _ROUGH and self.left > 10:
                self._draw(means)
            kept = (0.4 if done else 0.0) if squares else 0.5
            means = kept * means + (1 - kept) * self.means(
                self._pool.corrected(found.beliefs)[0] if checked else found.beliefs
            )
        return self.best

    def _discarded_error(self) -> float:
        """Projection errors are mean squares in logs. A marginal moves by a small part of their root."""
        return 0.1 * math.sqrt(self.truncation.discarded.max())

    def _draw(self, means: Array) -> None:
        self._pool.draw(means)
        self._extra += 1

    def refit(self) -> bool:
        """Passes with weights that depend on r. They can diverge, so the result counts only if it settles."""
        if self.best.change < _SETTLED or self.left < 6 or not self.truncation.can_reweight:
            return False
        self.truncation.gradient(0.7)
        self._extra += 1
        start = last = self.best
        changes = [math.inf]
        for _ in range(min(8, self.left)):
            found = self._finish(self.truncation.replay(self.core.logs, self.form), 0.7)
            changes.append(self._distance(found, last))
            last = found
            if changes[-1] < _SETTLED or (len(changes) > 3 and changes[-1] > 0.9 * max(changes[-3:-1])):
                break
            if len(changes) > 4 and changes[-1] < 0.02 * self._distance(found, start):
                break
        moved = self._distance(last, start)
        if settled := changes[-1] < max(0.3 * moved, _SETTLED):
            self.best = replace(
                last, change=changes[-1], error=0.5 * moved + changes[-1] + 0.5 * self._discarded_error()
            )
        return settled

    def _cross_check(self) -> bool:
        """Once least squares has settled, probabilities are safe and usually better. The gap shows the error."""
        first = self.best
        if not self._may_switch or self.form != SQUARES or first.error < _ROUGH or self.left < 8:
            return False
        self.form = PROBABILITIES
        self.recentre(self.means(first.beliefs), 1)
        if self.refit() and (gap := self._distance(self.best, first)) < min(first.error, 5 * _ROUGH):
            self.best = replace(self.best, error=2 * (gap + self.best.change) + 0.5 * self._discarded_error())
            return True
        self.form, self.best = SQUARES, first
        return False

    def _finish(self, log_z: float, rate: float = 0.0) -> Estimate:
        if log_z == -math.inf:
            raise ImpossibleEvidence
        gradient = np.nan_to_num(self.truncation.gradient(rate), nan=0.0, posinf=1.0, neginf=0.0)
        self._seen.append(Estimate(log_z, valid_beliefs(self.core, gradient)))
        return self._seen[-1]

    def _distance(self, first: Estimate, second: Estimate) -> float:
        return float(np.abs(first.beliefs - second.beliefs)[: self.core.unary_count].max())

    def _split_modes(self) -> bool:
        """Look for a second mode. If it matters, condition on a variable that tells the two apart, and add up."""
        core, first = self.core, self.best
        if (
            self.form != SQUARES
            or self.left < 18
            or max(self._distance(self._seen[0], first), abs(self._seen[0].log_z - first.log_z)) < 0.05
        ):
            return False
        self._peaks = Peaks(core, first.beliefs, 2 ** min(self.truncation.plan.tau, 14))
        if (rival := self._peaks.rival(first.beliefs)) is None:
            return False
        second = self.recentre(self.means(0.05 + np.exp(clamped(core.shape, rival, rival >= 0))), 3)
        gaps = (first.beliefs - second.beliefs)[: core.unary_count]
        if gaps.max() < 0.8 or second.log_z < first.log_z - 9:
            self.best = first
            self.truncation.record(core.logs, self.means(first.beliefs), self.form)
            return False
        self.best = max(first, second, key=lambda mode: mode.log_z)
        owners = owners_of(core.shape.state_starts)
        state = int(np.argmax(gaps / (1.001 - gaps)))
        chosen = np.arange(len(owners)) == state
        parts, share = [], self.left // 2
        for mode, forbidden in ((first, (owners == owners[state]) & ~chosen), (second, chosen)):
            part = reduce(core, np.where(forbidden, -np.inf, 0.0))
            run = Recentring(part, self.truncation.within(part), self.form, share)
            run.recentre(run.means(part.gather(None, mode.beliefs[: core.unary_count])), 3)
            run.refit()
            self._extra += run.passes
            self.truncation.note(run.truncation.peak)
            parts.append(replace(run.best, beliefs=part.entry_marginals(run.best.beliefs)))
        log_z, beliefs = mixture(((part.log_z, part.beliefs) for part in parts), LINEAR)
        shares = np.exp([part.log_z - log_z for part in parts])
        change, error = shares @ [(part.change, part.error) for part in parts]
        # Where there are two modes there may be more, which neither run can see.
        self.best, self._modes = Estimate(log_z, beliefs, change, 4 * error), [part.beliefs for part in parts]
        return True

    def _sample(self) -> None:
        pool = self._pool
        if self.best.error < _ROUGH or self.left < 4:
            return
        if self.best.change < _ROUGH / 3 and pool.agrees(self.best.beliefs, 500):
            return
        means = self.means(pool.corrected(self.best.beliefs)[0])
        for draws in (1, self.left):
            self._finish(self.truncation.record(self.core.logs, means, self.form))
            for _ in range(min(draws, self.left)):
                self._draw(means)
            means = pool.best_means(means)
        nearest = min([self.best, *self._seen], key=lambda found: pool.distance(found.beliefs))
        beliefs, error = pool.corrected(nearest.beliefs)
        # Among many variables, noisy draws differ somewhere by chance. They must be sharp, or differ overall.
        if error < 1 and (error < 3 * self.best.error or not pool.agrees(self.best.beliefs, 10)):
            log_z = nearest.log_z if abs(nearest.log_z - pool.log_z) < 2 / math.sqrt(pool.worth) else pool.log_z
            self.best = Estimate(log_z, valid_beliefs(self.core, beliefs), min(self.best.change, error), error)
