"""Every state, one by one. It uses neither the planner nor an executor, so it can judge them."""

import math
from dataclasses import dataclass

import numpy as np

from factoralg.algebra.factor import Factor
from factoralg.algebra.model import Model
from factoralg.algebra.scalars import log_sum
from factoralg.errors import ImpossibleEvidence, TooExpensive
from factoralg.methods.records import EXACT, Inference, Marginals
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits

MAX_STATES = 1 << 24


def log_table(model: Model, names: list) -> Array:
    """The log weight of every state, with an axis for each name that has two states or more."""
    counts = {name: len(model.states[name]) for name in names}
    if math.prod(counts.values()) > MAX_STATES:
        raise TooExpensive(f"Enumeration takes at most {MAX_STATES:,} states, and this model has more.")
    axes = [name for name in names if counts[name] > 1]
    findings = [Factor((model.variables[i],), weights) for i, weights in model._findings.items()]
    table = np.zeros([counts[name] for name in axes])
    for factor in (*model.factors, *findings):
        single = [name for name in factor.scope if counts[name] == 1]
        table += (factor.sum(single) if single else factor)._aligned(axes, True).astype(float)
    if table.max() == -np.inf:
        raise ImpossibleEvidence
    return table


@dataclass(frozen=True)
class Enumeration:
    """Exact, for models with at most 2^24 states."""

    def infer(self, model: Model, limits: Limits) -> Inference:
        table = log_table(model, list(model.variables))
        weights, marginals, before = np.exp(table - table.max()), [np.empty(0)], 1
        for labels in model.states.values():
            marginals.append(weights.reshape(before, len(labels), -1).sum(axis=(0, 2)) / weights.sum())
            before *= len(labels)
        return Inference(
            Marginals(model, np.concatenate(marginals), True), None, float(log_sum(table)), EXACT, self, error=0.0
        )
