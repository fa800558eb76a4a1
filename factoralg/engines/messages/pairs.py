"""Parallel belief propagation where every coupling joins two variables with equally many states and has no zero.

Messages are then weights, which need no exp or log, and the edge is the innermost axis, so that loops vectorise.
"""

from __future__ import annotations

import numpy as np

from factoralg.engines.elementary import fill
from factoralg.network.core import Core
from factoralg.runtime.jit import Array, fused
from factoralg.runtime.limits import Limits

# Fewer edges do not repay the kernel. A product of messages must stay within e^-this.
_LEAST_EDGES, _MOST_RANGE = 50, 300
# Edges whose scratch fits the first-level cache, and table entries between looks at the clock.
_BLOCK, _STRETCH = 128, 2e7
# A Potts table's shortcut subtracts, which loses digits if its diagonal is below this share of the rest.
_LEAST_DIAGONAL = 1e-3


def suits(core: Core) -> bool:
    shape, count = core.shape, len(core.variables)
    edges = shape.count - count - 1
    if edges < _LEAST_EDGES or np.ptp(shape.cards) or len(shape.members) != count + 2 * edges:
        return False
    tables = core.logs[core.unary_count : -1].reshape(edges, -1).T.copy()
    ranges = tables.max(axis=0) - tables.min(axis=0) + np.log(shape.cards[0])
    if shape.cards[0] == 2:  # odds can overflow through a field too
        return bool((np.abs(np.diff(core.logs[: 2 * count])[::2]) + _by_variable(core, ranges)).max() < _MOST_RANGE)
    return bool(_by_variable(core, ranges).max() < _MOST_RANGE)


def _by_variable(core: Core, values: Array) -> Array:
    return np.bincount(core.shape.members[len(core.variables) :], values.repeat(2), len(core.variables))


class PairMessages:
    """`heard[side, state, edge]` is what an edge tells its first or second variable."""

    def __init__(self, core: Core) -> None:
        count, q = len(core.variables), int(core.shape.cards[0])
        self._core, self._ends = core, core.shape.members[count:].reshape(-1, 2).T.astype(np.uint32, order="C")
        self._tables = core.logs[core.unary_count : -1].reshape(-1, q * q).T.copy()
        self._fields = core.logs[: core.unary_count].reshape(count, q).T.copy()
        self._constant = core.logs[-1]
        for logs in (self._tables, self._fields):
            self._constant += (tops := logs.max(axis=0)).sum()
            np.exp(np.subtract(logs, tops, out=logs), out=logs)
        self.heard = np.full((2, q, self._ends.shape[1]), 1 / q)

    def settle(self, damping: float, tolerance: float, most: int, limits: Limits) -> tuple[int, bool]:
        """Sweep until no message moves by `tolerance`. Returns the number of sweeps, and whether that happened."""
        (q, count), tables, done = self._fields.shape, self._tables, 0
        if q == 2:
            odds, fields = np.ones((4, tables.shape[1])), self._fields[1] / self._fields[0]
            run, arguments = _odds_sweeps.compiled, (tables, fields, odds, np.empty(count))
        else:
            diagonal, others = tables[:: q + 1], np.delete(tables, np.s_[:: q + 1], axis=0)
            if (others == others[0]).all() and (diagonal > _LEAST_DIAGONAL * others[0]).all():
                tables = np.vstack([diagonal - others[0], others[0]])
            scratch = np.empty((2, q, count)), np.empty((3 * q + 1, _BLOCK))
            run, arguments = _weight_sweeps.compiled, (tables, self._fields, self.heard, *scratch)  # type: ignore[assignment]
        settled = False
        while done < most and not settled:
            limits.report("Passing messages", done / most)
            sweeps = min(most - done, 1 + int(_STRETCH / self._tables.size))
            more, settled = run(self._ends, *arguments, sweeps, float(tolerance), float(damping))
            done += more
        if q == 2:
            self.heard = np.stack([1 / (1 + odds[:2]), odds[:2] / (1 + odds[:2])], axis=1)
        return done, settled

    def beliefs(self) -> tuple[Array, float]:
        """About the core's entries, and the Bethe estimate of log Z."""
        (q, count), ends = self._fields.shape, self._ends.astype(np.int64)
        logs = np.log(self.heard)
        own = self._fields * np.exp([np.bincount(ends.ravel(), logs[:, s].ravel(), count) for s in range(q)])
        totals = own.sum(axis=0)
        own /= totals
        first, second = (own[:, ends[side]] / self.heard[side] for side in range(2))
        pairs = self._tables.reshape(q, q, -1) * first[:, None]
        pairs *= second
        sums = pairs.sum(axis=(0, 1))
        pairs /= sums
        log_z = float(self._constant + np.log(totals).sum() + np.log(sums).sum())
        return np.concatenate([own.T.ravel(), pairs.reshape(q * q, -1).T.ravel(), [1.0]]), log_z


@fused
def _weight_sweeps(
    ends: Array,
    tables: Array,
    fields: Array,
    heard: Array,
    products: Array,
    scratch: Array,
    sweeps: int,
    tolerance: float,
    damping: float,
) -> tuple[int, bool]:
    """Potts tables come as q + 1 rows: what the diagonal adds, and the rest. They take q operations, not q²."""
    q, count, sums = len(fields), ends.shape[1], scratch[-1]
    for done in range(-1, sweeps):  # the first round only multiplies the messages
        old, new, moving = products[done & 1], products[1 - (done & 1)], 0
        for s in range(q):
            for v in range(fields.shape[1]):
                new[s, v] = fields[s, v]
        for low in range(0, count, _BLOCK):
            size = min(_BLOCK, count - low)
            for row in range(2 * q if done >= 0 else 0):
                reply, source, message, at = (
                    scratch[row],
                    old[row % q],
                    heard[row // q, row % q, low:],
                    ends[row // q, low:],
                )
                for i in range(size):
                    reply[i] = source[at[i]]
                for i in range(size):
                    reply[i] /= message[i]
            for side in range(2 if done >= 0 else 0):
                other = q - side * q
                fill(sums, 0.0)
                for t in range(q):
                    out = scratch[2 * q + t]
                    if len(tables) > q + 1:
                        fill(out, 0.0)
                        for s in range(q):
                            reply, table = scratch[other + s], tables[s * q + t if side else t * q + s, low:]
                            for i in range(size):
                                out[i] += table[i] * reply[i]
                    elif t == 0:
                        fill(out, 0.0)
                        for s in range(q):
                            reply, table = scratch[other + s], tables[q, low:]
                            for i in range(size):
                                out[i] += table[i] * reply[i]
                        for s in range(q - 1, -1, -1):
                            reply, table, target = scratch[other + s], tables[s, low:], scratch[2 * q + s]
                            for i in range(size):
                                target[i] = out[i] + table[i] * reply[i]
                    for i in range(size):
                        sums[i] += out[i]
                for i in range(size):
                    sums[i] = 1 / sums[i]
                for t in range(q):
                    out, message = scratch[2 * q + t], heard[side, t, low:]
                    for i in range(size):
                        fresh = out[i] * sums[i]
                        moving += abs(fresh - message[i]) >= tolerance * message[i]
                        message[i] = fresh + damping * (message[i] - fresh)
            for row in range(2 * q):
                target, message, at = new[row % q], heard[row // q, row % q, low:], ends[row // q, low:]
                for i in range(size):
                    target[at[i]] *= message[i]
        if done >= 0 and not moving:
            return done + 1, True
    return sweeps, False


@fused
def _odds_sweeps(
    ends: Array,
    tables: Array,
    fields: Array,
    odds: Array,
    products: Array,
    sweeps: int,
    tolerance: float,
    damping: float,
) -> tuple[int, bool]:
    """For two states. odds[0] and odds[1] are what each edge tells its two ends, and odds[2:] is scratch."""
    count, firsts, seconds = ends.shape[1], ends[0], ends[1]
    for done in range(sweeps):
        for variable in range(len(fields)):
            products[variable] = fields[variable]
        for edge in range(count):
            products[firsts[edge]] *= odds[0, edge]
            products[seconds[edge]] *= odds[1, edge]
        for edge in range(count):
            odds[2, edge] = products[seconds[edge]]
            odds[3, edge] = products[firsts[edge]]
        for side in range(2):
            new, back, w00, w01, w10, w11 = (
                odds[2 + side],
                odds[1 - side],
                tables[0],
                tables[1 + side],
                tables[2 - side],
                tables[3],
            )
            for edge in range(count):
                new[edge] = (w10[edge] * back[edge] + w11[edge] * new[edge]) / (
                    w00[edge] * back[edge] + w01[edge] * new[edge]
                )
        moving = 0
        for side in range(2):
            old, new = odds[side], odds[2 + side]
            for edge in range(count):
                moving += abs(new[edge] - old[edge]) >= tolerance * old[edge]
                old[edge] = new[edge] + damping * (old[edge] - new[edge])
        if not moving:
            return done + 1, True
    return sweeps, False
