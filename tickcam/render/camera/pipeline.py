"""The camera pipeline: plans the views for the back ends to draw, and turns them into a frame's arrays."""

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tickcam.calib.lens import is_pinhole
from tickcam.calib.specs import CameraSpec
from tickcam.geometry import transforms
from tickcam.geometry.transforms import Motion
from tickcam.render.backend import NOTHING, Layer, View
from tickcam.render.kernels.jit import f32, kernel
from tickcam.scene.arrays import Arrays

if TYPE_CHECKING:
    from tickcam.render.camera.stitch import StitchTable

# A surface between this depth and `near_m` shows in colour, as to a real camera, and has depth -inf.
MESH_CLIP_M = 0.01


class CameraPlan(list[View]):
    """The views that one capture needs, and how to stitch them. With no table, the one view is the frame."""

    def __init__(self, views: Iterable[View], stitch_table: "StitchTable | None" = None) -> None:
        super().__init__(views)
        self.stitch_table = stitch_table


class CameraPipeline:
    def __init__(self, spec: CameraSpec) -> None:
        self._spec = spec
        self._T_entity_camera = transforms.transform_from_pose((*spec.pos, *spec.quat_wxyz))
        self._needs_warp = bool(spec.readout_s) or not is_pinhole(spec.intrinsics)
        if self._needs_warp:
            from tickcam.render.camera.warp import Warp  # A plain pinhole need not load its kernel.

            self._warp = Warp(spec)

    def plan(self, motion: Motion, T_entity_sensor: np.ndarray | None = None) -> CameraPlan:
        """Return the views to draw. Any number of plans may be unfinished at once.

        `T_entity_sensor` is a (4, 4) pose of the optical frame, to use in place of the spec's mount.
        """
        spec = self._spec
        T_entity_camera = self._T_entity_camera if T_entity_sensor is None else T_entity_sensor
        view = pinhole_view(spec, transforms.transform_from_pose(motion.poses[-1]), T_entity_camera)
        if not self._needs_warp:
            return CameraPlan([view])
        return CameraPlan(*self._warp.plan(view, motion, T_entity_camera))

    def finish(
        self, plan: CameraPlan, layers: Sequence[Layer], with_objects: bool
    ) -> tuple[Arrays, np.ndarray | None]:
        """Return the sample's arrays and, if asked for, each pixel's object. It may write to the layers."""
        if plan.stitch_table is not None:
            return self._warp.stitch(plan.stitch_table, layers, with_objects)
        spec = self._spec
        (layer,) = layers
        depth = layer.depth
        objects = layer.objects if with_objects else None
        if objects is not None:
            np.copyto(objects, NOTHING, where=depth > spec.far_m)
        if spec.outputs != ("rgb",):
            depth = np.require(depth, np.float32, ["C", "A", "W"])
            _limit_depths(depth.reshape(-1), float(spec.near_m), float(spec.far_m))
        arrays = {"rgb": layer.rgb, "depth": depth}
        if "range" in spec.outputs:
            arrays["range"] = depth * self._range_per_depth
        return {name: arrays[name] for name in spec.outputs}, objects

    @functools.cached_property
    def _range_per_depth(self) -> np.ndarray:
        lens = self._spec.intrinsics
        x, y = (np.arange(lens.width) - lens.cx) / lens.fx, (np.arange(lens.height) - lens.cy) / lens.fy
        return np.sqrt(1 + x**2 + y[:, None] ** 2).astype(np.float32)


def pinhole_view(spec: CameraSpec, T_world_entities: np.ndarray, T_entity_camera: np.ndarray) -> View:
    """Return the whole image, as if the lens had no distortion."""
    lens = spec.intrinsics
    T_world_camera = T_world_entities[spec.entity] @ T_entity_camera
    return View(
        fx=lens.fx,
        fy=lens.fy,
        cx=lens.cx,
        cy=lens.cy,
        width=lens.width,
        height=lens.height,
        rect=(0, 0, lens.width, lens.height),
        clip_m=spec.clip_m or min(spec.near_m, MESH_CLIP_M),
        T_world_camera=T_world_camera,
        T_world_entities=T_world_entities,
        headlight_world=T_world_camera[:3, 2].copy(),
        color="rgb" in spec.outputs,
    )


@kernel
def _limit_depths(depths: np.ndarray, near_m: float, far_m: float) -> None:
    """Set depths that are too far to +inf and those too near to -inf. Few are, so scan before writing."""
    near_m = f32(near_m)
    far_m = f32(far_m)
    any_outside = False
    for n in range(len(depths)):
        any_outside |= (depths[n] < near_m) | ((depths[n] > far_m) & (depths[n] < f32(np.inf)))
    for n in range(len(depths) * any_outside):
        depths[n] = f32(-np.inf) if depths[n] < near_m else f32(np.inf) if depths[n] > far_m else depths[n]
