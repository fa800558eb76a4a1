"""The innermost block of a matrix product, in explicit vectors of eight floats.

numba does not keep a block of sums in registers by itself. LLVM lowers these vectors to whatever the processor has.
"""

from typing import Any

import numpy as np

from factoralg.runtime.jit import Array, Kernel
from factoralg.runtime.threads import load

LANES, ROWS = 8, 4


def _block(tropical: bool) -> Kernel:
    def block(out: Array, at: int, left: Array, i: int, right: Array, j: int, depth: int, m: int, n: int) -> None:
        """out[at + r·m + l] = Σ_k left[i + k·m + l] · right[j + k·n + r], for l < LANES and r < ROWS."""
        x, y = left.reshape(depth, 1, m)[..., i : i + LANES], right.reshape(depth, n, 1)[:, j : j + ROWS]
        places = at + m * np.arange(ROWS)[:, None] + np.arange(LANES)
        out[places] = (x + y).max(axis=0) if tropical else (x * y).sum(axis=0)

    return Kernel(block, {"intrinsic": lambda: _in_vectors(tropical)})


def _in_vectors(tropical: bool) -> Any:
    ir, cgutils, types = map(load, ("llvmlite.ir", "numba.core.cgutils", "numba.core.types"))

    def typer(
        context: Any, out: Any, at: Any, left: Any, i: Any, right: Any, j: Any, depth: Any, m: Any, n: Any
    ) -> Any:
        index = types.int64
        return types.void(out, index, left, index, right, index, index, index, index), generate

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        out, left, right = (
            builder.gep(context.make_array(signature.args[i])(context, builder, arguments[i]).data, [arguments[i + 1]])
            for i in (0, 2, 4)
        )
        depth, m, n = arguments[6:]
        vector, lanes = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(32), LANES)
        rows = [ir.Constant(depth.type, row) for row in range(ROWS)]

        def vector_at(base: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(base, [offset]), vector.as_pointer())

        zero = ir.Constant(vector, [float("-inf") if tropical else 0.0] * LANES)
        sums = [cgutils.alloca_once_value(builder, zero) for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            column = builder.load(vector_at(left, builder.mul(loop.index, m)), align=8)
            for row, total in zip(rows, sums):
                weight = builder.load(builder.gep(right, [builder.add(builder.mul(loop.index, n), row)]))
                single = builder.insert_element(zero, weight, ir.Constant(ir.IntType(32), 0))
                weights, old = builder.shuffle_vector(single, zero, ir.Constant(lanes, None)), builder.load(total)
                if tropical:
                    term = builder.fadd(column, weights)
                    new = builder.select(builder.fcmp_ordered(">", term, old), term, old)
                else:
                    new = builder.fadd(builder.fmul(column, weights, flags=["contract"]), old, flags=["contract"])
                builder.store(new, total)
        for row, total in zip(rows, sums):
            builder.store(builder.load(total), vector_at(out, builder.mul(row, m)), align=8)
        return context.get_dummy_value()

    return load("numba.extending").intrinsic(typer)


def _fetching() -> Any:
    ir, cgutils, types = map(load, ("llvmlite.ir", "numba.core.cgutils", "numba.core.types"))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address, word = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(2), word(1)])  # to read, into the second level, as data
        return context.get_dummy_value()

    return load("numba.extending").intrinsic(lambda context, array, at: (types.void(array, types.int64), generate))


def _adding() -> Any:
    ir, types = map(load, ("llvmlite.ir", "numba.core.types"))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, vector = (
            context.make_array(signature.args[0])(context, builder, arguments[0]).data,
            ir.VectorType(ir.DoubleType(), LANES),
        )
        places = [builder.bitcast(builder.gep(data, [at]), vector.as_pointer()) for at in arguments[1:]]
        old, x, y = (builder.load(place, align=8) for place in places)
        builder.store(builder.fadd(builder.fmul(x, y, flags=["contract"]), old, flags=["contract"]), places[0], align=8)
        return context.get_dummy_value()

    return load("numba.extending").intrinsic(
        lambda context, array, out, x, y: (types.void(array, *[types.int64] * 3), generate)
    )


def _add_product(array: Array, out: int, x: int, y: int) -> None:
    """For LANES entries from each place. As a loop, it would check for overlaps every time."""
    array[out : out + LANES] += array[x : x + LANES] * array[y : y + LANES]


def _prefetch(array: Array, at: int) -> None:
    """A hint that this entry will soon be needed."""


sum_block, max_block, prefetch = _block(False), _block(True), Kernel(_prefetch, {"intrinsic": _fetching})
add_product = Kernel(_add_product, {"intrinsic": _adding})
