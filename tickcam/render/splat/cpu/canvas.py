"""A layer as the kernels see it: a rectangle of whole blocks, read and written a block at a time."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tickcam.render.backend import Layer, View
from tickcam.render.simd import Lanes, shuffled
from tickcam.render.splat.cpu.footprints import BLOCK_SIDE

_I32 = ir.IntType(32)
# A row of a block has 12 bytes of colour, which spread to four lanes of 4 bytes, and close up again.
_SPREAD = [0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11, 0]
_CLOSE_UP = [0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14]


class Canvas(NamedTuple):
    rgb: np.ndarray
    depth: np.ndarray
    objects: np.ndarray
    left: int  # In the whole image.
    top: int


def canvas_of(view: View, layer: Layer) -> Canvas:
    """Take the layer's own arrays, or copies with a border of depth 0 if its edges cut through blocks."""
    left, top, columns, rows = map(int, view.rect)
    arrays = [
        np.require(array, dtype, ["C", "A", "W"])
        for array, dtype in ((layer.rgb, np.uint8), (layer.depth, np.float32), (layer.objects, np.int32))
    ]
    if [array.shape for array in arrays] != [(rows, columns, 3), (rows, columns), (rows, columns)]:
        raise ValueError(f"The layer behind does not have the shape of the rectangle {view.rect}.")
    x, y = left % BLOCK_SIDE, top % BLOCK_SIDE
    shape = y + rows + -(y + rows) % BLOCK_SIDE, x + columns + -(x + columns) % BLOCK_SIDE
    if shape != (rows, columns):
        for n, array in enumerate(arrays):
            arrays[n] = np.zeros((*shape, *array.shape[2:]), array.dtype)
            arrays[n][y : y + rows, x : x + columns] = array
    return Canvas(arrays[0], arrays[1], arrays[2], left - x, top - y)


def layer_of(view: View, canvas: Canvas) -> Layer:
    left, top, columns, rows = view.rect
    x, y = left - canvas.left, top - canvas.top
    rgb, depth, objects = (np.ascontiguousarray(array[y : y + rows, x : x + columns]) for array in canvas[:3])
    return Layer(rgb=rgb, depth=depth, objects=objects)


def _lanes_of(image: Any, count: int) -> Lanes:
    return Lanes(types.float32 if image.dtype == types.float32 else types.int32, count)


def _row_addresses(context: Any, builder: Any, image: Any, args: Any) -> list[Any]:
    array, (x, y) = context.make_array(image)(context, builder, args[0]), args[1:3]
    width, channels = builder.extract_value(array.shape, 1), x.type(3 if image.ndim == 3 else 1)
    row = (
        ir.VectorType(ir.IntType(8), len(_CLOSE_UP)) if image.ndim == 3 else _lanes_of(image, BLOCK_SIDE).llvm
    )
    firsts = [builder.add(builder.mul(builder.add(y, y.type(n)), width), x) for n in range(BLOCK_SIDE)]
    return [
        builder.bitcast(builder.gep(array.data, [builder.mul(at, channels)]), row.as_pointer())
        for at in firsts
    ]


@intrinsic
def load_block(typing: Any, image: Any, x: Any, y: Any) -> Any:
    """Return the 4 x 4 pixels from (x, y) on. A colour fills the three low bytes of an int32."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        rows = [builder.load(at, align=1) for at in _row_addresses(context, builder, image, args)]
        if image.ndim == 3:
            rows = [builder.bitcast(shuffled(builder, _SPREAD, row), ir.VectorType(_I32, 4)) for row in rows]
        upper, lower = shuffled(builder, range(8), *rows[:2]), shuffled(builder, range(8), *rows[2:])
        return shuffled(builder, range(16), upper, lower)

    return _lanes_of(image, 16)(image, types.intp, types.intp), emit


@intrinsic
def store_block(typing: Any, image: Any, x: Any, y: Any, block: Any) -> Any:
    def emit(context: Any, builder: Any, called: Any, args: Any) -> None:
        for n, at in enumerate(_row_addresses(context, builder, image, args)):
            row = shuffled(builder, range(n * BLOCK_SIDE, (n + 1) * BLOCK_SIDE), args[3])
            if image.ndim == 3:
                row = builder.bitcast(row, ir.VectorType(ir.IntType(8), len(_SPREAD)))
                row = shuffled(builder, _CLOSE_UP, row)
            builder.store(row, at, align=1)

    return types.void(image, types.intp, types.intp, _lanes_of(image, 16)), emit
