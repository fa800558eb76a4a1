"""The distribution or the moments of a sum of table entries, by elimination in NumPy.

Each table of log weights carries, for every entry, a vector that describes its share of the sum given that entry.
Vectors are only ever mixed with weights that sum to 1, so nothing overflows and nothing cancels.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from factoralg.algebra.network import Network
from factoralg.runtime.jit import Array
from factoralg.runtime.progress import report

# Positions of the variables in the order, the log weights, and the vectors along a last axis.
Table = tuple[list[int], Array, Array]


def eliminate(
    network: Network, order: Array, vectors: Callable[[int], Array], add: Callable[[Array, Array], Array]
) -> Array:
    """The vector of the whole sum. `vectors(f)` has a row for each entry of factor f; `add` joins independent parts."""
    shape, positions = network.shape, np.argsort(order)
    buckets: list[list[Table]] = [[] for _ in range(len(order) + 1)]

    def joined(first: Table, second: Table) -> Table:
        scope = sorted({*first[0], *second[0]})
        missing = [[axis for axis, v in enumerate(scope) if v not in table[0]] for table in (first, second)]
        (x, y), (u, v) = ([np.expand_dims(t[i], axes) for t, axes in zip((first, second), missing)] for i in (1, 2))
        return scope, x + y, add(u, v)

    for factor in range(shape.count):
        places, logs = positions[shape.scope(factor)], shape.table(network.logs, factor)
        axes = np.argsort(places).tolist()
        table = (
            places[axes].tolist(),
            logs.transpose(axes),
            vectors(factor).reshape(*logs.shape, -1).transpose(*axes, -1),
        )
        buckets[min(table[0], default=-1)].append(table)
    for position in range(len(order)):
        report("Eliminating", position / len(order))
        scope, logs, parts = reduce(joined, sorted(buckets[position], key=lambda table: table[2].size))
        buckets[position].clear()
        top = np.maximum(logs.max(axis=0), -1e300)
        weights = np.exp(logs - top)
        totals = weights.sum(axis=0)
        mixed = np.einsum("a...,a...k->...k", weights / np.maximum(totals, 1), parts)
        message = np.where(totals > 0, top + np.log(np.maximum(totals, 1)), -np.inf)
        buckets[min(scope[1:], default=-1)].append((scope[1:], message - max(message.max(), -1e300), mixed))
    return reduce(joined, buckets[-1])[2]


def add_moments(first: Array, second: Array) -> Array:
    """For vectors (E f, E g, E fg)."""
    total = first + second
    total[..., 2] += first[..., 0] * second[..., 1] + first[..., 1] * second[..., 0]
    return total


def add_counts(first: Array, second: Array, length: int) -> Array:
    """For the probabilities of 0, 1, 2 and so on, of which only the first `length` are kept."""
    short, long = sorted((first, second), key=lambda vectors: vectors.shape[-1])
    size = min(length, short.shape[-1] + long.shape[-1] - 1)
    total = np.zeros((*map(max, short.shape[:-1], long.shape[:-1]), size))
    for k in np.flatnonzero(short.reshape(-1, short.shape[-1])[:, :size].any(axis=0)):
        total[..., k : k + long.shape[-1]] += short[..., k, None] * long[..., : size - k]
    return total
