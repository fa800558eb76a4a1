"""The tables that a question can do without. They are found by their numbers, so any model may have them."""

import numpy as np

from factoralg.network.runs import reduce_runs
from factoralg.network.shape import Network, Shape
from factoralg.runtime.jit import Array, kernel

# A table is dropped only if it sums to 1 this nearly.
_TOLERANCE = 1e-12


def conditional_slots(network: Network) -> Array:
    """For each slot, whether its table sums to 1 over its variable, whatever the states of the others."""
    shape, found = network.shape, np.zeros(len(network.shape.members), bool)
    if not len(found):
        return found
    weights, cards = np.exp(np.minimum(network.logs, 1)), shape.cards[shape.members]
    # The sum of the whole table rules out nearly all that are no conditionals.
    means = (reduce_runs(np.add, weights, shape.offsets) / shape.sizes)[shape.slot_factors]
    for slot in np.flatnonzero(np.abs(means * cards - 1) < 1e3 * _TOLERANCE).tolist():
        table = shape.table(weights, shape.slot_factors[slot]).reshape(-1, cards[slot], shape.strides[slot])
        found[slot] = np.abs(table.sum(axis=1) - 1).max() <= _TOLERANCE
    return found


def needed(
    shape: Shape, has_zeros: Array, conditionals: Array, state_logs: Array, targets: Array | None
) -> tuple[Array, Array]:
    """Marks on the factors and variables that Z depends on or, with `targets`, those variables' distribution.

    A part that evidence separates from the targets stays if it has zeros, as it may make the evidence impossible.
    """
    states = reduce_runs(np.add, (state_logs > -np.inf).astype(np.int64), shape.state_starts)
    held = reduce_runs(np.logical_or, state_logs != 0, shape.state_starts)
    wanted = np.zeros(len(held), bool)
    wanted[[] if targets is None else targets] = True
    seeds = has_zeros | (targets is None)
    seeds[shape.slot_factors[wanted[shape.members]]] = True
    layout = shape.starts, shape.members, shape.slot_factors, *shape.slots_by_variable
    factors, summed = _needed.sized(20 * len(shape.members))(layout, conditionals, held | wanted, states > 1, seeds)
    variables = held | wanted if targets is not None else ~summed
    variables[shape.members[factors[shape.slot_factors]]] = True
    return factors, variables


@kernel
def _needed(layout: tuple, conditionals: Array, held: Array, free: Array, seeds: Array) -> tuple[Array, Array]:
    """Sums out each variable that is left with only its own conditional, and then spreads from the seeds."""
    starts, members, slot_factors, use_starts, uses = layout
    count = len(held)
    left, summed, reached = np.ones(len(seeds), np.bool_), np.zeros(count, np.bool_), np.zeros(len(seeds), np.bool_)
    degrees, stack, top = np.full(count, 0), np.arange(count + len(members) + len(seeds)), count
    for slot in range(len(members)):
        degrees[members[slot]] += 1
    while top:
        top -= 1
        v = stack[top]
        for use in range(use_starts[v], use_starts[v + 1] if degrees[v] == 1 and not held[v] else 0):
            factor = slot_factors[uses[use]]
            if left[factor] and conditionals[uses[use]]:
                left[factor], summed[v] = False, True
                for slot in range(starts[factor], starts[factor + 1]):
                    degrees[members[slot]] -= 1
                    stack[top] = members[slot]
                    top += 1
    for factor in range(len(seeds)):
        if seeds[factor] and left[factor]:
            reached[factor], stack[top] = True, factor
            top += 1
    while top:
        top -= 1
        factor = stack[top]
        for slot in range(starts[factor], starts[factor + 1]):
            v = members[slot]
            for use in range(use_starts[v], use_starts[v + 1] if free[v] and degrees[v] else 0):
                other = slot_factors[uses[use]]
                if left[other] and not reached[other]:
                    reached[other], stack[top] = True, other
                    top += 1
            degrees[v] = 0
    return reached, summed
