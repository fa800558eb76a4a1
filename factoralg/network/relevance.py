"""The factors that a question can do without. They are found by their numbers, so any model may have them."""

import numpy as np

from factoralg.network.shape import Shape
from factoralg.runtime.jit import Array, kernel


def barren_slots(shape: Shape, conditionals: Array, held: Array, ignored: Array) -> Array:
    """Sums out each variable that is not held and is left with only one factor, which sums to 1 over it.

    Returns the slot of each such variable in that factor, children before their parents. Marked factors are ignored.
    """
    layout = shape.starts, shape.members, shape.slot_factors, *shape.slots_by_variable
    return _barren.sized(15 * len(shape.members))(layout, conditionals, held, ~ignored)


def connected(shape: Shape, seeds: Array, free: Array) -> Array:
    """Marks the factors that free variables join to one of the seeds."""
    layout = shape.starts, shape.members, shape.slot_factors, *shape.slots_by_variable
    return _connected.sized(10 * len(shape.members))(layout, seeds.copy(), free.copy())


def pieces_of(shape: Shape, free: Array, present: Array) -> tuple[Array, Array]:
    """The present factors that the free variables join, piece after piece, and where each piece begins."""
    layout = shape.starts, shape.members, shape.slot_factors, *shape.slots_by_variable
    return _pieces.sized(60 * int(free.sum()))(layout, np.flatnonzero(free), free.copy(), present.copy())


def with_ancestors(shape: Shape, homes: Array, factors: Array) -> Array:
    """Marks these factors and, in turn, the home of each of their variables that has one."""
    return _with_ancestors.sized(5 * len(shape.members))(shape.starts, shape.members, homes, factors)


@kernel
def _barren(layout: tuple, conditionals: Array, held: Array, left: Array) -> Array:
    starts, members, slot_factors, use_starts, uses = layout
    count = len(held)
    degrees, found, done = np.full(count, 0), np.full(count, 0), 0
    stack, top = np.arange(count + len(members)), count
    for slot in range(len(members)):
        degrees[members[slot]] += 1 if left[slot_factors[slot]] else 0
    while top:
        top -= 1
        v = stack[top]
        for use in range(use_starts[v], use_starts[v + 1] if degrees[v] == 1 and not held[v] else 0):
            factor = slot_factors[uses[use]]
            if left[factor] and conditionals[uses[use]]:
                left[factor], found[done] = False, uses[use]
                done += 1
                for slot in range(starts[factor], starts[factor + 1]):
                    degrees[members[slot]] -= 1
                    stack[top] = members[slot]
                    top += 1
    return found[:done]


@kernel
def _connected(layout: tuple, reached: Array, unvisited: Array) -> Array:
    starts, members, slot_factors, use_starts, uses = layout
    stack, top = np.arange(len(reached)), 0
    for factor in range(len(reached)):
        if reached[factor]:
            stack[top] = factor
            top += 1
    while top:
        top -= 1
        factor = stack[top]
        for slot in range(starts[factor], starts[factor + 1]):
            v = members[slot]
            for use in range(use_starts[v], use_starts[v + 1] if unvisited[v] else 0):
                other = slot_factors[uses[use]]
                if not reached[other]:
                    reached[other], stack[top] = True, other
                    top += 1
            unvisited[v] = False
    return reached


@kernel
def _pieces(layout: tuple, variables: Array, unvisited: Array, unlisted: Array) -> tuple[Array, Array]:
    starts, members, slot_factors, use_starts, uses = layout
    factors, firsts, stack = np.empty(len(unlisted), np.int64), np.zeros(len(variables) + 1, np.int64), variables.copy()
    listed, count = 0, 0
    for first in variables:
        if not unvisited[first]:
            continue
        stack[0], top, unvisited[first] = first, 1, False
        while top:
            top -= 1
            v = stack[top]
            for use in range(use_starts[v], use_starts[v + 1]):
                factor = slot_factors[uses[use]]
                if unlisted[factor]:
                    factors[listed], unlisted[factor] = factor, False
                    listed += 1
                    for slot in range(starts[factor], starts[factor + 1]):
                        if unvisited[members[slot]]:
                            stack[top], unvisited[members[slot]] = members[slot], False
                            top += 1
        count += 1
        firsts[count] = listed
    return factors[:listed], firsts[: count + 1]


@kernel
def _with_ancestors(starts: Array, members: Array, homes: Array, factors: Array) -> Array:
    reached, stack, top = np.zeros(len(starts) - 1, np.bool_), np.arange(len(starts)), 0
    for factor in factors:
        reached[factor], stack[top] = True, factor
        top += 1
    while top:
        top -= 1
        factor = stack[top]
        for slot in range(starts[factor], starts[factor + 1]):
            home = homes[members[slot]]
            if home >= 0 and not reached[home]:
                reached[home], stack[top] = True, home
                top += 1
    return reached
