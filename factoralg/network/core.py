"""The core of a network: what is left once evidence, impossible states and forced variables are taken out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from factoralg.errors import ImpossibleEvidence
from factoralg.network.runs import owners_of, ranges, reduce_runs, spread
from factoralg.network.shape import Network, Shape
from factoralg.runtime.jit import Array, kernel
from factoralg.runtime.threads import cached

# A log weight of this size rounds those that are added to it by more than 1e-11.
EXTREME = 1e5


@dataclass(frozen=True, eq=False)
class Core(Network):
    """A network in the form that every method relies on.

    Each variable has two states or more. Factor v is the one unary factor of variable v, so the first entries line up
    with the states. The last factor is the constant, and those between have two variables or more. Every state has a
    finite entry in each of its factors.
    """

    source: Shape
    variables: Array  # the source's number of each variable
    alive: Array  # which of the source's states are left
    entry_targets: Array  # for each entry of the source, ours that it was added to, or -1
    state_targets: Array  # the same for each state of the source

    @property
    def unary_count(self) -> int:
        """The number of states, which is also the number of entries in the unary factors."""
        return int(self.shape.state_starts[-1])

    @property
    def links(self) -> int:
        """Every entry, counted once for each of its variables. The iterative methods' memory grows with this."""
        return int(self.shape.sizes @ self.shape.arities)

    @cached
    def couplings(self) -> Network:
        """The factors with two variables or more."""
        return self.select(np.arange(len(self.variables), self.shape.count - 1))

    def gather(self, logs: Array | None, state_logs: Array | None = None) -> Array:
        """Numbers for the source's entries and states, added up in our layout."""
        total = np.zeros(len(self.logs) + 1)
        for targets, values in ((self.entry_targets, logs), (self.state_targets, state_logs)):
            if values is not None:
                total += np.bincount(targets + 1, values, len(total))
        return total[1:]

    def weigh(self, logs: Array, state_logs: Array | None) -> Array:
        """`gather` for log weights. What a table adds to every state must not swamp those that it is added to."""
        if not is_extreme(logs):
            return self.gather(logs, state_logs)
        tops = self.tops(logs)
        total = self.gather(logs - spread(tops, self.source.offsets), state_logs)
        total[-1] += tops.sum()
        return total

    def tops(self, logs: Array) -> Array:
        """The largest log weight that is left in each of the source's tables."""
        tops = reduce_runs(np.maximum, np.where(self.entry_targets < 0, -np.inf, logs), self.source.offsets)
        return np.where(tops > -np.inf, tops, 0.0)

    def gather_rows(self, state_logs: Array) -> Array:
        """`gather` for rows of numbers about the source's states."""
        ours = (self.state_targets >= 0) & (self.state_targets < self.unary_count)
        total = np.zeros((len(state_logs), len(self.logs)))
        total[:, self.state_targets[ours]], total[:, -1] = (
            state_logs[:, ours],
            state_logs[:, self.alive & ~ours].sum(axis=1),
        )
        return total

    def state_marginals(self, beliefs: Array) -> Array:
        """Probabilities of the source's states, from those of our states (or of all our entries), row by row."""
        ours = (self.state_targets >= 0) & (self.state_targets < self.unary_count)
        marginals = np.broadcast_to(self.alive, (*beliefs.shape[:-1], len(ours))).astype(float)
        marginals[..., ours] = beliefs[..., self.state_targets[ours]]
        return marginals

    def entry_marginals(self, beliefs: Array) -> Array:
        return np.append(beliefs, 0.0)[self.entry_targets]

    def own_state(self, state: Array) -> Array:
        """The reverse of `source_state`, for a state that is left."""
        return (
            self.state_targets[(self.source.state_starts[:-1] + state)[self.variables]] - self.shape.state_starts[:-1]
        )

    def source_state(self, state: Array) -> Array:
        """A state of ours, or rows of them, in the source's variables and numbering."""
        starts = self.source.state_starts
        kept = np.flatnonzero(self.alive)
        first = np.searchsorted(kept, starts[:-1])
        rank = np.zeros((*state.shape[:-1], len(first)), np.int64)
        rank[..., self.variables] = state
        return kept[first + rank] - starts[:-1]


def is_extreme(logs: Array) -> bool:
    return bool(logs.max(initial=0) > EXTREME or logs.min(initial=0, where=logs > -np.inf) < -EXTREME)


def reduce(network: Network, state_logs: Array | None = None) -> Core:
    """The core of a network under evidence, given as a log weight for each state. Raises if it finds that Z = 0."""
    source = network.shape
    evidence = np.zeros(source.state_starts[-1]) if state_logs is None else state_logs
    alive, kept = evidence > -np.inf, np.ones(len(network.logs), bool)
    if not alive.all() or np.isneginf(network.logs).any():
        layout = source.starts, source.members, source.strides, source.offsets, source.state_starts
        prune = _prune.sized(4 * len(network.logs) * int(source.arities.max(initial=0)))
        prune(*layout, source.slot_factors, *source.slots_by_variable, network.logs > -np.inf, alive, kept)
    counts = reduce_runs(np.add, alive.astype(np.int64), source.state_starts)
    if not counts.all():
        raise ImpossibleEvidence

    free = counts > 1
    left = source.keeping(free[source.members])
    left = Shape(counts[free], left.starts, (np.cumsum(free) - 1)[left.members])
    wide, single = np.flatnonzero(left.arities > 1), left.arities == 1
    shape = left.select(wide).with_unaries_first().extended(Shape.of(left.cards, [()]))
    constant = shape.offsets[-2]

    firsts = np.full(left.count, constant)
    firsts[wide] = shape.offsets[len(left.cards) : -2]
    firsts[single] = shape.state_starts[left.members[left.starts[:-1][single]]]
    entry_targets = np.full(len(kept), -1)
    entry_targets[kept] = ranges(firsts, left.sizes)
    varying = alive & spread(free, source.state_starts)
    state_targets = np.where(varying, np.cumsum(varying) - 1, np.where(alive, constant, -1))

    core = Core(shape, np.empty(constant + 1), source, np.flatnonzero(free), alive, entry_targets, state_targets)
    core.logs[:] = core.weigh(network.logs, state_logs)
    if core.logs[-1] == -np.inf:
        raise ImpossibleEvidence
    return core


def clamped(shape: Shape, state: Array, fixed: Array) -> Array:
    """Log weights of states that hold the variables marked in `fixed` at their values in `state`."""
    owners = owners_of(shape.state_starts)
    chosen = np.arange(len(owners)) == (shape.state_starts[:-1] + state)[owners]
    return np.where(chosen | ~fixed[owners], 0.0, -np.inf)


@kernel
def _prune(
    starts: Array,
    members: Array,
    strides: Array,
    offsets: Array,
    state_starts: Array,
    slot_factors: Array,
    use_starts: Array,
    uses: Array,
    finite: Array,
    alive: Array,
    kept: Array,
) -> None:
    """Arc consistency: clear `alive` for each state that some factor rules out, and `kept` for its entries."""
    count = len(starts) - 1
    stack, waiting, top = np.arange(count), np.ones(count, np.bool_), count
    supported = np.zeros(len(alive), np.bool_)
    states = np.empty(len(members), np.int64)
    while top:
        top -= 1
        factor = stack[top]
        waiting[factor] = False
        for entry in range(offsets[factor], offsets[factor + 1]):
            for slot in range(starts[factor], starts[factor + 1]):
                if not kept[entry]:
                    break
                first, end = state_starts[members[slot]], state_starts[members[slot] + 1]
                states[slot] = first + (entry - offsets[factor]) // strides[slot] % (end - first)
                kept[entry] = alive[states[slot]]
            if kept[entry] and finite[entry]:
                for slot in range(starts[factor], starts[factor + 1]):
                    supported[states[slot]] = True
        for slot in range(starts[factor], starts[factor + 1]):
            variable, shrunk = members[slot], False
            for state in range(state_starts[variable], state_starts[variable + 1]):
                if alive[state] and not supported[state]:
                    alive[state], shrunk = False, True
                supported[state] = False
            if shrunk:
                for use in range(use_starts[variable], use_starts[variable + 1]):
                    other = slot_factors[uses[use]]
                    if not waiting[other]:
                        waiting[other], stack[top] = True, other
                        top += 1
