"""The schedule of truncated elimination: which passes to run, judged only by what the earlier ones showed.

Passes recentre the projections on the last marginals. Then the choices are kept, and the weights of each projection
are refitted for every state of the rest of its table. If a run from a rival peak settles elsewhere, the model has
two modes, and each gets its own run. Passes that are left over go to importance sampling while the answer is rough.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from factoralg.engines.contraction.runner import mixture
from factoralg.engines.contraction.semirings import LINEAR
from factoralg.engines.local.search import Peaks
from factoralg.engines.truncation.passes import Truncation
from factoralg.engines.truncation.projections import PROBABILITIES, SQUARES, Projection
from factoralg.errors import ImpossibleEvidence
from factoralg.methods.truncated.importance import ImportancePool
from factoralg.methods.truncated.tuning import TUNING, Centring
from factoralg.methods.variational.belief_propagation import LoopyBP
from factoralg.network.core import Core, clamped, reduce
from factoralg.network.estimate import Estimate
from factoralg.network.rounding import valid_beliefs
from factoralg.network.runs import normalized, owners_of
from factoralg.planning.truncated import MAX_PASSES
from factoralg.runtime.jit import Array


def _natural_form(core: Core) -> Projection:
    """Least squares cannot take zeros, and with many states it spends its accuracy on unlikely ones."""
    return PROBABILITIES if np.isinf(core.logs).any() or (core.shape.cards > 2).any() else SQUARES


class Recentring:
    """One run on one core. Without a `form`, it chooses the projection. `best` is the answer so far."""

    def __init__(
        self, core: Core, truncation: Truncation, form: Projection | None = None, passes: int = MAX_PASSES
    ) -> None:
        self.core, self.truncation, self._allowed = core, truncation, passes
        self.form, self._may_switch = _natural_form(core) if form is None else form, form is None
        self.best: Estimate = None  # type: ignore[assignment]
        self._unbiased = self.form == SQUARES
        self._seen: list[Estimate] = []
        self._pool = ImportancePool(core, truncation)
        self._first_cut = math.inf
        self._extra = 0  # passes' worth of work done elsewhere

    @property
    def passes(self) -> int:
        return self.truncation.passes + self._extra

    @property
    def left(self) -> int:
        return self._allowed - self.passes

    @property
    def _centring(self) -> Centring:
        return TUNING.squares if self.form == SQUARES else TUNING.probabilities

    @property
    def is_plain(self) -> bool:
        """Whether the answer is sharp, and where a pass that favoured no state and cut little had already put it."""
        return max(self._drift, self.best.error) < TUNING.rough and self._first_cut < TUNING.plain_cut

    @property
    def _drift(self) -> float:
        """How far the answer is from that of a pass that favoured no state."""
        return self._distance(self._seen[0], self.best) if self._unbiased else 1.0

    def solve(self) -> Estimate:
        self.recentre(self.start(), checked=True)
        if not self._split_modes() and not (self.refit() and self._cross_check()):
            self._sample()
        # Where an edge of the model is cut, its own correlation is lost to first order.
        error, cut, pool = TUNING.own_doubt * self.best.error, math.sqrt(self.truncation.discarded.max()), self._pool
        one_sided = self.best.modes > 1 or max(self._drift, self._first_cut) > TUNING.mode_drift
        local = self.best.log_z_error
        best = replace(self.best, error=error, entry_error=cut, one_sided=one_sided, local_log_z_error=local)
        if not pool.worth and not self.is_plain and self.left > 0:
            self._draw(self._centre)
        if pool.worth < TUNING.few_draws:
            return replace(best, floor=pool.log_z - TUNING.markov_margin) if pool.worth else best
        noise = TUNING.draws_cover / math.sqrt(pool.worth)
        gap = abs(best.log_z - pool.log_z)
        log_z_error = gap + noise if gap > noise else min(best.log_z_error, gap + noise)
        floor = pool.log_z - noise
        # Weight that the draws found and the passes did not may lie in another mode.
        unseen = one_sided * TUNING.hidden_share * -math.expm1(min(best.log_z - floor, 0))
        return replace(best, error=max(error, unseen), log_z_error=max(log_z_error, error), floor=floor)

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
        return self.means(
            LoopyBP(max_iterations=TUNING.start_sweeps, tolerance=TUNING.start_tolerance).solve(self.core)[0]
        )

    def means(self, beliefs: Array) -> Array:
        return normalized(beliefs[: self.core.unary_count] + self._centring.floor, self.core.shape.state_starts)

    def recentre(self, means: Array, most: int | None = None, *, checked: bool = False) -> Estimate:
        """Passes that choose their edges afresh, each centred nearer to the marginals of the one before.

        If they are `checked`, a pass that discards much is followed by draws, which correct the next centre.
        """
        last = None
        for done in range(most or self._centring.passes):
            self._centre = means
            found = self._finish(self.truncation.record(self.core.logs, means, self.form))
            if len(self._seen) == 1:
                self._first_cut = self._discarded_error()
            change = self._distance(found, last) if last else 1.0
            drift = abs(found.log_z - last.log_z) if last else math.inf
            self.best = last = self._judged(found, change, change + self._discarded_error(), drift)
            if change < TUNING.settled or self.left < 1:
                break
            if checked and self._discarded_error() > TUNING.worth_checking and self.left > TUNING.check_reserve:
                self._draw(means)
            kept = self._centring.kept if done else self._centring.first_kept
            means = kept * means + (1 - kept) * self.means(
                self._pool.corrected(found.beliefs)[0] if checked else found.beliefs
            )
        return self.best

    def _judged(self, found: Estimate, change: float, error: float, drift: float) -> Estimate:
        """`drift` is how far log Z is from that of a comparable pass."""
        cut = TUNING.log_z_discarded * float(self.truncation.discarded.sum())
        return replace(found, change=change, error=error, log_z_error=drift + cut + TUNING.log_z_marginals * error)

    def _discarded_error(self) -> float:
        return TUNING.discarded_share * math.sqrt(self.truncation.discarded.max())

    def _draw(self, means: Array) -> None:
        self._pool.draw(means)
        self._extra += 1

    def refit(self) -> bool:
        """Passes with weights that depend on r. They can diverge, so the result counts only if it settles."""
        if self.best.change < TUNING.settled or self.left < TUNING.refit_reserve or not self.truncation.can_reweight:
            return False
        self.truncation.gradient(TUNING.refit_rate)
        self._extra += 1
        start = last = self.best
        changes = [math.inf]
        for _ in range(min(TUNING.refit_passes, self.left)):
            found = self._finish(self.truncation.replay(self.core.logs, self.form), TUNING.refit_rate)
            changes.append(self._distance(found, last))
            last = found
            if changes[-1] < TUNING.settled or (
                len(changes) > 3 and changes[-1] > TUNING.refit_stalled * max(changes[-3:-1])
            ):
                break
            if len(changes) > 4 and changes[-1] < TUNING.refit_done * self._distance(found, start):
                break
        moved = self._distance(last, start)
        if settled := changes[-1] < max(TUNING.refit_settled * moved, TUNING.settled):
            error = TUNING.refit_doubt * (moved + self._discarded_error()) + changes[-1]
            self.best = self._judged(last, changes[-1], error, TUNING.refit_doubt * abs(last.log_z - start.log_z))
        return settled

    def _cross_check(self) -> bool:
        """Once least squares has settled, probabilities are safe and usually better. The gap shows the error."""
        first = self.best
        if (
            not self._may_switch
            or self.form != SQUARES
            or first.error < TUNING.rough
            or self.left < TUNING.cross_reserve
        ):
            return False
        self.form = PROBABILITIES
        self.recentre(self.means(first.beliefs), 1)
        if self.refit() and (gap := self._distance(self.best, first)) < min(first.error, TUNING.cross_gap):
            error = TUNING.cross_doubt * (gap + self.best.change) + TUNING.refit_doubt * self._discarded_error()
            self.best = self._judged(self.best, self.best.change, error, abs(self.best.log_z - first.log_z))
            return True
        self.form, self.best = SQUARES, first
        return False

    def outcome(self, log_z: float, rate: float = 0.0) -> Estimate:
        """Of the pass that has just found this log Z."""
        if log_z == -math.inf:
            raise ImpossibleEvidence
        gradient = np.nan_to_num(self.truncation.gradient(rate), nan=0.0, posinf=1.0, neginf=0.0)
        return Estimate(log_z, valid_beliefs(self.core, gradient))

    def _finish(self, log_z: float, rate: float = 0.0) -> Estimate:
        self._seen.append(self.outcome(log_z, rate))
        return self._seen[-1]

    def _distance(self, first: Estimate, second: Estimate) -> float:
        return float(np.abs(first.beliefs - second.beliefs)[: self.core.unary_count].max())

    def _split_modes(self) -> bool:
        """Look for a second mode. If it matters, condition on a variable that tells the two apart, and add up."""
        core, first = self.core, self.best
        if (
            self.form != SQUARES
            or self.left < TUNING.mode_reserve
            or max(self._distance(self._seen[0], first), abs(self._seen[0].log_z - first.log_z)) < TUNING.mode_drift
        ):
            return False
        peaks = Peaks(core, first.beliefs, 2 ** min(self.truncation.plan.tau, TUNING.peak_bits))
        if (rival := peaks.rival(first.beliefs)) is None:
            return False
        second = self.recentre(
            self.means(TUNING.mode_blur + np.exp(clamped(core.shape, rival, rival >= 0))), TUNING.mode_passes
        )
        gaps = (first.beliefs - second.beliefs)[: core.unary_count]
        if gaps.max() < TUNING.mode_gap or second.log_z < first.log_z - TUNING.mode_depth:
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
            run.recentre(run.means(part.gather(None, mode.beliefs[: core.unary_count])), TUNING.mode_passes)
            run.refit()
            self._extra += run.passes
            self.truncation.note(run.truncation.peak)
            parts.append(replace(run.best, beliefs=part.entry_marginals(run.best.beliefs)))
        log_z, beliefs = mixture(((part.log_z, part.beliefs) for part in parts), LINEAR)
        shares = np.exp([part.log_z - log_z for part in parts])
        change, *errors = shares @ [(part.change, part.error, part.log_z_error) for part in parts]
        error, log_z_error = (TUNING.mode_doubt * error for error in errors)
        self.best = Estimate(log_z, beliefs, change, error, log_z_error, modes=len(parts))
        return True

    def _sample(self) -> None:
        pool = self._pool
        if self.best.error < TUNING.rough or self.left < TUNING.sample_reserve:
            return
        if self.best.change < TUNING.rough / 3 and pool.agrees(self.best.beliefs, TUNING.many_draws):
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
        if error < 1 and (
            error < TUNING.sharp_draws * self.best.error or not pool.agrees(self.best.beliefs, TUNING.few_draws)
        ):
            log_z = (
                nearest.log_z
                if abs(nearest.log_z - pool.log_z) < TUNING.log_z_noise / math.sqrt(pool.worth)
                else pool.log_z
            )
            self.best = Estimate(log_z, valid_beliefs(self.core, beliefs), min(self.best.change, error), error)
