"""Instructions that the rasterizer needs beyond those of `simd`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tickcam.render.simd import Lanes, shuffled

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


@intrinsic
def unfused_difference(typing: Any, a: Any, b: Any) -> Any:
    """Return a - b, never fused with a product, so that swapping a and b changes only the sign."""
    # Numba gives its own flags, which allow fusing, to an instruction that has none.
    return a(a, b), lambda _, builder, __, args: builder.fsub(*args, flags=("nsz",))


@intrinsic
def separate_loads_from_stores(typing: Any) -> Any:
    """Emit no code, but keep LLVM from joining load, choice and store in a masked store: Zen's is slow."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        builder.fence("seq_cst", "singlethread")

    return types.void(), emit


@intrinsic
def gather_pairs(typing: Any, array: Any, indices: Any) -> Any:
    """Return the int32 elements at a vector of indices and those after them, with one load per pair."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        pairs = ir.VectorType(_I64, indices.count)(None)
        for lane in map(_I32, range(indices.count)):
            address = builder.gep(data, [builder.zext(builder.extract_element(args[1], lane), _I64)])
            pair = builder.load(builder.bitcast(address, _I64.as_pointer()), align=4)
            pairs = builder.insert_element(pairs, pair, lane)
        both = builder.bitcast(pairs, ir.VectorType(_I32, 2 * indices.count))
        halves = [shuffled(builder, range(first, 2 * indices.count, 2), both) for first in (0, 1)]
        return context.make_tuple(builder, called.return_type, halves)

    return types.UniTuple(indices, 2)(array, indices), emit


@intrinsic
def store_rgb(typing: Any, array: Any, index: Any, colors: Any) -> Any:
    """Store the three low bytes of each lane in an array of bytes."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        rgba = builder.bitcast(args[2], ir.VectorType(_I8, 4 * colors.count))
        rgb = shuffled(builder, [byte for byte in range(4 * colors.count) if byte % 4 < 3], rgba)
        builder.store(rgb, builder.bitcast(builder.gep(data, [args[1]]), rgb.type.as_pointer()), align=1)

    return types.void(array, types.intp, colors), emit


@intrinsic
def load_rgb(typing: Any, array: Any, index: Any) -> Any:
    """Return eight colours from an array of bytes, one in the three low bytes of each lane."""
    colors = Lanes(types.int32, 8)

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), ir.VectorType(_I8, 24).as_pointer())
        bytes_in_lanes = [3 * (byte // 4) + min(byte % 4, 2) for byte in range(32)]
        return builder.bitcast(shuffled(builder, bytes_in_lanes, builder.load(address, align=1)), colors.llvm)

    return colors(array, types.intp), emit
