"""Q15 fixed-point SIMD: sixteen int16 lanes, each a fraction of ONE, which fill one AVX2 register.

Wrapping addition, comparisons and `where` come from `simd`, as do `widen` and `narrow`.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic

from tickcam.render.kernels.simd import (
    SimdType,
    emit_address,
    emit_broadcast,
    emit_call,
    emit_operands,
    emit_shuffle,
)

ONE = 1 << 15

_Q15 = SimdType(types.int16, 16)
_WIDE = SimdType(types.int32, 16)
_PAIRS = SimdType(types.int32, 8)


def _binary(emit_operation: Callable[..., Any]) -> Any:
    @intrinsic
    def operation(typing: Any, x: Any, y: Any) -> Any:
        def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
            return emit_operation(context, builder, emit_operands(context, builder, called, args, _Q15))

        return _Q15(x, y), emit

    return operation


def _llvm_binary(name: str) -> Any:
    return _binary(lambda _, builder, values: emit_call(builder, name, _Q15.llvm, values))


def _emit_multiply(context: Any, builder: Any, values: list[Any]) -> Any:
    """Both branches give the same bits, but LLVM does not find PMULHRSW by itself."""
    if "+avx2" in context.codegen().magic_tuple()[2].split(","):
        return emit_call(builder, "llvm.x86.avx2.pmul.hr.sw", _Q15.llvm, values)
    product = builder.mul(*(builder.sext(value, _WIDE.llvm) for value in values))
    rounded = builder.ashr(builder.add(product, _WIDE.llvm([ONE // 2] * 16)), _WIDE.llvm([15] * 16))
    return builder.trunc(rounded, _Q15.llvm)


# Rounds to nearest. The square of -ONE wraps to -ONE, which `subtract_saturated` reads as ONE.
multiply = _binary(_emit_multiply)
add_saturated = _llvm_binary("llvm.sadd.sat.v16i16")  # Signed: stops at either end of int16.
subtract_saturated = _llvm_binary("llvm.usub.sat.v16i16")  # Unsigned: stops at 0.


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Reinterpret the 32 bytes from an element on as a Q15 vector, whatever the array's dtype."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        return builder.load(emit_address(context, builder, called, args, _Q15.llvm), align=2)

    return _Q15(array, index), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """The reverse of `load`. A scalar is broadcast."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        value = emit_broadcast(context, builder, args[2], called.args[2], _Q15)
        builder.store(value, emit_address(context, builder, called, args, _Q15.llvm), align=2)

    return types.void(array, index, vector), emit


@intrinsic
def duplicate_high(typing: Any, vector: Any) -> Any:
    """Copy the high half of each of eight int32 over its low half, ready for `broadcast_pair`."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        halves = builder.bitcast(args[0], _Q15.llvm)
        return builder.bitcast(emit_shuffle(builder, [n | 1 for n in range(16)], halves), _PAIRS.llvm)

    return _PAIRS(vector), emit


@intrinsic
def broadcast_pair(typing: Any, pair: Any) -> Any:
    """Fill a vector from an int32 that holds one int16 twice. A 32-bit broadcast load needs no shuffle."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        return builder.bitcast(emit_broadcast(context, builder, args[0], pair, _PAIRS), _Q15.llvm)

    return _Q15(pair), emit
