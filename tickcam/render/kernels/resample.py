"""SIMD operations for resampling images: a fixed-point 4 x 4 filter of RGB8 pixels, and a gather of runs.

Filtered colours are 32 lanes of int16: red, green, blue and 0 for each of eight pixels, with FRACTION_BITS.
The filter is integer arithmetic, so it gives the same bits with AVX2 and without. Nothing checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tickcam.render.kernels.simd import LANES, SimdType, emit_call, emit_shuffle

FRACTION_BITS = 5
# What the weights of 1 are along each axis. Those across are int8, which leaves room for rounding.
ACROSS_ONE = 120
DOWN_ONE = (1 << (16 + FRACTION_BITS)) / ACROSS_ONE

_I8 = ir.IntType(8)
_I16 = ir.IntType(16)
_I32 = ir.IntType(32)
_I64 = ir.IntType(64)
_COLORS = SimdType(types.int16, 4 * LANES)
_HALF = LANES // 2  # AVX2 shuffles within halves of a register, so pixel n shares one with pixel n + _HALF.


def _vector(element: Any, count: int) -> Any:
    return ir.VectorType(element, count)


def _emit_load_pair(builder: Any, addresses: list[Any], kind: Any) -> Any:
    """Load a vector from each of two addresses, and concatenate them."""
    halves = [builder.load(builder.bitcast(address, kind.as_pointer()), align=1) for address in addresses]
    return emit_shuffle(builder, range(2 * kind.count), *halves)


def _emit_multiply_add(context: Any, builder: Any, values: Any, weights: Any) -> Any:
    """Multiply, and add neighbouring products, at twice the width: PMADDUBSW for bytes, or else PMADDWD."""
    is_bytes = values.type.element == _I8
    count = values.type.count
    wide = _I16 if is_bytes else _I32
    if "+avx2" in context.codegen().magic_tuple()[2].split(","):
        name = "llvm.x86.avx2.pmadd.ub.sw" if is_bytes else "llvm.x86.avx2.pmadd.wd"
        return emit_call(builder, name, _vector(wide, count // 2), [values, weights])
    extend = builder.zext if is_bytes else builder.sext
    products = builder.mul(extend(values, _vector(wide, count)), builder.sext(weights, _vector(wide, count)))
    return builder.add(*(emit_shuffle(builder, range(first, count, 2), products) for first in (0, 1)))


def _emit_repeat(builder: Any, vector: Any, first: int) -> Any:
    """Fill each half of a vector with its own lane number `first`."""
    half = vector.type.count // 2
    return emit_shuffle(builder, [first] * half + [half + first] * half, vector)


def _emit_filter_row(context: Any, builder: Any, addresses: list[Any], across: Any, down: Any) -> Any:
    """Return the weighted sums of four pixels at each of two addresses: red, green, blue and 0, as int32."""
    interleaved = _emit_load_pair(builder, addresses, _vector(_I8, 16))
    planar = [3 * pixel + channel for channel in range(3) for pixel in range(4)]
    zeros = [32] * 4
    picks = planar + zeros + [16 + byte for byte in planar] + zeros
    channels = emit_shuffle(builder, picks, interleaved, interleaved.type(None))
    return _emit_multiply_add(context, builder, _emit_multiply_add(context, builder, channels, across), down)


@intrinsic
def filter_rgb(typing: Any, address: Any, row_bytes: Any, offsets: Any, across: Any, down: Any) -> Any:
    """Return the colours of eight samples, each filtered from 4 x 4 pixels. It reads 16 bytes of each row.

    Args:
        typing: Numba's context.
        address: That of the image.
        row_bytes: The length of its rows.
        offsets: The first byte of each sample's pixels.
        across: Each sample's weights of the four columns, as int8 packed in one lane.
        down: Two vectors, with each sample's weights of the first and the last two rows as packed int16.
    """

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        image = builder.inttoptr(args[0], _I8.as_pointer())
        rows = [builder.gep(image, [builder.mul(args[1], _I64(row))]) for row in range(4)]
        row_pairs = [builder.bitcast(builder.extract_value(args[4], n), _vector(_I16, 16)) for n in (0, 1)]
        pairs = []
        for pixel in range(_HALF):
            lanes = (pixel, pixel + _HALF)
            firsts = [builder.zext(builder.extract_element(args[2], _I32(lane)), _I64) for lane in lanes]
            weights = builder.bitcast(_emit_repeat(builder, args[3], pixel), _vector(_I8, 32))
            total = _vector(_I32, LANES)(None)
            for number, row in enumerate(rows):
                addresses = [builder.gep(row, [first]) for first in firsts]
                row_weights = _emit_repeat(builder, row_pairs[number // 2], 2 * pixel + number % 2)
                total = builder.add(
                    total, _emit_filter_row(context, builder, addresses, weights, row_weights)
                )
            pairs.append(builder.ashr(total, total.type([16] * LANES)))
        # Pixels 0, 4, 1, 5 and then 2, 6, 3, 7.
        halves = [emit_shuffle(builder, range(2 * LANES), *pairs[first : first + 2]) for first in (0, 2)]
        order = [
            LANES * (pixel % _HALF) + 4 * (pixel // _HALF) + n for pixel in range(LANES) for n in range(4)
        ]
        return builder.trunc(emit_shuffle(builder, order, *halves), _COLORS.llvm)

    return _COLORS(types.int64, types.int64, offsets, across, down), emit


@intrinsic
def store_filtered(typing: Any, address: Any, colors: Any) -> Any:
    """Round and clamp filtered colours, and store them as eight RGB8 pixels."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        def constant(value: int) -> Any:
            return _COLORS.llvm([value] * _COLORS.count)

        rounded = builder.add(args[1], constant(1 << (FRACTION_BITS - 1)))
        levels = builder.ashr(rounded, constant(FRACTION_BITS))
        levels = emit_call(builder, "llvm.smax.v32i16", _COLORS.llvm, [levels, constant(0)])
        levels = emit_call(builder, "llvm.smin.v32i16", _COLORS.llvm, [levels, constant(255)])
        padded = builder.trunc(levels, _vector(_I8, _COLORS.count))
        rgb = emit_shuffle(builder, [byte for byte in range(_COLORS.count) if byte % 4 < 3], padded)
        builder.store(rgb, builder.inttoptr(args[0], rgb.type.as_pointer()), align=1)

    return types.void(types.int64, _COLORS), emit


@intrinsic
def gather_runs(typing: Any, address: Any, indices: Any) -> Any:
    """Return the float32 at eight indices from an address, and the three after each, as four vectors."""
    kind = types.UniTuple(SimdType(types.float32, LANES), 4)

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        floats = builder.inttoptr(args[0], ir.FloatType().as_pointer())
        firsts = [builder.zext(builder.extract_element(args[1], _I32(n)), _I64) for n in range(LANES)]
        addresses = [builder.gep(floats, [first]) for first in firsts]
        runs = [
            _emit_load_pair(builder, addresses[n::_HALF], _vector(ir.FloatType(), 4)) for n in range(_HALF)
        ]
        # Transpose 4 x 4 within each half.
        columns = []
        for interleave in ((0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)):
            mixed = [emit_shuffle(builder, interleave, *runs[first : first + 2]) for first in (0, 2)]
            columns.append(emit_shuffle(builder, (0, 1, 8, 9, 4, 5, 12, 13), *mixed))
            columns.append(emit_shuffle(builder, (2, 3, 10, 11, 6, 7, 14, 15), *mixed))
        return context.make_tuple(builder, kind, columns)

    return kind(types.int64, indices), emit
