"""The compiled executor: runs a program's operations through numba, and shares the big ones among threads.

In linear arithmetic every table carries bounds on log2 of its positive entries. The bounds follow from the operands',
so a table is scanned and rescaled only when they drift, and a product that could leave the range is never formed.
"""

import math

import numpy as np

from factoralg.engines.contraction.semirings import LINEAR, LOG, SUMS, Floats, RangeLost
from factoralg.engines.contraction.tiles import PARTS, contract, workspace
from factoralg.engines.elementary import exponentiate
from factoralg.planning.plan import ContractionPlan
from factoralg.planning.schedule import DOWN, OUT, STEP, WAYS, Program
from factoralg.runtime.jit import Array, kernel, tight
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import load

# Nanoseconds from which an operation repays waking other threads.
_THREADED_COST = 3e5
# And from which it goes part by part even on one thread, so that it can be interrupted.
_LONG_COST = 5e7
_PRIVATE_SIZE = 1 << 14
# Microseconds that the portable executor takes for a step and a flop, and that are worth a wait for the compiler.
_PORTABLE_STEP, _PORTABLE_FLOP, _PRICE = 250, 0.05, 3e6
# A process that has already spent this long in it is likely to go on.
_HABIT = 5e5
_DRIFT, FLOOR = 150, -1000
# Columns of the record kept for each node.
LOW, HIGH, SHIFT = range(3)


class CompiledExecutor:
    semirings = LINEAR, LOG
    wanted = 0  # the factors after so many need no gradient

    def __init__(self, program: Program, arena: Array, limits: Limits) -> None:
        self._program, self._arena, self._limits = program, arena, limits
        self._records = np.zeros((program.tree.tables.count, 3))
        self._layout = program.operations, program.tree.children, program.tree.tables.sizes, self._records, arena
        self._workspace = workspace()
        self.heavy = np.flatnonzero(program.costs > _THREADED_COST).tolist()

    def load(self, semiring: Floats, logs: Array) -> float:
        """Put the factors in the arena, each scaled to a largest weight of 1. Returns the log of the scale."""
        self._semiring, self._code = semiring, semiring.code
        scale = _load.compiled(self._code, logs, self._program.tree.shape.offsets, self._records, self._arena)
        if math.isnan(scale):
            raise RangeLost
        return float(scale)

    def run(self, low: int, high: int) -> None:
        if not _run.compiled(self._code, low, high, self.wanted, *self._layout, *self._program.axes, *self._workspace):
            raise RangeLost

    def run_heavy(self, index: int) -> None:
        row, linear = self._program.operations[index].tolist(), self._semiring == LINEAR
        if linear and not before_step.compiled(index, *self._layout):
            raise RangeLost
        children = self._program.tree.children
        for child, (x, y, out, *columns) in zip(children[row[STEP]], (WAYS[1:] if row[DOWN] else WAYS[:1]).tolist()):
            if not (row[DOWN] and self.wanted <= child <= len(children)):
                self._share(self._program.costs[index], row[STEP], row[x], row[y], row[out], tuple(columns))
        if linear and not after_step.compiled(index, *self._layout, *self._program.axes):
            raise RangeLost

    def _share(self, cost: float, step: int, x: int, y: int, out: int, columns: tuple[int, ...]) -> None:
        starts, axes = self._program.axes
        tree, arena, semiring = self._program.tree, self._arena, self._semiring
        size = int(
            tree.tables.sizes[tree.shape.count + step if columns[2] == 3 else tree.children[step, columns[2] - 1]]
        )
        private = size <= _PRIVATE_SIZE
        results = np.full((PARTS, size), semiring.zero) if private else arena[None, out:]
        tables = arena[x:], arena[y:], results, axes[starts[step] : starts[step + 1]]
        # A thread that wakes late or runs slowly then takes fewer shares.
        threads = min(self._limits.threads, PARTS)
        share = 1 if cost > _LONG_COST or 4 * threads > PARTS else PARTS if threads == 1 else 2

        def work(first: int, _: Limits) -> None:
            _run_parts.compiled(self._code, *tables, columns, first, first + share, private, *workspace())

        self._limits.map(work, range(0, PARTS, share))
        if private:
            semiring.add.reduce(results, out=arena[out : out + size])

    def shift(self) -> float:
        """The log of all that rescaling has taken out of the results."""
        return -math.log(2) * float(self._records[:, SHIFT].sum()) if self._semiring == LINEAR else 0.0


def is_worthwhile(plan: ContractionPlan, repeats: float) -> bool:
    work = repeats * (_PORTABLE_STEP * plan.slices * len(plan.tree.children) + _PORTABLE_FLOP * min(plan.flops, 1e30))
    return _run.repays(work, _PRICE if _run.work < _HABIT else 0) and not load("factoralg.runtime.compiler").DISABLED


@kernel
def _run_parts(
    semiring: int,
    xs: Array,
    ys: Array,
    results: Array,
    axes: Array,
    columns: tuple,
    first: int,
    end: int,
    private: bool,
    scratch: Array,
    lists: Array,
) -> None:
    for part in range(first, end):
        share = (part, np.int64(PARTS), private)
        contract(semiring, xs, ys, results[part if private else 0], axes, columns, share, scratch, lists)


@tight
def _load(semiring: int, logs: Array, offsets: Array, records: Array, arena: Array) -> float:
    scale = 0.0
    for leaf in range(len(offsets) - 1):
        top, bottom = -np.inf, np.inf
        for entry in range(offsets[leaf], offsets[leaf + 1]):
            top = max(top, logs[entry])
            bottom = min(bottom, logs[entry] if logs[entry] > -np.inf else np.inf)
        if top == -np.inf:
            return top
        scale += top
        records[leaf, LOW] = (bottom - top) / math.log(2)
        if semiring == SUMS and records[leaf, LOW] < FLOOR:
            return np.nan
        for entry in range(offsets[leaf], offsets[leaf + 1]):
            arena[entry] = logs[entry] - top
    if semiring == SUMS:
        exponentiate(arena[: len(logs)])
    return scale


@tight
def _scale(table: Array, factor: float) -> None:
    for i in range(len(table)):
        table[i] *= factor


@tight
def _extremes(table: Array) -> tuple[float, float]:
    """The least positive entry and the greatest. Non-negative floats order as their bits do, and integers vectorise."""
    one = np.uint64(1)
    least, greatest = np.uint64(0x7FE0000000000000), np.uint64(0)
    for i in range(len(table)):
        bits = np.float64(table[i]).view(np.uint64)
        least, greatest = min(least, bits - one), max(greatest, bits)
    return np.uint64(least + one).view(np.float64), np.uint64(greatest).view(np.float64)  # type: ignore[return-value]


@tight
def before_step(index: int, operations: Array, children: Array, sizes: Array, records: Array, arena: Array) -> bool:
    step, out = operations[index, STEP], operations[index, OUT]
    node = len(children) + 1 + step
    if not operations[index, DOWN]:
        return records[children[step, 0], LOW] + records[children[step, 1], LOW] > FLOOR
    if records[node, SHIFT]:
        _scale(arena[out : out + sizes[node]], 2.0 ** records[node, SHIFT])
    return True


@tight
def after_step(
    index: int,
    operations: Array,
    children: Array,
    sizes: Array,
    records: Array,
    arena: Array,
    starts: Array,
    axes: Array,
) -> bool:
    if operations[index, DOWN]:
        return True
    step, out = operations[index, STEP], operations[index, OUT]
    node, first, second = len(children) + 1 + step, children[step, 0], children[step, 1]
    low, high, shift = records[first, LOW] + records[second, LOW], records[first, HIGH] + records[second, HIGH], 0.0
    terms = 1.0
    for axis in range(starts[step], starts[step + 1]):
        terms *= 1 if axes[axis, 3] else axes[axis, 0]
    high += math.log2(terms) if terms > 2 else terms - 1
    if low < -_DRIFT or high > _DRIFT:
        table = arena[out : out + sizes[node]]
        least, greatest = _extremes(table)
        low, high = (math.log2(least), math.log2(greatest)) if greatest > 0 else (0.0, 0.0)
        if not -_DRIFT / 3 < high < _DRIFT / 3:
            shift = -float(math.floor(high))
            _scale(table, 2.0**shift)
    records[node, LOW], records[node, HIGH], records[node, SHIFT] = low + shift, high + shift, shift
    return low + shift > FLOOR


@kernel
def _run(
    semiring: int,
    low: int,
    high: int,
    wanted: int,
    operations: Array,
    children: Array,
    sizes: Array,
    records: Array,
    arena: Array,
    starts: Array,
    axes: Array,
    scratch: Array,
    lists: Array,
) -> bool:
    share = (np.int64(0), np.int64(1), low > high)
    for index in range(low, high):
        if semiring == SUMS and not before_step(index, operations, children, sizes, records, arena):
            return False
        step, down = operations[index, STEP], operations[index, DOWN]
        for side in range(1 + down):
            if down and wanted <= children[step, side] <= len(children):
                continue
            way = down + side
            columns = (WAYS[way, 3], WAYS[way, 4], WAYS[way, 5])
            xs, ys = arena[operations[index, WAYS[way, 0]] :], arena[operations[index, WAYS[way, 1]] :]
            result = arena[operations[index, WAYS[way, 2]] :]
            contract(semiring, xs, ys, result, axes[starts[step] : starts[step + 1]], columns, share, scratch, lists)
        if semiring == SUMS and not after_step(index, operations, children, sizes, records, arena, starts, axes):
            return False
    return True
