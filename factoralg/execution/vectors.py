"""The innermost block of a matrix product, in explicit vectors of eight floats.

numba does not keep a block of sums in registers by itself. LLVM lowers these vectors to whatever the processor has.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

LANES, ROWS = 8, 4


def _block(tropical: bool) -> Any:
    def typer(
        context: Any, out: Any, at: Any, left: Any, i: Any, right: Any, j: Any, depth: Any, m: Any, n: Any
    ) -> Any:
        """out[at + r·m + l] = Σ_k left[i + k·m + l] · right[j + k·n + r], for l < LANES and r < ROWS."""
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

    return intrinsic(typer)


sum_block, max_block = _block(False), _block(True)
sum_block.__module__ = max_block.__module__ = __name__
