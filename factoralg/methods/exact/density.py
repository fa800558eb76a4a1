"""The number of states at each energy."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from factoralg.algebra.model import Model, lowered
from factoralg.engines.contraction.counting import NONE, Counts, from_residues, moduli_for
from factoralg.engines.contraction.portable import contracted
from factoralg.errors import InvalidInput, TooExpensive
from factoralg.methods.exact.junction_tree import Exact
from factoralg.methods.exact.sums import require_affordable
from factoralg.network.core import reduce
from factoralg.network.runs import reduce_runs, spread
from factoralg.planning.tree import Tree
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits

# Steps of the grid within one table. With more, any floats would seem to lie on some grid.
MAX_STEPS = 10**5
# The share of the largest difference by which floats may miss the grid.
_ROUNDING = 1e-12


def counts_by_energy(
    model: Model, lowest: int | None, method: Exact, limits: Limits, tau: int | None
) -> dict[Any, int]:
    source = lowered(model)
    if source.is_energy and source.polynomial is not None:  # neither beta nor a likelihood is part of this energy
        network = lowered(Model.from_energy(source.polynomial, variables=model.variables)).network
        core = reduce(network, np.where(source.state_logs > -np.inf, 0, -np.inf))
    else:
        core = source.core
    offsets, possible = core.shape.offsets, core.logs > -np.inf
    tops = reduce_runs(np.maximum, core.logs, offsets)
    rises = np.where(possible, spread(tops, offsets) - core.logs, 0)
    step = _common_step(rises)
    levels = np.rint(rises / step).astype(np.int64)
    whole, levels = int(reduce_runs(np.maximum, levels, offsets).sum()) + 1, np.where(possible, levels, NONE)

    strategy = method.strategy_over(model, core.shape, core.variables, limits, tau)
    elimination, moduli = strategy.elimination, moduli_for(np.log2(core.shape.cards).sum())
    if tau is not None and elimination.width > tau:
        raise TooExpensive(
            f"density_of_states is exact only, and needs tau={elimination.width} here.", elimination.width
        )
    window = whole if lowest is None else min(whole, 2 * lowest - 1)
    tree, leaves = Tree.following(core.shape, elimination), Counts(moduli, 1).leaves(levels)
    while True:
        # Tables hold about half the whole range of energies, on the average.
        require_affordable(
            strategy, len(moduli) * (window + 8) // 2, method, limits, "Pass a smaller lowest=, or evidence."
        )
        root = contracted(
            tree, Counts(moduli, window), lambda factor: leaves[offsets[factor] : offsets[factor + 1]], limits
        )
        found = [(int(root[0, 0]) + k, count) for k, count in enumerate(from_residues(root[:, 1:], moduli)) if count]
        if window == whole or not found or len(found) >= (lowest or 0):
            base = -math.fsum(tops)
            return {_plain(base + level * step, abs(base) + level * step): count for level, count in found[:lowest]}
        window = min(whole, 4 * window)


def _common_step(rises: Array) -> float:
    """The greatest common divisor of some floats."""
    distinct, parts = np.unique(np.append(rises, 0)), 1
    if (top := float(distinct[-1])) == 0:
        return 1.0
    while (misses := np.abs((scaled := distinct / top * parts) - np.rint(scaled))).max() > _ROUNDING * parts:
        worst = Fraction(distinct[misses.argmax()] / top).limit_denominator(MAX_STEPS)
        if (finer := math.lcm(parts, worst.denominator)) == parts or finer > MAX_STEPS:
            raise InvalidInput(
                f"The energies lie on no common grid: the differences {top:.6g} and {distinct[misses.argmax()]:.6g} "
                f"are not multiples of one step, with at most {MAX_STEPS:,} in a table. Round the coefficients."
            )
        parts = finer
    return top / parts


def _plain(energy: float, size: float) -> float:
    """A whole number or a short decimal, if it is one but for rounding."""
    if abs((short := round(energy, 6)) - energy) > 1e-14 * size:
        return energy
    return int(short) if short.is_integer() else short
