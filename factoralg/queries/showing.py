"""Takes the helpers of rules out of an answer. They come after the model's own variables, states and tables."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from factoralg.algebra.model import Model, lowered
from factoralg.network.rules import Helper
from factoralg.results import FactorMarginals, Inference, Marginals, MostProbable, Samples, energy_at
from factoralg.runtime.progress import Watcher
from factoralg.text import BriefDict, BriefList


def shown(answer: Any, model: Model) -> Any:
    """An answer about the model's rules written out, as one about the model itself."""
    if lowered(model).ruled is None:
        return answer
    if isinstance(answer, list):
        return BriefList(shown(one, model) for one in answer)
    if isinstance(answer, Inference):
        return replace(answer, **{key: shown(part, model) for key, part in vars(answer).items()})
    if isinstance(answer, Marginals):
        return Marginals(model, answer.flat[..., : lowered(model).cards.sum()], answer.exact, answer.error)
    if isinstance(answer, FactorMarginals):
        return FactorMarginals.of(model, answer)
    if isinstance(answer, Samples):
        return replace(answer, indices=answer.indices[:, : len(model.variables)].copy(), model=model)
    if isinstance(answer, MostProbable):
        state = BriefDict((name, label) for name, label in answer.state.items() if not isinstance(name, Helper))
        return with_energy(replace(answer, state=state), model)
    return answer


def with_energy(best: MostProbable, model: Model) -> MostProbable:
    """In the units of the model's energy, if it has one. Where variables were summed out, it is their free energy."""
    source = lowered(model).plain
    if not source.is_energy or source.polynomial is None:
        return best
    positions = source.positions(best.state)
    indices = [source.labels_at(i).index(label) for i, label in zip(positions, best.state.values())]
    if len(positions) == len(source.variables):
        return replace(best, energy=energy_at(source, np.array(indices, np.int64)[np.argsort(positions)]))
    evidence = sum(
        math.log(source.findings[i][s])
        for i, s in zip(positions, indices)
        if i in source.findings and source.findings[i][s]
    )
    return replace(best, energy=(best.log_weight - evidence) / float(source.scale) + 0.0 if source.scale else math.nan)


class Showing(Watcher):
    """Passes on to a watcher what it may show of the best answer so far."""

    def __init__(self, watcher: Watcher, model: Model) -> None:
        self._watcher, self._model = watcher, model

    def advance(self, stage: str, fraction: float) -> None:
        self._watcher.advance(stage, fraction)

    def offer(self, answer: Any) -> None:
        self._watcher.offer(shown(answer, self._model))
