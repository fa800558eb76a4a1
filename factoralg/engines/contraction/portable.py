"""The one walk over a plan in NumPy and opt_einsum, and the executor that it makes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from factoralg.engines.contraction.semirings import LOG, Floats, Semiring
from factoralg.network.runs import reduce_runs, spread
from factoralg.planning.schedule import DOWN, STEP, WAYS, Program
from factoralg.planning.tree import Tree
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import report


def walk(
    program: Program, span: slice, semiring: Semiring, source: Callable[[int], Array], target: Callable[..., Array]
) -> None:
    """Run some of a program's operations. An entry may be a vector, along a last axis.

    `source(place)` is a flat array that starts with the table there, and `target(place, table, axes)` has room for one.
    """
    starts, axes = program.axes
    for row in program.operations[span].tolist():
        states, *strides = axes[starts[row[STEP]] : starts[row[STEP] + 1], :4].T.tolist()
        for x, y, out, *columns in (WAYS[1:] if row[DOWN] else WAYS[:1]).tolist():
            of_x, of_y, of_out = (strides[column - 1] for column in columns)
            summed = tuple(axis for axis, stride in enumerate(of_out) if not stride)
            made = semiring.contract(_view(source(row[x]), states, of_x), _view(source(row[y]), states, of_y), summed)
            _view(target(row[out], made, len(states)), states, of_out)[...] = made


def _view(flat: Array, states: list[int], strides: list[int]) -> Array:
    """A table with one axis for each variable of the step, of length 1 where it lacks the variable."""
    shape = [count if stride else 1 for count, stride in zip(states, strides)] + list(flat.shape[1:])
    steps = [flat.strides[0] * stride for stride in strides] + list(flat.strides[1:])
    if flat.dtype == object:
        return np.lib.stride_tricks.as_strided(flat, shape, steps)
    return np.ndarray(shape, flat.dtype, flat, 0, steps)


def contracted(tree: Tree, semiring: Semiring, leaf: Callable[[int], Array]) -> Any:
    """The entry at the root. `leaf(f)` has the entries of factor f along its first axis; it is asked for once."""
    program, tables = Program.of(tree, down=False), dict[int, Array]()

    def source(place: int) -> Array:
        report("Eliminating", 0.0)
        if place >= program.inputs:
            return tables.pop(place)
        return np.ascontiguousarray(leaf(int(np.searchsorted(tree.shape.offsets, place))))

    def target(place: int, made: Array, axes: int) -> Array:
        return tables.setdefault(place, np.empty((math.prod(made.shape[:axes]), *made.shape[axes:]), made.dtype))

    walk(program, slice(None), semiring, source, target)
    return (tables.popitem()[1] if tables else leaf(0))[0]


class EinsumExecutor:
    semirings = (LOG,)

    def __init__(self, program: Program, arena: Array, limits: Limits) -> None:
        self._program, self._arena = program, arena
        self.heavy = np.flatnonzero(program.costs > 1e6).tolist()

    def load(self, semiring: Floats, logs: Array) -> float:
        self._semiring, offsets = semiring, self._program.tree.shape.offsets
        tops = reduce_runs(np.maximum, logs, offsets)
        self._arena[: len(logs)] = logs - spread(np.where(tops > -np.inf, tops, 0), offsets)
        return float(tops.sum())

    def run(self, low: int, high: int) -> None:
        walk(self._program, slice(low, high), self._semiring, self._from, self._from)

    def _from(self, place: int, *_: Any) -> Array:
        return self._arena[place:]

    def run_heavy(self, index: int) -> None:
        self.run(index, index + 1)

    def shift(self) -> float:
        return 0.0
