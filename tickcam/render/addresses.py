"""Arrays that cost a kernel no reference counts. Whoever hands one over keeps it alive."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _uncounted(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)
        return array._getvalue()
    if isinstance(kind, types.BaseTuple):
        for index, part in enumerate(kind):
            field = _uncounted(context, builder, part, builder.extract_value(value, index))
            value = builder.insert_value(value, field, index)
    return value


@intrinsic
def borrow(typing: Any, arguments: Any) -> Any:
    """Return a tuple of a kernel's arguments, whose arrays no longer count references.

    Otherwise each array passed to a helper costs two atomic operations, on a count that all threads share.
    """
    return arguments(arguments), lambda c, builder, _, args: _uncounted(c, builder, arguments, args[0])


def _array_at(element: Any) -> Any:
    """Make a function that reads an address as a flat array, with no length and no reference count.

    This lets a table name the meshes and textures that scenes share, where joining them would copy them.
    """
    kind = types.Array(element, 1, "C")

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        array.data = builder.inttoptr(args[0], array.data.type)
        return array._getvalue()

    @intrinsic
    def array_at(typing: Any, address: Any) -> Any:
        return kind(types.int64), emit

    return array_at


floats_at, ints_at, bytes_at = map(_array_at, (types.float32, types.int32, types.uint8))


@intrinsic
def pointer(typing: Any, address: Any) -> Any:
    """Turn an address into what `numba.carray` takes, so that one call can read any number of assets."""
    return types.voidptr(types.int64), lambda _, builder, __, args: builder.inttoptr(*args, cgutils.voidptr_t)
