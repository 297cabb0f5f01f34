"""Bare pointers and bits for kernels.

With them one kernel reaches the trees of any number of assets where they lie, and its inner loops count no
references and wrap no indices. Whoever hands over an address keeps the array alive.
"""

import math
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tickcam.render import simd
from tickcam.render.jit import inline

Pointer = Any  # For annotations: these values exist only inside kernels.
Record = Any  # One element of a structured array.

LANES = 8  # The children of a node, and the items of a leaf.
_CACHE_LINE_BYTES = 64


def aligned_words(*shape: int) -> np.ndarray:
    """Return an unfilled int32 array in which no row of `LANES` straddles two cache lines."""
    count = math.prod(shape)
    spare = np.empty(count + _CACHE_LINE_BYTES // 4, np.int32)
    start = -spare.ctypes.data % _CACHE_LINE_BYTES // 4
    return spare[start : start + count].reshape(shape)


def read_only(array: np.ndarray, dtype: type) -> np.ndarray:
    """Give any array the one layout that kernels are compiled for, copying only where it must."""
    view: np.ndarray = np.require(array, dtype, ["C", "A"]).view()
    view.flags.writeable = False
    return view


@intrinsic
def count_bits(typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def words_at(typing: Any, address: Any) -> Any:
    """Return a pointer to the int32 at an address."""
    pointer = types.CPointer(types.int32)
    return pointer(address), lambda c, builder, _, args: builder.inttoptr(args[0], c.get_value_type(pointer))


@intrinsic(prefer_literal=True)
def scratch(typing: Any, kind: Any, count: Any) -> Any:
    """Return a pointer to `count` (a constant) numbers on the stack. Call it in the kernel itself."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(kind.dtype), count.literal_value)

    return types.CPointer(kind.dtype)(kind, count), emit


@intrinsic
def bits_of(typing: Any, value: Any) -> Any:
    """Return the bits of a float32, which sort as it does unless it is negative."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.sext(builder.bitcast(args[0], cgutils.int32_t), context.get_value_type(types.int64))

    return types.int64(types.float32), emit


@inline
def int_row(words: Pointer, index: int) -> simd.Vector:
    return simd.load(numba.carray(words, 1), index, LANES)


@inline
def float_row(words: Pointer, index: int) -> simd.Vector:
    return simd.as_float(int_row(words, index))
