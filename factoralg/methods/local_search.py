"""Ways to improve one state of a core: annealing, and exact solutions of narrow blocks."""

import numpy as np

from factoralg.algebra.core import Core, clamped, reduce
from factoralg.algebra.network import Network, reduce_runs
from factoralg.errors import ImpossibleEvidence
from factoralg.execution.sweeps import Sites, decode_greedily, sweep_factors
from factoralg.methods.exact import best_of
from factoralg.planning.elimination import Graph
from factoralg.planning.orders import sweep
from factoralg.planning.search import Strategy
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import report


def spans(network: Network) -> Array:
    """For each factor, its largest finite log weight less its smallest."""
    logs, offsets = network.logs, network.shape.offsets
    return reduce_runs(np.maximum, logs, offsets) - reduce_runs(
        np.minimum, np.where(logs > -np.inf, logs, np.inf), offsets
    )


def annealed(core: Core, state: Array, sweeps: int, rng: np.random.Generator, heat: float = 1.0) -> Array:
    """Gibbs sweeps that cool from `heat` times a typical variable's field, and end greedily.

    A forbidden entry counts here as merely very bad, so that the search can find its way out of one.
    """
    ranges = spans(core)
    scale = float(np.sqrt(np.square(ranges) @ core.shape.arities / max(len(state), 1))) / 2 or 1.0
    worst = np.repeat(reduce_runs(np.maximum, core.logs, core.shape.offsets) - ranges, core.shape.sizes)
    sites = Sites.of(Network(core.shape, np.maximum(core.logs, worst - 10 * scale) / scale))
    betas = np.append(np.geomspace(1 / heat, 30, sweeps), [1e15] * 4)
    state, scratch = state.astype(np.int64), np.zeros((3, core.unary_count))
    entries = core.shape.entries_at(state)
    for part in np.array_split(betas, min(len(betas), 1 + len(betas) * len(core.shape.members) // 2_000_000)):
        report("Annealing", part[0] / 30)
        sweep_factors.compiled(sites, state, entries, part, int(rng.integers(1 << 62)), *scratch)
    return state


def best_in_block(core: Core, state: Array, block: Array, limits: Limits) -> Array:
    """The best state that differs only in a block, which is given in its order of elimination."""
    ranks = np.full(len(state), -1)
    ranks[block] = np.arange(len(block))
    try:
        part = reduce(core, clamped(core.shape, state, ranks < 0))
        return part.source_state(
            best_of(part, limits, Strategy.given(part.shape, np.argsort(ranks[part.variables])))[1]
        )
    except ImpossibleEvidence:
        return state


def decoded(core: Core, scores: Array) -> Array:
    """A state from a score for every entry. Each choice heeds those of its neighbours, so ties stay consistent."""
    shape = core.shape
    layout = shape.starts, shape.members, shape.strides, shape.offsets, shape.cards
    # Breadth first from one variable: on a tree, no variable then has two decided neighbours.
    order = sweep(Graph.of(shape), 0, from_side=False)
    return decode_greedily.sized(20 * len(scores))(Sites.of(Network(shape, scores)), layout, order)
