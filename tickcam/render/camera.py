"""The camera pipeline: plans the views, has the back ends draw them, and makes a frame's arrays."""

import functools

import numpy as np

from tickcam.calib import frames
from tickcam.calib.frames import Motion
from tickcam.calib.specs import CameraSpec
from tickcam.render.backend import NOTHING, View
from tickcam.render.composite import Painter
from tickcam.scene.arrays import Arrays

# A surface between this depth and `near_m` shows in colour, as to a real camera, and has depth -inf.
MESH_CLIP_M = 0.01


class CameraPipeline:
    def __init__(self, spec: CameraSpec, painter: Painter) -> None:
        self._spec, self._painter = spec, painter
        self._T_entity_camera = frames.transform_from_pose((*spec.pos, *spec.quat_wxyz))

    def render(self, motion: Motion, time_ns: int, with_objects: bool) -> tuple[Arrays, np.ndarray | None]:
        """Return the sample's arrays and, if asked for, the object at each pixel."""
        spec = self._spec
        (layer,) = self._painter.paint([self._view(motion)], near_m=spec.near_m)
        depth, objects = layer.depth, layer.objects if with_objects else None
        if with_objects or spec.outputs != ("rgb",):
            beyond = depth > spec.far_m
            np.copyto(depth, np.inf, where=beyond)
            np.copyto(depth, -np.inf, where=depth < spec.near_m)
            if objects is not None:
                np.copyto(objects, NOTHING, where=beyond)
        arrays = {"rgb": layer.rgb, "depth": depth}
        if "range" in spec.outputs:
            arrays["range"] = depth * self._ray_lengths
        return {name: arrays[name] for name in spec.outputs}, objects

    def _view(self, motion: Motion) -> View:
        spec, T_world_entities = self._spec, frames.transform_from_pose(motion.poses[-1])
        lens, T_world_camera = spec.intrinsics, T_world_entities[spec.entity] @ self._T_entity_camera
        return View(
            fx=lens.fx,
            fy=lens.fy,
            cx=lens.cx,
            cy=lens.cy,
            width=lens.width,
            height=lens.height,
            rect=(0, 0, lens.width, lens.height),
            clip_m=min(spec.near_m, MESH_CLIP_M),
            T_world_camera=T_world_camera,
            T_world_entities=T_world_entities,
            headlight_world=T_world_camera[:3, 2].copy(),
            color="rgb" in spec.outputs,
        )

    @functools.cached_property
    def _ray_lengths(self) -> np.ndarray:
        """The length of each pixel's ray for one metre of depth."""
        lens = self._spec.intrinsics
        x, y = (np.arange(lens.width) - lens.cx) / lens.fx, (np.arange(lens.height) - lens.cy) / lens.fy
        return np.sqrt(1 + x**2 + y[:, None] ** 2).astype(np.float32)
