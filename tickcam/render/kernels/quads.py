"""SIMD across the 2 x 2 quads of a block of 4 x 4 samples, whose sixteen lanes are in row-major order."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from tickcam.render.kernels.simd import SimdType, emit_shuffle

_NARROW = SimdType(types.int16, 16)
_WIDE = SimdType(types.int32, 16)


def _emit_average(builder: Any, first: Any, second: Any) -> Any:
    """Average unsigned lanes, rounding up. LLVM finds PAVGW or URHADD in this."""
    ones = _WIDE.llvm([1] * 16)
    total = builder.add(builder.zext(first, _WIDE.llvm), builder.zext(second, _WIDE.llvm))
    return builder.trunc(builder.lshr(builder.add(total, ones), ones), _NARROW.llvm)


def _emit_float_average(builder: Any, first: Any, second: Any) -> Any:
    return builder.fmul(builder.fadd(first, second), first.type([0.5] * 16))


@intrinsic
def quad_means(typing: Any, block: Any) -> Any:
    """Give each lane the mean of its quad, of float32, or of int16 that have one sign."""
    average = _emit_average if block == _NARROW else _emit_float_average

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        means = args[0]
        for step in (1, 4):
            neighbors = emit_shuffle(builder, [lane ^ step for lane in range(16)], means)
            means = average(builder, means, neighbors)
        return means

    return block(block), emit
