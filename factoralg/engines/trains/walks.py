"""Goes back through a sweep with many states at once. The trains give each variable's chances, given the later ones."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from factoralg.engines.elementary import fill
from factoralg.engines.trains.gates import Program
from factoralg.engines.trains.matrices import FIRST, NEITHER, multiply
from factoralg.engines.trains.trail import Trail
from factoralg.engines.trains.train import (
    LEFT_BOND,
    LENGTH,
    RIGHT_BOND,
    SAME,
    START,
    STATES,
    VARIABLE,
    Train,
    stretch_of,
    undo,
)
from factoralg.planning.sweeps.plan import TrainPlan
from factoralg.planning.sweeps.sweep import FORWARDS
from factoralg.runtime.jit import Array, fused
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import one_blas_thread

# This share of each conditional ignores the train, so that no state that the tables allow has the chance 0.
_DEFENCE = 1e-14
# A walker's vector is scaled after so many sites, and the product of its chances goes into its log below this.
_UNSCALED_SITES, _LEAST_PRODUCT = 8, 1e-200
# Random numbers that are drawn at one time, and walkers that take about as long as the trains did.
_RANDOM_BLOCK, _USUAL_WALKERS = 1 << 16, 256


class _Scopes(NamedTuple):
    """Those of the operations' tables. A variable is drawn at the operation that sums it out."""

    starts: Array
    members: Array
    strides: Array
    drawn_at: Array


class _Walkers(NamedTuple):
    """Every array but `moves` has the walkers on its last axis, or flat within it."""

    states: Array
    logs: Array
    products: Array  # of the chances that are not yet in the logs
    ends: Array  # [end, count]: so many sites from the left or the right, at each walker's states
    origins: Array  # [end, count]: if walkers are chosen among, whose vector each one has taken over
    cells: Array
    chances: Array  # of each joint state of the variables to draw
    moves: Array  # in the table, for each of those
    numbers: Array


@fused
def _select(out: Array, vectors: Array, rows: int, count: int, width: int, own: Array) -> None:
    """out[row, bond] = vectors[row, state, bond], for each walker at its own state out of `count`."""
    walkers = np.uint64(len(own))
    for row in range(rows):
        for bond in range(width):
            to = np.uint64((row * width + bond) * len(own))
            for state in range(count):
                since = np.uint64(((row * count + state) * width + bond) * len(own))
                for walker in range(walkers):
                    new, old = vectors[since + walker], out[to + walker]
                    out[to + walker] = new if own[walker] == state else old


@fused
def _extend(train: Train, walkers: _Walkers, end: int, count: int) -> None:
    """Up to so many sites from one end. Only what lies beyond a site that has changed is computed again."""
    valid, many = train.counts[SAME + end], len(walkers.logs)
    ends, spare = walkers.ends[end], walkers.cells[0]
    if walkers.origins.size:
        vectors, origins = ends[min(valid, count)], walkers.origins[end, min(valid, count)]
        for bond in range(0, len(vectors), many):
            for walker in range(many):
                spare[walker] = vectors[bond + origins[walker]]
            for walker in range(many):
                vectors[bond + walker] = spare[walker]
        for done in range(min(valid, count), count + 1):
            for walker in range(many):
                walkers.origins[end, done, walker] = walker
    for done in range(valid, count):
        site = train.sites[train.counts[LENGTH] - 1 - done if end else done]
        near, far = (site[RIGHT_BOND], site[LEFT_BOND]) if end else (site[LEFT_BOND], site[RIGHT_BOND])
        multiply(
            spare, train.values[site[START] :], ends[done], site[STATES] * far, near, many, NEITHER if end else FIRST
        )
        made = ends[done + 1]
        _select(made, spare, far if end else 1, site[STATES], 1 if end else far, walkers.states[site[VARIABLE]])
        if done % _UNSCALED_SITES == 0:
            fill(spare[:many], 1e-300)
            for bond in range(far):
                for walker, value in enumerate(made[bond * many : (bond + 1) * many]):
                    spare[walker] += abs(value)
            for bond in range(far):
                vector = made[bond * many :]
                for walker in range(many):
                    vector[walker] /= spare[walker]
    train.counts[SAME + end] = max(valid, count)


@fused
def _fits(program: Program, scopes: _Scopes, operation: int, train: Train, walkers: _Walkers) -> int:
    """Fills the chances with the train's value at each joint state of the sites to draw. Returns their number."""
    low, high = stretch_of(program, operation, FORWARDS)
    many, sites = len(walkers.logs), train.sites
    while low < high and scopes.drawn_at[sites[low, VARIABLE]] != operation:
        low += 1
    while low < high and scopes.drawn_at[sites[high - 1, VARIABLE]] != operation:
        high -= 1
    if low == high:
        fill(walkers.chances[0], 1.0)
        return 1
    beyond = train.counts[LENGTH] - high
    _extend(train, walkers, 0, low)
    _extend(train, walkers, 1, beyond)
    lefts, rights, options, cell = walkers.ends[0, low], walkers.ends[1, beyond], 1, 0
    for at in range(low, high):
        left, count, right, variable = (
            sites[at, LEFT_BOND],
            sites[at, STATES],
            sites[at, RIGHT_BOND],
            sites[at, VARIABLE],
        )
        made, values = walkers.cells[cell], train.values[sites[at, START] :]
        for option in range(options):
            multiply(
                made[option * count * right * many :],
                values,
                lefts[option * left * many :],
                count * right,
                left,
                many,
                FIRST,
            )
        if scopes.drawn_at[variable] == operation:
            lefts, options, cell = made, options * count, 1 - cell
        else:
            lefts = walkers.cells[1 - cell]
            _select(lefts, made, options, count, right, walkers.states[variable])
    width = sites[high - 1, RIGHT_BOND]
    for option in range(options):
        fit = walkers.chances[option]
        fill(fit, 0.0)
        for bond in range(width):
            near, far = lefts[(option * width + bond) * many :], rights[bond * many :]
            for walker in range(many):
                fit[walker] += near[walker] * far[walker]
    return options


@fused
def _weigh(program: Program, scopes: _Scopes, operation: int, fitted: int, walkers: _Walkers) -> int:
    """Turns so many fits into chances, and returns their number. A fit may be negative, and then its size is taken."""
    chances, moves, firsts, many = walkers.chances, walkers.moves, walkers.numbers, len(walkers.logs)
    moves[0], options = 0, 1
    fill(firsts, program.offsets[operation])
    for slot in range(scopes.starts[operation + 1] - 1, scopes.starts[operation] - 1, -1):
        variable, stride = scopes.members[slot], scopes.strides[slot]
        if scopes.drawn_at[variable] == operation:
            for option in range(options, options * program.cards[variable]):
                moves[option] = moves[option - options] + stride
            options *= program.cards[variable]
        else:
            own = walkers.states[variable]
            for walker in range(many):
                firsts[walker] += own[walker] * stride
    totals, allowed, weights = walkers.cells[0, :many], walkers.cells[0, many : 2 * many], walkers.cells[1]
    fill(walkers.cells[0, : 2 * many], 0.0)
    for option in range(options):  # variables without a site change fastest, and share a fit
        plain, fit = weights[option * many :], chances[option // (options // fitted)]
        product = weights[(options + option) * many :]
        for walker in range(many):
            plain[walker] = program.tables[np.uint64(firsts[walker] + moves[option])]
        for walker in range(many):
            product[walker] = abs(fit[walker]) * plain[walker]
            totals[walker] += product[walker]
            allowed[walker] += plain[walker]
    for option in range(options):
        plain, product, chance = weights[option * many :], weights[(options + option) * many :], chances[option]
        for walker in range(many):
            blind = plain[walker] / allowed[walker] if allowed[walker] > 0 else 1 / options
            guided = product[walker] / totals[walker] if totals[walker] > 0 else blind
            chance[walker] = (1 - _DEFENCE) * guided + _DEFENCE * blind
    return options


@fused
def _take(program: Program, scopes: _Scopes, operation: int, options: int, turns: Array, walkers: _Walkers) -> None:
    """The first walkers draw, each with its turn. The others follow the states that they were given."""
    chances, chosen, products = walkers.chances, walkers.numbers, walkers.products
    fill(chosen, 0)
    for option in range(options):
        chance = chances[option]
        for walker in range(len(turns)):
            chosen[walker] = option if (turns[walker] >= 0) & (chance[walker] > 0) else chosen[walker]
            turns[walker] -= chance[walker]
    stride = options
    for variable in scopes.members[scopes.starts[operation] : scopes.starts[operation + 1]]:
        if scopes.drawn_at[variable] == operation:
            own, count = walkers.states[variable], program.cards[variable]
            stride //= count
            for walker in range(len(turns)):
                own[walker] = chosen[walker] if count == options else chosen[walker] // stride % count
            for walker in range(len(turns), len(own)):
                chosen[walker] += own[walker] * stride
    for walker in range(len(chosen)):
        taken = chances[chosen[walker], walker]
        if products[walker] * taken < _LEAST_PRODUCT:
            walkers.logs[walker] += np.log(products[walker]) + np.log(taken)
            products[walker] = 1.0
        else:
            products[walker] *= taken


@fused
def _walk(program: Program, scopes: _Scopes, last: int, train: Train, walkers: _Walkers, turns: Array) -> int:
    """Undoes an operation for each row of `turns`. Returns the number of options at the earliest.

    Walkers that are chosen among take no option here.
    """
    options = 1
    for done in range(len(turns)):
        undo(train)
        options = _weigh(program, scopes, last - done, _fits(program, scopes, last - done, train, walkers), walkers)
        if not walkers.origins.size:
            _take(program, scopes, last - done, options, turns[done], walkers)
    return options


class Walk:
    """`count` walkers draw their states, and more follow the `given` ones, as [variable, walker]."""

    def __init__(self, plan: TrainPlan, count: int, rng: np.random.Generator, given: Array | None = None) -> None:
        sweep, many = plan.sweep, count + (0 if given is None else given.shape[1])
        self._count = count
        self._rng = rng
        self._scopes = _Scopes(
            sweep.tables.starts, sweep.tables.members, sweep.tables.strides, np.append(sweep.visits[1], -1)
        )
        states = np.zeros((len(sweep.cards), many), np.uint8 if sweep.cards.max() <= 256 else np.int32)
        if given is not None:
            states[:-1, count:] = given
        ends = np.empty((2, sweep.length + 1, plan.rank * many))
        ends[:, 0] = 1.0
        self._walkers = _Walkers(
            states,
            np.zeros(many),
            np.ones(many),
            ends,
            np.empty((0, 0, 0), np.int64),
            np.empty((2, _cell_size(plan) * many)),
            np.empty((sweep.most_drawn, many)),
            np.empty(sweep.most_drawn, np.int64),
            np.empty(many, np.int64),
        )

    @staticmethod
    def bytes_each(plan: TrainPlan) -> int:
        sweep = plan.sweep
        return 5 * len(sweep.cards) + 16 * ((plan.rank + 1) * (sweep.length + 1) + _cell_size(plan) + sweep.most_drawn)

    @property
    def states(self) -> Array:
        """As [variable, walker]."""
        return self._walkers.states[:-1].astype(np.int32)

    @property
    def logs(self) -> Array:
        """The log chances of the walkers' states."""
        return self._walkers.logs + np.log(self._walkers.products)

    def along(self, trail: Trail, limits: Limits) -> Walk:
        """A trail that has gone forwards all the way."""
        step = self._turns_at_once(trail)
        with one_blas_thread():
            for turns, train in trail.backwards(limits):
                for last in turns[::-step]:
                    limits.report(f"Walking back at rank {trail.plan.rank}", 1 - last / trail.plan.sweep.count)
                    self._undo(trail.program, range(max(last + 1 - step, turns.start), last + 1), train)
        return self

    def _turns_at_once(self, trail: Trail) -> int:
        many = len(self._walkers.logs)
        return max(1, min(trail.turns_at_once * _USUAL_WALKERS // many, _RANDOM_BLOCK // many))

    def _undo(self, program: Program, operations: range, train: Train) -> None:
        turns = self._rng.random((len(operations), self._count))
        _walk.compiled(program, self._scopes, operations[-1], train, self._walkers, turns)


def _cell_size(plan: TrainPlan) -> int:
    """For one walker: a vector for each joint state that is drawn, and for each state of a site between those."""
    return plan.sweep.most_drawn * max(int(plan.sweep.cards.max()) * plan.rank, 2)


class Beam(Walk):
    """Keeps the `width` likeliest partial states. Of those with one frontier, and so one future, only the best."""

    def __init__(self, plan: TrainPlan, width: int, rng: np.random.Generator) -> None:
        super().__init__(plan, width, rng)
        self._marks = rng.integers(1 << 62, size=len(plan.sweep.cards))
        self._walkers = self._walkers._replace(origins=np.zeros((2, plan.sweep.length + 1, width), np.int64))
        self._walkers.logs[1:] = -np.inf

    def _turns_at_once(self, trail: Trail) -> int:
        return 1

    def _undo(self, program: Program, operations: range, train: Train) -> None:
        walkers, scopes, (operation,) = self._walkers, self._scopes, operations
        count = _walk.compiled(program, scopes, operation, train, walkers, np.empty((1, 0)))
        scope = scopes.members[scopes.starts[operation] : scopes.starts[operation + 1]]
        if not len(drawn := scope[scopes.drawn_at[scope] == operation]):
            return
        options = np.array(np.unravel_index(np.arange(count), program.cards[drawn]))
        frontier = train.sites[: train.counts[LENGTH], VARIABLE]
        marks = self._marks[drawn] * (drawn[:, None] == frontier).any(axis=1)
        keys = ((marks @ options)[:, None] + self._marks[frontier] @ walkers.states[frontier]).ravel()
        with np.errstate(divide="ignore"):
            logs = (walkers.logs + np.log(walkers.chances[:count])).ravel()
        order = np.argsort(-logs)[: max(np.count_nonzero(logs > -np.inf), 1)]
        best = order[np.sort(np.unique(keys[order], return_index=True)[1])[: self._count]]
        chosen, kept = np.divmod(np.resize(best, self._count), self._count)
        walkers.logs[:] = -np.inf
        walkers.logs[: len(best)] = logs[best]
        self._walkers = walkers._replace(states=walkers.states.take(kept, 1), origins=walkers.origins.take(kept, 2))
        self._walkers.states[drawn] = options[:, chosen]
