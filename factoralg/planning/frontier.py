"""Sweeps whose frontier is a tensor train: the order of the variables, and each one's place in the train."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from factoralg.network.runs import reduce_runs
from factoralg.network.shape import Shape
from factoralg.planning.elimination import Graph
from factoralg.planning.orders import sweep
from factoralg.runtime.jit import Array
from factoralg.runtime.progress import report
from factoralg.runtime.threads import cached

# An operation reaches at most this many sites with its own table, so a bond carries one variable's state.
_SITES = 3
# A plane lattice needs this many sites for each variable, and no other sweep is then worth a look.
_PLANAR = 2.8


class Operation(NamedTuple):
    """Multiplies some factors into the stretch of the train that starts at site `low`.

    A slot is the variable that a site holds before and the one that it holds after, or -1 where there is no site.
    `scope` has the variables of the factors, in the order of the slots.
    """

    low: int
    slots: tuple[tuple[int, int], ...]
    scope: tuple[int, ...]
    factors: list[int]


@dataclass(frozen=True, eq=False)
class Sweep:
    """For a core. `length` is the most sites at one time, and `work` about the number that all operations touch."""

    shape: Shape
    order: Array
    operations: list[Operation]
    length: int
    work: int

    @staticmethod
    def following(shape: Shape, order: Array, most_work: float = math.inf) -> Sweep | None:
        """None if it takes more than `most_work`."""
        scopes, count = shape.scopes(), len(order)
        lasts = reduce_runs(np.maximum, np.argsort(order)[shape.members], shape.starts[:-1])[count:]
        due: list[list[int]] = [[] for _ in range(count)]
        for factor, last in enumerate(lasts.tolist(), count):
            due[last].append(factor)
        left = (np.bincount(shape.members, minlength=count) - 1).tolist()
        sites, operations, length, work, previous = list[int](), list[Operation](), 0, 0, -1
        for v, factors in zip(order.tolist(), due):
            report("Planning a sweep", len(operations) / count)
            for number, (scope, group) in enumerate(_groups(v, factors, scopes, left, sites)):
                for u in itertools.chain.from_iterable(scopes[factor] for factor in group):
                    left[u] -= 1
                operations.append(_placed(sites, v if number == 0 else -1, scope, group, left, previous))
                # On its way from the operation before, the train's centre passes each site at about half the cost.
                way = abs(operations[-1].low - operations[max(len(operations) - 2, 0)].low)
                length, work = max(length, len(sites)), work + len(operations[-1].slots) + max(way - 1, 0) // 2
            if work > most_work:
                return None
            previous = v
        return Sweep(shape, order, operations, length, work)

    @cached
    def tables(self) -> Shape:
        """One for each operation."""
        return Shape.of(self.shape.cards, (operation.scope for operation in self.operations))

    @cached
    def growth(self) -> float:
        """The most that an operation multiplies a site's entries by, before they are compressed again."""
        cards, most = [*self.shape.cards.tolist(), 1], 1.0  # an absent site has one state
        for operation in self.operations:
            sizes = [math.prod(cards[v] for v in set(slot) if v in operation.scope) for slot in operation.slots]
            centre = centre_of(sizes)
            for i, (_, after) in enumerate(operation.slots):
                # A bond carries the states of all the slots on its side that is away from the centre.
                left = math.prod(sizes[:i] if i <= centre else sizes[i:])
                right = math.prod(sizes[i + 1 :] if i >= centre else sizes[: i + 1])
                most = max(most, left * right * cards[after])
        return max(most / self.shape.cards.max(), 1.0)

    def rank(self, tau: int) -> int:
        """The largest for which a site has at most 2^tau entries, and scratch at most q² times that."""
        states = int(self.shape.cards.max())
        return int(math.sqrt(2.0**tau / states * min(1.0, states**2 / self.growth)))


def centre_of(sizes: Sequence[int]) -> int:
    """The slot that holds an operation's table, so that bonds carry as few states toward it as they can."""
    return min(
        (i for i, size in enumerate(sizes) if size > 1),
        key=lambda i: (max(math.prod(sizes[:i]), math.prod(sizes[i + 1 :])), -sizes[i]),
        default=0,
    )


def _groups(v: int, factors: list[int], scopes: list[Any], left: list[int], sites: list[int]) -> list[Any]:
    """The factors that v completes, in groups with their variables. The first frees a site for v, if it can."""
    uses = Counter(u for factor in factors for u in scopes[factor])
    groups: list[tuple[set[int], list[int]]] = [({v}, [])]
    freed = -1
    for u in (u for u in uses if u != v and uses[u] == left[u]):
        own = [factor for factor in factors if u in scopes[factor]]
        if len(scope := {w for factor in own for w in scopes[factor]}) <= _SITES + 1:
            groups, factors, freed = [(scope, own)], [factor for factor in factors if factor not in own], u
            break

    def fits(scope: set[int]) -> bool:
        """The site that v takes over holds two variables, so no bond may pass it: it must be the middle one."""
        if len(scope) != _SITES + 1 or freed not in scope:
            return len(scope) <= _SITES
        return sorted(scope - {v}, key=sites.index)[1] == freed

    for factor in sorted(factors, key=lambda factor: -len(scopes[factor])):
        for scope, group in groups:
            if not group or scope.issuperset(scopes[factor]) or fits(scope.union(scopes[factor])):
                scope.update(scopes[factor])
                group.append(factor)
                break
        else:
            groups.append((set(scopes[factor]), [factor]))
    return groups


def _placed(sites: list[int], new: int, scope: set[int], group: list[int], left: list[int], previous: int) -> Operation:
    """The operation that brings in `new`, unless that is -1. It updates the sites."""
    places = sorted(sites.index(u) for u in scope if u != new)
    low = places[0] if places else len(sites)
    before = sites[low : places[-1] + 1] if places else []
    slots = [(u, u if left[u] else -1) for u in before]
    if new >= 0:
        kept, freed = new if left[new] else -1, [i for i, (_, after) in enumerate(slots) if after < 0]
        if freed and kept >= 0:
            taken = places[1] - low if len(places) == _SITES and places[1] - low in freed else freed[0]
            slots[taken] = (slots[taken][0], new)
        elif kept >= 0:
            # A variable that follows its neighbour goes on along the train, and one that starts a new line goes first.
            slots.insert(before.index(previous) + 1 if previous in scope else 0, (-1, new))
    sites[low : low + len(before)] = [after for _, after in slots if after >= 0]
    listed = dict.fromkeys(u for slot in slots for u in slot if u in scope)
    return Operation(low, tuple(slots), (*listed, *(u for u in scope if u not in listed)), group)


def best_sweep(shape: Shape, most_work: float = math.inf) -> Sweep | None:
    """Of a few orders, the one that has a short frontier and touches few sites."""
    graph, best = Graph.of(shape), None
    fronts = [np.arange(len(shape.cards)), *(sweep(graph, seed) for seed in range(2)), *_from_lines(graph)]
    for order in sorted(fronts, key=lambda order: _frontier(graph, order)):
        if found := Sweep.following(shape, order, most_work):
            best, most_work = found, 0.8 * found.work
            if found.work < _PLANAR * len(order):
                break
    return best


def _frontier(graph: Graph, order: Array) -> int:
    """The most variables that have been reached and still have a neighbour to come."""
    positions, edges = np.argsort(order), graph.edges()
    lasts = positions.copy()
    np.maximum.at(lasts, edges.ravel(), positions[edges[:, ::-1].ravel()])
    return int(np.cumsum(1 - np.bincount(lasts, minlength=len(order))).max())


def _from_lines(graph: Graph) -> Iterator[Array]:
    """Breadth first from straight lines, which follow the rows of a lattice even where it is periodic."""
    count, starts, flat = len(graph.bits), graph.starts.tolist(), graph.neighbours.tolist()
    near = [flat[low:high] for low, high in zip(starts, starts[1:])]
    root = min(range(count), key=lambda v: len(near[v]) or count)
    for second in near[root][:3]:
        line = {root: None, second: None}
        back, here = root, second
        while True:
            # Going straight on leaves the fewest other ways to the variable before.
            ways = {u: len(set(near[u]) & set(near[back])) for u in near[here] if u != back and u not in near[back]}
            if not ways or (ahead := min(ways, key=ways.__getitem__)) in line or ways[ahead] > 1:
                break
            back, here, line[ahead] = here, ahead, None
        order, seen = list(line), set(line)
        # Of the line's two sides only one is entered, so that a torus is swept in one direction.
        side = [next((u for u in near[root] if u not in seen), root)]
        for v in order[1:]:
            side += [u for u in near[v] if u in near[side[-1]] and u not in seen and u not in side][:1]
        queue = [u for u in side if u not in seen]
        seen.update(queue)
        for v in queue:
            fresh = [u for u in near[v] if u not in seen]
            seen.update(fresh)
            queue += fresh
        yield np.array([*order, *queue, *(v for v in range(count) if v not in seen)], np.int64)
