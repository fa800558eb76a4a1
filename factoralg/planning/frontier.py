"""Sweeps whose frontier is a tensor train: the order of the variables, and each one's place in the train."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from factoralg.network.runs import reduce_runs
from factoralg.network.shape import Shape
from factoralg.planning.elimination import Graph
from factoralg.planning.orders import sweep
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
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


class Drawing(NamedTuple):
    """An operation as seen on the way back, when the variables that it leaves on the frontier are known."""

    known: Array
    unknown: Array
    strides: Array  # of the known ones in its table
    moves: Array  # in its table, for each joint state of the others


@dataclass(frozen=True, eq=False)
class Sweep:
    """For a core. `length` is the most sites at one time, and `work` about the number that all operations touch."""

    shape: Shape
    order: Array
    operations: list[Operation]
    length: int
    work: int

    @staticmethod
    def following(shape: Shape, order: Array, limits: Limits, most_work: float = math.inf) -> Sweep | None:
        """None if it takes more than `most_work`."""
        scopes, count = shape.scopes(), len(order)
        lasts = reduce_runs(np.maximum, np.argsort(order)[shape.members], shape.starts[:-1])[count:]
        due: list[list[int]] = [[] for _ in range(count)]
        for factor, last in enumerate(lasts.tolist(), count):
            due[last].append(factor)
        left = (np.bincount(shape.members, minlength=count) - 1).tolist()
        sites, operations, length, work, previous = list[int](), list[Operation](), 0, 0, -1
        for v, factors in zip(order.tolist(), due):
            limits.report("Planning a sweep", len(operations) / count)
            for number, (scope, group) in enumerate(_groups(v, factors, scopes, left, sites)):
                for u in itertools.chain.from_iterable(scopes[factor] for factor in group):
                    left[u] -= 1
                operations.append(_placed(sites, v if number == 0 else -1, scope, group, left, previous))
                length, work = max(length, len(sites)), work + _touched(operations)
            if work > most_work:
                return None
            previous = v
        return Sweep(shape, order, operations, length, work)

    @staticmethod
    def across(shape: Shape, factors: Array, early_left: bool, limits: Limits, most_work: float) -> Sweep | None:
        """Takes the couplings in this order, each with all its variables that are new. It suits variables on edges."""
        scopes, count = shape.scopes(), len(shape.cards)
        coming: list[list[int]] = [[] for _ in range(count)]  # each variable's couplings, the next one last
        for factor in factors[::-1].tolist():
            for v in scopes[factor]:
                coming[v].append(factor)
        times = dict(zip(factors.tolist(), range(len(factors))))
        order = [v for v in range(count) if not coming[v]]
        operations, sites, length, work = [Operation(0, (), (v,), []) for v in order], list[int](), 0, 0
        for done, factor in enumerate(factors.tolist()):
            limits.report("Planning a sweep", done / len(factors))
            scope = scopes[factor]
            for v in scope:
                coming[v].pop()
            places = [sites.index(v) for v in scope if v in sites]
            new = [v for v in scope if v not in sites]
            low, high = (min(places), max(places) + 1) if places else (len(sites), len(sites))

            def side(v: int, low: int = low) -> tuple[int, int]:
                """A new site goes toward the others of its next coupling or, failing those, by when that comes."""
                partners = [sites.index(u) for u in scopes[coming[v][-1]] if u in sites]
                when = times[coming[v][-1]]
                return sum(1 if place >= low else -1 for place in partners), when if early_left else -when

            slots = _taking(
                [(u, u if coming[u] else -1) for u in sites[low:high]], sorted((v for v in new if coming[v]), key=side)
            )
            sites[low:high] = [after for _, after in slots if after >= 0]
            listed = dict.fromkeys(u for slot in slots for u in slot if u in scope)
            operations.append(Operation(low, tuple(slots), (*listed, *(u for u in scope if u not in listed)), [factor]))
            order += new
            length, work = max(length, len(sites)), work + _touched(operations)
            if work > most_work:
                return None
        return Sweep(shape, np.array(order, np.int64), operations, length, work)

    @cached
    def tables(self) -> Shape:
        """One for each operation."""
        return Shape.of(self.shape.cards, (operation.scope for operation in self.operations))

    @cached
    def drawings(self) -> list[Drawing]:
        """One for each operation."""
        made, cards, starts = [], self.shape.cards.tolist(), self.tables.starts.tolist()
        strides, patterns = self.tables.strides.tolist(), dict[Any, tuple[Array, Array]]()
        for operation, low, high in zip(self.operations, starts, starts[1:]):
            kept = {after for _, after in operation.slots}
            known, unknown = ([v for v in operation.scope if (v in kept) == side] for side in (True, False))
            own = dict(zip(operation.scope, strides[low:high]))
            key = tuple(own[v] for v in known), tuple((cards[v], own[v]) for v in unknown)
            if key not in patterns:
                moves = map(sum, itertools.product(*(range(0, count * step, step) for count, step in key[1])))
                patterns[key] = np.array(key[0], np.int64), np.fromiter(moves, np.int64)
            made.append(Drawing(np.array(known, np.int64), np.array(unknown, np.int64), *patterns[key]))
        return made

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


def _touched(operations: list[Operation]) -> int:
    """By the last one. On its way from the one before, the train's centre passes each site at about half the cost."""
    way = abs(operations[-1].low - operations[max(len(operations) - 2, 0)].low)
    return len(operations[-1].slots) + max(way - 1, 0) // 2


def _taking(slots: list[tuple[int, int]], new: list[int]) -> list[tuple[int, int]]:
    """The slots with the new variables in those that come free, and the rest of them after the last of those."""
    freed = [i for i, (_, after) in enumerate(slots) if after < 0]
    for i, v in zip(freed, new):
        slots[i] = slots[i][0], v
    end = freed[-1] + 1 if freed else len(slots)
    return [*slots[:end], *((-1, v) for v in new[len(freed) :]), *slots[end:]]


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
    for u in uses:
        if u != v and uses[u] == left[u]:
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


def best_sweep(shape: Shape, limits: Limits, most_work: float = math.inf) -> Sweep | None:
    """Of a few orders, the one that has a short frontier and touches few sites."""
    best = None
    for attempt in _attempts(shape, limits):
        if found := attempt(most_work):
            best, most_work = found, 0.8 * found.work
            if found.work < _PLANAR * len(found.operations):
                break
    return best


def _attempts(shape: Shape, limits: Limits) -> Iterator[Callable[[float], Sweep | None]]:
    """Where variables lie between two couplings, it is the couplings that form a lattice, and they are tried first."""
    count = len(shape.cards)
    couplings = shape.select(np.arange(count, shape.count - 1))
    starts, slots = couplings.slots_by_variable
    if 0 < couplings.count < count and np.diff(starts).max() <= _SITES:
        between = Shape(np.full(couplings.count, 2), starts, couplings.slot_factors[slots])
        for order, early_left in itertools.product(_fronts(Graph.of(between)), (False, True)):
            yield partial(Sweep.across, shape, count + order, early_left, limits)
    for order in _fronts(Graph.of(shape)):
        yield partial(Sweep.following, shape, order, limits)


def _fronts(graph: Graph) -> list[Array]:
    orders = [np.arange(len(graph.bits)), *(sweep(graph, seed) for seed in range(2)), *_from_lines(graph)]
    return sorted(orders, key=lambda order: _frontier(graph, order))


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
