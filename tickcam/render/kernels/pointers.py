"""Memory for kernels: aligned arrays, raw pointers, and arrays without reference counts.

With raw addresses, one kernel call reaches any number of assets where they lie, and its inner loops neither
count references nor wrap negative indices. Whoever passes an address must keep its array alive.
"""

import math
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.simd import LANES, Vector

# For annotations: these values exist only inside kernels.
Pointer = Any
Record = Any  # One element of a structured array.

_CACHE_LINE_BYTES = 64


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return zeros that start on a cache line. Pages that are never touched take no physical memory."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)


def read_only(array: np.ndarray, dtype: type) -> np.ndarray:
    """Return a contiguous, aligned, read-only view, copying only where it must.

    Numba compiles a kernel anew for each layout of its arguments, so this keeps it to one signature.
    """
    view: np.ndarray = np.require(array, dtype, ["C", "A"]).view()
    view.flags.writeable = False
    return view


def writable(array: np.ndarray, dtype: type) -> np.ndarray:
    """Return an array that is contiguous, aligned and writable, copying only where it must."""
    return array if array.flags.carray and array.dtype == dtype else np.array(array, dtype, order="C")


def _emit_borrow(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        model = context.data_model_manager[kind]
        no_owner = cgutils.get_null_value(model.get(builder, value, "meminfo").type)
        return model.set(builder, value, no_owner, "meminfo")
    if isinstance(kind, types.BaseTuple):
        for index, part in enumerate(kind):
            field = _emit_borrow(context, builder, part, builder.extract_value(value, index))
            value = builder.insert_value(value, field, index)
    return value


@intrinsic
def borrow(typing: Any, arguments: Any) -> Any:
    """Return an array, or a tuple that holds arrays, with reference counting switched off.

    Otherwise each array passed to a helper costs two atomic operations, on a count that all threads share.
    """

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        return _emit_borrow(context, builder, arguments, args[0])

    return arguments(arguments), emit


def _array_at(element: Any) -> Any:
    """Make an intrinsic that views an address as a flat array, with no length and no reference count."""
    kind = types.Array(element, 1, "C")

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        model = context.data_model_manager[kind]
        data = builder.inttoptr(args[0], context.get_data_type(element).as_pointer())
        return model.set(builder, cgutils.get_null_value(model.get_value_type()), data, "data")

    @intrinsic
    def array_at(typing: Any, address: Any) -> Any:
        return kind(types.int64), emit

    return array_at


floats_at = _array_at(types.float32)
ints_at = _array_at(types.int32)
int16s_at = _array_at(types.int16)
bytes_at = _array_at(types.uint8)


@intrinsic
def int_pointer(typing: Any, address: Any) -> Any:
    """Return an address as a pointer to int32. Unlike an array's, its indices are never wrapped."""
    kind = types.CPointer(types.int32)

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(kind))

    return kind(address), emit


@intrinsic(prefer_literal=True)
def stack_alloc(typing: Any, kind: Any, count: Any) -> Any:
    """Return a pointer to `count` (a constant) numbers on the stack. Call it in the kernel itself."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(kind.dtype), count.literal_value)

    return types.CPointer(kind.dtype)(kind, count), emit


@inline
def load_ints(words: Pointer, index: int) -> Vector:
    """Load `LANES` int32 through an `int_pointer`."""
    return simd.load(numba.carray(words, 1), index, LANES)


@inline
def load_floats(words: Pointer, index: int) -> Vector:
    """Load `LANES` words through an `int_pointer`, and reinterpret them as float32."""
    return simd.as_float(load_ints(words, index))
