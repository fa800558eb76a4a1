"""Backtracking search for a state of positive weight, which keeps arc consistency and learns where it fails."""

import numpy as np

from factoralg.errors import ImpossibleEvidence
from factoralg.network.shape import Network
from factoralg.runtime.jit import Array, kernel, next_random
from factoralg.runtime.limits import Limits

FOUND, NONE_EXISTS, GAVE_UP = range(3)
# Table entries that one call of the kernel visits, between looks at the clock.
_STRETCH = 20_000_000


def satisfying_state(network: Network, preference: Array, work: float, limits: Limits, seed: int = 1) -> Array | None:
    """A state that no table forbids, or None if `work` visits of entries find none. Raises if there is none.

    Each variable tries its states in falling order of `preference`.
    """
    finite = network.logs > -np.inf
    hard = np.flatnonzero(~np.logical_and.reduceat(finite, network.shape.offsets[:-1]))
    shape, allowed = network.shape.select(hard), finite[network.shape.entries_of(hard)]
    layout = shape.starts, shape.members, shape.strides, shape.offsets, shape.state_starts, shape.slot_factors
    failures, state = np.ones(len(shape.cards)), np.zeros(len(shape.cards), np.int64)
    preference, stretch = preference.astype(float), 30 * (int(shape.sizes @ shape.arities) + len(state) ** 2 // 16 + 1)
    while work > 0:
        limits.report("Seeking a possible state")
        outcome, seed = _search.sized(stretch)(
            *layout, *shape.slots_by_variable, allowed, preference, failures, state, stretch, seed
        )
        if outcome == NONE_EXISTS:
            raise ImpossibleEvidence
        if outcome == FOUND:
            return state
        work, stretch = work - stretch, stretch + min(stretch // 3, _STRETCH)
    return None


@kernel
def _search(
    starts: Array,
    members: Array,
    strides: Array,
    offsets: Array,
    state_starts: Array,
    slot_factors: Array,
    use_starts: Array,
    uses: Array,
    allowed: Array,
    preference: Array,
    failures: Array,
    state: Array,
    work: int,
    seed: int,
) -> tuple[int, int]:
    """Branches on the variable with the fewest states for its `failures`, which carry over to the next restart."""
    count, factors, states = len(state), len(starts) - 1, state_starts[-1]
    alive, supported, left = np.full(states, 1), np.full(states, 0), np.full(count, 0)
    owner, trail, removed = np.full(states, 0), np.full(states, 0), 0
    for v in range(count):
        left[v] = state_starts[v + 1] - state_starts[v]
        for s in range(state_starts[v], state_starts[v + 1]):
            owner[s] = v
    choices, marks, depth = np.full(count + 1, 0), np.full(count + 1, 0), 0
    queue, waiting, queued, woken = np.arange(factors), np.full(factors, 1), factors, 0
    digits = np.full(len(members), 0)
    while work > 0:
        failed = False
        while not failed and (queued or woken < removed):
            while woken < removed:
                v, woken = owner[trail[woken]], woken + 1
                for use in range(use_starts[v], use_starts[v + 1]):
                    if not waiting[slot_factors[uses[use]]]:
                        waiting[slot_factors[uses[use]]], queue[queued] = 1, slot_factors[uses[use]]
                        queued += 1
            if not queued:
                break
            queued -= 1
            factor = queue[queued]
            waiting[factor], low, high = 0, starts[factor], starts[factor + 1]
            # An odometer over the living states visits only the entries that are left.
            entry, slot, digits[low] = offsets[factor], low, -1
            while slot >= low:
                v = members[slot]
                entry -= max(digits[slot], 0) * strides[slot]
                digits[slot] += 1
                while (
                    state_starts[v] + digits[slot] < state_starts[v + 1] and not alive[state_starts[v] + digits[slot]]
                ):
                    digits[slot] += 1
                work -= 1
                if state_starts[v] + digits[slot] == state_starts[v + 1]:
                    slot -= 1
                    continue
                entry += digits[slot] * strides[slot]
                if slot + 1 < high:
                    slot += 1
                    digits[slot] = -1
                elif allowed[entry]:
                    for other in range(low, high):
                        supported[state_starts[members[other]] + digits[other]] = 1
            for slot in range(low, high):
                v = members[slot]
                for s in range(state_starts[v], state_starts[v + 1]):
                    if alive[s] and not supported[s]:
                        alive[s], trail[removed], removed = 0, s, removed + 1
                        left[v] -= 1
                    supported[s] = 0
                failed = failed or left[v] == 0
            for slot in range(low, high if failed else low):
                failures[members[slot]] += 1
        if failed:
            if depth == 0:
                return NONE_EXISTS, seed
            while queued:
                queued -= 1
                waiting[queue[queued]] = 0
            depth -= 1
            while removed > marks[depth]:
                removed -= 1
                alive[trail[removed]] = 1
                left[owner[trail[removed]]] += 1
            woken, s = removed, choices[depth]
            alive[s], trail[removed], removed = 0, s, removed + 1
            left[owner[s]] -= 1
            continue
        seed, chosen, least = next_random(seed), -1, np.inf
        for i in range(count):
            v = (i + seed) % count
            if left[v] > 1 and use_starts[v + 1] > use_starts[v] and left[v] < least * failures[v]:
                chosen, least = v, left[v] / failures[v]
        work -= count // 8
        for v in range(max(chosen, 0), count if chosen < 0 else chosen + 1):
            best = -1
            for s in range(state_starts[v], state_starts[v + 1]):
                if alive[s] and (best < 0 or preference[s] > preference[best]):
                    best = s
            state[v] = best - state_starts[v]
        if chosen < 0:
            return FOUND, seed
        choices[depth], marks[depth], depth = state_starts[chosen] + state[chosen], removed, depth + 1
        for s in range(state_starts[chosen], state_starts[chosen + 1]):
            if alive[s] and s != choices[depth - 1]:
                alive[s], trail[removed], removed = 0, s, removed + 1
        left[chosen] = 1
    return GAVE_UP, seed
