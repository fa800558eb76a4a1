"""Checks a truncated answer by population annealing, which shares no assumption with it, and keeps the better one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from factoralg.engines.local.population import ISLANDS, Population, population_bytes, sweep_work
from factoralg.methods.truncated.tuning import TUNING
from factoralg.network.core import Core
from factoralg.network.estimate import Estimate
from factoralg.network.runs import run_argmax
from factoralg.network.symmetry import orbit_means, symmetries
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import FREE_BYTES, Limits
from factoralg.runtime.progress import remaining


def _replicas(core: Core, tau: int, share: float) -> int:
    # Many states or dense couplings make a sweep dear, and the work must stay in proportion to n · 2^τ.
    count = len(core.variables)
    share = min(share, max(TUNING.least_share, share * TUNING.annealed_variables / count))
    share *= min(1.0, TUNING.sweep_work * max(count, TUNING.few_variables) / sweep_work(core))
    least = TUNING.least_replicas * np.clip(TUNING.annealed_variables / count, 1, TUNING.small_boost)
    return max(2 * ISLANDS, int(share * np.clip(2.0 ** min(tau, 60), least, TUNING.most_replicas)))


def opinion_seconds(core: Core, tau: int) -> float:
    """The least that the first population takes."""
    share, steps, _ = TUNING.opinions[0]
    return 1e-9 * _replicas(core, tau, share) * steps * sweep_work(core)


def opinions(core: Core, tau: int, limits: Limits, sizes: Sequence[tuple[float, int, float]]) -> Iterator[Population]:
    rng = np.random.default_rng(0)  # the same model always gets the same answer
    for share, steps, per_length in sizes:
        replicas = _replicas(core, tau, share)
        while replicas > 2 * ISLANDS and population_bytes(core, replicas) - FREE_BYTES > limits.memory:
            replicas //= 2
        if population_bytes(core, replicas) - FREE_BYTES <= limits.memory:
            yield Population.annealed(core, replicas, steps, per_length, rng, limits)


def checked(core: Core, first: Estimate, tau: int, limits: Limits) -> tuple[Estimate, int]:
    """A small population, and larger ones while they leave a doubt. Also returns the bytes that they took."""
    images, peak = symmetries(core), 0
    found = first = _all_modes(core, first, images) if images else first
    for done, population in enumerate(opinions(core, tau, limits, [*TUNING.opinions, TUNING.last_opinion]), 1):
        peak = max(peak, population_bytes(core, population.weights.size) - FREE_BYTES)
        if (measured := population.measured()) is None:
            break
        second, noise = measured
        second = replace(second, beliefs=orbit_means(second.beliefs, images))
        found, settled = _weighed(core, first, second, noise)
        if settled or (done == len(TUNING.opinions) and not _earns_last(tau, population, found, second)):
            break
    return found, peak


def _earns_last(tau: int, population: Population, found: Estimate, second: Estimate) -> bool:
    """Whether the answer is too rough to keep, and this population so quick and sound that a larger one mends it."""
    if tau < TUNING.last_tau or remaining() < math.inf:  # under a deadline, the time is better spent on a wider run
        return False
    rough = found.error > TUNING.last_error or found.log_z_error > TUNING.last_log_z
    quick = population.weights.size * population.sweeps * sweep_work(population.core) < TUNING.last_work
    return rough and quick and second.log_z_error < TUNING.sound_log_z


def _all_modes(core: Core, found: Estimate, images: list[Array]) -> Estimate:
    """A run that broke a symmetry has seen one of several equal modes."""
    beliefs, starts = orbit_means(found.beliefs, images), core.shape.state_starts
    own, mean = found.beliefs[: core.unary_count], beliefs[: core.unary_count]
    if np.abs(own - mean).max() < TUNING.broken_gap:
        return replace(found, beliefs=beliefs)
    # A mode's share is the mean's over its own, at the states that it is surest of.
    peaks = starts[:-1] + run_argmax(own, starts)
    more = math.log(max(1, round(float(np.max(own[peaks] / mean[peaks])))))
    return replace(found, log_z=found.log_z + more, beliefs=beliefs)


def _weighed(core: Core, first: Estimate, second: Estimate, noise: Array) -> tuple[Estimate, bool]:
    """The answer that the two support, and whether more replicas would be wasted."""
    count, gap = core.unary_count, second.log_z - first.log_z
    shortfall = first.floor - second.log_z
    if shortfall > TUNING.sound_log_z or (shortfall > second.log_z_error and gap < 0):  # annealing has missed weight
        if first.error > TUNING.hopeless_error and second.log_z_error < TUNING.sound_log_z:  # or a rough floor is wrong
            first = replace(first, log_z_error=max(first.log_z_error, second.log_z_error - gap))
        sure = first.error < TUNING.hopeless_error and not first.one_sided
        return first, sure or shortfall > TUNING.hopeless_log_z
    gaps, noise = np.abs(first.beliefs - second.beliefs)[:count], noise[:count]
    noise = np.maximum(noise, np.sqrt(np.mean(noise**2)))
    # How far the gaps exceed the noise: at one state, or at all of them together.
    excess = float((gaps - TUNING.outlier * noise).max())
    if noisier := gaps @ gaps > TUNING.excess_variance * (noise @ noise):
        excess = max(excess, float(gaps.max()) / 2)
    refuted = excess > first.error / 4 or (excess > 0 and abs(gap) > second.log_z_error + first.log_z_error)
    # Weight that the passes had no inkling of lies in a mode that they missed, however little the marginals differ.
    refuted |= first.one_sided and gap > first.local_log_z_error + second.log_z_error
    error = float(gaps.max()) + second.error
    error = min(1.0, error if refuted else min(first.error + max(excess, 0), error))
    log_z_error = abs(gap) + second.log_z_error
    if not refuted and abs(gap) < second.log_z_error + first.log_z_error / 2:
        log_z_error = min(first.log_z_error, log_z_error)
    # Annealing errs low when it misses a mode, so far below ours it needs to be sure.
    sound = second.log_z_error < TUNING.sound_log_z or gap > second.log_z_error
    if first.one_sided:  # a missed mode may hide in the noise
        error = max(error, min(float(gaps.max()), TUNING.confirming_gap) * TUNING.hidden_share)
        unseen = min(max(abs(gap), second.log_z_error * TUNING.hidden_share), TUNING.sound_log_z)
        log_z_error = max(log_z_error, unseen * TUNING.hidden_share)
    found = replace(first, error=error, log_z_error=log_z_error)
    # Gaps that the noise does not explain are our own error, if we cannot claim to be nearer than that.
    beaten = refuted or ((noisier or gaps.max() > second.error) and first.error > gaps.max())
    if sound and second.error < error / (1 if beaten else TUNING.own_margin):
        found = replace(
            found, beliefs=second.beliefs, error=second.error, entry_error=second.entry_error, change=second.change
        )
    if sound and second.log_z_error < log_z_error:
        found = replace(found, log_z=second.log_z, log_z_error=second.log_z_error)
    kept = found.beliefs is first.beliefs and not refuted and not first.one_sided
    confirmed = kept and error < min(second.error, TUNING.hopeless_error) and gaps.max() < TUNING.confirming_gap
    confirmed &= found.log_z_error < max(TUNING.good_log_z, second.log_z_error)
    good = confirmed or (found.error < TUNING.good_error and found.log_z_error < TUNING.good_log_z)
    # Where there are two modes there may be more, and only a sharp population can rule them out.
    good &= first.modes == 1 or second.log_z_error < TUNING.good_log_z
    return found, good or second.log_z_error > TUNING.hopeless_log_z
