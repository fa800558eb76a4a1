"""The portable executor, on opt_einsum and NumPy. It works in logs, or exactly on rational and symbolic weights."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from factoralg.algebra.network import reduce_runs, spread
from factoralg.algebra.scalars import Scalar, is_symbolic, scalar, to_logs
from factoralg.execution.semirings import LOG, MAX
from factoralg.planning.plan import equation_of
from factoralg.planning.schedule import DOWN, STEP, WAYS, Program
from factoralg.planning.tree import Tree
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import load

# Up to this many products, forming them all is faster than setting up an einsum.
_DIRECT = 1 << 12


class EinsumExecutor:
    semirings = (LOG,)

    def __init__(self, program: Program, arena: Array, limits: Limits) -> None:
        self._program, self._arena = program, arena
        self.heavy = np.flatnonzero(program.costs > 1e6).tolist()

    def load(self, semiring: int, logs: Array) -> float:
        self._semiring, offsets = semiring, self._program.tree.shape.offsets
        tops = reduce_runs(np.maximum, logs, offsets)
        self._arena[: len(logs)] = logs - spread(np.where(tops > -np.inf, tops, 0), offsets)
        return float(tops.sum())

    def run(self, low: int, high: int) -> None:
        starts, axes = self._program.axes
        for row in self._program.operations[low:high].tolist():
            states, *strides = axes[starts[row[STEP]] : starts[row[STEP] + 1], :4].T.tolist()
            for way in (WAYS[1:] if row[DOWN] else WAYS[:1]).tolist():
                x, y, out = (self._view(row[way[i]], states, strides[way[3 + i] - 1]) for i in range(3))
                summed = tuple(axis for axis, count in enumerate(states) if out.shape[axis] < count)
                out[...] = _contract(self._semiring, x, y, summed)

    def run_heavy(self, index: int) -> None:
        self.run(index, index + 1)

    def _view(self, place: int, states: list[int], strides: list[int]) -> Array:
        """A table with one axis for each variable of the step, of length 1 where it lacks the variable."""
        shape = [count if stride else 1 for count, stride in zip(states, strides)]
        return np.ndarray(shape, float, self._arena, 8 * place, [8 * stride for stride in strides])

    def shift(self) -> float:
        return 0.0


def _contract(semiring: int, x: Array, y: Array, summed: tuple[int, ...]) -> Array:
    add = np.maximum if semiring == MAX else np.logaddexp
    shape = [max(pair) for pair in zip(x.shape, y.shape)]
    if not summed:
        return x + y
    if math.prod(shape) <= _DIRECT:
        return add.reduce(x + y, axis=summed, keepdims=True)
    if semiring == LOG:
        tops = [np.maximum(table.max(axis=summed, keepdims=True), -1e300) for table in (x, y)]
        shifted = [x - tops[0], y - tops[1]]
        if sum(table.min(where=table > -np.inf, initial=0) for table in shifted) > -700:
            return to_logs(_einsum(np.exp(shifted[0]), np.exp(shifted[1]), shape, summed)) + tops[0] + tops[1]
    # Halve the work along a summed axis, so that nothing larger than the result is formed.
    halves = (
        [np.array_split(table, 2, summed[0])[half] if table.shape[summed[0]] > 1 else table for table in (x, y)]
        for half in (0, 1)
    )
    return add(
        *(_contract(semiring, a, b, tuple(i for i in summed if max(a.shape[i], b.shape[i]) > 1)) for a, b in halves)
    )


def _einsum(x: Array, y: Array, shape: list[int], summed: tuple[int, ...]) -> Array:
    x_axes, y_axes = ([axis for axis, count in enumerate(table.shape) if count > 1] for table in (x, y))
    kept = [axis for axis, count in enumerate(shape) if count > 1 and axis not in summed]
    equation = equation_of([x_axes, y_axes], [kept])
    if set(x_axes) & set(y_axes) & set(kept):  # NumPy batches matrix products over a shared axis; opt_einsum does not
        product = np.einsum(equation, x.squeeze(), y.squeeze(), optimize=True)
    else:
        contract = load("opt_einsum").contract
        product = contract(equation, x.squeeze(), y.squeeze())
    return np.reshape(product, [1 if axis in summed else count for axis, count in enumerate(shape)])


def contract_exactly(tree: Tree, tables: Sequence[Array]) -> Scalar:
    """Z from tables of integers, Fractions or sympy expressions."""
    contract = load("opt_einsum").contract
    entries = [entry for table in tables for entry in table.ravel().tolist()]
    symbolic, denominator = any(map(is_symbolic, entries)), 1
    # Ring elements multiply far faster than expressions, and integers than Fractions.
    if symbolic:
        sympy = load("sympy")
        elements = iter(sympy.sring([sympy.sympify(entry, strict=True) for entry in entries])[1])
    results: list[Any] = []
    for table in tables:
        scale = 1 if symbolic else math.lcm(*(entry.denominator for entry in table.ravel()))
        converted = np.empty(table.size, object)
        for i, entry in enumerate(table.ravel()):
            converted[i] = next(elements) if symbolic else int(entry * scale)
        # A leading axis of length 1 keeps even a scalar in an array of objects.
        results.append(converted.reshape(1, *table.shape))
        denominator *= scale
    scopes = [(-1, *scope) for scope in tree.tables.scopes()]
    for first, second in tree.children.tolist():
        equation = equation_of([scopes[first], scopes[second]], [scopes[len(results)]])
        results.append(contract(equation, results[first], results[second], backend="object"))
        results[first] = results[second] = None
    total = results[-1].item()
    return scalar(total.as_expr() if symbolic else Fraction(total, denominator))
