"""The stage of Gibbs sampling, for a model too large for a population. It gives marginals alone.

Hard zeros can freeze single moves without a sign, so it is not for a model that has any.
"""

from __future__ import annotations

import numpy as np

from factoralg.methods.sampling.gibbs import MAX_R_HAT, Chains, batch_errors
from factoralg.network.estimate import COVER, Claim, Estimate
from factoralg.network.runs import normalized
from factoralg.planning.search import SECOND
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.stages.ledger import Ledger

_CHAINS = 4
# A round adds so many batches. Beyond the most, neighbours are merged.
_ROUND_BATCHES, _MOST_BATCHES = 6, 14
# Batches that are shorter than this share of the longest count as burn-in.
_BURN_IN = 1 / 3
# Nanoseconds of a chain's sweep for each link.
_LINK_COST = 4.0
# Chains that disagree still have better marginals than messages do, if a typical one's standard error is below this.
_USEFUL_NOISE = 0.03


class GibbsRounds:
    """Rounds of the same chains, whose results add up."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._chains: Chains | None = None
        self._batches: list[tuple[int, Array]] = []  # sweeps, and the sums by chain and state

    def round(self, work: float, limits: Limits) -> float:
        """About so many nanoseconds of one thread. Returns the error. The ledger must have beliefs already."""
        core = self._ledger.core
        sweeps = max(int(work / (_LINK_COST * core.links * _CHAINS * _ROUND_BATCHES)), 1)
        if self._chains is None:
            planned = int(SECOND * min(limits.remaining, 60) / (_LINK_COST * core.links * _CHAINS)) + 1
            self._chains = Chains(core, _CHAINS, np.random.default_rng(0), limits, planned)
            self._chains.advance(sweeps * _ROUND_BATCHES // 2, limits=limits)
        for _ in range(_ROUND_BATCHES):
            self._batches.append((sweeps, self._chains.advance(sweeps, limits=limits)))
        longest = max(length for length, _ in self._batches)
        batches = self._batches = [batch for batch in self._batches if batch[0] >= _BURN_IN * longest]
        if len(batches) > _MOST_BATCHES:
            self._batches = [(a + b, x + y) for (a, x), (b, y) in zip(batches[::-2], batches[-2::-2])][::-1]
        return self._enter(*map(np.array, zip(*self._batches)))

    def _enter(self, lengths: Array, sums: Array) -> float:
        core, (noise, r_hat) = self._ledger.core, batch_errors(sums, lengths)
        error = min(COVER * float(noise.max()) + 1 / (_CHAINS * lengths.sum()), 1.0) if r_hat < MAX_R_HAT else 1.0
        self._ledger.records.pop("Gibbs sampling", None)
        if error < 1 or np.sqrt(np.mean(noise**2)) < _USEFUL_NOISE:
            marginals, known = normalized(sums.sum(axis=(0, 1)), core.shape.state_starts), self._ledger.answer()
            assert known.beliefs is not None
            beliefs = np.append(marginals, known.beliefs[core.unary_count :])
            self._ledger.records["Gibbs sampling"] = Estimate(None, Claim(marginals, error, noise), beliefs, 1.0)
        return error
