"""Importance sampling from the conditionals that truncated passes leave, to check and correct their marginals."""

import math
from functools import reduce

import numpy as np

from factoralg.engines.truncation.passes import Truncation
from factoralg.engines.truncation.tape import STRATIFIED
from factoralg.engines.truncation.weighing import log_weights, tally
from factoralg.network.core import Core
from factoralg.network.runs import reduce_runs, spread
from factoralg.runtime.jit import Array


class ImportancePool:
    """Batches of draws, each about the work of a pass. They may come from different passes."""

    def __init__(self, core: Core, truncation: Truncation) -> None:
        self._core, self._truncation = core, truncation
        self._rng = np.random.default_rng(0)  # the same model always gets the same answer
        self._batches: list[tuple[float, float, Array]] = []  # log Z, effective size, beliefs
        self._means: list[Array] = []

    def draw(self, means: Array) -> None:
        """One batch from the last pass, which was centred on `means`."""
        count = self._truncation.batch_size
        states, log_chances = self._truncation.draw(count, self._rng, STRATIFIED)
        logs = log_weights(self._core, states) - log_chances
        if (top := logs.max()) > -math.inf:
            weights = np.exp(logs - top)
            log_z = top + math.log(weights.mean())
            weights /= weights.sum()
            self._batches.append((log_z, 1 / (weights @ weights), tally(self._core, states, weights)))
            self._means.append(means)

    def _sizes(self) -> Array:
        """What each batch is worth. One that finds less mass than another reliably did has missed a region."""
        log_zs, sizes = (np.array([batch[i] for batch in self._batches]) for i in (0, 1))
        reliable = (log_zs - 3 / np.sqrt(sizes)).max(initial=-np.inf)
        return sizes * np.exp(4 * np.minimum(log_zs + 3 / np.sqrt(sizes) - reliable, 0))

    @property
    def worth(self) -> float:
        return float(self._sizes().sum())

    @property
    def log_z(self) -> float:
        return float(np.average([batch[0] for batch in self._batches], weights=self._sizes()))

    @property
    def beliefs(self) -> Array:
        sizes = self._sizes()
        return reduce(np.add, (share * batch[2] for share, batch in zip(sizes / sizes.sum(), self._batches)))

    def best_means(self, default: Array) -> Array:
        """The centre of the pass that gave the best batch."""
        return self._means[int(self._sizes().argmax())] if self._means else default

    def distance(self, beliefs: Array) -> float:
        return float(np.abs(self.beliefs - beliefs)[: self._core.unary_count].sum()) if self._batches else 0.0

    def _squares(self, beliefs: Array) -> tuple[Array, Array]:
        """For each entry, the squared gap between these beliefs and the samples', and the variance of the latter."""
        sizes, sampled = self._sizes(), self.beliefs
        shares, middle = sizes / sizes.sum(), (sampled + beliefs) / 2
        scatter = sum(np.square(share * (batch[2] - sampled)) for share, batch in zip(shares, self._batches))
        # Few batches show too little of their scatter, so the variance of independent draws makes up the rest.
        independent = max(shares @ shares, 0.05) * middle * (1 - middle) / sizes.sum()
        return np.square(sampled - beliefs) + 1e-30, scatter + np.abs(independent) + 1e-30

    def agrees(self, beliefs: Array, least: float) -> bool:
        """Whether the draws are worth at least so many, and differ from the beliefs by no more than their noise."""
        if self.worth < least:
            return False
        gaps, noises = (part[: self._core.unary_count].sum() for part in self._squares(beliefs))
        return bool(gaps < 1.5 * noises)

    def corrected(self, beliefs: Array) -> tuple[Array, float]:
        """The beliefs, moved toward the samples' as far as the gap exceeds the noise; and the largest likely error."""
        if self.worth < 10:
            return beliefs, 1.0
        offsets, count = self._core.shape.offsets, len(self._core.variables)
        gaps, noises = (reduce_runs(np.add, part, offsets) for part in self._squares(beliefs))
        moves = np.maximum(1 - 6 * noises / gaps, max(0, 1 - 1.5 * noises[:count].sum() / gaps[:count].sum()))
        return beliefs + spread(moves, offsets) * (self.beliefs - beliefs), min(1, 10 * math.sqrt(noises[:count].max()))
