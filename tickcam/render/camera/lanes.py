"""Intrinsics of the warp kernel: bare memory, and colours as vectors."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tickcam.render.simd import Lanes, shuffled

_BYTES, _WORDS = ir.VectorType(ir.IntType(8), 16), ir.VectorType(ir.IntType(32), 16)
_COLOURS, _COLOUR = Lanes(types.float32, 16), Lanes(types.float32, 4)


@intrinsic
def load_bytes(typing: Any, address: Any) -> Any:
    """Return 16 bytes as floats: four RGB pixels, and four bytes more."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        loaded = builder.load(builder.inttoptr(args[0], _BYTES.as_pointer()), align=1)
        return builder.sitofp(builder.zext(loaded, _WORDS), _COLOURS.llvm)

    return _COLOURS(types.int64), emit


@intrinsic
def split_pixels(typing: Any, loaded: Any) -> Any:
    """Return the four pixels of `load_bytes` as vectors of four lanes, of which the last means nothing."""
    kind = types.UniTuple(_COLOUR, 4)

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        pixels = [shuffled(builder, range(first, first + 4), args[0]) for first in (0, 3, 6, 9)]
        return context.make_tuple(builder, kind, pixels)

    return kind(_COLOURS), emit


@intrinsic
def store_pixels(typing: Any, address: Any, levels: Any) -> Any:
    """Store four pixels of four int32 lanes each as 12 bytes."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        packed = shuffled(builder, [n for n in range(16) if n % 4 < 3], builder.trunc(args[1], _BYTES))
        builder.store(packed, builder.inttoptr(args[0], packed.type.as_pointer()), align=1)

    return types.void(types.int64, levels), emit
