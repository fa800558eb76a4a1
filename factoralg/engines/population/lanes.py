"""Arithmetic in single precision, written so that a loop over replicas vectorises.

A population is held as states[tile, variable, lane]. Kernels work on one tile at a time, which stays in the cache.
"""

from typing import Any

import numpy as np

from factoralg.runtime.jit import Array, Kernel, inlined, tight
from factoralg.runtime.threads import load

# A tile's lanes are a multiple of VECTOR. The matrix product makes the fields of ROWS variables at a time.
VECTOR, ROWS = 32, 4

ZERO, HALF, ONE, TWO = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)
_LOG2_E, _LN2, _LEAST = np.float32(1.442695041), np.float32(0.6931471806), np.float32(-80)
_ROUNDER = np.float32(1.5 * 2**23)  # adding it leaves the nearest integer in the low bits
# Taylor's coefficients of 2^x, and those of the series of log in (x - 1) / (x + 1).
_E1, _E2, _E3, _E4, _E5, _E6 = np.cumprod(np.log(2) / np.arange(1, 7)).astype(np.float32)
_L3, _L5, _L7, _L9 = np.array([2 / 3, 2 / 5, 2 / 7, 2 / 9], np.float32)
_UNIT = np.float32(2.0**-23)


@inlined
def exp32(x: Any) -> Any:
    """For x ≤ 0, to about 2e-7. It never falls below e^-80, so that no product is subnormal."""
    power = (x if x > _LEAST else _LEAST) * _LOG2_E
    rounded = np.float32(power + _ROUNDER)
    r = power - (rounded - _ROUNDER)
    scale = np.int32((rounded.view(np.int32) + np.int32(127)) << np.int32(23)).view(np.float32)
    return scale * (ONE + r * (_E1 + r * (_E2 + r * (_E3 + r * (_E4 + r * (_E5 + r * _E6))))))


@inlined
def log32(x: Any) -> Any:
    """For a positive, normal x."""
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23))  # the mantissa is then near 1
    mantissa = np.int32(bits - np.int32(exponent << np.int32(23))).view(np.float32)
    z = (mantissa - ONE) / (mantissa + ONE)
    s = z * z
    return np.float32(exponent) * _LN2 + z * (TWO + s * (_L3 + s * (_L5 + s * (_L7 + s * _L9))))


@inlined
def uniform32(counter: Any) -> Any:
    """A hash of a counter, strictly between 0 and 1. The constants are Wellons's lowbias32."""
    x = np.uint32(counter)
    x = np.uint32(np.uint32(x ^ (x >> np.uint32(16))) * np.uint32(0x7FEB352D))
    x = np.uint32(np.uint32(x ^ (x >> np.uint32(15))) * np.uint32(0x846CA68B))
    return (np.float32(np.int32(x >> np.uint32(9))) + HALF) * _UNIT


@tight
def pick(source: Array, tiles: Array, lanes: Array, target: Array) -> None:
    """Each replica of the target becomes the source's replica in that tile and lane."""
    for tile in range(len(target)):
        for variable in range(target.shape[1]):
            for lane in range(target.shape[2]):
                target[tile, variable, lane] = source[tiles[tile, lane], variable, lanes[tile, lane]]


@tight
def swap(states: Array, variables: Array, firsts: Array, seconds: Array, accepted: Array) -> None:
    """In each accepted replica, each of the variables trades its first state for its second, and the reverse."""
    for tile in range(len(states)):
        taken = accepted[tile]
        for i in range(len(variables)):
            row, first, second = states[tile, variables[i]], firsts[i], seconds[i]
            for lane in range(len(row)):
                other = second if row[lane] == first else first if row[lane] == second else row[lane]
                row[lane] = other if taken[lane] else row[lane]


def _product(out: Array, states: Array, columns: Array, weights: Array, low: int, high: int, lane: int) -> None:
    """out[r, l] = Σ_k weights[k, r] · states[columns[k], l], for low ≤ k < high and VECTOR lanes from `lane` on."""
    out[:, lane : lane + VECTOR] = weights[low:high].T @ states[columns[low:high], lane : lane + VECTOR]


def _product_in_vectors() -> Any:
    """numba does not keep a block of sums in registers by itself."""
    ir, cgutils, types = map(load, ("llvmlite.ir", "numba.core.cgutils", "numba.core.types"))

    def typer(context: Any, out: Any, states: Any, columns: Any, weights: Any, low: Any, high: Any, lane: Any) -> Any:
        return types.void(out, states, columns, weights, *[types.int64] * 3), generate

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        out, states, columns, weights = (
            context.make_array(kind)(context, builder, value) for kind, value in zip(signature.args[:4], arguments)
        )
        (low, high, lane), pitch = arguments[4:], builder.extract_value(states.shape, 1)
        # ROWS sums of two registers each keep the multipliers busy, and leave registers for the operands.
        width = VECTOR if "+avx512f" in context.codegen().magic_tuple()[2] else VECTOR // 2
        vector, everywhere = ir.VectorType(ir.FloatType(), width), ir.VectorType(ir.IntType(32), width)(None)
        zero, rows = vector([0.0] * width), [low.type(row) for row in range(ROWS)]

        def vector_in(array: Any, row: Any, skipped: int) -> Any:
            place = builder.add(builder.mul(row, pitch), builder.add(lane, lane.type(skipped)))
            return builder.bitcast(builder.gep(array.data, [place]), vector.as_pointer())

        for skipped in range(0, VECTOR, width):
            sums = [cgutils.alloca_once_value(builder, zero) for _ in rows]
            with cgutils.for_range(builder, high, start=low) as loop:
                column = builder.load(builder.gep(columns.data, [loop.index]))
                spins, first = (
                    builder.load(vector_in(states, column, skipped), align=4),
                    builder.mul(loop.index, low.type(ROWS)),
                )
                for row, total in zip(rows, sums):
                    weight = builder.load(builder.gep(weights.data, [builder.add(first, row)]))
                    spread = builder.shuffle_vector(builder.insert_element(zero, weight, rows[0]), zero, everywhere)
                    term = builder.fmul(spins, spread, flags=["contract"])
                    builder.store(builder.fadd(term, builder.load(total), flags=["contract"]), total)
            for row, total in zip(rows, sums):
                builder.store(builder.load(total), vector_in(out, row, skipped), align=4)
        return context.get_dummy_value()

    return load("numba.extending").intrinsic(typer)


product = Kernel(_product, {"intrinsic": _product_in_vectors})


def aligned(shape: tuple[int, ...], kind: type) -> Array:
    """Zeros of four bytes each that begin at a cache line, so that no vector lies across two."""
    size = int(np.prod(shape))
    room: Array = np.zeros(size + VECTOR, kind)
    first = -room.ctypes.data % 64 // 4
    return room[first : first + size].reshape(shape)


def flattened(states: Array) -> Array:
    """As [variable, replica]."""
    return states.transpose(1, 0, 2).reshape(states.shape[1], len(states) * states.shape[2])
