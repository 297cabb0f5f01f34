"""The vector and pointer operations that only the splat kernels need. Like `simd`, they check no bounds."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tickcam.render import simd
from tickcam.render.jit import inline
from tickcam.render.simd import Lanes, Vector, shuffled

LANES = 8  # Gaussians that are worked on at once.

_FLOATS = Lanes(types.float32, LANES)
_SQUARE = types.UniTuple(_FLOATS, LANES)
_I32, _I64 = ir.IntType(32), ir.IntType(64)
# Three rounds of shuffles transpose a square. Each has the distance between the rows that it pairs, and the
# lanes that it takes from a pair for the first row and for the second. Each shuffle is one AVX instruction.
_TRANSPOSE_ROUNDS = (
    (1, (0, 8, 2, 10, 4, 12, 6, 14), (1, 9, 3, 11, 5, 13, 7, 15)),
    (2, (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)


def _transpose(builder: Any, square: Sequence[Any]) -> list[Any]:
    rows = list(square)
    for step, *picks in _TRANSPOSE_ROUNDS:
        for n in (n for n in range(LANES) if not n & step):
            rows[n], rows[n + step] = (shuffled(builder, pick, rows[n], rows[n + step]) for pick in picks)
    return rows


def _row_addresses(context: Any, builder: Any, kind: Any, table: Any, rows: Any) -> list[Any]:
    data = builder.bitcast(context.make_array(kind)(context, builder, table).data, _FLOATS.llvm.as_pointer())
    numbers = [builder.zext(builder.extract_element(rows, _I32(n)), _I64) for n in range(LANES)]
    return [builder.gep(data, [number]) for number in numbers]


@intrinsic
def load_rows(typing: Any, table: Any, rows: Any) -> Any:
    """Read eight rows of a float32 table that is eight wide, and return their eight columns."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        square = [builder.load(at, align=4) for at in _row_addresses(context, builder, table, *args)]
        return context.make_tuple(builder, _SQUARE, _transpose(builder, square))

    return _SQUARE(table, rows), emit


@intrinsic
def store_rows(typing: Any, table: Any, rows: Any, columns: Any) -> Any:
    """The reverse of `load_rows`. Where lanes name the same row, the last one wins."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        square = _transpose(builder, cgutils.unpack_tuple(builder, args[2]))
        for row, at in zip(square, _row_addresses(context, builder, table, *args[:2]), strict=True):
            builder.store(row, at, align=4)

    return types.void(table, rows, _SQUARE), emit


@intrinsic
def load_shorts(typing: Any, array: Any, index: Any) -> Any:
    """Return eight elements of an int16 array as floats."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        first = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        at = builder.bitcast(first, ir.VectorType(ir.IntType(16), LANES).as_pointer())
        return builder.sitofp(builder.load(at, align=2), _FLOATS.llvm)

    return _FLOATS(array, types.intp), emit


@intrinsic
def halves(typing: Any, vector: Any) -> Any:
    kind = types.UniTuple(Lanes(vector.element, LANES), 2)

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        parts = [shuffled(builder, range(first, first + LANES), *args) for first in (0, LANES)]
        return context.make_tuple(builder, kind, parts)

    return kind(vector), emit


@intrinsic
def joined(typing: Any, first: Any, second: Any) -> Any:
    """The reverse of `halves`."""
    kind = Lanes(first.element, 2 * LANES)
    return kind(first, second), lambda _, builder, __, args: shuffled(builder, range(2 * LANES), *args)


@intrinsic
def least(typing: Any, vector: Any) -> Any:
    """Return the least lane of floats that are not NaN."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        kind, name = (
            ir.FunctionType(ir.FloatType(), [vector.llvm]),
            f"llvm.vector.reduce.fmin.v{vector.count}f32",
        )
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, name), args, fastmath=("nnan",)
        )

    return types.float32(vector), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring an element into the cache."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        element = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [element.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [element, _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.intp), emit


@inline
def clamp(x: Vector, low: Vector, high: Vector) -> Vector:
    """NaN gives `low`."""
    return simd.minimum(simd.maximum(x, low), high)


@inline
def log(x: Vector) -> Vector:
    """Return the natural logarithm of positive numbers, within 2e-6."""
    exponent = (simd.as_int(x) - 0x3F3504F3) >> 23  # The bits of sqrt(1/2), which centre the mantissa on 1.
    mantissa = simd.as_float(simd.as_int(x) - (exponent << 23))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    return simd.to_float(exponent) * 0.69314718 + s * (2.0 + s * s * (2 / 3 + s * s * (2 / 5)))
