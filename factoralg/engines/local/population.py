"""Population annealing (Hukushima and Iba, 2003) on independent islands, whose scatter gives the error."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from factoralg.engines.local.replicas import sweep_islands
from factoralg.engines.local.search import spans
from factoralg.engines.truncation.weighing import log_weights, tally
from factoralg.network.core import Core
from factoralg.network.estimate import Estimate
from factoralg.network.rounding import valid_beliefs
from factoralg.network.runs import log_sum, normalized, reduce_runs, softmax, spread
from factoralg.network.shape import Network
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import report

# Enough for their scatter to be a usable standard error.
ISLANDS = 16
# The pilot's replicas; its step, in standard deviations of the log weight; and its longest one along the path.
_PILOT, _PILOT_STEP, _LONGEST = 64, 0.5, 0.1
# Resampling adds noise, so an island waits until its weights are worth less than this share of its replicas.
_RESAMPLE_BELOW = 0.7
# Table lookups in a sweep from which it repays waking other threads.
_THREADED = 3e5
# The share of a run's sweeps that are repeated at the end, to measure the marginals.
_MEASURING = 0.15
# With the largest of many noisy standard errors, this multiple covers nineteen cases in twenty.
COVER = 3.0


def population_bytes(core: Core, replicas: int) -> int:
    rows = len(core.variables) + 8 + 4 * int(core.shape.cards.max(initial=0)) // ISLANDS
    return 5 * replicas * rows + 64 * replicas + 8 * (3 * ISLANDS + 12) * len(core.logs)


def sweep_work(core: Core) -> float:
    """About the nanoseconds of one replica's sweep. A binary neighbour needs no lookup, and so costs far less."""
    shape = core.couplings.shape
    cards, arities = shape.cards[shape.members], shape.arities[shape.slot_factors]
    return (
        float(np.where(shape.sizes[shape.slot_factors] == 2 * cards, cards / 8, cards + arities / 4).sum())
        + 3 * core.unary_count
    )


class _Path:
    """From equal weights at t = 0 to the model at t = 1, with its zeros as penalties that go on growing after that."""

    def __init__(self, core: Core) -> None:
        offsets, ranges = core.shape.offsets, spans(core)
        tops = reduce_runs(np.maximum, core.logs, offsets)
        self.soft, self.constant = np.maximum(core.logs - spread(tops, offsets), -spread(ranges, offsets)), tops.sum()
        fields = np.bincount(core.shape.members, ranges[core.shape.slot_factors] ** 2, 1)
        # At t = 1 a penalty outweighs a typical variable's field, and at `end` all the other tables together.
        penalty = 4 + math.sqrt(fields.mean())
        self.hard = -penalty * np.isneginf(core.logs)
        self.end = (800 + ranges.sum()) / penalty if self.hard.any() else 1.0

    def at(self, t: float) -> Array:
        return min(t, 1.0) * self.soft + t * self.hard


class Population:
    """`weights[island, replica]` are logs, whose mean on each island estimates Z at the point `t` of the path."""

    def __init__(self, core: Core, islands: int, size: int, rng: np.random.Generator, limits: Limits) -> None:
        self.core, self._rng, self._limits, self._path, self.t = core, rng, limits, _Path(core), 0.0
        shape, self.sweeps = core.shape, 0
        tables = shape.starts, shape.members, shape.strides, shape.offsets, shape.cards
        self._layout = *tables, *shape.slots_by_variable, shape.slot_factors
        self.states = np.empty((islands, len(shape.cards), size), np.int32)
        for states in self.states:
            states[:] = rng.integers(shape.cards[:, None], size=states.shape, dtype=np.int32)
        self.weights = np.full((islands, size), self._path.constant + np.log(shape.cards).sum())
        self._slopes = self._scores(self._path.at(1.0))  # of each replica's log weight along the path

    @staticmethod
    def annealed(
        core: Core, replicas: int, steps: int, per_length: float, rng: np.random.Generator, limits: Limits
    ) -> Population:
        """With `steps` temperatures, or up to four times as many where a pilot finds the path long.

        `per_length` is the number wanted for each standard deviation that the log weight travels.
        """
        stops = Population(core, 1, min(_PILOT, max(replicas, 8)), rng, limits)._explore(2 * steps)
        count = int(np.clip(per_length * _PILOT_STEP * len(stops), steps, 4 * steps))
        islands = min(ISLANDS, replicas // 2)
        made = Population(core, islands, replicas // islands, rng, limits)
        points = np.interp(np.linspace(0, len(stops) - 1, count + 1)[1:], np.arange(len(stops)), stops)
        for done, t in enumerate(schedule := np.union1d(points, [1.0, made._path.end]).tolist()):
            report("Annealing", done / len(schedule))
            made._advance(t)
        made.sweeps = len(schedule)
        made.weights[made._scores(core.logs) == -np.inf] = -np.inf
        return made

    def _explore(self, patience: int) -> list[float]:
        """Points of the path that are about equally far apart. Steps double after each `patience` of them."""
        stops = [0.0]
        while self.t < 1 or (self.t < self._path.end and self._slopes.any() and len(stops) < 4 * patience):
            report("Annealing", 0.0)
            haste = 2.0 ** (len(stops) / patience)
            step = min(_PILOT_STEP * haste / (self._slopes.std() + 1e-9), _LONGEST * haste * max(self.t, 0.5))
            stops.append(min(self.t + step, 1.0 if self.t < 1 else self._path.end))
            self._advance(stops[-1])
        return stops

    def _scores(self, logs: Array) -> Array:
        network = Network(self.core.shape, logs)
        return np.array([log_weights(network, states) for states in self.states])

    def _advance(self, t: float) -> None:
        self.weights += (t - self.t) * self._slopes
        self.t, size, shares = t, self.weights.shape[1], self._shares()
        for island in np.flatnonzero(np.square(shares).sum(axis=1) * size * _RESAMPLE_BELOW > 1):
            marks = (np.arange(size) + self._rng.random()) / size
            picks = np.minimum(np.searchsorted(np.cumsum(shares[island]), marks), size - 1)
            self.states[island], self._slopes[island] = self.states[island][:, picks], self._slopes[island, picks]
            self.weights[island] = log_sum(self.weights[island]) - math.log(size)
        gains = self._sweep(shares, np.empty((len(shares), 0)))
        self._slopes = self._slopes + gains / t if t < 1 else self._scores(self._path.hard)

    def _shares(self) -> Array:
        shares = np.exp(self.weights - np.maximum(self.weights.max(axis=1, keepdims=True), -1e300))
        return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1)

    def _sweep(self, shares: Array, tallies: Array) -> Array:
        (islands, size), cards = shares.shape, self.core.shape.cards
        logs, gains, seeds = self._path.at(self.t), np.zeros(shares.shape), self._rng.integers(1 << 62, size=[islands])

        def work(part: slice) -> None:
            scratch = np.empty((2 * int(cards.max(initial=0)) + 2, size)), np.empty(size, np.uint32)
            own = self.states[part], seeds[part], gains[part], shares[part], tallies[part]
            sweep_islands.compiled(self._layout, logs, *own, scratch)

        threads = self._limits.threads if shares.size * len(self.core.shape.members) > _THREADED else 1
        self._limits.map(work, [slice(islands * i // threads, islands * (i + 1) // threads) for i in range(threads)])
        return gains

    def drawn(self) -> tuple[Array, Array]:
        """Rows of the source's states, island by island, and their log weights."""
        rows = self.states.transpose(0, 2, 1).reshape(self.weights.size, -1)
        return self.core.source_state(rows), self.weights.ravel()

    def measured(self) -> tuple[Estimate, Array] | None:
        """The answer, and the standard error of every belief. None if no replica is a possible state."""
        core, size, shares = self.core, self.weights.shape[1], self._shares()
        log_zs = log_sum(self.weights, 1) - math.log(size)
        if not (alive := log_zs > -np.inf).any():
            return None
        count, sweeps = len(log_zs), max(1, int(_MEASURING * self.sweeps))
        tallies, joints = np.zeros((count, core.unary_count)), np.zeros((count, len(core.logs)))
        for done in range(sweeps):
            report("Measuring", done / sweeps)
            self._sweep(shares, tallies)
            for island in range(count if done % 4 == 0 else 0):
                joints[island] += tally(core, self.states[island], shares[island])
        joints[:, : core.unary_count] = tallies
        joints, log_zs = normalized(joints[alive], core.shape.offsets), log_zs[alive]
        log_z, scatter = float(log_sum(log_zs)) - math.log(count), float(log_zs.std())
        # Where one island would outweigh the rest by chance alone, the weights are softened.
        weights = softmax(log_zs / max(1.0, scatter), np.array([0, len(log_zs)]))
        beliefs, worth = weights @ joints, 1 / (weights @ weights)
        errors = np.sqrt(np.square(weights) @ np.square(joints - beliefs) * worth / max(worth - 1, 1e-9))
        errors = errors + (0.25 / self.weights.size if worth > 2 else 1.0)  # what no replica shows may still be so
        # Widely scattered estimates miss the rare large ones that would bring their mean up.
        noise = math.sqrt(max(1 / worth - 1 / count, scatter**2 / count) * count / max(count - 1, 1))
        log_z_error = COVER * noise + max(scatter - 1, 0) ** 2 / 2 + 1 / self.weights.size if worth > 2 else math.inf
        error = min(1.0, COVER * float(errors[: core.unary_count].max(initial=0)))
        found = Estimate(log_z, valid_beliefs(core, beliefs), error / COVER, error, log_z_error)
        return replace(found, entry_error=COVER * float(errors.max()) - error), errors
