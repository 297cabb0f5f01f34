"""Joins painted views into the frame of a lens or a rolling shutter."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tickcam.calib.intrinsics import FISHEYE_MODELS
from tickcam.calib.specs import CameraSpec
from tickcam.geometry.transforms import Motion
from tickcam.render.backend import NOTHING, Layer, View
from tickcam.render.camera import colour, distance, rolling_shutter
from tickcam.render.camera.lookup import Rays
from tickcam.render.camera.pinhole_tiles import layout_of
from tickcam.render.camera.records import LANES, SOURCE, Frame, Mosaic
from tickcam.render.camera.subviews import Patch, cut, unread_pixels
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import floats_at, ints_at
from tickcam.render.kernels.threads import next_task, run_tasks
from tickcam.scene.arrays import Arrays

_ROWS_PER_TASK = 16
_PIXELS_PER_THREAD = 16_384  # Less work than this does not pay for waking one.


class Warp:
    def __init__(self, spec: CameraSpec) -> None:
        self._spec, self._layout = spec, layout_of(spec.intrinsics)
        self._still: tuple[list[Patch], Mosaic] | None = None
        # A pinhole in a still world needs no warp, so warming the scene would leave the kernel unloaded.
        _, empty = cut(self._layout, [])
        run_tasks(_join_rows, empty, np.empty(0, SOURCE), self._frame(()), threads_max=1)

    def plan(self, view: View, motion: Motion, bands: int) -> tuple[list[View], Mosaic]:
        """`view` has the poses at the stamp."""
        if bands:
            instants = rolling_shutter.instants(self._spec, view, motion, bands)
            patches, mosaic = cut(self._layout, instants)
            return [patch.view(instants[patch.instant].view) for patch in patches], mosaic
        patches, mosaic = self._still = self._still or cut(self._layout, [rolling_shutter.whole_image(view)])
        views = [patch.view(view) for patch in patches]
        if len(views) == 1:  # A barrel lens reads a pincushion of its one view, and leaves a sixth.
            matrix = tuple(patches[0].spans["matrix"][0].tolist())
            views[0] = replace(views[0], unread=unread_pixels(self._spec.intrinsics, matrix, views[0].rect))
        return views, mosaic

    def join(
        self, mosaic: Mosaic, layers: Sequence[Layer], with_objects: bool
    ) -> tuple[Arrays, np.ndarray | None]:
        spec, lens = self._spec, self._spec.intrinsics
        held = [_checked(layer, *shape) for layer, shape in zip(layers, mosaic.shapes.tolist(), strict=True)]
        sources = [(*(array.ctypes.data for array in arrays), *arrays[1].shape[::-1]) for arrays in held]
        frame = self._frame((*spec.outputs, "objects") if with_objects else spec.outputs)
        threads = lens.width * lens.height // _PIXELS_PER_THREAD + 1
        run_tasks(_join_rows, mosaic, np.array(sources, SOURCE), frame, threads_max=threads)
        arrays = {"rgb": frame.rgb.reshape(-1, lens.width, 3), "depth": frame.depth, "range": frame.range}
        return {name: arrays[name] for name in spec.outputs}, frame.objects if with_objects else None

    def _frame(self, wanted: tuple[str, ...]) -> Frame:
        spec, width, height = self._spec, self._spec.intrinsics.width, self._spec.intrinsics.height
        return Frame(
            width=width,
            rgb=np.empty((height * ("rgb" in wanted), 3 * width), np.uint8),
            depth=np.empty((height * ("depth" in wanted), width), np.float32),
            range=np.empty((height * ("range" in wanted), width), np.float32),
            objects=np.empty((height * ("objects" in wanted), width), np.int32),
            near_m=float(spec.near_m),
            far_m=float(spec.far_m),
            limits_range=spec.intrinsics.model in FISHEYE_MODELS,
        )


def _checked(layer: Layer, rows: int, columns: int) -> list[np.ndarray]:
    """The kernel reads by address, and a back end may be anybody's."""
    kinds = (layer.rgb, np.uint8), (layer.depth, np.float32), (layer.objects, np.int32)
    arrays = [np.ascontiguousarray(array, dtype) for array, dtype in kinds]
    if [array.shape for array in arrays] != [(rows, columns, 3), (rows, columns), (rows, columns)]:
        raise ValueError(f"A layer does not have the shape of its view's rectangle, {columns}x{rows}.")
    return arrays


@inline
def _copy(scratch: np.ndarray, image: np.ndarray, row: int) -> None:
    if len(image):
        width = image.shape[1]
        for x in range(0, width - LANES + 1, LANES):
            simd.store(image, row * width + x, simd.load(scratch, x, LANES))
        for x in range(width - width % LANES, width):
            image[row, x] = scratch[x]


@inline
def _colour_row(
    mosaic: Mosaic, sources: np.ndarray, rays: Rays, row: int, sums: np.ndarray, taps: np.ndarray
) -> None:
    sums.fill(0)
    bare_sums, bare_taps = floats_at(sums.ctypes.data), floats_at(taps.ctypes.data)
    for n in range(mosaic.starts[row], mosaic.starts[row + 1]):
        span = mosaic.spans[n]
        weights = floats_at(mosaic.column_weights[span.column].ctypes.data)
        colour.add_span(span, sources[span.source], rays, weights, bare_taps, bare_sums)


@inline
def _measure_row(
    mosaic: Mosaic, sources: np.ndarray, rays: Rays, row: int, ranges: np.ndarray, objects: np.ndarray
) -> None:
    ranges.fill(np.nan)
    objects.fill(NOTHING)
    bare_ranges, bare_objects = floats_at(ranges.ctypes.data), ints_at(objects.ctypes.data)
    for n in range(mosaic.starts[row], mosaic.starts[row + 1]):
        span = mosaic.spans[n]
        distance.measure_span(span, sources[span.source], rays, bare_ranges, bare_objects)


@kernel
def _join_rows(counter: np.ndarray, mosaic: Mosaic, sources: np.ndarray, frame: Frame) -> None:
    room, height = frame.width + LANES, len(mosaic.starts) - 1
    sums, taps = np.empty(4 * room, np.float32), np.empty(colour.TAPS_FLOATS, np.float32)
    ranges, depths, objects = np.empty(room, np.float32), np.empty(room, np.float32), np.empty(room, np.int32)
    while True:
        first = next_task(counter) * _ROWS_PER_TASK
        if first >= height:
            break
        for row in range(first, min(first + _ROWS_PER_TASK, height)):
            rays = Rays(floats_at(mosaic.rays[row].ctypes.data), mosaic.rays.shape[2])
            if len(frame.rgb):
                _colour_row(mosaic, sources, rays, row, sums, taps)
                colour.write_row(sums, frame.rgb[row])
            if len(frame.depth) or len(frame.range) or len(frame.objects):
                _measure_row(mosaic, sources, rays, row, ranges, objects)
                distance.apply_limits(frame, rays, ranges, depths, objects)
                _copy(depths, frame.depth, row)
                _copy(ranges, frame.range, row)
                _copy(objects, frame.objects, row)
