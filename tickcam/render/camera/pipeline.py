"""The camera pipeline: plans the views for the back ends to draw, and makes a frame's arrays of them."""

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tickcam.calib.lens import is_pinhole
from tickcam.calib.specs import CameraSpec
from tickcam.geometry import transforms
from tickcam.geometry.transforms import Motion
from tickcam.render.backend import NOTHING, Layer, View
from tickcam.render.camera.limits import limit_depths
from tickcam.render.camera.rolling_shutter import band_count
from tickcam.scene.arrays import Arrays

if TYPE_CHECKING:
    from tickcam.render.camera.records import Mosaic


class CameraPlan(list[View]):
    """The views that one capture needs, and how to join them. Without a mosaic, the one view is the frame."""

    def __init__(self, views: Iterable[View], mosaic: "Mosaic | None" = None) -> None:
        super().__init__(views)
        self.mosaic = mosaic


class CameraPipeline:
    def __init__(self, spec: CameraSpec) -> None:
        self._spec = spec
        self._T_entity_camera = transforms.transform_from_pose((*spec.pos, *spec.quat_wxyz))
        self._is_pinhole = is_pinhole(spec.intrinsics)
        if spec.readout_s or not self._is_pinhole:
            from tickcam.render.camera.warp import Warp  # A plain pinhole need not load its kernel.

            self._warp = Warp(spec)

    def plan(self, motion: Motion) -> CameraPlan:
        """Return the views to paint. Any number of plans may be open at once."""
        spec = self._spec
        view = pinhole_view(spec, transforms.transform_from_pose(motion.poses[-1]), self._T_entity_camera)
        bands = band_count(spec, motion, self._T_entity_camera) if spec.readout_s else 0
        if self._is_pinhole and not bands:
            return CameraPlan([view])
        return CameraPlan(*self._warp.plan(view, motion, bands))

    def finish(
        self, plan: CameraPlan, layers: Sequence[Layer], with_objects: bool
    ) -> tuple[Arrays, np.ndarray | None]:
        """Return the sample's arrays and, if asked for, each pixel's object. It may write to the layers."""
        if plan.mosaic is not None:
            return self._warp.join(plan.mosaic, layers, with_objects)
        spec, (layer,) = self._spec, layers
        depth, objects = layer.depth, layer.objects if with_objects else None
        if objects is not None:
            np.copyto(objects, NOTHING, where=depth > spec.far_m)
        if spec.outputs != ("rgb",):
            depth = np.require(depth, np.float32, ["C", "A", "W"])
            limit_depths(depth.reshape(-1), float(spec.near_m), float(spec.far_m))
        arrays = {"rgb": layer.rgb, "depth": depth}
        if "range" in spec.outputs:
            arrays["range"] = depth * self._ray_lengths
        return {name: arrays[name] for name in spec.outputs}, objects

    @functools.cached_property
    def _ray_lengths(self) -> np.ndarray:
        """The length of each pixel's ray for one metre of depth."""
        lens = self._spec.intrinsics
        x, y = (np.arange(lens.width) - lens.cx) / lens.fx, (np.arange(lens.height) - lens.cy) / lens.fy
        return np.sqrt(1 + x**2 + y[:, None] ** 2).astype(np.float32)


# A surface between this depth and `near_m` shows in colour, as to a real camera, and has depth -inf.
MESH_CLIP_M = 0.01


def pinhole_view(spec: CameraSpec, T_world_entities: np.ndarray, T_entity_camera: np.ndarray) -> View:
    """Return the whole image, as if the lens had no distortion."""
    lens, T_world_camera = spec.intrinsics, T_world_entities[spec.entity] @ T_entity_camera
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
