"""A plan as plain operations of an array library, which that library can differentiate to any order on any device."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from factoralg.engines.contraction.batches.rows import Placing
from factoralg.engines.contraction.portable import Axis, merged, walk
from factoralg.planning.schedule import Program
from factoralg.planning.tree import Tree
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits

# The library keeps about this many copies of each step's terms for a second derivative.
_COPIES = 6


class Library(NamedTuple):
    """Tables are [row, entry], and what has no axis named works along the last."""

    added: Callable[[Array, Array, Any], Any]  # to each row of a base, at some places
    split: Callable[[Any, list[int]], Any]  # into these lengths
    permuted: Callable[[Any, list[int]], Any]
    logsumexp: Callable[[Any], Any]
    top: Callable[[Any], Any]  # the largest entry, as a constant
    where: Callable[[Any, Any, Any], Any]


class Traced:
    def __init__(self, tree: Tree, placing: Placing, limits: Limits) -> None:
        self._shape, self._placing, self._limits = tree.shape, placing, limits
        self._flops = float(np.exp2(np.minimum(tree.union_bits, 900)).sum())
        self._require(1)
        self._steps = [
            ([place for place, *_ in tables], sorted(merged(tables), key=lambda axis: -axis.out))
            for tables, _ in walk(Program.of(tree.laid_out(), down=False), slice(None))
        ]

    def _require(self, rows: int) -> None:
        self._limits.require(8 * _COPIES * rows * self._flops, "Keeping every step for the library's own derivatives")

    def log_z(self, logs: Any, library: Library) -> Any:
        """A forbidden state gets a finite log weight so low that it and all its derivatives count for exactly 0."""
        rows, targets, base = math.prod(logs.shape[:-1]), self._placing.targets, self._placing.base
        self._require(rows)
        lowest = -1e200 if logs.dtype.itemsize == 8 else -1e30
        given = library.where(logs < lowest, lowest, logs).reshape(rows, -1)
        # What is left out goes to one more entry.
        entries = library.added(
            np.append(np.maximum(base, lowest), 0), np.where(targets < 0, len(base), targets), given
        )
        tables, total = (
            dict(zip(self._shape.offsets[:-1].tolist(), library.split(entries, [*self._shape.sizes.tolist(), 1]))),
            0.0,
        )
        for places, axes in self._steps:
            x, y = (_spread(tables.pop(places[side]), axes, 1 + side, library) for side in range(2))
            kept = math.prod(axis.states for axis in axes if axis.out)
            terms = (x + y).reshape(rows, kept, -1)
            made = library.logsumexp(terms) if terms.shape[2] > 1 else terms[:, :, 0]
            tables[places[2]], total = made - (top := library.top(made))[:, None], total + top
        total = (total + tables.popitem()[1][:, 0]).reshape(logs.shape[:-1])
        return library.where(total < lowest / 2, -math.inf, total)


def _spread(table: Any, axes: list[Axis], column: int, library: Library) -> Any:
    """With these axes, of length 1 where it lacks one."""
    own = sorted((number for number, axis in enumerate(axes) if axis[column]), key=lambda number: -axes[number][column])
    table = table.reshape(len(table), *(axes[number].states for number in own))
    table = library.permuted(table, [0, *(1 + np.argsort(own)).tolist()])
    return table.reshape(len(table), *(axis.states if axis[column] else 1 for axis in axes))
