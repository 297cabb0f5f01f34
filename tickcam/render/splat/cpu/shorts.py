"""Vectors of sixteen int16, as fractions of ONE. A block of pixels then fits one AVX2 register."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tickcam.render.simd import Lanes, address_of, repeated, shuffled

ONE = 1 << 15

_SHORTS, _INTS = Lanes(types.int16, 16), Lanes(types.int32, 16)
_PAIRS = Lanes(types.int32, 8)


def _call(builder: Any, name: str, values: list[Any]) -> Any:
    kind = ir.FunctionType(_SHORTS.llvm, [_SHORTS.llvm] * 2)
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _binary(emit: Any) -> Any:
    @intrinsic
    def operation(typing: Any, x: Any, y: Any) -> Any:
        def widened(context: Any, builder: Any, called: Any, args: Any) -> Any:
            pairs = zip(args, called.args, strict=True)
            return emit(context, builder, [repeated(context, builder, *pair, _SHORTS) for pair in pairs])

        return _SHORTS(x, y), widened

    return operation


def _times(context: Any, builder: Any, values: list[Any]) -> Any:
    """Both ways give the same bits, but LLVM does not find the instruction by itself."""
    if "+avx2" in context.codegen().magic_tuple()[2].split(","):
        return _call(builder, "llvm.x86.avx2.pmul.hr.sw", values)
    product = builder.mul(*(builder.sext(value, _INTS.llvm) for value in values))
    rounded = builder.ashr(builder.add(product, _INTS.llvm([ONE // 2] * 16)), _INTS.llvm([15] * 16))
    return builder.trunc(rounded, _SHORTS.llvm)


times = _binary(_times)  # Rounded. The square of -ONE is -ONE, which `less` takes as ONE.
plus = _binary(
    lambda _, builder, values: _call(builder, "llvm.sadd.sat.v16i16", values)
)  # Stops at either end.
less = _binary(lambda _, builder, values: _call(builder, "llvm.usub.sat.v16i16", values))  # Stops at 0.


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Read the 32 bytes from an element on, whatever the array's type."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        return builder.load(address_of(context, builder, called.args, args, _SHORTS), align=2)

    return _SHORTS(array, index), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        value = repeated(context, builder, args[2], called.args[2], _SHORTS)
        builder.store(value, address_of(context, builder, called.args, args, _SHORTS), align=2)

    return types.void(array, index, vector), emit


@intrinsic
def twin(typing: Any, vector: Any) -> Any:
    """Copy the high half of each of eight int32 over its low half, ready for `repeat`."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        halves = builder.bitcast(args[0], _SHORTS.llvm)
        return builder.bitcast(shuffled(builder, [n | 1 for n in range(16)], halves), _PAIRS.llvm)

    return _PAIRS(vector), emit


@intrinsic
def repeat(typing: Any, twins: Any) -> Any:
    """Fill a vector from an int32 that holds one value twice. From memory, that takes no shuffle."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        return builder.bitcast(repeated(context, builder, args[0], twins, _PAIRS), _SHORTS.llvm)

    return _SHORTS(twins), emit


@intrinsic
def widen(typing: Any, vector: Any) -> Any:
    return _INTS(vector), lambda _, builder, __, args: builder.sext(args[0], _INTS.llvm)


@intrinsic
def narrow(typing: Any, vector: Any) -> Any:
    """Keep the low half of each of sixteen int32."""
    return _SHORTS(vector), lambda _, builder, __, args: builder.trunc(args[0], _SHORTS.llvm)
