"""Explicit SIMD for kernels: vectors of float32, int32, int16 or booleans, with Python's operators.

LLVM lowers a vector to whatever the host has: AVX-512, AVX2 or NEON. A scalar beside a vector is converted to
the vector's element type and broadcast. Loads and stores index an array as if flat, and check no bounds.

Most functions here are Numba intrinsics: the outer function gets the arguments' types and returns the
signature, with an `emit` function that writes the LLVM instructions.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

from tickcam.render.kernels.jit import inline

Vector = Any  # For annotations: these values exist only inside kernels.

LANES = 8  # The usual width: float32 values in one AVX2 register, or in two of NEON's.

_INTEGERS = (types.int32, types.int16)
_ELEMENTS = {types.float32: ir.FloatType(), types.boolean: ir.IntType(1)} | {
    kind: ir.IntType(kind.bitwidth) for kind in _INTEGERS
}
_I32 = ir.IntType(32)
_I64 = ir.IntType(64)
_FASTMATH_FLAGS = ("contract", "nsz")


# The vector type, and helpers for writing intrinsics.


class SimdType(types.Type):
    """Numba's type for a vector of `count` lanes."""

    def __init__(self, element: Any, count: int) -> None:
        self.element = element
        self.count = count
        super().__init__(f"Simd({element}, {count})")

    @property
    def llvm(self) -> Any:
        return ir.VectorType(_ELEMENTS[self.element], self.count)


@register_model(SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: SimdType) -> None:
        super().__init__(manager, kind, kind.llvm)


def emit_shuffle(builder: Any, lanes: Iterable[int], vector: Any, second: Any = None) -> Any:
    """Pick lanes of a vector. Those of a second vector are numbered after the first's."""
    picks = list(lanes)
    return builder.shuffle_vector(vector, second or vector, ir.VectorType(_I32, len(picks))(picks))


def emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any, kind: SimdType) -> Any:
    """Copy a scalar to every lane. A vector is returned as it is."""
    if isinstance(value_type, SimdType):
        return value
    scalar = context.cast(builder, value, value_type, kind.element)
    first = builder.insert_element(ir.Constant(kind.llvm, None), scalar, _I32(0))
    return emit_shuffle(builder, [0] * kind.count, first)


def emit_operands(context: Any, builder: Any, called: Any, args: Any, kind: SimdType) -> list[Any]:
    """Return all of a call's arguments as vectors."""
    return [emit_broadcast(context, builder, *pair, kind) for pair in zip(args, called.args, strict=True)]


def emit_address(context: Any, builder: Any, called: Any, args: Any, pointee: Any) -> Any:
    """Return `&array[index]` as a pointer to an LLVM type, for a call that begins (array, index)."""
    data = context.make_array(called.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], called.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def emit_call(builder: Any, name: str, result: Any, values: Sequence[Any], **options: Any) -> Any:
    """Call one of LLVM's own intrinsics, whose result has the LLVM type `result`."""
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, **options)


def _common_type(*kinds: Any) -> SimdType | None:
    """Return the one vector type among operands that are otherwise scalars."""
    vectors = {kind for kind in kinds if not isinstance(kind, types.Number | types.Boolean)}
    if len(vectors) != 1:
        return None
    (kind,) = vectors
    return kind if isinstance(kind, SimdType) else None


# Operators and lane-wise built-ins.


def _define(function: Any, arity: int, emitters: dict[Any, Callable[..., Any]], mask: bool = False) -> None:
    """Overload an operator or built-in for vectors. `emitters` has its instructions for each element type."""

    class Typing(AbstractTemplate):
        def generic(self, args: Any, kwargs: Any) -> Any:
            kind = _common_type(*args)
            if len(args) == arity and kind and kind.element in emitters:
                return signature(SimdType(types.boolean, kind.count) if mask else kind, *args)

    def lower(context: Any, builder: Any, called: Any, args: Any) -> Any:
        kind = _common_type(*called.args)
        assert kind
        return emitters[kind.element](builder, *emit_operands(context, builder, called, args, kind))

    infer_global(function)(Typing)
    mixed = [pair for s in (types.Number, types.Boolean) for pair in ((SimdType, s), (s, SimdType))]
    for kinds in [(SimdType,)] if arity == 1 else [(SimdType, SimdType), *mixed]:
        lower_builtin(function, *kinds)(lower)


def _instruction(name: str, **options: Any) -> Callable[..., Any]:
    return lambda builder, *values: getattr(builder, name)(*values, **options)


def _unary_call(name: str) -> Callable[..., Any]:
    return lambda builder, x: emit_call(builder, f"llvm.{name}.v{x.type.count}f32", x.type, [x])


def _compare(symbol: str) -> dict[Any, Callable[..., Any]]:
    return {
        types.float32: lambda builder, x, y: builder.fcmp_ordered(symbol, x, y),
        **dict.fromkeys(_INTEGERS, lambda builder, x, y: builder.icmp_signed(symbol, x, y)),
    }


def _select_by(compare: Callable[..., Any]) -> Callable[..., Any]:
    return lambda builder, x, y: builder.select(compare(builder, x, y), x, y)


def _define_operators() -> None:
    for name in ("add", "sub", "mul"):
        emitters = {types.float32: _instruction(f"f{name}", flags=_FASTMATH_FLAGS)}
        emitters |= dict.fromkeys(_INTEGERS, _instruction(name))
        for prefix in ("", "i"):
            _define(getattr(operator, prefix + name), 2, emitters)
    bitwise = {"and_": "and_", "or_": "or_", "xor": "xor", "lshift": "shl", "rshift": "ashr"}
    for name, instruction in bitwise.items():
        emitters = dict.fromkeys((types.int32, types.boolean), _instruction(instruction))
        for function in (name, "i" + name.rstrip("_")):
            _define(getattr(operator, function), 2, emitters)
    for function in ("truediv", "itruediv"):
        _define(getattr(operator, function), 2, {types.float32: _instruction("fdiv")})
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
        _define(getattr(operator, name), 2, _compare(symbol), mask=True)
    # Where either argument is NaN these give the second, as x86's MINPS and MAXPS do.
    _define(minimum, 2, {element: _select_by(compare) for element, compare in _compare("<").items()})
    _define(maximum, 2, {element: _select_by(compare) for element, compare in _compare(">").items()})
    _define(operator.neg, 1, {types.float32: _instruction("fneg"), types.int32: _instruction("neg")})
    _define(operator.invert, 1, dict.fromkeys((types.int32, types.boolean), _instruction("not_")))
    for unary, name in ((abs, "fabs"), (sqrt, "sqrt"), (floor, "floor"), (ceil, "ceil")):
        _define(unary, 1, {types.float32: _unary_call(name)})


def _kernel_only(name: str) -> Callable[..., Vector]:
    def function(*args: Vector) -> Vector:
        raise TypeError(f"simd.{name} works only inside a kernel")

    function.__name__ = function.__qualname__ = name
    return function


minimum, maximum, sqrt, floor, ceil = map(_kernel_only, ("minimum", "maximum", "sqrt", "floor", "ceil"))
_define_operators()


@intrinsic
def where(typing: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    """Select lane by lane. At least one of the two choices is a vector."""
    kind = _common_type(then, otherwise)

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        assert kind
        return builder.select(*emit_operands(context, builder, called, args, kind))

    return kind and (kind(mask, then, otherwise), emit)


@intrinsic
def fma(typing: Any, x: Any, y: Any, z: Any) -> Any:
    """Fused multiply-add, x * y + z: it rounds alike in every copy that the compiler makes of a loop."""
    kind = _common_type(x, y, z)
    assert kind

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        values = emit_operands(context, builder, called, args, kind)
        return emit_call(builder, f"llvm.fmuladd.v{kind.count}f32", kind.llvm, values)

    return kind(x, y, z), emit


@intrinsic
def subtract_unfused(typing: Any, a: Any, b: Any) -> Any:
    """Return a - b, never contracted into an FMA, so that swapping a and b changes only the sign."""
    # Numba gives its own flags, which allow contraction, to an instruction that has none.
    return a(a, b), lambda _, builder, __, args: builder.fsub(*args, flags=("nsz",))


def _conversion(instruction: str, element: Any) -> Any:
    @intrinsic
    def convert(typing: Any, vector: Any) -> Any:
        kind = SimdType(element, vector.count)
        return kind(vector), lambda _, builder, __, args: getattr(builder, instruction)(args[0], kind.llvm)

    return convert


to_int = _conversion("fptosi", types.int32)  # Rounds towards zero; the value must fit.
to_float = _conversion("sitofp", types.float32)
as_int = _conversion("bitcast", types.int32)  # Reinterprets the bits.
as_float = _conversion("bitcast", types.float32)
widen = _conversion("sext", types.int32)  # From int16.
narrow = _conversion("trunc", types.int16)  # Keeps the low half of each int32.


# Making vectors, and taking them apart.


@intrinsic(prefer_literal=True)
def full(typing: Any, value: Any, count: Any) -> Any:
    """Broadcast a scalar to `count` (a constant) lanes: a float as float32, an integer as int32."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = SimdType(types.float32 if isinstance(value, types.Float) else types.int32, count.literal_value)

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        return emit_broadcast(context, builder, args[0], value, kind)

    return kind(value, count), emit


@intrinsic(prefer_literal=True)
def arange(typing: Any, count: Any) -> Any:
    """Return the int32 vector 0, 1, ... of `count` (a constant) lanes."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = SimdType(types.int32, count.literal_value)
    return kind(count), lambda *_: kind.llvm(list(range(kind.count)))


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Any:
    """Extract one lane as a scalar."""
    return vector.element(vector, types.intp), lambda _, builder, __, args: builder.extract_element(*args)


@intrinsic
def split(typing: Any, vector: Any) -> Any:
    """Return the lower and the upper half of a vector's lanes."""
    half = vector.count // 2
    kind = types.UniTuple(SimdType(vector.element, half), 2)

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        parts = [emit_shuffle(builder, range(first, first + half), *args) for first in (0, half)]
        return context.make_tuple(builder, kind, parts)

    return kind(vector), emit


@intrinsic
def concatenate(typing: Any, first: Any, second: Any) -> Any:
    """The reverse of `split`."""
    kind = SimdType(first.element, 2 * first.count)
    return kind(first, second), lambda _, builder, __, args: emit_shuffle(builder, range(kind.count), *args)


@intrinsic
def reduce_min(typing: Any, vector: Any) -> Any:
    """Return the least lane of a float vector that holds no NaN."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fmin.v{vector.count}f32"
        return emit_call(builder, name, ir.FloatType(), args, fastmath=("nnan",))

    return types.float32(vector), emit


# Bit masks, and the bits of scalars.


@intrinsic
def bitmask(typing: Any, mask: Any) -> Any:
    """Return a boolean vector as an integer whose bit n is lane n (MOVMSKPS): 0 if no lane is set."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), _I64)

    return types.int64(mask), emit


@intrinsic
def lowest_bit(typing: Any, value: Any) -> Any:
    """Return the index of the lowest set bit (count trailing zeros) of an integer that is not 0."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def popcount(typing: Any, value: Any) -> Any:
    """Count the set bits of an integer."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def float_bits(typing: Any, value: Any) -> Any:
    """Return the bits of a scalar float32 as an integer. For values of 0 or more, both sort alike."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        return builder.sext(builder.bitcast(args[0], _I32), _I64)

    return types.int64(types.float32), emit


# Loads and stores.


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """Return `count` (a constant) elements of a float32, int32 or int16 array, from `index` on."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = SimdType(array.dtype, count.literal_value)

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        address = emit_address(context, builder, called, args, kind.llvm)
        return builder.load(address, align=array.dtype.bitwidth // 8)

    return kind(array, index, count), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        address = emit_address(context, builder, called, args, vector.llvm)
        builder.store(args[2], address, align=array.dtype.bitwidth // 8)

    return (types.void(array, index, vector), emit) if array.dtype == vector.element else None


@intrinsic
def gather(typing: Any, array: Any, indices: Any) -> Any:
    """Return the elements at a vector of indices. Integers narrower than int32 must be unsigned."""
    kind = SimdType(types.float32 if array.dtype == types.float32 else types.int32, indices.count)

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        result = kind.llvm(None)
        for index in map(_I32, range(kind.count)):
            value = builder.load(builder.gep(data, [builder.extract_element(args[1], index)]))
            converted = context.cast(builder, value, array.dtype, kind.element)
            result = builder.insert_element(result, converted, index)
        return result

    return kind(array, indices), emit


@intrinsic
def gather_pairs(typing: Any, array: Any, indices: Any) -> Any:
    """Return `array[indices]` and `array[indices + 1]` of an int32 array, with one load for each pair."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        pairs = ir.VectorType(_I64, indices.count)(None)
        for index in map(_I32, range(indices.count)):
            address = builder.gep(data, [builder.zext(builder.extract_element(args[1], index), _I64)])
            pair = builder.load(builder.bitcast(address, _I64.as_pointer()), align=4)
            pairs = builder.insert_element(pairs, pair, index)
        both = builder.bitcast(pairs, ir.VectorType(_I32, 2 * indices.count))
        halves = [emit_shuffle(builder, range(first, 2 * indices.count, 2), both) for first in (0, 1)]
        return context.make_tuple(builder, called.return_type, halves)

    return types.UniTuple(indices, 2)(array, indices), emit


_ROW = SimdType(types.float32, LANES)
_SQUARE = types.UniTuple(_ROW, LANES)
# Three rounds of shuffles transpose 8 x 8 floats. Each has the distance between the rows that it pairs, and
# the lanes that it takes from a pair for the first row and for the second. A shuffle is one AVX instruction.
_TRANSPOSE_ROUNDS = (
    (1, (0, 8, 2, 10, 4, 12, 6, 14), (1, 9, 3, 11, 5, 13, 7, 15)),
    (2, (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)


def _emit_transpose(builder: Any, square: Sequence[Any]) -> list[Any]:
    rows = list(square)
    for step, *picks in _TRANSPOSE_ROUNDS:
        for n in (n for n in range(LANES) if not n & step):
            rows[n], rows[n + step] = (emit_shuffle(builder, pick, rows[n], rows[n + step]) for pick in picks)
    return rows


def _emit_row_addresses(context: Any, builder: Any, kind: Any, table: Any, rows: Any) -> list[Any]:
    data = builder.bitcast(context.make_array(kind)(context, builder, table).data, _ROW.llvm.as_pointer())
    numbers = [builder.zext(builder.extract_element(rows, _I32(n)), _I64) for n in range(LANES)]
    return [builder.gep(data, [number]) for number in numbers]


@intrinsic
def load_transposed(typing: Any, table: Any, rows: Any) -> Any:
    """Gather eight rows of a float32 table that is eight wide, and return their eight columns."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        square = [builder.load(at, align=4) for at in _emit_row_addresses(context, builder, table, *args)]
        return context.make_tuple(builder, _SQUARE, _emit_transpose(builder, square))

    return _SQUARE(table, rows), emit


@intrinsic
def store_transposed(typing: Any, table: Any, rows: Any, columns: Any) -> Any:
    """The reverse of `load_transposed`. Where lanes name the same row, the last one wins."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        square = _emit_transpose(builder, cgutils.unpack_tuple(builder, args[2]))
        for row, at in zip(square, _emit_row_addresses(context, builder, table, *args[:2]), strict=True):
            builder.store(row, at, align=4)

    return types.void(table, rows, _SQUARE), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring an element into every level of the data cache, for reading."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        element = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), [element, _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.intp), emit


@intrinsic
def compiler_barrier(typing: Any) -> Any:
    """Emit no code, but keep LLVM from merging load, select and store into a masked store, slow on Zen."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        builder.fence("seq_cst", "singlethread")

    return types.void(), emit


# Elementary functions, by polynomial approximation.


@inline
def clamp(x: Vector, low: Vector, high: Vector) -> Vector:
    """Clamp to low..high; NaN becomes `low`."""
    return minimum(maximum(x, low), high)


@inline
def saturate(x: Vector) -> Vector:
    """Clamp to 0..1; NaN becomes 0."""
    return clamp(x, 0, 1)


@inline
def _log_parts(x: Vector) -> tuple[Vector, Vector]:
    """Split x into 2 ** exponent * mantissa. Return the exponent, and the mantissa's natural logarithm."""
    exponent = (as_int(x) - 0x3F3504F3) >> 23  # The bits of sqrt(1/2), so that the mantissa is centred on 1.
    mantissa = as_float(as_int(x) - (exponent << 23))
    s = (mantissa - 1) / (mantissa + 1)
    return to_float(exponent), s * (2 + s * s * (2 / 3 + s * s * (2 / 5)))


@inline
def log(x: Vector) -> Vector:
    """Return the natural logarithm of positive numbers, within 2e-6."""
    exponent, log_mantissa = _log_parts(x)
    return exponent * 0.69314718 + log_mantissa


@inline
def log2(x: Vector) -> Vector:
    """Return the base-2 logarithm of positive numbers, within 1e-5; 0 gives -127."""
    exponent, log_mantissa = _log_parts(x)
    return exponent + log_mantissa * (1 / math.log(2))


@inline
def power(base: Vector, exponent: float) -> Vector:
    """Raise a base from 0 to 1 to a power of 0 or more, within 1e-3."""
    x = clamp(log2(maximum(base, 0)) * exponent, -40, 0)
    whole = floor(x + 0.5)
    r = (x - whole) * math.log(2)
    return (1 + r * (1 + r * (1 / 2 + r * (1 / 6)))) * as_float((to_int(whole) + 127) << 23)


@inline
def atan2_turns(y: Vector, x: Vector) -> Vector:
    """Return atan2(y, x) as a fraction of a full turn, from 0 to 1."""
    ratio = minimum(abs(x), abs(y)) / maximum(maximum(abs(x), abs(y)), 1e-18)
    t = ratio / (1 + sqrt(1 + ratio * ratio))  # The tangent of half the angle, whose series is short.
    s = t * t
    angle = t * (1 - s * (1 / 3 - s * (1 / 5 - s * (1 / 7 - s * (1 / 9))))) * (1 / math.pi)
    angle = where(abs(y) > abs(x), 0.25 - angle, angle)
    angle = where(x < 0, 0.5 - angle, angle)
    return where(y < 0, 1 - angle, angle)
