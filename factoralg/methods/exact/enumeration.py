"""Every state, one by one. It uses neither the planner nor an executor, so it can judge them."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from factoralg.algebra.factor import Factor
from factoralg.algebra.model import Model, lowered
from factoralg.errors import ImpossibleEvidence, TooExpensive
from factoralg.network.runs import log_sum
from factoralg.results import EXACT, Inference, Marginals, rounded_kind
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits

MAX_STATES = 1 << 24


def log_table(model: Model, names: list, limits: Limits) -> tuple[Array, float]:
    """The log weight of every state, with an axis for each name that has two states or more.

    Each table's largest entry is taken out, and their sum comes second.
    """
    counts = {name: int(lowered(model).cards[lowered(model).position(name)]) for name in names}
    if math.prod(counts.values()) > MAX_STATES:
        raise TooExpensive(f"Enumeration takes at most {MAX_STATES:,} states, and this model has more.")
    limits.require(32 * math.prod(counts.values()), "Enumeration")
    axes = [name for name in names if counts[name] > 1]
    findings = [Factor((model.variables[i],), weights) for i, weights in lowered(model).findings.items()]
    table, constant = np.zeros([counts[name] for name in axes]), 0.0
    for factor in (*lowered(model).factors, *findings):
        single = [name for name in factor.scope if counts[name] == 1]
        logs = (factor.sum(single) if single else factor)._aligned(axes, True).astype(float)
        top = max(float(logs.max()), -1e300)
        table += logs - top
        constant += top
    if table.max() == -np.inf:
        raise ImpossibleEvidence
    return table, constant


@dataclass(frozen=True)
class Enumeration:
    """Exact, for models with at most 2^24 states.

    Examples:
        >>> import factoralg as fa
        >>> grid = fa.families.biased_ising(3)
        >>> result = fa.infer(grid, method=fa.Enumeration())
        >>> result.kind, result.marginals[0].round(2)
        ('exact', array([0.12, 0.88]))
    """

    needs_chains: ClassVar[bool] = False

    def infer(self, model: Model, limits: Limits) -> Inference:
        table, constant = log_table(model, list(model.variables), limits)
        weights, marginals, before = np.exp(table - table.max()), [np.empty(0)], 1
        for count in lowered(model).cards.tolist():
            marginals.append(weights.reshape(before, count, -1).sum(axis=(0, 2)) / weights.sum())
            before *= count
        kind, error = rounded_kind(-4e-16 * float(table.max()))
        found = Marginals(model, np.concatenate(marginals), kind == EXACT)
        return Inference(found, None, float(log_sum(table)) + constant, kind, self, error=error, log_z_error=error)
