"""Explicit SIMD for kernels: vectors of float32, int32, int16 or booleans, with Python's operators.

LLVM lowers a vector to whatever the host has: AVX-512, AVX2 or NEON. A scalar beside a vector is converted to
the vector's element type and repeated. Loads and stores index an array as if flat, and check no bounds.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

Vector = Any  # For annotations: these values exist only inside kernels.

_INTEGERS = (types.int32, types.int16)
_ELEMENTS = {types.float32: ir.FloatType(), types.boolean: ir.IntType(1)} | {
    kind: ir.IntType(kind.bitwidth) for kind in _INTEGERS
}
_I32 = ir.IntType(32)
_FLAGS = ("contract", "nsz")


class Lanes(types.Type):
    def __init__(self, element: Any, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"Lanes({element}, {count})")

    @property
    def llvm(self) -> Any:
        return ir.VectorType(_ELEMENTS[self.element], self.count)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.llvm)


def shuffled(builder: Any, lanes: Iterable[int], vector: Any, second: Any = None) -> Any:
    """For intrinsics: pick lanes of a vector. Those of a second are numbered after it."""
    picks = list(lanes)
    return builder.shuffle_vector(vector, second or vector, ir.VectorType(_I32, len(picks))(picks))


def repeated(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    scalar = context.cast(builder, value, kind, lanes.element)
    first = builder.insert_element(ir.Constant(lanes.llvm, None), scalar, _I32(0))
    return shuffled(builder, [0] * lanes.count, first)


def _common(*kinds: Any) -> Lanes | None:
    """Return the one vector type among operands that are otherwise scalars."""
    vectors = {kind for kind in kinds if not isinstance(kind, types.Number | types.Boolean)}
    return lanes if len(vectors) == 1 and isinstance(lanes := vectors.pop(), Lanes) else None


def _define(function: Any, arity: int, emitters: dict[Any, Callable[..., Any]], mask: bool = False) -> None:
    """Teach Numba an operator or built-in. `emitters` has its instructions for each element type."""

    class Typing(AbstractTemplate):
        def generic(self, args: Any, kwargs: Any) -> Any:
            if len(args) == arity and (lanes := _common(*args)) and lanes.element in emitters:
                return signature(Lanes(types.boolean, lanes.count) if mask else lanes, *args)

    def lower(context: Any, builder: Any, called: Any, args: Any) -> Any:
        lanes = _common(*called.args)
        assert lanes
        values = [repeated(context, builder, *pair, lanes) for pair in zip(args, called.args, strict=True)]
        return emitters[lanes.element](builder, *values)

    infer_global(function)(Typing)
    mixed = [pair for s in (types.Number, types.Boolean) for pair in ((Lanes, s), (s, Lanes))]
    for kinds in [(Lanes,)] if arity == 1 else [(Lanes, Lanes), *mixed]:
        lower_builtin(function, *kinds)(lower)


def _instruction(name: str, **options: Any) -> Callable[..., Any]:
    return lambda builder, *values: getattr(builder, name)(*values, **options)


def _llvm_call(name: str) -> Callable[..., Any]:
    def emit(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(x.type, [x.type])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{x.type.count}f32")
        return builder.call(function, [x])

    return emit


def _compare(symbol: str) -> dict[Any, Callable[..., Any]]:
    return {
        types.float32: lambda builder, x, y: builder.fcmp_ordered(symbol, x, y),
        **dict.fromkeys(_INTEGERS, lambda builder, x, y: builder.icmp_signed(symbol, x, y)),
    }


def _pick(compare: Callable[..., Any]) -> Callable[..., Any]:
    return lambda builder, x, y: builder.select(compare(builder, x, y), x, y)


def _define_operators() -> None:
    for name in ("add", "sub", "mul"):
        emitters = {types.float32: _instruction(f"f{name}", flags=_FLAGS)}
        emitters |= dict.fromkeys(_INTEGERS, _instruction(name))
        for prefix in ("", "i"):
            _define(getattr(operator, prefix + name), 2, emitters)
    for name, instruction in {
        "and_": "and_",
        "or_": "or_",
        "xor": "xor",
        "lshift": "shl",
        "rshift": "ashr",
    }.items():
        emitters = dict.fromkeys((types.int32, types.boolean), _instruction(instruction))
        for function in (name, "i" + name.rstrip("_")):
            _define(getattr(operator, function), 2, emitters)
    for function in ("truediv", "itruediv"):
        _define(getattr(operator, function), 2, {types.float32: _instruction("fdiv")})
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
        _define(getattr(operator, name), 2, _compare(symbol), mask=True)
    # Where either is NaN these give their second argument, as one x86 instruction does.
    _define(minimum, 2, {element: _pick(compare) for element, compare in _compare("<").items()})
    _define(maximum, 2, {element: _pick(compare) for element, compare in _compare(">").items()})
    _define(operator.neg, 1, {types.float32: _instruction("fneg"), types.int32: _instruction("neg")})
    _define(operator.invert, 1, dict.fromkeys((types.int32, types.boolean), _instruction("not_")))
    for unary, name in ((abs, "fabs"), (sqrt, "sqrt"), (floor, "floor"), (ceil, "ceil")):
        _define(unary, 1, {types.float32: _llvm_call(name)})


def _in_kernels(name: str) -> Callable[..., Vector]:
    def function(*args: Vector) -> Vector:
        raise TypeError(f"simd.{name} works only inside a kernel")

    function.__name__ = function.__qualname__ = name
    return function


minimum, maximum, sqrt, floor, ceil = map(_in_kernels, ("minimum", "maximum", "sqrt", "floor", "ceil"))
_define_operators()


def address_of(context: Any, builder: Any, kinds: Any, args: Any, lanes: Lanes) -> Any:
    data = context.make_array(kinds[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], kinds[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), lanes.llvm.as_pointer())


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """Return `count` (a constant) elements of a float32 or int32 array, from `index` on."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    lanes = Lanes(array.dtype, count.literal_value)
    return lanes(array, index, count), lambda c, b, s, a: b.load(address_of(c, b, s.args, a, lanes), align=4)


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        builder.store(args[2], address_of(context, builder, called.args, args, vector), align=4)

    return (types.void(array, index, vector), emit) if array.dtype == vector.element else None


@intrinsic
def gather(typing: Any, array: Any, indices: Any) -> Any:
    """Return the elements at a vector of indices. Integers narrower than int32 must be unsigned."""
    lanes = Lanes(types.float32 if array.dtype == types.float32 else types.int32, indices.count)

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        data, result = context.make_array(array)(context, builder, args[0]).data, lanes.llvm(None)
        for index in map(_I32, range(lanes.count)):
            value = builder.load(builder.gep(data, [builder.extract_element(args[1], index)]))
            result = builder.insert_element(
                result, context.cast(builder, value, array.dtype, lanes.element), index
            )
        return result

    return lanes(array, indices), emit


@intrinsic(prefer_literal=True)
def full(typing: Any, value: Any, count: Any) -> Any:
    """Repeat a scalar `count` (a constant) times: a float as float32, an integer as int32."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    lanes = Lanes(types.float32 if isinstance(value, types.Float) else types.int32, count.literal_value)
    return lanes(value, count), lambda context, builder, _, args: repeated(
        context, builder, args[0], value, lanes
    )


@intrinsic(prefer_literal=True)
def lane_numbers(typing: Any, count: Any) -> Any:
    """Return the int32 vector 0, 1, ... of `count` (a constant) lanes."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    lanes = Lanes(types.int32, count.literal_value)
    return lanes(count), lambda *_: lanes.llvm(list(range(lanes.count)))


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Any:
    return vector.element(vector, types.intp), lambda _, builder, __, args: builder.extract_element(*args)


@intrinsic
def where(typing: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    """Choose lane by lane. At least one of the two choices is a vector."""
    lanes = _common(then, otherwise)

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        assert lanes
        choices = [repeated(context, builder, args[n], called.args[n], lanes) for n in (1, 2)]
        return builder.select(args[0], *choices)

    return lanes and (lanes(mask, then, otherwise), emit)


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """Return a mask as an integer whose bit n is lane n: 0 if no lane is set."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def lowest_bit(typing: Any, value: Any) -> Any:
    """Return the number of the lowest set bit of an integer that is not 0."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(1))


def _conversion(instruction: str, element: Any) -> Any:
    @intrinsic
    def convert(typing: Any, vector: Any) -> Any:
        lanes = Lanes(element, vector.count)
        return lanes(vector), lambda _, builder, __, args: getattr(builder, instruction)(args[0], lanes.llvm)

    return convert


to_int = _conversion("fptosi", types.int32)  # Towards zero; the value must fit.
to_float = _conversion("sitofp", types.float32)
as_int = _conversion("bitcast", types.int32)  # The same bits.
as_float = _conversion("bitcast", types.float32)


@intrinsic
def fused(typing: Any, x: Any, y: Any, z: Any) -> Any:
    """Return x * y + z as a vector, rounded alike in every copy that the compiler makes of a loop."""
    lanes = _common(x, y, z)
    assert lanes

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        kind = ir.FunctionType(lanes.llvm, [lanes.llvm] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{lanes.count}f32")
        values = [repeated(context, builder, *pair, lanes) for pair in zip(args, called.args, strict=True)]
        return builder.call(function, values)

    return lanes(x, y, z), emit
