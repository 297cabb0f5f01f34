"""SIMD loads and stores of images, whose RGB8 pixels take three bytes and so fit no lane.

A *packed* color has red, green and blue in the three low bytes of an int32 lane; its top byte is undefined.
Like the rest of the toolkit, these check no bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tickcam.render.kernels.simd import LANES, SimdType, emit_address, emit_shuffle

_I8 = ir.IntType(8)
_I32 = ir.IntType(32)


def _emit_load_packed(builder: Any, address: Any, count: int) -> Any:
    rgb = builder.load(builder.bitcast(address, ir.VectorType(_I8, 3 * count).as_pointer()), align=1)
    padded = emit_shuffle(builder, [3 * (byte // 4) + min(byte % 4, 2) for byte in range(4 * count)], rgb)
    return builder.bitcast(padded, ir.VectorType(_I32, count))


def _emit_store_packed(builder: Any, address: Any, colors: Any, count: int) -> None:
    padded = builder.bitcast(colors, ir.VectorType(_I8, 4 * count))
    rgb = emit_shuffle(builder, [byte for byte in range(4 * count) if byte % 4 < 3], padded)
    builder.store(rgb, builder.bitcast(address, rgb.type.as_pointer()), align=1)


@intrinsic
def load_rgb(typing: Any, array: Any, index: Any) -> Any:
    """Return eight packed colors from an array of bytes."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        return _emit_load_packed(builder, emit_address(context, builder, called, args, _I8), LANES)

    return SimdType(types.int32, LANES)(array, types.intp), emit


@intrinsic
def store_rgb(typing: Any, array: Any, index: Any, colors: Any) -> Any:
    """Store a vector of packed colors in an array of bytes."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        _emit_store_packed(builder, emit_address(context, builder, called, args, _I8), args[2], colors.count)

    return types.void(array, types.intp, colors), emit


def _block_type(image: Any) -> SimdType:
    return SimdType(types.float32 if image.dtype == types.float32 else types.int32, 16)


def _emit_block_rows(context: Any, builder: Any, image: Any, args: Any) -> list[Any]:
    """Return the address of each of a block's four rows, for a call that begins (image, x, y)."""
    array = context.make_array(image)(context, builder, args[0])
    x, y = args[1:3]
    width = builder.extract_value(array.shape, 1)
    channels = x.type(3 if image.ndim == 3 else 1)
    firsts = [builder.add(builder.mul(builder.add(y, y.type(n)), width), x) for n in range(4)]
    return [builder.gep(array.data, [builder.mul(first, channels)]) for first in firsts]


@intrinsic
def load_block(typing: Any, image: Any, x: Any, y: Any) -> Any:
    """Return the 4 x 4 pixels from (x, y) on, of a float32, int32 or RGB8 image. Colors come packed."""
    kind = _block_type(image)

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        addresses = _emit_block_rows(context, builder, image, args)
        if image.ndim == 3:
            rows = [_emit_load_packed(builder, address, 4) for address in addresses]
        else:
            row_pointer = SimdType(kind.element, 4).llvm.as_pointer()
            rows = [builder.load(builder.bitcast(address, row_pointer), align=1) for address in addresses]
        upper = emit_shuffle(builder, range(8), *rows[:2])
        lower = emit_shuffle(builder, range(8), *rows[2:])
        return emit_shuffle(builder, range(16), upper, lower)

    return kind(image, types.intp, types.intp), emit


@intrinsic
def store_block(typing: Any, image: Any, x: Any, y: Any, block: Any) -> Any:
    """The reverse of `load_block`."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        for n, address in enumerate(_emit_block_rows(context, builder, image, args)):
            row = emit_shuffle(builder, range(4 * n, 4 * n + 4), args[3])
            if image.ndim == 3:
                _emit_store_packed(builder, address, row, 4)
            else:
                builder.store(row, builder.bitcast(address, row.type.as_pointer()), align=1)

    return types.void(image, types.intp, types.intp, _block_type(image)), emit


@intrinsic(prefer_literal=True)
def load_levels(typing: Any, address: Any, count: Any) -> Any:
    """Return `count` (a constant) bytes at an address as floats, whatever their channels."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = SimdType(types.float32, count.literal_value)

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        loaded = builder.load(builder.inttoptr(args[0], ir.VectorType(_I8, kind.count).as_pointer()), align=1)
        return builder.sitofp(builder.zext(loaded, ir.VectorType(_I32, kind.count)), kind.llvm)

    return kind(types.int64, count), emit


@intrinsic
def store_levels(typing: Any, address: Any, levels: Any) -> Any:
    """Store a vector of int32 from 0 to 255 as bytes."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        packed = builder.trunc(args[1], ir.VectorType(_I8, levels.count))
        builder.store(packed, builder.inttoptr(args[0], packed.type.as_pointer()), align=1)

    return types.void(types.int64, levels), emit


@intrinsic
def load_block_doubled(typing: Any, image: Any, x: Any, y: Any) -> Any:
    """Like `load_block`, but return the 2 x 2 pixels from (x, y) on, each in 2 x 2 lanes."""
    kind = _block_type(image)

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        addresses = _emit_block_rows(context, builder, image, args)[:2]
        if image.ndim == 3:
            rows = [_emit_load_packed(builder, address, 2) for address in addresses]
        else:
            row_pointer = SimdType(kind.element, 2).llvm.as_pointer()
            rows = [builder.load(builder.bitcast(address, row_pointer), align=1) for address in addresses]
        return emit_shuffle(builder, [lane // 8 * 2 + lane % 4 // 2 for lane in range(16)], *rows)

    return kind(image, types.intp, types.intp), emit


@intrinsic
def store_block_halved(typing: Any, image: Any, x: Any, y: Any, block: Any) -> Any:
    """The reverse of `load_block_doubled`. Each pixel takes the first of its four lanes."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        for n, address in enumerate(_emit_block_rows(context, builder, image, args)[:2]):
            row = emit_shuffle(builder, (8 * n, 8 * n + 2), args[3])
            if image.ndim == 3:
                _emit_store_packed(builder, address, row, 2)
            else:
                builder.store(row, builder.bitcast(address, row.type.as_pointer()), align=1)

    return types.void(image, types.intp, types.intp, _block_type(image)), emit
