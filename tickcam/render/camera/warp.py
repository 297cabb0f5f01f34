"""Renders a camera that has lens distortion or a rolling shutter, as pinhole sub-views that are stitched."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tickcam.calib.intrinsics import FISHEYE_MODELS
from tickcam.calib.lens import is_pinhole, lens_of
from tickcam.calib.specs import CameraSpec
from tickcam.geometry.transforms import Motion
from tickcam.render.backend import Layer, View
from tickcam.render.camera.pinhole_tiles import tiling_of
from tickcam.render.camera.rolling_shutter import GLOBAL_SHUTTER, split_readout
from tickcam.render.camera.spans import plan_frame, plan_global_shutter
from tickcam.render.camera.stitch import SOURCE, StitchedFrame, StitchTable, stitch_rows
from tickcam.render.kernels.threads import run_tasks
from tickcam.scene.arrays import Arrays

_PIXELS_PER_THREAD = 16_384  # Fewer take less time than waking a thread.


class Warp:
    def __init__(self, spec: CameraSpec) -> None:
        self._spec = spec
        self._tiling = tiling_of(spec.intrinsics)
        self._global_shutter_plan = (
            None if is_pinhole(spec.intrinsics) else plan_global_shutter(spec.intrinsics)
        )
        self._focal_px = np.array([max(lens_of(spec.intrinsics).axial_focals())])
        # Load the kernels now. The scene's warm-up would not, since a pinhole in a still world needs no warp.
        _, table = self._global_shutter_plan or plan_frame(self._tiling, GLOBAL_SHUTTER)
        empty_table = table._replace(row_starts=np.zeros(1, np.int64))
        run_tasks(stitch_rows, empty_table, np.empty(0, SOURCE), self._allocate_frame(()), threads_max=1)

    def plan(
        self, view: View, motion: Motion, T_entity_camera: np.ndarray
    ) -> tuple[list[View], StitchTable | None]:
        """Return the views to draw, with no table for a pinhole in a still world. `view` is at the stamp."""
        if self._spec.readout_s:
            one_frame = Motion(motion.times_s, motion.poses[:, None])
            readout = split_readout(self._spec, one_frame, T_entity_camera[None], self._focal_px)
            if len(readout.frames):
                poses = zip(readout.T_world_cameras, readout.T_world_entities, strict=True)
                # They all keep the headlight of `view`.
                instants = [
                    replace(view, T_world_camera=camera, T_world_entities=entities)
                    for camera, entities in poses
                ]
                subviews, table = plan_frame(self._tiling, readout)
                return [subview.view(instants[subview.band]) for subview in subviews], table
        if not self._global_shutter_plan:
            return [view], None
        subviews, table = self._global_shutter_plan
        return [subview.view(view) for subview in subviews], table

    def stitch(
        self, table: StitchTable, layers: Sequence[Layer], with_objects: bool
    ) -> tuple[Arrays, np.ndarray | None]:
        """As `CameraPipeline.finish`."""
        outputs = self._spec.outputs
        lens = self._spec.intrinsics
        checked = [
            _checked(layer, *shape) for layer, shape in zip(layers, table.shapes.tolist(), strict=True)
        ]
        sources = np.array([_source_row(layer) for layer in checked], SOURCE)
        frame = self._allocate_frame((*outputs, "objects") if with_objects else outputs)
        threads_max = 1 + lens.width * lens.height // _PIXELS_PER_THREAD
        run_tasks(stitch_rows, table, sources, frame, threads_max=threads_max)
        arrays = {"rgb": frame.rgb.reshape(-1, lens.width, 3), "depth": frame.depth, "range": frame.range}
        return {name: arrays[name] for name in outputs}, frame.objects if with_objects else None

    def _allocate_frame(self, outputs: tuple[str, ...]) -> StitchedFrame:
        spec = self._spec
        width, height = spec.intrinsics.width, spec.intrinsics.height
        return StitchedFrame(
            width=width,
            rgb=np.empty((height * ("rgb" in outputs), 3 * width), np.uint8),
            depth=np.empty((height * ("depth" in outputs), width), np.float32),
            range=np.empty((height * ("range" in outputs), width), np.float32),
            objects=np.empty((height * ("objects" in outputs), width), np.int32),
            near_m=float(spec.near_m),
            far_m=float(spec.far_m),
            limits_range=spec.intrinsics.model in FISHEYE_MODELS,
        )


def _checked(layer: Layer, rows: int, columns: int) -> Layer:
    """The kernel reads raw addresses, and a plug-in back end may return any arrays."""
    rgb = np.ascontiguousarray(layer.rgb, np.uint8)
    depth = np.ascontiguousarray(layer.depth, np.float32)
    objects = np.ascontiguousarray(layer.objects, np.int32)
    if (rgb.shape, depth.shape, objects.shape) != ((rows, columns, 3), (rows, columns), (rows, columns)):
        raise ValueError(f"A layer does not have the shape of its view's rectangle, {columns}x{rows}.")
    return Layer(rgb=rgb, depth=depth, objects=objects)


def _source_row(layer: Layer) -> tuple[int, ...]:
    rows, columns = layer.depth.shape
    return layer.rgb.ctypes.data, layer.depth.ctypes.data, layer.objects.ctypes.data, columns, rows
