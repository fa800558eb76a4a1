"""Weighted draws within a width: from a train, a sparse frontier, passes centred on each mode, or a population."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from factoralg.engines.population.annealing import ISLANDS
from factoralg.engines.population.pool import worth_of
from factoralg.engines.population.witnesses import Loss, Witnesses
from factoralg.engines.trains.passes import LowRank
from factoralg.engines.trains.trail import Trail
from factoralg.engines.trains.walks import Walk
from factoralg.engines.truncation.tape import INDEPENDENT
from factoralg.engines.truncation.weighing import log_weights
from factoralg.errors import TooExpensive
from factoralg.methods.sampling.harvests import from_harvest, relabelled
from factoralg.network.core import Core
from factoralg.network.estimate import COVER
from factoralg.network.runs import log_sum
from factoralg.network.symmetry import relabellings
from factoralg.planning.sweeps.plan import TrainPlan
from factoralg.problem import Problem
from factoralg.results import Samples
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.stages.annealing import POPULATION_SHARES
from factoralg.stages.frontier_draws import POOR_WORTH, Rival, frontier_draws
from factoralg.stages.ledger import LOST_DOUBT
from factoralg.stages.pass_plan import PassPlan
from factoralg.stages.populations import Populations, allowed_work
from factoralg.stages.recentring import OWN_DRAWS, Recentring

DRAWING_RANK = 16  # enough for a plane lattice, and quick
EVEN_WORTH = 0.97  # of their number; draws that are worth more gain nothing from a higher rank
_LEAST_LOSS = 1e-4  # a lost mode of less weight is not worth a pass of its own
_MOST_MODES = 8  # each mode takes two passes
# Walkers that go together: enough for matrix products to pay, and few enough for the cache.
_MOST_WALKERS = 2048
# Draws of a pilot, for each of those that check a proposal against the witnesses.
_PILOTS = 2
# No mode that is worth a pass gets less than this share of an even split, as its weight is only estimated.
_LEAST_SHARE = 0.05


class Proposal(Protocol):
    def draw(self, count: int, rng: np.random.Generator, given: Array) -> tuple[Array, Array]:
        """Draws as [variable, draw], and the log chances of those and then of the `given` states."""


@dataclass(frozen=True, eq=False)
class _FromTrain:
    trail: Trail
    limits: Limits

    def draw(self, count: int, rng: np.random.Generator, given: Array) -> tuple[Array, Array]:
        plan = self.trail.plan
        room = (self.limits.memory - plan.peak_bytes) // plan.walker_bytes
        step, total, walks = int(np.clip(room, 64, _MOST_WALKERS)), count + given.shape[1], []
        for low in range(0, total, step):
            drawing = int(np.clip(count - low, 0, step))
            following = given[:, max(low - count, 0) : max(low + step - count, 0)]
            walk = Walk(plan, drawing, rng, following).along(self.trail, self.limits)
            walks.append((walk.states[:, :drawing], walk.logs))
        states, logs = zip(*walks)
        return np.concatenate(states, axis=1), np.concatenate(logs)


class _FromPasses:
    """A mixture of passes, one for each mode. A draw's chance is that under them all."""

    def __init__(self, run: Recentring) -> None:
        self._run, self._centres, self._log_zs = run, [run.aim()], [run.best.log_z]
        self._recorded: int | None = None

    def __len__(self) -> int:
        return len(self._centres)

    def add(self, peak: Array) -> None:
        run, self._recorded = self._run, None
        self._log_zs.append(run.recentre(run.around(peak), 2).log_z)
        self._centres.append(run.centre)

    def _passes(self) -> Iterator[int]:
        """Leaves each on the tape in turn, starting with the one that is there."""
        for mode in np.roll(np.arange(len(self)), -(self._recorded or 0)).tolist():
            if mode != self._recorded:
                self._run.truncation.record(self._run.core.logs, self._centres[mode], self._run.form)
            self._recorded = mode
            yield mode

    def draw(self, count: int, rng: np.random.Generator, given: Array) -> tuple[Array, Array]:
        truncation, shares = self._run.truncation, np.exp(self._log_zs - log_sum(np.array(self._log_zs)))
        shares = (1 - _LEAST_SHARE) * shares + _LEAST_SHARE / len(self)
        modes, states = rng.choice(len(self), count, p=shares), np.zeros((len(given), count), np.int32)
        for mode in self._passes():
            states[:, modes == mode] = truncation.draw(int(np.sum(modes == mode)), rng, INDEPENDENT)[0]
        both = np.concatenate([states, given], axis=1)
        chances = log_sum(np.array([truncation.chances(both) + math.log(shares[mode]) for mode in self._passes()]), 0)
        return states, np.maximum(chances, -1e300)  # a draw that ran into a dead end has no chance, and no weight


class _Trial:
    """A proposal, with what a pilot and the witnesses showed of it. The draws that count are made afterwards."""

    def __init__(self, proposal: Proposal, witnesses: Witnesses, rng: np.random.Generator) -> None:
        self._proposal, self._core, count = proposal, witnesses.core, _PILOTS * OWN_DRAWS
        states, logs = proposal.draw(count, rng, witnesses.with_images())
        self.loss: Loss = witnesses.loss(logs[count:], states, logs[:count])
        # A proposal that favours one of several equal modes has chances that must be averaged over the symmetry.
        images = logs[count:].reshape(len(relabellings(self._core)), -1)[:, :1]
        self._lopsided = bool(images.size and np.ptp(np.maximum(images, -1e300)) > 0.1 + self.loss.slack / 4)
        self.share = _evenness(log_weights(self._core, states) - logs[:count]) / (1 + LOST_DOUBT * self.loss.ratio) ** 2
        self.share *= self.loss.ratio < _LEAST_LOSS or 1 / (1 + count * self.loss.ratio)

    def drawn(self, problem: Problem, count: int, rng: np.random.Generator) -> Samples:
        core, proposal = self._core, self._proposal
        states, logs = proposal.draw(count, rng, np.zeros((len(core.variables), 0), np.int32))
        if self._lopsided:
            others = (proposal.draw(0, rng, image[states])[1] for image in relabellings(core)[1:])
            logs = log_sum(np.array([logs, *others]), 0) - math.log(len(relabellings(core)))
        lost = LOST_DOUBT * self.loss.ratio
        worth = min(0.25 * (1 + 1 / lost) ** 2, (COVER / math.log1p(lost)) ** 2) if lost > 1e-100 else math.inf
        return relabelled(problem, core, states, log_weights(problem.core, states) - logs, worth, rng)


def _evenness(logs: Array) -> float:
    """What draws with these log weights are worth, as a share of their number."""
    if logs.max() == -np.inf:
        return 0.0
    weights = np.exp(logs - logs.max())
    return float(weights.mean() ** 2 / np.mean(weights**2))


def _train_trials(pass_plan: PassPlan, witnesses: Witnesses, rng: np.random.Generator) -> Iterator[_Trial]:
    """Ever costlier ones, while the draws are uneven."""
    if not (plans := pass_plan.trains):
        return
    limits, first = pass_plan.limits, plans[0]
    engine = LowRank(pass_plan.core, first.sweep, limits)
    if first.rank > DRAWING_RANK:
        plans = [TrainPlan(first.sweep, DRAWING_RANK, first.names, limits.memory, first.tau), *plans]
    for plan in plans:
        if (trail := engine.forwards(plan)) is not None:
            yield (trial := _Trial(_FromTrain(trail, limits), witnesses, rng))
            if trial.share > EVEN_WORTH:
                return


def _pass_trial(pass_plan: PassPlan, witnesses: Witnesses, rng: np.random.Generator) -> _Trial:
    passes = _FromPasses(pass_plan.deleting())
    trial = _Trial(passes, witnesses, rng)
    while trial.loss.peak is not None and trial.loss.ratio > _LEAST_LOSS and len(passes) < _MOST_MODES:
        passes.add(trial.loss.peak)
        trial = _Trial(passes, witnesses, rng)
    return trial


def weighted_draws(pass_plan: PassPlan, count: int | None, rng: np.random.Generator) -> Samples:
    """Without a `count`, as many as the width pays for, in ISLANDS independent blocks."""
    problem, core, limits = pass_plan.problem, pass_plan.core, pass_plan.limits
    witnesses, work = Witnesses(core, limits), allowed_work(core, pass_plan.plan.tau)
    wanted = count or affordable_draws(core, work, limits)
    best = max(_train_trials(pass_plan, witnesses, rng), key=lambda trial: trial.share, default=None)
    share = 0.0 if best is None else best.share
    if share <= EVEN_WORTH or core.has_zeros.any():  # witnesses cannot move among zeros, so they may miss a mode too
        drawn = best.loss.log_z if best else None
        rival = Rival(share, math.inf if drawn is None else drawn.value + drawn.error + 1 / wanted)
        with suppress(TooExpensive):
            if (draws := frontier_draws(pass_plan, wanted, rival, rng)) is not None:
                return draws
    if best is None or share <= POOR_WORTH:
        trial = _pass_trial(pass_plan, witnesses, rng)
        best = trial if best is None or trial.share > share else best
        del trial
    populations = Populations(witnesses, limits, rng)
    if best.share < POOR_WORTH and pass_plan.is_whole and populations.fit:
        # A first round shows what a population is worth. Choosing by the draws that count would bias their Z.
        replicas = max(wanted, affordable_draws(core, work, limits) // 2)
        pilot = populations.round(work * POPULATION_SHARES["medium"], limits, kept=max(replicas // 4, 1))
        if worth_of(pilot, core) / pilot.replicas * replicas / wanted > best.share / 2:
            del best, pilot
            return from_harvest(problem, core, populations.round(work, limits, kept=replicas), count, rng)
    return best.drawn(problem, wanted, rng)


def affordable_draws(core: Core, work: float, limits: Limits) -> int:
    """So many that annealing them takes about this work, and that they fit."""
    by_work, by_memory = work / (1500.0 * len(core.variables)), limits.memory / (64 * len(core.variables) + 128)
    return ISLANDS * int(np.clip(min(by_work, by_memory) / ISLANDS, 4, 4096))
